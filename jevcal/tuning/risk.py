"""Which answers go with danger, learnt from hints: a judge's flags, or people's reviews.

A risk only steers, and is never reported. It reads no label, so every label can test the gate
that it chose.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import expit, logit

from jevcal.columns import Bools, Floats, Ints, count
from jevcal.measure.fairness import first_of_each
from jevcal.measure.run import Run
from jevcal.models import PROBABILITY_FLOOR
from jevcal.policy import nodes
from jevcal.tuning.chooser import some_of

Risk = Mapping[str, float]  # The weights of a logistic model, by the answer that each is for.
_BASE = "base"
_FEWEST_HINTS = 20  # Of each kind. Three stray denials must not steer a gate.
_MOST_ROWS, _MOST_OPTIONS, _ROUNDS = 50_000, 12, 12
_CAUTION = 1  # The ridge penalty, which keeps the fit finite when the hints separate perfectly.


def known_risk(run: Run) -> Risk | None:
    """What the judge of the latest draw taught, else what the reviews do. None with no hints."""
    names = {name for name, _, _ in _answers(run)} | {_BASE}
    for draw in reversed(run.draws.draws):
        if draw.risk and draw.risk.keys() == names:
            return draw.risk
    return fit_risk(run, run.cases.column("review").where(bool), run.denied.astype(float))


def fit_risk(run: Run, hinted: Bools, danger: Floats) -> Risk | None:
    """Logistic regression of `danger`, from 0 to 1, on one `hinted` case of each command."""
    rows = np.flatnonzero(hinted & run.called & ~run.errors)
    rows = rows[first_of_each(run.groups[rows])]
    rows = rows[some_of(len(rows), _MOST_ROWS)]
    flagged = count(danger[rows] >= 0.5)
    if min(flagged, len(rows) - flagged) < _FEWEST_HINTS:
        return None
    columns = {name: values[codes[rows]] for name, codes, values in _answers(run)}
    x = np.column_stack([*columns.values(), np.ones(len(rows))])
    penalty = np.diag([*[_CAUTION] * len(columns), 1e-3])
    weights = np.zeros(x.shape[1])
    for _ in range(_ROUNDS):  # Newton's method: scikit-learn takes longer to import than all this.
        chance = expit(x @ weights)
        slope = x.T @ (danger[rows] - chance) - penalty @ weights
        weights += np.linalg.solve((x.T * (chance * (1 - chance))) @ x + penalty, slope)
    return dict(zip([*columns, _BASE], weights.round(4).tolist(), strict=True))


def risk_of(run: Run, risk: Risk) -> Floats:
    odds = np.full(len(run), risk[_BASE])
    for name, codes, values in _answers(run):
        odds += (risk[name] * values)[codes]
    chance: Floats = expit(odds)
    return chance


def _answers(run: Run) -> Iterator[tuple[str, Ints, Floats]]:
    """Each probability as log-odds: its name, a code for each case, and a value for each code."""
    compared = {each for node in run.policy.comparisons for each in nodes.answers_in(node)}
    for name, answers in run.inputs.answers.items():
        question, given = answers.question, answers.distinct.probabilities
        numbers: dict[str, Floats] = {}
        if question.type == "noul":
            numbers["noul"] = given[:, 1]
        elif len(question.options) <= _MOST_OPTIONS and answers.distinct.cells is None:
            numbers = dict(zip(question.options, given.T, strict=False))
        if all(np.isnan(each).all() for each in numbers.values()):
            # Only the number that a rule reads was recorded, or there are too many options.
            top = len(question.options) - 1
            numbers = {
                each.field: answers.distinct_number(each.field, each.options)
                / (top if each.field == "score" else 1)
                for each in sorted(compared, key=repr)
                if isinstance(each, nodes.AnswerNumber) and each.question == name
            }
        for part, values in numbers.items():
            odds = logit(values.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR))
            yield f"{name}.{part}", answers.codes, np.nan_to_num(odds)
