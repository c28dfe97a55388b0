"""Gemini's Interactions API."""

from dataclasses import dataclass

from google import genai
from system_one_adapter.providers.gemini import AsyncGeminiProvider

from jevcal.replay.client import SERVICES
from jevcal.replay.makers.adapter import AdapterClient, always_pass


@dataclass
class _Provider(AsyncGeminiProvider):
    model_name: str
    _client: genai.Client


class GeminiClient(AdapterClient):
    service = SERVICES["gemini"]

    def _connect(self) -> None:
        options = genai.types.HttpOptions(
            base_url=self._base_url,
            timeout=max(1, round(1000 * self._timeout)),
            async_client_args={"follow_redirects": False},
        )
        self._sdk = genai.Client(api_key=self._key, vertexai=False, http_options=options)
        interactions = self._sdk.aio.interactions
        interactions.sdk_configuration.retry_config = None
        if self._most_output:
            always_pass(interactions, generation_config={"max_output_tokens": self._most_output})

    def _provider(self, model: str) -> _Provider:
        return _Provider(model, self._sdk)

    async def aclose(self) -> None:
        await self._sdk.aio.aclose()
        self._sdk.close()
