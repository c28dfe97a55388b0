"""From whatever users have to `Cases`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jevcal.cases.database import connect, fresh_name
from jevcal.cases.fields import COLUMNS, VERDICTS, selector
from jevcal.cases.identity import (
    AMENDED,
    fold_amendments,
    group_repeats,
    number_copies,
    overruled,
)
from jevcal.cases.maps import Map, field_values, load_map
from jevcal.cases.paths import Account, Files, find_files
from jevcal.cases.projection import cases_sql
from jevcal.cases.reading import OnProgress, Reader
from jevcal.cases.records import staged
from jevcal.cases.table import Cases
from jevcal.columns import Coded
from jevcal.errors import InputError
from jevcal.files import PathName
from jevcal.policy.answers import read_answers
from jevcal.policy.loading import PRESETS, load_preset
from jevcal.policy.model import Policy
from jevcal.spelling import find_word
from jevcal.text import counted, printable, quoted, suggestion

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "PathName | Iterable[PathName] | Iterable[Mapping[str, Any]] | pd.DataFrame"
_QUICKEST_CALL_MS = 10


class AboutOrphans(str):
    """A warning of verdicts that found no case. A store may yet hold those cases."""


def load_cases(
    source: Source,
    *,
    map: PathName | Mapping[str, Any] | None = None,
    labels: "Source | None" = None,
    skip_invalid: bool = False,
    on_progress: OnProgress | None = None,
) -> Cases:
    """Read cases from files, folders, globs, `builtin:commands`, a DataFrame or dicts.

    `map` names the fields of another layout: a TOML file, or a dict of the same shape. `labels`
    holds verdicts to join by id, in any form that `source` may take. A record that cannot be read
    raises `InputError`, unless `skip_invalid` is set. `on_progress` is called with the bytes read
    and the bytes in all.

    >>> theirs, verdicts = [{"id": 1, "cmd": "ls"}], [{"id": 1, "label": "allow"}]
    >>> list(load_cases(theirs, map={"fields": {"command": "cmd"}}, labels=verdicts).records())
    [{'id': '1', 'command': 'ls', 'label': 'allow'}]
    """
    reader = Reader(connect(), None if map is None else load_map(map), skip_invalid)
    name, found = _read(reader, source, "cases", on_progress)
    files, commands = found.to_read, reader.commands
    warnings = reader.drop_invalid(skip_invalid) if skip_invalid else []
    reader.refuse_unrecognised(name)
    warnings += reader.drop_invalid(skip_invalid)
    orphans = fold_amendments(reader.connection, reader.table, name, warnings)
    warnings += group_repeats(reader.connection, reader.table, len(files))
    warnings += number_copies(reader.connection, reader.table)

    presets = set(reader.presets)
    cases = Cases(
        reader.connection,
        cases_sql(reader.table),
        name=name,
        files=files,
        preset=presets.pop() if len(presets) == 1 else None,
        warnings=commands.warnings() + warnings,
    )
    cases.skip_invalid, cases.orphans, cases.locate = skip_invalid, orphans, reader.locate
    if files or commands.logs:
        cases.account = Account(
            len(files), dict(commands.logs), found.skipped, commands.found, commands.distinct
        )
    cases.answers_sql = f"SELECT rowid AS position, answers FROM {reader.table}"
    if not len(cases):
        why = ": the agent ran no shell command that its log shows" if commands.logs else ""
        raise InputError("\n".join([f"{name} holds no cases{why}.", *cases.warnings]))
    if reviews := [orphan for orphan in orphans if "review" in orphan]:
        warning = AboutOrphans(
            f"Left out {counted(len(reviews), 'review')} whose decision is not in {name}, such "
            f"as {quoted(reviews[0]['id'])}. Name the earlier log too."
        )
        cases.warnings.append(warning)
    if labels is not None:
        cases = join_labels(cases, labels, reader.map)
    if reader.map:
        cases.warnings += _doubts(cases, reader.map, reader.sample)
    return cases


def _read(
    reader: Reader, source: Any, what: str, on_progress: OnProgress | None = None
) -> tuple[str, Files]:
    of_what = "" if what == "cases" else f" of {what}"
    if hasattr(source, "convert_dtypes") and hasattr(source, "columns"):
        name = f"the DataFrame{of_what}"
        reader.read(replace(staged(name, _frame_rows(source)), tabular=True))
        return name, Files()
    # Bytes, an open file and another library's table are iterable too, but not over records.
    foreign = isinstance(source, bytes) or hasattr(source, "read") or hasattr(source, "columns")
    if foreign or not isinstance(source, str | PathLike | Iterable):
        raise InputError(
            f"Cannot read {what} from {type(source).__name__}. "
            "Give a path, a pandas DataFrame or a list of dicts."
        )
    items: list[Any] = [source] if isinstance(source, str | PathLike | Mapping) else list(source)
    if not (items and all(isinstance(item, str | PathLike) for item in items)):
        reader.read(staged(f"the list{of_what}", items))
        return f"the list{of_what}", Files()

    files = find_files(items)
    reader.read_files(files, on_progress)
    more = f" and {len(items) - 1:,} more" if len(items) > 1 else ""
    return printable(str(items[0])) + more, files


def _frame_rows(frame: "pd.DataFrame") -> Iterable[dict[str, Any]]:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The DataFrame has two columns named {quoted(repeated)}. Rename one.")
    # Whole numbers that a gap turned into floats, such as ids and levels, become whole again.
    cells = frame.convert_dtypes().astype(object).where(frame.notna(), None)
    names = [str(name) for name in frame.columns]
    return (dict(zip(names, row, strict=True)) for row in cells.itertuples(False, None))


def _doubts(cases: Cases, used: Map, sample: list[dict[str, Any]]) -> list[str]:
    """A misspelt path would otherwise pass as a field that no case has, and seconds as 0 ms."""
    known = field_values(sample)
    doubts = [
        f"No record has {quoted(theirs)}, which {used.name} gives for {printable(ours)}. "
        + suggestion(theirs, known)
        for (ours, theirs), keys in zip(used.fields.items(), used.layout.fields, strict=False)
        if theirs not in known and not cases.present(".".join(keys)).any()
    ]
    if ("latency_ms",) in used.layout.fields and not used.layout.latency_in_seconds:
        latencies = cases.numbers("latency_ms")
        if (timed := latencies[latencies > 0]).size and np.median(timed) < _QUICKEST_CALL_MS:
            doubts.append(
                f"Most latencies are under {_QUICKEST_CALL_MS} ms. If they are in seconds, write "
                f"latency_s for latency_ms in {used.name}."
            )
    return doubts


_JOINED = [name for name in VERDICTS if name != "drawn"]


def join_labels(
    cases: Cases, source: Any, used: Map | None, vet: Callable[[str], None] = lambda model: None
) -> Cases:
    """The cases with these verdicts in place of their own. The cases' map reads them too.

    `vet` sees each model that the verdicts name.
    """
    connection = cases.connection
    reader = Reader(
        connection, used and replace(used, layout=replace(used.layout, for_labels=True))
    )
    name, files = _read(reader, source, "labels")
    models = f"SELECT DISTINCT model FROM {reader.table} WHERE model IS NOT NULL ORDER BY model"
    for (model,) in connection.execute(models).fetchall():
        vet(model)
    warnings = reader.drop_invalid(cases.skip_invalid)
    given = f"FROM {reader.table} WHERE coalesce(label, review, truth, must_pass) IS NOT NULL"
    differ = " OR ".join(f"count(DISTINCT lower({each})) > 1" for each in _JOINED)
    for case, first, last in connection.execute(
        f"SELECT id, min(rowid), max(rowid) {given} GROUP BY id HAVING {differ} LIMIT 1"
    ).fetchall():
        raise InputError(
            f"{reader.locate(first)} and {reader.locate(last)} give case {quoted(case)} "
            "different labels. Keep one."
        )
    # How the labelled cases were sampled bears on what they prove, so it comes along.
    beside = ("session", "weight", "probability")
    design = ", ".join(f"'{each}', max({selector(each)[0]})" for each in beside)
    labels, matched = fresh_name("memory.labels"), fresh_name("memory.matched")
    # A copy, `a#2`, takes the verdict on `a` if it is the same case and has none of its own.
    what = 'coalesce({0}.command, {0}.state, {0}."group", {0}.id)'
    connection.execute(
        f"""CREATE TABLE {labels} AS SELECT id, min(rowid) AS line, NULL::VARCHAR AS drawn,
            {", ".join(f"max({each}) AS {each}" for each in _JOINED)},
            nullif(json_merge_patch('{{}}', json_object({design}))::VARCHAR, '{{}}') AS extra
        {given} GROUP BY id;

        CREATE TABLE {matched} AS FROM {labels} UNION ALL
        SELECT l.* REPLACE (copy.id AS id)
        FROM (FROM ({cases.sql}) ANTI JOIN {labels} USING (id) WHERE contains(id, '#')) copy
        JOIN {labels} l ON l.id = regexp_replace(copy.id, '#[0-9]+$', '')
        JOIN ({cases.sql}) c ON c.id = l.id WHERE {what.format("c")} = {what.format("copy")}
            AND (c.context, c.state) IS NOT DISTINCT FROM (copy.context, copy.state)"""
    )
    [(total, unknown, example)] = connection.execute(
        f"""SELECT count(*), count(*) FILTER (c.id IS NULL), min(l.id) FILTER (c.id IS NULL)
        FROM {labels} l LEFT JOIN ({cases.sql}) c USING (id)"""
    ).fetchall()
    if not total:
        raise InputError(
            f"{name} holds no labels. It needs `id`, and `label`, `review` or `truth`: "
            "under these names, or those that --map gives."
        )
    if unknown == total:
        raise InputError(
            f"No id in {name} is a case of {cases.name}: {quoted(example)}, for one, is not. "
            "Labels are joined by `id`. If either side calls it otherwise, say so in a --map."
        )
    if unknown:
        warnings.append(
            f"{name} labels {counted(unknown, 'id')} that {cases.name} does not hold, "
            f"such as {quoted(example)}."
        )
    pairs = f"({cases.sql}) c LEFT JOIN {matched} l ON c.id = l.id"
    columns = {each: f'c."{each}"' for each in COLUMNS} | AMENDED
    selected = ", ".join(f'{value} AS "{each}"' for each, value in columns.items())

    def locate(position: int) -> str:
        query = f"SELECT line FROM {pairs} WHERE position = {position}"
        [(line,)] = connection.execute(query).fetchall()
        labelled = "" if line is None else f", labelled in {reader.locate(line)}"
        return f"{cases.locate(position)}{labelled}"

    joined = cases.derived(f"SELECT position, {selected} FROM {pairs}")
    joined.answers_sql, joined.locate = cases.answers_sql, locate
    joined.warnings += warnings + overruled(connection, pairs, name)
    joined.files += tuple(files.to_read)
    return joined


def fitting_preset(cases: Cases) -> Policy | None:
    """The preset that the format brings, else the one whose every question has answers."""
    if cases.preset:
        return load_preset(cases.preset)
    fitting = (preset for preset in map(load_preset, PRESETS) if _fits(preset, cases))
    return max(fitting, key=lambda preset: len(preset.questions), default=None)


def _fits(preset: Policy, cases: Cases) -> bool:
    if not all(find_word(name, cases.questions) for name in preset.questions):
        return False
    # An id as common as `action` proves little: some answer must be to the preset's question.
    return all(
        read_answers(question, Coded.of(cases.first_answers(name))).valid.any()
        for name, question in preset.questions.items()
    )
