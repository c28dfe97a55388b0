"""Answers at full precision, which all differ. DuckDB takes them apart, in place of Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from jevcal.cases.database import literal, literals, pointer
from jevcal.columns import Ints
from jevcal.policy.answers import Numbers
from jevcal.policy.questions import Question

_FIELDS = ("type", "choice", "noul", "confidence", "score", "probabilities")
_ODD = -2  # No number and no option's index is this, so such an answer is left to `read_answers`.


def numbers_in(
    connection: DuckDBPyConnection,
    source: str,
    question: Question,
    rows_at: Callable[[NDArray[Any]], Ints],
) -> Numbers:
    """`source` selects each case's `position` and its `answer` as text."""
    options = () if question.type == "noul" else question.options
    paths = [*([field] for field in _FIELDS), *(["probabilities", each] for each in options)]
    part = {field: f"parts[{number}]" for number, field in enumerate(_FIELDS, 1)}
    shares = [f"parts[{number + 1}]" for number in range(len(_FIELDS), len(paths))]
    given = " + ".join([*(f"({share} IS NOT NULL)::INTEGER" for share in shares), "0"])
    is_plain = f"""starts_with(answer, '{{')
        AND coalesce({part["type"]} = {literal(question.type)}, true)
        AND coalesce(len(try(json_keys({part["probabilities"]}))), 0) = {given}
        AND ({part["probabilities"]} IS NULL) = ({given} = 0)"""
    choice = f"coalesce(list_position({literals(options)}, {part['choice']}) - 1, {_ODD})"
    columns = {
        "noul": _number(f"if(parts IS NULL, answer, {part['noul']})"),
        "choice": f"if({part['choice']} IS NULL, -1, {choice})",
        "confidence": _number(part["confidence"]),
        "score": _number(part["score"]),
        "is_plain": f"coalesce({is_plain} OR ({question.type == 'noul'} AND parts IS NULL), false)",
    } | {f"p{number}": _number(share) for number, share in enumerate(shares)}
    found = connection.execute(
        f"""SELECT position, {", ".join(f"{value} AS {name}" for name, value in columns.items())}
        FROM (SELECT position, answer, CASE WHEN starts_with(answer, '{{')
            THEN try(json_extract_string(answer, {literals(map(pointer, paths))})) END AS parts
            FROM ({source}))"""
    ).fetchnumpy()
    order = np.argsort(rows_at(np.asarray(found["position"])), kind="stable")
    by_row = {name: np.asarray(found[name])[order] for name in columns}
    probabilities = np.array([by_row.pop(f"p{number}") for number in range(len(shares))])
    return Numbers(probabilities=probabilities.reshape(len(shares), len(order)).T, **by_row)


def _number(text: str) -> str:
    number = f"try_cast({text} AS DOUBLE)"
    return (
        f"CASE WHEN {text} IS NULL THEN 'nan' WHEN isfinite({number}) THEN {number} ELSE {_ODD} END"
    )
