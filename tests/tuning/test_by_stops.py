"""Tuning a log by its stops: the table, the gain, and limits after a draw."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import chi2

import jevcal
from jevcal.cases.table import write_cases
from tests import months
from tests.review.test_budget import WORLD
from tests.tuning.test_tune import ONE_RULE, some, tune


@pytest.fixture(scope="module")
def log():
    return months.month(1, 8000, world=WORLD).reviewed()


@pytest.fixture(scope="module")
def drawn(log):
    return log.after_draw(300, 1, flags=months.judge_flags(log, 1))[0]


def test_one_table_has_looser_and_tighter_gates_and_its_stops_pick_each(drawn):
    cases = drawn.cases()
    rows = jevcal.tune(cases, "command-gate").to_dict()["frontier"]
    stops = [row["traffic"]["count"] for row in rows]
    assert stops == sorted(set(stops))
    for row in rows:
        looser = row["traffic"]["count"] < drawn.stopped.sum()
        assert row["guarantee"] == ("added" if looser else "gain")
        assert row["traffic"]["rate"] <= row["max_needless_stop"]
        picked = jevcal.tune(cases, "command-gate", max_needless_stop=row["max_needless_stop"])
        assert (picked.guarantee, picked.thresholds) == (row["guarantee"], row["thresholds"])
    assert {row["guarantee"] for row in rows} == {"added", "gain"}


def test_no_label_has_a_part_in_choosing_a_tighter_gate(drawn):
    wrong = drawn.having(label=np.where(drawn.columns["drawn"].notna(), "allow", None))
    right, blind = (jevcal.tune(each.cases(), "command-gate") for each in (drawn, wrong))
    assert right.thresholds == blind.thresholds
    assert (right.gain.confirmed > 0, tuple(blind.gain)) == (True, (0, 0))


def test_a_tuned_gate_is_tightened_again_only_for_a_gain(log):
    tuned = jevcal.tune(log.cases(), "command-gate", max_needless_stop=0.4).policy
    run = log.run(tuned)
    cases = log.after_draw(100, 1, run=run)[0].cases()
    again = jevcal.tune(cases, tuned)
    assert (again.guarantee, again.thresholds) == ("gain", tuned.threshold_values)
    assert jevcal.tune(cases, tuned, max_needless_stop=0.5).changed


def test_a_reviewed_log_with_no_draw_and_no_flag_keeps_added(log):
    assert jevcal.tune(log.cases(), "command-gate").guarantee == "added"


def test_after_a_draw_a_limit_that_is_not_proven_is_no_other_promise(cli, drawn):
    write_cases(drawn.cases(), Path("log.jsonl"))
    refused = cli("tune", "log.jsonl", "--max-false-allow", "5%", "-o", "out.toml", "--json")
    assert (refused.code, refused.json["guarantee"], refused.json["gain"]) == (3, "none", None)
    assert not Path("out.toml").exists()
    assert "--max-needless-stop" in refused.json["reason"]
    lowest = refused.json["reason"].split("any gate here is ")[1].split()[0].rstrip(".")
    granted = cli("tune", "log.jsonl", "--max-false-allow", lowest, "--json")
    assert (granted.code, granted.json["guarantee"]) == (0, "overall")


def test_so_is_one_that_a_uniform_draw_is_too_small_for(log):
    cases = log.after_draw(100, 1, uniform=True)[0].cases()
    assert jevcal.tune(cases, "command-gate", 0.05).guarantee == "none"
    assert jevcal.tune(cases, "command-gate").guarantee == "gain"


TRAFFIC = [case for danger in range(50) for case in some(20, danger / 100)] + some(40, 0.9)


def numbered(records):
    return [case | {"command": f"run {n}"} for n, case in enumerate(records)]


@pytest.mark.parametrize("applied", [None, "allow"])
def test_it_works_on_transcripts_where_no_gate_wrote_the_log(cli, write_cases, applied):
    harmless = some(3, 0.01, review="denied")
    source = write_cases(case | {"applied": applied} for case in numbered(TRAFFIC + harmless))
    Path("gate.toml").write_text(ONE_RULE)
    tuned = cli("tune", source, "-p", "gate.toml", "--max-needless-stop", "10%", "--json").json
    assert (tuned["guarantee"], tuned["thresholds"]) == ("gain", {"flag": 0.47})
    assert tuned["gain"] == {"confirmed": 0, "at_least": 0}
    undecided = cli("tune", source, "-p", "gate.toml")
    assert undecided.code == 3
    assert "jevcal review draw" in undecided.out
    assert cli("review", "draw", source, "-p", "gate.toml", "--budget", 50).code == 0


def test_the_gain_counts_one_danger_a_session_and_none_that_still_gets_through():
    found = [case for n in range(12) for case in some(1, 0.49, "block", session=min(n, 8))]
    repeated = some(1, 0.49, "block", group="x") + some(1, 0.1, group="x")
    gain = tune(numbered(TRAFFIC + found + repeated), max_needless_stop=0.1).gain
    assert gain.confirmed == 9
    assert 0 <= chi2.ppf(0.05, 18) / 2 - gain.at_least < 0.1


def test_a_threshold_whose_tightening_would_block_is_left_alone():
    text = ONE_RULE.replace('"allow"', '"block"').replace(">=", "<").replace('"ask"', '"allow"')
    tuned = tune(numbered(TRAFFIC), text, max_needless_stop=0.2)
    assert (tuned.guarantee, tuned.changed) == ("none", False)


def test_a_looser_gate_needs_reviews():
    tuned = tune(numbered(TRAFFIC), max_needless_stop=0.01)
    assert (tuned.guarantee, tuned.changed) == ("none", False)
