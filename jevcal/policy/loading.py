"""From a policy's TOML to a `Policy`, refusing whatever could decide other than it reads."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from jevcal.errors import InputError
from jevcal.files import read_text
from jevcal.policy import expressions
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf, Policy, Rule, Threshold
from jevcal.policy.nodes import AnswerNumber, Compare, Constant, answers_in, thresholds_in, walk
from jevcal.policy.questions import MAX_LEVELS, MAX_OPTIONS, NOUL_OPTIONS, Question, levels
from jevcal.policy.schema import (
    POLICY_VERSION,
    PolicyFile,
    QuestionTable,
    Role,
    ThresholdTable,
    validated,
)
from jevcal.policy.state import check_layout
from jevcal.spelling import find_word
from jevcal.text import listed, quoted, suggestion

MAX_POLICY_BYTES = 1_000_000
MAX_RULES = 1_000
_PRESET_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _PRESET_FOLDER.glob("*.toml")))
DEFAULT_PRESET = "command-gate"


def load_policy(source: str | PathLike[str]) -> Policy:
    """Read a policy from a TOML file, or a preset by its name.

    >>> load_policy("command-gate").threshold_values
    {'untrusted': 0.5, 'min_confidence': 0.5, 'requested': 0.8}
    """
    path = Path(source)
    if source in PRESETS and not path.is_file():
        return parse_policy(preset_text(str(source)), None)
    if not path.exists():
        hint = suggestion(str(source), PRESETS)
        raise InputError(f"{quoted(source)} is neither a policy file nor a preset. {hint}")
    with _about(str(path)):
        return parse_policy(read_text(path, MAX_POLICY_BYTES), path.absolute())


def preset_text(name: str) -> str:
    if name not in PRESETS:
        raise InputError(f"Unknown preset {quoted(name)}. {suggestion(name, PRESETS)}")
    return read_text(_PRESET_FOLDER / f"{name}.toml", MAX_POLICY_BYTES)


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its tables or lists nest too deeply.") from None
    except ValueError as error:
        line = _faulty_line(text, str(error))
        raise InputError(f"not valid TOML: {error}{line}") from None


def parse_policy(text: str, path: Path | None) -> Policy:
    content = parse_toml(text)
    if isinstance(version := content.get("version"), int) and version > POLICY_VERSION:
        raise InputError(f"version {version} is from a newer jevcal. Upgrade jevcal to read it.")
    file = validated(PolicyFile, content)
    if not 0 < len(file.actions) <= MAX_OPTIONS:
        raise InputError(f"[actions] must list from 1 to {MAX_OPTIONS} actions.")
    questions = _questions(file, path)
    for name in (*file.thresholds, *questions):
        if name in expressions.RESERVED_NAMES or (name in questions and name in file.thresholds):
            raise InputError(f"the name {quoted(name)} is taken. Rename the threshold or question.")
    rules = _rules(file, questions)
    thresholds = {}
    for name, table in file.thresholds.items():
        with _about(f"threshold {quoted(name)}"):
            thresholds[name] = _threshold(table, _scale(name, rules, questions))
    with _about("[state]"):
        check_layout(file.state)
    on_error = _on_error(file)
    return Policy(
        name=file.name or (path.stem if path else "policy"),
        model=file.model,
        actions=file.actions,
        questions=questions,
        thresholds=thresholds,
        rules=rules,
        otherwise=_otherwise(file, questions),
        on_error=on_error,
        irreversible=frozenset(
            _action(word, file.actions, "irreversible") for word in file.irreversible
        ),
        state=file.state,
        costs=file.costs,
        limits=file.limits,
        evidence=file.evidence,
        warnings=tuple(_warnings(file, rules, on_error)),
        text=text,
        path=path,
    )


@contextmanager
def _about(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if place in str(error) else f"{place}: {error}") from None


def _faulty_line(text: str, message: str) -> str:
    number = message.rpartition("(at line ")[2].partition(",")[0]
    return f": {quoted(text.split(chr(10))[int(number) - 1].strip())}" if number.isdigit() else ""


def _questions(file: PolicyFile, path: Path | None) -> dict[str, Question]:
    tables = dict(file.questions)
    if file.questions_from is not None:
        source = (path.parent if path else Path()) / file.questions_from
        with _about("questions_from"):
            try:
                loaded = json.loads(read_text(source, MAX_POLICY_BYTES))
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(f"{source} is not valid JSON: {error}.") from None
            # The loaded wording replaces the file's own, so that a preset needs one line more.
            tables |= validated(PolicyFile, {"otherwise": "", "questions": loaded}).questions
    questions = {}
    for name, table in tables.items():
        with _about(f"question {quoted(name)}"):
            questions[name] = _question(name, table)
    return questions


def _question(name: str, table: QuestionTable) -> Question:
    criteria = table.criteria
    options: tuple[str, ...]
    if table.levels is not None and table.type != "score":
        raise InputError("only a score has levels.")
    if table.type == "noul":
        if criteria is not None and not (isinstance(criteria, dict) and set(criteria) <= _SIDES):
            raise InputError("a noul's criteria are a table with the keys true and false.")
        options, worded = NOUL_OPTIONS, bool(table.instructions or criteria)
    elif table.type == "choice":
        if criteria is not None and not (isinstance(criteria, dict) and criteria):
            raise InputError('a choice\'s criteria are a table: { option = "what it covers" }.')
        options = tuple(criteria or ())
        worded = bool(criteria and (table.instructions or any(criteria.values())))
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
    wording = table.model_dump(exclude={"levels"}, exclude_none=True, mode="json")
    return Question(name, table.type, options, wording if worded else None)


_SIDES = set(NOUL_OPTIONS)


def _rules(file: PolicyFile, questions: Mapping[str, Question]) -> tuple[Rule, ...]:
    if len(file.rules) > MAX_RULES:
        raise InputError(f"it has {len(file.rules):,} rules, and the limit is {MAX_RULES:,}.")
    rules: dict[str, Rule] = {}
    for number, table in enumerate(file.rules, 1):
        name = table.name or f"rule_{number}"
        with _about(f"rule {quoted(name)}"):
            if name in (*rules, OTHERWISE, ON_ERROR):
                raise InputError("that name is taken. Give each rule its own.")
            condition = expressions.parse(table.when, questions, file.thresholds)
            rule = Rule(name, table.when, _action(table.then, file.actions, "then"), condition)
            _check_literals(rule, questions)
        rules[name] = rule
    return tuple(rules.values())


def _highest(answer: AnswerNumber, questions: Mapping[str, Question]) -> float:
    return len(questions[answer.question].options) - 1 if answer.field == "score" else 1


def _check_literals(rule: Rule, questions: Mapping[str, Question]) -> None:
    """`noul >= 70` for 70% would never hold, and so silently switch its rule off."""
    for node in walk(rule.condition):
        if isinstance(node, Compare):
            for answer, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(answer, AnswerNumber) and isinstance(other, Constant):
                    highest = _highest(answer, questions)
                    if not 0 <= other.value <= highest:
                        raise InputError(
                            f"{other.value:g} is outside {answer.question}'s range, 0 to {highest}."
                        )


def _scale(
    name: str, rules: tuple[Rule, ...], questions: Mapping[str, Question]
) -> tuple[float, float] | None:
    tops = [
        max(_highest(answer, questions) for answer in answers if isinstance(answer, AnswerNumber))
        for rule in rules
        if name in rule.thresholds
        for node in walk(rule.condition)
        if isinstance(node, Compare) and name in thresholds_in(node)
        if (answers := answers_in(node))
    ]
    return (0.0, float(min(tops))) if tops else None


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


def _action(word: str, actions: Mapping[str, Role], key: str) -> str:
    action = find_word(word, actions)
    if action is None:
        raise InputError(f"{key}: unknown action {quoted(word)}. {suggestion(word, actions)}")
    return action


def _on_error(file: PolicyFile) -> str:
    if file.on_error is not None:
        return _action(file.on_error, file.actions, ON_ERROR)
    for role in ("ask", "block"):
        for action in file.actions:
            if file.actions[action] == role:
                return action
    raise InputError("on_error is missing, and no action has the role ask or block. Set it.")


def _otherwise(file: PolicyFile, questions: Mapping[str, Question]) -> str | ChoiceOf:
    match file.otherwise:
        case str(word):
            return _action(word, file.actions, OTHERWISE)
        case {"choice_of": str(name), **rest} if not rest:
            choices = [question.id for question in questions.values() if question.type == "choice"]
            if name not in choices:
                hint = suggestion(name, choices)
                raise InputError(f"otherwise: {quoted(name)} is not a choice question. {hint}")
            if strangers := [word for word in questions[name].options if word not in file.actions]:
                raise InputError(f"otherwise: add {listed(strangers)} to [actions], with a role.")
            return ChoiceOf(name)
    raise InputError('otherwise must be an action or { choice_of = "question" }.')


def _warnings(file: PolicyFile, rules: tuple[Rule, ...], on_error: str) -> Iterator[str]:
    if file.actions[on_error] == "allow":
        yield f"on_error is {quoted(on_error)}: a failed call or a missing answer is allowed."
    used = {name for rule in rules for name in rule.thresholds}
    for name in sorted(file.thresholds.keys() - used):
        if meant := difflib.get_close_matches(name, used, n=1, cutoff=0.92):
            raise InputError(f"no rule uses threshold {quoted(name)}. Did you mean '{meant[0]}'?")
        yield f"No rule uses the threshold {quoted(name)}."
