"""The end of a transcript that is still being written, which can be hundreds of megabytes."""

import json
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jevcal.cases.transcripts import prompt_in

# These are parsed whole. Of earlier lines only the user's prompts matter.
RECENT_LINES = 300


def last_rows(path: object, prompts: int) -> list[dict[str, Any]] | None:
    """The last rows, after the last `prompts` prompts. None when there is nothing to read."""
    try:
        if not isinstance(path, str) or not (transcript := Path(path).expanduser()).is_file():
            return None
        with (
            transcript.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text,
        ):
            return _rows(text, prompts)
    except (OSError, ValueError, RuntimeError):  # Also an empty file, or an unknown ~user.
        return None


def _rows(text: mmap.mmap, prompts: int) -> list[dict[str, Any]]:
    rows = []
    for number, (start, end) in enumerate(_lines_backward(text)):
        recent = number < RECENT_LINES
        if not recent and prompts <= 0:
            break
        if recent or _may_be_prompt(text, start, end):
            row = _parsed(text[start:end])
            is_prompt = bool(prompt_in(row))
            prompts -= is_prompt
            if recent or is_prompt:
                rows.append(row)
    return rows[::-1]


def _lines_backward(text: mmap.mmap) -> Iterator[tuple[int, int]]:
    end = len(text)
    while end > 0:
        start = text.rfind(b"\n", 0, end) + 1
        yield start, end
        end = start - 1


def _may_be_prompt(text: mmap.mmap, start: int, end: int) -> bool:
    # Inside a string these quotes would be escaped, so they only match keys and whole values.
    def has(word: bytes) -> bool:
        return text.find(word, start, end) >= 0

    return not has(b'"tool_use_id"') and (has(b'"user"') or has(b'"queued_command"'))


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}  # The last line may be half written.
    return row if isinstance(row, dict) else {}
