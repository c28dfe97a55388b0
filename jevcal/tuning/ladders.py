"""The values that a threshold may take, from the loosest to the tightest."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from jevcal.columns import Floats
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs
from jevcal.policy.model import Policy, Threshold, ThresholdValue
from jevcal.tuning.directions import Direction, directions

USUAL_DECIMALS = 2
MOST_DECIMALS = 4


@dataclass(frozen=True)
class Ladder:
    """A threshold's steps. A higher position never allows a case that a lower one stops."""

    name: str
    values: Floats  # NaN is "off".
    current: int
    direction: Direction

    def __len__(self) -> int:
        return len(self.values)


def ladders_of(
    policy: Policy,
    build: Callable[..., Ladder],
    shown: Inputs | None = None,
    among: Collection[str] | None = None,
) -> list[Ladder]:
    """A ladder for each threshold that can move, as fine as the answers in `shown`."""
    return [
        build(name, policy.thresholds[name], direction, decimals_in(direction, shown))
        for name, direction in directions(policy).items()
        if not direction.held and (among is None or name in among)
    ]


def ladder(name: str, threshold: Threshold, direction: Direction, decimals: int) -> Ladder:
    values = _rungs(grid(threshold, decimals), threshold, direction)
    return Ladder(name, values, position_of(threshold.number, values), direction)


def blind_ladder(name: str, threshold: Threshold, direction: Direction, decimals: int) -> Ladder:
    """A ladder with no trace of today's value, which may have been fitted to hidden cases."""
    numbers = grid(replace(threshold, value=None), decimals)
    return Ladder(name, _rungs(numbers, threshold, direction), 0, direction)


def _rungs(numbers: Floats, threshold: Threshold, direction: Direction) -> Floats:
    values = numbers[numbers >= direction.floor]
    if may_be_off(threshold, direction):
        values = np.insert(values, len(values) if direction.off_end > 0 else 0, np.nan)
    return values[:: direction.tightens]


def grid(threshold: Threshold, decimals: int = USUAL_DECIMALS) -> Floats:
    """The numbers within a threshold's range, rising. Its value and its bounds are among them.

    >>> grid(Threshold(0.505, 0.49, 0.52, False, (0, 1))).tolist()
    [0.49, 0.5, 0.505, 0.51, 0.52]
    """
    named = [n for n in (threshold.value, threshold.min, threshold.max) if n is not None]
    top = threshold.scale[1] if threshold.scale else 0
    # Whole numbers are divided, not steps added, so that 0.07 is the 0.07 that a file holds.
    ticks = np.arange(round(top * 10**decimals) + 1 if threshold.scale else 0)
    if decimals == MOST_DECIMALS:
        # Fine answers pile up at the ends. Elsewhere the last decimal only costs time.
        ticks = ticks[(ticks % 10 == 0) | (ticks < 100) | (ticks > len(ticks) - 100)]
    values = np.union1d(ticks / 10**decimals, named)
    low = -math.inf if threshold.min is None else threshold.min
    high = math.inf if threshold.max is None else threshold.max
    return values[(values >= low) & (values <= high)]


def may_be_off(threshold: Threshold, direction: Direction) -> bool:
    bound = threshold.max if direction.off_end > 0 else threshold.min
    return bool(direction.off_end) and (bound is None or threshold.value is None)


def position_of(value: float, values: Floats) -> int:
    return int(np.argmax(np.isnan(values) if math.isnan(value) else values == value))


def shown(value: float) -> ThresholdValue:
    return "off" if math.isnan(value) else float(value)


def decimals_in(direction: Direction, inputs: Inputs | None) -> int:
    """How finely `inputs` give the answers that a threshold is compared with."""
    decimals = USUAL_DECIMALS
    for answer in direction.answers:
        if inputs is None or not isinstance(answer, nodes.AnswerNumber):
            continue
        answers = inputs.answers[answer.question]
        numbers = answers.distinct_number(answer.field, answer.options)
        while decimals < MOST_DECIMALS:
            finer = np.abs(numbers - numbers.round(decimals)) > 1e-9
            if not (finer.any() and finer[answers.codes].any()):
                break
            decimals += 1
    return decimals
