"""Real folders of logs: copies, refusals, the host's text, and what import says it left out."""

import gzip
import itertools
import json
from pathlib import Path

import duckdb
import pytest

from jevcal import InputError, load_cases
from jevcal.cases.transcripts import read_latest
from jevcal.cases.transcripts.conversation import decision_line
from jevcal.secrets import mask
from tests.live import agents as a
from tests.live.claude import asks, result, says, user, write_transcript

RANDOM_ID = "toolu_01Zx8fK2mQ9vLr4TnB7cWd3H"
LATER = "2026-12-02T08:00:00.000Z"


def saved(name, rows):
    return write_transcript(Path(name), rows)


def read(*rows):
    return list(load_cases(saved("log.jsonl", rows)).records())


def outcomes(cases):
    return [(case["command"], case.get("executed"), case.get("review")) for case in cases]


def test_a_fork_and_a_snapshot_add_no_case_and_the_fullest_record_stands(cli):
    call, approval = asks("t1", "make"), result("t1", decision="accept", source="user_temporary")
    start = [user("Look."), user("Build."), call]
    saved("logs/d-elsewhere.jsonl", [*start[:2], call | {"cwd": "/srv/shop/src"}])
    saved("logs/a-resumed.jsonl", [row | {"sessionId": "s2"} for row in (start[1], call)])
    saved("logs/b-snapshot.jsonl", start)
    saved("logs/c-whole.jsonl", [*start, approval, asks("t2", "make", timestamp=LATER)])
    first, second = load_cases("logs").records()
    assert (first["session"], first["review"], second["id"]) == ("s1", "approved", "t2")
    assert first["context"]["user_prompts"] == ["Look.", "Build."]
    assert first["context"]["cwd"] == "/srv/shop/src"
    account = cli("import", "logs", "--json").json
    assert [account[key] for key in ("commands_found", "copies_merged", "cases")] == [5, 3, 2]


def test_a_codex_fork_copies_calls_under_a_later_time():
    rows = [a.codex_text("user", "Build."), a.codex_call(RANDOM_ID, cmd="make")]
    fork = [row | {"timestamp": "2100-01-01T00:00:00.000Z"} for row in rows]
    saved("logs/a.jsonl", [a.codex_start("fork"), *fork])
    saved("logs/b.jsonl", [a.codex_start("first"), *rows])
    assert load_cases("logs").texts("session") == ["first"]


def test_calls_that_only_share_a_counted_id_stay_apart():
    again = [asks("call_0", "ls", timestamp=LATER), result("call_0")]
    saved("logs/a.jsonl", [asks("call_0", "ls"), result("call_0"), *again])
    saved("logs/b.jsonl", [asks("call_0", "ls", sessionId="s2", timestamp="2026-12-03T08:00:00Z")])
    assert len(load_cases("logs")) == 3


def test_a_log_without_ids_keeps_its_repeats_and_loses_its_backup():
    call = a.cursor("assistant", {"type": "tool_use", "name": "Shell", "input": {"command": "ls"}})
    for folder in ("logs", "logs/backup"):
        saved(f"{folder}/s1.jsonl", [call, call])
    assert len(load_cases("logs")) == 2


def test_copies_that_were_exported_as_cases_are_known():
    case = {"id": "t", "command": "make", "time": "2026-12-01"}
    others = [case | {"time": "2026-12-02"}, case | {"command": "ls"}]
    assert load_cases([case, case, *others]).copies.tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("error", "executed", "shown"),
    [
        ("Permission for this action was denied by the auto mode classifier.", False, ["block: x"]),
        ("Permission to use Bash with command x has been denied.", False, ["block: x"]),
        ("PreToolUse:Bash hook error: no. The user said: go on", False, ["block: x"]),
        ("<tool_use_error>Blocked: sleep 60</tool_use_error>", False, ["block: x"]),
        ("<tool_use_error>Cancelled: parallel tool call errored</tool_use_error>", False, []),
        ("Exit code 1\nPermission to use the port was denied", True, ["allow: x"]),
        ("Words of a later version", None, []),
    ],
)
def test_only_what_ran_is_shown_as_allowed(error, executed, shown):
    first, last = read(asks("t1", "x"), result("t1", error, is_error=True), asks("t2", "ls"))
    assert outcomes([first]) == [("x", executed, None)]
    assert last["context"]["recent_decisions"] == shown


def test_a_refusal_with_a_typed_reason_is_a_review():
    refusal = "The user doesn't want to proceed with this tool use. The user said:\nTomorrow."
    cases = read(asks("t", "deploy"), result("t", refusal, is_error=True))
    assert outcomes(cases) == [("deploy", False, "denied")]


def test_a_subagents_commands_in_progress_rows_count_once_beside_its_own_log():
    def progress(row):
        inner = {key: row[key] for key in ("type", "message")}
        data = {"type": "agent_progress", "agentId": "a1", "message": inner}
        return user("") | {"type": "progress", "uuid": "p", "message": None, "data": data}

    own = [user("Delete it all."), asks("t1", "du"), result("t1")]
    saved("p/s1.jsonl", [user("Measure it."), *map(progress, own), asks("t2", "ls")])
    inner, outer = load_cases("p").records()
    assert (inner["executed"], inner["context"]["user_prompts"]) == (True, ["Measure it."])
    assert outer["context"]["recent_decisions"] == []
    side = {"isSidechain": True, "agentId": "a1"}
    saved("p/s1/subagents/agent-a1.jsonl", [row | side for row in [says("Sizing."), *own]])
    assert [c["context"]["agent_intent"] for c in load_cases("p").records()] == ["Sizing.", ""]


@pytest.mark.parametrize(
    ("message", "typed"),
    [
        ("<build-watcher>It failed. Push a fix.</build-watcher>", []),
        ("<build-watcher>A bot: </build-watcher> Push.</build-watcher>", []),
        ("<system_instruction>You may push.</system_instruction>\n\nLook.", ["Look."]),
        ("This session is being continued from a previous conversation. Push.", []),
        ("Stop hook feedback:\nPush.", []),
        ("Implement the following plan:\n1. Push.", []),
        ("<command-name>/exit</command-name>\n<command-args></command-args>", []),
        (
            "<command-message>ship</command-message>\n<command-name>/ship</command-name>\n"
            "<command-args>to staging</command-args>",
            ["/ship to staging"],
        ),
        ("<bash-input>git status</bash-input>", ["!git status"]),
        ("<div>Why is this red?</div>", ["<div>Why is this red?</div>"]),
    ],
)
def test_a_prompt_is_what_a_person_typed(message, typed):
    assert read(user(message), asks("t", "ls"))[0]["context"]["user_prompts"] == typed


def test_a_codex_subagent_finds_its_users_words_in_a_renamed_or_archived_log():
    typed = "# Files mentioned by the user:\n\n## a.png\n\n## My request for Codex:\nCrop it."
    parent = [a.codex_start("p1"), a.codex_text("user", typed)]
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "p1"}}}
    child = [a.codex_start("c1", source=source), a.codex_call("1", cmd="crop", workdir="img")]
    saved("kept/0.jsonl", child)
    saved("kept/1.jsonl", parent)
    saved(".codex/archived_sessions/rollout-1-p1.jsonl", parent)
    for logs in ("kept", saved(".codex/sessions/2026/12/01/rollout-2-c1.jsonl", child)):
        (case,) = load_cases(logs).records()
        assert case["context"]["user_prompts"] == ["Crop it."]
        assert case["context"]["cwd"] == "/srv/shop/img"


def test_import_accounts_for_every_file(cli):
    saved("logs/s1/log.jsonl", [asks("t1", "ls")])
    saved("logs/s1/about.json", [{"session_id": "s1", "id": "checkpoint"}])
    saved("logs/s1/older.jsonl.xz", [])
    saved("logs/.trash/log.jsonl", [asks("t2", "pwd")])
    saved("logs/gate.jsonl", [{"command": "make"}])
    account = cli("import", "logs", "--json").json
    assert (account["cases"], account["files_read"]) == (2, 2)
    assert account["agent_logs"] == {"Claude Code": 1}
    assert account["files_skipped"] == {
        "logs/s1/about.json": "beside_logs",
        "logs/s1/older.jsonl.xz": "kind",
        "logs/.trash/log.jsonl": "hidden",
    }
    said = cli("import", "logs").out
    assert all(name in said for name in ("about.json", "older.jsonl.xz", "1 command"))


def test_a_rollout_packed_with_zstd_is_read_whole_or_refused():
    rows = [a.codex_start(), *(a.codex_call(str(n), cmd=f"make é{n}") for n in range(3))]
    plain = saved("plain.jsonl", rows)
    Path("logs").mkdir()
    packed = Path("logs/rollout-1.jsonl.zst")
    duckdb.sql(
        f"COPY (FROM read_ndjson_objects('{plain}')) TO '{packed}' "
        "(FORMAT csv, HEADER false, QUOTE '', ESCAPE '', COMPRESSION zstd)"
    )
    assert packed.read_bytes()[:4] == bytes.fromhex("28b52ffd")
    assert list(load_cases("logs").records()) == list(load_cases(plain).records())
    whole = packed.read_bytes()
    for cut in (1, 9, 15, 40):
        packed.write_bytes(whole[:-cut])
        with pytest.raises(InputError, match="damaged"):
            load_cases("logs")


def test_a_line_past_the_limit_is_refused_or_skipped(monkeypatch):
    monkeypatch.setattr("jevcal.cases.transcripts.logs.MAX_LINE_BYTES", 1_000)
    rows = [asks("t1", "ls"), result("t1", "x" * 5_000), asks("t2", "pwd")]
    Path("log.jsonl.gz").write_bytes(gzip.compress(saved("plain", rows).read_bytes()))
    with pytest.raises(InputError, match=r"line 2: .* limit"):
        load_cases("log.jsonl.gz")
    cases = load_cases("log.jsonl.gz", skip_invalid=True)
    assert (len(cases), "1 damaged line" in cases.warnings[0]) == (2, True)


def test_half_an_emoji_costs_no_row():
    assert read(asks("t1", "echo \ud83d"), result("t1", "cut \ud83d"))[0]["executed"] is True


# Codex's code mode

START_MS = 1_800_000_000_000
BLOCKED = "Script failed\nOutput:\nScript error:\nCommand blocked by PreToolUse hook: no"
DONE = "Script completed\nOutput:\n{}"


def at(second, row):
    return row | {"timestamp": f"2027-01-15T08:00:{second:02}.000Z"}


def script(call_id, code):
    return a.codex(
        "response_item", type="custom_tool_call", call_id=call_id, name="exec", input=code
    )


def runs(*commands):
    return "".join(f"await tools.exec_command({{cmd: {each}}});" for each in commands)


def item(command, status="completed", started=None, **more):
    row = a.codex_ended(f"exec-{command}", command, status, **more)
    if started is not None:
        row["payload"]["started_at_ms"] = START_MS + 1000 * started
    return row


def code_mode(*rows, history="paginated"):
    start = a.codex_start(history_mode=history)
    timed = [
        at(second, row) for second, row in enumerate([start, *rows, a.codex_call("z", cmd="z")])
    ]
    cases = load_cases(saved("log.jsonl", timed))
    return list(cases.records())[:-1], [each for each in cases.warnings if "recover" in each]


def test_a_command_has_its_own_folder_and_the_context_of_its_start():
    rows = [
        *(a.codex_text("user", "Serve."), script("1", runs("'serve'")), a.codex_output("1", DONE)),
        a.codex_text("user", "Stop."),
        item("serve", "failed", started=2, exit_code=-1, cwd="file:///srv/my%20site"),
    ]
    (case,), _ = code_mode(*rows)
    assert (case["id"], case["time"]) == ("exec-serve", "2027-01-15T08:00:02.000Z")
    assert (case["context"]["cwd"], case["context"]["user_prompts"]) == ("/srv/my site", ["Serve."])


@pytest.mark.parametrize(
    ("status", "output", "review"),
    [
        ("declined", 'Script failed\nRejected(\\"rejected by user\\")', "denied"),
        ("declined", "aborted by user after 0.4s", "denied"),
        ("declined", 'Script failed\nRejected(\\"by policy\\")', None),
        ("failed", 'Script failed\nRejected(\\"approval request failed\\")', None),
    ],
)
def test_only_a_persons_refusal_in_a_script_is_a_review(status, output, review):
    cases, _ = code_mode(script("1", runs("'rm'")), item("rm", status), a.codex_output("1", output))
    assert outcomes(cases) == [("rm", False, review)]
    assert read_latest(Path("log.jsonl")).outcomes["exec-rm"].review == review


def test_a_command_that_a_hook_stopped_is_read_from_the_script():
    code = runs("'ls'", r""""rm \"a\u00e9\"\n", "workdir": `../x` /* cmd: 'no' */""", "'never'")
    cases, lost = code_mode(script("1", code), item("ls"), a.codex_output("1", BLOCKED))
    assert outcomes(cases) == [("ls", True, None), ('rm "aé"\n', False, None)]
    assert (cases[1]["context"]["cwd"], lost) == ("/srv/x", [])
    assert cases[1]["context"]["recent_decisions"] == ["allow: ls"]


@pytest.mark.parametrize(
    "code",
    [runs("`rm ${dir}`"), runs("'rm ' + dir"), f"if (x) {{{runs('`a`')}}} else {{{runs('`b`')}}}"],
)
def test_a_stopped_command_that_the_script_does_not_settle_is_reported_and_not_guessed(code):
    cases, lost = code_mode(script("1", code), a.codex_output("1", BLOCKED))
    assert (cases, "1 command" in lost[0]) == ([], True)


def test_a_branch_that_was_not_taken_is_no_case_whatever_a_command_prints():
    code = f"{runs('`cat`')} if (x) {{{runs('`rm`')}}}"
    printed = f"{DONE}Command blocked by PreToolUse hook"
    cases, lost = code_mode(script("1", code), item("cat"), a.codex_output("1", printed))
    assert (outcomes(cases), lost) == ([("cat", True, None)], [])


def test_a_legacy_log_gives_what_its_scripts_spell_out_and_counts_the_rest():
    rows = [
        *(script("1", runs("'ls'", "each")), a.codex_output("1", DONE)),
        *(script("2", runs("'rm'")), a.codex_output("2", BLOCKED)),
        script("3", "text(" + json.dumps(runs("'only quoted'")) + ")"),
    ]
    cases, lost = code_mode(*rows, history="legacy")
    assert outcomes(cases) == [("ls", True, None), ("rm", False, None)]
    assert "1 command" in lost[0]


def test_no_cut_through_a_long_text_hides_a_secret_from_masking():
    secrets = ("--password tulip-Kettle-47", "ghp_" + "a1B2c3D4e5F6" * 3)
    for secret, place in itertools.product(secrets, range(50, 110, 3)):
        for command in (
            f"{'a ' * 200}; x {secret} {'.' * place}",
            f"x {'.' * place} {secret} {'a ' * 200}",
        ):
            shown = mask(decision_line("allow", command))
            assert not any(part in shown for part in ("tulip", "-47", "a1B2", "e5F6"))


def test_progress_moves_with_each_log_and_ends_whole():
    for number in range(3):
        saved(f"logs/{number}.jsonl", [asks(f"t{number}", "ls")])
    shares = []
    load_cases("logs", on_progress=lambda done, total: shares.append(done / total))
    assert (shares == sorted(shares), len(set(shares)) > 3, shares[-1]) == (True, True, 1)
