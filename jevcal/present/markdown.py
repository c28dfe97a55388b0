"""Blocks as Markdown, for a pull request or a wiki."""

import re
from collections.abc import Iterable, Iterator

from jevcal.present import document as d
from jevcal.secrets import for_output
from jevcal.text import printable

_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
# GitHub turns these into links and mentions, escaped or not, unless they are code.
_SELF_LINKING = re.compile(r"([^\s|]*(?:@|://|www\.)[^\s|]*)")


def as_markdown(
    blocks: Iterable[d.Block], cover: d.Cover = for_output, link_to: d.LinkTo = d.not_drawn
) -> str:
    """All text but commands goes through `cover`, which by default masks likely secrets."""
    return "\n\n".join(_parts(blocks, cover, link_to)) + "\n"


def inline_markdown(text: str) -> str:
    return "".join(_code(part) if named else _escaped(part) for part, named in d.spans(text))


def _parts(blocks: Iterable[d.Block], cover: d.Cover, link_to: d.LinkTo) -> Iterator[str]:
    def inline(text: str) -> str:
        return inline_markdown(cover(text))

    def example(case: d.Example, outcome: str) -> str:
        name = f" Case {_code(case.id)}." if case.command else ""
        return f"- {_code(case.title)}  \n  {inline(outcome)}{name}"

    def cell(text: str) -> str:
        # A bar would end the cell even inside a code span, so a name that holds one is plain text.
        return _escaped(cover(text).replace("`", "")) if "|" in text else inline(text)

    for block in blocks:
        match block:
            case d.Verdict([first, *others]):
                yield from (f"## {inline(first)}", *map(inline, others))
            case d.Heading(text):
                yield f"### {inline(text)}"
            case d.Paragraph(text):
                yield inline(text)
            case d.Notice(tone, text):
                yield f"> **({d.SIGNS[tone]})** {inline(text)}"
            case d.Bullets(items):
                yield "\n".join(f"- {inline(item)}" for item in items)
            case d.Facts(facts):
                yield "\n".join(f"- **{inline(term)}:** {inline(text)}" for term, text in facts)
            case d.Table(headers, rows):
                lines = [
                    [cell(header.removeprefix(">")) for header in headers],
                    ["--:" if header.startswith(">") else "---" for header in headers],
                    *([cell(str(each)) for each in row] for row in rows),
                ]
                yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
            case d.Listing(shown):
                text = "\n".join(map(printable, shown))
                yield f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"
            case d.Folded(summary, inner):
                yield from (f"**{inline(summary)}**", *_parts(inner, cover, link_to))
            case d.Figures(figures):
                for figure in figures:
                    yield f"![{_escaped(cover(figure.title).replace('`', ''))}]({link_to(figure)})"
                    yield f"**{inline(figure.title)}.** {inline(figure.caption)}"
            case d.Examples(examples):
                yield "\n".join(example(*each) for each in examples)
            case d.Matrices(matrices):
                yield from _parts(map(_as_table, matrices), cover, link_to)


def _as_table(matrix: d.Matrix) -> d.Folded:
    rows: list[list[d.Cell | str]] = [
        [label, *(d.Cell(f"{n:,}", d.FAULT_WORDS[fault] if n else "") for n, fault in cells)]
        for label, cells in zip(matrix.labels, matrix.cells, strict=True)
    ]
    headers = ["Should be", *(f">Gate says {action}" for action in matrix.actions)]
    return d.Folded(matrix.title, [d.Table(headers, rows)])


def _escaped(text: str) -> str:
    return "".join(
        _code(part) if index % 2 else _ACTIVE.sub(r"\\\g<0>", part)
        for index, part in enumerate(_SELF_LINKING.split(printable(text)))
    )


def _code(text: str) -> str:
    fence, padding = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
