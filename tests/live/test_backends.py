"""The hook and screening under a back end other than TypeSafe's."""

import pytest

from jevcal import Gate
from tests.live.claude import event
from tests.live.conftest import SAFE, lines
from tests.live.test_hook import permission
from tests.loopback import KEY


@pytest.fixture
def policy(edited_policy, server):
    pytest.importorskip("system_one_adapter")
    asked = ("decision", "user_requested", "from_untrusted")
    server.answers = SAFE | {f"question_{n}": SAFE[name] for n, name in enumerate(asked, 1)}
    return edited_policy('model = "jev-1.14.0"', 'backend = "openai"\nmodel = "owl"')


def test_a_refusal_or_a_cut_reply_is_never_an_allow(call, server, policy):
    flags = ["-p", policy, "--log=decisions.jsonl", "--auto-allow"]
    assert permission(call(event("make"), flags))[0] == "allow"
    for ending in ("refused", "cut"):
        server.script = lambda request, ending=ending: server.usual(request, ending)
        assert permission(call(event("make"), flags))[0] == "ask"
    assert [case["rule"] for case in lines()] == ["otherwise", "on_error", "on_error"]
    assert {request.path for request in server.requests} == {"/v1/chat/completions"}


def test_the_key_for_the_gate_does_not_go_to_the_service_that_screens(server, policy):
    with Gate(policy, api_key="key-for-the-gate") as gate:
        gate.decide("make")
        gate.screen("notes")
    keys = [request.headers["authorization"].split()[-1] for request in server.requests]
    assert keys == ["key-for-the-gate", KEY]
