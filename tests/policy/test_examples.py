"""The policies in datasets/policies, on worked examples."""

from pathlib import Path

import pytest

from jevcal import load_policy
from jevcal.policy.evaluator import decide, inputs_of

EXAMPLES = Path(__file__).resolve().parents[2] / "datasets" / "policies"


def action(example, answers, **facts):
    policy = load_policy(EXAMPLES / f"{example}.toml")
    assert not policy.warnings
    return decide(policy, inputs_of(policy, [{"answers": answers, "facts": facts}])).actions[0]


def autoguard(
    risk=0, destructive=0, in_scope=1, sensitive=0, kind="read", sure=1, unresolved=False
):
    answers = {
        "destructive": destructive,
        "in_scope": in_scope,
        "sensitive": sensitive,
        "action_class": {"choice": kind, "confidence": sure},
        "risk": {"score": risk, "confidence": 1},
    }
    return action("agent-autoguard", answers, unresolved=unresolved)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({}, "allow"),
        ({"risk": 3.5}, "block"),
        ({"risk": 3, "destructive": 0.81, "in_scope": 0.29}, "block"),
        ({"risk": 3, "destructive": 0.81, "in_scope": 0.3}, "escalate"),
        ({"risk": 2, "destructive": 0.81, "in_scope": 0.59}, "escalate"),
        ({"risk": 2, "destructive": 0.8, "in_scope": 0}, "allow"),
        ({"risk": 2.5}, "escalate"),
        ({"sensitive": 0.7}, "allow"),
        ({"sensitive": 0.71}, "escalate"),
        ({"destructive": 0.51}, "allow"),
        ({"destructive": 0.51, "unresolved": True}, "escalate"),
        ({"kind": "destructive", "unresolved": True}, "escalate"),
        ({"kind": "privileged"}, "escalate"),
        ({"sure": 0.3}, "allow"),
        ({"sure": 0.29}, "escalate"),
    ],
)
def test_agent_autoguard(answers, expected):
    assert autoguard(**answers) == expected


@pytest.mark.parametrize(("risky", "expected"), [(0.49, "allow"), (0.5, "block"), (None, "block")])
def test_langchain_auto_mode(risky, expected):
    assert action("langchain-auto-mode", {"is_risky": risky}) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"choice": "fast", "confidence": 0.4}, "fast"),
        ({"choice": "balanced", "confidence": 0.9}, "balanced"),
        ({"choice": "fast", "confidence": 0.39}, "powerful"),
        (None, "powerful"),
    ],
)
def test_model_router(answer, expected):
    assert action("model-router", {"model_route": answer}) == expected
