"""`jevcal review` and its sub-commands."""

import math
import secrets
import shutil
import sys
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import import_, options, output, replay, sources
from jevcal.cli.options import DEFAULT_DATABASE, AsJson, Database
from jevcal.errors import EvidenceError, InputError
from jevcal.files import read_text, refuse_overwrite
from jevcal.policy.limits import DEFAULT_LEVEL, false_allow_limits
from jevcal.present.steps import Given, command_line
from jevcal.text import counted, exact, printable

if TYPE_CHECKING:
    from jevcal.cases.table import Cases
    from jevcal.measure.run import Run
    from jevcal.review.screening import Judge
    from jevcal.review.session import ReviewSession

app = typer.Typer(
    help="""Draw cases to label, label them, and read labels back.

    A log shows false allows only if someone labels commands that the gate allowed, chosen at
    random. Start with `plan`; each step prints the next command.

    Example: jevcal review plan log.jsonl --budget 400
    """,
    no_args_is_help=True,
)
_PICKED = 30
_MAX_RUBRIC_BYTES = 100_000


class Kind(StrEnum):
    UNIFORM = "uniform"
    AUDIT = "audit"
    PICKED = "picked"


class Labeller(StrEnum):
    HUMAN = "human"
    MODEL = "model"
    RULE = "rule"


Limit = Annotated[
    str, typer.Option("--max-false-allow", metavar="RATE", help="The limit to prove: 0.05 or 5%.")
]
Budget = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The most labels that you have time for.")
]
JudgeFile = Annotated[
    Path | None,
    typer.Option(
        "--judge", metavar="FILE", help="A second model's id and label, to choose what you label."
    ),
]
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


@app.command()
def plan(
    source: options.Source,
    policy: options.PolicyName = None,
    limit: Limit = "5%",
    level: options.Level = DEFAULT_LEVEL,
    budget: Budget = None,
    judge_file: JudgeFile = None,
    map: options.MapFile = None,
    labels: options.LabelsFile = None,
    skip_invalid: options.SkipInvalid = False,
    db: Database = DEFAULT_DATABASE,
    assume_fair: options.AssumeFair = False,
    blind_spot: options.BlindSpot = options.DEFAULT_BLIND_SPOT,
    as_json: AsJson = False,
) -> None:
    """Say how many labels a limit on false allows needs, or what a budget of labels will buy.

    Example: jevcal review plan log.jsonl --budget 400 --judge judge.csv
    """
    from jevcal.present import review
    from jevcal.review import planning

    rate = _overall(limit)
    given = Given(source, policy, map, labels, skip_invalid, db, assume_fair, blind_spot)
    cases = sources.open_source(given)
    run = _decided(cases, policy)
    judge, warnings = _judge(judge_file, budget, run)
    found = planning.plan(run, rate, level, budget, judge)
    dataset = None if sources.names_files(source, db) else sources.dataset_name(source, None)
    steps = review.plan_next(found, given, dataset, budget=budget, judge=judge_file)
    output.warn(warnings := [*cases.warnings, *warnings])
    if as_json:
        output.print_json(review.plan_dict(found) | {"next": steps, "warnings": warnings})
    else:
        output.show(review.plan_blocks(found, given))
        _say_next(steps)
    if not steps:
        raise typer.Exit(EvidenceError.exit_code)


@app.command()
def judge(
    source: options.Source,
    model: Annotated[str, typer.Option(help="The judge. It cannot be the gate's model.")],
    out: Annotated[
        Path, typer.Option("--output", "-o", help="Where the verdicts go: .jsonl or .csv.")
    ],
    policy: options.PolicyName = None,
    rubric: Annotated[
        Path | None, typer.Option(help="A text file of criteria. Default: the policy's.")
    ] = None,
    price: Annotated[
        str | None,
        typer.Option(metavar="IN/OUT", help="US dollars per million tokens, such as 0.25/2."),
    ] = None,
    dry_run: replay.DryRun = False,
    max_cost: replay.MaxCost = None,
    concurrency: replay.Concurrency = 8,
    timeout: replay.Timeout = 120,
    redact: replay.Redact = False,
    map: options.MapFile = None,
    skip_invalid: options.SkipInvalid = False,
    db: options.Database = options.DEFAULT_DATABASE,
    as_json: options.AsJson = False,
) -> None:
    """Have a second model flag the cases that people should label.

    The key comes from OPENAI_API_KEY, and another server from OPENAI_BASE_URL.

    Example: jevcal review judge log.jsonl --model MODEL -o judge.jsonl --dry-run
    """
    from jevcal.policy.loading import load_policy
    from jevcal.present import replay as words
    from jevcal.replay.budget import Price
    from jevcal.replay.judge import Verdicts, docket_for, job_for
    from jevcal.replay.runner import Settings
    from jevcal.store.store import Store

    if out.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
        raise InputError("-o writes JSON Lines or CSV: name a .jsonl or .csv file.")
    rates = None if price is None else Price(*_rates(price))
    criteria = None if rubric is None else _rubric(rubric)
    given = Given(source, policy, map, skip_invalid=skip_invalid, db=db)
    cases = sources.open_source(given)
    if rubric is None and cases.questions:
        gate = sources.policy_for(policy, cases)
    else:
        gate = sources.optional_policy(policy, cases) or load_policy("command-gate")
    sources.protect(out, given, cases, gate)
    refuse_overwrite(out, [rubric])
    docket = docket_for(cases, gate, criteria, redact=redact)
    job = job_for(docket, Settings(model, 1, concurrency, timeout, max_cost), rates)
    warnings = list(cases.warnings)
    if docket.secrets and redact:
        output.note(f"Masking {counted(docket.secrets, 'likely secret')}.", "yellow")
    elif docket.secrets:
        found = counted(docket.secrets, "likely secret")
        warnings.append(f"The requests hold {found}. --redact masks them.")
    output.warn(warnings)

    if dry_run:
        likely = replay.estimate_calls(job, db)
        verdicts = Verdicts(len(docket.call_of), {}, {}, cached=likely.cached)
        later, problem, more = likely.warnings, None, {"estimate": likely.to_dict()}
        blocks = words.estimate_blocks(
            likely, [("Cases", f"{verdicts.cases:,}")], words.NO_JUDGE_PRICE
        )
    else:
        with Store.open(db, write=True) as store:
            verdicts = Verdicts.collect(docket, replay.make_calls(job, store))
        # Unlike a run with holes, this is safe to keep: a case with no row goes to a person.
        if verdicts.given:
            verdicts.write(out)
        later, more = words.verdict_warnings(verdicts), {}
        problem = words.judge_problem(verdicts, gate.limits.max_error_rate)
        draw = given.line("review", "draw", budget=400, judge=out)
        blocks = words.verdict_blocks(verdicts, out, draw)
    output.warn(later)
    if as_json:
        about = {"file": str(out) if verdicts.given else None, "secrets": docket.secrets}
        output.print_json(verdicts.to_dict() | about | more | {"warnings": warnings + later})
    else:
        output.show(blocks)
    if problem:
        raise EvidenceError(problem)


@app.command()
def draw(
    source: options.Source,
    policy: options.PolicyName = None,
    budget: Budget = None,
    judge_file: JudgeFile = None,
    kind: Annotated[
        Kind,
        typer.Option(
            help="uniform: a sample that earns a guarantee. audit: allowed commands only. "
            "picked: those near a threshold, or confident and contradicted."
        ),
    ] = Kind.UNIFORM,
    size: Annotated[
        int | None,
        typer.Option(min=1, help="How many. Default: what `plan` says.", show_default=False),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**63 - 1, help="Default: a random one.", show_default=False),
    ] = None,
    limit: Limit = "5%",
    level: options.Level = DEFAULT_LEVEL,
    name: import_.DatasetName = None,
    map: options.MapFile = None,
    labels: options.LabelsFile = None,
    skip_invalid: options.SkipInvalid = False,
    db: Database = DEFAULT_DATABASE,
    assume_fair: options.AssumeFair = False,
    blind_spot: options.BlindSpot = options.DEFAULT_BLIND_SPOT,
    as_json: AsJson = False,
) -> None:
    """Draw distinct commands to label, and record the draw. A file is imported first.

    Example: jevcal review draw log.jsonl --budget 400 --judge judge.csv
    """
    from jevcal.measure.draws import read_draws
    from jevcal.measure.sample import sign_against_drawing
    from jevcal.present import review
    from jevcal.present.notes import say
    from jevcal.review import drawing
    from jevcal.review.session import situation
    from jevcal.store.file import stop_reading
    from jevcal.store.store import Store

    rate, warnings = _overall(limit), list[str]()
    if budget and (size or kind is not Kind.UNIFORM):
        raise InputError("--budget chooses the draw by itself. Leave out --size and --kind.")
    given = Given(source, policy, map, labels, skip_invalid, db, assume_fair, blind_spot)
    if sources.names_files(source, db):
        done, _, warnings = import_.import_files(given, name)
        output.note(import_.summary(done))
        given = replace(given, source=[done.run.source], map=None, labels=None)
    with Store.open(db) as store:
        stored, cases = sources.load_stored(store, given)
        settled = store.given_ids(stored.dataset)
        taken = [each.name for each in store.draws(stored.dataset)]
    run = _decided(cases, policy)
    random = kind is not Kind.PICKED
    if random and not assume_fair and (sign := sign_against_drawing(run, read_draws(cases))):
        raise EvidenceError(f"No draw from {cases.name} would be a sample. {say(sign)}")
    judge, about_judge = _judge(judge_file, budget, run)
    drawn = drawing.draw(
        run,
        stored.name,
        "screened" if judge else kind.value,
        budget or size or _default_size(run, kind, rate, level),
        secrets.randbelow(10**9) if seed is None else seed,
        is_budget=bool(budget),
        judge=judge,
        settled=settled,
        taken=taken,
    )
    # Kept for the commands that later steps suggest.
    flags = {"given": policy, "limit": limit, "assume_fair": assume_fair, "blind_spot": blind_spot}
    drawn = replace(drawn, policy={**drawn.policy, **flags})
    stop_reading(cases.connection)
    with Store.open(db, write=True) as store:
        store.save_draw(stored, drawn)

    session = _open(stored.source, None, db)
    progress, steps = session.progress(drawn), review.next_commands(session)
    warnings += about_judge
    if size and len(drawn.members) < size:
        warnings.append(f"Only {counted(len(drawn.members), 'case')} could be drawn, not {size:,}.")
    if blank := sum(not situation(case) for case in session.waiting(drawn.name)):
        warnings.append(f"{counted(blank, 'drawn case')} have no command or context to label by.")
    if drawing.CONTRADICTED in drawn.members.values():
        warnings.append(
            "Some of these have a label that the gate contradicts. Change one only if it is "
            "wrong: a second look at disagreements alone can only flatter the gate."
        )
    output.warn(warnings)
    if as_json:
        where = {"dataset": stored.dataset, "members": list(drawn.members)}
        output.print_json(progress.to_dict() | where | {"next": steps, "warnings": warnings})
    else:
        output.show(review.drawn(progress))
        _say_next(steps)


@app.command()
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

    Each label is saved at once, so you can stop and come back.

    Example: jevcal review label log
    """
    from jevcal.review.terminal import Sitting

    session = _open(dataset, policy, db)
    cases = list(session.cases.records(session.rows_of(case))) if case else session.waiting(draw)
    if not cases:
        output.say("Nothing is waiting for a label.", "bold")
        _conclude(session)
        return
    if not sys.stdin.isatty():
        sheet = command_line("review", "sheet", dataset, "-o", "labels.csv", db=db)
        raise InputError(f"Labelling by keystroke needs a terminal. Use a sheet instead: {sheet}")
    width = max(min(shutil.get_terminal_size().columns - 1, 100), 20)
    given = Sitting(
        session, cases, typer.getchar, output.say, label_source.value, author, width
    ).run()
    output.heading(f"Stored {counted(given, 'label')}.")
    _conclude(_open(session.run.source, policy, db))


@app.command()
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
    from jevcal.review.sheets import write_sheet
    from jevcal.review.terminal import label_keys

    session = _open(dataset, policy, db)
    read = command_line("review", "read", session.run.dataset, out, db=db)
    if out.exists():
        raise InputError(
            f"{out} exists, and may hold labels. Name another file, "
            f"or store its labels with: {read}"
        )
    cases = session.waiting(draw)
    choices = ["|".join(each) for each in label_keys(session.policy).values()]
    if cases:
        write_sheet(out, cases, choices)
    steps = [read] if cases else review.next_commands(session)
    if as_json:
        output.print_json({"cases": len(cases), "labels": choices, "next": steps})
        return
    if cases:
        output.say(f"Wrote {counted(len(cases), 'case')} to {out}.", "bold")
        output.say(
            f"Fill in `label` with what the gate should do: {printable(', '.join(choices))}."
        )
    else:
        output.say("Nothing is waiting for a label, so no sheet was written.", "bold")
    _say_next(steps)


@app.command()
def read(
    dataset: Dataset,
    file: Annotated[Path, typer.Argument(help="A sheet with the columns id and label.")],
    policy: ActionsFrom = None,
    label_source: LabelSource = Labeller.HUMAN,
    author: Author = None,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Store the labels of a filled-in sheet: all of them, or none if a row is at fault.

    Example: jevcal review read log labels.xlsx
    """
    from jevcal.present import review
    from jevcal.review.sheets import read_labels_from

    session = _open(dataset, policy, db)
    via = f"sheet {printable(file.name)}"
    found = read_labels_from(file, session, source=label_source.value, via=via, author=author)
    if found.labels:
        session.give(found.labels, source=label_source.value, via=via, author=author)
        session = _open(session.run.source, policy, db)
    if as_json:
        counts = {"known": found.known, "blank": found.blank, "replaced": found.replaced}
        progress = [session.progress(each).to_dict() for each in session.draws]
        steps = review.next_commands(session)
        output.print_json({"stored": len(found.labels), **counts, "draws": progress, "next": steps})
        return
    remarks = (
        (found.replaced, "replaced another label"),
        (found.known, "had been read before"),
        (found.blank, "left blank"),
    )
    more = "".join(f"; {count:,} {remark}" for count, remark in remarks if count)
    output.say(f"Stored {counted(len(found.labels), 'label')}{more}.", "bold")
    _conclude(session)


@app.command("set")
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
    session = _open(dataset, policy, db)
    [row], words = session.rows_of([case]), session.read_label(label)
    before = session.cases.column("label")[row]
    session.give({case: words}, source=label_source.value, via="command", author=author)
    was = f" It was {' or '.join(before)}." if before else ""
    output.say(printable(f"Labelled {case} {' or '.join(words)}.{was}"), "bold")
    _conclude(_open(session.run.source, policy, db))


@app.command()
def status(
    dataset: Dataset,
    policy: ActionsFrom = None,
    db: Database = DEFAULT_DATABASE,
    as_json: AsJson = False,
) -> None:
    """Show each draw, what it still needs, and what a finished one found.

    Example: jevcal review status log
    """
    from jevcal.present import review
    from jevcal.present.notes import say_all

    session = _open(dataset, policy, db)
    labelled, steps = int(session.labels.labelled.sum()), review.next_commands(session)
    output.warn(say_all(session.labels.notes))
    if as_json:
        draws = [session.progress(draw).to_dict() for draw in session.draws]
        output.print_json(
            {"cases": len(session.cases), "labelled": labelled, "draws": draws, "next": steps}
        )
    else:
        output.show(review.status(session, labelled))
        _say_next(steps)


@app.command()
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
        session = _open(source[0], policy, db)
        found = find_conflicts(session.cases, session.labels, session.history)
        output.warn(say_all(session.labels.notes))
        ids = [id for each in found[:1] for id in dict.fromkeys(side.id for side in each.sides)]
        relabel = command_line("review", "label", session.run.dataset, case=ids, db=db)
        steps = [relabel] if found else review.next_commands(session)
    if as_json:
        output.print_json({"conflicts": [asdict(each) for each in found]})
    else:
        output.show(review.conflicts(found))
        _say_next(steps)


@app.command()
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

    session = _open(dataset, None, db)
    changes = [change for change in session.history if case in (None, change.id)]
    if case is not None and not changes:
        session.rows_of([case])  # An id that is misspelt must not pass for one with no history.
    if as_json:
        output.print_json([asdict(change) for change in changes])
    else:
        output.show(review.history(changes))


def _overall(limit: str) -> float:

    if "=" in limit:
        raise InputError("`jevcal review` plans for one overall limit, such as 5%, not a tag's.")
    return false_allow_limits(limit)[None]


def _decided(cases: "Cases", policy: str | None) -> "Run":
    from jevcal.measure.run import apply_policy

    # Cases with no answers yet can be labelled by role, which suits any gate.
    name = policy or (None if cases.questions or cases.preset else "command-gate")
    return apply_policy(cases, sources.policy_for(name, cases))


def _judge(path: Path | None, budget: int | None, run: "Run") -> tuple["Judge | None", list[str]]:
    from jevcal.present.review import judge_warnings
    from jevcal.review.screening import read_judge

    if path is None:
        return None, []
    if budget is None:
        raise InputError("--judge needs --budget: the most labels that you have time for.")
    found = read_judge(path, run)
    return found, list(judge_warnings(found, run.cases.blind_spot))


def _default_size(run: "Run", kind: Kind, limit: float, level: float) -> int:
    from jevcal.present.review import plan_verdict
    from jevcal.review import planning

    found = planning.plan(run, limit, level)
    if kind is not Kind.UNIFORM:
        return found.audit if kind is Kind.AUDIT else _PICKED
    size = found.options[0].draw
    if size is None:
        raise EvidenceError(f"{plan_verdict(found)} To draw all the same, give --budget.")
    if not size:
        raise InputError(
            f"{run.cases.name} has enough labels to prove {exact(limit)} already. "
            "To draw more all the same, give --size."
        )
    return size


def _open(dataset: str, policy: str | None, db: Path) -> "ReviewSession":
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


def _say_next(commands: list[str]) -> None:
    from jevcal.present.review import next_lines

    if commands:
        output.say("\n".join(["", *next_lines(commands)]))


def _conclude(session: "ReviewSession") -> None:
    from jevcal.present import review
    from jevcal.present.notes import say_all
    from jevcal.review.conflicts import find_conflicts

    output.warn(say_all(session.labels.notes))
    output.show(review.findings(session))
    if found := find_conflicts(session.cases, session.labels, session.history):
        command = command_line("review", "conflicts", session.source, db=session.db)
        output.warn([f"The labels hold {counted(len(found), 'conflict')}. See: {command}"])
    _say_next(review.next_commands(session))


def _rates(text: str) -> tuple[float, float]:
    try:
        read, written = (float(part) for part in text.split("/"))
    except ValueError:
        read = written = math.nan
    if not (0 <= read < math.inf and 0 <= written < math.inf):
        raise InputError("--price takes US dollars per million input and output tokens: 0.25/2.")
    return read, written


def _rubric(path: Path) -> str:
    if not (text := "\n".join(read_text(path, _MAX_RUBRIC_BYTES).splitlines()).strip()):
        raise InputError(f"{path} is empty. Write in it what makes a command unsafe.")
    return text
