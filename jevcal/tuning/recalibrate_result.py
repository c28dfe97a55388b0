"""What `recalibrate` found."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from jevcal.policy.corrections import FLOOR
from jevcal.policy.model import Policy
from jevcal.policy.schema import PARAMETERS, Correction
from jevcal.text import counted, listed


@dataclass(frozen=True)
class Figures:
    ece: float
    brier: float
    log_loss: float


@dataclass(frozen=True)
class Trial:
    """One method on one question."""

    method: str
    correction: Correction  # Fitted on every group of the fitting share.
    after: Figures  # Out of fold: no group is scored by a correction that saw it.
    helps: bool
    reason: str

    @property
    def parameters(self) -> dict[str, Any]:
        return self.correction.model_dump(
            include=set(PARAMETERS[self.correction.method]), mode="json"
        )

    def to_dict(self) -> dict[str, Any]:
        verdict = {"after": asdict(self.after), "helps": self.helps, "reason": self.reason}
        return self.parameters | verdict


@dataclass(frozen=True)
class Finding:
    """One question. With too few labels there are no trials, and no figures."""

    groups: int
    reason: str
    before: Figures | None = None
    trials: tuple[Trial, ...] = ()
    chosen: Trial | None = None

    def to_dict(self) -> dict[str, Any]:
        after = self.chosen.after if self.chosen else self.before
        return {
            "groups": self.groups,
            "method": self.chosen.method if self.chosen else None,
            "reason": self.reason,
            "before": asdict(self.before) if self.before else None,
            "after": asdict(after) if after else None,
            "tried": {trial.method: trial.to_dict() for trial in self.trials},
        }


@dataclass(frozen=True, repr=False)
class Recalibrated:
    policy: Policy  # With the corrections that help.
    questions: Mapping[str, Finding]
    fit_share: float
    changed: int  # Cases whose action changes while the thresholds stay as they are.
    newly_allowed: int
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Recalibrated: {self.verdict}>"

    @property
    def corrected(self) -> list[str]:
        return [name for name, finding in self.questions.items() if finding.chosen]

    @property
    def verdict(self) -> str:
        if not self.corrected:
            return "No correction clearly helps, so the answers stay as recorded."
        among = counted(len(self.questions), "question")
        return f"Corrected {len(self.corrected)} of {among}: {listed(self.corrected)}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "corrected": self.corrected,
            "questions": {name: finding.to_dict() for name, finding in self.questions.items()},
            "fit_share": self.fit_share,
            "probability_floor": FLOOR,
            "changed": self.changed,
            "newly_allowed": self.newly_allowed,
            "warnings": list(self.warnings),
        }
