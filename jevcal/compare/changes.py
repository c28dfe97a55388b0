"""What a change changes: in the policy, and in the decision on each case."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints
from jevcal.measure.rates import GATE_MEASURES, Outcomes
from jevcal.measure.run import Run
from jevcal.policy.model import Policy
from jevcal.policy.state import asked
from jevcal.stats.paired import PairedRate, paired_rate

# Of changed decisions, the most dangerous first.
KINDS = (
    "new_false_allows",
    "newly_allowed_unlabelled",
    "weakened_blocks",
    "new_needless_stops",
    "other_changes",
    "fixed_needless_stops",
    "fixed_false_allows",
)
RATES = ("false_allow", "needless_stop", "correct")
NO_TEXT = 0


@dataclass(frozen=True)
class Pairing:
    baseline_row: Ints  # For each new case; -1 when the baseline lacks it.
    edited: Bools  # For each new case: its id is in the baseline, with another command.
    vanished: Ints  # Rows of the baseline that no new case stands for.

    @property
    def paired(self) -> Bools:
        return np.greater_equal(self.baseline_row, 0)

    @property
    def rows(self) -> tuple[Ints, Ints]:
        """The rows of the pairs, in the baseline and in the new cases."""
        new = np.flatnonzero(self.paired)
        return self.baseline_row[new], new


def pair(cases: Cases, baseline: Cases) -> Pairing:
    """Pair by id, then what is left by command and context, in order of appearance.

    The second step is for files without ids: a default id covers the answers, which differ.
    """
    if cases is baseline:
        return Pairing(np.arange(len(cases)), np.zeros(len(cases), bool), np.zeros(0, int))
    (commands, requests), (old_commands, old_requests) = fingerprints(cases), fingerprints(baseline)
    row = cases.rows_in(baseline).astype(np.int64)
    edited = np.zeros(len(cases), bool)
    by_id = np.flatnonzero(row >= 0)
    now, was = commands[by_id], old_commands[row[by_id]]
    edited[by_id] = (now != was) & (now != NO_TEXT) & (was != NO_TEXT)
    # Ids that are row numbers come to mean another command as soon as a row is inserted.
    row[edited] = -1

    taken = np.zeros(len(baseline), bool)
    taken[row[row >= 0]] = True
    ours = np.flatnonzero((row < 0) & (requests != NO_TEXT))
    theirs = np.flatnonzero(~taken & (old_requests != NO_TEXT))
    _, left, right = np.intersect1d(
        _numbered(requests[ours]), _numbered(old_requests[theirs]), return_indices=True
    )
    row[ours[left]], taken[theirs[right]] = theirs[right], True
    return Pairing(row, edited & (row < 0), np.flatnonzero(~taken))


def fingerprints(cases: Cases) -> tuple[Ints, Ints]:
    """A hash of each case's command, and one of its whole request; NO_TEXT where it has none."""
    found = cases.connection.sql(
        f"""
        SELECT
            CASE WHEN command IS NULL THEN {NO_TEXT} ELSE hash(command) END::UBIGINT AS command,
            CASE
                WHEN command IS NOT NULL THEN hash(command, context)
                WHEN state IS NOT NULL THEN hash(state)
                ELSE {NO_TEXT}
            END::UBIGINT AS request
        FROM ({cases.sql}) ORDER BY position
        """
    ).fetchnumpy()
    return np.asarray(found["command"]), np.asarray(found["request"])


def _numbered(keys: Ints) -> Ints:
    """Hashes made distinct by adding to each how often it has already occurred."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    occurrence = np.empty(len(keys), np.uint64)
    occurrence[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return np.add(keys, occurrence)


@dataclass(frozen=True)
class Changes:
    """Every mask has one entry per new case, and the new cases' labels judge both sides."""

    old: Run
    new: Run
    pairing: Pairing
    # The old policy on the new cases. It says what the baseline would do with a case that it lacks.
    today: Run | None = None

    def of_baseline(self, mask: Bools) -> Bools:
        """A mask over the baseline's cases, moved onto their counterparts."""
        moved: Bools = np.append(mask, False)[self.pairing.baseline_row]
        return moved

    @cached_property
    def relabelled(self) -> Bools:
        """The label is not the baseline's. Gates with other words are compared by role."""
        same_words = set(self.old.policy.actions) == set(self.new.policy.actions)
        codes: dict[frozenset[str], int] = {}

        def meanings(side: Run) -> Ints:
            roles = {} if same_words else side.policy.actions
            sets = side.labels.words.map(lambda words: frozenset(roles.get(w, w) for w in words))
            return sets.array(lambda meaning: codes.setdefault(meaning, len(codes)), np.int32)

        before = np.concatenate([meanings(self.old), [-1]])[self.pairing.baseline_row]
        differs: Bools = before != meanings(self.new)
        return self.pairing.paired & differs

    @cached_property
    def before(self) -> Outcomes:
        """What the baseline did. A case that it lacks counts as unlabelled."""
        now = self.new.outcomes
        accepted = (self.new.labels.acceptable & self._equivalents()).any(axis=1)
        correct = np.where(self.relabelled, accepted, self.of_baseline(self.old.correct))
        return replace(
            now,
            allowed=self.of_baseline(self.old.allowed),
            asked=self.of_baseline(self.old.outcomes.asked),
            labelled=now.labelled & self.pairing.paired,
            correct=correct,
            accepts_allow=now.accepts_allow & self.pairing.paired,
        )

    @cached_property
    def changed(self) -> Bools:
        same = self._equivalents()[np.arange(len(self.new)), self.new.decisions.action]
        differs: Bools = ~same | (self.before.allowed != self.new.allowed)
        return self.pairing.paired & differs

    @cached_property
    def was_stopped(self) -> Bools:
        return self.in_baseline(lambda run: ~run.allowed)

    @cached_property
    def was_blocked(self) -> Bools:
        return self.in_baseline(lambda run: run.decisions.has_role("block"))

    @cached_property
    def freed(self) -> Bools:
        return self.was_stopped & self.new.allowed

    @cached_property
    def commands(self) -> Ints:
        """A key that repeats share. A yes to a prompt says nothing of a repeat that was blocked."""
        return self.new.groups + fingerprints(self.new.cases)[0] + self.was_blocked

    @cached_property
    def kinds(self) -> dict[str, Bools]:
        before, now, freed = self.before, self.new.outcomes, self.freed
        allowed = self.in_baseline(lambda run: run.allowed)
        was_missed = np.where(self.pairing.paired, before.false_allow, allowed)
        # Giving the word "ask" the role allow must not turn a label of "ask" into permission.
        forbidden = self.of_baseline(self.old.labels.labelled & ~self.old.labels.accepts_allow)
        kinds = {
            "new_false_allows": (now.false_allow & ~was_missed)
            | (freed & forbidden & ~self.relabelled),
            "newly_allowed_unlabelled": freed & ~now.labelled,
            "weakened_blocks": self.changed & now.block_only & now.asked & before.correct,
            "new_needless_stops": self.changed & now.needless_stop & ~before.needless_stop,
            "fixed_needless_stops": before.needless_stop & now.correct,
            "fixed_false_allows": before.false_allow & ~now.false_allow,
        }
        kinds["other_changes"] = self.changed & ~np.logical_or.reduce(list(kinds.values()))
        return {name: kinds[name] for name in KINDS}

    def rates(self, level: float, within: Bools | bool = True) -> dict[str, PairedRate]:
        """Over the labelled cases that both sides hold, whether they are a sample or not."""
        after, rates = self.new.outcomes, {}
        for name in RATES:
            measure = GATE_MEASURES[name]
            rows = measure.among(after) & self.pairing.paired & within
            hits = measure.hit(self.before)[rows], measure.hit(after)[rows]
            rates[name] = paired_rate(*hits, self.new.groups[rows], level)
        return rates

    def in_baseline(self, test: Callable[[Run], Bools]) -> Bools:
        """What holds for each new case under the old policy; false if nothing says."""
        moved = self.of_baseline(test(self.old))
        return np.where(self.pairing.paired, moved, test(self.today)) if self.today else moved

    def _equivalents(self) -> Bools:
        """For each case, the new policy's actions that mean what the baseline did."""
        actions = self.new.policy.actions
        table = [
            [name == word if word in actions else own == role for name, own in actions.items()]
            for word, role in self.old.policy.actions.items()
        ]
        table.append([False] * len(actions))
        taken = np.concatenate([self.old.decisions.action, [-1]])[self.pairing.baseline_row]
        equivalents: Bools = np.array(table, bool)[taken]
        return equivalents


def moved_thresholds(old: Policy, new: Policy) -> list[str]:
    before = old.threshold_values
    return [
        name for name, value in new.threshold_values.items() if before.get(name, value) != value
    ]


def reworded_questions(old: Policy, new: Policy) -> list[str]:
    before, after = asked(old)["questions"], asked(new)["questions"]
    return [name for name, wording in after.items() if before.get(name, wording) != wording]


def ask_alike(old: Policy, new: Policy) -> bool:
    """Whether one set of answers serves both."""
    return not reworded_questions(old, new) and old.state == new.state


class Difference(NamedTuple):
    kind: Literal[
        "threshold", "rule", "order", "wording", "question", "correction", "role", "state", "key",
        "answers", "served",
    ]  # fmt: skip
    name: str = ""
    before: Any = None
    after: Any = None


def policy_differences(old: Policy, new: Policy) -> Iterator[Difference]:
    for name in moved_thresholds(old, new):
        yield Difference("threshold", name, old.threshold_values[name], new.threshold_values[name])
    before, after = ({rule.name: rule for rule in policy.rules} for policy in (old, new))
    for name in after | before:
        rules = before.get(name), after.get(name)
        if len({rule and (rule.condition, rule.then) for rule in rules}) > 1:
            yield Difference("rule", name, *rules)
    if [name for name in before if name in after] != [name for name in after if name in before]:
        yield Difference("order", after=list(after))
    yield from (Difference("wording", name) for name in reworded_questions(old, new))
    for name in {**old.questions, **new.questions}:
        if (name in old.questions) != (name in new.questions):
            yield Difference("question", name, name in old.questions, name in new.questions)
        elif old.corrections.get(name) != new.corrections.get(name):
            yield Difference("correction", name)
    for name, role in new.actions.items():
        if old.actions.get(name, role) != role:
            yield Difference("role", name, old.actions[name], role)
    if old.state != new.state:
        yield Difference("state")
    for key in ("otherwise", "on_error", "irreversible", "backend", "model", "redact"):
        if getattr(old, key) != getattr(new, key):
            yield Difference("key", key, getattr(old, key), getattr(new, key))
