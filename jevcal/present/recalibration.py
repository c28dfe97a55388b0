"""A recalibration in words: its verdict, its table and its JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.models import PROBABILITY_FLOOR
from jevcal.present.document import Block, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say_all
from jevcal.present.steps import Given, next_steps
from jevcal.text import counted, listed, percent

if TYPE_CHECKING:
    from jevcal.recalibration.recalibrate import Losses, QuestionTrials, Recalibration, Trial


def verdict(result: "Recalibration") -> str:
    if not result.corrected:
        return "No correction clearly helps, so the answers stay as recorded."
    among = counted(len(result.questions), "question")
    return f"Corrected {len(result.corrected)} of {among}: {listed(result.corrected)}."


def as_dict(result: "Recalibration") -> dict[str, Any]:
    return {
        "verdict": verdict(result),
        "corrected": result.corrected,
        "questions": {name: _finding_dict(each) for name, each in result.questions.items()},
        "fit_share": result.fit_share,
        "probability_floor": PROBABILITY_FLOOR,
        "changed": result.changed,
        "newly_allowed": result.newly_allowed,
        "warnings": list(say_all(result.notes)),
    }


def _finding_dict(finding: "QuestionTrials") -> dict[str, Any]:
    after = finding.chosen.after if finding.chosen else finding.before
    return {
        "groups": finding.groups,
        "method": finding.chosen.method if finding.chosen else None,
        "reason": str(finding.reason),
        "before": asdict(finding.before) if finding.before else None,
        "after": asdict(after) if after else None,
        "tried": {
            trial.method: trial.parameters
            | {"after": asdict(trial.after), "helps": trial.helps, "reason": str(trial.reason)}
            for trial in finding.trials
        },
    }


def blocks(result: "Recalibration") -> list[Block]:
    rows = [row for name, finding in result.questions.items() for row in _rows(name, finding)]
    table = Table(["Question", ">Groups", "Correction", ">ECE", ">Brier", ""], rows)
    remarks = [
        "ECE is the typical gap between a probability and how often it comes true.",
        "Brier is the mean squared error. Lower is better for both.",
        f"Fitted on {percent(result.fit_share)} of the groups, and scored on groups left out of "
        f"each fit. A recorded 0.00 counts as {PROBABILITY_FLOOR}.",
    ]
    shown = [Verdict([verdict(result)]), *titled("What was tried", table, remarks)]
    if result.changed:
        changes = (
            f"With the thresholds as they are, the action changes for "
            f"{counted(result.changed, 'case')}; {result.newly_allowed:,} would be newly allowed."
        )
        shown.append(Paragraph(changes))
    return shown


def steps(result: "Recalibration", given: Given, written: Path | None) -> list[Block]:
    if not result.corrected:
        return []
    if written is None:
        return [Paragraph("To write the corrected policy, add -o FILE.")]
    if not result.policy.thresholds or result.policy.fitted_share == 1:
        return []
    tune = given.line("tune", policy=written)
    return next_steps([("Tune its thresholds before you use it", tune)])


def _rows(name: str, finding: "QuestionTrials") -> Iterator[list[str]]:
    def shown(figures: "Losses") -> list[str]:
        return [f"{figures.ece:.3f}", f"{figures.brier:.4f}"]

    start = [name, f"{finding.groups:,}", "none"]
    if finding.before is None:
        yield [*start, "", "", f"not tried: {finding.reason}"]
        return
    yield [*start, *shown(finding.before), "" if finding.chosen else "<- kept"]
    for trial in finding.trials:
        remark = "helps, but not clearly the best" if trial.helps else f"declined: {trial.reason}"
        remark = "<- chosen" if trial is finding.chosen else remark
        yield ["", "", _named(trial), *shown(trial.after), remark]


def _named(trial: "Trial") -> str:
    temperature = trial.parameters.get("temperature")
    return trial.method if temperature is None else f"{trial.method} {temperature:.2f}"
