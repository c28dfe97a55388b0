"""Fitting corrections, and scoring them on groups that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from sklearn.isotonic import IsotonicRegression

from jevcal.columns import Floats, Ints
from jevcal.models import PROBABILITY_FLOOR
from jevcal.policy.answers import Answers
from jevcal.policy.corrections import DECIMALS, corrected_probabilities, log_odds, logistic
from jevcal.policy.schema import Correction, Method
from jevcal.stats import calibration, scores

FOLDS = 5
# On labels that the answers separate perfectly, an unbounded fit would send every answer to 0 or
# 1, and leave thresholds nothing to tell apart.
_SHARPEST, _SOFTEST = 0.2, 20.0


@dataclass(frozen=True)
class TrainingSet:
    """One question's labelled answers. Cases of equal answer, truth and fold share a row."""

    noul: bool
    probabilities: Floats
    choice: Ints
    truth: Ints
    fold: Ints
    weights: Floats  # A group weighs 1, however many cases it has.
    # For each case: its row above, its group from 0 upward, and its share of that group.
    case_row: Ints
    case_group: Ints
    case_weight: Floats

    @property
    def groups(self) -> int:
        return int(self.case_group.max(initial=-1)) + 1

    def weights_without(self, fold: int | None) -> Floats:
        return self.weights if fold is None else self.weights * (self.fold != fold)


class Scored(NamedTuple):
    ece: float
    brier: float
    log_loss: float
    brier_by_group: Floats


def training_set(answers: Answers, truth: Ints, groups: Ints) -> TrainingSet:
    """`groups` counts upward in an order unrelated to the cases, and is dealt into folds."""
    width = len(answers.question.options)
    keys = (answers.codes.astype(np.int64) * width + truth) * FOLDS + groups % FOLDS
    _, first, row = np.unique(keys, return_index=True, return_inverse=True)
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    codes, weight = answers.codes[first], 1 / sizes[group]
    return TrainingSet(
        noul=answers.question.type == "noul",
        probabilities=answers.distinct.probabilities[codes],
        choice=answers.distinct.choice[codes],
        truth=truth[first],
        fold=groups[first] % FOLDS,
        weights=np.bincount(row, weight).astype(float),
        case_row=row,
        case_group=group,
        case_weight=weight,
    )


def fit(method: Method, sets: Sequence[TrainingSet], without: int | None = None) -> Correction:
    """One correction for all of `sets`, leaving out the fold `without`."""
    if method == "temperature":
        return _temperature(sets, without)
    events = (_events(training, without) for training in sets)
    seen = calibration.tally(*map(np.concatenate, zip(*events, strict=True)))
    return _sigmoid(seen) if method == "sigmoid" else _isotonic(seen)


def out_of_fold(training: TrainingSet, corrections: Sequence[Correction]) -> Floats:
    """Each row's probabilities under the correction that was fitted without its fold."""
    probabilities = np.empty_like(training.probabilities)
    for fold, correction in enumerate(corrections):
        rows = training.fold == fold
        probabilities[rows] = corrected_probabilities(
            correction, training.probabilities[rows], noul=training.noul
        )
    return probabilities


def score(training: TrainingSet, probabilities: Floats, bins: int) -> Scored:
    """The figures as `evaluate` defines them, but with each group counted once."""
    happened = np.arange(probabilities.shape[1]) == training.truth[:, None]
    errors = (probabilities - happened) ** 2
    of_row = errors[:, 1] if training.noul else errors.sum(axis=1)
    by_group = np.bincount(training.case_group, of_row[training.case_row] * training.case_weight)
    shown = np.arange(len(happened)), 1 if training.noul else training.choice
    seen = calibration.tally(probabilities[shown], happened[shown], training.weights)
    return Scored(
        calibration.ece(seen, bins),
        float(by_group.mean()),
        scores.log_loss(probabilities, training.truth, training.weights),
        by_group.astype(float),
    )


def _temperature(sets: Sequence[TrainingSet], without: int | None) -> Correction:
    """The temperature under which the truths are likeliest."""
    parts = [
        (
            np.log(np.maximum(each.probabilities, PROBABILITY_FLOOR)),
            each.truth,
            each.weights_without(without),
        )
        for each in sets
    ]

    def loss(sharpness: float) -> float:
        total = 0.0
        for logs, truth, weights in parts:
            scaled = logs * sharpness
            surprise = np.logaddexp.reduce(scaled, axis=1) - scaled[np.arange(len(truth)), truth]
            total += float(weights @ surprise)
        return total

    best = minimize_scalar(loss, bounds=(1 / _SOFTEST, 1 / _SHARPEST), method="bounded")
    return Correction(method="temperature", temperature=round(1 / float(best.x), 3))


def _events(training: TrainingSet, without: int | None) -> tuple[Floats, Floats, Floats]:
    """Probabilities, whether each came true, and weights: of P(yes), or else of every option."""
    options = np.arange(1 if training.noul else 0, training.probabilities.shape[1])
    return (
        training.probabilities[:, options].ravel().round(DECIMALS),
        (options == training.truth[:, None]).ravel().astype(float),
        training.weights_without(without).repeat(len(options)),
    )


def _sigmoid(seen: calibration.Tally) -> Correction:
    # Platt's targets fall just short of 0 and 1, by less as the labels grow.
    misses = seen.counts - seen.hits
    yes, no = seen.hits.sum(), misses.sum()
    targets = seen.hits * (yes + 1) / (yes + 2) + misses / (no + 2)
    inputs = np.column_stack([log_odds(seen.values), np.ones(len(seen.values))])

    def loss(line: Floats) -> tuple[float, Floats]:
        odds = inputs @ line
        slope = (seen.counts * logistic(odds) - targets) @ inputs
        return float(seen.counts @ np.logaddexp(0, odds) - targets @ odds), slope

    bounds = [(1 / _SOFTEST, 1 / _SHARPEST), (-30.0, 30.0)]
    best = minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds, method="TNC")
    slope, intercept = best.x.round(3).tolist()
    return Correction(method="sigmoid", slope=slope, intercept=intercept)


def _isotonic(seen: calibration.Tally) -> Correction:
    rarest = max(1 / (seen.total + 2), 10.0**-DECIMALS)  # Never seen does not mean impossible.
    curve = IsotonicRegression(y_min=rarest, y_max=1 - rarest)
    curve.fit(seen.values, seen.hits / seen.counts, seen.counts)
    points = np.column_stack([curve.X_thresholds_, curve.y_thresholds_]).round(DECIMALS)
    return Correction(method="isotonic", points=points.tolist())
