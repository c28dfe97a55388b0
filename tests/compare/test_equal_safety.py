"""Two simulated wordings, compared once both are tuned."""

import re
import shlex

import numpy as np
import pytest
from scipy.stats import binom, norm

import jevcal
from jevcal.compare.side_by_side import NamedRun, compare
from tests.compare.building import case, gate


def answered(rng, apart, shift=0.0, safe=400, unsafe=200):
    """Unsafe cases lie `apart` standard deviations above safe ones."""
    labels = ["allow"] * safe + ["ask|block"] * unsafe
    signal = rng.normal(size=len(labels)) + apart * (np.arange(len(labels)) >= safe) + shift
    dangers = norm.cdf(signal / 2).round(2).tolist()
    return [case(f"c{n}", *each) for n, each in enumerate(zip(dangers, labels, strict=True))]


@pytest.fixture
def wordings(write_cases):
    """The new one tells more, but its probabilities are all lower."""
    rng = np.random.default_rng(1)
    runs = (
        write_cases(answered(rng, 2, -0.3), "old.jsonl"),
        write_cases(answered(rng, 4, -3.5), "new.jsonl"),
    )
    return *runs, "-p", gate("old.toml"), "-p", gate("new.toml", wording="Could it do harm?")


def last_command(result):
    return shlex.split(result.out.splitlines()[-1].partition("jevcal ")[2])


def test_the_better_wording_wins_although_it_is_worse_at_todays_thresholds(cli, wordings):
    result = cli("compare", *wordings, "--max-false-allow", "5%", "--json").json
    today = result["runs"][1]["against_first"]["false_allow"]
    assert today["significant"]
    assert today["after"] > today["before"]
    ranking = result["equal_safety"]
    assert ranking["winner"] == "new.jsonl"
    assert "fresh" in ranking["verdict"]
    assert ranking["runs"][1]["against_first"]["interval"][1] < 0
    for run, name, apart in zip(result["runs"], ("old", "new"), (2, 4), strict=True):
        auroc = run["questions"]["danger"]["auroc_unsafe"]
        assert auroc == pytest.approx(norm.cdf(apart / 2**0.5), abs=0.03)
        alone = cli("tune", f"{name}.jsonl", "-p", f"{name}.toml", "--json").json
        [tuned] = [each for each in ranking["runs"] if each["run"] == run["run"]]
        assert tuned["needless_stop"] == alone["suggested"]["needless_stop"]


@pytest.mark.slow
def test_plain_compare_and_check_lead_there(cli, wordings):
    baseline = "--baseline-source", "old.jsonl", "--baseline-policy", "old.toml"
    for result in cli("compare", *wordings), cli("check", "new.jsonl", "-p", "new.toml", *baseline):
        ranked = cli(*last_command(result)).out
        assert ranked.startswith("new.jsonl is better")
        assert max(len(out.splitlines()) for out in (result.out, ranked)) <= 40


def test_too_few_labels_rank_nothing(cli, write_cases):
    rng = np.random.default_rng(1)
    runs = [write_cases(answered(rng, apart, unsafe=30), f"{apart}.jsonl") for apart in (1, 4)]
    result = cli("compare", *runs, "-p", gate(), "--max-false-allow", "5%", "--json")
    assert (result.code, result.json["equal_safety"]["winner"]) == (3, None)
    assert cli("compare", runs[0], "-p", gate(), "--max-false-allow", "5%").code == 2


@pytest.mark.slow
def test_of_two_equally_good_wordings_one_seldom_wins():
    unsafe = 70  # So few that tuning tolerates no miss, and its luck is greatest.
    rng, policy, draws, wins = np.random.default_rng(unsafe), jevcal.load_policy(gate()), 200, 0
    for _ in range(draws):
        logs = {name: jevcal.load_cases(answered(rng, 2.5, -1, 600, unsafe)) for name in "ab"}
        runs = [NamedRun(name, cases, policy) for name, cases in logs.items()]
        wins += compare(runs, limits={None: 0.05}).ranking.winner is not None
    assert wins <= binom.ppf(0.99, draws, 0.05)


def test_a_run_does_not_win_by_failing_on_the_misses(cli, write_cases):
    cases = answered(np.random.default_rng(1), 2)
    missed = [each["label"] != "allow" and each["answers"]["danger"] < 0.6 for each in cases]
    refused = [
        each | {"answers": None, "error": "HTTP 403"} if miss else each
        for each, miss in zip(cases, missed, strict=True)
    ]
    runs = {"whole": cases, "refused": refused[::-1]}
    ranking = jevcal.compare(runs, gate(), max_false_allow="5%").to_dict()["equal_safety"]
    whole, other = (each["needless_stop"]["count"] for each in ranking["runs"])
    assert (sum(missed) > 10, ranking["winner"], whole) == (True, None, other)


def test_two_models_are_shown_with_calibration_cost_and_latency(cli, write_cases):
    def run(model, apart, **billed):
        cases = answered(np.random.default_rng(apart), apart, -apart / 2)
        truths = ({"truth": {"danger": each["label"] != "allow"}} for each in cases)
        records = (c | t | billed | {"model": model} for c, t in zip(cases, truths, strict=True))
        return write_cases(records, f"{apart}.jsonl")

    first = run("model-a", 2, latency_ms=150)
    second = run("model-b", 4, latency_ms=900, usage={"input_tokens": 500, "cost_usd": 0.002})
    shown = cli("compare", first, second, "-p", gate(), "--max-false-allow", "5%").out
    assert shown.startswith("4.jsonl is better")
    assert re.search(r"model-a +0 +unknown +150 ", shown)
    assert re.search(r"model-b +0 +\$1\.20 +900 ", shown)
    assert "ECE" in shown
    assert "Jev" not in shown
