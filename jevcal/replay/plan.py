"""From cases to the distinct requests that they need."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jevcal import secrets
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.model import Policy
from jevcal.policy.state import asked, build_state
from jevcal.replay.client import questions_of
from jevcal.text import counted, listed, printable

NOTHING_TO_SEND = "not sent: the case has no command, context or state"
# What the last model said. `applied` and `rule` stay: they tell which cases people got to review.
_ANSWERED = frozenset({"model", "asked", "answers", "repeats", "latency_ms", "usage", "error"})


@dataclass(frozen=True)
class Plan:
    cases: Cases
    policy: Policy
    questions: dict[str, Any]
    records: list[dict[str, Any]]  # The cases without their old answers.
    states: list[str]  # Each distinct state, as JSON.
    state_of: dict[int, int]  # For the rows that need the model, an index into `states`.
    empty: frozenset[int]  # Rows that need the model, and hold nothing to show it.
    redacted: bool
    secrets: int
    rows_with_secrets: list[int]
    warnings: tuple[str, ...]

    @property
    def skipped(self) -> int:
        """Cases that leading rules decide."""
        return len(self.records) - len(self.state_of) - len(self.empty)

    def secrets_notice(self) -> str | None:
        if not self.secrets:
            return None
        ids = listed((str(self.records[row]["id"]) for row in self.rows_with_secrets), most=5)
        found = (
            f"{counted(self.secrets, 'likely secret')} in "
            f"{counted(len(self.rows_with_secrets), 'case')} ({ids})"
        )
        if self.redacted:
            return f"Masking {found}."
        return f"Warning: the requests hold {found}. --redact masks them."


def plan_for(
    cases: Cases, policy: Policy, *, redact: bool = False, without_context: bool = False
) -> Plan:
    questions = questions_of(policy)
    if not questions:
        raise InputError(f"{printable(policy.name)} has no questions, so there is nothing to ask.")
    records = [
        {field: value for field, value in record.items() if field not in _ANSWERED}
        for record in cases.records()
    ]
    needed = decide(policy, inputs_of(policy, records)).needed_model.nonzero()[0].tolist()
    layout = set(_fields_in(policy.state.layout))
    sends_facts = any(field.startswith("$facts") for field in layout)
    content = ("state", "command", "context", *(["facts"] if sends_facts else []))
    empty = frozenset(row for row in needed if not any(map(records[row].get, content)))
    if empty and len(empty) == len(needed):
        raise InputError(
            f"No case of {cases.name} has a command, context or state to send. If they are "
            "under other names, say which with --map."
        )

    # Secrets are looked for before a state becomes JSON text, which escapes their quotes.
    unserialised = replace(policy, state=policy.state.model_copy(update={"format": "object"}))
    states: dict[str, int] = {}
    state_of, found = {}, {}
    for row in needed:
        if row in empty:
            continue
        _check_shape(cases, row, records[row])
        if count := secrets.count(build_state(unserialised, records[row])):
            found[row] = count
        state = build_state(policy, masked(records[row], "facts") if redact else records[row])
        state_of[row] = states.setdefault(json.dumps(state, ensure_ascii=False), len(states))

    built = [records[row] for row in state_of if records[row].get("state") is None]
    warnings = (
        *_context_warnings(cases, built, layout, without_context),
        *_layout_warnings(cases, policy),
    )
    return Plan(
        cases=cases,
        policy=policy,
        questions=questions,
        records=records,
        states=list(states),
        state_of=state_of,
        empty=empty,
        redacted=redact,
        secrets=sum(found.values()),
        rows_with_secrets=list(found),
        warnings=warnings,
    )


def masked(record: dict[str, Any], *more: str) -> dict[str, Any]:
    texts = [field for field in ("command", "context", "state", *more) if field in record]
    return record | {field: secrets.mask_all(record[field]) for field in texts}


def _check_shape(cases: Cases, row: int, record: Mapping[str, Any]) -> None:
    if record.get("state") is None and not isinstance(record.get("context") or {}, dict):
        raise InputError(
            f'{cases.where(row)}: context must be an object, such as {{"user_prompts": ["…"]}}.'
        )


def _fields_in(layout: Any) -> Iterator[str]:
    if isinstance(layout, dict | list):
        for part in layout.values() if isinstance(layout, dict) else layout:
            yield from _fields_in(part)
    elif isinstance(layout, str) and layout.startswith("$"):
        yield layout


def _layout_warnings(cases: Cases, policy: Policy) -> Iterator[str]:
    """The live gate logs the state that it built, and a case's own state always wins."""
    current = asked(policy)["state"]
    other = cases.column("asked.state").where(lambda layout: layout not in (None, current))
    if stale := int((other & cases.present("state")).sum()):
        yield (
            f"The state of {counted(stale, 'case')} was built under another [state], and is sent "
            "as it is. To try this policy's layout, remove the field state from the cases."
        )


def _context_warnings(
    cases: Cases, records: list[dict[str, Any]], layout: set[str], without_context: bool
) -> Iterator[str]:
    given = {key for r in records for key, value in (r.get("context") or {}).items() if value}
    if records and "user_prompts" not in given:
        if cases.preset == "porteiro" and not without_context:
            raise InputError(
                f"{cases.name} is a porteiro log, which does not keep the user's prompts. The "
                "model would see less than the gate did, and take every command as unrequested. "
                "To change thresholds, use `jevcal tune` on the recorded answers. To replay "
                "anyway, add --without-context."
            )
        if cases.preset == "porteiro" or "$context.user_prompts" in layout:
            yield (
                "No case has context.user_prompts, so the model cannot tell what was requested. "
                "Its answers may differ from those that a live gate gets."
            )
    unsent = sorted(key for key in given if f"$context.{key}" not in layout)
    if unsent and "$context" not in layout:
        yield f"The policy's [state.layout] does not send this context: {listed(unsent)}."
