from dataclasses import replace

import pytest

from jevcal import InputError, load_policy
from jevcal.policy.evaluator import decide, inputs_of
from jevcal.policy.loading import parse_policy, preset_text
from jevcal.policy.schema import Correction
from jevcal.recalibration.recalibrate import with_corrections

GATE = preset_text("command-gate")
SOFTER = 'method = "temperature"\ntemperature = 2'
CURVE = 'method = "isotonic"\npoints = [[0.2, 0.1], [0.6, 0.5]]'


def corrected(question, table, text=GATE):
    return parse_policy(f"{text}\n[corrections.{question}]\n{table}\n", None)


def seen(policy, question, answer):
    return inputs_of(policy, [{"answers": {question: answer}}]).answers[question]


@pytest.mark.parametrize(
    ("table", "recorded", "expected"),
    [
        (SOFTER, 0.9, 0.75),  # Odds of 9 become odds of 3.
        (SOFTER, 0, 0.066),  # Odds of 0.005 become odds of 0.0707.
        ('method = "sigmoid"\nslope = 2\nintercept = 0', 0.75, 0.9),
        ('method = "sigmoid"\nslope = 1\nintercept = 0.693147', 0.5, 0.6667),
        ('method = "temperature"\ntemperature = 0.01', 0.01, 0),
        (CURVE, 0, 0.1),
        (CURVE, 0.4, 0.3),
        (CURVE, 1, 0.5),
    ],
)
def test_a_noul(table, recorded, expected):
    answers = seen(corrected("from_untrusted", table), "from_untrusted", recorded)
    assert answers.number("noul")[0] == expected
    assert answers.choice[0] == ("true" if expected > 0.5 else "false")


def test_a_choice_keeps_its_pick_and_gets_a_new_confidence():
    answer = {
        "choice": "ask",
        "confidence": 0.5,
        "probabilities": {"block": 1 / 6, "ask": 1 / 6, "allow": 4 / 6},
    }
    answers = seen(corrected("decision", SOFTER), "decision", answer)
    assert answers.distinct.probabilities.tolist() == [[0.25, 0.25, 0.5]]
    assert (answers.choice[0], answers.number("confidence")[0]) == ("ask", 0.25)


def test_a_score_follows_its_corrected_probabilities():
    answer = {"score": 2.5, "probabilities": [1 / 12, 1 / 12, 1 / 12, 9 / 12]}
    answers = seen(corrected("risk", SOFTER, preset_text("jev-guard")), "risk", answer)
    assert answers.number("score")[0] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("table", [SOFTER, 'method = "isotonic"\npoints = [[0.5, 0]]'])
@pytest.mark.parametrize("decision", [None, 7, {"choice": "allow", "confidence": 1}])
def test_an_answer_that_cannot_be_corrected_is_an_error(table, decision):
    policy = corrected("decision", table)
    answers = {"decision": decision, "user_requested": 0, "from_untrusted": 0}
    inputs = inputs_of(policy, [{"answers": answers}])
    assert decide(policy, inputs).rules[0] == "on_error"
    assert inputs.answers["decision"].problems[0]


@pytest.mark.parametrize(
    ("question", "table", "cause"),
    [
        ("decison", SOFTER, "Did you mean 'decision'?"),
        ("decision", 'method = "temperature"', "needs temperature"),
        ("decision", SOFTER + "\nslope = 2", "takes no slope"),
        ("decision", 'method = "temperature"\ntemperature = 0', "greater than or equal to 0.01"),
        ("decision", 'method = "sigmoid"\nslope = -1\nintercept = 0', "slope should be greater"),
        ("decision", 'method = "isotonic"\npoints = []', "rising order"),
        ("decision", 'method = "isotonic"\npoints = [[0, 0.5], [1, 0.4]]', "rising order"),
        ("decision", 'method = "platt"', "'temperature', 'sigmoid' or 'isotonic'"),
        ("open", SOFTER + '\n[questions.open]\ntype = "choice"', "List them"),
    ],
)
def test_a_faulty_correction_is_refused(question, table, cause):
    with pytest.raises(InputError, match="correction") as refusal:
        corrected(question, table)
    assert cause in str(refusal.value)


def test_a_correction_for_other_wording_or_another_model_is_warned_of():
    (wording,) = corrected("decision", SOFTER + '\nasked = "0123456789ab"').warnings
    (model,) = corrected("decision", SOFTER + '\nmodel = "jev-1.13.0"').warnings
    assert "other wording" in wording
    assert "the correction of decision was fitted on another model" in model


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_new_corrections_replace_the_old_ones_and_their_evidence(newline):
    old = f"{GATE}\n[corrections.decision]\n{SOFTER}\n\n[evidence]\nguarantee = 'overall'\n"
    new = {"from_untrusted": Correction(method="isotonic", points=[[0, 0.1], [1, 0.9]])}
    policy = with_corrections(parse_policy(old.replace("\n", newline), None), new)
    assert (policy.corrections, policy.evidence["guarantee"]) == (new, "none")
    assert policy.text.startswith(GATE.replace("\n", newline))
    assert replace(with_corrections(policy, {}), evidence={}) == load_policy("command-gate")
