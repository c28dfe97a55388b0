"""Requests, and the replies to them that a store holds."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from jevcal.models import is_alias
from jevcal.replay.client import Reply
from jevcal.store.store import Store


class Call(NamedTuple):
    key: str  # Stored replies go by it: changing how it is made throws away what users paid for.
    state: str  # As JSON.
    questions: str  # As JSON.

    @classmethod
    def of(cls, state: str, questions: str, repeat: int = 0) -> "Call":
        return cls(_digest([_wording(questions), state, repeat]), state, questions)


class Kept(NamedTuple):
    """A reply as the store keeps it. As text, it takes a fifth of the memory."""

    model: str
    text: str  # JSON: `answers` in the order of the questions, `usage` and `latency_ms`.

    @classmethod
    def of(cls, reply: Reply, questions: Iterable[str]) -> "Kept":
        answers = [reply.answers.get(name) for name in questions]
        entry = {"answers": answers, "usage": reply.usage, "latency_ms": reply.latency_ms}
        return cls(reply.model, json.dumps(entry))


class Cache:
    def __init__(self, store: Store | None, server: str) -> None:
        self._store = store
        self._server = server
        self.models = [] if store is None else store.cached_models(server)

    def is_pinned(self, model: str) -> bool:
        """Whether the server has answered under this very name, so that it is no alias."""
        return model in self.models and not is_alias(model)

    def get(self, model: str, calls: Iterable[Call]) -> dict[Call, Kept]:
        assert self._store is not None
        by_key = {call.key: call for call in calls}
        held = self._store.cached_replies(self._server, model, by_key)
        return {by_key[key]: Kept(model, text) for key, text in held.items()}

    def put(self, call: Call, reply: Kept) -> None:
        """Keep a valid reply. It outlives this process once this returns."""
        assert self._store is not None
        self._store.cache_replies(self._server, reply.model, {call.key: json.loads(reply.text)})


@lru_cache(maxsize=1)
def _wording(questions: str) -> str:
    """Ids never reach the model, so answers are kept by position and survive a renaming."""
    return _digest(list(json.loads(questions).values()))


def _digest(value: object) -> str:
    # Keys are never sorted: their order changes the model's answers.
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
