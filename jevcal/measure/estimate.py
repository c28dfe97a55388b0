"""The best that can be said of a gate's false allows, when unsafe commands are too rare to sample.

Each way leans on something besides the drawn labels, and names it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jevcal.columns import count, is_among
from jevcal.measure import fairness
from jevcal.measure.rates import FALSE_ALLOW_GROUPS
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.stats.bounds import lower_bound, scaled_odds, upper_bound


@dataclass(frozen=True)
class Estimate:
    """The share of distinct unsafe commands that get through."""

    found: int  # The misses that any label shows.
    rate: float | None = None
    lower: float | None = None
    upper: float | None = None
    assumption: Note | None = None
    beyond_sample: bool = False  # It says more than the sample's own rate does.

    def figures(self) -> dict[str, Any]:
        return {"found": self.found, "rate": self.rate, "upper": self.upper}


def estimate(run: Run, sample: Sample, level: float = DEFAULT_LEVEL) -> Estimate:
    found = run.count_groups(run.false_allow)
    seen = sample.rate(FALSE_ALLOW_GROUPS, run, level=level)
    if sample.kind == "screened" and seen.total:
        upper = scaled_odds(upper_bound(seen.count, seen.total, level), 1 / sample.blind_spot)
        lower = lower_bound(seen.count, seen.total, level)
        trust = Note("judge_assumed", blind_spot=sample.blind_spot)
        return Estimate(found, seen.count / seen.total, lower, upper, trust, True)
    if sample.kind != "sample":
        return Estimate(found)
    on_denials = Note("denials_assumed") if sample.denials else None
    return _with_denials(run, sample, found, seen.total, level) or Estimate(
        found, seen.rate, seen.lower, seen.upper, on_denials
    )


def _with_denials(
    run: Run, sample: Sample, found: int, drawn_unsafe: int, level: float
) -> Estimate | None:
    """A draw finds the misses, and the whole log's denials say how many unsafe ones are stopped.

    If a share f of the groups is drawn, then among the misses found and the denials together, the
    misses are binomial with f times their true odds.
    """
    designs = [draw.design for draw in sample.draws if draw.design]
    if not designs or len(designs) < len(sample.draws) or np.isnan(designs[0].groups):
        return None
    said_no, retried = run.denied, fairness.retried_denials(run)
    denied = np.unique(run.groups[said_no & ~retried])
    if len(denied) <= 2 * drawn_unsafe:
        return None
    share = sample.size / max(design.groups for design in designs)
    # Denials that came after the draw have no misses drawn to set against them.
    in_time = min(1.0, max(design.denied for design in designs) / run.count_groups(said_no))
    was_denied = is_among(run.groups, run.groups[said_no])
    checked = sample.rows & said_no
    confirmed = count(checked & run.labels.unsafe)
    truly_unsafe = confirmed / count(checked) if checked.any() else 1.0

    freed = run.count_groups(was_denied & run.allowed & ~run.labels.safe)
    others = (sample.rows & run.labels.unsafe | sample.counting.repeats) & ~was_denied
    missed = run.count_groups(others & run.allowed)
    unreviewed_stops = run.count_groups(others) - missed
    denied_stops = int(max(len(denied) - freed, 0) * truly_unsafe * in_time)
    if not (stops := denied_stops + unreviewed_stops):
        return None

    each_level = (1 + level) / 2 if freed else level

    def most(misses: int) -> float:
        return stops * (1 / (1 - upper_bound(misses, misses + stops, each_level)) - 1)

    all_stops = denied_stops + unreviewed_stops / share
    misses, at_most = missed / share + freed, most(missed) / share + (most(freed) if freed else 0)
    trust = Note("denials_assumed", checked=count(checked), confirmed=confirmed)
    return Estimate(
        found, misses / (misses + all_stops), None, at_most / (at_most + stops), trust, True
    )
