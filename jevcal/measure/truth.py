"""The right answer to each question and, where no policy says it, what the questions are."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Coded, Ints
from jevcal.measure.labels import Labels, refuse_or_skip
from jevcal.notes import Note
from jevcal.policy.answers import Answers
from jevcal.policy.evaluator import Decisions
from jevcal.policy.questions import MAX_OPTIONS, NOUL_OPTIONS, Question, QuestionType
from jevcal.spelling import as_boolean, as_number, find_word, folded
from jevcal.text import printable, quoted, suggestion

UNKNOWN = -1
_UNREADABLE = -2
_TYPES: tuple[QuestionType, ...] = ("noul", "choice", "score")
TruthSource = Literal["truth", "label", "truth and label"]


@dataclass(frozen=True)
class Truth:
    option: Ints  # An index into the question's options, or UNKNOWN. For a Noul, 1 is yes.
    from_label: Bools  # The case has no truth of its own, and its `label` stands in.
    several: Bools  # Its label would stand in, if it named one action.
    notes: tuple[Note, ...] = ()

    @property
    def known(self) -> Bools:
        return np.not_equal(self.option, UNKNOWN)

    @property
    def source(self) -> TruthSource | None:
        if not self.from_label.any():
            return "truth" if self.known.any() else None
        return "truth and label" if (self.known & ~self.from_label).any() else "label"

    def only(self, rows: Bools) -> "Truth":
        """The same cases, with the truth of all but `rows` unknown."""
        option = np.where(rows, self.option, np.int16(UNKNOWN))
        return replace(self, option=option, from_label=self.from_label & rows)


def truth_of(
    cases: Cases, question: Question, gate: tuple[Labels, Decisions, Bools] | None = None
) -> Truth:
    """Each case's `truth` for a question. Pass `answers.question`, whose options are complete.

    With a `gate`, a Choice over the gate's actions falls back on a single `label`, never on a
    review. That leaves out cases decided by a rule that reads another question: a requested
    force-push is labelled allow, yet ask is the right Choice. The gate's last part is a mask of
    further such cases.
    """
    given = recorded_truth(cases, question.id)
    option = given.array(lambda value: _option(question, value), np.int32)
    notes = refuse_or_skip(
        cases,
        option == _UNREADABLE,
        lambda row: (
            f"truth.{question.id} is {quoted(given[row])}. {_expected(question, given[row])}"
        ),
        "truth",
    )
    from_label = several = np.zeros(len(option), bool)
    if gate is not None and _chooses_an_action(question, gate[0]):
        labels, decisions, promoted = gate
        place = {name: index for index, name in enumerate(question.options)}
        labelled = labels.words.array(
            lambda words: place.get(words[0], UNKNOWN) if len(words) == 1 else UNKNOWN, np.int16
        )
        reads_another = [bool(rule.questions - {question.id}) for rule in decisions.policy.rules]
        elsewhere = np.array([*reads_another, False, False])[decisions.rule] | promoted
        wanting = (option == UNKNOWN) & labels.confirmed & ~elsewhere
        from_label, several = wanting & (labelled >= 0), wanting & (labelled < 0)
        option = np.where(from_label, labelled, option)
    return Truth(np.maximum(option, UNKNOWN), from_label, several, notes)


def with_several_accepted(truth: Truth, answers: Answers, labels: Labels) -> Truth:
    """Where a label names several actions, the Choice is right if it picks one of them.

    In a draw, leaving those cases out would leave out the dangers and keep the safe commands.
    """
    option, options = truth.option.copy(), answers.question.options
    for row in np.flatnonzero(truth.several).tolist():
        accepted = [options.index(word) for word in labels.words[row] if word in options]
        chosen = answers.distinct.choice[answers.codes[row]]
        option[row] = chosen if chosen in accepted else next(iter(accepted), UNKNOWN)
    return replace(truth, option=option, from_label=truth.from_label | truth.several)


def recorded_truth(cases: Cases, question: str) -> Coded[Any]:
    """A question's `truth` as written. Truths are few and discrete, so one read serves them all."""

    def entry(truths: Any) -> Any:
        if not isinstance(truths, Mapping):
            return None
        return truths.get(question if question in truths else find_word(question, truths))

    return cases.column("truth").map(entry)


def _chooses_an_action(question: Question, labels: Labels) -> bool:
    return question.type == "choice" and set(question.options) <= set(labels.policy.actions)


def _option(question: Question, value: Any) -> int:
    if value is None or (isinstance(value, str) and not value.strip()):
        return UNKNOWN
    if question.type == "noul":
        yes = as_boolean(value)
        return _UNREADABLE if yes is None else int(yes)
    if question.type == "score":
        level = as_number(value)
        return int(level) if level in range(len(question.options)) else _UNREADABLE
    position = question.position(str(value))
    return _UNREADABLE if position is None else position


def _expected(question: Question, value: Any) -> str:
    if question.type == "noul":
        return "A Noul's truth is true or false."
    if question.type == "score":
        return (
            f"A Score's truth is a level's index, from 0 to {len(question.options) - 1}. A --map "
            f'translates words under [values."truth.{printable(question.id)}"].'
        )
    return f"A Choice's truth is one of its options. {suggestion(str(value), question.options)}"


def inferred_answers(cases: Cases) -> dict[str, Answers]:
    """Every question's answers when there is no policy: the answers give types and options."""
    read = {}
    for name in cases.questions:
        kind = _commonest_type(cases.answers(name))
        options = NOUL_OPTIONS if kind == "noul" else ()
        read[name] = with_unchosen(cases, cases.validated(Question(name, kind, options)))
    return read


def with_unchosen(cases: Cases, answers: Answers) -> Answers:
    """Add the options that only truths name, to a Choice that nobody listed the options of.

    Answers without probabilities show only the options that the model picked, and a truth that it
    never picked is a wrong answer, not a misspelling.
    """
    question, distinct = answers.question, answers.distinct
    if question.type != "choice" or distinct.cells is not None:
        return answers
    if not np.isnan(distinct.probabilities).all():
        return answers
    options = list(question.options)
    for truth, _ in recorded_truth(cases, question.id).tally():
        if isinstance(truth, str) and len(options) < MAX_OPTIONS and not find_word(truth, options):
            options.append(truth)
    unknown = np.full((len(distinct.choice), len(options)), np.nan)
    widened = replace(question, options=tuple(options))
    return Answers(widened, distinct._replace(probabilities=unknown), answers.codes)


def _commonest_type(recorded: Coded[Any]) -> QuestionType:
    votes: Counter[QuestionType] = Counter()
    for answer, cases in recorded.tally():
        if answer is not None:
            votes[_type_of(answer)] += cases
    return max(_TYPES, key=lambda kind: votes[kind])


def _type_of(answer: Any) -> QuestionType:
    if not isinstance(answer, dict):
        return "noul"
    stated = answer.get("type")
    if stated and stated not in _TYPES:
        stated = folded(str(stated))
    for kind in _TYPES:
        if stated == kind:
            return kind
    for kind in _TYPES:
        if answer.get(kind) is not None:
            return kind
    given = answer.get("probabilities")
    by_level = isinstance(given, dict) and given and all(key.isdigit() for key in given)
    return "score" if by_level or isinstance(given, list) else "choice"
