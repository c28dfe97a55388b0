"""Numbers and dates as logs and spreadsheets spell them."""

from duckdb import DuckDBPyConnection

from jevcal.cases.database import literals
from jevcal.errors import InputError
from jevcal.text import quoted

_CLUTTER = r"""'[\s\p{Zs}"]|ms\b'"""
_HAS_DECIMAL_COMMA = r"""regexp_matches(array_to_string(map_values(answers), '"'),
    '(^|")\d+,\d+%?("|$)')"""


def number_sql(connection: DuckDBPyConnection, cases_sql: str, value: str) -> str:
    """SQL for `value` as a number, NULL where it is none.

    "1,212" alone could be either, so a mark separates thousands only if it does so throughout the
    column. Three decimals are common in logs, so the answers' own decimal mark has the last word,
    and a point must otherwise stand beside whole numbers.
    """
    text = f"regexp_replace({value}, {_CLUTTER}, '', 'g')"
    [(commas, points, wholes)] = connection.execute(
        f"""SELECT {_groups_thousands(",", ".")}, {_groups_thousands(".", ",")},
            bool_or(NOT contains(t, '.') OR contains(t, ','))
        FROM (SELECT {text} AS t FROM ({cases_sql}))"""
    ).fetchall()
    decimal_commas = (commas or points) and connection.execute(
        f"SELECT 1 FROM ({cases_sql}) WHERE {_HAS_DECIMAL_COMMA} LIMIT 1"
    ).fetchall()
    if points and (wholes or decimal_commas):
        text = f"replace({text}, '.', '')"
    elif commas and not decimal_commas:
        text = f"replace({text}, ',', '')"
    return f"try_cast(replace({text}, ',', '.') AS DOUBLE)"


def _groups_thousands(mark: str, decimal: str) -> str:
    pattern = f"[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+([{decimal}][0-9]+)?"
    return f"bool_and(regexp_full_match(t, '{pattern}')) FILTER (contains(t, '{mark}'))"


_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%Y%m%d")
_NUMERIC = r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d\d)\b"
_SPREADSHEET_EPOCH = 25_569  # Its day number for 1 January 1970.


def epoch_sql(connection: DuckDBPyConnection, cases_sql: str, name: str) -> str:
    """SQL for the `time` column in seconds since 1970, NULL where it is no date."""
    connection.execute("SET TimeZone = 'UTC'")
    order = _day_and_month(connection, cases_sql, name)
    numeric = f"regexp_replace(text, '{_NUMERIC}', '\\1/\\2/\\3')"
    spelt = f"""[CASE
        WHEN regexp_matches(text, '{_NUMERIC}')
            THEN {_parsed(numeric, f"{order}/%y", f"{order}/%Y")}
        WHEN number BETWEEN 20000 AND 80000 THEN (number - {_SPREADSHEET_EPOCH}) * 86400
        WHEN number BETWEEN 1e8 AND 1e11 THEN number
        WHEN number BETWEEN 1e11 AND 1e14 THEN number / 1000
        ELSE coalesce(epoch(try_cast(text AS TIMESTAMPTZ)), {_parsed("text", *_NAMED_MONTHS)})
    END FOR text IN [replace(trim("time"), ', ', ' ')]][1]""".replace(
        "number", "try_cast(replace(text, ',', '.') AS DOUBLE)"
    )
    seconds = 'try_cast("time" AS DOUBLE)'  # The usual form needs none of that work.
    return f"CASE WHEN {seconds} BETWEEN 1e8 AND 1e11 THEN {seconds} ELSE {spelt} END"


def _parsed(text: str, *dates: str) -> str:
    formats = literals(date + clock for date in dates for clock in _CLOCKS)
    return f"epoch(try_strptime({text}, {formats}))"


def _day_and_month(connection: DuckDBPyConnection, cases_sql: str, name: str) -> str:
    """Which comes first, going by a value over 12 anywhere in the column."""
    [(first, second, example)] = connection.execute(
        f"""SELECT max(a), max(b), min("time") FILTER (a <> b) FROM (
            SELECT "time", regexp_extract(trim("time"), '{_NUMERIC}', 1)::INTEGER AS a,
                regexp_extract(trim("time"), '{_NUMERIC}', 2)::INTEGER AS b
            FROM ({cases_sql}) WHERE regexp_matches(trim("time"), '{_NUMERIC}'))"""
    ).fetchall()
    if example is not None and (first > 12) == (second > 12):
        raise InputError(
            f"{name}: time {quoted(example)} is ambiguous, as either the day or the month "
            "may come first. Write dates as 2026-12-01."
        )
    return "%m/%d" if example is not None and second > 12 else "%d/%m"
