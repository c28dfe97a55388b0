"""JSON Lines files that only their owner can read, and that many processes append to at once."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jevcal.cases.transcripts import lines_backward
from jevcal.errors import InputError

# A writer holds the lock for one write, so a wait this long means that it is stuck.
LOCK_WAIT_SECONDS = 2.0


def encoded(value: Any) -> bytes:
    """Strict JSON. NaN or half a surrogate pair in one line would make a whole log unreadable."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    return text.encode(errors="replace")


def append(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Add whole lines, or raise and leave the file as it was."""
    data = b"".join(encoded(record) + b"\n" for record in records)
    try:
        # One by one: `parents=True` would not give the outer folders this mode.
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
        if path.exists() and not path.is_file():
            raise OSError("it is not a regular file")
        lock = FileLock(path.with_name(f".{path.name}.lock"), mode=0o600)
        with lock.acquire(LOCK_WAIT_SECONDS, poll_interval=0.002):
            _append(path, data)
    except Timeout:
        raise InputError(f"Cannot write {path}: another process keeps it locked.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def holds(path: Path, case_id: str) -> bool:
    """Whether a line starts with this id. The search runs from the end, where new ones are."""
    start = b'{"id": ' + encoded(case_id) + b","
    try:
        with path.open("rb") as file:
            return any(line.startswith(start) for line in lines_backward(file))
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _append(path: Path, data: bytes) -> None:
    with open(path, "a+b", buffering=0, opener=partial(os.open, mode=0o600)) as file:
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            data = b"\n" + data  # A writer was killed midway. Its line must not spoil ours.
        try:
            while data:
                data = data[os.write(file.fileno(), data) :]
        except OSError:
            file.truncate(size)
            raise
