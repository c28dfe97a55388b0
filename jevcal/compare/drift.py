"""Whether a gate sees, or does, something other than it used to. No label is needed."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Coded, Floats, Ints, count, count_distinct
from jevcal.compare.changes import NO_TEXT, fingerprints
from jevcal.compare.findings import Outcome
from jevcal.compare.shifts import QUANTILES, Samples, Shift, Signal, draw_samples, find_shifts
from jevcal.errors import InputError
from jevcal.measure.cautions import malformed
from jevcal.measure.run import served_models
from jevcal.measure.truth import inferred_answers
from jevcal.notes import Note
from jevcal.policy.evaluator import decide
from jevcal.policy.limits import DEFAULT_LEVEL, parse_level
from jevcal.policy.model import Policy
from jevcal.spelling import folded
from jevcal.stats.bounds import fisher_test
from jevcal.text import quoted, suggestion

# With fewer groups on a side than this, "no drift" would only mean "no data".
FEWEST_GROUPS = 20
_POWER = 0.8
_NOTABLE = 0.1  # A gap in the action mix that a reader will ask about.
_NO_ACCIDENT = 0.001
ACTION, MODEL = "action", "served model"
_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


@dataclass(frozen=True)
class Log:
    name: str | Note
    groups: Ints
    requests: Ints
    failed: Bools
    answered: Bools
    words: dict[str, Coded[str | None]]
    numbers: dict[str, Floats]
    questions: dict[str, Bools]  # Which cases have a valid answer to each.
    notes: tuple[Note, ...]
    recorded: bool = False  # Its actions are those that its gate applied.
    cut_by: str | None = None  # What set this part of a log apart, and so is bound to differ.
    # What its gate "applied", that gate's "settings", and what one policy "decided".
    gate: dict[str, Coded[str | None]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def summary(self) -> dict[str, Any]:
        actions, models = (self.words[key].counts() for key in (ACTION, MODEL))
        return {
            "cases": len(self),
            "groups": count_distinct(self.groups),
            "errors": count(self.failed),
            "actions": {word: cases for word, cases in actions.items() if word is not None},
            "models": {word: cases for word, cases in models.items() if word is not None},
        }

    def take(self, rows: Bools, name: Note) -> "Log":
        return replace(
            self,
            name=name,
            groups=self.groups[rows],
            requests=self.requests[rows],
            failed=self.failed[rows],
            answered=self.answered[rows],
            words={key: column.take(rows) for key, column in self.words.items()},
            gate={key: column.take(rows) for key, column in self.gate.items()},
            numbers={key: column[rows] for key, column in self.numbers.items()},
            questions={key: column[rows] for key, column in self.questions.items()},
        )


def read_log(cases: Cases, policy: Policy | None, *, recorded: bool = False) -> Log:
    """The actions to compare are the policy's, or if `recorded` or there is none, the log's."""
    settings = cases.column("policy").paired(cases.column("thresholds"))
    gate: dict[str, Coded[str | None]] = {
        "applied": cases.column("applied").map(lambda w: None if w is None else folded(str(w))),
        "settings": settings.map(
            lambda each: json.dumps(each, sort_keys=True) if each[1] else None
        ),
        "decided": Coded.constant(None, len(cases)),
    }
    if policy is not None:
        gate["decided"] = decide(policy, cases.inputs(policy)).actions.map(lambda w: w or None)
    actions = gate["applied" if recorded or policy is None else "decided"]
    words, numbers, questions = {ACTION: actions, MODEL: served_models(cases)}, {}, {}
    failed = cases.present("error")
    invalid, answered = np.zeros((2, len(cases)), bool)
    for name, answers in inferred_answers(cases).items():
        questions[name] = answers.valid & ~failed
        answered |= questions[name]
        invalid |= malformed(answers)
        if answers.question.type == "noul":
            numbers[name] = answers.number("noul")
            continue
        if answers.question.type == "choice":
            words[f"{name}.choice"] = answers.choice
        else:
            numbers[f"{name}.score"] = answers.number("score")
        numbers[f"{name}.confidence"] = answers.number("confidence")
    requests = fingerprints(cases)[1]
    return Log(
        cases.name,
        cases.groups,
        np.where(requests == NO_TEXT, cases.groups, requests),
        failed | invalid,
        answered | (cases.present("applied") & ~failed & (not questions)),
        words,
        numbers,
        questions,
        tuple(Note("from_reader", message=text) for text in cases.warnings),
        recorded=actions is gate["applied"],
        gate=gate,
    )


def split_by_model(log: Log, baseline_model: str) -> tuple[Log, Log]:
    """What one served model answered, and what all the others did."""
    models = log.words[MODEL]
    served = [name for name in models.counts() if name is not None]
    if baseline_model not in served:
        hint = suggestion(baseline_model, served) if served else "Its cases record no `model`."
        raise InputError(f"No case of {log.name} was answered by {quoted(baseline_model)}. {hint}")
    others = [name for name in served if name != baseline_model]
    if not others:
        raise InputError(
            f"Only {quoted(baseline_model)} answered in {log.name}. "
            "Give another model's log as SOURCE, and this one as --baseline-source."
        )
    old = log.take(
        models.where(lambda name: name == baseline_model),
        Note("part_by_model", models=[baseline_model]),
    )
    new = log.take(models.where(others.__contains__), Note("part_by_model", models=others))
    # A failed call names no model, so it is on neither side.
    return old, _noting(replace(new, cut_by=MODEL), len(log) - len(old) - len(new), "model")


def split_by_time(log: Log, times: Floats, since: str) -> tuple[Log, Log]:
    """`since` is a date, a time, or a span such as 7d back from the log's last case."""
    dated = times[~np.isnan(times)]
    if not len(dated):
        raise InputError(f"No case of {log.name} has a `time`. Use --baseline-source instead.")
    first, last = float(dated.min()), float(dated.max())
    cut = _moment(since, last)
    if not first < cut <= last:
        raise InputError(
            f"--since {quoted(since)} leaves nothing {'before' if cut <= first else 'after'} it: "
            f"{log.name} runs from {_spelt(first)} to {_spelt(last)}."
        )
    old = log.take(times < cut, Note("part_by_time", since=False, moment=_spelt(cut)))
    new = log.take(times >= cut, Note("part_by_time", since=True, moment=_spelt(cut)))
    return old, _noting(new, count(np.isnan(times)), "time")


def _noting(log: Log, left_out: int, lacking: str) -> Log:
    note = Note("on_neither_side", cases=left_out, field=lacking)
    return replace(log, notes=(*log.notes, note)) if left_out else log


def _moment(text: str, last: float) -> float:
    if span := re.fullmatch(r"(\d{1,6}) ?([hdw])", text.strip().lower()):
        return last - int(span[1]) * _SECONDS[span[2]]
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(
            f"--since takes a date such as 2026-12-01, a time such as 2026-12-01T09:30Z, or a "
            f"span such as 12h, 7d or 2w, not {quoted(text)}."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _spelt(seconds: float) -> str:
    return f"{np.datetime64(int(seconds), 's').astype('datetime64[m]')}Z".removesuffix("T00:00Z")


@dataclass(frozen=True)
class Drift:
    old: Log
    new: Log
    samples: Samples
    shifts: list[Shift]
    level: float
    policy_changed: bool  # Between the logs. Their actions are then one policy's, or left out.
    preset: str | None  # The policy, if nobody named one.

    @property
    def alarms(self) -> list[Shift]:
        return [shift for shift in self.shifts if shift.p_value <= 1 - self.level]

    @cached_property
    def compared(self) -> tuple[int, int, int]:
        """Answered groups in the traffic sample, old and new, and answered pairs of requests."""
        answered, s = np.concatenate([self.old.answered, self.new.answered]), self.samples
        twins = answered[s.old_twin] & answered[s.new_twin]
        return count(answered[s.old]), count(answered[s.new]), count(twins)

    @property
    def only_actions_moved(self) -> bool:
        """As after a change of policy that the logs do not record."""
        return self.new.recorded and {shift.signal for shift in self.alarms} == {ACTION}

    @property
    def outcome(self) -> Outcome:
        if self.alarms:
            return "failed"
        old, new, twins = self.compared
        return "passed" if max(min(old, new), twins) >= FEWEST_GROUPS else "unproven"

    @property
    def smallest_visible(self) -> float | None:
        """Roughly the change in a share of traffic that is caught four times in five, at worst."""
        old, new, _ = self.compared
        if not old or not new:
            return None
        chance = (1 - self.level) / (2 * len(QUANTILES) * max(len(self.shifts), 1))
        reach = NormalDist().inv_cdf(1 - chance) + NormalDist().inv_cdf(_POWER)
        return min(1.0, reach * math.sqrt((1 / old + 1 / new) / 4))

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        return (*self.old.notes, *self.new.notes, *self._cautions())

    def _cautions(self) -> Iterator[Note]:
        before, now = self.old.summary, self.new.summary
        alarmed = {shift.signal for shift in self.alarms}
        unseen = [name for name in now["models"] if name not in before["models"]]
        if unseen and before["models"] and MODEL not in {*alarmed, self.new.cut_by}:
            yield Note("unseen_models", models=unseen)
        was, is_now = before["actions"], now["actions"]
        gaps = (
            was.get(w, 0) / len(self.old) - is_now.get(w, 0) / len(self.new) for w in was | is_now
        )
        if not was or not is_now:
            if not self.policy_changed:
                yield Note("actions_not_compared")
        elif ACTION not in alarmed and max(map(abs, gaps)) > _NOTABLE:
            yield Note("mix_differs_by_repeats")
        for log in (self.old, self.new):
            if count(log.failed) > _NOTABLE * len(log):
                yield Note(
                    "log_has_failures", log=log.name, failed=count(log.failed), calls=len(log)
                )


def find_drift(
    old: Log, new: Log, level: float = DEFAULT_LEVEL, preset: str | None = None
) -> Drift:
    """Without drift, the chance of any alarm is at most 1 - `level`, whatever the sizes."""
    level = parse_level(level)
    groups = np.concatenate([old.groups, new.groups])
    samples = draw_samples(groups, np.concatenate([old.requests, new.requests]), len(old))
    if changed := bool(old.gate and new.gate) and _policy_changed(old, new, samples):
        old, new = (
            replace(log, words=log.words | {ACTION: log.gate["decided"]}, recorded=False)
            for log in (old, new)
        )
    shifts = find_shifts(list(_signals(old, new)), samples)
    return Drift(old, new, samples, shifts, level, changed, preset)


def _policy_changed(old: Log, new: Log, samples: Samples) -> bool:
    """The logs say so; or one policy gives every action of one log, and clearly not the other's."""
    before, after = (set(log.gate["settings"].counts()) - {None} for log in (old, new))
    if before and after and before != after:
        return True

    def unlike(log: Log, picked: Ints) -> tuple[int, int]:
        pairs = log.gate["applied"].paired(log.gate["decided"])
        known = pairs.where(all) & ~log.failed
        differs = known & pairs.where(lambda pair: pair[0] != folded(pair[1] or ""))
        return count(differs[picked]), count(known[picked])

    was, now = unlike(old, samples.old), unlike(new, samples.new - len(old))
    return bool(was[0]) != bool(now[0]) and fisher_test(*was, *now) < _NO_ACCIDENT


def _signals(old: Log, new: Log) -> Iterator[Signal]:
    for name in [name for name in new.words if name in old.words and name != new.cut_by]:
        before, now = old.words[name], new.words[name]
        codes = np.concatenate([before.codes, now.codes.astype(np.int32) + len(before.values)])
        yield Signal(name, Coded([*before.values, *now.values], codes))
    for name in [name for name in new.numbers if name in old.numbers]:
        yield Signal(name, np.concatenate([old.numbers[name], new.numbers[name]]))
    failed = np.concatenate([old.failed, new.failed])
    yield Signal("call", Coded(["answered", "failed"], failed.view(np.uint8)))
    asked = np.concatenate([old.answered, new.answered]) & ~failed
    for name in {**old.questions, **new.questions}:
        answered: list[Bools] = [
            log.questions.get(name, np.zeros(len(log), bool)) for log in (old, new)
        ]
        codes = np.where(asked, np.concatenate(answered), 2).astype(np.uint8)
        yield Signal(f"question {name}", Coded(["unanswered", "answered", None], codes))
