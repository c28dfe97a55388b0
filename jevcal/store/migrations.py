"""The schema, as numbered steps. A released step is never edited: add the next one."""

from duckdb import DuckDBPyConnection

from jevcal.version import __version__

# `records` has no key: an index on a million ids would cost more than reading them does.
# Times are UTC.
_V1 = """
CREATE TABLE store.jevcal_schema (version INTEGER, written_by VARCHAR);
CREATE TABLE store.files (dataset VARCHAR, path VARCHAR);
CREATE TABLE store.runs (
    run_id INTEGER, dataset VARCHAR, name VARCHAR, kind VARCHAR, preset VARCHAR,
    saved TIMESTAMP, cases BIGINT, models VARCHAR[], details VARCHAR
);
CREATE TABLE store.records (
    run_id INTEGER, position BIGINT,
    id VARCHAR, command VARCHAR, context VARCHAR, state VARCHAR, facts VARCHAR, "group" VARCHAR,
    tags VARCHAR, label VARCHAR, label_source VARCHAR, truth VARCHAR, must_pass VARCHAR,
    model VARCHAR, asked VARCHAR, answers MAP(VARCHAR, VARCHAR), repeats VARCHAR,
    applied VARCHAR, rule VARCHAR, review VARCHAR, drawn VARCHAR, time VARCHAR,
    latency_ms VARCHAR, usage VARCHAR, error VARCHAR, extra VARCHAR
);
CREATE TABLE store.history (
    step BIGINT, time TIMESTAMP, dataset VARCHAR, id VARCHAR, subject VARCHAR, field VARCHAR,
    value VARCHAR, source VARCHAR, previous VARCHAR, previous_source VARCHAR,
    via VARCHAR, author VARCHAR
);
CREATE TABLE store.draws (
    dataset VARCHAR, draw VARCHAR, run VARCHAR, kind VARCHAR, seed BIGINT, size BIGINT,
    population BIGINT, policy VARCHAR, time TIMESTAMP
);
CREATE TABLE store.draw_members (
    dataset VARCHAR, draw VARCHAR, place BIGINT, id VARCHAR, subject VARCHAR,
    had_label BOOLEAN, reason VARCHAR
);
CREATE TABLE store.replies (
    server VARCHAR, model VARCHAR, key VARCHAR, reply VARCHAR, time TIMESTAMP,
    PRIMARY KEY (server, model, key)
);
"""

# No table changes. But `history` gains rows of truths, which 0.2 would take for labels.
_V2 = "SELECT 1"

MIGRATIONS = [_V1, _V2]


def migrate(connection: DuckDBPyConnection, version: int) -> None:
    """Take the attached store from `version` to the newest. The caller holds the transaction."""
    for number, step in enumerate(MIGRATIONS[version:], start=version + 1):
        connection.execute(step)
        connection.execute("INSERT INTO store.jevcal_schema VALUES (?, ?)", [number, __version__])
