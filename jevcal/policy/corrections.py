"""Corrections of a question's probabilities: plain numbers, applied before any rule reads them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import assert_never

import numpy as np

from jevcal.columns import Floats
from jevcal.errors import InputError
from jevcal.models import PROBABILITY_FLOOR
from jevcal.policy.answers import Answers, Distinct, derive
from jevcal.policy.questions import Question
from jevcal.policy.schema import PARAMETERS, Correction, PolicyFile
from jevcal.text import listed, quoted, suggestion

# Fine enough to keep answers apart, and coarse enough that every machine gets the same number.
DECIMALS = 4
NOTHING_TO_CORRECT = "has no probabilities for the policy's correction to work on"


def log_odds(probabilities: Floats) -> Floats:
    odds: Floats = np.maximum(probabilities, PROBABILITY_FLOOR) / np.maximum(
        1 - probabilities, PROBABILITY_FLOOR
    )
    return np.log(odds)


def logistic(values: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(values / 2)  # Unlike 1 / (1 + exp(-x)), this cannot overflow.


def corrected_probabilities(correction: Correction, probabilities: Floats, *, noul: bool) -> Floats:
    """Rows of probabilities, corrected. No method reverses the order of two options.

    A temperature T raises each probability to the power 1/T (Guo et al., 2017). A sigmoid (Platt,
    1999) or an isotonic curve maps a Noul's P(yes), or else each option's probability.

    >>> softer = Correction(method="temperature", temperature=2)
    >>> corrected_probabilities(softer, np.array([[0.1, 0.9]]), noul=True).tolist()
    [[0.25, 0.75]]
    """
    match correction.method:
        case "temperature":
            logs = np.log(np.maximum(probabilities, PROBABILITY_FLOOR)) / correction.temperature
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        case "sigmoid":
            weights = logistic(correction.slope * log_odds(probabilities) + correction.intercept)
        case "isotonic":
            recorded, corrected = np.array(correction.points).T
            weights = np.interp(probabilities, recorded, corrected)
        case _:
            assert_never(correction.method)
    if noul and correction.method != "temperature":
        weights[:, 0] = 1 - weights[:, 1]
    weights += 1e-12  # A curve may send every option to 0.
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares.round(DECIMALS)


def corrected(answers: Answers, correction: Correction) -> Answers:
    """Answers with corrected probabilities, and the confidence and score that follow from them."""
    question, recorded = answers.question, answers.distinct
    noul = question.type == "noul"
    probabilities = corrected_probabilities(correction, recorded.probabilities, noul=noul)
    # A bare score or confidence is on the recorded scale, which the thresholds no longer are.
    lacking = np.isnan(recorded.probabilities[:, 0])
    probabilities[lacking] = np.nan
    problems = [
        problem or (NOTHING_TO_CORRECT if lacks else None)
        for problem, lacks in zip(recorded.problem, lacking.tolist(), strict=True)
    ]
    if noul:
        choice = (probabilities[:, 1] > 0.5).astype(np.int16)
        confidence, score = recorded.confidence, recorded.score
    else:
        choice = recorded.choice.astype(np.int16)
        confidence, score = (each.round(DECIMALS) for each in derive(question, probabilities))
    choice[lacking] = -1
    return replace(answers, distinct=Distinct(probabilities, choice, confidence, score, problems))


def check_correction(name: str, correction: Correction, questions: Mapping[str, Question]) -> None:
    if name not in questions:
        raise InputError(f"there is no such question. {suggestion(name, questions)}")
    if questions[name].options_from:
        raise InputError("a question whose options differ by case cannot be corrected.")
    if not questions[name].options:
        raise InputError("its result depends on the options. List them in the question's criteria.")
    for method, keys in PARAMETERS.items():
        for key in keys:
            if (key in correction.model_fields_set) != (method == correction.method):
                fault = "needs" if method == correction.method else "takes no"
                raise InputError(f"the method {correction.method} {fault} {key}.")
    rising = all(a[0] < b[0] and a[1] <= b[1] for a, b in pairwise(correction.points))
    if correction.method == "isotonic" and not (correction.points and rising):
        raise InputError("points must be [recorded, corrected] pairs, both in rising order.")


def outdated_corrections(file: PolicyFile, questions: Mapping[str, Question]) -> Iterator[str]:
    corrections = file.corrections
    if reworded := [
        name
        for name, correction in corrections.items()
        if correction.asked not in (None, questions[name].fingerprint)
    ]:
        yield (
            f"The correction of {listed(reworded)} was fitted on other wording. "
            "Run `jevcal recalibrate` on new answers, or delete it."
        )
    foreign = [name for name, each in corrections.items() if each.model not in (None, file.model)]
    if file.model and foreign:
        yield (
            f"The policy names {quoted(file.model)}, but the correction of {listed(foreign)} was "
            "fitted on another model's answers, and suits only that model."
        )
