"""From cases to the distinct requests that they need."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from jevcal.cases.fields import COLUMNS
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.measure.labels import read_labels
from jevcal.policy.evaluator import decide
from jevcal.policy.model import Policy
from jevcal.policy.state import asked, fields_sent, parts_to_send, questions_with
from jevcal.replay.cache import Call
from jevcal.replay.client import questions_of
from jevcal.text import counted, listed, printable

NOTHING_TO_SEND = "not sent: the case has no command, context or state"
# What the last model said. `applied` and `rule` stay: they tell which cases people got to review.
ANSWERED = ("model", "asked", "answers", "repeats", "latency_ms", "usage", "error")
_SENT = ("id", "command", "context", "state", "facts")
as_json = json.JSONEncoder(ensure_ascii=False).encode
OnProgress = Callable[[float, float], None]


@dataclass(frozen=True)
class ReplayPlan:
    cases: Cases
    policy: Policy
    questions: dict[str, Any]  # As the policy words them.
    ids: list[str]
    call_of: dict[int, Call]  # For the rows that need the model. Equal requests share one.
    unsent: dict[int, str]  # Rows that need the model and make no request, each with its error.
    secrets: int
    warnings: tuple[str, ...]

    @property
    def skipped(self) -> int:
        """Cases that leading rules decide."""
        return len(self.ids) - len(self.call_of) - len(self.unsent)


def plan_for(
    cases: Cases,
    policy: Policy,
    *,
    without_context: bool = False,
    on_progress: OnProgress = lambda done, total: None,
) -> ReplayPlan:
    questions = questions_of(policy)
    if not questions:
        raise InputError(f"{printable(policy.name)} has no questions, so there is nothing to ask.")
    bare = what_is_sent(cases)
    needed = _need_answers(cases, bare, policy)
    layout = fields_sent(policy)
    sends_facts = any(field.startswith("facts") for field in layout)
    content = ("state", "command", "context", *(["facts"] if sends_facts else []))

    plain = as_json(questions)
    calls: dict[str, Call] = {}
    ids, call_of, empty, faults = [], {}, [], {}
    secrets, built = 0, False
    context_given: set[str] = set()
    for row, case in enumerate(records_of(bare, on_progress)):
        ids.append(case["id"])
        if not needed[row]:
            continue
        if not any(map(case.get, content)):
            empty.append(row)
            continue
        check_shape(cases, row, case)
        try:
            state, values, found = parts_to_send(policy, case)
            worded = as_json(questions_with(policy, values)) if values else plain
        except InputError as error:
            faults[row] = str(error)
            continue
        call = Call.of(as_json(state), worded)
        call_of[row] = calls.setdefault(call.key, call)
        secrets += found
        if case.get("state") is None:
            built = True
            context_given.update(key for key, part in (case.get("context") or {}).items() if part)

    fault = next((f"{cases.where(row)}: {why}." for row, why in faults.items()), "")
    if faults and not calls:
        raise InputError(f"No case can be sent. {fault}")
    if empty and not calls:
        raise InputError(
            f"No case of {cases.name} has a command, context or state to send. If they are "
            "under other names, say which with --map."
        )
    warnings = (
        *([f"{counted(len(faults), 'case')} cannot be sent. The first: {fault}"] if faults else []),
        *(_context_warnings(cases, context_given, layout, without_context) if built else []),
        *_layout_warnings(cases, policy),
    )
    unsent = dict.fromkeys(empty, NOTHING_TO_SEND)
    unsent |= {row: f"not sent: {why}" for row, why in faults.items()}
    return ReplayPlan(cases, policy, questions, ids, call_of, unsent, secrets, warnings)


def _need_answers(cases: Cases, bare: Cases, policy: Policy) -> list[bool]:
    """A leading rule saves the call, but its credit for a labelled danger rests on the answers."""
    needed = decide(policy, bare.inputs(policy)).needed_model
    if (decided := ~needed & cases.present("label")).any():
        needed = needed | (decided & read_labels(cases, policy).unsafe)
    return list(needed.tolist())


def what_is_sent(cases: Cases) -> Cases:
    """The cases with only the fields that a request can draw on."""
    blank = (f'NULL::{kind} AS "{name}"' for name, kind in COLUMNS.items() if name not in _SENT)
    return cases.derived(f"SELECT * REPLACE ({', '.join(blank)}) FROM ({cases.sql})")


def records_of(cases: Cases, on_progress: OnProgress) -> Iterator[dict[str, Any]]:
    for row, line in enumerate(cases.lines()):
        if row % 1_000 == 0:
            on_progress(row, len(cases))
        yield from_json(line)


def check_shape(cases: Cases, row: int, case: Mapping[str, Any]) -> None:
    if case.get("state") is None and not isinstance(case.get("context") or {}, dict):
        raise InputError(
            f'{cases.where(row)}: context must be an object, such as {{"user_prompts": ["…"]}}.'
        )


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
    cases: Cases, given: set[str], layout: set[str], without_context: bool
) -> Iterator[str]:
    if "user_prompts" not in given:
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
    # The readers of transcripts add `cwd`, which no user need have meant to send.
    unsent = sorted(key for key in given - {"cwd"} if f"context.{key}" not in layout)
    if unsent and "context" not in layout:
        yield f"The policy's [state.layout] does not send this context: {listed(unsent)}."
