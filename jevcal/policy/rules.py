"""A policy's rules, thresholds and actions, checked against its questions."""

from collections.abc import Mapping

from jevcal.errors import InputError
from jevcal.policy import expressions
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf, Rule, Threshold
from jevcal.policy.nodes import (
    AnswerNumber,
    Constant,
    Node,
    answers_in,
    comparisons_in,
    facts_in,
    thresholds_in,
    walk,
)
from jevcal.policy.questions import Question
from jevcal.policy.schema import (
    MAX_RULES,
    PolicyFile,
    Role,
    ThresholdTable,
    about,
    check_count,
)
from jevcal.spelling import find_word
from jevcal.text import listed, printable, quoted, suggestion


def read_rules(file: PolicyFile, questions: Mapping[str, Question]) -> tuple[Rule, ...]:
    check_count("rules", len(file.rules), MAX_RULES)
    rules: dict[str, Rule] = {}
    for number, table in enumerate(file.rules, 1):
        name = table.name or f"rule_{number}"
        with about(f"rule {quoted(name)}"):
            if name in (*rules, OTHERWISE, ON_ERROR):
                raise InputError("that name is taken. Give each rule its own.")
            condition = expressions.parse(table.when, questions, file.thresholds)
            rule = Rule(name, table.when, read_action(table.then, file.actions, "then"), condition)
            _check_literals(rule, questions)
        rules[name] = rule
    return tuple(rules.values())


def read_thresholds(
    file: PolicyFile, rules: tuple[Rule, ...], questions: Mapping[str, Question]
) -> dict[str, Threshold]:
    thresholds, scales = {}, _scales(rules, questions)
    for name, table in file.thresholds.items():
        with about(f"threshold {quoted(name)}"):
            thresholds[name] = _threshold(table, scales.get(name))
    return thresholds


def _highest(node: Node, questions: Mapping[str, Question]) -> int | None:
    """The top of the range of the answers in `node`; None if it holds no numeric answer."""
    tops = (
        len(questions[answer.question].options) - 1 if answer.field == "score" else 1
        for answer in answers_in(node)
        if isinstance(answer, AnswerNumber)
    )
    return max(tops, default=None)


def _check_literals(rule: Rule, questions: Mapping[str, Question]) -> None:
    """`noul >= 70` for 70% would never hold, and so silently switch its rule off."""
    for comparison in comparisons_in(rule.condition):
        highest = _highest(comparison, questions)
        if highest is None or facts_in(comparison):
            continue
        for node in walk(comparison):
            if isinstance(node, Constant) and not 0 <= node.value <= highest:
                question = printable(answers_in(comparison)[0].question, 60)
                raise InputError(f"{node.value:g} is outside {question}'s range, 0 to {highest}.")


def _scales(
    rules: tuple[Rule, ...], questions: Mapping[str, Question]
) -> dict[str, tuple[float, float]]:
    """For each threshold, the narrowest range of the answers that it is compared with."""
    tops: dict[str, int] = {}
    for rule in rules:
        for comparison in comparisons_in(rule.condition):
            if (highest := _highest(comparison, questions)) is not None:
                for name in thresholds_in(comparison):
                    tops[name] = min(highest, tops.get(name, highest))
    return {name: (0.0, float(top)) for name, top in tops.items()}


def _threshold(table: ThresholdTable, scale: tuple[float, float] | None) -> Threshold:
    for key, number in (("value", table.value), ("min", table.min), ("max", table.max)):
        if scale and number is not None and not scale[0] <= number <= scale[1]:
            raise InputError(
                f"{key} {number:g} is outside its question's range, 0 to {scale[1]:g}."
            )
    ordered = [number for number in (table.min, table.value, table.max) if number is not None]
    if ordered != sorted(ordered):
        raise InputError("it needs min <= value <= max.")
    return Threshold(table.value, table.min, table.max, table.fixed, scale)


def read_action(word: str, actions: Mapping[str, Role], key: str) -> str:
    action = find_word(word, actions)
    if action is None:
        raise InputError(f"{key}: unknown action {quoted(word)}. {suggestion(word, actions)}")
    return action


def read_on_error(file: PolicyFile) -> str:
    if file.on_error is not None:
        return read_action(file.on_error, file.actions, ON_ERROR)
    for role in ("ask", "block"):
        for action in file.actions:
            if file.actions[action] == role:
                return action
    raise InputError("on_error is missing, and no action has the role ask or block. Set it.")


def read_otherwise(file: PolicyFile, questions: Mapping[str, Question]) -> str | ChoiceOf:
    match file.otherwise:
        case str(word):
            return read_action(word, file.actions, OTHERWISE)
        case {"choice_of": str(name), **rest} if not rest:
            choices = [question.id for question in questions.values() if question.type == "choice"]
            if name not in choices:
                hint = suggestion(name, choices)
                raise InputError(f"otherwise: {quoted(name)} is not a choice question. {hint}")
            options = questions[name].common_options
            if strangers := [word for word in options if word not in file.actions]:
                raise InputError(f"otherwise: add {listed(strangers)} to [actions], with a role.")
            return ChoiceOf(name)
    raise InputError('otherwise must be an action or { choice_of = "question" }.')
