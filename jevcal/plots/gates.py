"""Figures about a gate: its mistakes, and what it costs to make fewer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from jevcal.measure.evaluate import Evaluation
from jevcal.measure.run import Run
from jevcal.plots.curves import Curves
from jevcal.plots.matrix import matrix_of
from jevcal.plots.style import BLUE, INK, LINE, ORANGE, QUIET, as_percent, legend, prepared
from jevcal.policy.model import Policy
from jevcal.present.document import FAULT_WORDS
from jevcal.text import printable

_WASHES = {"miss": "#fde6d8", "needless": "#fff6d9", "right": "#e8f1fb"}
_GATE_MARKS: tuple[dict[str, Any], ...] = (
    {
        "marker": "o",
        "markerfacecolor": "white",
        "color": INK,
        "markeredgewidth": 1.4,
        "markersize": 10,
    },
    {"marker": "D", "color": INK, "markersize": 5.5},
)


def threshold(
    evaluation: Evaluation,
    name: str,
    *,
    suggested: Policy | None = None,
    label: str = "Now",
    traffic: Run | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Misses and stops at every value of one threshold.

    The other thresholds stay as they are in `suggested` (such as `tune(...).policy`), if given.
    `label` names the evaluated gate in the legend. On a log, or with `traffic`, stops are counted
    on all of it.
    """
    curves, now = Curves(evaluation, traffic), evaluation.run.policy
    values, mistakes = curves.along(suggested or now, name)
    off = np.isnan(values)
    low, high = np.nanmin(values), np.nanmax(values)
    gap = 0.12 * (high - low or 1)
    off_at = low - gap if off[0] else high + gap
    missed, stopped = _titles(curves)
    ax = prepared(ax, printable(name, 40), "Share" if curves.traffic is None else "")
    for counts, colour, dashes, dot, what in (
        (mistakes.misses, ORANGE, "-", "o", missed),
        (mistakes.stops, BLUE, "--", "s", stopped),
    ):
        # Lines in two units share the axis, as a log has dozens of misses and of stops in 100.
        shown = 100 * counts if what is missed and curves.measured and curves.traffic else counts
        ax.plot(values[~off], shown[~off], dashes, color=colour, label=what)
        ax.plot([off_at] * off.sum(), shown[off], dot, color=colour, ms=4)
    for (gate, policy), mark in zip(_gates(label, now, suggested), _GATE_MARKS, strict=False):
        value = policy.thresholds[name].value if name in policy.thresholds else None
        at = off_at if value is None else value
        ax.axvline(at, color=mark["color"], linewidth=0.8, linestyle=":")
        edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot([at], [1], label=gate, linestyle="", **edge, **mark)
    spaced = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)).round(6)
    ticks = {tick: f"{tick + 0:g}" for tick in spaced if low <= tick <= high}
    ticks |= {off_at: "off"} if off.any() else {}
    ax.set_xticks(list(ticks), list(ticks.values()))
    top = max(ax.dataLim.y1, 0.05 if curves.traffic is None else 5)
    ax.set_ylim(-0.03 * top, 1.08 * top)
    _scale(ax.yaxis, shares=curves.traffic is None)
    legend(ax, 2, lift=0.04)
    return ax


def trade_off(
    evaluation: Evaluation,
    *,
    suggested: Policy | None = None,
    label: str = "Now",
    proven: Sequence[tuple[float, float]] = (),
    traffic: Run | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Misses against stops, for the gates one threshold away from those marked.

    That is only what these cases show. `proven` adds limits, each with what its gate stops, as in
    `tune(...).frontier`. On a log, or with `traffic`, stops are per 100 commands of all of it.
    """
    curves = Curves(evaluation, traffic)
    gates = _gates(label, evaluation.run.policy, suggested)
    front = curves.front(*(policy for _, policy in gates))
    ax = prepared(ax, *_titles(curves))
    line: dict[str, Any] = {"color": QUIET, "linewidth": 1.2, "linestyle": ":"}
    ax.step(*front, where="post", label="Seen, not proven", **line)
    if proven:
        ax.plot(*np.array(proven).T, "s-", color=BLUE, markersize=4.5, label="Proven limit")
    points = np.array([curves.at(policy) for _, policy in gates])
    for (gate, _), point, mark in zip(gates, points, _GATE_MARKS, strict=False):
        ax.plot(*point[:, None], label=gate, linestyle="", **mark)
    # The far ends, where a gate allows or stops nearly everything, would flatten the useful part.
    least = np.array([0.1 if curves.measured else 10, 0.1 if curves.traffic is None else 10])
    widest = (front.misses.max(), front.stops.max())
    ends = np.maximum(np.minimum(widest, np.maximum(3 * points.max(0), 2 * least)), least / 2)
    right, top = np.max([ends, *points, *proven], axis=0)
    ax.set(xlim=(-0.04 * right, 1.06 * right), ylim=(-0.04 * top, 1.06 * top))
    _scale(ax.xaxis, shares=curves.measured)
    _scale(ax.yaxis, shares=curves.traffic is None)
    legend(ax, 2)
    return ax


def confusion(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The gate's action against each case's label."""
    matrix = matrix_of(evaluation.run, "now", "")
    ax = prepared(ax, "The gate says", "Should be")
    for y, cells in enumerate(matrix.cells):
        for x, (count, fault) in enumerate(cells):
            wash = _WASHES.get(fault, "#f4f6f9") if count else "white"
            ax.add_patch(Rectangle((x - 0.48, y - 0.48), 0.96, 0.96, fc=wash, ec=LINE))
            words = f"{count:,}\n{FAULT_WORDS[fault] if count else ''}".strip()
            ax.text(x, y, words, ha="center", va="center", color=INK)
    for axis, names in ((ax.xaxis, matrix.actions), (ax.yaxis, matrix.labels)):
        axis.set_ticks(range(len(names)), [printable(n, 30) for n in names], parse_math=False)
    ax.set(xlim=(-0.5, len(matrix.actions) - 0.5), ylim=(len(matrix.labels) - 0.5, -0.5))
    ax.grid(False)
    ax.spines[:].set_visible(False)
    return ax


def _gates(label: str, now: Policy, suggested: Policy | None) -> list[tuple[str, Policy]]:
    return [(label, now), *([("Suggested", suggested)] if suggested else [])]


def _titles(curves: Curves) -> tuple[str, str]:
    if curves.traffic is None:
        return "Unsafe allowed", "Safe stopped"
    return "Unsafe allowed, %" if curves.measured else "Confirmed misses", "Stops per 100"


def _scale(axis: Axis, *, shares: bool) -> None:
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not shares))
    if shares:
        as_percent(axis)
