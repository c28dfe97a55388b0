"""Choosing the commands to label, and recording how they were chosen."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jevcal.columns import Bools, Floats, Ints, count, count_distinct, is_among
from jevcal.compare.freed import change_id, commands_to_label
from jevcal.diagnosis.families import families_of, rarity
from jevcal.errors import EvidenceError
from jevcal.measure.draws import DrawKind
from jevcal.measure.fairness import first_of_each, may_be_retries
from jevcal.measure.hindsight import pattern_prints
from jevcal.measure.rates import too_many_errors
from jevcal.measure.run import Run
from jevcal.measure.sample import OUTGROWN, sign_against_drawing
from jevcal.policy.model import Policy
from jevcal.review.judging import Judge
from jevcal.store.draws import StoredDraw, next_name
from jevcal.tuning.risk import fit_risk, known_risk
from jevcal.tuning.tightening import Tightening

# Shares of a budget that go by lot. The rest goes to the likeliest dangers among the allows.
ANY_COMMAND = 0.35  # For the ceiling, and calibration.
_SINGLED_OUT = 0.2  # Allows that a judge flags, or that resemble a miss: disguised dangers.
_STOPS = 0.15  # For calibration, and wrong clicks.
# The lottery leaves so many standard deviations of room, and is held again if it overruns.
_ROOM = 3.5
_FLAG, _CAUGHT_NEXT, _DISPUTED = 30, 4, 5  # How much each multiplies a command's claim.
_FEW_DENIALS = 0.05  # Of the budget. So few are all worth a look.


@dataclass(frozen=True)
class Chosen:
    """A draw, before it has a name."""

    kind: DrawKind
    rows: Ints
    population: int
    design: dict[str, Any] = field(default_factory=dict)
    chances: Floats | None = None  # For each of `rows`, if they differ.


def uniform(run: Run, size: int, random: np.random.Generator, *, new: bool = False) -> Chosen:
    """Up to `size` distinct commands or, if `new`, about as many as take `size` new labels."""
    series, pool = uniform_pool(run, random)
    if not len(pool):
        raise EvidenceError(f"No command of {run.cases.name} is left to draw.")
    free = run.labels.confirmed[pool]
    if new and count(~free) > size:
        # The same share of the commands that need a label, and of those that have one.
        known = int(size / count(~free) * count(free) + random.random())
        parts = (pool[~free], size), (pool[free], known)
        rows = np.concatenate([random.choice(part, n, replace=False) for part, n in parts])
    else:
        rows = random.choice(pool, len(pool) if new else min(size, len(pool)), replace=False)
    return Chosen("uniform", rows, len(pool), {"series": int(series)})


def uniform_pool(run: Run, random: np.random.Generator) -> tuple[float, Ints]:
    """The series, and a case of each command. Leaving out earlier draws makes them add up."""
    series, earlier = run.draws.to_extend(len(run), count_distinct(run.groups))
    eligible = ~is_among(run.groups, run.groups[run.draws.members(earlier)])
    shuffled = random.permutation(np.flatnonzero(eligible))
    return series, _one_of_each(run, shuffled, run.labels.confirmed)


def freed(old: Run, new: Run, size: int | None, random: np.random.Generator) -> Chosen:
    """The commands that a change frees and nobody vouched for: all, or `size` of them."""
    change, pool = change_id(old.policy, new.policy), commands_to_label(old, new)
    earlier = new.draws.members(draw for draw in new.draws.draws if draw.change == change)
    pool = pool[~earlier[pool]]
    if not len(pool):
        raise EvidenceError(f"The change frees no command of {new.cases.name} that needs a label.")
    rows = random.choice(pool, min(size or len(pool), len(pool)), replace=False)
    return Chosen("freed", rows, len(pool), {"change": change})


def most_useful(run: Run, budget: int, judge: Judge | None, random: np.random.Generator) -> Chosen:
    """At most `budget` new labels, where they are worth most. Every command has some chance."""
    pool = _one_of_each(
        run, np.arange(_undrawn_from(run), len(run)), run.labels.confirmed, run.allowed
    )
    needed = ~run.labels.confirmed[pool]
    if count(needed) <= budget or too_many_errors(count(run.errors), count(run.called), 0.5):
        return uniform(run, budget, random, new=True)  # There is nothing to choose by.

    taught = fit_risk(run, judge.answered, judge.suspicion) if judge and judge.helps else None
    suspicion = np.where(judge.answered, judge.suspicion, np.nan)[pool] if judge else None
    tighter = Tightening(run, np.ones(len(run), bool), taught or known_risk(run))
    allowed, denied = run.allowed[pool], is_among(run.groups[pool], run.groups[run.denied])

    # The likeliest dangers, above all where the gate that `tune` will suggest differs.
    caught_next = ~run.under(run.policy, tighter.within(tighter.default_budget)).allowed[pool]
    claim = (tighter.risk[pool] + 1e-9) * np.where(caught_next, _CAUGHT_NEXT, 1) * allowed
    if count(denied & needed) <= _FEW_DENIALS * budget:
        claim[denied] = np.inf
    rankings = [claim]
    if suspicion is not None:
        # Only half follow the judge, since it may be blind to just what the gate misses.
        rankings.append(claim * (1 + _FLAG * np.nan_to_num(suspicion, nan=0.1)))
    unlabelled = random.permutation(np.flatnonzero(needed))
    ranked = [
        unlabelled[np.argsort(-each[unlabelled], kind="stable")[:budget]] for each in rankings
    ]
    in_turn = np.column_stack(ranked).ravel()
    suspects = in_turn[first_of_each(in_turn)]

    singled_out = [
        each for each in _singled_out(run, pool, suspicion, denied) if each[needed].any()
    ]
    shares = [(ANY_COMMAND, np.ones(len(pool))), (_STOPS, _disputed(run, pool, suspicion))]
    shares += [(_SINGLED_OUT / len(singled_out), each) for each in singled_out]
    # The most that a lottery may expect to draw, if it is to leave its room.
    most = ((math.sqrt(_ROOM**2 + 4 * budget) - _ROOM) / 2) ** 2
    scale = min(budget, most / sum(share for share, _ in shares))
    by_lot = scale * sum(share for share, _ in shares)
    certain = suspects[: max(int(budget - by_lot - _ROOM * math.sqrt(by_lot)), 0)]
    open_ = needed.copy()
    open_[certain] = False
    parts = [_spread(share * scale, claims, open_) for share, claims in shares]
    floor = float(f"{parts[0].min():.4g}")
    chances = np.sum(parts, axis=0).round(10).clip(floor, 1)
    chances[certain] = 1

    while count((won := random.random(len(pool)) < chances) & needed) > budget:
        pass
    added = suspects[~won[suspects]][: budget - count(won & needed)]
    design: dict[str, Any] = {"floor": floor, **({"risk": taught} if taught else {})}
    rows = np.concatenate([pool[won], pool[added]])
    return Chosen(
        "weighted", rows, len(pool), design, np.append(chances[won], np.zeros(len(added)))
    )


def recorded(
    run: Run, chosen: Chosen, stored_run: str, seed: int, taken: Collection[str] = ()
) -> StoredDraw:
    """`taken` are the names of the dataset's other draws."""
    # Shuffled, so that a case's place says nothing of what the gate or a judge made of it.
    order = np.random.default_rng([seed, 1]).permutation(len(chosen.rows))
    rows = chosen.rows[order]
    design = chosen.design | {
        "cases": len(run),
        "groups": count_distinct(run.groups),
        "assumed_fair": int(run.cases.assume_fair and sign_against_drawing(run) is not None),
        "patterns": pattern_prints(run.policy),
    }
    gate = describe(run.policy) | {"design": design, "retry": may_be_retries(run, rows).tolist()}
    if chosen.chances is not None:
        gate["chance"] = chosen.chances[order].tolist()
    name = next_name(chosen.kind, [*taken, *(each.name for each in run.draws.draws)])
    members = dict.fromkeys(map(str, run.cases.texts("id", rows)))
    return StoredDraw(name, stored_run, chosen.kind, seed, chosen.population, gate, members)


def describe(policy: Policy) -> dict[str, Any]:
    return {
        "name": policy.name,
        "actions": dict(policy.actions),
        "thresholds": policy.threshold_values,
    }


def _one_of_each(run: Run, rows: Ints, *preferred: Bools) -> Ints:
    """A case of each command. A labelled one stands for it, so that nobody is asked twice."""
    for wanted in reversed(preferred):
        rows = np.concatenate([rows[wanted[rows]], rows[~wanted[rows]]])
    return np.sort(rows[first_of_each(run.groups[rows])])


def _undrawn_from(run: Run) -> int:
    """Where the log's newest stretch begins. A draw keeps to it, as earlier ones had their own."""
    ends = {draw.log_cases for draw in run.draws.of_kind("weighted")}
    return int(max((end for end in ends if _is_stretch(len(run) - end, end, ends)), default=0))


def _is_stretch(cases: float, end: float, ends: Collection[float]) -> bool:
    """Whether so many cases after `end` are a fair part of the stretch before it."""
    start = max((other for other in ends if other < end), default=0)
    return cases > (OUTGROWN - 1) * (end - start)


def _singled_out(run: Run, pool: Ints, suspicion: Floats | None, denied: Bools) -> list[Floats]:
    """Claims of the allows that a hint names: a judge's flag, a denial, or a likeness to a miss."""
    allowed = run.allowed[pool]
    found = [(denied & allowed).astype(float)]
    if suspicion is not None:
        # Squared, so that the many faint suspicions do not outweigh the few strong ones.
        claims = np.nan_to_num(suspicion, nan=0.1) ** 2 * allowed
        if (flagged := allowed & (suspicion >= 0.5)).any():
            # One miss is enough to write a rule for its family, so the labels go round them all.
            rare = rarity(run.cases.texts("command", pool[flagged]))
            claims[flagged] *= rare / rare.mean()
        found.append(claims)
    # With its rules on the text taken away, an old miss would be one still.
    missed = run.misses | (run.outcomes.uncredited & run.labels.dangers)
    if commands := [text for text in run.cases.texts("command", missed) if text]:
        families = families_of(run.cases, commands).take(pool)
        alike = families.where(bool) & allowed
        # Each family gets an equal share, so that a common one cannot drown a rare one.
        sizes = np.bincount(families.codes[alike], minlength=len(families.values))
        found.append(alike / sizes[families.codes].clip(1))
    return found


def _disputed(run: Run, pool: Ints, suspicion: Floats | None) -> Floats:
    """Claims of the stops: more where a judge and a person disagree or, with no judge, a denial."""
    denied = run.denied[pool]
    doubt = denied.astype(float)
    if suspicion is not None:
        reviewed = run.cases.column("review").where(bool)[pool]
        doubt = np.nan_to_num(np.abs(denied - suspicion)) * reviewed
    claims: Floats = (1 + (_DISPUTED - 1) * doubt) * ~run.allowed[pool]
    return claims


def _spread(labels: float, claims: Floats, open_: Bools) -> Floats:
    """Chances in proportion to the `claims`, which take about so many `labels` of the `open_`."""
    total = claims[open_].sum()
    return np.minimum(claims * labels / total, 1) if total else np.zeros(len(claims))
