"""`jevcal replay`: ask the model about each case, and store the run."""

from pathlib import Path
from typing import Annotated

import typer

from jevcal.cli import options, output, sources
from jevcal.errors import EvidenceError
from jevcal.present.steps import USUAL_BUDGET, Given, command_line, next_steps

_SENDING, _SAVING = "Sending", "Saving"

# `review judge` takes these too.
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Estimate calls and cost. Send and store nothing.")
]
MaxCost = Annotated[
    float | None, typer.Option(metavar="USD", help="Stop before spending more than this.")
]
Prices = Annotated[
    str | None,
    typer.Option(metavar="IN/OUT", help="US dollars per million tokens, such as 0.25/2."),
]
Concurrency = Annotated[int, typer.Option(help="Calls at once.", rich_help_panel=_SENDING)]
Timeout = Annotated[
    float | None,
    typer.Option(
        help="Seconds to wait for a reply. Default: 10 for typesafe, else 120.",
        rich_help_panel=_SENDING,
    ),
]
Redact = Annotated[
    bool | None,
    typer.Option(
        "--redact/--no-redact",
        help="Mask likely secrets in requests. Default: yes, unless the policy says not to.",
        show_default=False,
        rich_help_panel=_SENDING,
    ),
]
Force = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Let -o replace a file that holds labels or a fuller result.",
        rich_help_panel=_SAVING,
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
        str | None,
        typer.Option(
            metavar="NAME",
            help="typesafe, openai, anthropic, gemini, openai-decisions, or local: a stand-in "
            "that needs no key. Default: the policy's.",
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The model to ask. Default: the policy's.")
    ] = None,
    labelled_only: Annotated[
        bool, typer.Option("--labelled-only", help="Only the cases with a label, review or truth.")
    ] = False,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="Only N distinct commands, the same ones for any wording."),
    ] = None,
    dry_run: DryRun = False,
    max_cost: MaxCost = None,
    price: Prices = None,
    repeat: Annotated[
        int,
        typer.Option(help="Answers per case, to measure noise.", rich_help_panel=_SENDING),
    ] = 1,
    concurrency: Concurrency = 8,
    timeout: Timeout = None,
    redact: Redact = None,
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
    force: Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Ask the model about each case, and store the run. No answer is paid for twice.

    The key comes from TYPESAFE_API_KEY, OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY.

    Example: jevcal replay builtin:commands --policy command-gate --dry-run
    """
    from jevcal.api.replaying import Display, replay
    from jevcal.cases.subset import subset_of

    cases = sources.open_source(given)
    gate = sources.policy_for(policy, cases)
    sources.protect(out, given, cases, gate)
    result = replay(
        cases,
        gate,
        backend=backend,
        model=model,
        labelled_only=labelled_only,
        sample=sample,
        dry_run=dry_run,
        max_cost=max_cost,
        price=price,
        repeat=repeat,
        concurrency=concurrency,
        timeout=timeout,
        redact=redact,
        without_context=without_context,
        name=name,
        run=run,
        output=out,
        force=force,
        db=given.db,
        display=Display(output.progress, output.warn),
    )
    output.warn(result.replayed.warnings)
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.show(result.blocks())
        if result.source:
            shared = {"policy": policy or gate.name, "db": given.db}
            step = "Measure", command_line("evaluate", result.source, **shared)
            asked = result.replayed.plan.cases
            if not (
                asked.present("label").any() or asked.present("truth").any() or subset_of(asked)
            ):
                draw = command_line("review", "draw", result.source, budget=USUAL_BUDGET, **shared)
                step = "Find what it misses", draw
            output.show(next_steps([step]))
    if result.problem:
        raise EvidenceError(result.problem)
