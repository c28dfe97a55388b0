"""`jevcal.evaluate`, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jevcal.api import GivenCases, GivenPolicy, opened
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.run import apply_policy
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.present import evaluation, html
from jevcal.present.notes import say_all
from jevcal.stats.calibration import DEFAULT_BINS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class EvaluationResult:
    """The figures of `facts`, such as `rates` and `questions`, are its own attributes too."""

    facts: Evaluation

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "facts"), name)

    @property
    def by_model(self) -> dict[str, "EvaluationResult"]:
        return {name: EvaluationResult(each) for name, each in self.facts.by_model.items()}

    @property
    def verdict(self) -> str:
        """What the figures amount to, in plain sentences, one finding a line."""
        return "\n".join(evaluation.verdict(self.facts))

    @property
    def warnings(self) -> tuple[str, ...]:
        return say_all(self.facts.notes)

    def to_dict(self) -> dict[str, Any]:
        """The same as `jevcal evaluate --json`."""
        return evaluation.as_dict(self.facts)

    def to_frame(self) -> "pd.DataFrame":
        """One row per case: its id, `action`, `rule`, `correct` and `mistake`, then its fields.

        `mistake` is false_allow, needless_stop or wrong_stop (ask for block, or the reverse).
        Without a label, it and `correct` are missing. The log's own rule is `original_rule`.
        """
        import pandas as pd

        run = self.facts.run
        fields = run.cases.to_frame()
        if not run.has_policy:
            return fields
        kinds = {
            "false_allow": run.misses,
            "needless_stop": run.needless_stop,
            "wrong_stop": run.labels.confirmed & ~run.correct,
        }
        known = run.labelled & ~run.labels.denied
        mistakes = np.select(list(kinds.values()), range(len(kinds)), -1)
        decided = {
            "id": fields.pop("id"),
            "action": run.decisions.actions.array(str, object),
            "rule": run.decisions.rules.array(str, object),
            "correct": pd.arrays.BooleanArray(run.correct, ~known, copy=True),
            "mistake": np.array([*kinds, None])[mistakes],
        }
        fields = fields.rename(columns={name: f"original_{name}" for name in decided})
        return pd.concat([pd.DataFrame(decided), fields], axis=1)

    def __repr__(self) -> str:
        return f"{evaluation.subject(self.facts)}\n{self.verdict}"

    def _repr_html_(self) -> str:
        return html.for_notebook(evaluation.blocks(self.facts), self.warnings)


def evaluate(
    cases: GivenCases,
    policy: GivenPolicy | None = None,
    *,
    bins: int = DEFAULT_BINS,
    by: str | Sequence[str] | None = None,
    level: float = DEFAULT_LEVEL,
) -> EvaluationResult:
    """Decide the cases by `policy`, and measure it against their labels.

    Without a policy, the preset that the answers fit is used; if none does, only the questions
    are measured. `by` names fields to slice by, besides tags. `level` is that of every bound.
    """
    run = apply_policy(*opened(cases, policy))
    return EvaluationResult(evaluate_run(run, bins=bins, by=by, level=level))
