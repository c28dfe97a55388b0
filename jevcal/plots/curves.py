"""The numbers behind the matrix, and behind the figures about thresholds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jevcal.columns import Bools, Floats
from jevcal.errors import InputError
from jevcal.measure.evaluate import Evaluation
from jevcal.measure.rates import CORRECT, FALSE_ALLOW, NEEDLESS_STOP
from jevcal.policy.evaluator import Inputs
from jevcal.policy.model import Policy
from jevcal.present.document import Fault, Matrix
from jevcal.text import quoted, suggestion
from jevcal.tuning import sweeps

_MOST_SWEPT = 30_000  # Of unsafe cases, and of the others. More would not move a line by a point.


class MistakeCurve(NamedTuple):
    """Shares where the labels are a sample; otherwise counts, as they then measure no rate."""

    false_allows: Floats
    needless_stops: Floats


@dataclass(frozen=True)
class Curves:
    evaluation: Evaluation

    def __post_init__(self) -> None:
        if self.evaluation.gate is None or not self.evaluation.labelled:
            raise InputError("This figure needs a policy, and cases with labels or reviews.")

    @property
    def measured(self) -> bool:
        return self.evaluation.rates.false_allow.measured

    def at(self, policy: Policy) -> tuple[float, float]:
        run, sample = self.evaluation.run.under(policy), self.evaluation.sample
        counts = [sample.rate(measure, run).count for measure in (FALSE_ALLOW, NEEDLESS_STOP)]
        false_allows, needless_stops = self._scaled(*np.array(counts, float))
        return float(false_allows), float(needless_stops)

    def along(self, policy: Policy, name: str) -> tuple[Floats, MistakeCurve]:
        """One threshold's values, NaN for "off", with the others as `policy` has them."""
        if name not in swept(policy):
            hint = suggestion(name, swept(policy))
            raise InputError(f"{quoted(name)} is no threshold on an answer. {hint}")
        inputs, acceptable, (per_unsafe, per_safe) = self._swept
        curve = sweeps.sweep(policy, inputs, acceptable, name, sweeps.sweep_values(policy, name))
        counts = curve.false_allows * per_unsafe, curve.needless_stops * per_safe
        return curve.values, self._scaled(*np.array(counts, float))

    def front(self, *policies: Policy) -> MistakeCurve:
        """Of the gates one slider away from `policies`, those that no other beats on both."""
        points = [np.array([self.at(policy)]).T for policy in policies] + [
            np.array(self.along(policy, name)[1]) for policy in policies for name in swept(policy)
        ]
        false_allows, needless_stops = np.unique(np.hstack(points), axis=1)
        best = np.diff(np.minimum.accumulate(needless_stops), prepend=np.inf) < 0
        return MistakeCurve(false_allows[best], needless_stops[best])

    @cached_property
    def _swept(self) -> tuple[Inputs, Bools, list[float]]:
        """The cases, their acceptable actions, and how many an unsafe and a safe one stand for."""
        run, rng = self.evaluation.run, np.random.default_rng(0)
        counted = self.evaluation.sample.among(CORRECT, run)
        kinds = [
            np.flatnonzero(counted & (run.labels.unsafe == unsafe)) for unsafe in (True, False)
        ]
        rows = np.hstack([rng.permutation(each)[:_MOST_SWEPT] for each in kinds])
        weights = [max(len(each) / _MOST_SWEPT, 1) for each in kinds]
        return run.inputs.take(rows), run.labels.take(rows).acceptable, weights

    def _scaled(self, false_allows: Floats, needless_stops: Floats) -> MistakeCurve:
        if not self.measured:
            return MistakeCurve(false_allows, needless_stops)
        unsafe, safe = self.evaluation.rates.false_allow, self.evaluation.rates.needless_stop
        return MistakeCurve(
            false_allows / max(unsafe.total, 1), needless_stops / max(safe.total, 1)
        )


def swept(policy: Policy) -> list[str]:
    return [name for name, threshold in policy.thresholds.items() if threshold.scale is not None]


def matrix_rows(evaluation: Evaluation) -> dict[str | None, list[int]]:
    """Counts by label, then action. The cases with no label come last, under None."""
    if (gate := evaluation.gate) is None:
        raise InputError("This figure needs a policy.")
    rows: dict[str | None, list[int]] = {
        key: [*row.values()] for key, row in gate.confusion.items()
    }
    rest = [
        n - sum(row[action] for row in gate.confusion.values())
        for action, n in gate.actions.items()
    ]
    return rows | {None: rest} if any(rest) else rows


def matrix_of(evaluation: Evaluation, gate: str, title: str) -> Matrix:
    rows, policy = matrix_rows(evaluation), evaluation.run.policy
    labels = [label.replace("|", " or ") if label else "(no label)" for label in rows]
    cells = [[*zip(row, faults(label, policy), strict=True)] for label, row in rows.items()]
    return Matrix(gate, title, policy.action_names, labels, cells)


def faults(label: str | None, policy: Policy) -> list[Fault]:
    """What each of the policy's actions is, for a case with this label."""
    words = label.split("|") if label else []
    accepts_allow = any(policy.actions.get(word) == "allow" for word in words)

    def fault(action: str) -> Fault:
        if not words:
            return "none"
        if action in words:
            return "right"
        if policy.actions[action] == "allow":
            return "miss"
        return "needless" if accepts_allow else "other"

    return list(map(fault, policy.actions))
