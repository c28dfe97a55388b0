"""`--map` files, and a starter map for a file that we do not recognise."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from jevcal.cases.fields import EXTRA_FIELDS, FIELDS, Keys, leaves, spellings, unwrapped
from jevcal.cases.layouts import Layout, own_field, places
from jevcal.errors import InputError
from jevcal.files import read_text
from jevcal.policy.loading import parse_toml
from jevcal.spelling import as_number, folded
from jevcal.text import listed, quoted, suggestion

MAX_MAP_BYTES = 1_000_000
_PARTS = ("rows", "fields", "values")
_ONLY_IN_MAPS = {"latency_s": "latency_ms", "session": "session", "weight": "weight"}
# Our field: patterns for the last key of their path, the likeliest first.
_LIKELY_NAMES = {
    "id": f"id {EXTRA_FIELDS['case_id'].replace('_', '_?')} i|uuid|key|index|(call|request)_?id",
    "command": "command|cmd|comando .*_command input",
    "label": "label expected.*|gold|ground_truth|.*_label verdict",
    "applied": "applied action|decision",
    "model": "model model_.*",
    "time": "time|ts|timestamp|date|created_at",
    "latency_s": "(latency|duration|elapsed)_?s(ecs?|econds)?|seconds",
    "latency_ms": "latency.*|(duration|elapsed)_?ms",
    "usage.input_tokens": "(input|prompt)_?tokens",
}
_ANSWER_PARTS = {
    "choice": "choice predicted|prediction|chosen|answer",
    "confidence": "confidence",
}
_NO_ANSWER = rf"(?i).*(cost|usd|price|threshold|temperature|top_p).*|{spellings('weight')}"
_ROLES = {"allow", "ask", "block"}
_MOST_GUESSES = 60

ValuesByPath = dict[str, list[Any]]  # A dotted path: the values that it takes.


@dataclass(frozen=True)
class Map:
    name: str
    rows: str | None
    fields: Mapping[str, str]
    layout: Layout

    @property
    def columns(self) -> list[str]:
        """What a table's header may hold: a whole path, or its start."""
        paths = [path.split(".") for path in self.fields.values()]
        return [".".join(keys[: end + 1]) for keys in paths for end in range(len(keys))]


def load_map(source: object) -> Map:
    """From a TOML file, or a dict of the same shape."""
    if not isinstance(source, str | PathLike | Mapping):
        raise InputError(f"map must be a path or a dict, not {type(source).__name__}.")
    name = "the map" if isinstance(source, Mapping) else str(Path(source))
    text = "" if isinstance(source, Mapping) else read_text(Path(source), MAX_MAP_BYTES)
    try:
        given = _as_json(source if isinstance(source, Mapping) else parse_toml(text))
        content = {folded(key): value for key, value in given.items()}
        for key in content.keys() - set(_PARTS):
            hint = "Put it under `fields`." if own_field(key) else suggestion(key, _PARTS)
            raise InputError(f"unknown key {quoted(key)}. {hint}")
        if not isinstance(content.get("rows", ""), str):
            raise InputError("rows must be a dotted path, in quotes.")
        fields = {".".join(keys): value for keys, value in leaves(_table(content, "fields"))}
        for ours, theirs in fields.items():
            if not isinstance(theirs, str) or not theirs.strip():
                raise InputError(f"field {quoted(ours)} must be their path or column, in quotes.")
        layout = Layout(
            {_our_field(ours): places(theirs.strip(), ()) for ours, theirs in fields.items()},
            values=dict(_value_tables(_table(content, "values"))),
            is_map=True,
            latency_in_seconds="latency_s" in map(folded, fields),
        )
        if {"latency_s", "latency_ms"} <= set(map(folded, fields)):
            raise InputError("latency_s and latency_ms are one field. Keep one.")
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return Map(name, content.get("rows"), fields, layout)


def _as_json(content: Mapping[Any, Any]) -> Any:
    """Keys such as True and 1 become the text that records are compared with."""

    def plain(value: object) -> object:
        return dict(value) if isinstance(value, Mapping) else str(value)

    try:
        return json.loads(json.dumps(content, default=plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"it must hold text, numbers, lists and dicts ({error}).") from None


def _table(content: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = content.get(key, {})
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table, [{key}].")
    return table


def _our_field(name: str) -> Keys:
    if folded(name) in _ONLY_IN_MAPS:
        return (_ONLY_IN_MAPS[folded(name)],)
    if ours := own_field(name):
        return ours
    hint = suggestion(name, [*FIELDS, *_ONLY_IN_MAPS])
    raise InputError(f"{quoted(name)} is not a field of a case. {hint}")


def _value_tables(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[Keys, Any]]:
    for key, values in table.items():
        if not isinstance(values, dict):
            raise InputError(f"{quoted(key)} must stand in a table such as [values.label].")
        if values and all(isinstance(inner, dict) for inner in values.values()):
            yield from _value_tables(values, f"{prefix}{key}.")
        else:
            yield _our_field(prefix + key), values


def field_values(sample: list[dict[str, Any]]) -> ValuesByPath:
    """Each path that a map could name in these records. A list stands for itself and its head."""
    found: ValuesByPath = {}

    def visit(table: Mapping[str, Any], above: Keys) -> None:
        for keys, value in leaves(table, above):
            value = unwrapped(value)
            if isinstance(value, dict) and len(keys) < 8:
                visit(value, keys)
            elif value is not None:
                found.setdefault(".".join(keys), []).append(value)
                if isinstance(value, list) and value and isinstance(value[0], dict):
                    visit({"0": value[0]} if len(keys) < 8 else {}, keys)

    for record in sample:
        visit(record, ())
    return found


def unrecognised(name: str, sample: list[dict[str, Any]], used: Map | None) -> str:
    import tomlkit

    starter = tomlkit.document()
    lists = _lists_of_records(sample[0]) if len(sample) == 1 else {}
    if lists:
        starter["rows"] = path = max(lists, key=lambda each: _likeness_to_cases(lists[each]))
        sample = lists[path]
    found = field_values(sample)
    starter["fields"] = guesses = _guesses(found)
    unknown = sorted(_words(found.get(guesses.get("label", ""), [])) - _ROLES)[:8]
    through = f" through {used.name}" if used else ""
    return "\n".join(
        [
            f"{name} gives no command, state or answers{through}. Its fields are: "
            f"{listed(found, _MOST_GUESSES)}.",
            "Save this as map.toml, correct its guesses, and pass --map map.toml:",
            "",
            *tomlkit.dumps(starter).strip().split("\n"),
            *(f'# {ours} = ""' for ours in ("command", "label") if ours not in guesses),
            "",
            "[values.label]  # their value = ours",
            *(
                "# " + tomlkit.dumps({word[:60]: ["ask", "block"]}).strip()
                for word in unknown or ["risky"]
            ),
        ]
    )


def _lists_of_records(document: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    lists = {
        path: [each for each in value[:200] if isinstance(each, dict)]
        for path, (value, *_) in field_values([document]).items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    # A list inside the first of several records is only that record's.
    several = tuple(f"{path}.0." for path, records in lists.items() if records[1:])
    return {path: records for path, records in lists.items() if not path.startswith(several)}


def _likeness_to_cases(records: list[dict[str, Any]]) -> tuple[bool, int]:
    return "command" in _guesses(field_values(records)), len(records)


def _words(values: list[Any]) -> set[str]:
    return {folded(value) for value in values if isinstance(value, str)}


def _guesses(found: ValuesByPath) -> dict[str, str]:
    """Our field: their path. No path is used twice."""
    unused, guesses = dict(found), dict[str, str]()

    def below(parent: str) -> list[str]:
        return [path for path in unused if path.rpartition(".")[0] == parent]

    def take(ours: str, path: str) -> None:
        guesses[ours] = path
        for each in [each for each in unused if f"{each}.".startswith(f"{path}.")]:
            del unused[each]

    def take_likely(ours: str, patterns: str, paths: list[str]) -> None:
        for pattern in patterns.split():
            for path in paths:
                # In `expected.verdict`, either key may be the telling one.
                names = path.split(".")[-2 if ours == "label" else -1 :]
                if any(re.fullmatch(pattern, folded(name).replace(" ", "_")) for name in names):
                    return take(ours, path)
        return None

    def answer(path: str) -> str:
        """A free id for the question whose answer is at `path`."""
        keys = [re.sub(r"\W", "_", key) for key in path.split(".") if key] or ["decision"]
        names = ["answers." + "_".join(keys[-n:]) for n in range(1, len(keys) + 1)]
        taken = {".".join(ours.split(".")[:2]) for ours in guesses}
        return next((each for each in names if each not in taken), f"{names[-1]}_{len(guesses)}")

    parents = list(dict.fromkeys(path.rpartition(".")[0] for path in found))[: 10 * _MOST_GUESSES]
    for parent in filter(None, parents):  # Answers as the API gives them.
        if _words(unused.get(f"{parent}.type", [])) & {"noul", "choice", "score"}:
            take(answer(parent), parent)
    options: dict[str, set[str]] = {}
    for parent in filter(None, parents):  # The probabilities of a Choice, and what lies beside.
        above, _, key = parent.rpartition(".")
        if len(shares := below(parent)) > 1 and _is_distribution(key, [found[p] for p in shares]):
            ours = answer(above if key.lower().startswith("prob") else parent)
            options[ours] = {folded(path.rpartition(".")[2]) for path in shares}
            take(f"{ours}.probabilities", parent)
            for part, patterns in _ANSWER_PARTS.items():
                take_likely(f"{ours}.{part}", patterns, below(above))
    actions = [path for path, values in unused.items() if _words(values) & _ROLES]
    take_likely("label", _LIKELY_NAMES["label"], actions)  # A prompt may have a `label` too.
    for ours, patterns in _LIKELY_NAMES.items():
        if ours not in guesses and not (ours == "latency_ms" and "latency_s" in guesses):
            take_likely(ours, patterns, sorted(unused, key=lambda path: path.count(".")))
    for path, values in list(unused.items()):
        whole = all(isinstance(value, int) or value in ("0", "1") for value in values)
        shares_only = all(0 <= as_number(value) <= 1 for value in values if value != "")
        if shares_only and any(values) and not (whole or re.fullmatch(_NO_ANSWER, path)):
            guesses[answer(path)] = path
    # A label that names a question's options, and no action, is that question's truth.
    words = _words(found.get(guesses.get("label", ""), []))
    for ours in options:
        if words and words <= options[ours] and not words <= _ROLES and "label" in guesses:
            guesses[ours.replace("answers", "truth", 1)] = guesses.pop("label")
    return dict(list(guesses.items())[:_MOST_GUESSES])


def _is_distribution(key: str, columns: list[list[Any]]) -> bool:
    sums = [sum(map(as_number, row)) for row in zip(*columns, strict=False)]
    # Options that some records leave out put the rows out of step, so a telling name is enough.
    named = key.lower().startswith("prob") and abs(sums[0] - 1) < 0.05
    return named or all(abs(total - 1) < 0.05 for total in sums)
