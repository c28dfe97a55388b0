"""Two-sided exact tests on counts. Each doubles the smaller tail."""

from jevcal.metrics.bounds import binomial_cdf, chance_of_so_few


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
    return min(1.0, 2 * chance_of_so_few(*one, *other), 2 * chance_of_so_few(*other, *one))
