"""Model calls that end by a deadline, whatever the network does."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from jevcal.errors import JevcalError
from jevcal.policy.model import Policy
from jevcal.replay.backends import connect
from jevcal.text import printable

if TYPE_CHECKING:
    from jevcal.replay.backends import Blocking
    from jevcal.replay.client import Client

T = TypeVar("T")
RETRIES = 2


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread. An executor would hold up the exit for a stuck call."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="jevcal-gate", daemon=True).start()
    return future


def cause_of(error: BaseException) -> str:
    known = isinstance(error, JevcalError)
    return printable(str(error) if known else f"{type(error).__name__}: {error}", 400)


class DeadlineCaller:
    """Asks one policy's model. Its connections serve all of a gate's threads and event loops."""

    def __init__(
        self, policy: Policy, deadline: float, api_key: str | None, base_url: str | None
    ) -> None:
        self._model, self._deadline = policy.model, deadline
        self._connect = partial(connect, policy.backend, api_key=api_key, base_url=base_url)
        self._client: Client | Blocking | None = None
        self._lock = threading.Lock()

    def client(self) -> "Client | Blocking":
        """Made on first use, so that a hook call that a leading rule decides loads no SDK."""
        with self._lock:
            if self._client is None:
                self._client = self._connect(timeout=self._deadline, retries=RETRIES)
            return self._client

    def ask(self, requests: Sequence[tuple[Any, Any]]) -> list[dict[str, Any]]:
        """For each (state, questions), the reply's fields or an `error`. All share a deadline."""
        try:
            call = partial(self.client().ask, model=self._model)
            end = time.monotonic() + self._deadline
            calls = [in_background(partial(call, *request)) for request in requests]
        except Exception as error:
            return [{"error": cause_of(error)} for _ in requests]
        return [self._outcome(each, end) for each in calls]

    def close(self) -> None:
        with self._lock:
            if self._client is not None:
                self._client.close()
                self._client = None

    def _outcome(self, call: Future[Any], end: float) -> dict[str, Any]:
        # The SDK's timeout is per operation: retries, or a reply that trickles in, outlast it.
        try:
            reply = call.result(max(end - time.monotonic(), 0))
        except TimeoutError:
            return {"error": f"no reply within the deadline of {self._deadline:g} s"}
        except Exception as error:
            return {"error": cause_of(error)}
        return {
            "model": reply.model,
            "answers": reply.answers,
            "usage": reply.usage,
            "latency_ms": reply.latency_ms,
        }
