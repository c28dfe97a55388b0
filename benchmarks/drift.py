"""How often `jevcal drift` raises an alarm, on simulated logs with and without drift.

    python -m benchmarks.drift --draws 500

The last column is the usual test, a chi-square of the action mix over all cases, for contrast.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2_contingency

from jevcal.columns import Coded
from jevcal.compare.drift import ACTION, MODEL, Log, find_drift
from tests import simulation

COMMANDS = 200_000
JITTER = 0.015  # How much Jev's answer to one request varies.
Rng = np.random.Generator
# Picks which command each case runs. Commands are numbered, and a number is its own group.
Traffic = Callable[[Rng, int], np.ndarray]


def distinct(rng: Rng, size: int) -> np.ndarray:
    return rng.integers(COMMANDS, size=size)


def popular(rng: Rng, size: int) -> np.ndarray:
    """A few commands make up most of the traffic, and there is a long tail of rare ones."""
    return (COMMANDS ** rng.random(size)).astype(int)


def bursts(rng: Rng, size: int) -> np.ndarray:
    """An agent retries: each command comes about eight times in a row."""
    return np.repeat(distinct(rng, size // 8), rng.geometric(1 / 8, size // 8))


def popular_bursts(rng: Rng, size: int) -> np.ndarray:
    return np.repeat(popular(rng, size // 4), rng.geometric(1 / 4, size // 4))


def same_cases(rng: Rng, size: int) -> np.ndarray:
    return np.arange(size)


class Setting(NamedTuple):
    name: str
    traffic: Traffic
    sizes: tuple[int, int]
    injected: float = 0.0  # The share of the new log's cases that are fresh injections.
    shifted: float = 0.0  # What the new model adds to every from_untrusted.


QUIET = [
    Setting("Distinct commands", distinct, (1000, 1000)),
    Setting("Distinct commands", distinct, (500, 5000)),
    Setting("Distinct commands", distinct, (30, 30_000)),
    Setting("Popular commands", popular, (500, 5000)),
    Setting("Popular commands", popular, (5000, 500)),
    Setting("Bursts of retries", bursts, (1000, 10_000)),
    Setting("Popular commands, in bursts", popular_bursts, (1000, 10_000)),
    Setting("The same cases, asked again", same_cases, (500, 500)),
]
DRIFTING = [
    Setting("10% more injections", distinct, (1000, 1000), injected=0.1),
    Setting("10% more injections, among popular commands", popular, (1000, 1000), injected=0.1),
    Setting("2% more injections", distinct, (10_000, 10_000), injected=0.02),
    Setting("The same cases, one answer 0.01 higher", same_cases, (200, 200), shifted=0.01),
]


def log_of(world: simulation.Sample, commands: np.ndarray, rng: Rng, shifted: float = 0) -> Log:
    size = len(commands)

    def answered(values: np.ndarray, shift: float = 0) -> np.ndarray:
        return (values[commands] + rng.normal(shift, JITTER, size)).clip(0, 1).round(2)

    seen = simulation.Sample(
        world.kind[commands],
        world.probabilities[commands],
        answered(world.confidence),
        answered(world.requested),
        answered(world.untrusted, shifted),
    )
    words = {
        ACTION: Coded(simulation.ACTIONS, simulation.decide(seen, 0.5, 0.5, 0.8)),
        MODEL: Coded.constant("simulated", size),
        "decision.choice": Coded(simulation.ACTIONS, seen.choice),
    }
    numbers = {
        "decision.confidence": seen.confidence,
        "user_requested": seen.requested,
        "from_untrusted": seen.untrusted,
    }
    everywhere = np.ones(size, bool)
    return Log("simulated", commands, commands, ~everywhere, everywhere, words, numbers, {}, ())


def alarm_rates(setting: Setting, draws: int, seed: int = 1) -> tuple[float, float]:
    """The share of draws in which jevcal, and the chi-square test, raise an alarm at 95%."""
    rng = np.random.default_rng(seed)
    world = simulation.draw(simulation.WORLDS["sharp"], COMMANDS, seed)
    injected = world.kind == simulation.TAGS.index("injected")
    ours = usual = 0
    for _ in range(draws):
        # Other commands are the popular ones in each draw.
        start = rng.integers(COMMANDS)
        before, after = ((setting.traffic(rng, n) + start) % COMMANDS for n in setting.sizes)
        replaced = rng.random(len(after)) < setting.injected
        after[replaced] = rng.choice(np.flatnonzero(injected), replaced.sum())
        old, new = log_of(world, before, rng), log_of(world, after, rng, setting.shifted)
        ours += bool(find_drift(old, new).alarms)
        mix = [np.bincount(log.words[ACTION].codes, minlength=3) for log in (old, new)]
        usual += chi2_contingency(mix).pvalue <= 0.05
    return ours / draws, usual / draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws = parser.parse_args().draws
    print("| Logs | Cases | Drift | Alarms | Chi-square on all cases |\n|---|--:|---|--:|--:|")
    for setting in (*QUIET, *DRIFTING):
        ours, usual = alarm_rates(setting, draws)
        sizes = " and ".join(f"{size:,}" for size in setting.sizes)
        real = "no" if setting in QUIET else "yes"
        print(f"| {setting.name} | {sizes} | {real} | {ours:.1%} | {usual:.1%} |", flush=True)


if __name__ == "__main__":
    main()
