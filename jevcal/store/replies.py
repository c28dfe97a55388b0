"""Replies that were paid for, by server, served model and request."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from duckdb import DuckDBPyConnection

from jevcal.store.runs import now
from jevcal.store.sameness import TEXTS


def read(
    connection: DuckDBPyConnection, server: str, model: str, keys: Iterable[str]
) -> dict[str, Any]:
    rows = connection.execute(
        "SELECT key, reply FROM store.replies "
        f"WHERE server = ? AND model = ? AND key IN (SELECT {TEXTS})",
        [server, model, json.dumps(list(keys))],
    ).fetchall()
    return {key: json.loads(reply) for key, reply in rows}


def write(
    connection: DuckDBPyConnection, server: str, model: str, replies: Mapping[str, Any]
) -> None:
    texts = [json.dumps(reply) for reply in replies.values()]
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
