"""`jevcal sql`."""

import json
from typing import Annotated, Any

import typer

from jevcal.cli import output
from jevcal.cli.options import DEFAULT_DATABASE, AsJson, Database

_MOST_ROWS = 200


def command(
    query: Annotated[str, typer.Argument(help="One DuckDB query.", show_default=False)],
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Query the store, read-only.

    The views are cases, answers, runs, history, draws, draw_members and replies.
    "DESCRIBE cases" lists a view's columns.

    Example: jevcal sql "SELECT applied, count(1) FROM cases GROUP BY ALL"
    """
    from jevcal.store.query import ask

    answer = ask(db, query, None if as_json else _MOST_ROWS)
    if as_json:
        output.print_json(answer.rows)
        return
    headers = [
        f">{name}" if any(type(row[name]) in (int, float) for row in answer.rows) else name
        for name in answer.columns
    ]
    output.table(headers, ([_shown(value) for value in row.values()] for row in answer.rows))
    if answer.cut_short:
        output.note(f"These are the first {_MOST_ROWS} rows. --json prints all of them.")
    elif not answer.rows:
        output.note("No rows.")


def _shown(value: Any) -> str:
    from jevcal.secrets import for_output

    if value is None:
        return "NULL"
    return value if isinstance(value, str) else json.dumps(for_output(value), ensure_ascii=False)
