"""The end of a transcript that is still being written, which can be hundreds of megabytes."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jevcal.cases.transcripts import prompt_in
from jevcal.live.log import lines_backward

# These are parsed whole. Of earlier lines only the user's prompts matter.
RECENT_LINES = 300


def last_rows(path: object, prompts: int) -> list[dict[str, Any]] | None:
    """The last rows, after the last `prompts` prompts. None when there is nothing to read."""
    try:
        if not isinstance(path, str) or not (transcript := Path(path).expanduser()).is_file():
            return None
        with transcript.open("rb") as file:
            return _rows(lines_backward(file), prompts)
    except (OSError, RuntimeError):  # The latter for an unknown ~user.
        return None


def _rows(newest_first: Iterable[bytes], prompts: int) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(newest_first):
        recent = number < RECENT_LINES
        if not recent and prompts <= 0:
            break
        if recent or _may_be_prompt(line):
            row = _parsed(line)
            is_prompt = bool(prompt_in(row))
            prompts -= is_prompt
            if recent or is_prompt:
                rows.append(row)
    return rows[::-1]


def _may_be_prompt(line: bytes) -> bool:
    # Inside a string these quotes would be escaped, so they only match keys and whole values.
    return b'"tool_use_id"' not in line and (b'"user"' in line or b'"queued_command"' in line)


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}  # The last line may be half written.
    return row if isinstance(row, dict) else {}
