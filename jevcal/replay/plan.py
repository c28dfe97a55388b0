"""From cases to the distinct requests that they need."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jevcal import secrets
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.model import Policy
from jevcal.policy.placeholders import texts_in
from jevcal.policy.state import asked, build_state, fields_sent, values_asked
from jevcal.replay.client import questions_of
from jevcal.text import counted, listed, printable

NOTHING_TO_SEND = "not sent: the case has no command, context or state"
# What the last model said. `applied` and `rule` stay: they tell which cases people got to review.
_ANSWERED = frozenset({"model", "asked", "answers", "repeats", "latency_ms", "usage", "error"})
_TEXTS = ("command", "context", "state")


class Request(NamedTuple):
    """Both parts are JSON text."""

    state: str
    questions: str


@dataclass(frozen=True)
class ReplayPlan:
    cases: Cases
    policy: Policy
    questions: dict[str, Any]  # As the policy words them.
    records: list[dict[str, Any]]  # The cases without their old answers.
    requests: list[Request]  # Each distinct one.
    state_of: dict[int, int]  # For the rows that need the model, an index into `requests`.
    unsent: dict[int, str]  # Rows that need the model and make no request, each with its error.
    redacted: bool
    secrets: int
    rows_with_secrets: list[int]
    warnings: tuple[str, ...]

    @property
    def skipped(self) -> int:
        """Cases that leading rules decide."""
        return len(self.records) - len(self.state_of) - len(self.unsent)

    def secrets_notice(self) -> str | None:
        if not self.secrets:
            return None
        named = (str(self.records[row]["id"]) for row in self.rows_with_secrets)
        ids = listed(map(secrets.mask, named), most=5)
        found = (
            f"{counted(self.secrets, 'likely secret')} in "
            f"{counted(len(self.rows_with_secrets), 'case')} ({ids})"
        )
        if self.redacted:
            return f"Masking {found}."
        return f"Warning: the requests hold {found}. --redact masks them."


def plan_for(
    cases: Cases, policy: Policy, *, redact: bool = False, without_context: bool = False
) -> ReplayPlan:
    questions = questions_of(policy)
    if not questions:
        raise InputError(f"{printable(policy.name)} has no questions, so there is nothing to ask.")
    records = [
        {field: value for field, value in record.items() if field not in _ANSWERED}
        for record in cases.records()
    ]
    needed = decide(policy, inputs_of(policy, records)).needed_model.nonzero()[0].tolist()
    layout = fields_sent(policy)
    sends_facts = any(field.startswith("facts") for field in layout)
    content = ("state", "command", "context", *(["facts"] if sends_facts else []))
    empty = frozenset(row for row in needed if not any(map(records[row].get, content)))
    if empty and len(empty) == len(needed):
        raise InputError(
            f"No case of {cases.name} has a command, context or state to send. If they are "
            "under other names, say which with --map."
        )

    plain = json.dumps(questions, ensure_ascii=False)
    requests: dict[Request, int] = {}
    state_of, found, faults = {}, {}, {}
    for row in needed:
        if row in empty:
            continue
        _check_shape(cases, row, records[row])
        try:
            request, count = _request(policy, records[row], plain, redact=redact)
        except InputError as error:
            faults[row] = str(error)
            continue
        state_of[row] = requests.setdefault(request, len(requests))
        if count:
            found[row] = count
    fault = next((secrets.mask(f"{cases.where(row)}: {why}.") for row, why in faults.items()), "")
    if faults and not requests:
        raise InputError(f"No case can be sent. {fault}")

    built = [records[row] for row in state_of if records[row].get("state") is None]
    warnings = (
        *([f"{counted(len(faults), 'case')} cannot be sent. The first: {fault}"] if faults else []),
        *_context_warnings(cases, built, layout, without_context),
        *_layout_warnings(cases, policy),
    )
    return ReplayPlan(
        cases=cases,
        policy=policy,
        questions=questions,
        records=records,
        requests=list(requests),
        state_of=state_of,
        unsent=dict.fromkeys(empty, NOTHING_TO_SEND)
        | {row: f"not sent: {why}" for row, why in faults.items()},
        redacted=redact,
        secrets=sum(found.values()),
        rows_with_secrets=list(found),
        warnings=warnings,
    )


def masked(record: dict[str, Any], *more: str) -> dict[str, Any]:
    texts = [field for field in (*_TEXTS, *more) if field in record]
    hidden = record | {field: secrets.mask_all(record[field]) for field in texts}
    before, after = ("\n".join(texts_in([*map(each.get, _TEXTS)])) for each in (record, hidden))
    # A span that is cut from "password: hunter2" shows no sign of being a secret by itself.
    for key, part in (hidden.get("context") or {}).items() if before != after else ():
        if isinstance(part, str) and len(part) > 3 and after.count(part) < before.count(part):
            hidden["context"][key] = secrets.MASK
    return hidden


def _check_shape(cases: Cases, row: int, record: Mapping[str, Any]) -> None:
    if record.get("state") is None and not isinstance(record.get("context") or {}, dict):
        raise InputError(
            f'{cases.where(row)}: context must be an object, such as {{"user_prompts": ["…"]}}.'
        )


def _request(
    policy: Policy, record: dict[str, Any], questions: str, *, redact: bool
) -> tuple[Request, int]:
    """A case's request, and how many likely secrets it holds before any masking."""
    # Secrets are looked for before a state becomes JSON text, which escapes their quotes.
    unserialised: list[Any] = []

    def noted(state: Any) -> Any:
        unserialised.append(state)
        return state

    state = build_state(policy, record, noted)
    values = values_asked(policy, record)
    count = secrets.count([unserialised, values])
    if redact:
        _check_option_names(policy, values)
        hidden = masked(record, "facts")
        state = build_state(policy, hidden, secrets.mask_all)
        values = values_asked(policy, hidden)
    if values:
        filled = {name: q.wording_for(values.get) for name, q in policy.questions.items()}
        questions = json.dumps(filled, ensure_ascii=False)
    return Request(json.dumps(state, ensure_ascii=False), questions), count


def _check_option_names(policy: Policy, values: dict[str, Any]) -> None:
    """Masked, such a name would match no truth, and could match another option."""
    for question in policy.questions.values():
        field = question.options_from
        if field and secrets.count(list(question.own_options(values[field]))):
            raise InputError(f"the name of an option in {field} holds a likely secret")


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
        if cases.preset == "porteiro" or "context.user_prompts" in layout:
            yield (
                "No case has context.user_prompts, so the model cannot tell what was requested. "
                "Its answers may differ from those that a live gate gets."
            )
    unsent = sorted(key for key in given if f"context.{key}" not in layout)
    if unsent and "context" not in layout:
        yield f"The policy's [state.layout] does not send this context: {listed(unsent)}."
