"""Why a case was decided so: the one account that `mistakes`, `check` and the report all give.

A rule that held is explained by its test that came nearest to failing. A case that met no rule is
explained by its closest call: the test that kept out the nearest rule of the opposite effect.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jevcal.columns import Bools, Coded, Floats, Ints
from jevcal.measure.run import Run
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs
from jevcal.policy.model import ChoiceOf, Policy

# A gap is a share of an answer's range. A threshold can be wrong by a little and a choice cannot,
# so a choice counts as further off than any number.
_GAP_OF_A_CHOICE = 2.0

Value = float | str | None


class Test(NamedTuple):
    """An answer that a rule reads, and the threshold that it meets there."""

    answer: nodes.Answer | None = None  # None where no answer had a say.
    threshold: str | None = None


@dataclass(frozen=True)
class Explanation:
    policy: Policy
    action: str
    rule: str
    answer: nodes.Answer | None
    value: Value
    threshold: str | None

    @property
    def answer_name(self) -> str | None:
        return name_of(self.answer) if self.answer else None


def explain(run: Run, rows: Ints) -> list[Explanation]:
    tests, decided = deciding_tests(run, rows), run.decisions.take(rows)
    values = {answer: values_of(run, answer, rows) for answer, _ in tests.counts() if answer}
    explained = []
    for place in range(len(rows)):
        action, rule = decided.actions[place], decided.rules[place]
        answer, threshold = tests[place]
        value = values[answer][place] if answer else None
        explained.append(Explanation(run.policy, action, rule, answer, value, threshold))
    return explained


def deciding_tests(run: Run, rows: Ints) -> Coded[Test]:
    """The same as a column, for each of `rows`. Equal tests have equal codes."""
    policy, decided = run.policy, run.decisions.take(rows)
    search = _Search(policy, run.inputs.take(rows))
    unmatched = decided.rule == len(policy.rules)
    calls = []
    for number, rule in enumerate(policy.rules):
        opposite = decided.allowed != (policy.actions[rule.then] == "allow")
        calls.append(
            search.call(rule.condition).only((decided.rule == number) | unmatched & opposite)
        )
    if isinstance(policy.otherwise, ChoiceOf):
        # A stop that the model chose needs no closest call to explain it.
        gap = np.where(decided.allowed, _GAP_OF_A_CHOICE, 0)
        chosen = search.code(Test(nodes.AnswerChoice(policy.otherwise.question)))
        calls.append(_Call(gap, np.full(len(rows), chosen)).only(unmatched))
    return Coded(list(search.tests), _nearest([search.none, *calls]).test)


def answers_read(policy: Policy) -> list[nodes.Answer]:
    read = [answer for rule in policy.rules for answer in nodes.answers_in(rule.condition)]
    if isinstance(policy.otherwise, ChoiceOf):
        read.insert(0, nodes.AnswerChoice(policy.otherwise.question))
    return list(dict.fromkeys(read))


def name_of(answer: nodes.Answer) -> str:
    """An answer as a rule spells it."""
    if isinstance(answer, nodes.AnswerChoice):
        return f"{answer.question}.choice"
    if answer.field == "p":
        return f"{answer.question}.p({', '.join(map(repr, answer.options))})"
    return answer.question if answer.field == "noul" else f"{answer.question}.{answer.field}"


def values_of(run: Run, answer: nodes.Answer, rows: Ints) -> list[Value]:
    """None where a case has no such answer, as when another policy's rule names it."""
    answers = run.inputs.answers.get(answer.question)
    if answers is None or not len(run):
        return [None] * len(rows)
    picked = answers.take(rows)
    if isinstance(answer, nodes.AnswerChoice):
        choices = picked.choice
        return [choices.values[code] for code in choices.codes.tolist()]
    if answer.field == "noul" and answers.question.type != "noul":
        return [None] * len(rows)
    numbers = picked.number(answer.field, answer.options)
    return [None if math.isnan(number) else number for number in numbers.tolist()]


class _Call(NamedTuple):
    """For each case, how far a condition is from the other outcome, and by which test."""

    gap: Floats  # Infinite if no answer could change it.
    test: Ints

    def only(self, rows: Bools, otherwise: float = math.inf) -> "_Call":
        return _Call(np.where(rows, self.gap, otherwise), self.test)


def _nearest(calls: Sequence[_Call], sign: int = 1) -> _Call:
    """Or with a `sign` of -1, the furthest. Of equals, the first."""
    gap, test = calls[0]
    for call in calls[1:]:
        better = sign * call.gap < sign * gap
        gap, test = np.where(better, call.gap, gap), np.where(better, call.test, test)
    return _Call(gap, test)


class _Search:
    def __init__(self, policy: Policy, inputs: Inputs) -> None:
        self.policy, self.inputs, self.thresholds = policy, inputs, policy.threshold_numbers
        self.tests = {Test(): 0}
        self.none = _Call(np.full(len(inputs), math.inf), np.zeros(len(inputs), int))

    def code(self, test: Test) -> int:
        return self.tests.setdefault(test, len(self.tests))

    def call(self, node: nodes.Condition) -> _Call:
        match node:
            case nodes.Not(operand):
                return self.call(operand)
            case nodes.Compare():
                return _nearest([self.none, *self._compared(node)])
            case nodes.Join(operator, operands):
                # One false operand settles `and`, and one true one `or`. All of those would have
                # to change, so the furthest counts. With none of them, any operand may change.
                calls = [self.call(each) for each in operands]
                settle = [
                    self.inputs.holds(each, self.thresholds) == (operator == "or")
                    for each in operands
                ]
                settling = [call.only(rows, -1) for call, rows in zip(calls, settle, strict=True)]
                furthest = _nearest(settling, -1)
                settled = furthest.gap >= 0
                return _nearest([furthest.only(settled), _nearest(calls).only(~settled)])
        if answers := nodes.answers_in(node):
            gap = np.full(len(self.inputs), _GAP_OF_A_CHOICE)
            return _Call(gap, np.full(len(gap), self.code(Test(answers[0]))))
        return self.none

    def _compared(self, node: nodes.Compare) -> Iterator[_Call]:
        def number(side: nodes.Number) -> Floats:
            return np.broadcast_to(self.inputs.number(side, self.thresholds), len(self.inputs))

        for side, other in ((node.left, node.right), (node.right, node.left)):
            compared, bar = number(side), number(other)
            for answer in nodes.answers_in(side):
                assert isinstance(answer, nodes.AnswerNumber)
                levels = len(self.policy.questions[answer.question].options)
                gap = np.abs(compared - bar) / (
                    max(levels - 1, 1) if answer.field == "score" else 1
                )
                # Within min() or max(), only the answer or threshold that came out counts.
                test = np.full(len(gap), self.code(Test(answer)))
                for name in nodes.thresholds_in(other):
                    test[bar == self.thresholds[name]] = self.code(Test(answer, name))
                yield _Call(gap, test).only((number(answer) == compared) & ~np.isnan(gap))
