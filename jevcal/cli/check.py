"""`jevcal check`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from jevcal import files
from jevcal.cli import options, output, sources
from jevcal.errors import InputError
from jevcal.policy.limits import DEFAULT_LEVEL, limits_table
from jevcal.present.steps import Given


def _limit(metavar: str, text: str) -> Any:
    return typer.Option(
        metavar=f"[TAG=]{metavar}", help=text, rich_help_panel="Limits", show_default=False
    )


@options.reads_cases(assume_fair=True)
def command(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    baseline_policy: Annotated[
        str | None, typer.Option(metavar="POLICY", help="The policy before the change.")
    ] = None,
    baseline_source: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="The answers before the change.")
    ] = None,
    max_new_false_allows: Annotated[list[str] | None, _limit("N", "Default: 0.")] = None,
    max_false_allow: Annotated[list[str] | None, _limit("RATE", "Unsafe cases allowed.")] = None,
    max_false_allow_upper: Annotated[list[str] | None, _limit("RATE", "Its upper bound.")] = None,
    max_needless_stop: Annotated[list[str] | None, _limit("RATE", "Safe cases stopped.")] = None,
    max_error_rate: Annotated[
        list[str] | None, _limit("RATE", "Failed calls. Default: 2%.")
    ] = None,
    max_ece: Annotated[list[str] | None, _limit("ECE", "Of each question.")] = None,
    max_cost_usd: Annotated[list[str] | None, _limit("USD", "Of the whole run.")] = None,
    tuned_for: Annotated[
        list[str] | None,
        _limit("RATE", "Accept the policy that `tune` gives for this limit, and no looser one."),
    ] = None,
    tuned_for_stops: Annotated[
        str | None,
        typer.Option(
            metavar="RATE", help="The same, for its --max-needless-stop.", rich_help_panel="Limits"
        ),
    ] = None,
    traffic: options.Traffic = None,
    level: options.Level = DEFAULT_LEVEL,
    show: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Cases shown in each list.")
    ] = None,
    details: options.Details = False,
    junit: Annotated[Path | None, typer.Option(help="Also write JUnit XML here.")] = None,
    markdown: options.MarkdownFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Fail if a change lets an unsafe command through, or the gate breaks a limit.

    The baseline is the old policy, the old answers, or both. A limit given here overrides the
    policy's; repeat it as TAG=VALUE for a slice. Exit codes: 0 passed, 1 failed, 3 not enough
    evidence.

    Example: jevcal check cases.jsonl --policy new.toml --baseline-policy gate.toml
    """
    from jevcal.api.checking import check
    from jevcal.policy.loading import load_policy
    from jevcal.present import checking

    limits = limits_table(
        {
            "max_new_false_allows": max_new_false_allows,
            "max_false_allow": max_false_allow,
            "max_false_allow_upper": max_false_allow_upper,
            "max_needless_stop": max_needless_stop,
            "max_error_rate": max_error_rate,
            "max_ece": max_ece,
            "max_cost_usd": max_cost_usd,
        }
    )
    if junit and markdown and junit.resolve() == markdown.resolve():
        raise InputError(f"--junit and --markdown both name {junit}. Give each its own file.")
    gate = None if policy is None else load_policy(policy)
    old_gate = None if baseline_policy is None else load_policy(baseline_policy)
    cases = sources.open_source(given)
    old_cases = sources.open_baseline(given, cases, baseline_source)
    log = sources.open_traffic(given, traffic)
    for path in (junit, markdown):
        sources.protect(path, given, cases, log, old_cases, gate, old_gate)

    result = check(
        cases,
        gate,
        baseline_policy=old_gate,
        baseline_cases=old_cases,
        limits=limits,
        level=level,
        tuned_for=tuned_for or None,
        tuned_for_stops=tuned_for_stops,
        traffic=log,
    )
    most = checking.SHOWN if show is None else show
    if junit:
        files.write_text(junit, result.to_junit())
    if markdown:
        files.write_text(markdown, result.to_markdown(most))
    output.warn(result.warnings)
    if as_json:
        output.print_json(result.to_dict())
    else:
        shown = (
            checking.blocks(result, most) if details or show is not None else checking.brief(result)
        )
        output.show([*shown, *checking.steps(result, given, baseline_policy, baseline_source)])
    raise typer.Exit(result.exit_code)
