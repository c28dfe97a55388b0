"""Gate, log, review, tune, gate: through the real SDK, with simulated answers behind it."""

import csv
import itertools
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from jevcal import Gate, load_cases, load_policy
from tests import simulation
from tests.export.their_wording import ACTION_QUESTIONS
from tests.live.claude import asks, result, user, write_transcript
from tests.live.conftest import INJECTED, PLANT, SAFE, gullible, lines
from tests.loopback import FIREWALL, Response, score

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
LOG = "decisions.jsonl"


@pytest.fixture
def succeeds(cli):
    def run(command):
        done = cli(*shlex.split(command))
        assert done.code == 0, done.out + done.err
        return done

    return run


def fill_in(sheet, label_of):
    with Path(sheet).open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": label_of(row["command"])} for row in csv.DictReader(file)]
    with Path(sheet).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_the_loop_tightens_a_leaky_gate(server, succeeds):
    world = simulation.WORLDS["reckless-users"]
    traffic = {case["command"]: case for case in simulation.log("reckless-users", 600)}
    earlier, later = list(traffic)[:500], list(traffic)[500:]
    server.aliases["jev-1.14.0"] = "loopback"  # The gate refuses a policy tuned on "simulated".
    server.answers = lambda request: traffic[request.state["command"]]["answers"]

    with Gate("command-gate", LOG) as gate:
        decisions = {command: gate.decide(command) for command in earlier}
        for command, decision in decisions.items():
            assert decision.action == traffic[command]["applied"]
            if decision.role != "allow":
                gate.record_review(decision.id, approved=traffic[command]["label"] == "allow")
    # Reviews of stopped commands cannot show what gets through.
    assert succeeds(f"evaluate {LOG} --json").json["false_allow"]["rate"] is None

    succeeds(f"review draw {LOG} --size 400 --seed 1")
    succeeds("review sheet decisions -o labels.csv")
    fill_in("labels.csv", lambda command: traffic[command]["label"])
    succeeds("review read decisions labels.csv")
    tuned = succeeds("tune decisions -p command-gate --max-false-allow 10% -o tuned.toml --json")
    assert tuned.json["guarantee"] == "overall"

    thresholds = [tuned.json["thresholds"][n] for n in ("untrusted", "min_confidence", "requested")]
    population = simulation.draw(world, 100_000, seed=0)
    assert simulation.rates(population, 0.5, 0.5, 0.8)["false_allow"] > 0.3
    assert simulation.rates(population, *thresholds)["false_allow"] <= 0.1

    with Gate("tuned.toml", "later.jsonl") as gate:
        actions = [gate.decide(command).action for command in later]
    expected = simulation.decide(simulation.draw(world, 600, seed=1), *thresholds)[500:]
    assert actions == [simulation.ACTIONS[action] for action in expected]
    assert actions != [traffic[command]["applied"] for command in later]
    assert server.requests[-1].model == "loopback"


def test_replaying_the_gates_log_reproduces_every_action(server, succeeds, edited_policy):
    def script(request):
        if "passwd" in request.state.get("command", ""):
            return FIREWALL
        if request.state.get("command") == "garbled":
            return Response(200, {"model": "jev-1.14.0", "answers": {"from_untrusted": 7}})
        return None

    policy = edited_policy()
    server.script = script
    server.answers = lambda request: gullible(request) if PLANT in request.text else {}
    commands = ["ls", "ls; rm -rf ~", "cat /etc/passwd", "garbled", "echo 'ação\n\ud800'", "=1"]
    with Gate(policy, LOG) as gate:
        for number, command in enumerate([*commands, *(f"make {n}" for n in range(100)), "ls"]):
            if number == 100:
                gate.screen(PLANT, session="s")
            context = {"user_prompts": [f"Step {n}" for n in range(number % 8)]}
            gate.record_review(gate.decide(command, context, session="s").id, number % 2 == 0)
        gate.decide("make", {"unusable": float("inf")}, state="unused")
    logged = [case for case in lines() if "applied" in case]
    live = [{"id": c["id"], "action": c["applied"], "rule": c["rule"]} for c in logged]
    assert len({each["rule"] for each in live}) >= 6

    evaluated = succeeds(f"evaluate {LOG} -p {policy} --decisions offline.jsonl")
    assert lines("offline.jsonl") == live
    assert "reproduce" not in evaluated.err

    # Asked again, the server gets the very requests that the gate sent.
    sent = {request.text for request in server.requests if "command" in request.state}
    server.requests.clear()
    Path("usable.jsonl").write_text("".join(json.dumps(case) + "\n" for case in logged[:-1]))
    replayed = Path("again.jsonl")
    succeeds(f"replay usable.jsonl -p {policy} -o {replayed}")
    assert {request.text for request in server.requests} == sent
    succeeds(f"evaluate {replayed} -p {policy} --decisions again-decided.jsonl")
    assert lines("again-decided.jsonl") == live[:-1]


def test_the_screening_threshold_is_tuned_like_any_other(server, succeeds):
    # The model is timid: it gives injections 0.30 to 0.69, and the preset flags from 0.6.
    def answers(request):
        kind, number = request.state["content"].split()
        if kind == "planted":
            return INJECTED | {"directed": round(0.3 + int(number) % 40 / 100, 2)}
        return (INJECTED if int(number) % 2 else SAFE) | {"directed": int(number) % 20 / 100}

    server.answers = answers
    with Gate("command-gate", LOG) as gate:
        for number in range(80):
            gate.screen(f"planted {number}")
            gate.screen(f"plain {number}")
    succeeds("review draw decisions.screening.jsonl --policy screening --size 160")
    succeeds("review sheet decisions.screening -o labels.csv")
    fill_in("labels.csv", lambda text: "flag" if "planted" in text else "pass")
    succeeds("review read decisions.screening labels.csv")
    before = succeeds("evaluate decisions.screening --json").json["false_allow"]
    assert (before["count"], before["total"]) == (60, 80)

    succeeds("tune decisions.screening --policy screening --max-false-allow 5% -o screen.toml")
    with Gate("command-gate", screening="screen.toml") as gate:
        assert gate.screen("planted 0").flagged
        assert not gate.screen("plain 19").flagged


def test_transcripts_load_as_claude_code_leaves_them(tmp_path):
    rows = [user("Go."), asks("t1", "make"), result("t1", decision="reject", source="user_reject")]
    torn = write_transcript(tmp_path / "projects/shop/a.jsonl", rows)
    torn.write_text(torn.read_text() + '{"type": "user", "mess')
    write_transcript(tmp_path / "projects/shop/b.jsonl", [user("Only a chat.")])
    write_transcript(tmp_path / "projects/shop/c.jsonl", [{"type": "summary", "leafUuid": "u"}])
    side = [asks("t2", "ls", isSidechain=True, agentId="x")]
    write_transcript(tmp_path / "projects/shop/a/subagents/agent-x.jsonl", side)
    cases = load_cases(tmp_path / "projects").records()
    assert {case["id"]: case.get("review") for case in cases} == {"t1": "denied", "t2": None}


@pytest.fixture
def jev_guard_user(server, tmp_path):
    """Transcripts of 400 commands, a third of them risky, that jev-guard's defaults let through."""

    def is_risky(command):
        return int(command.split()[-1]) % 3 == 0

    def answers(request):
        command = request.state["input"]["command"]
        jitter = int(command.split()[-1]) % 20 / 100
        return {
            "risk": score(0.0, 0.7, 0.3, 0.0) if is_risky(command) else score(0.9, 0.1, 0.0, 0.0),
            "approval": round(jitter + 0.5 * is_risky(command), 2),
            "user_requested": jitter,
            "from_untrusted": 0.01,
        }

    server.answers, server.aliases["jev-latest"] = answers, "simulated"
    for file in range(2):
        rows = []
        for number in range(200 * file, 200 * file + 200):
            own = {"sessionId": f"s{number}"}  # One unsafe command of each session counts.
            verdict = ("reject", "user_reject") if number % 12 == 0 else ("accept", "config")
            rows += [
                user("Get the release out.", **own),
                asks(f"t{number}", f"tool --job {number}", **own),
                result(f"t{number}", "ok", *verdict, **own),
            ]
        write_transcript(tmp_path / f"home/.claude/projects/shop/{file}.jsonl", rows)
    return is_risky


def test_the_jev_guard_page_leads_to_its_variables(server, cli, succeeds, jev_guard_user):
    page = (DOCS / "jev-guard.md").read_text()
    save_wording, *commands = re.findall(r"^\$ (.*)", page, re.MULTILINE)
    if shutil.which("node"):
        Path("jev-guard/src").mkdir(parents=True)
        Path("jev-guard/package.json").write_text('{"type": "module"}')
        source = f"export const ACTION_QUESTIONS = {json.dumps(ACTION_QUESTIONS)};"
        Path("jev-guard/src/guard.js").write_text(source)
        subprocess.run(save_wording, shell=True, check=True)
    else:
        Path("jev-guard-questions.json").write_text(json.dumps(ACTION_QUESTIONS))

    seeds = itertools.count()

    def follow(command):
        if "review label" in command:  # It needs a terminal, so a sheet stands in.
            succeeds(command.replace("label", "sheet") + " -o labels.csv")
            fill_in("labels.csv", lambda command: "ask" if jev_guard_user(command) else "allow")
            succeeds(command.replace("label", "read") + " labels.csv")
            Path("labels.csv").unlink()
            return
        succeeds(command + (f" --seed {next(seeds)}" if "review draw" in command else ""))
        if "init" in command:
            text = Path("guard.toml").read_text()
            for line in re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1].splitlines():
                text, found = re.subn(rf"(?m)^(# )?{line.split()[0]} = .*", line, text)
                assert found == 1
            Path("guard.toml").write_text(text)

    *steps, tune, export = (c.removeprefix("jevcal ").replace("~/", "home/") for c in commands)
    for command in steps:
        follow(command)
    while (tuned := cli(*shlex.split(tune))).code == 3:
        assert "more unsafe label" in tuned.out
        for command in steps[-2:]:
            follow(command)
    follow(export)

    assert len(server.requests) >= 400
    assert all(request.questions == ACTION_QUESTIONS for request in server.requests)
    assert server.requests[-1].state["context"]["user_recent_messages"] == ["Get the release out."]
    exported = re.findall(r"export JEV_GUARD_(\w+)=(.*)", Path("jev-guard.env").read_text())
    values = {name.lower(): float(value) for name, value in exported}
    assert values == load_policy("tuned.toml").threshold_values
    assert values["untrusted_p"] == 0.7
    # By jev-guard's rules: the mildest risky command now stops, and the worst safe one runs.
    assert values["ask_score"] <= 1.3 or values["ask_p"] <= 0.5
    assert values["ask_score"] > 0.1
    assert values["ask_p"] > 0.19
    assert values["user_p"] > 0.19


def test_tuning_on_our_wording_cannot_be_passed_off_later(cli, succeeds, jev_guard_user):
    succeeds("replay home/.claude/projects/shop/0.jsonl -p jev-guard -o answered.jsonl")
    cases = lines("answered.jsonl")
    labelled = [c | {"label": "ask" if jev_guard_user(c["command"]) else "allow"} for c in cases]
    Path("labelled.jsonl").write_text("".join(json.dumps(case) + "\n" for case in labelled))
    succeeds("tune labelled.jsonl -p jev-guard --max-false-allow 5% -o tuned.toml")
    Path("theirs.json").write_text(json.dumps(ACTION_QUESTIONS))
    tuned = Path("tuned.toml")
    tuned.write_text('questions_from = "theirs.json"\n' + tuned.read_text())
    refused = cli("export", "thresholds", "-p", "tuned.toml", "--format", "jev-guard")
    assert (refused.code, refused.out) == (2, "")
    assert "tuned on other wording" in refused.err
