"""A language model answering System One's questions, through TypeSafe's adapter.

The adapter writes the prompt and reads the reply. Its providers make SDK clients that take no
timeout and follow redirects, so each maker's module gives its provider a client of our own.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import typesafe_sdk as sdk
from system_one_adapter import AsyncSystemOneAdapterClient
from system_one_adapter.providers import AsyncProvider

from jevcal.replay.client import TOO_LONG, CallError, CallFault, Endpoint, Questions, Reply

# A tokenizer gives each of these a token at least.
_PIECE = re.compile(r"[^\W_]+|[^\w\s]{2,}|[^\w\s](?=\s)")
# No server cuts a prompt to fewer tokens. A lower count may leave out a cached prefix.
_SMALLEST_CONTEXT = 2_000


class MakersClient(Endpoint, ABC):
    """`most_output` limits a reply's tokens, thinking included."""

    def __init__(
        self,
        api_key: str | None = None,
        base_url: str | None = None,
        *,
        timeout: float,
        retries: int = 0,
        most_output: int | None = None,
    ) -> None:
        super().__init__(api_key, base_url)
        self._timeout, self._retries, self._most_output = timeout, retries, most_output
        self._connect()

    @abstractmethod
    def _connect(self) -> None: ...


class AdapterClient(MakersClient):
    # In the adapter's structured mode, the questions stand only in the reply's schema.
    _model_reads_the_schema = True

    @abstractmethod
    def _provider(self, model: str) -> AsyncProvider: ...

    async def ask(self, state: Any, questions: Questions, model: str) -> Reply:
        adapter = AsyncSystemOneAdapterClient(
            structured_outputs=self._model_reads_the_schema,
            llm_answer_mode="probabilities",
            retry=self._retry_policy(self._retries, self._timeout),
        )
        # As with Jev, ids do not reach the model, so that a renaming keeps the cached answers.
        numbered = {f"question_{n}": each for n, each in enumerate(questions.values(), 1)}
        answers, problem, started = {}, None, time.perf_counter()
        try:
            response = await adapter.system_one(state, numbered, model=self._provider(model))
        except sdk.TypeSafeError as error:
            attempt = vars(error)["debug"]["llm_attempts"][-1]
            if attempt["llm_response"] is None:
                raise self._no_reply(error) from None
            unreadable = isinstance(error, sdk.TypeSafeAPIResponseValidationError)
            problem = "the reply is not the JSON that was asked for"
            problem = problem if unreadable else self._clean(str(error)).rstrip(".")
        except ValueError as error:
            raise CallError(CallFault.CASE, f"not sent: {self._clean(str(error))}") from None
        except (AttributeError, LookupError, TypeError):  # The SDKs take a body of any shape.
            raise misshapen() from None
        else:
            attempt = response.debug["llm_attempts"][-1]
            given = response.model_dump(mode="json")["answers"].values()
            answers = dict(zip(questions, given, strict=True))
        # The adapter reports the model that was asked for, and no tokens of thinking.
        body = attempt["llm_response"]
        usage = usage_in(body)
        sent = " ".join(message["content"] for message in attempt["messages"])
        if _SMALLEST_CONTEXT <= usage.get("input_tokens", 0) < len(_PIECE.findall(sent)):
            answers, problem = {}, f"the state is {TOO_LONG}, and the server cut it"
        return Reply.since(started, str(body.get("model") or model), answers, usage, problem)

    def _no_reply(self, error: sdk.TypeSafeError) -> CallError:
        # Gemini's SDK has no class of error for a redirect, or for a 200 that it cannot read.
        status = getattr(error.__cause__, "status_code", None) or 400
        if status >= 400:
            return self._failure(error)
        return misshapen() if status == 200 else self._refusal(status, None, {})


def misshapen() -> CallError:
    return CallError(CallFault.CASE, "the reply is not in the API's form", 200)


def usage_in(body: Mapping[str, Any]) -> dict[str, int]:
    """Whatever the total holds beyond the input is billed as output.

    >>> usage_in({"usage": {"prompt_tokens": 500, "completion_tokens": 20, "total_tokens": 900}})
    {'input_tokens': 500, 'output_tokens': 400}
    """
    given = body["usage"] if isinstance(body.get("usage"), Mapping) else {}

    def first(*names: str) -> int | None:
        counts = (given.get(name) for name in names)
        return next((n for n in counts if type(n) is int and 0 <= n < 2**53), None)

    read = first("input_tokens", "prompt_tokens", "total_input_tokens")
    written = first("output_tokens", "completion_tokens", "total_output_tokens")
    if read is None or written is None:
        return {}
    return {
        "input_tokens": read,
        "output_tokens": max(written, (first("total_tokens") or 0) - read),
    }


def always_pass(resource: Any, **arguments: Any) -> None:
    """Add arguments that the adapter has no setting for to each `create` of an SDK's resource."""
    resource.create = partial(resource.create, **arguments)
