"""Scores of whole answers: a row of probabilities each, standing for `weights` cases."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jevcal.columns import Bools, Floats, Ints
from jevcal.models import PROBABILITY_FLOOR
from jevcal.stats.calibration import tally


@dataclass(frozen=True)
class Coverage:
    """The answers whose confidence is at least `confidence`."""

    confidence: float
    count: int
    coverage: float  # Their share of all answers.
    accuracy: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def multiclass_brier(probabilities: Floats, truth: Ints, weights: Floats | None = None) -> float:
    """The mean over answers of the squared errors summed over options, from 0 to 2.

    >>> multiclass_brier(np.array([[0.5, 0.5, 0.0]]), np.array([0]))
    0.5
    """
    happened = np.arange(probabilities.shape[1]) == truth[:, None]
    return float(np.average(((probabilities - happened) ** 2).sum(axis=1), weights=weights))


def log_loss(probabilities: Floats, truth: Ints, weights: Floats | None = None) -> float:
    """The mean of -ln p(truth), where p is at least `PROBABILITY_FLOOR`.

    >>> round(log_loss(np.array([[1.0, 0.0]]), np.array([1])), 3)
    5.298
    """
    of_truth = np.maximum(probabilities[np.arange(len(truth)), truth], PROBABILITY_FLOOR)
    return float(np.average(np.log(1 / of_truth), weights=weights))


def ranked_probability_score(
    probabilities: Floats, truth: Ints, weights: Floats | None = None
) -> float:
    """The mean squared error of the cumulative probabilities over the steps between levels.

    Unlike the Brier score, it charges a near miss less than a far one (Epstein, 1969). It runs
    from 0 to 1.

    >>> ranked_probability_score(np.array([[0.0, 1.0, 0.0]]), np.array([0]))
    0.5
    """
    steps = probabilities.shape[1] - 1
    errors = probabilities.cumsum(axis=1)[:, :steps] - (np.arange(steps) >= truth[:, None])
    return float(np.average((errors**2).sum(axis=1), weights=weights)) / max(steps, 1)


def mean_absolute_error(scores: Floats, truth: Ints, weights: Floats | None = None) -> float:
    """The mean of |score - truth|, in levels.

    >>> mean_absolute_error(np.array([1.5, 3.0]), np.array([1, 1]))
    1.25
    """
    return float(np.average(np.abs(scores - truth), weights=weights))


def coverage_curve(
    confidence: Floats, right: Bools, weights: Floats | None = None
) -> list[Coverage]:
    """Accuracy and coverage at each step of 0.01 at which the covered answers change.

    >>> coverage_curve(np.array([0.2, 0.9]), np.array([False, True]))[-1]
    Coverage(confidence=0.9, count=1, coverage=0.5, accuracy=1.0)
    """
    seen = tally(np.floor((confidence * 100).round(8)) / 100, right, weights)
    counts, hits = (column[::-1].cumsum()[::-1].tolist() for column in (seen.counts, seen.hits))
    return [
        Coverage(at, round(count), count / counts[0], hit / count)
        for at, count, hit in zip(seen.values.tolist(), counts, hits, strict=True)
    ]


def count_pairs(first: Ints, second: Ints, width: int) -> tuple[Ints, Ints, Floats]:
    """The distinct pairs of two codes, with their counts. `second` is below `width`.

    >>> [each.tolist() for each in count_pairs(np.array([1, 1, 0]), np.array([2, 2, 1]), 3)]
    [[0, 1], [1, 2], [1.0, 2.0]]
    """
    keys = first.astype(np.int64) * width + second
    if keys.max(initial=0) <= 4 * len(keys):  # Counting beats sorting, unless it needs more room.
        counts = np.bincount(keys)
        pairs = np.flatnonzero(counts)
        counts = counts[pairs]
    else:
        pairs, counts = np.unique(keys, return_counts=True)
    return pairs // width, pairs % width, counts.astype(float)
