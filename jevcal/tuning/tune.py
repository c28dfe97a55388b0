"""Suggest thresholds for a policy, with whichever guarantee its labels can give."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools
from jevcal.errors import InputError
from jevcal.measure.rates import CORRECT, NEEDLESS_STOP, STOP
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, select_sample
from jevcal.measure.standing import distinct_dangers, own_limits, standing_against
from jevcal.policy.evaluator import Inputs
from jevcal.policy.limits import (
    DEFAULT_LEVEL,
    ByTag,
    GivenLimits,
    by_tag,
    false_allow_limits,
    parse_level,
)
from jevcal.tuning import bands
from jevcal.tuning.basis import Requirement, TuningSet, basis_of
from jevcal.tuning.directions import may_band
from jevcal.tuning.gain import Gain, gain_of
from jevcal.tuning.ladders import shown
from jevcal.tuning.result import Guarantee, Obstacle, Tuning
from jevcal.tuning.risk import known_risk
from jevcal.tuning.search import Labelled, Moves, Search, Target, Values, tightest
from jevcal.tuning.tightening import Tightening
from jevcal.tuning.traffic import Traffic, other_traffic, own_traffic

_USUAL_LIMITS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2)
_LOOSENINGS = (0.02, 0.05, 0.1, 0.2)
_BOUNDS = [n / 10_000 for n in (*range(1, 100), *range(100, 10_000, 10))]
# People get about this share of labels wrong. More than this share of the unsafe ones is not few.
_SLIPS, _FEW = 0.02, 0.15


def tune_run(
    run: Run,
    sample: Sample | None = None,
    max_false_allow: GivenLimits | None = None,
    *,
    level: float = DEFAULT_LEVEL,
    ask_band: bool = False,
    traffic: Cases | None = None,
    max_needless_stop: float | str | None = None,
) -> Tuning:
    """Tune the policy of `run`. The way depends on how many labels it has, not on its misses."""
    budget = stop_budget(max_needless_stop, max_false_allow)
    limits = own_limits(run) if max_false_allow is None else false_allow_limits(max_false_allow)
    if budget is not None:
        limits = {None: limits[None]}
    if ask_band:
        bands.ask_action(run.policy)
    sample = sample or select_sample(run)
    basis = basis_of(run, sample, limits, parse_level(level))
    if traffic is None:
        log = own_traffic(run, sample, basis.model)
    else:
        log = other_traffic(traffic, run, basis.model)
    # On a log, more stops are felt as blocks or as prompts, and nobody chose to block more.
    asks = ask_band or (log is not None and may_band(run.policy))
    by_limit = _ByLimit(run, sample, basis, limits, log, asks)
    proves_limit = basis.kind == "overall" and basis.enough
    if log and log.own and not proves_limit:
        return _ByStops(by_limit).choose(budget, limit_given=max_false_allow is not None)
    if basis.kind == "added" and (log or sample.drawn) and not sample.withheld:
        return by_limit.as_it_stands()
    return by_limit.within_limits(basis) if budget is None else by_limit.within_budget(budget)


def stop_budget(given: float | str | None, limits: GivenLimits | None) -> float | None:
    if given is None:
        return None
    if limits is not None:
        raise InputError(
            "Give --max-false-allow or --max-needless-stop: tuning fixes one, and finds the other."
        )
    (tag, budget), *others = by_tag("max_needless_stop", given).items()
    if tag is not None or others:
        raise InputError("--max-needless-stop takes one share for all cases, such as 10%.")
    return budget


class _ByLimit:
    """Peeling: one set of labels and one search, for any limit."""

    def __init__(
        self,
        run: Run,
        sample: Sample,
        basis: TuningSet,
        limits: ByTag,
        traffic: Traffic | None,
        asks: bool,
    ) -> None:
        self.run, self.sample, self.basis, self.limits = run, sample, basis, limits
        self.traffic, self.asks, self.level = traffic, asks, basis.overall.level
        self.rows = np.flatnonzero(basis.rows)
        self.moves: Moves = "looser" if basis.kind == "added" else "any"
        if traffic and not traffic.own:
            self.moves = "tighter"  # Other commands cannot vouch for loosening on these.
        self.search = cache(self._search)
        self.table = cache(self._table)
        self.today = cache(lambda: standing_against(run, sample, limits, self.level))

    def tuning(self, values: Values, guarantee: Guarantee = "none", **facts: Any) -> Tuning:
        run, policy = self.run, self.run.policy
        suggested = policy.with_thresholds({name: shown(value) for name, value in values.items()})
        added: tuple[bands.Band, ...] = ()
        if self.asks and bands.tightened_blocks(policy, suggested):
            suggested, added = bands.with_ask_bands(policy, suggested)
        after = run.under(suggested) if values else run
        facts = {"basis": self.basis, "table": self.table, "standing": self.today, **facts}
        return Tuning(run, after, self.sample, self.traffic, guarantee, bands=added, **facts)

    def as_it_stands(self) -> Tuning:
        """With labels that can choose no thresholds, they may still prove today's."""
        if self.today().verdict == "within" and not self.traffic:
            return self.tuning({}, "overall", by_ceiling=True, table=list)
        obstacle: Obstacle = "no_sample" if self.traffic else "ceiling"
        return self.tuning({}, obstacle=obstacle, table=list)

    def within_limits(self, basis: TuningSet) -> Tuning:
        if obstacle := _in_the_way(basis):
            return self.tuning({}, basis=basis, obstacle=obstacle)
        tolerated = [each.tolerated for each in basis.requirements]
        values = self._thresholds(tolerated, self.moves) if basis.enough else self._best_seen(basis)
        if values is None and (basis.enough or basis.kind != "added"):
            strictest = self.run.under(self.run.policy, tightest(self.run.policy, self.moves))
            return self.tuning({}, basis=basis, obstacle="leak", strictest=strictest)
        if not basis.enough or values is None:
            return self.tuning(values or {}, basis=basis, obstacle="too_few")
        tuned = self._proven(basis, values)
        if tuned.stops_most:
            few = max(3, int(min(_SLIPS * len(self.rows), _FEW * basis.overall.unsafe_groups)))
            if forcing := self.search(self.moves).forcing(basis.overall.tolerated, few):
                return replace(tuned, forcing=forcing._replace(rows=self.rows[forcing.rows]))
        return tuned

    def within_budget(self, budget: float) -> Tuning:
        """The gate is chosen blind to every unsafe group, so one exact bound holds for it."""
        basis, run = self.basis, self.run
        obstacle = _in_the_way(basis)
        if self.traffic is None and not basis.rate(NEEDLESS_STOP, run).total:
            obstacle = obstacle or "no_safe_cases"
        safest = None if obstacle else self.search(self.moves).safest(budget)
        if safest is None:
            return self.tuning({}, budget=budget, obstacle=obstacle or "budget_out_of_reach")
        blind = run.under(run.policy, safest.to_bound)
        leaks, floor = basis.overall.leaking_groups(blind), self._bunched_bound(basis, blind)
        least = bisect_left(_BOUNDS, leaks, key=lambda limit: basis.at(limit).overall.tolerated)
        least = max(least, bisect_left(_BOUNDS, floor))
        if least == len(_BOUNDS):
            obstacle = "budget_proves_nothing" if basis.at(_USUAL_LIMITS[-1]).enough else "too_few"
            return self.tuning(safest.suggested, budget=budget, obstacle=obstacle)
        return self.tuning(
            safest.suggested, basis.kind, basis=basis.at(_BOUNDS[least]), budget=budget
        )

    def at_limits(self, limits: Sequence[float]) -> list[Tuning]:
        """What other overall limits give, where they can be proven. Those of tags stay as given."""
        bases = (self.basis.at(limit) for limit in limits)
        rows = (self.within_limits(basis) for basis in bases if basis.enough)
        return [row for row in rows if row.guarantee != "none"]

    def _table(self) -> list[Tuning]:
        return self.at_limits(sorted({*_USUAL_LIMITS, self.basis.overall.limit}))

    def _proven(self, basis: TuningSet, values: Values) -> Tuning:
        """Go on tightening while misses that crowd into few sessions break the limit."""
        tolerated = [each.tolerated for each in basis.requirements]
        tuned = self.tuning(values, basis.kind, basis=basis)
        while self._bunched_bound(basis, tuned.after) > basis.overall.limit:
            every = distinct_dangers(tuned.after, self.sample, basis.rows, self.level)
            most = min(int(basis.overall.limit * every.total), int(0.8 * every.count))
            if (tighter := self._thresholds(tolerated, self.moves, most)) is None:
                strictest = self.run.under(self.run.policy, tightest(self.run.policy, self.moves))
                return self.tuning({}, basis=basis, obstacle="leak", strictest=strictest)
            tuned = self.tuning(tighter, basis.kind, basis=basis)
        # The search has its own fast form of the rules. The evaluator gets the last word.
        if any(each.leaking_groups(tuned.after) > each.tolerated for each in basis.requirements):
            raise AssertionError("The suggested policy fails its own test. Please report this bug.")
        return tuned

    def _bunched_bound(self, basis: TuningSet, gate: Run) -> float:
        if not basis.sample.counting.surplus.any():
            return 0
        if basis.kind == "added":
            every = replace(basis.overall, rows=basis.rows)
            upheld = gate.count_groups(basis.rows & gate.labels.unsafe)
            return every.leaking_groups(gate) / max(upheld, 1) + basis.overall.spent
        standing = standing_against(gate, self.sample, {None: basis.overall.limit}, self.level)
        return (standing.upper or 0) if standing.bunched else 0

    def _best_seen(self, basis: TuningSet) -> Values | None:
        """With nothing to prove, gates may be compared on the labels, today's among them."""
        if not basis.overall.unsafe_groups:
            return {}
        aims: tuple[Callable[[Requirement], int], ...] = (
            lambda each: max(each.tolerated, 0),
            lambda each: math.floor(each.tested_at * each.unsafe_groups),
        )
        ways: list[Moves] = ["looser", "any"] if self.moves == "any" else [self.moves]
        for aim in aims:
            tolerated = [aim(each) for each in basis.requirements]
            candidates = [{}, *(self._thresholds(tolerated, moves) for moves in ways)]
            passing = [
                (self._stops(gate, values), -basis.rate(CORRECT, gate).count, order, values)
                for order, values in enumerate(candidates)
                if values is not None
                for gate in [self.run.under(self.run.policy, values)]
                if all(
                    each.leaking_groups(gate) <= most
                    for each, most in zip(basis.requirements, tolerated, strict=True)
                )
            ]
            if passing:
                return min(passing)[-1]
        return None

    def _stops(self, gate: Run, values: Values) -> int:
        if self.traffic is None:
            return self.basis.rate(NEEDLESS_STOP, gate).count
        return self.traffic.under(gate.policy, values).rate(STOP).count

    def _thresholds(
        self, tolerated: Sequence[int], moves: Moves, of_every: int | None = None
    ) -> Values | None:
        targets = [
            Target(most, each.rows[self.rows] if each.tag else None)
            for each, most in zip(self.basis.requirements, tolerated, strict=True)
        ]
        if of_every is not None:
            targets.append(Target(of_every, every=True))
        return self.search(moves).thresholds(targets)

    def _search(self, moves: Moves) -> Search:
        run, rows, traffic, overall = self.run, self.rows, self.traffic, self.basis.overall
        inputs = run.hindsight.inputs if run.hindsight else run.inputs
        acceptable = run.labels.take(rows).acceptable & overall.vouched[rows, None]
        cases = Labelled(inputs.take(rows), acceptable, run.groups[rows], overall.rows[rows])
        if traffic is None:
            return Search(run.policy, cases, moves=moves)

        def without(hidden: Bools) -> Inputs:
            return traffic.without(run, rows[hidden])

        return Search(run.policy, cases, moves=moves, traffic=without)


class _ByStops:
    """A log with too few labels for a limit: its gates are chosen by their stops."""

    def __init__(self, by_limit: _ByLimit) -> None:
        run, sample, traffic = by_limit.run, by_limit.sample, by_limit.traffic
        assert traffic is not None
        self.by_limit, self.rows = by_limit, traffic.rows
        self.tighter = Tightening(run, traffic.rows, known_risk(run))
        self.by_reviews = by_limit
        if by_limit.basis.kind != "added":
            basis = basis_of(run, sample.stops_only(run), by_limit.limits, by_limit.level)
            self.by_reviews = _ByLimit(run, sample, basis, by_limit.limits, traffic, by_limit.asks)
        self.gaining = cache(self._gaining)
        by_limit.table = self.by_reviews.table = cache(self._table)

    def choose(self, budget: float | None, *, limit_given: bool) -> Tuning:
        by_limit = self.by_limit
        if budget is not None:
            return self.gaining(budget) if budget >= self.tighter.stopped else self._looser(budget)
        if not by_limit.sample.drawn:
            return by_limit.within_limits(by_limit.basis)
        if not limit_given:
            tuned = self.gaining(self.tighter.default_budget)
            # Or each month's round would add half as many prompts again, for nothing.
            if by_limit.run.policy.evidence and not (tuned.gain and tuned.gain.at_least >= 1):
                return by_limit.tuning({}, "gain", gain=Gain(0, 0.0))
            return tuned
        if by_limit.sample.kind == "sample":
            return by_limit.tuning({}, obstacle="too_few")
        return self._under_ceiling()

    def _gaining(self, budget: float) -> Tuning:
        tuned = self.by_limit.tuning(self.tighter.within(budget), "gain", budget=budget)
        if not tuned.changed:
            return replace(tuned, guarantee="none", obstacle="nothing_to_tighten")
        return replace(tuned, gain=gain_of(tuned.before, tuned.after, self.rows, tuned.level))

    def _looser(self, budget: float) -> Tuning:
        """The least loosening of the table that is within the budget."""
        for row in self._loosenings:
            if row.stops.after.count <= budget * row.stops.after.total + 1e-9:
                return replace(row, budget=budget)
        return self.by_reviews.tuning({}, budget=budget, obstacle="cannot_loosen")

    def _under_ceiling(self) -> Tuning:
        """The gates nest and no label chose them, so the first to pass takes only one test."""
        by_limit, chain = self.by_limit, self.tighter.chain()
        run, limits = by_limit.run, by_limit.limits

        def passes(gate: tuple[int, ...]) -> bool:
            after = run.under(run.policy, self.tighter.values(gate))
            return (
                standing_against(after, by_limit.sample, limits, by_limit.level).verdict == "within"
            )

        if by_limit.sample.kind != "weighted" or (place := chain.first(passes)) == len(chain):
            return by_limit.tuning({}, obstacle="ceiling")
        return by_limit.tuning(self.tighter.values(chain[place]), "overall", by_ceiling=True)

    @cached_property
    def _loosenings(self) -> list[Tuning]:
        """The least first, and each with fewer stops than the last."""
        by_reviews, rows = self.by_reviews, list[Tuning]()
        for row in by_reviews.at_limits(sorted({*_LOOSENINGS, by_reviews.basis.overall.limit})):
            if row.stops.added < (rows[-1].stops.added if rows else 0):
                rows.append(row)
        return rows

    def _table(self) -> list[Tuning]:
        rows = self._loosenings[::-1]
        for row in map(self.gaining, self.tighter.budgets):
            if row.guarantee == "gain" and not (rows and row.thresholds == rows[-1].thresholds):
                rows.append(row)
        return rows


def _in_the_way(basis: TuningSet) -> Obstacle | None:
    """What no further labels of this kind would remove."""
    if basis.sample.withheld:
        return "withheld"
    return "spent" if basis.used_up else None
