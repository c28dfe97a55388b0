"""Every figure of one run: its gate's rates, its questions' calibration, its slices and cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import eq
from typing import Any

import numpy as np

from jevcal.columns import Bools, Floats, Ints, count
from jevcal.measure.cost import Cost, Latency, cost_of, latency_of
from jevcal.measure.fairness import first_of_each
from jevcal.measure.gate import NO_GATE, GateMetrics, measure_gate
from jevcal.measure.questions import Drawn, QuestionMetrics, measure_question, separation_of
from jevcal.measure.rates import NO_RATES, GateRates, too_many_errors
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, label_sources, select_sample
from jevcal.measure.slices import (
    MAX_SLICES,
    TAGS,
    no_such_field,
    slice_fields,
    slice_rows,
    weakest_tag,
)
from jevcal.measure.standing import Standing, own_limits, standing_of
from jevcal.measure.truth import Truth
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL, parse_level
from jevcal.stats.bounds import Rate
from jevcal.stats.calibration import DEFAULT_BINS, parse_bins

MAX_MODELS_APART = 20


@dataclass(frozen=True)
class Slice:
    cases: int
    rates: GateRates | None  # None without a policy.
    answers_correct: Rate  # Over every question that has a truth.

    def to_dict(self) -> dict[str, Any]:
        return {
            "cases": self.cases,
            **(self.rates or NO_RATES).to_dict(),
            "answers_correct": self.answers_correct.to_dict(),
        }


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Without a policy, `gate` is None, and labels mean truths."""

    run: Run  # Always all the cases, also in `by_model`.
    sample: Sample
    level: float
    cases: int
    labelled: int
    errors: int
    gate: GateMetrics | None
    standing: Standing | None
    questions: Mapping[str, QuestionMetrics]
    label_sources: Mapping[str, int]
    models: Mapping[str, int]
    cost: Cost
    latency: Latency | None
    slices: Mapping[str, Mapping[str, Slice]] = field(default_factory=dict)  # By field and value.
    by_model: Mapping[str, "Evaluation"] = field(default_factory=dict)  # If several answered.
    notes: tuple[Note, ...] = ()

    @property
    def source(self) -> str:
        return self.run.cases.name

    @property
    def rates(self) -> GateRates:
        return (self.gate or NO_GATE).rates

    @property
    def answers_correct(self) -> Rate:
        each = [question.correct for question in self.questions.values()]
        measured = all(rate.measured for rate in each)
        return Rate(sum(r.count for r in each), sum(r.total for r in each), self.level, measured)

    @property
    def nothing_labelled(self) -> bool:
        return not self.labelled and not any(q.labelled for q in self.questions.values())

    @property
    def mostly_failed(self) -> bool:
        """More than half of the calls gave no usable answer."""
        return too_many_errors(self.errors, self.cost.calls, 0.5)

    @property
    def misses_repeat(self) -> bool:
        """False allows are a clearly larger share of all unsafe cases than of distinct ones."""
        every, distinct = self.rates.false_allow.rate, self.rates.false_allow_groups.upper
        return every is not None and distinct is not None and every > distinct

    @property
    def weak_tag(self) -> tuple[str, Rate] | None:
        """The tag whose false allows are most surely above the overall rate, if any's are."""
        slices = self.slices.get(TAGS, {}).items()
        missed = {tag: each.rates.false_allow_groups for tag, each in slices if each.rates}
        return weakest_tag(missed, self.rates.false_allow_groups.rate or 0)

    def figures(self) -> dict[str, Any]:
        """All of its JSON that is not in words."""
        policy = self.run.policy if self.run.has_policy else None
        return {
            "source": self.source,
            "policy": policy.name if policy else None,
            "thresholds": policy.threshold_values if policy else {},
            "level": self.level,
            "cases": self.cases,
            "labelled": self.labelled,
            "errors": self.errors,
            "label_sources": dict(self.label_sources),
            **(self.gate or NO_GATE).to_dict(),
            "slices": {
                name: {value: each.to_dict() for value, each in values.items()}
                for name, values in self.slices.items()
            },
            "answers_correct": self.answers_correct.to_dict(),
            "questions": {name: each.to_dict() for name, each in self.questions.items()},
            "cost": self.cost.to_dict(),
            "latency_ms": self.latency.to_dict() if self.latency else None,
            "models": dict(self.models),
        }


def evaluate_run(
    run: Run,
    sample: Sample | None = None,
    *,
    bins: int = DEFAULT_BINS,
    by: str | Sequence[str] | None = None,
    level: float = DEFAULT_LEVEL,
    candidate: bool = False,
) -> Evaluation:
    """For a `candidate`, such as `run.under(suggested)`, pass the sample of today's policy.

    It then gets no note for differing from the log.
    """
    bins, level = parse_bins(bins), parse_level(level)
    sample = sample or select_sample(run)
    parts = _Parts(run, sample, bins, level)
    whole = parts.summary(np.ones(len(run), bool))
    slices, about_slices = parts.slices(slice_fields(by))
    apart = list(whole.models)[:MAX_MODELS_APART] if len(whole.models) > 1 else []
    by_model = {name: parts.summary(run.models.where(partial(eq, name))) for name in apart}
    on_log = run.notes_on_log() if run.has_policy and not candidate else ()
    notes = (*run.notes, *on_log, *sample.notes, *_about_truths(whole), *about_slices)
    return replace(whole, slices=slices, by_model=by_model, notes=notes)


def evaluate_part(run: Run, sample: Sample, rows: Bools, level: float) -> Evaluation:
    """The figures of some of the cases, such as one month's, without slices or notes."""
    return _Parts(run, sample, DEFAULT_BINS, level).summary(rows)


class _Parts:
    """Sums up any part of a run, from columns that are worked out once."""

    def __init__(self, run: Run, sample: Sample, bins: int, level: float) -> None:
        self.run, self.sample, self.bins, self.level = run, sample, bins, level
        self.truths: dict[str, Truth] = {}
        self.weights: dict[str, Floats | None] = {}
        for name in run.answers:
            self.truths[name], self.weights[name] = sample.truth(run, name)
        self.repeating = run.groups if run.cases.has_repeats else None

    def summary(self, rows: Bools) -> Evaluation:
        run, policy = self.run, self.run.policy if self.run.has_policy else None
        labelled, called = run.labelled & rows, run.called & rows
        return Evaluation(
            run=run,
            sample=self.sample,
            level=self.level,
            cases=count(rows),
            labelled=count(labelled),
            errors=count(run.errors & rows),
            gate=measure_gate(run, self.sample, rows, self.level) if policy else None,
            standing=self._standing(rows) if policy else None,
            questions={name: self._question(name, rows) for name in run.answers},
            label_sources=label_sources(run, labelled),
            models={name: n for name, n in run.models.take(rows).counts().items() if name},
            cost=cost_of(run.cases, run.models, called, run.errors, policy, count(rows)),
            latency=latency_of(run.cases, called),
        )

    def slices(self, fields: Sequence[str]) -> tuple[dict[str, dict[str, Slice]], list[Note]]:
        slices, notes = {}, []
        for name in dict.fromkeys([TAGS, *fields]):
            rows_of, more = slice_rows(self.run.cases, name, self.run)
            if rows_of:
                slices[name] = {value: self._slice(rows) for value, rows in rows_of.items()}
            elif name in fields:
                raise no_such_field(name)
            if more:
                notes.append(
                    Note("too_many_slices", field=name, measured=MAX_SLICES, left_out=more)
                )
        return slices, notes

    def _standing(self, rows: Bools) -> Standing:
        return standing_of(self.run, self.sample, own_limits(self.run)[None], self.level, rows)

    def _question(self, name: str, rows: Bools) -> QuestionMetrics:
        run, answers, sample = self.run, self.run.answers[name], self.sample
        gated, weights, drawn = run.has_policy, self.weights[name], None
        if weights is not None:
            commands, floor = self._commands
            drawn = Drawn(weights, answers.codes[commands & rows], floor)
        # Hard cases are overdrawn in a weighted draw, and would make any question look poor.
        separates = gated and sample.kind != "weighted"
        return measure_question(
            answers,
            self.truths[name],
            rows,
            run.failed,
            self.repeating,
            bins=self.bins,
            level=self.level,
            separation=separation_of(answers, run, rows & sample.rows) if separates else None,
            drawn=drawn,
            corrected=gated and name in run.policy.corrections,
        )

    def _slice(self, rows: Ints) -> Slice:
        right, scored = (int(column[rows].sum()) for column in self._answers_by_case)
        rates = self.sample.rates(self.run, rows, self.level) if self.run.has_policy else None
        measured = all(weights is None for weights in self.weights.values())
        return Slice(len(rows), rates, Rate(right, scored, self.level, measured))

    @cached_property
    def _commands(self) -> tuple[Bools, float]:
        """A case of each distinct command, and the weight that the draws give one on average."""
        first = np.zeros(len(self.run), bool)
        first[first_of_each(self.run.groups)] = True
        return first, sum(draw.floor * draw.population for draw in self.sample.draws) / count(first)

    @cached_property
    def _answers_by_case(self) -> tuple[Ints, Ints]:
        """How many of each case's answers are right, and how many have a truth."""
        right, scored = np.zeros((2, len(self.run)), np.uint16)
        for name, answers in self.run.answers.items():
            truth, choice = self.truths[name], answers.distinct.choice[answers.codes]
            right += truth.known & (choice == truth.option)
            scored += truth.known & (choice >= 0)
        return right * ~self.run.failed, scored * ~self.run.failed


def _about_truths(whole: Evaluation) -> Iterator[Note]:
    run, left_out = whole.run, np.zeros(whole.cases, bool)
    for name in run.answers:
        yield from run.truth(name).notes
        if strays := count(run.answers[name].did_not_offer(run.truth(name).option)):
            yield Note("truth_not_offered", question=name, cases=strays)
        if whole.sample.kind != "weighted":
            left_out |= run.truth(name).known & whole.sample.chosen
    if left_out.any():
        yield Note("calibration_leaves_out", cases=count(left_out))
    scored = [name for name, question in whole.questions.items() if question.labelled]
    if scored and whole.sample.kind == "stopped":
        yield Note("truths_from_stops", questions=scored)
