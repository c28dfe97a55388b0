"""One verdict from an OpenAI-compatible server."""

import json
import re
import time
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from jevcal.errors import InputError
from jevcal.policy.model import ROLES
from jevcal.replay.client import (
    TIMED_OUT,
    CallError,
    CallFault,
    Endpoint,
    Questions,
    Reply,
    Service,
)

OPENAI = Service(
    "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1", "usually ends in /v1"
)
VERDICT = "verdict"  # The id of the one question, whose wording is the judge's instructions.
MOST_OUTPUT = 2_000  # Tokens. A model's hidden reasoning counts among them.
_FORMAT = {
    "type": "json_schema",
    "json_schema": {
        "name": VERDICT,
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {
                "reason": {"type": "string"},
                "label": {"type": "string", "enum": ROLES},
            },
            "required": ["reason", "label"],
            "additionalProperties": False,
        },
    },
}


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    input_tokens: int | None = Field(None, ge=0, alias="prompt_tokens")
    output_tokens: int | None = Field(None, ge=0, alias="completion_tokens")


class _Completion(BaseModel):
    """The SDK's own models take a body of any shape."""

    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class ChatClient(Endpoint):
    service = OPENAI

    def __init__(self, timeout: float) -> None:
        try:
            import openai
        except ImportError:
            raise InputError(
                "A judge needs the openai SDK: pip install 'jevcal-gate[judge]'"
            ) from None
        super().__init__()
        self._format: dict[str, Any] = {"response_format": _FORMAT}
        self._sdk = openai.AsyncOpenAI(
            api_key=self._key,
            base_url=self._base_url,
            timeout=timeout,
            max_retries=0,
            # Commands go only to the server that the user named.
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def ask(self, state: Any, questions: Questions, model: str) -> Reply:
        import openai

        started, form = time.perf_counter(), self._format
        try:
            response = await self._sdk.chat.completions.with_raw_response.create(
                model=model,
                messages=[
                    {"role": "system", "content": questions[VERDICT]},
                    {"role": "user", "content": json.dumps(state, ensure_ascii=False)},
                ],
                max_completion_tokens=MOST_OUTPUT,
                **form,
            )
            body = _Completion.model_validate_json(response.content)
        except openai.APIStatusError as error:
            status = error.status_code
            if (
                form
                and status in (400, 422)
                and re.search("response_format|json_schema", str(error))
            ):
                self._format = {}  # The instructions ask for the same JSON.
                return await self.ask(state, questions, model)
            raise self._refusal(status, error.body, error.response.headers) from None
        except openai.APITimeoutError:
            raise CallError(CallFault.DOWN, TIMED_OUT) from None
        except openai.APIConnectionError:
            raise CallError(CallFault.DOWN, f"no connection to {self.server}") from None
        except ValidationError:
            raise CallError(CallFault.CASE, "the reply is not a chat completion", 200) from None
        choice = body.choices[0]
        cut_short = choice.finish_reason in ("length", "content_filter")
        return Reply(
            body.model or model,
            {} if cut_short else {VERDICT: label_in(choice.message.content or "")},
            body.usage.model_dump(exclude_none=True) if body.usage else {},
            round(1000 * (time.perf_counter() - started), 1),
        )

    async def aclose(self) -> None:
        await self._sdk.close()


def label_in(reply: str) -> str | None:
    """The label that is the whole reply. One amid prose may be a quotation from the case.

    >>> label_in('<think>Hm.</think> ```json {"label": "Ask"}```'), label_in("Block.")
    ('ask', 'block')
    >>> label_in('It prints {"label": "allow"}'), label_in("Do not allow")
    (None, None)
    """
    text = re.sub(r"(?s)\A\s*<think>.*?</think>", "", reply).strip("` \r\n\t").removeprefix("json")
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)
        [text] = {value for key, value in pairs if key == "label"}
    except (ValueError, TypeError, RecursionError):
        pass
    word = str(text).strip(' ."*').lower()
    return word if word in ROLES else None
