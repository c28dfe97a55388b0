"""jevcal review judge"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jevcal.cli import options, output, replay, sources
from jevcal.errors import EvidenceError, InputError
from jevcal.files import read_text, refuse_overwrite
from jevcal.present.steps import Given
from jevcal.text import counted

if TYPE_CHECKING:
    pass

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
    price: Annotated[
        str | None,
        typer.Option(metavar="IN/OUT", help="US dollars per million tokens, such as 0.25/2."),
    ] = None,
    dry_run: replay.DryRun = False,
    max_cost: replay.MaxCost = None,
    concurrency: replay.Concurrency = 8,
    timeout: replay.Timeout = 120,
    redact: replay.Redact = False,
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
        likely = replay.estimate_calls(job, given.db)
        verdicts = Verdicts(len(docket.call_of), {}, {}, cached=likely.cached)
        later, problem, more = likely.warnings, None, {"estimate": likely.to_dict()}
        blocks = words.estimate_blocks(
            likely, [("Cases", f"{verdicts.cases:,}")], words.NO_JUDGE_PRICE
        )
    else:
        with Store.open(given.db, write=True) as store:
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
