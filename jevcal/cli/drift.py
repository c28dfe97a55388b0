"""`jevcal drift`"""

from typing import Annotated

import typer

from jevcal import files
from jevcal.cli import options, output, sources
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.present.steps import Given


@options.reads_cases(labels=False)
def command(
    given: Given,
    source: options.Source,
    baseline_source: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Compare with this earlier log.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Compare the cases from a date on, or of the log's last 12h, 7d or 2w, "
            "with those before.",
        ),
    ] = None,
    baseline_model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Compare other served models' cases with this one's."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy",
            "-p",
            metavar="POLICY",
            help="Compare this policy's actions. Default: those that the logs recorded.",
        ),
    ] = None,
    level: options.Level = DEFAULT_LEVEL,
    details: options.Details = False,
    markdown: options.MarkdownFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Say whether actions, answers or the served model have changed. No labels are needed.

    Exit codes: 0 no drift found, 1 drift, 3 too little to compare.

    Example: jevcal drift decisions.jsonl --since 7d
    """
    from jevcal.api.comparing import drift
    from jevcal.policy.loading import load_policy
    from jevcal.present.drift import blocks

    gate = None if policy is None else load_policy(policy)
    cases = sources.open_source(given)
    earlier = sources.open_baseline(given, cases, baseline_source)
    sources.protect(markdown, given, cases, earlier, gate)
    result = drift(
        cases, gate, baseline_cases=earlier, since=since, baseline_model=baseline_model, level=level
    )
    if markdown:
        files.write_text(markdown, result.to_markdown())
    output.warn(result.warnings)
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.show(blocks(result.facts, details))
    raise typer.Exit(result.exit_code)
