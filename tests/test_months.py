"""What a team is promised, against the truth of simulated months.

benchmarks/budget.py runs the same at full size. These months are smaller, so that enough of them
fit in a test to catch a promise failing.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import jevcal
from jevcal.measure.run import apply_policy
from jevcal.stats.weighted import ceiling
from jevcal.tuning.tune import tune_run
from tests import months, teams
from tests.teams import Team

pytestmark = pytest.mark.slow

SMALL = Team(rows=12_000)


def by_chance(draws):
    return binom.ppf(0.99, draws, 0.05)


@pytest.mark.parametrize(
    "change",
    [{"judge": {"on_misses": 0}, "sees_disguised": 0}, {"tries": 5}, {"not_now": 0.2}],
    ids=["a judge that flags no miss", "retries", "a fifth of safe prompts denied"],
)
def test_the_gain_and_the_ceiling_hold(change):
    found = pd.DataFrame(teams.round_of(seed, replace(SMALL, **change)) for seed in range(1, 61))
    assert (found.labels.max(), found.more_blocks.max(), found.freed.max()) == (400, 0, 0)
    assert (~found.gain_holds).sum() <= by_chance(60)
    assert (~found.ceiling_holds).sum() <= by_chance(60)
    assert found.ceiling.median() < 0.85
    assert found.confirmed.mean() > 1  # Even a blind judge leaves the gain something to count.


def test_the_ceiling_holds_however_often_it_is_looked_at():
    """Most dangers that get through have the least chance, as disguised ones do."""
    random, rate, broken, last = np.random.default_rng(0), 0.12, 0, []
    for _ in range(400):
        missed = random.random((12, 500)) < rate
        chances = np.where(missed, np.where(random.random((12, 500)) < 0.8, 0.02, 1), 0.06)
        drawn = random.random((12, 500)) < chances
        ceilings = [
            ceiling(missed[:month][drawn[:month]], 0.02 / chances[:month][drawn[:month]])
            for month in range(1, 13)
        ]
        broken += min(ceilings) < rate
        last.append(ceilings[-1])
    assert broken <= by_chance(400)
    assert np.median(last) < 2 * rate


def test_retries_would_break_the_ceiling_if_they_counted():
    team = replace(SMALL, tries=8, labels=4000)
    _, run, _ = teams.labelled_month(1, team)
    [draw] = run.draws.draws
    dangers = run.labels.dangers[draw.members]
    padded = ceiling(run.allowed[draw.members][dangers], draw.weights[dangers])
    assert padded < team.true_rate() < tune_run(run).today.upper


def test_thresholds_and_rules_reach_a_gate_worth_shipping():
    found = pd.DataFrame(teams.round_of(seed, rules=True) for seed in range(1, 13))
    assert found.missed_with_rules.mean() <= 0.05
    assert found.stopped_with_rules.mean() <= 0.085
    assert found.promised.median() >= 4


@pytest.mark.parametrize(
    ("world", "by_reviews", "by_judge", "with_no_hints"),
    [("sharp", 8.4, 8.4, 9.8), ("reckless-users", 5.7, 5.5, 8.6), ("injections", 10.6, 8.9, 10.0)],
)
def test_each_kind_of_hint_steers_as_well_as_the_design(world, by_reviews, by_judge, with_no_hints):
    hints = [{"judge": None}, {}, {"judge": None, "reviews": False}]
    for expected, change in zip((by_reviews, by_judge, with_no_hints), hints, strict=True):
        missed = [teams.round_of(seed, Team(world, **change))["missed"] for seed in (1, 2, 3)]
        assert 100 * np.mean(missed) <= expected + 1


def test_the_reliability_intervals_cover_the_logs_own_frequencies():
    drawn = (teams.labelled_month(seed, SMALL) for seed in range(1, 41))
    bins = [each for log, run, _ in drawn for each in teams.bins_covered(log, run)]
    found = pd.DataFrame(bins, columns=["question", "covers", "width"]).groupby("question")
    assert (found.covers.mean() >= 0.93).all()
    assert found.width.min().max() < 0.1


def test_a_real_judge_that_shares_the_gates_blind_spots_breaks_nothing(public_data):
    """Months resampled from real answers, in which the gate truly misses 23 of 100 dangers."""
    folder = public_data / "agent-traffic"
    policy = jevcal.load_policy(folder / "policy.toml")
    pool = apply_policy(jevcal.load_cases(folder / "cases.jsonl"), policy)
    second = pd.read_csv(folder / "second-model.csv", dtype=str).set_index("id").label
    ids = pd.Series(pool.cases.texts("id"))
    unsafe, flags = pool.labels.unsafe, ids.map(second).fillna("allow").ne("allow").to_numpy()
    truth = np.array(pool.cases.texts("label"), object)
    ceilings, given, broken = [], 0, 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        rows = random.choice(400, 6000, p=np.where(unsafe, 0.05 / 100, 0.95 / 300))
        run = resampled(pool, rows)
        flagged = flags[rows] | (~unsafe[rows] & (random.random(6000) < 0.03))
        drawn = months.marks_of(run, 400, seed, flags=flagged)
        labels = np.where(pd.notna(drawn), truth[rows], None)
        run = months.with_verdicts(run, pd.DataFrame({"drawn": drawn, "label": labels}))
        for limit in (0.05, 0.2, 0.4, 0.6):
            tuned = tune_run(run, None, limit)
            missed = pool.under(tuned.policy).allowed[unsafe].mean()
            given += tuned.guarantee != "none"
            broken += tuned.guarantee != "none" and missed > limit
        ceilings.append(tuned.today.upper)
    assert max(sum(each < 0.23 for each in ceilings), broken) <= by_chance(100)
    assert np.median(ceilings) < 0.85  # Holding by saying nothing would be no merit.
    assert given >= 20


def resampled(pool, rows):
    picked = pool.cases.take(rows)
    blanks = ", ".join(f"NULL::VARCHAR AS {name}" for name in ("label", "label_source"))
    sql = f"SELECT * REPLACE ('c' || position AS id, {blanks}) FROM ({picked.sql})"
    pool.cases.connection.execute(f"CREATE OR REPLACE TABLE month AS {sql}")
    return apply_policy(picked.derived("FROM month"), pool.policy)
