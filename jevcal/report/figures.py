"""Turning a figure of the report into the bytes of an image."""

import io
import warnings
from typing import Literal

import matplotlib
import matplotlib.figure
import matplotlib.style

from jevcal.report.blocks import Figure

ImageFormat = Literal["svg", "png"]
_PNG_DPI = 160
# Inches: left, bottom, right, top. Fixed margins line charts up, and spare a slow layout pass.
_MARGINS = (0.62, 0.45, 0.12, 0.52)
_SETTINGS = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",  # Text stays text: smaller, and in any script that the reader has.
    "svg.hashsalt": "jevcal",  # The same cases give the same file.
}
_MEASURED_FONT = b"'DejaVu Sans', sans-serif"
_SHOWN_FONT = b"system-ui, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"


def image(figure: Figure, format: ImageFormat) -> bytes:
    written = io.BytesIO()
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        drawing = matplotlib.figure.Figure(figure.size)
        figure.draw(ax=drawing.add_axes(_frame(*figure.size)))
        if format == "png":
            drawing.savefig(written, format="png", dpi=_PNG_DPI)
            return written.getvalue()
        drawing.savefig(written, format="svg", metadata={"Date": None, "Creator": None})
    return written.getvalue().replace(_MEASURED_FONT, _SHOWN_FONT)


def _frame(width: float, height: float) -> tuple[float, float, float, float]:
    left, bottom, right, top = _MARGINS
    return left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height
