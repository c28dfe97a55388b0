"""Validating a question's answers. Files, replay and the live gate all pass through here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jevcal.columns import Bools, Coded, Floats, Ints
from jevcal.policy.questions import MAX_LEVELS, MAX_OPTIONS, Question, levels
from jevcal.spelling import as_number, find_word
from jevcal.text import quoted

ROUNDING_PER_OPTION = 0.005
MAX_ROUNDING = 0.1  # Uncapped, 200 options that are all 0 would pass as rounding.
# Sums and derived values are rounded, so that 0.1 + 0.2 sits exactly on a threshold of 0.3.
DERIVED_DECIMALS = 12
MISSING = "is missing"


class Distinct(NamedTuple):
    """One row per distinct answer. NaN, or -1 for `choice`, marks what it does not give."""

    probabilities: Floats
    choice: Ints
    confidence: Floats
    score: Floats
    problem: Sequence[str | None]


@dataclass(frozen=True)
class Answers:
    """One question's answers over many cases. A Noul has the options "false" and "true"."""

    question: Question
    distinct: Distinct
    codes: Ints

    @property
    def problems(self) -> Coded[str | None]:
        return Coded(self.distinct.problem, self.codes)

    @property
    def valid(self) -> Bools:
        return (self.distinct.choice >= 0)[self.codes]

    @property
    def choice(self) -> Coded[str | None]:
        options = self.question.options
        picked = np.where(self.distinct.choice < 0, len(options), self.distinct.choice)
        return Coded([*options, None], picked.astype(np.uint8)[self.codes])

    def number(self, field: str, options: Sequence[str] = ()) -> Floats:
        """`noul`, `confidence`, `score`, or `p` of some options, for each case."""
        return self.distinct_number(field, options)[self.codes]

    def distinct_number(self, field: str, options: Sequence[str] = ()) -> Floats:
        if field == "noul":
            return self.distinct.probabilities[:, 1]
        if field != "p":
            return self.distinct.confidence if field == "confidence" else self.distinct.score
        wanted = np.array([option in options for option in self.question.options], bool)
        total: Floats = (self.distinct.probabilities * wanted).sum(axis=1)
        return total if len(options) == 1 else total.round(DERIVED_DECIMALS)

    def take(self, rows: Ints | Bools) -> "Answers":
        return replace(self, codes=self.codes[rows])


def read_answers(question: Question, recorded: Coded[Any]) -> Answers:
    """Validate answers as the API returns them. An invalid one is kept, with its problem."""
    if not question.options:
        question = replace(question, options=options_seen(question.type, recorded.values))
    size, width = len(recorded.values), len(question.options)
    probabilities = np.full((size, width), np.nan)
    choice = np.full(size, -1, np.int16)
    confidence, score = np.full(size, np.nan), np.full(size, np.nan)
    problems: list[str | None] = [None] * size
    index = {option: position for position, option in enumerate(question.options)}
    for row, answer in enumerate(recorded.values):
        try:
            probabilities[row], choice[row], confidence[row], score[row] = _read(
                question, index, answer
            )
        except _InvalidAnswerError as problem:
            problems[row] = str(problem)
    if width and question.type != "noul":
        derived_confidence, derived_score = derive(question, probabilities)
        confidence = np.where(np.isnan(confidence), derived_confidence, confidence)
        score = np.where(np.isnan(score), derived_score, score)
    distinct = Distinct(probabilities, choice, confidence, score, problems)
    return Answers(question, distinct, recorded.codes)


def problem_with(question: Question, answer: Any) -> str | None:
    """What `read_answers` would find wrong with one answer, without building its arrays."""
    options = question.options or options_seen(question.type, [answer])
    try:
        _read(question, {option: position for position, option in enumerate(options)}, answer)
    except _InvalidAnswerError as problem:
        return str(problem)
    return None


def derive(question: Question, probabilities: Floats) -> tuple[Floats, Floats]:
    """Confidence and score by Jev's formulas, for rows of a Choice's or Score's probabilities."""
    width = probabilities.shape[1]
    level = np.arange(width)
    score = probabilities @ level if question.type == "score" else probabilities[:, 0] * np.nan
    if width == 1:
        confidence = probabilities[:, 0]
    elif question.type == "score":
        distance = np.abs(level - probabilities.argmax(axis=1)[:, None])
        spread = np.abs(level - (width - 1) / 2).mean()
        confidence = 1 - (probabilities * distance).sum(axis=1) / spread
    else:
        confidence = (probabilities.max(axis=1) - 1 / width) / (1 - 1 / width)
    return (
        confidence.clip(0, 1).round(DERIVED_DECIMALS),
        score.clip(0, width - 1).round(DERIVED_DECIMALS),
    )


def options_seen(question_type: str, answers: Sequence[Any]) -> tuple[str, ...]:
    seen: dict[str, None] = {}
    for answer in answers:
        if isinstance(answer, dict):
            seen.update(dict.fromkeys(_by_option(answer.get("probabilities")) or ()))
            if isinstance(answer.get("choice"), str):
                seen.setdefault(answer["choice"])
    if question_type == "score":
        present = [int(level) for level in levels(MAX_LEVELS) if level in seen]
        return levels(max(present, default=MAX_LEVELS - 1) + 1)
    return tuple(seen)[:MAX_OPTIONS]


class _InvalidAnswerError(Exception):
    pass


def _read(
    question: Question, index: dict[str, int], answer: Any
) -> tuple[list[float], int, float, float]:
    if answer is None:
        raise _InvalidAnswerError(MISSING)
    if not isinstance(answer, dict):
        answer = {"type": "noul", "noul": answer}
    given_type = answer.get("type") or question.type
    if given_type != question.type and not find_word(str(given_type), [question.type]):
        raise _InvalidAnswerError(f"has the type {quoted(given_type)}, not {question.type}")
    if question.type == "noul":
        yes = _within(answer.get("noul"), 1, "noul")
        return [round(1 - yes, DERIVED_DECIMALS), yes], int(yes > 0.5), math.nan, math.nan

    probabilities, choice = [math.nan] * len(index), -1
    confidence = score = math.nan
    if answer.get("confidence") is not None:
        confidence = _within(answer["confidence"], 1, "confidence")
    if question.type == "score" and answer.get("score") is not None:
        score = _within(answer["score"], len(index) - 1, "score")
        choice = round(score)
    if answer.get("probabilities") is not None:
        probabilities, choice = _read_probabilities(question, index, answer["probabilities"])
    if question.type == "choice" and answer.get("choice") is not None:
        choice = _position(index, answer["choice"])
    if choice < 0:
        raise _InvalidAnswerError(f"has neither a {question.type} nor probabilities")
    return probabilities, choice, confidence, score


def _read_probabilities(
    question: Question, index: dict[str, int], recorded: Any
) -> tuple[list[float], int]:
    """The probabilities in the question's order, and the most probable option."""
    # A list is a Score's levels in order. For a Choice, the order would be a guess.
    given = _by_option(recorded) if question.type == "score" else recorded
    if not isinstance(given, dict):
        raise _InvalidAnswerError("has probabilities that do not name their options")
    probabilities, best = [0.0] * len(index), -1
    for option, value in given.items():
        # Nearly every answer is clean, and this runs for each distinct one.
        position = index[option] if option in index else _position(index, option)
        clean = type(value) is float and 0 <= value <= 1
        probabilities[position] = value if clean else _within(value, 1, "probability")
        if best < 0 or probabilities[position] > probabilities[best]:
            best = position
    total = sum(probabilities)
    if abs(total - 1) > min(ROUNDING_PER_OPTION * len(index), MAX_ROUNDING) + 1e-9:
        raise _InvalidAnswerError(f"has probabilities that sum to {total:.3g}")
    # Of tied options the first wins, in the question's order.
    return probabilities, probabilities.index(probabilities[best])


def _by_option(probabilities: Any) -> dict[str, Any] | None:
    if isinstance(probabilities, list):
        return {str(level): value for level, value in enumerate(probabilities)}
    return probabilities if isinstance(probabilities, dict) else None


def _position(index: dict[str, int], option: Any) -> int:
    word = str(option)
    known = word if word in index else find_word(word, index)
    if known is None:
        raise _InvalidAnswerError(f"names {quoted(option)}, which was never offered")
    return index[known]


def _within(value: Any, highest: float, name: str) -> float:
    number = value if type(value) is float else as_number(value)
    if not 0 <= number <= highest + 1e-9:
        shown = "no value" if value is None else quoted(value)
        raise _InvalidAnswerError(f"has {shown} for a {name}, not a number from 0 to {highest}")
    return min(number, highest)
