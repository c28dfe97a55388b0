"""From a policy's TOML to a `Policy`, refusing whatever could decide other than it reads."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from jevcal.errors import InputError
from jevcal.files import read_text
from jevcal.policy import expressions
from jevcal.policy.corrections import check_correction, outdated_corrections
from jevcal.policy.model import Policy, Rule
from jevcal.policy.questions import MAX_OPTIONS, Question
from jevcal.policy.rules import (
    read_action,
    read_on_error,
    read_otherwise,
    read_rules,
    read_thresholds,
)
from jevcal.policy.schema import (
    MAX_NESTING,
    MAX_POLICY_BYTES,
    MAX_THRESHOLDS,
    POLICY_VERSION,
    TOO_DEEP,
    PolicyFile,
    about,
    check_count,
    check_nesting,
    validated,
)
from jevcal.policy.state import check_layout, misspelt_placeholders
from jevcal.policy.wording import read_questions, wording_file
from jevcal.spelling import as_number
from jevcal.text import quoted, suggestion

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
    rules = read_rules(file, questions)
    thresholds = read_thresholds(file, rules, questions)
    with about("[state]"):
        check_layout(file.state)
    for name, correction in file.corrections.items():
        with about(f"correction {quoted(name)}"):
            check_correction(name, correction, questions)
    on_error = read_on_error(file)
    return Policy(
        name=file.name or (path.stem if path else "policy"),
        backend=file.backend,
        model=file.model,
        redact=file.redact,
        actions=file.actions,
        questions=questions,
        thresholds=thresholds,
        rules=rules,
        otherwise=read_otherwise(file, questions),
        on_error=on_error,
        irreversible=frozenset(
            read_action(word, file.actions, "irreversible") for word in file.irreversible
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
