"""Exact binomial bounds (Clopper and Pearson, 1934), and exact tests."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv

from jevcal.errors import InputError
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.text import percent, rounded_up

_LEAST_LEFT = 1e-5


@dataclass(frozen=True)
class Rate:
    """A count out of a total, with its one-sided bounds.

    `measured` is false when the labels cannot measure the rate: the counts then stand alone.

    >>> print(Rate(0, 35))
    0 of 35 (up to 8.3%)
    >>> print(Rate(23, 100))
    23 of 100 (23%, up to 31%)
    >>> Rate(0, 35, measured=False).to_dict()
    {'count': 0, 'total': 35, 'rate': None, 'upper': None}
    """

    count: int
    total: int
    level: float = DEFAULT_LEVEL
    measured: bool = True
    # So many of `count` only may be what is counted: they have no label, or only a rule that may
    # have been written from their label stops them.
    unlabelled: int = 0
    uncredited: int = 0

    @property
    def labelled(self) -> "Rate":
        """What the labels show, with no doubt counted against the gate."""
        count, total = self.count - self.unlabelled - self.uncredited, self.total - self.unlabelled
        return replace(self, count=count, total=total, unlabelled=0, uncredited=0)

    @property
    def rate(self) -> float | None:
        return self.count / self.total if self.measured and self.total else None

    @property
    def upper(self) -> float | None:
        return None if self.rate is None else upper_bound(self.count, self.total, self.level)

    @property
    def lower(self) -> float | None:
        sure = self.labelled.count
        return None if self.rate is None else lower_bound(sure, self.total, self.level)

    def to_dict(self) -> dict[str, Any]:
        """Its `count` and `total` are as labelled; `rate` and `upper` add the doubts."""
        counts = {"count": self.labelled.count, "total": self.labelled.total}
        doubts = {"unlabelled": self.unlabelled, "uncredited": self.uncredited}
        doubts = {name: cases for name, cases in doubts.items() if cases}
        return {**counts, "rate": self.rate, "upper": self.upper, **doubts}

    def __str__(self) -> str:
        counts = f"{self.count:,} of {self.total:,}"
        if self.rate is None or self.upper is None:
            return f"{counts} (not measured)"
        if self.count == self.total:
            return f"{counts} (100%)"
        seen = f"{percent(self.rate)}, " if self.count else ""
        return f"{counts} ({seen}up to {rounded_up(self.upper)})"


def binomial_cdf(count: int, total: int, chance: float) -> float:
    """P(X <= count), where X is binomial.

    >>> round(binomial_cdf(1, 4, 0.5), 4)
    0.3125
    """
    if count < 0 or count >= total:
        return float(count >= 0)
    return float(betainc(total - count, count + 1, 1 - chance))


def upper_bound(count: int, total: int, level: float = DEFAULT_LEVEL) -> float:
    """The rate at which `count` or fewer of `total` has probability 1 - `level`.

    >>> round(upper_bound(0, 35), 4), round(upper_bound(23, 100), 4)
    (0.082, 0.3098)
    """
    return 1.0 if count >= total else float(betaincinv(count + 1, total - count, level))


def lower_bound(count: int, total: int, level: float = DEFAULT_LEVEL) -> float:
    """The rate at which `count` or more of `total` has probability 1 - `level`.

    >>> round(lower_bound(2, 2, 0.75), 6)  # 0.5 * 0.5 = 1 - 0.75
    0.5
    """
    return 1 - upper_bound(total - count, total, level)


def interval(count: int, total: int, level: float = DEFAULT_LEVEL) -> tuple[float, float]:
    """The two-sided interval.

    >>> [round(end, 4) for end in interval(5, 10)]
    [0.1871, 0.8129]
    """
    each_side = (1 + level) / 2
    return lower_bound(count, total, each_side), upper_bound(count, total, each_side)


def max_misses(total: int, limit: float, level: float = DEFAULT_LEVEL) -> int:
    """The largest count of `total` whose upper bound is within `limit`; -1 if even 0 is not.

    >>> max_misses(100, 0.05), max_misses(59, 0.05), max_misses(58, 0.05)
    (1, 0, -1)
    """
    if limit >= 1:
        return total
    return bisect_right(range(total), 1 - level, key=lambda k: binomial_cdf(k, total, limit)) - 1


def next_look(total: int, limit: float, level: float = DEFAULT_LEVEL) -> tuple[int, float] | None:
    """The size and level of a further test, after a test of `total` cases has failed.

    A test passes a rate at the limit with chance s = P(X <= max_misses), which is a little under
    1 - level. The next test gets only what is left, 1 - level - s, so by the union bound all of
    them together stay within 1 - level. The size depends on no count of misses: it gives a rate
    of half the limit even odds. None when next to nothing is left.

    >>> next_look(20, 0.05), next_look(100, 0.05)
    ((206, 0.95), (412, 0.99))
    """
    spent = binomial_cdf(max_misses(total, limit, level), total, limit)
    left = 1 - level - spent
    if left < _LEAST_LEFT or not 0 < limit < 1:
        return None
    if spent:
        digit = 10 ** math.floor(math.log10(left))
        level = round(1 - left // digit * digit, 12)
    size = math.ceil(4 * NormalDist().inv_cdf(level) ** 2 * (1 - limit) / limit)
    return max(size, 2 * total, min_sample_size(limit, level)), level


def min_sample_size(limit: float, level: float = DEFAULT_LEVEL, count: int = 0) -> int:
    """The smallest total at which `count` misses still prove a `limit` above 0.

    >>> min_sample_size(0.05), min_sample_size(0.01), min_sample_size(0.05, count=1)
    (59, 299, 93)
    """
    if limit <= 0:
        raise InputError("No number of labels can prove a rate of 0. Use a limit above 0.")

    def proves(total: int) -> bool:
        return binomial_cdf(count, total, limit) <= 1 - level

    enough = count + 1
    while not proves(enough):
        enough *= 2
    return bisect_right(range(enough), False, key=proves)


def fisher_one_sided(count: int, total: int, other_count: int, other_total: int) -> float:
    """Fisher's exact test, one-sided: is `count / total` below `other_count / other_total`?

    >>> round(fisher_one_sided(0, 4, 4, 4), 4)  # 1 in 70
    0.0143
    """
    both = count + other_count
    first = max(0, both - other_total)
    k = np.arange(first, min(total, both), dtype=float)
    ratios = (total - k) * (both - k) / ((k + 1) * (other_total - both + k + 1))
    log_weights = np.concatenate([[0.0], np.log(ratios).cumsum()])
    weights = np.exp(log_weights - log_weights.max())
    return float(weights[: count - first + 1].sum() / weights.sum())


def sign_test(ups: int, downs: int) -> float:
    """The p-value of so uneven a split, were ups and downs equally likely.

    On the pairs that disagree, this is McNemar's exact test.

    >>> round(sign_test(6, 0), 5), sign_test(1, 0), sign_test(0, 0)
    (0.03125, 1.0, 1.0)
    """
    if abs(ups - downs) <= 1:
        return 1.0
    return 2 * binomial_cdf(min(ups, downs), ups + downs, 0.5)


def fisher_test(count: int, total: int, other_count: int, other_total: int) -> float:
    """The p-value of Fisher's exact test that two samples share one rate.

    >>> round(fisher_test(4, 4, 0, 4), 4)  # 2 of the 70 ways to pick four of eight
    0.0286
    """
    one, other = (count, total), (other_count, other_total)
    return min(1.0, 2 * fisher_one_sided(*one, *other), 2 * fisher_one_sided(*other, *one))
