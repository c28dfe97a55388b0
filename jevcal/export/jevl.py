"""Cases as `.jevl`, the record format of jevkit: each line a request and its answers."""

import gzip
import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jevcal.cases.table import Cases
from jevcal.columns import Coded
from jevcal.errors import InputError
from jevcal.evaluation.cautions import check_wording
from jevcal.policy.answers import Answers, read_answers
from jevcal.policy.model import Policy
from jevcal.policy.state import build_state
from jevcal.text import listed, printable

_IN_META = ("id", "command", "label")


def write_jevl(cases: Cases, path: Path, policy: Policy) -> tuple[str, ...]:
    """Write the cases with the policy's wording as their request. The result is any warnings."""
    if unworded := [name for name, each in policy.questions.items() if each.wording is None]:
        raise InputError(
            f"A .jevl record holds its questions, and {printable(policy.name)} gives no wording "
            f"for {listed(unworded)}. Name a policy that does, with --policy."
        )
    if not set(cases.questions) & set(policy.questions):
        raise InputError(
            f"A .jevl record holds answers, and {cases.name} has none to the questions of "
            f"{printable(policy.name)}. Get them with `jevcal replay`, or export as .jsonl."
        )
    warnings = check_wording(cases, policy, cases.inputs(policy))
    questions = {name: each.wording for name, each in policy.questions.items()}
    answers = {
        name: _as_the_api_gives(read_answers(question, cases.answers(name)), cases.answers(name))
        for name, question in policy.questions.items()
    }
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for row, case in enumerate(cases.records()):
            given = {name: each[row] for name, each in answers.items() if each[row] is not None}
            record = _record(case, build_state(policy, case), questions, given)
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
    return warnings


def _record(
    case: dict[str, Any], state: Any, questions: Mapping[str, Any], answers: Mapping[str, Any]
) -> dict[str, Any]:
    model = case.pop("model", "")
    request = {"model": model, "questions": questions, "state": state}
    canonical = json.dumps(request, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    theirs = case.pop("meta", None)
    meta = {name: case.pop(name) for name in _IN_META if name in case}
    record = {
        "v": 1,
        "id": "sha256:" + hashlib.sha256(canonical.encode()).hexdigest(),
        "ts": case.pop("time", ""),
        "model": model,
        "request": {"state": state, "questions": questions},
        "answers": answers,
        "meta": (theirs if isinstance(theirs, dict) else {}) | meta,
    }
    if "truth" in case:
        record["label"] = case.pop("truth")  # In this format, a label belongs to a question.
    # jevkit keeps unknown keys, so our other fields travel under their own names.
    return record | {k: v for k, v in case.items() if k not in (*record, "state", "asked")}


def _as_the_api_gives(read: Answers, recorded: Coded[Any]) -> Coded[Any]:
    """Answers with what we let a log leave out. An invalid one stays as it was recorded."""
    question, distinct = read.question, read.distinct

    def full(index: int, answer: Any) -> Any:
        if distinct.problem[index]:
            return answer
        probabilities = distinct.probabilities[index].tolist()
        if question.type == "noul":
            return {"type": "noul", "noul": probabilities[1]}
        parts: dict[str, Any] = {"type": question.type}
        if question.type == "choice":
            parts["choice"] = question.options[distinct.choice[index]]
        for name, numbers in (("score", distinct.score), ("confidence", distinct.confidence)):
            if not math.isnan(numbers[index]):
                parts[name] = float(numbers[index])
        if not math.isnan(probabilities[0]):
            parts["probabilities"] = dict(zip(question.options, probabilities, strict=True))
        return answer | parts

    return Coded([full(*each) for each in enumerate(recorded.values)], recorded.codes)
