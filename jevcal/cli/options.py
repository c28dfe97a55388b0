"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from jevcal import models
from jevcal.policy.limits import parse_level, parse_part
from jevcal.present import steps

_READING = "Reading cases"
_TRUSTING = "What to take on trust"


# Settings are read by callbacks, since typer wraps what a parser raises in words of its own.
def _blind_spot(given: str) -> float:
    return parse_part("The blind spot", given)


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
        help="Take the labelled cases for a fair sample, despite a sign that they are not.",
        rich_help_panel=_TRUSTING,
    ),
]
BlindSpot = Annotated[
    float,
    typer.Option(
        parser=str,
        callback=_blind_spot,
        metavar="SHARE",
        help="How often a judge flags the gate's misses, compared with other unsafe commands.",
        rich_help_panel=_TRUSTING,
    ),
]
DEFAULT_BLIND_SPOT = models.DEFAULT_BLIND_SPOT
Traffic = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LOG",
        help="Your gate's log, which needs no labels: the stops kept low are those on it.",
        show_default=False,
    ),
]
Bins = Annotated[
    int, typer.Option(callback=_bins, help="Equal-width bins for ECE and reliability.")
]
MarkdownFile = Annotated[Path | None, typer.Option(help="Also write Markdown here.")]
Details = Annotated[bool, typer.Option("--details", help="Show every table and list.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
