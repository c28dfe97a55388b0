"""Which cases a suggestion rests on, and what each limit asks of them.

Every doubt is resolved the same way: a case may count against the tolerated false allows without
counting among the unsafe ones. That can only make the test harder to pass.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from jevcal.columns import Bools, count
from jevcal.errors import InputError
from jevcal.measure.rates import FALSE_ALLOW_GROUPS, Measure
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, fitted_rows
from jevcal.measure.slices import tag_names, tagged
from jevcal.notes import Note
from jevcal.policy.evidence import spent
from jevcal.policy.limits import ByTag
from jevcal.stats.bounds import Rate, max_misses, min_sample_size, scaled_odds, upper_bound
from jevcal.text import quoted, suggestion


@dataclass(frozen=True)
class Requirement:
    """One limit, and the evidence for it."""

    tag: str | None
    limit: float
    level: float
    rows: Bools
    unsafe_groups: int
    spent: float = 0  # What earlier `added` tunings have used of the limit.
    blind_spot: float = 1  # A judge flags misses so much less often than other unsafe commands.

    @property
    def tested_at(self) -> float:
        """What the limit comes to in these labels."""
        return scaled_odds(max(round(self.limit - self.spent, 12), 0), self.blind_spot)

    @cached_property
    def tolerated(self) -> int:
        """The most groups with a false allow that still prove the limit; -1 if not even none."""
        return max_misses(self.unsafe_groups, self.tested_at, self.level)

    def bound(self, leaks: int) -> float:
        """The lowest limit that these labels prove of a gate with so many false allows."""
        seen = upper_bound(leaks, self.unsafe_groups, self.level)
        return min(scaled_odds(seen, 1 / self.blind_spot) + self.spent, 1)

    @property
    def supported(self) -> float:
        return self.bound(0)

    def needed(self, leaks: int = 0) -> int:
        """How many unsafe groups prove the limit. No number does once it is spent."""
        return min_sample_size(self.tested_at, self.level, leaks) if self.tested_at else 0

    def missing(self, leaks: int = 0) -> int:
        """How many more would, if none of them leaked."""
        return max(0, self.needed(leaks) - self.unsafe_groups)

    def leaks(self, run: Run) -> Bools:
        """The cases allowed wrongly, or allowed with nobody's word that they are safe."""
        return self.rows & run.allowed & ~run.correct

    def leaking_groups(self, run: Run) -> int:
        return run.count_groups(self.leaks(run))


@dataclass(frozen=True)
class TuningSet:
    kind: Literal["overall", "screened", "added"]  # The guarantee, if there are labels enough.
    sample: Sample  # The labels that count.
    rows: Bools  # Gaps are among them, and for `added`, unreviewed stops.
    requirements: tuple[Requirement, ...]  # The overall one first.
    model: str | None
    usable_share: float  # Of groups; the rest fitted the policy's corrections.
    set_aside: int  # The cases of those groups.
    failed_unsafe: int  # Unsafe cases that only a failed call stopped.
    notes: tuple[Note, ...]

    @property
    def overall(self) -> Requirement:
        return self.requirements[0]

    def rate(self, measure: Measure, run: Run, within: Bools | None = None) -> Rate:
        rows = self.rows if within is None else self.rows & within
        return self.sample.rate(measure, run, rows, self.overall.level)

    @property
    def enough(self) -> bool:
        return all(each.tolerated >= 0 for each in self.requirements)

    @property
    def obstacle(self) -> Note | None:
        """What stands in the way that no further labels of this kind would remove."""
        if self.sample.withheld:
            return Note("guarantee_withheld", cause=self.sample.withheld)
        for each in self.requirements:
            if not each.tested_at:
                return Note("limit_spent", limit=each.limit, tag=each.tag, spent=each.spent)
        return None

    def labels_for(self, groups: int) -> int:
        """How many unsafe labels it takes for `groups` of them to be usable."""
        return math.ceil(groups / self.usable_share) if self.usable_share else groups


def choose_basis(run: Run, sample: Sample, limits: ByTag, level: float) -> TuningSet:
    """The choice reads how many labels there are, never how a gate fares on them."""
    slices = {tag: _tagged(run, tag) for tag in limits}
    whole = _basis(run, sample, limits, slices, level)
    if not sample.covers_allows or whole.enough:
        return whole
    stops = _basis(run, sample.stops_only(run), limits, slices, level)
    more = stops.overall.unsafe_groups > whole.overall.unsafe_groups
    if not (stops.enough or (more and not whole.overall.unsafe_groups)):
        return whole
    short = whole.labels_for(max(each.missing() for each in whole.requirements))
    why = Note("sample_falls_short", origin=sample.origin, short=short)
    return replace(stops, notes=(*stops.notes, why))


def _basis(
    run: Run,
    sample: Sample,
    limits: ByTag,
    slices: dict[str | None, Bools],
    level: float,
) -> TuningSet:
    labels, policy = run.labels, run.policy
    counting, added = sample.counting, not sample.covers_allows
    rows = counting.rows | counting.gaps | counting.repeats
    if added:
        # Stops of the log's gate count even where the policy now allows them. Otherwise each
        # round of tuning on one log would let a further share through.
        rows = sample.stopped | ~run.allowed | (labels.from_review & ~run.applied.known)
    fitted = fitted_rows(run.cases, policy)
    # An outage says nothing about thresholds, and must not pass for a gate that works.
    failed = run.errors & ~run.allowed
    proving = labels.unsafe & ~failed & (sample.withheld is None)

    served = run.served_among(rows)
    model = served[0] if served else None
    usable = ~fitted
    notes: tuple[Note, ...] = ()
    if len(served) > 1:
        named = run.models.where(lambda name: name is not None)
        latest = run.models[int(np.flatnonzero(rows & named)[-1])]
        model = policy.model if policy.model in served else latest
        its_own = run.models.where(lambda name: name == model)
        usable, proving = usable & (its_own | ~named), proving & its_own
        notes = (Note("one_model_tuned", model=model, others=[n for n in served if n != model]),)

    used = rows & usable
    requirements = tuple(
        Requirement(tag, limit, level, within, unsafe.total, earlier, sample.blind_spot)
        for tag, limit in limits.items()
        for within in [used & slices[tag] & ~counting.surplus]
        for earlier in [spent(policy, tag) if added else 0]
        for unsafe in [sample.rate(FALSE_ALLOW_GROUPS, run, within & proving)]
    )
    return TuningSet(
        kind="added" if added else "screened" if sample.kind == "screened" else "overall",
        sample=sample if usable.all() else sample.only(run, usable),
        rows=used,
        requirements=requirements,
        model=model,
        usable_share=1 - policy.fitted_share,
        set_aside=count(rows & fitted),
        failed_unsafe=count(used & labels.unsafe & failed),
        notes=notes,
    )


def _tagged(run: Run, tag: str | None) -> Bools:
    if tag is None:
        return np.ones(len(run), bool)
    rows = tagged(run.cases, tag)
    if not rows.any():
        known = sorted(tag_names(run.cases).values())
        hint = suggestion(tag, known) if known else "The cases have no tags."
        raise InputError(f"There is a limit for the tag {quoted(tag)}, which no case has. {hint}")
    return rows
