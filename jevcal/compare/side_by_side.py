"""Several runs side by side, on the cases that they all hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import count
from jevcal.compare.changes import pair
from jevcal.compare.equal_safety import Entrant, Ranking
from jevcal.compare.study import Study
from jevcal.errors import EvidenceError, InputError
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.gate import best_constant
from jevcal.measure.rates import CORRECT, GateRates
from jevcal.measure.run import apply_policy
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL, ByTag
from jevcal.policy.model import Policy
from jevcal.policy.schema import Limits
from jevcal.stats.bounds import Rate
from jevcal.stats.paired import PairedRate
from jevcal.text import listed
from jevcal.tuning.tune import tune_run

ANSWERS = "answers_correct"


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
    rows, entrants = [], []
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
            entrants.append(Entrant(name, tune_run(run, result.sample, limits, level=level)))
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
    ranking = Ranking(entrants) if limits else None
    return Comparison(rows, _commonest_action(first), _commonest_truth(first), notes, ranking)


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
