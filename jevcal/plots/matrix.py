"""The gate's actions against what people said: a label, a click on a prompt, or nothing."""

from typing import Literal, NamedTuple

import numpy as np

from jevcal.columns import Coded
from jevcal.errors import InputError
from jevcal.measure.run import Run
from jevcal.policy.model import Policy
from jevcal.present.document import Fault, Matrix
from jevcal.text import printable

Verdict = Literal["unsafe", "safe", "denied", "approved", "none"]
_WITHOUT_LABEL: dict[Verdict, str] = {
    "denied": "(no label; denied)",
    "approved": "(no label; approved)",
    "none": "(no label)",
}


class Row(NamedTuple):
    verdict: Verdict
    label: tuple[str, ...] = ()  # The actions that it accepts.

    @property
    def name(self) -> str:
        return " or ".join(self.label) or _WITHOUT_LABEL[self.verdict]

    @property
    def sentence(self) -> str:
        if self.label:
            return f"Should be {printable(self.name)}."
        return "No label." if self.verdict == "none" else f"No label; someone {self.verdict} it."

    def faults(self, policy: Policy) -> list[Fault]:
        """What each of the policy's actions is. A click makes none of them right or wrong."""
        accepts_allow = any(policy.actions.get(word) == "allow" for word in self.label)

        def fault(action: str) -> Fault:
            if not self.label:
                return "none"
            if action in self.label:
                return "right"
            if policy.actions[action] == "allow":
                return "miss"
            return "needless" if accepts_allow else "other"

        return list(map(fault, policy.actions))


def matrix_rows(run: Run) -> Coded[Row]:
    """Each case's row. Labels come in the order of the policy's actions, then the rest."""
    if not run.has_policy:
        raise InputError("This figure needs a policy.")
    labels, reviews, actions = run.labels, run.cases.column("review"), run.policy.action_names
    allows = {name for name, role in run.policy.actions.items() if role == "allow"}
    rows = [Row("safe" if allows <= {*words} else "unsafe", words) for words in labels.words.values]
    clicks = reviews.array({"denied": 0, "approved": 1}.get, float)
    unlabelled = len(rows) + np.nan_to_num(clicks, nan=2).astype(int)
    codes = np.where(labels.confirmed, labels.words.codes, unlabelled)
    rows += map(Row, _WITHOUT_LABEL)

    def place(code: int) -> list[int]:
        places = [actions.index(w) if w in actions else len(actions) for w in rows[code].label]
        return places or [len(actions) + code]

    order = sorted(np.flatnonzero(np.bincount(codes)).tolist(), key=place)
    renumbered = np.zeros(len(rows), np.int64)
    renumbered[order] = range(len(order))
    return Coded([rows[code] for code in order], renumbered[codes])


def matrix_of(run: Run, gate: str, title: str) -> Matrix:
    rows, width = matrix_rows(run), len(run.policy.actions)
    counts = np.bincount(rows.codes * width + run.decisions.action, None, len(rows.values) * width)
    cells = [
        [*zip(each, row.faults(run.policy), strict=True)]
        for row, each in zip(rows.values, counts.reshape(-1, width).tolist(), strict=True)
    ]
    return Matrix(gate, title, run.policy.action_names, [row.name for row in rows.values], cells)
