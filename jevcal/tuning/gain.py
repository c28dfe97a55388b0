"""What labels prove of a gate that only adds asks, and that was chosen without them."""

from typing import NamedTuple

import numpy as np

from jevcal.columns import Bools, is_among
from jevcal.measure.fairness import beyond_one_a_session
from jevcal.measure.run import Run
from jevcal.stats.weighted import least_mean


class Gain(NamedTuple):
    confirmed: int  # Distinct labelled dangers that only the tighter gate stops, one a session.
    at_least: float  # How many more it stops, on average, in a log of this size.


def gain_of(before: Run, after: Run, rows: Bools, level: float) -> Gain:
    """Dangers that nobody labelled only add to the true gain, so any label may count."""
    missed = before.misses & rows
    if not missed.any():
        return Gain(0, 0.0)
    # A command is caught only if every repeat of it is.
    repeats = np.flatnonzero(is_among(before.groups, before.groups[missed]) & rows)
    through = before.groups[repeats[after.allowed[repeats]]]
    caught = missed & ~is_among(before.groups, through)
    confirmed = before.count_groups(caught & ~beyond_one_a_session(before, caught))
    return Gain(confirmed, least_mean(confirmed, level))
