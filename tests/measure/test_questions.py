import math

import numpy as np
import pytest
from sklearn import metrics as oracle

from jevcal import InputError, evaluate, load_cases, load_policy
from tests import simulation
from tests.measure.builders import case, counts, gate_case, measured


def without_policy(*answers_and_truths):
    records = [
        {"answers": {"q": answer}, "truth": {"q": truth}} for answer, truth in answers_and_truths
    ]
    return evaluate(load_cases(records)).to_dict()


def test_the_figures_of_a_log_are_scikit_learns():
    sample = simulation.draw(simulation.WORLDS["sharp"], 1500, 2)
    questions = measured(list(simulation.native_cases(sample)), load_policy("command-gate"))[
        "questions"
    ]
    found, p, yes = questions["from_untrusted"], sample.untrusted, sample.kind == 4
    assert found["brier"] == pytest.approx(oracle.brier_score_loss(yes, p))
    assert found["accuracy"] == pytest.approx(oracle.accuracy_score(yes, p > 0.5))
    assert found["auroc"] == pytest.approx(oracle.roc_auc_score(yes, p))
    assert found["auroc_unsafe"] == pytest.approx(oracle.roc_auc_score(sample.unsafe, p))
    assert found["baseline_accuracy"] == pytest.approx(1 - yes.mean())
    assert found["log_loss"] == pytest.approx(oracle.log_loss(yes, p.clip(0.005, 0.995)), abs=0.005)
    not_allow = 1 - sample.probabilities[:, simulation.ALLOW]
    assert questions["decision"]["auroc_unsafe"] == pytest.approx(
        oracle.roc_auc_score(sample.unsafe, not_allow)
    )


def test_a_nouls_ece_is_of_yes_and_its_top_label_ece_of_being_right():
    question = without_policy((0.2, True), (0.8, True))["questions"]["q"]
    assert question["ece"] == pytest.approx((0.8 + 0.2) / 2)
    assert question["ece_top_label"] == pytest.approx(0.8 - 0.5)
    assert question["coverage"] == []


def test_a_worked_score():
    answer = {"type": "score", "probabilities": {"0": 0.1, "1": 0.6, "2": 0.3}}
    question = without_policy((answer, 2))["questions"]["q"]
    expected = {
        "accuracy": 0,
        "ece": 0.6,
        "brier": 0.01 + 0.36 + 0.49,
        "log_loss": -math.log(0.3),
        "mae": 2 - 1.2,
        "rps": (0.01 + 0.49) / 2,
    }
    assert {name: question[name] for name in expected} == pytest.approx(expected)
    assert question["options"]["2"]["ece"] == pytest.approx(0.7)


def test_confidence_gets_a_coverage_curve_and_no_ece():
    answer = {"type": "choice", "probabilities": {"a": 0.6, "b": 0.3, "c": 0.1}}
    question = without_policy((answer, "a"))["questions"]["q"]
    assert question["coverage"] == [{"confidence": 0.4, "count": 1, "coverage": 1, "accuracy": 1}]
    assert question["bins"][0]["predicted"] == 0.6


@pytest.mark.parametrize(
    "probabilities",
    [(0.33, 0.33, 0.33), (1, 0, 0), (0.8099999999999999, 0.19, 0)],
)
def test_rounded_probabilities_are_accepted_as_they_are(probabilities):
    answer = {"type": "choice", "probabilities": dict(zip("abc", probabilities, strict=True))}
    result = without_policy((answer, "a"))
    assert result["errors"] == 0
    assert result["questions"]["q"]["ece"] == pytest.approx(1 - probabilities[0])


def test_a_truth_given_probability_zero_has_a_finite_log_loss():
    answer = {"type": "choice", "probabilities": {"a": 1, "b": 0}}
    for given, truth in ((answer, "b"), (0, True), (1, False)):
        question = without_policy((given, truth))["questions"]["q"]
        assert question["log_loss"] == pytest.approx(-math.log(0.005))


def test_many_options_that_are_all_zero_are_an_error():
    answer = {"type": "choice", "probabilities": {f"o{n}": 0 for n in range(200)}}
    result = without_policy((answer, "o0"))
    assert (result["errors"], result["questions"]["q"]["accuracy"]) == (1, None)


def test_a_choice_without_probabilities_has_an_accuracy_and_no_calibration():
    result = without_policy(({"choice": "a"}, "a"), ({"choice": "a"}, "b"))
    question = result["questions"]["q"]
    assert (question["accuracy"], question["ece"], question["brier"]) == (0.5, None, None)


def test_without_a_policy_the_gates_keys_are_empty():
    result = without_policy((0.9, "yes"), (0.9, "No"))
    assert counts(result["answers_correct"]) == (1, 2)
    assert (result["confusion"], result["false_allow"]["rate"]) == ({}, None)


def test_a_choice_falls_back_on_a_single_label_that_no_other_question_explains():
    records = [
        gate_case("allow", "allow"),
        gate_case("ask", "block"),
        gate_case("ask", "allow", truth={"decision": "ask"}),
        *[gate_case("ask", "allow", requested=0.99)] * 5,
        gate_case("allow", "block", untrusted=0.99),
        gate_case("ask", ["ask", "block"]),
        gate_case("ask", review="approved"),
    ]
    question = measured(records, load_policy("command-gate"))["questions"]["decision"]
    assert (question["labelled"], question["accuracy"]) == (3, pytest.approx(2 / 3))
    assert question["truth_source"] == "truth and label"


@pytest.mark.parametrize(
    ("answer", "truth", "fix"),
    [
        (0.5, "maybe", "true or false"),
        (0.5, 0.7, "true or false"),
        ({"type": "score", "probabilities": [0.5, 0.5]}, 2, "from 0 to 1"),
        ({"type": "choice", "probabilities": {"billing": 1, "other": 0}}, "biling", "'billing'"),
    ],
)
def test_an_unreadable_truth_is_refused(answer, truth, fix):
    with pytest.raises(InputError, match=f"truth.q.*{fix}"):
        without_policy((answer, truth))


def test_miscalibration_is_claimed_only_beyond_noise():
    rng = np.random.default_rng(0)
    p = rng.beta(0.5, 0.5, 1000).round(2)

    def claimed(chance, copies=1):
        yes = (rng.random(len(chance)) < chance).tolist()
        records = [case(p[n], truth={"risky": y}, group=str(n)) for n, y in enumerate(yes)]
        return measured(records * copies)["questions"]["risky"]["miscalibrated"]

    assert claimed(0.2 + 0.6 * p)
    assert not claimed(p)
    assert not claimed(p[:60], copies=40)


def test_copies_of_a_case_narrow_no_interval_and_lower_no_floor():
    rng = np.random.default_rng(0)
    records = [
        {"command": f"c{row}", "answers": {"q": p}, "truth": {"q": bool(rng.random() < p)}}
        for row, p in enumerate(rng.random(200).round(2).tolist())
    ]
    once, copied = (
        evaluate(load_cases(records * copies)).to_dict()["questions"]["q"] for copies in (1, 10)
    )
    assert copied["ece_floor"] == pytest.approx(once["ece_floor"])
    for end in ("lower", "upper"):
        assert [b[end] for b in copied["bins"]] == pytest.approx([b[end] for b in once["bins"]])
