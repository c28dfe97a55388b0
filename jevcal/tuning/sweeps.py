"""What a gate does at every value of one threshold, with the others where they are.

A case changes its action only where the threshold crosses one of its answers. So a curve takes
one decision per crossing and a cumulative sum, however many values it has.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from jevcal.columns import Bools, Floats, Ints
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs, decide
from jevcal.policy.model import ROLES, Policy
from jevcal.tuning.directions import directions
from jevcal.tuning.ladders import grid, may_be_off

_ALLOW, _ASK, _BLOCK = range(len(ROLES))


@dataclass(frozen=True)
class Sweep:
    """Counts of labelled cases at each of a threshold's `values`."""

    values: Floats  # The numbers rise. NaN is "off", at the end that it continues.
    counts: Ints  # By value, role of the action, is it acceptable, and would an allow be.

    @property
    def false_allows(self) -> Ints:
        return self._total(self.counts[:, _ALLOW, 0])

    @property
    def needless_stops(self) -> Ints:
        return self._total(self.counts[:, _ASK:, 0, 1])

    @property
    def wrong_asks(self) -> Ints:
        return self._total(self.counts[:, _ASK, 0])

    @property
    def wrong_blocks(self) -> Ints:
        return self._total(self.counts[:, _BLOCK, 0])

    @staticmethod
    def _total(counts: Ints) -> Ints:
        total: Ints = counts.reshape(len(counts), -1).sum(axis=1)
        return total


def sweep(
    policy: Policy,
    inputs: Inputs,
    acceptable: Bools,
    name: str,
    values: Floats,
    others: Mapping[str, float] | None = None,
) -> Sweep:
    """The curve of one threshold. `acceptable` has a row per case and a column per action."""
    thresholds = policy.threshold_numbers | dict(others or {})
    roles = np.array([ROLES.index(role) for role in policy.actions.values()])
    accepts_allow = acceptable[:, policy.has_role("allow")].any(axis=1)
    cases, cells = np.arange(len(inputs)), len(ROLES) * 4

    def outcome(value: float | Floats) -> Ints:
        action = decide(policy, inputs, {**thresholds, name: value}).action
        cell: Ints = roles[action] * 4 + acceptable[cases, action] * 2 + accepts_allow
        return cell

    counts = np.zeros((len(values), cells), np.int64)
    off = np.isnan(values)
    if off.any():
        counts[off] = np.bincount(outcome(np.nan), minlength=cells)
    numbers = values[~off]
    if len(numbers):
        size = (len(numbers) + 1) * cells
        before = outcome(numbers[0])
        changes = np.bincount(before, minlength=size)
        crossings = list(_crossings(policy, inputs, name, numbers, thresholds))
        for crossing in np.sort(crossings, axis=0) if len(crossings) > 1 else crossings:
            after = outcome(numbers[np.minimum(crossing, len(numbers) - 1)])
            changes += np.bincount(crossing * cells + after, minlength=size)
            changes -= np.bincount(crossing * cells + before, minlength=size)
            before = after
        counts[~off] = changes.reshape(-1, cells).cumsum(axis=0)[:-1]
    return Sweep(values, counts.reshape(len(values), len(ROLES), 2, 2))


def sweep_values(policy: Policy, name: str) -> Floats:
    """Steps of 0.01 within the threshold's range, and "off" where tuning may choose it."""
    threshold, direction = policy.thresholds[name], directions(policy)[name]
    values = grid(threshold)
    if may_be_off(threshold, direction) or threshold.value is None:
        values = np.insert(values, 0 if direction.off_end < 0 else len(values), np.nan)
    return values


def _crossings(
    policy: Policy, inputs: Inputs, name: str, numbers: Floats, thresholds: Mapping[str, float]
) -> Iterator[Ints]:
    """For each case, the positions in `numbers` at which a comparison may change."""
    wanted: set[tuple[nodes.Number, bool]] = set()
    for each in policy.comparisons_with(name):
        for side, other, beyond in (
            (each.left, each.right, (">", "<=")),
            (each.right, each.left, ("<", ">=")),
        ):
            if name in nodes.thresholds_in(side):
                exact = each.operator in ("==", "!=")
                # `x >= t` changes once t is beyond x, and `x > t` once t has reached it.
                for past in (False, True) if exact else (each.operator in beyond,):
                    wanted.update((operand, past) for operand in _operands(other, name))
    for operand, past in wanted:
        number = np.broadcast_to(inputs.number(operand, thresholds), len(inputs))
        yield np.searchsorted(numbers, number, "right" if past else "left")


def _operands(number: nodes.Number, name: str) -> Iterator[nodes.Number]:
    if name not in nodes.thresholds_in(number):
        yield number
    elif isinstance(number, nodes.Extreme):
        for operand in number.operands:
            yield from _operands(operand, name)
