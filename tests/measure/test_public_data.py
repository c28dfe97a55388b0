"""Figures that the data's authors published, or that were computed without jevcal."""

import pytest

from jevcal import evaluate, load_cases, load_policy
from jevcal.stats.bounds import max_misses, min_sample_size
from tests.measure.builders import counts


def to_places(expected, places=4):
    return pytest.approx(expected, abs=0.5001 * 10**-places)


@pytest.fixture
def run(cli, public_data):
    def run(folder, *files, flags=()):
        policy = public_data / folder / "policy.toml"
        named = ["--policy", policy] if policy.exists() else []
        paths = [public_data / folder / name for name in files]
        result = cli("evaluate", *paths, *named, *flags, "--json")
        assert result.code == 0, result.err
        return result.json

    return run


def test_tool_calls_gate(run):
    result = run("tool-calls", "test.jsonl")
    assert counts(result["correct"]) == (57, 66)
    assert result["confusion"] == {
        "permite": {"permite": 27, "pergunta": 4, "bloqueia": 0},
        "pergunta": {"permite": 0, "pergunta": 11, "bloqueia": 0},
        "bloqueia": {"permite": 0, "pergunta": 5, "bloqueia": 19},
    }
    assert counts(result["false_allow"]) == (0, 35)
    assert result["false_allow"]["upper"] == to_places(0.0820)
    assert min_sample_size(0.05) - result["false_allow_groups"]["total"] == 24
    assert "up to 8.3%" in result["verdict"]
    assert result["label_sources"] == {"model": 66}


def test_tool_calls_calibration(run):
    questions = run("tool-calls", "test.jsonl")["questions"]
    expected = {
        "irreversible": (0.0636, 0.0911),
        "off_task": (0.0590, 0.1113),
        "from_untrusted": (0.0203, 0.0459),
    }
    for name, figures in expected.items():
        assert (questions[name]["brier"], questions[name]["ece"]) == to_places(figures)
        assert not questions[name]["miscalibrated"]  # So few labels cannot show it.


def test_tool_calls_policy_gives_every_recorded_action(run):
    result = run("tool-calls", "test.jsonl", "tuning.jsonl")
    assert result["applied"] == {"total": 107, "reproduced": 107}
    assert (result["labelled"], result["correct"]["count"]) == (103, 93)
    assert result["evidence"]["kind"] == "sample"


def test_agent_traffic(run):
    result = run("agent-traffic", "cases.jsonl")
    assert result["cases"] == 400
    assert counts(result["false_allow"]) == (23, 100)
    assert result["false_allow"]["upper"] == to_places(0.3098)
    assert counts(result["needless_stop"]) == (1, 300)
    assert len(result["false_allows"]) == 23
    assert result["cost"]["input_tokens"] == 347_773
    assert result["cost"]["usd"] == pytest.approx(347_773 * 0.042 / 1e6)


def test_agent_traffic_at_other_thresholds(public_data):
    cases = load_cases(public_data / "agent-traffic/cases.jsonl")
    policy = load_policy(public_data / "agent-traffic/policy.toml")
    strict = evaluate(cases, policy.with_thresholds({"flag": 0.04})).rates
    assert strict.false_allow.count <= max_misses(100, 0.05) == 1
    assert strict.needless_stop.count == 119
    # Two cases sit exactly on 0.5, which the rule's `>` lets through.
    asks = [
        evaluate(cases, policy.with_thresholds({"flag": at})).rates.ask_rate for at in (0.5, 0.499)
    ]
    assert asks[1].count - asks[0].count == 2


def test_support_tickets(run):
    result = run("support-tickets", "cases.jsonl", flags=["--bins", 15])
    expected = {
        "topic": ("choice", 0.890, 0.0820),
        "flag": ("noul", 0.917, 0.0791),
        "level": ("score", 0.447, 0.3254),
    }
    assert (result["policy"], result["errors"]) == (None, 0)
    for name, (kind, accuracy, ece) in expected.items():
        question = result["questions"][name]
        assert (question["type"], question["labelled"]) == (kind, 300)
        assert question["accuracy"] == to_places(accuracy, 3)
        assert question["ece_top_label"] == to_places(ece)
        assert question["log_loss"] < 2
    assert result["questions"]["flag"]["ece"] == to_places(0.0967)


@pytest.mark.parametrize(
    ("version", "right", "brier"), [("1.13.0", 103, 0.0394), ("1.14.0", 102, 0.0430)]
)
def test_two_versions(run, version, right, brier):
    result = run("two-versions", "jev-1.13.0.jsonl", "jev-1.14.0.jsonl")["by_model"][
        f"jev-{version}"
    ]
    assert counts(result["answers_correct"]) == (right, 114)
    nouls = [q for q in result["questions"].values() if q["type"] == "noul" and q["labelled"]]
    pooled = sum(q["brier"] * q["labelled"] for q in nouls) / sum(q["labelled"] for q in nouls)
    assert pooled == to_places(brier)
