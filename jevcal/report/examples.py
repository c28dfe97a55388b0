"""The one way by which the text of a case reaches a report, and why the gate erred on it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jevcal.columns import Ints
from jevcal.diagnosis.explanation import explain
from jevcal.measure.cautions import malformed
from jevcal.measure.run import Run
from jevcal.plots.matrix import matrix_rows
from jevcal.policy.answers import Answers
from jevcal.present.document import Example
from jevcal.present.explanation import sentence
from jevcal.secrets import for_output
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


def shown_command(text: str) -> str:
    # Masking comes first: a secret that was cut short may no longer look like one.
    return _shortened(for_output(text), _MOST_COMMAND_CHARACTERS)


def examples_of(run: Run, rows: Ints, commands: bool) -> list[Example]:
    described = {name: _describer(each) for name, each in run.answers.items()}
    # A question that a case was never asked is no gap in it.
    due = {
        name: each.valid
        | malformed(each)
        | (run.errors if run.has_policy else run.truth(name).known)
        for name, each in run.answers.items()
    }

    def details(case: Mapping[str, Any], row: int) -> Iterator[tuple[str, str]]:
        if commands:
            for name, value in _context(for_output(_without_command(case))):
                yield printable(name, 40), _shortened(_words(value), _MOST_DETAIL_CHARACTERS)
        if case.get("tags"):
            yield "Tags", printable(_words(for_output(case["tags"])), 200)
        if case.get("error"):
            yield "Answers", "none: the call failed"
        else:
            parts = (
                f"{name} {describe(row)}" for name, describe in described.items() if due[name][row]
            )
            yield "Answers", printable("; ".join(parts), 1000)

    return [
        Example(
            printable(str(case["id"]), 100),
            shown_command(str(case["command"])) if commands and case.get("command") else None,
            list(details(case, row)),
        )
        for case, row in zip(run.cases.records(rows), rows.tolist(), strict=True)
    ]


def what_happened(run: Run, rows: Ints) -> list[str]:
    """For each case: its label, the gate's action, and the answer beside its threshold."""
    verdicts = matrix_rows(run)
    explained = zip(rows.tolist(), explain(run, rows), strict=True)
    return [f"{verdicts[row].sentence} {sentence(why)}" for row, why in explained]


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
