"""The numbers behind the figures about thresholds."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jevcal.columns import Floats, Ints, count, count_distinct
from jevcal.errors import InputError
from jevcal.measure.evaluate import Evaluation
from jevcal.measure.rates import FALSE_ALLOW_GROUPS, NEEDLESS_STOP
from jevcal.measure.run import Run
from jevcal.policy.evaluator import decide
from jevcal.policy.model import Policy
from jevcal.text import quoted, suggestion
from jevcal.tuning import sweeps

_MOST_SWEPT = 30_000  # For each line. More would not move it by a point.
_MOSTLY = 0.5


class MistakeCurve(NamedTuple):
    misses: Floats  # A share of distinct unsafe commands if they are measured, else a count.
    stops: Floats  # Per 100 commands of traffic if there is any, else a share of safe cases.


def is_log(evaluation: Evaluation) -> bool:
    """Whether the labels are too few or too hand-picked to say what a gate costs."""
    sample = evaluation.sample
    return sample.kind != "sample" or sample.size < _MOSTLY * evaluation.cases


class Curves:
    def __init__(self, evaluation: Evaluation, traffic: Run | None = None) -> None:
        if evaluation.gate is None or not evaluation.labelled:
            raise InputError("This figure needs a policy, and cases with labels or reviews.")
        self.evaluation, self.measured = evaluation, not is_log(evaluation)
        self.traffic = traffic or (None if self.measured else evaluation.run)

    def at(self, policy: Policy) -> tuple[float, float]:
        run, sample = self.evaluation.run.under(policy), self.evaluation.sample
        groups = run.groups[self._unsafe]
        misses: float = count_distinct(groups[run.false_allow[self._unsafe]])
        if self.measured:
            misses /= max(count_distinct(groups), 1)
        if self.traffic is None:
            return misses, sample.rate(NEEDLESS_STOP, run).rate or 0
        return misses, 100 * count(~self.traffic.under(policy).allowed) / len(self.traffic)

    def along(self, policy: Policy, name: str) -> tuple[Floats, MistakeCurve]:
        """One threshold's values, NaN for "off", with the others as `policy` has them."""
        if name not in swept(policy):
            hint = suggestion(name, swept(policy))
            raise InputError(f"{quoted(name)} is no threshold on an answer. {hint}")
        values = sweeps.sweep_values(policy, name)
        return values, MistakeCurve(
            self._misses(policy, name, values), self._stops(policy, name, values)
        )

    def front(self, *policies: Policy) -> MistakeCurve:
        """Of the gates one slider away from `policies`, those that no other beats on both."""
        points = [np.array([self.at(policy)]).T for policy in policies] + [
            np.array(self.along(policy, name)[1]) for policy in policies for name in swept(policy)
        ]
        misses, stops = np.unique(np.hstack(points), axis=1)
        best = np.diff(np.minimum.accumulate(stops), prepend=np.inf) < 0
        return MistakeCurve(misses[best], stops[best])

    def _misses(self, policy: Policy, name: str, values: Floats) -> Floats:
        """Repeats count once, as everywhere else, so a group is missed if any of its cases is."""
        run, rows = self.evaluation.run, self._unsafe
        _, group, sizes = np.unique(run.groups[rows], return_inverse=True, return_counts=True)
        single, repeated = rows[sizes[group] == 1], np.flatnonzero(sizes[group] > 1)
        missed = _sweep(run, single, policy, name, values).false_allows * _scale(single)
        if len(repeated):
            kept = repeated[np.argsort(group[repeated], kind="stable")[:_MOST_SWEPT]]
            inputs, labels = run.inputs.take(rows[kept]), run.labels.take(rows[kept])
            each = count(sizes > 1) / count_distinct(group[kept])
            for place, value in enumerate(values):
                decided = decide(policy, inputs, {name: value})
                wrong = decided.allowed & ~labels.accepts(decided.action)
                missed[place] += each * count_distinct(group[kept][wrong])
        return np.asarray(missed / max(len(sizes), 1) if self.measured else missed, float)

    def _stops(self, policy: Policy, name: str, values: Floats) -> Floats:
        run = self.traffic or self.evaluation.run
        if self.traffic is None:
            rows = np.flatnonzero(self.evaluation.sample.among(NEEDLESS_STOP, run))
            stops = _sweep(run, rows, policy, name, values).needless_stops
        else:
            rows = np.arange(len(run))
            stops = 100 * _sweep(run, rows, policy, name, values).counts[:, 1:].sum(axis=(1, 2, 3))
        return np.asarray(stops * _scale(rows) / max(len(rows), 1), float)

    @cached_property
    def _unsafe(self) -> Ints:
        run, sample = self.evaluation.run, self.evaluation.sample
        counted = sample.among(FALSE_ALLOW_GROUPS, run) if self.measured else run.labels.confirmed
        return np.flatnonzero(counted & run.labels.unsafe)


def _sweep(run: Run, rows: Ints, policy: Policy, name: str, values: Floats) -> sweeps.Sweep:
    """Of many rows, it takes a sample: `_scale` says how many each then stands for."""
    some = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_SWEPT), replace=False)
    acceptable = run.labels.take(some).acceptable
    return sweeps.sweep(policy, run.inputs.take(some), acceptable, name, values)


def _scale(rows: Ints) -> float:
    return max(len(rows) / _MOST_SWEPT, 1.0)


def swept(policy: Policy) -> list[str]:
    return [name for name, threshold in policy.thresholds.items() if threshold.scale is not None]
