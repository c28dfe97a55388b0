"""What a report says, apart from how HTML or Markdown shows it.

In any text, `backticks` mark a name. Both writers escape all text, so users' words may stand
anywhere.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Tone = Literal["good", "warn", "bad", "info"]
# What an action is for a label: a false allow, a needless stop, right, otherwise wrong, or unknown.
Fault = Literal["miss", "needless", "right", "other", "none"]
FAULT_WORDS: dict[Fault, str] = {
    "miss": "false allow",
    "needless": "needless stop",
    "right": "right",
    "other": "wrong stop",
    "none": "",
}
# Every colour comes with a sign, for print and for readers who see colours otherwise.
SIGNS: dict[Tone, str] = {"good": "✓", "warn": "!", "bad": "✕", "info": "i"}


def spans(text: str) -> list[tuple[str, bool]]:
    """The parts of a text, and whether each is a name.

    >>> spans("Rule `a` or `b")
    [('Rule ', False), ('a', True), (' or `b', False)]
    """
    parts = re.split("`([^`]+)`(?!`)", text)
    return [(part, index % 2 == 1) for index, part in enumerate(parts) if part]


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
class Cell:
    text: str
    detail: str = ""
    tone: Tone | None = None


@dataclass(frozen=True)
class Table:
    caption: str
    headers: Sequence[str]  # One that starts with ">" is right-aligned.
    rows: Sequence[Sequence[Cell | str]]


@dataclass(frozen=True)
class Facts:
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Figure:
    name: str  # Of its file, beside a Markdown report.
    title: str
    caption: str
    draw: Callable[..., object]  # Takes `ax=`.
    size: tuple[float, float] = (3.8, 3.0)  # Inches: at this width a phone needs no zoom.


@dataclass(frozen=True)
class Figures:
    figures: Sequence[Figure]


@dataclass(frozen=True)
class Example:
    """A case as it may be shown: masked, shortened, and without text if that was asked for."""

    id: str
    command: str | None
    details: Sequence[tuple[str, str]]

    @property
    def title(self) -> str:
        return self.command or f"Case {self.id}"


@dataclass(frozen=True)
class Examples:
    items: Sequence[tuple[Example, str]]  # Each with what happened to it.


@dataclass(frozen=True)
class Matrix:
    gate: str  # The page's script knows "now" and "suggested".
    title: str
    actions: Sequence[str]
    labels: Sequence[str]
    cells: Sequence[Sequence[tuple[int, Fault]]]


@dataclass(frozen=True)
class Matrices:
    matrices: Sequence[Matrix]


@dataclass(frozen=True)
class Folded:
    """Detail that most readers can skip."""

    summary: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Sliders:
    """The place of the what-if controls."""


Block: TypeAlias = (
    Heading | Paragraph | Notice | Table | Facts | Code | Figures | Examples | Matrices | Folded
    | Sliders
)  # fmt: skip


@dataclass(frozen=True)
class Section:
    id: str
    link: str  # Its short name, in the list of contents.
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    status: str
    headline: str
    lead: Sequence[str]
    stand_in: str | None  # Why none of it says anything about real traffic.
    numbers: Sequence[Block]
    evidence: Sequence[Block]


@dataclass(frozen=True)
class Document:
    subject: str
    verdict: Verdict
    sections: Sequence[Section]
    footer: str
