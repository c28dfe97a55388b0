"""`jevcal compare`"""

from dataclasses import replace
from typing import Annotated

import typer

from jevcal import files
from jevcal.cli import options, output, sources
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.present.steps import Given


@options.reads_cases(assume_fair=True)
def command(
    given: Given,
    source: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN",
            help="Each a file, folder or DATASET@RUN. A DATASET alone stands for all its runs.",
            show_default=False,
        ),
    ],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            "-p",
            metavar="POLICY",
            help="One for all runs, or one for each, in order. Default: the preset that fits.",
        ),
    ] = None,
    max_false_allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TAG=]RATE",
            help="Tune each run to this limit, and compare their needless stops.",
            show_default=False,
        ),
    ] = None,
    level: options.Level = DEFAULT_LEVEL,
    details: options.Details = False,
    markdown: options.MarkdownFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Put runs of the same cases side by side: mistakes, calibration, cost and latency.

    Each run is tested against the first. One run with several policies compares the policies.
    With --max-false-allow, it exits 3 when the labels cannot rank the runs.

    Example: jevcal compare commands@jev commands@other --max-false-allow 5%
    """
    from jevcal.api.comparing import compare, runs_of
    from jevcal.policy.loading import load_policy
    from jevcal.present.comparison import blocks, steps

    names = runs_of(source[0], given.db) if len(source) == 1 else source
    gates = [load_policy(name) for name in policy or ()]
    opened = {
        name: sources.open_source(replace(given, source=[name])) for name in dict.fromkeys(names)
    }
    sources.protect(markdown, given, *opened.values(), *gates)
    runs = [opened[name] for name in names]
    result = compare(runs, gates, max_false_allow=max_false_allow or None, level=level)
    if markdown:
        files.write_text(markdown, result.to_markdown())
    output.warn(result.warnings)
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.show([*blocks(result.facts, details), *steps(result.facts, given, policy)])
    raise typer.Exit(result.exit_code)
