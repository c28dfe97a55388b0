"""JSON Lines, one JSON array, pretty-printed objects, or a list inside a document."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import duckdb
from pydantic_core import to_json

from jevcal.cases.database import path_literal, scratch_path
from jevcal.cases.fields import unwrapped
from jevcal.errors import InputError
from jevcal.text import listed, printable, quoted

MAX_RECORD_BYTES = 8_000_000
MAX_DEPTH = 200
SMALL_FILE_BYTES = 65_536
TOO_LARGE = f"is larger than the limit of {MAX_RECORD_BYTES:,} bytes"
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels"


class Place(NamedTuple):
    """Where a record is, and how to find out why it cannot be read, if it cannot."""

    where: str
    cause: Callable[[], str | None] = lambda: None


@dataclass(frozen=True)
class RecordSource:
    name: str
    sql: str  # Selects `json`, which is NULL for a record that cannot be read.
    # Each record's place. Only messages need these, so they are found by reading the file again.
    find: Callable[[], Iterable[Place]] = lambda: ()
    tabular: bool = False  # Cells are text, even where they spell a number or a list.
    lines: tuple[Path, ...] = ()  # The files, if they are JSON Lines, which can be read together.
    # What `sql` would give, for a file that is sound and so small that a query costs more.
    held: tuple[str, ...] | None = None

    def places(self, indexes: Iterable[int]) -> dict[int, Place]:
        found = {index: Place(f"{self.name}, record {index + 1}") for index in indexes}
        for index, place in zip(range(max(found) + 1), self.find(), strict=False):
            if index in found:
                found[index] = place
        return found


def json_lines(
    name: str, paths: Sequence[Path], find: Callable[[], Iterable[Place]]
) -> RecordSource:
    query = f"SELECT json FROM read_ndjson_objects({file_arguments(paths)}, ignore_errors=true)"
    return RecordSource(name, query, find, lines=tuple(paths))


def can_join(first: RecordSource, second: RecordSource) -> bool:
    def kind(part: RecordSource) -> tuple[bool, bool] | None:
        if part.held is not None:
            return part.tabular, False
        return (part.tabular, is_gzipped(part.lines[0])) if part.lines else None

    return kind(first) == kind(second) is not None


def joined_source(parts: Sequence[RecordSource]) -> RecordSource:
    """One query for many files, which DuckDB plans once and reads side by side."""
    if len(parts) == 1:
        return parts[0]
    paths = []
    for large, run in groupby(parts, lambda part: part.held is None):
        if large:
            paths += [path for part in run for path in part.lines]
        else:
            paths.append(scratch_path())
            with paths[-1].open("w", encoding="utf-8") as file:
                file.writelines(text + "\n" for part in run for text in part.held or ())
    whole = json_lines(
        f"{parts[0].name} and {len(parts) - 1:,} more",
        paths,
        lambda: (place for part in parts for place in part.find()),
    )
    return replace(whole, tabular=parts[0].tabular)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def file_arguments(paths: Sequence[Path]) -> str:
    compression = "gzip" if is_gzipped(paths[0]) else "none"
    files = ", ".join(map(path_literal, paths))
    return f"[{files}], compression='{compression}', hive_partitioning=false"


@contextmanager
def open_text(path: Path, name: str, newline: str, errors: str = "strict") -> Iterator[TextIO]:
    try:
        opener = gzip.open if is_gzipped(path) else open
        with opener(path, "rt", encoding="utf-8-sig", newline=newline, errors=errors) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name} is a damaged or unfinished gzip file.") from None


@contextmanager
def readable(name: str, source: RecordSource | None = None) -> Iterator[None]:
    """Turn a failure to read a file into a message about that file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
    except (duckdb.OutOfMemoryException, MemoryError):
        raise InputError(
            f"Cannot hold {name}: memory or the temporary folder (TMPDIR) is full."
        ) from None
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
        for place in source.find() if source else ():
            if cause := place.cause():
                raise InputError(f"{place.where}: {cause}.") from None
        detail = str(error).partition("Error: ")[2].partition("Possible ")[0].strip()
        if "maximum_object_size" in str(error):
            detail = f"a record {TOO_LARGE}"
        raise InputError(
            f"Cannot read {name}: {printable(' '.join(detail.split()), 300)}"
        ) from None


def _encoded(record: Any) -> bytes:
    return json.dumps(record, ensure_ascii=False, default=_plain).encode(errors="replace")


def fast_json(record: Any) -> bytes:
    """For plain records, of text, booleans, lists and dicts."""
    try:
        return to_json(record)
    except ValueError:  # Half of a surrogate pair.
        return _encoded(record)


def staged(
    name: str, records: Iterable[Any], encode: Callable[[Any], bytes] = _encoded
) -> RecordSource:
    """Records that only Python can produce."""
    path, number = scratch_path(), 0
    with path.open("wb", buffering=1 << 20) as file:
        for number, record in enumerate(records, 1):
            try:
                file.write(encode(record) + b"\n")
            except (RecursionError, ValueError, TypeError) as error:
                cause = TOO_DEEP if isinstance(error, RecursionError) else f"is not JSON: {error}"
                raise InputError(f"{name}, record {number}: the record {cause}.") from None
    source = json_lines(
        name, [path], lambda: (Place(f"{name}, record {n + 1}") for n in range(number))
    )
    return replace(source, held=_held(path, "lines"))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


MAX_DOCUMENT_BYTES = 200_000_000
_HEAD = 65_536
_BETWEEN = re.compile(r"[\s,]*")


def json_source(path: Path, name: str) -> RecordSource:
    with open_text(path, name, "\n", "replace") as file:
        head = file.read(_HEAD).lstrip()
    if "\0" in head[:8]:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    # In JSON Lines a line holds a whole object; in the other forms the first only opens one.
    first = head.partition("\n")[0].rstrip()
    if re.match(r"\[\s*(\{|\]|$)", head):
        form = "array"
    elif first.startswith("{") and first.endswith(("{", ",", "[")) and not first.endswith("},"):
        form = "unstructured"
    else:
        source = json_lines(name, [path], lambda: _lines(path, name))
        return replace(source, held=_held(path, "lines"))
    query = f"SELECT json FROM read_json_objects({file_arguments([path])}, format='{form}')"
    return RecordSource(name, query, lambda: _objects(path, name), held=_held(path, form))


def _held(path: Path, form: str) -> tuple[str, ...] | None:
    """Each record as it was written, on one line. Anything in doubt is left to DuckDB."""
    if path.stat().st_size > SMALL_FILE_BYTES or is_gzipped(path):
        return None
    try:
        text = path.read_bytes().decode("utf-8-sig")
        if form == "lines":
            texts = [line for line in text.split("\n") if line.strip(" \t\r")]
        elif form == "array":
            texts, end = [], text.index("[") + 1
            for record in json.loads(text):
                if not isinstance(record, dict):
                    return None
                start = text.index("{", end)
                end = json.JSONDecoder().raw_decode(text, start)[1]
                texts.append(text[start:end])
        else:
            texts = [text]
        if not all(isinstance(json.loads(each), dict) for each in texts):
            return None
    except (ValueError, RecursionError):
        return None
    return tuple(each.replace("\n", " ").replace("\r", " ").strip() for each in texts)


def rows_source(path: Path, name: str, rows: str) -> RecordSource:
    """The list that a map's `rows` points to."""
    with open_text(path, name, "\n") as file:
        text = file.read(MAX_DOCUMENT_BYTES + 1)
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes for a document "
            "with `rows`. Save its records as JSON Lines."
        )
    try:
        found: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, {_fault(error)}.") from None
    rest = rows + "."
    while rest:
        if isinstance(found, list):
            found = {str(n): found[n] for n in range(-len(found), len(found))}
        # A key may hold dots of its own.
        keys = (
            [key for key in found if rest.startswith(f"{key}.")] if isinstance(found, dict) else []
        )
        if not keys:
            there = f" It has: {listed(found)}." if isinstance(found, dict) else ""
            raise InputError(f"{name} has no {quoted(rows)}, which the map names as rows.{there}")
        key = max(keys, key=len)
        found, rest = unwrapped(found[key]), rest[len(key) + 1 :]
    if not isinstance(found, list):
        raise InputError(f"{name}: {quoted(rows)}, which the map names as rows, is not a list.")
    return staged(name, found)


def _lines(path: Path, name: str) -> Iterator[Place]:
    with open_text(path, name, "\n", "surrogateescape") as file:
        number = 0
        while line := file.readline(MAX_RECORD_BYTES + 2):
            number += 1
            if len(line) > MAX_RECORD_BYTES + 1:
                yield Place(f"{name}, line {number}", _too_large)
                while line and not line.endswith("\n"):
                    line = file.readline(MAX_RECORD_BYTES)
            elif line.strip(" \t\r\n\v\f"):
                yield Place(f"{name}, line {number}", partial(_line_fault, line))


def _line_fault(line: str) -> str | None:
    try:
        line.encode()
        json.loads(line)
    except UnicodeEncodeError:
        return "the line is not UTF-8 text. Save the file as UTF-8"
    except RecursionError:
        return f"the record {TOO_DEEP}"
    except json.JSONDecodeError as error:
        return f"the line is not valid JSON ({_reason(error)} at column {error.colno})"
    except ValueError:
        return "the line holds a number with too many digits"
    return None


def _objects(path: Path, name: str) -> Iterator[Place]:
    with open_text(path, name, "\n") as file:
        text = file.read(MAX_DOCUMENT_BYTES)
    is_array = text.lstrip().startswith("[")
    end, line, counted_to = text.index("[") + 1 if is_array else 0, 1, 0
    while gap := _BETWEEN.match(text, end):
        start = gap.end()
        if text[start : start + 1] in ("", "]"):
            return
        line, counted_to = line + text.count("\n", counted_to, start), start
        try:
            end = json.JSONDecoder().raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            if len(text) == MAX_DOCUMENT_BYTES:
                return  # The fault may be only that the text was cut here.
            raise InputError(f"{name}, {_fault(error)}.") from None
        place = Place(f"{name}, line {line}")
        yield place._replace(cause=_too_large) if end - start > MAX_RECORD_BYTES else place


def _too_large() -> str:
    return f"the record {TOO_LARGE}"


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"line {error.lineno}: not valid JSON ({_reason(error)} at column {error.colno})"
    return f"a record {TOO_DEEP if isinstance(error, RecursionError) else 'is not valid JSON'}"


def _reason(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at")
