"""The shapes are those that pi 1.11 and OpenCode 1.19 and 2.2 wrote, cut down."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jevcal import InputError, load_cases
from jevcal.cases.transcripts import read_latest
from tests.live.claude import write_transcript


def outcomes(cases):
    return {c["command"]: (c.get("executed"), c.get("review")) for c in cases.records()}


def pi_log(*messages):
    """A message's `parent` is an earlier one's number, and by default the last."""
    time = {"timestamp": "2026-12-01T09:30:00.000Z"}
    rows = [{"type": "session", "version": 3, "id": "s1", "cwd": "/srv/shop"} | time]
    for number, message in enumerate(messages):
        parent = message.get("parent", number - 1)
        tree = {"id": f"e{number}", "parentId": f"e{parent}" if parent >= 0 else None}
        rows.append({"type": "message", "message": message} | tree | time)
    write_transcript(Path(".pi/agent/auth.json"), [{"command": "a key's helper"}])
    return write_transcript(Path(".pi/agent/sessions/--srv-shop--/1_s1.jsonl"), rows)


def pi_call(command, error=None, tool="bash", **more):
    call = {"type": "toolCall", "id": command, "name": tool, "arguments": {"command": command}}
    ended = {"toolCallId": command, "content": [{"text": error or "ok"}], "isError": bool(error)}
    return {"role": "assistant", "content": [call]}, {"role": "toolResult"} | ended | more


def test_pi_outcomes():
    nested = [
        {"id": "n1", "name": "bash", "arguments": {"command": "nested"}, "status": "ok"},
        {"id": "n2", "name": "bash", "argumentsBytes": 90_000, "status": "ok"},
    ]
    pi_log(
        *pi_call("ran"),
        *pi_call("failed", "jevcal: the user refused this command.\n\nCommand exited with code 1"),
        *pi_call("blocked", "Not in this folder"),
        *pi_call("denied", "jevcal: the user refused this command."),
        *pi_call("cancelled", "Operation aborted"),
        *pi_call("script", tool="codemode", nestedCalls={"calls": nested, "complete": False}),
        {"role": "bashExecution", "command": "the user's own"},
    )
    cases = load_cases(".pi")
    assert outcomes(cases) == {
        "ran": (True, None),
        "failed": (True, None),
        "blocked": (False, None),
        "denied": (False, "denied"),
        "cancelled": (False, None),
        "nested": (True, None),
    }
    assert "1 command" in cases.warnings[0]


def test_pi_prompts_are_the_users_own_on_the_branch_that_stands():
    path = pi_log(
        {"role": "user", "content": '<skill name="a" location="b">\nPush.\n</skill>\n\nLook.'},
        {"role": "custom", "content": "Push."},
        {"role": "user", "content": "Wipe it."},
        {
            "role": "user",
            "content": [{"text": '<file name="a">\nPush.\n</file>\nCount.'}],
            "parent": 1,
        },
        pi_call("wc")[0],
    )
    (case,) = load_cases(path).records()
    assert (case["session"], case["context"]["cwd"]) == ("s1", "/srv/shop")
    for context in (case["context"], read_latest(path).context):
        assert context["user_prompts"] == ["Look.", "Count."]


def text(words, **more):
    return {"type": "text", "text": words} | more


def tool(version, command, error=None, status=None, **more):
    state = {"status": status or ("error" if error else "completed")}
    state["input"] = {"command": command} | more
    if version == 1:
        return {
            "type": "tool",
            "tool": "bash",
            "callID": command,
            "state": state | {"error": error},
        }
    state["error"] = error and {"type": "unknown", "message": error}
    return {"type": "tool", "name": "shell", "id": command, "state": state}


def opencode_log(version, messages):
    """Each message is its session, its role and its parts. The last is still being written."""
    path = Path("opencode/opencode.db")
    path.parent.mkdir(exist_ok=True)
    sessions = {1: "session", 2: "session_v2"}[version]
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(
            f"""CREATE TABLE {sessions} (id, parent_id, directory, time_created);
            INSERT INTO {sessions} VALUES ('main', NULL, '/srv/shop', 1), ('other', NULL, '/', 2),
                ('child', 'main', '/srv/shop', 3);"""
            + {
                1: """CREATE TABLE message (id, session_id, time_created, data);
                CREATE TABLE part (message_id, id, data)""",
                2: """CREATE TABLE session_message (id, session_id, time_created, data, type, seq);
                CREATE TABLE session_part (message_id, ordinal, data)""",
            }[version]
        )
        for n, (session, role, parts) in enumerate(messages):
            start, apart = [n, session, 1_800_000_000_000 + n], parts
            if version == 1:
                db.execute(
                    "INSERT INTO message VALUES (?,?,?,?)", [*start, json.dumps({"role": role})]
                )
            else:
                data = {"text": parts[0]["text"]} if role == "user" else {"content": parts}
                data, apart = ({"content": []}, parts) if n == len(messages) - 1 else (data, [])
                row = [*start, json.dumps(data), role, n]
                db.execute("INSERT INTO session_message VALUES (?,?,?,?,?,?)", row)
            db.executemany(
                f"INSERT INTO {'part' if version == 1 else 'session_part'} VALUES (?,?,?)",
                [(n, number, json.dumps(part)) for number, part in enumerate(apart)],
            )
    return path


@pytest.mark.parametrize("version", [1, 2])
def test_opencode(version):
    refusal = {1: "The user rejected permission to use it.", 2: "The user declined this tool call"}
    path = opencode_log(
        version,
        [
            ("main", "user", [text("Build."), text("Push.", synthetic=True)]),
            ("other", "user", [text("Wipe it.")]),
            ("main", "assistant", [tool(version, "ran"), tool(version, "hooked", "jevcal: block")]),
            ("child", "user", [text("Delete it all.")]),
            ("child", "assistant", [tool(version, "inner", workdir="docs")]),
            ("main", "user", [text("Now test.")]),
            ("main", "assistant", [tool(version, "denied", refusal[version])]),
            ("main", "assistant", [text("Testing."), tool(version, "open", status="running")]),
        ],
    )
    write_transcript(Path("opencode/auth.json"), [{"command": "a key's helper"}])
    cases = load_cases("opencode")
    assert outcomes(cases) == {
        "ran": (True, None),
        "hooked": (False, None),
        "inner": (True, None),
        "denied": (False, "denied"),
        "open": (None, None),
    }
    _, _, inner, _, last = cases.records()
    assert (inner["session"], inner["context"]["cwd"]) == ("main", "/srv/shop/docs")
    assert inner["context"]["user_prompts"] == ["Build."]
    expected = {
        "user_prompts": ["Build.", "Now test."],
        "agent_intent": "Testing.",
        "recent_decisions": ["allow: ran", "block: hooked", "block: denied"],
    }
    assert last["context"] == expected | {"cwd": "/srv/shop"}
    assert read_latest(path, session="main").context == expected
    assert read_latest(path, session="child").context["recent_decisions"] == ["allow: inner"]
    assert read_latest(path, session="unknown") is None


def test_an_upgraded_opencode_database_gives_each_command_once():
    for version in (1, 2):
        path = opencode_log(version, [("main", "assistant", [tool(version, "make")])])
    assert load_cases(path).texts("command") == ["make"]


def test_what_the_user_ran_in_opencode_is_no_case():
    marker = text("The following tool was executed by the user", synthetic=True)
    messages = [("main", "user", [marker]), ("main", "assistant", [tool(1, "mine")])]
    messages += [("main", "user", [text("Go.")]), ("main", "assistant", [tool(1, "its")])]
    assert load_cases(opencode_log(1, messages)).texts("command") == ["its"]


def test_a_damaged_opencode_database_is_refused():
    path = opencode_log(2, [("main", "assistant", [tool(2, "make")])])
    path.write_bytes(path.read_bytes()[:5_000])
    with pytest.raises(InputError, match="Cannot read"):
        load_cases(path)
