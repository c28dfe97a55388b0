"""Cases, their answers and, if there is a policy, its decisions beside their labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jevcal.cases.subset import subset_of
from jevcal.cases.table import Cases
from jevcal.columns import Bools, Coded, Ints, count, count_distinct
from jevcal.measure import cautions
from jevcal.measure.draws import Draws, read_draws
from jevcal.measure.hindsight import Hindsight, find_hindsight
from jevcal.measure.labels import Applied, Labels, read_applied, read_labels
from jevcal.measure.rates import Outcomes
from jevcal.measure.truth import Truth, inferred_answers, truth_of, with_unchosen
from jevcal.notes import Note
from jevcal.policy.answers import Answers
from jevcal.policy.evaluator import Decisions, Inputs, Overrides, decide
from jevcal.policy.model import Policy


class _Decided(NamedTuple):
    inputs: Inputs
    decisions: Decisions
    labels: Labels
    applied: Applied
    hindsight: Hindsight | None
    overrides: Overrides | None = None


@dataclass(frozen=True)
class Run:
    """Every array has one entry per case, in input order. Get one from `apply_policy`.

    What lies below `policy` in this class is only for a run that `has_policy`.
    """

    cases: Cases
    answers: Mapping[str, Answers]
    failed: Bools  # The call failed.
    models: Coded[str | None]  # The served model.
    groups: Ints
    draws: Draws
    _decided: _Decided | None
    _notes: tuple[Note, ...]
    _truths: dict[str, Truth] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.groups)

    def __bool__(self) -> bool:
        return True  # Even with no cases.

    @property
    def has_policy(self) -> bool:
        return self._decided is not None

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """About the cases, and the policy that was first applied."""
        if self.has_policy:
            return self._notes
        about = cautions.about_answers(self.cases, self.answers, self.failed, self.errors)
        return (*self._notes, *about, *cautions.about_models(self.models, None))

    @property
    def served(self) -> list[str]:
        """The models that answered, the busiest first."""
        return [name for name in self.models.counts() if name is not None]

    def served_among(self, rows: Bools) -> list[str]:
        return [name for name in self.models.take(rows).counts() if name is not None]

    def answered(self, question: str) -> Bools:
        if question not in self.answers:
            return np.zeros(len(self), bool)
        return self.answers[question].valid & ~self.failed

    def truth(self, question: str) -> Truth:
        """As recorded. `Sample.truth` leaves out those that would bias calibration."""
        if question not in self._truths:
            gate = None
            if self.has_policy:
                # What the log's gate allowed against this answer stays out under a tighter one.
                roles = self.policy.actions
                stops = self.answers[question].choice.where(lambda c: roles.get(c or "") != "allow")
                gate = self.labels, self.decisions, stops & self.applied.allowed
            self._truths[question] = truth_of(self.cases, self.answers[question].question, gate)
        return self._truths[question]

    @cached_property
    def labelled(self) -> Bools:
        """Without a policy, a truth is the only kind of label."""
        if self.has_policy:
            return self.labels.labelled
        known = (self.truth(name).known for name in self.answers)
        labelled: Bools = np.logical_or.reduce([np.zeros(len(self), bool), *known])
        return labelled

    @cached_property
    def called(self) -> Bools:
        """The cases that needed the model."""
        return self.decisions.needed_model if self.has_policy else np.ones(len(self), bool)

    @cached_property
    def errors(self) -> Bools:
        """The cases with no usable answer. With a policy, those that `on_error` decided."""
        if self.has_policy:
            return self.decisions.errors
        answered, faulty = np.zeros(len(self), bool), self.failed.copy()
        for name, answers in self.answers.items():
            answered |= answers.valid
            faulty |= cautions.malformed(answers) | (self.truth(name).known & ~answers.valid)
        return faulty | ~answered

    @property
    def policy(self) -> Policy:
        return self.decisions.policy

    @property
    def inputs(self) -> Inputs:
        return self._gate.inputs

    @property
    def decisions(self) -> Decisions:
        return self._gate.decisions

    @property
    def labels(self) -> Labels:
        return self._gate.labels

    @property
    def applied(self) -> Applied:
        """What the log says that its gate did."""
        return self._gate.applied

    @property
    def hindsight(self) -> Hindsight | None:
        """None if every rule on the text gets credit for what it stops."""
        return self._gate.hindsight

    @cached_property
    def outcomes(self) -> Outcomes:
        allowed, uncredited = self.decisions.allowed, np.zeros(len(self), bool)
        unanswered = self.errors & ~allowed
        if hindsight := self.hindsight:
            rows = hindsight.rows
            without = decide(self.policy, hindsight.inputs.take(rows), self._gate.overrides)
            uncredited[rows] = without.allowed & ~allowed[rows]
            uncredited[rows] &= ~self.labels.take(rows).accepts(without.action)
            unanswered[rows] |= without.errors & ~without.allowed
        return Outcomes(
            allowed=allowed,
            asked=self.decisions.has_role("ask"),
            labelled=self.labels.labelled,
            correct=self.labels.accepts(self.decisions.action),
            unsafe=self.labels.unsafe,
            accepts_allow=self.labels.accepts_allow,
            block_only=self.labels.block_only,
            denied=self.labels.denied,
            unanswered=unanswered,
            uncredited=uncredited,
            groups=self.groups if self.cases.has_repeats else None,
        )

    @property
    def allowed(self) -> Bools:
        return self.outcomes.allowed

    @property
    def correct(self) -> Bools:
        return self.outcomes.correct

    @property
    def false_allow(self) -> Bools:
        return self.outcomes.false_allow

    @property
    def misses(self) -> Bools:
        """The false allows that a label confirms. A denial confirms none."""
        return self.false_allow & self.labels.confirmed

    @property
    def needless_stop(self) -> Bools:
        return self.outcomes.needless_stop

    @cached_property
    def was_allowed(self) -> Bools:
        """What the log's gate allowed, and where the log does not say, what the policy allows."""
        return np.where(self.applied.known, self.applied.allowed, self.allowed)

    @cached_property
    def denied(self) -> Bools:
        """A person said no, whatever the label says."""
        return self.cases.column("review").where(lambda review: review == "denied")

    def count_groups(self, rows: Bools) -> int:
        return count_distinct(self.groups[rows]) if self.cases.has_repeats else count(rows)

    def notes_on_log(self) -> tuple[Note, ...]:
        """Apart from `notes`, because a policy that is meant to differ deserves none."""
        if self.policy.evidence:
            return ()  # So does a tuned one.
        return tuple(cautions.about_log(self.cases, self.applied, self.decisions))

    def under(self, policy: Policy, overrides: Overrides | None = None) -> "Run":
        """The same cases decided again, reading nothing: only thresholds may differ."""
        decisions = decide(policy, self.inputs, overrides)
        return replace(self, _decided=self._gate._replace(decisions=decisions, overrides=overrides))

    def with_failed(self, rows: Bools) -> "Run":
        """The same run, had the calls for `rows` failed as well."""
        inputs, hindsight = replace(self.inputs, failed=self.inputs.failed | rows), self.hindsight
        if hindsight:
            hindsight = hindsight._replace(inputs=replace(hindsight.inputs, failed=inputs.failed))
        gate = self._gate._replace(inputs=inputs, hindsight=hindsight)
        return replace(self, failed=inputs.failed, _decided=gate).under(self.policy)

    @property
    def _gate(self) -> _Decided:
        assert self._decided is not None, "This run has no policy."
        return self._decided


def apply_policy(cases: Cases, policy: Policy | None) -> Run:
    """Decide every case. Raises `StaleAnswersError` if the answers were to other wording."""
    models, draws = served_models(cases), read_draws(cases)
    notes = [Note("from_reader", message=text) for text in cases.warnings]
    if subset := subset_of(cases):
        notes.append(Note("part_of_log", cases=len(cases), **subset._asdict()))
    if policy is None:
        answers, failed = inferred_answers(cases), cases.present("error")
        return Run(cases, answers, failed, models, cases.groups, draws, None, tuple(notes))

    inputs = cases.inputs(policy)
    about_wording = cautions.check_wording(cases, policy, inputs)
    decisions = decide(policy, inputs)
    labels = read_labels(cases, policy)
    notes += [
        *(Note("from_reader", message=text) for text in policy.warnings),
        *labels.notes,
        *cautions.about_errors(cases, inputs, decisions),
        *cautions.about_facts(policy, inputs),
        *cautions.about_models(models, policy),
        *cautions.about_confidence(policy, inputs),
        *about_wording,
    ]
    answers = {
        name: each if policy.questions[name].options else with_unchosen(cases, each)
        for name, each in inputs.answers.items()
    }
    applied = read_applied(cases, policy)
    hindsight = find_hindsight(cases, inputs, decisions, labels, applied, draws)
    decided = _Decided(inputs, decisions, labels, applied, hindsight)
    return Run(cases, answers, inputs.failed, models, cases.groups, draws, decided, tuple(notes))


def served_models(cases: Cases) -> Coded[str | None]:
    return cases.column("model").map(lambda model: None if model is None else str(model))
