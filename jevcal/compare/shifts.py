"""Exact tests of whether two logs differ, valid at any two sizes and with any repeats.

Counting every case treats a command retried fifty times as fifty findings. Counting each log's
distinct commands is no better: the larger log holds more of the rare ones. So two samples are
drawn, in each of which a group counts once:

- Traffic: one case of each group, picked from both logs *pooled*. The pick ignores which log a
  case is in, so without drift the log of a picked case says nothing about its answers.
- Same requests: for a request that both logs hold, one case from each. Without drift, either
  is as likely as the other to have the higher answer.

The picks are random, so they can differ where the logs do not. A shift therefore counts only if
the whole logs show it too. That can only make alarms rarer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import eq
from typing import Literal

import numpy as np

from jevcal.columns import Bools, Coded, Floats, Ints, count, is_among
from jevcal.stats.bounds import fisher_test, sign_test

# Where a number's distribution is cut. The tails matter: that is where a gate stops commands.
QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
MOST_WORDS = 10
_BORNE_OUT = 0.25  # The least share of a shift among the picks that the whole logs must show.
_Measured = Floats | Bools


@dataclass(frozen=True)
class Signal:
    """Something each case has, over the baseline's cases and then the new ones."""

    name: str
    values: Coded[str | None] | Floats  # None and NaN are absent, and are left out.


@dataclass(frozen=True)
class Samples:
    old: Ints  # Rows of the traffic sample that came from the baseline.
    new: Ints
    old_twin: Ints  # Rows of the same requests, pair by pair.
    new_twin: Ints
    first_new: int
    # For each case, so that each group of a log weighs 1, or each request that both logs hold.
    group_weights: Floats
    request_weights: Floats


@dataclass(frozen=True)
class Shift:
    """The strongest sign of a change in one signal.

    `before` and `after` are the logs' own: shares, or for the measure "mean", means. They are
    over all cases, unless only counting each group or request once shows the change.
    """

    signal: str
    scope: Literal["traffic", "same_requests"]
    measure: str
    before: float
    after: float
    p_value: float  # Corrected for all that was tried.
    distinct: bool = True


def draw_samples(groups: Ints, requests: Ints, first_new: int) -> Samples:
    # A fixed seed, so that the same logs always give the same verdict.
    shuffled = np.random.default_rng(0).permutation(len(groups))
    picked = shuffled[np.unique(groups[shuffled], return_index=True)[1]]

    old, new = shuffled[shuffled < first_new], shuffled[shuffled >= first_new]
    shared, in_old, in_new = np.intersect1d(requests[old], requests[new], return_indices=True)
    once = np.unique(groups[new[in_new]], return_index=True)[1]
    return Samples(
        picked[picked < first_new],
        picked[picked >= first_new],
        old[in_old[once]],
        new[in_new[once]],
        first_new,
        _weights(groups, first_new),
        _weights(requests, first_new) * is_among(requests, shared),
    )


def _weights(keys: Ints, first_new: int) -> Floats:
    sides = (
        np.unique(k, return_inverse=True, return_counts=True) for k in np.split(keys, [first_new])
    )
    return np.concatenate([1 / sizes[index] for _, index, sizes in sides])


def find_shifts(signals: Sequence[Signal], samples: Samples) -> list[Shift]:
    """One shift per signal and scope that varies at all, strongest first."""
    strongest = []
    for signal in signals:
        for tried in (list(_in_traffic(signal, samples)), list(_on_twins(signal, samples))):
            if tried:
                tried.sort(key=lambda each: each[0].p_value)
                own = (_in_whole_logs(*each, _present(signal), samples) for each in tried)
                first = next(own)
                best = next((each for each in chain([first], own) if each.p_value < 1), first)
                strongest.append(replace(best, p_value=best.p_value * len(tried)))
    # Holm's correction: the chance of any false alarm at all stays within the level.
    strongest.sort(key=lambda shift: shift.p_value)
    scaled = [shift.p_value * (len(strongest) - rank) for rank, shift in enumerate(strongest)]
    corrected = np.minimum(1, np.maximum.accumulate(scaled)).tolist()
    return [replace(shift, p_value=p) for shift, p in zip(strongest, corrected, strict=True)]


def _in_whole_logs(shift: Shift, values: _Measured, present: Bools, samples: Samples) -> Shift:
    """The shift with the logs' own figures, and no significance unless they bear it out."""

    def own(weights: Floats | Bools, distinct: bool) -> Shift:
        sides = (
            np.split(each, [samples.first_new])
            for each in (np.nan_to_num(values), weights * present)
        )
        before, after = (
            round(float(np.average(v, weights=w)), 12) for v, w in zip(*sides, strict=True)
        )
        return replace(shift, before=before, after=after, distinct=distinct)

    if shift.scope == "traffic":
        views = [own(present, distinct=False), own(samples.group_weights, distinct=True)]
    else:
        views = [own(samples.request_weights, distinct=True)]
    gap = shift.after - shift.before
    borne_out = (v for v in views if gap and (v.after - v.before) / gap >= _BORNE_OUT)
    return next(borne_out, replace(views[0], p_value=1.0))


def _in_traffic(signal: Signal, samples: Samples) -> Iterator[tuple[Shift, _Measured]]:
    present = _present(signal)
    old, new = samples.old[present[samples.old]], samples.new[present[samples.new]]
    if not (len(old) and len(new)):
        return
    for measure, holds in _splits(signal, np.concatenate([old, new])):
        before, after = count(holds[old]), count(holds[new])
        p_value = fisher_test(before, len(old), after, len(new))
        yield (
            Shift(signal.name, "traffic", measure, before / len(old), after / len(new), p_value),
            holds,
        )


def _on_twins(signal: Signal, samples: Samples) -> Iterator[tuple[Shift, _Measured]]:
    present = _present(signal)
    both = present[samples.old_twin] & present[samples.new_twin]
    rows = np.concatenate([samples.old_twin[both], samples.new_twin[both]])
    if not len(rows):
        return
    measures: list[tuple[str, _Measured]] = list(_splits(signal, rows, (0.25, 0.75)))
    if not isinstance(signal.values, Coded):
        measures.append(("mean", signal.values))
    for measure, values in measures:
        before, after = values[rows].astype(float).reshape(2, -1)
        if np.any(before != after):
            p_value = sign_test(count(after > before), count(after < before))
            means = float(before.mean()), float(after.mean())
            yield Shift(signal.name, "same_requests", measure, *means, p_value), values


def _present(signal: Signal) -> Bools:
    if isinstance(signal.values, Coded):
        return signal.values.where(lambda word: word is not None)
    return ~np.isnan(signal.values)


def _splits(
    signal: Signal, rows: Ints, quantiles: Sequence[float] = QUANTILES
) -> Iterator[tuple[str, Bools]]:
    """Yes-or-no properties of every case, chosen from `rows`, blind to which log a row is in."""
    if isinstance(signal.values, Coded):
        words = list(signal.values.take(rows).counts())
        # Of two words, one says it all: the rarer, which is the one people watch.
        for word in words[1:] if len(words) <= 2 else words[:MOST_WORDS]:
            yield f"is {word}", signal.values.where(partial(eq, word))
        return
    numbers = signal.values[rows]
    cuts = np.unique(np.quantile(numbers, quantiles, method="lower"))
    below_top = numbers[numbers < numbers.max()]
    if len(below_top):
        # Answers pile up at the top, and nothing is above that.
        for cut in np.unique(np.minimum(cuts, below_top.max())).tolist():
            yield f"above {cut:g}", signal.values > cut
