"""What all figures share: colours, axes, legends and the form of numbers."""

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter

from jevcal.text import percent

INK, QUIET, LINE = "#1a2230", "#55607a", "#d9dee7"
BLUE, ORANGE, PALE_BLUE = "#0b5cad", "#c8500a", "#9fc2e6"


def prepared(ax: Axes | None, across: str, up: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(5, 4), layout="constrained").add_subplot()
    ax.set_xlabel(across, parse_math=False, color=INK)
    ax.set_ylabel(up, color=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(LINE)
    ax.tick_params(length=0, labelcolor=QUIET)
    ax.grid(color="#eceff4", linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def legend(ax: Axes, columns: int, lift: float = 0) -> Legend:
    spacing = {"columnspacing": 1.2, "handletextpad": 0.5, "borderaxespad": 0.1, "borderpad": 0.2}
    return ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1 + lift), ncols=columns, frameon=False, **spacing
    )


def as_percent(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(
            FuncFormatter(lambda share, _: percent(round(share, 9)) if 0 <= share <= 1.001 else "")
        )


def short_count(count: int) -> str:
    """
    >>> short_count(999), short_count(1250), short_count(45_300), short_count(2_400_000)
    ('999', '1.2k', '45k', '2.4M')
    """
    if count < 1000:
        return str(count)
    size, unit = (count / 1e6, "M") if count >= 999_500 else (count / 1e3, "k")
    return f"{size:.{int(size < 9.95)}f}{unit}"
