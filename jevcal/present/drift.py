"""Drift in words."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from jevcal.compare.drift import FEWEST_GROUPS, Drift, Log
from jevcal.compare.shifts import Shift
from jevcal.models import model_name
from jevcal.present.check_changes import p_value
from jevcal.present.checking import TONES
from jevcal.present.document import Block, Bullets, Heading, Paragraph, Table, Verdict
from jevcal.present.notes import say, say_all
from jevcal.text import listed, percent

_SHOWN = 10
_SCOPES = {"traffic": "in traffic", "same_requests": "on the same requests"}


def verdict(result: Drift) -> str:
    if not result.policy_changed:
        return _finding(result)
    how = "were compared under one" if result.new.summary["actions"] else "were left out"
    return f"{_finding(result)} The policy changed between the two, so actions {how}."


def _finding(result: Drift) -> str:
    if result.outcome == "failed":
        return f"Drift: {listed(dict.fromkeys(s.signal for s in result.alarms), 6)} changed."
    if result.outcome == "passed":
        return "No drift found."
    return f"Too little to compare: each side needs {FEWEST_GROUPS} distinct answered commands."


def as_dict(result: Drift) -> dict[str, Any]:
    old, new, twins = result.compared
    return {
        "drift": {"failed": True, "passed": False, "unproven": None}[result.outcome],
        "verdict": verdict(result),
        "policy_changed": result.policy_changed,
        "level": result.level,
        "baseline": _summary(result.old),
        "current": _summary(result.new),
        "compared": {"baseline": old, "current": new, "same_requests": twins},
        "smallest_visible": result.smallest_visible,
        "tests": [asdict(shift) | {"alarm": shift in result.alarms} for shift in result.shifts],
        "warnings": list(say_all(result.notes)),
    }


def blocks(result: Drift, details: bool = True) -> Iterator[Block]:
    yield Verdict([verdict(result)], TONES[result.outcome])
    yield Paragraph(f"Before: {_name(result.old)}. Now: {_name(result.new)}.")
    if result.preset and not result.new.recorded:
        yield Paragraph(
            f"Actions are those of the preset {result.preset}. --policy names your own."
        )
    yield Paragraph(f"Without real drift, at most {percent(1 - result.level)} of runs alarm.")
    if result.alarms:
        yield Heading("What moved")
        headers = ["What", "Where", ">Before", ">Now", "Exact test"]
        yield Table(
            headers, [_row(shift) for shift in result.alarms[: None if details else _SHOWN]]
        )
        if not details and (more := result.alarms[_SHOWN:]):
            yield Paragraph(f"… and {len(more):,} more (--details)", quiet=True)
    yield Heading("All cases")
    yield _mix(result)
    if result.outcome == "passed":
        yield Heading("What this could have missed")
        visible = result.smallest_visible or 1
        yield Bullets(
            [
                f"A change of under about {100 * visible:.2g} points in a share of the traffic."
                if visible < 0.995
                else "Any change in which commands are run.",
                "A change in a few commands only, however often they are run.",
            ]
        )
    if result.alarms:
        yield Heading("What to do")
        if result.only_actions_moved:
            yield Paragraph(
                "Only the recorded actions moved, not the answers. If you changed the policy, "
                "give --policy to compare both sides under one."
            )
            return
        yield Paragraph(
            "Drift need not be harm, but thresholds tuned before it are no longer proven. "
            "Label a fresh sample with `jevcal review`, then run `jevcal evaluate` on it."
        )


def _mix(result: Drift) -> Table:
    sides = _summary(result.old), _summary(result.new)
    rows = [
        [title, *(f"{side[key]:,}" for side in sides)]
        for title, key in (("Cases", "cases"), ("Distinct", "groups"), ("Failed", "errors"))
    ]
    for key, title in (("actions", "Action {}"), ("models", "Served by {}")):
        for word in list(dict.fromkeys(w for side in sides for w in side[key]))[:6]:
            shares = (percent(side[key].get(word, 0) / side["cases"]) for side in sides)
            rows.append([title.format(model_name(word) if key == "models" else word), *shares])
    return Table(["", ">Before", ">Now"], rows)


def _name(log: Log) -> str:
    return log.name if isinstance(log.name, str) else say(log.name)


def _summary(log: Log) -> dict[str, Any]:
    return {"name": _name(log), **log.summary}


def _row(shift: Shift) -> list[str]:
    distinct = shift.distinct and shift.scope == "traffic"
    where = "among distinct commands" if distinct else _SCOPES[shift.scope]
    values = (shift.before, shift.after)
    shown = [f"{value:.3f}" if shift.measure == "mean" else percent(value) for value in values]
    return [f"{shift.signal} {shift.measure}", where, *shown, p_value(shift.p_value)]
