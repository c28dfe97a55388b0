"""Arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jevcal.policy.limits import parse_level
from jevcal.present import steps

_READING = "Reading cases"


# Settings are read by callbacks, since typer wraps what a parser raises in words of its own.
def _bins(given: int) -> int:
    from jevcal.stats.calibration import parse_bins

    return parse_bins(given)


Source = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE",
        help="Files, folders or globs; a stored DATASET or DATASET@RUN; or builtin:commands.",
        show_default=False,
    ),
]
PolicyName = Annotated[
    str | None,
    typer.Option(
        "--policy",
        "-p",
        metavar="POLICY",
        help="A policy file or a preset. Default: the preset that the answers fit.",
        show_default=False,
    ),
]
MapFile = Annotated[
    Path | None,
    typer.Option("--map", help="A map from the file's fields to ours.", rich_help_panel=_READING),
]
LabelsFile = Annotated[
    Path | None,
    typer.Option("--labels", help="A file of labels to join by id.", rich_help_panel=_READING),
]
SkipInvalid = Annotated[
    bool,
    typer.Option(
        "--skip-invalid", help="Count and list unreadable records.", rich_help_panel=_READING
    ),
]
Database = Annotated[
    Path,
    typer.Option("--db", envvar="JEVCAL_DB", help="The store.", rich_help_panel=_READING),
]
DEFAULT_DATABASE = steps.DEFAULT_DATABASE
Level = Annotated[
    float,
    typer.Option(
        parser=str,
        callback=parse_level,
        metavar="LEVEL",
        help="The confidence, such as 0.95 or 95%.",
    ),
]
AssumeFair = Annotated[
    bool,
    typer.Option(
        "--assume-fair",
        help="Take the labels for a fair sample, and the rules for older than they are.",
        rich_help_panel=_READING,
    ),
]
Traffic = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LOG",
        help="Your gate's log, which needs no labels: the gate is tightened at least cost on it.",
        show_default=False,
    ),
]
Bins = Annotated[
    int, typer.Option(callback=_bins, help="Equal-width bins for ECE and reliability.")
]
MarkdownFile = Annotated[Path | None, typer.Option(help="Also write Markdown here.")]
Details = Annotated[bool, typer.Option("--details", help="Show every table and list.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]

Command = Callable[..., None]
_SOURCE_FLAGS = {
    "map": (MapFile, None),
    "labels": (LabelsFile, None),
    "skip_invalid": (SkipInvalid, False),
    "db": (Database, DEFAULT_DATABASE),
    "assume_fair": (AssumeFair, False),
}


def reads_cases(*, labels: bool = True, assume_fair: bool = False) -> Callable[[Command], Command]:
    """Give a command the flags that say how to read its cases, gathered in its argument `given`.

    `given` also holds the command's own `source` and `policy`.
    """
    wanted = {"labels": labels, "assume_fair": assume_fair}
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in _SOURCE_FLAGS.items()
        if wanted.get(name, True)
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_given(**arguments: Any) -> None:
            reading = {flag.name: arguments.pop(flag.name) for flag in flags}
            given = steps.Given(arguments["source"], arguments.get("policy"), **reading)
            command(given, **arguments)

        _, *own = inspect.signature(command).parameters.values()
        vars(with_given)["__signature__"] = inspect.Signature([*own, *flags])
        with_given.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
        return with_given

    return decorate
