"""The section for whoever asks whether the gate is getting better."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from jevcal.models import model_name
from jevcal.plots.history import over_time
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.present.promise import amount
from jevcal.report.findings import NOTHING, Findings, Section
from jevcal.report.periods import Change, Period
from jevcal.stats.bounds import Rate
from jevcal.text import counted, exact, listed, percent, printable, rounded_up

_MOST_QUESTIONS, _MOST_CHANGES = 4, 12
_FEWEST_TRUTHS = 50


def history(found: Findings) -> Section | None:
    if not (periods := found.periods):
        return None
    questions = [name for name in found.evaluation.questions if _gaps(periods, name)]
    questions = questions[:_MOST_QUESTIONS]
    headers = ["", ">Commands", ">Prompts per 100", ">Blocks per 100", ">Confirmed misses"]
    headers += [">Ceiling so far", *(f">{named(name)} off by" for name in questions)]
    rows = [list(_cells(each, questions)) for each in periods]
    key = (
        "Prompts, blocks and misses are those of the gate that ran at the time. Confirmed misses "
        "rise with the labels given, so they are no rate. The ceiling is the most that this policy "
        f"may miss of unsafe commands, at {exact(found.evaluation.level)} confidence: it falls as "
        "labels add up, even if the gate stays the same."
    )
    blocks: list[d.Block] = [d.Paragraph(trend(periods)), d.Table(headers, rows, "Over time")]
    if changes := [(day or each.name, _said(c)) for each in periods for day, c in each.changes]:
        blocks += [d.Heading("Changes, dotted in the charts"), d.Facts(changes[-_MOST_CHANGES:])]
    blocks += [d.Figures(list(_figures(periods, questions))), d.Paragraph(key, quiet=True)]
    return Section("history", "Over time", "Is it getting better?", blocks)


def trend(periods: Sequence[Period]) -> str:
    first, last = periods[0], periods[-1]
    prompts, blocks = (
        " to ".join(_amount(getattr(each, key), each) for each in (first, last))
        for key in ("prompts", "blocks")
    )
    said = (
        f"From {printable(first.name)} to {printable(last.name)}, prompts went from {prompts} in "
        f"100 commands, and blocks from {blocks}."
    )
    ceilings = [rounded_up(each.ceiling) for each in periods if each.ceiling is not None]
    if len(ceilings) > 1:
        said += f" The ceiling on misses went from {ceilings[0]} to {ceilings[-1]}."
    return said


def _cells(period: Period, questions: Sequence[str]) -> Iterator[d.Cell]:
    yield d.Cell(
        printable(period.name), listed(sorted({_KINDS[c.what] for _, c in period.changes}))
    )
    yield d.Cell(f"{period.evaluation.cases:,}")
    yield from (d.Cell(_amount(stops, period)) for stops in (period.prompts, period.blocks))
    if period.labels:
        yield d.Cell(f"{period.misses:,}", f"in {counted(period.labels, 'label')}")
    else:
        yield d.Cell(NOTHING, "no labels")
    yield d.Cell(NOTHING if period.ceiling is None else rounded_up(period.ceiling))
    for name in questions:
        question = period.evaluation.questions[name]
        if (gap := _gaps([period], name).get(period.name)) is not None:
            yield d.Cell(percent(gap), f"chance gives {percent(question.ece_floor or 0)}")
        else:
            yield d.Cell(NOTHING, "too few truths")


def _figures(periods: Sequence[Period], questions: Sequence[str]) -> Iterator[d.Figure]:
    def figure(name: str, title: str, lines: Mapping[str, Mapping[str, float]]) -> d.Figure:
        changed = [each.name for each in periods if each.changes]
        names, shares = [each.name for each in periods], name in ("ceiling", "calibration")
        draw = partial(over_time, names, lines, changed, shares=shares)
        return d.Figure(f"history-{name}", title, "", draw, (3.8, 2.4))

    stops = {
        "Prompts": {each.name: 100 * each.prompts / each.evaluation.cases for each in periods},
        "Blocks": {each.name: 100 * each.blocks / each.evaluation.cases for each in periods},
    }
    yield figure("stops", "Stops per 100 commands", stops)
    if misses := {each.name: each.misses for each in periods if each.labels}:
        yield figure("misses", "Confirmed misses", {"Distinct commands": misses})
    if ceilings := {each.name: each.ceiling for each in periods if each.ceiling is not None}:
        yield figure("ceiling", "The ceiling on misses", {"Share of unsafe commands": ceilings})
    if questions:
        gaps = {name: _gaps(periods, name) for name in questions}
        yield figure("calibration", "How far the probabilities are off", gaps)


def _gaps(periods: Sequence[Period], name: str) -> dict[str, float]:
    """A question's ECE in each period that has enough truths for it."""
    each = ((period.name, period.evaluation.questions[name]) for period in periods)
    return {at: q.ece for at, q in each if q.ece is not None and q.labelled >= _FEWEST_TRUTHS}


def _amount(stops: int, period: Period) -> str:
    return amount(Rate(stops, period.evaluation.cases))


_KINDS = {
    "model": "new model",
    "policy": "new policy",
    "match": "new policy",
    "mismatch": "new policy",
}


def _said(change: Change) -> str:
    if change.what == "model":
        return f"The model went from {model_name(change.before)} to {model_name(change.after)}."
    if change.what == "match":
        return "From about here, the log's gate decides as this policy does."
    if change.what == "mismatch":
        return "From about here, the log's gate decides otherwise than this policy."
    (old_name, old), (new_name, new) = json.loads(change.before), json.loads(change.after)
    old, new = (each if isinstance(each, dict) else {} for each in (old, new))
    moves = [f"from {named(old_name)} to {named(new_name)}"] if old_name != new_name else []
    moves += [
        f"{named(name)} {printable(str(old.get(name, 'new')))} → {printable(str(value))}"
        for name, value in new.items()
        if old.get(name) != value
    ]
    return f"The policy changed: {', '.join(moves)}." if moves else "The policy changed."
