"""The one evaluator: a million logged cases and a single live command are decided here alike."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from jevcal.columns import Bools, Coded, Floats, Ints
from jevcal.policy import nodes
from jevcal.policy.answers import Answers, read_answers
from jevcal.policy.corrections import corrected
from jevcal.policy.expressions import matches
from jevcal.policy.model import ChoiceOf, Policy
from jevcal.policy.placeholders import value_of
from jevcal.policy.schema import Role
from jevcal.spelling import as_boolean, as_number

# Threshold values to try, by name: one number, or one for each case. NaN is "off".
Overrides = Mapping[str, float | Floats]


@dataclass(frozen=True)
class Inputs:
    """All that a gate can see of some cases."""

    answers: Mapping[str, Answers]
    failed: Bools  # The call failed, whatever answers stand beside the error.
    facts: Coded[Mapping[str, Any]]
    command_matches: Callable[[str], Bools]
    _lookups: dict[nodes.Node, Bools] = field(default_factory=dict, repr=False, init=False)

    def __len__(self) -> int:
        return len(self.failed)

    def take(self, rows: Ints | Bools) -> "Inputs":
        return Inputs(
            {name: answers.take(rows) for name, answers in self.answers.items()},
            self.failed[rows],
            self.facts.take(rows),
            lambda pattern: self.holds(nodes.CommandMatches(pattern), {})[rows],
        )

    def number(self, node: nodes.Number, thresholds: Overrides) -> float | Floats:
        match node:
            case nodes.Constant(value):
                return float(value)
            case nodes.ThresholdName(name):
                return thresholds[name]
            case nodes.AnswerNumber(question, part, options):
                return self.answers[question].number(part, options)
            case nodes.Fact(name):
                return self.facts.array(lambda facts: as_number(facts.get(name)), float)
            case nodes.Extreme(function, operands):
                pick = np.minimum if function == "min" else np.maximum
                return reduce(pick, (self.number(operand, thresholds) for operand in operands))

    def holds(self, node: nodes.Condition, thresholds: Overrides) -> Bools:
        match node:
            case nodes.Compare(comparison, left, right):
                b = self.number(right, thresholds)
                if isinstance(left, nodes.AnswerNumber) and not np.ndim(b):
                    # The usual rule. Comparing each distinct answer spares a column of floats.
                    answers = self.answers[left.question]
                    distinct = answers.distinct_number(left.field, left.options)
                    held: Bools = COMPARISONS[comparison](distinct, b).take(answers.codes)
                    return held
                a = self.number(left, thresholds)
                return np.broadcast_to(COMPARISONS[comparison](a, b), len(self))
            case nodes.Not(operand):
                return ~self.holds(operand, thresholds)
            case nodes.Join(joiner, operands):
                join = np.logical_and if joiner == "and" else np.logical_or
                return reduce(join, (self.holds(operand, thresholds) for operand in operands))
        # No threshold takes part in the rest, so tuning can reuse each result.
        if node not in self._lookups:
            self._lookups[node] = (
                self._look_up(node)
                if isinstance(node, nodes.Lookup)
                else self.command_matches(node.pattern)
            )
        return self._lookups[node]

    def unanswered(self, node: nodes.Node) -> Bools:
        """Cases that lack an answer named anywhere in `node`: there is no short-circuiting."""
        lacking = np.zeros(len(self), bool)
        for named in nodes.answers_in(node):
            answers = self.answers[named.question]
            if isinstance(named, nodes.AnswerNumber):
                distinct = np.isnan(answers.distinct_number(named.field, named.options))
            else:
                distinct = np.zeros(len(answers.distinct.choice), bool)
            distinct |= answers.distinct.choice < 0
            lacking |= self.failed | distinct[answers.codes] if distinct.any() else self.failed
        return lacking

    def _look_up(self, node: nodes.Lookup) -> Bools:
        test, left = _LOOKUPS[node.operator], self._word(node.left)
        if isinstance(node.right, nodes.Constant):
            constant = node.right.value
            return left.where(lambda value: test(value, constant))
        return left.paired(self._word(node.right)).where(lambda pair: test(*pair))

    def _word(self, node: nodes.Word) -> Coded[Any]:
        match node:
            case nodes.Constant(value):
                return Coded.constant(value, len(self))
            case nodes.AnswerChoice(question):
                return self.answers[question].choice
            case nodes.Fact(name):
                return self.facts.map(lambda facts: facts.get(name))


@dataclass(frozen=True)
class Decisions:
    policy: Policy
    action: Ints  # Indexes into `policy.action_names`.
    rule: Ints  # Indexes into `policy.rule_names`.

    def has_role(self, role: Role) -> Bools:
        return self.policy.has_role(role).take(self.action)

    @property
    def allowed(self) -> Bools:
        return self.has_role("allow")

    @property
    def errors(self) -> Bools:
        """The cases that `on_error` decided."""
        return np.equal(self.rule, len(self.policy.rule_names) - 1)

    @property
    def needed_model(self) -> Bools:
        return np.greater_equal(self.rule, len(self.policy.leading_rules))

    @property
    def actions(self) -> Coded[str]:
        return Coded(self.policy.action_names, self.action)

    @property
    def rules(self) -> Coded[str]:
        return Coded(self.policy.rule_names, self.rule)

    def take(self, rows: Ints | Bools) -> "Decisions":
        return Decisions(self.policy, self.action[rows], self.rule[rows])


def decide(policy: Policy, inputs: Inputs, overrides: Overrides | None = None) -> Decisions:
    """Each case's action, by the first rule that holds."""
    thresholds = policy.threshold_numbers | dict(overrides or {})
    otherwise, on_error = len(policy.rules), len(policy.rules) + 1
    rule = np.full(len(inputs), otherwise, np.int16)
    undecided = np.ones(len(inputs), bool)

    def settle(rows: Bools, by: int) -> None:
        # Arithmetic is several times as fast as assigning through an irregular mask.
        rule[:] += (undecided & rows) * np.int16(by - otherwise)
        undecided[:] &= ~rows

    for number, each in enumerate(policy.rules):
        if each.questions:
            settle(inputs.unanswered(each.condition), on_error)
        settle(inputs.holds(each.condition, thresholds), number)
    settle(inputs.failed, on_error)

    position = {name: index for index, name in enumerate(policy.actions)}
    last = policy.on_error if isinstance(policy.otherwise, ChoiceOf) else policy.otherwise
    outcomes = [*(each.then for each in policy.rules), last, policy.on_error]
    action = np.array([position[name] for name in outcomes], np.int16)[rule]
    if isinstance(policy.otherwise, ChoiceOf):
        choice = inputs.answers[policy.otherwise.question].choice
        picked = choice.array(lambda option: position.get(option or "", -1), np.int16)
        settle(picked < 0, on_error)
        action[undecided] = picked[undecided]
    return Decisions(policy, action, rule)


def answers_for(
    policy: Policy,
    question: str,
    recorded: Coded[Any],
    column: Callable[[str], Coded[Any]] | None = None,
) -> Answers:
    """A question's recorded answers as the gate sees them. `column` reads a field of the cases."""
    asked = policy.questions[question]
    offered = column(asked.options_from) if column and asked.options_from else None
    return as_corrected(policy, read_answers(asked, recorded, offered))


def as_corrected(policy: Policy, answers: Answers) -> Answers:
    correction = policy.corrections.get(answers.question.id)
    return answers if correction is None else corrected(answers, correction)


def inputs_of(policy: Policy, records: Sequence[Mapping[str, Any]]) -> Inputs:
    """Inputs from a few native cases in memory, as replay and the live gate hold them."""
    recorded = [_mapping(record.get("answers")) for record in records]
    commands = Coded.of(record.get("command") for record in records)

    def column(field: str) -> Coded[Any]:
        return Coded.of(value_of(record, field) for record in records)

    return Inputs(
        {
            name: answers_for(policy, name, Coded.of(each.get(name) for each in recorded), column)
            for name in policy.questions
        },
        np.array([bool(record.get("error")) for record in records], bool),
        Coded.of(_mapping(record.get("facts")) for record in records),
        lambda pattern: commands.where(lambda command: matches(command, pattern)),
    )


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _equal(a: object, b: object) -> bool:
    # A spreadsheet turns true into "TRUE" and 3 into "3".
    if isinstance(a, str) != isinstance(b, str) and None not in (a, b):
        if isinstance(a, bool) or isinstance(b, bool):
            return as_boolean(a) == as_boolean(b)
        return as_number(a) == as_number(b)
    return a == b


def _contains(item: object, whole: object) -> bool:
    if isinstance(whole, str):
        return isinstance(item, str) and item in whole
    return isinstance(whole, list | tuple | dict) and any(_equal(item, each) for each in whole)


def _is_true(value: object, _: object) -> bool:
    spelt = as_boolean(value)
    return bool(value) if spelt is None else spelt


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": lambda a, b: (a < b) | (a > b),  # Unlike `!=`, this is false for NaN.
}
_LOOKUPS: dict[str, Callable[[Any, Any], bool]] = {
    "==": _equal,
    "in": _contains,
    "matches": matches,
    "is true": _is_true,
}
