from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.drift import COMMANDS, DRIFTING, QUIET, alarm_rates, log_of, popular
from jevcal.compare.drift import find_drift
from tests import simulation
from tests.compare.building import gate, many

DRAWS = 100


def named(setting):
    return f"{setting.name} {setting.sizes}"


@pytest.mark.slow
@pytest.mark.parametrize("setting", [QUIET[1], *QUIET[3:]], ids=named)
def test_false_alarms_stay_within_the_level(setting):
    smaller = setting._replace(sizes=tuple(size // 2 for size in setting.sizes))
    ours, usual = alarm_rates(smaller, DRAWS)
    assert ours * DRAWS <= binom.ppf(0.99, DRAWS, 0.05)
    if "burst" in setting.name.lower():
        assert usual > 0.25  # These logs do fool a test that takes every case as independent.


@pytest.mark.slow
@pytest.mark.parametrize("setting", [DRIFTING[0], DRIFTING[1], DRIFTING[3]], ids=named)
def test_real_drift_is_found(setting):
    assert alarm_rates(setting, 20)[0] >= 0.9


def traffic(world, size, seed, **fields):
    return [
        each | {"id": None, "command": f"job {seed} {each['id']}", **fields}
        for each in simulation.log(world, size, seed, labels="reviews")
    ]


@pytest.fixture
def drift(cli, write_cases):
    def run(old, new, *flags):
        sources = write_cases(new), "--baseline-source", write_cases(old, "old.jsonl")
        return cli("drift", *sources, "--json", *flags)

    return run


def alarms(result):
    return {test["signal"] for test in result.json["tests"] if test["alarm"]}


def test_a_ten_times_larger_sample_of_the_same_traffic_is_no_drift(drift):
    result = drift(traffic("sharp", 300, 1), traffic("sharp", 3000, 2))
    assert (result.code, result.json["drift"]) == (0, False)
    assert result.json["compared"] == {"baseline": 300, "current": 3000, "same_requests": 0}


def test_other_traffic_is_drift(drift):
    result = drift(traffic("sharp", 600, 1), traffic("injections", 600, 2))
    assert (result.code, result.json["drift"]) == (1, True)
    assert {"action", "decision.choice"} <= alarms(result)


def test_a_burst_of_one_command_is_pointed_out_but_is_no_alarm(drift):
    burst = [traffic("sharp", 1, 3, applied="block")[0]] * 300
    result = drift(traffic("sharp", 300, 1), [*traffic("sharp", 300, 2), *burst])
    assert result.code == 0
    assert "burst of repeats" in result.err


def test_a_failing_service_is_drift_and_two_dead_logs_prove_nothing(drift):
    gate()
    alive, dead = many("a", 100, 0.1), many("b", 100, None)
    assert "call" in alarms(drift(alive, dead, "-p", "gate.toml"))
    assert drift(many("c", 100, None), dead, "-p", "gate.toml").code == 3
    assert drift(alive[:5], many("d", 500, 0.1)).json["drift"] is None


def test_a_log_never_drifts_from_itself_or_from_nearly_itself():
    rng = np.random.default_rng(0)
    world = simulation.draw(simulation.WORLDS["sharp"], COMMANDS, 0)
    for _ in range(60):
        log = log_of(world, popular(rng, 400), rng)
        same = find_drift(log, log, level=0.5)
        assert not same.alarms
        assert all(shift.before == shift.after for shift in same.shifts)
        assert not find_drift(log.take(np.arange(400) > 1, "earlier"), log).alarms


def test_the_shares_shown_are_the_logs_own(drift):
    old, new = traffic("sharp", 300, 1), traffic("injections", 400, 2)
    new += [each | {"id": f"again{n}"} for n, each in enumerate(new[:150] * 2)]
    [test] = [each for each in drift(old, new).json["tests"] if each["signal"] == "action"]
    word = test["measure"].removeprefix("is ")
    shares = [sum(each["applied"] == word for each in log) / len(log) for log in (old, new)]
    assert [test["before"], test["after"]] == pytest.approx(shares)


def tightened(log):
    """The actions under a min_confidence of 0.9."""
    unsure = [each["answers"]["decision"]["confidence"] < 0.9 for each in log]
    return [
        each | {"applied": "ask"} if doubt and each["applied"] == "allow" else each
        for each, doubt in zip(log, unsure, strict=True)
    ]


def test_ones_own_change_of_threshold_is_no_drift_and_hides_none(drift):
    old = traffic("sharp", 600, 1)
    result = drift(old, tightened(traffic("sharp", 600, 2)))
    assert (result.code, result.json["policy_changed"]) == (0, True)
    assert "The policy changed" in result.json["verdict"]
    assert "action" in alarms(drift(old, tightened(traffic("injections", 600, 2))))
    assert not drift(old, traffic("injections", 600, 2)).json["policy_changed"]


def test_recorded_thresholds_show_a_change_in_any_policy(drift, cli):
    def logged(name, action, **fields):
        return many(name, 100, 0.55, applied=action, **fields)

    old = logged("a", "ask", thresholds={"unsure": 0.5})
    new = logged("b", "allow", thresholds={"unsure": 0.6})
    for flags in ((), ("-p", gate())):
        result = drift(old, new, *flags)
        assert (result.code, result.json["policy_changed"]) == (0, True)
    assert drift(logged("a", "ask"), logged("b", "allow")).code == 1
    assert (
        "If you changed the policy"
        in cli("drift", "cases.jsonl", "--baseline-source", "old.jsonl").out
    )


def test_periods_of_one_log(cli, write_cases):
    log = traffic("sharp", 500, 1, time="2026-11-01T10:00:00Z")
    log += traffic("injections", 600, 2, time="2026-12-01T10:00:00Z") + traffic("sharp", 2, 3)
    path = write_cases(log)
    for since in ("7d", "2026-12-01", "2026-12-01T11:00+01:00"):
        result = cli("drift", path, "--since", since, "--json")
        assert result.code == 1
        assert (result.json["baseline"]["cases"], result.json["current"]["cases"]) == (500, 600)
        assert "Left out 2 cases with no `time`" in result.err
    assert cli("drift", path, "--since", "7d", "--markdown", "d.md").out.startswith("Drift: ")
    assert Path("d.md").read_text().startswith("## Drift: ")


def test_models_of_one_log_differ_by_their_answers_not_by_their_names(cli, write_cases):
    def between(world):
        log = traffic("sharp", 500, 1, model="one") + traffic(world, 500, 2, model="two")
        return cli("drift", write_cases(log), "--baseline-model", "one", "--json")

    assert between("sharp").code == 0
    assert "action" in alarms(between("injections"))


def test_a_new_served_model_is_drift(cli, public_data):
    old, new = (public_data / "two-versions" / f"jev-1.{n}.0.jsonl" for n in (13, 14))
    assert alarms(cli("drift", new, "--baseline-source", old, "--json")) == {"served model"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "exactly one"),
        (("--since", "7d", "--baseline-model", "m"), "exactly one"),
        (("--since", "last week"), "such as 2026-12-01"),
        (("--since", "2027-01-01"), "nothing after it"),
        (("--since", "2w"), "nothing before it"),
        (("--baseline-model", "simulate"), "Did you mean 'simulated'"),
        (("--baseline-model", "simulated"), "Only 'simulated' answered"),
    ],
)
def test_bad_usage_is_one_message(cli, write_cases, flags, words):
    result = cli("drift", write_cases(traffic("sharp", 5, 1, time="2026-12-01")), *flags)
    assert result.code == 2
    assert words in result.err
