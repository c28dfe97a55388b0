"""Validating a question's answers. Files, replay and the live gate all pass through here."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from jevcal.columns import Bools, Coded, Floats, Ints
from jevcal.errors import InputError
from jevcal.policy.questions import MAX_LEVELS, MAX_OPTIONS, NOT_OFFERED, Question, levels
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
    # Where options differ by case, all options together are too many for a column each. This then
    # holds the option of each cell of `probabilities`: the shared ones, the case's own, and -1 for
    # spare cells, of which the last is one. `choice` is an index into all options either way.
    cells: Ints | None = None


@dataclass(frozen=True)
class Answers:
    """One question's answers over many cases. A Noul has the options "false" and "true"."""

    question: Question
    distinct: Distinct
    codes: Ints

    @property
    def problems(self) -> Coded[str | None]:
        # At full precision every answer differs, but their problems are still few.
        each = self.distinct.problem
        numbers = {problem: number for number, problem in enumerate(dict.fromkeys(each))}
        return Coded(list(numbers), np.fromiter(map(numbers.get, each), np.intp)[self.codes])

    @property
    def valid(self) -> Bools:
        return (self.distinct.choice >= 0)[self.codes]

    @property
    def choice(self) -> Coded[str | None]:
        options = self.question.options
        picked = np.where(self.distinct.choice < 0, len(options), self.distinct.choice)
        return Coded([*options, None], picked.astype(np.min_scalar_type(len(options)))[self.codes])

    def cell_of(self, option: Ints, codes: Ints) -> Ints:
        """For some distinct answers, the column of `probabilities` that holds an option each."""
        if self.distinct.cells is None:
            return option
        found = self.distinct.cells[codes] == option[:, None]
        found[:, -1] = True
        cell: Ints = found.argmax(axis=1)
        return cell

    def probability_of(self, option: Ints) -> Floats:
        """Each case's probability for an option of its own. -1 is one that no case was offered."""
        given: Floats = self.distinct.probabilities[self.codes, self.cell_of(option, self.codes)]
        return given * (option >= 0)

    def did_not_offer(self, option: Ints) -> Bools:
        """The cases whose probabilities show that an option was not among theirs."""
        if self.distinct.cells is None:
            return np.zeros(len(option), bool)
        spare = self.distinct.cells[self.codes, self.cell_of(option, self.codes)] < 0
        lacking: Bools = spare & (option >= 0) & ~np.isnan(self.probability_of(option))
        return lacking

    def options_by_cell(self) -> Iterator[Ints]:
        """For each column of `probabilities`, the option that it holds in each case."""
        cells = self.distinct.cells
        for cell in range(self.distinct.probabilities.shape[1]):
            yield np.full(len(self.codes), cell) if cells is None else cells[self.codes, cell]

    def by_option(self, code: int) -> dict[str, float]:
        """A distinct answer's probabilities."""
        options, cells = self.question.options, self.distinct.cells
        names = options if cells is None else [options[each] for each in cells[code] if each >= 0]
        return dict(zip(names, self.distinct.probabilities[code].tolist(), strict=False))

    def number(self, field: str, options: Sequence[str] = ()) -> Floats:
        """`noul`, `confidence`, `score`, `probability`, or `p` of some options, for each case."""
        return self.distinct_number(field, options)[self.codes]

    def distinct_number(self, field: str, options: Sequence[str] = ()) -> Floats:
        if field == "noul":
            return self.distinct.probabilities[:, 1]
        if field == "probability":
            codes = np.flatnonzero(self.distinct.choice >= 0)
            chosen = np.full(len(self.distinct.choice), np.nan)
            chosen[codes] = replace(self, codes=codes).probability_of(self.distinct.choice[codes])
            return chosen
        if field != "p":
            return self.distinct.confidence if field == "confidence" else self.distinct.score
        wanted = np.array([option in options for option in self.question.options], bool)
        if self.distinct.cells is not None:
            wanted = wanted[self.distinct.cells]
        total: Floats = (self.distinct.probabilities * wanted).sum(axis=1)
        return total if len(options) == 1 else total.round(DERIVED_DECIMALS)

    def take(self, rows: Ints | Bools) -> "Answers":
        return replace(self, codes=self.codes[rows])


def read_answers(
    question: Question, recorded: Coded[Any], offered: Coded[Any] | None = None
) -> Answers:
    """Validate answers as the API returns them. An invalid one is kept, with its problem.

    `offered` is each case's value of the question's `options_from`.
    """
    question = with_options(question, recorded)
    if question.shared is not None:
        return _read_by_case(question, recorded, offered)
    index = {option: position for position, option in enumerate(question.options)}
    distinct = _read_all(question, recorded.values, repeat(index), len(index))
    return Answers(question, distinct, recorded.codes)


class Numbers(NamedTuple):
    """Answers taken apart elsewhere, a row each. NaN, or -1 for `choice`, is "not given"."""

    is_plain: Bools  # It has the question's type, and probabilities of its options only.
    noul: Floats
    choice: Ints
    confidence: Floats
    score: Floats
    probabilities: Floats


def read_numbers(
    question: Question, given: Numbers, recorded: Callable[[Ints], Coded[Any]]
) -> Answers:
    """As `read_answers`, to which it leaves the `recorded` answers of rows in any doubt."""
    size, width = len(given.noul), len(question.options)
    confidence, score = np.full(size, np.nan), np.full(size, np.nan)
    if question.type == "noul":
        sound = (given.noul >= 0) & (given.noul <= 1)
        probabilities = np.column_stack([(1 - given.noul).round(DERIVED_DECIMALS), given.noul])
        choice = (given.noul > 0.5).astype(np.int16)
    else:
        absent = np.isnan(given.probabilities).all(axis=1)
        probabilities = np.nan_to_num(given.probabilities)
        adds_up = abs(probabilities.sum(axis=1) - 1) <= _rounding(width)
        sound = absent | (adds_up & ((probabilities >= 0) & (probabilities <= 1)).all(axis=1))
        choice = np.where(absent, -1, probabilities.argmax(axis=1)).astype(np.int16)
        probabilities[absent] = np.nan
        confidence = given.confidence
        if question.type == "score":
            score = given.score
        else:
            choice = np.where(given.choice == -1, choice, given.choice).astype(np.int16)
        sound &= (choice >= 0) & ~((confidence < 0) | (confidence > 1))
        sound &= ~((score < 0) | (score > width - 1))
    plain = np.flatnonzero(sound & given.is_plain)
    doubtful = np.flatnonzero(~(sound & given.is_plain))
    ours = _completed(
        question,
        Distinct(
            probabilities[plain],
            choice[plain],
            confidence[plain],
            score[plain],
            [None] * len(plain),
        ),
    )
    rest = read_answers(question, recorded(doubtful) if len(doubtful) else Coded([], doubtful))
    codes = np.empty(size, np.intp)
    codes[plain], codes[doubtful] = np.arange(len(plain)), rest.codes.astype(np.intp) + len(plain)
    theirs = rest.distinct
    both = Distinct(
        np.concatenate([ours.probabilities, theirs.probabilities]),
        np.concatenate([ours.choice, theirs.choice]),
        np.concatenate([ours.confidence, theirs.confidence]),
        np.concatenate([ours.score, theirs.score]),
        [*ours.problem, *theirs.problem],
    )
    return Answers(question, both, codes)


def with_options(question: Question, recorded: Coded[Any]) -> Question:
    """A question that lists no options takes those of its answers."""
    if question.options or question.shared is not None:
        return question
    seen = options_seen(question.type, recorded.values)
    # More options than one request can hold: they must differ by case.
    too_many = len(seen) > MAX_OPTIONS
    return replace(question, shared=()) if too_many else replace(question, options=seen)


def _read_by_case(question: Question, recorded: Coded[Any], offered: Coded[Any] | None) -> Answers:
    pairs = recorded.paired(offered) if offered else recorded.map(lambda answer: (answer, None))
    own: list[tuple[str, ...]] = []
    faults = {}
    for row, (answer, given) in enumerate(pairs.values):
        try:
            own.append(_options_of_case(question, answer, given))
        except InputError as error:
            own.append(())
            faults[row] = MISSING if answer is None else f"cannot be checked: {error}"
    every = dict.fromkeys(chain(question.common_options, *own, [NOT_OFFERED]))
    place = {option: position for position, option in enumerate(every)}
    width = max(map(len, [question.common_options, *own])) + 1
    cells = np.full((len(own), width), -1, np.int32)
    for row, options in enumerate(own):
        cells[row, : len(options)] = [place[option] for option in options]
    indexes = ({option: cell for cell, option in enumerate(options)} for options in own)
    read = _read_all(question, [answer for answer, _ in pairs.values], indexes, width, cells)
    distinct = read._replace(
        choice=cells[np.arange(len(own)), read.choice],  # No choice, -1, finds the spare cell's -1.
        problem=[faults.get(row, problem) for row, problem in enumerate(read.problem)],
    )
    return Answers(replace(question, options=tuple(every)), distinct, pairs.codes)


def _read_all(
    question: Question,
    answers: Sequence[Any],
    indexes: Iterable[dict[str, int]],
    width: int,
    cells: Ints | None = None,
) -> Distinct:
    size = len(answers)
    probabilities = np.zeros((size, width))
    choice = np.full(size, -1, np.int16)
    confidence, score = np.full(size, np.nan), np.full(size, np.nan)
    problems: list[str | None] = [None] * size
    for row, (answer, index) in enumerate(zip(answers, indexes, strict=False)):
        try:
            probabilities[row, : len(index)], choice[row], confidence[row], score[row] = _read(
                question, index, answer
            )
        except _InvalidAnswerError as problem:
            problems[row] = str(problem)
    probabilities[(choice < 0) | np.isnan(probabilities).any(axis=1)] = np.nan
    return _completed(question, Distinct(probabilities, choice, confidence, score, problems, cells))


def _completed(question: Question, read: Distinct) -> Distinct:
    if question.type == "noul" or not read.probabilities.shape[1]:
        return read
    confidence, score = derive(question, read.probabilities, read.cells)
    return read._replace(
        confidence=np.where(np.isnan(read.confidence), confidence, read.confidence),
        score=np.where(np.isnan(read.score), score, read.score),
    )


def _rounding(options: int) -> float:
    return min(ROUNDING_PER_OPTION * options, MAX_ROUNDING) + 1e-9


def problem_with(question: Question, answer: Any, offered: Sequence[str] = ()) -> str | None:
    """What `read_answers` would find wrong with one answer, without building its arrays."""
    options = question.options or offered or options_seen(question.type, [answer])
    try:
        _read(question, {option: position for position, option in enumerate(options)}, answer)
    except _InvalidAnswerError as problem:
        return str(problem)
    return None


def derive(
    question: Question, probabilities: Floats, cells: Ints | None = None
) -> tuple[Floats, Floats]:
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
        size = np.asarray(width if cells is None else (cells >= 0).sum(axis=1))
        even = (size > 1) / np.maximum(size, 1)
        confidence = (probabilities.max(axis=1) - even) / (1 - even)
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
    return tuple(seen)


def _options_of_case(question: Question, answer: Any, offered: Any) -> tuple[str, ...]:
    """A log that does not keep what a case offered still shows it, in the answer."""
    own = options_seen("choice", [answer]) if offered is None else question.own_options(offered)
    return tuple(dict.fromkeys([*question.common_options, *own]))[:MAX_OPTIONS]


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
    if abs(total - 1) > _rounding(len(index)):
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
