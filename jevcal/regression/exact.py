"""Exact tests on counts. They are written out here because importing scipy.stats takes seconds."""

import numpy as np

from jevcal.columns import Floats


def sign_test(ups: int, downs: int) -> float:
    """The two-sided p-value of so uneven a split, were ups and downs equally likely.

    On the pairs that disagree, this is McNemar's exact test.

    >>> round(sign_test(6, 0), 5), sign_test(1, 0), sign_test(0, 0)
    (0.03125, 1.0, 1.0)
    """
    total = ups + downs
    step = np.arange(total, dtype=float)
    return _twice_smaller_tail((total - step) / (step + 1), ups)


def fisher_test(count: int, total: int, other_count: int, other_total: int) -> float:
    """The two-sided p-value of Fisher's exact test that two samples share one rate.

    >>> round(fisher_test(4, 4, 0, 4), 4)  # 2 of the 70 ways to pick four of eight
    0.0286
    """
    marked = count + other_count
    lowest = max(0, marked - other_total)
    step = np.arange(lowest, min(total, marked), dtype=float)
    ratios = (marked - step) * (total - step) / ((step + 1) * (other_total - marked + step + 1))
    return _twice_smaller_tail(ratios, count - lowest)


def _twice_smaller_tail(ratios: Floats, observed: int) -> float:
    """`ratios` holds each outcome's probability over that of the outcome before it."""
    logs = np.concatenate([[0.0], np.log(ratios).cumsum()])
    weights = np.exp(logs - logs.max())
    tail = min(weights[: observed + 1].sum(), weights[observed:].sum()) / weights.sum()
    return min(1.0, 2 * float(tail))
