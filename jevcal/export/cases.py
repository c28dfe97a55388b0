"""Cases into a file, in the format that its name asks for."""

import csv
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import duckdb

from jevcal.cases.database import fresh_name, literal, literals, pointer
from jevcal.cases.fields import FIELDS, JSON_COLUMNS, NATIVE_JSON, split_field
from jevcal.cases.paths import suffix_of
from jevcal.cases.sheets import guarded
from jevcal.cases.table import Cases
from jevcal.columns import Coded
from jevcal.errors import InputError
from jevcal.export.sharing import decided_otherwise, masked_cases
from jevcal.files import is_private, open_output, replacing
from jevcal.measure.cautions import check_wording
from jevcal.policy.answers import Answers, read_answers
from jevcal.policy.model import Policy
from jevcal.policy.state import build_questions, build_state
from jevcal.present.notes import say_all
from jevcal.text import counted, listed, printable, quoted

FileFormat = Literal["jsonl", "csv", "parquet", "jevl"]
_FORMATS: dict[str, FileFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
    ".jevl": "jevl",
}


def format_of(path: Path) -> FileFormat:
    """
    >>> format_of(Path("Run.CSV.gz"))
    'csv'
    """
    if suffix_of(path) not in _FORMATS:
        raise InputError(f"{quoted(path)} names no format. End it with one of {listed(_FORMATS)}.")
    if suffix_of(path) == ".parquet" and path.suffix.lower() == ".gz":
        raise InputError(f"Parquet is compressed already. Take .gz off {quoted(path)}.")
    return _FORMATS[suffix_of(path)]


def export_cases(
    cases: Cases, path: Path, policy: Policy | None = None, *, form: FileFormat | None = None
) -> tuple[str, ...]:
    """Mask the cases, and replace `path` whole or not at all. The result is warnings.

    Only `.jevl` needs `policy`.
    """
    form, masked = form or format_of(path), masked_cases(cases)
    warnings: tuple[str, ...] = ()
    if policy and masked is not cases and (others := decided_otherwise(masked, cases, policy)):
        warnings = (
            f"A rule reads what looks like a secret, so {counted(others, 'case')} will be decided "
            "otherwise in the masked file. Make the rule match any value there.",
        )
    # Masking can miss a secret, so a copy of a private log is private all the same.
    with replacing(path, private=any(map(is_private, cases.files))) as scratch:
        if form == "jevl":
            if policy is None:
                raise InputError("A .jevl record holds its questions. Name them with --policy.")
            return warnings + write_jevl(masked, scratch, policy)
        {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet}[form](masked, scratch)
    return warnings


def write_jsonl(cases: Cases, path: Path) -> None:
    with open_output(path) as file:
        file.writelines(line + "\n" for line in cases.lines())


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
    # Without a byte order mark, Excel garbles every accent.
    with open_output(path, "utf-8-sig") as file:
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


_IN_META = ("id", "command", "label")


def write_jevl(cases: Cases, path: Path, policy: Policy) -> tuple[str, ...]:
    """Write the cases with the policy's wording as their request. The result is any warnings."""
    policy.require_wording("a .jevl record cannot hold its questions")
    if not set(cases.questions) & set(policy.questions):
        raise InputError(
            f"A .jevl record holds answers, and {cases.name} has none to the questions of "
            f"{printable(policy.name)}. Get them with `jevcal replay`, or export as .jsonl."
        )
    warnings = say_all(check_wording(cases, policy, cases.inputs(policy)))
    answers = {
        name: _as_the_api_gives(read_answers(question, cases.answers(name)), cases.answers(name))
        for name, question in policy.questions.items()
    }
    with open_output(path) as file:
        for row, case in enumerate(cases.records()):
            given = {name: each[row] for name, each in answers.items() if each[row] is not None}
            try:
                request = build_state(policy, case), build_questions(policy, case)
            except InputError as unfilled:
                raise InputError(f"{cases.where(row)}: {unfilled}.") from None
            record = _record(case, *request, given)
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
    return warnings


def _record(
    case: dict[str, Any], state: Any, questions: Mapping[str, Any], answers: Mapping[str, Any]
) -> dict[str, Any]:
    model = case.pop("model", "")
    request = {"model": model, "questions": questions, "state": state}
    canonical = json.dumps(request, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    theirs = case.pop("meta", None)
    meta = {name: case.pop(name) for name in _IN_META if name in case}
    record = {
        "v": 1,
        "id": "sha256:" + hashlib.sha256(canonical.encode()).hexdigest(),
        "ts": case.pop("time", ""),
        "model": model,
        "request": {"state": state, "questions": questions},
        "answers": answers,
        "meta": (theirs if isinstance(theirs, dict) else {}) | meta,
    }
    if "truth" in case:
        record["label"] = case.pop("truth")  # In this format, a label belongs to a question.
    # jevkit keeps unknown keys, so our other fields travel under their own names.
    return record | {k: v for k, v in case.items() if k not in (*record, "state", "asked")}


def _as_the_api_gives(read: Answers, recorded: Coded[Any]) -> Coded[Any]:
    """Answers with what we let a log leave out. An invalid one stays as it was recorded."""
    question, distinct = read.question, read.distinct

    def full(index: int, answer: Any) -> Any:
        if distinct.problem[index]:
            return answer
        probabilities = distinct.probabilities[index].tolist()
        if question.type == "noul":
            return {"type": "noul", "noul": probabilities[1]}
        parts: dict[str, Any] = {"type": question.type}
        if question.type == "choice":
            parts["choice"] = question.options[distinct.choice[index]]
        for name, numbers in (("score", distinct.score), ("confidence", distinct.confidence)):
            if not math.isnan(numbers[index]):
                parts[name] = float(numbers[index])
        if not math.isnan(probabilities[0]):
            parts["probabilities"] = read.by_option(index)
        return answer | parts

    return Coded([full(*each) for each in enumerate(recorded.values)], recorded.codes)
