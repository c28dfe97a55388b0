"""The one table that every format is read into, and that the store keeps."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from jevcal.cases.database import literal, pointer

Keys = tuple[str, ...]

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
# Fields that stay in `extra` as the user spelt them, since stores and default ids depend on that.
# A key is matched in any letter case, with or without separators between its words.
EXTRA_FIELDS = {
    "session": "(agent_)?session(_id|_key|_uuid)?|(conversation|thread)_id",
    "case_id": "(case|test(_case)?|example|sample|item|fixture|scenario)_(id|name|key)",
    "weight": "((sample|sampling|survey|case|row|design|importance)_)?weights?|ipw",
    "probability": "probability",  # A judge's, that the command is unsafe.
}

TAG_SEPARATORS = r"[,;|\n]"
TAG_EDGES = " []'\""  # What is left of a list that was typed in no strict syntax.

_ANSWER_PART = re.compile(
    r"(.+?)\.(?:(probabilities|legend)(?:\.(.+))?|(type|choice|confidence|score|noul))", re.DOTALL
)


def split_field(dotted: str) -> tuple[str, ...]:
    """A dotted name as keys. Ids of questions, options and facts may hold dots of their own.

    >>> split_field("answers.route.probabilities.gpt-4.1")
    ('answers', 'route', 'probabilities', 'gpt-4.1')
    """
    root, _, rest = dotted.partition(".")
    if root == "answers" and (parts := _ANSWER_PART.fullmatch(rest)):
        return (root, *filter(None, parts.groups()))
    if rest and root in ("answers", "facts", "truth"):
        return root, rest
    return tuple(dotted.split("."))


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def unwrapped(value: Any) -> Any:
    """A list or an object that is held as JSON text, once or twice over. Other values stay."""
    inner = value
    with suppress(ValueError, RecursionError):
        while isinstance(inner, str) and inner.lstrip().startswith(("{", "[", '"')):
            inner = json.loads(inner)
    return inner if isinstance(inner, dict | list) else value


def words(text: str) -> tuple[str, ...] | None:
    """
    >>> words("ask | block"), words('["ask"]'), words("[]")
    (('ask', 'block'), ('ask',), None)
    """
    listed = parsed(text) if text.startswith("[") else None
    items = listed if isinstance(listed, list) else text.split("|")
    found = (str(item).strip() for item in items if item is not None)
    return tuple(dict.fromkeys(filter(None, found))) or None


def tags_in(text: str) -> tuple[str, ...] | None:
    """
    >>> tags_in("injected, web"), tags_in('["git;ci"]'), tags_in("[a, 'b c']")
    (('injected', 'web'), ('git', 'ci'), ('a', 'b c'))
    """
    typed = (part for word in words(text) or () for part in re.split(TAG_SEPARATORS, word))
    return (
        tuple(dict.fromkeys(filter(None, (tag.strip().strip(TAG_EDGES) for tag in typed)))) or None
    )


def selector(field: str) -> tuple[str, Callable[[str], Any]]:
    """The SQL that gives a field as text, and what makes a Python value of that text."""
    root, *inner = split_field(field)
    if field in EXTRA_FIELDS:
        return _in_any_spelling(field), parsed if field in ("weight", "probability") else str
    if root not in FIELDS:
        return _inside("extra", [field], [root, *inner]), parsed
    if root == "answers" and inner:
        answer = f"answers[{literal(inner[0])}]"
        return _inside(f"try({answer}::JSON)", inner[1:]) if inner[1:] else answer, parsed
    if root == "answers":
        return _ANSWERS, parsed
    if inner and root in JSON_COLUMNS:
        return _inside(f'"{root}"', inner), parsed
    if inner:
        return _inside("extra", [field]), parsed
    if root in ("label", "tags"):
        return root, words if root == "label" else tags_in
    return f'"{root}"', parsed if root in (*JSON_COLUMNS, "must_pass", "latency_ms") else str


def _inside(column: str, *paths: list[str]) -> str:
    found = (f"json_extract({column}, {literal(pointer(path))})::VARCHAR" for path in paths)
    return f"nullif(coalesce({', '.join(found)}), 'null')"


def spellings(field: str) -> str:
    """A pattern for the keys that mean one of `EXTRA_FIELDS`."""
    return "(?i: *(" + EXTRA_FIELDS[field].replace("_", "[ _-]?") + ") *)"


def _in_any_spelling(field: str) -> str:
    names = spellings(field)
    keys = f"[k FOR k IN json_keys(extra) IF regexp_full_match(k, '{names}')]"
    # Searching the text first spares most logs a parse.
    return f"""CASE WHEN regexp_matches(extra, '"{names}":') THEN coalesce(
        nullif(extra ->> '/{field}', ''),
        list_filter([extra ->> ('/' || k) FOR k IN {keys}], lambda v: v <> '')[1]) END"""


def _json_or_text(text: str) -> str:
    return f"CASE WHEN json_valid({text}) THEN {text} ELSE to_json({text})::VARCHAR END"


def _word_list(column: str, when: str) -> str:
    return f"""CASE
        WHEN starts_with({column}, '[') AND json_valid({column}) THEN {column}
        WHEN {when} THEN to_json([trim(w) FOR w IN string_split({column}, '|')])::VARCHAR
        ELSE to_json({column})::VARCHAR END"""


_ANSWERS = f"""'{{' || array_to_string([
    to_json(e.key)::VARCHAR || ':' || coalesce({_json_or_text("e.value")}, 'null')
    FOR e IN map_entries(answers)], ',') || '}}'"""
_AS_JSON = {
    **{name: f'to_json("{name}")::VARCHAR' for name in FIELDS},
    **{name: f'"{name}"' for name in (*JSON_COLUMNS, "must_pass")},
    **{name: _json_or_text(f'"{name}"') for name in ("time", "latency_ms")},
    "label": _word_list("label", "contains(label, '|')"),
    "tags": _word_list("tags", "true"),
    "answers": _ANSWERS,
}
# A row of the table as one line of a native log.
NATIVE_JSON = (
    "'{' || concat_ws(',', "
    + ", ".join(f"""'"{name}":' || ({_AS_JSON[name]})""" for name in FIELDS)
    + ", nullif(extra[2:-2], '')) || '}'"
)


def leaves(table: Mapping[str, Any], above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """
    >>> list(leaves({"a": {"b": 1}, "c": []}))
    [(('a', 'b'), 1), (('c',), [])]
    """
    for key, value in table.items():
        if isinstance(value, dict) and value and len(above) < 8:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key), value


def flattened(case: dict[str, Any]) -> dict[str, Any]:
    """A native case as a table's row. A state stays whole, as its layout reaches the model.

    >>> flattened({"answers": {"q": {"noul": 0.1}}, "state": {"a": 1}})
    {'answers.q.noul': 0.1, 'state': {'a': 1}}
    """

    def spread(name: str, value: Any, depth: int) -> dict[str, Any]:
        if not (depth and value and isinstance(value, dict)):
            return {name: value}
        parts = (spread(f"{name}.{key}", inner, depth - 1) for key, inner in value.items())
        return {column: cell for part in parts for column, cell in part.items()}

    depths = {"answers": 3, "facts": 1, "truth": 1, "usage": 1}
    row: dict[str, Any] = {}
    for name, value in case.items():
        if name in ("label", "tags") and isinstance(value, list):
            value = "|".join(map(str, value))
        row |= spread(name, value, depths.get(name, 0))
    return row
