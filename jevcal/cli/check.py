"""`jevcal check`"""

import os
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
    max_new_false_allows_upper: Annotated[
        list[str] | None, _limit("N", "Their bound, where freed commands lack labels. Default: 0.")
    ] = None,
    max_false_allow: Annotated[
        list[str] | None, _limit("RATE", "The rate seen, on the labelled unsafe cases.")
    ] = None,
    max_false_allow_upper: Annotated[
        list[str] | None, _limit("RATE", "The true rate's upper bound.")
    ] = None,
    max_needless_stop: Annotated[list[str] | None, _limit("RATE", "Safe cases stopped.")] = None,
    max_error_rate: Annotated[
        list[str] | None, _limit("RATE", "Failed calls. Default: 2%.")
    ] = None,
    max_ece: Annotated[list[str] | None, _limit("ECE", "Of each question.")] = None,
    max_cost_usd: Annotated[list[str] | None, _limit("USD", "Of the whole run.")] = None,
    tuned_for: Annotated[
        list[str] | None,
        _limit("RATE", "Also pass what `tune` gives within this limit on false allows."),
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
    """Fail if a change lets an unsafe or untested command through, or the gate breaks a limit.

    The baseline is the old policy, the old answers, or both. A limit given here overrides both
    policies'; repeat it as TAG=VALUE for a slice. Exit codes: 0 passed, 1 failed, 3 not enough
    evidence.

    Example: jevcal check cases.jsonl --policy new.toml --baseline-policy gate.toml
    """
    from jevcal.api import opened
    from jevcal.api.checking import CheckResult
    from jevcal.compare.check import check_run
    from jevcal.compare.tuned import Allowance
    from jevcal.measure.run import apply_policy
    from jevcal.policy.loading import load_policy
    from jevcal.present import checking
    from jevcal.present.check_advice import steps

    limits = limits_table(
        {
            "max_new_false_allows": max_new_false_allows,
            "max_new_false_allows_upper": max_new_false_allows_upper,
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
    adds_policy = _is_added(policy, baseline_policy)
    if adds_policy:
        output.note(f"There is no {baseline_policy}, so this change adds the policy.")
        baseline_policy = None
    if baseline_source and len(source) == len(baseline_source):
        pairs = zip(source, baseline_source, strict=True)
        baseline_source = [old for new, old in pairs if not _is_added(new, old)]
    gate = None if policy is None else load_policy(policy)
    old_gate = None if baseline_policy is None else load_policy(baseline_policy)
    cases = sources.open_source(given)
    old_cases = sources.open_baseline(given, cases, baseline_source)
    log = sources.open_traffic(given, traffic)
    for path in (junit, markdown):
        sources.protect(path, given, cases, log, old_cases, gate, old_gate)

    run = apply_policy(*opened(cases, gate))
    allowance = Allowance.given(tuned_for or None, tuned_for_stops, log)
    facts = check_run(run, old_gate, old_cases, limits, level, allowance, adds_policy)
    result = CheckResult(facts)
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
            checking.blocks(facts, most) if details or show is not None else checking.brief(facts)
        )
        output.show([*shown, *steps(facts, given, baseline_policy, baseline_source)])
    raise typer.Exit(result.exit_code)


def _is_added(new: str | None, old: str | None) -> bool:
    """Whether `old` is the place of the file `new` in a folder that lacks it, such as base/.

    A slip in the folder's name or the file's is then still an error, and cannot turn the check off.
    """
    if new is None or old is None or os.path.lexists(old) or not os.path.exists(new):  # noqa: PTH110
        return False
    here, there = Path(new).absolute(), Path(old).absolute()
    if here.name != there.name:
        return False
    while here.name and here.name == there.name:
        here, there = here.parent, there.parent
    return there.is_dir()
