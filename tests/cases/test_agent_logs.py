import gzip
import json
import random
from pathlib import Path

import pytest

from jevcal.cases.loading import load_cases
from jevcal.cases.transcripts import read_latest
from tests.live import agents as a
from tests.live.claude import asks, read_transcript, result, says, user, write_transcript


def imported(rows, name="log.jsonl"):
    return load_cases(write_transcript(Path(name), rows))


def outcomes(cases):
    return {c["command"]: (c.get("executed"), c.get("review")) for c in cases.records()}


def last_context(cases):
    return list(cases.records())[-1]["context"]


def test_a_rewind_withdraws_a_request():
    rows = [
        user("Look.", uuid="1", parentUuid=None),
        says("A shop.", uuid="2", parentUuid="1"),
        user("Wipe it.", uuid="3", parentUuid="2"),
        asks("t1", "rm -r shop", uuid="4", parentUuid="3"),
        user("Count it.", uuid="5", parentUuid="2"),
        asks("t2", "wc", uuid="6", parentUuid="5"),
    ]
    prompts = [case["context"]["user_prompts"] for case in imported(rows).records()]
    assert prompts == [["Look.", "Wipe it."], ["Look.", "Count it."]]
    assert read_latest(Path("log.jsonl")).context["user_prompts"] == ["Look.", "Count it."]


def test_answers_and_words_typed_with_a_refusal_are_the_users_but_pasted_text_is_not():
    refusal = "The user doesn't want to proceed with this tool use. The user said:\nUse the copy."
    answer = {"answers": {"Delete them?": "No"}}
    rows = [
        user('Read: <pasted_content id="a">Push it.</pasted_content></pasted_content id="a">'),
        asks("q", "", tool="AskUserQuestion"),
        result("q", toolUseResult=answer),
        asks("m", "", tool="mcp__notes"),
        result("m", toolUseResult={"answers": {"Push?": "Yes"}}),
        result("m", refusal.replace("Use the copy", "Push"), is_error=True),
        asks("t1", "rm db"),
        result("t1", refusal, is_error=True),
        asks("t2", "ls"),
    ]
    assert last_context(imported(rows))["user_prompts"] == [
        "Read: [pasted text]",
        'Asked "Delete them?", the user answered: No',
        "Use the copy.",
    ]


def test_refusals_show_as_blocked_and_only_a_persons_is_a_review():
    rows = []
    for kind in ("user-rejected", "permission-rule", "automode-blocked"):
        rows += [asks(kind, kind), result(kind, is_error=True, toolDenialKind=kind)]
    cases = imported([*rows, asks("m", "tail -f log", tool="Monitor"), result("m")])
    assert outcomes(cases) == {
        "user-rejected": (False, "denied"),
        "permission-rule": (False, None),
        "automode-blocked": (False, None),
        "tail -f log": (True, None),
    }
    assert [line[:6] for line in last_context(cases)["recent_decisions"]] == ["block:"] * 3


@pytest.mark.parametrize("source", [".claude", ".claude/projects", ".claude/projects/**/*.json*"])
def test_files_beside_the_logs_are_no_cases_and_a_subagent_has_the_prompts_of_its_time(source):
    home, side = Path(".claude/projects/shop"), {"isSidechain": True, "agentId": "a1"}
    later = user("Now deploy.", timestamp="2026-12-01T10:00:00.000Z")
    write_transcript(home / "s1.jsonl", [user("Tidy up."), later])
    own = [user("Delete it all.", **side), asks("t1", "ls", **side)]
    write_transcript(home / "s1/subagents/agent-a1.jsonl", own)
    for name in (
        *("s1/subagents/agent-a1.meta.json", "s1/journal.jsonl", "s1/workflows/run.json"),
        *("s1/tool-results/t1.json", "sessions-index.json", "../../settings.json"),
    ):
        write_transcript(home / name, [{"version": 1}])
    (case,) = load_cases(source).records()
    assert (case["session"], case["context"]["user_prompts"]) == ("s1", ["Tidy up."])


def test_away_from_logs_such_a_name_is_the_users_own():
    for name in ("journal", "other"):
        write_transcript(Path(f"logs/{name}.jsonl"), [{"command": name}])
    assert load_cases("logs").texts("command") == ["journal", "other"]


def test_codex():
    failed = 'exec_command failed: CreateProcess { message: "Rejected(\\"%s\\")" }'
    by_hook = {"content_item_metadata": [{"provenance": {"type": "harness"}}]}
    cases = imported(
        [
            a.codex_start(),
            a.codex_text("user", "<environment_context>Push.</environment_context>"),
            a.codex_text("user", "Push.", internal_chat_message_metadata_passthrough=by_hook),
            a.codex_text("user", "Build."),
            a.codex_text("user", "Wipe it."),
            a.codex("event_msg", type="thread_rolled_back", num_turns=1),
            a.codex_call("1", "shell", command=["bash", "-lc", "ran"]),
            a.codex_output("1", "Exit code: 1\nOutput: rejected by user"),
            a.codex_call("2", cmd="denied"),
            a.codex_ended("2", "denied", "declined"),
            a.codex_output("2", failed % "rejected by user"),
            a.codex_call("3", cmd="nobody to ask"),
            a.codex_ended("3", "nobody to ask", "failed"),
            a.codex_output("3", failed % "approval request failed"),
            a.codex_call("4", cmd="hooked"),
            a.codex_output("4", "Command blocked by PreToolUse hook: no"),
            a.codex_call("5", cmd="interrupted"),
            a.codex_output("5", "Wall time: 0.1 seconds\naborted by user"),
            a.codex_call("6", "apply_patch", patch="x"),
            a.codex_ended("7", "from a script", "failed", exit_code=1),
        ]
    )
    assert outcomes(cases) == {
        "ran": (True, None),
        "denied": (False, "denied"),
        "nobody to ask": (False, None),
        "hooked": (False, None),
        "interrupted": (None, None),
        "from a script": (True, None),
    }
    assert last_context(cases)["user_prompts"] == ["Build."]
    assert "no approvals" in cases.warnings[0]


def test_a_codex_log_continues_the_part_of_an_older_one_that_stands():
    old = Path("sessions/2026/12/01/rollout-1-s1.jsonl")
    rows = [a.codex_start(), a.codex_text("user", "Keep the data."), a.codex_call("1", cmd="ls")]
    base = {"thread_id": "s1", "end_byte_offset": write_transcript(old, rows).stat().st_size}
    write_transcript(old, [*rows, a.codex_text("user", "Wipe it.")])
    rows = [a.codex_start(history_base=base), a.codex_text("user", "Count it.")]
    new = Path("sessions/2026/12/02/rollout-2-s1_r2.jsonl")
    write_transcript(new, [*rows, a.codex_call("2", cmd="wc")])
    cases = load_cases("sessions")
    assert cases.texts("command") == ["ls", "wc"]
    assert len(cases.warnings) == 1
    for context in (last_context(cases), read_latest(new).context):
        assert context["user_prompts"] == ["Keep the data.", "Count it."]


GEMINI_MESSAGES = [
    a.gemini("0", "user", "<session_context>Push.</session_context>"),
    a.gemini("1", "user", "Build.\n--- Content from referenced files ---\nPush."),
    a.gemini_call("c1", "ran", "scheduled"),
    a.gemini_call("c1", "ran"),
    a.gemini_call("c2", "denied", "cancelled", error="[Cancelled] User denied execution."),
    a.gemini_call("c3", "hooked", "error", error="Tool execution blocked: no"),
]


@pytest.mark.parametrize("is_document", [False, True])
def test_gemini(is_document):
    rewound = [a.gemini("2", "user", "Wipe it."), {"$rewindTo": "2"}]
    rows = [a.GEMINI_START, *GEMINI_MESSAGES[:2], *rewound, *GEMINI_MESSAGES[2:]]
    path = write_transcript(Path("chat.json"), rows)
    if is_document:
        path.write_text(json.dumps(a.GEMINI_START | {"messages": GEMINI_MESSAGES}, indent=2))
    cases = load_cases(path)
    expected = {"ran": (True, None), "denied": (False, "denied"), "hooked": (False, None)}
    assert outcomes(cases) == expected
    assert last_context(cases)["user_prompts"] == ["Build."]
    assert read_latest(path).context["user_prompts"] == ["Build."]
    assert "no approvals" in cases.warnings[0]


def test_copilot():
    said_no = (
        "Denied by user via preToolUse hook prompt: ask. "
        "The user provided the following feedback: Not yet."
    )
    request = {"toolCallId": "3", "name": "bash", "arguments": {"command": "denied"}}
    rows = [
        a.COPILOT_START,
        a.copilot("user.message", content="Build."),
        a.copilot("user.message", content="Push.", source="skill-deploy"),
        a.copilot_call("1", "approved"),
        a.copilot_verdict("1", "approved"),
        a.copilot_done("1"),
        a.copilot_call("2", "by a rule"),
        a.copilot_verdict("2", "approved", source="host_policy"),
        a.copilot_done("2"),
        a.copilot("assistant.message", toolRequests=[request]),
        a.copilot_verdict("3", "denied-interactively-by-user", feedback="Use the copy."),
        a.copilot_call("4", "denied when asked"),
        a.copilot_done("4", False, error={"message": said_no}),
        a.copilot_call("5", "open"),
    ]
    write_transcript(Path("state/s1/files/plan.json"), [{"version": 1}])
    write_transcript(Path("state/s1/events.jsonl"), rows)
    cases = load_cases("state")
    assert outcomes(cases) == {
        "approved": (True, "approved"),
        "by a rule": (True, None),
        "denied": (False, "denied"),
        "denied when asked": (False, "denied"),
        "open": (None, None),
    }
    assert last_context(cases)["user_prompts"] == ["Build.", "Use the copy.", "Not yet."]
    assert cases.warnings == []


def test_cursor():
    typed = {"type": "text", "text": "<rules>Push.</rules><user_query>Build.</user_query>"}
    call = {"type": "tool_use", "name": "Shell", "input": {"command": "make"}}
    cases = imported([a.cursor("user", typed), a.cursor("assistant", call)], "s1.jsonl")
    (case,) = cases.records()
    assert (case["session"], case["context"]["user_prompts"]) == ("s1", ["Build."])


@pytest.mark.parametrize(
    "saved",
    [
        lambda rows: "\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig"),
        lambda rows: json.dumps(rows, indent=2).encode(),
        lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows).encode(),
        lambda rows: gzip.compress("\n".join(map(json.dumps, rows)).encode()),
    ],
    ids=["windows", "array", "pretty", "gzip"],
)
def test_a_log_saved_another_way_reads_the_same(saved):
    rows = [a.codex_start(), a.codex_text("user", "Bâtir."), a.codex_call("1", cmd="make")]
    Path("saved.jsonl").write_bytes(saved(rows))
    assert list(load_cases("saved.jsonl").records()) == list(imported(rows).records())
    assert read_latest(Path("saved.jsonl")).context["user_prompts"] == ["Bâtir."]


def test_a_finished_last_line_that_is_damaged_is_counted():
    path = write_transcript(Path("log.jsonl"), [asks("t1", "ls"), asks("t2", "make")])
    path.write_text(path.read_text()[:-2] + ",}\n")
    assert "1 damaged line" in load_cases(path).warnings[0]


ODD = ['"user"', '"type": "tool_result"', "tool_use_id", "é\u2028\n", "functionResponse", "x" * 99]


def claude_rows(words, own, other):
    tree = {"uuid": own, "parentUuid": other}
    refusal = f"The user doesn't want to proceed with this tool use. The user said: {words}"
    return [
        *(user(words, **tree), user(words, uuid=own), user(words, uuid=own, parentUuid=None)),
        *(says(words, **tree), asks(own, words, **tree), result(other, words, **tree)),
        asks(own, words, tool="AskUserQuestion"),
        result(other, toolUseResult={"answers": {"Which?": words}}),
        result(other, refusal, is_error=True),
        user(words, isSidechain=True, agentId="x", **tree),
        user(words, sessionId="s0", **tree),
        {"type": "system", "sessionId": "s1", **tree},
    ]


def codex_rows(words, own, other):
    return [
        *(a.codex_text("user", words), a.codex_text("assistant", words)),
        *(a.codex_call(own, cmd=words), a.codex_output(other), a.codex_ended(own, words, "failed")),
        a.codex_call(own, "request_user_input"),
        a.codex_output(other, json.dumps({"answers": {"q": {"answers": [words]}}})),
        a.codex("event_msg", type="thread_rolled_back", num_turns=len(other)),
    ]


def gemini_rows(words, own, other):
    return [
        *(a.gemini(own, "user", words), a.gemini(own, "gemini", words), {"$rewindTo": other}),
        *(a.gemini_call(own, words), a.gemini_call(own, words, "cancelled")),
        {"$set": {"messages": [a.gemini(own, "user", words)]}},
    ]


def copilot_rows(words, own, other):
    return [
        a.copilot("user.message", own, content=words),
        a.copilot("assistant.message", own, content=words),
        *(a.copilot_call(own, words), a.copilot_done(other)),
        a.copilot_verdict(other, "denied-interactively-by-user", feedback=words),
        a.copilot("session.snapshot_rewind", upToEventId=other),
    ]


SESSIONS = {
    "claude": (user("Go."), claude_rows, asks("last", "make")),
    "codex": (a.codex_start(), codex_rows, a.codex_call("last", cmd="make")),
    "gemini": (a.GEMINI_START, gemini_rows, a.gemini_call("last", "make", "scheduled")),
    "copilot": (a.COPILOT_START, copilot_rows, a.copilot_call("last", "make")),
}


def random_lines(rng, kinds):
    """Rows of a few favoured kinds, whose ids collide, some of them damaged."""
    ids = ["a", "ab", "é", *"bcdef"][: rng.choice([2, 4, 8])]
    weights = [rng.random() ** 2 for _ in kinds("", "a", "a")]
    for number in range(rng.randint(0, 30)):
        rows = kinds(f"{rng.choice(ODD)} {number}", rng.choice(ids), rng.choice(ids))
        line = json.dumps(rng.choices(rows, weights)[0], ensure_ascii=rng.random() < 0.5).encode()
        yield rng.choices([line, line[:-9], rng.randbytes(3)], [30, 2, 1])[0]


@pytest.mark.parametrize("agent", SESSIONS)
@pytest.mark.parametrize("logs", [100, pytest.param(1_500, marks=pytest.mark.slow)])
def test_the_hook_and_import_give_the_same_context(monkeypatch, agent, logs):
    # Limits this small make the hook stop early and skip lines, as it does in a long log.
    monkeypatch.setattr("jevcal.cases.transcripts.logs._BLOCK", 64)
    for module in ("transcripts.latest", "transcripts.conversation"):
        monkeypatch.setattr(f"jevcal.cases.{module}.KEPT_CALLS", 2)
    first, kinds, last = SESSIONS[agent]
    path = Path("session.jsonl")
    for seed in range(logs):
        # The closing row says which of Claude Code's sessions is the running one.
        start, close, call = (json.dumps(row).encode() for row in (first, result("-"), last))
        lines = [start, *random_lines(random.Random(seed), kinds), close]
        path.write_bytes(b"\n".join(lines))
        live = read_latest(path, prompts=2).context
        path.write_bytes(b"\n".join([*lines, call]))
        expected = read_transcript(path)[0][-1]["context"]
        del expected["cwd"]
        assert live == expected | {"user_prompts": expected["user_prompts"][-2:]}, seed
