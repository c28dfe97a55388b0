"""Each way in which a service fails, through the real SDK."""

import time

import pytest

from jevcal.replay.calls import ROUNDS, Pacing
from jevcal.replay.client import CallError, CallFault
from tests.loopback import BAD_KEY, DROP, FIREWALL, HANG, TOO_LONG, Response, choice


def only(number, response):
    return lambda request: response if request.state["command"] == f"job {number}" else None


def test_a_missing_key_stops_at_once(replay, commands, server, monkeypatch):
    commands(3)
    monkeypatch.delenv("TYPESAFE_API_KEY")
    result = replay()
    assert (result.code, server.requests) == (2, [])
    assert "Set TYPESAFE_API_KEY" in result.err


@pytest.mark.parametrize(
    ("response", "fix"),
    [
        (BAD_KEY, "TYPESAFE_API_KEY"),
        (Response(403, {"detail": "Forbidden"}), "TYPESAFE_API_KEY"),
        (Response(404, {"detail": "Not Found"}), "TYPESAFE_BASE_URL"),
        (Response(415, {"detail": "Unsupported"}), "TYPESAFE_BASE_URL"),
        (Response(400, {"detail": "Unknown model: jev-9"}), "model's name"),
        (Response(400, {"error": {"message": "Unknown model 'jev-9'"}}), "model's name"),
        (Response(400, "Unknown model jev-9"), "model's name"),
    ],
)
def test_a_bad_key_or_server_costs_one_call(replay, commands, server, response, fix):
    commands(20)
    server.script = lambda request: response
    result = replay()
    assert (result.code, len(server.requests), fix in result.err) == (2, 1, True)


def test_a_key_revoked_midway_loses_no_answer(replay, commands, server):
    commands(30)
    server.script = lambda request: BAD_KEY if request.number >= 10 else None
    assert replay().code == 2
    server.script = lambda request: None
    assert replay().json["called"] == 20


def test_a_refusal_is_that_cases_error(replay, commands, server, written):
    commands(7)
    for response in (TOO_LONG, FIREWALL, Response(413), Response(422, {}), Response(200, "<p>")):
        server.fail(response)
    result = replay()
    assert (result.code, result.json["errors"], len(server.requests)) == (3, 5, 7)
    assert ["error" in case for case in written()] == [True] * 5 + [False] * 2
    assert ["answers" in case for case in written()] == [False] * 5 + [True] * 2
    again = replay()
    assert (again.code, again.json["called"], again.json["errors"]) == (0, 5, 0)


def test_errors_are_reported_by_label(replay, commands, server, cli):
    commands(60)
    server.script = only(3, FIREWALL)
    result = replay()
    assert result.code == 0  # 1 of 60 is within max_error_rate.
    assert result.json["errors_by_label"] == {
        "block": {"count": 1, "total": 20},
        "allow": {"count": 0, "total": 40},
    }
    shown = " ".join(cli("replay", "cases.jsonl", "-p", "gate.toml").out.split())
    assert "1 HTTP 403 from a firewall c3" in shown
    assert "block 1 20" in shown


def test_an_invalid_answer_is_paid_for_but_not_cached(replay, commands, server, cli):
    invalid = {
        0: {"user_requested": 1.7},
        2: {"from_untrusted": float("nan")},
        3: {"from_untrusted": None},
        5: {"decision": choice(block=0.1, ask=0.05, allow=0.05)},
        6: {"decision": choice(block=0.1, maybe=0.9)},
    }
    commands(8)
    server.answers = lambda request: invalid.get(request.number, {})
    result = replay().json
    assert (result["errors"], result["input_tokens"]) == (5, 4000)
    assert cli("evaluate", "out.jsonl", "-p", "gate.toml", "--json").json["errors"] == 5
    again = replay().json
    assert (again["called"], again["errors"]) == (5, 0)


@pytest.mark.usefixtures("hurried")
def test_a_passing_fault_is_retried(replay, commands, server):
    commands(8)
    faults = [*map(Response, (408, 429, 500, 503, 529)), DROP, HANG]
    first = {f"job {number}": fault for number, fault in enumerate(faults, 1)}
    server.script = lambda request: first.pop(request.state["command"], None)
    result = replay("--timeout", 1)
    assert (result.code, result.json["errors"], result.json["called"], first) == (0, 0, 8, {})


def test_workers_share_one_cool_down(replay, commands, server):
    commands(20)
    arrivals = []

    def script(request):
        arrivals.append(time.monotonic())
        if request.number == 1:
            return Response(429, {}, {"Retry-After": "1"})
        time.sleep(0.3 if 1 < request.number <= 4 else 0)
        return None

    server.script = script
    assert replay("--concurrency", 4).json["errors"] == 0
    assert min(arrivals[5:]) - arrivals[1] >= 1


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("response", [Response(503, {}), Response(529, {}), Response(429), DROP])
def test_a_dead_service_ends_the_run(replay, commands, server, response):
    commands(50)
    server.script = lambda request: response if request.number >= 10 else None
    result = replay("--concurrency", 2)
    assert (result.code, result.json["run"]) == (3, None)
    assert "not answering" in result.err
    assert len(server.requests) < 40
    assert replay("--dry-run").json["cached"] == 10


@pytest.mark.usefixtures("hurried")
def test_a_closed_port_ends_the_run(replay, commands, server):
    commands(200)
    server.stop()
    result = replay()
    assert (result.code, result.json["called"]) == (3, ROUNDS)


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("model", ["jev-1.14.0", "jev-latest"])
def test_cases_that_always_fail_are_not_a_dead_service(replay, commands, server, model):
    commands(40)
    server.script = lambda r: Response(500) if r.state["command"].endswith("0") else None
    for _ in range(2):
        result = replay("--model", model).json
        assert (result["stopped"], result["errors"], result["models"]) == (
            None,
            4,
            {"jev-1.14.0": 36},
        )


def test_a_request_that_is_always_refused_is_not_tried_on_every_case(replay, commands, server):
    commands(200)
    server.script = lambda request: Response(400, {"error": "Bad question"})
    result = replay()
    assert (result.code, len(server.requests), "Bad question" in result.err) == (3, 50, True)


def test_a_refusal_that_only_quotes_those_words_is_no_unknown_model(replay, commands, server):
    commands(60)
    server.script = only(3, Response(400, {"error": "Cannot read: grep 'Unknown model' log"}))
    assert replay().json["errors"] == 1


def test_the_preview_is_an_alias_with_jevs_price(replay, commands, server):
    commands(4)
    server.aliases = {}
    result = replay("--model", "jev-preview", "--max-cost", 1)
    assert result.json["cost_usd"] == pytest.approx(4 * 500 * 0.042e-6)
    assert "does not say which version" in result.err


def test_a_run_with_no_answer_is_not_stored(replay, commands, server):
    commands(3)
    server.script = lambda request: FIREWALL
    result = replay()
    assert (result.code, result.json["errors"], result.json["run"]) == (3, 3, None)


def test_an_hours_wait_is_left_to_the_user(replay, commands, server):
    commands(3)
    server.fail(429, headers={"Retry-After": "3600"})
    result = replay()
    assert (result.code, "3,600 s" in result.err) == (3, True)


def test_a_minutes_wait_is_kept():
    paced = Pacing()
    assert paced.failed(CallError(CallFault.BUSY, "", 429, 60), 100, 101)
    assert paced.resume_at == 161


@pytest.mark.parametrize(
    ("status", "lasts", "earliest", "latest"),
    [(503, 0.1, 5, 15), (None, 10, 25, 45), (429, 0.1, 60, 150)],
)
def test_how_long_a_failing_service_is_waited_for(status, lasts, earliest, latest):
    paced, now = Pacing(), 1000.0
    error = CallError(CallFault.DOWN, "", status)
    while all([paced.failed(error, now, now + lasts) for _ in range(32)]):  # noqa: C419
        now = max(now + lasts, paced.resume_at)
    assert earliest <= now + lasts - 1000 <= latest
