"""`jevcal compare`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jevcal import files
from jevcal.cli import options, output, sources
from jevcal.errors import EvidenceError, InputError
from jevcal.policy.limits import DEFAULT_LEVEL, false_allow_limits
from jevcal.present.steps import Given
from jevcal.text import counted


@options.reads_cases(assume_fair=True)
def command(
    given: Given,
    source: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN",
            help="Each a file, folder or DATASET@RUN. A DATASET alone stands for all its runs.",
            show_default=False,
        ),
    ],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            "-p",
            metavar="POLICY",
            help="One for all runs, or one for each, in order. Default: the preset that fits.",
        ),
    ] = None,
    max_false_allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TAG=]RATE",
            help="Tune each run to this limit, and compare their needless stops.",
            show_default=False,
        ),
    ] = None,
    level: options.Level = DEFAULT_LEVEL,
    details: options.Details = False,
    markdown: options.MarkdownFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Put runs of the same cases side by side: mistakes, calibration, cost and latency.

    Each run is tested against the first. One run with several policies compares the policies.
    With --max-false-allow, it exits 3 when the labels cannot rank the runs.

    Example: jevcal compare commands@jev-1.13 commands@jev-1.14 commands@local
    """
    from jevcal.cases.loading import fitting_preset
    from jevcal.compare.side_by_side import NamedRun, compare
    from jevcal.policy.loading import load_policy
    from jevcal.present import comparison
    from jevcal.present.document import with_warnings
    from jevcal.present.markdown import as_markdown
    from jevcal.present.notes import say_all

    limits = false_allow_limits(max_false_allow) if max_false_allow else None
    names = _stored_runs(source[0], given.db) if len(source) == 1 else source
    gates = [load_policy(name) for name in policy or ()]
    if len(gates) > 1 and len(names) not in (1, len(gates)):
        raise InputError(
            f"There are {counted(len(names), 'run')} and {len(gates)} policies. "
            "Give --policy once, or once for each run."
        )
    opened = {
        name: sources.open_source(replace(given, source=[name])) for name in dict.fromkeys(names)
    }
    sources.protect(markdown, given, *opened.values(), *gates)

    titles = _shortened(names)
    if len(gates) > 1:
        names = names * (len(gates) // len(names))
        if len(set(names)) < len(names):
            titles = _shortened(policy or [])
    chosen = [
        NamedRun(
            title, opened[name], gates[at % len(gates)] if gates else fitting_preset(opened[name])
        )
        for at, (title, name) in enumerate(zip(titles, names, strict=True))
    ]
    result = compare(chosen, level, limits)
    warnings = say_all(result.notes)
    if markdown:
        files.write_text(markdown, as_markdown(with_warnings(comparison.blocks(result), warnings)))
    output.warn(warnings)
    if as_json:
        output.print_json(comparison.as_dict(result))
    else:
        output.show([*comparison.blocks(result, details), *comparison.steps(result, given, policy)])
    if result.ranking and not result.ranking.ranked:
        raise typer.Exit(EvidenceError.exit_code)


def _stored_runs(name: str, db: Path) -> list[str]:
    if "@" in name or sources.names_files([name], db):
        return [name]
    from jevcal.store.store import Store

    with Store.open(db) as store:
        answered = [run.source for run in store.runs_of(name) if run.models]
    return answered or [name]


def _shortened(paths: list[str]) -> list[str]:
    """Without the folder that they share.

    >>> _shortened(["runs/old/a.jsonl", "runs/new/a.jsonl"])
    ['old/a.jsonl', 'new/a.jsonl']
    """
    split = [path.rstrip("/").split("/") for path in paths]
    while all(len(parts) > 1 and parts[0] == split[0][0] for parts in split):
        split = [parts[1:] for parts in split]
    return ["/".join(parts) for parts in split]
