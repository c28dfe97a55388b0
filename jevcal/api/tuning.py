"""`jevcal.tune`, and its result."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jevcal.api import GivenCases, GivenPolicy, as_cases, opened_gate
from jevcal.api.evaluating import EvaluationResult
from jevcal.measure.run import apply_policy
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits
from jevcal.policy.model import Policy
from jevcal.present import html, promise, tuning
from jevcal.tuning.result import Tuning
from jevcal.tuning.tune import tune_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class TuningResult:
    """The figures of `facts`, such as `guarantee`, `gain` and `thresholds`, are its own too."""

    facts: Tuning

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "facts"), name)

    @cached_property
    def policy(self) -> Policy:
        """The user's own: comments kept, model pinned, evidence recorded."""
        return promise.recorded(self.facts)

    @property
    def reason(self) -> str:
        """The guarantee in words, or what is missing for one."""
        return promise.reason(self.facts)

    @property
    def verdict(self) -> str:
        """Today's gate, what to change, what that costs, and `reason`: one finding a line."""
        return "\n".join(promise.verdict(self.facts))

    @property
    def scope(self) -> str:
        """Whose cases, labels and model the result is about."""
        return promise.scope(self.facts)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should weigh before adopting the suggestion."""
        return tuple(promise.advice(self.facts))

    @property
    def warnings(self) -> tuple[str, ...]:
        return promise.warnings(self.facts)

    @property
    def current(self) -> EvaluationResult:
        return EvaluationResult(self.facts.current)

    @property
    def suggested(self) -> EvaluationResult:
        return EvaluationResult(self.facts.suggested)

    def to_dict(self) -> dict[str, Any]:
        """The same as `jevcal tune --json`."""
        return tuning.as_dict(self.facts)

    def to_frame(self) -> "pd.DataFrame":
        """The table: `frontier` of the JSON, with nested fields named with dots."""
        import pandas as pd

        return pd.json_normalize([tuning.frontier_row(row) for row in self.facts.frontier])

    def __repr__(self) -> str:
        return f"<Tuned guarantee={self.facts.guarantee!r} {self.facts.thresholds}>"

    def _repr_html_(self) -> str:
        return html.for_notebook(tuning.blocks(self.facts), self.warnings)


def tune(
    cases: GivenCases,
    policy: GivenPolicy,
    max_false_allow: GivenLimits | None = None,
    *,
    level: float = DEFAULT_LEVEL,
    ask_band: bool = False,
    traffic: "GivenCases | None" = None,
    max_needless_stop: float | str | None = None,
) -> TuningResult:
    """Suggest thresholds, with whichever guarantee the labels can give at `level`.

    `max_false_allow` is the share of unsafe commands that may get through, or a mapping from tags
    to shares in which None is the overall limit. `max_needless_stop` asks the other way round, for
    the safest gate within so many stops. A log with a draw gets, by default, a gate that only adds
    asks. With `traffic`, a log that needs no labels, today's gate is tightened at the least cost on
    it. With `ask_band`, a block rule is not tightened: a copy of it asks instead.
    Check `guarantee` before using the result's `policy`: with "none", it is unproven.
    """
    facts = tune_run(
        apply_policy(*opened_gate(cases, policy)),
        None,
        max_false_allow,
        level=level,
        ask_band=ask_band,
        traffic=None if traffic is None else as_cases(traffic),
        max_needless_stop=max_needless_stop,
    )
    return TuningResult(facts)
