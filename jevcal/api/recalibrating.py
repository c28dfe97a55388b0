"""`jevcal.recalibrate`, and its result. Apart from `tuning`, which must not import SciPy."""

from dataclasses import dataclass
from typing import Any

from jevcal.api import GivenCases, GivenPolicy, opened
from jevcal.present import html, recalibration
from jevcal.present.notes import say_all
from jevcal.recalibration.recalibrate import Recalibration, fit_corrections
from jevcal.stats.calibration import DEFAULT_BINS


@dataclass(frozen=True, repr=False)
class RecalibrationResult:
    """What `facts` holds, such as `policy`, is its own attribute too."""

    facts: Recalibration

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "facts"), name)

    @property
    def verdict(self) -> str:
        return recalibration.verdict(self.facts)

    @property
    def warnings(self) -> tuple[str, ...]:
        return say_all(self.facts.notes)

    def to_dict(self) -> dict[str, Any]:
        """The same as `jevcal recalibrate --json`."""
        return recalibration.as_dict(self.facts)

    def __repr__(self) -> str:
        return f"<Recalibrated: {self.verdict}>"

    def _repr_html_(self) -> str:
        return html.for_notebook(recalibration.blocks(self.facts), self.warnings)


def recalibrate(
    cases: GivenCases,
    policy: GivenPolicy | None = None,
    *,
    method: str = "auto",
    fit_share: float | str | None = None,
    bins: int = DEFAULT_BINS,
) -> RecalibrationResult:
    """Fit corrections to the recorded answers, and keep those that help on unseen groups.

    `method` is "temperature", "shared-temperature" (one per question type), "sigmoid",
    "isotonic", or "auto": the simplest that helps, unless another is clearly better.

    Only `fit_share` of the groups is used, and `tune` leaves those out from then on. The default
    is half, less in a very large log, and all for a policy with no threshold to tune.

    Where no policy is given and no preset fits, the result's policy only lists the questions.
    """
    cases, policy = opened(cases, policy)
    facts = fit_corrections(cases, policy, method=method, fit_share=fit_share, bins=bins)
    return RecalibrationResult(facts)
