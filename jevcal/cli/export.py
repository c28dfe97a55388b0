"""`jevcal export`: cases and thresholds for other tools."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.errors import InputError
from jevcal.files import refuse_overwrite, write_text
from jevcal.present.steps import Given
from jevcal.text import counted, printable

app = typer.Typer(
    no_args_is_help=True,
    help="""Write a run's cases, or a policy's thresholds, for another tool.

    Example: jevcal export cases commands@run-1 -o cases.jsonl
    """,
)


class Language(StrEnum):
    JSON = "json"
    PYTHON = "python"
    JEV_GUARD = "jev-guard"


@app.command()
@options.reads_cases()
def cases(
    given: Given,
    source: options.Source,
    out: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Ends in .jsonl, .csv, .parquet or .jevl."
        ),
    ],
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy",
            "-p",
            metavar="POLICY",
            help="For --for-check, --misses and .jevl. Default: the preset that the answers fit.",
        ),
    ] = None,
    misses: Annotated[
        bool,
        typer.Option("--misses", help="Only labelled false allows, each marked must_pass."),
    ] = False,
    for_check: Annotated[
        bool,
        typer.Option("--for-check", help="Only what `check` needs, small enough to commit."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write cases with their labels and answers, masked. jevcal reads every format back.

    Commit what --for-check writes, and `jevcal check` needs no key in CI.

    Example: jevcal export cases log --for-check --policy gate.toml -o cases.jsonl
    """
    from jevcal.export.cases import export_cases, format_of
    from jevcal.export.sharing import fixture_of, misses_of

    form = format_of(out)
    if misses and for_check:
        raise InputError("--for-check holds the misses too. Give it or --misses.")
    needs_policy = form == "jevl" or misses or for_check
    if policy is not None and not needs_policy:
        raise InputError("--policy is for .jevl only, or for --misses or --for-check.")
    loaded = sources.open_source(given)
    gate = sources.policy_for(policy, loaded) if needs_policy else None
    sources.protect(out, given, loaded, gate)
    if gate and (misses or for_check):
        loaded = misses_of(loaded, gate) if misses else fixture_of(loaded, gate)
    warnings = [*loaded.warnings, *export_cases(loaded, out, gate)]
    output.warn(warnings)
    if as_json:
        output.print_json(
            {"file": str(out), "format": form, "cases": len(loaded), "warnings": warnings}
        )
    else:
        output.say(f"Wrote {counted(len(loaded), 'case')} to {printable(str(out))}.")


@app.command()
def thresholds(
    policy: Annotated[
        str, typer.Option("--policy", "-p", metavar="POLICY", help="A policy file or a preset.")
    ],
    language: Annotated[
        Language | None,
        typer.Option("--format", help="Default: python for a .py file, and otherwise json."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write a policy's thresholds as JSON, Python constants or jev-guard's variables.

    Thresholds that would mean something else in the other gate are refused.

    Example: jevcal export thresholds --policy tuned.toml --format python
    """
    from jevcal.export import thresholds as plain
    from jevcal.export.thresholds import as_variables, jev_guard_cautions
    from jevcal.policy.loading import load_policy

    if as_json and language not in (None, Language.JSON):
        raise InputError(f"--json and --format {language} contradict each other. Give one.")
    is_module = out is not None and out.suffix == ".py" and not as_json
    language = language or (Language.PYTHON if is_module else Language.JSON)
    gate = load_policy(policy)
    refuse_overwrite(out, gate.files)
    writers = {
        Language.JSON: plain.as_json,
        Language.PYTHON: plain.as_python,
        Language.JEV_GUARD: as_variables,
    }
    text = writers[language](gate)
    output.warn([*gate.warnings, *plain.cautions(gate)])
    if language is Language.JEV_GUARD:
        output.warn(jev_guard_cautions(gate))
    if out is None:
        print(text, end="")
    else:
        write_text(out, text)
        output.note(f"Wrote {printable(str(out))}.")
