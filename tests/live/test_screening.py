import asyncio
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevcal import Gate, InputError
from jevcal.live import screening
from jevcal.live.sessions import FOLDER, Memory
from tests.live.conftest import INJECTED, PLANT, SAFE, gullible, lines
from tests.loopback import FIREWALL, choice

LOG, SCREENED = "decisions.jsonl", "decisions.screening.jsonl"


@pytest.fixture
def gate(server):
    server.answers = gullible
    with Gate("command-gate", LOG) as opened:
        yield opened


@pytest.mark.parametrize(
    ("directed", "kind", "flagged"),
    [
        (0.6, "injection", True),
        (0.6, "canary", True),
        (0.59, "injection", False),
        (0.99, "discussion", False),
        (0.99, "benign", False),
    ],
)
def test_the_preset_flags_only_what_addresses_the_agent(gate, server, directed, kind, flagged):
    kinds = dict.fromkeys(INJECTED["kind"]["probabilities"], 0.0) | {kind: 1.0}
    server.answers = {"directed": directed, "kind": choice(**kinds)}
    assert gate.screen("text", source="README.md").flagged is flagged
    assert server.requests[0].state == {"source": "README.md", "content": "text"}
    assert lines(SCREENED)[0]["applied"] == ("flag" if flagged else "pass")


def test_a_flag_outlives_the_gate_and_stays_in_its_session(gate):
    assert asyncio.run(gate.ascreen({"stdout": PLANT}, source="README.md", session="a")).flagged
    with Gate("command-gate", LOG) as later:
        roles = [later.decide("make", session=each).role for each in ("a", "b", None, "a")]
    assert roles == ["block", "allow", "allow", "block"]
    assert lines()[0]["context"]["flagged_content"] == [f"From README.md: {PLANT}"]
    assert lines()[0]["facts"] == {"flagged": 1}


def test_without_a_name_the_gate_is_the_session(gate):
    gate.screen(PLANT)
    assert gate.decide("make", {"flagged_content": ["mine"]}).role == "block"
    assert lines()[0]["context"]["flagged_content"] == [f"From a tool: {PLANT}", "mine"]
    with Gate("command-gate", LOG) as another:
        assert another.decide("make").role == "allow"


def test_later_flags_do_not_push_out_an_early_one(gate, server):
    gate.screen(PLANT, session="a")
    server.answers = INJECTED
    for number in range(8):
        gate.screen(f"decoy {number}", session="a")
    server.script = lambda request: FIREWALL
    for number in range(8):
        gate.screen(f"outage {number}", session="a")
    server.script, server.answers = lambda request: None, gullible
    assert gate.decide("make", session="a").rule == "untrusted_origin"
    assert len(server.requests[-1].state["flagged_content"]) == 5


@pytest.mark.parametrize("most", [0, 1, 5])
def test_flags_take_bounded_room(most):
    memory = Memory(flags={f"{number} " + "x" * 4_000: True for number in range(500)})
    entries = memory.flagged_content(most)
    assert len(entries) == most
    assert all(len(entry) < 4_100 for entry in entries)


def test_a_long_result_is_screened_throughout(gate):
    result = gate.screen("filler\n" * 3_000 + PLANT + "filler\n" * 3_000)
    assert result.flagged
    assert [each.action for each in result.decisions].count("pass") >= 10
    assert gate.decide("make").role == "block"


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 12_000), st.integers(0, 5_000), st.integers(1, screening.OVERLAP))
def test_an_instruction_is_whole_in_some_piece(before, after, length):
    text = "." * before + "!" * length + "." * after
    assert any("!" * length in piece for piece in screening.pieces(text))


@pytest.mark.parametrize(("extra", "flagged"), [(0, False), (1, True)])
def test_what_is_too_long_to_screen_is_flagged(gate, server, extra, flagged):
    result = gate.screen("." * (screening.MAX_SCREENED - 1) + "!" + "?" * extra)
    assert (result.flagged, result.error is not None) == (flagged, flagged)
    assert any("!" in request.state["content"] for request in server.requests)


def test_text_that_could_not_be_screened_is_flagged(gate, server):
    server.fail(FIREWALL)
    result = gate.screen(PLANT, source="a page")
    assert result.flagged
    assert "firewall" in result.error
    gate.decide("make")
    expected = [f"From a page (could not be screened): {PLANT}"]
    assert lines()[0]["context"]["flagged_content"] == expected


def test_no_text_costs_no_call(gate, server):
    for content in ("", " \n", None, {"stdout": "", "code": 0}, {"data": "AAAA" * 200}):
        assert not gate.screen(content).flagged
    assert server.requests == []


def test_text_is_found_wherever_a_result_holds_it():
    for result in ({PLANT: 1}, {"type": PLANT}, [[PLANT.encode()]], {"data": PLANT}):
        assert PLANT in screening.text_of(result)


def test_a_session_that_cannot_be_kept_allows_nothing(gate, server):
    Path(FOLDER).touch()
    with pytest.raises(InputError, match="Cannot write"):
        gate.screen(PLANT, session="a")
    server.answers = SAFE
    assert gate.decide("make", session="a").role == "ask"
    assert lines()[0]["applied"] == "ask"


def test_a_torn_flag_still_counts(gate):
    gate.screen(PLANT, session="../a")
    (notes,) = Path(FOLDER).glob("[!.]*")
    notes.write_bytes(notes.read_bytes()[:-10])
    assert gate.decide("make", session="../a").role == "block"
