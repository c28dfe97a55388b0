"""Results go to stdout; warnings and progress go to stderr. Users' text is never markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from jevcal.text import printable

# A pipe has no width of its own, and 80 columns would fold most tables.
_PIPE_WIDTH = 120


def _console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def _lines(text: str, style: str) -> Text:
    return Text("\n".join(map(printable, text.split("\n"))), style)


def say(text: str = "", style: str = "") -> None:
    """Print our own words. Pass users' text through `printable` first, for its line breaks."""
    _console().print(_lines(text, style), soft_wrap=True)


def heading(text: str) -> None:
    say()
    say(text, "bold")


def note(text: str, style: str = "") -> None:
    _console(stderr=True).print(_lines(text, style), soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        note(f"Warning: {warning}", "yellow")


def fail(message: str) -> None:
    note(f"Error: {message}", "red")


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A header that starts with `>` makes its column right-aligned."""
    grid = Table(box=None, header_style="dim", pad_edge=False, show_header=any(headers))
    for header in headers:
        grid.add_column(
            Text(printable(header.removeprefix(">"))),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    _console().print(Padding(grid, (0, 0, 0, 2), expand=False))


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """A bar on a terminal, moved by calling the result with (done, total)."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=_console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
