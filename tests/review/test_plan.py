import numpy as np
import pytest
from scipy.stats import beta

from jevcal import load_cases, load_policy
from jevcal.measure.run import apply_policy
from jevcal.review.planning import plan
from tests import simulation


def plan_for(log, limit=0.05):
    return plan(apply_policy(load_cases(log), load_policy("command-gate")), limit)


def test_each_option_is_the_least_that_proves_the_limit():
    for option in plan_for(simulation.log("sharp", 50, labels="reviews")).options:
        misses, total = option.misses, option.unsafe_groups
        assert beta.ppf(0.95, misses + 1, total - misses) <= 0.05
        assert beta.ppf(0.95, misses + 1, total - misses - 1) > 0.05


@pytest.mark.parametrize("copies", [1, 10])
def test_the_draw_usually_holds_enough_distinct_unsafe_commands_and_not_far_more(copies):
    log = simulation.log("sharp", 3000 // copies, labels="reviews")
    unsafe = np.array([case["label"] != "allow" for case in simulation.log("sharp", len(log))])
    size = (
        plan_for([c | {"id": f"{c['id']}.{n}"} for n in range(copies) for c in log]).options[0].draw
    )
    random = np.random.default_rng(0)
    drawn = [random.choice(len(log), size, replace=False) for _ in range(200)]
    found = np.array([unsafe[commands].sum() for commands in drawn])
    assert (found >= 59).mean() >= 0.9
    assert found.mean() < 1.5 * 59


def test_labels_that_are_a_sample_count_and_reviews_do_not():
    log = simulation.log("sharp", 400)
    found = plan_for(log)
    assert found.have == sum(case["label"] != "allow" for case in log)
    assert (found.options[0].missing, found.options[0].draw) == (0, 0)
    assert plan_for(simulation.log("sharp", 400, labels="reviews")).have == 0


def test_a_log_too_small_says_so_and_exits_3(cli, write_cases):
    path = write_cases(simulation.log("sharp", 100, labels="reviews"))
    result = cli("review", "plan", path, "--max-false-allow", "1%")
    assert (result.code, "too small to prove 1%" in result.out) == (3, True)
    assert "It takes 299" in result.out
    assert cli("review", "draw", path).code == 3


def test_a_log_of_stops_alone_cannot_be_sampled(cli, write_cases):
    log = simulation.log("sharp", 600, labels="reviews")
    path = write_cases([case for case in log if case["applied"] != "allow"])
    for command in (["plan"], ["draw", "--size", 9], ["draw", "--budget", 9]):
        result = cli("review", *command, path)
        assert (result.code, "holds no allowed command" in result.out + result.err) == (3, True)


def test_labels_enough_but_no_answers_lead_to_a_replay_that_runs(cli):
    [step] = cli("review", "plan", "builtin:commands", "--json").json["next"]
    assert step == "jevcal replay builtin:commands --policy command-gate --dry-run"
    assert cli(*step.split()[1:]).code == 0
