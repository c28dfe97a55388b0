"""Matching the gate's notes of a session with the calls that the agent reports."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jevcal.cases.transcripts.conversation import (
    KEPT_DECISIONS,
    REFUSED,
    ToolCall,
    decision_line,
    decision_lines,
    table,
    text,
)
from jevcal.live.dialects import Event

Notes = dict[str, dict[str, Any]]


def _is_about(note: Mapping[str, Any], command: str | None) -> bool:
    action = note.get("line", "").partition(":")[0]
    return command is not None and note.get("line") == decision_line(action, command)


def calls_of(notes: Notes, calls: list[ToolCall]) -> dict[str, ToolCall]:
    """The call of each decision: by its id or, as some agents give the hook none, its command."""
    found = {call.id: call for call in calls if call.id in notes}
    unnamed = {key: note for key, note in notes.items() if note.get("unnamed")}
    for call in calls if unnamed else ():
        # Of retries, the last that was decided before the call ended.
        earlier = (
            key
            for key, note in reversed(unnamed.items())
            if key not in found and note["unnamed"] <= call.ended and _is_about(note, call.command)
        )
        if key := next(earlier, None):
            found[key] = call
    return found


def just_ran(event: Event, notes: Notes) -> str | None:
    if not event.tool_ran:
        return None
    if event.call_id in notes:
        return event.call_id
    command = text(table(event.input).get("command")) or None
    unnamed = (key for key, note in reversed(notes.items()) if note.get("unnamed"))
    return next((key for key in unnamed if _is_about(notes[key], command)), None)


def recent_decisions(calls: list[ToolCall], notes: Notes) -> list[str]:
    """The commands as import shows them, and the gate's stops that the transcript does not show."""
    stopped = {key for key, note in notes.items() if note.get("executed") is False}
    shown = (
        replace(call, outcome=call.outcome.then(REFUSED))
        if call.outcome and call.id in stopped
        else call
        for call in calls
    )
    ended, unwritten = {call.id for call in calls if call.outcome}, []
    # A stop inside one of Codex's scripts is written under another id.
    renamed = [call.command for call in calls if call.outcome == REFUSED and call.id not in notes]
    for key, note in reversed(notes.items()):
        if key in ended or note.get("settled"):
            break
        if key in stopped and "line" in note and not any(_is_about(note, c) for c in renamed):
            unwritten.append(note["line"])
    return [*decision_lines(shown), *reversed(unwritten)][-KEPT_DECISIONS:]
