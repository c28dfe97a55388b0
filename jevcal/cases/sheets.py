"""CSV, TSV and xlsx as people save them: any separator, blank rows, a title above the header."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.cases.layouts import is_known_field, own_field
from jevcal.cases.paths import suffix_of
from jevcal.cases.records import (
    MAX_RECORD_BYTES,
    TOO_LARGE,
    Place,
    RecordSource,
    fast_json,
    open_text,
    readable,
    staged,
)
from jevcal.errors import InputError
from jevcal.text import quoted

if TYPE_CHECKING:
    import pandas as pd

MAX_COLUMNS = 2_000
MAX_WORKBOOK_BYTES = 1_000_000_000  # Unpacked.
_SEPARATORS = "\t;,|"
_HEAD_ROWS = 30
# Text that a spreadsheet would run as a formula, however many guards it already has.
_FORMULA = "'*( *[=+\\-@]|[\t\r\n])"
_GUARD = re.compile(f"^'(?={_FORMULA})")
_MISFIT = "the row has more cells than the header. Put a cell that holds the separator in quotes"

_Row = tuple[str, list[str]]  # A row that is not blank, after its place: "line 2" or "row 2".
_Record = dict[str, str | None]


def guarded(text: str) -> str:
    """Text that stays text in a spreadsheet. Reading a sheet takes the guard off again.

    >>> guarded("=1+1"), guarded("ls")
    ("'=1+1", 'ls')
    """
    return "'" + text if re.match(_FORMULA, text) else text


def read_sheet(path: Path) -> "pd.DataFrame":
    """A sheet's cells as text under its own headers, empty ones as "". The index is the place.

    Only its keys and verdicts are used, so the accents that Excel's plain CSV spoils do no harm.
    """
    import pandas as pd

    with readable(str(path)):
        found = dict(_records(path, str(path), set(), errors="replace")())
    for place, record in found.items():
        if record is None:
            raise InputError(f"{path}, {place}: {_MISFIT}.")
    return pd.DataFrame(list(found.values()), index=list(found), dtype=object).fillna("")


def sheet_source(path: Path, name: str, expected: Sequence[str] = ()) -> RecordSource:
    """`expected` are column names that, like our own, tell the header from a title."""
    records = _records(path, name, {column.strip().casefold() for column in expected})

    def find() -> Iterator[Place]:
        for where, record in records():
            place = Place(f"{name}, {where}")
            yield place._replace(cause=lambda: _MISFIT) if record is None else place

    source = staged(name, (record for _, record in records()), fast_json)
    return replace(source, find=find, tabular=True)


def _records(
    path: Path, name: str, expected: set[str], errors: str = "strict"
) -> Callable[[], Iterator[tuple[str, _Record | None]]]:
    """Each call reads the rows under the header, with None for one that does not fit it."""

    def header_in(rows: list[_Row]) -> tuple[tuple[int, int], int]:
        return _find_header([cells for _, cells in rows[:_HEAD_ROWS]], expected)

    is_workbook = suffix_of(path) == ".xlsx"
    sheets = _sheets(path, name) if is_workbook else []
    sheet = max(sheets, key=lambda rows: header_in(rows)[0], default=[])
    width = max((len(cells) for _, cells in sheet), default=0)

    def records() -> Iterator[tuple[str, _Record | None]]:
        rows = iter(sheet) if is_workbook else _delimited(path, name, expected, errors)
        if not (head := list(islice(rows, _HEAD_ROWS))):
            return
        start = header_in(head)[1]
        header = _names(head[start][1], name, width)
        for place, cells in chain(head[start + 1 :], rows):
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                yield place, None
            else:
                plain = [_GUARD.sub("", cell) if "'" in cell else cell or None for cell in cells]
                yield place, dict(zip(header, plain, strict=False))

    return records


def _delimited(path: Path, name: str, expected: set[str], errors: str) -> Iterator[_Row]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    with open_text(path, name, "", errors) as file:
        lines = iter(partial(file.readline, MAX_RECORD_BYTES + 1), "")
        head = list(islice(lines, 2 * _HEAD_ROWS))
        if head and "\0" in head[0][:8]:
            raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.")
        separator, spaced = _separator(head, expected)
        reader = csv.reader(
            chain(head, lines), delimiter=separator, strict=True, skipinitialspace=spaced
        )
        line = 1
        try:
            for cells in reader:
                if "".join(cells).strip(" "):
                    yield f"line {line}", cells
                line = reader.line_num + 1
        except csv.Error as error:
            cause = "has a quote that does not end its cell. Double the quotes inside a quoted cell"
            raise InputError(
                f"{name}, line {line}: the row {TOO_LARGE if 'limit' in str(error) else cause}."
            ) from None


def _separator(lines: list[str], expected: set[str]) -> tuple[str, bool]:
    """The header's separator, and whether a typist put a space after each."""
    names = [re.split(f'[{_SEPARATORS}"]', line[:100_000]) for line in lines]
    (known, _), header = _find_header(names, expected)
    unquoted = re.sub('"[^"]*"', "", lines[header] if known else "".join(lines))
    separator = max(_SEPARATORS, key=unquoted.count)
    if separator not in unquoted:  # One column.
        return ",", False
    return separator, unquoted.count(separator) == unquoted.count(separator + " ") > 1


def _sheets(path: Path, name: str) -> list[list[_Row]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str:
        if isinstance(cell, bool):
            return json.dumps(cell)
        return "" if cell is None else unescape(str(cell))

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
                sheets.append([(f"row {n}", cells) for n, cells in rows if "".join(cells).strip()])
            return sheets
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError, ValueError):
        raise InputError(f"{name} is not an xlsx workbook, or it is damaged.") from None


def _find_header(rows: list[list[str]], expected: set[str]) -> tuple[tuple[int, int], int]:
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


def _names(cells: list[str], name: str, width: int) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    names += [""] * (width - len(names))
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns.")
    meanings = [own_field(column) or column for column in names]
    for column, meaning in zip(names, meanings, strict=True):
        if column and meanings.count(meaning) > 1:
            raise InputError(f"{name} has two columns named {quoted(column)}. Rename one.")
    return [column or f"column_{number}" for number, column in enumerate(names, 1)]
