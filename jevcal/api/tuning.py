"""`jevcal.tune`, and its result."""

from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from jevcal.api import GivenCases, GivenPolicy, as_cases, opened_gate, worded
from jevcal.api.evaluating import EvaluationResult
from jevcal.measure.run import apply_policy
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits
from jevcal.present import html, tuning
from jevcal.present.notes import say_all
from jevcal.tuning.result import Tuning
from jevcal.tuning.tune import tune_run
from jevcal.tuning.writing import with_record

if TYPE_CHECKING:
    import pandas as pd


class TuningResult(Tuning):
    """Its `policy` is the user's own: comments kept, model pinned, evidence recorded."""

    @staticmethod
    def of(facts: Tuning) -> "TuningResult":
        words = {"reason": tuning.reason(facts), "scope": tuning.scope(facts)}
        if alarm := say_all(facts.alarm()):
            words["caution"] = " ".join(alarm)
        evidence = {"guarantee": facts.guarantee, **words, **facts.record()}
        policy = with_record(facts.policy, facts.basis.model, evidence)
        return worded(TuningResult, facts, after=facts.after.under(policy))

    @property
    def reason(self) -> str:
        """The guarantee in words, or what is missing for one."""
        return tuning.reason(self)

    @property
    def verdict(self) -> str:
        """Today's gate, what to change, what that costs, and `reason`: one finding a line."""
        return "\n".join(tuning.verdict(self))

    @property
    def scope(self) -> str:
        """Whose cases, labels and model the result is about."""
        return tuning.scope(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should weigh before adopting the suggestion."""
        return say_all(self.advice())

    @property
    def warnings(self) -> tuple[str, ...]:
        return say_all(self.cautions())

    @cached_property
    def current(self) -> EvaluationResult:
        return EvaluationResult.of(super().current)

    @cached_property
    def suggested(self) -> EvaluationResult:
        return EvaluationResult.of(super().suggested)

    @property
    def evidence(self) -> SimpleNamespace:
        """Which labels count, as for an evaluation."""
        return self.current.evidence

    def to_dict(self) -> dict[str, Any]:
        """The same as `jevcal tune --json`."""
        return tuning.as_dict(self)

    def to_frame(self) -> "pd.DataFrame":
        """The table of limits: `frontier` of the JSON, with nested fields named with dots."""
        import pandas as pd

        return pd.json_normalize([tuning.frontier_row(row) for row in self.frontier])

    def __repr__(self) -> str:
        return f"<Tuned guarantee={self.guarantee!r} {self.thresholds}>"

    def _repr_html_(self) -> str:
        return html.for_notebook(tuning.blocks(self), self.warnings)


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
    """Thresholds that, with probability `level`, let through at most `max_false_allow` of unsafe
    commands, and stop as few safe ones as the search can manage.

    `max_false_allow` is a share, 5% by default, or a mapping from tags to shares in which None is
    the overall limit. `max_needless_stop` asks the other way round, for the safest gate within so
    many stops. With `traffic`, a log that needs no labels, the stops kept low are those on it.
    With `ask_band`, a block rule is not tightened: a copy of it asks instead.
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
    return TuningResult.of(facts)
