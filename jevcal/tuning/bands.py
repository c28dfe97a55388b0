"""Ask bands: a block rule stays as it is, and a copy of it asks at the tighter threshold."""

import ast
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import tomlkit

from jevcal.errors import InputError
from jevcal.policy.inserting import insert_rule
from jevcal.policy.model import Policy, Rule
from jevcal.tuning.directions import change_of, directions
from jevcal.tuning.ladders import Ladder
from jevcal.tuning.settling import loosest_harmless


@dataclass(frozen=True)
class Band:
    """A block rule that was left as it is, and its copy that asks."""

    rule: str
    copy: str


def tightened_blocks(before: Policy, after: Policy) -> list[str]:
    """The thresholds that only block, and that `after` has tighter."""
    return [
        name
        for name, direction in directions(before).items()
        if direction.only_blocks and change_of(name, direction, before, after) == "tighter"
    ]


def ask_action(policy: Policy) -> str:
    for action, role in policy.actions.items():
        if role == "ask":
            return action
    raise InputError("An ask band needs an action with the role ask. Add one to [actions].")


def with_ask_bands(before: Policy, after: Policy) -> tuple[Policy, tuple[Band, ...]]:
    """`after`, asking wherever it would block more than `before`. It allows the very same cases."""
    names: dict[str, str] = {}
    for name in tightened_blocks(before, after):
        if _others_stop_the_band(name, before, after):
            after = after.with_thresholds({name: before.thresholds[name].shown})
        else:
            names[name] = _unused(name, [*after.thresholds, *after.questions, *names.values()])
    bands: dict[int, Band] = {}
    for number, rule in enumerate(after.rules):
        if names.keys() & set(rule.thresholds):
            taken = [*after.rule_names, *(band.copy for band in bands.values())]
            bands[number] = Band(rule.name, _unused(rule.name, taken))

    def change(document: Any) -> None:
        for name, copy in names.items():
            threshold, entry = after.thresholds[name], tomlkit.inline_table()
            bounds = {"min": threshold.min, "max": threshold.max}
            entry["value"] = threshold.shown
            entry.update({key: bound for key, bound in bounds.items() if bound is not None})
            document["thresholds"][copy] = entry if len(entry) > 1 else threshold.shown
        for number, band in reversed(bands.items()):
            when = _renamed(after.rules[number], names)
            # The block rules that follow go first, or the copy would turn their blocks into asks.
            later = (after.actions[each.then] == "block" for each in after.rules[number + 1 :])
            place = number + 1 + sum(takewhile(bool, later))
            insert_rule(document["rules"], place, band.copy, when, ask_action(after))

    kept = after.with_thresholds({name: before.thresholds[name].shown for name in names})
    return kept.edited(change), tuple(bands.values())


def _others_stop_the_band(name: str, before: Policy, after: Policy) -> bool:
    values = after.threshold_numbers
    ends = np.array([before.thresholds[name].number, values[name]])
    return loosest_harmless(after, Ladder(name, ends, 0, directions(after)[name]), values) == 0


def _unused(name: str, taken: Collection[str]) -> str:
    name += "_ask"
    while name in taken:
        name += "_"
    return name


def _renamed(rule: Rule, names: Mapping[str, str]) -> str:
    """The rule's `when` with other thresholds. Strings and facts of the same name stay."""
    with warnings.catch_warnings(action="ignore"):  # '\d' in a pattern is no mistake.
        tree = ast.parse(f"({rule.when}\n)", mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)
