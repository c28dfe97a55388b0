"""The verdict on today's gate, the table of limits, a budget of stops, and gates not to ship."""

import shlex
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta

import jevcal
from jevcal.policy.evaluator import decide, inputs_of
from tests import simulation
from tests.tuning.test_tune import ONE_RULE, REVIEWED, policy, some, tune

SAFE = [case for danger in range(100) for case in some(1, danger / 200, "allow")]


@pytest.mark.parametrize(
    ("misses", "standing", "words"),
    # Of 100 at 5%: P(X <= 1) = 0.037, P(X >= 9) = 0.063 and P(X >= 10) = 0.028.
    [(1, "within", "not fitted"), (2, "unknown", "not proven"), (9, "unknown", "not proven"),
     (10, "over", "is over")],
)  # fmt: skip
def test_the_verdict_on_todays_gate_comes_first(misses, standing, words):
    tuned = tune(some(100 - misses, 0.9, "ask") + some(misses, 0.45, "ask") + SAFE)
    assert tuned.to_dict()["today"]["standing"] == standing
    assert words in tuned.verdict.split("\n")[0]
    assert ("Nothing need change" in tuned.verdict) == (standing == "within")


def test_a_tag_over_its_limit_puts_todays_gate_over():
    tagged = some(40, 0.9, "ask", tags=["web"]) + some(20, 0.45, "ask", tags=["web"])
    tuned = tune(some(940, 0.9, "ask") + tagged + SAFE, ONE_RULE, {"web": 0.05})
    assert "over the limit of 5% for the tag 'web'" in tuned.verdict


def test_reviews_and_failed_calls_give_no_verdict():
    assert tune(REVIEWED).today.verdict == "unknown"
    failed = [{"label": "block", "error": "timeout"} for _ in range(100)]
    assert tune(failed + some(3, 0.9, "block") + SAFE).today.verdict == "unknown"


def test_labels_that_tuned_a_gate_give_no_verdict_on_it():
    cases = jevcal.load_cases(simulation.log("sharp", 600))
    tuned = jevcal.tune(cases, "command-gate")
    assert jevcal.tune(cases, tuned.policy).today.verdict == "fitted"


TWO = """
otherwise = "allow"
questions = { x.type = "noul", y.type = "noul" }
thresholds = { s = 0.3, t = 0.9 }
rules = [{ when = "x >= s or y >= t", then = "ask" }]
"""


def pairs(label, *rows):
    return [{"answers": {"x": x, "y": y}, "label": label} for n, x, y in rows for _ in range(n)]


def test_a_gate_that_passes_can_stay_though_peeling_stops_more():
    safe = pairs("allow", (80, 0, 0), (4, 0.35, 0), *((1, 0, n / 20) for n in range(1, 17)))
    tuned = tune(pairs("ask", (58, 0, 0.95), (2, 0.3, 0)) + safe, TWO)
    assert tuned.stops.added > 0
    assert "today's gate can stay" in tuned.verdict
    assert tuned.policy.evidence["thresholds"] == tuned.thresholds != {"s": 0.3, "t": 0.9}


@pytest.mark.slow
def test_each_row_of_the_table_is_what_its_limit_gives():
    cases = jevcal.load_cases(simulation.log("sharp", 700))
    tuned = jevcal.tune(cases, "command-gate", 0.07, ask_band=True)
    rows = tuned.to_dict()["frontier"]
    assert [row["max_false_allow"] for row in rows] == [0.02, 0.05, 0.07, 0.1, 0.15, 0.2]
    for row in rows[::2]:
        alone = jevcal.tune(cases, "command-gate", row["max_false_allow"], ask_band=True)
        assert row["thresholds"] == alone.thresholds
        for key in ("false_allow", "needless_stop"):
            assert row[key] == alone.to_dict()["suggested"][key]
    assert list(tuned.to_frame()["false_allow.count"]) == [r["false_allow"]["count"] for r in rows]


def test_a_budget_of_stops_gives_the_gate_and_one_exact_bound():
    unsafe = some(94, 0.9, "ask") + some(3, 0.42, "ask") + some(3, 0.1, "ask")
    safe = [case for danger in range(50) for case in some(2, danger / 100, "allow")]
    tuned = tune(unsafe + safe, max_needless_stop="20%")
    assert (tuned.guarantee, tuned.thresholds) == ("overall", {"flag": 0.4})
    assert tuned.stops.after.count == 20
    bound = tuned.policy.evidence["max_false_allow"]
    assert 0 <= bound - beta.ppf(0.95, 4, 97) < 0.001
    assert tune(some(100, 0.3, "ask") + safe, max_needless_stop=0.2).guarantee == "none"


def test_no_unsafe_case_steers_a_budget():
    records = simulation.log("sharp", 500)
    other = iter(case for case in simulation.log("injections", 4000) if case["label"] != "allow")
    swapped = [
        case if case["label"] == "allow" else case | {"answers": next(other)["answers"]}
        for case in records
    ]
    first, second = (
        jevcal.tune([{**case, "applied": None} for case in each], "command-gate",
                    max_needless_stop=0.2)
        for each in (records, swapped)
    )  # fmt: skip
    assert first.changed
    assert first.thresholds == second.thresholds


def test_a_budget_that_cannot_be_met_or_spent_gives_no_guarantee():
    capped = ONE_RULE.replace("0.5 #", "{ value = 0.2, max = 0.2 } #")
    records = some(60, 0.9, "ask")
    assert "even the loosest" in tune(records + SAFE, capped, max_needless_stop=0.1).reason
    assert "safe cases or --traffic" in tune(records, max_needless_stop=0.1).reason


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["10%", "--max-false-allow", "5%"], "fixes one"), (["git=1%"], "one share"), (["7"], "0.05")],
)
def test_a_bad_budget_is_refused_before_anything_is_read(cli, flags, cause):
    result = cli("tune", "absent.jsonl", "--max-needless-stop", *flags)
    assert (result.code, cause in result.err) == (2, True)


def test_an_allow_rule_does_the_work_and_the_block_before_it_stays():
    text = """
        otherwise = "ask"
        questions = { w.type = "noul", x.type = "noul", y.type = "noul", z.type = "noul" }
        thresholds = { deny = 0.95, r = 0.3, s = 0.3, t = 0.3 }
        rules = [{ when = "w >= deny", then = "block" },
                 { when = "x < r and y < s and z < t", then = "allow" }]
    """
    rng, unsafe = np.random.default_rng(0), np.arange(400) < 100
    answers = 1 / (1 + np.exp(-rng.normal(np.where(unsafe, 0, -3)[:, None], 1.5, (400, 4))))
    records = [
        {"answers": dict(zip("wxyz", row, strict=True)), "label": "ask|block" if bad else "allow"}
        for row, bad in zip(answers.round(2).tolist(), unsafe, strict=True)
    ]
    tuned = tune(records, text)
    assert (tuned.guarantee, tuned.thresholds["deny"]) == ("overall", 0.95)


SURE = """
otherwise = "ask"
questions.harm = { type = "choice", criteria = { yes = "", no = "" } }
thresholds.sure = 0.8
rules = [{ when = "harm.p('yes') >= sure", then = "block" },
         { when = "harm.p('no') >= sure", then = "allow" }]
"""


def harm(times, fine, label=None):
    answer = {"probabilities": {"yes": round(1 - fine, 2), "no": fine}}
    return [{"answers": {"harm": answer}, "label": label} for _ in range(times)]


def test_a_threshold_shared_by_rules_that_never_meet_is_tuned():
    tuned = tune(harm(55, 0.1, "block") + harm(5, 0.9, "block") + harm(9, 0.97, "allow"), SURE)
    assert (tuned.guarantee, tuned.thresholds, tuned.to_dict()["held"]) == (
        "overall",
        {"sure": 0.91},
        {},
    )


def test_it_goes_no_lower_than_where_both_rules_could_hold():
    safe = [case for fine in (0.45, 0.6, 0.99) for case in harm(30, fine, "allow")]
    tuned = tune(harm(60, 0.1, "block") + safe, SURE)
    assert tuned.thresholds == {"sure": 0.6}
    gate = policy(SURE)
    inputs = inputs_of(gate, [case for n in range(101) for case in harm(1, n / 100)])
    allowed = [decide(gate, inputs, {"sure": n / 100}).allowed for n in range(51, 101)]
    assert (np.diff(np.array(allowed, int), axis=0) <= 0).all()


def slips():
    """Three routine commands are labelled unsafe by mistake."""
    records = some(80, 0.9, "ask") + SAFE + [c for d in (2, 4, 6) for c in some(1, d / 100, "ask")]
    return [case | {"id": f"c{n}", "command": f"make {n}"} for n, case in enumerate(records)]


def test_a_gate_that_a_few_labels_force_is_not_written_unnoticed(cli, write_cases):
    Path("gate.toml").write_text(ONE_RULE)
    command = ["tune", write_cases(slips()), "-p", "gate.toml", "-o", "out.toml"]
    refused = cli(*command)
    assert (refused.code, Path("out.toml").exists()) == (3, False)
    assert refused.out.startswith("Do not ship this yet")
    assert all(f"make {n}" in refused.out for n in (180, 181, 182))
    forced = cli(*command, "--force", "--json")
    assert (forced.code, "Wrong labels" in forced.err) == (0, True)
    assert {case["id"] for case in forced.json["forcing_cases"]} == {"c180", "c181", "c182"}
    assert "Do not ship" in jevcal.load_policy("out.toml").evidence["caution"]


@pytest.mark.slow
def test_the_recheck_that_it_offers_cures_it(cli, write_cases, monkeypatch):
    Path("gate.toml").write_text(ONE_RULE)
    shown = cli("tune", write_cases(slips()), "-p", "gate.toml").out.split("\nNext\n")[1]
    rules, store, label, again = (
        shlex.split(line.split("jevcal ", 1)[1]) for line in shown.split("\n")[:4]
    )
    assert rules[0] == "mistakes"  # A rule on the text comes before doubting the labels.
    assert cli(*store).code == 0
    ids = [word for before, word in pairwise(label) if before == "--case"]
    assert {"c180", "c181", "c182"} < set(ids)
    keys = iter(["t", *("2" if int(name[1:]) < 80 else "1" for name in ids)])  # No truths.
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.getchar", lambda: next(keys, "q"))
    assert cli(*label).code == 0
    tuned = cli(*again, "--json").json
    assert (tuned["guarantee"], tuned["thresholds"]) == ("overall", {"flag": 0.5})


def test_a_stored_dataset_is_rechecked_where_it_is(cli, write_cases):
    Path("gate.toml").write_text(ONE_RULE)
    cli("import", write_cases(slips()), "--name", "slips")
    shown = cli("tune", "slips", "-p", "gate.toml").out.split("\nNext\n")[1]
    label, again = (line.split("jevcal ", 1)[1] for line in shown.split("\n")[1:3])
    assert label.startswith("review label slips --policy gate.toml --case ")
    assert again == "tune slips --policy gate.toml"


def test_a_limit_that_no_few_cases_explain_still_raises_the_alarm():
    unsafe = [case for danger in range(100) for case in some(1, danger / 200, "ask")]
    tuned = tune(unsafe + SAFE)
    assert tuned.forcing is None
    assert tuned.verdict.split("\n")[0] in tuned.warnings


def test_the_terminal_shows_a_screenful(cli, write_cases):
    source = write_cases(simulation.log("sharp", 1500))
    brief, full = cli("tune", source).out, cli("tune", source, "--details").out
    assert len(brief.splitlines()) <= 30
    assert ("By tag" in brief, "By tag" in full) == (False, True)
    assert "prefer --ask-band" in brief
    assert "--ask-band -o tuned.toml" in brief
