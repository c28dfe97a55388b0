"""The parsed form of a rule's `when`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class ThresholdName:
    name: str


@dataclass(frozen=True)
class AnswerNumber:
    question: str
    field: Literal["noul", "confidence", "score", "p", "probability"]
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class AnswerChoice:
    question: str


@dataclass(frozen=True)
class Fact:
    name: str


@dataclass(frozen=True)
class Extreme:
    function: Literal["min", "max"]
    operands: tuple["Number", ...]


@dataclass(frozen=True)
class Compare:
    """A comparison of numbers. It is false when either side is "off" or a missing fact."""

    operator: Literal["<", "<=", ">", ">=", "==", "!="]
    left: "Number"
    right: "Number"


@dataclass(frozen=True)
class Lookup:
    """A test of words and facts, in which no threshold takes part."""

    operator: Literal["==", "in", "matches", "is true"]
    left: "Word"
    right: "Word"


@dataclass(frozen=True)
class CommandMatches:
    pattern: str


@dataclass(frozen=True)
class Not:
    operand: "Condition"


@dataclass(frozen=True)
class Join:
    operator: Literal["and", "or"]
    operands: tuple["Condition", ...]


Number: TypeAlias = Constant | ThresholdName | AnswerNumber | Fact | Extreme
Word: TypeAlias = Constant | AnswerChoice | Fact
Condition: TypeAlias = Compare | Lookup | CommandMatches | Not | Join
Answer: TypeAlias = AnswerNumber | AnswerChoice
Node: TypeAlias = Number | Word | Condition


def walk(node: Node) -> Iterator[Node]:
    """A node and all those below it."""
    yield node
    children: tuple[Node, ...] = ()
    match node:
        case Compare() | Lookup():
            children = (node.left, node.right)
        case Extreme() | Join():
            children = node.operands
        case Not():
            children = (node.operand,)
    for child in children:
        yield from walk(child)


def thresholds_in(node: Node) -> list[str]:
    return list(dict.fromkeys(n.name for n in walk(node) if isinstance(n, ThresholdName)))


def answers_in(node: Node) -> list[Answer]:
    return list(dict.fromkeys(n for n in walk(node) if isinstance(n, Answer)))


def facts_in(node: Node) -> list[str]:
    return list(dict.fromkeys(n.name for n in walk(node) if isinstance(n, Fact)))


def signed_comparisons(node: Node, negated: bool = False) -> Iterator[tuple[Compare, bool]]:
    """Each comparison of numbers, and whether it stands under an odd number of `not`."""
    match node:
        case Compare():
            yield node, negated
        case Not(operand):
            yield from signed_comparisons(operand, not negated)
        case Join(_, operands):
            for operand in operands:
                yield from signed_comparisons(operand, negated)


def comparisons_in(node: Node) -> list[Compare]:
    return [each for each, _ in signed_comparisons(node)]
