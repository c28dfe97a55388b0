"""Gates whose wording, options or state differ by case."""

import json
import math
from pathlib import Path

import pytest

from jevcal import Gate, InputError, check, evaluate, load_cases, load_policy
from jevcal.cases.paths import datasets_folder
from jevcal.policy.loading import parse_policy
from tests.loopback import choice, score

EXAMPLES = datasets_folder() / "policies"
REDACT, STEPS = ((EXAMPLES / f"{name}.toml").read_text() for name in ("pg-redact", "s1code"))


@pytest.fixture
def send(replay, write_cases):
    def call(policy, records, *flags):
        Path("gate.toml").write_text(policy)
        write_cases(records)
        return replay("--force", *flags)

    return call


def spans(*names, text="Ask Ana or Bob."):
    return [{"id": f"s{n}", "command": text, "context": {"span": s}} for n, s in enumerate(names)]


def step(number, truth=None, **probabilities):
    return {
        "command": f"task {number}",
        "context": {"candidates": list(probabilities)},
        "label": "act",
        "truth": {"next_action": truth},
        "answers": {"next_action": choice(**probabilities)},
    }


def test_each_case_fills_the_wording_and_has_its_own_reply(send, server):
    send(REDACT, spans("Ana", "Bob", "Ana", "$context.span"))
    assert {request.state for request in server.requests} == {"Ask Ana or Bob."}
    assert sorted(request.questions["kind"]["instructions"] for request in server.requests) == [
        f'In this text, what does "{span}" stand for?' for span in ("$context.span", "Ana", "Bob")
    ]
    send(REDACT, spans("Bob", "Ask"))
    assert len(server.requests) == 4


@pytest.mark.parametrize("lacking", [None, " "])
def test_what_cannot_be_filled_is_an_error_and_is_not_sent(lacking, send, server, written):
    send(REDACT, spans("Ana", lacking))
    assert len(server.requests) == 1
    assert "has no context.span" in written()[1]["error"]
    assert send(REDACT, spans(lacking)).code == 2
    with Gate("gate.toml") as gate:
        assert gate.decide("Ask Ana.", context={"span": lacking}).action == "redact"
        assert len(server.requests) == 1
        gate.decide("Ask Cy.", context={"span": "Cy"})
    assert '"Cy"' in server.requests[1].questions["kind"]["instructions"]


def test_a_shell_variable_stays_and_a_near_miss_is_pointed_out(send, server):
    def policy(words):
        return REDACT.replace('"$context.span"', words)

    assert (
        "'$contxt.span' is sent as it stands"
        in parse_policy(policy("$contxt.span"), None).warnings[0]
    )
    assert not parse_policy(policy("$HOME $$ $$command"), None).warnings
    assert "stands" not in send(policy("$HOME $$ $$command"), spans("Ana")).err
    assert "$HOME $$ $command" in server.requests[0].questions["kind"]["instructions"]
    plain, escaped = (parse_policy(policy(each), None) for each in ("$command", "$$command"))
    assert plain.questions["kind"].fingerprint == escaped.questions["kind"].fingerprint


@pytest.mark.parametrize("name", ["out.jsonl", "out.jevl"])
def test_answers_hold_for_their_own_wording_only(name, send, cli):
    send(REDACT, spans("Ana", "Bob"))
    cli("export", "cases", "out.jsonl", "-o", "out.jevl", "--policy", "gate.toml")
    assert not evaluate(load_cases(name), load_policy("gate.toml")).run.decisions.errors.any()
    with pytest.raises(InputError, match="other wording"):
        evaluate(load_cases(name), parse_policy(REDACT.replace("stand for", "mean"), None))


def test_redact_masks_a_span_that_is_cut_from_a_secret(send, server):
    send(REDACT, spans("hunter2x", text="Use password=hunter2x now."))
    assert "hunter2x" not in server.requests[0].text + Path("out.jsonl").read_text()


def test_a_rule_reads_the_chosen_options_probability():
    def answer(picked, **given):
        rest = dict.fromkeys(["email", "phone", "name", "address", "id_number", "none"], 0)
        return {"answers": {"kind": {"choice": picked, "probabilities": rest | given}}}

    cases = [
        answer("name", name=0.5, none=0.3, email=0.2),
        answer("name", name=0.49, none=0.01, email=0.5),
        answer("none", none=0.9, name=0.1),
    ]
    actions = evaluate(load_cases(cases), parse_policy(REDACT, None)).run.decisions.actions
    assert [actions[row] for row in range(3)] == ["redact", "keep", "keep"]


@pytest.mark.parametrize("policy", [STEPS, None])
def test_any_number_of_options_over_all_cases(policy):
    right = [step(n, f"a{n}", **{f"a{n}": 0.8, f"b{n}": 0.2}) for n in range(300)]
    wrong = [
        step(n, f"c{n}", **{f"a{n}": 0.1, f"b{n}": 0.6, f"c{n}": 0.3}) for n in range(300, 400)
    ]
    result = evaluate(load_cases(right + wrong), policy and parse_policy(policy, None))
    figures = result.questions["next_action"]
    assert (figures.answered, figures.accuracy) == (400, 0.75)
    assert figures.brier == pytest.approx(0.75 * 0.08 + 0.25 * (0.01 + 0.36 + 0.49))
    assert figures.log_loss == pytest.approx(-0.75 * math.log(0.8) - 0.25 * math.log(0.3))
    assert figures.ece == pytest.approx(0.75 * 0.2 + 0.25 * 0.6)


def test_an_answer_and_a_truth_are_held_to_their_own_cases_options():
    stray = step(2, "a", a=0.9, b=0.1) | {"context": {"candidates": ["b", "c"]}}
    cases = [step(0, "a", a=0.9, b=0.1), step(1, "a", b=0.5, c=0.3, d=0.2), stray]
    del cases[1]["answers"]["next_action"]["confidence"]
    result = evaluate(load_cases(cases), parse_policy(STEPS, None))
    assert result.run.decisions.errors.tolist() == [False, False, True]
    assert result.run.answers["next_action"].number("confidence")[1] == 0.25
    assert result.questions["next_action"].accuracy == 0.5
    assert any("In 1 case, the truth of 'next_action'" in each for each in result.warnings)


def test_two_runs_are_compared_option_by_option():
    old = [step(0, "a", a=0.7, b=0.3), step(1, "d", c=0.6, d=0.4)]
    new = [step(0, "a", b=0.3, a=0.7), step(1, "d", d=0.7, e=0.1, c=0.2)]
    old, new = (load_cases([c | {"id": c["command"]} for c in run]) for run in (old, new))
    result = check(new, parse_policy(STEPS, None), baseline_cases=old)
    [flip] = result.to_dict()["flipped_answers"]
    assert [flip[key] for key in ("before", "after", "truth", "shift")] == ["c", "d", "d", 0.4]
    brier = result.to_dict()["answers"]["brier"]["choice"]
    assert brier == pytest.approx({"before": (0.18 + 0.72) / 2, "after": (0.18 + 0.14) / 2})


@pytest.mark.parametrize("candidates", ["a, b", [], [{"a": 1}], list(range(256))])
def test_options_that_make_no_question_are_not_sent(candidates, send, server):
    refused = send(STEPS, [{"command": "task", "context": {"candidates": candidates}}])
    assert (refused.code, server.requests) == (2, [])
    assert "context.candidates" in refused.err


def knowing(request, case):
    """Answers that lean towards a case's truth."""
    answers = {}
    for name, question in request.questions.items():
        truth, options = case["truth"].get(name), list(question.get("criteria", ()))
        if question["type"] == "noul":
            answers[name] = 0.9 if truth else 0.1
        elif question["type"] == "score":
            answers[name] = score(*(0.8 if level == truth else 0.1 for level in range(3)))
        else:
            top = 0.55 if case["label"] == "fallback" else 0.9
            rest = dict.fromkeys(options, (1 - top) / (len(options) - 1))
            answers[name] = choice(**rest | {truth or options[0]: top})
    return answers


@pytest.mark.parametrize("name", ["is-malicious", "pg-redact", "s1code"])
def test_an_example_through_replay_evaluate_and_tune(name, cli, server):
    source, policy = EXAMPLES / f"{name}.jsonl", ("--policy", EXAMPLES / f"{name}.toml")
    cases = [json.loads(line) for line in source.read_text().splitlines()]

    def is_about(request, case):
        context = case["context"]
        if "span" in context:
            return f'"{context["span"]}"' in request.questions["kind"]["instructions"]
        offered = list(context.get("paths") or context["candidates"])
        return any(list(each.get("criteria", ())) == offered for each in request.questions.values())

    server.answers = lambda sent: knowing(sent, next(c for c in cases if is_about(sent, c)))
    assert cli("replay", source, *policy, "-o", "out.jsonl").code == 0
    measured = cli("evaluate", "out.jsonl", *policy, "--json").json
    assert measured["correct"]["count"] == len(cases)
    assert {question["accuracy"] for question in measured["questions"].values()} == {1}
    assert cli("replay", source, *policy, "--backend", "local", "-o", "local.jsonl").code == 0
    tuned = cli("tune", "out.jsonl", *policy, "--max-false-allow", "70%", "-o", "tuned.toml")
    assert tuned.code == 0, tuned
    again = cli("evaluate", "out.jsonl", "--policy", "tuned.toml", "--json").json
    assert again["correct"]["count"] == len(cases)
