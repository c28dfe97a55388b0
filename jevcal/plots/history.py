"""The figure of some measures, period by period."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jevcal.plots.style import BLUE, INK, ORANGE, QUIET, as_percent, legend, prepared
from jevcal.text import printable

_LINES = ((BLUE, "o-"), (ORANGE, "s--"), (INK, "^-."), (QUIET, "v:"))
_MOST_TICKS = 4


def over_time(
    periods: Sequence[str],
    lines: Mapping[str, Mapping[str, float]],
    marked: Sequence[str],
    *,
    shares: bool,
    ax: Axes | None = None,
) -> Axes:
    """Each line has a value for some of the `periods`. Those `marked` get a dotted rule."""
    ax = prepared(ax, "", "")
    for (name, values), (colour, form) in zip(lines.items(), _LINES, strict=False):
        heights = [values.get(period, np.nan) for period in periods]
        ax.plot(heights, form, color=colour, markersize=4.5, label=printable(name, 24))
    for period in marked:
        ax.axvline(periods.index(period), color=INK, linewidth=0.9, linestyle=":")
    ticks = range(0, len(periods), -(-len(periods) // _MOST_TICKS))
    ax.set_xticks(ticks, [printable(periods[tick], 12) for tick in ticks], parse_math=False)
    top = ax.dataLim.y1 or 1
    ax.set(xlim=(-0.4, len(periods) - 0.6), ylim=(-0.04 * top, 1.12 * top))
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=not shares))
    if shares:
        as_percent(ax.yaxis)
    for text in legend(ax, 2).get_texts():
        text.set_parse_math(False)
    return ax
