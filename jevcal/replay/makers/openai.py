"""OpenAI's Responses and decisions APIs, and any server of chat completions."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import httpx2
import openai
import typesafe_sdk as sdk
from pydantic import BaseModel, Field, ValidationError
from system_one_adapter.providers import Message, ProviderResult
from system_one_adapter.providers.openai import AsyncOpenAIProvider

from jevcal.policy.questions import as_text
from jevcal.replay.client import SERVICES, CallError, Questions, Reply, finite
from jevcal.replay.makers.adapter import (
    AdapterClient,
    MakersClient,
    always_pass,
    misshapen,
    usage_in,
)


class _OpenAI(MakersClient):
    service = SERVICES["openai"]

    @property
    def _is_openais_own(self) -> bool:
        own = httpx2.URL(self.service.default_url).host
        return f".{httpx2.URL(self.server).host}".endswith(f".{own}")

    def _open(self, retries: int) -> openai.AsyncOpenAI:
        account: Any = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.omit)
        return openai.AsyncOpenAI(
            api_key=self._key,
            base_url=self._base_url,
            timeout=self._timeout,
            max_retries=retries,
            default_headers=None if self._is_openais_own else account,
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False, event_hooks={"response": [_give_an_error_its_status]}
            ),
        )


async def _give_an_error_its_status(response: httpx2.Response) -> None:
    """OpenRouter has sent 200 by the time that a model fails, and puts the status in the body."""
    await response.aread()
    with suppress(ValueError, LookupError, TypeError):
        code = response.json()["error"]["code"]
        if response.status_code == 200 and type(code) is int and 400 <= code < 600:
            response.status_code = code


@dataclass
class _Provider(AsyncOpenAIProvider):
    model_name: str
    _client: openai.AsyncOpenAI
    api: Literal["responses", "chat_completions"]
    takes_a_schema: bool

    async def request(
        self, messages: list[Message], *, schema: dict[str, Any], structured: bool
    ) -> ProviderResult:
        return await super().request(messages, schema=schema, structured=self.takes_a_schema)


class OpenAIClient(_OpenAI, AdapterClient):
    def _connect(self) -> None:
        self._sdk = self._open(retries=0)
        self._takes_a_schema = True
        # Other servers only hold the reply to the schema, or ignore it. They get it in words too.
        self._model_reads_the_schema = self._is_openais_own
        if self._most_output:
            always_pass(self._sdk.responses, max_output_tokens=self._most_output)
            always_pass(self._sdk.chat.completions, max_completion_tokens=self._most_output)

    def _provider(self, model: str) -> _Provider:
        api: Any = "responses" if self._is_openais_own else "chat_completions"
        return _Provider(model, self._sdk, api, self._takes_a_schema)

    async def ask(self, state: Any, questions: Questions, model: str) -> Reply:
        sent_a_schema = self._takes_a_schema
        try:
            return await super().ask(state, questions, model)
        except CallError as error:
            about_it = re.search("response_format|json_schema", str(error))
            if not (sent_a_schema and about_it and error.status in (400, 422)):
                raise
        self._takes_a_schema = self._model_reads_the_schema = False
        return await super().ask(state, questions, model)

    async def aclose(self) -> None:
        await self._sdk.close()


class _Probability(BaseModel):
    value: str | int
    probability: float


class _Answer(BaseModel):
    type: str
    probability: float | None = None
    choice: str | None = None
    score: float | None = None
    confidence: float | None = None
    probabilities: list[_Probability] = []

    def as_system_one(self) -> dict[str, Any]:
        if self.type == "predicate":
            return {"type": "noul", "noul": self.probability}
        by_option = {str(each.value): each.probability for each in self.probabilities}
        return self.model_dump(exclude_none=True) | {"probabilities": by_option}


class _Decision(BaseModel):
    """The SDK's own models take a body of any shape."""

    model: str = Field(min_length=1)
    answers: list[_Answer]
    usage: Any = None


class DecisionsClient(_OpenAI):
    def _connect(self) -> None:
        self._sdk = self._open(self._retries)

    async def ask(self, state: Any, questions: Questions, model: str) -> Reply:
        started = time.perf_counter()
        try:
            response = await self._sdk.decisions.with_raw_response.create(
                model=model,
                input=state if isinstance(state, str) else json.dumps(state, ensure_ascii=False),
                questions=[_as_decision(question) for question in questions.values()],
            )
            body = _Decision.model_validate_json(response.content)
        except openai.OpenAIError as error:
            failure: sdk.TypeSafeError = AsyncOpenAIProvider.translate_error(error)
            raise self._failure(failure) from None
        except ValidationError:
            raise misshapen() from None
        answers, problem = {}, None
        if any(answer.type == "refusal" for answer in body.answers):
            problem = "the model refused to answer"
        elif len(body.answers) != len(questions):  # They go by position.
            problem = "the reply does not hold one answer for each question"
        else:
            given = (finite(answer.as_system_one()) for answer in body.answers)
            answers = dict(zip(questions, given, strict=True))
        return Reply.since(started, body.model, answers, usage_in(vars(body)), problem)

    async def aclose(self) -> None:
        await self._sdk.close()


def _as_decision(question: dict[str, Any]) -> Any:
    """
    >>> _as_decision({"type": "noul", "instructions": "Is it?", "criteria": {"true": "It is."}})
    {'type': 'predicate', 'instructions': 'Is it?\\ntrue: It is.'}
    """

    def described(meaning: Any) -> dict[str, str]:
        return {"description": as_text(meaning)} if meaning else {}

    instructions = as_text(question.get("instructions") or "Judge the input by these criteria.")
    criteria = question.get("criteria") or {}
    if question["type"] == "noul":
        sides = (f"{side}: {as_text(meaning)}" for side, meaning in criteria.items() if meaning)
        return {"type": "predicate", "instructions": "\n".join([instructions, *sides])}
    if question["type"] == "choice":
        choices = [{"value": name} | described(meaning) for name, meaning in criteria.items()]
        return {"type": "choice", "instructions": instructions, "choices": choices}
    levels = [{"label": str(level)} | described(meaning) for level, meaning in enumerate(criteria)]
    return {"type": "score", "instructions": instructions, "levels": levels}
