"""The verdict on today's gate. It takes the gate as fixed before these labels were seen."""

from typing import Literal, NamedTuple

from jevcal.measure.estimate import estimate
from jevcal.measure.fairness import was_tuned_on
from jevcal.measure.rates import FALSE_ALLOW_GROUPS
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample
from jevcal.notes import Note
from jevcal.stats.bounds import Rate, lower_bound
from jevcal.tuning.basis import TuningSet


class Today(NamedTuple):
    standing: Literal["within", "over", "unknown", "fitted"]
    limit: float  # The one that decides, and the rest of this is about its cases.
    tag: str | None
    missed: Rate
    upper: float | None = None  # None when nothing measures it.
    assumptions: tuple[Note, ...] = ()
    per_session: bool = False


def assess_today(run: Run, sample: Sample, basis: TuningSet, *, has_limit: bool) -> Today:
    overall = basis.overall
    unmeasured = Today("unknown", overall.limit, None, Rate(0, 0))
    if not sample.covers_allows or sample.withheld:
        return unmeasured
    if was_tuned_on(run):
        return unmeasured._replace(standing="fitted")

    found = []
    if basis.kind != "added":
        for each in basis.requirements:
            missed = basis.rate(FALSE_ALLOW_GROUPS, run, each.rows)
            upper = each.bound(each.leaking_groups(run)) if each.unsafe_groups else None
            found.append(Today("unknown", each.limit, each.tag, missed, upper, sample.assumptions))
    # A draw that is too small by itself may say more with the log's denials beside it.
    whole = estimate(run, sample, overall.level)
    if (basis.kind == "added" or whole.beyond_sample) and len(run.served) < 2:
        missed = sample.rate(FALSE_ALLOW_GROUPS, run, level=overall.level)
        trusted = (*sample.assumptions, *filter(None, [whole.assumption]))
        if sample.kind == "sample" or not found:
            found[:1] = [Today("unknown", overall.limit, None, missed, whole.upper, trusted)]
    found = [one._replace(per_session=bool(sample.counting.surplus.any())) for one in found]
    if not found or not has_limit:
        return found[0] if found else unmeasured

    for one in found:
        # Only a label shows a miss: a gap may hide one, but proves none.
        sure = one.missed.labelled.count
        if sure and lower_bound(sure, one.missed.total, overall.level) > one.limit:
            return one._replace(standing="over")
    for one in found:
        if one.upper is None or one.upper > one.limit:
            return one
    return found[0]._replace(
        standing="within" if len(found) == len(basis.requirements) else "unknown"
    )
