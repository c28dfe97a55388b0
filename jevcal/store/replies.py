"""Replies that were paid for, by server, served model and request.

They reach the store through a journal beside it: a replay must not lose a reply to `kill -9`, and
a DuckDB commit for each would cost a third of its throughput. Only the process that holds the
store for writing appends to it.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from jevcal.store.file import StoreError, cannot_write
from jevcal.store.runs import TEXTS, now


def read(
    connection: DuckDBPyConnection, server: str, model: str, keys: Iterable[str]
) -> dict[str, str]:
    """Each reply as JSON."""
    rows = connection.execute(
        "SELECT key, reply FROM store.replies "
        f"WHERE server = ? AND model = ? AND key IN (SELECT {TEXTS})",
        [server, model, json.dumps(list(keys))],
    ).fetchall()
    return dict(rows)


def write(
    connection: DuckDBPyConnection, server: str, model: str, replies: Mapping[str, str]
) -> None:
    texts = list(replies.values())
    connection.execute(
        f"INSERT OR IGNORE INTO store.replies SELECT ?, ?, {TEXTS}, {TEXTS}, ?",
        [server, model, json.dumps(list(replies)), json.dumps(texts), now()],
    )


def models(connection: DuckDBPyConnection, server: str) -> list[str]:
    rows = connection.execute(
        "SELECT model FROM store.replies WHERE server = ? GROUP BY model ORDER BY max(time) DESC",
        [server],
    ).fetchall()
    return [model for (model,) in rows]


class Journal:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._path = Path(f"{store.resolve()}.replies")
        self._descriptor: int | None = None

    def append(self, server: str, model: str, replies: Mapping[str, Any]) -> None:
        # The line break comes first, in case a crash cut the last line short.
        line = ("\n" + json.dumps([server, model, replies])).encode()
        try:
            if self._descriptor is None:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
                self._descriptor = os.open(self._path, flags, 0o600)
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            raise cannot_write(self._store, error) from None

    def read(self) -> dict[tuple[str, str], dict[str, str]]:
        """Replies as JSON by server and model, the model that answered last at the end."""
        try:
            lines = self._path.read_bytes().splitlines()
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise StoreError(f"Cannot read {self._path}: {error.strerror}.") from None
        found: dict[tuple[str, str], dict[str, str]] = {}
        for line in lines:
            with suppress(ValueError):  # An unfinished line was never acknowledged.
                server, model, replies = json.loads(line)
                held = found[server, model] = found.pop((server, model), {})
                for key, reply in replies.items():
                    held.setdefault(key, json.dumps(reply))
        return found

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
