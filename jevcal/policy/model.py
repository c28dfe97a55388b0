"""A policy that has been checked, as the rest of jevcal uses it."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import numpy as np

from jevcal.columns import Bools
from jevcal.errors import InputError
from jevcal.files import as_path, write_text
from jevcal.policy.nodes import Compare, Condition, answers_in, comparisons_in, thresholds_in
from jevcal.policy.questions import Question
from jevcal.policy.schema import Backend, Correction, Costs, Limits, Role, StateTable
from jevcal.text import listed, printable, quoted, suggestion

ROLES: tuple[Role, ...] = ("allow", "ask", "block")
OTHERWISE = "otherwise"
ON_ERROR = "on_error"
ThresholdValue = float | Literal["off"]


@dataclass(frozen=True)
class Threshold:
    value: float | None  # None is "off".
    min: float | None
    max: float | None
    fixed: bool
    # The range of the answers that it is compared with; None when it meets only facts.
    scale: tuple[float, float] | None

    @property
    def shown(self) -> ThresholdValue:
        return "off" if self.value is None else self.value

    @property
    def number(self) -> float:
        """The value to compare with. No comparison with NaN holds, which is what "off" means."""
        return math.nan if self.value is None else self.value


@dataclass(frozen=True)
class Rule:
    name: str
    when: str
    then: str
    condition: Condition

    @cached_property
    def questions(self) -> frozenset[str]:
        return frozenset(answer.question for answer in answers_in(self.condition))

    @cached_property
    def thresholds(self) -> list[str]:
        return thresholds_in(self.condition)


@dataclass(frozen=True)
class ChoiceOf:
    question: str


@dataclass(frozen=True, repr=False)
class Policy:
    """A gate: its questions, thresholds and rules. Get one from `load_policy`."""

    name: str
    backend: Backend
    model: str | None
    redact: bool  # Whether likely secrets are masked in requests.
    actions: Mapping[str, Role]
    questions: Mapping[str, Question]
    thresholds: Mapping[str, Threshold]
    rules: tuple[Rule, ...]
    otherwise: str | ChoiceOf
    on_error: str
    irreversible: frozenset[str]
    state: StateTable
    costs: Costs
    limits: Limits
    corrections: Mapping[str, Correction]
    evidence: Mapping[str, Any]
    load_warnings: tuple[str, ...]
    # The TOML that all of the above was read from, and its file. A preset has no file.
    text: str = field(compare=False)
    path: Path | None = field(compare=False)
    # What made this policy of its text. Every edited copy goes through it again.
    parse: Callable[[str, Path | None], "Policy"] = field(compare=False)
    files: tuple[Path, ...] = field(default=(), compare=False)  # `path`, and `questions_from`.

    def __repr__(self) -> str:
        return f"<Policy {self.name!r} {self.threshold_values}>"

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        # Patterns are searched on first use, because the hook loads the policy for every command.
        from jevcal.policy.chaining import chaining_warnings

        return (*self.load_warnings, *chaining_warnings(self))

    @property
    def threshold_values(self) -> dict[str, ThresholdValue]:
        return {name: threshold.shown for name, threshold in self.thresholds.items()}

    @property
    def threshold_numbers(self) -> dict[str, float]:
        """As the evaluator compares them."""
        return {name: threshold.number for name, threshold in self.thresholds.items()}

    @property
    def may_allow_otherwise(self) -> bool:
        return isinstance(self.otherwise, ChoiceOf) or self.actions[self.otherwise] == "allow"

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(self.actions)

    @property
    def rule_names(self) -> tuple[str, ...]:
        """Everything that can decide a case: the rules, then `otherwise`, then `on_error`."""
        return (*(rule.name for rule in self.rules), OTHERWISE, ON_ERROR)

    @cached_property
    def comparisons(self) -> list[Compare]:
        """Those in which a threshold takes part, in the order of the rules."""
        found = (each for rule in self.rules for each in comparisons_in(rule.condition))
        return list(filter(thresholds_in, found))

    def comparisons_with(self, threshold: str) -> list[Compare]:
        return [each for each in self.comparisons if threshold in thresholds_in(each)]

    @property
    def leading_rules(self) -> tuple[Rule, ...]:
        """The rules that decide before any model call."""
        return tuple(takewhile(lambda rule: not rule.questions, self.rules))

    @property
    def fitted_share(self) -> float:
        """The share of all groups whose labels may have fitted a correction."""
        return max((each.fitted_share for each in self.corrections.values()), default=0.0)

    def has_role(self, role: Role) -> Bools:
        """For each of `action_names`, whether it has the role."""
        return np.array([each == role for each in self.actions.values()])

    def require_wording(self, consequence: str) -> None:
        if unworded := [name for name, each in self.questions.items() if each.wording is None]:
            raise InputError(
                f"{printable(self.name)} gives no wording for {listed(unworded)}, so "
                f"{consequence}. Add instructions and criteria, or load them with questions_from."
            )

    def with_thresholds(self, values: Mapping[str, ThresholdValue]) -> "Policy":
        """A copy with other threshold values, its comments kept."""
        if not hasattr(values, "items"):
            raise InputError(
                f"Give thresholds as a dict of names and values, not {quoted(values)}."
            )

        def change(document: Any) -> None:
            for name, value in values.items():
                if name not in self.thresholds:
                    hint = suggestion(name, self.thresholds)
                    raise InputError(f"Unknown threshold {quoted(name)}. {hint}")
                if value != self.thresholds[name].shown:
                    plain = float(value) if isinstance(value, SupportsFloat) else str(value)
                    set_threshold(document, name, plain)

        return self.edited(change)

    def edited(self, change: Callable[[Any], object]) -> "Policy":
        """Apply `change` to the TOML document, and check the result like any other policy."""
        document = self.document()
        change(document)
        return self.parse(document.as_string(), self.path)

    def rewritten(self, document: Any, tables: Iterable[str]) -> "Policy":
        """The policy that an edited `document` makes, with these tables of TOML at its end."""
        text = "\n".join([document.as_string().replace("\r\n", "\n").rstrip() + "\n", *tables])
        return self.parse(text.replace("\n", "\r\n") if "\r\n" in self.text else text, self.path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy as TOML, replacing `path` whole or not at all."""
        path, document = as_path(path), self.document()
        wording = document.get("questions_from")
        if wording and self.path and not Path(wording).is_absolute():
            # The path is relative to the policy, so it must follow the policy to its new folder.
            moved = os.path.relpath(self.path.parent / wording, path.absolute().parent)
            document["questions_from"] = Path(moved).as_posix()
        write_text(path, document.as_string())

    def document(self) -> Any:
        """Its text as a tree to edit, which keeps the writer's comments and layout."""
        import tomlkit  # Late, as the hook never edits a policy.

        return tomlkit.parse(self.text)


def set_threshold(document: Any, name: str, value: object) -> None:
    """A threshold is written as a bare value, or as a table with one."""
    if isinstance(document["thresholds"][name], Mapping):
        document["thresholds"][name]["value"] = value
    else:
        document["thresholds"][name] = value
