"""`jevcal review`: its list of sub-commands, and those that plan and make draws."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import import_, judge, labelling, options, output, sources
from jevcal.cli.labelling import ActionsFrom, Dataset, open_dataset, say_next
from jevcal.cli.options import DEFAULT_DATABASE, AsJson, Database
from jevcal.errors import EvidenceError, InputError
from jevcal.policy.limits import DEFAULT_LEVEL, false_allow_limits
from jevcal.present.steps import Given
from jevcal.text import counted, exact, printable

if TYPE_CHECKING:
    from jevcal.cases.table import Cases
    from jevcal.measure.run import Run
    from jevcal.review.judging import Judge

app = typer.Typer(
    help="""Draw cases to label, label them, and read labels back.

    A log shows what its gate misses only if someone labels commands that it allowed. Start with
    `draw`; each step prints the next command.

    Example: jevcal review draw log.jsonl --budget 400
    """,
    no_args_is_help=True,
)
Limit = Annotated[
    str | None,
    typer.Option(
        "--max-false-allow",
        metavar="RATE",
        help="The limit to prove, as 0.05 or 5%. Default: the policy's, else 5%.",
        show_default=False,
    ),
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


@options.reads_cases(assume_fair=True)
def plan(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    limit: Limit = None,
    level: options.Level = DEFAULT_LEVEL,
    budget: Budget = None,
    judge_file: JudgeFile = None,
    as_json: AsJson = False,
) -> None:
    """Say how many labels a limit on false allows needs, or what a budget of labels will prove.

    Example: jevcal review plan log.jsonl --budget 400 --judge judge.csv
    """
    from jevcal.measure.standing import own_limits
    from jevcal.present import review
    from jevcal.review import planning

    rate = _overall(limit)
    cases = sources.open_source(given)
    run = _decided(cases, policy)
    judge, warnings = _judge(judge_file, budget, run)
    found = planning.plan(run, rate or own_limits(run)[None], level, budget, judge)
    dataset = None if sources.names_files(source, given.db) else sources.dataset_name(source, None)
    steps = review.plan_next(found, given, dataset, budget=budget, judge=judge_file)
    output.warn(warnings := [*cases.warnings, *warnings])
    if as_json:
        output.print_json(review.plan_dict(found) | {"next": steps, "warnings": warnings})
    else:
        output.show(review.plan_blocks(found))
        say_next(steps)
    if not steps:
        raise typer.Exit(EvidenceError.exit_code)


@options.reads_cases(assume_fair=True)
def draw(
    given: Given,
    source: options.Source,
    policy: options.PolicyName = None,
    budget: Budget = None,
    judge_file: JudgeFile = None,
    size: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Instead: a uniform sample of so many.", show_default=False
        ),
    ] = None,
    baseline_policy: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY",
            help="Draw the commands that this stops and --policy allows, for `check`.",
            show_default=False,
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**63 - 1, help="Default: a random one.", show_default=False),
    ] = None,
    limit: Limit = None,
    level: options.Level = DEFAULT_LEVEL,
    name: import_.DatasetName = None,
    as_json: AsJson = False,
) -> None:
    """Draw the commands most worth a label, and record their chances. A file is imported first.

    With neither --budget nor --size, it draws the uniform sample that `plan` asks for.

    Example: jevcal review draw log.jsonl --budget 400 --judge judge.csv
    """
    import numpy as np

    from jevcal.measure.sample import sign_against_drawing
    from jevcal.present import review
    from jevcal.present.notes import say
    from jevcal.review import drawing
    from jevcal.review.session import situation
    from jevcal.store.file import stop_reading
    from jevcal.store.store import Store

    rate, warnings = _overall(limit), list[str]()
    if budget and size:
        raise InputError("Give --budget, which chooses the draw, or --size for a uniform sample.")
    if baseline_policy and (judge_file or not policy):
        raise InputError("--baseline-policy takes the new policy as --policy, and no --judge.")
    if sources.names_files(source, given.db):
        _refuse_another_run(name, given.db)
        done, _, warnings = import_.import_files(given, name)
        output.note(import_.summary(done))
        given = replace(given, source=[done.run.source], map=None, labels=None)
    with Store.open(given.db) as store:
        stored, cases = sources.load_stored(store, given)
        taken = [each.name for each in store.draws(stored.dataset)]
    run, seed = _decided(cases, policy), secrets.randbelow(10**9) if seed is None else seed
    if not baseline_policy and not given.assume_fair and (sign := sign_against_drawing(run)):
        raise EvidenceError(f"No draw from {cases.name} would be a sample. {say(sign)}")
    judge, about_judge = _judge(judge_file, budget, run)
    # The same seed must not hold the same lottery twice, or its labels would count twice.
    random = np.random.default_rng([seed, len(run.draws.draws)])
    if baseline_policy:
        chosen = drawing.freed(_decided(cases, baseline_policy), run, budget or size, random)
    elif budget:
        chosen = drawing.most_useful(run, budget, judge, random)
    else:
        chosen = drawing.uniform(run, size or _planned_size(run, rate, level), random)
    drawn = drawing.recorded(run, chosen, stored.name, seed, taken)
    # Kept for the commands that later steps suggest.
    flags = {"given": policy, "baseline": baseline_policy, "assume_fair": given.assume_fair}
    flags |= {"limit": limit if chosen.kind == "uniform" else None}
    drawn = replace(drawn, policy={**drawn.policy, **flags})
    stop_reading(cases.connection)
    with Store.open(given.db, write=True) as store:
        store.save_draw(stored, drawn)

    session = open_dataset(stored.source, None, given.db)
    progress, steps = session.progress(drawn), review.next_commands(session)
    warnings += about_judge
    if size and len(drawn.members) < size:
        warnings.append(f"Only {counted(len(drawn.members), 'case')} could be drawn, not {size:,}.")
    if blank := sum(not situation(case) for case in session.waiting(drawn.name)):
        warnings.append(f"{counted(blank, 'drawn case')} have no command or context to label by.")
    output.warn(warnings)
    if as_json:
        where = {"dataset": stored.dataset, "members": list(drawn.members)}
        output.print_json(progress.to_dict() | where | {"next": steps, "warnings": warnings})
    else:
        output.show(review.drawn(progress))
        say_next(steps)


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

    session = open_dataset(dataset, policy, db)
    labelled, steps = int(session.labels.labelled.sum()), review.next_commands(session)
    output.warn(say_all(session.labels.notes))
    if as_json:
        draws = [session.progress(draw).to_dict() for draw in session.draws]
        output.print_json(
            {"cases": len(session.cases), "labelled": labelled, "draws": draws, "next": steps}
        )
    else:
        output.show(review.status(session, labelled))
        say_next(steps)


def _refuse_another_run(dataset: str | None, db: Path) -> None:
    """A file joins a dataset's imported run, where the draws from a replay would not count."""
    from jevcal.store.runs import IMPORTED
    from jevcal.store.store import Store

    if dataset is None or not db.is_file():
        return
    with Store.open(db) as store:
        runs = {run.name for run in store.runs(dataset)}
        if store.draws(dataset) and runs and IMPORTED not in runs:
            raise InputError(
                f"{printable(dataset)} holds replayed cases, which a file cannot join. Give the "
                "file a --name of its own. To add up their draws, give both datasets as SOURCE."
            )


def _overall(limit: str | None) -> float | None:
    if limit is None:
        return None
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
    from jevcal.review.judging import read_judge

    if path is None:
        return None, []
    if budget is None:
        raise InputError("--judge needs --budget: the most labels that you have time for.")
    found = read_judge(path, run)
    return found, judge_warnings(found)


def _planned_size(run: "Run", limit: float | None, level: float) -> int:
    from jevcal.measure.standing import own_limits
    from jevcal.present.review import plan_verdict
    from jevcal.review import planning

    found = planning.plan(run, limit or own_limits(run)[None], level)
    size = found.options[0].draw
    if size is None:
        raise EvidenceError(f"{plan_verdict(found)} To draw all the same, give --budget.")
    if not size:
        raise InputError(
            f"{run.cases.name} has enough labels to prove {exact(found.limit)} already. "
            "To draw more all the same, give --size."
        )
    return size


for _command in (plan, judge.judge, draw, labelling.label, labelling.sheet, labelling.read):
    app.command()(_command)
app.command("set")(labelling.set_label)
for _command in (status, labelling.conflicts, labelling.history):
    app.command()(_command)
