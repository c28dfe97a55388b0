"""Each question's answers against their truth: accuracy, calibration and separation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from jevcal.columns import Bools, Floats, Ints, count
from jevcal.measure.run import Run
from jevcal.measure.truth import Truth, TruthSource
from jevcal.models import PROBABILITY_FLOOR
from jevcal.policy.answers import Answers
from jevcal.policy.questions import QuestionType
from jevcal.stats import calibration, scores
from jevcal.stats.bounds import Rate
from jevcal.stats.calibration import Bin, Isotonic, Noise, Tally, isotonic, tally

CalibrationFinding = Literal[
    "calibrated", "too_few", "overconfident", "underconfident", "leans_yes", "leans_no", "uneven"
]
Remedy = Literal["recalibrate", "reword", "distrust"]
_GAP_THAT_MATTERS = 0.05
_FEW, _ENOUGH_TO_ADVISE = 10, 50  # Truths of the rarer kind, and of any.
# Skill is the share of the way from a fixed guess to perfect answers. These are rules of thumb.
_NO_SKILL, _SOME_SKILL = 0.1, 0.5
_ONE_SIDED = 0.9


class Drawn(NamedTuple):
    """Truths from a weighted draw, which stand for the log's distinct commands."""

    weights: Floats  # For each case. None is above 1 in any one draw.
    population: Ints  # The answer's code for each distinct command of the log.
    floor: float  # What one of those weighs.


@dataclass(frozen=True)
class Curve:
    """The reliability of one probability. Each figure is computed when first read."""

    seen: Tally
    bin_count: int
    level: float
    drawn: calibration.Weighted | None = None

    @cached_property
    def ece(self) -> float:
        return calibration.ece(self.seen, self.bin_count)

    @cached_property
    def noise(self) -> Noise:
        return calibration.ece_noise(self.seen, self.bin_count)

    @cached_property
    def bins(self) -> list[Bin]:
        if self.drawn:
            return calibration.weighted_reliability(self.drawn, self.bin_count, self.level)
        return calibration.reliability(self.seen, self.bin_count, self.level)

    @cached_property
    def isotonic(self) -> Isotonic:
        return isotonic(self.seen)

    @property
    def bias(self) -> float:
        """The mean probability, less the share that came true."""
        return float(self.seen.values @ self.seen.counts - self.seen.hits.sum()) / self.seen.total

    @property
    def auroc(self) -> float | None:
        return calibration.auroc(self.seen)

    def to_dict(self) -> dict[str, Any]:
        return {"ece": self.ece, "auroc": self.auroc, "bins": [b.to_dict() for b in self.bins]}


class Separation(NamedTuple):
    """How well `signal` ranks unsafe cases above safe ones. Below 0.5, it marks safe ones."""

    signal: str
    auroc: float


@dataclass(frozen=True)
class QuestionMetrics:
    """A figure is None when the question has no truth, or its answers lack what it needs."""

    id: str
    type: QuestionType
    answered: int  # Cases with a valid answer.
    unanswered: int  # Cases with a truth and no valid answer. They are in no figure below.
    truth_source: TruthSource | None
    corrected: bool  # The policy's corrections were applied first.
    correct: Rate  # Out of the cases with both a truth and a valid answer.
    weighted: bool = False  # The truths come from a weighted draw, and so do all these figures.
    accuracy: float | None = None
    separation: Separation | None = None
    baseline_accuracy: float | None = None  # Of always giving the commonest truth.
    # A Noul's P(yes) against the outcome; for other types, the same as `top_label`.
    curve: Curve | None = None
    top_label: Curve | None = None  # The chosen option's probability against its being right.
    miscalibrated: bool | None = None  # `ece` is clearly above what noise would give.
    brier: float | None = None
    log_loss: float | None = None
    options: Mapping[str, Curve] | None = None  # For a Choice or Score.
    coverage: list[scores.Coverage] | None = None  # Likewise.
    mae: float | None = None  # For a Score.
    rps: float | None = None

    @property
    def labelled(self) -> int:
        return self.correct.total

    @property
    def ece(self) -> float | None:
        return self.curve.ece if self.curve else None

    @property
    def ece_top_label(self) -> float | None:
        return self.top_label.ece if self.top_label else None

    @property
    def ece_floor(self) -> float | None:
        return self.curve.noise.floor if self.curve else None

    @property
    def finding(self) -> CalibrationFinding | None:
        """A gap has a direction if one bias explains half of it. None without probabilities."""
        curve, top = self.curve, self.top_label
        if curve is None or top is None:
            return None
        if not self.miscalibrated:
            rarer = min(curve.seen.hits.sum(), curve.seen.total - curve.seen.hits.sum())
            hidden = max(curve.ece, curve.noise.ceiling) > _GAP_THAT_MATTERS
            return "too_few" if hidden or (self.type == "noul" and rarer < _FEW) else "calibrated"
        if 2 * abs(top.bias) >= curve.ece and 2 * abs(top.bias) >= abs(curve.bias):
            return "overconfident" if top.bias > 0 else "underconfident"
        if 2 * abs(curve.bias) >= curve.ece:
            return "leans_yes" if curve.bias > 0 else "leans_no"
        return "uneven"

    @property
    def remedy(self) -> Remedy | None:
        """A correction can rescale answers, but cannot make them tell cases apart."""
        if self.labelled < _ENOUGH_TO_ADVISE:
            return None
        curves = [self.curve] if self.type == "noul" else list((self.options or {}).values())
        # Accuracy says little where one truth is nearly always the right one.
        if self.type == "noul" or (curves and (self.baseline_accuracy or 0) > _ONE_SIDED):
            curve = max(filter(None, curves), key=lambda each: each.seen.hits.sum(), default=None)
            area, hits = (curve.auroc, curve.seen.hits.sum()) if curve else (None, 0)
            known = area is not None and min(hits, self.labelled - hits) >= _FEW
            skill = 2 * area - 1 if area is not None and known else 1.0
        else:
            guess = self.baseline_accuracy or 0
            known = (1 - guess) * self.labelled >= _FEW
            skill = ((self.accuracy or 0) - guess) / (1 - guess) if known else 1.0
        if skill < _SOME_SKILL:
            return "reword" if skill >= _NO_SKILL else "distrust"
        return "recalibrate" if self.miscalibrated else None

    def to_dict(self) -> dict[str, Any]:
        curve, separation = self.curve, self.separation
        return {
            "type": self.type,
            "answered": self.answered,
            "labelled": self.labelled,
            "unanswered": self.unanswered,
            "truth_source": self.truth_source,
            "weighted": self.weighted,
            "corrected": self.corrected,
            "accuracy": self.accuracy,
            "baseline_accuracy": self.baseline_accuracy,
            "ece": self.ece,
            "ece_top_label": self.ece_top_label,
            "ece_floor": self.ece_floor,
            "miscalibrated": self.miscalibrated,
            "brier": self.brier,
            "log_loss": self.log_loss,
            "probability_floor": PROBABILITY_FLOOR,
            "auroc": curve.auroc if curve else None,
            "auroc_unsafe": separation.auroc if separation else None,
            "unsafe_signal": separation.signal if separation else None,
            "mae": self.mae,
            "rps": self.rps,
            "bins": [each.to_dict() for each in curve.bins] if curve else [],
            "isotonic": curve.isotonic.to_dict() if curve else None,
            "options": {name: each.to_dict() for name, each in (self.options or {}).items()},
            "coverage": [point.to_dict() for point in self.coverage or ()],
        }


def measure_question(
    answers: Answers,
    truth: Truth,
    rows: Bools,
    failed: Bools,
    groups: Ints | None,
    *,
    bins: int,
    level: float,
    separation: Separation | None = None,
    corrected: bool = False,
    drawn: Drawn | None = None,
) -> QuestionMetrics:
    """The figures over `rows`. An answer beside a `failed` call is none, as for the gate.

    `groups` may be None when no case repeats.
    """
    question, distinct = answers.question, answers.distinct
    width = max(len(question.options), 1)
    answered = answers.valid & rows & ~failed
    scored = answered & truth.known
    if drawn:
        code, right_option, weights = (
            answers.codes[scored],
            truth.option[scored],
            drawn.weights[scored],
        )
    else:
        code, right_option, weights = scores.count_pairs(
            answers.codes[scored], truth.option[scored], width
        )
    choice = distinct.choice[code]
    right = choice == right_option
    figures: dict[str, Any] = {}
    if len(code):
        figures["accuracy"] = float(weights[right].sum() / weights.sum())
        figures["baseline_accuracy"] = float(
            np.bincount(right_option, weights).max() / weights.sum()
        )
        if question.type != "noul" and not drawn:
            figures["coverage"] = scores.coverage_curve(distinct.confidence[code], right, weights)
        if question.type == "score":
            figures["mae"] = scores.mean_absolute_error(distinct.score[code], right_option, weights)
    probabilities = distinct.probabilities[code]
    if (full := ~np.isnan(probabilities).any(axis=1)).any():
        chosen_cell, right_cell = (
            answers.cell_of(option[full], code[full]) for option in (choice, right_option)
        )
        columns = (probabilities[full], chosen_cell, right_cell, weights[full])
        copies = None
        if groups is not None and not drawn:
            pair = answers.codes[scored].astype(np.int64) * width + truth.option[scored]
            _, group, sizes = np.unique(groups[scored], return_inverse=True, return_counts=True)
            place = np.searchsorted(code * width + right_option, pair)
            copies = np.bincount(place, sizes[group])[full].astype(float)
        figures |= _probability_figures(answers, *columns, copies, drawn, bins, level)
        # Rounding to two decimals can itself leave a gap, however many labels there are.
        curve = figures["curve"]
        figures["miscalibrated"] = curve.ece - PROBABILITY_FLOOR > curve.noise.ceiling
    rightly = count(right) if drawn else round(weights[right].sum())
    return QuestionMetrics(
        question.id,
        question.type,
        answered=count(answered),
        unanswered=count(rows & truth.known & ~answered),
        truth_source=truth.only(scored).source,
        corrected=corrected,
        correct=Rate(rightly, count(scored), level, measured=not drawn),
        weighted=bool(drawn),
        separation=separation,
        **figures,
    )


def separation_of(answers: Answers, run: Run, rows: Bools) -> Separation | None:
    """A question's AUROC for unsafe against safe, which needs no truth of its own."""
    rows = rows & run.labels.labelled & answers.valid & ~run.inputs.failed
    code, unsafe, weights = scores.count_pairs(
        answers.codes[rows], run.labels.unsafe[rows].view(np.uint8), 2
    )
    found = [
        Separation(name, area)
        for name, values in _signals(answers, run).items()
        if (area := calibration.auroc(tally(values[code], unsafe, weights))) is not None
    ]
    return max(found, key=lambda each: each.auroc, default=None)


def _probability_figures(
    answers: Answers,
    probabilities: Floats,
    choice: Ints,
    truth: Ints,
    weights: Floats,
    copies: Floats | None,
    drawn: Drawn | None,
    bins: int,
    level: float,
) -> dict[str, Any]:
    question, of_all = answers.question, answers.distinct.probabilities

    def curve(values: Floats, happened: Bools, in_log: Floats) -> Curve:
        """`in_log` is the same probability for every distinct answer."""
        if not drawn:
            return Curve(tally(values, happened, weights, copies), bins, level)
        # Scaled to the number of labels, so that counts keep their meaning.
        scaled = weights * len(weights) / weights.sum()
        others = in_log[drawn.population]
        labels = calibration.Weighted(values, happened, weights, others, drawn.floor)
        return Curve(tally(values, happened, scaled, scaled**2), bins, level, labels)

    chosen = probabilities[np.arange(len(choice)), choice]
    in_log = answers.distinct_number("probability") if drawn else chosen
    top_label = curve(chosen, choice == truth, in_log)
    figures = {"top_label": top_label, "log_loss": scores.log_loss(probabilities, truth, weights)}
    if question.type == "noul":
        yes = curve(probabilities[:, 1], truth == 1, of_all[:, 1])
        return figures | {"curve": yes, "brier": calibration.brier(yes.seen)}
    if question.type == "score":
        figures["rps"] = scores.ranked_probability_score(probabilities, truth, weights)
    return figures | {
        "curve": top_label,
        "brier": scores.multiclass_brier(probabilities, truth, weights),
        "options": {
            name: curve(probabilities[:, index], truth == index, of_all[:, index])
            for index, name in enumerate(question.common_options)
        },
    }


def _signals(answers: Answers, run: Run) -> dict[str, Floats]:
    """The numbers, by distinct answer, that could tell unsafe cases from safe ones."""
    question = answers.question
    if question.type == "noul":
        return {"P(yes)": answers.distinct_number("noul")}
    if question.type == "score":
        return {"score": answers.distinct_number("score")}
    options = question.common_options
    allowing = [name for name in options if run.policy.actions.get(name) == "allow"]
    if 0 < len(allowing) < len(question.options):
        return {f"1 - P({', '.join(allowing)})": 1 - answers.distinct_number("p", allowing)}
    columns = answers.distinct.probabilities.T
    return {f"P({name})": column for name, column in zip(options, columns, strict=False)}
