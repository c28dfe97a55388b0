"""Cases as a CSV or Parquet table that `load_cases` reads back."""

import csv
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb

from jevcal.cases.database import fresh_name, literal, literals, pointer
from jevcal.cases.fields import FIELDS, JSON_COLUMNS
from jevcal.cases.sheets import guarded
from jevcal.cases.table import Cases
from jevcal.cases.values import NATIVE_JSON, split_field

# How many levels of a field get columns of their own. What lies deeper is JSON text, as are
# `context` and `state`, whose order of keys reaches the model.
_DEPTHS = {"answers": 3, "facts": 1, "truth": 1, "usage": 1}
_MAX_SPREAD = 100
_BATCH = 5_000
_INTEGERS = {"BIGINT", "UBIGINT"}


class _Column(NamedTuple):
    path: tuple[str, ...]
    types: frozenset[str]  # The JSON types of its values.

    @property
    def name(self) -> str:
        return ".".join(self.path)


def write_csv(cases: Cases, path: Path) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    # Without a byte order mark, Excel garbles every accent.
    with opener(path, "wt", encoding="utf-8-sig", newline="") as file:
        query, names = _table(cases)
        rows = cases.connection.execute(query)
        writer = csv.writer(file)
        writer.writerow(map(guarded, names))
        while batch := rows.fetchmany(_BATCH):
            writer.writerows(map(_written, row) for row in batch)


def write_parquet(cases: Cases, path: Path) -> None:
    try:
        cases.connection.execute(
            f"COPY ({_table(cases)[0]}) TO {literal(str(path.absolute()))} "
            "(FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)"
        )
    except duckdb.IOException as error:
        raise OSError(str(error).rpartition(": ")[2]) from None


def _written(cell: object) -> object:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return guarded(cell) if isinstance(cell, str) else cell


def _table(cases: Cases) -> tuple[str, list[str]]:
    """A query with one column per nested field, in input order, and the columns' names."""
    lines = fresh_name("lines")
    cases.connection.execute(
        f"CREATE TEMP TABLE {lines} AS SELECT position, {NATIVE_JSON} AS line FROM ({cases.sql})"
    )
    order = {name: index for index, name in enumerate(FIELDS)}
    fields = sorted(_children(cases, lines, ()), key=lambda c: order.get(c.name, len(order)))
    columns = [
        column
        for field in fields
        for column in _spread(cases, lines, field, _DEPTHS.get(field.name, 0))
    ]
    cells = ", ".join(
        f"{_cell(column, f'found[{number}]')} AS {_identifier(column.name)}"
        for number, column in enumerate(columns, 1)
    )
    pointers = literals(pointer(column.path) for column in columns)
    found = f"SELECT position AS jevcal_row, json_extract(line, {pointers}) AS found FROM {lines}"
    return f"SELECT {cells} FROM ({found}) ORDER BY jevcal_row", [each.name for each in columns]


def _children(cases: Cases, lines: str, path: tuple[str, ...]) -> list[_Column]:
    """The keys below `path` that any case has a value for, in order of first appearance."""
    found = cases.connection.execute(
        f"""WITH shapes AS (
            SELECT json_keys(j) AS keys, json_type(j, '$.*') AS types, min(position) AS first
            FROM (SELECT position, json_extract(line, {literal(pointer(path))}) AS j FROM {lines})
            GROUP BY ALL)
        SELECT key, list(DISTINCT type) FROM (
            SELECT unnest(keys) AS key, unnest(types) AS type, first,
                generate_subscripts(keys, 1) AS place FROM shapes)
        WHERE type <> 'NULL' GROUP BY key ORDER BY min((first, place))"""
    ).fetchall()
    return [_Column((*path, key), frozenset(types)) for key, types in found]


def _spread(cases: Cases, lines: str, column: _Column, depth: int) -> Iterator[_Column]:
    is_object = depth > 0 and column.types == {"OBJECT"}
    children = _children(cases, lines, column.path) if is_object else []
    # A header is trimmed when it is read, and Parquet's names ignore letter case.
    reads_back = all(split_field(child.name.strip()) == child.path for child in children)
    distinct = len({child.name.casefold() for child in children}) == len(children)
    if 0 < len(children) <= _MAX_SPREAD and reads_back and distinct:
        for child in children:
            yield from _spread(cases, lines, child, depth - 1)
    else:
        yield column


def _cell(column: _Column, value: str) -> str:
    """SQL for a cell, from SQL for its JSON value."""
    root, text, whole = column.path[0], f"({value} ->> '$')", f"nullif({value}::VARCHAR, 'null')"
    if root in JSON_COLUMNS and not column.path[1:]:
        return whole
    if root in ("label", "tags"):
        words = f"try({value}::VARCHAR[])"
        return f"""CASE WHEN json_type({value}) = 'ARRAY' AND NOT contains({whole}, '|')
            THEN array_to_string({words}, '|') ELSE {text} END"""
    if column.types == {"BOOLEAN"}:
        return f"{text}::BOOLEAN"
    if column.types == {"UBIGINT"} or column.types == {"BIGINT"}:
        return f"{text}::{min(column.types)}"
    if column.types <= _INTEGERS | {"DOUBLE"}:
        return f"{text}::DOUBLE"
    if root not in _DEPTHS:
        return text
    # Text that would read back as a number, a boolean or nothing keeps its JSON quotes.
    misread = f"json_valid({text}) OR lower(trim({text})) IN ('', 'true', 'false')"
    return f"CASE WHEN {misread} THEN {whole} ELSE {text} END"


def _identifier(name: str) -> str:
    return '"' + (name.replace('"', '""').replace("\0", "") or "unnamed") + '"'
