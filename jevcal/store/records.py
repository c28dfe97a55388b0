"""Reading runs' cases, and putting those of the view `incoming` into a run."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from duckdb import DuckDBPyConnection

from jevcal.cases.database import fresh_name, literal
from jevcal.cases.fields import COLUMN_LIST, COLUMNS, JSON_COLUMNS, VERDICTS
from jevcal.errors import InputError
from jevcal.store.runs import TEXTS, StoredRun, compact
from jevcal.text import quoted

_CONTENT = tuple(name for name in COLUMNS if name != "id" and name not in VERDICTS)
# What was decided, on what and when. A later file may add to these, but not contradict them.
_SETTLED = ("command", "context", "state", "facts", "model", "asked", "answers", "applied", "time")
_MOST_POSITIONS = 10**12
_MERGED_EXTRA = "if(r.extra IS NULL, i.extra, json_merge_patch(r.extra, i.extra))"


def end_to_end(connection: DuckDBPyConnection, runs: Sequence[StoredRun]) -> str:
    """A query for the runs' cases, in the form that `Cases` takes."""
    if len(runs) == 1:
        return f"SELECT position, {COLUMN_LIST} FROM store.records WHERE run_id = {runs[0].id}"
    shared = fresh_name("memory.shared_ids")
    connection.execute(
        f"""CREATE TABLE {shared} AS SELECT id FROM store.records
        WHERE run_id IN {[run.id for run in runs]} GROUP BY id HAVING count(*) > 1"""
    )
    return " UNION ALL ".join(
        f"""SELECT * REPLACE (position + {number * _MOST_POSITIONS} AS position,
            if(id IN (FROM {shared}), {literal(run.dataset + "/")} || id, id) AS id)
        FROM ({end_to_end(connection, [run])})"""
        for number, run in enumerate(runs)
    )


def offer(
    connection: DuckDBPyConnection,
    sql: str,
    orphans: Sequence[Mapping[str, Any]] = (),
    run: StoredRun | None = None,
) -> int:
    """Make the view. Returns how many of `orphans` found their case in `run`.

    A verdict often lands in the file after the one that holds its case. Here it becomes the
    stored case with that verdict, as if both had been read together.
    """
    connection.execute(f"CREATE OR REPLACE TEMP VIEW incoming AS {sql}")
    if run is None:
        return 0
    stored = f"(FROM store.records WHERE run_id = {run.id})"
    bare = " AND ".join(f'"{name}" IS NULL' for name in _CONTENT if name not in ("time", "extra"))
    latest = ", ".join(f"arg_max({name}, position) AS {name}" for name in (*VERDICTS, "extra"))
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE later AS
        SELECT id, {latest} FROM (
            SELECT position, id, {", ".join(VERDICTS)}, extra FROM ({sql}) WHERE {bare}
            UNION ALL
            SELECT position, line ->> 'id', {", ".join(f"line ->> '{name}'" for name in VERDICTS)},
                if(line ->> 'executed' IS NULL, NULL, json_object('executed', line -> 'executed'))
            FROM (SELECT unnest(range(?)) AS position, {TEXTS} AS line)
        ) SEMI JOIN {stored} USING (id) GROUP BY id
        """,
        [len(orphans), json.dumps([json.dumps(orphan) for orphan in orphans])],
    )
    found = {id for (id,) in connection.execute("SELECT id FROM later").fetchall()}
    if found:
        columns = {name: f'r."{name}"' for name in COLUMNS}
        columns |= {name: f"l.{name}" for name in (*VERDICTS, "extra")}
        connection.execute(
            f"""
            CREATE OR REPLACE TEMP VIEW incoming AS
            SELECT position, {COLUMN_LIST} FROM ({sql}) ANTI JOIN later USING (id)
            UNION ALL
            SELECT -1, {", ".join(columns.values())} FROM {stored} r JOIN later l USING (id)
            """
        )
    return sum(orphan["id"] in found for orphan in orphans)


def fill(connection: DuckDBPyConnection, run_id: int) -> int:
    """Write the cases of a new run. Returns how many there are."""
    [(added,)] = connection.execute(
        f"INSERT INTO store.records (run_id, position, {COLUMN_LIST}) "
        f"SELECT {run_id}, position, {COLUMN_LIST} FROM incoming"
    ).fetchall()
    return int(added)


def extend(connection: DuckDBPyConnection, run: StoredRun) -> tuple[int, int]:
    """Add the cases that a run lacks, and update the others. Returns how many of each."""
    content = ", ".join(f'"{name}"' for name in _CONTENT)
    # Joining on a hash keeps the cases themselves out of memory.
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE news AS
        SELECT id, i.position, r.mark IS NULL AS fresh
        FROM (SELECT id, position, hash({content}) AS mark FROM incoming) i
        LEFT JOIN (SELECT id, hash({content}) AS mark FROM store.records WHERE run_id = {run.id}) r
            USING (id)
        WHERE i.mark IS DISTINCT FROM r.mark
        """
    )
    updated = _amend(connection, run)
    [(added,)] = connection.execute(
        f"""
        INSERT INTO store.records (run_id, position, {COLUMN_LIST})
        SELECT {run.id}, place, {COLUMN_LIST} FROM incoming JOIN (
            SELECT position, {run.cases} - 1 + row_number() OVER (ORDER BY position) AS place
            FROM news WHERE fresh
        ) USING (position)
        """
    ).fetchall()
    connection.execute("DROP TABLE news")
    return added, updated


def _amend(connection: DuckDBPyConnection, run: StoredRun) -> int:
    changed = "SEMI JOIN (FROM news WHERE NOT fresh) USING (id)"
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE amended AS
        SELECT id, i.position,
            CASE {" ".join(f"WHEN {_contradicts(name)} THEN '{name}'" for name in _SETTLED)} END
                AS clash,
            list_filter([{", ".join(f"if({_adds(name)}, '{name}', NULL)" for name in _CONTENT)}],
                lambda name: name IS NOT NULL) AS fields
        FROM (FROM incoming {changed}) i
        JOIN (FROM store.records {changed} WHERE run_id = {run.id}) r USING (id)
        """
    )
    [(clashes, case, field, updated, fields)] = connection.execute(
        "SELECT count(clash), arg_min(id, position) FILTER (clash IS NOT NULL), "
        "arg_min(clash, position), count(*) FILTER (len(fields) > 0), "
        "list_distinct(flatten(list(DISTINCT fields))) FROM amended"
    ).fetchall()
    if clashes:
        raise InputError(
            f"{run.source} already holds other cases under {clashes:,} of these ids: "
            f"{quoted(case)}, for one, differs in `{field}`. Nothing was imported. If this is "
            "another log, give it its own --name. If these are the same cases with other answers, "
            "give them their own --run. If the file is a corrected one, use --replace."
        )
    for name in fields or ():
        value = _MERGED_EXTRA if name == "extra" else f'i."{name}"'
        connection.execute(
            f'UPDATE store.records r SET "{name}" = {value} '
            f"FROM incoming i JOIN amended a USING (id) "
            f"WHERE r.run_id = {run.id} AND r.id = i.id AND '{name}' IN a.fields"
        )
    connection.execute("DROP TABLE amended")
    return int(updated)


def _value(row: str, name: str) -> str:
    column = f'{row}."{name}"'
    if name == "answers":
        entries = f"list_transform(map_entries({column}), lambda e: [e.key, {compact('e.value')}])"
        return f"nullif(list_sort({entries}), [])"
    return compact(column) if name in JSON_COLUMNS else column


def _differs(name: str) -> str:
    return f"{_value('i', name)} IS DISTINCT FROM {_value('r', name)}"


def _contradicts(name: str) -> str:
    return f"{_value('r', name)} IS NOT NULL AND {_differs(name)}"


def _adds(name: str) -> str:
    if name == "extra":
        return "i.extra IS NOT NULL AND NOT json_contains(coalesce(r.extra, '{}'), i.extra)"
    if name == "error":  # It goes when the answers arrive.
        return f"{_differs(name)} AND (i.error IS NOT NULL OR {_adds('answers')})"
    return f"{_value('i', name)} IS NOT NULL AND {_differs(name)}"
