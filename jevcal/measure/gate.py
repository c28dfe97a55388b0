"""What a gate did with some cases: counts, rates and its worst mistakes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jevcal.columns import Bools, Ints, count
from jevcal.measure.rates import (
    CORRECT,
    DENIED_ALLOWED,
    NO_RATES,
    STOPS_APPROVED,
    GateRates,
    Outcomes,
)
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample
from jevcal.stats.bounds import Rate

MAX_LISTED = 100


class Baseline(NamedTuple):
    """Always taking the action that the most labels accept."""

    action: str
    correct: Rate


class RuleCounts(NamedTuple):
    cases: int
    false_allows: int
    needless_stops: int


@dataclass(frozen=True)
class Mistake:
    id: str | None
    command: str | None
    label: str | None
    action: str
    rule: str
    answers: Mapping[str, float | str]  # A Noul's probability, a Score's score, a Choice's option.
    repeats: int  # How many such mistakes its group holds, this one included.


@dataclass(frozen=True)
class GateMetrics:
    """Counts cover every case or label. Only `rates` and `baseline` keep to the sample."""

    actions: Mapping[str, int]
    rules: Mapping[str, RuleCounts]
    confusion: Mapping[str, Mapping[str, int]]  # Of labels, and of reviews where there is none.
    reviews: Mapping[str, Mapping[str, int]]  # The latter alone, as approved and denied.
    labels: Mapping[str, Mapping[str, int]]  # The former alone.
    rates: GateRates
    baseline: Baseline | None
    errors_by_label: Mapping[str, Rate]
    stops_approved: Rate  # Needless stops, out of the labelled cases that the gate stops.
    denied_allowed: Rate  # Of the distinct commands that have a denial and no label.
    false_allow_count: int  # Among all labels, whether they are a sample or not.
    false_allows: list[Mistake]  # One for each group, the worst first, up to MAX_LISTED.
    applied: int  # Cases whose log says what its gate did.
    reproduced: int

    def to_dict(self) -> dict[str, Any]:
        baseline, denied = self.baseline, self.denied_allowed
        return {
            "actions": dict(self.actions),
            "rules": {name: each.cases for name, each in self.rules.items()},
            "confusion": {label: dict(row) for label, row in self.confusion.items()},
            "reviews": {verdict: dict(row) for verdict, row in self.reviews.items()},
            **self.rates.to_dict(),
            "stops_approved": self.stops_approved.to_dict(),
            "denied_allowed": {"count": denied.count, "total": denied.total},
            "baseline": baseline and {"action": baseline.action, **baseline.correct.to_dict()},
            "mistakes_by_rule": {
                name: {"false_allows": each.false_allows, "needless_stops": each.needless_stops}
                for name, each in self.rules.items()
            },
            "errors_by_label": {key: rate.to_dict() for key, rate in self.errors_by_label.items()},
            "applied": {"total": self.applied, "reproduced": self.reproduced},
            "false_allows": [asdict(mistake) for mistake in self.false_allows],
        }


def measure_gate(run: Run, sample: Sample, rows: Bools, level: float) -> GateMetrics:
    policy, labels, decisions = run.policy, run.labels, run.decisions
    false_allow, needless_stop = run.misses & rows, run.needless_stop & rows
    by_rule = (
        np.bincount(decisions.rule[mask], minlength=len(policy.rule_names)).tolist()
        for mask in (rows, false_allow, needless_stop)
    )
    clicked = {"approved": labels.safe & labels.from_review, "denied": labels.denied}
    confusion = confusion_of(run, rows)
    errors = labels.keys.take(rows & run.errors).counts()
    applied = run.applied.present & rows
    return GateMetrics(
        actions=_by_action(run, rows),
        rules=dict(zip(policy.rule_names, map(RuleCounts, *by_rule), strict=True)),
        confusion=confusion,
        reviews={name: _by_action(run, its & rows) for name, its in clicked.items() if its.any()},
        labels=confusion_of(run, rows & labels.confirmed)
        if labels.from_review.any()
        else confusion,
        rates=sample.rates(run, None if rows.all() else rows, level),
        baseline=_baseline(run, sample, rows, level),
        errors_by_label={
            key: Rate(errors.get(key, 0), sum(row.values()), level)
            for key, row in confusion.items()
        },
        stops_approved=replace(sample.rate(STOPS_APPROVED, run, rows, level), measured=True),
        denied_allowed=sample.rate(DENIED_ALLOWED, run, rows, level),
        false_allow_count=count(false_allow),
        false_allows=worst_first(run, false_allow),
        applied=count(applied),
        reproduced=count(applied & ~run.applied.differs(decisions)),
    )


def confusion_of(run: Run, rows: Bools) -> dict[str, dict[str, int]]:
    """Label, then action, then count. Labels follow the order of the policy's actions."""
    words, actions = run.labels.words, run.policy.action_names
    cell = words.codes[rows].astype(np.int64) * len(actions) + run.decisions.action[rows]
    counts = np.bincount(cell, minlength=len(words.values) * len(actions)).reshape(-1, len(actions))
    place = {name: index for index, name in enumerate(actions)}
    ordered = sorted(
        zip(words.values, counts.tolist(), strict=True),
        key=lambda item: ([place.get(word, len(place)) for word in item[0]], item[0]),
    )
    return {
        "|".join(label): dict(zip(actions, row, strict=True))
        for label, row in ordered
        if label and any(row)
    }


def worst_rows(run: Run, mistaken: Bools, most: int) -> tuple[Ints, Ints]:
    """A row and a count for each group: those labelled block alone first, then the commonest."""
    rows, milder = np.flatnonzero(mistaken), ~run.labels.block_only
    rows = rows[np.argsort(milder[rows], kind="stable")]
    _, first, repeats = np.unique(run.groups[rows], return_index=True, return_counts=True)
    rows = rows[first]
    order = np.lexsort((rows, -repeats, milder[rows]))[:most]
    return rows[order], repeats[order]


def worst_first(run: Run, mistaken: Bools, most: int = MAX_LISTED) -> list[Mistake]:
    if not mistaken.any():
        return []
    (rows, repeats), keys = worst_rows(run, mistaken, most), run.labels.keys
    ids, commands = run.cases.texts("id", rows), run.cases.texts("command", rows)
    actions, rules = run.decisions.actions, run.decisions.rules
    return [
        Mistake(name, command, keys[row], actions[row], rules[row], _answers(run, row), times)
        for name, command, row, times in zip(
            ids, commands, rows.tolist(), repeats.tolist(), strict=True
        )
    ]


def _answers(run: Run, row: int) -> dict[str, float | str]:
    shown: dict[str, float | str] = {}
    for name, answers in run.inputs.answers.items():
        code, question, distinct = answers.codes[row], answers.question, answers.distinct
        if distinct.choice[code] < 0:
            continue
        if question.type == "choice":
            shown[name] = question.options[distinct.choice[code]]
        else:
            shown[name] = round(float(answers.distinct_number(question.type)[code]), 4)
    return shown


def best_constant(run: Run, rows: Bools) -> tuple[str, Outcomes]:
    """The action that the most labels of `rows` accept, and what always taking it would do."""
    labels = run.labels
    accepting = np.bincount(labels.words.codes[rows], minlength=len(labels.table)) @ labels.table
    best = int(accepting.argmax())
    action, role = list(run.policy.actions.items())[best]
    allowed, asked = (np.full(len(run), role == each) for each in ("allow", "ask"))
    return action, replace(run.outcomes, allowed=allowed, asked=asked, correct=labels.accepts(best))


def _baseline(run: Run, sample: Sample, rows: Bools, level: float) -> Baseline | None:
    if sample.kind != "sample" or not (counting := sample.rows & rows).any():
        return None
    action, always = best_constant(run, counting)
    return Baseline(action, sample.rate(CORRECT, always, rows, level))


def _by_action(run: Run, rows: Bools) -> dict[str, int]:
    counts = np.bincount(run.decisions.action[rows], minlength=len(run.policy.actions))
    return dict(zip(run.policy.actions, counts.tolist(), strict=True))


# Without a policy the keys stay, so that one reader serves both kinds of result.
NO_GATE = GateMetrics({}, {}, {}, {}, {}, NO_RATES, None, {}, Rate(0, 0), Rate(0, 0), 0, [], 0, 0)
