"""`jevcal.replay`, and its result."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast, get_args

from jevcal.api import GivenCases, GivenPolicy, opened_gate, store_path
from jevcal.cases.subset import subset_of, take_subset
from jevcal.cases.table import Cases
from jevcal.errors import EvidenceError, InputError
from jevcal.files import PathName, as_path, refuse_overwrite
from jevcal.models import LOCAL_MODEL, parse_price
from jevcal.policy.model import Policy
from jevcal.policy.schema import Backend
from jevcal.present import document, html
from jevcal.present import replay as words
from jevcal.replay.calls import Calls, CostEstimate, Job, estimate
from jevcal.replay.overwriting import refuse_to_lose_answers
from jevcal.replay.plan import OnProgress, ReplayPlan, plan_for
from jevcal.replay.result import Replayed
from jevcal.replay.runner import Settings, collect, job_for
from jevcal.store.names import dataset_name
from jevcal.store.runs import StoredRun
from jevcal.store.store import Store
from jevcal.text import quoted, suggestion


@contextmanager
def _no_bar(description: str) -> Iterator[OnProgress]:
    yield lambda done, total: None


@dataclass(frozen=True)
class Display:
    """Where long work shows its progress, and the warnings that are due before it spends."""

    progress: Callable[[str], AbstractContextManager[OnProgress]] = _no_bar
    warn: Callable[[Iterable[str]], None] = lambda warnings: None


@dataclass(frozen=True, repr=False)
class ReplayResult:
    replayed: Replayed
    db: Path
    saved: StoredRun | None = None
    out: Path | None = None
    estimate: CostEstimate | None = None  # Of a dry run.

    @property
    def source(self) -> str | None:
        """DATASET@RUN, if a run was stored."""
        return self.saved.source if self.saved else None

    @property
    def cases(self) -> Cases:
        """The stored run. Raises `EvidenceError` if there is none."""
        if self.saved is None:
            raise EvidenceError(self.problem or "A dry run answers no case.")
        with Store.open(self.db) as store:
            return store.load(self.saved.dataset, self.saved.name)

    @property
    def problem(self) -> str | None:
        """Why the run stopped early, or has too many errors to go by."""
        if self.estimate:
            return None
        return words.replay_problem(self.replayed, stored=self.saved is not None)

    @property
    def warnings(self) -> tuple[str, ...]:
        plan = self.replayed.plan
        return (*_early_warnings(plan), *self.replayed.warnings)

    def blocks(self) -> list[document.Block]:
        if self.estimate:
            return words.estimate_blocks(self.estimate, words.case_counts(self.replayed.plan))
        return words.replayed_blocks(self.replayed, self.saved, self.out)

    def to_dict(self) -> dict[str, Any]:
        """The same as `jevcal replay --json`."""
        names = {"run": self.saved and self.saved.name, "source": self.source}
        likely = {"estimate": self.estimate.to_dict()} if self.estimate else {}
        return names | self.replayed.to_dict() | likely

    def __repr__(self) -> str:
        verdict = next(each for each in self.blocks() if isinstance(each, document.Verdict))
        return "\n".join(filter(None, [*verdict.lines, self.problem]))

    def _repr_html_(self) -> str:
        return html.for_notebook(self.blocks(), filter(None, [self.problem, *self.warnings]))


def replay(
    cases: GivenCases,
    policy: GivenPolicy | None = None,
    *,
    backend: str | None = None,
    model: str | None = None,
    labelled_only: bool = False,
    sample: int | None = None,
    dry_run: bool = False,
    max_cost: float | None = None,
    price: str | tuple[float, float] | None = None,
    repeat: int = 1,
    concurrency: int = 8,
    timeout: float | None = None,
    redact: bool | None = None,
    without_context: bool = False,
    name: str | None = None,
    run: str | None = None,
    output: PathName | None = None,
    force: bool = False,
    db: PathName | None = None,
    display: Display | None = None,
) -> ReplayResult:
    """Ask a model the policy's questions about each case, and store the answers as a run.

    The arguments are the flags of `jevcal replay`. `backend`, `model` and `redact` default to the
    policy's. No answer is paid for twice, so after an interruption call it again.
    """
    display, path = display or Display(), store_path(db)
    settings = checked_settings(repeat, concurrency, timeout, max_cost, price)
    whole, gate = opened_gate(cases, policy, db=path)
    local = backend == LOCAL_MODEL
    if local and (model not in (None, LOCAL_MODEL) or repeat > 1):
        raise InputError(
            "The local model is one model, and always answers alike. Leave out --model and "
            "--repeat, or name another --backend."
        )
    gate = replace(gate, backend="typesafe") if local else _with_model(gate, backend, model)
    gate = gate if redact is None else replace(gate, redact=bool(redact))
    chosen = whole
    if labelled_only or sample is not None:
        size = None if sample is None else _count("sample", sample, math.inf)
        chosen = take_subset(whole, labelled_only=labelled_only, sample=size)
    out = None if output is None else _checked_output(output, [*whole.files, *gate.files], path)
    if out and not force and not dry_run:
        refuse_to_lose_answers(out, chosen)

    with display.progress("Preparing requests") as advance:
        plan = plan_for(chosen, gate, without_context=without_context, on_progress=advance)
    display.warn(_early_warnings(plan))
    job = None if local else job_for(plan, settings)
    if dry_run:
        likely = (
            estimate_calls(job, path) if job else CostEstimate(None, LOCAL_MODEL, 0, 0, 0, 0, [])
        )
        # The usual figures say what was done, which is nothing.
        nothing = Replayed(plan, {}, {}, cached=likely.cached, warnings=likely.warnings)
        return ReplayResult(nothing, path, estimate=likely)

    with Store.open(path, write=True) as store:
        dataset = _dataset_of(whole, store) if name is None else name
        partial = subset_of(chosen) is not None
        store.check_run(dataset, run, files=chosen.files, named=name is not None, partial=partial)
        if job is None:
            replayed = _answer_locally(plan, display)
        else:
            replayed = collect(plan, make_calls(job, store, display), settings)
        # A run with holes in it would become the dataset's latest, and pass for a whole one.
        if replayed.stopped or (plan.call_of and not replayed.answered):
            return ReplayResult(replayed, path)
        with display.progress("Storing the run"):
            answered, details = replayed.cases(), replayed.stored_details()
            saved = store.save_run(dataset, run, answered, details=details, files=chosen.files)
    if out:
        from jevcal.export.cases import export_cases

        if replayed.errors and not force:
            try:
                refuse_to_lose_answers(out, chosen, [plan.ids[row] for row in replayed.errors])
            except InputError as loss:
                raise EvidenceError(f"The run is stored as {saved.source}, but {loss}") from None
        with display.progress("Writing the cases"):
            replayed.warnings.extend(export_cases(answered, out, gate, form="jsonl"))
    return ReplayResult(replayed, path, saved, out)


def checked_settings(
    repeat: int, concurrency: int, timeout: float | None, max_cost: float | None, price: object
) -> Settings:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise InputError(f"--timeout takes seconds above 0, not {quoted(timeout)}.")
    if max_cost is not None and not (
        isinstance(max_cost, int | float) and 0 <= max_cost < math.inf
    ):
        raise InputError(f"--max-cost takes US dollars, such as 0.50, not {quoted(max_cost)}.")
    counts = _count("repeat", repeat, 100), _count("concurrency", concurrency, 100)
    return Settings(*counts, timeout, max_cost, None if price is None else parse_price(price))


def make_calls(job: Job, store: Store, display: Display) -> Calls:
    """Ask for every answer that the store's cache lacks."""
    try:
        with display.progress("Asking the model") as advance:
            calls = Calls(job, store, advance, lambda notice: display.warn([notice]))
            calls.make()
    except KeyboardInterrupt:
        display.warn(["Interrupted. The answers so far are cached: run this again for the rest."])
        raise
    return calls


def estimate_calls(job: Job, db: Path) -> CostEstimate:
    with Store.open(db) if db.exists() else nullcontext() as store:
        return estimate(job, store)


def _count(flag: str, given: object, most: float) -> int:
    if type(given) is not int or not 1 <= given <= most:
        limit = "upward" if most == math.inf else f"to {most}"
        raise InputError(f"--{flag} takes a whole number from 1 {limit}, not {quoted(given)}.")
    return given


def _with_model(policy: Policy, backend: str | None, model: str | None) -> Policy:
    if backend not in (None, *get_args(Backend)):
        hint = suggestion(str(backend), [*get_args(Backend), LOCAL_MODEL])
        raise InputError(f"Unknown back end {quoted(backend)}. {hint}")
    chosen = cast(Backend, backend or policy.backend)
    if chosen == policy.backend and (chosen == "typesafe" or model in (None, policy.model)):
        return replace(policy, model=model or policy.model)
    if not model and chosen != "typesafe":
        raise InputError(f"Name a model of the back end {chosen} with --model.")
    # The policy's prices are another model's.
    unpriced = dict.fromkeys(["usd_per_million_tokens", "usd_per_million_output_tokens"])
    costs = policy.costs.model_copy(update=unpriced)
    return replace(policy, backend=chosen, model=model, costs=costs)


def _checked_output(output: PathName, inputs: list[Path], db: Path) -> Path:
    out = as_path(output)
    refuse_overwrite(out, inputs)
    if out.resolve() == db.resolve():
        raise InputError(f"{out} is the store. Write to another file.")
    if out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".jevl"):
        raise InputError("-o writes JSON Lines: name a .jsonl file. `jevcal export` has the rest.")
    return out


def _early_warnings(plan: ReplayPlan) -> list[str]:
    unmasked = words.unmasked(plan.secrets, plan.policy)
    return [*plan.cases.warnings, *plan.policy.warnings, *plan.warnings, *unmasked]


def _dataset_of(cases: Cases, store: Store) -> str:
    """They are called `log.jsonl`, `a.jsonl and 2 more`, `log@run` or `builtin:… (log@run)`."""
    first = re.sub(r" and [\d,]+ more$|^builtin:\S+ \((.+)\)$", r"\1", cases.name)
    if not cases.stored:
        return dataset_name([first], None) if cases.files else "cases"
    for run in store.runs():
        if first in (run.dataset, run.source):
            return run.dataset
    raise InputError(f"A run belongs to one dataset. Name one for {cases.name} with --name.")


def _answer_locally(plan: ReplayPlan, display: Display) -> Replayed:
    from jevcal.replay.local import replay_locally  # scikit-learn takes a second to import.

    with display.progress("Fitting the local model") as advance:
        return replay_locally(plan, advance)
