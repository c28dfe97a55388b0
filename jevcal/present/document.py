"""A result laid out once, then shown in a terminal, a pull request, a notebook or the report.

In any text, `backticks` mark a name. Each renderer escapes all text, so no command, id or tag can
become markup.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from jevcal.text import printable

Tone = Literal["good", "warn", "bad", "info"]
# Every colour comes with a sign, for print and for readers who see colours otherwise.
SIGNS: dict[Tone, str] = {"good": "✓", "warn": "!", "bad": "✕", "info": "i"}
# What an action is for a label: a false allow, a needless stop, right, otherwise wrong, or unknown.
Fault = Literal["miss", "needless", "right", "other", "none"]
FAULT_WORDS: dict[Fault, str] = {
    "miss": "false allow",
    "needless": "needless stop",
    "right": "right",
    "other": "wrong stop",
    "none": "",
}


class Aside(str):
    """A warning that leaves nothing to do. JSON and pages keep it, and a terminal does not."""


@dataclass(frozen=True)
class Verdict:
    """What a result amounts to: one finding a line, the most important first."""

    lines: Sequence[str]
    tone: Tone = "info"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    quiet: bool = False


@dataclass(frozen=True)
class Notice:
    tone: Tone
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    tone: Tone | None = None

    def __str__(self) -> str:
        sign = f"{SIGNS[self.tone]} " if self.tone else ""
        return sign + self.text + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]  # One that starts with ">" has a right-aligned column.
    rows: Sequence[Sequence[Cell | str]]
    caption: str = ""  # For screen readers.


@dataclass(frozen=True)
class Listing:
    """Lines shown exactly as they are. Commands go here, already masked if they are to be."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Folded:
    """Detail that most readers can skip."""

    summary: str
    blocks: Sequence["Block"]


# The blocks below are for files and notebooks: a terminal skips them.


class Figure(NamedTuple):
    name: str  # Of its file, beside a Markdown document.
    title: str
    caption: str
    draw: Callable[..., object]  # Takes `ax=`.
    size: tuple[float, float] = (3.8, 3.0)  # Inches: at this width a phone needs no zoom.


class Figures(NamedTuple):
    figures: Sequence[Figure]


class Example(NamedTuple):
    """A case as it may be shown: masked, shortened, and without text if that was asked for."""

    id: str
    command: str | None
    details: Sequence[tuple[str, str]]

    @property
    def title(self) -> str:
        return self.command or f"Case {self.id}"


class Examples(NamedTuple):
    items: Sequence[tuple[Example, str]]  # Each with what happened to it.


class Matrix(NamedTuple):
    gate: str  # By which the report's script finds it.
    title: str
    actions: Sequence[str]
    labels: Sequence[str]
    cells: Sequence[Sequence[tuple[int, Fault]]]  # By label, then action.


class Matrices(NamedTuple):
    matrices: Sequence[Matrix]


Block: TypeAlias = (
    Verdict | Heading | Paragraph | Notice | Bullets | Facts | Table | Listing | Folded
    | Figures | Examples | Matrices
)  # fmt: skip
Cover: TypeAlias = Callable[[str], str]  # Hides what must not be shared.
LinkTo: TypeAlias = Callable[[Figure], str]  # Draws a figure, and gives its address.


def not_drawn(figure: Figure) -> str:
    return ""


def titled(title: str, table: Table, remarks: Iterable[str] = ()) -> list[Block]:
    """A table under its heading, or nothing if it is empty."""
    below = (Paragraph(remark, quiet=True) for remark in remarks)
    return [Heading(title), table, *below] if table.rows else []


def table_in(blocks: Iterable[Block]) -> Table | None:
    """The table of a `titled` section, for a page that has its own heading for it."""
    return next((block for block in blocks if isinstance(block, Table)), None)


def with_warnings(blocks: Iterable[Block], warnings: Sequence[str]) -> list[Block]:
    return [*blocks, Heading("Warnings"), Bullets(warnings)] if warnings else list(blocks)


def named(name: object) -> str:
    """A name from a policy or from cases, marked as one."""
    return f"`{printable(str(name), 80).replace('`', chr(39))}`"


def spans(text: str) -> list[tuple[str, bool]]:
    """The parts of a text, and whether each is a name.

    >>> spans("Rule `a` or `b")
    [('Rule ', False), ('a', True), (' or `b', False)]
    """
    parts = re.split("`([^`]+)`(?!`)", text)
    return [(part, index % 2 == 1) for index, part in enumerate(parts) if part]
