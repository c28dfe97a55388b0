"""The services that can answer a gate's questions. Each SDK is imported when it is first used."""

from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from jevcal.errors import InputError
from jevcal.policy.schema import Backend

if TYPE_CHECKING:
    from jevcal.replay.client import Client, Questions, Reply


class AsyncAsker(Protocol):
    async def ask(self, state: Any, questions: "Questions", model: str) -> "Reply": ...

    async def aclose(self) -> None: ...


def connect(
    backend: Backend,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    timeout: float,
    retries: int = 0,
) -> "Client | Blocking":
    """A client whose calls block. The key and the address default to the back end's variables."""
    if backend == "typesafe":
        from jevcal.replay.client import Client

        return Client(api_key, base_url, timeout=timeout, retries=retries)
    return Blocking(partial(_client(backend), api_key, base_url, timeout=timeout, retries=retries))


def connect_async(backend: Backend, *, timeout: float, most_output: int | None) -> AsyncAsker:
    """`most_output` limits a reply's tokens, where the service writes any."""
    if backend == "typesafe":
        from jevcal.replay.client import AsyncClient

        return AsyncClient(timeout=timeout)
    return _client(backend)(timeout=timeout, most_output=most_output)


def _client(backend: Backend) -> Callable[..., AsyncAsker]:
    try:
        if backend == "anthropic":
            from jevcal.replay.makers.anthropic import AnthropicClient

            return AnthropicClient
        if backend == "gemini":
            from jevcal.replay.makers.gemini import GeminiClient

            return GeminiClient
        from jevcal.replay.makers.openai import DecisionsClient, OpenAIClient

        return OpenAIClient if backend == "openai" else DecisionsClient
    except ImportError as error:
        extra = backend.removesuffix("-decisions")
        raise InputError(
            f"The back end {backend} needs {error.name}. In jevcal's folder, run: "
            f"pip install '.[{extra}]'"
        ) from None


class Blocking:
    """Each call has a connection of its own, which costs little beside a language model's reply."""

    def __init__(self, connect: Callable[[], AsyncAsker]) -> None:
        self._connect = connect

    def ask(self, state: Any, questions: "Questions", model: str | None = None) -> "Reply":
        import asyncio

        from jevcal.replay.client import CallError, CallFault

        async def call() -> "Reply":
            assert model is not None  # A policy with such a back end names one.
            async with aclosing(self._connect()) as client:
                return await client.ask(state, questions, model)

        reply = asyncio.run(call())
        if reply.problem:
            raise CallError(CallFault.CASE, reply.problem)
        return reply

    def close(self) -> None:
        """No connection outlives its call."""
