"""`jevcal import`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import output, sources
from jevcal.cli.options import (
    DEFAULT_DATABASE,
    AsJson,
    Database,
    LabelsFile,
    MapFile,
    SkipInvalid,
)
from jevcal.present.account import account_lines
from jevcal.present.steps import Given, command_line
from jevcal.text import counted

if TYPE_CHECKING:
    from jevcal.cases.table import Cases
    from jevcal.store.store import Imported

DatasetName = Annotated[
    str | None,
    typer.Option("--name", help="The dataset. Default: the file's name.", show_default=False),
]


def command(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="Files, folders or globs, or builtin:commands.",
            show_default=False,
        ),
    ],
    name: DatasetName = None,
    run: Annotated[
        str, typer.Option(help="The run. Name one to keep other answers to the same cases.")
    ] = "imported",
    replace: Annotated[
        bool, typer.Option("--replace", help="Make the run hold these cases alone. Labels stay.")
    ] = False,
    map: MapFile = None,
    labels: LabelsFile = None,
    skip_invalid: SkipInvalid = False,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Store cases, labels and recorded answers. Repeating it adds only what is new.

    Example: jevcal import log.jsonl
    """
    given = Given(files, None, map, labels, skip_invalid, db)
    cases = sources.read_files(given)
    done, source, warnings = _store(cases, given, name, run, replace)
    output.warn(warnings)
    if as_json:
        where = {"dataset": done.run.dataset, "run": done.run.name, "cases": done.run.cases}
        account = cases.account.to_dict() if cases.account else {}
        output.print_json(asdict(done) | where | account | {"warnings": warnings})
        return
    lines = account_lines(cases.account) if cases.account else []
    output.say("\n".join([*lines, summary(done)]))
    step = ["evaluate", source] if done.run.models else ["replay", source, "-p", "command-gate"]
    output.say(f"Next: {command_line(*step, db=db)}")


def import_files(given: Given, name: str | None) -> tuple["Imported", str, list[str]]:
    """What was imported, the SOURCE that now means it, and warnings."""
    return _store(sources.read_files(given), given, name, "imported", replace=False)


def _store(
    cases: "Cases", given: Given, name: str | None, run: str, replace: bool
) -> tuple["Imported", str, list[str]]:
    from jevcal.cases.loading import AboutOrphans
    from jevcal.store.store import Store

    dataset = sources.dataset_name(given.source, name)
    with output.progress("Storing cases"), Store.open(given.db, write=True) as store:
        done = store.import_cases(dataset, cases, run=run, named=name is not None, replace=replace)
        source = store.source_of(done.run)
    # The reader could not know that the store holds the cases of those reviews.
    warnings = [each for each in cases.warnings if not isinstance(each, AboutOrphans)]
    if done.unplaced:
        warnings.append(
            f"Left out {counted(done.unplaced, 'verdict')} whose decision is neither in "
            f"{cases.name} nor in {done.run.source}. Import the earlier log, then this one again."
        )
    if done.overruled:
        warnings.append(
            f"The file's new label for {counted(done.overruled, 'case')} gave way to a person's, "
            "or to one given in review. Change that with `jevcal review label --case ID`."
        )
    return done, source, warnings


def summary(done: "Imported") -> str:
    news = [
        f"{verb} {counted(count, 'case')}"
        for verb, count in (
            ("added", done.added),
            ("updated", done.updated),
            ("took new labels or reviews for", done.relabelled),
        )
        if count
    ]
    return (
        f"{(', '.join(news) or 'nothing new').capitalize()}. "
        f"{done.run.source} holds {counted(done.run.cases, 'case')}."
    )
