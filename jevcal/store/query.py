"""Users' own SQL: readable views of the store, on a connection that can write nothing."""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from jevcal.cases.database import literal
from jevcal.cases.fields import TAG_EDGES, TAG_SEPARATORS
from jevcal.errors import InputError
from jevcal.store import file

# Made for each query and not stored, so that they can improve without a migration.
VIEWS = {
    "runs": """
        SELECT dataset, name AS run, kind, saved, cases, models, details::JSON AS details
        FROM store.runs ORDER BY run_id
    """,
    "cases": """
        SELECT dataset, name AS run, position, id, command,
            array_to_string(words(label), '|') AS label, label_source, review,
            applied, rule, model, "group", tags_in(tags) AS tags,
            TRY_CAST(must_pass AS BOOLEAN) AS must_pass, moment(time) AS time,
            TRY_CAST(latency_ms AS DOUBLE) AS latency_ms, error,
            parsed(context) AS context, parsed(state) AS state, parsed(facts) AS facts,
            parsed(truth) AS truth, parsed(usage) AS usage, parsed(drawn) AS drawn,
            parsed(extra) AS extra
        FROM store.records JOIN store.runs USING (run_id)
    """,
    "answers": """
        SELECT dataset, run, id, question, answer ->> 'choice' AS choice,
            TRY_CAST(answer ->> 'confidence' AS DOUBLE) AS confidence,
            TRY_CAST(answer ->> 'score' AS DOUBLE) AS score,
            TRY_CAST(coalesce(answer ->> 'noul', answer ->> '$') AS DOUBLE) AS noul,
            answer -> 'probabilities' AS probabilities, answer
        FROM (
            SELECT dataset, run, id, entry.key AS question, parsed(entry.value) AS answer FROM (
                SELECT dataset, name AS run, id, unnest(map_entries(answers)) AS entry
                FROM store.records JOIN store.runs USING (run_id)
            )
        )
    """,
    "history": """
        SELECT dataset, id, field, value, source, previous, previous_source, via, author, time
        FROM store.history ORDER BY step
    """,
    "draws": """
        SELECT dataset, draw, run, kind, seed, size, population, policy::JSON AS policy, time
        FROM store.draws
    """,
    "draw_members": "SELECT dataset, draw, place, id, reason FROM store.draw_members",
    "replies": "SELECT server, model, key, reply::JSON AS reply, time FROM store.replies",
}
_MACROS = f"""
    CREATE MACRO parsed(text) AS coalesce(try(json(text)), to_json(text));
    CREATE MACRO words(text) AS coalesce(
        try(from_json(text, '["VARCHAR"]')),
        list_transform(string_split(text, '|'), lambda w: trim(w))
    );
    CREATE MACRO tags_in(text) AS [
        trim(tag, {literal(TAG_EDGES)})
        FOR tag IN regexp_split_to_array(array_to_string(words(text), '|'), '{TAG_SEPARATORS}')
        IF trim(tag, {literal(TAG_EDGES)}) <> ''
    ];
    CREATE MACRO moment(text) AS coalesce(
        TRY_CAST(text AS TIMESTAMPTZ), try(to_timestamp(text::DOUBLE))
    )::TIMESTAMP;
"""
_LOCK_DOWN = """
    SET TimeZone = 'UTC';
    SET temp_directory = '';
    SET autoinstall_known_extensions = false;
    SET autoload_known_extensions = false;
    SET python_enable_replacements = false;
    SET enable_external_access = false;
    SET disabled_filesystems = 'LocalFileSystem';
    SET lock_configuration = true;
"""


@dataclass(frozen=True)
class QueryResult:
    columns: list[str]
    rows: list[dict[str, Any]]
    cut_short: bool


def ask(path: Path, query: str, most_rows: int | None = None) -> QueryResult:
    with closing(file.open_file(path, write=False)) as connection:
        connection.execute(_MACROS)
        for name, view in VIEWS.items():
            connection.execute(f"CREATE VIEW {name} AS {view}")
        connection.execute(_LOCK_DOWN)
        try:
            statements = connection.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(
                    "`jevcal sql` takes one query that only reads: SELECT, FROM, DESCRIBE, SHOW "
                    "or SUMMARIZE. To write cases to a file, use `jevcal export`."
                )
            result = connection.sql(statements[0].query)
            if most_rows is not None:
                result = result.limit(most_rows + 1)
            # DuckDB has a JSON form for each of its types; Python has not.
            texts = result.set_alias("jevcal_row").project("to_json(jevcal_row)").fetchall()
        except duckdb.PermissionException:
            raise InputError("`jevcal sql` reads the store, and no other file.") from None
        except duckdb.CatalogException as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{cause} The views are: {', '.join(VIEWS)}.") from None
        except duckdb.Error as error:
            raise InputError(str(error).strip()) from None
        rows = [json.loads(text, parse_constant=lambda _: None) for (text,) in texts]
        columns = list(rows[0]) if rows else result.columns
    return QueryResult(columns, rows[:most_rows], most_rows is not None and len(rows) > most_rows)
