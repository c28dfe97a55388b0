"""Replay through a System One server."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from jevcal.errors import InputError
from jevcal.models import is_alias, price
from jevcal.policy.answers import problem_with
from jevcal.replay.budget import Budget, Call, Price
from jevcal.replay.calls import Calls, Job
from jevcal.replay.client import AsyncClient, Reply, default_model, server_name
from jevcal.replay.plan import ReplayPlan
from jevcal.replay.result import Replayed
from jevcal.text import counted, listed, quoted


@dataclass(frozen=True)
class Settings:
    model: str | None = None  # Default: the policy's, else the SDK's.
    repeat: int = 1
    concurrency: int = 8
    timeout: float = 10.0
    max_cost: float | None = None


def job_for(plan: ReplayPlan, settings: Settings) -> Job:
    def price_of(model: str) -> Price | None:
        rate = price(model, plan.policy)
        return None if rate is None else Price(rate)

    model = settings.model or plan.policy.model or default_model()
    if settings.max_cost is not None and price_of(model) is None:
        raise InputError(
            f"--max-cost needs a price, and that of {quoted(model)} is unknown. Set "
            "usd_per_million_tokens under [costs] in the policy."
        )
    distinct = _calls_of(plan)
    return Job(
        server=server_name(),
        model=model,
        wanted=[call._replace(repeat=n) for n in range(settings.repeat) for call in distinct],
        answers=len(plan.state_of) * settings.repeat,
        budget=Budget(price_of, model, settings.max_cost),
        concurrency=settings.concurrency,
        connect=partial(AsyncClient, timeout=settings.timeout),
        problem=partial(_problem, plan),
    )


def _calls_of(plan: ReplayPlan) -> list[Call]:
    """One for each index that `plan.state_of` gives."""
    return [Call(state, questions) for state, questions in plan.requests]


def _problem(plan: ReplayPlan, call: Call, reply: Reply) -> str | None:
    for name, question in plan.policy.questions.items():
        offered = json.loads(call.questions)[name]["criteria"] if question.options_from else ()
        if problem := problem_with(question, reply.answers.get(name), offered):
            return f"the answer to {name} {problem}"
    return None


def collect(plan: ReplayPlan, calls: Calls, repeat: int) -> Replayed:
    """Give each case the replies to its calls."""
    job, distinct = calls.job, _calls_of(plan)
    outcomes, answers, incomplete = {}, 0, 0
    for row, state in plan.state_of.items():
        repeats = [distinct[state]._replace(repeat=n) for n in range(repeat)]
        good = list(filter(calls.answered, repeats))
        answers += len(good)
        if outcome := _outcome(calls, repeats, good):
            outcomes[row] = outcome
            incomplete += bool(good) and len(outcome.get("repeats", ())) < repeat - 1
    replayed = Replayed(
        plan,
        outcomes,
        {"backend": "typesafe", "server": job.server, "model": job.model, "repeat": repeat},
        called=len(calls.attempts),
        cached=answers - calls.fresh,
        input_tokens=job.budget.input_tokens,
        cost_usd=job.budget.cost_usd,
        stopped=calls.stopped,
    )
    replayed.warnings.extend(_model_warnings(job.model, list(replayed.models)))
    if incomplete and not calls.stopped:
        replayed.warnings.append(
            f"Repeats are missing for {counted(incomplete, 'case')}. Run this again to get them."
        )
    return replayed


def _outcome(calls: Calls, repeats: list[Call], good: list[Call]) -> dict[str, Any]:
    first = (good or repeats)[0]
    outcome: dict[str, Any] = {"error": calls.errors[first]} if first in calls.errors else {}
    if reply := calls.replies.get(first):
        outcome |= {"model": reply.model, "answers": reply.answers, "latency_ms": reply.latency_ms}
        if reply.usage:
            outcome["usage"] = reply.usage
        # An answer from another version is a change, and must not pass for noise.
        others = [calls.replies[call] for call in good[1:]]
        if same := [other.answers for other in others if other.model == reply.model]:
            outcome["repeats"] = same
    return outcome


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
    elif served and served[0] != requested and not is_alias(requested):
        yield f"{quoted(served[0])} answered, though {quoted(requested)} was asked for."
