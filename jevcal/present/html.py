"""Blocks as HTML, for notebooks and for the report, whose stylesheet knows these classes."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from jevcal.present import document as d
from jevcal.text import printable

_NOTEBOOK_STYLE = (
    ".jevcal table :is(th,td){text-align:left}.jevcal table .number{text-align:right}"
    ".jevcal tbody th{font-weight:normal}.jevcal caption.unseen{display:none}"
    ".jevcal .sign{margin-right:.4em}"
)


def for_notebook(blocks: Iterable[d.Block], warnings: Iterable[str] = ()) -> str:
    shown = Html().blocks(d.with_warnings(blocks, list(warnings)))
    # Notebooks typeset whatever stands between two dollar signs, unless a tag parts them.
    shown = shown.replace("$", "<span>$</span>")
    style = f"<style>{_NOTEBOOK_STYLE}</style>"
    return f'<div class="jevcal tex2jax_ignore mathjax_ignore">{style}{shown}</div>'


def sign(tone: d.Tone) -> str:
    return f'<span class="sign" aria-hidden="true">{d.SIGNS[tone]}</span>'


class Html(NamedTuple):
    link_to: d.LinkTo = d.not_drawn

    def blocks(self, blocks: Iterable[d.Block]) -> str:
        return "\n".join(map(self._block, blocks))

    def plain(self, text: str) -> str:
        return escape(printable(text))

    def inline(self, text: str) -> str:
        parts = d.spans(escape(printable(text)))
        return "".join(f"<code>{part}</code>" if named else part for part, named in parts)

    def matrix(self, matrix: d.Matrix) -> str:
        def button(label: int, action: int, count: int, fault: d.Fault) -> str:
            return (
                f'<td><button type="button" class="{fault}" data-label="{label}" '
                f'data-action="{action}" aria-haspopup="dialog"{"" if count else " disabled"}>'
                f"<b>{count:,}</b> <small>{d.FAULT_WORDS[fault]}</small></button></td>"
            )

        headers = ["Should be", *(f"Gate says {action}" for action in matrix.actions)]
        rows = [
            [f'<th scope="row">{self.plain(name)}</th>']
            + [button(label, action, *cell) for action, cell in enumerate(matrix.cells[label])]
            for label, name in enumerate(matrix.labels)
        ]
        opening = f'<table class="matrix" data-gate="{escape(matrix.gate)}">'
        return self._grid(f"{opening}<caption>{self.plain(matrix.title)}</caption>", headers, rows)

    def _block(self, block: d.Block) -> str:
        inline = self.inline
        match block:
            case d.Bullets([]) | d.Facts([]):
                return ""
            case d.Verdict(lines):
                return f"<p><b>{'<br>'.join(map(inline, lines))}</b></p>"
            case d.Heading(text):
                return f"<h3>{inline(text)}</h3>"
            case d.Paragraph(text, quiet):
                return f"<p{_classes(quiet and 'quiet')}>{inline(text)}</p>"
            case d.Notice(tone, text):
                return f'<p class="notice {tone}">{sign(tone)}<span>{inline(text)}</span></p>'
            case d.Bullets(items):
                return _within("<ul>", (f"<li>{inline(item)}</li>" for item in items), "</ul>")
            case d.Facts(facts):
                return _terms((inline(term), inline(text)) for term, text in facts)
            case d.Table():
                return self._table(block)
            case d.Listing(shown):
                return "<pre>" + "\n".join(map(self.plain, shown)) + "</pre>"
            case d.Folded(summary, inner):
                opening = f'<details class="folded"><summary>{inline(summary)}</summary>'
                return _within(opening, map(self._block, inner), "</details>")
            case d.Figures(figures):
                return _within('<div class="figures">', map(self._figure, figures), "</div>")
            case d.Examples(examples):
                return _within('<ul class="cases">', (self._case(*e) for e in examples), "</ul>")
            case d.Matrices(matrices):
                return _within('<div class="matrices">', map(self.matrix, matrices), "</div>")

    def _table(self, table: d.Table) -> str:
        def html(column: int, cell: d.Cell) -> str:
            tag, scope = ("td", "") if column else ("th", ' scope="row"')
            classes = _classes(table.headers[column].startswith(">") and "number", cell.tone)
            text = (sign(cell.tone) if cell.tone else "") + self.inline(cell.text)
            detail = cell.detail and f" <small>{self.inline(cell.detail)}</small>"
            return f"<{tag}{scope}{classes}>{text}{detail}</{tag}>"

        rows = [[d.Cell(c) if isinstance(c, str) else c for c in row] for row in table.rows]
        caption = table.caption and f'<caption class="unseen">{self.plain(table.caption)}</caption>'
        cells = [[html(*each) for each in enumerate(row)] for row in rows]
        return self._grid(f"<table>{caption}", table.headers, cells)

    def _grid(self, opening: str, headers: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
        head = (
            f'<th scope="col"{_classes(header.startswith(">") and "number")}>'
            f"{self.inline(header.removeprefix('>'))}</th>"
            for header in headers
        )
        parts = [
            _within("<thead><tr>", head, "</tr></thead>"),
            _within("<tbody>", (_within("<tr>", row, "</tr>") for row in rows), "</tbody>"),
        ]
        return _within(f'<div class="scroll">{opening}', parts, "</table></div>")

    def _figure(self, figure: d.Figure) -> str:
        width, height = (int(100 * inches) for inches in figure.size)
        return (
            f"<figure><b>{self.inline(figure.title)}</b>\n"
            f'<img src="{escape(self.link_to(figure))}" width="{width}" height="{height}" '
            f'alt="Chart: {self.plain(figure.title.replace("`", ""))}">\n'
            f"<figcaption>{self.inline(figure.caption)}</figcaption></figure>"
        )

    def _case(self, case: d.Example, outcome: str) -> str:
        details = [("Case", case.id), *case.details]
        return (
            f'<li><code class="command">{self.plain(case.title)}</code>\n'
            f"<details><summary>{self.inline(outcome)}</summary>\n"
            f"{_terms((self.plain(term), self.plain(text)) for term, text in details)}"
            "</details></li>"
        )


def _within(opening: str, parts: Iterable[str], closing: str) -> str:
    return "\n".join([opening, *parts, closing])


def _terms(pairs: Iterable[tuple[str, str]]) -> str:
    return _within("<dl>", (f"<dt>{term}</dt><dd>{text}</dd>" for term, text in pairs), "</dl>")


def _classes(*names: str | bool | None) -> str:
    given = " ".join(str(name) for name in names if name)
    return given and f' class="{given}"'
