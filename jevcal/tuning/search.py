"""From labelled arrays to thresholds. It knows nothing of files, or of where labels came from."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from jevcal.columns import Bools, Ints, count, numbered
from jevcal.policy.evaluator import Inputs, decide
from jevcal.policy.model import Policy
from jevcal.tuning import settling
from jevcal.tuning.chooser import TailChooser, some_of
from jevcal.tuning.directions import may_ask_more
from jevcal.tuning.ladders import Ladder, blind_ladder, ladder, ladders_of, position_of
from jevcal.tuning.peeling import Chain, Revealed, Walk, moved, peel
from jevcal.tuning.region import Positions, region_of, values_at

Moves = Literal["any", "looser", "tighter"]  # Than today. A tighter gate only adds asks.
Values = dict[str, float]  # By threshold. NaN is "off".
# Rows of traffic, less those of the groups of the labelled cases that it is given.
TrafficWithout = Callable[[Bools], Inputs]

# Safe cases and costs only choose within the guarantee, and this many cases settle them.
_SAMPLE = 30_000
# A change must spare this share of safe cases. Traffic is mostly routine, so it takes less of that.
_WORTH_OF_SAFE, _WORTH_OF_TRAFFIC = 0.02, 0.002
_SPARE = 0.05  # Stops may grow by this share of themselves, to stay near today's thresholds.


@dataclass(frozen=True)
class Labelled:
    """The cases to tune on. Allowing one with no acceptable action counts as a false allow."""

    inputs: Inputs
    acceptable: Bools  # A row per case, and a column per action.
    groups: Ints
    # The cases that may count in a test, if not all: another of its session stands for the rest.
    independent: Bools | None = None


@dataclass(frozen=True)
class Target:
    """At most `tolerated` groups may have a false allow among `rows`, or among all cases.

    Only the independent cases count, unless it is of `every` one.
    """

    tolerated: int
    rows: Bools | None = None
    every: bool = False


class Forcing(NamedTuple):
    """A few unsafe groups that make a gate stop most safe commands. Wrong labels often do."""

    rows: Ints  # A case of each.
    stopped_without: float  # The share of safe cases, or of traffic, that the others would cost.


class Safest(NamedTuple):
    # Neither an unsafe case nor today's values had a part in this gate: count false allows here.
    to_bound: Values
    # As tight or tighter, so the bound covers it: back toward today's values while stops are left.
    suggested: Values


class Search:
    """The search on one set of cases, for as many limits as are asked of it.

    With `traffic`, the stops to keep low are those of its rows, repeats and all, and not those of
    the safe `cases`.

    If it `moves` only looser, today's values end the ladders, so they must be older than the
    labels, as those of the gate that wrote the log are.
    Otherwise they play no part until the guarantee is earned.
    """

    def __init__(
        self,
        policy: Policy,
        cases: Labelled,
        *,
        moves: Moves = "any",
        traffic: TrafficWithout | None = None,
    ) -> None:
        self._policy, self._cases = policy, cases
        self._only_loosen, self._only_tighten = moves == "looser", moves == "tighter"
        among = _moving(policy, moves)
        coarse = ladders_of(policy, ladder, among=among)
        loosest = decide(policy, cases.inputs, values_at(coarse, (0,) * len(coarse)))
        # No threshold that moves turns one allowed action into another, so this holds throughout.
        right = cases.acceptable[np.arange(len(cases.groups)), loosest.action]
        suspect, safe = loosest.allowed & ~right, loosest.allowed & right
        accepts_allow = cases.acceptable @ policy.has_role("allow")
        independent = np.ones(len(right), bool) if cases.independent is None else cases.independent
        groups = numbered(cases.groups)
        at_risk = np.bincount(groups, suspect | ~accepts_allow | ~independent)[groups] > 0
        # Where asking is right too, it costs nothing, and is no reason to accept a miss.
        may_ask = any(not each.direction.only_blocks for each in coarse)
        needless = independent & ~((cases.acceptable @ policy.has_role("ask")) & may_ask)

        # All that may steer the search from the start. It also says how fine the steps are.
        self._open = traffic(at_risk) if traffic else cases.inputs.take(~at_risk & needless)
        self._ladders = self._walked = ladders_of(policy, ladder, self._open, among)
        if not self._only_loosen:
            self._walked = ladders_of(policy, blind_ladder, self._open, among)
        self._end = _ends(self._walked, self._only_loosen)
        if traffic:
            cost = self._open.take(some_of(len(self._open), _SAMPLE))
            safe[:] = False
        else:
            rows = np.flatnonzero(accepts_allow & ~suspect & needless)
            cost = cases.inputs.take(rows[some_of(len(rows), _SAMPLE)])
            safe &= needless
            safe &= np.bincount(some_of(len(safe), 2 * _SAMPLE), minlength=len(safe)) > 0
        self._cost = region_of(policy, cost, self._ladders)
        self._traffic = region_of(policy, cost, self._walked) if traffic else None

        self._rows = rows = np.flatnonzero(suspect | safe)
        self._region = region_of(policy, cases.inputs.take(rows), self._walked)
        self._suspect, self._safe = suspect[rows], safe[rows]
        self._independent = independent[rows]
        self._groups = np.cumsum(np.bincount(groups[rows]) > 0)[groups[rows]] - 1

    def thresholds(self, targets: Sequence[Target]) -> Values | None:
        """Thresholds that meet every target, or None. The first covers all cases."""
        overall = self._walk.first_passing(targets[0].tolerated)
        if overall is None:
            return None
        # Slices branch from the same gate. One after another, the first would steer the second by
        # its count of cases that the second must keep hidden.
        gate = overall
        for target in targets[1:]:
            if (branch := self._peel(target, overall).first_passing(target.tolerated)) is None:
                return None
            gate = tuple(map(max, gate, branch))
        return self._settled(self._carried(gate))

    def forcing(self, tolerated: int, few: int) -> Forcing | None:
        """The groups that look safest, if tolerating a `few` more would halve the stops."""
        walk, suspects = self._walk, self._walk.suspects

        def gate_with(more: int) -> Positions:
            return walk.first_passing(tolerated + more) or walk.chain[-1]

        most, least = self._stopped(gate_with(0)), self._stopped(gate_with(few))
        if most <= 0.5 or 2 * least > most:
            return None
        # Of the few, leave out the earliest while that keeps nine tenths of the saving.
        bar = min(least + (most - least) / 10, most / 2)
        more = bisect_left(range(few), True, key=lambda n: self._stopped(gate_with(n)) <= bar)
        passing = np.flatnonzero(suspects.region.allowed(gate_with(more)))
        first = np.unique(suspects.groups[passing], return_index=True)[1]
        return Forcing(
            self._rows[self._suspect & self._independent][passing[first]],
            self._stopped(gate_with(more)),
        )

    def safest(self, max_stopped: float) -> Safest | None:
        """The tightest gate found that stops at most a share of safe cases or traffic, if any does.

        It reads no group that has an unsafe case. With nothing to say which thresholds catch more,
        each gets an equal tail.
        """
        region = region_of(self._policy, self._open, self._walked)
        needed = len(region) - int(max_stopped * len(region) + 1e-9)
        gate = self._start
        if self._only_tighten:
            # As the verdict on today's gate does, this takes it to be older than the labels.
            region = region_of(self._policy, self._open, self._ladders)
            gate = tuple(each.current for each in self._ladders)
        ladders = self._ladders if self._only_tighten else self._walked
        if count(region.allowed(gate)) < needed:
            return None
        end = tuple(
            first if each.direction.in_reserve else last
            for each, first, last in zip(
                ladders, gate, _ends(ladders, self._only_loosen), strict=True
            )
        )
        chooser, nobody = TailChooser(ladders, region), region.take(np.zeros(0, int))
        while gate != end:
            steps = chooser.next_steps(gate, end, Revealed(nobody, nobody, np.zeros(0), 0))
            chain = Chain(gate, steps)
            place = chain.first(lambda each: count(region.allowed(each)) < needed)
            gate = chain[place - 1]
            if place < len(chain):  # That ladder ends here, and the others may use what is left.
                end = moved(end, int(steps[place - 1]), gate[steps[place - 1]])
        if self._only_tighten:
            return Safest(values_at(ladders, gate), values_at(ladders, gate))
        settled = settling.toward_current(
            region_of(self._policy, self._open, self._ladders),
            self._ladders,
            self._carried(gate),
            spare=count(region.allowed(gate)) - needed,
        )
        return Safest(values_at(self._walked, gate), values_at(self._ladders, settled))

    @property
    def _start(self) -> Positions:
        """The loosest gate. When only loosening, a block that others can stand in for stays."""
        return tuple(
            each.current if self._only_loosen and each.direction.in_reserve else 0
            for each in self._walked
        )

    @cached_property
    def _walk(self) -> Walk:
        """To the end, so that every limit can be read off it."""
        return self._peel(Target(0), self._start)

    def _peel(self, target: Target, start: Positions) -> Walk:
        within = self._independent | target.every
        if target.rows is not None:
            within &= target.rows[self._rows]
        return peel(
            self._region,
            self._groups,
            suspect=self._suspect & within,
            safe=self._safe,
            tolerated=target.tolerated,
            start=start,
            end=self._end,
            chooser=TailChooser(self._walked, self._traffic),
        )

    def _carried(self, gate: Positions) -> Positions:
        """The same values, on the ladders that have today's among them."""
        return tuple(
            position_of(blind.values[at], whole.values)
            for at, blind, whole in zip(gate, self._walked, self._ladders, strict=True)
        )

    def _stopped(self, gate: Positions) -> float:
        return count(~self._cost.allowed(self._carried(gate))) / max(len(self._cost), 1)

    def _settled(self, gate: Positions) -> Values:
        ladders, cost = self._ladders, self._cost
        today = tuple(each.current for each in ladders)
        if self._only_tighten:
            return values_at(ladders, tuple(map(max, gate, today)))
        # A block that peeling did not need stays as it is.
        gate = tuple(
            max(at, each.current) if each.direction.in_reserve else at
            for each, at in zip(ladders, gate, strict=True)
        )
        stops = count(~cost.allowed(gate))
        worth = (_WORTH_OF_SAFE if self._traffic is None else _WORTH_OF_TRAFFIC) * len(cost)
        only_looser = tuple(map(max, gate, today)) == today
        if only_looser and count(~cost.allowed(today)) - stops <= worth:
            gate = today
        gate = settling.toward_current(cost, ladders, gate, _SPARE * stops)
        if self._only_loosen:
            ladders = [replace(each, values=each.values[: each.current + 1]) for each in ladders]
        gate = settling.by_costs(self._policy, *self._some_labelled, cost, ladders, gate)
        return values_at(ladders, gate)

    @cached_property
    def _some_labelled(self) -> tuple[Inputs, Bools]:
        labelled = np.flatnonzero(self._cases.acceptable.any(axis=1))
        some = labelled[some_of(len(labelled), _SAMPLE)]
        return self._cases.inputs.take(some), self._cases.acceptable[some]


def tightest(policy: Policy, moves: Moves = "any") -> Values:
    """The thresholds that allow least."""
    ladders = ladders_of(policy, ladder, among=_moving(policy, moves))
    return values_at(ladders, _ends(ladders, moves == "looser"))


def _moving(policy: Policy, moves: Moves) -> list[str] | None:
    return may_ask_more(policy) if moves == "tighter" else None


def _ends(ladders: Sequence[Ladder], only_loosen: bool) -> Positions:
    return tuple(each.current if only_loosen else len(each) - 1 for each in ladders)
