"""A policy's [questions], and the file of wording that `questions_from` names."""

import json
import re
from dataclasses import replace
from pathlib import Path

from jevcal.errors import InputError
from jevcal.files import read_text
from jevcal.policy import placeholders
from jevcal.policy.questions import MAX_LEVELS, MAX_OPTIONS, NOUL_OPTIONS, Question, levels
from jevcal.policy.schema import (
    MAX_POLICY_BYTES,
    MAX_QUESTIONS,
    PolicyFile,
    QuestionTable,
    about,
    check_count,
    check_nesting,
    validated,
)
from jevcal.text import quoted

_SIDES = set(NOUL_OPTIONS)


def wording_file(file: PolicyFile, path: Path | None) -> Path | None:
    if file.questions_from is None:
        return None
    return (path.parent if path else Path()) / file.questions_from


def read_questions(file: PolicyFile, path: Path | None) -> dict[str, Question]:
    tables = dict(file.questions)
    if source := wording_file(file, path):
        with about("questions_from"):
            text = read_text(source, MAX_POLICY_BYTES)
            try:
                loaded = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{source} is not valid JSON: {error}.") from None
            check_nesting(loaded)
            # The loaded wording replaces the file's own, so that a preset needs one line more.
            tables |= validated(PolicyFile, {"otherwise": "", "questions": loaded}).questions
    check_count("questions", len(tables), MAX_QUESTIONS)
    questions = {}
    for name, table in tables.items():
        with about(f"question {quoted(name)}"):
            questions[name] = _question(name, table)
    return questions


def _question(name: str, table: QuestionTable) -> Question:
    criteria = table.criteria
    options: tuple[str, ...]
    if table.levels is not None and table.type != "score":
        raise InputError("only a score has levels.")
    if table.options_from is not None and table.type != "choice":
        raise InputError("only a choice has options_from.")
    if table.type == "noul":
        if criteria is not None and not (isinstance(criteria, dict) and set(criteria) <= _SIDES):
            raise InputError("a noul's criteria are a table with the keys true and false.")
        options, worded = NOUL_OPTIONS, bool(table.instructions or criteria)
    elif table.type == "choice":
        if criteria is not None and not (isinstance(criteria, dict) and criteria):
            raise InputError(
                'a choice\'s criteria are a table: { option = "what it covers" }. For options '
                'that come with the case, write options_from = "$context.NAME".'
            )
        options = tuple(criteria or ())
        listed_options = criteria or table.options_from
        worded = bool(listed_options and (table.instructions or any((criteria or {}).values())))
        if len(options) > MAX_OPTIONS:
            raise InputError(f"it has {len(options)} options, and the limit is {MAX_OPTIONS}.")
    elif criteria is None and table.levels is not None:
        options, worded = levels(table.levels), False
    elif isinstance(criteria, list) and 0 < len(criteria) <= MAX_LEVELS:
        options, worded = levels(len(criteria)), True
        if table.levels not in (None, len(criteria)):
            raise InputError(f"levels is {table.levels}, but criteria lists {len(criteria)}.")
    else:
        raise InputError(f"a score needs criteria (a list of 1 to {MAX_LEVELS} levels) or levels.")
    wording = table.model_dump(exclude={"levels", "options_from"}, exclude_none=True)
    try:
        json.dumps(wording, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise InputError(
            "its wording holds a date, nan or broken text. Write it as text."
        ) from None
    fields = placeholders.fields_in(wording)
    question = Question(name, table.type, options, wording if worded else None, fields)
    if table.options_from is None:
        return question
    if not re.fullmatch(r"\$(context|facts)\.[\w.-]+", table.options_from):
        raise InputError(f'options_from is "$context.NAME", not {quoted(table.options_from)}.')
    return replace(question, options=(), shared=options, options_from=table.options_from[1:])
