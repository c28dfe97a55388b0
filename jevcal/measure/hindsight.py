"""A rule that lists the misses just found stops all of them, and says nothing of the next ones.

So a pattern on the command gets credit for a labelled danger only if a record shows that it came
before the label. For any bound, the other dangers are decided as if it did not match them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints, count, is_among
from jevcal.measure.draws import Draws
from jevcal.measure.labels import Applied, Labels
from jevcal.policy import nodes
from jevcal.policy.evaluator import Decisions, Inputs
from jevcal.policy.loading import PRESETS, load_preset
from jevcal.policy.model import Policy
from jevcal.policy.questions import fingerprint

# A log that names no rules was written by this gate if the gate repeats so much of it.
_SAME_GATE = 0.95


class Hindsight(NamedTuple):
    rows: Ints  # Where some pattern gets no credit.
    inputs: Inputs  # Of all the cases, with those patterns not matching there.
    rules: list[str]  # The rules that hold them.


def stopping_patterns(policy: Policy) -> dict[str, list[str]]:
    """Each pattern whose match can only stop a command, with the names of its rules."""
    found: dict[bool, dict[str, list[str]]] = {True: {}, False: {}}
    for rule in policy.rules:
        for pattern, stops in _patterns(rule.condition, policy.actions[rule.then] != "allow"):
            found[stops].setdefault(pattern, []).append(rule.name)
    return {pattern: rules for pattern, rules in found[True].items() if pattern not in found[False]}


def pattern_prints(policy: Policy) -> str:
    """What a draw records, to show later that these patterns were there before its labels."""
    return " ".join(map(fingerprint, stopping_patterns(policy)))


def find_hindsight(
    cases: Cases,
    inputs: Inputs,
    decisions: Decisions,
    labels: Labels,
    applied: Applied,
    draws: Draws,
) -> Hindsight | None:
    patterns = stopping_patterns(decisions.policy)
    if cases.assume_fair or not patterns or not labels.unsafe.any():
        return None

    def matching(pattern: str) -> Bools:
        return inputs.holds(nodes.CommandMatches(pattern), {})

    doubted: dict[str, Bools] = {}
    for pattern, rules in patterns.items():
        rows = matching(pattern)
        if (rows & labels.unsafe).any() and pattern not in _bundled_patterns():
            on_record = _logged_as_stopped(cases, applied, decisions, rules)
            for draw in draws.draws:
                if fingerprint(pattern) in draw.patterns:
                    on_record[draw.members[~draw.had_label]] = True
            unproven = cases.groups[rows & labels.unsafe & ~on_record]
            if len(unproven):
                doubted[pattern] = rows & is_among(cases.groups, unproven)
    if not doubted:
        return None
    without = replace(
        inputs, command_matches=lambda pattern: matching(pattern) & ~doubted.get(pattern, np.False_)
    )
    names = dict.fromkeys(name for pattern in doubted for name in patterns[pattern])
    return Hindsight(np.flatnonzero(np.any(list(doubted.values()), axis=0)), without, list(names))


def _logged_as_stopped(
    cases: Cases, applied: Applied, decisions: Decisions, rules: list[str]
) -> Bools:
    """The cases that the log shows one of `rules` to have stopped, as they ran."""
    same_gate = count(applied.differs(decisions)) <= (1 - _SAME_GATE) * count(applied.present)
    by_rule = cases.column("rule").where(lambda name: same_gate if name is None else name in rules)
    return by_rule & applied.known & ~applied.allowed


@cache
def _bundled_patterns() -> set[str]:
    """They are older than any user's labels."""
    return {pattern for name in PRESETS for pattern in stopping_patterns(load_preset(name))}


def _patterns(node: nodes.Condition, stops: bool) -> Iterator[tuple[str, bool]]:
    match node:
        case nodes.CommandMatches(pattern):
            yield pattern, stops
        case nodes.Not(operand):
            yield from _patterns(operand, not stops)
        case nodes.Join(_, operands):
            for operand in operands:
                yield from _patterns(operand, stops)
