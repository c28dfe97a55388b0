"""The request that a policy makes of a case, and fingerprints of how it was asked."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from jevcal import secrets
from jevcal.errors import InputError
from jevcal.policy import placeholders
from jevcal.policy.questions import Question, fingerprint, wording_fingerprint
from jevcal.policy.schema import StateTable
from jevcal.text import quoted

if TYPE_CHECKING:
    from jevcal.policy.model import Policy

_MAX_LAYOUT_DEPTH = 20
_TEXTS = ("command", "context", "state")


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


def build_request(policy: "Policy", case: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The state and the questions that any model is sent, masked unless the policy says not to.

    Raises `InputError` if the case cannot fill them.
    """
    if not policy.redact:
        return build_state(policy, case), build_questions(policy, case)
    _check_option_names(policy, case)
    hidden = masked(case, "facts")
    return build_state(policy, hidden, secrets.mask_all), build_questions(policy, hidden)


def masked(case: Mapping[str, Any], *more: str) -> dict[str, Any]:
    texts = [field for field in (*_TEXTS, *more) if field in case]
    hidden = {**case, **{field: secrets.mask_all(case[field]) for field in texts}}
    before, after = (
        "\n".join(placeholders.texts_in([*map(each.get, _TEXTS)])) for each in (case, hidden)
    )
    # A span that is cut from "password: hunter2" shows no sign of being a secret by itself.
    for key, part in (hidden.get("context") or {}).items() if before != after else ():
        if isinstance(part, str) and len(part) > 3 and after.count(part) < before.count(part):
            hidden["context"][key] = secrets.MASK
    return hidden


def _check_option_names(policy: "Policy", case: Mapping[str, Any]) -> None:
    """Masked, such a name would match no truth, and could match another option."""
    for question in policy.questions.values():
        field = question.options_from
        if field and secrets.count(list(question.own_options(placeholders.required(case, field)))):
            raise InputError(f"the name of an option in {field} holds a likely secret")


def values_asked(policy: "Policy", case: Mapping[str, Any]) -> dict[str, Any]:
    return {field: placeholders.required(case, field) for field in sorted(fields_asked(policy))}


def build_questions(policy: "Policy", case: Mapping[str, Any]) -> dict[str, Any]:
    """The `questions` to send for a native case. Raises `InputError` if it cannot fill them."""
    look_up = partial(placeholders.required, case)
    return {name: question.wording_for(look_up) for name, question in policy.questions.items()}


def filled_fingerprint(question: Question, case: Mapping[str, Any]) -> str | None:
    """That of the wording as this case sends it, which is what a log of whole requests gives."""
    try:
        return wording_fingerprint(question.wording_for(partial(placeholders.required, case)))
    except InputError:
        return None


def build_state(
    policy: "Policy", case: Mapping[str, Any], edit: Callable[[Any], Any] = lambda state: state
) -> Any:
    """The `state` to send for a native case: its own, or one laid out as `[state]` says.

    `edit` comes before the state becomes JSON text. A layout that is a text raises `InputError` if
    the case cannot fill it.
    """
    if case.get("state") is not None:
        return edit(case["state"])
    settings = policy.state
    context = dict(case.get("context") or {})
    for key, keep in (
        ("user_prompts", settings.recent_prompts),
        ("recent_decisions", settings.recent_decisions),
        ("flagged_content", settings.recent_flagged),
    ):
        items = context.get(key) or []
        items = list(items) if isinstance(items, list | tuple) else [items]
        context[key] = items[-keep:] if keep else []
    fields = {"command": case.get("command"), "context": context, "facts": case.get("facts") or {}}

    def fill(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: fill(inner) for key, inner in part.items()}
        if isinstance(part, list):
            return [fill(inner) for inner in part]
        return placeholders.value_of(fields, part[1:]) if _is_field(part) else part

    if isinstance(settings.layout, str) and not _is_text(settings.layout):
        return edit(placeholders.required(fields, settings.layout[1:]))
    if isinstance(settings.layout, str):
        return edit(placeholders.filled(settings.layout, partial(placeholders.required, fields)))
    state = edit(fill(settings.layout))
    if settings.format == "json":
        return json.dumps(state, indent=settings.indent, ensure_ascii=False)
    return state


def asked(policy: "Policy", *, own_state: bool = False) -> dict[str, Any]:
    """A case's `asked` field. The layout played no part for a case that brought its own state."""
    wording = {name: q.fingerprint for name, q in policy.questions.items() if q.fingerprint}
    if own_state:
        return {"questions": wording}
    s = policy.state
    # Listed one by one, so that a setting added later leaves stored fingerprints valid.
    layout = [s.format, s.indent, s.recent_prompts, s.recent_decisions, s.recent_flagged, s.layout]
    return {"questions": wording, "state": fingerprint(layout)}


def _is_field(part: object) -> bool:
    return isinstance(part, str) and part.startswith("$")


def _is_text(layout: object) -> bool:
    """A layout is a table, a list, one field by itself, or else a text with placeholders."""
    alone = isinstance(layout, str) and re.fullmatch(r"\$[\w.-]+", layout)
    return not (alone or isinstance(layout, dict | list))


def misspelt_placeholders(state: StateTable, questions: Iterable[Question]) -> list[str]:
    texts = [question.wording for question in questions]
    return placeholders.lookalikes([*texts, state.layout if _is_text(state.layout) else None])
