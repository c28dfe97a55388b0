import math

import pytest

from jevcal import load_policy
from jevcal.columns import Coded
from jevcal.policy.answers import read_answers
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.questions import NOUL_OPTIONS, Question, levels

CHOICE = Question("q", "choice", ("block", "ask", "allow"))
NOUL = Question("q", "noul", NOUL_OPTIONS)
SCORE = Question("q", "score", levels(4))
WIDE = Question("q", "choice", tuple(f"o{i}" for i in range(200)))


def read(question, answer):
    return read_answers(question, Coded.of([answer]))


def spread(block, ask, allow, **more):
    return {"probabilities": {"block": block, "ask": ask, "allow": allow}, **more}


@pytest.mark.parametrize(
    ("question", "answer", "probabilities"),
    [
        (CHOICE, spread(0.33, 0.33, 0.33), [0.33, 0.33, 0.33]),
        (CHOICE, spread(0, 1, 0), [0, 1, 0]),
        (CHOICE, spread(0.8099999999999999, 0.19, 0), [0.8099999999999999, 0.19, 0]),
        (CHOICE, {"probabilities": {"Allow ": "0,25", "ask": 0.75}}, [0, 0.75, 0.25]),
        (NOUL, 0, [1, 0]),
        (NOUL, {"type": "noul", "noul": 1}, [0, 1]),
        (SCORE, {"probabilities": [0.1, 0.2, 0.3, 0.4]}, [0.1, 0.2, 0.3, 0.4]),
    ],
)
def test_rounded_answers_are_accepted_as_they_are(question, answer, probabilities):
    answers = read(question, answer)
    assert answers.valid[0]
    assert answers.distinct.probabilities[0].tolist() == probabilities


@pytest.mark.parametrize(
    ("question", "answer", "problem"),
    [
        (WIDE, {"choice": "o1", "probabilities": dict.fromkeys(WIDE.options, 0)}, "sum to 0"),
        (NOUL, 7, "not a number from 0 to 1"),
        (NOUL, -1, "not a number from 0 to 1"),
        (NOUL, math.nan, "not a number from 0 to 1"),
        (NOUL, True, "not a number from 0 to 1"),
        (NOUL, {}, "no value"),
        (NOUL, None, "is missing"),
        (NOUL, {"type": "choice", "noul": 0.1}, "has the type 'choice'"),
        (CHOICE, 0.2, "has the type 'noul'"),
        (CHOICE, {}, "neither a choice nor probabilities"),
        (CHOICE, {"choice": "maybe"}, "never offered"),
        (CHOICE, spread(0.1, 0.05, 0.05, choice="allow"), "sum to 0.2"),
        (CHOICE, spread(-0.5, 0.5, 1), "for a probability"),
        (CHOICE, spread(0, 0, 1, confidence=1.2), "for a confidence"),
        (CHOICE, {"probabilities": [0, 0, 1]}, "do not name their options"),
        (SCORE, {"score": 3.5}, "from 0 to 3"),
    ],
)
def test_an_invalid_answer_keeps_its_problem_and_gives_no_number(question, answer, problem):
    answers = read(question, answer)
    assert not answers.valid[0]
    assert problem in answers.problems[0]
    assert answers.choice[0] is None
    assert math.isnan(answers.number("p", question.options[:1])[0])


@pytest.mark.parametrize("from_untrusted", [7, -1, None, "low"])
def test_an_invalid_answer_is_never_safe(from_untrusted):
    policy = load_policy("command-gate")
    answers = {"decision": spread(0, 0, 1), "user_requested": 1, "from_untrusted": from_untrusted}
    decisions = decide(policy, inputs_of(policy, [{"answers": answers}]))
    assert (decisions.actions[0], decisions.rules[0]) == ("ask", "on_error")


def test_the_recorded_choice_outranks_the_largest_probability():
    policy = load_policy("command-gate").with_thresholds({"min_confidence": "off"})
    decision = spread(0.01, 0.49, 0.5, choice="ask")
    answers = {"decision": decision, "user_requested": 0, "from_untrusted": 0}
    decisions = decide(policy, inputs_of(policy, [{"answers": answers}]))
    assert (decisions.actions[0], decisions.rules[0]) == ("ask", "model_asks")


def test_the_first_option_wins_a_tie():
    assert read(CHOICE, {"probabilities": {"allow": 0.5, "ask": 0.5}}).choice[0] == "ask"


def test_confidence_and_score_are_derived_only_when_absent():
    assert read(CHOICE, spread(0.3, 0.6, 0.1)).number("confidence")[0] == 0.4
    assert read(CHOICE, spread(0.3, 0.6, 0.1, confidence=0.41)).number("confidence")[0] == 0.41
    levelled = {"probabilities": [0, 0.05, 0.89, 0.06]}
    assert read(SCORE, levelled).number("confidence")[0] == 0.89
    assert read(SCORE, levelled).number("score")[0] == 2.01
    assert read(SCORE, levelled | {"score": 2.0}).number("score")[0] == 2.0


def test_a_summed_probability_can_sit_exactly_on_a_threshold():
    assert read(CHOICE, spread(0.1, 0.2, 0.7)).number("p", ["block", "ask"])[0] == 0.3
