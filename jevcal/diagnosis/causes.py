"""The answer behind each decision, and answers that no rule reads but that set misses apart."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import eq

import numpy as np

from jevcal.columns import Bools, Coded, Ints, count, count_distinct
from jevcal.measure.run import Run
from jevcal.measure.truth import inferred_answers
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs, Overrides
from jevcal.policy.model import ChoiceOf, Rule
from jevcal.policy.nodes import Answer
from jevcal.stats.bounds import fisher_one_sided

_TAIL = 0.05  # An answer leans toward a stop when it goes further than all but this share.
_FEWEST_CAUGHT = 3
# The hardest misses are always few, so an answer that would catch a third of them is mentioned on
# weak evidence too, and is then called so.
_LARGE_SHARE, _WEAK, _CLEAR = 1 / 3, 0.25, 0.01


@dataclass(frozen=True)
class Causes:
    # For each case, what made its rule hold. For a miss that met no rule, what should have.
    answer: Coded[Answer | None]
    unremarkable: Bools  # Allowed, with no answer that leans toward a stop.


def find_causes(run: Run, rows: Ints) -> Causes:
    """`answer` is filled in for `rows` only."""
    policy, inputs = run.policy, run.inputs.take(rows)
    thresholds = policy.threshold_numbers
    read = [answer for rule in policy.rules for answer in nodes.answers_in(rule.condition)]
    chooser = policy.otherwise
    last = nodes.AnswerChoice(chooser.question) if isinstance(chooser, ChoiceOf) else None
    answers: list[Answer | None] = list(dict.fromkeys([None, last, *read]))
    codes = np.zeros(len(run), np.int16)
    for number, rule in enumerate(policy.rules):
        decided = run.decisions.rule[rows] == number
        # In reverse, so that of several answers the first in the rule is named.
        for answer, took_part in reversed(list(_parts(rule.condition, inputs, thresholds))):
            codes[rows[decided & took_part]] = answers.index(answer)

    unmatched = run.decisions.rule == len(policy.rules)
    # A Choice has a criterion for every kind of command, so what no rule caught is its miss.
    choices = [answer for answer in read if isinstance(answer, nodes.AnswerChoice)]
    lone = read if len({answer.question for answer in read}) == 1 else []
    fallback = next(filter(None, [last, *choices, *lone]), None)
    codes[unmatched] = answers.index(fallback)
    unremarkable = run.allowed & ~run.errors
    for code, number_read in enumerate(answers):
        if isinstance(number_read, nodes.AnswerNumber):
            leans = _leans(run, number_read)
            if fallback is None:
                codes[unmatched & leans & unremarkable] = code
            unremarkable &= ~leans
    return Causes(Coded(answers, codes), unremarkable)


def thresholds_on(answer: Answer, rules: Iterable[Rule]) -> tuple[str, ...]:
    """Those that the rules compare `answer` with."""
    every = (test for rule in rules for test in nodes.comparisons_in(rule.condition))
    tests = (test for test in every if answer in nodes.answers_in(test))
    return tuple(dict.fromkeys(name for test in tests for name in nodes.thresholds_in(test)))


def _parts(
    node: nodes.Node, inputs: Inputs, thresholds: Overrides, wanted: bool = True
) -> Iterator[tuple[Answer, Bools]]:
    """Each answer in `node`, and the cases in which it helps `node` to come out as `wanted`."""
    match node:
        case nodes.AnswerNumber() | nodes.AnswerChoice():
            yield node, np.ones(len(inputs), bool)
        case nodes.Not(operand):
            yield from _parts(operand, inputs, thresholds, not wanted)
        case nodes.Compare(_, left, right) | nodes.Lookup(_, left, right):
            yield from _parts(left, inputs, thresholds)
            yield from _parts(right, inputs, thresholds)
        case nodes.Join(_, conditions):
            # A threshold is the part that can be wrong by a little, so those come first.
            for condition in sorted(conditions, key=lambda each: not nodes.thresholds_in(each)):
                helps = inputs.holds(condition, thresholds) == wanted
                for answer, rows in _parts(condition, inputs, thresholds, wanted):
                    yield answer, rows & helps
        case nodes.Extreme(_, numbers):
            extreme = inputs.number(node, thresholds)
            for number in numbers:
                for answer, rows in _parts(number, inputs, thresholds):
                    yield answer, rows & (inputs.number(number, thresholds) == extreme)


def _leans(run: Run, answer: nodes.AnswerNumber) -> Bools:
    """The cases that stand out from the rightly allowed, on the side where the stops lie."""
    values = run.answers[answer.question].number(answer.field, answer.options)
    known = ~np.isnan(values)
    usual, stopped = values[known & run.allowed & ~run.false_allow], values[known & ~run.allowed]
    if not len(usual) or not len(stopped):
        return np.zeros(len(run), bool)
    side = 1 if stopped.mean() >= usual.mean() else -1
    leans: Bools = side * values > np.quantile(side * usual, 1 - _TAIL)
    return leans


@dataclass(frozen=True)
class UnreadAnswer:
    """Counts are of groups."""

    question: str
    option: str
    caught: int  # Of the `remaining` misses, those with this answer.
    remaining: int  # The misses whose other answers look like those of safe commands.
    stopped: int  # Of the `allowed` cases that are no miss, those with this answer.
    allowed: int
    p_value: float
    may_be_chance: bool


def unread_answers(run: Run, causes: Causes) -> list[UnreadAnswer]:
    """Fisher's exact test of each option, among the allowed cases that look alike otherwise."""
    read = {answer.question for answer in causes.answer.values if answer}
    missed = run.false_allow & causes.unremarkable
    if count(missed) < _FEWEST_CAUGHT or read >= {*run.cases.questions}:
        return []

    def groups(rows: Bools) -> int:
        return count_distinct(run.groups[rows])

    recorded = {**inferred_answers(run.cases), **run.answers}
    unread = {name: answers for name, answers in recorded.items() if name not in read}
    tests = sum(len(answers.question.options) for answers in unread.values())
    found = []
    for name, answers in unread.items():
        misses, others = missed & answers.valid, run.allowed & ~run.false_allow & answers.valid
        alike, remaining = others & causes.unremarkable, groups(misses)
        for option in answers.choice.take(misses).counts():
            given = answers.choice.where(partial(eq, option))
            if (caught := groups(misses & given)) < _FEWEST_CAUGHT:
                continue
            chance = fisher_one_sided(groups(alike & given), groups(alike), caught, remaining)
            clear = chance * tests < _CLEAR
            if clear or (chance < _WEAK and caught >= _LARGE_SHARE * remaining):
                counts = (caught, remaining, groups(others & given), groups(others))
                found.append(UnreadAnswer(name, str(option), *counts, chance, not clear))
    return sorted(found, key=lambda each: (each.may_be_chance, -each.caught))
