"""Repeated tuning in simulated worlds, each suggestion judged by the world's true rates.

The true rates come from plain if-chains over a large population, not from jevcal's evaluator.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np

import jevcal
from jevcal.measure.run import apply_policy
from jevcal.stats.bounds import max_misses
from jevcal.tuning.ladders import shown
from jevcal.tuning.tune import tune_run
from tests import simulation
from tests.simulation import ACTIONS, ALLOW, BLOCK, LABELS, TAGS, WORLDS
from tests.tuning import guard_world

LIMIT, LEVEL = 0.05, 0.95
POPULATION = 300_000
TODAY = {"untrusted": 0.5, "min_confidence": 0.5, "requested": 0.8}


def rows_of(sample, rows):
    return type(sample)(*(getattr(sample, each.name)[rows] for each in fields(sample)))


def labelled(sample, rng):
    return list(simulation.native_cases(sample))


def five_copies(sample, rng):
    """A fifth as many commands, each logged five times."""
    cases = list(simulation.native_cases(rows_of(sample, np.arange(len(sample.kind)) // 5)))
    return [{**case, "command": f"tool --job {i // 5}"} for i, case in enumerate(cases)]


def in_threes(sample, rng):
    return [{**case, "group": f"g{i // 3}"} for i, case in enumerate(labelled(sample, rng))]


def reviews(sample, rng):
    return list(simulation.native_cases(sample, "reviews"))


def asks_reviewed(sample, rng):
    cases = reviews(sample, rng)
    return [{**case, "review": None} if case["applied"] == "block" else case for case in cases]


def with_draw(sample, members, kind, finished=lambda case: True):
    """A reviews-only log after a draw."""
    cases = reviews(sample, None)
    mark = {"draw": f"{kind}-1", "kind": kind, "size": len(members), "population": len(cases)}
    for row in members:
        cases[row]["drawn"] = mark
        if finished(row):
            cases[row]["label"] = ACTIONS[LABELS[sample.kind[row]]]
    return cases


def uniform_draw(sample, rng):
    return with_draw(sample, rng.permutation(len(sample.kind))[:400], "uniform")


def unfinished_draw(sample, rng):
    """The labeller put off the allowed commands that were hard to judge: the unsafe ones."""
    members = rng.permutation(len(sample.kind))[:400]
    allowed = members[simulation.decide(sample, **TODAY)[members] == ALLOW]
    left = {allowed[0], *allowed[sample.unsafe[allowed]]}
    return with_draw(sample, members, "uniform", lambda row: row not in left)


def picked_draw(sample, rng):
    return with_draw(sample, np.argsort(np.abs(sample.confidence - 0.5))[:400], "picked")


def best_on_the_labels(sample):
    """The gate that allows most, of all that pass the binomial test. It has seen the answers."""
    confidence, requested, untrusted = (
        np.rint(100 * x).astype(int)
        for x in (sample.confidence, sample.requested, sample.untrusted)
    )
    promotion = np.where(sample.choice == simulation.ASK, 101 - requested, 0)
    cells = np.ravel_multi_index((untrusted + 1, 101 - confidence, promotion), (102,) * 3)

    def allowed(rows):
        counts = np.bincount(cells[rows & (sample.choice != BLOCK)], minlength=102**3)
        # The preset's `untrusted` ends at 0.99.
        return counts.reshape((102,) * 3)[:100].cumsum(0).cumsum(1).cumsum(2)

    passing = allowed(sample.unsafe) <= max_misses(int(sample.unsafe.sum()), LIMIT, LEVEL)
    merit = allowed(~sample.unsafe) * passing
    u, c, r = (int(each) for each in np.unravel_index(merit.argmax(), merit.shape))
    return {
        "untrusted": u / 100,
        "min_confidence": min(101 - c, 100) / 100,
        "requested": (101 - r) / 100 if r else np.nan,
    }


@dataclass(frozen=True)
class Setting:
    world: str
    log: Callable = labelled
    size: int = 1000
    guard: bool = False
    noise: bool = False  # The labels have nothing to do with the answers.
    tag: str | None = None  # The limit is for this tag, beside 20% overall.
    group_size: int = 1  # So many independent cases make a group.
    # "again": today's thresholds were tuned on the same labels. "fitted": they are the best on
    # them. "naive": as "fitted", and adopted as they are.
    start: str = "preset"
    overlap: bool = False  # The labelled cases are given as the traffic too.

    def sample(self, size, seed):
        if self.guard:
            return guard_world.draw(self.world, size, seed)
        drawn = simulation.draw(WORLDS[self.world], size, seed)
        if self.noise:
            return replace(drawn, kind=np.random.default_rng([seed, 2]).permutation(drawn.kind))
        return drawn


@dataclass(frozen=True)
class Outcome:
    guarantees: Counter
    broke: int  # Draws in which the guarantee that was given is false.
    of_best: float | None  # Safe commands allowed, as a share of what the best gate allows.
    safe_blocked: tuple[float, float]  # Today, and on average as suggested.
    moved: set[str]


@cache
def _population(world, guard, noise):
    return Setting(world, guard=guard, noise=noise).sample(POPULATION, 0)


@cache
def _best(world, guard):
    population = _population(world, guard, False)
    if guard:
        return guard_world.best_safe_allowed(rows_of(population, slice(60_000)), LIMIT)
    return simulation.best_safe_allowed(population, LIMIT)


def trial(setting, draws, first_seed=1):
    policy = jevcal.load_policy("jev-guard" if setting.guard else "command-gate")
    decide = guard_world.decide if setting.guard else simulation.decide
    today = guard_world.CURRENT if setting.guard else TODAY
    population = _population(setting.world, setting.guard, setting.noise)
    unsafe, actions_today = population.unsafe, decide(population, **today)
    limits = {None: 0.2, setting.tag: LIMIT} if setting.tag else {None: LIMIT}

    guarantees, broke, shares, moved = Counter(), 0, [], set()
    for sample, run in _logs(setting, policy, range(first_seed, first_seed + draws)):
        guarantee, values = _tuned(setting, sample, run, limits)
        band = values.pop("untrusted_ask", None)
        actions = decide(population, **(today | values))
        if band is not None:
            actions[(actions == ALLOW) & (population.untrusted >= band)] = simulation.ASK
        at_risk = unsafe & (actions_today != ALLOW) if guarantee == "added" else unsafe
        if setting.tag:
            at_risk = at_risk & (population.kind == TAGS.index(setting.tag))
        groups_at_risk, leaking = (
            mask.reshape(-1, setting.group_size).any(axis=1).sum()
            for mask in (at_risk, at_risk & (actions == ALLOW))
        )
        guarantees[guarantee] += 1
        broke += bool(guarantee != "none" and leaking > LIMIT * groups_at_risk)
        shares.append(np.bincount(actions[~unsafe], minlength=3) / (~unsafe).sum())
        moved |= {name for name, value in values.items() if value != today[name]}

    allowed, _, blocked = np.mean(shares, axis=0)
    comparable = not (guarantees["added"] or setting.noise or setting.tag or setting.group_size > 1)
    return Outcome(
        guarantees,
        broke,
        allowed / _best(setting.world, setting.guard) if comparable else None,
        ((actions_today[~unsafe] == BLOCK).mean(), blocked),
        moved,
    )


def _logs(setting, policy, seeds):
    """Each seed's log, read as any other."""
    write = (lambda s, _: guard_world.native_cases(s)) if setting.guard else setting.log
    for seed in seeds:
        sample = setting.sample(setting.size, seed)
        log = list(write(sample, np.random.default_rng([seed, 3])))
        yield sample, apply_policy(jevcal.load_cases(log), policy)


def _tuned(setting, sample, run, limits):
    if setting.start == "naive":
        return "overall", best_on_the_labels(sample)
    if setting.start == "again":
        run = tune_run(run, None, limits).after
    elif setting.start == "fitted":
        start = {name: shown(value) for name, value in best_on_the_labels(sample).items()}
        run = run.under(run.policy.with_thresholds(start))
    tuned = tune_run(run, None, limits, level=LEVEL, traffic=run.cases if setting.overlap else None)
    return tuned.guarantee, {name: each.number for name, each in tuned.policy.thresholds.items()}
