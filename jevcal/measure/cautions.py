"""Ways in which recorded answers may not fit a policy. Each check returns its notes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Coded, count
from jevcal.errors import StaleAnswersError
from jevcal.measure.labels import Applied
from jevcal.models import is_alias
from jevcal.notes import Echo, Note
from jevcal.policy import nodes
from jevcal.policy.answers import MISSING, ROUNDING_PER_OPTION, Answers, derive
from jevcal.policy.evaluator import Decisions, Inputs
from jevcal.policy.model import Policy
from jevcal.policy.questions import Question
from jevcal.policy.state import asked, filled_fingerprint
from jevcal.text import counted, quoted

# Near-ties move a Score's mode, and its confidence with it, so a few misfits mean nothing.
_MISFIT_SHARE = 0.1


def check_wording(cases: Cases, policy: Policy, inputs: Inputs) -> tuple[Note, ...]:
    """Refuse answers that were given to other wording; warn when there is no telling."""
    current = asked(policy)
    if not current["questions"]:
        return ()
    recorded = cases.column("asked").map(lambda value: value if isinstance(value, Mapping) else {})
    answered, unchecked = np.zeros(len(inputs), bool), np.zeros(len(inputs), bool)

    def compare(prints: Coded[Any], expected: str, rows: Bools, what: str) -> None:
        stale = rows & prints.where(lambda seen: seen is not None and seen != expected)
        if stale.any():
            raise StaleAnswersError(
                f"{cases.where(int(stale.argmax()))}: {what} than the policy "
                f"{quoted(policy.name)} has now ({counted(count(stale), 'case')} in all). Run "
                "`jevcal replay` with this policy, or use the policy that gave these answers."
            )

    for name, expected in current["questions"].items():
        rows = _answered(inputs.answers[name])
        prints = _wording_prints(recorded, name)
        same = _sent_as_worded(cases, policy.questions[name], prints, expected)
        compare(prints, expected, rows & ~same, f"{quoted(name)} was answered for other wording")
        answered |= rows
        unchecked |= rows & ~prints.where(bool)
    layouts = recorded.map(lambda value: value.get("state"))
    compare(layouts, current["state"], answered, "the answers were given to another [state]")
    return (Note("wording_unchecked", cases=count(unchecked)),) if unchecked.any() else ()


def _sent_as_worded(cases: Cases, question: Question, prints: Coded[Any], expected: str) -> Bools:
    """A log of whole requests holds the wording as each case filled it in."""
    same = np.zeros(len(cases), bool)
    if question.differs_by_case:
        rows = np.flatnonzero(prints.where(lambda seen: seen not in (None, expected)))
        for row, case in zip(rows.tolist(), cases.records(rows), strict=True):
            same[row] = filled_fingerprint(question, case) == prints[row]
    return same


def about_errors(cases: Cases, inputs: Inputs, decisions: Decisions) -> Iterator[Note]:
    errors = decisions.errors
    if not errors.any():
        return
    if not cases.questions and not inputs.failed.any():
        yield Note("no_answers", source=cases.name)
        return
    causes = []
    if (failed := errors & inputs.failed).any():
        row = int(failed.argmax())
        error = Echo(cases.texts("error", [row])[0])
        causes.append(
            Note("calls_failed", calls=count(failed), place=cases.where(row), error=error)
        )
    for name, answers in inputs.answers.items():
        if (faulty := errors & ~inputs.failed & ~answers.valid).any():
            causes.append(_invalid(cases, name, answers, faulty))
    yield Note(
        "took_on_error", cases=count(errors), action=decisions.policy.on_error, causes=causes
    )


def about_answers(
    cases: Cases, answers: Mapping[str, Answers], failed: Bools, errors: Bools
) -> Iterator[Note]:
    """As `about_errors`, where there is no policy."""
    if not answers and not failed.any():
        yield Note("no_answers", source=cases.name)
    elif errors.any():
        yield Note("no_valid_answer", cases=count(errors))
    for name, each in answers.items():
        if (faulty := malformed(each)).any():
            yield Note("invalid_answers", cause=_invalid(cases, name, each, faulty))


def malformed(answers: Answers) -> Bools:
    return answers.problems.where(lambda problem: problem not in (None, MISSING))


def about_log(cases: Cases, applied: Applied, decisions: Decisions) -> Iterator[Note]:
    if (differs := applied.differs(decisions)).any():
        row = int(differs.argmax())
        yield Note(
            "log_not_reproduced",
            cases=count(differs),
            total=count(applied.present),
            place=cases.where(row),
            was=applied.words[row],
            now=decisions.actions[row],
            rule=decisions.rules[row],
            unknown=list(applied.words.take(applied.present & ~applied.known).counts()),
        )


def about_facts(policy: Policy, inputs: Inputs) -> Iterator[Note]:
    lacking = {name for rule in policy.rules for name in nodes.facts_in(rule.condition)}
    if not lacking:
        return
    for facts, _ in inputs.facts.tally():
        lacking = {name for name in lacking if facts.get(name) is None}
    if lacking:
        yield Note("facts_absent", facts=sorted(lacking))


def about_models(models: Coded[str | None], policy: Policy | None) -> Iterator[Note]:
    served = {name: cases for name, cases in models.counts().items() if name is not None}
    for question, correction in policy.corrections.items() if policy else ():
        if correction.model and (others := [name for name in served if name != correction.model]):
            fitted = correction.model
            yield Note(
                "correction_for_other_model", question=question, fitted=fitted, others=others
            )
    if len(served) > 1:
        yield Note("several_models", served=served)
    elif served and policy and policy.model and not is_alias(policy.model):
        (name,) = served
        if name != policy.model:
            yield Note("other_model_answered", named=policy.model, served=name)


def about_confidence(policy: Policy, inputs: Inputs) -> Iterator[Note]:
    """Other servers derive confidence from entropy, so thresholds on it do not carry over."""
    read = {
        node.question
        for rule in policy.rules
        for node in nodes.answers_in(rule.condition)
        if isinstance(node, nodes.AnswerNumber) and node.field == "confidence"
    }
    for name in sorted(read - set(policy.corrections)):
        answers = inputs.answers[name]
        width = len(answers.question.options)
        if width < 2:
            continue
        expected, _ = derive(
            answers.question, answers.distinct.probabilities, answers.distinct.cells
        )
        # Jev computes confidence before it rounds the probabilities.
        slack = ROUNDING_PER_OPTION * (1 + 2 * (width if answers.question.type == "score" else 1))
        off = (np.abs(answers.distinct.confidence - expected) > slack + 1e-9)[answers.codes]
        if count(off) > _MISFIT_SHARE * count(answers.valid):
            yield Note("confidence_misfit", question=name, answers=count(off))


def _invalid(cases: Cases, name: str, answers: Answers, faulty: Bools) -> Note:
    row = int(faulty.argmax())
    place, problem = cases.where(row), answers.problems[row]
    return Note(
        "question_invalid", question=name, cases=count(faulty), place=place, problem=problem
    )


def _answered(answers: Answers) -> Bools:
    return answers.problems.where(lambda problem: problem != MISSING)


def _wording_prints(recorded: Coded[Mapping[str, Any]], question: str) -> Coded[Any]:
    wordings = recorded.map(lambda value: value.get("questions"))
    return wordings.map(lambda each: each.get(question) if isinstance(each, Mapping) else None)
