"""The typed questions that a gate asks."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

QuestionType = Literal["choice", "noul", "score"]
NOUL_OPTIONS = ("false", "true")
MAX_OPTIONS = 255
MAX_LEVELS = 10


def fingerprint(value: object) -> str:
    # Keys are never sorted: their order changes the model's answers.
    text = json.dumps(value, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def wording_fingerprint(wording: Mapping[str, Any]) -> str:
    return fingerprint([wording.get(key) for key in ("type", "instructions", "criteria")])


@dataclass(frozen=True)
class Question:
    id: str
    type: QuestionType
    # A Score's options are its levels, "0" upward. A Choice that lists none takes the answers'.
    options: tuple[str, ...]
    # The question as the API takes it; None when the policy gives no wording.
    wording: dict[str, Any] | None = field(default=None, compare=False)

    @property
    def fingerprint(self) -> str | None:
        return None if self.wording is None else wording_fingerprint(self.wording)


def levels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
