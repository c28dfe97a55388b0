"""Making many calls at once, and losing none that was paid for."""

import asyncio
import json
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from jevcal.errors import JevcalError
from jevcal.policy.schema import Backend
from jevcal.replay.backends import AsyncAsker, connect_async
from jevcal.replay.budget import Budget
from jevcal.replay.cache import Cache, Call, Kept
from jevcal.replay.client import SERVICES, TOO_LONG, CallError, CallFault, Reply, server_name
from jevcal.store.store import Store
from jevcal.text import dollars, printable

FIRST_PAUSE = 0.5  # Seconds. Each further round of failures doubles it.
ROUNDS = 6
ROUNDS_WHEN_RATE_LIMITED = 9  # Enough to outlast a limit per minute.
LONGEST_PAUSE = 30.0
SILENCE = 25.0  # Seconds of calls that time out, after which more rounds are not worth the wait.
PATIENCE = 150.0  # The longest that a server may keep us waiting without one reply.


class Pacing:
    """Times are seconds on any one clock.

    Calls that were in flight together and failed together count as one round, so the wait for a
    dead service does not depend on the concurrency.
    """

    def __init__(self) -> None:
        self.resume_at = 0.0
        self._rounds = 0
        self._round_ended = 0.0
        self._failing_since = 0.0

    def replied(self) -> None:
        self._rounds = 0

    def failed(self, error: CallError, started: float, now: float) -> bool:
        """Push back `resume_at`, and say whether the service is worth another try."""
        if not self._rounds:
            self._failing_since = started
        if not self._rounds or started >= self._round_ended:
            self._rounds += 1
            self._round_ended = now
        overloaded = error.status in (429, 529)
        if error.wait is not None:
            pause = error.wait
        elif self._rounds == 1:
            # A lone server error is no reason to hold up the other workers.
            pause = FIRST_PAUSE if overloaded else 0.0
        else:
            pause = min(FIRST_PAUSE * 2 ** (self._rounds - 2), LONGEST_PAUSE)
        waited = now - self._failing_since
        if (
            self._rounds >= (ROUNDS_WHEN_RATE_LIMITED if error.status == 429 else ROUNDS)
            or (error.status is None and self._rounds >= 3 and waited >= SILENCE)
            or (self._rounds > 1 and waited + pause > PATIENCE)
            or pause > PATIENCE
        ):
            return False
        self.resume_at = max(self.resume_at, now + pause)
        return True


# So many refusals in the same words, and no answer: the fault is not in the cases.
MOST_LIKE_REFUSALS = 50
_PAUSE_WORTH_A_NOTE = 5.0


@dataclass(frozen=True)
class Job:
    """What to ask, of whom, and within what limits."""

    backend: Backend
    model: str
    wanted: list[Call]
    answers: int  # How many the cases need. Cases that are alike share a call.
    budget: Budget
    concurrency: int
    timeout: float
    problem: Callable[[Call, Reply], str | None]  # Why a reply is invalid, if it is.

    @property
    def server(self) -> str:
        return server_name(service=SERVICES[self.backend])

    def cache_in(self, store: Store | None) -> Cache:
        # One server may offer a model through several back ends, which answer differently.
        own = self.backend == "typesafe"
        return Cache(store, self.server if own else f"{self.server} ({self.backend})")


@dataclass(frozen=True)
class CostEstimate:
    server: str | None  # The local model has none.
    model: str
    calls: int
    cached: int
    input_tokens: int
    cost_usd: float | None
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "warnings"}


def estimate(job: Job, store: Store | None) -> CostEstimate:
    """What `Calls` would send. This needs no key and makes no call."""
    cache, due, warnings = job.cache_in(store), job.wanted, []
    if cache.is_pinned(job.model):
        held = cache.get(job.model, due)
        due = [call for call in due if call not in held]
    else:
        for earlier in cache.models:
            if held := cache.get(earlier, due):
                warnings.append(
                    f"The estimate counts every call. If the server answers {printable(job.model)} "
                    f"with {printable(earlier)}, the cache holds {len(held):,} of them."
                )
    tokens, cost = job.budget.likely(due)
    if cost is not None and job.budget.max_cost is not None and cost > job.budget.max_cost:
        warnings.append("--max-cost is below the estimate, and would stop the calls early.")
    return CostEstimate(
        job.server, job.model, len(due), job.answers - len(due), tokens, cost, warnings
    )


class Calls:
    """The calls of one job. Each ends with a reply, an error, or both if the reply is invalid.

    One call goes at a time until the first valid reply. That proves the key, shows which model an
    alias serves today, and so which cached replies still count.
    """

    def __init__(
        self,
        job: Job,
        store: Store,
        on_progress: Callable[[float, float], None],
        on_notice: Callable[[str], None],
    ) -> None:
        self.replies: dict[Call, Kept] = {}
        self.errors: dict[Call, str] = {}
        self.attempts: Counter[Call] = Counter()
        self.stopped: str | None = None  # Why some calls were never made.
        self.job = job
        self._wanted, self._model, self._budget = job.wanted, job.model, job.budget
        self._cache = job.cache_in(store)
        self._on_progress, self._on_notice = on_progress, on_notice
        self._pacing = Pacing()
        self._fatal: JevcalError | None = None
        self._landed = asyncio.Event()
        self._in_flight = 0
        self._proven = False
        self._refusals: Counter[str] = Counter()
        self._queue = deque(self._first_order())

    def make(self) -> None:
        if self._queue:
            _run_apart(self._work_through())
        if self._fatal is not None:
            raise self._fatal

    def answered(self, call: Call) -> bool:
        return call in self.replies and call not in self.errors

    @property
    def fresh(self) -> int:
        """Valid replies that were not in the cache."""
        return sum(map(self.answered, self.attempts))

    @property
    def _has_answers(self) -> bool:
        return any(map(self.answered, self.replies))

    @property
    def _only_retries_remain(self) -> bool:
        return self._has_answers and all(call in self.errors for call in self._queue)

    def _first_order(self) -> list[Call]:
        if self._cache.is_pinned(self._model):
            self.replies = self._cache.get(self._model, self._wanted)
            return [call for call in self._wanted if call not in self.replies]
        held = {c for model in self._cache.models for c in self._cache.get(model, self._wanted)}
        new = [call for call in self._wanted if call not in held]
        old = [call for call in self._wanted if call in held]
        # Learn the served model from a call that is due anyway. But those may be the very ones
        # that always fail, so one that has worked before comes soon after.
        return new[:3] + old[:1] + new[3:] + old[1:]

    async def _work_through(self) -> None:
        # This needs the key and the SDK, so it waits until a call is due.
        client = connect_async(
            self.job.backend, timeout=self.job.timeout, most_output=self._budget.output_limit
        )
        async with aclosing(client):
            await self._work(client, until_proven=True)
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(self.job.concurrency, len(self._queue))):
                    workers.create_task(self._work(client))

    async def _work(self, client: AsyncAsker, *, until_proven: bool = False) -> None:
        while self._queue and not (self.stopped or self._fatal or (until_proven and self._proven)):
            if (pause := self._pacing.resume_at - time.monotonic()) > 0:
                await asyncio.sleep(min(pause, 0.25))
            elif self._budget.reserve(self._queue[0]):
                await self._ask(client, self._queue.popleft())
                self._on_progress(len(self._wanted) - len(self._queue), len(self._wanted))
            elif self._in_flight:  # They will cost less than was set aside for them.
                self._landed.clear()
                await self._landed.wait()
            else:
                limit = dollars(self._budget.max_cost)
                self.stopped = f"one more call could cost more than --max-cost {limit} allows"

    async def _ask(self, client: AsyncAsker, call: Call) -> None:
        self.attempts[call] += 1
        self._in_flight += 1
        questions, started = json.loads(call.questions), time.monotonic()
        try:
            reply = await client.ask(json.loads(call.state), questions, self._model)
        except CallError as error:
            self._budget.release(call, maybe_billed=error.maybe_billed)
            self._failed(call, error, started)
            return
        finally:
            self._in_flight -= 1
            self._landed.set()
        self._budget.charge(call, reply)
        self._pacing.replied()
        try:
            # Before the next call, so that a kill loses one call per worker at most.
            self._take_in(call, reply, Kept.of(reply, questions))
        except JevcalError as error:
            self._fatal = error
        if not (self._proven or self._fatal or call in self.errors):
            self._proven = True
            self._reuse(reply.model)

    def _reuse(self, served: str) -> None:
        # If the call just made was cached, its first answer stands, so that runs do not wander.
        cached = self._cache.get(served, self._wanted)
        self.replies |= cached
        self.errors = {call: error for call, error in self.errors.items() if call not in cached}
        self._queue = deque(call for call in self._queue if call not in cached)

    def _take_in(self, call: Call, reply: Reply, kept: Kept) -> None:
        """Cache a reply that has a valid answer to every question."""
        self.replies[call] = kept
        self.errors.pop(call, None)
        if problem := reply.problem or self.job.problem(call, reply):
            self._refused(call, problem, may_be_the_cases_fault=TOO_LONG in problem)
        else:
            self._cache.put(call, kept)

    def _failed(self, call: Call, error: CallError, started: float) -> None:
        if error.fault in (CallFault.KEY, CallFault.SETUP):
            self._fatal = error
            return
        if error.fault is CallFault.CASE:
            self._pacing.replied()
            about_content = error.status in (403, 413) or TOO_LONG in str(error)
            self._refused(call, str(error), may_be_the_cases_fault=about_content)
            return
        self.errors[call] = str(error)
        now, resume_at = time.monotonic(), self._pacing.resume_at
        if self._pacing.failed(error, started, now):
            # At the back, so that a case that always fails is not taken for a dead service.
            if error.fault is CallFault.BUSY or self.attempts[call] < ROUNDS:
                self._queue.append(call)
            if self._pacing.resume_at - max(now, resume_at) >= _PAUSE_WORTH_A_NOTE:
                self._on_notice(f"{error}. Waiting {self._pacing.resume_at - now:.0f} s.")
        elif error.fault is CallFault.DOWN and self._only_retries_remain:
            self._queue.clear()  # All else is answered: these few are errors of their own.
        elif error.wait:
            self.stopped = f"the service asks for a wait of {error.wait:,.0f} s ({error})"
        else:
            self.stopped = f"the service is not answering ({error})"

    def _refused(self, call: Call, reason: str, *, may_be_the_cases_fault: bool) -> None:
        self.errors[call] = reason
        if not (self._has_answers or may_be_the_cases_fault):
            self._refusals[reason] += 1
            if self._refusals[reason] >= MOST_LIKE_REFUSALS:
                self.stopped = f"the first {MOST_LIKE_REFUSALS} calls all failed alike ({reason})"


def _run_apart(work: Coroutine[Any, Any, None]) -> None:
    """As `asyncio.run`, but on a thread of its own: a notebook's thread already runs a loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(run).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
    task.result()
