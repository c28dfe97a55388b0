"""Figures about a question's answers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jevcal.errors import InputError
from jevcal.measure.evaluate import Evaluation
from jevcal.measure.questions import QuestionMetrics
from jevcal.plots.style import BLUE, PALE_BLUE, QUIET, as_percent, legend, prepared, short_count
from jevcal.text import printable, quoted, suggestion

_MOST_COUNTS_SHOWN = 15


def reliability(
    evaluation: Evaluation, question: str, *, option: str | None = None, ax: Axes | None = None
) -> Axes:
    """How often answers came true, against the probability that they were given.

    For a Noul that is P(yes); for a Choice or Score, the probability of the chosen option, or of
    `option`. Each bin has its count and exact interval; the steps are the isotonic curve.
    """
    metrics = _question(evaluation, question)
    curve = metrics.curve if option is None else (metrics.options or {}).get(option)
    if curve is None:
        if option is not None and metrics.options:
            hint = suggestion(option, metrics.options)
            raise InputError(f"{quoted(question)} has no option {quoted(option)}. {hint}")
        raise InputError(f"{quoted(question)} has no such probabilities with a truth to plot.")
    said = "yes" if metrics.type == "noul" else printable(option or "its own pick", 20)
    ax = prepared(ax, f"Probability given to {said}", "How often that was true")
    ax.plot([0, 1], [0, 1], "--", color=QUIET, linewidth=1, label="Perfect")
    steps = [(x, step.observed) for step in curve.isotonic.steps for x in (step.low, step.high)]
    ax.plot(*np.array(steps).T, color=PALE_BLUE, linewidth=1.4, label="Trend")
    predicted, observed, lower, upper = np.array(
        [(each.predicted, each.observed, each.lower, each.upper) for each in curve.bins]
    ).T
    ax.vlines(predicted, lower, upper, color=BLUE, linewidth=1)
    ax.plot(predicted, observed, "o", color=BLUE, markersize=4.5, label="Seen")
    if len(curve.bins) <= _MOST_COUNTS_SHOWN:
        # Above the middle of each bin, where neighbours cannot collide.
        style: dict[str, Any] = {"fontsize": "small", "color": QUIET, "va": "bottom"}
        ax.text(-0.03, 1.05, "cases ", ha="right", **style)
        for each in curve.bins:
            ax.text((each.low + each.high) / 2, 1.05, short_count(each.count), ha="center", **style)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    as_percent(ax.xaxis, ax.yaxis)
    legend(ax, 3, lift=0.07)
    return ax


def confidence(evaluation: Evaluation, question: str, *, ax: Axes | None = None) -> Axes:
    """For a Choice or Score: how many answers a minimum confidence keeps, and how good they are."""
    points = _question(evaluation, question).coverage
    if not points:
        raise InputError(f"{quoted(question)} has no confidence with a truth to plot.")
    ax = prepared(ax, "Keeping answers with at least this confidence", "Share of answers")
    least, accuracy, kept = np.array([(p.confidence, p.accuracy, p.coverage) for p in points]).T
    # A minimum between two confidences keeps the same answers as the higher one.
    order = np.argsort(least)
    style: dict[str, Any] = {"where": "pre", "marker": "o" if len(points) == 1 else ""}
    ax.step(least[order], accuracy[order], color=BLUE, label="Right, of those kept", **style)
    ax.step(least[order], kept[order], "--", color=QUIET, label="Kept", **style)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    as_percent(ax.yaxis)
    legend(ax, 2)
    return ax


def _question(evaluation: Evaluation, name: str) -> QuestionMetrics:
    if name not in evaluation.questions:
        hint = suggestion(name, evaluation.questions)
        raise InputError(f"Unknown question {quoted(name)}. {hint}")
    return evaluation.questions[name]
