"""Labels from a second file, joined by id."""

from pathlib import Path

from jevcal.cases.fields import COLUMNS, VERDICTS
from jevcal.cases.paths import find_files
from jevcal.cases.reading import Reader
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.text import counted, quoted

_JOINED = [name for name in VERDICTS if name != "drawn"]


def join_labels(cases: Cases, path: Path) -> Cases:
    """The cases with the file's verdicts in place of their own."""
    connection, reader = cases.connection, Reader(cases.connection)
    files = find_files([path])
    reader.read_files(files)
    warnings = reader.drop_invalid(cases.skip_invalid)
    given = f"FROM {reader.table} WHERE coalesce(label, review, truth, must_pass) IS NOT NULL"
    differ = " OR ".join(f"count(DISTINCT lower({name})) > 1" for name in _JOINED)
    for case, first, last in connection.execute(
        f"SELECT id, min(rowid), max(rowid) {given} GROUP BY id HAVING {differ} LIMIT 1"
    ).fetchall():
        raise InputError(
            f"{reader.locate(first)} and {reader.locate(last)} give case {quoted(case)} "
            "different labels. Keep one."
        )
    verdicts = ", ".join(f"max({name}) AS {name}" for name in _JOINED)
    labels = f"SELECT id, {verdicts} {given} GROUP BY id"
    [(total, unknown, example)] = connection.execute(
        f"""SELECT count(*), count(*) FILTER (c.id IS NULL), min(l.id) FILTER (c.id IS NULL)
        FROM ({labels}) l LEFT JOIN ({cases.sql}) c USING (id)"""
    ).fetchall()
    if not total:
        raise InputError(f"{path} holds no labels. It needs `id`, and `label` or `review`.")
    if unknown == total:
        raise InputError(
            f"No id in {path} is a case of {cases.name}: {quoted(example)}, for one, is not. "
            "Labels are joined by their `id` column."
        )
    if unknown:
        warnings.append(
            f"{path} labels {counted(unknown, 'id')} that {cases.name} does not hold, "
            f"such as {quoted(example)}."
        )
    columns = {name: f'c."{name}"' for name in COLUMNS}
    columns |= {name: f"coalesce(l.{name}, c.{name})" for name in _JOINED}
    # The old label's source says nothing about the new one.
    columns["label_source"] = (
        "coalesce(l.label_source, CASE WHEN l.label IS NULL THEN c.label_source END)"
    )
    selected = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
    joined = cases.derived(
        f"SELECT position, {selected} FROM ({cases.sql}) c LEFT JOIN ({labels}) l ON c.id = l.id"
    )
    joined.answers_sql = cases.answers_sql
    joined.warnings += warnings
    joined.files += tuple(files)
    return joined
