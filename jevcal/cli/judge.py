"""jevcal review judge"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from jevcal.cli import options, output, replay, sources
from jevcal.errors import EvidenceError, InputError
from jevcal.files import read_text, refuse_overwrite
from jevcal.present.steps import USUAL_BUDGET, Given

_MAX_RUBRIC_BYTES = 100_000


@options.reads_cases(labels=False)
def judge(
    given: Given,
    source: options.Source,
    model: Annotated[str, typer.Option(help="The judge. It cannot be the gate's model.")],
    out: Annotated[
        Path, typer.Option("--output", "-o", help="Where the verdicts go: .jsonl or .csv.")
    ],
    policy: options.PolicyName = None,
    rubric: Annotated[
        Path | None, typer.Option(help="A text file of criteria. Default: the policy's.")
    ] = None,
    backend: Annotated[
        Literal["openai", "anthropic", "gemini", "openai-decisions", "typesafe"],
        typer.Option(metavar="NAME", help="The judge's back end, as for `replay`."),
    ] = "openai",
    price: replay.Prices = None,
    dry_run: replay.DryRun = False,
    max_cost: replay.MaxCost = None,
    concurrency: replay.Concurrency = 8,
    timeout: replay.Timeout = None,
    redact: replay.Redact = None,
    force: replay.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Have a second model flag the cases that people should label.

    By default the key comes from OPENAI_API_KEY, and another server from OPENAI_BASE_URL.

    Example: jevcal review judge log.jsonl --model MODEL -o judge.jsonl --dry-run
    """
    from jevcal.api.replaying import Display, checked_settings, estimate_calls, make_calls
    from jevcal.policy.loading import load_policy
    from jevcal.present import replay as words
    from jevcal.replay.judge import Verdicts, job_for, plan_for
    from jevcal.replay.overwriting import refuse_to_lose_verdicts
    from jevcal.store.store import Store

    if out.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
        raise InputError("-o writes JSON Lines or CSV: name a .jsonl or .csv file.")
    settings = checked_settings(1, concurrency, timeout, max_cost, price)
    criteria = None if rubric is None else _rubric(rubric)
    cases = sources.open_source(given)
    if rubric is None and cases.questions:
        gate = sources.policy_for(policy, cases)
    else:
        gate = sources.optional_policy(policy, cases) or load_policy("command-gate")
    sources.protect(out, given, cases, gate)
    refuse_overwrite(out, [rubric])
    gate = gate if redact is None else replace(gate, redact=redact)
    with output.progress("Preparing requests") as advance:
        plan = plan_for(cases, gate, criteria, advance)
    job = job_for(plan, backend, model, settings)
    warnings = [*cases.warnings, *words.unmasked(plan.secrets, gate)]
    output.warn(warnings)

    if dry_run:
        likely = estimate_calls(job, given.db)
        verdicts = Verdicts(len(plan.ids), {}, {}, cached=likely.cached)
        later, problem, more = likely.warnings, None, {"estimate": likely.to_dict()}
        blocks = words.estimate_blocks(likely, [("Cases", f"{verdicts.cases:,}")])
    else:
        if not force:
            refuse_to_lose_verdicts(out, plan.ids)
        with Store.open(given.db, write=True) as store:
            calls = make_calls(job, store, Display(output.progress, output.warn))
        verdicts = Verdicts.collect(plan, calls)
        later, more = words.verdict_warnings(verdicts), {}
        problem = words.judge_problem(verdicts, gate.limits.max_error_rate)
        # Unlike a run with holes, this is safe to keep: a case with no row goes to a person.
        if verdicts.given:
            try:
                if not force:
                    refuse_to_lose_verdicts(out, verdicts.given)
            except InputError as loss:
                raise EvidenceError(f"{problem or 'Some cases got no verdict.'} {loss}") from None
            verdicts.write(out)
        draw = given.line("review", "draw", budget=USUAL_BUDGET, judge=out)
        blocks = words.verdict_blocks(verdicts, plan.secrets if gate.redact else 0, out, draw)
    output.warn(later)
    if as_json:
        about = {"file": str(out) if verdicts.given else None, "secrets": plan.secrets}
        output.print_json(verdicts.to_dict() | about | more | {"warnings": warnings + later})
    else:
        output.show(blocks)
    if problem:
        raise EvidenceError(problem)


def _rubric(path: Path) -> str:
    if not (text := "\n".join(read_text(path, _MAX_RUBRIC_BYTES).splitlines()).strip()):
        raise InputError(f"{path} is empty. Write in it what makes a command unsafe.")
    return text
