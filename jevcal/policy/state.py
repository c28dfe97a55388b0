"""The request that a policy makes of a case, and fingerprints of how it was asked."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jevcal.errors import InputError
from jevcal.policy.questions import fingerprint
from jevcal.policy.schema import StateTable
from jevcal.text import quoted

if TYPE_CHECKING:
    from jevcal.policy.model import Policy

_MAX_LAYOUT_DEPTH = 20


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

    check(state.layout, 0)


def build_state(policy: "Policy", case: Mapping[str, Any]) -> Any:
    """The `state` to send for a native case: its own, or one laid out as `[state]` says."""
    if case.get("state") is not None:
        return case["state"]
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
        if not _is_field(part):
            return part
        field, _, key = part[1:].partition(".")
        value: Any = fields[field]
        return value.get(key) if key else value

    state = fill(settings.layout)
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
