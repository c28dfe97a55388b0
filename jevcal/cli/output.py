"""Results go to stdout; warnings and progress go to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jevcal.present import terminal
from jevcal.present.document import Aside, Block, Heading, Table
from jevcal.secrets import for_output, showing


def show(blocks: Iterable[Block]) -> None:
    terminal.print_blocks(terminal.console_on(sys.stdout), blocks)


def say(text: str = "", style: str = "") -> None:
    """Print our own words. Pass users' text through `printable` first, for its line breaks."""
    terminal.print_lines(terminal.console_on(sys.stdout), text.split("\n"), style)


def say_as_is(text: str, style: str) -> None:
    """For a text that was masked whole and then wrapped, whose lines would mislead the masking."""
    with showing():
        say(text, style)


def heading(text: str) -> None:
    show([Heading(text)])


def note(text: str, style: str = "") -> None:
    terminal.print_lines(terminal.console_on(sys.stderr), text.split("\n"), style)


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        if not isinstance(warning, Aside):
            note(f"Warning: {warning}", "yellow")


def fail(message: str) -> None:
    note(f"Error: {message}", "red")


def print_json(result: Any) -> None:
    print(json.dumps(for_output(result), indent=2, allow_nan=False))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    show([Table(headers, [[str(cell) for cell in row] for row in rows])])


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """A bar on a terminal, moved by calling the result with (done, total)."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import Progress

    console = terminal.console_on(sys.stderr)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
