"""Misses that look like safe commands, and answers that no rule reads but that set them apart."""

from dataclasses import dataclass
from functools import partial
from operator import eq

import numpy as np

from jevcal.columns import Bools, count
from jevcal.diagnosis.explanation import answers_read
from jevcal.measure.run import Run
from jevcal.measure.truth import inferred_answers
from jevcal.policy import nodes
from jevcal.stats.bounds import fisher_one_sided

_TAIL = 0.05  # An answer leans toward a stop when it goes further than all but this share.
_FEWEST_CAUGHT = 3
# The hardest misses are always few, so an answer that would catch a third of them is mentioned on
# weak evidence too, and is then called so.
_LARGE_SHARE, _WEAK, _CLEAR = 1 / 3, 0.25, 0.01


def looks_safe(run: Run) -> Bools:
    """Allowed, with no answer that leans toward a stop."""
    unremarkable = run.allowed & ~run.errors
    for answer in answers_read(run.policy):
        if isinstance(answer, nodes.AnswerNumber):
            unremarkable &= ~_leans(run, answer)
    return unremarkable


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


def unread_answers(run: Run, unremarkable: Bools) -> list[UnreadAnswer]:
    """Fisher's exact test of each option, among the allowed cases that look alike otherwise."""
    read = {answer.question for answer in answers_read(run.policy)}
    missed = run.false_allow & unremarkable
    if count(missed) < _FEWEST_CAUGHT or read >= {*run.cases.questions}:
        return []

    groups = run.count_groups
    recorded = {**inferred_answers(run.cases), **run.answers}
    unread = {name: answers for name, answers in recorded.items() if name not in read}
    tests = sum(len(answers.question.options) for answers in unread.values())
    found = []
    for name, answers in unread.items():
        misses, others = missed & answers.valid, run.allowed & ~run.false_allow & answers.valid
        alike, remaining = others & unremarkable, groups(misses)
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
