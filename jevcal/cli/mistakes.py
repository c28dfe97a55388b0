"""jevcal mistakes"""

from pathlib import Path
from typing import Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.errors import EvidenceError
from jevcal.present.steps import Given


@options.reads_cases()
def command(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    out: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the policy with the rules offered."),
    ] = None,
    details: Annotated[
        bool, typer.Option("--details", help="Show every pattern of two or more mistakes.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Group a gate's needless stops and false allows, and say what to change.

    Exits 3 when nothing is labelled or reviewed, or when -o has no rule to write.

    Example: jevcal mistakes log.jsonl --policy gate.toml
    """
    from jevcal.api.diagnosing import mistakes
    from jevcal.present import mistakes as words

    cases = sources.open_source(given)
    gate = sources.policy_for(policy, cases)
    sources.protect(out, given, cases, gate)
    result = mistakes(cases, gate)
    written = out if result.new_rules else None
    if written:
        result.policy.save(written)

    output.warn(result.warnings)
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.show(
            [
                *words.blocks(result.facts, details=details),
                *words.steps(result.facts, given, written),
            ]
        )
    if written:
        output.note(words.wrote(result.facts, written))
    elif out:
        raise EvidenceError(f"No rule is offered, so {out} was not written. Keep your policy.")
    if result.nothing_labelled:
        raise typer.Exit(EvidenceError.exit_code)
