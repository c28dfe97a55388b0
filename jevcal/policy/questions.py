"""The typed questions that a gate asks."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from jevcal.errors import InputError
from jevcal.policy.placeholders import filled
from jevcal.spelling import folded
from jevcal.text import quoted

QuestionType = Literal["choice", "noul", "score"]
NOUL_OPTIONS = ("false", "true")
MAX_OPTIONS = 255
MAX_LEVELS = 10
NOT_OFFERED = "(not offered)"  # The truth of a case whose right answer is among no options.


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
    fields: tuple[str, ...] = ()  # Those of a case that fill the wording's placeholders.
    options_from: str | None = None  # The field that holds a case's own options.
    # Where options differ by case, those that every case has. The answers then give `options`.
    shared: tuple[str, ...] | None = None

    @property
    def differs_by_case(self) -> bool:
        return bool(self.fields or self.options_from)

    @property
    def common_options(self) -> tuple[str, ...]:
        return self.options if self.shared is None else self.shared

    @property
    def fingerprint(self) -> str | None:
        if self.wording is None:
            return None
        if not self.differs_by_case:
            return wording_fingerprint(filled(self.wording, str))
        # Answers to a text that was filled in are no answers to the same text sent as it stands.
        return fingerprint([wording_fingerprint(self.wording), self.options_from])

    def position(self, word: str) -> int | None:
        """The option that was meant, if exactly one is."""
        exact, alike = self._positions
        unknown = None if self.shared is None else exact.get(NOT_OFFERED)
        return exact[word] if word in exact else alike.get(folded(word), unknown)

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        spellings: dict[str, list[int]] = {}
        for index, option in enumerate(self.options):
            spellings.setdefault(folded(option), []).append(index)
        exact = {option: index for index, option in enumerate(self.options)}
        return exact, {word: found[0] for word, found in spellings.items() if len(found) == 1}

    def own_options(self, given: object) -> dict[str, Any]:
        """What a case's `options_from` field holds, as criteria."""
        if isinstance(given, list) and all(type(name) in (str, int) for name in given):
            given = dict.fromkeys(map(str, given))
        shared = self.common_options
        if not isinstance(given, dict) or not all(name.strip() for name in given):
            fault = "must be a list of names, or an object of names and what they cover"
        elif not all(isinstance(text, str | dict | list | None) for text in given.values()):
            fault = "must say in words what each option covers"
        elif taken := [name for name in shared if name in given]:
            # A file called "none" must not pass for the policy's "none".
            fault = f"holds {quoted(taken[0])}, which is one of the policy's own options"
        elif not 0 < len(shared) + len(given) <= MAX_OPTIONS:
            fault = f"makes {len(shared) + len(given):,} options, not 1 to {MAX_OPTIONS}"
        else:
            return given
        raise InputError(f"{self.options_from} {fault}")

    def wording_for(self, look_up: Callable[[str], Any]) -> Any:
        """The question as the API takes it, given the value of each of a case's fields."""
        wording: Any = filled(self.wording, look_up)
        if self.options_from is None:
            return wording
        own = self.own_options(look_up(self.options_from))
        return wording | {"criteria": wording.get("criteria", {}) | own}


def as_text(wording: Any) -> str:
    """Instructions and criteria may be any JSON."""
    return wording if isinstance(wording, str) else json.dumps(wording, ensure_ascii=False)


def levels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
