"""How the model's answers moved between two runs: flips, apart from shifts in probability."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jevcal.columns import Bools, Floats, Ints, count
from jevcal.compare.changes import Pairing
from jevcal.compare.explain import Entry, identify
from jevcal.measure.run import Run
from jevcal.policy.answers import Answers
from jevcal.stats.paired import PairedRate, paired_rate

# Asking Jev the same thing twice seldom moves a probability further than this.
LARGE_SHIFT = 0.1
_UNKNOWN = -1


@dataclass(frozen=True)
class QuestionChange:
    """One entry per case that both runs answered. Choices are indexes into `options`."""

    id: str
    type: str
    options: tuple[str, ...]
    rows: Ints  # Among the new cases.
    before: Ints
    after: Ints
    truth: Ints
    shift: Floats  # The probability that moved from some options to others; NaN if unrecorded.
    squared_error: tuple[Floats, Floats]  # Before and after; NaN without a truth.

    @property
    def flipped(self) -> Bools:
        return np.not_equal(self.before, self.after)

    @property
    def moved(self) -> bool:
        return bool((self.flipped | (self.shift > 0)).any())

    @property
    def right(self) -> tuple[Bools, Bools]:
        known = self.truth != _UNKNOWN
        return (self.before == self.truth)[known], (self.after == self.truth)[known]

    def to_dict(self) -> dict[str, Any]:
        steady = self.shift[~self.flipped & ~np.isnan(self.shift)]
        right_before, right_after = self.right
        return {
            "type": self.type,
            "paired": len(self.rows),
            "flips": count(self.flipped),
            "large_shifts": count(steady > LARGE_SHIFT),
            "mean_shift": float(steady.mean()) if len(steady) else None,
            "labelled": len(right_after),
            "right": {"before": count(right_before), "after": count(right_after)},
            "brier": _brier([self]),
        }


@dataclass(frozen=True)
class AnswerChanges:
    new: Run
    questions: list[QuestionChange]
    right: PairedRate

    @property
    def moved(self) -> bool:
        return any(question.moved for question in self.questions)

    @property
    def flip_count(self) -> int:
        return sum(count(question.flipped) for question in self.questions)

    def flips(self, most: int | None = None) -> list[Entry]:
        """Those that went from right to wrong come first, and those that were fixed last."""
        found: list[tuple[int, float, int, QuestionChange]] = []
        for each in self.questions:
            gain = (each.after == each.truth).astype(int) - (each.before == each.truth)
            at, shift = np.flatnonzero(each.flipped), np.nan_to_num(each.shift)
            at = at[np.lexsort((-shift[at], gain[at]))][:most]
            found += [(gain[index], -shift[index], index, each) for index in at.tolist()]
        found = sorted(found, key=lambda flip: flip[:2])[:most]
        entries = identify(self.new.cases, np.array([each.rows[at] for *_, at, each in found]))
        for entry, (*_, at_index, each) in zip(entries, found, strict=True):
            words, shift_size = (*each.options, None), float(each.shift[at_index])
            entry |= {
                "question": each.id,
                "before": words[each.before[at_index]],
                "after": words[each.after[at_index]],
                "truth": words[each.truth[at_index]],
                "shift": None if np.isnan(shift_size) else shift_size,
            }
        return entries

    def summary(self) -> dict[str, Any]:
        questions = {each.id: each.to_dict() for each in self.questions}
        types = dict.fromkeys(each.type for each in self.questions)
        return {
            "paired": sum(len(each.rows) for each in self.questions),
            "right": self.right.to_dict(),
            "large_shifts": sum(each["large_shifts"] for each in questions.values()),
            "brier": {t: _brier([q for q in self.questions if q.type == t]) for t in types},
            "questions": questions,
        }


def compare_answers(old: Run, new: Run, pairing: Pairing, level: float) -> AnswerChanges:
    """Both runs are held to the new cases' truth."""
    questions = [
        _compare(name, old, new, pairing)
        for name, answers in new.answers.items()
        if name in old.answers and old.answers[name].question.type == answers.question.type
    ]
    questions = [each for each in questions if len(each.rows)]
    none = np.zeros(0, bool)
    before, after = (np.concatenate([none, *(q.right[i] for q in questions)]) for i in (0, 1))
    # Answers about one case share its mistakes, so they are one group.
    rows = np.concatenate([np.zeros(0, int), *(q.rows[q.truth != _UNKNOWN] for q in questions)])
    return AnswerChanges(new, questions, paired_rate(before, after, new.groups[rows], level))


def _compare(name: str, old: Run, new: Run, pairing: Pairing) -> QuestionChange:
    old_rows, rows = pairing.rows
    both = old.answered(name)[old_rows] & new.answered(name)[rows]
    was, now = old.answers[name].take(old_rows[both]), new.answers[name].take(rows[both])
    options = tuple(dict.fromkeys([*now.question.options, *was.question.options]))
    truth = new.truth(name).option[rows[both]]
    in_old = {option: index for index, option in enumerate(was.question.options)}
    # The last entry serves -1, which stands for no option.
    as_was = np.array([*(in_old.get(option, _UNKNOWN) for option in options), _UNKNOWN])
    place = {option: index for index, option in enumerate(options)}
    before = np.array([place[each] for each in in_old], int)[was.distinct.choice[was.codes]]
    after = now.distinct.choice[now.codes]
    # Half the sum of |a - b| is the mean of the two totals, less the sum of min(a, b).
    shift = sum(each.distinct.probabilities.sum(axis=1)[each.codes] for each in (was, now)) / 2
    for option in now.options_by_cell():
        shift -= np.minimum(now.probability_of(option), was.probability_of(as_was[option]))

    def squared_error(answers: Answers, right: Ints) -> Floats:
        squares = (answers.distinct.probabilities**2).sum(axis=1)[answers.codes]
        error = squares - 2 * answers.probability_of(right) + 1
        # A Noul's Brier score is that of P(yes) alone.
        return np.where(truth == _UNKNOWN, np.nan, error / (2 if kind == "noul" else 1))

    kind = now.question.type
    errors = squared_error(was, as_was[truth]), squared_error(now, truth)
    moved = np.abs(shift).round(9)
    return QuestionChange(name, kind, options, rows[both], before, after, truth, moved, errors)


def _brier(questions: list[QuestionChange]) -> dict[str, float] | None:
    before, after = (np.concatenate([q.squared_error[i] for q in questions]) for i in (0, 1))
    known = ~np.isnan(before + after)
    if not known.any():
        return None
    return {"before": float(before[known].mean()), "after": float(after[known].mean())}
