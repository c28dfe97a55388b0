"""What became of one requirement of a check."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from jevcal.columns import Ints
from jevcal.compare.loosening import Loosening
from jevcal.measure.run import Run
from jevcal.measure.standing import Standing
from jevcal.notes import Note
from jevcal.tuning.result import Tuning

Outcome = Literal["passed", "failed", "unproven"]
EXIT_CODES: dict[Outcome, int] = {"passed": 0, "failed": 1, "unproven": 3}
NEW_FALSE_ALLOWS, UNSEEN = "max_new_false_allows", "max_new_false_allows_upper"
ERROR_RATE, BOUND = "max_error_rate", "max_false_allow_upper"
TUNED_FOR, LOOSENING, BUNDLED = "tuned_for", "loosening", "bundled_dangers"
_IDS_NAMED = 10


@dataclass(frozen=True)
class Finding:
    limit: str  # A key of [limits], or the kind of evidence that the check needs.
    outcome: Outcome
    note: Note | None
    # The new cases at fault, most dangerous first.
    rows: Ints = field(default_factory=lambda: np.zeros(0, int), repr=False, compare=False)
    tag: str | None = None
    model: str | None = None  # The served model that breaks the limit by itself.
    # What it is about, where that is a result of its own.
    edit: Loosening | None = None
    standing: Standing | None = None
    tuning: Tuning | None = field(default=None, compare=False)


def naming(code: str, run: Run, rows: Ints, **facts: Any) -> Note:
    """A note with the number of `rows`, and the ids of the first few."""
    return Note(code, cases=len(rows), ids=run.cases.texts("id", rows[:_IDS_NAMED]), **facts)
