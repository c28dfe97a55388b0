"""The facts of a tuning: today's gate beside the suggested one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jevcal.columns import Bools, count
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.fairness import label_prints
from jevcal.measure.gate import Mistake, worst_first
from jevcal.measure.rates import BLOCK, NEEDLESS_BLOCK, NEEDLESS_STOP, STOP, Measure
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample
from jevcal.measure.slices import TAGS, slice_rows
from jevcal.measure.standing import Standing, standing_of
from jevcal.policy import evidence
from jevcal.policy.model import Policy, ThresholdValue
from jevcal.policy.schema import Backend
from jevcal.spelling import folded
from jevcal.stats.bounds import Rate
from jevcal.text import printable
from jevcal.tuning.bands import Band, tightened_blocks
from jevcal.tuning.basis import Requirement, TuningSet
from jevcal.tuning.gain import Gain
from jevcal.tuning.search import Forcing
from jevcal.tuning.traffic import Traffic
from jevcal.version import __version__

Guarantee = Literal["overall", "added", "gain", "none"]
Obstacle = Literal[
    "withheld",  # The labels may flatter the gate.
    "spent",  # Earlier loosenings have used up the limit.
    "too_few",
    "leak",  # No thresholds meet the limit.
    "ceiling",  # A draw was made, and does not prove the limit.
    "no_sample",  # Other traffic was given, and the source cannot vouch for a gate.
    "no_safe_cases",
    "budget_out_of_reach",
    "budget_proves_nothing",
    "cannot_loosen",
    "nothing_to_tighten",
]
_RECHECKED = 50


class Change(NamedTuple):
    """One rate under today's policy, and under the suggested one."""

    before: Rate
    after: Rate

    @property
    def added(self) -> int:
        return self.after.count - self.before.count


class Tag(NamedTuple):
    name: str
    limit: float | None
    missed: Change
    stopped: Change


@dataclass(frozen=True, repr=False)
class Tuning:
    """Suggested thresholds, and what can be promised of them."""

    before: Run  # The cases under today's policy,
    after: Run  # and under the suggested one.
    sample: Sample  # As `evaluate` has it.
    traffic: Traffic | None  # Under today's policy.
    guarantee: Guarantee
    basis: TuningSet  # The limits, and the labels that peeling rests on.
    # Both are shared by the rows of one table, and are worked out when someone wants them.
    table: Callable[[], list["Tuning"]]
    standing: Callable[[], Standing]
    bands: tuple[Band, ...] = ()
    budget: float | None = None  # Of stops, if the gate was chosen by them.
    gain: Gain | None = None
    by_ceiling: bool = False  # The limit is proven by a weighted draw, and not by peeling.
    obstacle: Obstacle | None = None  # Why there is no guarantee.
    strictest: Run | None = None  # With a leak: the cases under the thresholds that allow least.
    forcing: Forcing | None = None  # Its rows are those of the cases.

    @property
    def policy(self) -> Policy:
        return self.after.policy

    @property
    def thresholds(self) -> dict[str, ThresholdValue]:
        return self.policy.threshold_values

    @property
    def changed(self) -> bool:
        return self.thresholds != self.before.policy.threshold_values

    @property
    def level(self) -> float:
        return self.basis.overall.level

    @property
    def limit(self) -> float | None:
        """The overall one that is proven, or was asked for. A gain is no limit."""
        return None if self.gain else self.basis.overall.limit

    @property
    def today(self) -> Standing:
        """A statement of its own: the suggestion and its guarantee owe nothing to it."""
        return self.standing()

    @cached_property
    def then(self) -> Standing:
        """Of the suggestion. Where peeling chose it, these labels flatter it."""
        found = standing_of(self.after, self.sample, self.today.limit, self.level)
        if not self.peeled or not self.changed or self.basis.kind == "added":
            return found
        return replace(found, fitted=True, promised=self.limit if self.obstacle is None else None)

    @property
    def frontier(self) -> list["Tuning"]:
        """The table: by stops if the tuning is `by_stops`, the fewest first, and else by limit."""
        return self.table()

    @property
    def by_stops(self) -> bool:
        """The cases are a log whose labels are too few to choose a gate by a limit."""
        proves_limit = self.basis.kind == "overall" and self.basis.enough
        return self.traffic is not None and self.traffic.own and not proves_limit

    @property
    def peeled(self) -> bool:
        """The labels of `basis` chose the thresholds, or were to."""
        by_hints = self.obstacle in ("ceiling", "nothing_to_tighten", "no_sample")
        return not (self.gain or self.by_ceiling or by_hints)

    @property
    def backend(self) -> str | None:
        """Through which the tuned model answered: the policy's, if the cases do not say."""
        run = self.before
        its_own = run.cases.column("asked").take(run.models.where(lambda m: m == self.basis.model))
        stated = [(n, how.get("backend")) for how, n in its_own.tally() if isinstance(how, dict)]
        named = max(stated, key=lambda each: each[0], default=(0, run.policy.backend))[1]
        return named if named in get_args(Backend) else None

    @property
    def other_traffic(self) -> Traffic | None:
        """Traffic that is not the labelled log itself."""
        return None if self.traffic is None or self.traffic.own else self.traffic

    @property
    def measures_anything(self) -> bool:
        """Whether any labelled case that counts has a usable answer."""
        before = self.before
        answered = self.basis.rows & before.labelled & before.called & ~before.errors
        return self.basis.enough or self.strictest is not None or bool(answered.any())

    @property
    def unanswered(self) -> bool:
        return not self.before.cases.questions and bool(self.before.errors.any())

    def change(self, measure: Measure, within: Bools | None = None) -> Change:
        """On the cases that tuning rests on."""
        if not self.peeled:
            return Change(
                *(self.sample.rate(measure, run, within, self.level) for run in self._both)
            )
        return Change(*(self.basis.rate(measure, run, within) for run in self._both))

    def change_in_traffic(self, measure: Measure) -> Change:
        """On the traffic, or without any, on all the cases."""
        if self.traffic is None:
            return Change(*(self.sample.rate(measure, run, level=self.level) for run in self._both))
        both = self.traffic, self._traffic_after
        return Change(*(each.rate(measure, self.level) for each in both))

    @cached_property
    def missed(self) -> Change:
        """What the limit is on. Denials all count, as each is a command that someone refused."""
        every = replace(self.basis.missed, one_a_session=self.basis.kind != "added")
        return self.change(every)

    @cached_property
    def stops(self) -> Change:
        """What the search keeps low: stops on traffic, or without traffic, needless ones."""
        return self.change_in_traffic(STOP) if self.traffic else self.change(NEEDLESS_STOP)

    @property
    def today_can_stay(self) -> bool:
        return not self.gain and self.today.verdict == "within" and self.stops.added >= 0

    @property
    def stops_most(self) -> bool:
        """It does so for the sake of a limit, and not because anyone chose to."""
        after = self.stops.after
        return self.budget is None and self.stops.added > 0 and 2 * after.count > after.total

    @cached_property
    def blocks_more(self) -> int:
        """The safe commands, or rows of traffic, that a tighter block rule adds to the blocks."""
        if not tightened_blocks(self.before.policy, self.policy):
            return 0
        blocks = self.change_in_traffic(BLOCK) if self.traffic else self.change(NEEDLESS_BLOCK)
        return max(blocks.added, 0)

    @property
    def blocks_eased(self) -> int:
        """The cases that today's gate blocks, and that the suggestion only asks about."""
        return count(self.before.outcomes.blocked & self.after.outcomes.asked)

    @property
    def band_would_help(self) -> bool:
        return bool(self.blocks_more) and "ask" in self.policy.actions.values()

    @cached_property
    def freed_cases(self) -> list[Mistake]:
        """The commands of the traffic that people denied or labelled unsafe, and that it frees."""
        if self.traffic is None:
            return []
        now, then = self.traffic.run, self._traffic_after.run
        return worst_first(then, self.traffic.rows & ~now.allowed & then.false_allow)

    @cached_property
    def forcing_cases(self) -> list[Mistake]:
        """As today's gate decides them."""
        rows = np.zeros(len(self.before), bool)
        rows[self.forcing.rows if self.forcing else []] = True
        return worst_first(self.before, rows)

    def to_recheck(self) -> list[str]:
        """The ids of those, among other labelled cases, so that none stands out."""
        rng = np.random.default_rng(0)
        forcing = self.forcing.rows if self.forcing else np.zeros(0, int)
        others = np.setdiff1d(np.flatnonzero(self.basis.sample.rows), forcing)
        forcing = forcing[:_RECHECKED]
        rows = rng.permutation([*forcing, *rng.permutation(others)[: max(len(forcing) // 2, 5)]])
        return [name or "" for name in self.before.cases.texts("id", rows)]

    @cached_property
    def unsafe_labels_needed(self) -> int:
        """How many more, in a fair sample. 0 with a guarantee, or if only a leak is in the way."""
        if self.guarantee != "none":
            return 0
        missing = []
        for each in self.basis.requirements:
            if self.obstacle == "ceiling":
                each = replace(each, unsafe_groups=0, spent=0)
            leaks = each.leaking_groups(self.strictest) if self.strictest else 0
            missing.append(
                each.missing(leaks if leaks < each.tested_at * each.unsafe_groups else 0)
            )
        return self.basis.labels_for(max(missing))

    @cached_property
    def unmet(self) -> Requirement:
        """With a leak: the first limit that even the strictest thresholds break."""
        for each in self.basis.requirements:
            if self.strictest and each.leaking_groups(self.strictest) > max(each.tolerated, 0):
                return each
        # Only the misses that crowd into a few sessions break it.
        unsafe = self.before.count_groups(self.basis.rows & self.before.labels.unsafe)
        return replace(self.basis.overall, rows=self.basis.rows, unsafe_groups=unsafe)

    @cached_property
    def leaking_rules(self) -> dict[str, int]:
        """By rule, the false allows that no thresholds stop."""
        if (gate := self.strictest) is None:
            return {}
        return gate.decisions.rules.take(self.unmet.leaks(gate) & gate.allowed).counts()

    @cached_property
    def leaking_cases(self) -> list[Mistake]:
        gate = self.strictest
        return worst_first(gate, self.unmet.leaks(gate), 5) if gate else []

    @cached_property
    def tags(self) -> list[Tag]:
        """Those with a limit first, then the worst."""
        limits = {folded(each.tag): each.limit for each in self.basis.requirements if each.tag}
        tags = []
        for name, rows in slice_rows(self.before.cases, TAGS)[0].items():
            used = rows[self.basis.rows[rows]]
            a, b = (self.basis.sample.rates(run, used, self.level) for run in self._both)
            missed = Change(a.false_allow_groups, b.false_allow_groups)
            stopped = Change(a.needless_stop, b.needless_stop)
            if missed.after.total or stopped.after.total:
                tags.append(Tag(name, limits.get(folded(name)), missed, stopped))
        return sorted(
            tags,
            key=lambda t: (t.limit is None, -(t.missed.after.lower or 0), -t.missed.after.total),
        )

    @cached_property
    def current(self) -> Evaluation:
        return evaluate_run(self.before, self.sample, level=self.level)

    @cached_property
    def suggested(self) -> Evaluation:
        return evaluate_run(self.after, self.sample, level=self.level, candidate=True)

    def limits(self) -> list[dict[str, Any]]:
        """The test of each limit that peeling used."""
        return [
            {
                "tag": each.tag,
                "max_false_allow": each.limit,
                "unsafe_groups": each.unsafe_groups,
                "tolerated": each.tolerated if each.tolerated >= 0 else None,
                "let_through": each.leaking_groups(self.after),
                "lowest_provable": each.supported if each.unsafe_groups else None,
            }
            for each in self.basis.requirements
            if self.peeled
        ]

    def record(self) -> dict[str, Any]:
        """The policy's `[evidence]`, less its sentences."""
        overall, *slices = self.basis.requirements
        by_tag = {printable(each.tag or ""): each.limit for each in slices if not self.gain}
        spending, other, today = self._spending(), self.other_traffic, self.before.policy
        # Labels that chose today's thresholds have chosen these too.
        prints = " ".join(evidence.label_prints(today))
        if self.peeled:
            prints = label_prints(self.before, overall.rows & self.before.labels.dangers) or prints
        record = {
            "max_false_allow": self.limit,
            "max_false_allow_by_tag": by_tag or None,
            "max_needless_stop": self.budget,
            "gain": self.gain and self.gain._asdict(),
            "traffic": other and printable(other.run.cases.name),
            "level": self.level,
            "cases": count(self.basis.rows) if self.peeled else len(self.before),
            "unsafe_groups": overall.unsafe_groups if self.peeled else None,
            "let_through": overall.leaking_groups(self.after) if self.peeled else None,
            "assumed_fair": self.sample.overridden or None,
            "spent": spending.pop(None),
            "spent_by_tag": spending or None,
            "labels": prints,
            "previous_thresholds": today.threshold_values,
            "jevcal": __version__,
        }
        return {key: value for key, value in record.items() if value is not None}

    @property
    def _both(self) -> tuple[Run, Run]:
        return self.before, self.after

    @cached_property
    def _traffic_after(self) -> Traffic:
        assert self.traffic is not None, "This tuning has no traffic."
        if self.traffic.own:
            return replace(self.traffic, run=self.after)
        return self.traffic.under(self.policy)

    def _spending(self) -> dict[str | None, float]:
        """What the line of policies has used of its limits, this tuning included."""
        today, run = self.before.policy, self.before
        # A file of incidents may come from a log, but is not its traffic.
        logged = (run.applied.present | run.labels.from_review).any()
        logged &= 2 * count(run.labels.unsafe) <= len(run)
        if self.guarantee == "overall" and logged and not self.other_traffic:
            return {None: 0.0}
        used = {tag: evidence.spent(today, tag) for tag in (None, *evidence.spent_tags(today))}
        loosened = self.peeled and self.basis.kind == "added" and self.changed
        if self.guarantee == "added" or loosened:
            for each in self.basis.requirements:
                used[each.tag and printable(folded(each.tag))] = max(each.limit, each.spent)
        return used
