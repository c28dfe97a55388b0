"""Latencies and token counts as spreadsheets show them."""

from duckdb import DuckDBPyConnection

_CLUTTER = r"""'[\s\p{Zs}"]|ms\b'"""


def number_sql(connection: DuckDBPyConnection, cases_sql: str, value: str) -> str:
    """SQL for `value` as a number, NULL where it is none.

    "1,212" alone could be either, so a mark separates thousands only if it does so throughout the
    column. A point must also stand beside whole numbers, as three decimals are common in logs.
    """
    text = f"regexp_replace({value}, {_CLUTTER}, '', 'g')"
    [(commas, points)] = connection.execute(
        f"""SELECT {_groups_thousands(",", ".")},
            {_groups_thousands(".", ",")} AND bool_or(NOT contains(t, '.') OR contains(t, ','))
        FROM (SELECT {text} AS t FROM ({cases_sql}))"""
    ).fetchall()
    if commas or points:
        text = f"replace({text}, '{',' if commas else '.'}', '')"
    return f"try_cast(replace({text}, ',', '.') AS DOUBLE)"


def _groups_thousands(mark: str, decimal: str) -> str:
    pattern = f"[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+([{decimal}][0-9]+)?"
    return f"bool_and(regexp_full_match(t, '{pattern}')) FILTER (contains(t, '{mark}'))"
