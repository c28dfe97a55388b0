"""`jevcal drift`"""

from typing import Annotated

import typer

from jevcal import files
from jevcal.cli import options, output, sources
from jevcal.errors import InputError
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
    from jevcal.cases.loading import fitting_preset
    from jevcal.compare.drift import drift, read_log, split_by_model, split_by_time
    from jevcal.compare.findings import EXIT_CODES
    from jevcal.measure.cautions import check_wording
    from jevcal.policy.loading import load_policy
    from jevcal.present import drift as words
    from jevcal.present.document import with_warnings
    from jevcal.present.markdown import as_markdown
    from jevcal.present.notes import say_all

    if sum(each is not None for each in (baseline_source or None, since, baseline_model)) != 1:
        raise InputError(
            "Say what to compare with, by exactly one of --baseline-source OLD, --since 7d and "
            "--baseline-model MODEL."
        )
    gate = None if policy is None else load_policy(policy)
    cases = sources.open_source(given)
    earlier = sources.open_baseline(given, cases, baseline_source)
    opened = [cases] if earlier is None else [earlier, cases]
    sources.protect(markdown, given, *opened, gate)

    recorded = gate is None and all(each.present("applied").any() for each in opened)
    if gate is not None:
        for each in opened:
            check_wording(each, gate, each.inputs(gate))
    gate = gate or fitting_preset(cases)
    sides = [read_log(each, gate, recorded=recorded) for each in opened]
    if since is not None:
        old, new = split_by_time(sides[0], cases.times(), since)
    elif baseline_model is not None:
        old, new = split_by_model(sides[0], baseline_model)
    else:
        old, new = sides
    result = drift(old, new, level)
    if policy is None and gate is not None and not result.new.recorded:
        output.note(f"Actions are those of the preset {gate.name}. --policy names your own.")
    warnings = say_all(result.notes)
    if markdown:
        files.write_text(markdown, as_markdown(with_warnings(words.blocks(result), warnings)))
    output.warn(warnings)
    if as_json:
        output.print_json(words.as_dict(result))
    else:
        output.show(words.blocks(result, details))
    raise typer.Exit(EXIT_CODES[result.outcome])
