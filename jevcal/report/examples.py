"""The one way by which the text of a case reaches a report, and why the gate erred on it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from jevcal import secrets
from jevcal.columns import Ints
from jevcal.compare.explain import name_of
from jevcal.measure.cautions import malformed
from jevcal.measure.run import Run
from jevcal.notes import Note
from jevcal.policy import nodes
from jevcal.policy.answers import Answers
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf
from jevcal.present.document import Example, named
from jevcal.report.program import operands_of
from jevcal.text import printable

_MOST_COMMAND_CHARACTERS = 2000
_MOST_DETAIL_CHARACTERS = 400
_MOST_CONTEXT_FIELDS = 8
_CONTEXT_NAMES = {
    "user_prompts": "User said",
    "agent_intent": "Agent meant",
    "recent_decisions": "Before it",
    "flagged_content": "Agent read",
}


@dataclass(frozen=True)
class Privacy:
    commands: bool = True
    mask_secrets: bool = True

    @property
    def notice(self) -> str:
        if not self.commands:
            return "Commands and their context were left out of this report."
        if self.mask_secrets:
            return "Likely secrets are [masked]. Masking can miss some: look before you share."
        return "Secrets were not masked in this report."

    def masked(self, value: Any) -> Any:
        return secrets.mask_all(value) if self.mask_secrets else value

    def command(self, text: str | None) -> str | None:
        if text is None or not self.commands:
            return None
        # Masking comes first: a secret that was cut short may no longer look like one.
        return _shortened(self.masked(text), _MOST_COMMAND_CHARACTERS)

    def note(self, note: Note) -> Note:
        return note.hiding(lambda text: self.command(text) or "…")


def examples_of(run: Run, rows: Ints, privacy: Privacy) -> list[Example]:
    described = {name: _describer(each) for name, each in run.answers.items()}
    # A question that a case was never asked is no gap in it.
    due = {
        name: each.valid
        | malformed(each)
        | (run.errors if run.has_policy else run.truth(name).known)
        for name, each in run.answers.items()
    }

    def details(case: Mapping[str, Any], row: int) -> Iterator[tuple[str, str]]:
        if privacy.commands:
            for name, value in _context(privacy.masked(_without_command(case))):
                yield printable(name, 40), _shortened(_words(value), _MOST_DETAIL_CHARACTERS)
        if case.get("tags"):
            yield "Tags", printable(_words(privacy.masked(case["tags"])), 200)
        if case.get("error"):
            yield "Answers", "none: the call failed"
        else:
            parts = (
                f"{name} {describe(row)}" for name, describe in described.items() if due[name][row]
            )
            yield "Answers", printable("; ".join(parts), 1000)

    return [
        Example(
            printable(privacy.masked(str(case["id"])), 100),
            privacy.command(None if case.get("command") is None else str(case["command"])),
            list(details(case, row)),
        )
        for case, row in zip(run.cases.records(rows), rows.tolist(), strict=True)
    ]


def should_be(label: str | None) -> str:
    return f"Should be {printable(label.replace('|', ' or '))}." if label else "No label."


def what_happened(run: Run, rows: Ints) -> list[str]:
    """For each case: its label, the gate's action, and the answer beside its threshold."""
    policy, labels = run.policy, run.labels.keys
    actions, rules = run.decisions.actions, run.decisions.rules

    def sentence(row: int, nearest: str) -> str:
        action, rule = printable(actions[row]), rules[row]
        if rule == ON_ERROR:
            return f"The gate says {action}, as it got no usable answer."
        if rule != OTHERWISE:
            return f"Rule {named(rule)} says {action}{nearest and ': '}{nearest}."
        chosen = isinstance(policy.otherwise, ChoiceOf)
        said = f"The model chose {action}" if chosen else f"No rule held, so the gate says {action}"
        return f"{said}.{nearest and f' Closest call: {nearest}.'}"

    pairs = zip(rows.tolist(), _nearest_thresholds(run, rows), strict=True)
    return [f"{should_be(labels[row])} {sentence(row, nearest)}" for row, nearest in pairs]


def _nearest_thresholds(run: Run, rows: Ints) -> list[str]:
    """In the rule that decided, or if none did, in a rule that would have decided otherwise."""
    policy, inputs = run.policy, run.inputs.take(rows)
    values = policy.threshold_numbers
    decided, allowed = run.decisions.rule[rows], run.allowed[rows]
    said, least = [""] * len(rows), np.full(len(rows), np.inf)
    for number, rule in enumerate(policy.rules):
        passed_by = (decided == len(policy.rules)) & (
            allowed != (policy.actions[rule.then] == "allow")
        )
        for test, negated in nodes.signed_comparisons(rule.condition):
            names = nodes.thresholds_in(test)
            helps = inputs.holds(test, values) != negated
            telling = np.where(helps, decided == number, passed_by)
            for name, operand in product(names, operands_of(test)):
                compared = np.asarray(inputs.number(operand, values))
                for answer in nodes.answers_in(operand):
                    assert isinstance(answer, nodes.AnswerNumber)
                    gap = (
                        abs(compared - values[name]) / (policy.thresholds[name].scale or (0, 1))[1]
                    )
                    nearer = telling & (gap < least) & (inputs.number(answer, values) == compared)
                    least[nearer] = gap[nearer]
                    for place in np.flatnonzero(nearer).tolist():
                        said[place] = (
                            f"{named(name_of(answer))} is {compared[place]:.4g}, against "
                            f"{named(name)} at {values[name]:.12g}"
                        )
    return said


def option_name(answers: Answers, option: int) -> str:
    name = answers.question.options[option]
    if answers.question.type == "noul":
        return "yes" if name == "true" else "no"
    return f"level {name}" if answers.question.type == "score" else name


def _describer(answers: Answers) -> Callable[[int], str]:
    distinct, kind = answers.distinct, answers.question.type

    def describe(row: int) -> str:
        code = answers.codes[row]
        if distinct.choice[code] < 0:
            return "has no valid answer"
        if kind == "noul":
            return f"{distinct.probabilities[code, 1]:.4g}"
        picked = answers.question.options[distinct.choice[code]]
        given = picked if kind == "choice" else f"{distinct.score[code]:.4g}"
        return f"{given} (confidence {distinct.confidence[code]:.4g})".replace("nan)", "unknown)")

    return describe


def _without_command(case: Mapping[str, Any]) -> dict[str, Any]:
    # A state repeats the command and its context, so it is shown only in their place.
    wanted = ("context", "facts") if case.get("command") else ("context", "state", "facts")
    return {name: case.get(name) for name in wanted}


def _context(case: Mapping[str, Any]) -> list[tuple[str, Any]]:
    context = case["context"] if isinstance(case["context"], dict) else {"Context": case["context"]}
    named = [(_CONTEXT_NAMES.get(key, key), value) for key, value in context.items()]
    named += [("State", case.get("state")), ("Facts", case["facts"])]
    return [pair for pair in named if pair[1] not in (None, "", [], {})][:_MOST_CONTEXT_FIELDS]


def _words(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Sequence):
        return " · ".join(map(_words, value))
    return json.dumps(value, ensure_ascii=False)


def _shortened(text: str, most: int) -> str:
    """Both ends are kept: what is dangerous in a long command often comes last."""
    if len(text) > most:
        half = most // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"
    return printable(text)
