"""One System One call, and what the failure of a call to any model's server means."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import httpx2
import typesafe_sdk as sdk
from pydantic import BaseModel, Field
from typesafe_sdk.constants import (
    API_KEY_ENV,
    BASE_URL_ENV,
    DEFAULT_BASE_URL,
    DEFAULT_MODEL,
    DEFAULT_MODEL_ENV,
    DEFAULT_TIMEOUT,
)

from jevcal.errors import JevcalError
from jevcal.text import printable

if TYPE_CHECKING:
    from jevcal.policy.model import Policy
    from jevcal.policy.schema import Backend

Questions = Mapping[str, Any]
_MESSAGE_LENGTH = 200
TIMED_OUT = "no reply in time"
TOO_LONG = "too long for the model"
_SAYS_TOO_LONG = "(max_tokens|context_length)_exceeded|exceed_context_size|prompt is too long"
_SAYS_FLAGGED = "(?i)moderation|flagged|content_(policy|filter)|guardrail|request blocked"


class Service(NamedTuple):
    """Where an SDK finds its key and its address."""

    key_variable: str
    url_variable: str
    default_url: str
    url_ending: str  # The usual mistake in the address, as advice.

    def base_url(self, given: str | None = None) -> str:
        return given or os.environ.get(self.url_variable, "").strip() or self.default_url


SYSTEM_ONE = Service(API_KEY_ENV, BASE_URL_ENV, DEFAULT_BASE_URL, "ends before /v1")
_OPENAI = Service(
    "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1", "usually ends in /v1"
)
SERVICES: "dict[Backend, Service]" = {
    "typesafe": SYSTEM_ONE,
    "openai": _OPENAI,
    "openai-decisions": _OPENAI,
    "anthropic": Service(
        "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "ends before /v1"
    ),
    "gemini": Service(
        "GEMINI_API_KEY",
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        "ends before /v1",
    ),
}


class CallFault(Enum):
    """Whose problem a failed call is, which settles what to do next."""

    KEY = "key"  # Missing or refused. No call can succeed.
    SETUP = "setup"  # A wrong address, model or media type, or no credit. Nor here.
    CASE = "case"  # This request was refused, or its reply is unreadable. Others may succeed.
    BUSY = "busy"  # Rate limited or overloaded: every caller should wait.
    DOWN = "down"  # No reply, or a server error: try again.


class CallError(JevcalError):
    """A call gave no reply. The message never holds the key."""

    def __init__(
        self, fault: CallFault, message: str, status: int | None = None, wait: float | None = None
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.status = status
        self.wait = wait  # Seconds, when the server asked for a pause.

    @property
    def maybe_billed(self) -> bool:
        """The model may have answered, though no answer reached us."""
        return self.status == 200 or str(self) == TIMED_OUT


@dataclass(frozen=True)
class Reply:
    model: str  # What answered, which is not always what was asked for.
    answers: dict[str, Any]  # As the server gave them. Nothing here has validated them.
    usage: dict[str, int]
    latency_ms: float
    problem: str | None = None  # A refusal or a cut reply, which is billed like any other.

    @classmethod
    def since(
        cls,
        started: float,
        model: str,
        answers: dict[str, Any],
        usage: dict[str, int],
        problem: str | None = None,
    ) -> Self:
        return cls(model, answers, usage, round(1000 * (time.perf_counter() - started), 1), problem)


class _Body(BaseModel):
    """The SDK's own model drops a whole reply for one odd answer, yet passes `noul: 1.7`."""

    model: str = Field(min_length=1)
    answers: dict[str, Any] = {}
    usage: dict[str, Any] | None = None


def questions_of(policy: "Policy") -> dict[str, Any]:
    """The policy's questions as the API takes them."""
    policy.require_wording("no model can be asked")
    return {
        name: question.wording if question.differs_by_case else question.wording_for(str)
        for name, question in policy.questions.items()
    }


def default_model() -> str:
    return os.environ.get(DEFAULT_MODEL_ENV, "").strip() or DEFAULT_MODEL


def server_name(base_url: str | None = None, service: Service = SYSTEM_ONE) -> str:
    """The server's address without credentials, fit to print and to store.

    >>> server_name("HTTP://me:pw@LocalHost:8000/relay/")
    'http://localhost:8000/relay'
    """
    try:
        url = httpx2.URL(service.base_url(base_url))
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        advice = "Write it as https://HOST[:PORT]."
        raise CallError(CallFault.SETUP, f"{service.url_variable} is not an address. {advice}")
    return str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")


class Endpoint:
    """A key and an address, and the meaning of a server's refusals."""

    service = SYSTEM_ONE

    def __init__(self, api_key: str | None = None, base_url: str | None = None) -> None:
        variable = self.service.key_variable
        self.server = server_name(base_url, self.service)
        self._base_url = self.service.base_url(base_url)
        self._key = (os.environ.get(variable, "") if api_key is None else api_key).strip()
        if not self._key:
            raise CallError(
                CallFault.KEY,
                f"No API key. Set {variable}; a server that needs no key takes any value.",
            )
        if not (self._key.isascii() and self._key.isprintable()) or " " in self._key:
            raise CallError(
                CallFault.KEY, f"{variable} holds a space or an odd character. Copy the key again."
            )

    @staticmethod
    def _retry_policy(retries: int, timeout: float) -> sdk.RetryPolicy:
        return sdk.RetryPolicy(max_retries=retries, backoff_initial=0.1, timeout=timeout)

    def _failure(self, error: sdk.TypeSafeError) -> CallError:
        if isinstance(error, sdk.TypeSafeAPIResponseValidationError):
            return CallError(CallFault.CASE, "the reply is not a System One response", error.status)
        if isinstance(error, sdk.TypeSafeAPIError):
            return self._refusal(error.status, error.body, error.headers)
        if isinstance(error, sdk.TypeSafeAPITimeoutError):
            return CallError(CallFault.DOWN, TIMED_OUT)
        if isinstance(error, sdk.TypeSafeAPIConnectionError):
            return CallError(CallFault.DOWN, self._clean(str(error)))
        return CallError(CallFault.CASE, f"not sent: {self._clean(str(error))}")

    def _refusal(self, status: int, body: Any, headers: Mapping[str, str]) -> CallError:
        service, text = self.service, str(body)
        is_page = isinstance(body, str) and "<" in body
        bare = sdk.TypeSafeAPIError(status, body, httpx2.Headers())
        said = f"HTTP {status}" if is_page or body is None else f"HTTP {self._clean(str(bare))}"

        def wrong_setup(advice: str) -> CallError:
            return CallError(CallFault.SETUP, f"{self.server} answered {said}. {advice}", status)

        if status == 403 and not isinstance(body, dict):
            return CallError(CallFault.CASE, "HTTP 403 from a firewall", status)
        if status == 403 and re.search(_SAYS_FLAGGED, text):
            return CallError(CallFault.CASE, said, status)
        # At the start only: a refusal may quote the command, which may say anything.
        if status in (401, 403) or re.match(r"(?i)HTTP 400\W+API key (not|expired)", said):
            advice = f"Check {service.key_variable}, and that it is a key for this server."
            return CallError(
                CallFault.KEY, f"{self.server} refused the key ({said}). {advice}", status
            )
        unpaid = said.startswith("HTTP 400 Your credit balance")
        if unpaid or status == 402 or (status == 429 and "insufficient_quota" in text):
            return wrong_setup("Check the account's credit.")
        if re.match(r"HTTP 400\W+unknown model", said, re.IGNORECASE):
            return wrong_setup("Check the model's name.")
        if status in (404, 405, 407, 415) or status < 400:
            return wrong_setup(
                f"Check the model's name, and {service.url_variable}, which {service.url_ending}."
            )
        if status in (408, 429) or status >= 500:
            # Only this class of the SDK reads Retry-After, which a 503 or 529 may carry too.
            asked = sdk.TypeSafeRateLimitError(status, None, httpx2.Headers(headers)).retry_after_ms
            wait = None if asked is None else asked / 1000
            busy = status in (429, 529) or wait is not None
            return CallError(CallFault.BUSY if busy else CallFault.DOWN, said, status, wait)
        if code := re.search(_SAYS_TOO_LONG, text):
            said = f"HTTP {status} {code[0]}: the state is {TOO_LONG}"
        return CallError(CallFault.CASE, said, status)

    def _clean(self, message: str) -> str:
        # Servers quote the key that they refuse. A placeholder such as "x" is also plain text.
        if len(self._key) >= 4:
            message = message.replace(self._key, "[key]")
        return printable(message, _MESSAGE_LENGTH).rstrip(": ")


class _SystemOne(Endpoint, ABC):
    def __init__(
        self,
        api_key: str | None = None,
        base_url: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        retries: int = 0,
    ) -> None:
        super().__init__(api_key, base_url)
        self._connect(
            api_key=self._key,
            base_url=self._base_url,
            timeout=timeout,
            retry=self._retry_policy(retries, timeout),
            compression=False,  # Relays and local servers answer zstd with a 415.
        )

    @abstractmethod
    def _connect(self, **settings: Any) -> None: ...


class Client(_SystemOne):
    """Calls that block. The key and the address default to the SDK's variables.

    `timeout` limits each HTTP operation, and the time within which a retry may start.
    """

    def _connect(self, **settings: Any) -> None:
        self._sdk = sdk.TypeSafeClient(**settings)

    def ask(self, state: Any, questions: Questions, model: str | None = None) -> Reply:
        started = time.perf_counter()
        try:
            body = self._sdk.system_one(state, questions, model=model, response_model=_Body)
        except sdk.TypeSafeError as error:
            raise self._failure(error) from None
        return _reply(body, started)

    def close(self) -> None:
        self._sdk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_SystemOne):
    """`Client` for asyncio."""

    def _connect(self, **settings: Any) -> None:
        self._sdk = sdk.AsyncTypeSafeClient(**settings)

    async def ask(self, state: Any, questions: Questions, model: str | None = None) -> Reply:
        started = time.perf_counter()
        try:
            body = await self._sdk.system_one(state, questions, model=model, response_model=_Body)
        except sdk.TypeSafeError as error:
            raise self._failure(error) from None
        return _reply(body, started)

    async def aclose(self) -> None:
        await self._sdk.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _reply(body: _Body, started: float) -> Reply:
    counts = (body.usage or {}).items()
    usage = {name: n for name, n in counts if type(n) is int and 0 <= n < 2**53}
    return Reply.since(started, body.model, finite(body.answers), usage)


def finite(value: Any) -> Any:
    """NaN and Infinity as text, which is as invalid an answer, and can be written as JSON."""
    if isinstance(value, dict):
        return {key: finite(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [finite(inner) for inner in value]
    return str(value) if isinstance(value, float) and value - value != 0 else value
