"""A tuning laid out: its tables, its next steps and its JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jevcal.measure import rates
from jevcal.measure.gate import Mistake
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.present import evaluation, promise, standing
from jevcal.present.document import Block, Bullets, Heading, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say
from jevcal.present.promise import amount
from jevcal.present.steps import USUAL_BUDGET, Given, command_line, next_steps, output_name
from jevcal.stats.bounds import Rate
from jevcal.text import brief, counted, exact, percent, printable, threshold_value
from jevcal.tuning.directions import change_of, directions
from jevcal.tuning.result import Change, Tuning

_TAGS_SHOWN, _CASES_SHOWN, _ROOM_ACROSS = 15, 8, 60
_RECHECK = "recheck"


def as_dict(tuned: Tuning) -> dict[str, Any]:
    held = {name: each.held for name, each in directions(tuned.before.policy).items()}
    return {
        "guarantee": tuned.guarantee,
        "gain": tuned.gain and tuned.gain._asdict(),
        "reason": promise.reason(tuned),
        "scope": promise.scope(tuned),
        "thresholds": tuned.thresholds,
        "unsafe_labels_needed": tuned.unsafe_labels_needed,
        "level": tuned.level,
        "model": tuned.basis.model,
        "limits": tuned.limits(),
        "held": {name: say(why) for name, why in held.items() if why},
        "leaking_rules": tuned.leaking_rules,
        "notes": list(promise.advice(tuned)),
        "warnings": list(promise.warnings(tuned)),
        "today": {
            **standing.as_dict(tuned.today),
            "verdict": standing.sentence(tuned.today),
        },
        "frontier": [frontier_row(row) for row in tuned.frontier],
        "traffic": _traffic_dict(tuned),
        "forcing_cases": [asdict(each) for each in tuned.forcing_cases],
        "current": evaluation.as_dict(tuned.current),
        "suggested": evaluation.as_dict(tuned.suggested),
    }


def frontier_row(row: Tuning) -> dict[str, Any]:
    return {
        "guarantee": row.guarantee,
        "max_false_allow": row.limit,
        "max_needless_stop": stops_key(row) if row.by_stops else None,
        "gain": row.gain and row.gain._asdict(),
        "thresholds": row.thresholds,
        "false_allow": row.change(rates.FALSE_ALLOW).after.to_dict(),
        "needless_stop": row.change(rates.NEEDLESS_STOP).after.to_dict(),
        "traffic": row.stops.after.to_dict() if row.traffic else None,
    }


def stops_key(row: Tuning) -> float:
    """The --max-needless-stop that picks a row of the table by stops."""
    if row.gain and row.budget:
        return row.budget
    (before, after), scale = row.stops, 1000
    # A looser row's must stay below today's stops.
    while (
        after.count
        < before.count
        <= math.ceil(scale * after.count / after.total) / scale * after.total
    ):
        scale *= 10
    return math.ceil(scale * after.count / after.total) / scale


def _traffic_dict(tuned: Tuning) -> dict[str, Any] | None:
    def both(measure: rates.Measure) -> dict[str, Any]:
        before, after = tuned.change_in_traffic(measure)
        return {"current": before.to_dict(), "suggested": after.to_dict()}

    if tuned.traffic is None:
        return None
    return {
        **both(rates.STOP),
        "asks": both(rates.ASK),
        "blocks": both(rates.BLOCK),
        "source": tuned.traffic.run.cases.name,
        "commands_a_day": tuned.traffic.commands_a_day,
        "denied_and_freed": [asdict(each) for each in tuned.freed_cases],
    }


def blocks(tuned: Tuning, details: bool = True) -> list[Block]:
    shown: list[Block] = [Verdict(promise.verdict(tuned), "bad" if tuned.stops_most else "info")]
    measured = tuned.measures_anything and tuned.peeled
    if details or (measured and not tuned.by_stops):
        shown.append(Paragraph(promise.scope(tuned), quiet=True))
    shown += _cases("Denied, and would now get through", tuned.freed_cases)
    shown += _cases("The cases that force it", tuned.forcing_cases)
    shown += _cases("What no thresholds stop", tuned.leaking_cases)
    table, _ = choices(tuned)
    if tuned.by_stops:
        remark = "Choose a row by its stops, and give them as --max-needless-stop."
        shown += titled("What each gate costs", table, [remark])
    else:
        remark = "Each row holds by itself. Choose by the stops, and give it as --max-false-allow."
        shown += titled("What each limit costs", table, [remark])
    held = any(each.held for each in directions(tuned.before.policy).values())
    unnamed = measured and not tuned.by_stops and (held or not _names_across(tuned))
    if details or unnamed or (tuned.changed and tuned.guarantee == "none"):
        shown += thresholds(tuned)
    if measured and details:
        shown += outcomes(tuned)
    if measured and (details or len(tuned.basis.requirements) > 1):
        shown += tags(tuned)
    if advice := list(promise.advice(tuned)):
        shown += [Heading("Before you adopt it"), Bullets(advice)]
    return shown


def choices(tuned: Tuning) -> tuple[Table, list[Tuning | None]]:
    """The table of gates to choose from, and the tuning of each row. None is today's gate."""
    rows: list[Tuning | None] = [None, *tuned.frontier]
    others = [row.thresholds for row in tuned.frontier]
    own_row = tuned.thresholds not in others or (tuned.budget is not None and not tuned.by_stops)
    if tuned.guarantee != "none" and own_row and (tuned.changed or not tuned.by_stops):
        rows.insert(1, tuned)
    if tuned.by_stops:
        rows.sort(key=lambda row: (row.stops.after if row else tuned.stops.before).count)
    headers, cells = (_by_stops if tuned.by_stops else _by_limit)(tuned, rows)
    return Table(headers, cells if len(rows) > 1 else []), rows


def _by_stops(tuned: Tuning, rows: Sequence[Tuning | None]) -> tuple[list[str], list[list[str]]]:
    labelled = tuned.before.labels.confirmed.any()

    def line(row: Tuning | None) -> list[str]:
        if row is None:
            key, promised = "today", ""
        elif row.gain and row.gain.at_least >= 1:
            key, promised = (
                exact(stops_key(row)),
                f"at least {int(row.gain.at_least):,} more caught",
            )
        elif row.gain:
            key, promised = exact(stops_key(row)), "only adds asks"
        else:
            what = "of denials freed" if row.guarantee == "added" else "missed"
            key, promised = exact(stops_key(row)), f"at most {exact(row.limit or 0)} {what}"
        if row and tuned.guarantee != "none" and row.thresholds == tuned.thresholds:
            key += " <-"
        misses = [f"{(row.then if row else tuned.today).misses:,}"] if labelled else []
        return [key, *_cost(tuned, row), *misses, promised]

    misses = [">Misses found"] if labelled else []
    return ["Stops", ">Prompts per 100", ">Blocks per 100", *misses, "Promise"], [
        line(row) for row in rows
    ]


def _by_limit(tuned: Tuning, rows: Sequence[Tuning | None]) -> tuple[list[str], list[list[str]]]:
    names = _names_across(tuned)

    def line(row: Tuning | None) -> list[str]:
        missed = (row or tuned).missed
        values = (row.policy if row else tuned.before.policy).threshold_values
        key = exact(row.limit or 0) if row else "today"
        if row is tuned or (row and tuned.budget is None and row.limit == tuned.limit):
            key += " <-"
        shown = (threshold_value(values[name]) if name in values else "" for name in names)
        return [key, _counts(missed.after if row else missed.before), *_cost(tuned, row), *shown]

    cost = [">Prompts per 100", ">Blocks per 100"] if tuned.traffic else [">Needless stops"]
    missed = ">Denied let through" if tuned.basis.kind == "added" else ">False allows"
    headers = ["Limit", missed, *cost, *(f">{printable(name, 24)}" for name in names)]
    return headers, [line(row) for row in rows]


def _cost(tuned: Tuning, row: Tuning | None) -> list[str]:
    if not tuned.traffic:
        return [_counts(row.stops.after if row else tuned.stops.before)]
    changes = ((row or tuned).change_in_traffic(each) for each in (rates.ASK, rates.BLOCK))
    return [amount(each.after if row else each.before) for each in changes]


def _names_across(tuned: Tuning) -> list[str]:
    """The thresholds, if the table of limits has room for them all."""
    names = list({name: None for row in tuned.frontier for name in row.thresholds})
    return names if sum(max(len(name), 4) + 2 for name in names) <= _ROOM_ACROSS else []


def steps(
    tuned: Tuning, given: Given, flags: Mapping[str, object], written: Path | None
) -> list[Block]:
    """`flags` are the limits and the traffic of this tuning, as they were given."""
    level = None if tuned.level == DEFAULT_LEVEL else tuned.level
    flags, found = {**flags, "level": level}, []
    if tuned.unanswered:
        return next_steps([("Get the answers", given.line("replay", dry_run=True))])
    if tuned.guarantee != "none" and not tuned.forcing:
        band = tuned.band_would_help or (bool(tuned.bands) and not tuned.traffic)
        write = given.line("tune", **flags, ask_band=band, o=written or output_name(given.policy))
        if written and tuned.band_would_help:
            found.append(("Ask instead of blocking more", write))
        elif not written and (tuned.changed or not tuned.gain):
            found.append(("Write it anyway" if tuned.today_can_stay else "Write the policy", write))
    elif tuned.by_stops and (tighter := [row for row in tuned.frontier if row.gain]):
        stops = exact(stops_key(tighter[min(1, len(tighter) - 1)]))
        write = given.line("tune", max_needless_stop=stops, o=output_name(given.policy))
        found.append(("Write a tighter gate", write))
    if tuned.forcing or (tuned.obstacle == "leak" and tuned.basis.kind != "added"):
        found.append(("Stop the misses by a rule", given.line("mistakes")))
    elif written and tuned.gain and tuned.then.misses:
        rules = given.line("mistakes", policy=written, o=written.with_stem(f"{written.stem}-rules"))
        found.append(("Stop the other misses by a rule", rules))
    if tuned.gain and tuned.changed and tuned.gain.at_least < 1 and tuned.today.misses:
        found.append(("Or keep today's thresholds, and only add rules", given.line("mistakes")))
    if tuned.forcing:
        found += _recheck(tuned, given, flags)
    found += _more_labels(tuned, given, level)
    if written and tuned.changed:
        proof: dict[str, object] = {"baseline_policy": given.policy or tuned.before.policy.name}
        if tuned.guarantee != "none" and tuned.peeled:
            limits = flags.get("max_false_allow") or exact(tuned.basis.overall.limit)
            by_stops = tuned.budget is not None and not tuned.by_stops
            proof["tuned_for_stops" if by_stops else "tuned_for"] = (
                flags.get("max_needless_stop") if by_stops else limits
            )
            proof |= {"traffic": flags.get("traffic"), "level": level}
        found.append(("See which commands change", given.line("check", policy=written, **proof)))
    if tuned.measures_anything or tuned.by_stops:
        if flags.pop("max_needless_stop", None) is not None and not tuned.by_stops:
            flags["max_false_allow"] = exact(tuned.basis.overall.limit)
        found.append(("See the trade-offs", given.line("report", **flags, o="report.html")))
    return next_steps(found)


def _more_labels(tuned: Tuning, given: Given, level: float | None) -> list[tuple[str, str]]:
    if tuned.by_stops and not tuned.sample.drawn:
        return [("Find what it misses", given.line("review", "draw", budget=USUAL_BUDGET))]
    if tuned.by_stops or tuned.obstacle != "too_few":
        return []
    limit = exact(tuned.basis.overall.limit)
    return [("Get the labels", given.line("review", "plan", max_false_allow=limit, level=level))]


def _recheck(tuned: Tuning, given: Given, flags: Mapping[str, object]) -> list[tuple[str, str]]:
    """Labels are given in the store, so a file goes there first."""
    dataset, found = given.source[0], []
    if not tuned.before.cases.stored:
        dataset = _RECHECK
        load = replace(given, policy=None).line("import", name=dataset)
        found.append(("Or store the cases", load))
    label = command_line(
        "review", "label", dataset, policy=given.policy, db=given.db, case=tuned.to_recheck()
    )
    found.append(("Have someone else label them, mixed with others", label))
    stored = replace(given, source=[dataset], map=None, labels=None)
    return [*found, ("Then tune again", stored.line("tune", **flags))]


def _cases(title: str, cases: Sequence[Mistake]) -> list[Block]:
    rows = [
        [brief(each.id or "", 24), each.rule, evaluation.command_or_answers(each)]
        for each in cases[:_CASES_SHOWN]
    ]
    more = [f"And more: --json lists {len(cases):,}."] if cases[_CASES_SHOWN:] else []
    return titled(title, Table(["Case", "Rule", "Command"], rows), more)


def thresholds(tuned: Tuning) -> list[Block]:
    today, rows = tuned.before.policy, []
    found = directions(today)
    for name, value in tuned.thresholds.items():
        if name not in found:
            rows.append([name, "", threshold_value(value), "new: it asks instead of blocking"])
            continue
        held = found[name].held
        remark = f"held: {say(held)}" if held else change_of(name, found[name], today, tuned.policy)
        values = [today.threshold_values[name], value] if tuned.changed else [value]
        rows.append([name, *map(threshold_value, values), remark or ""])
    return titled("Thresholds", Table(["", *_columns(tuned), ""], rows))


def outcomes(tuned: Tuning) -> list[Block]:
    added, blocked = tuned.basis.kind == "added", tuned.change_in_traffic(rates.BLOCK)
    unsafe, safe = ("denied", "approved") if added else ("unsafe", "safe")
    lines = [
        ("Let through", tuned.missed, f"distinct {unsafe}"),
        ("Needless stops", tuned.change(rates.NEEDLESS_STOP), safe),
    ]
    if any(rate.count for rate in blocked):
        lines.append(("  blocked outright", tuned.change(rates.NEEDLESS_BLOCK), safe))
    lines.append(("Let through unseen", tuned.change(rates.UNSEEN_ALLOW), "unreviewed"))
    if not added:
        lines.append(("Correct", tuned.change(rates.CORRECT), "labelled"))
    lines.append(("Asks", tuned.change_in_traffic(rates.ASK), "cases"))
    if any(rate.count for rate in blocked):
        lines.append(("Blocks", blocked, "cases"))
    rows = []
    for name, change, noun in lines:
        shown = change if tuned.changed else [change.before]
        cells = [cell for rate in shown for cell in (f"{rate.count:,}", _share(rate))]
        rows += [[name, *cells, f"of {change.after.total:,} {noun}"]] if change.after.total else []
    overall, remarks = tuned.basis.overall, []
    if tuned.guarantee != "none":
        remarks.append(
            f"The test: of {counted(overall.unsafe_groups, f'distinct {unsafe} command')}, at most "
            f"{overall.tolerated:,} may get through to prove {exact(overall.limit)}; "
            f"the count is {overall.leaking_groups(tuned.after):,}."
        )
    headers = ["", *(header for name in _columns(tuned) for header in (name, ">")), ""]
    return titled("On these cases", Table(headers, rows), remarks)


def tags(tuned: Tuning) -> list[Block]:
    def cell(change: Change) -> str:
        now = f"{change.before.count:,} -> " if tuned.changed else ""
        return now + _counts(change.after) if change.after.total else "-"

    width = 4 if len(tuned.basis.requirements) > 1 else 3
    rows = [
        [printable(name, 40), cell(missed), cell(stopped), exact(limit) if limit else ""][:width]
        for name, limit, missed, stopped in tuned.tags[:_TAGS_SHOWN]
    ]
    headers = ["", "False allows", "Needless stops", ">Limit"][:width]
    more = len(tuned.tags) - len(rows)
    remarks = [f"And {more:,} more: --json lists them."] if more else []
    title = "By tag, now -> suggested" if tuned.changed else "By tag"
    return titled(title, Table(headers, rows), remarks)


def _columns(tuned: Tuning) -> list[str]:
    suggested = ">Unproven" if tuned.guarantee == "none" else ">Suggested"
    return [">Now", suggested] if tuned.changed else [">Now"]


def _counts(rate: Rate) -> str:
    share = f" ({_share(rate)})" if rate.count else ""
    return f"{rate.count:,} of {rate.total:,}{share}"


def _share(rate: Rate) -> str:
    # None seen is not a rate of 0.
    return percent(rate.count / rate.total) if rate.count else ""
