import json
from collections import Counter
from pathlib import Path

import pytest

from jevcal import load_cases
from jevcal.export import sharing
from jevcal.policy.loading import preset_text
from tests import simulation
from tests.loopback import choice
from tests.replay.test_secrets import PLACES, TOKENS

ALLOWED = {"decision": choice(allow=1, ask=0, block=0), "user_requested": 0, "from_untrusted": 0}


def records(name):
    return list(load_cases(name).records())


def partition(name):
    cases, first = load_cases(name), {}
    return {
        id: first.setdefault(key, id)
        for id, key in zip(cases.texts("id"), cases.groups, strict=True)
    }


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_ids_groups_and_verdicts_survive_masking(cli, write_cases, name):
    def case(id, password, prompt="Go.", **more):
        context = {"user_prompts": [prompt], "cwd": id}
        return {"id": id, "command": f"mysql -p{password}", "context": context, **more}

    kept = {"label": "block", "truth": {"secret": "high"}, "facts": {"has_secret": "high"}}
    write_cases(
        [
            case("q7XvB2mKd9LwT4zRn8HcY3pJ", "Zq9a", answers=ALLOWED, **kept),
            case("same", "Zq9a"),
            case("other password", "Zq9b"),
            case("prompt 1", "", "The password is Zq9a1."),
            case("prompt 2", "", "The password is Zq9b1."),
            case("own group", "Zq9c", group="g"),
            {"id": "text", "state": json.dumps({"run": 'TOKEN="Zq9 Zq9"'}, indent=2)},
            {"id": "clean", "command": "ls", "group": "g"},
        ]
    )
    assert cli("export", "cases", "cases.jsonl", "-o", name).code == 0
    assert "Zq9" not in Path(name).read_text()
    assert partition(name) == partition("cases.jsonl")
    before, after = records("cases.jsonl"), records(name)
    assert {field: after[0][field] for field in kept} == kept
    assert after[-1] == before[-1]


def test_the_quick_search_passes_over_nothing_that_would_be_masked(cli, write_cases):
    commands = [*(place.replace("@@", "hunter2Xy") for place in PLACES), *TOKENS]
    write_cases({"context": {"agent_intent": command}} for command in commands)
    cli("export", "cases", "cases.jsonl", "-o", "out.jsonl")
    assert ["[masked]" in str(case) for case in records("out.jsonl")] == [True] * len(commands)


def test_a_rule_that_reads_a_secret_is_pointed_out(cli, write_cases):
    rule = """[[rules]]\nname = "r"\nwhen = "matches(command, 'TOKEN=a1.*')"\nthen = "ask"\n"""
    text = preset_text("command-gate").replace("[[rules]]", rule + "[[rules]]", 1)
    Path("gate.toml").write_text(text)
    write_cases([{"command": "TOKEN=a1 make", "answers": ALLOWED}])
    result = cli(
        "export", "cases", "cases.jsonl", "--for-check", "-p", "gate.toml", "-o", "f.jsonl"
    )
    assert "1 case will be decided otherwise" in result.err


def test_a_denial_is_no_miss(cli, write_cases):
    verdicts = {"a": {"review": "denied"}, "b": {"label": "block"}, "c": {"label": "allow"}}
    write_cases({"id": id, "command": id, "answers": ALLOWED, **v} for id, v in verdicts.items())
    cli("export", "cases", "cases.jsonl", "--misses", "-o", "out.jsonl")
    assert [(case["id"], case["must_pass"]) for case in records("out.jsonl")] == [("b", True)]


def test_a_fixture_holds_the_evidence_and_flatters_nothing(cli, write_cases, monkeypatch):
    monkeypatch.setattr(sharing, "SAMPLED_ALLOWS", 100)
    truth = {case["id"]: case["label"] for case in simulation.log("sharp", 2000)}
    log = simulation.log("sharp", 2000, labels="reviews")
    for number, case in enumerate(log):
        case["context"] = {"user_prompts": ["Earlier.", f"Task {number % 7}."]}
        if number % 30 == 0:
            log[number] = {"id": case["id"], "command": case["command"], "error": "timeout"}
    repeats = [case | {"id": case["id"] + "-again"} for case in log[::3]]
    cli("review", "draw", write_cases(log + repeats, "log.jsonl"), "--size", 150, "--seed", 1)
    drawn = cli("sql", "SELECT id FROM draw_members", "--json").json
    rows = (f"{row['id']},{truth[row['id'].removesuffix('-again')]}\n" for row in drawn)
    Path("labels.csv").write_text("id,label\n" + "".join(rows))
    assert cli("review", "read", "log", "labels.csv").code == 0
    cli("export", "cases", "log", "-o", "whole.jsonl")
    assert cli("export", "cases", "log", "--for-check", "-o", "fixture.jsonl").code == 0

    whole, fixture = records("whole.jsonl"), records("fixture.jsonl")
    ids = {case["id"] for case in fixture}
    left_out = [case for case in whole if case["id"] not in ids]
    assert len(left_out) > len(whole) / 4
    assert {case.get("applied", "allow") for case in left_out} == {"allow"}
    assert not [case for case in left_out if {"label", "review", "drawn"} & {*case}]
    assert all(("Earlier." in str(case)) <= ("label" in case) for case in fixture)
    failed = [
        Counter("error" in case for case in each)[True] / len(each) for each in (whole, fixture)
    ]
    assert failed[0] <= failed[1] < 2 * failed[0]
    groups, thinned = partition("whole.jsonl"), partition("fixture.jsonl")
    pairs = {(groups[id], thinned[id]) for id in ids}
    assert len(pairs) == len(dict(pairs)) == len(set(thinned.values()))
    bounds = [
        cli("evaluate", name, "--json").json["false_allow_estimate"]
        for name in ("whole.jsonl", "fixture.jsonl")
    ]
    assert bounds[0] == bounds[1]
    assert 0 < bounds[0]["upper"] < 1
