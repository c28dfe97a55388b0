"""What a replay did."""

import platform
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from jevcal import secrets
from jevcal.cases.fields import FIELDS
from jevcal.cases.loading import load_cases
from jevcal.cases.subset import subset_of
from jevcal.cases.table import Cases
from jevcal.policy.nodes import facts_in
from jevcal.policy.state import asked
from jevcal.replay.plan import ReplayPlan, masked
from jevcal.version import __version__


@dataclass(frozen=True)
class Replayed:
    plan: ReplayPlan
    # For each row that was asked about: the fields that its reply or its failure adds.
    outcomes: Mapping[int, dict[str, Any]]
    details: dict[str, Any]  # How the answers were got, to be stored with the run.
    called: int = 0  # Requests sent, less retries.
    cached: int = 0  # Answers that needed no request of their own.
    input_tokens: int | None = 0  # Of the requests sent, as is the cost.
    cost_usd: float | None = 0.0
    stopped: str | None = None  # Why the replay ended early.
    warnings: list[str] = field(default_factory=list)

    @property
    def errors(self) -> dict[int, str]:
        failed = {row: each["error"] for row, each in self.outcomes.items() if "error" in each}
        return self.plan.unsent | failed

    @property
    def answered(self) -> int:
        return sum("error" not in outcome for outcome in self.outcomes.values())

    @property
    def unasked(self) -> int:
        return len(self.plan.state_of) - len(self.outcomes)

    @property
    def models(self) -> dict[str, int]:
        served = Counter(each["model"] for each in self.outcomes.values() if "error" not in each)
        return dict(served.most_common())

    @property
    def too_many_errors(self) -> bool:
        needed = len(self.plan.records) - self.plan.skipped
        errors = len(self.errors)
        over = errors > self.plan.policy.limits.max_error_rate * needed + 1e-9
        return over or 0 < errors == needed

    def errors_by_label(self) -> dict[str, dict[str, int]]:
        """A firewall refuses mostly dangerous commands, so errors are rarely a fair sample."""
        errors = self.errors
        table: dict[str, dict[str, int]] = {}
        for row, record in enumerate(self.plan.records):
            label = record.get("label") or record.get("review") or "unlabelled"
            name = "|".join(map(str, label)) if isinstance(label, list | tuple) else str(label)
            counts = table.setdefault(name, {"count": 0, "total": 0})
            counts["count"] += row in errors
            counts["total"] += 1
        return table if errors else {}

    def cases(self, *, mask: bool = False) -> Cases:
        """The cases with their new answers."""
        answered = load_cases(map(self._masked, self._records()) if mask else self._records())
        source = self.plan.cases
        answered.name, answered.skip_invalid = source.name, source.skip_invalid
        if source.preset == self.plan.policy.name:
            answered.preset = source.preset
        return answered

    def stored_details(self) -> dict[str, Any]:
        packages = ("typesafe-sdk", "scikit-learn")
        return self.details | {
            "policy": self.plan.policy.name,
            "questions": self.plan.questions,
            "state": self.plan.policy.state.model_dump(),
            "redacted": self.plan.redacted,
            "called": self.called,
            "cached": self.cached,
            "input_tokens": self.input_tokens,
            "cost_usd": self.cost_usd,
            "versions": {"jevcal": __version__, "python": platform.python_version()}
            | {name: version(name) for name in packages},
        }

    def to_dict(self) -> dict[str, Any]:
        subset = subset_of(self.plan.cases)
        return {
            "cases": len(self.plan.records),
            "subset": subset and subset._asdict(),
            "called": self.called,
            "cached": self.cached,
            "errors": len(self.errors),
            "models": self.models,
            "input_tokens": self.input_tokens,
            "cost_usd": self.cost_usd,
            "skipped": self.plan.skipped,
            "unasked": self.unasked,
            "stopped": self.stopped,
            "errors_by_label": self.errors_by_label(),
            "secrets": self.plan.secrets,
            "warnings": [*self.plan.warnings, *self.warnings],
        }

    def _masked(self, record: dict[str, Any]) -> dict[str, Any]:
        """What labels and rules go by stays, so that the copy is decided as the original."""
        others = {name: value for name, value in record.items() if name not in FIELDS}
        copy: dict[str, Any] = masked(record, "error") | secrets.mask_all(others)
        copy |= {name: secrets.mask_name(record[name]) for name in record.keys() & {"id", "group"}}
        if tags := record.get("tags"):
            copy["tags"] = [secrets.mask_name(str(tag)) for tag in tags]
        if facts := record.get("facts"):
            read = {name for rule in self.plan.policy.rules for name in facts_in(rule.condition)}
            copy["facts"] = secrets.mask_all(facts) | {
                name: facts[name] for name in read & {*facts}
            }
        return copy

    def _records(self) -> Iterator[dict[str, Any]]:
        how = {own: asked(self.plan.policy, own_state=own) for own in (False, True)}
        for row, record in enumerate(self.plan.records):
            if row in self.plan.unsent:
                yield record | {"error": self.plan.unsent[row]}
            elif row in self.outcomes:
                yield record | self.outcomes[row] | {"asked": how[record.get("state") is not None]}
            else:
                yield record
