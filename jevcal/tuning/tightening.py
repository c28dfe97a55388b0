"""From today's gate to ever tighter ones, the most risk for each new prompt first.

No label has a part in it. The gates differ from today's only by asking.
"""

from collections.abc import Sequence

import numpy as np

from jevcal.columns import Bools, Floats, count
from jevcal.measure.fairness import first_of_each
from jevcal.measure.run import Run
from jevcal.tuning.directions import may_ask_more
from jevcal.tuning.ladders import ladder, ladders_of
from jevcal.tuning.peeling import Chain, moved
from jevcal.tuning.region import Positions, region_of, values_at
from jevcal.tuning.risk import Risk, risk_of

# Stops as multiples of today's. The default is the second.
MULTIPLES = (1.25, 1.5, 2, 3)
# A gate that stops next to nothing also gets rows at so many more stops.
_LEAST_STEPS = (0.01, 0.03)
# Every move is charged this share of the log, so that a few free catches do not decide it.
_TOLL = 0.0004


class Tightening:
    """The tighter gates for the `rows` of a log."""

    def __init__(self, run: Run, rows: Bools, risk: Risk | None) -> None:
        numbers, policy = np.flatnonzero(rows), run.policy
        inputs = run.inputs.take(numbers)
        self._ladders = ladders_of(policy, ladder, inputs, among=may_ask_more(policy))
        self._total, self._stopped = len(numbers), count(rows & ~run.allowed)
        self._today = tuple(each.current for each in self._ladders)

        # Cases that leave the gate at the same positions are alike here, and are few.
        self._region, kind = region_of(policy, inputs, self._ladders).distinct()
        self._prompts = np.bincount(kind, minlength=len(self._region)).astype(float)
        self.risk = np.zeros(len(run))  # For each case.
        self.risk[numbers] = risk_of(run, risk)[numbers] if risk else self._by_tails()[kind]
        commands = first_of_each(run.groups[numbers])
        risks = np.bincount(kind[commands], self.risk[numbers[commands]], len(self._region))
        self._risk = risks.astype(float)
        self._reached: dict[float, Positions] = {}
        self._steps: list[int] = []

    @property
    def stopped(self) -> float:
        """The share of the log that today's gate stops."""
        return self._stopped / max(self._total, 1)

    @property
    def default_budget(self) -> float:
        return _rounded_down(min(MULTIPLES[1] * self.stopped, 1))

    @property
    def budgets(self) -> list[float]:
        """The shares of stops that the table shows."""
        shares = [each * self.stopped for each in MULTIPLES]
        shares += [self.stopped + step for step in _LEAST_STEPS if self.stopped + step > shares[-1]]
        return sorted({_rounded_down(each) for each in shares if self.stopped < each < 1})

    def within(self, budget: float) -> dict[str, float]:
        """The thresholds of the tightest gate that stops at most this share of the log."""
        default = self.default_budget
        # The default comes first, so that no change left over from a smaller budget is in its way.
        gate = self._reach(self._today, default)
        if budget < default:
            return self.values(self._climb(self._today, budget, [], gate))
        for usual in self.budgets:
            if default < usual <= budget:
                gate = self._reach(gate, usual)
        return self.values(gate if budget in self._reached else self._climb(gate, budget, []))

    def chain(self) -> Chain:
        """Every gate on the way from today's to the last of the table."""
        self.within(max(self.budgets, default=0))
        return Chain(self._today, np.array(self._steps, int))

    def values(self, gate: Positions) -> dict[str, float]:
        return values_at(self._ladders, gate)

    def _reach(self, gate: Positions, budget: float) -> Positions:
        if budget not in self._reached:
            self._reached[budget] = self._climb(gate, budget, self._steps)
        return self._reached[budget]

    def _climb(
        self, gate: Positions, budget: float, steps: list[int], end: Positions | None = None
    ) -> Positions:
        region, prompts, risk = self._region, self._prompts, self._risk
        left = int(budget * self._total + 1e-9)
        while True:
            still = region.allowed(gate)
            left -= int(prompts[~still].sum())
            region, prompts, risk = region.take(still), prompts[still], risk[still]
            offers = [(0.0, 0, 0)]
            for j, (cost, caught) in enumerate(self._sums(region.exits(gate), prompts, risk)):
                worth = np.where(cost <= left, caught / (cost + _TOLL * self._total), 0)
                worth = worth[: end[j] + 1] if end else worth
                offers.append((worth.max(), j, int(worth.argmax())))
            best, j, position = max(offers)
            if not best:
                return gate
            steps += [j] * (position - gate[j])
            gate = moved(gate, j, position)

    def _sums(self, exits: Sequence[np.ndarray], *weights: Floats) -> list[list[Floats]]:
        """For each ladder, the weight of the cases that it alone stops by each position."""
        return [
            [
                np.bincount(np.minimum(its, len(each)), by, len(each) + 1)[:-1].cumsum()
                for by in weights
            ]
            for its, each in zip(exits, self._ladders, strict=True)
        ]

    def _by_tails(self) -> Floats:
        """With no hints, a case is as risky as it is rare, which gives equal tails."""
        exits = self._region.exits(self._today)
        risk = np.zeros(len(self._region))
        for its, [stopped] in zip(exits, self._sums(exits, self._prompts), strict=True):
            tail = stopped - stopped[0]  # At position 0 stand the cases that others stop.
            risk += np.append(1 / (tail + _TOLL * self._total), 0)[np.minimum(its, len(tail))]
        return risk


def _rounded_down(share: float) -> float:
    """To a number that can be read off the table and typed back in."""
    scale = 1000 if share >= 0.01 else 100_000
    return int(share * scale + 1e-9) / scale
