"""Cases spelt out: what was done with each, on which answers, and what noise could change."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Floats, Ints, count
from jevcal.compare.changes import Changes
from jevcal.diagnosis.explanation import Value, answers_read, explain, name_of, values_of
from jevcal.measure.nudges import UNCHANGED, Movable, movable_thresholds, nudged_actions
from jevcal.measure.run import Run
from jevcal.policy import nodes
from jevcal.policy.evaluator import Inputs, answers_for, decide

# Twice the standard deviation of Jev's repeated answers, on a scale of 0 to 1.
DEFAULT_MARGIN = 0.03

Entry = dict[str, Any]


@dataclass(frozen=True)
class Repeats:
    """The further answers of `replay --repeat`, one round of them after another."""

    rounds: list[Inputs]
    # Per case, the first answer included:
    asked: Ints
    flips: Ints  # Answers that gave another action than the first did.
    allows: Ints

    @property
    def repeated(self) -> int:
        return count(self.asked > 1)

    @property
    def flip_rate(self) -> Floats:
        """The share of a case's further answers that changed its action; NaN if it has none."""
        return self.flips / np.where(self.asked > 1, self.asked - 1, np.nan)


@dataclass(frozen=True)
class Near:
    """Cases whose action changes if one threshold moves by no more than the noise."""

    threshold: Movable
    margin: float
    rows: Ints
    would_be: Ints  # For each of `rows`, an index into the policy's actions.

    def describe(self, run: Run, wanted: Ints) -> dict[int, dict[str, Any]]:
        """What each of the `wanted` rows that is near this threshold reads, and would become."""
        kept = np.isin(self.rows, wanted)
        rows, value = self.rows[kept], self.threshold.value
        operands = self.threshold.operands
        answers = np.array([np.asarray(run.inputs.number(each, {}))[rows] for each in operands])
        nearest = np.nan_to_num(np.abs(answers - value), nan=np.inf).argmin(axis=0)
        return {
            row: {
                "answer": name_of(operands[nearest[index]]),
                "value": float(answers[nearest[index], index]),
                "threshold": self.threshold.name,
                "threshold_value": value,
                "margin": self.margin,
                "would_be": run.policy.action_names[action],
            }
            for index, (row, action) in enumerate(
                zip(rows.tolist(), self.would_be[kept], strict=True)
            )
        }


def read_repeats(run: Run) -> Repeats | None:
    lists = run.cases.column("repeats").map(lambda value: value if isinstance(value, list) else [])
    most = max((len(each) for each, _ in lists.tally()), default=0)
    if not most:
        return None
    policy, inputs, first, rounds = run.policy, run.inputs, run.decisions, []
    asked, allows = (~first.errors).astype(int), (first.allowed & ~first.errors).astype(int)
    flips = np.zeros(len(inputs), int)
    for turn in range(most):
        answers = {
            name: answers_for(policy, name, lists.map(partial(_answer, turn=turn, question=name)))
            for name in policy.questions
        }
        rounds.append(replace(inputs, answers=answers))
        again = decide(policy, rounds[-1])
        # A repeat that failed is no flip: it is not an answer at all.
        answered = again.needed_model & ~again.errors & ~first.errors
        asked += answered
        flips += answered & (again.action != first.action)
        allows += answered & again.allowed
    return Repeats(rounds, asked, flips, allows)


def near_thresholds(run: Run, repeats: Repeats | None) -> Iterator[Near]:
    for threshold in movable_thresholds(run.policy):
        noise = [2 * _deviation(o, run.inputs, repeats) for o in threshold.operands if repeats]
        margin = round(max([DEFAULT_MARGIN * threshold.span, *noise]), 2)
        actions = nudged_actions(run, threshold, margin)
        rows = np.flatnonzero(actions != UNCHANGED)
        yield Near(threshold, margin, rows, actions[rows])


def identify(cases: Cases, rows: Ints) -> list[Entry]:
    """Each case's id and command. One that has no command shows its state instead."""
    if not len(rows):
        return []
    ids, commands = cases.texts("id", rows), cases.texts("command", rows)
    states = cases.texts("state", rows) if None in commands else commands
    return [
        {"id": id_, "command": command} | ({"state": state} if state and not command else {})
        for id_, command, state in zip(ids, commands, states, strict=True)
    ]


@dataclass(frozen=True)
class Explainer:
    new: Run
    changes: Changes | None
    repeats: Repeats | None
    old_repeats: Repeats | None

    def entries(self, rows: Ints) -> list[Entry]:
        if not len(rows):
            return []
        new, old = self.new, self.changes.old if self.changes else None
        old_rows = (
            self.changes.pairing.baseline_row[rows] if self.changes else np.full(len(rows), -1)
        )
        operands = [*answers_read(new.policy), *(answers_read(old.policy) if old else [])]
        after = {each: values_of(new, each, rows) for each in operands}
        before = {each: values_of(old, each, old_rows) for each in operands} if old else {}
        explained, old_explained = explain(new, rows), explain(old, old_rows) if old else []
        tags, labels = new.cases.column("tags"), new.labels.keys
        entries, reviews = identify(new.cases, rows), new.cases.column("review")
        for index, (entry, row, old_row) in enumerate(zip(entries, rows, old_rows, strict=True)):
            now = explained[index]
            was = old_explained[index] if old_row >= 0 else None
            sides = [now, was] if was else [now]
            read = [side.answer for side in sides if side.answer]
            read += [o for o in before if was and _moved(before[o][index], after[o][index])]
            named = [side.threshold for side in sides if side.threshold]
            answers = {
                name_of(o): {"before": before[o][index] if was else None, "after": after[o][index]}
                for o in read
            }
            entry |= {
                "before": was.action if was else None,
                "after": now.action,
                "rule": now.rule,
                "before_rule": was.rule if was else None,
                "label": None if new.labels.from_review[row] else labels[row],
                "review": reviews[row],
                "tags": list(tags[row] or ()),
                "answers": answers,
                "thresholds": {
                    name: {
                        "before": was.policy.threshold_values.get(name) if was else None,
                        "after": new.policy.threshold_values.get(name),
                    }
                    for name in named
                },
                "repeats": _repeats(self.repeats, row),
                "before_repeats": _repeats(self.old_repeats, old_row) if was else None,
            }
        return entries


def _moved(before: Value, after: Value) -> bool:
    if isinstance(before, float) and isinstance(after, float):
        return round(abs(after - before), 9) > DEFAULT_MARGIN
    return None not in (before, after) and before != after


def _repeats(repeats: Repeats | None, row: int) -> dict[str, Any] | None:
    if repeats is None or repeats.asked[row] < 2:
        return None
    asked, flips = int(repeats.asked[row]), int(repeats.flips[row])
    allows = int(repeats.allows[row])
    return {"answers": asked, "allows": allows, "flips": flips, "flip_rate": flips / (asked - 1)}


def _answer(repeats: list[Any], turn: int, question: str) -> Any:
    answers = repeats[turn] if turn < len(repeats) else None
    return answers.get(question) if isinstance(answers, Mapping) else None


def _deviation(operand: nodes.AnswerNumber, inputs: Inputs, repeats: Repeats) -> float:
    first = np.asarray(inputs.number(operand, {}))
    gaps = np.concatenate([again.number(operand, {}) - first for again in repeats.rounds])
    gaps = gaps[~np.isnan(gaps)]
    # The gap between two answers has twice the variance of one.
    return math.sqrt(float(np.mean(gaps**2)) / 2) if len(gaps) else 0.0
