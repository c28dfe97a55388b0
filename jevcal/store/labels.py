"""Labels belong to a dataset: every run shows the current ones, and `history` keeps each change."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from jevcal.cases.fields import VERDICTS
from jevcal.store.runs import IN_DATASET, TEXTS, StoredRun, is_about, now, plain, stamp, subject

# How a change arrived, when it came with the cases. Anything else was given in review.
FROM_FILE = "file"
_TRACKED = ("label", "review", "truth", "must_pass")
_LABELLED = f"FROM store.records WHERE {IN_DATASET} AND coalesce(label, review) IS NOT NULL"
_GIVEN = f"""
    FROM (
        SELECT DISTINCT ON (id, subject) id, subject, field, value, source, via FROM store.history
        WHERE dataset = $dataset AND field = 'label' ORDER BY step DESC
    ) WHERE via != '{FROM_FILE}'
"""
# Review gives each question's truth by itself, as the field `truth.<question>`.
_GIVEN_TRUTHS = """
    SELECT DISTINCT ON (id, subject, field) id, subject, field, value, source, via
    FROM store.history WHERE dataset = $dataset AND starts_with(field, 'truth.') ORDER BY step DESC
"""
_PATCHED = "nullif(json_merge_patch(coalesce(truth, '{}'), patch)::VARCHAR, '{}')"
# Of the rows `new` and `old`. A label of no stated source may well be a person's, though a file
# may go on to say that the very same label was a model's.
_OUTRANKED = f"""coalesce(
    new.label_source = 'model' AND coalesce(old.label, old.truth) IS NOT NULL AND (
        old.label_source = 'human'
        OR old.label_source IS NULL AND {plain("new.label")} IS DISTINCT FROM {plain("old.label")}
    ), false)"""


class Judgement(NamedTuple):
    """What one labeller said of one case."""

    label: str | None = None
    truth: Mapping[str, Any] = {}  # By question.
    source: str | None = None  # Where it differs from that of the other cases.


@dataclass(frozen=True)
class LabelChange:
    time: str
    id: str
    field: str
    value: str
    source: str | None
    previous: str | None
    previous_source: str | None
    via: str
    author: str | None


def give(
    connection: DuckDBPyConnection,
    run: StoredRun,
    judgements: Mapping[str, str | Judgement],
    *,
    source: str,
    via: str,
    author: str | None,
) -> int:
    """Label cases by id, and return the step of history. Confirming a label is a step too."""
    changes = []
    for id, given in judgements.items():
        label, truth, own_source = Judgement(given) if isinstance(given, str) else given
        values = {"label": label} | {f"truth.{name}": json.dumps(truth[name]) for name in truth}
        changes += [(id, name, new, own_source or source) for name, new in values.items() if new]
    step = _next_step(connection)
    question = "'/' || replace(replace(field[7:], '~', '~0'), '/', '~1')"
    connection.execute(
        f"""
        INSERT INTO store.history
        SELECT ?, ?, ?, id, {subject("r")}, field, new, source,
            if(field = 'label', label, json_extract(truth, {question})::VARCHAR), label_source, ?, ?
        FROM store.records r
        JOIN (SELECT {TEXTS} AS id, {TEXTS} AS field, {TEXTS} AS new, {TEXTS} AS source) USING (id)
        WHERE run_id = ?
        """,
        [
            *(step, now(), run.dataset, via, author),
            *(json.dumps([change[part] for change in changes]) for part in range(4)),
            run.id,
        ],
    )
    _apply(connection, run.dataset, f"FROM store.history WHERE step = {step}")
    return step


def take_back(connection: DuckDBPyConnection, dataset: str, step: int) -> None:
    """Undo a slip of the finger, unless the case has been labelled again since."""
    _apply(
        connection,
        dataset,
        f"""
        SELECT id, subject, field, previous AS value, previous_source AS source FROM store.history
        WHERE dataset = $dataset
        QUALIFY step = {step} AND step = max(step) OVER (PARTITION BY id, subject, field)
        """,
    )
    connection.execute("DELETE FROM store.history WHERE step = ?", [step])


def settle(connection: DuckDBPyConnection, dataset: str, files: str | None) -> tuple[int, int]:
    """Work out the verdicts of the `incoming` cases that the dataset holds already.

    A file's verdict replaces an earlier file's, an absent one erases nothing, and what was given
    in review stays. But a person's label always outranks a model's. Returns how many cases
    changed, and how many new labels gave way.
    """
    verdicts = ", ".join(VERDICTS)
    person_over_model = "given.source = 'model' AND new.label_source IS NOT DISTINCT FROM 'human'"
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE differing AS
        WITH ids AS (
            SELECT id
            FROM (SELECT id, hash({verdicts}) AS mark FROM incoming) i
            JOIN (SELECT id, hash({verdicts}) AS mark FROM store.records WHERE {IN_DATASET}) r
                USING (id)
            WHERE i.mark != r.mark
        ), new AS (
            SELECT i.* REPLACE (if(patch IS NULL, truth, {_PATCHED}) AS truth)
            FROM (
                SELECT id, {subject("i")} AS subject, {verdicts}
                FROM incoming i SEMI JOIN ids USING (id)
            ) i
            LEFT JOIN ({_patches(_GIVEN_TRUTHS)}) p
                ON (i.id, i.subject) = (p.id, p.subject) AND truth IS NOT NULL
        ), old AS (
            SELECT DISTINCT ON (id, subject) id, {subject("r")} AS subject, {verdicts}
            FROM store.records r SEMI JOIN ids USING (id) WHERE {IN_DATASET}
        )
        SELECT id, subject, new AS offered, old AS held, {_OUTRANKED} AS outranked,
            given.id IS NOT NULL AND NOT ({person_over_model}) AS in_review,
            {", ".join(f"{_is_news(field)} AS new_{field}" for field in _TRACKED)}
        FROM new JOIN old USING (id, subject) LEFT JOIN ({_GIVEN}) given USING (id, subject)
        """,
        {"dataset": dataset},
    )
    [(overruled,)] = connection.execute(
        f"""
        SELECT count(*) FROM differing d
        WHERE (in_review OR outranked) AND new_label AND NOT EXISTS (
            FROM store.history h WHERE (h.dataset, h.id, h.field) = (?, d.id, 'label')
            AND {plain("d.offered.label")} IN ({plain("h.previous")}, {plain("h.value")})
        )
        """,
        [dataset],
    ).fetchall()
    connection.execute(
        "UPDATE differing SET new_label = false, new_truth = new_truth AND NOT outranked "
        "WHERE in_review OR outranked"
    )
    step = _next_step(connection)
    for field in _TRACKED:
        sources = (
            ["NULL"] * 2 if field != "label" else ["offered.label_source", "held.label_source"]
        )
        connection.execute(
            f"INSERT INTO store.history SELECT ?, ?, ?, id, subject, ?, offered.{field}, "
            f"{sources[0]}, held.{field}, {sources[1]}, ?, ? FROM differing WHERE new_{field}",
            [step, now(), dataset, field, FROM_FILE, files],
        )
    [(changed,)] = connection.execute(
        "SELECT count(DISTINCT id) FROM store.history WHERE step = ?", [step]
    ).fetchall()
    return changed, overruled


def spread(connection: DuckDBPyConnection, dataset: str) -> None:
    """Write what `settle` worked out into every run, the newly added rows included."""
    settled = {field: f"if(new_{field}, offered.{field}, held.{field})" for field in _TRACKED} | {
        "label_source": "if(new_label, offered.label_source, held.label_source)",
        "drawn": "coalesce(held.drawn, offered.drawn)",
    }
    connection.execute(
        f"""
        UPDATE store.records r SET {", ".join(f"{f} = {value}" for f, value in settled.items())}
        FROM differing d
        WHERE {IN_DATASET} AND r.id = d.id
            AND ({" OR ".join(f"r.{f} IS DISTINCT FROM {value}" for f, value in settled.items())})
            AND {is_about("d.subject")}
        """,
        {"dataset": dataset},
    )
    connection.execute("DROP TABLE differing")
    # For cases that were dropped from a run, and are back.
    _apply(connection, dataset, f"({_GIVEN}) UNION ALL ({_GIVEN_TRUTHS})")


def given_ids(connection: DuckDBPyConnection, dataset: str) -> list[str]:
    rows = connection.execute(f"SELECT id FROM ({_GIVEN})", {"dataset": dataset}).fetchall()
    return [id for (id,) in rows]


def without_label(connection: DuckDBPyConnection, run: StoredRun, ids: list[str]) -> list[str]:
    rows = connection.execute(
        "SELECT id FROM store.records WHERE run_id = ? AND label IS NULL "
        f"AND id IN (SELECT {TEXTS}) ORDER BY position",
        [run.id, json.dumps(ids)],
    ).fetchall()
    return [id for (id,) in rows]


def labelled_ids(connection: DuckDBPyConnection, dataset: str) -> list[str]:
    rows = connection.execute(f"SELECT DISTINCT id {_LABELLED}", {"dataset": dataset}).fetchall()
    return [id for (id,) in rows]


def count_labelled(connection: DuckDBPyConnection, dataset: str) -> int:
    """In the run that has the most."""
    query = f"SELECT max(n) FROM (SELECT count(*) AS n {_LABELLED} GROUP BY run_id)"
    return int(connection.execute(query, {"dataset": dataset}).fetchall()[0][0] or 0)


def history(connection: DuckDBPyConnection, dataset: str, case: str | None) -> list[LabelChange]:
    """Oldest first."""
    rows = connection.execute(
        "SELECT time, id, field, value, source, previous, previous_source, via, author "
        "FROM store.history WHERE dataset = ? AND id = coalesce(?, id) ORDER BY step, id, field",
        [dataset, case],
    ).fetchall()
    return [LabelChange(stamp(time), *rest) for time, *rest in rows]


def _is_news(field: str) -> str:
    differs = f"{plain(f'new.{field}')} IS DISTINCT FROM {plain(f'old.{field}')}"
    if field == "label":
        differs += (
            " OR coalesce(new.label_source, old.label_source) IS DISTINCT FROM old.label_source"
        )
    return f"(new.{field} IS NOT NULL AND ({differs}))"


def _patches(changes: str) -> str:
    """Each case's truths as one JSON object, in which null takes a truth away."""
    return f"""
        SELECT id, subject, to_json(map_from_entries(
            list((field[7:], try(value::JSON)) ORDER BY field)
        )) AS patch
        FROM ({changes}) WHERE starts_with(field, 'truth.') GROUP BY ALL
    """


def _apply(connection: DuckDBPyConnection, dataset: str, changes: str) -> None:
    same_case = f"{IN_DATASET} AND r.id = l.id AND {is_about('l.subject')}"
    for update in (
        f"""SET label = l.value, label_source = l.source
        FROM (FROM ({changes}) WHERE field = 'label') l WHERE {same_case}
            AND (r.label IS DISTINCT FROM l.value OR r.label_source IS DISTINCT FROM l.source)""",
        f"SET truth = {_PATCHED} FROM ({_patches(changes)}) l WHERE {same_case}",
    ):
        connection.execute(f"UPDATE store.records r {update}", {"dataset": dataset})


def _next_step(connection: DuckDBPyConnection) -> int:
    [(step,)] = connection.execute(
        "SELECT coalesce(max(step), 0) + 1 FROM store.history"
    ).fetchall()
    return int(step)
