"""Replies by server, served model, exact request and repeat."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from jevcal.evaluation.cost import is_alias
from jevcal.replay.client import Questions, Reply
from jevcal.store.store import Store


class Call(NamedTuple):
    state: str  # As JSON.
    repeat: int


class Cache:
    """Stored keys are these hashes: changing how one is made throws away what users paid for."""

    def __init__(self, store: Store | None, server: str, questions: Questions) -> None:
        self._store = store
        self._server = server
        # Ids never reach the model, so answers are kept by position and survive a renaming.
        self._ids = list(questions)
        self._wording = _digest(list(questions.values()))
        self.models = [] if store is None else store.cached_models(server)

    def is_pinned(self, model: str) -> bool:
        """Whether the server has answered under this very name, so that it is no alias."""
        return model in self.models and not is_alias(model)

    def get(self, model: str, calls: Iterable[Call]) -> dict[Call, Reply]:
        assert self._store is not None
        keys = {self._key(call): call for call in calls}
        return {
            keys[key]: Reply(
                model,
                dict(zip(self._ids, entry["answers"], strict=True)),
                entry["usage"],
                entry["latency_ms"],
            )
            for key, entry in self._store.cached_replies(self._server, model, keys).items()
        }

    def put(self, call: Call, reply: Reply) -> None:
        """Keep a valid reply. It outlives this process once this returns."""
        assert self._store is not None
        entry = {
            "answers": [reply.answers[name] for name in self._ids],
            "usage": reply.usage,
            "latency_ms": reply.latency_ms,
        }
        self._store.cache_replies(self._server, reply.model, {self._key(call): entry})

    def _key(self, call: Call) -> str:
        return _digest([self._wording, call.state, call.repeat])


def _digest(value: object) -> str:
    # Keys are never sorted: their order changes the model's answers.
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
