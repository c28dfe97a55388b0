"""Opening an agent's log, however it was saved, and telling whose it is."""

import gzip
import io
import json
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

from jevcal.cases.transcripts import claude, codex, copilot, cursor, gemini, pi
from jevcal.cases.transcripts.conversation import Header, LogFormat, Row, Step, decoded, table
from jevcal.errors import InputError

FORMATS = (codex.FORMAT, gemini.FORMAT, copilot.FORMAT, claude.FORMAT, cursor.FORMAT, pi.FORMAT)
MAX_LINE_BYTES = 100_000_000  # A row may hold a session's screenshots.
_HEAD_LINES, _HEAD_LINE_BYTES = 200, 1_000_000
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_BLOCK = 1 << 18
_OPENS_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|\{[ \t]*\r?\n)")


def is_transcript(sample: Sequence[Row]) -> bool:
    """Whether a file's first records are those of an agent's session log."""
    return format_of(sample) is not None


def format_of(rows: Iterable[Row]) -> LogFormat | None:
    return next((form for row in rows for form in FORMATS if form.fits(table(row))), None)


def format_at(path: Path, documents: bool = True) -> LogFormat | None:
    """Without `documents` this is quick whatever the file, but knows only JSON Lines."""
    with suppress(OSError, InputError), opened(path, documents) as file:
        return format_of(_head(file))
    return None


def _head(file: BinaryIO) -> Iterator[Row]:
    file.seek(0)
    lines = iter(partial(file.readline, _HEAD_LINE_BYTES), b"")
    return map(decoded, islice(lines, _HEAD_LINES))


class Log:
    def __init__(self, file: BinaryIO, form: LogFormat, path: Path) -> None:
        self.file, self.form, self.path, self.damaged = file, form, path, 0
        path = path.absolute()
        headers = (form.header(row, path) for row in _head(file) if form.fits(row))
        named = Header(path.parent.name if path.stem == "events" else path.stem)
        self.header = next(filter(None, headers), Header() if form is claude.FORMAT else named)

    def steps(self, skip_invalid: bool = True) -> list[Step]:
        self.file.seek(0)
        steps: list[Step] = []
        read_line = partial(self.file.readline, MAX_LINE_BYTES)
        for number, line in enumerate(iter(read_line, b""), 1):
            if len(line) == MAX_LINE_BYTES:
                if not skip_invalid:
                    raise InputError(
                        f"{self.path}, line {number}: the line is larger than the limit of "
                        f"{MAX_LINE_BYTES:,} bytes. Remove it, or pass --skip-invalid."
                    )
                while line and not line.endswith(b"\n"):
                    line = read_line()
                self.damaged += 1
            elif row := decoded(line):
                steps += self.steps_of(row)
            elif line.strip() and line.endswith(b"\n"):  # Otherwise it may be half written.
                self.damaged += 1
        return self.form.settled(steps, self.header)

    def earlier_steps(self) -> list[Step]:
        lines = reversed(list(self.earlier_lines()))
        steps = [step for line in lines for step in self.steps_of(decoded(line))]
        return self.form.settled(steps, self.header)

    def earlier_lines(self) -> Iterator[bytes]:
        """What stands of the logs that this one continues, newest first."""
        if self.header.continues:
            path, end = self.header.continues
            with suppress(OSError, InputError), opened(path) as file:
                yield from lines_backward(file, end)
                yield from Log(file, self.form, path).earlier_lines()

    def steps_of(self, row: Row) -> Iterable[Step]:
        session, agent, steps = self.header.session, self.header.agent, self.form.steps(row)
        if not session:
            return steps
        return (step._replace(session=session, agent=step.agent or agent) for step in steps)


def lines_backward(file: BinaryIO, end: int = sys.maxsize) -> Iterator[bytes]:
    # Not mmap: if the file shrank meanwhile, a signal would end the hook, and the command run.
    end, rest = min(file.seek(0, os.SEEK_END), end), list[bytes]()
    while end:
        start = file.seek(max(end - _BLOCK, 0))
        # Faster than `split`, which looks at each byte in turn.
        first, *lines = io.BytesIO(file.read(end - start)).readlines() or [b""]
        if lines and lines[-1].endswith(b"\n"):
            lines.append(b"")
        if lines or first.endswith(b"\n"):
            yield b"".join([*lines[-1:], *reversed(rest)])
            yield from reversed(lines[:-1])
            rest = []
        rest.append(first)
        end = start
    yield b"".join(reversed(rest))


@contextmanager
def opened(source: Path | Sequence[Row], documents: bool = True) -> Iterator[BinaryIO]:
    """A log as JSON Lines."""
    if not isinstance(source, Path):
        yield io.BytesIO("\n".join(json.dumps(row, default=str) for row in source).encode())
        return
    with _unpacked(source) as file:
        is_document = documents and _OPENS_DOCUMENT.match(file.read(1_000))
        file.seek(0)
        rows = _documents(file, source) if is_document else None
        with opened(rows) if rows else nullcontext(file) as lines:
            yield lines


@contextmanager
def _unpacked(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as raw:
            if raw.peek(4)[:4] == _ZSTD:
                with tempfile.TemporaryFile() as file:
                    file.writelines(_zstd_lines(raw, path))
                    file.seek(0)
                    yield file
            else:
                yield (
                    cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == _GZIP else raw
                )
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or unfinished gzip file.") from None


# DuckDB takes a file that was cut short for a whole one. A frame of our own, put after it, comes
# out only if it was whole: the magic number, the content's size, and one block that is not packed.
_LAST_LINE = b'{"whole":1}'
_LAST_FRAME = _ZSTD + b"\x20\x0c" + b"\x61\x00\x00" + b"\n" + _LAST_LINE


def _zstd_lines(packed: BinaryIO, path: Path) -> Iterator[bytes]:
    """Python reads this format only from 3.14 on."""
    import duckdb

    from jevcal.cases.database import path_literal

    with tempfile.TemporaryDirectory() as folder, suppress(duckdb.Error):
        copy = Path(folder, "log.zst")
        copy.write_bytes(packed.read() + _LAST_FRAME)
        with duckdb.cursor() as cursor:
            cursor.execute(
                f"""SELECT encode(coalesce(json::VARCHAR, 'damaged')) FROM read_ndjson_objects(
                {path_literal(copy)}, ignore_errors=true, maximum_object_size={MAX_LINE_BYTES})"""
            )
            while (row := cursor.fetchone()) and row[0] != _LAST_LINE:
                yield row[0] + b"\n"
            if row:
                return
    raise InputError(
        f"{path} is a damaged or unfinished zstd file, or has a line over the limit of "
        f"{MAX_LINE_BYTES:,} bytes."
    )


def _documents(file: BinaryIO, path: Path) -> list[Row] | None:
    """The rows of an array, or of pretty-printed objects. None if the text is neither."""
    rows, end = [], 0
    if len(data := file.read(2 * MAX_LINE_BYTES + 1)) > 2 * MAX_LINE_BYTES:
        raise InputError(f"{path} is larger than the limit of {2 * MAX_LINE_BYTES:,} bytes.")
    try:
        content = data.decode("utf-8-sig")
        while start := re.compile(r"\S").search(content, end):
            document, end = json.JSONDecoder().raw_decode(content, start.start())
            rows += document if isinstance(document, list) else [document]
    except (ValueError, RecursionError):
        return None
    return rows
