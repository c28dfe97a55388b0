"""From a policy's TOML to a `Policy`, refusing whatever could decide other than it reads."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from jevcal.errors import InputError
from jevcal.files import read_text
from jevcal.policy import expressions, placeholders
from jevcal.policy.corrections import check_correction, outdated_corrections
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf, Policy, Rule, Threshold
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
from jevcal.policy.questions import MAX_LEVELS, MAX_OPTIONS, NOUL_OPTIONS, Question, levels
from jevcal.policy.schema import (
    MAX_NESTING,
    MAX_POLICY_BYTES,
    MAX_QUESTIONS,
    MAX_RULES,
    MAX_THRESHOLDS,
    POLICY_VERSION,
    TOO_DEEP,
    PolicyFile,
    QuestionTable,
    Role,
    ThresholdTable,
    about,
    check_count,
    check_nesting,
    validated,
)
from jevcal.policy.state import check_layout, misspelt_placeholders
from jevcal.spelling import as_number, find_word
from jevcal.text import listed, printable, quoted, suggestion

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


# tomllib takes quadratic time over the parts of a dotted key, so these are found beforehand.
_KEY_PART = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?m)(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_NESTING}}}")
_PRESET_FOLDER = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _PRESET_FOLDER.glob("*.toml")))


def load_policy(source: str | PathLike[str]) -> Policy:
    """Read a policy from a TOML file, or a preset by its name.

    >>> load_policy("command-gate").threshold_values
    {'untrusted': 0.5, 'min_confidence': 0.5, 'requested': 0.8}
    """
    if not isinstance(source, str | PathLike):
        raise InputError(f"A policy is a preset's name or a path, not {type(source).__name__}.")
    path = Path(source)
    # A preset outranks a file of its name: a script called `deploy` is no policy, and a live gate
    # must not take its rules from whatever lies in the agent's folder.
    if source in PRESETS:
        return load_preset(str(source))
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
        hint = suggestion(str(source), PRESETS)
        raise InputError(f"{quoted(source)} is neither a policy file nor a preset. {hint}")
    with about(str(path)):
        return parse_policy(read_text(path, MAX_POLICY_BYTES), path.absolute())


def load_preset(name: str) -> Policy:
    return parse_policy(preset_text(name), None)


def preset_text(name: str) -> str:
    if name not in PRESETS:
        raise InputError(f"Unknown preset {quoted(name)}. {suggestion(name, PRESETS)}")
    return read_text(_PRESET_FOLDER / f"{name}.toml", MAX_POLICY_BYTES)


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise InputError(TOO_DEEP)
    try:
        content = tomllib.loads(text)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        line = _faulty_line(text, str(error))
        raise InputError(f"not valid TOML: {error}{line}") from None
    check_nesting(content)
    return content


def parse_policy(text: str, path: Path | None) -> Policy:
    content = parse_toml(text)
    if not content:
        raise InputError("it is empty. `jevcal init` writes a policy to edit.")
    if (version := as_number(content.get("version"))) > POLICY_VERSION:
        raise InputError(f"version {version:g} is from a newer jevcal. Upgrade jevcal to read it.")
    file = validated(PolicyFile, content)
    if not 0 < len(file.actions) <= MAX_OPTIONS:
        raise InputError(f"[actions] must list from 1 to {MAX_OPTIONS} actions.")
    if file.backend != "typesafe" and not file.model:
        raise InputError(f"the back end {file.backend} has no default model. Set model.")
    check_count("thresholds", len(file.thresholds), MAX_THRESHOLDS)
    questions = read_questions(file, path)
    for name in (*file.thresholds, *questions):
        if name in expressions.RESERVED_NAMES or (name in questions and name in file.thresholds):
            raise InputError(f"the name {quoted(name)} is taken. Rename the threshold or question.")
    rules = _rules(file, questions)
    thresholds, scales = {}, _scales(rules, questions)
    for name, table in file.thresholds.items():
        with about(f"threshold {quoted(name)}"):
            thresholds[name] = _threshold(table, scales.get(name))
    with about("[state]"):
        check_layout(file.state)
    for name, correction in file.corrections.items():
        with about(f"correction {quoted(name)}"):
            check_correction(name, correction, questions)
    on_error = _on_error(file)
    return Policy(
        name=file.name or (path.stem if path else "policy"),
        backend=file.backend,
        model=file.model,
        redact=file.redact,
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
        corrections=file.corrections,
        evidence=file.evidence,
        load_warnings=(
            *_warnings(file, questions, rules, on_error),
            *outdated_corrections(file, questions),
        ),
        text=text,
        path=path,
        parse=parse_policy,
        files=tuple(filter(None, (path, wording_file(file, path)))),
    )


def _faulty_line(text: str, message: str) -> str:
    number = message.rpartition("(at line ")[2].partition(",")[0]
    return f": {quoted(text.split(chr(10))[int(number) - 1].strip())}" if number.isdigit() else ""


def _rules(file: PolicyFile, questions: Mapping[str, Question]) -> tuple[Rule, ...]:
    check_count("rules", len(file.rules), MAX_RULES)
    rules: dict[str, Rule] = {}
    for number, table in enumerate(file.rules, 1):
        name = table.name or f"rule_{number}"
        with about(f"rule {quoted(name)}"):
            if name in (*rules, OTHERWISE, ON_ERROR):
                raise InputError("that name is taken. Give each rule its own.")
            condition = expressions.parse(table.when, questions, file.thresholds)
            rule = Rule(name, table.when, _action(table.then, file.actions, "then"), condition)
            _check_literals(rule, questions)
        rules[name] = rule
    return tuple(rules.values())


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
            options = questions[name].common_options
            if strangers := [word for word in options if word not in file.actions]:
                raise InputError(f"otherwise: add {listed(strangers)} to [actions], with a role.")
            return ChoiceOf(name)
    raise InputError('otherwise must be an action or { choice_of = "question" }.')


def _warnings(
    file: PolicyFile, questions: Mapping[str, Question], rules: tuple[Rule, ...], on_error: str
) -> Iterator[str]:
    for name in misspelt_placeholders(file.state, questions.values())[:1]:
        yield (
            f"{quoted('$' + name)} is sent as it stands: inside a text, only $context.NAME and "
            f"$facts.NAME are filled in. If that is meant, write {quoted('$$' + name)}."
        )
    if file.actions[on_error] == "allow":
        yield f"on_error is {quoted(on_error)}: a failed call or a missing answer is allowed."
    used = {name for rule in rules for name in rule.thresholds}
    for name in sorted(file.thresholds.keys() - used):
        # Beside its near twin, this is a change of value that would silently change nothing.
        if meant := difflib.get_close_matches(name[:100], used, n=1, cutoff=0.92):
            raise InputError(
                f"no rule uses threshold {quoted(name)}. Did you mean {quoted(meant[0])}? "
                "If not, delete it."
            )
        yield f"No rule uses the threshold {quoted(name)}."
