"""A case is near a threshold when a small move of that one threshold changes its action."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jevcal.columns import Ints
from jevcal.measure.run import Run
from jevcal.policy import nodes
from jevcal.policy.evaluator import decide
from jevcal.policy.model import Policy

UNCHANGED = -1


class Movable(NamedTuple):
    name: str
    value: float
    span: float  # Of its scale.
    operands: tuple[nodes.AnswerNumber, ...]  # The answers that could cross it.


def movable_thresholds(policy: Policy) -> Iterator[Movable]:
    for name, threshold in policy.thresholds.items():
        value, scale = threshold.value, threshold.scale
        if value is None or scale is None:
            continue
        if operands := tuple(dict.fromkeys(_operands(policy, name, value, scale))):
            yield Movable(name, value, scale[1] - scale[0], operands)


def nudged_actions(run: Run, threshold: Movable, margin: float) -> Ints:
    """Each case's action were the threshold `margin` higher or lower; else UNCHANGED."""
    actions = np.full(len(run), UNCHANGED, np.int16)
    for value in (threshold.value - margin, threshold.value + margin):
        moved = decide(run.policy, run.inputs, {threshold.name: round(value, 12)})
        changed = (moved.action != run.decisions.action) & ~moved.errors & ~run.errors
        actions[changed] = moved.action[changed]
    return actions


def _operands(
    policy: Policy, threshold: str, value: float, scale: tuple[float, float]
) -> Iterator[nodes.AnswerNumber]:
    for node in policy.comparisons_with(threshold):
        on_right = threshold in nodes.thresholds_in(node.right)
        splits_below = (node.operator in ("<", ">=")) == on_right
        # No answer gets below the bottom of its scale, or above the top.
        if value != scale[0 if splits_below else 1]:
            yield from (n for n in nodes.walk(node) if isinstance(n, nodes.AnswerNumber))
