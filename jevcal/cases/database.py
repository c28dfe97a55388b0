"""The DuckDB connection that holds cases while they are analysed."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from jevcal.columns import Coded, Ints

# Beyond this DuckDB spills to disk, which keeps ten million cases within 4 GiB.
MEMORY_LIMIT = "1500MB"
_LIMIT_WHILE_COPYING = "600MB"
_serial = count()


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(scratch_path()),
            "allocator_background_threads": True,  # They hand freed memory back to the system.
            "autoinstall_known_extensions": False,  # Analysis never touches the network.
        }
    )
    # Progress is tracked for our own bar. DuckDB's would be printed on stdout.
    with suppress(duckdb.InvalidInputException):  # A notebook without ipywidgets refuses both.
        connection.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    return connection


@contextmanager
def sparing_memory(connection: DuckDBPyConnection) -> Iterator[None]:
    """For copying a table, which would otherwise be in memory three times over."""
    connection.execute(f"SET memory_limit = '{_LIMIT_WHILE_COPYING}'")
    try:
        yield
    finally:
        with suppress(duckdb.Error):  # The error that ended the copy says more.
            connection.execute(f"SET memory_limit = '{MEMORY_LIMIT}'")


def fresh_name(stem: str) -> str:
    return f"{stem}_{next(_serial)}"


def scratch_path() -> Path:
    """An unused path in a folder that only this user can read, as commands may hold secrets."""
    return _scratch_folder() / fresh_name("scratch")


@cache
def _scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="jevcal-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def literal(text: str) -> str:
    """
    >>> print(literal("it's"))
    'it''s'
    """
    quoted = "'" + text.encode(errors="replace").decode().replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def literals(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]::VARCHAR[]"


def path_literal(path: Path) -> str:
    """One file, whatever its name holds: DuckDB takes every path for a glob."""
    return literal("".join(f"[{c}]" if c in "*?[" else c for c in str(path.absolute())))


def pointer(keys: Iterable[str]) -> str:
    """
    >>> pointer(["a/b", "c"])
    '/a~1b/c'
    """
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def constant_column(
    connection: DuckDBPyConnection, source: str, expression: str, size: int
) -> Coded[str | None] | None:
    """The column, if it holds one value, as most do. A second value is usually found at once."""
    texts = f"SELECT text FROM (SELECT {expression} AS text FROM ({source}))"
    [(first,)] = connection.execute(f"{texts} LIMIT 1").fetchall() or [(None,)]
    differs = "IS NOT NULL" if first is None else f"IS DISTINCT FROM {literal(first)}"
    if connection.execute(f"{texts} WHERE text {differs} LIMIT 1").fetchall():
        return None
    return Coded.constant(first, size)


def code_columns(
    connection: DuckDBPyConnection,
    source: str,
    expressions: Sequence[str],
    size: int,
    rows_at: Callable[[NDArray[Any]], Ints],
) -> list[Coded[str | None]]:
    """One pass over `source` gathers the positions of each expression's distinct values."""
    names = [f"c{number}" for number in range(len(expressions))]
    selected = ", ".join(f"{each} AS {name}" for each, name in zip(expressions, names, strict=True))
    which = " ".join(f"WHEN grouping({name}) = 0 THEN {n}" for n, name in enumerate(names))
    distinct = fresh_name("distinct")
    connection.execute(
        f"""CREATE TEMP TABLE {distinct} AS
        SELECT CASE {which} END AS which, coalesce({", ".join(names)}) AS text,
            list(position) AS positions
        FROM (SELECT position, {selected} FROM ({source}))
        GROUP BY GROUPING SETS ({", ".join(f"({name})" for name in names)})"""
    )
    columns = []
    for number in range(len(names)):
        own = f"FROM {distinct} WHERE which = {number}"
        found = connection.execute(
            f"SELECT text, rowid {own} ORDER BY len(positions) DESC, text"
        ).fetchall()
        # The commonest value has code 0, so its positions need not be fetched.
        codes = np.zeros(size, np.min_scalar_type(len(found)))
        if len(found) > 1:
            rowids = [rowid for _, rowid in found]
            code_of = np.zeros(max(rowids) + 1, codes.dtype)
            code_of[rowids] = np.arange(len(found))
            rest = connection.execute(
                f"SELECT unnest(positions) AS position, rowid::UINTEGER AS value {own} "
                f"AND rowid <> {rowids[0]}"
            ).fetchnumpy()
            codes[rows_at(np.asarray(rest["position"]))] = code_of[np.asarray(rest["value"])]
        columns.append(Coded([text for text, _ in found] or [None], codes))
    connection.execute(f"DROP TABLE {distinct}")
    return columns
