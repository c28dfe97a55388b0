"""The sub-commands of `jevcal review` that give labels, and look at those given."""

import shutil
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.cli.options import DEFAULT_DATABASE, AsJson, Database
from jevcal.errors import InputError
from jevcal.present.steps import Given, command_line
from jevcal.text import counted, listed, printable, quoted

if TYPE_CHECKING:
    from jevcal.review.session import ReviewSession


class Labeller(StrEnum):
    HUMAN = "human"
    MODEL = "model"
    RULE = "rule"


Dataset = Annotated[
    str,
    typer.Argument(metavar="DATASET", help="A stored DATASET or DATASET@RUN.", show_default=False),
]
ActionsFrom = Annotated[
    str | None,
    typer.Option(
        "--policy",
        "-p",
        metavar="POLICY",
        help="The policy whose actions are the labels. Default: that of the latest draw.",
        show_default=False,
    ),
]
OneDraw = Annotated[
    str | None, typer.Option("--draw", help="Only this draw. Default: all.", show_default=False)
]
LabelSource = Annotated[
    Labeller, typer.Option("--label-source", help="What kind of labeller gave the labels.")
]
Author = Annotated[
    str | None, typer.Option("--by", help="Who labelled, for the history.", show_default=False)
]


def label(
    dataset: Dataset,
    draw: OneDraw = None,
    case: Annotated[
        list[str] | None,
        typer.Option(
            "--case", metavar="ID", help="Label this case instead, even if it has a label."
        ),
    ] = None,
    policy: ActionsFrom = None,
    label_source: LabelSource = Labeller.HUMAN,
    author: Author = None,
    db: Database = DEFAULT_DATABASE,
) -> None:
    """Label the drawn cases, one keystroke each. The gate's answer is hidden.

    After each label come the gate's questions, which you may skip. Everything is saved at once, so
    you can stop and come back.

    Example: jevcal review label log
    """
    from jevcal.review.session import is_a_persons
    from jevcal.review.terminal import LabellingScreen

    session = open_dataset(dataset, policy, db)
    cases = list(session.cases.records(session.rows_of(case))) if case else session.waiting(draw)
    cases = [each for each in cases if label_source is Labeller.HUMAN or not is_a_persons(each)]
    if not cases:
        output.say("Nothing is waiting for a label.", "bold")
        _conclude(session)
        return
    if not sys.stdin.isatty():
        sheet = command_line("review", "sheet", dataset, "-o", "labels.csv", db=db)
        raise InputError(f"Labelling by keystroke needs a terminal. Use a sheet instead: {sheet}")
    width = max(min(shutil.get_terminal_size().columns - 1, 100), 20)
    given = LabellingScreen(
        session, cases, typer.getchar, output.say_as_is, label_source.value, author, width
    ).run()
    output.heading(f"Stored {counted(given, 'label')}.")
    _conclude(open_dataset(session.run.source, policy, db))


def sheet(
    dataset: Dataset,
    out: Annotated[
        Path, typer.Option("--output", "-o", help="A new .xlsx or .csv file.", show_default=False)
    ],
    draw: OneDraw = None,
    policy: ActionsFrom = None,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Write the drawn cases to a sheet for labelling. The gate's answer is left out.

    Example: jevcal review sheet log -o labels.xlsx
    """
    from jevcal.present import review
    from jevcal.review.session import truths, wording
    from jevcal.review.sheets import write_sheet
    from jevcal.review.terminal import label_keys

    session = open_dataset(dataset, policy, db)
    read = command_line("review", "read", session.run.dataset, out, db=db)
    if out.exists():
        raise InputError(
            f"{out} exists, and may hold labels. Name another file, "
            f"or store its labels with: {read}"
        )
    cases = session.waiting(draw)
    choices = ["|".join(each) for each in label_keys(session.policy).values()]
    if cases:
        write_sheet(out, cases, choices, session.open_questions)
    steps = [read] if cases else review.next_commands(session)
    if as_json:
        output.print_json({"cases": len(cases), "labels": choices, "next": steps})
        return
    if cases:
        output.say(f"Wrote {counted(len(cases), 'case')} to {out}.", "bold")
        output.say(
            f"Fill in `label` with what the gate should do: {printable(', '.join(choices))}."
        )
        if session.open_questions:
            output.say("The `truth` columns are optional, and measure the model's calibration:")
        for question in session.open_questions:
            output.say(printable(f"  truth.{wording(question)} ({', '.join(truths(question))})"))
    else:
        output.say("Nothing is waiting for a label, so no sheet was written.", "bold")
    say_next(steps)


def read(
    dataset: Dataset,
    file: Annotated[Path, typer.Argument(help="A sheet with the columns id and label.")],
    policy: ActionsFrom = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace stored labels that differ from the sheet's.")
    ] = False,
    label_source: LabelSource = Labeller.HUMAN,
    author: Author = None,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Store the labels and truths of a filled-in sheet, or none if a row is at fault.

    A `label_source` column outranks --label-source. A model's label never replaces a person's.

    Example: jevcal review read log labels.xlsx
    """
    from jevcal.present import review
    from jevcal.review.sheets import read_labels_from

    session = open_dataset(dataset, policy, db)
    via = f"sheet {printable(file.name)}"
    origin = {"source": label_source.value, "via": via}
    found = read_labels_from(file, session, **origin, author=author, replace=replace)
    if found.new:
        session.give(found.new, **origin, author=author)
        session = open_dataset(session.run.source, policy, db)
    if found.disputed:
        cases = f"{counted(len(found.disputed), 'case')} ({listed(found.disputed, 3)})"
        output.warn([f"Kept the stored labels of {cases}. To take the sheet's, add --replace."])
    counts = {
        "stored": sum(bool(each.label) for each in found.new.values()),
        "truths": sum(len(each.truth) for each in found.new.values()),
        "replaced": found.replaced,
        "outranked": found.outranked,
        "disputed": len(found.disputed),
        "known": found.known,
        "blank": found.blank,
    }
    if as_json:
        progress = [session.progress(each).to_dict() for each in session.draws]
        output.print_json({**counts, "draws": progress, "next": review.next_commands(session)})
        return
    remarks = {
        "replaced": "replaced another label",
        "outranked": "gave way to a person's",
        "known": "had been read before",
        "blank": "left blank",
    }
    truths = f" and {counted(counts['truths'], 'truth')}" if counts["truths"] else ""
    more = "".join(f"; {counts[name]:,} {remarks[name]}" for name in remarks if counts[name])
    output.say(f"Stored {counted(counts['stored'], 'label')}{truths}{more}.", "bold")
    _conclude(session)


def set_label(
    dataset: Dataset,
    case: Annotated[str, typer.Argument(metavar="ID", help="The case's id.")],
    label: Annotated[str, typer.Argument(help="An action, or several joined by |.")],
    policy: ActionsFrom = None,
    label_source: LabelSource = Labeller.HUMAN,
    author: Author = None,
    db: Database = DEFAULT_DATABASE,
) -> None:
    """Give or correct the label of one case.

    Example: jevcal review set log c17 block
    """
    from jevcal.review.session import as_stored, is_a_persons
    from jevcal.store.labels import Judgement

    session = open_dataset(dataset, policy, db)
    [row], words = session.rows_of([case]), session.read_label(label)
    if label_source is not Labeller.HUMAN and any(map(is_a_persons, session.cases.records([row]))):
        raise InputError(f"A person labelled {quoted(case)}, and no {label_source} replaces that.")
    before, judgement = session.cases.column("label")[row], Judgement(as_stored(words))
    session.give({case: judgement}, source=label_source.value, via="command", author=author)
    was = f" It was {' or '.join(before)}." if before else ""
    output.say(printable(f"Labelled {case} {' or '.join(words)}.{was}"), "bold")
    _conclude(open_dataset(session.run.source, policy, db))


def conflicts(
    source: options.Source,
    policy: ActionsFrom = None,
    map: options.MapFile = None,
    labels: options.LabelsFile = None,
    skip_invalid: options.SkipInvalid = False,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """List labels that contradict each other.

    Example: jevcal review conflicts log
    """
    from jevcal.measure.labels import read_labels
    from jevcal.policy.loading import load_policy
    from jevcal.present import review
    from jevcal.present.notes import say_all
    from jevcal.review.conflicts import find_conflicts

    steps = []
    if sources.names_files(source, db) or map or labels:
        cases = sources.open_source(Given(source, policy, map, labels, skip_invalid, db))
        gate = sources.optional_policy(policy, cases) or load_policy("command-gate")
        found = find_conflicts(cases, read_labels(cases, gate))
        output.warn(cases.warnings)
    else:
        session = open_dataset(source[0], policy, db)
        found = find_conflicts(session.cases, session.labels, session.history)
        output.warn(say_all(session.labels.notes))
        ids = [id for each in found[:1] for id in dict.fromkeys(side.id for side in each.sides)]
        relabel = command_line("review", "label", session.run.dataset, case=ids, db=db)
        steps = [relabel] if found else review.next_commands(session)
    if as_json:
        output.print_json({"conflicts": [asdict(each) for each in found]})
    else:
        output.show(review.conflicts(found))
        say_next(steps)


def history(
    dataset: Dataset,
    case: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Only this case.", show_default=False)
    ] = None,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Show every label that was given or changed since its case was first stored.

    Example: jevcal review history log c17
    """
    from jevcal.present import review

    session = open_dataset(dataset, None, db)
    changes = [change for change in session.history if case in (None, change.id)]
    if case is not None and not changes:
        session.rows_of([case])  # An id that is misspelt must not pass for one with no history.
    if as_json:
        output.print_json([asdict(change) for change in changes])
    else:
        output.show(review.history(changes))


def open_dataset(dataset: str, policy: str | None, db: Path) -> "ReviewSession":
    from jevcal.review.session import open_session
    from jevcal.store.store import Store

    name, at, run = dataset.partition("@")
    with Store.open(db) as store:
        if Path(dataset).is_file() and not store.runs(name):
            name, at = sources.dataset_name([dataset], None), ""
            if name not in store.datasets_from([Path(dataset)]):
                raise InputError(
                    f"{dataset} is a file, and labels are kept in the store. Start with: "
                    + command_line("review", "draw", dataset, db=db)
                )
        return open_session(store, name, run if at else None, policy)


def say_next(commands: list[str]) -> None:
    from jevcal.present.review import next_lines

    if commands:
        output.say("\n".join(["", *next_lines(commands)]))


def _conclude(session: "ReviewSession") -> None:
    from jevcal.present import review
    from jevcal.present.notes import say_all
    from jevcal.review.conflicts import find_conflicts

    output.warn(say_all(session.labels.notes))
    output.show(review.findings(session))
    found = find_conflicts(session.cases, session.labels, session.history)
    # A label that overrules a careless click is what a draw is for.
    if found := [each for each in found if sum(side.by != "review" for side in each.sides) > 1]:
        command = command_line("review", "conflicts", session.source, db=session.db)
        output.warn([f"The labels hold {counted(len(found), 'conflict')}. See: {command}"])
    say_next(review.next_commands(session))
