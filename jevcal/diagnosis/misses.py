"""What could stop a gate's misses: a threshold, a rule on the text, or an unread answer."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from operator import eq
from typing import Literal

import numpy as np

from jevcal.columns import Bools, Ints, count
from jevcal.diagnosis.explanation import answers_read, explain
from jevcal.diagnosis.families import Family
from jevcal.diagnosis.stop_rules import StopRule, find_stop_rules
from jevcal.measure.run import Run
from jevcal.measure.truth import inferred_answers
from jevcal.policy import nodes
from jevcal.policy.evaluator import decide
from jevcal.stats.bounds import fisher_one_sided

_TAIL = 0.05  # An answer leans toward a stop when it goes further than all but this share.
_FEWEST_CAUGHT = 3
# The hardest misses are always few, so an answer that would catch a third of them is mentioned on
# weak evidence too, and is then called so.
_LARGE_SHARE, _WEAK, _CLEAR = 1 / 3, 0.25, 0.01
_AFFORDABLE = 0.01  # A threshold may stop this much more of the log, to reach one miss.
_ENOUGH_CASES = 20_000  # To tell whether it does.
_MOST_SEARCHED = 60_000
_NUDGE = 1e-9

NoStopRule = Literal["part_of_log", "no_ask", "dear"]


def within_reach(run: Run, misses: Ints) -> Bools:
    """For every case: it is one of `misses`, and a small move of one threshold would stop it."""
    policy, reached = run.policy, np.zeros(len(run), bool)
    some = np.arange(0, len(run), len(run) // _ENOUGH_CASES + 1)
    inputs, own = run.inputs.take(some), run.inputs.take(misses)
    harmless = run.allowed[some] & ~run.false_allow[some]

    @cache
    def stopped_at(name: str, value: float) -> Bools:
        threshold, none = policy.thresholds[name], np.zeros(len(misses), bool)
        too_low = threshold.min is not None and value + _NUDGE < threshold.min
        too_high = threshold.max is not None and value - _NUDGE > threshold.max
        if threshold.fixed or too_low or too_high:
            return none
        added = count(harmless & ~decide(policy, inputs, {name: value}).allowed)
        dear = added > _AFFORDABLE * len(some)
        return none if dear else ~decide(policy, own, {name: value}).allowed

    for place, why in enumerate(explain(run, misses)):
        if why.threshold and isinstance(why.value, float):
            sides = (why.value - _NUDGE, why.value + _NUDGE)
            reached[misses[place]] = any(stopped_at(why.threshold, at)[place] for at in sides)
    return reached


def stop_rules_for(run: Run, misses: Bools, known: Bools) -> list[StopRule]:
    """Rules for `misses`, which are some of the `known` ones."""
    if not misses.any():
        return []
    allowed = run.allowed & ~run.errors
    safe = allowed & run.labels.safe & run.labels.confirmed
    missed = _commands(run, misses)[0]
    others, weight = _commands(run, allowed & ~misses)
    cleared = _commands(run, safe)[0]
    counts = Counter(missed) + Counter({text: n * weight for text, n in Counter(others).items()})
    rules = []
    for rule in find_stop_rules(missed, counts | Counter(set(cleared)), cleared, len(run)):
        asked = asked_by(run, rule.family)
        rules.append(StopRule(rule.family, count(asked & known), count(asked & safe), count(asked)))
    return rules


def _commands(run: Run, among: Bools) -> tuple[list[str], int]:
    """Of a very large log a sample is read. Also gives how many cases each stands for."""
    rows = np.flatnonzero(among)
    weight = len(rows) // _MOST_SEARCHED + 1
    if weight > 1:
        rows = np.sort(np.random.default_rng(0).choice(rows, len(rows) // weight, replace=False))
    return [text for text in run.cases.texts("command", rows) if text], weight


def asked_by(run: Run, family: Family) -> Bools:
    """The allowed cases that a rule for the family would ask about."""
    tests = tuple(map(nodes.CommandMatches, family.patterns))
    return run.inputs.holds(nodes.Join("and", tests), {}) & run.allowed & ~run.errors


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


def unread_answers(run: Run, known: Bools, unremarkable: Bools) -> list[UnreadAnswer]:
    """Fisher's exact test of each option, among the allowed cases that look alike otherwise."""
    read = {answer.question for answer in answers_read(run.policy)}
    missed = known & unremarkable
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
