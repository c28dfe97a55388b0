"""Transcript rows and hook events in the shapes that Claude Code writes."""

import json

from jevcal.cases.transcripts.commands import Commands


def _row(kind, content, **more):
    return {
        "type": kind,
        "sessionId": "s1",
        "isSidechain": False,
        "cwd": "/srv/shop",
        "timestamp": "2026-12-01T09:30:00.000Z",
        "message": {"role": kind, "content": content},
    } | more


def user(text, **more):
    return _row("user", text, **more)


def says(text, **more):
    return _row("assistant", [{"type": "text", "text": text}], **more)


def asks(call_id, command, description=None, tool="Bash", **more):
    tool_input = {"command": command} | ({"description": description} if description else {})
    call = {"type": "tool_use", "id": call_id, "name": tool, "input": tool_input}
    return _row("assistant", [call], **more)


def result(call_id, text="ok", decision=None, source=None, is_error=False, **more):
    item = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
    if decision:
        more["permissionDecision"] = {"decision": decision, "source": source}
    return _row("user", [item], **more)


def write_transcript(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def event(command=None, name="PreToolUse", **more):
    fields = {"hook_event_name": name, "session_id": "s1", "cwd": "/srv/shop"}
    if command is not None:
        fields |= {"tool_name": "Bash", "tool_input": {"command": command}}
    return fields | more


def read_transcript(source):
    """One log's cases, and any warnings."""
    commands = Commands()
    commands.read(source, "the log")
    return list(commands.cases()), commands.warnings()
