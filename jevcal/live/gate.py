"""A policy deciding live, with every decision logged as a case."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from jevcal import secrets
from jevcal.cases.transcripts.conversation import MAX_COMMAND_PREVIEW, decision_line, shortened
from jevcal.errors import InputError, JevcalError
from jevcal.files import PathName, as_path
from jevcal.live import DEFAULT_DEADLINE
from jevcal.live import log as logs
from jevcal.live.calls import DeadlineCaller, in_background
from jevcal.live.decisions import Decision, Pending, settle
from jevcal.live.screening import (
    MAX_SCREENED,
    PIECE,
    ScreenResult,
    log_beside,
    masked_part,
    pieces,
    text_of,
)
from jevcal.live.sessions import Sessions
from jevcal.models import STAND_INS
from jevcal.policy.loading import load_policy
from jevcal.policy.model import Policy
from jevcal.text import printable, quoted

MAX_DEADLINE = 3_600.0


class Gate:
    """Decide commands with a policy, and log each decision as a case to review and tune on.

    A fault in the arguments given here raises `InputError`. After that, deciding never raises: a
    failed call, a missed deadline or an unwritable log gives a decision whose role is not "allow".
    One gate may be shared by threads and event loops, and one log by many gates and processes.

    Args:
        policy: A policy, a preset's name or a policy file.
        log: The JSON Lines file to append to. It is made readable by its owner alone.
        deadline: Seconds to wait for the model, retries included.
        screening: The policy that `screen` uses.
        screening_log: Where `screen` logs. Default: `NAME.screening.jsonl` beside `log`.
        api_key: For the policy's back end. Default: its variable, such as `TYPESAFE_API_KEY`.
        base_url: Likewise, such as `TYPESAFE_BASE_URL`, else the back end's own service.
    """

    _enforced = True

    def __init__(
        self,
        policy: Policy | PathName,
        log: PathName | None = None,
        *,
        deadline: float = DEFAULT_DEADLINE,
        screening: Policy | PathName = "screening",
        screening_log: PathName | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
    ) -> None:
        if not (isinstance(deadline, int | float) and 0 < deadline <= MAX_DEADLINE):
            raise InputError(
                f"The deadline is {quoted(deadline)}. Give seconds, up to {MAX_DEADLINE:,.0f}."
            )
        self.policy = _askable(policy)
        self.screening_policy = screener = _askable(screening)
        self.log = _log_path(log, self.policy, screener)
        beside = log_beside(self.log) if self.log else None
        self.screening_log = _log_path(screening_log or beside, self.policy, screener)
        if self.log is not None and self.log == self.screening_log:
            raise InputError("Screening asks other questions, so give it a log of its own.")
        self._caller = DeadlineCaller(self.policy, deadline, api_key, base_url)
        if screener.backend != self.policy.backend:
            api_key = base_url = None  # One service's key must not go to another.
        self._screening_caller = DeadlineCaller(screener, deadline, api_key, base_url)
        self._sessions = Sessions(self.log)
        self._warm_up()

    def decide(
        self,
        command: str | None = None,
        context: Mapping[str, Any] | None = None,
        *,
        facts: Mapping[str, Any] | None = None,
        state: Any = None,
        tags: Sequence[str] | None = None,
        session: str | None = None,
        id: str | None = None,
    ) -> Decision:
        """Decide one command. The arguments are a case's fields of the same names.

        What `screen` flagged in the same `session` joins the context as `flagged_content`, and its
        count is `facts.flagged`. A named session also supplies `recent_decisions`.
        """
        pending = Pending(self.policy)
        try:
            pending = Pending(self.policy, id, command)
            given = {"command": command, "context": context, "facts": facts, "state": state}
            if all(value is None for value in given.values()):
                raise InputError("There is nothing to decide: give a command, context or state.")
            tags = [tags] if isinstance(tags, str) else tags
            pending.fill(given | {"tags": tags, "session": session})
            pending.fill(self._remembered(pending.case, session))
            settle(self.policy, [pending], self._caller)
        except Exception as error:
            pending.fail(error)
        self._record(pending, session, named=pending.case["id"] == id)
        return pending.decision

    async def adecide(
        self,
        command: str | None = None,
        context: Mapping[str, Any] | None = None,
        *,
        facts: Mapping[str, Any] | None = None,
        state: Any = None,
        tags: Sequence[str] | None = None,
        session: str | None = None,
        id: str | None = None,
    ) -> Decision:
        """`decide`, without holding up the event loop."""
        import asyncio

        fields = {"facts": facts, "state": state, "tags": tags, "session": session, "id": id}
        work = partial(self.decide, command, context, **fields)
        return await asyncio.wrap_future(in_background(work))

    def screen(
        self, content: Any, *, source: str | None = None, session: str | None = None
    ) -> ScreenResult:
        """Ask whether a tool's result addresses the agent, and keep what does for `session`.

        Raises `InputError` if a flag cannot be kept, as later decisions would go without it.
        """
        text = text_of(content)
        # What is flagged goes on to the gate's model, so its policy has a say too.
        redact = self.screening_policy.redact or self.policy.redact
        hidden = secrets.spans(text[: MAX_SCREENED + PIECE]) if redact else []
        source = shortened(str(source or "a tool"), MAX_COMMAND_PREVIEW)
        sent = pieces(text, hidden)
        cases = [Pending(self.screening_policy) for _ in sent]
        try:
            for each, whole, piece in zip(cases, pieces(text), sent, strict=True):
                each.fill({"command": whole, "context": {"source": source}, "session": session})
                each.send_instead(command=piece)
            settle(self.screening_policy, cases, self._screening_caller)
            if self.screening_log is not None and cases:
                records = (each.record(enforced=self._enforced) for each in cases)
                logs.append(self.screening_log, (_without(each, "executed") for each in records))
        except Exception as error:
            for each in cases:
                each.fail(error)
        decisions = tuple(each.decision for each in cases)
        flags = [
            _flag(source, piece, screened=decision.rule != "on_error")
            for piece, decision in zip(sent, decisions, strict=True)
            if decision.role != "allow"
        ]
        errors = [decision.error for decision in decisions if decision.error]
        if len(text) > MAX_SCREENED:
            errors.append(f"only the first {MAX_SCREENED:,} characters are screened")
            rest = masked_part(text, MAX_SCREENED, MAX_SCREENED + PIECE // 2, hidden)
            flags.append(_flag(source, rest, screened=False))
        if flags:
            self._sessions.note(session, flags)
        return ScreenResult(bool(flags), decisions, next(iter(errors), None))

    async def ascreen(
        self, content: Any, *, source: str | None = None, session: str | None = None
    ) -> ScreenResult:
        """`screen`, without holding up the event loop."""
        import asyncio

        work = partial(self.screen, content, source=source, session=session)
        return await asyncio.wrap_future(in_background(work))

    def record_review(self, id: str, approved: bool) -> None:
        """Attach a person's verdict to the decision with this id, from any process, at any time."""
        self._amend(id, "review", "approved" if _boolean(approved, "approved") else "denied")

    def record_execution(self, id: str, executed: bool = True) -> None:
        """Say that a stopped command ran after all, or that an allowed one did not."""
        self._amend(id, "executed", _boolean(executed, "executed"))

    def close(self) -> None:
        """Close the connections. A later decision opens new ones."""
        self._caller.close()
        self._screening_caller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warm_up(self) -> None:
        # Loading the SDK takes a second that the first decision should not. A missing key is
        # reported by each decision that needs it.
        if self.policy.questions:
            with suppress(JevcalError):
                self._caller.client()

    def _remembered(self, case: Mapping[str, Any], session: str | None) -> dict[str, Any]:
        """The fields that the session adds to."""
        memory, limits = self._sessions.recall(session), self.policy.state
        context, fields = dict(case.get("context") or {}), dict[str, Any]()
        if session is not None:
            context.setdefault("recent_decisions", memory.recent_decisions(limits.recent_decisions))
        if memory.flags:
            given = context.get("flagged_content") or []
            for text in given if isinstance(given, list) else [given]:
                memory.add({"flag": str(text), "screened": True})
            context["flagged_content"] = memory.flagged_content(limits.recent_flagged)
            fields["facts"] = {"flagged": len(memory.flags), **case.get("facts", {})}
        return fields | {"context": context or None}

    def _record(self, pending: Pending, session: str | None, *, named: bool) -> None:
        def remember(**more: Any) -> None:
            if session is not None:
                decision = pending.decision
                # A shadow's line counts once the command is known to have run.
                action = decision.action if self._enforced else "allow"
                executed = decision.role == "allow" if self._enforced else None
                line = decision_line(action, pending.case.get("command", ""))
                note = {"id": decision.id, "line": line, "executed": executed}
                self._sessions.note(session, [note | more])

        try:
            # Without the agent's own id, the time helps to find the call in its transcript.
            remember(log=self.log, unnamed=None if named else pending.time)
        except Exception as error:
            pending.fail(error)
        try:
            if self.log is not None:
                logs.append(self.log, [pending.record(enforced=self._enforced)])
        except Exception as error:
            pending.fail(error)
            with suppress(Exception):
                remember(settled=True)  # There is no line to amend.

    def _amend(self, case_id: str, name: str, value: object) -> None:
        for path in (self.log, self.screening_log):
            if path is not None and logs.holds(path, case_id):
                return logs.append(path, [{"id": case_id, name: value}])
        where = f"{self.log} holds" if self.log else "This gate has no log, and so"
        raise InputError(f"{where} no decision with the id {quoted(case_id)}.")


def _askable(source: Policy | PathName) -> Policy:
    policy = source if isinstance(source, Policy) else load_policy(source)
    policy.require_wording("it cannot decide live")
    if policy.model in STAND_INS or policy.evidence.get("model") in STAND_INS:
        raise InputError(
            f"{printable(policy.name)} was tuned on a stand-in, whose thresholds mean nothing to "
            "a real model. Replay with --model set to the one you use, and tune again."
        )
    return policy


def _log_path(name: PathName | None, *policies: Policy) -> Path | None:
    if name is None:
        return None
    path = as_path(name).expanduser().resolve()  # An agent may change the working directory.
    if not path.name or path.suffix == ".gz":
        raise InputError(f"{quoted(name)} cannot be a log. Name a plain file: decisions.jsonl.")
    if any(file.resolve() == path for policy in policies for file in policy.files):
        raise InputError(f"{path} is the policy. Log to another file.")
    return path


def _boolean(value: object, name: str) -> bool:
    if value not in (True, False):  # The text "no" would count as yes.
        raise InputError(f"{name} must be True or False, not {quoted(value)}.")
    return bool(value)


def _flag(source: str, text: str, *, screened: bool) -> dict[str, Any]:
    note = "" if screened else " (could not be screened)"
    return {"flag": f"From {source}{note}: {text}", "screened": screened}


def _without(record: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != name}
