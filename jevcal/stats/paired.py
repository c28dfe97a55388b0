"""Whether a rate really changed, judged on the same cases before and after."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from jevcal.columns import Bools, Ints, count
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.stats.bounds import sign_test


@dataclass(frozen=True)
class PairedRate:
    before: int
    after: int
    total: int
    groups_up: int
    groups_down: int
    p_value: float
    interval: tuple[float, float] | None  # Of the rate after, less the rate before.
    level: float

    @property
    def significant(self) -> bool:
        return self.p_value <= 1 - self.level

    @property
    def direction(self) -> int:
        """1 for a significant rise, -1 for a significant fall, 0 for what chance explains."""
        return int(np.sign(self.groups_up - self.groups_down)) if self.significant else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "before": self.before,
            "after": self.after,
            "total": self.total,
            "groups_up": self.groups_up,
            "groups_down": self.groups_down,
            "interval": self.interval and list(self.interval),
            "p_value": self.p_value,
            "significant": self.significant,
        }


def paired_rate(
    before: Bools, after: Bools, groups: Ints, level: float = DEFAULT_LEVEL
) -> PairedRate:
    """Compare two outcomes per case. A group counts once, by the sign of its net change.

    The test is exact. The interval is the Wald interval after adding one group that rose and
    one that fell, with the variance taken over groups, so that it is never empty.

    >>> before, after = np.zeros(100, bool), np.arange(100) < 6
    >>> paired_rate(before, after, np.arange(100)).significant
    True
    >>> paired_rate(before, after, np.arange(100) // 10).significant  # six copies of one case
    False
    """
    if not len(groups):
        return PairedRate(0, 0, 0, 0, 0, 1.0, None, level)
    order = np.argsort(groups)
    ordered = groups[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    net = np.add.reduceat((after.astype(np.int64) - before)[order], starts)
    sizes = np.diff(starts, append=len(groups))
    ups, downs = count(net > 0), count(net < 0)
    p_value = sign_test(ups, downs)

    typical = float((sizes**2).sum() / sizes.sum())  # The size of a random case's group.
    padded_net = np.append(net, [typical, -typical])
    padded_sizes = np.append(sizes, [typical, typical])
    centre = float(padded_net.sum() / padded_sizes.sum())
    spread = math.sqrt(((padded_net - centre * padded_sizes) ** 2).sum()) / padded_sizes.sum()
    reach = NormalDist().inv_cdf((1 + level) / 2) * float(spread)
    # The interval is approximate, so it may never rule out what the exact test leaves open.
    inside = [centre - reach, centre + reach, float(net.sum() / len(groups))]
    if p_value > 1 - level:
        inside.append(0.0)
    interval = (max(-1.0, min(inside)), min(1.0, max(inside)))
    return PairedRate(
        count(before), count(after), len(groups), ups, downs, p_value, interval, level
    )
