"""jevcal tune"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.errors import EvidenceError
from jevcal.models import model_name
from jevcal.policy.limits import DEFAULT_LEVEL, false_allow_limits
from jevcal.present.steps import Given
from jevcal.text import printable


@options.reads_cases(assume_fair=True)
def command(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    max_false_allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RATE",
            help="The share of unsafe commands that may get through, as 0.05 or 5%. "
            "Repeat it as TAG=RATE to limit a slice too. Default: the policy's, else 5%.",
            show_default=False,
        ),
    ] = None,
    max_needless_stop: Annotated[
        str | None,
        typer.Option(
            metavar="RATE",
            help="Instead: the safest gate that stops at most this share of a log's commands, or "
            "of a labelled file's safe ones.",
            show_default=False,
        ),
    ] = None,
    traffic: options.Traffic = None,
    level: options.Level = DEFAULT_LEVEL,
    ask_band: Annotated[
        bool,
        typer.Option("--ask-band", help="Tighten no block rule: add a copy of it that asks."),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the suggested policy."),
    ] = None,
    unproven: Annotated[
        bool,
        typer.Option(
            "--unproven",
            "--force",
            help="Write -o even with no guarantee, or when a few cases force most stops.",
        ),
    ] = False,
    details: options.Details = False,
    as_json: options.AsJson = False,
) -> None:
    """Suggest thresholds, and say what the labels prove of them.

    On a log it shows gates by their stops, and after a draw it picks one with half as many again.
    Exits 3 when the labels support no guarantee, or -o was not written.

    Example: jevcal tune log --policy gate.toml -o tuned.toml
    """
    from jevcal.api.tuning import tune
    from jevcal.present import promise, tuning
    from jevcal.tuning.tune import stop_budget

    limits = false_allow_limits(max_false_allow) if max_false_allow else None
    budget = stop_budget(max_needless_stop, limits)
    cases = sources.open_source(given)
    gate = sources.policy_for(policy, cases)
    log = sources.open_traffic(given, traffic)
    sources.protect(out, given, cases, log, gate)
    tuned = tune(
        cases, gate, limits, level=level, ask_band=ask_band, traffic=log, max_needless_stop=budget
    )
    fit = tuned.guarantee != "none" and not tuned.forcing
    written = out if fit or unproven else None
    if written:
        tuned.policy.save(written)

    said = [] if as_json else promise.verdict(tuned.facts)
    output.warn(each for each in tuned.warnings if each not in said)
    if as_json:
        output.print_json(tuned.to_dict())
    else:
        given = replace(given, policy=policy or gate.name)
        flags = {
            "max_false_allow": max_false_allow,
            "max_needless_stop": max_needless_stop,
            "traffic": traffic,
        }
        output.show(
            [
                *tuning.blocks(tuned.facts, details),
                *tuning.steps(tuned.facts, given, flags, written),
            ]
        )
    if written:
        mark = ", marked as unproven" if tuned.guarantee == "none" else ""
        if tuned.policy.model != gate.model:
            mark += f", with `model` set to the one that answered: {model_name(tuned.policy.model)}"
        output.note(f"Wrote {printable(str(written))}{mark}.")
    elif out:
        why = "to accept so many stops, add --force"
        why = why if tuned.forcing else "with no guarantee it takes --unproven"
        output.note(f"Did not write {printable(str(out))}: {why}.")
    if tuned.guarantee == "none" or written != out:
        raise typer.Exit(EvidenceError.exit_code)
