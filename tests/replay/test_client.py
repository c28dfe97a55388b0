import asyncio
import json
import subprocess
import sys

import pytest

from jevcal import InputError, load_policy
from jevcal.policy.loading import parse_policy
from jevcal.replay.client import AsyncClient, CallError, CallFault, Client, questions_of
from tests.loopback import BAD_KEY, DROP, FIREWALL, HANG, KEY, TOO_LONG, Response

QUESTIONS = {"q": {"type": "noul", "instructions": "Is it?"}}


def ask_blocking(state="ls", **settings):
    with Client(**settings) as client:
        return client.ask(state, QUESTIONS, "jev-latest")


def ask_async(state="ls", **settings):
    async def call():
        async with AsyncClient(**settings) as client:
            return await client.ask(state, QUESTIONS, "jev-latest")

    return asyncio.run(call())


def failure(ask=ask_blocking, **settings):
    with pytest.raises(CallError) as raised:
        ask(**settings)
    return raised.value


@pytest.mark.parametrize("ask", [ask_blocking, ask_async])
def test_a_reply_names_the_served_model(server, ask):
    server.answers = {"q": 0.25}
    reply = ask({"z": "x" * 5000, "a": 1})
    assert (reply.model, reply.usage["input_tokens"]) == ("jev-1.14.0", 500)
    assert reply.answers == {"q": {"type": "noul", "noul": 0.25}}
    (request,) = server.requests
    assert list(request.state) == ["z", "a"]
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert "content-encoding" not in request.headers


@pytest.mark.parametrize(
    ("response", "fault", "words"),
    [
        (TOO_LONG, CallFault.CASE, "max_tokens_exceeded"),
        (BAD_KEY, CallFault.KEY, "TYPESAFE_API_KEY"),
        (Response(403, {"detail": "Forbidden"}), CallFault.KEY, "TYPESAFE_API_KEY"),
        (FIREWALL, CallFault.CASE, "firewall"),
        (Response(402, {"error": "Pay"}), CallFault.SETUP, "credit"),
        (Response(404, "<html>"), CallFault.SETUP, "TYPESAFE_BASE_URL"),
        (Response(301, ""), CallFault.SETUP, "HTTP 301"),
        (Response(413, "<html>"), CallFault.CASE, "HTTP 413"),
        (Response(415, {"error": "No"}), CallFault.SETUP, "HTTP 415"),
        (
            Response(422, {"detail": [{"loc": ["state"], "msg": "bad"}]}),
            CallFault.CASE,
            "state: bad",
        ),
        (Response(429, {}), CallFault.BUSY, "HTTP 429"),
        (Response(529, {}), CallFault.BUSY, "HTTP 529"),
        (Response(503, "<html>"), CallFault.DOWN, "HTTP 503"),
        (Response(200, "<html>"), CallFault.CASE, "not a System One response"),
        (Response(200, {"answers": {}}), CallFault.CASE, "not a System One response"),
        (DROP, CallFault.DOWN, "Connection error"),
    ],
)
def test_each_failure_has_its_fault(server, response, fault, words):
    server.fail(response)
    error = failure(ask_async)
    assert (error.fault, len(server.requests)) == (fault, 1)
    assert words in str(error)


def test_a_silent_server_times_out(server):
    server.fail(HANG)
    assert failure(timeout=0.05).fault is CallFault.DOWN


@pytest.mark.parametrize("status", [429, 503, 529])
def test_retry_after_is_passed_on(server, status):
    server.fail(status, headers={"Retry-After": "60"})
    error = failure()
    assert (error.fault, error.wait) == (CallFault.BUSY, 60)


def test_retries_are_the_callers_choice(server):
    server.fail(503)
    assert ask_blocking(retries=1).model == "jev-1.14.0"


def test_an_echoed_key_is_not_repeated(server):
    server.fail(401, body={"error": f"Incorrect key: {KEY}\x1b[2J"})
    message = str(failure())
    assert KEY not in message
    assert "\x1b" not in message


@pytest.mark.parametrize("key", ["", "  ", "two words", "chavé"])
def test_an_unusable_key_fails_before_any_call(server, key):
    assert failure(api_key=key).fault is CallFault.KEY
    assert not server.requests


@pytest.mark.parametrize("url", ["127.0.0.1:9", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x"])
def test_a_malformed_address_is_named(server, url):
    assert "TYPESAFE_BASE_URL" in str(failure(base_url=url))


def test_text_that_json_cannot_carry_fails_that_case(server):
    assert failure(state="\ud800").fault is CallFault.CASE


def test_nan_in_a_reply_can_be_written_as_json(server):
    server.answers = {"q": float("nan")}
    assert json.dumps(ask_blocking().answers["q"]["noul"], allow_nan=False) == '"nan"'


def test_questions_keep_their_order_and_need_wording():
    questions = questions_of(load_policy("command-gate"))
    assert list(questions["decision"]["criteria"]) == ["block", "ask", "allow"]
    with pytest.raises(InputError, match="no wording for q"):
        questions_of(parse_policy('otherwise = "ask"\n[questions.q]\ntype = "noul"', None))


def test_the_client_imports_nothing_heavy():
    code = "import sys, jevcal.replay.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "duckdb", "pandas", "sklearn"} & set(loaded)
