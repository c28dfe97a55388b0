"""A report as one HTML file that needs nothing else, or as Markdown with its figures."""

import base64
import hashlib
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2
import matplotlib.figure
import matplotlib.style

from jevcal.present import document as d
from jevcal.present.html import Html, sign
from jevcal.present.markdown import as_markdown, inline_markdown
from jevcal.report.findings import Section
from jevcal.report.verdict import FirstScreen
from jevcal.report.whatif import WhatIf

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("engine.js", "cases.js", "sliders.js", "page.js")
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


class Page(NamedTuple):
    subject: str
    first: FirstScreen
    sections: Sequence[Section]
    footer: str

    def html(self, what_if: WhatIf | None) -> str:
        styles, template, *scripts = (
            (_ASSETS / name).read_text(encoding="utf-8")
            for name in ("page.css", "page.html.j2", *_SCRIPTS)
        )
        script = "\n".join(scripts)
        environment = jinja2.Environment(
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        return environment.from_string(template).render(
            page=self,
            what_if=what_if,
            html=Html(_data_url),
            sign=sign,
            styles=styles,
            script=script,
            # The page's content security policy lets this script run, and no other.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def markdown(self, link_to: d.LinkTo) -> str:
        def part(level: str, title: str, blocks: Sequence[d.Block]) -> str:
            return f"{level} {inline_markdown(title)}\n\n{as_markdown(blocks, link_to=link_to)}"

        first, answer = self.first, self.first.answer
        opening: list[d.Block] = [d.Paragraph(self.subject), d.Notice(answer.tone, answer.status)]
        opening += [d.Paragraph(answer.lead)] if answer.lead else []
        parts = [
            part("#", answer.headline, [*opening, *first.advice, *first.numbers, *first.caveats]),
            *(part("##", s.title, [*s.blocks, *s.without_script]) for s in self.sections),
        ]
        return "\n".join([*parts, f"---\n\n{inline_markdown(self.footer)}\n"])


def image(figure: d.Figure, format: ImageFormat) -> bytes:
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


def _data_url(figure: d.Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(image(figure, "svg")).decode()
