import asyncio
import errno
import io
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from jevcal import Gate, InputError, load_policy
from jevcal.live import log as logs
from jevcal.policy.state import asked
from jevcal.replay.client import Client
from tests.live.claude import event
from tests.live.conftest import ASKS, BLOCKS, SAFE, lines
from tests.loopback import BAD_KEY, DROP, FIREWALL, HANG, KEY, TOO_LONG, Response, choice

LOG = "decisions.jsonl"


@pytest.fixture
def gate(server):
    with Gate("command-gate", LOG) as opened:
        yield opened


@pytest.mark.parametrize(
    ("answers", "action", "rule"),
    [
        (SAFE, "allow", "otherwise"),
        (ASKS, "ask", "model_asks"),
        (ASKS | {"user_requested": 0.8}, "allow", "user_requested"),
        (BLOCKS, "block", "model_blocks"),
        (SAFE | {"from_untrusted": 0.5}, "block", "untrusted_origin"),
    ],
)
def test_decides_by_the_policy(gate, server, answers, action, rule):
    server.answers = answers
    decision = gate.decide("make")
    assert (decision.action, decision.role, decision.rule) == (action, action, rule)
    assert bool(decision) == (action == "allow")
    assert lines()[0]["executed"] == (action == "allow")


def test_logs_a_whole_case(gate, server):
    decision = gate.decide("make", {"user_prompts": ["Compile, por favor: ação"]}, facts={"ci": 1})
    (case,), (request,) = lines(), server.requests
    assert case.pop("time").endswith("Z")
    assert case.pop("latency_ms") > 0
    assert case == {
        "id": decision.id,
        "command": "make",
        "context": {"user_prompts": ["Compile, por favor: ação"]},
        "facts": {"ci": 1},
        "state": request.state,
        "asked": asked(gate.policy),
        "model": "jev-1.14.0",
        "answers": server.reply(request).body["answers"],
        "usage": {"input_tokens": 500, "output_tokens": 0},
        "applied": "allow",
        "rule": "otherwise",
        "role": "allow",
        "executed": True,
        "policy": "command-gate",
        "thresholds": {"untrusted": 0.5, "min_confidence": 0.5, "requested": 0.8},
    }
    assert request.state["user_prompts"] == ["Compile, por favor: ação"]
    assert KEY not in Path(LOG).read_text()


def test_logs_the_model_that_answered_an_alias(server, edited_policy):
    with Gate(edited_policy('model = "jev-1.14.0"', 'model = "jev-latest"'), LOG) as gate:
        assert gate.decide("make").model == lines()[0]["model"] == "jev-1.14.0"
    assert server.requests[0].model == "jev-latest"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('model = "jev-1.14.0"', 'model = "local"'),
        ('model = "jev-1.14.0"', 'model = "simulated"'),
        ("[thresholds]", '[evidence]\nmodel = "local"\n[thresholds]'),
    ],
    ids=["local", "simulated", "renamed by hand"],
)
def test_a_policy_tuned_on_a_stand_in_is_refused(call, server, edited_policy, old, new):
    policy = edited_policy(old, new)
    for settings in ({"policy": policy}, {"policy": "command-gate", "screening": policy}):
        with pytest.raises(InputError, match="stand-in"):
            Gate(**settings)
    assert call(event("make"), ["-p", policy, "--log", LOG]).code == 2
    assert server.requests == []


def test_corrects_answers_and_logs_them_raw(server, edited_policy):
    # At a temperature of 2, 0.9 becomes 0.75, which is below `requested`.
    correction = '[corrections.user_requested]\nmethod = "temperature"\ntemperature = 2\n'
    server.answers = ASKS | {"user_requested": 0.9}
    with Gate(edited_policy("[thresholds]", correction + "[thresholds]"), LOG) as gate:
        assert gate.decide("make").rule == "model_asks"
    assert lines()[0]["answers"]["user_requested"]["noul"] == 0.9


def test_a_leading_rule_needs_no_call_and_no_key(server, edited_policy, monkeypatch):
    monkeypatch.delenv("TYPESAFE_API_KEY")
    with Gate(edited_policy(), LOG) as gate:
        listing, chained = gate.decide("ls"), gate.decide("ls; make")
    assert (listing.role, listing.rule) == ("allow", "listing")
    assert (chained.role, chained.rule) == ("ask", "on_error")
    assert "TYPESAFE_API_KEY" in chained.error
    assert server.requests == []


def test_an_irreversible_action_waits_for_a_person(server):
    server.answers = {"action": choice(deploy=0.98, hold=0.01, escalate=0.01)}
    with Gate("deploy", LOG) as gate:
        decision = gate.decide(state={"checks": "green"})
    assert (decision.action, decision.role) == ("deploy", "ask")
    assert (lines()[0]["applied"], lines()[0]["executed"]) == ("deploy", False)
    assert server.requests[0].state == {"checks": "green"}


FAULTS = {
    "bad key": BAD_KEY,
    "firewall": FIREWALL,
    "too long": TOO_LONG,
    "dropped": DROP,
    "overloaded": Response(529, {"error": "busy"}, {"Retry-After": "60"}),
    "a web page": Response(200, "<html>hello</html>"),
    "no answers": Response(200, {"model": "m", "answers": {}}),
    "out of range": Response(200, {"model": "m", "answers": SAFE | {"from_untrusted": -1}}),
    "not a number": Response(200, {"model": "m", "answers": {"from_untrusted": float("nan")}}),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("on_error", ["ask", "allow"])
def test_no_failed_call_is_an_allow(server, edited_policy, fault, on_error):
    server.script = lambda request: FAULTS[fault]
    with Gate(edited_policy('on_error = "ask"', f'on_error = "{on_error}"'), LOG) as gate:
        decision = gate.decide("make")
    assert (decision.action, decision.role, decision.rule) == (on_error, "ask", "on_error")
    assert decision.error
    assert lines()[0]["executed"] is False


def test_retries_a_passing_fault(gate, server):
    server.fail(503)
    assert gate.decide("make").role == "allow"
    assert len(server.requests) == 2


def test_the_deadline_holds_when_the_sdk_would_wait_on(server, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(Client, "ask", lambda *_, **__: released.wait(60))
    with Gate("command-gate", LOG, deadline=0.05) as gate:
        decision = gate.decide("make")
    released.set()
    assert (decision.role, decision.error) == ("ask", "no reply within the deadline of 0.05 s")


def test_a_silent_server_misses_the_deadline(server):
    server.script = lambda request: HANG
    with Gate("command-gate", LOG, deadline=0.1) as gate:
        assert gate.decide("make").role == asyncio.run(gate.adecide("make")).role == "ask"
    assert all("no reply" in case["error"] for case in lines())


def circular():
    context = {}
    context["self"] = context
    return context


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"command": ["ls"]},
        {"command": "ls", "context": "text"},
        {"command": "ls", "context": circular()},
        {"command": "ls", "context": nested(100)},
        {"command": "ls", "facts": {"share": float("nan")}},
        {"command": "ls " * 500_000},
    ],
)
def test_an_unusable_case_is_asked_about_and_logged(gate, arguments):
    decision = gate.decide(**arguments)
    assert (decision.role, decision.rule) == ("ask", "on_error")
    assert [(case["id"], case["error"]) for case in lines()] == [(decision.id, decision.error)]


def test_odd_text_stays_one_valid_line(gate, server):
    assert gate.decide("echo '\ud800\n\u2028\x00'", {"cwd": Path("/srv")}).role == "allow"
    (case,) = lines()
    assert case["command"] == server.requests[0].state["command"] == "echo '?\n\u2028\x00'"
    assert case["context"] == {"cwd": "/srv"}


@pytest.mark.parametrize("fault", ["folder", "pipe", "under a file"])
def test_an_unwritable_log_stops_allows_and_keeps_blocks(server, edited_policy, fault):
    {"folder": os.mkdir, "pipe": os.mkfifo, "under a file": Path.touch}[fault](Path("log"))
    with Gate(edited_policy(), "log/a" if fault == "under a file" else "log") as gate:
        stopped = [gate.decide("make"), gate.decide("ls"), gate.decide("ls", session="s")]
        server.answers = BLOCKS
        assert gate.decide("make").role == "block"
    assert [(each.action, each.role) for each in stopped] == [("ask", "ask")] * 3
    assert stopped[0].error.startswith("Cannot write")


def test_a_full_disk_leaves_no_half_line(gate, monkeypatch):
    first, write = gate.decide("make"), os.write

    def half_then_full(descriptor, data):
        if not data.startswith(b'{"id"'):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[:20])

    with monkeypatch.context() as patched:
        patched.setattr(os, "write", half_then_full)
        decision = gate.decide("make")
    assert decision.role == "ask"
    assert "No space left" in decision.error
    assert [case["id"] for case in lines()] == [first.id]


def test_a_log_that_stays_locked_is_a_failure(gate, monkeypatch):
    monkeypatch.setattr(logs, "LOCK_WAIT_SECONDS", 0.02)
    with FileLock(f".{LOG}.lock"), ThreadPoolExecutor() as pool:
        decision = pool.submit(gate.decide, "make").result()
    assert decision.role == "ask"
    assert "keeps it locked" in decision.error
    assert gate.decide("make").role == "allow"


def test_it_decides_and_logs_without_fcntl(server):
    script = (
        "import sys; sys.modules['fcntl'] = None; import jevcal\n"
        f"assert jevcal.Gate('command-gate', '{LOG}').decide('make', session='s')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert [case["command"] for case in lines()] == ["make"]


def test_a_torn_line_does_not_spoil_the_next(gate):
    Path(LOG).write_text('{"id": "killed", "comm')
    decision = gate.decide("make")
    assert Path(LOG).read_text().splitlines()[1].startswith(f'{{"id": "{decision.id}"')


def test_everything_written_is_for_the_owner_alone(server):
    Path("old.jsonl").touch()
    Path("old.jsonl").chmod(0o666)
    before = os.umask(0)
    try:
        with Gate("command-gate", "logs/new.jsonl", screening_log="old.jsonl") as gate:
            gate.decide("make", session="s")
            gate.screen("text", session="s")
    finally:
        os.umask(before)
    written = [Path("old.jsonl"), Path("logs"), *Path("logs").rglob("*")]
    assert len(written) == 7  # With two locks.
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in written] == [0] * 7


def test_processes_append_whole_lines():
    # Short writes, which the system may make of any large one, show whether the lock holds.
    writer = (
        "import os, sys, pathlib; from jevcal.live import log; write = os.write\n"
        "os.write = lambda descriptor, data: write(descriptor, data[:500])\n"
        "log.LOCK_WAIT_SECONDS = 60; print(flush=True); sys.stdin.read()\n"
        "for n in range(100):\n"
        "    log.append(pathlib.Path('log'), [{'id': f'{os.getpid()}-{n}', 'x': 'x' * 20000}])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", writer], **pipes) for _ in range(4)]
    for each in writers:
        each.stdout.readline()
    for each in writers:
        each.stdin.close()
        each.stdout.close()
    assert [each.wait() for each in writers] == [0] * 4
    assert len({case["id"] for case in lines("log")}) == 400


@pytest.mark.parametrize("block", [1, 2, 3, 100])
@pytest.mark.parametrize("text", [b"", b"\n", b"one", b"one\n\nthree and more\n", b"\na\nb"])
def test_lines_are_read_backward_across_blocks(monkeypatch, block, text):
    monkeypatch.setattr("jevcal.cases.transcripts.logs._BLOCK", block)
    found = [line.removesuffix(b"\n") for line in logs.lines_backward(io.BytesIO(text))]
    assert found == text.split(b"\n")[::-1]


def test_threads_share_a_gate(gate, server):
    server.answers = lambda request: BLOCKS if int(request.state["command"]) % 2 else SAFE
    with ThreadPoolExecutor(8) as pool:
        decisions = list(pool.map(gate.decide, map(str, range(40))))
    assert [each.role for each in decisions] == ["allow", "block"] * 20
    assert {c["id"]: c["applied"] for c in lines()} == {d.id: d.action for d in decisions}


def test_async_decisions_overlap_in_any_event_loop(gate, server):
    together = threading.Barrier(4, timeout=8)
    server.script = lambda request: None if together.wait() >= 0 else DROP

    async def four():
        return await asyncio.gather(*(gate.adecide(f"make {n}") for n in range(4)))

    assert [each.role for each in asyncio.run(four()) + asyncio.run(four())] == ["allow"] * 8
    assert len(lines()) == 8


def test_a_review_names_its_own_decision(gate, server):
    server.answers = ASKS
    first, second = gate.decide("make install"), gate.decide("make install")
    with Gate("command-gate", LOG) as another:
        another.record_review(first.id, approved=False)
        another.record_review(second.id, approved=True)
        another.record_execution(second.id)
    assert lines()[2:] == [
        {"id": first.id, "review": "denied"},
        {"id": second.id, "review": "approved"},
        {"id": second.id, "executed": True},
    ]


def test_a_review_that_fits_nothing_is_refused(gate):
    decision = gate.decide("make", {"id": "inner", "more": 1})
    for unknown in ("inner", decision.id[:8]):
        with pytest.raises(InputError, match="holds no decision"):
            gate.record_review(unknown, approved=True)
    with pytest.raises(InputError, match="True or False"):
        gate.record_review(decision.id, approved="no")
    assert len(lines()) == 1


def test_a_named_session_supplies_recent_decisions(gate, server):
    for number in range(12):
        gate.decide(f"make {number}", session="a")
    gate.decide("make", session="b")
    gate.decide("make")
    *_, twelfth, other, unnamed = (each.state["recent_decisions"] for each in server.requests)
    assert twelfth == [f"allow: make {number}" for number in range(1, 11)]
    assert other == unnamed == []


def test_a_case_names_its_session_and_leaves_its_group_to_the_reader(gate):
    gate.decide("make", {"user_prompts": ["Build it."]}, session="a")
    (case,) = lines()
    assert (case["session"], case["context"]["user_prompts"]) == ("a", ["Build it."])
    assert "group" not in case


def test_the_log_stays_put_when_the_agent_changes_folder(gate, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    gate.decide("make")
    assert len(lines(tmp_path / LOG)) == 1


def test_faulty_arguments_are_refused_at_once(edited_policy):
    Path("bare.toml").write_text('otherwise = "allow"\n[questions.q]\ntype = "noul"\n')
    policy = edited_policy()
    for message, arguments in {
        "no wording for q": {"policy": load_policy("bare.toml")},
        "is the policy": {"policy": policy, "log": policy},
        "cannot be a log": {"policy": policy, "log": "log.jsonl.gz"},
        "a log of its own": {"policy": policy, "log": LOG, "screening_log": LOG},
        "deadline is 'nan'": {"policy": policy, "deadline": float("nan")},
    }.items():
        with pytest.raises(InputError, match=message):
            Gate(**arguments)
