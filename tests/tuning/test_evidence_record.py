"""What `[evidence]` carries from one tuning to the next."""

import re
from pathlib import Path

import pytest

from jevcal import load_cases, load_policy, tune
from jevcal.policy.loading import parse_policy
from jevcal.policy.schema import Correction
from jevcal.recalibration.recalibrate import with_corrections
from tests import simulation

GATE = load_policy("command-gate")
OLD_RECORD = '\n[evidence]\nguarantee = "added"\nmax_false_allow = 0.05\n'


def log(seed, policy=GATE, labels="reviews", logged=True):
    """As `policy` would have written it."""
    sample = simulation.draw(simulation.WORLDS["sharp"], 800, seed)
    actions = simulation.decide(sample, **policy.threshold_values)
    records = []
    for case, action in zip(simulation.native_cases(sample), actions, strict=True):
        case |= {"id": f"{seed}-{case['id']}", "applied": simulation.ACTIONS[action]}
        if labels == "reviews":
            verdict = "approved" if case.pop("label") == "allow" else "denied"
            case["review"] = verdict if case["applied"] != "allow" else None
        records.append(case if logged else case | {"applied": None})
    return load_cases(records)


@pytest.fixture(scope="module")
def loosened():
    return tune(log(1), GATE, 0.05).policy


def test_a_later_tuning_gets_only_what_a_higher_limit_leaves(loosened):
    assert (loosened.evidence["guarantee"], loosened.evidence["spent"]) == ("added", 0.05)
    cases = log(2, loosened)
    again = tune(cases, loosened, 0.05)
    assert (again.guarantee, again.thresholds) == ("none", loosened.threshold_values)
    assert "already spent 5%" in again.reason
    assert again.policy.evidence["spent"] == 0.05

    higher = tune(cases, loosened, 0.08)
    fresh = tune(cases, parse_policy(loosened.text.partition("[evidence]")[0], None), 0.03)
    assert (higher.guarantee, higher.thresholds) == ("added", fresh.thresholds)
    assert higher.policy.evidence["spent"] == 0.08


def test_a_correction_ends_the_guarantee_and_keeps_what_was_spent(loosened):
    softer = Correction(method="temperature", temperature=2)
    corrected = with_corrections(loosened, {"decision": softer})
    assert corrected.evidence == {"guarantee": "none", "spent": 0.05}


def test_a_policy_of_the_first_release_has_spent_its_limit():
    assert tune(log(1), parse_policy(GATE.text + OLD_RECORD, None), 0.05).guarantee == "none"


@pytest.mark.parametrize(("logged", "spent"), [(True, 0), (False, 0.05)], ids=["log", "corpus"])
def test_only_a_sample_of_the_teams_own_log_starts_afresh(loosened, logged, spent):
    tuned = tune(log(3, loosened, "all", logged), loosened, 0.05)
    assert (tuned.guarantee, tuned.policy.evidence["spent"]) == ("overall", spent)


EDITS = {
    "the rules": lambda text: text.replace('then = "block"', 'then = "ask"', 1),
    "the model": lambda text: text.replace('model = "simulated"', 'model = "jev-9"', 1),
    "a threshold": lambda text: re.sub(r"(?m)^min_confidence = .*", "min_confidence = 0.011", text),
}


@pytest.mark.parametrize("edit", EDITS)
def test_whatever_quotes_the_record_says_that_the_policy_was_edited(cli, write_cases, edit):
    path = write_cases(simulation.log("sharp", 500))
    assert cli("tune", path, "-o", "tuned.toml").code == 0
    commands = (
        ["export", "thresholds", "--policy", "tuned.toml"],
        ["check", path, "-p", "tuned.toml", "--max-false-allow", "50%"],
    )
    Path("tuned.toml").write_text("# A comment is no edit.\n" + Path("tuned.toml").read_text())
    assert not any("no longer applies" in cli(*each).err for each in commands)
    Path("tuned.toml").write_text(EDITS[edit](Path("tuned.toml").read_text()))
    assert all(f"no longer applies: {edit} changed" in cli(*each).err for each in commands)


@pytest.mark.slow
def test_labels_that_tuned_other_rules_are_pointed_out():
    cases = log(1, labels="all")
    tuned = tune(cases, GATE).policy
    edited = parse_policy(EDITS["the rules"](tuned.text), None)

    def says_so(cases, policy):
        return any("tuned this policy before" in each for each in tune(cases, policy).warnings)

    more = load_cases([*cases.records(), *log(2, labels="all").records()])
    assert (says_so(cases, edited), says_so(more, edited)) == (True, True)
    assert (says_so(cases, tuned), says_so(log(2, labels="all"), edited)) == (False, False)


def test_labels_that_several_stored_wordings_share_are_pointed_out(cli, write_cases):
    for run, wording in (("a", "1"), ("b", "2")):
        asked = {"questions": {"extra": wording}}
        path = write_cases([case | {"asked": asked} for case in simulation.log("sharp", 300)])
        cli("import", path, "--name", "log", "--run", run)
        assert ("2 wordings" in cli("tune", f"log@{run}").err) == (run == "b")
