"""A policy that has been checked, as the rest of jevcal uses it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jevcal.columns import Bools
from jevcal.files import as_path
from jevcal.policy.nodes import Condition, answers_in, thresholds_in
from jevcal.policy.questions import Question
from jevcal.policy.schema import Correction, Costs, Limits, Role, StateTable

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
    model: str | None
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
    files: tuple[Path, ...] = field(default=(), compare=False)  # `path`, and `questions_from`.

    def __repr__(self) -> str:
        return f"<Policy {self.name!r} {self.threshold_values}>"

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        # Patterns are searched on first use, because the hook loads the policy for every command.
        from jevcal.policy.riders import rider_warnings

        return (*self.load_warnings, *rider_warnings(self))

    @property
    def threshold_values(self) -> dict[str, ThresholdValue]:
        return {name: threshold.shown for name, threshold in self.thresholds.items()}

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(self.actions)

    @property
    def rule_names(self) -> tuple[str, ...]:
        """Everything that can decide a case: the rules, then `otherwise`, then `on_error`."""
        return (*(rule.name for rule in self.rules), OTHERWISE, ON_ERROR)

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

    def with_thresholds(self, values: Mapping[str, ThresholdValue]) -> "Policy":
        """A copy with other threshold values, its comments kept."""
        from jevcal.policy.editing import with_thresholds

        return with_thresholds(self, values)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy as TOML, replacing `path` whole or not at all."""
        from jevcal.policy.editing import save

        save(self, as_path(path))
