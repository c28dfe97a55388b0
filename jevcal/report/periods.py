"""A log cut into months, or into its draws, with what changed in each."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import eq
from typing import Literal, NamedTuple

import numpy as np

from jevcal.columns import Bools, Coded, Floats, Ints, count
from jevcal.errors import InputError
from jevcal.measure.evaluate import Evaluation, evaluate_part
from jevcal.measure.run import Run
from jevcal.measure.standing import standing_of

_DAY = 86_400
_MONTHS_FROM = 45 * _DAY  # One month's log touches two calendar months, and shows no trend.
_MOST_PERIODS = 24
_STEPS_WITHOUT_TIMES = 100
_TELLING = 10  # Differences that were due and did not come, before their end counts as a change.


class Change(NamedTuple):
    """`match` and `mismatch` are for a log that names no policy, and is compared with this one."""

    what: Literal["model", "policy", "match", "mismatch"]
    row: int  # The first that shows it.
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class Period:
    name: str
    evaluation: Evaluation  # Of its own commands.
    prompts: int  # These three are what the log's gate did at the time, where the log says.
    blocks: int
    misses: int
    labels: int
    ceiling: float | None  # Of the policy that was given, from all labels up to here.
    changes: list[tuple[str, Change]]  # Each with its date, if there is one.


def periods_of(result: Evaluation) -> list[Period]:
    """Empty unless there are several."""
    run, sample, times = result.run, result.sample, _times(result.run)
    cuts = list(_months(times)) or list(_draws(result))
    if len(cuts) < 2:
        return []
    changes, logged = sorted(_changes(run, times), key=lambda each: each.row), run.applied
    asks = logged.meant.where(lambda meant: "ask" in (run.policy.actions.get(w, w) for w in meant))
    asked = np.where(logged.known, asks, run.outcomes.asked)

    def period(name: str, rows: Bools, so_far: Bools) -> Period:
        upper = standing_of(run, sample, None, result.level, so_far).upper
        return Period(
            name,
            evaluate_part(run, sample, rows, result.level),
            prompts=count(rows & asked),
            blocks=count(rows & ~asked & ~run.was_allowed),
            misses=run.count_groups(rows & run.was_allowed & run.labels.dangers),
            labels=run.count_groups(rows & run.labels.confirmed),
            ceiling=upper if upper is not None and upper < 1 else None,
            changes=[(_date(times[each.row]), each) for each in changes if rows[each.row]],
        )

    return [period(*cut) for cut in cuts[-_MOST_PERIODS:]]


def _times(run: Run) -> Floats:
    try:
        return run.cases.times()
    except InputError:  # No other figure needs them, so the rest of the report is still good.
        return np.full(len(run), np.nan)


def _date(seconds: float) -> str:
    return "" if np.isnan(seconds) else str(np.datetime64(int(seconds), "s").astype("M8[D]"))


def _months(times: Floats) -> Iterator[tuple[str, Bools, Bools]]:
    """Each month's name, its rows, and the rows up to its end."""
    timed = ~np.isnan(times)
    if not timed.any() or np.ptp(times[timed]) < _MONTHS_FROM:
        return
    months = np.where(timed, times, 0).astype("M8[s]").astype("M8[M]")
    for month in np.unique(months[timed]):
        yield f"{month.item():%b %Y}", timed & (months == month), ~timed | (months <= month)


def _draws(result: Evaluation) -> Iterator[tuple[str, Bools, Bools]]:
    """A draw speaks for the stretch of the log that its members come from."""
    run, draws = result.run, result.sample.draws
    for place, draw in enumerate(draws):
        stretch = np.zeros(len(run), bool)
        stretch[draw.members.min() : draw.members.max() + 1] = True
        others = run.draws.members(draws) & ~run.draws.members([draw])
        later = run.draws.members(draws) & ~run.draws.members(draws[: place + 1])
        yield draw.name, stretch & ~others, ~later


def _changes(run: Run, times: Floats) -> Iterator[Change]:
    if np.isnan(times).any():
        order = np.arange(len(run))
        steps = order * _STEPS_WITHOUT_TIMES // len(run)
    else:
        order, steps = np.argsort(times, kind="stable"), (times // _DAY).astype(np.int64)
    settings = run.cases.column("policy").paired(run.cases.column("thresholds"))
    gates = settings.map(lambda each: json.dumps(each, sort_keys=True) if any(each) else None)
    yield from (Change("model", *each) for each in _takeovers(run.models, order, steps))
    yield from (Change("policy", *each) for each in _takeovers(gates, order, steps))
    if not gates.where(bool).any():
        places = np.flatnonzero(run.applied.differs(run.decisions)[order])
        if len(places) >= _TELLING:
            apart = np.ptp(places) / len(places)
            if places[0] > _TELLING * apart:
                yield Change("mismatch", int(order[places[0]]))
            if len(run) - places[-1] > _TELLING * apart:
                yield Change("match", int(order[places[-1] + 1]))


def _takeovers(
    column: Coded[str | None], order: Ints, steps: Ints
) -> Iterator[tuple[int, str, str]]:
    """Where the commonest value of a step, such as a day, is another than in the step before."""
    rows, before = order[column.where(bool)[order]], None
    for step in np.split(rows, np.flatnonzero(np.diff(steps[rows])) + 1):
        if values := column.take(step).counts():
            after = next(iter(values))
            if before and after and after != before:
                first = column.take(step).where(partial(eq, after)).argmax()
                yield int(step[first]), before, after
            before = after
