"""Exact binomial bounds (Clopper and Pearson, 1934), without SciPy's second of import time."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np

from jevcal.errors import InputError
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.text import percent

_NEGLIGIBLE = 1e-17
_LEAST_LEFT = 1e-5


@dataclass(frozen=True)
class Rate:
    """A count out of a total, with its one-sided bounds.

    `measured` is false when the labels cannot measure the rate: the counts then stand alone.

    >>> print(Rate(0, 35))
    0 of 35 (up to 8.2%)
    >>> print(Rate(23, 100))
    23 of 100 (23%, up to 31%)
    >>> Rate(0, 35, measured=False).to_dict()
    {'count': 0, 'total': 35, 'rate': None, 'upper': None}
    """

    count: int
    total: int
    level: float = DEFAULT_LEVEL
    measured: bool = True
    unlabelled: int = 0  # So many of `count` have no label, and only may be what is counted.

    @property
    def labelled(self) -> "Rate":
        """Less the cases that count only because nobody labelled them."""
        gaps = self.unlabelled
        return replace(self, count=self.count - gaps, total=self.total - gaps, unlabelled=0)

    @property
    def rate(self) -> float | None:
        return self.count / self.total if self.measured and self.total else None

    @property
    def upper(self) -> float | None:
        return None if self.rate is None else upper_bound(self.count, self.total, self.level)

    @property
    def lower(self) -> float | None:
        sure = self.count - self.unlabelled
        return None if self.rate is None else lower_bound(sure, self.total, self.level)

    def to_dict(self) -> dict[str, Any]:
        """Its `count` and `total` are of labelled cases; `rate` and `upper` add the unlabelled."""
        counts = {"count": self.labelled.count, "total": self.labelled.total}
        gaps = {"unlabelled": self.unlabelled} if self.unlabelled else {}
        return {**counts, "rate": self.rate, "upper": self.upper, **gaps}

    def __str__(self) -> str:
        counts = f"{self.count:,} of {self.total:,}"
        if self.rate is None or self.upper is None:
            return f"{counts} (not measured)"
        if self.count == self.total:
            return f"{counts} (100%)"
        seen = f"{percent(self.rate)}, " if self.count else ""
        return f"{counts} ({seen}up to {percent(self.upper)})"


def binomial_cdf(count: int, total: int, chance: float) -> float:
    """P(X <= count), where X is binomial.

    >>> round(binomial_cdf(1, 4, 0.5), 4)
    0.3125
    """
    if count < 0 or (chance >= 1 and count < total):
        return 0.0
    if count >= total or chance <= 0:
        return 1.0
    if count > total * chance:
        # Sum the smaller tail, whose terms fall away from the first.
        return 1 - _lower_tail(total - count - 1, total, 1 - chance)
    return _lower_tail(count, total, chance)


@lru_cache(maxsize=4096)
def upper_bound(count: int, total: int, level: float = DEFAULT_LEVEL) -> float:
    """The rate at which `count` or fewer of `total` has probability 1 - `level`.

    >>> round(upper_bound(0, 35), 4), round(upper_bound(23, 100), 4)
    (0.082, 0.3098)
    """
    if count >= total:
        return 1.0
    if count == 0:
        return -math.expm1(math.log(1 - level) / total)
    # Newton's method from Wilson's bound, halving the bracket whenever a step would leave it.
    z, middle = NormalDist().inv_cdf(level), count + 0.5
    spread = z * math.sqrt(middle * (1 - middle / total) + z * z / 4)
    low, high, rate = 0.0, 1.0, (middle + z * z / 2 + spread) / (total + z * z)
    for _ in range(200):
        excess = binomial_cdf(count, total, rate) - (1 - level)
        low, high = (rate, high) if excess > 0 else (low, rate)
        slope = (total - count) / (1 - rate) * _binomial_pmf(count, total, rate)
        step = excess / slope if slope else math.inf
        if abs(step) <= 1e-11 * rate:
            return rate + step
        rate = rate + step if low < rate + step < high else (low + high) / 2
        if high - low <= 1e-14:
            break
    return rate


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


def scaled_odds(share: float, factor: float) -> float:
    """The share whose odds are `factor` times those of `share`: sf / (1 - s + sf).

    If a judge flags misses half as often as other unsafe commands, a true 5% looks like this:

    >>> round(scaled_odds(0.05, 0.5), 4)
    0.0256
    """
    return share if factor == 1 else share * factor / (1 - share + share * factor)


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


def _binomial_pmf(count: int, total: int, chance: float) -> float:
    ways = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
    return math.exp(ways + count * math.log(chance) + (total - count) * math.log1p(-chance))


def _lower_tail(count: int, total: int, chance: float) -> float:
    if chance >= 1:  # What 1 - chance rounds to, for a tiny chance.
        return 0.0
    term = tail = _binomial_pmf(count, total, chance)
    odds_against = (1 - chance) / chance
    for k in range(count, 0, -1):
        term *= odds_against * k / (total - k + 1)
        tail += term
        if term <= _NEGLIGIBLE * tail:
            break
    return min(tail, 1.0)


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
