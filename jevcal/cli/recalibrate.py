"""`jevcal recalibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.present.steps import Given
from jevcal.text import printable


@options.reads_cases()
def command(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    out: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the corrected policy here."),
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="temperature, shared-temperature (one per question type), sigmoid, isotonic, "
            "or auto: the simplest that helps, unless another is clearly better.",
        ),
    ] = "auto",
    fit_share: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The share of groups to fit on; tune gets the rest. Default: 50%.",
            show_default=False,
        ),
    ] = None,
    bins: options.Bins = 10,
    as_json: options.AsJson = False,
) -> None:
    """Fit probability corrections into a policy, where they help on unseen cases.

    Example: jevcal recalibrate log.jsonl --policy gate.toml -o corrected.toml
    """
    from jevcal.api.recalibrating import recalibrate
    from jevcal.present import recalibration

    cases = sources.open_source(given)
    gate = sources.optional_policy(policy, cases)
    sources.protect(out, given, cases, gate)
    result = recalibrate(cases, gate, method=method, fit_share=fit_share, bins=bins)
    if out is not None:
        result.policy.save(out)
    output.warn(result.warnings)
    if as_json:
        output.print_json(result.to_dict())
        return
    output.show(
        [*recalibration.blocks(result.facts), *recalibration.steps(result.facts, given, out)]
    )
    if out:
        output.note(f"Wrote {printable(str(out))}{', unchanged' if result.policy is gate else ''}.")
