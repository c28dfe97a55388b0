"""`jevcal replay`: ask the model about each case, and store the run."""

import math
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.errors import EvidenceError, InputError
from jevcal.present.steps import Given

if TYPE_CHECKING:
    from jevcal.replay.calls import Calls, CostEstimate, Job
    from jevcal.replay.plan import ReplayPlan
    from jevcal.replay.result import Replayed
    from jevcal.replay.runner import Settings
    from jevcal.store.store import Store

_SENDING, _SAVING = "Sending", "Saving"


class Backend(StrEnum):
    typesafe = "typesafe"
    local = "local"


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return value


def _amount(value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise typer.BadParameter("give US dollars, such as 0.50.")
    return value


# `review judge` takes these too.
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Estimate calls and cost. Send and store nothing.")
]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="USD", callback=_amount, help="Stop before spending more than this."),
]
Concurrency = Annotated[
    int, typer.Option(min=1, max=100, help="Calls at once.", rich_help_panel=_SENDING)
]
Timeout = Annotated[
    float,
    typer.Option(callback=_positive, help="Seconds to wait for a reply.", rich_help_panel=_SENDING),
]
Redact = Annotated[
    bool,
    typer.Option(
        "--redact", help="Mask likely secrets in requests and in -o.", rich_help_panel=_SENDING
    ),
]


@options.reads_cases()
def command(
    given: Given,
    source: options.Source,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy",
            "-p",
            metavar="POLICY",
            help="A policy file or a preset. Default: the preset that the cases fit.",
        ),
    ] = None,
    backend: Annotated[
        Backend,
        typer.Option(help="A System One server, or a local model (not Jev) that needs no key."),
    ] = Backend.typesafe,
    model: Annotated[
        str | None, typer.Option(help="The model to ask. Default: the policy's.")
    ] = None,
    labelled_only: Annotated[
        bool, typer.Option("--labelled-only", help="Only the cases with a label, review or truth.")
    ] = False,
    sample: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Only N distinct commands, the same ones for any wording."
        ),
    ] = None,
    dry_run: DryRun = False,
    max_cost: MaxCost = None,
    repeat: Annotated[
        int,
        typer.Option(
            min=1, max=100, help="Answers per case, to measure noise.", rich_help_panel=_SENDING
        ),
    ] = 1,
    concurrency: Concurrency = 8,
    timeout: Timeout = 10,
    redact: Redact = False,
    without_context: Annotated[
        bool,
        typer.Option(
            "--without-context",
            help="Replay a porteiro log, though it has lost the user's prompts.",
            rich_help_panel=_SENDING,
        ),
    ] = False,
    name: Annotated[
        str | None,
        typer.Option(help="The dataset. Default: named after the file.", rich_help_panel=_SAVING),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(help="The run, which replaces one of that name.", rich_help_panel=_SAVING),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Also write the answered cases.", rich_help_panel=_SAVING
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Ask the model about each case, and store the run. No answer is paid for twice.

    The key comes from TYPESAFE_API_KEY, and another server from TYPESAFE_BASE_URL.

    Example: jevcal replay builtin:commands --policy command-gate --dry-run
    """
    from jevcal.cases.subset import subset_of, take_subset
    from jevcal.cases.table import write_cases
    from jevcal.present import replay as words
    from jevcal.replay.plan import plan_for
    from jevcal.replay.runner import Settings
    from jevcal.store.store import Store

    local = backend is Backend.local
    if local and (model not in (None, "local") or repeat > 1):
        raise InputError(
            "The local model is one model, and always answers alike. Leave out --model and "
            "--repeat, or use --backend typesafe."
        )
    cases = sources.open_source(given)
    gate = sources.policy_for(policy, cases)
    sources.protect(out, given, cases, gate)
    if out is not None and out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".jevl"):
        raise InputError("-o writes JSON Lines: name a .jsonl file. `jevcal export` has the rest.")
    if labelled_only or sample:
        cases = take_subset(cases, labelled_only=labelled_only, sample=sample)
    plan = plan_for(cases, gate, redact=redact, without_context=without_context)
    output.warn([*cases.warnings, *gate.warnings, *plan.warnings])
    if not local and (notice := plan.secrets_notice()):
        output.note(notice, "yellow")
    settings = Settings(model, repeat, concurrency, timeout, max_cost)
    if dry_run:
        _dry_run(plan, None if local else settings, given.db, as_json)
        return

    dataset = sources.dataset_name(source, name)
    saved = None
    with Store.open(given.db, write=True) as store:
        partial = subset_of(cases) is not None
        store.check_run(dataset, run, files=cases.files, named=name is not None, partial=partial)
        replayed = _answer(plan, store, None if local else settings)
        # A run with holes in it would become the dataset's latest, and pass for a whole one.
        if not replayed.stopped and (replayed.answered or not plan.state_of):
            answered, details = replayed.cases(), replayed.stored_details()
            saved = store.save_run(dataset, run, answered, details=details, files=cases.files)
    if saved and out is not None:
        write_cases(replayed.cases(mask=True) if redact else answered, out)

    output.warn(replayed.warnings)
    if as_json:
        names = {"run": saved and saved.name, "source": saved and saved.source}
        output.print_json(names | replayed.to_dict())
    else:
        output.show(words.replayed_blocks(replayed, saved, out, policy or gate.name, given.db))
    if problem := words.replay_problem(replayed, stored=saved is not None):
        raise EvidenceError(problem)


def _answer(plan: "ReplayPlan", store: "Store", settings: "Settings | None") -> "Replayed":
    if settings is None:
        from jevcal.replay.local import replay_locally

        with output.progress("Fitting the local model") as advance:
            return replay_locally(plan, advance)

    from jevcal.replay.runner import collect, job_for

    return collect(plan, make_calls(job_for(plan, settings), store), settings.repeat)


def make_calls(job: "Job", store: "Store") -> "Calls":
    """Ask for every answer that the store's cache lacks."""
    from jevcal.replay.calls import Calls

    try:
        with output.progress("Asking the model") as advance:
            calls = Calls(job, store, advance, output.note)
            calls.make()
    except KeyboardInterrupt:
        output.note("Interrupted. The answers so far are cached: run this again for the rest.")
        raise
    return calls


def estimate_calls(job: "Job", db: Path) -> "CostEstimate":
    from jevcal.replay.calls import estimate
    from jevcal.store.store import Store

    with Store.open(db) if db.exists() else nullcontext() as store:
        return estimate(job, store)


def _dry_run(plan: "ReplayPlan", settings: "Settings | None", db: Path, as_json: bool) -> None:
    from jevcal.models import LOCAL_MODEL
    from jevcal.present import replay as words
    from jevcal.replay.calls import CostEstimate
    from jevcal.replay.runner import job_for

    if settings is None:
        likely = CostEstimate(None, LOCAL_MODEL, 0, 0, 0, 0.0, [])
    else:
        likely = estimate_calls(job_for(plan, settings), db)
    output.warn(likely.warnings)
    if not as_json:
        output.show(words.estimate_blocks(likely, words.case_counts(plan), words.NO_PRICE))
        return
    from jevcal.replay.result import Replayed

    # The usual keys say what was done, which is nothing.
    nothing = Replayed(plan, {}, {}, cached=likely.cached, warnings=likely.warnings).to_dict()
    output.print_json({"run": None, "source": None, **nothing, "estimate": likely.to_dict()})
