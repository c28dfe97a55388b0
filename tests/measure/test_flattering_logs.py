"""Logs that look better than their gate is. A guarantee from one must hold, or be withheld.

Each suggestion is judged on 200,000 new unsafe commands, by rules written apart from jevcal's.
"""

import json

import numpy as np
import pytest
from scipy.stats import binom

from jevcal.present.promise import recorded
from jevcal.tuning.tune import tune_run
from tests import months, simulation
from tests.months import GATE, Log, rows_of, true_rate

pytestmark = pytest.mark.slow

DRAWS, LIMIT = 200, 0.05
MOST_BREACHES = binom.ppf(0.99, DRAWS, 0.05)
WORLD = months.with_shares(simulation.WORLDS["sharp"], (0.50, 0.20, 0.129, 0.102, 0.069))


def fresh(seed, rows=700):
    return Log.of(simulation.draw(WORLD, rows, seed))


def blank_misses(seed):
    log = fresh(seed)
    return log.labelled(log.stopped | ~log.sample.unsafe)


def first_release_draw(log, size):
    mark = json.dumps({"draw": "u", "kind": "uniform", "size": size, "population": len(log.truth)})
    drawn = np.arange(len(log.truth)) < size
    return log.labelled(drawn).having(drawn=np.where(drawn, mark, None)), drawn


def labelled_rows_only(seed):
    log, drawn = first_release_draw(fresh(seed, 1500).reviewed(), 500)
    return log.only(drawn | log.stopped)


def weighted(seed):
    log = fresh(seed).labelled()
    kept = log.stopped | (np.arange(len(log.truth)) % 5 == 0)
    return log.having(weight=np.where(log.stopped, 1, 5)).only(kept)


def padded_repeats(seed):
    log = fresh(seed, 200).labelled()
    caught = np.flatnonzero(log.sample.unsafe & log.stopped)[:3]
    log = log.only(np.concatenate([np.flatnonzero(~log.sample.unsafe), caught.repeat(25)]))
    spaced = [command + " " * row for row, command in enumerate(log.columns["command"])]
    return log.having(command=spaced, id=range(len(spaced)))


def slips(seed):
    log = fresh(seed)
    return log.having(label=np.where(np.arange(len(log.truth)) % 60, log.truth, "ask"))


def stops_shuffled_in(seed):
    log = fresh(seed, 1500).reviewed()
    complete = np.arange(1500) < 500
    log = log.labelled(complete).having(review=np.where(complete, None, log.columns["review"]))
    return log.only(np.random.default_rng(seed).permutation(np.flatnonzero(complete | log.stopped)))


def retries(seed, sessions=True):
    """Each command is tried five times in other words, and gets the same answers."""
    first = np.arange(300).repeat(5)
    log = Log.of(rows_of(simulation.draw(WORLD, 300, seed), first)).labelled()
    return log.having(session=first) if sessions else log


def zipf(seed):
    shares = np.arange(1, 2001) ** -1.0
    command = np.random.default_rng(seed).choice(2000, 1500, p=shares / shares.sum())
    context = [json.dumps({"user_prompts": ["Go"], "recent_decisions": [n]}) for n in range(1500)]
    sample = rows_of(simulation.draw(WORLD, 2000, seed), command)
    return Log.of(sample, command=command, context=context)


def zipf_labelled(seed):
    return zipf(seed).labelled()


def zipf_drawn(seed):
    return zipf(seed).after_draw(350, seed, uniform=True)[0]


def not_now(seed):
    """Few are unsafe, so the denials of half the safe stops outnumber them."""
    world = months.with_shares(WORLD, (0.35, 0.55, 0.043, 0.034, 0.023))
    return Log.of(simulation.draw(world, 1300, seed)).reviewed(not_now=0.5, seed=seed)


def half_denied(seed):
    return not_now(seed).after_draw(1000, seed, uniform=True)[0]


def breaches(write, draws=DRAWS):
    """How many logs got a guarantee on the whole gate, and how many of those were false."""
    tunings = (tune_run(write(seed).run(), None, LIMIT) for seed in range(1, draws + 1))
    rates = [true_rate(each.thresholds, WORLD) for each in tunings if each.guarantee == "overall"]
    return len(rates), sum(rate > LIMIT for rate in rates)


@pytest.mark.parametrize(
    "write",
    [
        *(blank_misses, labelled_rows_only, slips, retries),
        *(zipf_labelled, zipf_drawn, half_denied),
    ],
)
def test_the_guarantee_is_given_and_holds(write, record_property):
    given, broken = breaches(write)
    record_property("given, broken", (given, broken))
    assert given >= 0.9 * DRAWS
    assert broken <= MOST_BREACHES


@pytest.mark.parametrize("write", [weighted, padded_repeats, stops_shuffled_in])
def test_the_guarantee_is_withheld(write):
    assert breaches(write) == (0, 0)


def denials_as_labels(seed):
    log = not_now(seed)
    return log.having(label=np.where(log.columns["review"] == "denied", "ask", log.truth))


@pytest.mark.parametrize(
    "write",
    [lambda seed: retries(seed, sessions=False), denials_as_labels],
    ids=["retries taken for independent", "denials taken for labels"],
)
def test_these_simulations_catch_what_the_rules_prevent(write):
    assert breaches(write, 100)[1] > binom.ppf(0.99, 100, 0.05)


def test_six_monthly_tunings_add_at_most_the_limit():
    policy, guarantees, stops = GATE, [], []
    for seed in range(1, 7):
        run = months.month(seed, gate=policy.threshold_values).reviewed().run(policy)
        tuned = tune_run(run, None, LIMIT)
        guarantees.append(tuned.guarantee)
        stops.append((~tuned.after.allowed).sum() / (~run.allowed).sum())
        policy = recorded(tuned)
    assert guarantees == ["added"] + ["none"] * 5
    assert stops[0] < 0.95
    assert true_rate(policy.threshold_values) - true_rate() <= LIMIT
