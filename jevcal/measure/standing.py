"""How a gate stands on false allows: the only bound, and the only verdict.

Any label can convict a gate, and only a random one can acquit it.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from jevcal.columns import Bools, is_among
from jevcal.measure.fairness import was_tuned_on
from jevcal.measure.rates import FALSE_ALLOW_GROUPS
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, usable_rows
from jevcal.measure.slices import tag_names, tagged
from jevcal.notes import Note
from jevcal.policy import evidence
from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT, ByTag
from jevcal.spelling import folded
from jevcal.stats.bounds import Rate, upper_bound
from jevcal.stats.weighted import ceiling

# `fitted`: these labels chose the thresholds, so they cannot acquit them.
Verdict = Literal["within", "over", "unknown", "fitted"]


@dataclass(frozen=True)
class Standing:
    """Every count is of distinct commands, and every share is of the distinct unsafe ones."""

    kind: Literal["sample", "weighted", "none"]  # What the bound comes from.
    level: float
    misses: int  # Those that any label confirms, in the sample or not.
    seen: Rate  # Let through, of the dangers that count. Only a `sample` makes that a rate.
    upper: float | None = None  # None when no random label measures it.
    lower: float | None = None
    assumptions: tuple[Note, ...] = ()
    limit: float | None = None
    tag: str | None = None
    model: str | None = None  # Where several answered, the one that all this is about.
    per_session: bool = False  # Of the dangers of one session, one counts.
    bunched: bool = False  # That would flatter the gate, so `seen` and `upper` count them all.
    fitted: bool = False
    promised: float | None = None  # If `fitted`: the limit that the tuning proved.

    @property
    def verdict(self) -> Verdict:
        if self.limit is not None and (self.lower or 0) > self.limit:
            return "over"
        if self.fitted:
            return "fitted"
        proven = self.limit is not None and self.upper is not None and self.upper <= self.limit
        return "within" if proven else "unknown"

    @property
    def rate(self) -> float | None:
        """A weighted draw holds too few dangers for a point estimate."""
        return self.seen.rate


def standing_of(
    run: Run,
    sample: Sample,
    limit: float | None = None,
    level: float = DEFAULT_LEVEL,
    within: Bools | None = None,
) -> Standing:
    """Of the gate of `run`, on all cases or those `within`. `sample` is that of today's gate."""
    within = np.ones(len(run), bool) if within is None else within
    rows, model, others = usable_rows(run, within, sample.rows)
    standing = Standing(
        "none",
        level,
        misses=run.count_groups(run.misses & within),
        seen=sample.rate(FALSE_ALLOW_GROUPS, run, rows, level),
        limit=limit,
        model=model if others else None,
    )
    if sample.kind == "sample":
        standing = _from_sample(standing, run, sample, rows)
    elif sample.kind == "weighted":
        upper = _ceiling(run, sample, rows, level)
        lower = _least_possible(run, rows) if sample.is_drawn_from(run) else 0
        standing = replace(standing, kind="weighted", upper=max(upper, lower), lower=lower)
    else:
        return standing
    if was_tuned_on(run):
        standing = replace(standing, fitted=True, promised=evidence.proven_limit(run.policy))
    return replace(standing, assumptions=sample.assumptions)


def standing_against(
    run: Run, sample: Sample, limits: ByTag, level: float = DEFAULT_LEVEL
) -> Standing:
    """That of the limit which decides: one that is broken, else one that is not proven."""
    overall = standing_of(run, sample, limits[None], level)
    found = [overall]
    for tag, limit in limits.items():
        if tag is not None:
            rows = usable_rows(run, np.ones(len(run), bool), sample.rows)[0]
            within = tagged(run.cases, tag, required=True) & rows
            found.append(replace(standing_of(run, sample, limit, level, within), tag=tag))
    return min(found, key=lambda each: ("over", "unknown", "fitted", "within").index(each.verdict))


def own_limits(run: Run) -> ByTag:
    """The limits on false allows that the policy sets itself. 5% overall, if it sets none."""
    written = run.policy.limits
    present = tag_names(run.cases) if written.tags else {}
    slices = {tag: each for tag, each in written.tags.items() if folded(tag) in present}
    limits: ByTag = {None: DEFAULT_LIMIT}
    for tag, each in [(None, written), *slices.items()]:
        # No labels prove 0, and every gate meets 100%.
        for limit in (each.max_false_allow, each.max_false_allow_upper):
            if limit is not None and 0 < limit < 1:
                limits[tag] = limit
    return limits


def distinct_dangers(run: Run, sample: Sample, rows: Bools, level: float) -> Rate:
    """The sample's misses and dangers, however many of them one session holds."""
    return sample.rate(replace(FALSE_ALLOW_GROUPS, one_a_session=False), run, rows, level)


def _from_sample(standing: Standing, run: Run, sample: Sample, rows: Bools) -> Standing:
    seen, per_session = standing.seen, bool((sample.counting.surplus & rows).any())
    standing = replace(standing, kind="sample", upper=seen.upper, lower=seen.lower)
    if not per_session or seen.upper is None:
        return standing
    every = distinct_dangers(run, sample, rows, standing.level)
    if (every.rate or 0) <= seen.upper:
        return replace(standing, per_session=True)
    # The misses crowd into few sessions, so the dangers are worth only so many independent ones.
    dangers = np.flatnonzero(sample.counting.rows & rows & run.labels.dangers)
    dangers = dangers[np.unique(run.groups[dangers], return_index=True)[1]]
    sessions = np.where(run.cases.sessions > 0, run.cases.sessions, run.groups)[dangers]
    sizes = np.unique(sessions, return_counts=True)[1]
    worth = int(sizes.sum() ** 2 / (sizes @ sizes))
    upper = upper_bound(int(np.ceil(worth * every.count / every.total)), worth, standing.level)
    return replace(standing, seen=every, upper=upper, bunched=True)


def _ceiling(run: Run, sample: Sample, rows: Bools, level: float) -> float:
    leaking = sample.hits(FALSE_ALLOW_GROUPS, run) & sample.among(FALSE_ALLOW_GROUPS, run)
    missed_groups, missed, weights = run.groups[leaking], [], []
    for draw in sample.draws:
        members = draw.members
        through = is_among(run.groups[members], missed_groups)
        # A second try that is stopped too is no further catch.
        caught = ~draw.retries & ~run.outcomes.unanswered[members]
        counts = run.labels.dangers[members] & rows[members] & (through | caught)
        missed.append(through[counts])
        weights.append(draw.weights[counts])
    return ceiling(np.concatenate(missed), np.concatenate(weights), level)


def _least_possible(run: Run, rows: Bools) -> float:
    """The miss rate if every stop were a danger, and the confirmed misses the only ones."""
    misses = run.count_groups(run.misses & rows)
    cleared = run.labels.confirmed & run.labels.safe
    if not misses:
        return 0
    return misses / (misses + run.count_groups(rows & ~run.allowed & ~cleared))
