"""Several runs side by side, on the cases that they all hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import count
from jevcal.compare.changes import Changes, pair
from jevcal.compare.study import Study
from jevcal.errors import EvidenceError, InputError
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.gate import best_constant
from jevcal.measure.rates import CORRECT, NEEDLESS_STOP, GateRates
from jevcal.measure.run import Run, apply_policy
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL, ByTag
from jevcal.policy.model import Policy
from jevcal.policy.schema import Limits
from jevcal.stats.bounds import Rate, max_misses, upper_bound
from jevcal.stats.paired import PairedRate
from jevcal.text import listed
from jevcal.tuning.result import Tuning
from jevcal.tuning.tune import tune_run

ANSWERS = "answers_correct"


@dataclass(frozen=True, eq=False)
class TunedRun:
    name: str
    tuned: Tuning

    @cached_property
    def stops(self) -> Rate:
        """Needless ones, as tuned."""
        return self.tuned.change(NEEDLESS_STOP).after

    @cached_property
    def at_limit(self) -> Tuning:
        """The gate that is as likely to be over the limit as within it."""
        overall = self.tuned.basis.overall
        return (
            self._tolerating(round(overall.unsafe_groups * overall.tested_at - 0.5)) or self.tuned
        )

    @cached_property
    def luck(self) -> tuple[float, float]:
        """How many fewer, and more, needless stops than `at_limit` a gate truly at the limit has.

        That gate lies between the tuned one, which is surely within the limit, and one that is
        as surely over it: the order-statistic interval for a quantile, widened to be two-sided.
        """
        overall, normal = self.tuned.basis.overall, NormalDist()
        groups, level = overall.unsafe_groups, overall.level
        over = self._tolerating(groups - 1 - max_misses(groups, 1 - overall.tested_at, level))
        if over is None:
            return 1, 1
        loose, middle, tight = (
            each.change(NEEDLESS_STOP).after.rate or 0 for each in (over, self.at_limit, self.tuned)
        )
        wider = normal.inv_cdf((1 + level) / 2) / max(normal.inv_cdf(level), 1)
        return wider * abs(middle - loose), wider * abs(tight - middle)

    def _tolerating(self, misses: int) -> Tuning | None:
        tuned, overall = self.tuned, self.tuned.basis.overall
        seen = upper_bound(max(misses, overall.tolerated), overall.unsafe_groups, overall.level)
        limits = {each.tag: each.limit for each in tuned.basis.requirements}
        limits[None] = min(seen + overall.spent + 1e-9, 0.999)
        other = tune_run(tuned.before, tuned.sample, limits, level=overall.level)
        return other if other.guarantee == tuned.guarantee else None


class Gap(NamedTuple):
    """One run's share of needless stops, less another's."""

    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Ranking:
    """Runs compared once each is tuned to the same limit.

    New wording moves every probability, so at the old thresholds a better one can look worse.
    """

    tuned_runs: Sequence[TunedRun]

    @cached_property
    def ranked(self) -> list[TunedRun]:
        """Those with a guarantee, the fewest needless stops first; none if the kinds differ."""
        # A ceiling from a weighted draw leaves the needless stops unmeasured.
        peeled = (each for each in self.tuned_runs if each.tuned.peeled)
        proven = [each for each in peeled if each.tuned.guarantee != "none"]
        alike = len({each.tuned.guarantee for each in proven}) == 1
        return sorted(proven, key=lambda each: each.stops.rate or 0) if alike else []

    @property
    def failed(self) -> int:
        return count(self.tuned_runs[0].tuned.before.errors)

    @cached_property
    def winner(self) -> TunedRun | None:
        """The run that beats every other by more than chance, or alone can meet the limit."""
        if not self.ranked:
            return None
        best = self.ranked[0]

        def beaten(other: TunedRun) -> bool:
            gap = self.gap(best, other)
            return other.tuned.strictest is not None if gap is None else gap.low > 0

        return best if all(beaten(each) for each in self.tuned_runs if each is not best) else None

    def gap(self, first: TunedRun, other: TunedRun) -> Gap | None:
        """The gap as tuned. Its interval holds that, and the gap were both truly at the limit.

        The luck of the safe cases and that of each tuning are added as squares. A paired test
        alone would nearly always find a winner between two equally good runs.
        """
        if first is other or not {first, other} <= set(self.ranked):
            return None
        old, new = first.at_limit, other.at_limit
        changes = Changes(old.after, new.after, pair(new.after.cases, old.after.cases))
        counting = new.basis.rows & changes.of_baseline(old.basis.rows)
        paired = changes.rates(new.level, counting)["needless_stop"]
        if paired.interval is None:
            return None
        middle, (low, high) = (paired.after - paired.before) / paired.total, paired.interval
        low = middle - math.hypot(middle - low, other.luck[0], first.luck[1])
        high = middle + math.hypot(high - middle, other.luck[1], first.luck[0])
        tuned = (other.stops.rate or 0) - (first.stops.rate or 0)
        return Gap(tuned, max(min(low, tuned), -1), min(max(high, tuned), 1))

    @cached_property
    def against_first(self) -> list[Gap | None]:
        return [self.gap(self.tuned_runs[0], each) for each in self.tuned_runs]


class NamedRun(NamedTuple):
    name: str
    cases: Cases
    policy: Policy | None


@dataclass(frozen=True)
class RunRow:
    name: str
    evaluation: Evaluation
    paired: dict[str, PairedRate]  # Against the first run.
    model: str | None = None  # Of a row that is one model's part of a mixed run.


@dataclass(frozen=True)
class Comparison:
    rows: list[RunRow]
    # What always giving the commonest label would score: the figure that any model must beat.
    commonest_action: tuple[str, GateRates] | None
    commonest_answers: Rate
    notes: list[Note]
    ranking: Ranking | None


def compare(
    named: Sequence[NamedRun], level: float = DEFAULT_LEVEL, limits: ByTag | None = None
) -> Comparison:
    """A run that several models answered gets a row for each of them as well.

    With `limits` on false allows, each run is also tuned to them.
    """
    if limits and len(named) < 2:
        raise InputError("--max-false-allow compares two or more runs. `jevcal tune` tunes one.")
    if any(each.policy is None for each in named) and (
        limits or any(each.policy for each in named)
    ):
        lacking = listed(each.name for each in named if each.policy is None)
        raise InputError(f"No preset fits {lacking}. Give --policy once, or once for each run.")
    common, notes = _in_common(named)
    runs = [apply_policy(cases, each.policy) for cases, each in zip(common, named, strict=True)]
    rows, tuned_runs = [], []
    noted: dict[Note, list[str]] = {}
    for (name, *_), run in zip(named, runs, strict=True):
        result = evaluate_run(run, level=level, candidate=True)
        study = Study(run, None if run is runs[0] else runs[0], Limits(), level)
        paired = study.rates or ({ANSWERS: study.answers.right} if study.answers else {})
        if study.changes is not None and (other := count(study.changes.relabelled)):
            notes.append(Note("runs_labelled_unlike", run=name, cases=other, first=named[0].name))
        rows.append(RunRow(name, result, paired))
        rows += [RunRow(name, part, {}, model) for model, part in result.by_model.items()]
        if limits:
            alike = _failing_alike(run, runs)
            tuned_runs.append(TunedRun(name, tune_run(alike, result.sample, limits, level=level)))
        for note in dict.fromkeys(result.notes):
            noted.setdefault(note, []).append(name)
    for note, names in noted.items():
        notes.append(note if len(names) == len(runs) else Note("in_runs", runs=names, note=note))
    first = rows[0].evaluation
    if first.nothing_labelled:
        raise EvidenceError(
            f"No case of {named[0].name} is labelled, so no run can be called better. "
            "`jevcal drift` compares runs without labels."
        )
    ranking = Ranking(tuned_runs) if limits else None
    return Comparison(rows, _commonest_action(first), _commonest_truth(first), notes, ranking)


def _failing_alike(run: Run, runs: Sequence[Run]) -> Run:
    """Or a run would win by failing on the very commands that force its thresholds up."""
    failed = np.zeros(len(run), bool)
    for other in runs:
        if other is not run and other.errors.any():
            failed |= other.errors[pair(run.cases, other.cases).baseline_row]
    return run.with_failed(failed) if failed.any() else run


def _in_common(runs: Sequence[NamedRun]) -> tuple[list[Cases], list[Note]]:
    first = runs[0].cases
    rows = np.array([pair(first, run.cases).baseline_row for run in runs])
    rows = rows[:, (rows >= 0).all(axis=0)]
    if not rows.size:
        raise EvidenceError(
            "The runs have no case in common, by id or by command. "
            "`jevcal drift` compares logs of different traffic."
        )
    kept, notes = [], []
    for run, own in zip(runs, rows, strict=True):
        extra = len(run.cases) - len(own)
        kept.append(run.cases.take(np.sort(own)) if extra else run.cases)
        if extra:
            notes.append(Note("not_in_every_run", cases=extra, run=run.name))
    return kept, notes


def _commonest_action(result: Evaluation) -> tuple[str, GateRates] | None:
    run, sample = result.run, result.sample
    if not run.has_policy or not (counting := sample.among(CORRECT, run)).any():
        return None
    name, always = best_constant(run, counting)
    return name, sample.rates(always, level=result.level)


def _commonest_truth(result: Evaluation) -> Rate:
    questions = result.questions.values()
    right = sum(round((each.baseline_accuracy or 0) * each.labelled) for each in questions)
    return Rate(right, result.answers_correct.total, result.level)
