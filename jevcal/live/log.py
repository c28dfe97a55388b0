"""JSON Lines files that only their owner can read, and that many processes append to at once."""

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from jevcal.errors import InputError

# A writer holds the lock for one write, so a wait this long means that it is stuck.
LOCK_WAIT_SECONDS = 2.0
_BLOCK = 1 << 18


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
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
        try:
            _append(descriptor, data)
        finally:
            os.close(descriptor)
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


def lines_backward(file: BinaryIO) -> Iterator[bytes]:
    # Not mmap: if the file shrank meanwhile, a signal would end the hook, and the command run.
    end, rest = file.seek(0, os.SEEK_END), b""
    while end:
        start = file.seek(max(end - _BLOCK, 0))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from reversed(lines)
        end = start
    yield rest


def _append(descriptor: int, data: bytes) -> None:
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        raise OSError("it is not a regular file")
    if mode & 0o077:
        os.fchmod(descriptor, mode & 0o700)
    _lock(descriptor)
    try:
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            data = b"\n" + data  # A writer was killed midway. Its line must not spoil ours.
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        except OSError:
            os.ftruncate(descriptor, size)
            raise
    finally:
        # Closing is not enough: a process forked meanwhile would keep the lock.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _lock(descriptor: int) -> None:
    give_up = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > give_up:
                raise OSError("another process keeps it locked") from None
            time.sleep(0.002)
