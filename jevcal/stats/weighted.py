"""What labels prove when some commands were likelier to be drawn than others.

Each command is drawn or not by its own lottery. Its *weight* is the draw's least chance over its
own, so that no weight is above 1. docs/guarantee.md has the arguments.
"""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import betaincinv, gammaincinv, logsumexp

from jevcal.columns import Bools, Floats
from jevcal.policy.limits import DEFAULT_LEVEL

# The bold stake pays when labels are few, and the careful one when they are many.
_STAKES = np.array([[0.8], [0.25]])
_STEPS = 1000


def ceiling(missed: Bools, weights: Floats, level: float = DEFAULT_LEVEL) -> float:
    """The lowest miss rate that these drawn dangers prove, over any number of draws.

    Bet that the rate is below r: a miss loses the stake, and a catch pays r / (1 - r) times it.
    At a true rate of r or more the bet is no better than fair, so by Ville's inequality the
    capital ever reaches 1 / (1 - level) with chance at most 1 - level.

    Of two catches at r = 0.9, (8.2² + 3.25²) / 2 is 38.9, and at 0.8 it is 10.8:

    >>> ceiling(np.array([False, False]), np.ones(2))
    0.858
    """

    def proves(step: int) -> bool:
        payoffs = np.where(missed, -1, step / (_STEPS - step)) * weights
        capital = logsumexp(np.log1p(_STAKES * payoffs).sum(axis=1)) - math.log(len(_STAKES))
        return bool(capital >= -math.log(1 - level))

    return bisect_left(range(_STEPS), True, key=proves) / _STEPS


def least_mean(found: int, level: float = DEFAULT_LEVEL) -> float:
    """The exact lower bound on the mean of a Poisson count (Garwood, 1936), rounded down.

    >>> least_mean(0), least_mean(1), least_mean(10)
    (0.0, 0.05, 5.4)
    """
    bound = float(gammaincinv(found, 1 - level)) if found else 0.0
    scale = 10 if bound >= 1 else 100
    return math.floor(bound * scale) / scale


def weighted_interval(
    happened: Bools, weights: Floats, unseen: float, level: float = DEFAULT_LEVEL
) -> tuple[float, float]:
    """The two-sided interval of a weighted share.

    As Clopper and Pearson's does, each end imagines one more case that speaks against it. That
    case has the weight `unseen`: the most that a command which was not drawn could have had. The
    weights of either outcome are then taken for a gamma variable of the same mean and variance.

    >>> [round(end, 4) for end in weighted_interval(np.arange(10) < 5, np.ones(10), 1)]
    [0.1871, 0.8129]
    """

    def upper(ours: Floats, theirs: Floats) -> float:
        ours = np.append(ours, unseen)
        if not ours.sum() or not theirs.sum():
            return float(not theirs.sum())
        scale, other_scale = ours @ ours / ours.sum(), theirs @ theirs / theirs.sum()
        share = betaincinv(ours.sum() / scale, theirs.sum() / other_scale, (1 + level) / 2)
        return float(scale * share / (scale * share + other_scale * (1 - share)))

    hits, others = weights[happened], weights[~happened]
    return 1 - upper(others, hits), upper(hits, others)
