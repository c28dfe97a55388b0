"""CSV, TSV and xlsx as people save them: any separator, blank rows, a title above the header."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.cases.container import (
    MAX_RECORD_BYTES,
    TOO_LARGE,
    Container,
    file_arguments,
    open_text,
    staged,
)
from jevcal.cases.database import connect, literal
from jevcal.cases.layouts import is_known_field
from jevcal.cases.paths import suffix_of
from jevcal.errors import InputError
from jevcal.text import quoted

if TYPE_CHECKING:
    import pandas as pd

MAX_COLUMNS = 2_000
MAX_WORKBOOK_BYTES = 1_000_000_000  # Unpacked.
_SEPARATORS = (",", ";", "\t", "|")
_HEAD_ROWS = 30
# Text that a spreadsheet would run as a formula, however many guards it already has.
_FORMULA = "'*[=+\\-@\t\r]"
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

    from jevcal.cases.reading import readable

    with readable(str(path)):
        container = sheet_container(path, str(path))
        with readable(str(path), container), connect() as connection:
            rows = [row for (row,) in connection.execute(container.sql).fetchall()]
    places = list(islice(container.find(), len(rows)))
    for row, (place, cause) in zip(rows, places, strict=False):
        if row is None:
            raise InputError(f"{path}, {place}: {cause or _MISFIT}.")
    frame = pd.DataFrame(map(json.loads, rows), index=[place for place, _ in places], dtype=object)
    return frame.fillna("")


def sheet_container(path: Path, name: str, expected: Sequence[str] = ()) -> Container:
    """`expected` are column names that, like our own, tell the header from a title."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    read = _workbook if suffix_of(path) == ".xlsx" else _delimited
    return read(path, name, {column.strip().casefold() for column in expected})


def _delimited(path: Path, name: str, expected: set[str]) -> Container:
    def rows(separator: str) -> Iterator[tuple[int, list[str]]]:
        with open_text(path, name, "") as file:
            lines = iter(lambda: file.readline(MAX_RECORD_BYTES + 1), "")
            reader, line = csv.reader(lines, delimiter=separator), 1
            try:
                for cells in reader:
                    if any(cell.strip(" ") for cell in cells):
                        yield line, cells
                    line = reader.line_num + 1
            except csv.Error:
                raise InputError(
                    f"{name}, line {line}: the row {TOO_LARGE}, or a quote is never closed."
                ) from None

    heads = {each: [cells for _, cells in islice(rows(each), _HEAD_ROWS)] for each in _SEPARATORS}
    separator = max(heads, key=lambda each: _find_header(heads[each], expected)[0])
    if not heads[separator]:
        return Container(name, staged([]))
    skipped = _find_header(heads[separator], expected)[1] + 1
    header = _names(heads[separator][skipped - 1], name)

    def find() -> Iterator[tuple[str, str | None]]:
        for line, cells in islice(rows(separator), skipped, None):
            yield f"line {line}", _MISFIT if "".join(cells[len(header) :]).strip() else None

    cells = [f"c{index}" for index in range(max(map(len, heads[separator])) + 1)]
    source = f"""read_csv({file_arguments(path)}, auto_detect=false, header=false,
        delim={literal(separator)}, quote='"', escape='"', null_padding=true, parallel=false,
        max_line_size={MAX_RECORD_BYTES},
        columns={{{", ".join(f"{cell}: 'VARCHAR'" for cell in cells)}}})"""
    unguard = literal(f"^'({_FORMULA})")
    pairs = (
        f"{literal(column)}, regexp_replace({cell}, {unguard}, '\\1')"
        for column, cell in zip(header, cells, strict=False)
    )
    query = f"""SELECT CASE WHEN trim(concat({", ".join(cells[len(header) :])})) = ''
            THEN json_object({", ".join(pairs)}) END AS json
        FROM (FROM {source} WHERE trim(concat({", ".join(cells)})) <> '' OFFSET {skipped})"""
    return Container(name, query, find, tabular=True)


def _workbook(path: Path, name: str, expected: set[str]) -> Container:
    sheets = _sheets(path, name)

    def header_of(sheet: list[tuple[int, list[str]]]) -> tuple[tuple[int, int], int]:
        return _find_header([cells for _, cells in sheet[:_HEAD_ROWS]], expected)

    rows = max(sheets, key=lambda sheet: header_of(sheet)[0], default=[])
    if not rows:
        return Container(name, staged([]))
    start = header_of(rows)[1]
    width = max(len(cells) for _, cells in rows)
    header = _names(rows[start][1] + [""] * (width - len(rows[start][1])), name, trim=False)
    records = (
        {column: cell or None for column, cell in zip(header, cells, strict=False)}
        for _, cells in rows[start + 1 :]
    )
    places = [(f"row {number}", None) for number, _ in rows[start + 1 :]]
    return Container(name, staged(records), lambda: places, tabular=True)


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
    for column in filter(None, names):
        if names.count(column) > 1:
            raise InputError(f"{name} has two columns named {quoted(column)}. Rename one.")
    return [column or f"column_{number}" for number, column in enumerate(names, 1)]
