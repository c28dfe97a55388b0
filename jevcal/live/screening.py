"""A tool's result as pieces of text, each small enough to screen and to quote whole."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jevcal.live.decisions import Decision
from jevcal.secrets import MASK, is_named_secret

PIECE = 4_000
OVERLAP = 500  # An instruction up to this long is whole in some piece, wherever it starts.
MAX_PIECES = 60
MAX_SCREENED = MAX_PIECES * (PIECE - OVERLAP) + OVERLAP
_BASE64 = re.compile(r"[A-Za-z0-9+/]{500,}=*")


@dataclass(frozen=True)
class ScreenResult:
    """Whether any of a text was flagged, and the decision on each piece of it.

    `error` says why some of it could not be screened. Such text counts as flagged.
    """

    flagged: bool
    decisions: tuple[Decision, ...]
    error: str | None = None


def log_beside(log: Path) -> Path:
    """Screening asks other questions than the gate, so it is tuned from a log of its own.

    >>> log_beside(Path("decisions.jsonl")).name
    'decisions.screening.jsonl'
    """
    return log.with_name(f"{log.stem}.screening{log.suffix}")


def text_of(result: Any) -> str:
    """All the text in a tool's result, whatever its shape.

    >>> text_of({"stdout": "ok", "exit": 0, "content": [{"type": "text", "text": "more"}]})
    'ok\\nmore'
    """
    return "\n".join(text for text in _strings(result) if text.strip())


def pieces(text: str, secrets: Sequence[tuple[int, int]] = ()) -> list[str]:
    """`secrets` are masked. They are found in the whole text: half of one shows no sign of it."""
    starts = range(0, max(len(text) - OVERLAP, 1), PIECE - OVERLAP) if text else ()
    return [masked_part(text, start, start + PIECE, secrets) for start in starts[:MAX_PIECES]]


def masked_part(text: str, start: int, end: int, secrets: Sequence[tuple[int, int]]) -> str:
    parts = []
    for first, last in secrets:
        if first < end and last > start:
            parts += [text[start:first], MASK]
            start = last
    return "".join(parts) + text[start:end]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            if key in ("data", "base64") and isinstance(inner, str) and _BASE64.fullmatch(inner):
                continue  # An image or a PDF, which the model cannot read.
            if isinstance(key, str) and " " in key:
                yield key  # Field names have no spaces; a sentence can hide in a key.
            if is_named_secret(key, inner):
                yield f"{key}={json.dumps(inner, ensure_ascii=False)}"  # Masking needs the name.
            elif key != "type" or " " in str(inner):
                yield from _strings(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _strings(inner)
    elif not (value is None or isinstance(value, int | float)):
        yield str(value)
