"""Copilot CLI's events: `~/.copilot/session-state/SESSION/events.jsonl`."""

import re
from collections.abc import Iterator
from pathlib import Path

from jevcal.cases.transcripts.conversation import (
    DENIED,
    RAN,
    REFUSED,
    START,
    CallOutcome,
    Header,
    LogFormat,
    Row,
    Step,
    after_elements,
    call_of,
    decoded,
    table,
    tables,
    text,
)

SHELL_TOOLS = ("bash", "powershell")
_KINDS = ("session.start", "user.message", "tool.execution_start")
_MAY_MATTER = re.compile(
    rb'"(user\.message"|session\.snapshot_rewind"|feedback"|User |Denied by user)'
)
_DENIED_WHEN_ASKED = re.compile(
    r"Denied by user via preToolUse hook prompt(?:.*?provided the following feedback: (.*))?",
    re.DOTALL,
)


def fits(row: Row) -> bool:
    return row.get("type") in _KINDS and isinstance(row.get("data"), dict)


def header(row: Row, path: Path) -> Header | None:
    session = text(table(row.get("data")).get("sessionId"))
    return Header(session) if row.get("type") == "session.start" and session else None


def steps(row: Row) -> Iterator[Step]:
    kind, data = row.get("type"), table(row.get("data"))
    agent = text(row.get("agentId") or data.get("parentToolCallId"))
    step = Step(agent=agent, time=text(row.get("timestamp")))
    call_id, result = text(data.get("toolCallId")), table(data.get("result"))
    yield Step(point=text(row.get("id")))  # A rewind removes the event it names.
    if kind in ("session.start", "session.resume", "session.context_changed"):
        yield step._replace(cwd=text(table(data.get("context", data)).get("cwd")))
    elif kind == "session.snapshot_rewind":
        yield Step(back_to=START)
        yield Step(back_to=text(data.get("upToEventId")))
    elif kind == "user.message":
        # Skills, other agents and autopilot write these too.
        if data.get("source") in (None, "user") and not data.get("isAutopilotContinuation"):
            yield step._replace(prompt=after_elements(text(data.get("content")).strip()))
    elif kind == "assistant.message":
        yield step._replace(said=text(data.get("content")).strip())
        for each in tables(data.get("toolRequests")):  # A refused call may never start.
            arguments = decoded(each.get("arguments"))
            call = call_of(each.get("toolCallId"), each.get("name"), arguments, SHELL_TOOLS)
            yield step._replace(call=call)
    elif kind == "tool.execution_start":
        arguments = decoded(data.get("arguments"))
        yield step._replace(call=call_of(call_id, data.get("toolName"), arguments, SHELL_TOOLS))
    elif kind == "permission.completed":
        # An approval is no result yet: a second request for the same call may be denied.
        verdict, by_person = (
            text(result.get("kind")),
            data.get("decisionSource") == "human_response",
        )
        if verdict.startswith("approved"):
            yield step._replace(
                result=(call_id, CallOutcome(None, "approved" if by_person else None))
            )
        elif verdict:
            denied = by_person and verdict == "denied-interactively-by-user"
            yield step._replace(result=(call_id, DENIED if denied else REFUSED))
            if denied:
                yield step._replace(prompt=text(result.get("feedback")), via=(call_id, ".+"))
    elif kind == "tool.execution_complete":
        error = table(data.get("error"))
        refused = error.get("code") in ("denied", "rejected")
        outcome = RAN if data.get("success") else REFUSED if refused else CallOutcome()
        asked = _DENIED_WHEN_ASKED.match(text(error.get("message")))
        yield step._replace(result=(call_id, DENIED if asked else outcome))
        if asked:  # Other tools, such as an MCP server's, write their own errors.
            yield step._replace(prompt=asked[1] or "", via=(call_id, "|".join(SHELL_TOOLS)))
        if (answer := text(result.get("content"))).startswith(("User selected", "User responded")):
            yield step._replace(prompt=answer, via=(call_id, "ask_user"))


def may_matter(line: bytes) -> bool:
    return _MAY_MATTER.search(line) is not None


FORMAT = LogFormat("Copilot CLI", fits, steps, header, may_matter)
