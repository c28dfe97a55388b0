import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import jevcal
from jevcal.columns import Coded
from jevcal.measure.sample import fitted_rows, split_positions
from jevcal.policy.answers import read_answers
from jevcal.policy.evaluator import answers_for, decide, inputs_of
from jevcal.policy.loading import parse_policy
from jevcal.recalibration.fit import training_set
from jevcal.recalibration.recalibrate import _findings
from tests import simulation
from tests.loopback import server  # noqa: F401

NOULS = parse_policy(
    'otherwise = "allow"\n[questions]\na = { type = "noul" }\nb = { type = "noul" }\n', None
)
TICKETS = """
otherwise = "allow"
[questions]
topic.type = "choice"
topic.criteria = { billing = "", shipping = "", technical = "", general = "" }
flag = { type = "noul" }
level = { type = "score", levels = 4 }
"""


def draw(size, truly, seed=0):
    """Recorded probabilities, and outcomes whose real chance is `truly` of them."""
    rng = np.random.default_rng(seed)
    recorded = rng.integers(1, 100, size) / 100
    return recorded, rng.random(size) < truly(recorded)


def with_temperature(temperature):
    return lambda recorded: expit(logit(recorded) / temperature)


def records(recorded, happened, question="a"):
    pairs = enumerate(zip(recorded.tolist(), happened.tolist(), strict=True))
    return [
        {"group": f"{question}{i}", "answers": {question: p}, "truth": {question: y}}
        for i, (p, y) in pairs
    ]


def fit(cases, policy=NOULS, **options):
    return jevcal.recalibrate(jevcal.load_cases(cases), policy, **options)


@pytest.fixture(scope="module")
def log():
    return simulation.log("sharp", 2000)


@pytest.fixture(scope="module")
def corrected(log):
    return fit(log, jevcal.load_policy("command-gate"))


def test_the_temperatures_of_support_tickets(public_data, cli):
    Path("tickets.toml").write_text(TICKETS)
    source = public_data / "support-tickets" / "cases.jsonl"
    flags = ["--policy", "tickets.toml", "--method", "temperature", "--bins", 15, "--json"]
    questions = cli("recalibrate", source, *flags, "-o", "new.toml").json["questions"]
    written = jevcal.load_policy("new.toml").corrections
    temperatures = {name: round(each.temperature, 2) for name, each in written.items()}
    assert temperatures == {"topic": 1.29, "flag": 0.66, "level": 1.92}
    before = {name: round(each["before"]["ece"], 4) for name, each in questions.items()}
    assert before == {"topic": 0.0820, "flag": 0.0967, "level": 0.3254}


def test_answers_with_no_gate_are_corrected_into_a_policy_of_their_questions(cli, write_cases):
    source = write_cases(each | {"label": "spam"} for each in records(*draw(600, lambda p: p**3)))
    result = cli("recalibrate", source, "-o", "new.toml", "--json")
    assert (result.code, result.json["corrected"], result.json["changed"]) == (0, ["a"], 0)
    written = jevcal.load_policy("new.toml")
    assert (list(written.corrections), written.may_allow_otherwise) == (["a"], False)


@pytest.mark.parametrize(
    ("truly", "method"),
    [
        (with_temperature(2.5), "temperature"),
        (lambda p: expit(logit(p) - 1.5), "sigmoid"),
        (lambda p: np.where(p > 0.7, 0.9, 0.1), "isotonic"),
    ],
)
def test_auto_picks_the_simplest_method_that_fits(truly, method):
    result = fit(records(*draw(3000, truly)))
    assert result.policy.corrections["a"].method == method
    grid = np.array([0.1, 0.4, 0.6, 0.9])
    found = answers_for(result.policy, "a", Coded.of(grid.tolist())).number("noul")
    assert found == pytest.approx(truly(grid), abs=0.05)


def test_sigmoid_and_isotonic_agree_with_scikit_learn():
    recorded, happened = draw(3000, lambda p: 0.05 + 0.6 * p)
    tried = {t.method: t.correction for t in fit(records(recorded, happened)).questions["a"].trials}
    line = LogisticRegression(C=1e9).fit(logit(recorded)[:, None], happened)
    expected = (line.coef_[0, 0], line.intercept_[0])
    assert (tried["sigmoid"].slope, tried["sigmoid"].intercept) == pytest.approx(expected, abs=0.01)
    curve = IsotonicRegression().fit(recorded, happened).predict(recorded)
    ours = np.interp(recorded, *np.array(tried["isotonic"].points).T)
    assert ours == pytest.approx(curve, abs=5e-4)


def test_a_shared_temperature_is_that_of_the_pooled_answers():
    a, b = draw(1500, with_temperature(2)), draw(1500, with_temperature(4), seed=1)
    shared = fit(records(*a) + records(*b, "b"), method="shared-temperature").policy.corrections
    pooled = fit(records(*map(np.concatenate, zip(a, b, strict=True))), method="temperature")
    assert 2 < shared["a"].temperature == shared["b"].temperature < 4
    assert shared["a"].temperature == pytest.approx(pooled.policy.corrections["a"].temperature)


def test_calibrated_answers_are_rarely_corrected():
    corrected = 0
    for seed in range(40):
        recorded, happened = draw(200, lambda p: p, seed)
        answers = read_answers(NOULS.questions["a"], Coded.of(recorded.tolist()))
        samples = {"a": training_set(answers, happened.astype(int), np.arange(200))}
        findings = _findings(NOULS, samples, ["temperature", "sigmoid", "isotonic"], 10)
        corrected += findings["a"].chosen is not None
    assert corrected <= 2


def test_repeats_and_order_change_nothing():
    # Folds that split a group would let isotonic learn each answer by heart, and seem to help.
    cases = records(*draw(80, lambda p: p))
    once, repeated = fit(cases).questions["a"], fit(cases[::-1] * 20).questions["a"]
    assert (repeated.groups, repeated.chosen) == (80, None)
    for ours, theirs in zip(once.trials, repeated.trials, strict=True):
        assert ours.after.brier == pytest.approx(theirs.after.brier, abs=1e-6)


def test_figures_after_a_correction_are_out_of_fold():
    recorded, happened = draw(300, lambda p: 0.2 + 0.6 * p)
    cases = records(recorded, happened)
    folds = PredefinedSplit(split_positions(jevcal.load_cases(cases)).argsort().argsort() % 5)
    curve = IsotonicRegression(out_of_bounds="clip")
    unseen = cross_val_predict(curve, recorded, happened.astype(float), cv=folds)
    seen = curve.fit(recorded, happened).predict(recorded)
    (trial,) = fit(cases, method="isotonic").questions["a"].trials
    assert trial.after.brier == pytest.approx(brier_score_loss(happened, unseen), abs=3e-4)
    assert trial.after.brier > brier_score_loss(happened, seen) + 0.005


def test_perfectly_separated_answers_keep_their_order():
    result = fit(records(*draw(400, lambda p: p > 0.5)), method="temperature")
    found = answers_for(result.policy, "a", Coded.of([0.2, 0.3, 0.4, 0.6, 0.8])).number("noul")
    assert (np.diff(found, prepend=0, append=1) > 0).all()


def test_the_split_is_fixed_for_good():
    # The last eight bytes of MD5("abc"), from RFC 1321, read from the end.
    (place,) = split_positions(jevcal.load_cases([{"group": "abc"}]))
    assert place == pytest.approx(0x727FE1287D3F96D6 / 2**64, abs=1e-12)


def test_the_split_follows_the_group_into_any_other_file(log, corrected, write_cases):
    rows = fitted_rows(jevcal.load_cases(log), corrected.policy)
    assert 0.45 < rows.mean() < 0.55
    later = write_cases({"command": case["command"]} for case in log[::-3])
    assert (fitted_rows(jevcal.load_cases(later), corrected.policy) == rows[::-3]).all()
    assert not fitted_rows(jevcal.load_cases(log), jevcal.load_policy("command-gate")).any()


def relabelled(log, rows):
    changed = copy.deepcopy(log)
    for row in np.flatnonzero(rows):
        truth = {name: not value for name, value in log[row]["truth"].items()}
        changed[row] |= {"label": "block", "truth": truth}
    return changed


def test_labels_kept_for_tuning_never_reach_a_correction(log, corrected):
    kept = ~fitted_rows(jevcal.load_cases(log), corrected.policy)
    again = fit(relabelled(log, kept), jevcal.load_policy("command-gate"))
    assert again.policy.corrections == corrected.policy.corrections != {}


@pytest.mark.slow
def test_labels_that_fitted_a_correction_never_reach_a_guarantee(log, corrected):
    fitted = fitted_rows(jevcal.load_cases(log), corrected.policy)
    honest, spoiled = (
        jevcal.tune(jevcal.load_cases(cases), corrected.policy, 0.05).to_dict()
        for cases in (log, relabelled(log, fitted))
    )
    assert honest["guarantee"] == spoiled["guarantee"] == "overall"
    assert honest["thresholds"] == spoiled["thresholds"]


def test_fitting_on_everything_leaves_no_guarantee(log):
    result = fit(log, jevcal.load_policy("command-gate"), fit_share=1)
    assert "no case is left" in result.warnings[-1]
    assert jevcal.tune(jevcal.load_cases(log), result.policy, 0.05).to_dict()["guarantee"] == "none"


def test_a_correction_applies_alike_to_a_log_and_to_one_case(log, corrected):
    cases, policy = jevcal.load_cases(log), corrected.policy
    together = decide(policy, cases.inputs(policy))
    alone = [decide(policy, inputs_of(policy, [case])).actions[0] for case in log[:300]]
    assert alone == [together.actions[row] for row in range(300)]
    changed = [row for row, case in enumerate(log) if together.actions[row] != case["applied"]]
    assert corrected.changed == len(changed) > 0
    assert corrected.newly_allowed == together.allowed[changed].sum()
    assert jevcal.evaluate(cases, policy).to_dict()["actions"] == together.actions.counts()


def test_the_live_gate_corrects_what_it_reads_and_logs_what_it_got(log, corrected, server):  # noqa: F811
    policy = corrected.policy
    actions = decide(policy, jevcal.load_cases(log).inputs(policy)).actions
    row = next(row for row, case in enumerate(log) if actions[row] != case["applied"])
    server.answers = log[row]["answers"]
    with jevcal.Gate(policy, log="live.jsonl") as gate:
        assert gate.decide("make").action == actions[row]
    (logged,) = jevcal.load_cases("live.jsonl").records()
    assert logged["answers"] == log[row]["answers"]


def test_check_sees_what_dropping_a_correction_lets_through(log, corrected):
    cases, policy = jevcal.load_cases(log), corrected.policy
    stopped = (log[row] for row in np.flatnonzero(~decide(policy, cases.inputs(policy)).allowed))
    freed = {case["id"] for case in stopped if case["applied"] == "allow" != case["label"]}
    result = jevcal.check(cases, jevcal.load_policy("command-gate"), baseline_policy=policy)
    assert {case["id"] for case in result.to_dict()["new_false_allows"]} == freed != set()


@pytest.mark.slow
def test_the_figures_are_those_of_evaluate_and_hold_on_fresh_cases(log, corrected):
    cases = jevcal.load_cases(log)
    fitted = cases.take(fitted_rows(cases, corrected.policy))
    raw = jevcal.evaluate(fitted, jevcal.load_policy("command-gate")).to_dict()["questions"]
    for name, finding in corrected.to_dict()["questions"].items():
        assert finding["before"] == pytest.approx(
            {key: raw[name][key] for key in finding["before"]}
        )
    fresh = jevcal.load_cases(simulation.log("sharp", 2000, seed=2))
    after = jevcal.evaluate(fresh, corrected.policy).to_dict()["questions"]
    assert after["user_requested"]["ece"] < 0.04 < 0.2 < raw["user_requested"]["ece"]


def test_a_second_run_fits_the_recorded_answers_again(log, corrected):
    again = fit(log, corrected.policy).policy.corrections
    assert again["user_requested"] == corrected.policy.corrections["user_requested"]


def test_labels_stand_in_for_the_same_cases_as_in_evaluate(log, corrected):
    # A threshold tuned on corrected answers would block other cases if it read recorded ones.
    cases, tuned = jevcal.load_cases(log), corrected.policy.with_thresholds({"untrusted": 0.02})
    evaluated = jevcal.evaluate(cases.take(fitted_rows(cases, tuned)), tuned).to_dict()
    groups = jevcal.recalibrate(cases, tuned).questions["decision"].groups
    assert groups == evaluated["questions"]["decision"]["labelled"]


def test_a_correction_that_no_longer_helps_is_dropped():
    old = fit(records(*draw(1000, with_temperature(3)))).policy
    result = fit(records(*draw(1000, lambda p: p)), old)
    assert (list(old.corrections), result.policy.corrections) == (["a"], {})
    assert "Dropped the earlier correction of a" in result.warnings[-1]


def test_the_command_shows_before_and_after_and_what_to_run(cli, log, write_cases):
    result = cli("recalibrate", write_cases(log), "--policy", "command-gate", "-o", "new.toml")
    assert result.out.startswith("Corrected ")
    assert "<- chosen" in result.out
    assert "jevcal tune " in result.out
    assert Path("new.toml").read_text().startswith(jevcal.load_policy("command-gate").text)


def test_truths_that_a_budget_chose_fit_no_correction(cli, write_cases):
    log = simulation.log("sharp", 1500, labels="reviews")
    write_cases({key: each[key] for key in each.keys() - {"truth"}} for each in log)
    assert cli("review", "draw", "cases.jsonl", "--budget", 200, "--seed", 1).code == 0
    assert cli("review", "sheet", "cases", "-o", "sheet.csv").code == 0
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet["label"], sheet["truth.user_requested"] = "allow", ["yes", "no"] * (len(sheet) // 2)
    sheet.to_csv("sheet.csv", index=False)
    assert cli("review", "read", "cases", "sheet.csv").code == 0
    result = cli("recalibrate", "cases")
    assert (result.code, "--size" in result.err) == (3, True)


def test_the_command_leaves_a_calibrated_policy_as_it_is(cli, write_cases):
    Path("old.toml").write_text(NOULS.text)
    source = write_cases(records(*draw(500, lambda p: p)))
    result = cli("recalibrate", source, "--policy", "old.toml", "-o", "new.toml")
    assert (result.code, Path("new.toml").read_text()) == (0, NOULS.text)
    assert "declined" in result.out


@pytest.mark.parametrize(
    ("rows", "labels", "flags", "code", "cause"),
    [
        (200, "reviews", [], 3, "a review does not give it"),
        (20, "all", [], 3, "needs a truth in 30 groups"),
        (20, "all", ["--method", "isotnic"], 2, "Did you mean 'isotonic'?"),
        (20, "all", ["--fit-share", "50"], 2, "at most 1"),
        (20, "all", ["--fit-share", "half"], 2, "at most 1"),
        (20, "all", ["--bins", "0"], 2, "--bins"),
        (20, "all", ["-o", "cases.jsonl"], 2, "also an input"),
    ],
)
def test_refusals_write_nothing(cli, write_cases, rows, labels, flags, code, cause):
    source = write_cases(simulation.log("sharp", rows, labels=labels))
    result = cli("recalibrate", source, "-o", "new.toml", *flags)
    assert (result.code, result.out) == (code, "")
    assert cause in result.err
    assert not Path("new.toml").exists()
