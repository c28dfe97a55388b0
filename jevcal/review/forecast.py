"""What a guarantee will cost in stops, before the labels for it exist.

A logistic model learns which answers go with a known unsafe command. It is smooth, so it gives
some chance to allowed commands that resemble them. Labels are imagined from it, and the real search
tunes on those. That guides a budget, and proves nothing.
"""

from dataclasses import dataclass

import numpy as np

from jevcal.columns import Floats, Ints, count
from jevcal.measure.run import Run
from jevcal.models import PROBABILITY_FLOOR
from jevcal.policy.evaluator import decide
from jevcal.tuning.search import Labelled, Search, Target

_FEWEST_VERDICTS = 20
_TRAFFIC = 5000
_DRAWS = 7


@dataclass(frozen=True)
class Forecast:
    run: Run
    distinct: Ints  # A case of each group.
    unsafe: Floats  # The chance of each being the next unsafe one drawn.

    @staticmethod
    def of(run: Run) -> "Forecast | None":
        """None when there are too few verdicts to learn from."""
        from sklearn.linear_model import LogisticRegression

        rows, labels = np.unique(run.groups, return_index=True)[1], run.labels
        rows = rows[(run.called & ~run.errors)[rows]]
        known, unsafe = labels.labelled[rows], labels.unsafe[rows]
        if min(count(unsafe), count(known & ~unsafe)) < _FEWEST_VERDICTS:
            return None
        answers = [each.distinct.probabilities[each.codes[rows]] for each in run.answers.values()]
        features = np.log(np.nan_to_num(np.hstack(answers), nan=0.5).clip(PROBABILITY_FLOOR))
        # Fitted on reviewed stops alone, it would take a third of all dangers to be allowed.
        model = LogisticRegression(max_iter=1000).fit(features, unsafe)
        chance = np.where(known, unsafe, model.predict_proba(features)[:, 1])
        return Forecast(run, rows, chance / chance.sum())

    def stopped(self, unsafe: int, tolerated: int) -> float | None:
        """The median share of the traffic that a gate tuned on so many unsafe groups stops."""
        run, random = self.run, np.random.default_rng(0)
        traffic = run.inputs.take(random.permutation(len(run))[:_TRAFFIC])
        never = np.zeros((unsafe, len(run.policy.actions)), bool)
        shares = []
        for _ in range(_DRAWS):
            imagined = run.inputs.take(random.choice(self.distinct, unsafe, p=self.unsafe))
            cases = Labelled(imagined, never, np.arange(unsafe))
            values = Search(run.policy, cases, traffic=lambda _: traffic).thresholds(
                [Target(tolerated)]
            )
            if values is not None:
                shares.append(1 - decide(run.policy, traffic, values).allowed.mean())
        return float(np.median(shares)) if 2 * len(shares) > _DRAWS else None
