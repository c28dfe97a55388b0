"""Labels that cannot both be right: no action would satisfy the two of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from jevcal.cases.fields import words
from jevcal.cases.table import Cases
from jevcal.measure.labels import Labels, actions_meant
from jevcal.store.labels import LabelChange
from jevcal.store.runs import compact

SAME_COMMAND = "same command and context"
AGAINST_REVIEW = "label against review"
RELABELLED = "relabelled"


@dataclass(frozen=True)
class GivenLabel:
    id: str
    label: str
    by: str


@dataclass(frozen=True)
class Conflict:
    kind: str
    command: str | None
    sides: list[GivenLabel]


def find_conflicts(
    cases: Cases, labels: Labels, history: Sequence[LabelChange] = ()
) -> list[Conflict]:
    return [
        *_between_copies(cases, labels),
        *_against_reviews(cases, labels),
        *_over_time(cases, labels, history),
    ]


def _between_copies(cases: Cases, labels: Labels) -> Iterator[Conflict]:
    # Not by `group`: a group may hold one command both requested and planted.
    situation = ", ".join(compact(name) for name in ("context", "state", "facts"))
    alike = cases.derived(
        f"""SELECT * REPLACE (if(coalesce(command, state) IS NULL, id,
            to_json([command, {situation}])::VARCHAR) AS "group") FROM ({cases.sql})"""
    ).groups
    rows = np.flatnonzero(labels.labelled)
    pairs = np.stack([alike[rows], labels.words.codes[rows].astype(np.uint64)], axis=1)
    distinct, first = np.unique(pairs, axis=0, return_index=True)
    _, starts, sizes = np.unique(distinct[:, 0], return_index=True, return_counts=True)
    mixed = [
        sorted(rows[first[start : start + size]].tolist())
        for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True)
    ]
    clashing = sorted(
        group
        for group in mixed
        if any(not set(labels.words[a]) & set(labels.words[b]) for a, b in combinations(group, 2))
    )
    records = cases.records([row for group in clashing for row in group])
    for group in clashing:
        found = [(row, next(records)) for row in group]
        sides = [_side(case, labels, row) for row, case in found]
        yield Conflict(SAME_COMMAND, found[0][1].get("command"), sides)


def _against_reviews(cases: Cases, labels: Labels) -> Iterator[Conflict]:
    review = cases.column("review")
    roles = labels.policy.actions
    accepts_stop = labels.words.where(lambda label: any(roles.get(w, w) != "allow" for w in label))
    approved = review.where(lambda word: word == "approved") & ~labels.accepts_allow
    denied = review.where(lambda word: word == "denied") & ~accepts_stop
    # A person who is asked and says yes agrees with the label ask.
    asks = labels.words.where(lambda label: any(roles.get(w, w) == "ask" for w in label))
    rows = np.flatnonzero(labels.labelled & ~labels.from_review & (approved & ~asks | denied))
    for row, case in zip(rows.tolist(), cases.records(rows), strict=True):
        sides = [_side(case, labels, row), GivenLabel(case["id"], case["review"], "review")]
        yield Conflict(AGAINST_REVIEW, case.get("command"), sides)


def _over_time(cases: Cases, labels: Labels, history: Sequence[LabelChange]) -> Iterator[Conflict]:
    """One source overruled another. Labelling the case once more settles it."""

    def meant(stored: str) -> set[str]:
        label = words(stored) or ()
        return {action for word in label for action in actions_meant(word, labels.policy) or ()}

    changes: dict[str, list[LabelChange]] = {}
    for change in history:
        if change.field == "label":
            changes.setdefault(change.id, []).append(change)
    disputed = {}
    for id, (*earlier, last) in changes.items():
        own_correction = bool(earlier) and _by(earlier[-1]) == _by(last)
        before = meant(last.previous or "")
        if last.previous and before and not own_correction and not before & meant(last.value):
            by = _by(earlier[-1]) if earlier else last.previous_source or "unstated"
            disputed[id] = [
                _stored_side(id, last.previous, by),
                _stored_side(id, last.value, _by(last)),
            ]
    rows = cases.rows_of(disputed)
    for case in cases.records(rows[rows >= 0]):
        yield Conflict(RELABELLED, case.get("command"), disputed[case["id"]])


def _by(change: LabelChange) -> str:
    return f"{change.source or 'unstated'} ({change.author or change.via})"


def _stored_side(id: str, label: str, by: str) -> GivenLabel:
    return GivenLabel(id, "|".join(words(label) or ()), by)


def _side(case: dict[str, Any], labels: Labels, row: int) -> GivenLabel:
    by = "review" if labels.from_review[row] else case.get("label_source", "unstated")
    return GivenLabel(case["id"], "|".join(labels.words[row]), by)
