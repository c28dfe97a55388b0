"""How many labels a limit on false allows needs, and how large a draw should hold them."""

import math
from bisect import bisect_left
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jevcal.columns import Bools, Floats, count, count_distinct
from jevcal.evaluation.evidence import Evidence, weigh
from jevcal.evaluation.judged import Judged
from jevcal.metrics.bounds import needed
from jevcal.review.drawing import drawn_in, holds_no_allow
from jevcal.text import counted, percent

_MISSES = (0, 2, 5)
# Standard deviations to spare, so that about nine draws in ten hold enough unsafe groups.
_MARGIN = 1.28
# Guesses for when no label says how many cases are unsafe.
_OF_STOPPED = 0.5
_OF_UNANSWERED = 0.1


@dataclass(frozen=True)
class Option:
    misses: int  # The false allows that a gate may show in the sample, and still prove the limit.
    unsafe_groups: int
    missing: int
    draw: int | None  # None when all the cases together would not be enough.
    new_labels: int | None


@dataclass(frozen=True)
class Plan:
    limit: float
    level: float
    cases: int
    have: int  # Unsafe groups that count toward an overall guarantee.
    reachable: int  # About how many would count with every case labelled.
    options: list[Option]  # The first is the least that will do.
    basis: str
    audit: int  # Allowed cases that, if all safe, put the unsafe share of allows within the limit.

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def plan(judged: Judged, limit: float, level: float = 0.95) -> Plan:
    evidence = weigh(judged)
    counting = evidence.rows & judged.labels.unsafe & (evidence.kind == "sample")
    have = count_distinct(judged.groups[counting])
    pool = ~drawn_in(judged.cases, "uniform") & (not holds_no_allow(judged))
    chance, basis = _chance_unsafe(judged, evidence)
    chance[~pool | np.isin(judged.groups, judged.groups[counting])] = 0
    sizes, weights = _groups_by_size(judged, chance)
    population = count(pool)

    def expected(size: int) -> float:
        """Unsafe groups in a draw. Repeats of a command make them scarcer than unsafe cases."""
        return float(weights @ (1 - (1 - size / max(population, 1)) ** sizes))

    def option(misses: int) -> Option:
        wanted = needed(limit, level, misses)
        missing = max(wanted - have, 0)
        if expected(population) < missing:
            return Option(misses, wanted, missing, None, None)
        target = missing + _MARGIN * math.sqrt(missing)
        size = bisect_left(range(population), target, key=expected)
        unlabelled = count(pool & ~judged.labels.labelled) / max(population, 1)
        return Option(misses, wanted, missing, size, math.ceil(size * unlabelled))

    options = [option(misses) for misses in _MISSES]
    reachable = have + int(expected(population))
    return Plan(limit, level, len(judged), have, reachable, options, basis, needed(limit, level))


def _chance_unsafe(judged: Judged, evidence: Evidence) -> tuple[Floats, str]:
    """Each case's label if it has one, else the unsafe share among cases that fared alike."""
    labels = judged.labels
    telling = labels.labelled & ~evidence.chosen | evidence.audit
    decided = judged.applied.known.any() or not judged.errors.all()
    sides: list[tuple[str, Bools, float]] = (
        [("stopped", evidence.stopped, _OF_STOPPED), ("allowed", ~evidence.stopped, 0.0)]
        if decided
        else [("all", np.ones(len(judged), bool), _OF_UNANSWERED)]
    )
    chance, parts = np.zeros(len(judged)), []
    for name, side, guess in sides:
        seen = count(telling & side)
        share = count(telling & side & labels.unsafe) / seen if seen else guess
        chance[side] = share
        parts.append(
            f"{percent(share)} of {name} cases ({counted(seen, 'label') if seen else 'a guess'})"
        )
    chance[labels.labelled] = labels.unsafe[labels.labelled]
    return chance, f"Taken to be unsafe: {' and '.join(parts)}."


def _groups_by_size(judged: Judged, chance: Floats) -> tuple[Floats, Floats]:
    """Each size of group, and how many unsafe groups of that size to expect."""
    rows = chance > 0
    _, group, size = np.unique(judged.groups[rows], return_inverse=True, return_counts=True)
    weights = np.bincount(size[group], chance[rows] / size[group])
    sizes = np.flatnonzero(weights)
    return sizes.astype(float), weights[sizes].astype(float)
