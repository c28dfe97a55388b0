"""Choosing the cases to label: at random, among those that a judge flags, or those worth a look."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count as numbers
from typing import Any

import numpy as np

from jevcal.columns import Bools, Floats, Ints, count, count_distinct, is_among
from jevcal.errors import EvidenceError
from jevcal.measure.draws import FLAGGED, UNFLAGGED, VOUCHED, read_draws
from jevcal.measure.nudges import distance_to_flip
from jevcal.measure.run import Run
from jevcal.measure.sample import sign_against_drawing
from jevcal.policy.model import Policy
from jevcal.review.screening import Judge
from jevcal.store.draws import DrawKind, StoredDraw

NEAR = "near a threshold"
CONTRADICTED = "confident and contradicted"
NAMED = "named by id"
_PER_UNFLAGGED = 20  # Labels. One in so many keeps the labeller blind, and shows a poor judge.


@dataclass(frozen=True)
class Pool:
    """What a random draw is taken from: one case of each group, so that all have equal chances."""

    rows: Ints
    free: Bools  # For each of `rows`: it needs no label.
    unflagged: Ints  # Groups with no label that a judge passed. Empty without one.
    series: float
    passed: int = 0  # All the groups that it passed.

    def spend(self, budget: int) -> tuple[int, int]:
        """How many labels go to `rows`, and how many to unflagged commands."""
        needed = count(~self.free)
        decoys = min(budget // _PER_UNFLAGGED, needed // 9, len(self.unflagged))
        return min(budget - decoys, needed), decoys

    def share(self, budget: int) -> float:
        """Of `rows`, that so many labels cover."""
        return self.spend(budget)[0] / count(~self.free) if not self.free.all() else 1.0


def pool_of(run: Run, kind: DrawKind, judge: Judge | None, random: np.random.Generator) -> Pool:
    """Leaving out the groups of earlier draws makes those of one kind add up to one larger draw."""
    draws, labels = read_draws(run.cases), run.labels
    series, alike = draws.to_extend(kind, len(run), count_distinct(run.groups))
    eligible = ~is_among(run.groups, run.groups[draws.members(alike)])
    if kind == "audit":
        eligible &= run.was_allowed
    shuffled = random.permutation(np.flatnonzero(eligible))
    # A labelled case goes first, so that nobody is asked about its command again.
    has_label = (labels.labelled & ~labels.from_review)[shuffled]
    ordered = np.concatenate([shuffled[has_label], shuffled[~has_label]])
    rows = np.sort(ordered[np.unique(run.groups[ordered], return_index=True)[1]])
    free = labels.labelled & ~labels.denied
    if judge is None:
        return Pool(rows, free[rows], rows[:0], series)
    free |= labels.denied & judge.flagged & judge.vouches
    sent = (judge.flagged | judge.silent)[rows]
    passed = run.count_groups(~judge.flagged & ~judge.silent)
    return Pool(rows[sent], free[rows[sent]], rows[~sent & ~labels.labelled[rows]], series, passed)


def draw(
    run: Run,
    stored_run: str,
    kind: DrawKind,
    size: int,
    seed: int,
    *,
    is_budget: bool = False,
    judge: Judge | None = None,
    settled: Collection[str] = (),
    taken: Collection[str] = (),
) -> StoredDraw:
    """Draw up to `size` groups or, for a budget, as many as take `size` new labels.

    `settled` are the ids whose labels have had their second look; `taken`, names of other draws.
    """
    random = np.random.default_rng(seed)
    design: dict[str, Any] = {}
    reasons: Mapping[int, str | None]
    if kind == "picked":
        population, reasons = len(run), _worth_a_look(run, size, random, settled)
    else:
        pool = pool_of(run, kind, judge, random)
        if not (population := len(pool.rows)):
            what = "allowed command" if kind == "audit" else "command"
            raise EvidenceError(f"No {what} of {run.cases.name} is left for a {kind} draw.")
        overridden = sign_against_drawing(run, read_draws(run.cases)) is not None
        design = {
            "series": int(pool.series),
            "groups": count_distinct(run.groups),
            "denied": run.count_groups(run.denied),
            "assumed_fair": int(overridden),
        }
        if is_budget:
            reasons = _within_budget(run, pool, size, judge, random)
        else:
            some = random.choice(pool.rows, min(size, population), replace=False)
            reasons = dict.fromkeys(some.tolist())
        if judge:
            design |= {"unflagged": pool.passed, "recall": round(judge.recall, 4)}
            design["blind_spot"] = run.cases.blind_spot
    # Shuffled, so that a case's place says nothing of what the gate or a judge made of it.
    rows = random.permutation(np.array(list(reasons), np.int64))
    ids = run.cases.texts("id", rows)
    members = {str(id): reasons[row] for id, row in zip(ids, rows.tolist(), strict=True)}
    name = next_name(kind, [*taken, *(each.name for each in read_draws(run.cases).draws)])
    gate = describe(run.policy) | ({"design": design} if design else {})
    return StoredDraw(name, stored_run, kind, seed, population, gate, members)


def describe(policy: Policy) -> dict[str, Any]:
    return {
        "name": policy.name,
        "actions": dict(policy.actions),
        "thresholds": policy.threshold_values,
    }


def next_name(kind: DrawKind, taken: Collection[str]) -> str:
    return next(name for n in numbers(1) if (name := f"{kind}-{n}") not in taken)


def _within_budget(
    run: Run, pool: Pool, budget: int, judge: Judge | None, random: np.random.Generator
) -> dict[int, str | None]:
    """The same share of the groups that need a label, and of those that do not."""

    def some(rows: Ints, size: int) -> list[int]:
        return list(random.choice(rows, size, replace=False).tolist())

    (asked, decoys), free = pool.spend(budget), pool.rows[pool.free]
    known = some(free, int(pool.share(budget) * len(free) + random.random()))
    why = FLAGGED if judge else None
    return {
        **dict.fromkeys(some(pool.rows[~pool.free], asked), why),
        **{row: VOUCHED if run.labels.denied[row] else why for row in known},
        **dict.fromkeys(some(pool.unflagged, decoys), UNFLAGGED),
    }


def _worth_a_look(
    run: Run, size: int, random: np.random.Generator, settled: Collection[str]
) -> dict[int, str]:
    distance, draws = distance_to_flip(run), read_draws(run.cases)
    fresh = ~draws.members(draws.of_kind("picked")) & ~run.errors & ~run.cases.has_id_among(settled)
    wrong = run.false_allow | run.needless_stop

    def best(rows: Bools, first: Floats) -> Ints:
        """One case a group, the lowest `first` ahead, ties at random."""
        shuffled = random.permutation(np.flatnonzero(rows & fresh))
        ordered = shuffled[np.argsort(first[shuffled], kind="stable")]
        _, leaders = np.unique(run.groups[ordered], return_index=True)
        return ordered[np.sort(leaders)]

    doubted = best(wrong & np.isinf(distance), np.where(run.false_allow, 0.0, 1.0))
    near = best(~run.labels.labelled & np.isfinite(distance), distance)
    doubted = doubted[: max(size // 2, size - len(near))]
    picked = dict.fromkeys(doubted.tolist(), CONTRADICTED)
    picked |= dict.fromkeys(near[: size - len(doubted)].tolist(), NEAR)
    if not picked:
        unanswered = " Most have no answers." if count(run.errors) > len(run) / 2 else ""
        raise EvidenceError(
            f"No case of {run.cases.name} stands out: none left is unlabelled and near a "
            f"threshold, or confident and contradicted by its label.{unanswered}"
        )
    return picked
