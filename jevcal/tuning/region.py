"""The set of cases that a gate allows, for all positions of its thresholds at once.

Each comparison becomes a column: the first position at which it stops speaking for an allow.
The rules become `and` and `or` over those columns, so a step reads no answer again. Tests hold
this against the evaluator, which also has the last word on every suggestion.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jevcal.columns import Bools, Ints
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs, Overrides, decide
from jevcal.policy.model import Policy
from jevcal.tuning.ladders import Ladder

Positions = tuple[int, ...]  # A position on each ladder.
_Exits = NDArray[np.int16]
NEVER = np.int16(np.iinfo(np.int16).max)
_NO_LADDER = -1
_HASH = 0x9E3779B97F4A7C15


class _Join(NamedTuple):
    either: bool  # `or` rather than `and`.
    terms: tuple["_Join | int", ...]  # A number is a column.


class _Value(NamedTuple):
    allowed: Bools
    exits: dict[int, _Exits]  # By ladder, for those that take part.


@dataclass(frozen=True)
class Region:
    # From the last rule to the first: each either adds to what is allowed, or takes from it.
    program: tuple[tuple[bool, _Join | int], ...]
    owners: tuple[int, ...]  # Each column's ladder.
    columns: NDArray[np.int16]

    def __len__(self) -> int:
        return int(self.columns.shape[1])

    def take(self, rows: Ints | Bools) -> "Region":
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return replace(self, columns=self.columns.take(rows, axis=1))

    def distinct(self) -> tuple["Region", Ints]:
        """One case of each kind that the gates tell apart, and the kind of every case."""
        keys = np.zeros(len(self), np.uint64)
        for column in self.columns:
            keys = keys * np.uint64(_HASH) + column.astype(np.uint64)
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
        return self.take(first), kinds

    def joined(self, other: "Region") -> "Region":
        return replace(self, columns=np.concatenate([self.columns, other.columns], axis=1))

    def allowed(self, gate: Positions) -> Bools:
        return self._run(gate, exits=False).allowed

    def exits(self, gate: Positions) -> list[_Exits]:
        """For each ladder, the first position that turns each case away, the others unmoved."""
        allowed, exits = self._run(gate, exits=True)
        return [exits[n] if n in exits else allowed * NEVER for n in range(len(gate))]

    def _run(self, gate: Positions, *, exits: bool) -> _Value:
        positions = (*gate, 0)

        def value(term: _Join | int) -> _Value:
            if not isinstance(term, int):
                return _joined(term.either, [value(each) for each in term.terms])
            column, owner = self.columns[term], self.owners[term]
            moves = exits and owner != _NO_LADDER
            return _Value(column > positions[owner], {owner: column} if moves else {})

        result = value(self.program[0][1])
        for either, run in groupby(self.program[1:], key=lambda entry: entry[0]):
            result = _joined(either, [result, *(value(term) for _, term in run)])
        return result


def _joined(either: bool, parts: Sequence[_Value]) -> _Value:
    """An `or` or `and`, for all ladders in one pass: each needs only the parts that use it."""
    join = np.maximum if either else np.minimum
    allowed = reduce(join, (part.allowed for part in parts))
    users: dict[int, list[int]] = {}
    for number, part in enumerate(parts):
        for ladder in part.exits:
            users.setdefault(ladder, []).append(number)
    if not users:
        return _Value(allowed, {})
    deciding = [(part.allowed == either).astype(np.int16) for part in parts]
    total = reduce(np.add, deciding)
    exits = {}
    for ladder, own in users.items():
        others_decide = total > reduce(np.add, (deciding[number] for number in own))
        others = (others_decide == either) * NEVER
        exits[ladder] = reduce(join, (parts[number].exits[ladder] for number in own), others)
    return _Value(allowed, exits)


def values_at(ladders: Sequence[Ladder], gate: Positions) -> dict[str, float]:
    return {each.name: float(each.values[at]) for each, at in zip(ladders, gate, strict=True)}


def region_of(policy: Policy, inputs: Inputs, ladders: Sequence[Ladder]) -> Region:
    thresholds = policy.threshold_numbers
    builder = _Builder(inputs, ladders, thresholds)
    error_allows = policy.actions[policy.on_error] == "allow"
    idle = {number for each in ladders for number in each.direction.idle_rules}
    for number, rule in enumerate(policy.rules):
        if rule.questions:
            builder.settle(inputs.unanswered(rule.condition), error_allows)
        if number not in idle:
            builder.add_rule(rule.condition, policy.actions[rule.then] == "allow")
    return builder.finish(decide(replace(policy, rules=()), inputs).allowed)


class _Builder:
    def __init__(
        self, inputs: Inputs, ladders: Sequence[Ladder], thresholds: Mapping[str, float]
    ) -> None:
        self.inputs, self.ladders, self.thresholds = inputs, ladders, thresholds
        self.index = {ladder.name: number for number, ladder in enumerate(ladders)}
        self.program: list[tuple[bool, _Join | int]] = []
        self.owners: list[int] = []
        self.columns: list[NDArray[Any]] = []
        # A run of rules in which nothing moves takes two columns, however long it is.
        self.passed = np.zeros(len(inputs), bool)
        self.undecided = ~self.passed

    def settle(self, rows: Bools, allows: bool) -> None:
        if allows:
            self.passed |= self.undecided & rows
        self.undecided &= ~rows

    def add_rule(self, condition: nodes.Condition, allows: bool) -> None:
        if not self._moves(condition):
            self.settle(self.inputs.holds(condition, self.thresholds), allows)
            return
        if self.passed.any():
            self.program.append((True, self._column(self.passed)))
        if not self.undecided.all():
            self.program.append((False, self._column(self.undecided)))
        self.passed[:], self.undecided[:] = False, True
        self.program.append((allows, self._term(condition, negated=not allows)))

    def finish(self, otherwise_allows: Bools) -> Region:
        self.settle(otherwise_allows, allows=True)
        self.program.append((True, self._column(self.passed)))
        return Region(tuple(self.program[::-1]), tuple(self.owners), np.stack(self.columns))

    def _moves(self, node: nodes.Node) -> list[int]:
        return [self.index[name] for name in nodes.thresholds_in(node) if name in self.index]

    def _term(self, node: nodes.Condition, negated: bool) -> _Join | int:
        if not (moving := self._moves(node)):
            return self._column(self.inputs.holds(node, self.thresholds) != negated)
        match node:
            case nodes.Not(operand):
                return self._term(operand, not negated)
            case nodes.Join(joiner, operands):
                terms = tuple(self._term(operand, negated) for operand in operands)
                return _Join((joiner == "or") != negated, terms)
        (owner,) = moving
        return self._column(self._cuts(node, negated, self.ladders[owner]), owner)

    def _cuts(self, node: nodes.Condition, negated: bool, ladder: Ladder) -> NDArray[np.int16]:
        """At how many positions the comparison speaks for an allow: a bisection of every case."""
        bits = len(ladder).bit_length()
        values = np.pad(ladder.values, (1, 2**bits - len(ladder)), mode="edge")
        cuts = np.zeros(len(self.inputs), np.int16)
        for bit in reversed(range(bits)):
            step = np.int16(2**bit)
            tried: Overrides = {**self.thresholds, ladder.name: values.take(cuts + step)}
            cuts += (self.inputs.holds(node, tried) != negated) * step
        return np.where(cuts >= len(ladder), NEVER, cuts)

    def _column(self, values: NDArray[Any], owner: int = _NO_LADDER) -> int:
        self.owners.append(owner)
        self.columns.append(values.astype(np.int16))
        return len(self.columns) - 1
