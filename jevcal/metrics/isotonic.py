"""The reliability curve that needs no bins, and the Brier score split by it.

Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams for probabilistic
classifiers", call it CORP.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jevcal.metrics.calibration import Tally, brier


@dataclass(frozen=True)
class Step:
    """Probabilities from `low` to `high`, both included, came true at the rate `observed`."""

    low: float
    high: float
    count: int
    observed: float


@dataclass(frozen=True)
class Isotonic:
    """Brier score = miscalibration - discrimination + uncertainty."""

    steps: tuple[Step, ...]
    miscalibration: float  # What the best monotone correction would save on these very cases.
    discrimination: float  # What the corrected answers save over always giving the base rate.
    uncertainty: float  # The score of the base rate.

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"steps": [asdict(step) for step in self.steps]}


def isotonic(seen: Tally) -> Isotonic:
    """Pool adjacent violators, every falling run at once, until the rates rise.

    >>> from jevcal.metrics.calibration import tally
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
        tuple(map(Step, *(column.tolist() for column in columns))),
        miscalibration=max(brier(seen) - corrected, 0.0),
        discrimination=max(uncertainty - corrected, 0.0),
        uncertainty=uncertainty,
    )
