"""jevcal report"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jevcal import secrets
from jevcal.cli import options, output, sources
from jevcal.policy.limits import DEFAULT_LEVEL, false_allow_limits
from jevcal.present.steps import Given
from jevcal.text import counted, printable

_BASELINE = "What changed"


@options.reads_cases(assume_fair=True)
def command(
    given: Given,
    source: options.Source,
    out: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Ends in .html, or in .md for Markdown."
        ),
    ] = Path("report.html"),
    policy: options.PolicyName = None,
    max_false_allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TAG=]RATE",
            help="The limit, as for `tune`. Default: the policy's, else 5%.",
            show_default=False,
        ),
    ] = None,
    max_needless_stop: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Instead: the stops to tune for.", show_default=False),
    ] = None,
    traffic: options.Traffic = None,
    level: options.Level = DEFAULT_LEVEL,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Slice by a field, besides tags.", show_default=False),
    ] = None,
    bins: options.Bins = 10,
    figures: Annotated[
        Literal["svg", "png"], typer.Option(help="The format of a Markdown report's figures.")
    ] = "svg",
    baseline_policy: Annotated[
        str | None,
        typer.Option(metavar="POLICY", help="The policy before.", rich_help_panel=_BASELINE),
    ] = None,
    baseline_source: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="The answers before.", rich_help_panel=_BASELINE),
    ] = None,
    no_commands: Annotated[
        bool, typer.Option("--no-commands", help="Leave out commands and context.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write one offline page to decide from: the verdict, the mistakes, and sliders to try.

    Exits 0 once the report is written, whatever it says. To stop a change in CI, use `check`.

    Example: jevcal report log.jsonl --policy gate.toml -o report.html
    """
    from jevcal.api import reporting
    from jevcal.policy.loading import load_policy

    limits = false_allow_limits(max_false_allow) if max_false_allow else None
    reporting.check_settings(out, by or [], commands=not no_commands, figures=figures)
    sources.protect(out, given)
    gate, old_gate = (load_policy(name) if name else None for name in (policy, baseline_policy))
    cases = sources.open_source(given)
    again = given.line(
        "report",
        max_false_allow=max_false_allow,
        max_needless_stop=max_needless_stop,
        traffic=traffic,
        level=level != DEFAULT_LEVEL and level,
        by=by,
        bins=bins != 10 and bins,
        figures=figures != "svg" and figures,
        baseline_policy=baseline_policy,
        baseline_source=baseline_source,
        no_commands=no_commands,
        show_secrets=secrets.are_shown(),
        o=out,
    )
    report = reporting.report(
        cases,
        gate,
        out,
        max_false_allow=limits,
        max_needless_stop=max_needless_stop,
        level=level,
        baseline_policy=old_gate,
        baseline_cases=sources.open_baseline(given, cases, baseline_source),
        traffic=sources.open_traffic(given, traffic),
        by=by,
        bins=bins,
        commands=not no_commands,
        figures=figures,
        given=given,
        command_line=again,
    )
    output.warn(report.warnings)
    if as_json:
        output.print_json(report.to_dict())
        return
    output.say(report.headline, "bold")
    beside = f", with {counted(len(report.figures), 'figure')}" if report.figures else ""
    output.say(f"Wrote {printable(str(out))}{beside}.")
