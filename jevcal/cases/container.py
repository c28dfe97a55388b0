"""What every kind of file is reduced to: a query with one JSON object per record."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from jevcal.cases.database import path_literal, scratch_path
from jevcal.errors import InputError

MAX_RECORD_BYTES = 8_000_000
MAX_DEPTH = 200
TOO_LARGE = f"is larger than the limit of {MAX_RECORD_BYTES:,} bytes"
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels"


@dataclass(frozen=True)
class Container:
    name: str
    sql: str  # Selects `json`, which is NULL for a record that cannot be read.
    # For records by their index, the place and, if it is unreadable, the cause. Only messages
    # need these, so they are found by reading the file again.
    find: Callable[[], Iterable[tuple[str, str | None]]] = lambda: ()
    tabular: bool = False  # Cells are text, even where they spell a number or a list.

    def places(self, indexes: Iterable[int]) -> dict[int, tuple[str, str | None]]:
        found: dict[int, tuple[str, str | None]] = {
            index: (f"{self.name}, record {index + 1}", None) for index in indexes
        }
        for index, (place, cause) in zip(range(max(found) + 1), self.find(), strict=False):
            if index in found:
                found[index] = f"{self.name}, {place}", cause
        return found


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def file_arguments(path: Path) -> str:
    compression = "gzip" if is_gzipped(path) else "none"
    return f"{path_literal(path)}, compression='{compression}', hive_partitioning=false"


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


def staged(records: Iterable[Any]) -> str:
    """The query for records that only Python can produce."""
    path = scratch_path()
    with path.open("w", encoding="utf-8", errors="replace") as file:
        for number, record in enumerate(records, 1):
            try:
                file.write(json.dumps(record, ensure_ascii=False, default=_plain) + "\n")
            except (RecursionError, ValueError, TypeError) as error:
                cause = TOO_DEEP if isinstance(error, RecursionError) else f"is not JSON: {error}"
                raise InputError(f"Record {number} {cause}.") from None
    return f"SELECT json FROM read_ndjson_objects({path_literal(path)}, ignore_errors=true)"


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
