"""What every kind of file is reduced to: a query with one JSON object per record."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import duckdb

from jevcal.cases.database import path_literal, scratch_path
from jevcal.errors import InputError
from jevcal.text import printable

MAX_RECORD_BYTES = 8_000_000
MAX_DEPTH = 200
TOO_LARGE = f"is larger than the limit of {MAX_RECORD_BYTES:,} bytes"
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels"


class Place(NamedTuple):
    """Where a record is, and how to find out why it cannot be read, if it cannot."""

    where: str
    cause: Callable[[], str | None] = lambda: None


@dataclass(frozen=True)
class Container:
    name: str
    sql: str  # Selects `json`, which is NULL for a record that cannot be read.
    # Each record's place. Only messages need these, so they are found by reading the file again.
    find: Callable[[], Iterable[Place]] = lambda: ()
    tabular: bool = False  # Cells are text, even where they spell a number or a list.
    lines: tuple[Path, ...] = ()  # The files, if they are JSON Lines, which can be read together.

    def places(self, indexes: Iterable[int]) -> dict[int, Place]:
        found = {index: Place(f"{self.name}, record {index + 1}") for index in indexes}
        for index, place in zip(range(max(found) + 1), self.find(), strict=False):
            if index in found:
                found[index] = place
        return found


def json_lines(name: str, paths: Sequence[Path], find: Callable[[], Iterable[Place]]) -> Container:
    query = f"SELECT json FROM read_ndjson_objects({file_arguments(paths)}, ignore_errors=true)"
    return Container(name, query, find, lines=tuple(paths))


def can_join(first: Container, second: Container) -> bool:
    return bool(first.lines and second.lines) and (
        is_gzipped(first.lines[0]) == is_gzipped(second.lines[0])
    )


def joined(parts: Sequence[Container]) -> Container:
    """One query for many daily files, which DuckDB plans once and reads side by side."""
    if len(parts) == 1:
        return parts[0]
    return json_lines(
        f"{parts[0].name} and {len(parts) - 1:,} more",
        [path for part in parts for path in part.lines],
        lambda: (place for part in parts for place in part.find()),
    )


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
def readable(name: str, container: Container | None = None) -> Iterator[None]:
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
        for place in container.find() if container else ():
            if cause := place.cause():
                raise InputError(f"{place.where}: {cause}.") from None
        detail = str(error).partition("Error: ")[2].partition("Possible ")[0].strip()
        if "maximum_object_size" in str(error):
            detail = f"a record {TOO_LARGE}"
        raise InputError(
            f"Cannot read {name}: {printable(' '.join(detail.split()), 300)}"
        ) from None


def staged(name: str, records: Iterable[Any]) -> Container:
    """Records that only Python can produce."""
    path, number = scratch_path(), 0
    with path.open("w", encoding="utf-8", errors="replace") as file:
        for number, record in enumerate(records, 1):
            try:
                file.write(json.dumps(record, ensure_ascii=False, default=_plain) + "\n")
            except (RecursionError, ValueError, TypeError) as error:
                cause = TOO_DEEP if isinstance(error, RecursionError) else f"is not JSON: {error}"
                raise InputError(f"{name}, record {number}: the record {cause}.") from None
    return json_lines(
        name, [path], lambda: (Place(f"{name}, record {n + 1}") for n in range(number))
    )


def staged_table(name: str, rows: Iterable[Mapping[str, Any]]) -> Container:
    return replace(staged(name, rows), tabular=True, lines=())


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
