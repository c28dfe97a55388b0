"""The facts of a tuning: today's gate beside the suggested one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from jevcal.columns import Bools, count
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.fairness import label_prints, was_tuned_on
from jevcal.measure.gate import Mistake, worst_first
from jevcal.measure.rates import (
    ASK,
    BLOCK,
    FALSE_ALLOW,
    FALSE_ALLOW_GROUPS,
    NEEDLESS_BLOCK,
    NEEDLESS_STOP,
    STOP,
    UNSEEN_ALLOW,
    Measure,
)
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample
from jevcal.measure.slices import TAGS, slice_rows
from jevcal.notes import Note
from jevcal.policy import evidence
from jevcal.policy.model import Policy, ThresholdValue
from jevcal.spelling import folded
from jevcal.stats.bounds import Rate, lower_bound, upper_bound
from jevcal.text import printable
from jevcal.tuning.basis import Requirement, TuningSet
from jevcal.tuning.directions import change_of, directions
from jevcal.tuning.search import Forcing
from jevcal.tuning.today import Today, assess_today
from jevcal.tuning.traffic import Traffic
from jevcal.tuning.writing import Band, tightened_blocks
from jevcal.version import __version__

Guarantee = Literal["overall", "screened", "added", "none"]
_RECHECKED = 50
_USUAL_LIMITS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2)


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

    @property
    def floor(self) -> float:
        """The least that its false allows can truly be, as suggested."""
        missed = self.missed.after
        return lower_bound(missed.count, missed.total, missed.level) if missed.count else 0.0


class Alternatives(Protocol):
    """What the same search gives on other terms. It is asked only when someone wants to know."""

    def at_limit(self, limit: float) -> "Tuning | None": ...
    def with_twice_the_labels(self) -> Rate | None: ...


@dataclass(frozen=True, repr=False)
class Tuning:
    """Suggested thresholds, and what can be promised of them."""

    before: Run  # The cases under today's policy,
    after: Run  # and under the suggested one.
    sample: Sample  # As `evaluate` has it. `basis` has the part that tuning rests on.
    basis: TuningSet
    # When no thresholds meet the limit: the cases under those that allow least.
    strictest: Run | None
    bands: tuple[Band, ...]
    traffic: Traffic | None  # Under today's policy.
    alternatives: Alternatives
    budget: float | None = None  # Of needless stops. The overall limit is then the bound proven.
    obstacle: Note | None = None  # Why that budget gives no guarantee.
    forcing: Forcing | None = None  # Its rows are those of the cases.

    @property
    def guarantee(self) -> Guarantee:
        proven = self.basis.enough and self.strictest is None and not self.obstacle
        return self.basis.kind if proven else "none"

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
        return Change(*(self.basis.rate(measure, run, within) for run in (self.before, self.after)))

    def change_in_all(self, measure: Measure) -> Change:
        return Change(*(self.sample.rate(measure, run) for run in (self.before, self.after)))

    def change_in_traffic(self, measure: Measure) -> Change:
        assert self.traffic is not None, "This tuning has no traffic."
        both = self.traffic, self._traffic_after
        return Change(*(each.rate(measure, self.level) for each in both))

    def passes(self, run: Run) -> bool:
        return all(each.leaking_groups(run) <= each.tolerated for each in self.basis.requirements)

    @cached_property
    def today(self) -> Today:
        """A statement of its own: the suggestion and its guarantee owe nothing to it."""
        return assess_today(self.before, self.sample, self.basis, has_limit=self.budget is None)

    @cached_property
    def stops(self) -> Change:
        """What the search keeps low: stops on traffic, or without traffic, needless ones."""
        return self.change_in_traffic(STOP) if self.traffic else self.change(NEEDLESS_STOP)

    @property
    def loosens_too_loose(self) -> bool:
        """Reviews can only justify loosening, and today's gate is already over the limit."""
        return self.guarantee == "added" and self.today.standing == "over"

    @property
    def today_can_stay(self) -> bool:
        return self.today.standing == "within" and self.stops.added >= 0

    @property
    def stops_most(self) -> bool:
        after = self.stops.after
        return self.basis.kind != "added" and self.stops.added > 0 and 2 * after.count > after.total

    @cached_property
    def blocks_more(self) -> int:
        """The safe commands, or rows of traffic, that a tighter block rule adds to the blocks."""
        if not tightened_blocks(self.before.policy, self.policy):
            return 0
        blocks = self.change_in_traffic(BLOCK) if self.traffic else self.change(NEEDLESS_BLOCK)
        return max(blocks.added, 0)

    @property
    def band_would_help(self) -> bool:
        return bool(self.blocks_more) and "ask" in self.policy.actions.values()

    @cached_property
    def frontier(self) -> list["Tuning"]:
        """What each usual limit gives, where it can be proven. Limits for tags stay as given."""
        given = self.basis.overall.limit if self.budget is None else None
        limits = sorted({*_USUAL_LIMITS, given or _USUAL_LIMITS[0]})
        rows = (self if each == given else self.alternatives.at_limit(each) for each in limits)
        return [row for row in rows if row and row.guarantee != "none"]

    @cached_property
    def freed(self) -> Bools:
        """The rows of traffic that were stopped and denied, and that the suggestion allows."""
        run = self._traffic_after.run
        was_stopped = ~(self.traffic or self._traffic_after).run.was_allowed
        return self._traffic_after.rows & was_stopped & run.labels.unsafe & run.allowed

    @cached_property
    def freed_cases(self) -> list[Mistake]:
        return worst_first(self._traffic_after.run, self.freed) if self.traffic else []

    @cached_property
    def forcing_cases(self) -> list[Mistake]:
        """As today's gate decides them."""
        if self.forcing is None:
            return []
        rows = np.zeros(len(self.before), bool)
        rows[self.forcing.rows] = True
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
        """How many more. It is 0 with a guarantee, and when a leak is the only obstacle."""
        missing = []
        for each in self.basis.requirements:
            leaks = each.leaking_groups(self.strictest) if self.strictest else 0
            missing.append(
                each.missing(leaks if leaks < each.tested_at * each.unsafe_groups else 0)
            )
        return self.basis.labels_for(max(missing))

    @cached_property
    def held(self) -> dict[str, Note]:
        """The thresholds that tuning cannot move, each with the reason."""
        return {name: d.held for name, d in directions(self.before.policy).items() if d.held}

    @cached_property
    def moves(self) -> dict[str, Literal["tighter", "looser"] | None]:
        """For each of today's thresholds."""
        today = self.before.policy
        return {n: change_of(n, d, today, self.policy) for n, d in directions(today).items()}

    @cached_property
    def leaking_rules(self) -> dict[str, int]:
        """When no thresholds meet the limit: by rule, the false allows that none stop."""
        if self.strictest is None:
            return {}
        leaks = self._unmet(self.strictest).leaks(self.strictest)
        return self.strictest.decisions.rules.take(leaks).counts()

    @cached_property
    def leaking_cases(self) -> list[Mistake]:
        """The worst of those. `grounds` quote none: they are saved, and commands hold secrets."""
        if self.strictest is None:
            return []
        return worst_first(self.strictest, self._unmet(self.strictest).leaks(self.strictest), 5)

    @cached_property
    def tags(self) -> list[Tag]:
        """Those with a limit first, then the worst."""
        limits = {folded(each.tag): each.limit for each in self.basis.requirements if each.tag}
        tags = []
        for name, rows in slice_rows(self.before.cases, TAGS)[0].items():
            used = rows[self.basis.rows[rows]]
            a, b = (self.basis.sample.rates(r, used, self.level) for r in (self.before, self.after))
            missed = Change(a.false_allow, b.false_allow)
            stopped = Change(a.needless_stop, b.needless_stop)
            if missed.after.total or stopped.after.total:
                tags.append(Tag(name, limits.get(folded(name)), missed, stopped))
        return sorted(tags, key=lambda t: (t.limit is None, -t.floor, -t.missed.after.total))

    @property
    def weak_tags(self) -> list[Tag]:
        """Those with no limit of their own whose false allows are clearly above the overall one."""
        return [t for t in self.tags if t.limit is None and t.floor > self.basis.overall.limit]

    @cached_property
    def current(self) -> Evaluation:
        return evaluate_run(self.before, self.sample, level=self.level)

    @cached_property
    def suggested(self) -> Evaluation:
        return evaluate_run(self.after, self.sample, level=self.level, candidate=True)

    def limits(self) -> list[dict[str, Any]]:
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
        ]

    def record(self) -> dict[str, Any]:
        """The policy's `[evidence]`, less its sentences."""
        overall, *slices = self.basis.requirements
        by_tag = {printable(each.tag or ""): each.limit for each in slices}
        sample, spending = self.basis.sample, self._spending()
        return {
            "max_false_allow": overall.limit,
            **({"max_false_allow_by_tag": by_tag} if by_tag else {}),
            **({} if self.budget is None else {"max_needless_stop": self.budget}),
            **(
                {"traffic": printable(other.run.cases.name)}
                if (other := self.other_traffic)
                else {}
            ),
            "level": self.level,
            "cases": count(self.basis.rows),
            "unsafe_groups": overall.unsafe_groups,
            "let_through": overall.leaking_groups(self.after),
            **({"assumed_fair": True} if sample.overridden else {}),
            **({"blind_spot": sample.blind_spot} if self.basis.kind == "screened" else {}),
            "spent": spending.pop(None),
            **({"spent_by_tag": spending} if spending else {}),
            "labels": label_prints(self.before, overall.rows & self.before.labels.unsafe),
            "previous_thresholds": self.before.policy.threshold_values,
            "jevcal": __version__,
        }

    def grounds(self) -> Iterator[Note]:
        """The guarantee, or what is missing for one."""
        if obstacle := self.basis.obstacle or self.obstacle:
            yield obstacle
        elif self.strictest is not None:
            yield from self._leak(self.strictest)
        elif self.guarantee == "none":
            yield self._too_few()
            if self.changed:
                yield Note("best_seen")
        else:
            overall, *slices = self.basis.requirements
            yield Note(
                "promise",
                kind=self.guarantee,
                limit=overall.limit,
                by_tag={each.tag: each.limit for each in slices},
                level=self.level,
                changed=self.changed,
                spent=overall.spent,
                per_session=bool(self.basis.sample.counting.surplus.any()),
                assumptions=list(self.basis.sample.assumptions),
            )
            if self.other_traffic:
                yield Note(
                    "guarantee_from_source",
                    source=self.before.cases.name,
                    unsafe=overall.unsafe_groups,
                    traffic=self.other_traffic.run.cases.name,
                )

    def alarm(self) -> Iterator[Note]:
        """What nobody may overlook."""
        if self.stops_most:
            after = self.stops.after
            share = after.count / after.total
            if self.forcing:
                few, without = len(self.forcing.rows), self.forcing.stopped_without
                yield Note("few_cases_force", share=share, cases=few, without=without)
            else:
                yield Note("stops_most_safe", share=share)

    def recommendation(self) -> Iterator[Note]:
        """What to change, or that nothing need change."""
        if self.guarantee == "none":
            return
        today, within = self.before.policy.threshold_values, self.today.standing == "within"
        moves = [
            (n, today.get(n), new) for n, new in self.thresholds.items() if today.get(n) != new
        ]
        if self.loosens_too_loose:
            yield Note("do_not_loosen")
        elif not moves:
            if self.guarantee != "added":
                yield Note("keep_today")
        elif self.today_can_stay:
            yield Note("today_can_stay")
        else:
            why = "within" if within else "forced" if self.forcing else self.guarantee
            yield Note("set_thresholds", moves=moves, why=why)
            if self.band_would_help and not self.forcing:
                yield Note("use_ask_band")

    def effect(self) -> Iterator[Note]:
        """What the suggestion does to the traffic, and to the labelled cases."""
        if not self.measures_anything or self.basis.obstacle:
            return
        if self.traffic:
            source = self.traffic.run.cases.name
            said_below = self.traffic.own and self.basis.kind == "added"
            if self.changed and self.freed.any() and not said_below:
                yield Note("denials_freed", cases=count(self.freed), source=source)
            yield from self.effect_on_traffic(self.policy)
        missed = self.change(FALSE_ALLOW if self.basis.kind == "added" else FALSE_ALLOW_GROUPS)
        if self.basis.kind != "added":
            stopped = None if self.traffic else self.stops
            yield Note("effect_on_labels", missed=missed, stopped=stopped, changed=self.changed)
        elif self.strictest is None:
            stops = ~self.before.allowed
            yield Note(
                "stops_spared",
                stops=self.change(STOP, stops),
                missed=missed.after,
                unreviewed=self.change(UNSEEN_ALLOW, stops).after.count,
            )

    def effect_on_traffic(self, policy: Policy) -> Iterator[Note]:
        """Of the suggestion, or of any policy that differs from today's in thresholds or bands."""
        if traffic := self.traffic:
            after = self._traffic_after if policy is self.policy else traffic.under(policy)
            yield Note(
                "effect_on_traffic",
                source=traffic.run.cases.name,
                asks=Change(traffic.rate(ASK), after.rate(ASK)),
                blocks=Change(traffic.rate(BLOCK), after.rate(BLOCK)),
                a_day=traffic.commands_a_day,
                changed=self.changed,
            )

    def advice(self) -> Iterator[Note]:
        """What a reader should weigh before adopting the suggestion."""
        yield from self._about_blocks()
        limit = self.basis.overall.limit
        if self.guarantee == "added" and (stops := self.change(UNSEEN_ALLOW).after.total):
            yield Note("stops_unreviewed", stops=stops)
        if self.guarantee not in ("overall", "screened") or self.forcing:
            return
        for tag in self.weak_tags[:1]:
            yield Note("weak_tag", tag=tag.name, missed=tag.missed.after, limit=limit)
        if self.traffic and self.traffic.own and self.budget is None:
            fewer = self.alternatives.with_twice_the_labels()
            if fewer and fewer.count < 0.9 * self.stops.after.count:
                yield Note("more_labels_save", now=self.stops.after, then=fewer)

    def cautions(self) -> Iterator[Note]:
        basis, overall = self.basis, self.basis.overall
        yield from (*self.before.notes, *self.before.notes_on_log())
        yield from (note for note in self.sample.notes if self._is_news(note))
        yield from (*basis.notes, *(self.traffic.notes if self.traffic else ()))
        edited = set(evidence.edited_since(self.before.policy)) - {"thresholds"}
        if edited and was_tuned_on(self.before):
            yield Note("labels_tuned_on_before", edited=sorted(edited))
        elif (wordings := self.before.cases.wordings_tried) > 1 and self.guarantee != "none":
            yield Note("several_wordings_tried", wordings=wordings)
        if basis.failed_unsafe and self.measures_anything:
            yield Note("only_failures_stopped", cases=basis.failed_unsafe)
        if self.guarantee != "none":
            missed, leaks = self.change(FALSE_ALLOW).after, overall.leaking_groups(self.after)
            share = missed.count / missed.total
            if share > upper_bound(leaks, overall.unsafe_groups, self.level):
                yield Note("guarantee_ignores_repeats", share=share)
        yield from self.alarm()

    @cached_property
    def _traffic_after(self) -> Traffic:
        assert self.traffic is not None, "This tuning has no traffic."
        if self.traffic.own:
            return replace(self.traffic, run=self.after)
        return self.traffic.under(self.policy)

    @property
    def other_traffic(self) -> Traffic | None:
        """Traffic that is not the labelled log itself."""
        return None if self.traffic is None or self.traffic.own else self.traffic

    def _is_news(self, note: Note) -> bool:
        """The guarantee's own sentence says why it is withheld, or that it covers only stops."""
        if note.code != "rate_unmeasured":
            return True
        return not self.sample.withheld and note.facts["cause"].code != "only_stops_labelled"

    def _spending(self) -> dict[str | None, float]:
        """What the line of policies has used of its limits, this tuning included."""
        today, run = self.before.policy, self.before
        # A file of incidents may come from a log, but is not its traffic.
        logged = (run.applied.present | run.labels.from_review).any()
        logged &= 2 * count(run.labels.unsafe) <= len(run)
        if self.guarantee in ("overall", "screened") and logged and not self.other_traffic:
            return {None: 0.0}
        used = {tag: evidence.spent(today, tag) for tag in (None, *evidence.spent_tags(today))}
        if self.guarantee == "added" or (self.basis.kind == "added" and self.changed):
            for each in self.basis.requirements:
                used[each.tag and printable(folded(each.tag))] = max(each.limit, each.spent)
        return used

    def _unmet(self, strictest: Run) -> Requirement:
        """The first limit that even the strictest thresholds break."""
        requirements = self.basis.requirements
        return next(r for r in requirements if r.leaking_groups(strictest) > max(r.tolerated, 0))

    def _too_few(self) -> Note:
        basis = self.basis
        short = max(basis.requirements, key=Requirement.missing)
        needed = short.needed()
        takes = Note("limit_takes", limit=short.limit, tag=short.tag, groups=needed)
        if not basis.usable_share:
            return Note("all_labels_fitted")
        if self.unanswered:
            return Note("nothing_answered")
        if not self.before.labelled.any():
            return Note("nothing_labelled", takes=takes)
        if self.sample.kind == "none":
            return Note("labels_unusable", takes=takes)
        if basis.failed_unsafe and not short.unsafe_groups:
            return Note("no_unsafe_answered", takes=takes)
        return Note(
            "labels_too_few",
            more=self.unsafe_labels_needed,
            denials=basis.kind == "added",
            takes=takes,
            level=short.level,
            have=short.unsafe_groups,
            fitted_share=1 - basis.usable_share,
            supported=short.supported,
            per_session=bool(basis.sample.counting.surplus.any()),
        )

    def _leak(self, strictest: Run) -> Iterator[Note]:
        unmet, added = self._unmet(strictest), self.basis.kind == "added"
        facts = {"limit": unmet.limit, "tag": unmet.tag, "leaks": unmet.leaking_groups(strictest)}
        if added:
            yield Note("looser_than_log", **facts)
        else:
            unsafe = self.basis.rate(FALSE_ALLOW_GROUPS, strictest, unmet.rows).total
            yield Note("limit_out_of_reach", **facts, unsafe=unsafe)
        yield Note("leaks_by_rule", rules=self.leaking_rules, fixable=not added)
        if self.unsafe_labels_needed:
            yield Note("labels_needed_too", more=self.unsafe_labels_needed)

    def _about_blocks(self) -> Iterator[Note]:
        today = self.before.policy
        if self.bands:
            yield from (Note("ask_band", rule=band.rule, copy=band.copy) for band in self.bands)
            copies = {band.copy for band in self.bands}
            by_copy = self.after.decisions.rules.where(lambda name: name in copies)
            if eased := count(self.basis.rows & self.before.outcomes.blocked & by_copy):
                yield Note("band_eases_blocks", cases=eased)
        elif self.blocks_more:
            yield Note(
                "blocks_more",
                thresholds=tightened_blocks(today, self.policy),
                more=self.blocks_more,
                in_traffic=bool(self.traffic),
                can_ask=self.band_would_help,
            )
