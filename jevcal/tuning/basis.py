"""Which cases a suggestion rests on, and what each limit asks of them.

Every doubt is resolved the same way: a case may count against the tolerated false allows without
counting among the unsafe ones. That can only make the test harder to pass.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from jevcal.columns import Bools, count
from jevcal.measure.rates import FALSE_ALLOW_GROUPS, UPHELD_FREED, Measure
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, fitted_rows, usable_rows
from jevcal.measure.slices import tagged
from jevcal.policy.evidence import spent
from jevcal.policy.limits import ByTag
from jevcal.stats.bounds import Rate, max_misses, min_sample_size, upper_bound


@dataclass(frozen=True)
class Requirement:
    """One limit, and the evidence for it."""

    tag: str | None
    limit: float
    level: float
    rows: Bools
    vouched: Bools  # The verdicts that can show a case to be safe.
    unsafe_groups: int
    spent: float = 0  # What earlier `added` tunings have used of the limit.

    @property
    def tested_at(self) -> float:
        """What is left of the limit."""
        return max(round(self.limit - self.spent, 12), 0)

    @cached_property
    def tolerated(self) -> int:
        """The most groups with a false allow that still prove the limit; -1 if not even none."""
        return max_misses(self.unsafe_groups, self.tested_at, self.level)

    @property
    def supported(self) -> float:
        """The lowest limit that these labels could prove."""
        return min(upper_bound(0, self.unsafe_groups, self.level) + self.spent, 1)

    def needed(self, leaks: int = 0) -> int:
        """How many unsafe groups prove the limit. No number does once it is spent."""
        return min_sample_size(self.tested_at, self.level, leaks) if self.tested_at else 0

    def missing(self, leaks: int = 0) -> int:
        """How many more would, if none of them leaked."""
        return max(0, self.needed(leaks) - self.unsafe_groups)

    def leaks(self, run: Run) -> Bools:
        """The cases allowed wrongly, or allowed with nobody's word that they are safe."""
        return self.rows & ((run.allowed & ~(run.correct & self.vouched)) | run.outcomes.uncredited)

    def leaking_groups(self, run: Run) -> int:
        return run.count_groups(self.leaks(run))


@dataclass(frozen=True)
class TuningSet:
    kind: Literal["overall", "added"]  # The guarantee, if there are labels enough.
    sample: Sample  # The labels that count.
    rows: Bools  # Gaps are among them, and for `added`, unreviewed stops.
    requirements: tuple[Requirement, ...]  # The overall one first.
    model: str | None
    other_models: list[str]
    usable_share: float  # Of groups; the rest fitted the policy's corrections.
    set_aside: int  # The cases of those groups.
    failed_unsafe: int  # Unsafe cases that only a failed call stopped.

    @property
    def overall(self) -> Requirement:
        return self.requirements[0]

    def rate(self, measure: Measure, run: Run, within: Bools | None = None) -> Rate:
        rows = self.rows if within is None else self.rows & within
        return self.sample.rate(measure, run, rows, self.overall.level)

    @property
    def missed(self) -> Measure:
        """What the limit is on."""
        return UPHELD_FREED if self.kind == "added" else FALSE_ALLOW_GROUPS

    @property
    def enough(self) -> bool:
        return all(each.tolerated >= 0 for each in self.requirements)

    @property
    def used_up(self) -> Requirement | None:
        """A limit that earlier tunings have spent."""
        return next((each for each in self.requirements if not each.tested_at), None)

    def at(self, limit: float) -> "TuningSet":
        """The same with another overall limit."""
        overall, *slices = self.requirements
        return replace(self, requirements=(replace(overall, limit=limit), *slices))

    def labels_for(self, groups: int) -> int:
        """How many unsafe labels it takes for `groups` of them to be usable."""
        return math.ceil(groups / self.usable_share) if self.usable_share else groups


def basis_of(run: Run, sample: Sample, limits: ByTag, level: float) -> TuningSet:
    """`overall` rests on a sample. Without one, `added` rests on the verdicts on stops."""
    labels, policy, added = run.labels, run.policy, sample.kind != "sample"
    if sample.kind == "weighted":
        sample = sample.stops_only(run)
    counting = sample.counting
    rows, vouched = counting.rows | counting.gaps | counting.repeats, counting.rows
    if added:
        # Stops of the log's gate count even where the policy now allows them. Otherwise each
        # round of tuning on one log would let a further share through.
        rows = sample.stopped | ~run.allowed | (labels.from_review & ~run.applied.known)
        vouched = labels.labelled
    used, model, others = usable_rows(run, rows, counting.rows)
    proving = labels.unsafe & (sample.withheld is None)
    missed = UPHELD_FREED if added else FALSE_ALLOW_GROUPS
    requirements = []
    for tag, limit in limits.items():
        within = used & ~counting.surplus
        if tag is not None:
            within &= tagged(run.cases, tag, required=True)
        unsafe = sample.rate(missed, run, within & proving).total
        earlier = spent(policy, tag) if added else 0
        requirements.append(Requirement(tag, limit, level, within, vouched, unsafe, earlier))
    return TuningSet(
        kind="added" if added else "overall",
        sample=sample if count(used) == count(rows) else sample.only(run, used),
        rows=used,
        requirements=tuple(requirements),
        model=model,
        other_models=others,
        usable_share=1 - policy.fitted_share,
        set_aside=count(rows & fitted_rows(run.cases, policy)),
        failed_unsafe=count(used & labels.dangers & run.outcomes.unanswered),
    )
