"""Records that are about one case: later verdicts on it, copies of it, and answers in many runs."""

import json
import re
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection

from jevcal.cases.database import literal, literals, pointer
from jevcal.cases.fields import FIELDS, NATIVE_JSON, VERDICTS, Keys, leaves, spellings
from jevcal.cases.projection import cases_sql, is_default_id
from jevcal.columns import count_distinct
from jevcal.text import counted, quoted

_CONTENT = [name for name in FIELDS if name not in ("id", "time", *VERDICTS)]
# A line that names a case, and says only what became of it.
_AMENDS = " AND ".join(
    [
        *(f'"{name}" IS NULL' for name in _CONTENT),
        f"NOT {is_default_id('id')}",
        "(extra IS NULL OR json_keys(extra) = ['executed'])",
        f"coalesce(extra, {', '.join(VERDICTS)}) IS NOT NULL",
    ]
)

_NAMELESS = "command IS NULL AND state IS NULL"
_MOST_FIELDS, _MOST_CANDIDATES = 200, 24

# Of a case `c` and a later verdict `l`. A label of no stated source may well be a person's.
_OUTRANKED = """(l.label_source IS NOT DISTINCT FROM 'model'
    AND coalesce(l.label, l.truth) IS NOT NULL AND coalesce(c.label, c.truth) IS NOT NULL
    AND coalesce(c.label_source, 'human') = 'human')"""
_OVERRULED = f"({_OUTRANKED} AND (lower(l.label) <> lower(c.label) OR l.truth <> c.truth))"
AMENDED = {
    **{
        name: f"if({_OUTRANKED}, coalesce(c.{name}, l.{name}), coalesce(l.{name}, c.{name}))"
        for name in VERDICTS
    },
    # The old label's source says nothing about a new label.
    "label_source": f"""CASE WHEN {_OUTRANKED} AND (c.label IS NOT NULL OR l.label IS NULL)
        THEN c.label_source WHEN l.label IS NOT NULL THEN l.label_source
        ELSE coalesce(l.label_source, c.label_source) END""",
    "extra": "if(l.extra IS NULL, c.extra, json_merge_patch(coalesce(c.extra, '{}'), l.extra))",
}


def overruled(connection: DuckDBPyConnection, pairs: str, name: str) -> list[str]:
    """A warning if a model's label yields to a person's in `pairs`, a join of `c` and `l`."""
    [(total, example)] = connection.execute(
        f"SELECT count(DISTINCT c.id), min(c.id) FROM {pairs} WHERE {_OVERRULED}"
    ).fetchall()
    if not total:
        return []
    return [
        f"A model's label in {name} contradicts the label of {counted(total, 'case')}, such as "
        f"{quoted(example)}. A person's label stands, as does one of no stated source."
    ]


def fold_amendments(
    connection: DuckDBPyConnection, table: str, name: str, warnings: list[str]
) -> list[dict[str, Any]]:
    """Move later verdicts into their cases. Those that find no case are removed and returned."""
    amending = f"FROM {table} WHERE {_AMENDS}"
    if not connection.execute(f"SELECT 1 {amending} LIMIT 1").fetchall():
        return []
    if not connection.execute(f"SELECT 1 FROM {table} WHERE NOT ({_AMENDS}) LIMIT 1").fetchall():
        return []  # A file of nothing but verdicts: they are its cases.
    # Each goes to the nearest case of its id before it or, failing that, to the first one.
    connection.execute(
        f"""CREATE OR REPLACE TEMP TABLE amendments AS
        WITH known AS (SELECT id, rowid AS at_row FROM {table} WHERE NOT ({_AMENDS}))
        SELECT a.*, coalesce(known.at_row, earliest.at_row) AS target
        FROM (SELECT rowid AS line, id, {", ".join(VERDICTS)}, extra {amending}) a
        ASOF LEFT JOIN known ON a.id = known.id AND a.line > known.at_row
        LEFT JOIN (SELECT id, min(at_row) AS at_row FROM known GROUP BY id) earliest
            ON a.id = earliest.id"""
    )
    # A model's verdicts go last, so that they meet every person's.
    latest = ", ".join(f"arg_max({each}, line) AS {each}" for each in AMENDED)
    for whose in ("IS DISTINCT FROM 'model'", "= 'model'"):
        later = f"(SELECT target, {latest} FROM amendments WHERE label_source {whose} GROUP BY 1) l"
        warnings += overruled(connection, f"{table} c JOIN {later} ON c.rowid = target", name)
        updates = ", ".join(f"{each} = {value}" for each, value in AMENDED.items())
        connection.execute(f"UPDATE {table} c SET {updates} FROM {later} WHERE c.rowid = target")
    # A label with no case is still a case, which will lack its answers.
    stays = "target IS NULL AND coalesce(label, truth, must_pass) IS NOT NULL"
    orphans = connection.execute(
        f"""SELECT {NATIVE_JSON} FROM ({cases_sql(table)}) WHERE position IN
            (SELECT line FROM amendments WHERE target IS NULL AND NOT ({stays}))
            ORDER BY position"""
    ).fetchall()
    connection.execute(
        f"""DELETE FROM {table} WHERE rowid IN (SELECT line FROM amendments WHERE NOT ({stays}));
        DROP TABLE amendments"""
    )
    return [json.loads(line) for (line,) in orphans]


def group_repeats(connection: DuckDBPyConnection, table: str, files: int) -> list[str]:
    """Group the cases that have no text to know them by, but that an unknown field shows to recur.

    Besides `case_id` and its like, a field names cases if its values recur, nearly always with one
    label, and show two of three signs: most recur equally often, none more often than there are
    files, and there are more values than repeats. A false find only makes the evidence smaller.
    """
    nameless = f"""FROM {table} WHERE {_NAMELESS} AND "group" IS NULL AND extra IS NOT NULL"""
    found = []
    for keys in _candidates(connection, nameless):
        # Cases that share an id of the user's are grouped by it, in `number_copies`.
        [(values, most, usual, recurring, mixed, apart)] = connection.execute(
            f"""SELECT count(*), max(n), median(n), count(*) FILTER (n > 1),
                count(*) FILTER (mixed), bool_or(apart AND n > 1)
            FROM (SELECT {_value_at(keys)} AS value, count(*) AS n,
                    min(id) <> max(id) OR {is_default_id("min(id)")} AS apart,
                    min(lower(label)) <> max(lower(label)) AS mixed
                {nameless} GROUP BY 1 HAVING value <> '')"""
        ).fetchall()
        signs = [usual == most, most <= files, most < values]
        if apart and (_names_cases(keys) or (sum(signs) >= 2 and mixed <= recurring / 10)):
            found.append((_names_cases(keys), usual == most, values, recurring, keys))
    if not found:
        return []
    *_, recurring, keys = max(found)
    connection.execute(
        f"""UPDATE {table} SET "group" = first
        FROM (SELECT {_value_at(keys)} AS value, arg_min(id, rowid) AS first {nameless}
            GROUP BY 1 HAVING value <> '' AND count(*) > 1)
        WHERE value = {_value_at(keys)} AND {_NAMELESS} AND "group" IS NULL"""
    )
    return [
        f"Going by {quoted('.'.join(keys))}, {counted(recurring, 'case')} came up more than once, "
        "and each counts as one. If that field does not name cases, give `command` or `group` "
        "in a --map."
    ]


def _value_at(keys: Keys) -> str:
    return f"(extra ->> {literal(pointer(keys))})"


def _names_cases(keys: Keys) -> bool:
    return bool(re.fullmatch(spellings("case_id"), keys[-1]))


def _candidates(connection: DuckDBPyConnection, nameless: str) -> list[Keys]:
    """The unknown fields that could name a case, the likeliest first."""
    seen: dict[Keys, None] = {}
    for (extra,) in connection.execute(f"SELECT extra {nameless} LIMIT 1000").fetchall():
        for keys, value in leaves(json.loads(extra)):
            # pandas writes whole numbers as 7.0 in a column with a gap.
            is_name = isinstance(value, str) or (type(value) in (int, float) and value % 1 == 0)
            if is_name and not re.fullmatch(spellings("session"), keys[-1]):
                seen[keys] = None
    fields = sorted(seen, key=lambda keys: not _names_cases(keys))[:_MOST_FIELDS]
    if not fields:
        return []
    counts = connection.execute(
        f"""SELECT field, count(DISTINCT hash(value)) AS distinct_values FROM (
            SELECT unnest(range({len(fields)})) AS field,
                unnest(json_extract_string(extra, {literals(map(pointer, fields))})) AS value
            {nameless})
        WHERE value <> '' GROUP BY field HAVING distinct_values < count(*)
        ORDER BY distinct_values DESC, field"""
    ).fetchall()
    varied = [fields[at] for at, values in counts if values > 1 or _names_cases(fields[at])]
    return sorted(varied, key=lambda keys: not _names_cases(keys))[:_MOST_CANDIDATES]


def _describe_answers(connection: DuckDBPyConnection, table: str) -> None:
    """Where one record says what a case is and others of its id only answer it, join them."""
    answering = f"SELECT id FROM {table} WHERE {_NAMELESS} AND coalesce(answers, error) IS NOT NULL"
    shared = (
        f'"{name}" = coalesce(c."{name}", d."{name}")'
        for name in ("command", "context", "state", "facts", "group", "tags")
    )
    verdicts = (f"{name} = coalesce(c.{name}, d.{name})" for name in VERDICTS)
    connection.execute(
        f"""CREATE OR REPLACE TEMP TABLE described AS
        SELECT *, rowid AS at_row, coalesce(answers, error, applied) IS NULL AS only_describes
        FROM {table} WHERE NOT ({_NAMELESS}) AND id IN ({answering})
        QUALIFY count(*) OVER (PARTITION BY id) = 1;

        UPDATE {table} c SET {", ".join(shared)} FROM described d WHERE c.id = d.id;
        UPDATE {table} c SET {", ".join(verdicts)},
            extra = coalesce(json_merge_patch(d.extra, c.extra)::VARCHAR, d.extra)
        FROM described d WHERE c.id = d.id AND only_describes;
        DELETE FROM {table} WHERE rowid IN (SELECT at_row FROM described WHERE only_describes)"""
    )


def number_copies(connection: DuckDBPyConnection, table: str) -> list[str]:
    """Make ids unique by their occurrence number, with a warning if users' own ids repeat."""
    hashes = connection.execute(f"SELECT hash(id) AS h FROM {table}").fetchnumpy()["h"]
    if count_distinct(np.asarray(hashes)) == len(hashes):
        return []
    _describe_answers(connection, table)
    warnings: list[str] = []
    # Again if need be, because "a#2" may be the id of another case.
    while True:
        connection.execute(
            f"""CREATE OR REPLACE TEMP TABLE copies AS
            SELECT rowid AS at_row, id, row_number() OVER (PARTITION BY id ORDER BY rowid) AS n
            FROM {table} QUALIFY n > 1"""
        )
        [(total, given, example)] = connection.execute(
            f"SELECT count(*), count(own), min(own) FROM (SELECT CASE WHEN NOT "
            f"{is_default_id('id')} THEN id END AS own FROM copies)"
        ).fetchall()
        if not total:
            return warnings[:1]
        if given:
            warnings.append(
                f"An earlier case has the same id as {counted(given, 'case')}, such as "
                f"{quoted(example)}. All are kept, with #2, #3 and so on after the id."
            )
        # With nothing else to go by, cases of one id are not independent.
        alone = f"coalesce(c.state, c.command) IS NULL AND NOT {is_default_id('c.id')}"
        connection.execute(
            f"""UPDATE {table} c SET id = c.id || '#' || n,
                "group" = coalesce(c."group", CASE WHEN {alone} THEN c.id END)
            FROM copies WHERE c.rowid = at_row"""
        )
