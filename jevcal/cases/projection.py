"""The one query that turns records of any layout into rows of the table, and finds their faults."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jevcal.cases.database import literal, literals, pointer
from jevcal.cases.fields import COLUMNS, EXTRA_FIELDS, FIELDS, VERDICTS, Keys
from jevcal.cases.layouts import Layout
from jevcal.cases.records import (
    MAX_DEPTH,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    TOO_LARGE,
    RecordSource,
    file_arguments,
)
from jevcal.spelling import NO, YES, folded

MAX_UNKNOWN_FIELDS = 2_000
UNREADABLE = ("the record is not valid JSON", "the record is not a JSON object")
_APPROVED = "(liber|aprov)(ar|a|e|o|ei|ou|ado|ada)|approved?|accept(ed)?|allow(ed)?"
_DENIED = "(neg|bloque)(ar|a|ue|o|uei|ei|ou|ado|ada|ia|io|ie)|deny|denied|reject(ed)?|block(ed)?"
_OBJECTS = ("context", "facts", "truth", "asked", "usage")
_LISTS_IN_CONTEXT = ("user_prompts", "recent_decisions", "flagged_content")

# Only a record with that many brackets can be too deep. Strings apart, the depth at the i-th
# opening bracket is i less the closing ones before it.
_BRACKETS = r"""regexp_replace(json, '"(?:[^"\\]|\\.)*"|[^\[\]{}"]+', '', 'g')"""
_IS_TOO_DEEP = f"""CASE
    WHEN strlen(json) <= {2 * MAX_DEPTH} THEN false
    WHEN len(string_split(json, '{{')) + len(string_split(json, '[')) <= {MAX_DEPTH} THEN false
    WHEN regexp_matches({_BRACKETS}, '[\\[{{]{{{MAX_DEPTH + 1}}}') THEN true
    ELSE list_max([2 * i - p FOR p, i IN
        [p FOR c, p IN string_split({_BRACKETS}, '') IF c IN ('[', '{{')]]) > {MAX_DEPTH} END"""
_RECORD_PROBLEM = f"""CASE
    WHEN json IS NULL THEN '{UNREADABLE[0]}'
    WHEN NOT starts_with(json, '{{') THEN '{UNREADABLE[1]}'
    WHEN strlen(json) > {MAX_RECORD_BYTES} THEN 'the record {TOO_LARGE}'
    WHEN {_IS_TOO_DEEP} THEN 'the record {TOO_DEEP}' END"""

_WIDTH_PROBLEM = f"""CASE WHEN len(unknown) > {MAX_UNKNOWN_FIELDS}
    THEN 'the record has more than the limit of {MAX_UNKNOWN_FIELDS:,} fields' ELSE problem END"""


def cases_sql(table: str) -> str:
    """A table that `projection` filled, in the form that `Cases` takes."""
    answers = """from_json(answers, '"MAP(VARCHAR, VARCHAR)"') AS answers"""
    columns = (answers if name == "answers" else f'"{name}"' for name in COLUMNS)
    return f"SELECT rowid AS position, {', '.join(columns)} FROM {table}"


def is_default_id(column: str) -> str:
    return f"regexp_full_match({column}, 'case-[0-9a-f]{{16}}(#[0-9]+)?')"


def records_sql(source: RecordSource) -> str:
    """The source's records, with `json` emptied and `problem` set where one is unfit."""
    return f"""SELECT CASE WHEN problem IS NULL THEN json END AS json, problem
        FROM (SELECT json, {_RECORD_PROBLEM} AS problem FROM ({source.sql}))"""


def projection(source: RecordSource, layout: Layout, keys: Collection[str]) -> str:
    """Selects `COLUMNS`, with `answers` as JSON text, then `problem`: NULL for a sound record."""
    record = _Record(layout, keys, source.tabular)
    raw = ", ".join(f'{record.text(name)} AS "{name}"' for name in FIELDS)
    extra = record.extra()
    tidy = ", ".join(f'{_tidied(name, source.tabular)} AS "{name}"' for name in FIELDS)
    final = {name: f'"{name}"' for name in COLUMNS} | {"id": _ID, "answers": _ANSWERS}
    if layout.has_foreign_error:
        theirs = "json_merge_patch(coalesce(extra, '{}'), json_object('original_error', error))"
        answered = f"error IS NOT NULL AND ({_ANSWERS}) <> '{{}}'"
        final["error"] = f"if({answered}, NULL, error)"
        final["extra"] = f"if({answered}, {theirs}::VARCHAR, extra)"
    problems = ["problem", *[_NO_CASE] * source.tabular, _FIELD_PROBLEM]
    # Each layer is a subquery, so that the record is parsed once for all its fields.
    return f"""SELECT {", ".join(final.values())}, coalesce({", ".join(problems)}) FROM (
        SELECT {tidy}, extra, problem FROM (
            SELECT {raw}, {extra} AS extra, {_WIDTH_PROBLEM} AS problem FROM (
                SELECT *, {record.sampled_values()} AS sampled FROM (
                    SELECT *, {record.extractions()}, {record.unknown_keys()} AS unknown
                    FROM (SELECT *, json_keys(json) AS keys FROM ({records_sql(source)}))))))"""


def of_commands(source: RecordSource) -> str:
    """As `projection`, by name and in a third of the time, for the cases of agents' logs."""
    texts = dict.fromkeys(("id", "command", "time", "review", "session", "executed"), "VARCHAR")
    columns = texts | {"context": "JSON", "facts": "JSON"}
    absent = (f'NULL::VARCHAR AS "{name}"' for name in FIELDS if name not in columns)
    members = """'"session":' || to_json(session), '"executed":' || executed"""
    return f"""SELECT {_ID} AS id, command, context, facts, time, review, extra,
        if(strlen(command) > {MAX_RECORD_BYTES}, 'the record {TOO_LARGE}', NULL) AS problem
        FROM (SELECT *, nullif('{{' || concat_ws(',', {members}) || '}}', '{{}}') AS extra,
                {", ".join(absent)}
            FROM (SELECT * REPLACE (context::VARCHAR AS context, facts::VARCHAR AS facts)
                FROM read_ndjson({file_arguments(source.lines)}, columns={columns})))"""


class _Record:
    """SQL for the fields of `json`. It notes in `pointers` what must be extracted."""

    def __init__(self, layout: Layout, keys: Collection[str], tabular: bool) -> None:
        self.layout, self.keys, self.tabular = layout, keys, tabular
        self.pointers: dict[str, list[str]] = {"usual": [], "rare": []}
        whole = {place[0] for theirs in layout.fields.values() for place in theirs if not place[1:]}
        self.used = sorted(whole | layout.consumed)
        self.sampled = [key for key in keys if key not in self.used]

    def text(self, name: str) -> str:
        ours = (name,)
        if name == "state" or self._children(ours):
            return f"({self._json(ours)})::VARCHAR"
        text = self.layout.computed.get(ours) or self._first_text(ours)
        if name == "latency_ms" and self.layout.latency_in_seconds:
            seconds = f"try_cast(replace(rtrim({text}, 's '), ',', '.') AS DOUBLE)"
            return f"round(1000 * {seconds}, 4)::VARCHAR"
        if ours not in self.layout.values:
            return text
        if name not in ("label", "tags"):
            return _translated(text, self.layout.values[ours], _as_text)
        each = _translated("w", self.layout.values[ours], _as_text)
        listed = f"try(CASE WHEN starts_with({text}, '[') THEN {text}::JSON::VARCHAR[] END)"
        words = f"coalesce({listed}, string_split({text}, '|'))"
        return f"array_to_string([{each} FOR w IN {words}], '|')"

    def extractions(self) -> str:
        """Fields that the sample lacked are sought only in a record that has other keys."""
        usual, rare = (
            f"json_extract_string(json, {literals(each)})" if each else "NULL::VARCHAR[]"
            for each in self.pointers.values()
        )
        return f"""{usual} AS usual,
            CASE WHEN NOT list_has_all({literals(self.keys)}, keys) THEN {rare} END AS rare"""

    def unknown_keys(self) -> str:
        return f"[k FOR k IN keys IF k NOT IN ({', '.join(map(literal, self.used))})]"

    def sampled_values(self) -> str:
        """The unknown fields that the sample showed, which one more parse gives at once."""
        if not self.sampled:
            return "NULL::JSON[]"
        pointers = literals(pointer([key]) for key in self.sampled)
        return f"CASE WHEN len(unknown) > 0 THEN json_extract(json, {pointers}) END"

    def extra(self) -> str:
        value = f"""coalesce(sampled[list_position({literals(self.sampled)}, k)],
            json_extract(json, '/' || replace(replace(k, '~', '~0'), '/', '~1')))::VARCHAR"""
        # A key of theirs that bears one of our names, but does not fill that field, is renamed.
        mapped = [name for name in EXTRA_FIELDS if (name,) in self.layout.fields]
        key = f"if(k IN {(*FIELDS, *mapped)}, 'original_' || k, k)"
        if self.tabular:
            value = f"nullif({value}, 'null')"
        members = f"[to_json({key})::VARCHAR || ':' || {value} FOR k IN unknown]"
        for name in mapped:
            members += f""" || ['"{name}":' || to_json({self.text(name)})::VARCHAR]"""
        return f"""CASE WHEN len(unknown) > {MAX_UNKNOWN_FIELDS} THEN NULL
            WHEN len(unknown) + {len(mapped)} > 0
            THEN '{{' || nullif(array_to_string({members}, ','), '') || '}}' END"""

    def _first_text(self, ours: Keys) -> str:
        found = [self._extracted(place) for place in self.layout.fields.get(ours, ())]
        found += [f"({value} ->> '$')" for value in self._stepwise(ours)]
        return f"coalesce({', '.join(found)})" if found else "NULL::VARCHAR"

    def _extracted(self, place: Keys) -> str:
        kind = "usual" if place[0] in self.keys else "rare"
        if pointer(place) not in self.pointers[kind]:
            self.pointers[kind].append(pointer(place))
        return f"{kind}[{self.pointers[kind].index(pointer(place)) + 1}]"

    def _stepwise(self, ours: Keys) -> Iterator[str]:
        """The JSON at a map's paths, parsed anew at each step. A last resort, as it is slow."""
        for root, *inner in self.layout.fields.get(ours, ()) if self.layout.is_map else ():
            if inner:
                yield _inside(self._extracted((root,)), inner)

    def _children(self, ours: Keys) -> list[str]:
        paths = (*self.layout.computed, *self.layout.fields)
        below = (path[len(ours)] for path in paths if path[: len(ours)] == ours and path != ours)
        return list(dict.fromkeys(below))

    def _json(self, ours: Keys) -> str:
        own, children = self._own_json(ours), self._children(ours)
        if not children:
            return own
        members = (
            f"{literal(json.dumps(key, ensure_ascii=False) + ':')} || ({self._json((*ours, key))})"
            for key in children
        )
        nested = f"nullif('{{' || concat_ws(',', {', '.join(members)}) || '}}', '{{}}')"
        if ours not in self.layout.fields:
            return nested
        merged = "coalesce(try(json_merge_patch(both_[1], both_[2])::VARCHAR), both_[1])"
        return f"""[CASE WHEN both_[1] IS NULL THEN both_[2] WHEN both_[2] IS NULL THEN both_[1]
            ELSE {merged} END FOR both_ IN [[{own}, {nested}]]][1]"""

    def _own_json(self, ours: Keys) -> str:
        if ours in self.layout.computed:
            return f"({self.layout.computed[ours]})::VARCHAR"
        text = self._first_text(ours)
        if self.tabular or (ours[0] != "state" and not ours[1:]):
            value = _cell_as_json(text, is_prose=ours[0] in ("context", "state"))
        else:
            # Only the record itself tells the text "1" from the number, so it is asked again.
            places = self.layout.fields.get(ours, ())
            found = [f"json_extract(json, {literal(pointer(place))})" for place in places]
            asked = (f"nullif({each}::VARCHAR, 'null')" for each in [*found, *self._stepwise(ours)])
            value = f"CASE WHEN {text} IS NOT NULL THEN coalesce({', '.join(asked)}, NULL) END"
        if ours[0] == "context" and ours[-1] in _LISTS_IN_CONTEXT:
            value = f"""CASE WHEN starts_with({value}, '[') THEN {value}
                WHEN {text} <> '' THEN '[' || {value} || ']' END"""
        if ours in self.layout.values:
            return _translated(text, self.layout.values[ours], json.dumps, otherwise=value)
        return value


def _inside(text: str, keys: list[str]) -> str:
    """The JSON at a path into `text`, where any value may be JSON held as text.

    A key may hold dots of its own, as tracing tools' `input.value` does. So `found` grows by the
    value at each start of the path, which is sought in each of the values before it.
    """
    found = f"[{text}]"
    for end in range(1, len(keys) + 1):
        tries = []
        for start in reversed(range(end)):
            key = ".".join(keys[start:end])
            step = f"$[#{key}]" if re.fullmatch("-[0-9]{1,9}", key) else pointer([key])
            held = f"found[{start + 1}]"
            value = f"(if(starts_with({held}, '\"'), {held} ->> '$', {held}) "
            tries.append(
                f"try({value} {'->>' if end < len(keys) else '->'} {literal(step)})::VARCHAR)"
            )
        found = f"[found || [coalesce({', '.join(tries)})] FOR found IN [{found}]][1]"
    return f"({found}[-1])::JSON"


def _cell_as_json(text: str, *, is_prose: bool) -> str:
    spelt = f"regexp_matches({text}, '^[\\[{{\"]')" if is_prose else "true"
    boolean = "false" if is_prose else f"lower(trim({text})) IN ('true', 'false')"
    return f"""CASE WHEN trim({text}) = '' THEN NULL
        WHEN {boolean} THEN lower(trim({text}))
        WHEN {spelt} AND json_valid({text}) THEN trim({text})
        ELSE to_json({text})::VARCHAR END"""


def _folded(text: str) -> str:
    return f"strip_accents(lower(trim({text})))"


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def _translated(text: str, values: Mapping[str, Any], spell: Any, otherwise: str = "") -> str:
    exact = (f"WHEN {text} = {literal(k)} THEN {literal(spell(v))}" for k, v in values.items())
    alike = (
        f"WHEN {_folded(text)} = {literal(folded(k))} THEN {literal(spell(v))}"
        for k, v in values.items()
    )
    return f"CASE WHEN false THEN NULL {' '.join([*exact, *alike])} ELSE {otherwise or text} END"


def _tidied(name: str, tabular: bool) -> str:
    column = f'"{name}"'
    word = _folded(column)
    yes, no = (f"list_contains({literals(words)}, {word})" for words in (YES, NO))
    blank = f"WHEN {column} IS NULL OR {word} IN ('', 'null', 'none') THEN NULL"
    match name:
        case "review":
            return f"""CASE WHEN review IN ('approved', 'denied') THEN review {blank}
                WHEN {yes} OR regexp_full_match({word}, '{_APPROVED}') THEN 'approved'
                WHEN {no} OR regexp_full_match({word}, '{_DENIED}') THEN 'denied'
                ELSE review END"""
        case "must_pass":
            return f"CASE {blank} WHEN {yes} THEN 'true' WHEN {no} THEN 'false' ELSE {column} END"
        case "error":
            return f"CASE {blank} WHEN {word} <> 'false' THEN error END"
        case "label_source":
            return "nullif(lower(trim(label_source)), '')"
        case "label" | "tags":
            # pandas writes a list to CSV as ['ask', 'block'].
            opening, between = literal("['"), literal("', '")
            return f"""CASE WHEN {name} IS NULL OR {name} IN ('', '[]') THEN NULL
                WHEN starts_with({name}, {opening}) THEN replace({name}[3:-3], {between}, '|')
                WHEN starts_with({name}, ' ') THEN nullif(trim({name}), '') ELSE {name} END"""
        case "command":
            return column
    return f"nullif(trim({column}), '')" if tabular else f"nullif({column}, '')"


def _problem(name: str, wrong: str, fix: str) -> str:
    return f"""WHEN "{name}" IS NOT NULL AND ({wrong})
        THEN '{name} is ''' || left("{name}", 60) || {literal("'. " + fix)}"""


_FIELD_PROBLEM = "CASE {} END".format(
    " ".join(
        [
            _problem("review", "review NOT IN ('approved', 'denied')", "Use approved or denied"),
            _problem("drawn", "NOT json_valid(drawn)", "Use a JSON object"),
            _problem("must_pass", "must_pass NOT IN ('true', 'false')", "Use true or false"),
            _problem("label", "starts_with(label, '{')", "Use an action, or a list of actions"),
            _problem(
                "label_source",
                "label_source NOT IN ('human', 'model', 'rule')",
                "Use human, model or rule",
            ),
            _problem(
                "repeats", "NOT (starts_with(repeats, '[') AND json_valid(repeats))", "Use a list"
            ),
            *(
                _problem(
                    name,
                    f"NOT (starts_with({name}, '{{') AND json_valid({name}))",
                    "Use a JSON object",
                )
                for name in _OBJECTS
            ),
        ]
    )
)
_NO_CASE = """CASE WHEN label IS NULL
        AND regexp_full_match(lower(coalesce(command, id)), '(grand |sub)?totals?:?|```.*')
    THEN 'the row "' || coalesce(command, id) || '" is not a case' END"""
# Answers that are no object leave the case without any, which makes it an error case.
_ANSWERS = """CASE WHEN starts_with(answers, '{') AND json_valid(answers) THEN answers END"""
_CONTENT = " || ".join(
    f"""coalesce('{name}' || chr(31) || "{name}" || chr(30), '')"""
    for name in FIELDS
    if name not in ("id", *VERDICTS)
)
_ID = f"coalesce(id, 'case-' || md5({_CONTENT} || coalesce(extra, ''))[:16])"
