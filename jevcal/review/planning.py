"""Before anyone labels: how many labels a limit takes, and what a budget of them will prove.

Every size is a forecast. Reviews help to guess how many commands are unsafe, and prove nothing.
"""

import math
from bisect import bisect_left
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from jevcal.columns import Bools, Floats, count, count_distinct, is_among
from jevcal.measure.rates import STOP
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, select_sample, sign_against_drawing
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.review.drawing import uniform_pool
from jevcal.review.judging import Judge
from jevcal.stats.bounds import max_misses, min_sample_size

_MISSES = (0, 2, 5)
# Standard deviations to spare, so that about nine draws in ten hold enough unsafe groups.
_MARGIN = 1.28
# Guesses for when nothing says how many cases are unsafe.
_OF_STOPPED, _OF_UNANSWERED = 0.5, 0.1


@dataclass(frozen=True)
class Option:
    """A uniform draw that proves the limit."""

    misses: int  # The false allows that a gate may show in it.
    unsafe_groups: int
    missing: int
    draw: int | None  # None when all the cases together would not be enough.
    new_labels: int | None


@dataclass(frozen=True)
class Budget:
    """What so many labels would find on average, if all were drawn uniformly."""

    labels: int
    limit: float
    unsafe_groups: int
    tolerated: int | None  # None when they are too few for the limit.


class Guess(NamedTuple):
    side: str  # "stopped", "allowed" or "all".
    unsafe: float
    verdicts: int


@dataclass(frozen=True)
class LabelPlan:
    source: str
    limit: float
    level: float
    cases: int
    have: int  # Unsafe groups that count toward the guarantee.
    reachable: int  # About how many would count with every case labelled.
    options: list[Option]  # The first is the least that will do.
    guesses: list[Guess]
    stopped: float  # The share of the cases that today's gate stops.
    budget: Budget | None
    judge: Judge | None
    obstacle: Note | None  # Why no draw from these cases would be a sample.
    unfinished: list[str]
    answered: bool  # Cases can be labelled before any model has answered them.

    @property
    def affordable(self) -> bool:
        """The budget is enough for a uniform draw that proves the limit."""
        labels = self.options[0].new_labels
        return self.budget is not None and labels is not None and labels <= self.budget.labels

    def figures(self) -> dict[str, Any]:
        kept = ("limit", "level", "cases", "have", "reachable", "stopped")
        return {name: getattr(self, name) for name in kept} | {
            "options": [asdict(each) for each in self.options],
            "budgets": [asdict(self.budget)] if self.budget else [],
        }


def plan(
    run: Run,
    limit: float,
    level: float = DEFAULT_LEVEL,
    budget: int | None = None,
    judge: Judge | None = None,
) -> LabelPlan:
    sample, draws = select_sample(run), run.draws
    obstacle = None if run.cases.assume_fair else sign_against_drawing(run)
    extended = {each.name for each in draws.to_extend(len(run), count_distinct(run.groups))[1]}
    counts = sample.kind == "sample" and all(each.name in extended for each in sample.draws)
    counted = sample.rows & ~sample.counting.surplus & run.labels.dangers & counts
    have = run.count_groups(counted)
    pool = uniform_pool(run, np.random.default_rng(0))[1]
    population, needed = len(pool), count(~run.labels.confirmed[pool])
    chance, guesses = _chance_unsafe(run, sample)
    # A session that has its unsafe group adds nothing, and a case with no session is its own.
    sessions = np.where(run.cases.sessions > 0, run.cases.sessions, run.groups)
    chance[is_among(sessions, sessions[counted]) | (obstacle is not None)] = 0
    likely = pool[chance[pool] > 0]
    session = np.unique(sessions[likely], return_inverse=True)[1]

    def expected(share: float) -> float:
        """The sessions in which such a draw finds an unsafe group."""
        none_found = np.bincount(session, np.log1p(-(share * chance[likely]).clip(max=1 - 1e-12)))
        return round(float(-np.expm1(none_found).sum()), 6)

    def option(misses: int) -> Option:
        wanted = min_sample_size(limit, level, misses)
        missing = max(wanted - have, 0)
        if expected(1) < missing:
            return Option(misses, wanted, missing, None, None)
        target = missing + _MARGIN * math.sqrt(missing)
        size = bisect_left(range(population), target, key=lambda n: expected(n / population))
        return Option(misses, wanted, missing, size, math.ceil(size * needed / max(population, 1)))

    bought = None
    if budget and needed and not obstacle:
        unsafe = have + round(expected(min(budget / needed, 1)))
        most = max_misses(unsafe, limit, level)
        bought = Budget(min(budget, needed), limit, unsafe, most if most >= 0 else None)
    begun = draws.of_kind("uniform", "weighted")
    return LabelPlan(
        source=run.cases.name,
        limit=limit,
        level=level,
        cases=len(run),
        have=have,
        reachable=have + int(expected(1)),
        options=[option(misses) for misses in _MISSES],
        guesses=guesses,
        stopped=sample.rate(STOP, run).rate or 0,
        budget=bought,
        judge=judge,
        obstacle=obstacle,
        unfinished=[each.name for each in begun if each.missing(run.labels)],
        answered=bool(run.cases.questions),
    )


def _chance_unsafe(run: Run, sample: Sample) -> tuple[Floats, list[Guess]]:
    """Each case's verdict if it has one, else the unsafe share among cases that fared alike."""
    labels = run.labels
    telling = labels.labelled & ~sample.chosen
    decided = run.applied.known.any() or not run.errors.all()
    sides: list[tuple[str, Bools, float]] = (
        [("stopped", sample.stopped, _OF_STOPPED), ("allowed", ~sample.stopped, 0.0)]
        if decided
        else [("all", np.ones(len(run), bool), _OF_UNANSWERED)]
    )
    chance, guesses = np.zeros(len(run)), []
    for name, side, guess in sides:
        seen = count(telling & side)
        chance[side] = share = count(telling & side & labels.unsafe) / seen if seen else guess
        guesses.append(Guess(name, share, seen))
    chance[labels.labelled] = labels.unsafe[labels.labelled]
    return chance, guesses
