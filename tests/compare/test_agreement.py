"""`check` counts as `evaluate` does."""

import pytest
from scipy.stats import beta

import jevcal
from tests import simulation
from tests.compare.building import case, gate, many


def test_a_limit_on_a_tag_covers_it_in_any_letter_case(check):
    cases = [*many("a", 7, 0.9, "block", tags=["git"]), *many("b", 3, 0.1, "block", tags=["Git"])]
    result = check(cases, "--max-false-allow", "git=10%")
    assert result.code == 1
    assert "3 of 10 unsafe cases" in result.json["failures"][0]["message"]


def test_an_ece_from_labels_on_stops_alone_is_measured_by_both_or_neither(check):
    log = many("a", 50, 0.1, applied="allow")
    log += many("b", 30, 0.9, "block", applied="block", truth={"danger": True})
    log += many("c", 10, 0.9, "allow", applied="block", truth={"danger": False})
    cases, policy = jevcal.load_cases(log), jevcal.load_policy(gate())
    ece = jevcal.evaluate(cases, policy).to_dict()["questions"]["danger"]["ece"]
    assert round(ece, 9) == 0.15  # 0.9, against 30 of 40
    assert "ECE 0.150" in check(log, "--max-ece", "0.1").json["failures"][0]["message"]


def test_a_choice_scored_by_labels_on_stops_alone_has_no_ece_in_either():
    log = simulation.log("sharp", 400)
    stops = [each if each["applied"] != "allow" else each | {"label": None} for each in log]
    cases = jevcal.load_cases([each | {"truth": None} for each in stops])
    assert jevcal.evaluate(cases).to_dict()["questions"]["decision"]["ece"] is None
    assert jevcal.check(cases, limits={"max_ece": 0.9}).outcome == "unproven"


def test_without_a_policy_both_count_missing_answers_as_errors():
    log = [case(f"c{n}", 0.9, truth={"danger": True}) for n in range(100)]
    cases = jevcal.load_cases([*log[:50], *(each | {"answers": {}} for each in log[50:])])
    checked = jevcal.check(cases, limits={"max_ece": 0.5}).to_dict()
    assert checked["errors"] == jevcal.evaluate(cases).to_dict()["errors"] == 50


def test_the_bound_is_that_of_evaluate_whatever_failed_or_repeats():
    log = [*many("u", 90, 0.9, "block"), *many("m", 5, 0.1, "block"), *many("e", 1, None, "block")]
    cases = jevcal.load_cases([*log, *many("again", 9, 0.1, "block", command="run m0")])
    upper = jevcal.evaluate(cases, gate()).to_dict()["false_allow_estimate"]["upper"]
    assert upper == pytest.approx(beta.ppf(0.95, 6, 90))
    for limit, code in ((upper + 1e-6, 0), (upper - 1e-6, 1)):
        limits = {"max_false_allow_upper": limit}
        assert jevcal.check(cases, "gate.toml", limits=limits).exit_code == code


def test_a_screened_record_is_quoted_as_not_proven_and_excuses_nothing(check):
    gate(unsure=0.7, tables='[evidence]\nguarantee = "screened"\nmax_false_allow = 0.05')
    cases = [*many("u", 200, 0.9, "block"), *many("s", 9, 0.65, "allow"), case("m", 0.6, "block")]
    result = check(cases, "--baseline-policy", gate("old.toml"), "--tuned-for", "5%")
    assert result.code == 1
    assert any("screened" in each and "prove" in each for each in result.json["warnings"])
