"""Other agents' logs and hook events, and each agent's rule for whether a command is held.

Codex's and Gemini CLI's shapes are those of real runs, cut down. The rest follow the docs.
"""

import json

from tests.live import claude

TIME = "2099-12-01T09:30:00.000Z"


def codex(kind, **payload):
    return {"timestamp": TIME, "type": kind, "payload": payload}


def codex_start(session="s1", **more):
    return codex("session_meta", id=session, cwd="/srv/shop", **more)


def codex_text(role, text, **more):
    return codex("response_item", type="message", role=role, content=[{"text": text}], **more)


def codex_call(call_id, tool="exec_command", **arguments):
    fields = {"call_id": call_id, "name": tool, "arguments": json.dumps(arguments)}
    return codex("response_item", type="function_call", **fields)


def codex_output(call_id, output="Chunk ID: 1\nProcess exited with code 0"):
    return codex("response_item", type="function_call_output", call_id=call_id, output=output)


def codex_ended(call_id, command, status, **more):
    item = {"type": "CommandExecution", "id": call_id, "command": ["/bin/bash", "-lc", command]}
    return codex("event_msg", type="item_completed", item=item | {"status": status} | more)


GEMINI_START = {"sessionId": "s1", "projectHash": "ab12", "kind": "main"}


def gemini(message_id, kind, text, **more):
    content = [{"text": text}] if kind == "user" else text
    return {"id": message_id, "timestamp": TIME, "type": kind, "content": content} | more


def gemini_call(call_id, command, status="success", **response):
    call = {"id": call_id, "name": "run_shell_command", "args": {"command": command}}
    call |= {"status": status, "result": [{"functionResponse": {"response": response}}]}
    return gemini(f"m-{call_id}", "gemini", "", toolCalls=[call])


def copilot(kind, event_id="", **data):
    return {"type": kind, "id": event_id, "timestamp": TIME, "data": data}


COPILOT_START = copilot("session.start", sessionId="s1", context={"cwd": "/srv/shop"})


def copilot_call(call_id, command, tool="bash"):
    fields = {"toolCallId": call_id, "toolName": tool, "arguments": {"command": command}}
    return copilot("tool.execution_start", **fields)


def copilot_verdict(call_id, kind, source="human_response", **more):
    fields = {"toolCallId": call_id, "decisionSource": source, "result": {"kind": kind} | more}
    return copilot("permission.completed", **fields)


def copilot_done(call_id, success=True, **more):
    return copilot("tool.execution_complete", toolCallId=call_id, success=success, **more)


def cursor(role, *parts):
    return {"role": role, "message": {"content": list(parts)}}


def before(agent, command, **more):
    """The event that an agent sends before it runs a command."""
    given, stamped = claude.event(command), claude.event(command, timestamp=TIME)
    in_cursor = {"conversation_id": "s1", "cursor_version": "3.0"}
    return {
        "claude": given,
        "claude monitor": given | {"tool_name": "Monitor"},
        "claude skill": given | {"hook_event_name": "PreSkillShellCommand"},
        "codex": given | {"turn_id": "u1"},
        "gemini": stamped | {"hook_event_name": "BeforeTool", "tool_name": "run_shell_command"},
        "copilot": {"sessionId": "s1", "timestamp": 1, "toolName": "bash"}
        | {"toolArgs": json.dumps({"command": command})},
        "copilot as claude": stamped,
        "plugin": given | {"jevcal_plugin": "pi", "tool_name": "bash"},
        "cursor": in_cursor | {"hook_event_name": "beforeShellExecution", "command": command},
        "cursor as claude": in_cursor
        | {"hook_event_name": "preToolUse", "tool_name": "Shell"}
        | {"tool_input": {"command": command}},
    }[agent] | more


def holds(agent, reply):
    """Whether the agent would keep the command from running unasked."""
    if reply.code != 0:
        return reply.code == 2 and bool(reply.err.strip())
    said = json.loads(reply.out or "{}")
    nested = said.get("hookSpecificOutput", {})
    match agent.split()[0]:
        case "claude":
            return nested.get("permissionDecision") in ("deny", "ask")
        case "codex":
            return nested.get("permissionDecision") == "deny" and bool(
                nested["permissionDecisionReason"]
            )
        case "gemini":
            return said.get("decision") == "deny" and bool(said["reason"])
        case "copilot":
            return said.get("permissionDecision") in ("deny", "ask")
        case "plugin":
            return said.get("decision") != "allow"
        case "cursor":
            return said.get("permission") == "deny"
