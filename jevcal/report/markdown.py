"""A report as Markdown, for a pull request or a wiki."""

import re
from collections.abc import Callable, Iterator, Sequence

from jevcal.report import blocks as b
from jevcal.text import printable

_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&#!$]|^[-+=]")
# GitHub turns these into links and mentions, escaped or not, unless they are code.
_SELF_LINKING = re.compile(r"([^\s|]*(?:@|://|www\.)[^\s|]*)")


def as_markdown(document: b.Document, link_to: Callable[[b.Figure], str]) -> str:
    """`link_to` saves a figure, and gives its address."""
    verdict = document.verdict
    opening = [
        b.Paragraph(document.subject),
        b.Notice(verdict.tone, verdict.status),
        *map(b.Paragraph, verdict.lead),
        *([b.Notice("warn", verdict.stand_in)] if verdict.stand_in else []),
        *verdict.numbers,
    ]
    evidence = b.Section("", "", "What the evidence covers", verdict.evidence)
    parts = [f"# {_inline(verdict.headline)}", *_blocks(opening, link_to)]
    for section in (evidence, *document.sections):
        parts += [f"## {_inline(section.title)}", *_blocks(section.blocks, link_to)]
    return "\n\n".join([*parts, "---", _inline(document.footer)]) + "\n"


def _blocks(blocks: Sequence[b.Block], link_to: Callable[[b.Figure], str]) -> Iterator[str]:
    for block in blocks:
        match block:
            case b.Heading(text):
                yield f"### {_inline(text)}"
            case b.Paragraph(text):
                yield _inline(text)
            case b.Notice(tone, text):
                yield f"> **({b.SIGNS[tone]})** {_inline(text)}"
            case b.Table(_, headers, rows):
                yield _table(headers, rows)
            case b.Facts(items):
                yield "\n".join(f"- **{_inline(term)}:** {_inline(text)}" for term, text in items)
            case b.Code(text):
                fence = _fence(text, 3)
                yield f"{fence}\n{text}\n{fence}"
            case b.Figures(figures):
                for figure in figures:
                    yield f"![{_escaped(figure.title.replace('`', ''))}]({link_to(figure)})"
                    yield f"**{_inline(figure.title)}.** {_inline(figure.caption)}"
            case b.Examples(items):
                yield "\n".join(_example(*item) for item in items)
            case b.Matrices(matrices):
                for matrix in matrices:
                    yield from (f"**{_inline(matrix.title)}**", _matrix(matrix))
            case b.Folded(summary, inner):
                yield from (f"**{_inline(summary)}**", *_blocks(inner, link_to))


def _example(example: b.Example, outcome: str) -> str:
    case = f" Case {_code(example.id)}." if example.command else ""
    return f"- {_code(example.title)}  \n  {_inline(outcome)}{case}"


def _matrix(matrix: b.Matrix) -> str:
    rows: list[list[b.Cell | str]] = [
        [label, *(b.Cell(f"{n:,}", b.FAULT_WORDS[fault] if n else "") for n, fault in cells)]
        for label, cells in zip(matrix.labels, matrix.cells, strict=True)
    ]
    return _table(["Should be", *(f">Gate says {action}" for action in matrix.actions)], rows)


def _table(headers: Sequence[str], rows: Sequence[Sequence[b.Cell | str]]) -> str:
    lines = [
        [_cell(header.removeprefix(">")) for header in headers],
        ["--:" if header.startswith(">") else "---" for header in headers],
        *([_cell(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: b.Cell | str) -> str:
    if isinstance(cell, b.Cell):
        sign = f"{b.SIGNS[cell.tone]} " if cell.tone else ""
        cell = sign + cell.text + (f" ({cell.detail})" if cell.detail else "")
    # A bar would end the cell even inside a code span, so a name that holds one is plain text.
    return _escaped(cell.replace("`", "")) if "|" in cell else _inline(cell)


def _inline(text: str) -> str:
    return "".join(_code(part) if named else _escaped(part) for part, named in b.spans(text))


def _escaped(text: str) -> str:
    return "".join(
        _code(part) if index % 2 else _ACTIVE.sub(r"\\\g<0>", part)
        for index, part in enumerate(_SELF_LINKING.split(printable(text)))
    )


def _code(text: str) -> str:
    fence, padding = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
