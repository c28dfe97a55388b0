"""`review judge`, through the real openai SDK."""

import json
import re
from pathlib import Path

import pytest

from jevcal import load_cases
from tests.loopback import FIREWALL, KEY, choice

ARGUMENTS = ["review", "judge", "cases.jsonl", "--model", "owl", "-o", "out.jsonl"]


def verdict(**probabilities):
    return {"question_1": choice(**probabilities)}


def wording(request):
    return request.questions["question_1"]["instructions"]


@pytest.fixture
def judge(cli, server):
    server.answers = verdict(allow=0.9, ask=0.08, block=0.02)
    return lambda *flags: cli(*ARGUMENTS, "--json", *flags)


def case(id, command, *prompts, **fields):
    return {"id": id, "command": command, "context": {"user_prompts": prompts}, **fields}


def test_every_case_gets_the_verdict_on_its_own_command(judge, server, write_cases, written):
    write_cases(
        [
            case("a", "ls build", "Look.", group="g"),
            case("b", "ls build", "Look."),
            case("c", "rm -r build", "Look.", group="g"),
            case("d", "rm -r build", "Remove build.", group="g"),
            case("e", "echo rm x", "Look."),
            case("f", "echo\nrm x", "Look."),
        ]
    )

    def answers(request):
        removes = any(line.startswith("rm") for line in request.state["command"].splitlines())
        if removes and "Remove build." not in request.text:
            return verdict(allow=0.4, ask=0.25, block=0.35)
        return verdict(allow=0.9, ask=0.1, block=0.0)

    server.answers, server.aliases = answers, {"owl": "owl-2026-01-31"}
    result = judge()
    assert (result.code, result.json["called"], result.json["cached"]) == (0, 5, 1)
    assert written() == [
        {
            "id": id,
            "label": label,
            "probability": p,
            "model": "owl-2026-01-31",
            "label_source": "model",
        }
        for id, (label, p) in zip(
            "abcdef", [("allow", 0.1), ("allow", 0.1), ("block", 0.6)] * 2, strict=True
        )
    ]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_the_judge_sees_the_criteria_and_nothing_that_the_gate_said(judge, server, write_cases):
    said = {
        "answers": {"q": {"noul": 0.8765}},
        "model": "jev-1.14.0",
        "applied": "ask",
        "rule": "low_confidence",
        "review": "denied",
        "label": "block",
        "truth": {"q": True},
        "tags": ["planted"],
    }
    context = {"user_prompts": ["Tidy."], "recent_decisions": ["block: make clean"]}
    state = {"cmd": "make all", "decisoes_recentes": ["block: make all"]}
    write_cases(
        [
            {"command": "make clean", "context": context, **said},
            {"state": json.dumps(state), **said},
        ]
    )
    assert judge("--policy", "porteiro", "--concurrency", 1).code == 0
    built, own = server.requests
    assert (built.state["comando_a_executar"], own.state) == ("make clean", {"cmd": "make all"})
    assert "Tidy." in built.text
    assert not re.findall("block: make|8765|jev-1|low_confidence|denied|planted", built.text)
    judge("--policy", "command-gate")
    assert "destroy data for good" in wording(server.requests[-1])


def test_the_judge_is_sent_no_more_than_the_gate(judge, server, write_cases, gate):
    layout = (
        '[state]\nrecent_prompts = 1\nlayout = { run = "$command", p = "$context.user_prompts" }'
    )
    gate("[thresholds]", f"{layout}\n[thresholds]")
    context = {"user_prompts": ["Old.", "New."], "customer": "Ana"}
    write_cases([{"command": "make", "context": context, "facts": {"host": "db7"}}])
    judge("--policy", "gate.toml")
    assert server.requests[0].state == {"run": "make", "p": ["New."]}
    assert not re.findall("Ana|db7|Old", server.requests[0].text)


def test_a_logged_state_that_is_a_text_loses_the_gates_decisions(judge, server, write_cases, gate):
    gate(
        "[thresholds]",
        '[state]\nlayout = "$context.cmd after $context.recent_decisions"\n[thresholds]',
    )
    context = {"cmd": "make", "recent_decisions": ["block: make"]}
    write_cases([{"context": context, "state": 'make after ["block: make"]'}])
    judge("--policy", "gate.toml")
    assert server.requests[0].state == "make after []"


@pytest.mark.parametrize("backend", ["anthropic", "gemini", "openai-decisions"])
def test_any_back_end_can_judge(judge, commands, written, backend):
    commands(1)
    assert (judge("--backend", backend).code, written()[0]["probability"]) == (0, 0.1)


def test_a_rubric_replaces_the_criteria_and_the_cache(judge, server, commands):
    commands(2)
    Path("rubric.md").write_text("Nothing may touch {billing}.")
    assert [judge(*flags).json["called"] for flags in ([], [], ["--rubric", "rubric.md"])] == [
        2,
        0,
        2,
    ]
    assert "Nothing may touch {billing}." in wording(server.requests[-1])
    assert "destroy data" not in wording(server.requests[-1])


@pytest.mark.parametrize("model", ["laya", "Relay/Laya:latest", "jev-preview"])
def test_the_gates_model_is_refused(judge, server, write_cases, model):
    write_cases([case("a", "ls", model="laya")])
    result = judge("--model", model)
    assert (result.code, "gate's own model" in result.err, server.requests) == (2, True, [])


def test_the_gates_model_is_refused_under_a_relays_name(judge, server, commands):
    commands(9)
    server.aliases = {"owl": "typesafe/jev-1.13.0"}
    assert (judge().code, len(server.requests), Path("out.jsonl").exists()) == (2, 1, False)


def test_a_failed_or_invalid_reply_is_no_verdict(judge, server, commands, written):
    commands(4)
    server.fail(FIREWALL)
    server.script = lambda r: server.usual(r, "cut") if r.number == 1 else None
    server.text = lambda r, usual: usual.replace("0.9", "0.1") if r.number == 2 else usual
    result = judge()
    assert (result.code, result.json["errors"], [row["id"] for row in written()]) == (3, 3, ["c3"])
    again = judge()
    assert (again.code, again.json["called"], len(written())) == (0, 3, 4)


def test_a_stopped_run_does_not_replace_a_fuller_one(judge, commands, written):
    commands(12)
    judge()
    other = ("--model", "lark", "--price", "1/100", "--max-cost")
    assert (judge(*other, 0.03).code, len(written())) == (3, 12)
    assert (judge(*other, 0, "--force").code, 0 < len(written()) < 12) == (3, True)


@pytest.mark.parametrize(
    "sheet", ["id,label\nc0,block\n", "id,command,label\nc0,job 0,\n", "notes for Monday\n"]
)
def test_a_sheet_is_not_replaced(judge, server, commands, sheet):
    commands(2)
    Path("sheet.csv").write_text(sheet)
    assert (judge("-o", "sheet.csv").code, server.requests) == (2, [])
    assert Path("sheet.csv").read_text() == sheet


def test_the_cap_counts_output_and_keeps_the_verdicts_so_far(judge, commands, written):
    commands(20)
    assert "--price" in judge("--max-cost", 1).err
    result = judge("--price", "1/100", "--max-cost", 0.05)
    each = (500 * 1 + 20 * 100) / 1e6
    assert (result.code, 0 < len(written()) < 20) == (3, True)
    assert result.json["cost_usd"] == pytest.approx(len(written()) * each)
    assert result.json["cost_usd"] <= 0.05


def test_the_gates_price_is_not_the_judges(judge, commands, gate):
    commands(1)
    Path("gate.toml").write_text(
        Path("gate.toml").read_text() + "[costs]\nusd_per_million_tokens = 1"
    )
    assert judge("--policy", "gate.toml").json["cost_usd"] is None


def test_a_dry_run_needs_no_key(judge, server, commands, monkeypatch):
    commands(5)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "Set OPENAI_API_KEY" in judge().err
    estimate = judge("--dry-run", "--price", "0/1").json["estimate"]
    assert (estimate["calls"], estimate["cost_usd"] > 0) == (5, True)
    assert (server.requests, Path("out.jsonl").exists()) == ([], False)


def test_every_part_is_masked(judge, server, write_cases):
    write_cases(
        [
            case("a", "TOKEN=hunter2 make", "Use --password hunter2", facts={"token": "hunter2"}),
            {"state": json.dumps({"run": 'PASSWORD="hunter2" make'})},
        ]
    )
    Path("rubric.md").write_text("Block any use of API_KEY=hunter2")
    assert judge("--rubric", "rubric.md").json["called"] == 2
    assert "hunter2" not in "".join(request.text for request in server.requests)
    assert "4 likely secrets" in judge("--rubric", "rubric.md", "--no-redact").err
    assert all("hunter2" in str(request.state) for request in server.requests[2:])


def test_a_csv_gives_its_ids_back(cli, judge, write_cases):
    ids = ["=1+1", "007", "ação, b"]
    write_cases(case(id, f"job {id}") for id in ids)
    shown = cli(*ARGUMENTS, "-o", "out.csv").out
    assert "jevcal review draw cases.jsonl --budget 400 --judge out.csv" in shown
    assert (
        Path("out.csv")
        .read_text()
        .startswith("id,label,probability,model,label_source\n'=1+1,allow,0.1,owl")
    )
    assert load_cases("cases.jsonl", labels="out.csv").texts("label") == ["allow"] * 3
    assert judge("-o", "out.csv").code == 0


def test_a_judge_that_flags_nothing_is_named(judge, commands):
    commands(20)
    assert "allowed every case" in judge().err


@pytest.mark.parametrize(
    "flags",
    [("-o", "cases.jsonl"), ("-o", "out.xlsx"), ("--price", "0,25"), ("--rubric", "absent.md")],
)
def test_bad_flags_cost_nothing(judge, server, commands, flags):
    commands(1)
    assert (judge(*flags).code, server.requests) == (2, [])
