"""Anthropic's Messages API."""

from dataclasses import dataclass

import anthropic
from system_one_adapter.providers.anthropic import AsyncAnthropicProvider

from jevcal.replay.budget import MOST_OUTPUT
from jevcal.replay.client import SERVICES
from jevcal.replay.makers.adapter import AdapterClient


@dataclass
class _Provider(AsyncAnthropicProvider):
    model_name: str
    max_tokens: int
    _client: anthropic.AsyncAnthropic


class AnthropicClient(AdapterClient):
    service = SERVICES["anthropic"]

    def _connect(self) -> None:
        self._sdk = anthropic.AsyncAnthropic(
            api_key=self._key,
            base_url=self._base_url,
            timeout=self._timeout,
            max_retries=0,
            http_client=anthropic.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    def _provider(self, model: str) -> _Provider:
        return _Provider(model, self._most_output or MOST_OUTPUT, self._sdk)

    async def aclose(self) -> None:
        await self._sdk.close()
