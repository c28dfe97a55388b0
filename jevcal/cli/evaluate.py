"""jevcal evaluate"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.errors import EvidenceError
from jevcal.files import replacing
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.present.steps import Given
from jevcal.text import counted, printable

if TYPE_CHECKING:
    from jevcal.measure.run import Run


@options.reads_cases(assume_fair=True)
def command(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    bins: options.Bins = 10,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD",
            help="Slice by a field, such as model or facts.in_ci. Repeatable; tags always show.",
            show_default=False,
        ),
    ] = None,
    level: options.Level = DEFAULT_LEVEL,
    decisions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each case's id, action and rule as JSON Lines."),
    ] = None,
    details: options.Details = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure how often a gate is wrong, and whether its probabilities can be believed.

    Exits 3 when nothing is labelled (unless --decisions is given), or most calls failed.

    Example: jevcal evaluate log.jsonl --policy gate.toml --by model
    """
    from jevcal.api.evaluating import evaluate
    from jevcal.present import evaluation

    cases = sources.open_source(given)
    gate = (sources.policy_for if decisions else sources.optional_policy)(policy, cases)
    sources.protect(decisions, given, cases, gate)
    result = evaluate(cases, gate, bins=bins, by=by, level=level)
    if decisions:
        _write_decisions(result.run, decisions)
        output.note(f"Wrote {counted(result.cases, 'decision')} to {printable(str(decisions))}.")

    output.warn(result.warnings)
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.show(
            [*evaluation.blocks(result.facts, details), *evaluation.steps(result.facts, given)]
        )
    if result.mostly_failed or (result.nothing_labelled and not decisions):
        raise typer.Exit(EvidenceError.exit_code)


def _write_decisions(run: "Run", path: Path) -> None:
    pairs = run.decisions.actions.paired(run.decisions.rules)
    # Only the id differs from line to line, so the rest is encoded once for each rule.
    endings = [json.dumps({"action": action, "rule": rule})[1:] for action, rule in pairs.values]
    rows = zip(run.cases.texts("id"), pairs.codes.tolist(), strict=True)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(f'{{"id": {json.dumps(name)}, {endings[code]}\n' for name, code in rows)
