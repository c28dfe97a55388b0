"""The DuckDB connection that holds cases while they are analysed."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from functools import cache
from itertools import count
from pathlib import Path

import duckdb

# Beyond this DuckDB spills to disk, which keeps ten million cases within 4 GiB.
MEMORY_LIMIT = "1500MB"
_serial = count()


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(scratch_path()),
            "autoinstall_known_extensions": False,  # Analysis never touches the network.
        }
    )
    # Progress is tracked for our own bar. DuckDB's would be printed on stdout.
    connection.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    return connection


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
