"""A short form of benchmarks/guarantee.py."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import binom

from tests.tuning import guard_world, pools, trials
from tests.tuning.trials import Setting

pytestmark = pytest.mark.slow

DRAWS = 200
MOST_BREACHES = binom.ppf(0.99, DRAWS, 1 - pools.LEVEL)


def keeps_the_promise(pool, method, size):
    return pools.trial(pool, method, size, range(DRAWS))[0] <= MOST_BREACHES


@pytest.mark.parametrize(
    "pool",
    [lambda: pools.simulated("sharp"), lambda: pools.signals((5, 4, 3, 0), decimals=3)],
    ids=["sharp", "fine steps"],
)
def test_the_limit_holds(pool):
    assert keeps_the_promise(pool(), pools.peeling, 1000)


def test_the_limit_holds_from_thresholds_that_were_fitted_to_the_labels():
    pool = pools.signals((5, 5, 4, 4, 3, 3))
    assert not keeps_the_promise(pool, pools.fitted_to_tenths, 400)
    assert keeps_the_promise(pool, pools.peeling_from_fitted, 400)


def test_traffic_unlike_the_corpus_is_stopped_less_and_the_limit_holds():
    corpus, traffic = pools.unlike_traffic()
    _, without = pools.trial(corpus, pools.peeling, 600, range(30), cost=traffic)
    method = partial(pools.peeling, traffic=traffic)
    broke, stops = pools.trial(corpus, method, 600, range(DRAWS), cost=traffic)
    assert broke <= MOST_BREACHES
    assert stops < 0.8 * without


def test_the_bound_for_a_budget_of_stops_holds():
    broke, stops = pools.budget_trial(pools.simulated("sharp"), 0.15, 600, range(DRAWS))
    assert broke <= MOST_BREACHES
    assert 0.13 < stops < 0.165


def test_real_answers_are_stopped_about_as_rarely_as_by_the_baseline(public_data):
    folder = public_data / "agent-traffic"
    pool = pools.recorded(folder / "cases.jsonl", folder / "per-question.toml")
    for limit in (0.05, 0.1):
        ours, baseline = (
            pools.trial(pool, method, 400, range(30), limit)[1]
            for method in (pools.peeling, pools.equal_tails)
        )
        assert ours < 1.15 * baseline


def test_a_method_that_breaks_the_limit_15_percent_of_the_time_is_caught():
    assert binom.cdf(MOST_BREACHES, DRAWS, 0.15) < 0.01
    # With evenly spread answers, letting 2 of 93 through breaks 5% just that often.
    assert binom.cdf(2, 93, pools.LIMIT) == pytest.approx(0.15, abs=0.005)
    even = pools.nouls(np.arange(1000)[:, None] / 1000, np.ones(1000, bool))

    def letting_through(misses):
        return lambda pool, rows, _: {"max_q0": np.sort(rows)[misses] / 1000}

    assert not keeps_the_promise(even, letting_through(2), 93)
    assert keeps_the_promise(even, letting_through(1), 93)


def run(setting, draws=20):
    """Whole logs. So few draws catch only gross faults, such as counting copies as evidence."""
    outcome = trials.trial(setting, draws)
    assert outcome.broke <= binom.ppf(0.99, draws, 1 - trials.LEVEL)
    return outcome


@pytest.mark.parametrize(
    ("world", "least"), [("sharp", 0.85), ("reckless-users", 0.85), ("injections", 0.45)]
)
def test_the_limit_holds_and_most_safe_commands_pass(world, least):
    outcome = run(Setting(world))
    assert outcome.of_best >= least


def test_jev_guard_keeps_its_deny_score_and_blocks_few_safe_commands():
    outcome = run(Setting("sharp", guard=True))
    assert outcome.of_best >= 0.75
    # `ask_score` reads the same answer, so it can do the job of `deny_score` by asking.
    assert outcome.moved == set(guard_world.CURRENT) - {"deny_score"}
    assert outcome.safe_blocked[1] < 0.03


@pytest.mark.parametrize(
    ("setting", "guarantee"),
    [
        (Setting("sharp", noise=True, size=400), "overall"),
        (Setting("sharp", trials.five_copies, size=1200), "overall"),
        (Setting("sharp", trials.in_threes, group_size=3, size=600), "overall"),
        (Setting("sharp", trials.asks_reviewed), "added"),
        (Setting("sharp", trials.uniform_draw, size=600), "overall"),
        (Setting("sharp", overlap=True, size=600), "overall"),
    ],
    ids=["noise", "copies", "mixed groups", "blocks unreviewed", "uniform draw", "overlap"],
)
def test_the_limit_holds_on_awkward_logs(setting, guarantee):
    assert set(run(setting, 12).guarantees) == {guarantee}


@pytest.mark.parametrize(
    ("log", "guarantee"), [(trials.unfinished_draw, "none"), (trials.picked_draw, "added")]
)
def test_only_a_finished_draw_earns_the_overall_guarantee(log, guarantee):
    assert set(run(Setting("sharp", log), 3).guarantees) == {guarantee}


def test_the_simulation_catches_a_method_that_has_seen_the_answers():
    outcome = trials.trial(Setting("sharp", start="naive"), 30)
    assert outcome.broke > binom.ppf(0.99, 30, 1 - trials.LEVEL)
