"""Whether probabilities mean what they say, for one yes-or-no event.

Everything works on counts per distinct probability. Tied answers are therefore never split,
order cannot matter, and a million cases cost the same as a hundred.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jevcal.columns import Bools, Floats, Ints
from jevcal.errors import InputError
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.spelling import as_number
from jevcal.stats.bounds import interval
from jevcal.stats.weighted import weighted_interval
from jevcal.text import quoted

DEFAULT_BINS = 10
MAX_BINS = 100
_DECIMALS = 10  # 0.8099999999999999 is 0.81.
_NOISE_DRAWS = 2000
_NOISE_QUANTILE = 0.99


class Tally(NamedTuple):
    """Distinct values in rising order, how often each was given, and how often the event came."""

    values: Floats
    counts: Floats
    hits: Floats
    copies: Floats | None = None  # Over the cases with each value, the sum of their groups' sizes.

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def independent(self, cell: Ints) -> Floats:
        """How many independent cases each cell is worth, if a group's cases err together.

        This is Kish's effective sample size, (Σs)² / Σs² over the groups' sizes s.

        >>> tally([0.9] * 20, [True] * 20, copies=[10] * 20).independent(np.array([0])).tolist()
        [2.0]
        """
        counts = _sums(cell, self.counts)
        if self.copies is None:
            return counts
        worth: Floats = np.ceil((counts**2 / _sums(cell, self.copies).clip(1)).round(6))
        return worth


@dataclass(frozen=True)
class Bin:
    """The probabilities in (low, high]; the first bin also holds 0."""

    low: float
    high: float
    count: int
    hits: int
    predicted: float  # Their mean.
    observed: float  # hits / count, with its two-sided exact interval below.
    lower: float
    upper: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Weighted(NamedTuple):
    """The labels of a weighted draw, beside the log that they stand for."""

    values: Floats
    happened: Bools
    weights: Floats  # None is above 1 in any one draw.
    population: Floats  # The probability that each command of the log was given.
    floor: float  # What one of those weighs.


class Noise(NamedTuple):
    """The ECE of a perfectly calibrated model that gives the same probabilities."""

    floor: float  # Its mean.
    ceiling: float  # What it exceeds once in a hundred samples.


def tally(
    values: ArrayLike,
    happened: ArrayLike,
    weights: ArrayLike | None = None,
    copies: ArrayLike | None = None,
) -> Tally:
    """Count by distinct value. A row stands for `weights` cases; NaN values are left out.

    >>> tally([0.9, 0.2, 0.9], [True, False, False]).hits.tolist()
    [0.0, 1.0]
    """
    given = np.asarray(values, float)
    cases = np.ones(len(given)) if weights is None else np.asarray(weights, float)
    kept = ~np.isnan(given) & (cases > 0)
    distinct, codes = np.unique(given[kept].round(_DECIMALS), return_inverse=True)
    hits = (cases * np.asarray(happened, float))[kept]
    sizes = None if copies is None else _sums(codes, np.asarray(copies, float)[kept])
    return Tally(distinct, _sums(codes, cases[kept]), _sums(codes, hits), sizes)


def parse_bins(given: int | str) -> int:
    """
    >>> parse_bins("15")
    15
    """
    bins = as_number(str(given))
    if bins not in range(1, MAX_BINS + 1):
        raise InputError(f"--bins must be from 1 to {MAX_BINS}, not {quoted(given)}.")
    return int(bins)


def bin_of(probabilities: Floats, bins: int) -> Ints:
    """
    >>> bin_of(np.array([0, 0.1, 0.1 + 0.2, 0.31, 1]), 10).tolist()
    [0, 0, 2, 3, 9]
    """
    edge_above: Ints = np.ceil((probabilities * bins).round(_DECIMALS - 2)).astype(int)
    return np.maximum(edge_above - 1, 0)


def ece(seen: Tally, bins: int = DEFAULT_BINS) -> float:
    """Expected calibration error: the sum over equal-width bins of |sum(p) - hits|, over n.

    This is the binned estimate of Naeini, Cooper and Hauskrecht (2015).

    >>> ece(tally([0.9, 0.9], [True, False], weights=[900, 100]))
    0.0
    """
    gaps = _sums(bin_of(seen.values, bins), seen.values * seen.counts - seen.hits)
    return round(float(np.abs(gaps).sum()) / seen.total, 14)


def ece_noise(seen: Tally, bins: int = DEFAULT_BINS) -> Noise:
    """Draw outcomes from the probabilities themselves. The seed is fixed, so results repeat.

    One answer of 0.5 is off by a half, whatever happens:

    >>> ece_noise(tally([0.5], [True]))
    Noise(floor=0.5, ceiling=0.5)
    """
    # Finer probabilities than two decimals are pooled within their bin, to bound the work.
    cell = bin_of(seen.values, bins) * 101 + np.rint(seen.values * 100).astype(int)
    cells, codes = np.unique(cell, return_inverse=True)
    counts, expected = _sums(codes, seen.counts), _sums(codes, seen.values * seen.counts)
    trials = np.rint(seen.independent(codes)).astype(int).clip(1)[:, None]
    hits = (counts[:, None] / trials) * np.random.default_rng(0).binomial(
        trials,
        (expected / counts).clip(0, 1)[:, None],
        (len(cells), _NOISE_DRAWS),
    )
    starts = np.flatnonzero(np.diff(cells // 101, prepend=-1))
    errors = np.abs(np.add.reduceat(hits - expected[:, None], starts)).sum(axis=0) / seen.total
    return Noise(float(errors.mean()), float(np.quantile(errors, _NOISE_QUANTILE)))


def reliability(seen: Tally, bins: int = DEFAULT_BINS, level: float = DEFAULT_LEVEL) -> list[Bin]:
    """The bins that hold a case: the share that came true, with its Clopper-Pearson interval.

    >>> [only] = reliability(tally([0.85] * 10, [True, False] * 5))
    >>> only.predicted, only.observed, round(only.lower, 4), round(only.upper, 4)
    (0.85, 0.5, 0.1871, 0.8129)
    """
    place = bin_of(seen.values, bins)
    columns = (seen.counts, seen.hits, seen.values * seen.counts)
    sums = [*(_sums(place, column) for column in columns), seen.independent(place)]
    rows = zip(*(column.tolist() for column in sums), strict=True)
    return [
        Bin(
            number / bins,
            (number + 1) / bins,
            round(count),
            round(hits),
            round(predicted / count, 14),
            hits / count,
            *_interval(hits * worth / count, round(worth), level),
        )
        for number, (count, hits, predicted, worth) in enumerate(rows)
        if count
    ]


def weighted_reliability(
    drawn: Weighted, bins: int = DEFAULT_BINS, level: float = DEFAULT_LEVEL
) -> list[Bin]:
    """As `reliability`. A bin counts its labels, and weighs them for its shares.

    >>> values, happened = np.full(3, 0.85), np.array([True, True, False])
    >>> drawn = Weighted(values, happened, np.array([1, 0.5, 0.5]), values.repeat(100), 0.01)
    >>> [(each.count, each.observed) for each in weighted_reliability(drawn)]
    [(3, 0.75)]
    """
    place, found = bin_of(drawn.values, bins), []
    known = drawn.population[~np.isnan(drawn.population)]
    in_log = np.bincount(bin_of(known, bins), minlength=bins)
    for number in np.unique(place).tolist():
        values, happened, weights = (column[place == number] for column in drawn[:3])
        unseen = min(1.0, drawn.floor * max(int(in_log[number]) - len(values), 0))
        shares = (float(np.average(each, weights=weights)) for each in (values, happened))
        edges, counts = (number / bins, (number + 1) / bins), (len(values), int(happened.sum()))
        ends = weighted_interval(happened, weights, unseen, level)
        found.append(Bin(*edges, *counts, next(shares), next(shares), *ends))
    return found


def _interval(hits: float, total: int, level: float) -> tuple[float, float]:
    """A fraction of a hit widens it on both sides."""
    low, high = math.floor(round(hits, 6)), math.ceil(round(hits, 6))
    return interval(low, total, level)[0], interval(high, total, level)[1]


def brier(seen: Tally) -> float:
    """The mean of (p - outcome)² (Brier, 1950).

    >>> brier(tally([0.5, 1.0], [True, False]))  # (0.25 + 1) / 2
    0.625
    """
    misses = seen.counts - seen.hits
    return float(seen.hits @ (1 - seen.values) ** 2 + misses @ seen.values**2) / seen.total


def auroc(seen: Tally) -> float | None:
    """The chance that a hit has a higher value than a miss, ties counting half.

    >>> auroc(tally([0.1, 0.5, 0.5, 0.9], [False, False, True, True]))
    0.875
    """
    misses = seen.counts - seen.hits
    pairs = float(seen.hits.sum() * misses.sum())
    return float(seen.hits @ (misses.cumsum() - misses / 2)) / pairs if pairs else None


def _sums(codes: Ints, weights: Floats) -> Floats:
    return np.bincount(codes, weights).astype(float)


@dataclass(frozen=True)
class Plateau:
    """Probabilities from `low` to `high`, both included, came true at the rate `observed`."""

    low: float
    high: float
    count: int
    observed: float


@dataclass(frozen=True)
class Isotonic:
    """Brier score = miscalibration - discrimination + uncertainty."""

    steps: tuple[Plateau, ...]
    miscalibration: float  # What the best monotone correction would save on these very cases.
    discrimination: float  # What the corrected answers save over always giving the base rate.
    uncertainty: float  # The score of the base rate.

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"steps": [asdict(step) for step in self.steps]}


def isotonic(seen: Tally) -> Isotonic:
    """Pool adjacent violators, every falling run at once, until the rates rise.

    This is the CORP curve of Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams
    for probabilistic classifiers". It needs no bins, and splits the Brier score.

    >>> [step.observed for step in isotonic(tally([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1])).steps]
    [0.0, 0.5, 1.0]
    """
    first, counts, hits = np.arange(len(seen.values)), seen.counts, seen.hits
    while not (rises := np.diff(hits / counts, prepend=-1) > 0).all():
        starts = np.flatnonzero(rises)
        first = first[starts]
        counts, hits = np.add.reduceat(counts, starts), np.add.reduceat(hits, starts)
    last = np.append(first[1:], len(seen.values)) - 1
    columns = (seen.values[first], seen.values[last], np.rint(counts).astype(int), hits / counts)
    corrected = brier(Tally(hits / counts, counts, hits))
    base_rate = float(hits.sum()) / seen.total
    uncertainty = base_rate * (1 - base_rate)
    return Isotonic(
        tuple(map(Plateau, *(column.tolist() for column in columns))),
        miscalibration=max(brier(seen) - corrected, 0.0),
        discrimination=max(uncertainty - corrected, 0.0),
        uncertainty=uncertainty,
    )
