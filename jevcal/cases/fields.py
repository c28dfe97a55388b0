"""The one table that every format is read into, and that the store keeps."""

# Column name: DuckDB type, in the order in which a native case is written. NULL is "absent".
# Values stay text until they are used, so that no late record is retyped or dropped.
COLUMNS = {
    "id": "VARCHAR",
    "command": "VARCHAR",
    "context": "VARCHAR",
    "state": "VARCHAR",
    "facts": "VARCHAR",
    "group": "VARCHAR",
    "tags": "VARCHAR",
    "label": "VARCHAR",
    "label_source": "VARCHAR",
    "truth": "VARCHAR",
    "must_pass": "VARCHAR",
    "model": "VARCHAR",
    "asked": "VARCHAR",
    "answers": "MAP(VARCHAR, VARCHAR)",
    "repeats": "VARCHAR",
    "applied": "VARCHAR",
    "rule": "VARCHAR",
    "review": "VARCHAR",
    "drawn": "VARCHAR",
    "time": "VARCHAR",
    "latency_ms": "VARCHAR",
    "usage": "VARCHAR",
    "error": "VARCHAR",
    "extra": "VARCHAR",  # Unknown fields, as one JSON object.
}
FIELDS = tuple(name for name in COLUMNS if name != "extra")
# These hold JSON text. `label` and `tags` hold a word, words joined by "|", or a JSON list.
JSON_COLUMNS = ("context", "state", "facts", "truth", "asked", "repeats", "drawn", "usage", "extra")
# What people say about a case. It may arrive later, and is no part of a default id.
VERDICTS = ("label", "label_source", "truth", "must_pass", "review", "drawn")
COLUMN_LIST = ", ".join(f'"{name}"' for name in COLUMNS)
