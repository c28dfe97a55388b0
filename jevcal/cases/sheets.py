"""CSV, TSV and xlsx as people save them: any separator, blank rows, a title above the header."""

import csv
import json
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.cases.database import connect, literal, path_literal, scratch_path
from jevcal.cases.layouts import is_known_field, own_field
from jevcal.cases.paths import suffix_of
from jevcal.cases.records import (
    MAX_RECORD_BYTES,
    SMALL_FILE_BYTES,
    TOO_LARGE,
    Place,
    RecordSource,
    open_text,
    readable,
    staged,
    staged_table,
)
from jevcal.errors import InputError
from jevcal.text import quoted

if TYPE_CHECKING:
    import pandas as pd

MAX_COLUMNS = 2_000
MAX_WORKBOOK_BYTES = 1_000_000_000  # Unpacked.
_SEPARATORS = (",", ";", "\t", "|")
_HEAD_ROWS = 30
# Text that a spreadsheet would run as a formula, however many guards it already has.
_FORMULA = "'*( *[=+\\-@]|[\t\r\n])"
_MISFIT = "the row has more cells than the header. Put a cell that holds the separator in quotes"


def guarded(text: str) -> str:
    """Text that stays text in a spreadsheet. Reading a sheet takes the guard off again.

    >>> guarded("=1+1"), guarded("ls")
    ("'=1+1", 'ls')
    """
    return "'" + text if re.match(_FORMULA, text) else text


def read_sheet(path: Path) -> "pd.DataFrame":
    """A sheet's cells as text under its own headers, empty ones as "". The index is the place."""
    import pandas as pd

    with readable(str(path)):
        source = sheet_source(path, str(path))
        with readable(str(path), source), connect() as connection:
            rows = [row for (row,) in connection.execute(source.sql).fetchall()]
    places = list(islice(source.find(), len(rows)))
    for row, place in zip(rows, places, strict=False):
        if row is None:
            raise InputError(f"{place.where}: {place.cause() or _MISFIT}.")
    index = [place.where.rpartition(", ")[2] for place in places]
    frame = pd.DataFrame(map(json.loads, rows), index=index, dtype=object)
    return frame.fillna("")


def sheet_source(path: Path, name: str, expected: Sequence[str] = ()) -> RecordSource:
    """`expected` are column names that, like our own, tell the header from a title."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    read = _workbook if suffix_of(path) == ".xlsx" else _delimited
    return read(path, name, {column.strip().casefold() for column in expected})


def _delimited(path: Path, name: str, expected: set[str]) -> RecordSource:
    def head(separator: str) -> list[list[str]]:
        with suppress(_QuotingError):
            return [cells for _, cells in islice(_rows(path, name, separator, False), _HEAD_ROWS)]
        return []

    heads = {each: head(each) for each in _SEPARATORS}
    separator = max(heads, key=lambda each: _find_header(heads[each], expected)[0])
    regular = _regular_copy(path, name, separator)
    if not heads[separator]:
        return staged(name, [])
    skipped = _find_header(heads[separator], expected)[1] + 1
    header = _names(heads[separator][skipped - 1], name)

    def find() -> Iterator[Place]:
        for line, cells in islice(_rows(path, name, separator), skipped, None):
            place = Place(f"{name}, line {line}")
            misfit = "".join(cells[len(header) :]).strip()
            yield place._replace(cause=lambda: _MISFIT) if misfit else place

    cells = [f"c{index}" for index in range(max(map(len, heads[separator])) + 1)]
    table = f"""read_csv({path_literal(regular)}, auto_detect=false, header=false, delim=',',
        quote='"', escape='"', new_line='\\r\\n', null_padding=true, parallel=false,
        max_line_size={MAX_RECORD_BYTES},
        columns={{{", ".join(f"{cell}: 'VARCHAR'" for cell in cells)}}})"""
    unguard = literal(f"^'({_FORMULA})")
    pairs = (
        f"{literal(column)}, regexp_replace({cell}, {unguard}, '\\1')"
        for column, cell in zip(header, cells, strict=False)
    )
    query = f"""SELECT CASE WHEN trim(concat({", ".join(cells[len(header) :])})) = ''
            THEN json_object({", ".join(pairs)}) END AS json
        FROM (FROM {table} WHERE trim(concat({", ".join(cells)})) <> '' OFFSET {skipped})"""
    source = RecordSource(name, query, find, tabular=True)
    if regular.stat().st_size > SMALL_FILE_BYTES:
        return source
    rows = [cells for _, cells in islice(_rows(path, name, separator), skipped, None)]
    if any(len(row) != len(header) for row in rows):
        return source
    plain = ([re.sub(f"^'({_FORMULA})", r"\1", cell) or None for cell in row] for row in rows)
    return replace(
        source, held=tuple(json.dumps(dict(zip(header, row, strict=True))) for row in plain)
    )


class _QuotingError(InputError):
    pass


@contextmanager
def _reader(path: Path, name: str, separator: str, strict: bool = True) -> Iterator[Any]:
    with open_text(path, name, "") as file:
        lines = iter(partial(file.readline, MAX_RECORD_BYTES + 1), "")
        first = next(lines, "")
        # A space after each separator is a typist's. Otherwise it may be part of a command.
        spaced = first.count(separator) == first.count(separator + " ") > 1
        yield csv.reader(
            chain([first], lines), delimiter=separator, strict=strict, skipinitialspace=spaced
        )


def _rows(
    path: Path, name: str, separator: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with the lines on which they start."""
    line = 1
    try:
        with _reader(path, name, separator, strict) as reader:
            for cells in reader:
                if any(cell.strip(" ") for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
    except csv.Error as error:
        cause = "has a quote that does not end its cell. Double the quotes inside a quoted cell"
        raise _QuotingError(
            f"{name}, line {line}: the row {TOO_LARGE if 'limit' in str(error) else cause}."
        ) from None


def _regular_copy(path: Path, name: str, separator: str) -> Path:
    """DuckDB refuses mixed line ends, and silently loses the rows after an unclosed quote."""
    copy = scratch_path()
    try:
        with (
            _reader(path, name, separator) as rows,
            copy.open("w", -1, "utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(rows)
    except csv.Error:
        deque(_rows(path, name, separator), maxlen=0)  # The slow way knows the line.
        raise
    return copy


def _workbook(path: Path, name: str, expected: set[str]) -> RecordSource:
    sheets = _sheets(path, name)

    def header_of(sheet: list[tuple[int, list[str]]]) -> tuple[tuple[int, int], int]:
        return _find_header([cells for _, cells in sheet[:_HEAD_ROWS]], expected)

    rows = max(sheets, key=lambda sheet: header_of(sheet)[0], default=[])
    if not rows:
        return staged(name, [])
    start = header_of(rows)[1]
    width = max(len(cells) for _, cells in rows)
    header = _names(rows[start][1] + [""] * (width - len(rows[start][1])), name, trim=False)
    records = (
        {column: cell or None for column, cell in zip(header, cells, strict=False)}
        for _, cells in rows[start + 1 :]
    )
    places = [Place(f"{name}, row {number}") for number, _ in rows[start + 1 :]]
    return replace(staged_table(name, records), find=lambda: places)


def _sheets(path: Path, name: str) -> list[list[tuple[int, list[str]]]]:
    """Each sheet's rows that are not blank, with their numbers."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str:
        if isinstance(cell, bool):
            return json.dumps(cell)
        if not isinstance(cell, str):
            return "" if cell is None else str(cell)
        return re.sub(f"^'({_FORMULA})", r"\1", unescape(cell))

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{name} unpacks to more than the limit of {MAX_WORKBOOK_BYTES:,} bytes. "
                "Save it as CSV."
            )
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some writers state a size that cuts rows off.
                rows = enumerate((list(map(text, row)) for row in sheet.values), 1)
                sheets.append([row for row in rows if "".join(row[1]).strip()])
            return sheets
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError, ValueError):
        raise InputError(f"{name} is not an xlsx workbook, or it is damaged.") from None


def _find_header(rows: Iterable[list[str]], expected: set[str]) -> tuple[tuple[int, int], int]:
    """How much the likeliest row looks like a header, and its index."""
    best, index = (0, 0), 0
    for position, cells in enumerate(rows):
        names = {cell.strip() for cell in cells} - {""}
        known = sum(is_known_field(each) or each.casefold() in expected for each in names)
        # Among rows with names that we know, width decides nothing: a case may be wider.
        score = (known, len(names))
        if score[0] > best[0] or (not best[0] and score > best):
            best, index = score, position
    return best, index


def _names(cells: list[str], name: str, trim: bool = True) -> list[str]:
    names = [cell.strip() for cell in cells]
    while trim and not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns.")
    meanings = [own_field(column) or column for column in names]
    for column, meaning in zip(names, meanings, strict=True):
        if column and meanings.count(meaning) > 1:
            raise InputError(f"{name} has two columns named {quoted(column)}. Rename one.")
    return [column or f"column_{number}" for number, column in enumerate(names, 1)]
