"""Replay through a server."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from jevcal.errors import InputError
from jevcal.models import Price, is_alias, is_jev, price_of, same_model
from jevcal.policy.answers import problem_with
from jevcal.policy.schema import Backend
from jevcal.replay.budget import Budget
from jevcal.replay.cache import Call
from jevcal.replay.calls import Calls, Job
from jevcal.replay.client import Reply, default_model
from jevcal.replay.plan import ReplayPlan
from jevcal.replay.result import Outcome, Replayed
from jevcal.text import counted, listed, quoted


@dataclass(frozen=True)
class Settings:
    repeat: int = 1
    concurrency: int = 8
    timeout: float | None = None
    max_cost: float | None = None
    price: Price | None = None  # Default: the policy's, else Jev's.

    def timeout_for(self, backend: Backend) -> float:
        """A language model may think for minutes."""
        return self.timeout or (10 if backend == "typesafe" else 120)


def job_for(plan: ReplayPlan, settings: Settings) -> Job:
    policy, model = plan.policy, plan.policy.model or default_model()
    writes = policy.backend != "typesafe"

    def price(model: str) -> Price | None:
        return settings.price or price_of(model, policy, writes=writes)

    if settings.max_cost is not None and price(model) is None:
        raise InputError(
            f"--max-cost needs a price, and that of {quoted(model)} is unknown. Give it with "
            "--price."
        )
    distinct = dict.fromkeys(plan.call_of.values())
    return Job(
        backend=policy.backend,
        model=model,
        wanted=[_repeated(call, n) for n in range(settings.repeat) for call in distinct],
        answers=len(plan.call_of) * settings.repeat,
        budget=Budget(price, model, settings.max_cost, writes=writes),
        concurrency=settings.concurrency,
        timeout=settings.timeout_for(policy.backend),
        problem=partial(_problem, plan),
    )


def _repeated(call: Call, number: int) -> Call:
    return Call.of(call.state, call.questions, number) if number else call


def _problem(plan: ReplayPlan, call: Call, reply: Reply) -> str | None:
    for name, question in plan.policy.questions.items():
        offered = json.loads(call.questions)[name]["criteria"] if question.options_from else ()
        if problem := problem_with(question, reply.answers.get(name), offered):
            return f"the answer to {name} {problem}"
    return None


def collect(plan: ReplayPlan, calls: Calls, settings: Settings) -> Replayed:
    """Give each case the replies to its calls."""
    job, repeat = calls.job, settings.repeat
    outcomes, answers, incomplete = {}, 0, 0
    for row, call in plan.call_of.items():
        good = [each for n in range(repeat) if calls.answered(each := _repeated(call, n))]
        answers += len(good)
        if good:
            outcomes[row] = outcome = _outcome(plan, calls, good)
            incomplete += len(outcome.repeats or ()) < repeat - 1
        elif call in calls.errors:
            outcomes[row] = Outcome(calls.replies.get(call), calls.errors[call])
    replayed = Replayed(
        plan,
        outcomes,
        {"backend": job.backend, "server": job.server, "model": job.model, "repeat": repeat},
        called=len(calls.attempts),
        cached=answers - calls.fresh,
        input_tokens=job.budget.input_tokens,
        cost_usd=job.budget.cost_usd,
        stopped=calls.stopped,
        # Jev's cost follows from its name and its tokens, wherever the cases go.
        price=settings.price if job.backend == "typesafe" else job.budget.price,
    )
    replayed.warnings.extend(_model_warnings(job.model, list(replayed.models)))
    if incomplete and not calls.stopped:
        replayed.warnings.append(
            f"Repeats are missing for {counted(incomplete, 'case')}. Run this again to get them."
        )
    return replayed


def _outcome(plan: ReplayPlan, calls: Calls, good: list[Call]) -> Outcome:
    first, *others = (calls.replies[call] for call in good)
    # An answer from another version is a change, and must not pass for noise.
    repeats = [
        dict(zip(plan.questions, json.loads(other.text)["answers"], strict=True))
        for other in others
        if other.model == first.model
    ]
    return Outcome(first, None, repeats or None)


def _model_warnings(requested: str, served: list[str]) -> Iterator[str]:
    if len(served) > 1:
        yield (
            f"Several models answered as {quoted(requested)}: {listed(served)}. Results will keep "
            "them apart. Replay with --model to get one model's answers."
        )
    elif served and is_alias(served[0]):
        yield (
            f"The server does not say which version {quoted(served[0])} is, so cached answers "
            "may come from an earlier one. Name a version with --model."
        )
    elif served and not (is_alias(requested) or _is_version_of(served[0], requested)):
        yield f"{quoted(served[0])} answered, though {quoted(requested)} was asked for."


def _is_version_of(served: str, requested: str) -> bool:
    """Other makers answer a plain name with its date. Jev's versions are names of their own."""
    return served == requested or (same_model(served, requested) and not is_jev(served))
