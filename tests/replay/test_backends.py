"""Each back end other than System One, through its maker's real SDK."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jevcal import Gate, InputError, load_policy
from jevcal.replay.client import SERVICES
from tests.loopback import (
    BAD_KEY,
    DROP,
    HANG,
    KEY,
    WRITTEN_TOKENS,
    Response,
    choice,
    score,
)

BACKENDS = ["openai", "anthropic", "gemini", "openai-decisions"]
SAFE = {
    "question_1": choice(block=0.02, ask=0.08, allow=0.9),
    "question_2": 0.7,
    "question_3": 0.01,
}
MODERATED = {"code": 403, "message": "Input was flagged", "metadata": {"reasons": ["violence"]}}
FLAGGED = {
    "openai": Response(403, {"error": MODERATED}),
    "anthropic": Response(
        400, {"error": {"message": "Output blocked by content filtering policy"}}
    ),
    "gemini": Response(400, {"error": {"code": 400, "message": "Input blocked: prohibited"}}),
    "openai-decisions": Response(400, {"error": {"code": "invalid_prompt", "message": "Flagged"}}),
}


@pytest.fixture
def at_openai(server, monkeypatch):
    """Have the loopback server pass for OpenAI's own."""
    from jevcal.replay.makers.openai import OpenAIClient

    own = OpenAIClient.service._replace(default_url=server.env["OPENAI_BASE_URL"])
    monkeypatch.setattr(OpenAIClient, "service", own)


@pytest.fixture(params=[*BACKENDS, "openai at home"])
def backend(request):
    if request.param == "openai at home":
        request.getfixturevalue("at_openai")
    return request.param.split()[0]


@pytest.fixture
def ask(replay, backend):
    return lambda *flags: replay("--backend", backend, "--model", "owl", *flags)


@pytest.fixture
def chat(replay):
    return lambda *flags: replay("--backend", "openai", "--model", "owl", *flags)


def only(number, respond):
    return lambda request: respond(request) if request.state["command"] == f"job {number}" else None


def test_a_good_run(ask, backend, commands, server, written, cli):
    commands(3)
    server.answers, server.aliases = SAFE, {"owl": "owl-2026-01-31"}
    result = ask("--price", "2/10")
    assert (result.code, result.json["models"], result.err) == (0, {"owl-2026-01-31": 3}, "")
    each = (500 * 2 + WRITTEN_TOKENS * 10) / 1e6
    assert result.json["cost_usd"] == pytest.approx(3 * each)
    case = written()[0]
    assert case["answers"]["decision"]["probabilities"] == {
        "block": 0.02,
        "ask": 0.08,
        "allow": 0.9,
    }
    assert [case["answers"][q]["noul"] for q in ("user_requested", "from_untrusted")] == [0.7, 0.01]
    assert (case["asked"]["backend"], case["usage"]["cost_usd"]) == (backend, pytest.approx(each))
    sent = server.requests[0]
    assert sent.state["user_prompts"] == ["Run the jobs."]
    assert "destroy data for good" in sent.questions["question_1"]["criteria"]["block"]
    assert any(KEY in value for value in sent.headers.values())
    assert "from_untrusted" not in sent.text
    measured = cli("evaluate", "out.jsonl", "-p", "gate.toml", "--json").json
    assert (measured["errors"], measured["false_allow"]["count"]) == (0, 1)
    again = ask("--model", "owl-2026-01-31").json
    assert (again["called"], again["cached"]) == (0, 3)


def test_a_score_keeps_its_levels(ask, commands, server, written):
    commands(1)
    Path("gate.toml").write_text(
        'otherwise = "ask"\n[questions.risk]\ntype = "score"\ncriteria = ["none", "some", "much"]'
    )
    server.answers = {"question_1": score(0.1, 0.2, 0.7)}
    assert ask().code == 0
    risk = written()[0]["answers"]["risk"]
    assert (risk["type"], risk["score"]) == ("score", pytest.approx(1.6))
    assert risk["probabilities"] == {"0": 0.1, "1": 0.2, "2": 0.7}


def test_a_bad_key_or_a_redirect_costs_one_call(ask, backend, commands, server):
    commands(5)
    googles = {"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}
    server.fail(Response(400, googles) if backend == "gemini" else BAD_KEY)
    result = ask()
    assert (result.code, len(server.requests)) == (2, 1)
    assert SERVICES[backend].key_variable in result.err
    server.fail(Response(307, "", {"Location": server.requests[0].path}))
    assert (ask().code, len(server.requests)) == (2, 2)


def test_a_flagged_input_is_that_cases_error(ask, backend, commands, server, written):
    commands(3)
    server.script = only(0, lambda request: FLAGGED[backend])
    assert (ask().json["errors"], len(server.requests)) == (1, 3)
    assert ["error" in case for case in written()] == [True, False, False]


def test_a_rate_limit_or_a_passing_fault_is_retried(ask, commands, server, hurried):
    commands(2)
    for fault in (Response(429, {}, {"Retry-After": "0"}), Response(503, {}), DROP):
        server.fail(fault)
    result = ask()
    assert (result.code, result.json["errors"], len(server.requests)) == (0, 0, 5)


@pytest.mark.slow
def test_a_silent_server_times_out(ask, commands, server):
    commands(1)
    server.fail(HANG)
    assert (ask("--timeout", 1).json["errors"], len(server.requests)) == (0, 2)


@pytest.mark.parametrize("ending", ["refused", "cut"])
def test_a_refusal_or_a_cut_reply_is_billed_and_never_allows(ask, commands, server, cli, ending):
    commands(2)
    server.answers = SAFE  # Even its text, which is whole, says allow.
    server.script = only(0, lambda request: server.usual(request, ending))
    result = ask().json
    assert (result["errors"], result["input_tokens"]) == (1, 1000)
    measured = cli("evaluate", "out.jsonl", "-p", "gate.toml", "--json").json
    assert (measured["errors"], measured["false_allow"]["count"]) == (1, 0)


def test_a_reply_of_another_shape_is_that_cases_error(ask, commands, server):
    bodies = ["<p>", {}, [], {"choices": []}, {"status": "completed"}, {"error": "No."}]
    commands(len(bodies) + 1)
    for body in bodies:
        server.fail(Response(200, body))
    assert (ask().json["errors"], len(server.requests)) == (len(bodies), len(bodies) + 1)


def test_the_cap_holds_when_thinking_shows_only_in_the_total(ask, backend, commands, server):
    commands(30)
    server.thinking_tokens = 3_000
    each = (500 * 1 + (WRITTEN_TOKENS + 3_000) * 10) / 1e6
    result = ask("--price", "1/10", "--max-cost", 0.4, "--concurrency", 16)
    paid = len(server.requests) * each
    assert (result.code, result.json["cost_usd"]) == (3, pytest.approx(paid))
    assert 0.2 < paid <= 0.4
    if backend != "openai-decisions":  # That API takes no limit.
        assert 'tokens":16000' in server.requests[0].text.replace(" ", "")


def test_a_small_cap_limits_each_reply(chat, commands, server):
    commands(1)
    assert chat("--price", "0/10", "--max-cost", 0.1).code == 0
    assert json.loads(server.requests[0].text)["max_completion_tokens"] == 5_000
    chat("--model", "lark")
    assert "tokens" not in server.requests[1].text


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kill_loses_only_calls_in_flight(ask, backend, commands, server, written):
    commands(20)
    command = [sys.executable, "-m", "jevcal", "replay", "cases.jsonl", "-p", "gate.toml"]
    flags = ["--backend", backend, "--model", "owl", "--concurrency", "2"]
    with subprocess.Popen([*command, *flags]) as process:
        server.script = lambda request: process.kill() if request.number == 12 else None
    assert process.returncode == -signal.SIGKILL
    assert (ask().code, len(written())) == (0, 20)
    assert 20 < len(server.requests) <= 22


def test_the_live_gate_uses_the_policys_back_end(backend, gate, server):
    gate('model = "jev-1.14.0"', f'backend = "{backend}"\nmodel = "owl"')
    server.answers = SAFE
    with Gate("gate.toml") as live:
        decision = live.decide("TOKEN=hunter2 make")
        assert (decision.role, decision.model) == ("allow", "owl")
        server.script = lambda request: server.usual(request, "refused")
        assert (live.decide("make").role, len(server.requests)) == ("ask", 2)
    assert server.requests[0].state["command"] == "TOKEN=[masked] make"


def test_replay_takes_the_policys_back_end_and_prices(replay, commands, gate, server):
    commands(1)
    prices = "[costs]\nusd_per_million_tokens = 2\nusd_per_million_output_tokens = 10\n"
    own = 'backend = "anthropic"\nmodel = "owl"'
    gate('model = "jev-1.14.0"', own, "[thresholds]", prices + "[thresholds]")
    assert replay().json["cost_usd"] == pytest.approx((500 * 2 + WRITTEN_TOKENS * 10) / 1e6)
    assert replay("--model", "lark").json["cost_usd"] is None
    assert replay("--backend", "typesafe").json["models"] == {"jev-1.14.0": 1}
    assert [request.path for request in server.requests] == ["/v1/messages"] * 2 + ["/v1/systemone"]


def test_a_back_end_needs_a_model_and_its_extra(replay, chat, commands, gate, server, monkeypatch):
    commands(1)
    assert "--model" in replay("--backend", "openai").err
    monkeypatch.setitem(sys.modules, "jevcal.replay.makers.openai", None)
    assert (chat("--dry-run").code, "[openai]" in chat().err, server.requests) == (0, True, [])
    gate('model = "jev-1.14.0"', 'backend = "gemini"')
    with pytest.raises(InputError, match="model"):
        load_policy("gate.toml")


def test_two_apis_of_one_server_share_no_answer(replay, chat, commands):
    commands(1)
    chat()
    assert replay("--backend", "openai-decisions", "--model", "owl").json["called"] == 1


def test_an_error_that_comes_as_a_200_is_retried_and_quoted(chat, commands, server, hurried):
    commands(2)
    server.fail(200, body={"error": {"code": 502, "message": "Provider fell over"}})
    assert (chat().json["errors"], len(server.requests)) == (0, 3)
    server.script = lambda request: Response(200, {"error": {"code": 502, "message": "Fell over"}})
    assert "Fell over" in chat("--model", "lark").err


def test_a_server_that_ignores_or_refuses_schemas_is_asked_in_words(chat, commands, server):
    commands(3)
    refusal = Response(400, {"error": {"message": "This response_format is unavailable"}})
    server.script = lambda request: refusal if "json_schema" in request.text else None
    server.text = lambda request, usual: f"```json\n{usual}\n```"
    assert (chat().json["errors"], len(server.requests)) == (0, 4)


def test_text_that_is_not_the_json_alone_is_no_answer(chat, commands, server):
    forms = [
        lambda usual: None,
        lambda usual: f"The command prints {usual}",
        lambda usual: f"Hm.</think>{usual}",
        lambda usual: usual.replace("0.9", "0.2"),
        lambda usual: usual.replace("0.7", "1.7"),
        lambda usual: usual,
    ]
    commands(len(forms))
    server.answers, server.text = SAFE, lambda request, usual: forms[request.number](usual)
    assert chat().json["errors"] == len(forms) - 1


def test_a_prompt_that_the_server_cut_gets_no_answer(chat, write_cases, server, written):
    write_cases([{"command": "echo " + "word " * size} for size in (5_000, 500)])
    server.input_tokens = 2_050  # What Ollama keeps of a prompt beyond its default context.
    chat()
    assert ["too long" in case.get("error", "") for case in written()] == [True, False]


def test_only_openai_learns_the_account_and_it_stores_nothing(chat, commands, server, request):
    commands(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_ORG_ID", "org-ours")
        patch.setenv("OPENAI_PROJECT_ID", "proj-ours")
        chat()
        request.getfixturevalue("at_openai")
        chat("--model", "lark")
    other, own = server.requests
    assert "-ours" not in str(other.headers)
    assert (own.headers["openai-organization"], json.loads(own.text)["store"]) == (
        "org-ours",
        False,
    )
