"""Draws of cases to label: their seed, population and members."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from duckdb import DuckDBPyConnection

from jevcal.errors import InputError
from jevcal.store.runs import IN_DATASET, TEXTS, StoredRun, is_about, now, stamp, subject


@dataclass(frozen=True)
class StoredDraw:
    name: str
    run: str
    kind: str
    seed: int | None  # None for cases that were named, not drawn.
    population: int
    # The name, actions and thresholds of the gate at the time. Its `design` goes into each mark,
    # and its lists `chance` and `retry` have an entry for each member's.
    policy: Mapping[str, Any]
    members: Mapping[str, str | None]  # Ids in the order drawn, each with its reason, if any.
    time: str | None = None


def next_name(kind: str, taken: Collection[str]) -> str:
    return next(name for n in count(1) if (name := f"{kind}-{n}") not in taken)


def save(connection: DuckDBPyConnection, run: StoredRun, draw: StoredDraw) -> None:
    if run.subset and draw.kind != "picked":
        raise InputError(
            f"{run.source} holds only part of a log of {run.subset.of:,} cases, so a draw from it "
            "would not stand for the log. Draw from the whole log."
        )
    taken = "SELECT 1 FROM store.draws WHERE dataset = ? AND draw = ?"
    if connection.execute(taken, [run.dataset, draw.name]).fetchall():
        raise InputError(f"Someone else has just drawn {draw.name}. Run the command again.")
    ids, reasons = list(draw.members), list(draw.members.values())
    connection.execute(
        "INSERT INTO store.draws VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            *(run.dataset, draw.name, run.name, draw.kind, draw.seed),
            *(len(ids), draw.population, json.dumps(draw.policy), now()),
        ],
    )
    connection.execute(
        f"""
        INSERT INTO store.draw_members
        SELECT ?, ?, place, id, {subject("r")}, label IS NOT NULL, reason
        FROM store.records r
        JOIN (SELECT unnest(range(?)) AS place, {TEXTS} AS id, {TEXTS} AS reason) USING (id)
        WHERE run_id = ?
        """,
        [run.dataset, draw.name, len(ids), json.dumps(ids), json.dumps(reasons), run.id],
    )
    mark_members(connection, run.dataset)


def mark_members(connection: DuckDBPyConnection, dataset: str) -> None:
    """Fill `drawn` in every run: one object, or a list for a case of several draws."""
    # Entries that came with an imported file stay, ahead of ours.
    held = """coalesce(
        try(r.drawn::JSON::JSON[]), CASE WHEN r.drawn IS NOT NULL THEN [try(r.drawn::JSON)] END, []
    )"""
    lacking = f"""list_filter(m.marks, lambda mark:
        NOT list_contains(list_transform({held}, lambda entry: entry ->> 'draw'), mark ->> 'draw')
    )"""
    connection.execute(
        f"""
        UPDATE store.records r
        SET drawn = if(
            r.drawn IS NULL AND len(m.marks) = 1, m.marks[1], to_json({held} || {lacking})
        )
        FROM (
            SELECT id, subject, list(json_merge_patch(
                json_object(
                    'draw', draw, 'kind', kind, 'size', size, 'population', population,
                    'seed', seed, 'had_label', had_label
                ),
                json_object(
                    'design', design, 'chance', chances[place + 1],
                    'retry', nullif(retries[place + 1], false)
                )
            ) ORDER BY time) AS marks
            FROM (
                SELECT *, policy -> 'design' AS design, (policy -> 'chance')::DOUBLE[] AS chances,
                    (policy -> 'retry')::BOOLEAN[] AS retries
                FROM store.draws
            ) JOIN store.draw_members USING (dataset, draw)
            WHERE dataset = $dataset GROUP BY ALL
        ) m
        WHERE {IN_DATASET} AND r.id = m.id AND {is_about("m.subject")} AND len({lacking}) > 0
        """,
        {"dataset": dataset},
    )


def list_draws(connection: DuckDBPyConnection, dataset: str) -> list[StoredDraw]:
    """Oldest first."""
    rows = connection.execute(
        "SELECT draw, run, kind, seed, population, policy, time, "
        "list(id ORDER BY place), list(reason ORDER BY place) "
        "FROM store.draws JOIN store.draw_members USING (dataset, draw) "
        "WHERE dataset = ? GROUP BY ALL ORDER BY time",
        [dataset],
    ).fetchall()
    return [
        StoredDraw(
            name, run, kind, seed, of, json.loads(gate), dict(zip(ids, why, strict=True)), stamp(at)
        )
        for name, run, kind, seed, of, gate, at, ids, why in rows
    ]
