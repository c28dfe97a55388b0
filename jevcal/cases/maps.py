"""`--map` files, and a starter map for a file that we do not recognise."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jevcal.cases.fields import FIELDS
from jevcal.cases.layouts import Keys, Layout, own_field, places
from jevcal.errors import InputError
from jevcal.files import read_text
from jevcal.policy.loading import parse_toml
from jevcal.spelling import as_number, folded
from jevcal.text import listed, printable, quoted, suggestion

MAX_MAP_BYTES = 1_000_000
_PARTS = ("rows", "fields", "values")
_LIKELY_NAMES = {
    "id": "id|i|uuid|key|index|.*_id",
    "command": "command|cmd|comando|input|.*_command",
    "label": "label|verdict|expected.*|gold|ground_truth|.*_label",
    "applied": "applied|action|decision",
    "model": "model|model_.*",
    "time": "time|ts|timestamp|date|created_at",
    "latency_ms": "latency.*|duration_?ms",
}


@dataclass(frozen=True)
class Map:
    name: str
    rows: str | None
    fields: Mapping[str, str]
    layout: Layout

    @property
    def columns(self) -> list[str]:
        return list(self.fields.values())


def load_map(path: Path) -> Map:
    text = read_text(path, MAX_MAP_BYTES)
    try:
        content = {folded(key): value for key, value in parse_toml(text).items()}
        for key in content.keys() - set(_PARTS):
            raise InputError(f"unknown key {quoted(key)}. {suggestion(key, _PARTS)}")
        if not isinstance(content.get("rows", ""), str):
            raise InputError("rows must be a dotted path, in quotes.")
        fields = dict(_leaves(_table(content, "fields")))
        for ours, theirs in fields.items():
            if not isinstance(theirs, str) or not theirs.strip():
                raise InputError(f"field {quoted(ours)} must be their path or column, in quotes.")
        layout = Layout(
            {_our_field(ours): places(theirs.strip(), ()) for ours, theirs in fields.items()},
            values=dict(_value_tables(_table(content, "values"))),
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Map(str(path), content.get("rows"), fields, layout)


def _table(content: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = content.get(key, {})
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table, [{key}].")
    return table


def _our_field(name: str) -> Keys:
    if ours := own_field(name):
        return ours
    raise InputError(f"{quoted(name)} is not a field of a case. {suggestion(name, FIELDS)}")


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value and prefix.count(".") < 8:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _value_tables(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[Keys, Any]]:
    for key, values in table.items():
        if not isinstance(values, dict):
            raise InputError(f"{quoted(key)} must stand in a table such as [values.label].")
        if values and all(isinstance(inner, dict) for inner in values.values()):
            yield from _value_tables(values, f"{prefix}{key}.")
        else:
            yield _our_field(prefix + key), json.loads(json.dumps(values, default=str))


def field_names(sample: list[dict[str, Any]]) -> dict[str, Any]:
    """Each dotted path in the records, with a value that it takes."""
    leaves = (leaf for record in reversed(sample) for leaf in _leaves(record))
    return {path: value for path, value in leaves if value is not None}


def unrecognised(name: str, sample: list[dict[str, Any]], used: Map | None) -> str:
    found, rows = field_names(sample), []
    lists = {k: v for k, v in found.items() if v and isinstance(v, list) and isinstance(v[0], dict)}
    if len(sample) == 1 and lists:
        path = max(lists, key=lambda each: len(lists[each]))
        found = field_names([each for each in lists[path][:200] if isinstance(each, dict)])
        rows = [f"rows = {json.dumps(path)}", ""]
    through = f" through {used.name}" if used else ""
    return "\n".join(
        [
            f"{name} gives no command, state or answers{through}. Its fields are: "
            f"{listed(found, 60)}.",
            "Save this as map.toml, correct its guesses, and pass --map map.toml:",
            "",
            *map(printable, [*rows, "[fields]", *_guesses(found)]),
            "",
            "[values.label]  # their value = ours",
            '# risky = ["ask", "block"]',
        ]
    )


def _guesses(found: Mapping[str, Any]) -> Iterator[str]:
    unused = dict(found)
    for ours, pattern in _LIKELY_NAMES.items():
        alike = [path for path in unused if re.fullmatch(pattern, folded(path.split(".")[-1]))]
        if alike:
            del unused[alike[0]]
            yield f"{ours} = {json.dumps(alike[0], ensure_ascii=False)}"
        elif ours in ("command", "label"):
            yield f'# {ours} = ""'
    for path, value in list(unused.items())[:60]:
        if 0 <= as_number(value) <= 1 and not isinstance(value, int):
            ours = json.dumps("answers." + re.sub(r"\W", "_", path.split(".")[-1]))
            yield f"{ours} = {json.dumps(path, ensure_ascii=False)}"
