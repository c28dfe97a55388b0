"""Suggest thresholds for a policy, with a guarantee on false allows."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools
from jevcal.errors import InputError
from jevcal.measure.rates import CORRECT, NEEDLESS_STOP, STOP
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, select_sample
from jevcal.notes import Note
from jevcal.policy.evaluator import Inputs
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits, by_tag, false_allow_limits, parse_level
from jevcal.stats.bounds import Rate
from jevcal.tuning import writing
from jevcal.tuning.basis import Requirement, TuningSet, choose_basis
from jevcal.tuning.ladders import shown
from jevcal.tuning.result import Tuning
from jevcal.tuning.search import Labelled, Search, Target, Values, tightest
from jevcal.tuning.traffic import Traffic, other_traffic, own_traffic

# With a budget of stops there is no limit yet. This one decides which labels count.
_LOOSEST_USEFUL = 0.2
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
    """Tune the policy of `run`. `api.tuning.TuningResult.of` adds the words and `[evidence]`."""
    budget = stop_budget(max_needless_stop, max_false_allow)
    limits = false_allow_limits(() if max_false_allow is None else max_false_allow)
    if ask_band:
        writing.ask_action(run.policy)
    sample = sample or select_sample(run)
    limits = limits if budget is None else {None: _LOOSEST_USEFUL}
    basis = choose_basis(run, sample, limits, parse_level(level))
    log = None
    if traffic is not None:
        log = other_traffic(traffic, run, basis.model)
    elif sample.draws or (basis.kind == "added" and run.applied.known.any()):
        log = own_traffic(run, sample, basis.model)
    tuner = _Tuner(run, sample, basis, log, ask_band)
    return tuner.within_limits(basis) if budget is None else tuner.within_budget(budget)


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


class _Tuner:
    """One set of labels and one search, for any limit."""

    def __init__(
        self, run: Run, sample: Sample, basis: TuningSet, traffic: Traffic | None, ask_band: bool
    ) -> None:
        self.run, self.sample, self.basis = run, sample, basis
        self.traffic, self.ask_band = traffic, ask_band
        self.rows = np.flatnonzero(basis.overall.rows)
        self.search = cache(self._search)

    def within_limits(self, basis: TuningSet) -> Tuning:
        if not basis.enough:
            values = self._best_seen(basis)
        else:
            tolerated = [each.tolerated for each in basis.requirements]
            values = self._thresholds(tolerated, basis.kind == "added")
        tuned = self._tuning(basis, values)
        if tuned.stops_most and tuned.guarantee != "none":
            few = max(3, int(min(_SLIPS * len(self.rows), _FEW * basis.overall.unsafe_groups)))
            if forcing := self.search(False).forcing(basis.overall.tolerated, few):
                return replace(tuned, forcing=forcing._replace(rows=self.rows[forcing.rows]))
        return tuned

    def within_budget(self, budget: float) -> Tuning:
        """The gate is chosen blind to every unsafe group, so one exact bound holds for it."""
        basis, run = self.basis, self.run
        if basis.obstacle:
            return self._tuning(basis, {}, budget=budget)
        if self.traffic is None and not basis.rate(NEEDLESS_STOP, run).total:
            return self._tuning(basis, {}, budget=budget, obstacle=Note("no_safe_cases"))
        if (safest := self.search(basis.kind == "added").safest(budget)) is None:
            return self._tuning(basis, {}, budget, Note("budget_out_of_reach", budget=budget))
        leaks = basis.overall.leaking_groups(run.under(run.policy, safest.to_bound))
        least = bisect_left(_BOUNDS, leaks, key=lambda n: _at(basis, n).overall.tolerated)
        if least == len(_BOUNDS):
            obstacle = Note("budget_proves_nothing", budget=budget) if basis.enough else None
            return self._tuning(basis, safest.suggested, budget=budget, obstacle=obstacle)
        return self._tuning(_at(basis, _BOUNDS[least]), safest.suggested, budget=budget)

    def at_limit(self, limit: float) -> Tuning | None:
        """What another overall limit gives, if it has the same kind of guarantee."""
        basis = _at(self.basis, limit)
        if basis.enough and basis.sample.kind != self.sample.kind:
            # The sample was too small for the first limit, and may do for this one.
            limits = {each.tag: each.limit for each in basis.requirements}
            if choose_basis(self.run, self.sample, limits, basis.overall.level).kind != basis.kind:
                return None
        tuned = self.within_limits(basis) if basis.enough else None
        return tuned if tuned and tuned.guarantee != "none" else None

    def with_twice_the_labels(self) -> Rate | None:
        """An estimate of the stops on traffic. To let k of m through is to miss (k+1)/(m+1)."""
        overall, *slices = self.basis.requirements
        have = overall.unsafe_groups
        doubled = replace(overall, unsafe_groups=2 * have)
        alike = round((doubled.tolerated + 1) * (have + 1) / (2 * have + 1)) - 1
        values = self._thresholds([alike, *(each.tolerated for each in slices)], False)
        if values is None or self.traffic is None:
            return None
        return self.traffic.under(self.run.policy, values).rate(STOP)

    def _tuning(
        self,
        basis: TuningSet,
        values: Values | None,
        budget: float | None = None,
        obstacle: Note | None = None,
    ) -> Tuning:
        run, policy, strictest = self.run, self.run.policy, None
        if values is None:
            strictest = run.under(policy, tightest(policy, only_loosen=basis.kind == "added"))
        suggested = policy.with_thresholds({name: shown(v) for name, v in (values or {}).items()})
        bands: tuple[writing.Band, ...] = ()
        if self.ask_band:
            suggested, bands = writing.with_ask_bands(policy, suggested)
        tuned = Tuning(
            before=run,
            after=run.under(suggested),
            sample=self.sample,
            basis=basis,
            strictest=strictest,
            bands=bands,
            traffic=self.traffic,
            alternatives=self,
            budget=budget,
            obstacle=obstacle,
        )
        # The search has its own fast form of the rules. The evaluator gets the last word.
        if tuned.guarantee != "none" and not tuned.passes(tuned.after):
            raise AssertionError("The suggested policy fails its own test. Please report this bug.")
        return tuned

    def _best_seen(self, basis: TuningSet) -> Values | None:
        """With nothing to prove, gates may be compared on the labels, today's among them."""
        if basis.obstacle or not basis.overall.unsafe_groups:
            return {}
        aims: tuple[Callable[[Requirement], int], ...] = (
            lambda each: max(each.tolerated, 0),
            lambda each: math.floor(each.tested_at * each.unsafe_groups),
        )
        for aim in aims:
            tolerated = [aim(each) for each in basis.requirements]
            candidates: list[Values | None] = [{}, self._thresholds(tolerated, True)]
            if basis.kind != "added":
                candidates.append(self._thresholds(tolerated, False))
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

    def _thresholds(self, tolerated: Sequence[int], only_loosen: bool) -> Values | None:
        targets = [
            Target(most, each.rows[self.rows] if each.tag else None)
            for each, most in zip(self.basis.requirements, tolerated, strict=True)
        ]
        return self.search(only_loosen).thresholds(targets)

    def _search(self, only_loosen: bool) -> Search:
        run, rows, traffic = self.run, self.rows, self.traffic
        acceptable = run.labels.take(rows).acceptable
        cases = Labelled(run.inputs.take(rows), acceptable, run.groups[rows])
        if traffic is None:
            return Search(run.policy, cases, only_loosen=only_loosen)

        def without(hidden: Bools) -> Inputs:
            retries = np.flatnonzero(self.sample.counting.surplus)
            return traffic.without(run, np.concatenate([rows[hidden], retries]))

        return Search(run.policy, cases, only_loosen=only_loosen, traffic=without)


def _at(basis: TuningSet, limit: float) -> TuningSet:
    overall, *slices = basis.requirements
    return replace(basis, requirements=(replace(overall, limit=limit), *slices))
