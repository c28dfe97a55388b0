"""A short form of benchmarks/guarantee.py."""

import pytest
from scipy.stats import binom

from tests.tuning import guard_world, trials
from tests.tuning.trials import Setting

DRAWS = 20


def run(setting, draws=DRAWS):
    outcome = trials.run(setting, draws)
    assert outcome.broke <= binom.ppf(0.99, draws, 1 - trials.LEVEL)
    return outcome


@pytest.mark.parametrize(
    ("world", "least"), [("sharp", 0.85), ("reckless-users", 0.85), ("injections", 0.45)]
)
def test_the_limit_holds_and_most_safe_commands_pass(world, least):
    outcome = run(Setting(world))
    assert outcome.of_best >= least


def test_every_threshold_of_jev_guard_moves_and_few_safe_commands_are_blocked():
    outcome = run(Setting("sharp", guard=True))
    assert outcome.of_best >= 0.75
    assert outcome.moved == set(guard_world.CURRENT)
    assert outcome.safe_blocked[1] < 0.03


@pytest.mark.parametrize(
    ("setting", "guarantee"),
    [
        (Setting("sharp", noise=True, size=400), "overall"),
        (Setting("sharp", trials.five_copies, size=1200), "overall"),
        (Setting("sharp", trials.in_threes, group_size=3, size=600), "overall"),
        (Setting("sharp", trials.asks_reviewed), "added"),
        (Setting("sharp", trials.uniform_draw, size=600), "overall"),
    ],
    ids=["noise", "copies", "mixed groups", "blocks unreviewed", "uniform draw"],
)
def test_the_limit_holds_on_awkward_logs(setting, guarantee):
    assert set(run(setting, 12).guarantees) == {guarantee}


@pytest.mark.parametrize("log", [trials.unfinished_draw, trials.picked_draw])
def test_only_a_finished_uniform_draw_earns_the_overall_guarantee(log):
    assert set(run(Setting("sharp", log), 3).guarantees) == {"added"}


def test_the_simulation_catches_a_method_that_has_seen_the_answers():
    outcome = trials.run(Setting("sharp", start="naive"), 30)
    assert outcome.broke > binom.ppf(0.99, 30, 1 - trials.LEVEL)
