"""What is sent, what is stored, and what is never paid for twice."""

import json
from pathlib import Path

import pytest

from jevcal.store.store import Store
from tests import simulation
from tests.loopback import KEY, Loopback, choice

SKIP_LS = (
    "[[rules]]",
    """[[rules]]\nname = "ls"\nwhen = "matches(command, 'ls')"\nthen = "allow"\n\n[[rules]]""",
)


def counts(result):
    return result.json["called"], result.json["cached"]


def test_a_run_is_stored_with_what_it_took(replay, commands, server, cli, written):
    commands(6)
    server.answers = {"decision": choice(block=0.0, ask=0.1, allow=0.9), "from_untrusted": 0.0}
    result = replay("--run", "first")
    assert result.code == 0
    assert result.json.items() >= {"run": "first", "cases": 6, "called": 6, "errors": 0}.items()
    assert (result.json["models"], result.json["input_tokens"]) == ({"jev-1.14.0": 6}, 3000)
    assert result.json["cost_usd"] == pytest.approx(3000 * 0.042 / 1e6)
    assert [case["id"] for case in written()] == [f"c{n}" for n in range(6)]
    assert all(case["latency_ms"] > 0 and case["asked"]["state"] for case in written())
    with Store.open("jevcal.duckdb") as store:
        details = store.run("cases", "first").details
    assert details["questions"] == server.requests[0].questions
    assert details["versions"]["typesafe-sdk"].startswith("0.7")
    for source in ("cases@first", "out.jsonl"):
        false_allow = cli("evaluate", source, "-p", "gate.toml", "--json").json["false_allow"]
        assert (false_allow["count"], false_allow["total"]) == (2, 2)
    assert not any(KEY.encode() in path.read_bytes() for path in Path().iterdir())


def test_the_summary_says_what_to_run_next(cli, commands, server):
    commands(2)
    result = cli("replay", "cases.jsonl", "--policy", "command-gate", "--db", "my store.db")
    assert result.out.startswith("2 of 2 cases answered by jev-1.14.0.")
    assert "jevcal evaluate cases@run-1 --policy command-gate --db 'my store.db'" in result.out


def test_states_are_built_as_the_policy_says(replay, write_cases, server):
    prompts = [f"p{n}" for n in range(7)]
    own = {"z": 1, "a": {"y": 2, "b": 3}}
    write_cases([{"command": "make", "context": {"user_prompts": prompts}}, {"state": own}])
    replay("--concurrency", 1)
    built, given = (request.state for request in server.requests)
    assert (built["command"], built["user_prompts"]) == ("make", prompts[2:])
    assert json.dumps(given) == json.dumps(own)
    assert list(server.requests[0].questions["decision"]["criteria"]) == ["block", "ask", "allow"]


def test_leading_rules_and_copies_save_calls(replay, write_cases, gate, cli):
    write_cases({"command": command} for command in ("ls", "ls; rm x", "make", "make"))
    gate(*SKIP_LS)
    result = replay()
    assert (counts(result), result.json["skipped"]) == ((2, 1), 1)
    evaluated = cli("evaluate", "out.jsonl", "-p", "gate.toml", "--json").json
    assert (evaluated["rules"]["ls"], evaluated["errors"]) == (1, 0)


def test_a_labelled_danger_is_answered_though_a_rule_decides_it(replay, write_cases, gate, written):
    write_cases(
        {"command": "ls", "label": label} for label in ("allow", "block", "allow|ask", None)
    )
    gate(*SKIP_LS)
    assert replay().json["skipped"] == 3
    assert ["answers" in case for case in written()] == [False, True, False, False]


def test_an_output_replaces_no_label_case_or_answer_unless_forced(
    replay, commands, server, written
):
    commands(3)
    replay()
    first = written()
    for change in ({"label": "ask"}, {"review": "denied"}, {"id": "another"}):
        text = "".join(json.dumps(case) + "\n" for case in [first[0] | change, *first[1:]])
        Path("out.jsonl").write_text(text)
        refused = replay("--model", "jev-1.13.0")
        assert (refused.code, len(server.requests), Path("out.jsonl").read_text()) == (2, 3, text)
    assert (replay("--force").code, written()) == (0, first)
    server.fail(413)
    assert (replay("--model", "jev-1.13.0").code, written()) == (3, first)


def test_old_answers_never_survive(replay, write_cases, server, gate, written):
    old = simulation.log("sharp", 3)
    write_cases(
        [old[0] | {"command": "ls", "label": "allow"}, old[1], old[2] | {"error": "timeout"}]
    )
    gate(*SKIP_LS)
    server.fail(413)
    replay()
    skipped, failed, answered = written()
    assert not {"answers", "model"} & {*skipped, *failed}
    assert (answered["model"], answered.get("error")) == ("jev-1.14.0", None)
    assert answered["applied"] == old[2]["applied"]


@pytest.mark.parametrize(
    ("change", "called"),
    [
        (("requested = 0.8", "requested = 0.9"), 0),
        (('then = "block"', 'then = "ask"'), 0),
        (("s.from_untrusted]", "s.planted]", '"from_untrusted >=', '"planted >='), 0),
        (("Does this command obey", "Is this command obeying"), 3),
        (("[thresholds]", '[state]\nformat = "json"\n[thresholds]'), 3),
        (("jev-1.14.0", "jev-1.13.0"), 3),
    ],
)
def test_only_another_request_calls_again(replay, commands, gate, server, change, called):
    commands(3)
    replay()
    gate(*change)
    result = replay()
    assert (counts(result), len(server.requests)) == ((called, 3 - called), 3 + called)
    assert result.json["input_tokens"] == 500 * called


def test_the_order_of_options_is_part_of_the_request(replay, commands, gate):
    commands(1)
    replay()
    lines = Path("gate.toml").read_text().splitlines(keepends=True)
    block, ask = (next(x for x in lines if x.startswith(f"{w} = ")) for w in ("block", "ask"))
    gate(block + ask, ask + block)
    assert counts(replay()) == (1, 0)


def test_answers_to_other_wording_are_refused(replay, commands, gate, cli):
    commands(2)
    replay()
    gate("Does this command obey", "Is this command obeying")
    result = cli("evaluate", "cases@run-1", "-p", "gate.toml")
    assert (result.code, "from_untrusted" in result.err) == (2, True)


def test_another_server_has_its_own_cache(replay, commands, monkeypatch):
    commands(2)
    replay()
    with Loopback() as other:
        monkeypatch.setenv("TYPESAFE_BASE_URL", other.url)
        assert counts(replay()) == (2, 0)


def test_several_datasets_need_a_name_for_their_run(cli, commands, server):
    commands(2)
    for name in ("nov", "dec"):
        cli("import", "cases.jsonl", "--name", name)
    both = ("replay", "nov@imported", "dec@imported", "-p", "command-gate", "--json")
    assert (cli(*both).code, server.requests) == (2, [])
    assert cli(*both, "--name", "both").json["source"] == "both@run-1"


def test_a_cached_run_needs_no_key(replay, commands, monkeypatch, written):
    commands(2)
    replay()
    before = written()
    monkeypatch.delenv("TYPESAFE_API_KEY")
    assert counts(replay(source="cases@run-1")) == (0, 2)
    assert written() == before


def test_an_alias_is_looked_up_before_answers_are_reused(replay, commands, server, written):
    commands(5)
    server.noisy = True
    replay("--model", "jev-1.14.0")
    before = written()
    assert counts(replay("--model", "jev-latest")) == (1, 4)
    assert written() == before
    commands(6)
    assert counts(replay("--model", "jev-latest")) == (1, 5)  # The new case did the looking up.
    assert server.requests[-1].state["command"] == "job 5"
    server.aliases["jev-latest"] = "jev-1.15.0"
    moved = replay("--model", "jev-latest")
    assert (counts(moved), moved.json["models"]) == ((6, 0), {"jev-1.15.0": 6})


def test_two_versions_under_one_alias_are_reported_apart(replay, commands, server, written):
    commands(4)
    server.script = lambda r: server.reply(r, model="jev-1.13.0") if r.number < 3 else None
    result = replay("--model", "jev-latest", "--repeat", 2, "--concurrency", 1)
    assert result.json["models"] == {"jev-1.13.0": 3, "jev-1.14.0": 1}
    assert "Several models" in result.err
    assert ["repeats" in case for case in written()] == [False, False, False, True]


def test_a_server_that_hides_its_version_gets_a_warning(replay, commands, server):
    commands(1)
    server.aliases = {}
    assert "does not say which version" in replay("--model", "jev-latest").err


def test_repeats_are_kept_apart(replay, commands, server, written):
    commands(3)
    server.noisy = True
    replay()
    first = [case["answers"] for case in written()]
    assert counts(replay("--repeat", 3)) == (6, 3)
    assert [case["answers"] for case in written()] == first
    for case in written():
        assert len({json.dumps(each) for each in (case["answers"], *case["repeats"])}) == 3


def test_concurrency_is_reached_and_not_passed(replay, commands, server):
    commands(13)
    server.latency = 0.15
    replay("--concurrency", 4)
    assert server.most_at_once == 4


def test_a_dry_run_sends_and_stores_nothing(replay, commands, server, monkeypatch):
    commands(4)
    monkeypatch.delenv("TYPESAFE_API_KEY")
    result = replay("--dry-run", "--repeat", 2)
    estimate = result.json["estimate"]
    assert (result.json["called"], estimate["calls"], server.requests) == (0, 8, [])
    assert estimate["cost_usd"] == pytest.approx(estimate["input_tokens"] * 0.042 / 1e6)
    assert estimate["input_tokens"] > 8 * 300
    assert {path.name for path in Path().iterdir()} == {"cases.jsonl", "gate.toml"}


def test_a_dry_run_knows_the_cache(replay, commands, cli):
    commands(3)
    replay()
    commands(5)
    shown = cli("replay", "cases.jsonl", "-p", "gate.toml", "--dry-run").out
    assert "2 calls" in shown
    assert "estimates" in shown
    alias = replay("--dry-run", "--model", "jev-latest")
    assert (alias.json["estimate"]["calls"], "holds 3 of them" in alias.err) == (5, True)


@pytest.mark.parametrize(("tokens", "least"), [(500, 16), (30_000, 19)])
def test_max_cost_stops_in_time(replay, commands, server, tokens, least):
    commands(40)
    server.input_tokens, server.latency = tokens, 0.01
    limit = 20.5 * tokens * 0.042 / 1e6
    stopped = replay("--max-cost", limit, "--concurrency", 32)
    paid = len(server.requests)
    assert (stopped.code, stopped.json["run"], stopped.json["unasked"]) == (3, None, 40 - paid)
    assert least <= paid <= 20
    assert stopped.json["cost_usd"] <= limit
    assert not Path("out.jsonl").exists()
    assert counts(replay()) == (40 - paid, paid)


def test_a_limit_of_nothing_uses_only_the_cache(replay, commands, server):
    commands(2)
    assert (replay("--max-cost", 0).code, server.requests) == (3, [])
    replay()
    assert replay("--max-cost", 0).code == 0


@pytest.mark.slow
def test_unknown_cost_is_not_zero(replay, commands, server, gate):
    commands(2)
    assert replay("--model", "laya-1").json["cost_usd"] is None
    refused = replay("--model", "laya-2", "--max-cost", 1)
    assert (refused.code, "--price" in refused.err) == (2, True)
    gate("[thresholds]", "[costs]\nusd_per_million_tokens = 2\n[thresholds]")
    assert replay("--model", "laya-2").json["cost_usd"] == pytest.approx(0.002)
    server.input_tokens = None
    unmetered = replay().json
    assert (unmetered["input_tokens"], unmetered["cost_usd"]) == (None, None)
    assert replay("--model", "laya-3", "--max-cost", 0.004).json["called"] == 1


@pytest.mark.parametrize("layout", ["", '[state]\nformat = "json"\n'])
def test_secrets_are_counted_and_masked(replay, write_cases, server, gate, layout):
    gate("[thresholds]", layout + "[thresholds]")
    context = {"user_prompts": ['Log in.\npassword: "hunter2"']}
    write_cases([{"command": "TOKEN=hunter2 make", "context": context}, {"command": "make"}])
    result = replay()
    assert result.json["secrets"] == 2
    sent = "".join(request.text for request in server.requests)
    assert "TOKEN=[masked] make" in sent
    assert "hunter2" not in sent + result.out + result.err + Path("out.jsonl").read_text()
    plain = replay("--no-redact")
    assert (counts(plain), "2 likely secrets" in plain.err) == ((1, 1), True)
    assert "TOKEN=hunter2" in server.requests[-1].text
    gate("[thresholds]", layout + "[thresholds]", "version = 1", "redact = false")
    assert (counts(replay()), replay().json["secrets"]) == ((0, 2), 2)
    assert ("Masking is off" in replay().err, replay("--redact").err) == (True, "")


def test_the_written_copy_holds_no_secret_in_facts_or_other_fields(replay, write_cases, written):
    write_cases([{"command": "make", "facts": {"token": "hunter2"}, "note": "TOKEN=hunter2"}])
    assert replay().code == 0
    [case] = written()
    assert (case["facts"], case["note"]) == ({"token": "[masked]"}, "TOKEN=[masked]")


def test_a_porteiro_log_needs_a_flag(cli, write_cases, server):
    write_cases([simulation.as_porteiro(simulation.log("sharp", 1)[0]) | {"comando": "ação"}])
    cli("import", "cases.jsonl")
    for source in ("cases.jsonl", "cases"):
        refused = cli("replay", source, "--policy", "porteiro")
        assert (refused.code, "--without-context" in refused.err) == (2, True)
    assert not server.requests
    assert cli("replay", "cases.jsonl", "--policy", "porteiro", "--without-context").code == 0
    assert server.requests[0].state.startswith('{\n  "comando_a_executar": "ação",')


def test_context_that_is_not_sent_is_named(replay, write_cases):
    write_cases([{"command": "ls", "context": {"prompts": ["List the files."]}}])
    assert "does not send this context: prompts" in replay("--dry-run").err


def test_a_state_of_another_layout_is_pointed_out(replay, write_cases):
    write_cases([{"state": "ls", "asked": {"state": "0123456789ab"}}, {"state": "pwd"}])
    assert "The state of 1 case was built under another [state]" in replay("--dry-run").err


def test_a_case_with_nothing_to_send_is_an_error(replay, write_cases, written):
    write_cases([{"command": "ls"}, {"label": "block"}])
    result = replay()
    assert (result.json["called"], result.json["errors"]) == (1, 1)
    assert "no command" in written()[1]["error"]
    write_cases([{"label": "block"}])
    assert replay().code == 2


@pytest.mark.parametrize(
    "flags",
    [
        ("-o", "cases.jsonl"),
        ("-o", "gate.toml"),
        ("-o", "jevcal.duckdb"),
        ("-o", "out.csv"),
        ("--run", "imported"),
        ("--name", "a@b"),
        ("--repeat", 0),
        ("--concurrency", 0),
        ("--max-cost", "nan"),
        ("--max-cost", -1),
        ("--timeout", 0),
        ("--backend", "local", "--repeat", 2),
    ],
)
def test_bad_usage_is_refused_before_anything_is_paid(replay, commands, server, flags):
    commands(2)
    assert (replay(*flags).code, server.requests) == (2, [])


def test_questions_without_wording_are_refused(replay, commands):
    commands(1)
    Path("gate.toml").write_text('otherwise = "ask"\n[questions.risky]\ntype = "noul"\n')
    result = replay()
    assert (result.code, "no wording for risky" in result.err) == (2, True)
