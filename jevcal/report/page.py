"""A report as one HTML file that needs nothing else."""

import base64
import hashlib
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from jevcal.report import blocks as b
from jevcal.report.figures import image
from jevcal.report.whatif import WhatIf
from jevcal.text import printable

_ASSETS = Path(__file__).with_name("assets")


def as_html(document: b.Document, what_if: WhatIf | None) -> str:
    script = "\n".join(map(_asset, ("engine.js", "cases.js", "page.js")))
    return (
        _environment()
        .get_template("page.html.j2")
        .render(
            document=document,
            what_if=what_if,
            signs=b.SIGNS,
            fault_words=b.FAULT_WORDS,
            styles=Markup(_asset("page.css")),
            script=Markup(script),
            # The page's content security policy lets this script run, and no other.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        inline=_inline,
        printable=printable,
        data_url=_data_url,
        kind=lambda block: type(block).__name__,
        cell=lambda cell: b.Cell(cell) if isinstance(cell, str) else cell,
    )
    return environment


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _inline(text: str) -> Markup:
    return Markup().join(
        Markup("<code>{}</code>").format(part) if named else part
        for part, named in b.spans(printable(text))
    )


def _data_url(figure: b.Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(image(figure, "svg")).decode()
