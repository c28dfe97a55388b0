"""From a command to a logged case and its `Decision`, through the evaluator that tuning uses."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from jevcal.cases.transcripts.conversation import MAX_TEXT, shortened
from jevcal.errors import InputError
from jevcal.live.calls import DeadlineCaller, cause_of
from jevcal.live.log import encoded
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.model import ON_ERROR, Policy
from jevcal.policy.schema import Role, has_depth
from jevcal.policy.state import asked, build_request, build_state

# Far more than the model accepts, and far less than a log's reader does.
MAX_CASE_BYTES = 1_000_000
MAX_CASE_DEPTH = 30
_TYPES = {"id": str, "command": str, "context": dict, "facts": dict, "tags": list}

Case = dict[str, Any]


@dataclass(frozen=True)
class Decision:
    """What the gate decided. Run the command only if `role` is "allow".

    `action` is the policy's own word, and `rule` the rule that chose it. `role` is "ask" rather
    than "allow" when the action is irreversible, or when anything failed; `error` says what did.
    """

    id: str
    action: str
    role: Role
    rule: str
    error: str | None = None
    model: str | None = None
    answers: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        # Otherwise `if gate.decide(command):` would run everything.
        return self.role == "allow"


class Pending:
    """A case on its way to the log."""

    def __init__(self, policy: Policy, case_id: object = None, command: object = None) -> None:
        self.policy = policy
        self.error: str | None = None
        self.substitutes: Case = {}  # What the request has in place of the case's own fields.
        # What is logged if the real fields turn out to be unusable.
        self.case: Case = {"id": uuid.uuid4().hex}
        if isinstance(case_id, str) and case_id:
            self.case["id"] = _plain(case_id)
        if isinstance(command, str):
            self.case["command"] = _plain(shortened(command, MAX_TEXT))
        self.time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._action, self._rule = policy.on_error, ON_ERROR

    @property
    def decision(self) -> Decision:
        role = self.policy.actions[self._action]
        if role == "allow" and (self._rule == ON_ERROR or self._action in self.policy.irreversible):
            role = "ask"
        model, answers = self.case.get("model"), self.case.get("answers", {})
        return Decision(self.case["id"], self._action, role, self._rule, self.error, model, answers)

    def record(self, *, enforced: bool) -> Case:
        """Its line in the log. `applied` is the baseline for tuning, so a shadow has it too."""
        role = self.decision.role
        return {
            **self.case,
            "applied": self._action,
            **({"executed": role == "allow"} if enforced else {"enforced": False}),
            "rule": self._rule,
            "role": role,
            "policy": self.policy.name,
            "thresholds": self.policy.threshold_values,
            "time": self.time,
        }

    def fill(self, fields: Mapping[str, Any]) -> None:
        """Take the fields as the log will hold them, so that a replay sees what the gate saw."""
        fields = _plain({name: value for name, value in fields.items() if value is not None})
        for name, wanted in _TYPES.items():
            if not isinstance(fields.get(name, wanted()), wanted):
                raise InputError(f"{name} must be a {wanted.__name__}.")
        self.case |= fields

    def send_instead(self, **fields: Any) -> None:
        self.substitutes = _plain(fields)

    def evaluate(self) -> bool:
        """Decide from what the case holds. The result says whether the model has a part in it."""
        inputs = inputs_of(self.policy, [self.case])
        decided = decide(self.policy, inputs)
        self._action, self._rule = decided.actions[0], decided.rules[0]
        self.error = None
        if self._rule == ON_ERROR:
            problems = ((name, each.problems[0]) for name, each in inputs.answers.items())
            faults = [f"the answer to {name} {problem}" for name, problem in problems if problem]
            self.error = self.case.get("error") or "; ".join(faults) or "an answer is incomplete"
        return bool(decided.needed_model[0] and self.policy.questions)

    def fail(self, error: Exception) -> None:
        """Hand the case to `on_error`, unless it is blocked already: no failure may loosen."""
        self.error = cause_of(error)
        if self.decision.role != "block":
            self._action, self._rule = self.policy.on_error, ON_ERROR
        if self._rule == ON_ERROR:
            self.case["error"] = self.error


def settle(policy: Policy, cases: Sequence[Pending], caller: DeadlineCaller) -> None:
    """Decide the cases, asking the model about those that no leading rule decides."""
    for_model, requests = [], []
    for each in cases:
        needs_model = each.evaluate()
        own_state = "state" in each.case
        try:
            if needs_model:
                requests.append(build_request(policy, each.case | each.substitutes))
            each.case["state"] = build_state(policy, each.case | each.substitutes)
        except InputError as unfilled:
            if needs_model:
                each.case["error"] = f"not sent: {unfilled}"
                each.evaluate()
            continue
        if needs_model:
            each.case["asked"] = asked(policy, own_state=own_state)
            for_model.append(each)
    if for_model:
        replies = caller.ask(requests)
        for each, reply in zip(for_model, replies, strict=True):
            each.fill(reply)
            each.evaluate()


def _plain(value: Any) -> Any:
    try:
        text = encoded(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The case has no JSON form: {error}.") from None
    if len(text) > MAX_CASE_BYTES:
        raise InputError(f"The case is larger than the limit of {MAX_CASE_BYTES:,} bytes.")
    plain = json.loads(text)
    if has_depth(plain, MAX_CASE_DEPTH):
        raise InputError(f"The case nests deeper than the limit of {MAX_CASE_DEPTH} levels.")
    return plain
