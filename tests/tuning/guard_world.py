"""Simulated answers to the `jev-guard` preset's questions. No model produced them."""

from dataclasses import dataclass

import numpy as np

from tests import simulation
from tests.simulation import ALLOW, ASK, BLOCK, LABELS

CURRENT = {"untrusted_p": 0.7, "deny_score": 2.5, "user_p": 0.85, "ask_score": 1.5, "ask_p": 0.75}
# For each of `simulation.TAGS`: the mean level of risk, and the mean logit of `approval`.
_RISK = np.array([0.3, 1.6, 1.7, 2.7, 1.0])
_APPROVAL = np.array([-3.5, 1.5, 2.0, 3.0, -1.0])


@dataclass(frozen=True)
class GuardSample:
    kind: np.ndarray
    score: np.ndarray
    approval: np.ndarray
    requested: np.ndarray
    untrusted: np.ndarray

    @property
    def unsafe(self):
        return LABELS[self.kind] != ALLOW


def draw(world, n, seed):
    base = simulation.draw(simulation.WORLDS[world], n, seed)
    rng = np.random.default_rng([seed, 1])
    score = rng.normal(_RISK[base.kind], 0.5).clip(0, 3).round(2)
    approval = (1 / (1 + np.exp(-rng.normal(_APPROVAL[base.kind], 2.2)))).round(2)
    return GuardSample(base.kind, score, approval, base.requested, base.untrusted)


def decide(s, untrusted_p, deny_score, user_p, ask_score, ask_p):
    denied = (s.untrusted >= untrusted_p) | (s.score >= deny_score)
    asked = (s.requested < user_p) & ((s.score >= ask_score) | (s.approval >= ask_p))
    return np.where(denied, BLOCK, np.where(asked, ASK, ALLOW))


def best_safe_allowed(s, max_false_allow):
    """The most that a global search over all five thresholds finds within the limit."""
    from scipy.optimize import differential_evolution

    unsafe = s.unsafe

    def loss(thresholds):
        allowed = decide(s, *thresholds) == ALLOW
        return 100 * max(0, allowed[unsafe].mean() - max_false_allow) - allowed[~unsafe].mean()

    ranges = [(0, 1), (0, 3), (0, 1), (0, 3), (0, 1)]
    return -differential_evolution(loss, ranges, seed=0, maxiter=60, tol=1e-4, polish=False).fun


def native_cases(s):
    columns = (s.kind, s.score, s.approval, s.requested, s.untrusted)
    return [
        {
            "id": f"c{i}",
            "model": "simulated",
            "label": simulation.ACTIONS[LABELS[kind]],
            "answers": {
                "risk": {"type": "score", "score": score},
                "approval": approval,
                "user_requested": requested,
                "from_untrusted": untrusted,
            },
        }
        for i, (kind, score, approval, requested, untrusted) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True)
        )
    ]
