"""One account of a decision, whichever command gives it."""

import numpy as np
import pytest

import jevcal
from jevcal.diagnosis.explanation import explain
from jevcal.policy.loading import parse_policy
from jevcal.present.explanation import sentence

QUESTIONS = """
[questions]
a = { type = "noul" }
b = { type = "noul" }
pick = { type = "choice", criteria = { allow = "", ask = "" } }
[thresholds]
low = 0.2
high = 0.6
"""


def gate(when, then="ask", otherwise='"allow"'):
    rule = f'rules = [{{ name = "it", when = "{when}", then = "{then}" }}]'
    return parse_policy(f"otherwise = {otherwise}\n{rule}\n{QUESTIONS}", None)


def case(a, b, pick="allow", **fields):
    answers = {"a": a, "b": b, "pick": {"choice": pick, "confidence": 0.9}}
    return {"command": "make", "answers": answers, **fields}


@pytest.mark.parametrize(
    ("when", "record", "expected"),
    [
        ("a > low and b > high", case(0.9, 0.7), ("it", "b", 0.7, "high")),
        ("a > low and b > high", case(0.21, 0.1), ("otherwise", "b", 0.1, "high")),
        ("a > low and b > high", case(0.19, 0.1), ("otherwise", "b", 0.1, "high")),
        ("a > low or b > high", case(0.19, 0.9), ("it", "b", 0.9, "high")),
        ("a > low or b > high", case(0.1, 0.58), ("otherwise", "b", 0.58, "high")),
        ("not (a < low or b < high)", case(0.3, 0.9), ("it", "a", 0.3, "low")),
        ("max(a, b) > min(high, low)", case(0.19, 0.9), ("it", "b", 0.9, "low")),
        ("high < b", case(0, 0.9), ("it", "b", 0.9, "high")),
        ("a > 0.5", case(0.9, 0), ("it", "a", 0.9, None)),
        ("pick.choice == 'ask' and a > low", case(0.9, 0, "ask"), ("it", "a", 0.9, "low")),
        (
            "pick.choice == 'ask' and a > low",
            case(0.9, 0),
            ("otherwise", "pick.choice", "allow", None),
        ),
        ("facts.ci and a > low", case(0.19, 0), ("otherwise", None, None, None)),
        ("command == 'make' or a > low", case(0.3, 0), ("it", None, None, None)),
        ("a > low", {"command": "make", "error": "HTTP 500"}, ("on_error", None, None, None)),
    ],
)
def test_the_deciding_answer_is_the_one_that_would_have_to_change(when, record, expected):
    [why] = explain(jevcal.evaluate([record], gate(when)).run, np.arange(1))
    assert (why.rule, why.answer_name, why.value, why.threshold) == expected


def test_a_stop_that_the_model_chose_is_put_down_to_its_choice():
    policy = gate("a < low", "allow", '{ choice_of = "pick" }')
    [why] = explain(jevcal.evaluate([case(0.21, 0, "ask")], policy).run, np.arange(1))
    assert sentence(why) == "The model chose ask."


def test_mistakes_and_check_name_the_answer_that_kept_an_allow_rule_from_holding():
    policy = gate("a < low and b < high", "allow", '"ask"')
    records = [case(0.19, 0.95, id=f"c{n}", label="allow") for n in range(3)]
    [pattern] = jevcal.mistakes(records, policy).to_dict()["needless_stops"]
    assert (pattern["question"], pattern["answer"]["value"]) == ("b", 0.95)
    looser = policy.with_thresholds({"high": 0.99})
    changed = jevcal.check(records, policy, baseline_policy=looser).to_dict()
    assert next(iter(changed["new_needless_stops"][0]["answers"])) == "b"
