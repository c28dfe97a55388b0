"""What the limit leaves free. Nothing here enlarges the allowed set, so it may use every label."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from jevcal.columns import Bools, Floats
from jevcal.policy import nodes
from jevcal.policy.evaluator import COMPARISONS as COMPARISONS
from jevcal.policy.evaluator import Inputs, decide
from jevcal.policy.model import Policy
from jevcal.tuning.ladders import Ladder, position_of
from jevcal.tuning.peeling import moved
from jevcal.tuning.region import NEVER, Positions, Region, values_at
from jevcal.tuning.sweeps import sweep


def toward_current(
    safe: Region, ladders: Sequence[Ladder], gate: Positions, spare: float
) -> Positions:
    """Move loosened thresholds back, the cheapest way first, until `spare` safe cases are spent."""
    while loosened := [j for j, ladder in enumerate(ladders) if gate[j] < ladder.current]:
        safe = safe.take(safe.allowed(gate))
        offers, exits = [], safe.exits(gate)
        free = [j for j in loosened if exits[j].min(initial=NEVER) > ladders[j].current]
        home = tuple(ladders[j].current if j in free else at for j, at in enumerate(gate))
        if free and safe.allowed(home).all():  # Only for speed: all that cost nothing, at once.
            gate = home
            continue
        for j in loosened:
            ladder = ladders[j]
            lost = np.bincount(np.minimum(exits[j], len(ladder)), minlength=len(ladder))
            costs = lost[gate[j] + 1 : ladder.current + 1].cumsum()
            costs = costs[costs <= spare]
            if len(costs):
                price = costs * len(ladder) / np.arange(1, len(costs) + 1)
                # Of equal prices, the longest move.
                steps = len(price) - int(price[::-1].argmin())
                offers.append((price[steps - 1], j, steps, costs[steps - 1]))
        if not offers:
            break
        _, j, steps, cost = min(offers)
        gate, spare = moved(gate, j, gate[j] + steps), spare - cost
    return gate


def by_costs(
    policy: Policy,
    inputs: Inputs,
    acceptable: Bools,
    safe: Region,
    ladders: Sequence[Ladder],
    gate: Positions,
) -> Positions:
    """Each threshold in turn goes where `[costs]` are lowest, then nearest its current value.

    A move may not stop one more `safe` case: how many of those to stop is the limit's decision.
    Nor does it block more than today's gate and the limit already do.
    """
    costs, today = policy.costs, policy.threshold_numbers
    safe = safe.take(safe.allowed(gate))
    values = today | values_at(ladders, gate)
    exits, actions = safe.exits(gate), decide(policy, inputs, values).actions
    for j, ladder in enumerate(ladders):
        direction, name = ladder.direction, ladder.name
        first = loosest_harmless(policy, ladder, values) if direction.in_reserve else gate[j]
        last = max(gate[j], ladder.current) if direction.only_blocks else len(ladder) - 1
        free = np.arange(first, exits[j].min(initial=last + 1))
        tried = ladder.values[free][:: direction.tightens]
        rows = np.zeros(len(inputs), bool)  # The cases whose action may change.
        for rule in policy.rules:
            if name in rule.thresholds:
                low, high = (
                    inputs.holds(rule.condition, values | {name: tried[n]}) for n in (0, -1)
                )
                only_widens = first == gate[j] and not direction.allows
                rows |= (low != high) & ~(actions.where(rule.then.__eq__) & only_widens)
        total = np.zeros(len(free))
        if rows.any():
            counts = sweep(policy, inputs.take(rows), acceptable[rows], name, tried, values)
            total += (
                costs.false_allow * counts.false_allows
                + costs.needless_block * counts.wrong_blocks
                + costs.needless_ask * counts.wrong_asks
            )[:: direction.tightens]
        best = int(free[np.lexsort((np.abs(free - ladder.current), total))[0]])
        if best != gate[j]:
            gate, values[name] = moved(gate, j, best), float(ladder.values[best])
            exits, actions = safe.exits(gate), decide(policy, inputs, values).actions
    return gate


def loosest_harmless(policy: Policy, ladder: Ladder, values: Mapping[str, float]) -> int:
    """How far a block threshold can loosen while other rules stop every case that it lets go.

    This must hold for all possible cases, so it is worked out from the rules, not from the data.
    """
    at = position_of(values[ladder.name], ladder.values)
    name, moving = nodes.ThresholdName(ladder.name), policy.comparisons_with(ladder.name)
    compared = {
        each.right if each.left == name else each.left if each.right == name else each
        for each in moving
    }
    subject = compared.pop()
    if compared or nodes.thresholds_in(subject):
        return at
    named = [
        node.value
        for rule in policy.rules
        for node in nodes.walk(rule.condition)
        if isinstance(node, nodes.Constant) and isinstance(node.value, int | float)
    ]
    marks = np.array([*ladder.values, *values.values(), *named], float)
    marks = np.unique(marks[~np.isnan(marks)])
    probes = np.concatenate([marks, (marks[1:] + marks[:-1]) / 2, [marks[0] - 1, marks[-1] + 1]])

    def may_be_freed(position: int) -> Bools:
        before = _Probes(subject, probes, values)
        after = _Probes(subject, probes, {**values, ladder.name: ladder.values[position]})
        flipped = [before.may_hold(each, False) != after.may_hold(each, False) for each in moving]
        freed: Bools = reduce(np.logical_or, flipped) & after.may_allow(policy)
        return freed

    return bisect_left(range(at), True, key=lambda position: not may_be_freed(position).any())


class _Probes:
    """Imagined cases of which one number is known. All else about them could be anything."""

    def __init__(self, subject: nodes.Node, numbers: Floats, values: Mapping[str, float]) -> None:
        self.subject, self.numbers, self.values = subject, numbers, values
        self.always = np.ones(len(numbers), bool)

    def may_allow(self, policy: Policy) -> Bools:
        error_allows = policy.actions[policy.on_error] == "allow"
        may = self.always & (error_allows or policy.may_allow_otherwise)
        for rule in reversed(policy.rules):
            if policy.actions[rule.then] == "allow":
                may = may | self.may_hold(rule.condition, negated=False)
            else:
                may = may & self.may_hold(rule.condition, negated=True)
            may = may | error_allows
        return may

    def may_hold(self, node: nodes.Node, negated: bool) -> Bools:
        match node:
            case nodes.Not(operand):
                return self.may_hold(operand, not negated)
            case nodes.Join(joiner, operands):
                join = np.logical_or if (joiner == "or") != negated else np.logical_and
                return reduce(join, (self.may_hold(operand, negated) for operand in operands))
            case nodes.Compare(operator, left, right):
                a, b = self._known(left), self._known(right)
                if a is not None and b is not None:
                    holds: Bools = self.always & (COMPARISONS[operator](a, b) != negated)
                    return holds
        return self.always

    def _known(self, number: nodes.Number) -> float | Floats | None:
        match number:
            case nodes.Constant(value):
                return float(value)
            case nodes.ThresholdName(name):
                return self.values[name]
        return self.numbers if number == self.subject else None
