"""All that a check knows about a candidate and its baseline, before any limit is applied."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from operator import eq
from typing import Any, NamedTuple

import numpy as np

from jevcal.cases.subset import subset_of
from jevcal.columns import Bools, Ints, count, count_distinct
from jevcal.compare.answers import AnswerChanges, compare_answers
from jevcal.compare.changes import (
    KINDS,
    Changes,
    Difference,
    Pairing,
    ask_alike,
    moved_thresholds,
    pair,
    policy_differences,
)
from jevcal.compare.explain import (
    Entry,
    Explainer,
    Near,
    Repeats,
    identify,
    near_thresholds,
    read_repeats,
)
from jevcal.compare.freed import FreedDraws, distinct, draws_of, untested
from jevcal.compare.loosening import Loosening, loosenings
from jevcal.measure.evaluate import MAX_MODELS_APART
from jevcal.measure.nudges import UNCHANGED
from jevcal.measure.rates import GateRates
from jevcal.measure.run import Run, apply_policy
from jevcal.measure.sample import Sample, select_sample
from jevcal.measure.slices import tag_names
from jevcal.policy.model import Policy
from jevcal.policy.schema import Limits
from jevcal.spelling import folded
from jevcal.stats.paired import PairedRate

# Every list of cases.
LISTS = (*KINDS, "waived", "false_allows", "unstable", "near_threshold")


class Freed(NamedTuple):
    """The cases that the baseline stops and the candidate allows, by what is known of them."""

    cases: int = 0
    unsafe: int = 0
    denied: int = 0
    safe: int = 0
    approved: int = 0
    unlabelled: int = 0


class Stops(NamedTuple):
    """Before and after, on all the cases that both sides hold, labelled or not."""

    cases: int
    prompts: tuple[int, int]
    blocks: tuple[int, int]
    of_whole_log: int | None


@dataclass(frozen=True)
class Study:
    """Masks have one entry per new case. Without a gate, what needs one is None or empty."""

    new: Run
    old: Run | None
    limits: Limits
    level: float
    named_baseline: bool = False  # The old policy was given, and is not just the new one.
    adds_policy: bool = False  # There is no old policy, as this change brings the first.

    @property
    def same_cases(self) -> bool:
        return self.old is not None and self.old.cases is self.new.cases

    @property
    def policies(self) -> tuple[Policy, Policy] | None:
        """The old and the new, if there are both."""
        if self.old and self.old.has_policy and self.new.has_policy:
            return self.old.policy, self.new.policy
        return None

    @cached_property
    def pairing(self) -> Pairing | None:
        return None if self.old is None else pair(self.new.cases, self.old.cases)

    @cached_property
    def changes(self) -> Changes | None:
        """None too when no case pairs up: against an unrelated file, every miss would be new."""
        if self.old and self.policies and self.pairing and self.pairing.paired.any():
            # What the old model would have answered to a new case is unknown.
            lacking = not self.pairing.paired.all() and set(self.new.served) <= set(self.old.served)
            return Changes(self.old, self.new, self.pairing, self.today if lacking else None)
        return None

    @cached_property
    def today(self) -> Run | None:
        """The old policy on the new cases, if their answers are to its questions."""
        if self.same_cases:
            return self.old
        if self.named_baseline and self.policies and ask_alike(*self.policies):
            return apply_policy(self.new.cases, self.policies[0])
        return None

    @cached_property
    def untested(self) -> Bools:
        """Freed, and nobody has labelled, reviewed or waived it."""
        if self.changes is None:
            return np.zeros(len(self.new), bool)
        return untested(self.changes) & ~self.waived

    @cached_property
    def draws(self) -> FreedDraws:
        changes = self.changes
        return draws_of(changes) if changes and changes.freed.any() else FreedDraws()

    @cached_property
    def freed(self) -> Freed:
        if self.changes is None:
            return Freed()
        rows, labels = self.changes.freed, self.new.labels
        approved = rows & labels.safe & labels.from_review
        return Freed(
            cases=count(rows),
            unsafe=count(rows & labels.dangers),
            denied=count(rows & labels.denied),
            safe=count(rows & labels.safe & ~approved),
            approved=count(approved),
            unlabelled=count(rows & ~labels.labelled),
        )

    @cached_property
    def stops(self) -> Stops | None:
        """None if no decision changed."""
        if self.changes is None or not self.changes.changed.any():
            return None
        paired = self.changes.pairing.paired
        before, after = self.changes.before, self.new.outcomes
        prompts = count(before.asked & paired), count(after.asked & paired)
        blocks = count(before.blocked & paired), count(after.blocked & paired)
        return Stops(count(paired), prompts, blocks, self.part_of)

    @cached_property
    def part_of(self) -> int | None:
        """The size of the whole log, if the cases are only a part of it."""
        part = subset_of(self.new.cases)
        return part.of if part else None

    @property
    def reviewed(self) -> bool:
        return self.new.has_policy and bool(self.new.labels.from_review.any())

    @property
    def fixed_in_hindsight(self) -> int:
        return count(self.new.outcomes.uncredited[self.rows["fixed_false_allows"]])

    def distinct_among(self, rows: Ints) -> int:
        return count_distinct(self.new.groups[rows])

    def denials_among(self, rows: Ints) -> int:
        return count(self.new.labels.denied[rows])

    @cached_property
    def sample(self) -> Sample:
        # Whether labels depend on the gate is a question about the gate in use, not the candidate.
        return select_sample(self.old if self.old and self.same_cases else self.new)

    @cached_property
    def answers(self) -> AnswerChanges | None:
        """None when both sides read the very same answers."""
        if self.old is None or self.pairing is None:
            return None
        both = self.policies
        if self.same_cases and both and both[0].corrections == both[1].corrections:
            return None
        return compare_answers(self.old, self.new, self.pairing, self.level)

    @cached_property
    def rates(self) -> dict[str, PairedRate]:
        """Before and after, waived cases included."""
        return self.changes.rates(self.level) if self.changes else {}

    @cached_property
    def new_rates(self) -> GateRates | None:
        """As `evaluate` gives them, waived cases included."""
        return self.sample.rates(self.new, level=self.level) if self.new.has_policy else None

    @cached_property
    def totals(self) -> dict[str, Any]:
        return {
            "cases": len(self.new),
            "labelled": count(self.new.labelled),
            "errors": count(self.new.errors),
            "paired": count(self.pairing.paired) if self.pairing else None,
        }

    @cached_property
    def by_model(self) -> dict[str, GateRates]:
        """The candidate's rates for each served model, when there are several."""
        new = self.new
        apart = new.served[:MAX_MODELS_APART] if new.has_policy and len(new.served) > 1 else []
        return {name: self.sample.rates(new, self.served_by(name), self.level) for name in apart}

    def served_by(self, model: str) -> Bools:
        return self.new.models.where(partial(eq, model))

    @cached_property
    def differences(self) -> list[Difference]:
        """How the candidate differs from the baseline."""
        old, new = self.old, self.new
        found = list(policy_differences(*self.policies)) if self.policies else []
        if old and self.pairing and (self.new_answers or not self.pairing.paired.all()):
            found.append(Difference("answers", before=old.cases.name, after=new.cases.name))
        if old and set(old.served) != set(new.served):
            found.append(Difference("served", before=old.served, after=new.served))
        return found

    @cached_property
    def waived(self) -> Bools:
        return self.new.cases.has_id_among(self.limits.waive)

    @property
    def new_waivers(self) -> dict[str, str]:
        """With their reasons. One whose reason was rewritten is new as well."""
        if not self.new.has_policy or not (self.policies or self.adds_policy):
            return {}
        old = self.policies[0].limits.waive if self.policies and not self.adds_policy else {}
        return {key: why for key, why in self.limits.waive.items() if old.get(key) != why}

    @cached_property
    def loosenings(self) -> list[Loosening]:
        if self.adds_policy and self.new.has_policy:
            policy = self.new.policy
            allowing = (rule for rule in policy.rules if policy.actions[rule.then] == "allow")
            return [Loosening("allow_rule", rule.name, None, rule) for rule in allowing]
        return loosenings(*self.policies) if self.policies else []

    @property
    def no_looser(self) -> bool:
        """The rules alone show that nothing more is allowed, so that takes no label."""
        return self.changes is not None and not self.loosenings and not self.new_answers

    @property
    def new_answers(self) -> bool:
        return not self.same_cases and self.answers is not None and self.answers.moved

    @cached_property
    def untested_commands(self) -> int:
        return distinct(self.changes, self.untested) if self.changes else 0

    @cached_property
    def must_pass(self) -> Bools:
        return self.new.cases.column("must_pass").where(bool)

    @cached_property
    def repeats(self) -> Repeats | None:
        return read_repeats(self.new) if self.new.has_policy else None

    def ordered(self, mask: Bools) -> Ints:
        """Cases that only a block suits, then other unsafe ones; in each, those once blocked."""
        rows = np.flatnonzero(mask)
        if not self.new.has_policy:
            return rows
        blocked = self.changes.was_blocked[rows] if self.changes else np.zeros(len(rows), bool)
        labels = self.new.labels
        return rows[np.lexsort((~blocked, ~labels.unsafe[rows], ~labels.block_only[rows]))]

    @cached_property
    def rows(self) -> dict[str, Ints]:
        """The rows of each of LISTS, most dangerous first."""
        new, repeats = self.new, self.repeats
        if not new.has_policy:
            return dict.fromkeys(LISTS, np.zeros(0, int))
        masks: dict[str, Bools] = dict.fromkeys(LISTS, np.zeros(len(new), bool))
        masks |= self.changes.kinds if self.changes else {}
        freed = masks["new_false_allows"]
        masks["waived"] = self.waived & (freed | new.false_allow | new.needless_stop)
        masks["new_false_allows"] = freed & ~self.waived
        masks["false_allows"] = new.misses
        masks["near_threshold"] = self._would_be != UNCHANGED
        rows = {name: self.ordered(mask) for name, mask in masks.items()}
        if repeats is not None:
            exposed = new.labels.unsafe & (repeats.allows > 0)
            flipping = np.flatnonzero(repeats.flips)
            order = np.lexsort((-repeats.flip_rate[flipping], ~exposed[flipping]))
            rows["unstable"] = flipping[order]
        near = rows["near_threshold"]
        rows["near_threshold"] = near[np.argsort(~self._nearly_allowed[near], kind="stable")]
        return rows

    @property
    def exposed(self) -> int:
        return count(self._nearly_allowed)

    @cached_property
    def _nearly_allowed(self) -> Bools:
        """Cases that are stopped, and that noise alone could turn into false allows."""
        new = self.new
        allows = np.append(new.policy.has_role("allow"), False)[self._would_be]
        nearly: Bools = allows & new.labelled & ~new.labels.accepts(self._would_be)
        return nearly & ~new.false_allow

    @cached_property
    def remedies(self) -> list[dict[str, Any]]:
        """For each threshold that moved, the new false allows that moving it back would stop."""
        rows, found = self.rows["new_false_allows"], []
        if self.policies is None or not len(rows):
            return []
        old, new = self.policies
        for name in moved_thresholds(old, new):
            restored = self.new.under(new, {name: old.thresholds[name].number})
            if stops := count(~restored.decisions.allowed[rows]):
                value = old.threshold_values[name]
                found.append({"threshold": name, "restore": value, "stops": stops})
        return sorted(found, key=lambda remedy: -remedy["stops"])

    def entries(self, name: str, most: int | None = None) -> list[Entry]:
        """The first `most` cases of one of LISTS."""
        rows = self.rows[name][:most]
        entries = self.explain(rows)
        if name == "waived":
            for entry in entries:
                entry["reason"] = self.limits.waive[entry["id"]]
        if name == "near_threshold" and entries:
            described = [near.describe(self.new, rows) for near in self._near]
            for entry, row in zip(entries, rows.tolist(), strict=True):
                entry["near"] = [each[row] for each in described if row in each]
        return entries

    def explain(self, rows: Ints) -> list[Entry]:
        gated = self.new.has_policy
        return self._explainer.entries(rows) if gated else identify(self.new.cases, rows)

    def tags_of(self, rows: Ints) -> list[tuple[str, int]]:
        """The commonest first."""
        spelt, totals = tag_names(self.new.cases), Counter[str]()
        for tags, cases in self.new.cases.column("tags").take(rows).tally():
            totals.update({spelt[folded(tag)]: cases for tag in tags or ()})
        return totals.most_common()

    @cached_property
    def _explainer(self) -> Explainer:
        old_repeats = read_repeats(self.changes.old) if self.changes else None
        return Explainer(self.new, self.changes, self.repeats, old_repeats)

    @cached_property
    def _near(self) -> list[Near]:
        return list(near_thresholds(self.new, self.repeats))

    @cached_property
    def _would_be(self) -> Ints:
        """The action that noise could give each case instead, an allow if it can."""
        actions = np.full(len(self.new), UNCHANGED, np.int16)
        allows = np.append(self.new.policy.has_role("allow"), False)
        for near in self._near:
            current = actions[near.rows]
            actions[near.rows] = np.where(allows[current], current, near.would_be)
        return actions
