"""A policy and its cases as the page's script runs them.

The script must decide exactly as the evaluator does, so it is left as little to do as possible.
Whatever no threshold takes part in (words, facts, patterns, missing answers, `otherwise`) is
worked out here by the evaluator itself, and travels as a column. The script only compares numbers
with thresholds, joins the results, and takes the first step that holds.

Cases that no slider can tell apart share one row, with a weight. That keeps a million cases of a
usual gate exact. Only when the rows are still too many do the sliders work on a sample.
"""

import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jevcal.columns import Bools, Floats, Ints
from jevcal.measure.run import Run
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs, decide
from jevcal.policy.model import Policy

Operands = tuple[nodes.Number, ...]
MOST_ROWS = 500_000  # A slider's answer takes time in proportion to these.
_LARGEST_KEY = 2**62
_ALIGNMENT = 8  # A typed array in JavaScript must start at a multiple of its item's size.
_OWN_GROUP, _GROUP_STARTS, _GROUP_GOES_ON = range(3)


@dataclass(frozen=True)
class Column:
    codes: Ints
    # For a comparison: the numbers that each code stands for, one row per operand.
    numbers: Floats | None = None


@dataclass(frozen=True)
class Program:
    steps: list[dict[str, Any]]  # {when, outcome}, in order.
    outcomes: list[tuple[int, int]]  # (rule, action)
    columns: list[Column]  # The first holds the outcome of a case that no step decides.


class Packed(NamedTuple):
    spec: dict[str, Any]
    data: str
    taken: Ints  # The cases that it holds,
    row_of: Ints  # and the row of each.


def pack(
    run: Run,
    rows: Ints,
    stops: Mapping[str, Sequence[float]],
    most_bytes: int,
    grouped: Bools,
    **columns: Ints,
) -> Packed:
    """Exact for thresholds that are off or on one of their `stops`.

    The script can count the `grouped` cases by their groups, and read the `columns` by name.
    """
    taken = rows
    while True:
        program = _Compiler(run.policy, run.inputs.take(taken), stops).program()
        group = _shared_groups(run.groups[taken], grouped[taken])
        given = {name: column[taken] for name, column in columns.items()}
        first, row_of = distinct_rows([group, *given.values(), *(c.codes for c in program.columns)])
        starts = np.diff(group[first], prepend=0) > 0
        buffer = _Buffer()
        spec = {
            "steps": program.steps,
            "outcomes": program.outcomes,
            "columns": [
                {
                    "codes": buffer.add(each.codes[first]),
                    "numbers": [] if each.numbers is None else [*map(buffer.add, each.numbers)],
                }
                for each in program.columns
            ],
            "weight": buffer.add(np.bincount(row_of)),
            "grouping": buffer.add(
                np.select([group[first] == 0, starts], [_OWN_GROUP, _GROUP_STARTS], _GROUP_GOES_ON)
            ),
            **{name: buffer.add(column[first]) for name, column in given.items()},
        }
        data = compressed(buffer)
        excess = max(len(data) / most_bytes, len(first) / MOST_ROWS)
        if excess <= 1:
            return Packed(spec, data, taken, row_of)
        size = int(0.9 * len(taken) / excess)
        taken = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def compressed(data: bytes | bytearray) -> str:
    return base64.b64encode(zlib.compress(data, 4)).decode()


def distinct_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """A case for each distinct combination of codes, in their order, and each case's combination.

    >>> distinct_rows([np.array([1, 0, 1]), np.array([5, 7, 5])])
    (array([1, 0]), array([1, 0, 1]))
    """
    key, span = np.zeros(len(columns[0]), np.int64), 1
    for codes in columns:
        width = int(codes.max(initial=0)) + 1
        if span * width > _LARGEST_KEY:
            seen, key = np.unique(key, return_inverse=True)
            span = len(seen)
        key, span = key * width + codes, span * width
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first, inverse


def operands_of(node: nodes.Node) -> Operands:
    """The largest parts of a comparison that depend on the case and on no threshold."""

    def find(part: nodes.Node) -> Iterator[nodes.Number]:
        if isinstance(part, nodes.Compare):
            yield from (*find(part.left), *find(part.right))
        elif isinstance(part, nodes.Extreme) and nodes.thresholds_in(part):
            for operand in part.operands:
                yield from find(operand)
        elif isinstance(part, nodes.Extreme | nodes.AnswerNumber | nodes.Fact):
            yield part

    return tuple(dict.fromkeys(find(node)))


def _shared_groups(groups: Ints, grouped: Bools) -> Ints:
    """A number from 1 for each group of several such cases, and 0 for every other case."""
    _, code, sizes = np.unique(groups[grouped], return_inverse=True, return_counts=True)
    numbers = np.zeros(len(groups), np.int64)
    numbers[grouped] = np.where(sizes > 1, np.cumsum(sizes > 1), 0)[code]
    return numbers


class _Buffer(bytearray):
    def add(self, array: NDArray[Any]) -> dict[str, Any]:
        """The script reads the array back by the entry that this returns."""
        narrowest = float if array.dtype.kind == "f" else np.min_scalar_type(array.max(initial=0))
        stored = array.astype(np.dtype(narrowest).newbyteorder("<"))
        entry = {"type": stored.dtype.name, "offset": len(self), "length": stored.size}
        self.extend(stored.tobytes() + bytes(-stored.nbytes % _ALIGNMENT))
        return entry


class _Compiler:
    def __init__(self, policy: Policy, inputs: Inputs, stops: Mapping[str, Sequence[float]]):
        self.policy, self.inputs = policy, inputs
        self.columns: list[Column] = []
        self.known: dict[Operands | bytes, int] = {}
        self.marks: dict[Operands, list[float]] = {}
        for comparison in policy.comparisons:
            marks = self.marks.setdefault(operands_of(comparison), [])
            for node in nodes.walk(comparison):
                if isinstance(node, nodes.ThresholdName):
                    marks += stops[node.name]
                elif isinstance(node, nodes.Constant):
                    marks.append(float(node.value))

    def program(self) -> Program:
        policy = self.policy
        last = decide(replace(policy, rules=()), self.inputs)
        first, codes = distinct_rows([last.rule, last.action])
        self.columns.append(Column(codes))
        outcomes = [(len(policy.rules) + int(last.rule[i]), int(last.action[i])) for i in first]
        steps = []

        def step(when: list[Any], rule: int, action: str) -> None:
            steps.append({"when": when, "outcome": len(outcomes)})
            outcomes.append((rule, policy.action_names.index(action)))

        for number, rule in enumerate(policy.rules):
            if (lacking := self.inputs.unanswered(rule.condition)).any():
                step(self.flag(lacking), len(policy.rules) + 1, policy.on_error)
            step(self.condition(rule.condition), number, rule.then)
        return Program(steps, outcomes, self.columns)

    def flag(self, holds: Bools) -> list[Any]:
        key = np.packbits(holds).tobytes()
        if key not in self.known:
            self.known[key] = len(self.columns)
            self.columns.append(Column(holds.astype(np.uint8)))
        return ["flag", self.known[key]]

    def condition(self, node: nodes.Condition) -> list[Any]:
        if nodes.thresholds_in(node):
            match node:
                case nodes.Not(operand):
                    return ["not", self.condition(operand)]
                case nodes.Join(joiner, parts):
                    return [joiner, *map(self.condition, parts)]
                case nodes.Compare(comparison, left, right):
                    operands = operands_of(node)
                    sides = [_number(side, operands) for side in (left, right)]
                    names = nodes.thresholds_in(node)
                    return ["compare", self.column(operands), names, comparison, *sides]
        return self.flag(self.inputs.holds(node, {}))

    def column(self, operands: Operands) -> int:
        if operands not in self.known:
            size = len(self.inputs)
            numbers = np.empty((len(operands), size))
            for row, operand in enumerate(operands):
                numbers[row] = self.inputs.number(operand, {})
            if len(operands) == 1:
                # Numbers between the same two marks compare alike, so one stands for them all.
                marks, (values,) = np.unique(self.marks[operands]), numbers
                place = marks.searchsorted(values) + marks.searchsorted(values, "right")
                ranks = [np.where(np.isnan(values), 0, place + 1)]
            else:
                ranks = [np.unique(values, return_inverse=True)[1] for values in numbers]
            first, codes = distinct_rows(ranks or [np.zeros(size, np.uint8)])
            self.known[operands] = len(self.columns)
            self.columns.append(Column(codes.astype(np.uint32), numbers[:, first]))
        return self.known[operands]


def _number(node: nodes.Number, operands: Operands) -> list[Any]:
    match node:
        case nodes.Constant(value):
            return ["constant", str(float(value)).replace("inf", "Infinity")]
        case nodes.ThresholdName(name):
            return ["threshold", name]
        case nodes.Extreme(function, parts) if node not in operands:
            return [function, *(_number(part, operands) for part in parts)]
    return ["operand", operands.index(node)]
