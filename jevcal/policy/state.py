"""The request that a policy makes of a case, and fingerprints of how it was asked."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from jevcal import secrets
from jevcal.errors import InputError
from jevcal.policy import placeholders
from jevcal.policy.questions import Question, fingerprint, wording_fingerprint
from jevcal.policy.schema import StateTable
from jevcal.text import quoted

if TYPE_CHECKING:
    from jevcal.policy.model import Policy

_MAX_LAYOUT_DEPTH = 20
_SENT = ("command", "context", "state", "facts")


def check_layout(state: StateTable) -> None:
    def check(part: Any, depth: int) -> None:
        if depth > _MAX_LAYOUT_DEPTH:
            raise InputError(f"layout nests deeper than the limit of {_MAX_LAYOUT_DEPTH}.")
        if isinstance(part, dict | list):
            for inner in part.values() if isinstance(part, dict) else part:
                check(inner, depth + 1)
        elif not isinstance(part, str | int | float):
            raise InputError(f"{quoted(part)} has no JSON form. Put it in quotes.")
        elif _is_field(part) and not (
            part in ("$command", "$context", "$facts")
            or str(part).startswith(("$context.", "$facts."))
        ):
            raise InputError(
                f"unknown field {quoted(part)}. Use $command, $context.NAME or $facts.NAME."
            )

    if not _is_text(state.layout):
        check(state.layout, 0)
    elif not placeholders.fields_in(state.layout):
        raise InputError('layout must be a table, "$command", or a text with $context.NAME in it.')
    if isinstance(state.layout, str) and state.format == "json":
        raise InputError('a layout that is a text is sent as it is. Remove format = "json".')


def fields_sent(policy: "Policy") -> set[str]:
    """What a request takes from a case that has no state of its own, such as `context.cwd`."""
    layout = policy.state.layout
    if _is_text(layout):
        return {*placeholders.fields_in(layout), *fields_asked(policy)}
    laid_out = (text[1:] for text in placeholders.texts_in(layout) if _is_field(text))
    return {*laid_out, *fields_asked(policy)}


def fields_asked(policy: "Policy") -> set[str]:
    """What the questions take from a case."""
    questions = policy.questions.values()
    return {field for each in questions for field in (*each.fields, each.options_from) if field}


class Parts(NamedTuple):
    """What a request takes from a case."""

    state: Any
    values: dict[str, Any]  # Of the fields that the questions name.
    secrets: int  # How many likely ones these held before any masking.


def build_request(policy: "Policy", case: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The state and the questions that any model is sent. Raises as `parts_to_send` does."""
    state, values, _ = parts_to_send(policy, case)
    return state, questions_with(policy, values)


def questions_with(policy: "Policy", values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: question.wording_for(values.get) for name, question in policy.questions.items()}


def parts_to_send(policy: "Policy", case: Mapping[str, Any]) -> Parts:
    """Masked unless the policy says not to. Raises `InputError` if the case lacks a part."""
    # Secrets are looked for before a state becomes JSON text, which escapes their quotes.
    state, is_json = _state_and_form(policy, case)
    values = values_asked(policy, case)
    searched = [state, values, _not_named_in_state(policy, case)]
    is_clean = all(secrets.mask_all(part) == part for part in searched if part)
    found = 0 if is_clean else secrets.count([state, values])
    if is_clean or not policy.redact:
        own = case.get("state")
        return Parts(_as_sent(policy, state, is_json) if own is None else own, values, found)
    _check_option_names(policy, values)
    hidden = secrets.mask_case({field: case.get(field) for field in _SENT})
    hidden["state"] = foreign_state(policy, case)  # It is masked below, once it is parsed.
    rebuilt, is_json = _state_and_form(policy, hidden)
    masked = secrets.mask_all(rebuilt)
    sent = build_state(policy, case) if masked == state else _as_sent(policy, masked, is_json)
    return Parts(sent, values_asked(policy, hidden), found)


def foreign_state(policy: "Policy", case: Mapping[str, Any]) -> Any:
    """A case's state, unless the policy builds that very one, as it did for the live log."""
    with suppress(InputError):
        if case.get("state") is None or case["state"] == build_state(
            policy, {**case, "state": None}
        ):
            return None
    return case["state"]


def _not_named_in_state(policy: "Policy", case: Mapping[str, Any]) -> dict[str, Any]:
    """Sent without its name or its source, a secret may show no sign of being one."""
    layout, context = policy.state.layout, case.get("context")
    if case.get("state") is not None or not isinstance(layout, dict):
        layout = {}
    parts = context.items() if isinstance(context, dict) else ()
    rest = {key: part for key, part in parts if layout.get(key) != f"$context.{key}"}
    if layout.get("command") != "$command":
        rest["$command"] = case.get("command")
    return rest | {"$facts": case["facts"]} if "facts" in case else rest


def _check_option_names(policy: "Policy", values: Mapping[str, Any]) -> None:
    """Masked, such a name would match no truth, and could match another option."""
    for question in policy.questions.values():
        field = question.options_from
        if field and secrets.count(list(question.own_options(values[field]))):
            raise InputError(f"the name of an option in {field} holds a likely secret")


def values_asked(policy: "Policy", case: Mapping[str, Any]) -> dict[str, Any]:
    return {field: placeholders.required(case, field) for field in sorted(fields_asked(policy))}


def build_questions(policy: "Policy", case: Mapping[str, Any]) -> dict[str, Any]:
    """The `questions` to send for a native case. Raises `InputError` if it cannot fill them."""
    return questions_with(policy, values_asked(policy, case))


def filled_fingerprint(question: Question, case: Mapping[str, Any]) -> str | None:
    """That of the wording as this case sends it, which is what a log of whole requests gives."""
    try:
        return wording_fingerprint(question.wording_for(partial(placeholders.required, case)))
    except InputError:
        return None


def build_state(policy: "Policy", case: Mapping[str, Any]) -> Any:
    """A native case's own `state`, or one laid out as `[state]` says. Nothing is masked.

    A layout that is a text raises `InputError` if the case cannot fill it.
    """
    own = case.get("state")
    return _as_sent(policy, *_state_and_form(policy, case)) if own is None else own


def _state_and_form(policy: "Policy", case: Mapping[str, Any]) -> tuple[Any, bool]:
    """The state as a value, and whether it is sent as JSON text."""
    own = case.get("state")
    if own is None:
        return _laid_out(policy, case), policy.state.format == "json"
    if isinstance(own, str) and own.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(own), True
    return own, False


def _as_sent(policy: "Policy", state: Any, is_json: bool) -> Any:
    return json.dumps(state, indent=policy.state.indent, ensure_ascii=False) if is_json else state


def _laid_out(policy: "Policy", case: Mapping[str, Any]) -> Any:
    settings = policy.state
    context = dict(case.get("context") or {})
    for key, keep in (
        ("user_prompts", settings.recent_prompts),
        ("recent_decisions", settings.recent_decisions),
        ("flagged_content", settings.recent_flagged),
    ):
        items = context.get(key) or []
        items = items if isinstance(items, (list, tuple)) else [items]
        context[key] = list(items[-keep:]) if keep else []
    fields = {"command": case.get("command"), "context": context, "facts": case.get("facts") or {}}

    def fill(part: Any) -> Any:
        if isinstance(part, str):
            return placeholders.value_of(fields, part[1:]) if part.startswith("$") else part
        if isinstance(part, dict):
            return {key: fill(inner) for key, inner in part.items()}
        return [fill(inner) for inner in part] if isinstance(part, list) else part

    if not isinstance(settings.layout, str):
        return fill(settings.layout)
    if _is_text(settings.layout):
        return placeholders.filled(settings.layout, partial(placeholders.required, fields))
    return placeholders.required(fields, settings.layout[1:])


def asked(policy: "Policy", *, own_state: bool = False) -> dict[str, Any]:
    """A case's `asked` field. The layout played no part for a case that brought its own state."""
    wording = {name: q.fingerprint for name, q in policy.questions.items() if q.fingerprint}
    how: dict[str, Any] = {"questions": wording}
    if policy.backend != "typesafe":
        how["backend"] = policy.backend
    if own_state:
        return how
    s = policy.state
    # Listed one by one, so that a setting added later leaves stored fingerprints valid.
    layout = [s.format, s.indent, s.recent_prompts, s.recent_decisions, s.recent_flagged, s.layout]
    return how | {"state": fingerprint(layout)}


def _is_field(part: object) -> bool:
    return isinstance(part, str) and part.startswith("$")


def _is_text(layout: object) -> bool:
    """A layout is a table, a list, one field by itself, or else a text with placeholders."""
    alone = isinstance(layout, str) and re.fullmatch(r"\$[\w.-]+", layout)
    return not (alone or isinstance(layout, dict | list))


def misspelt_placeholders(state: StateTable, questions: Iterable[Question]) -> list[str]:
    texts = [question.wording for question in questions]
    return placeholders.lookalikes([*texts, state.layout if _is_text(state.layout) else None])
