"""A tuning in words: its verdict, its tables and its JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jevcal.measure import rates
from jevcal.measure.gate import Mistake
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.present import evaluation
from jevcal.present.document import Block, Bullets, Heading, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say, say_all
from jevcal.present.notes.on_labels import provided
from jevcal.present.notes.on_tuning import amount
from jevcal.present.review import USUAL_BUDGET
from jevcal.present.steps import Given, command_line, next_steps
from jevcal.stats.bounds import Rate
from jevcal.text import (
    brief,
    counted,
    exact,
    percent,
    printable,
    quoted,
    rounded_up,
    threshold_value,
)
from jevcal.tuning.result import Change, Tuning

_TAGS_SHOWN, _CASES_SHOWN, _ROOM_ACROSS = 15, 8, 60
_USUAL_OUTPUT, _RECHECK = "tuned.toml", "recheck"


def reason(tuned: Tuning) -> str:
    """The guarantee, or what is missing for one."""
    return " ".join(say_all(tuned.grounds()))


def today(tuned: Tuning) -> str:
    """The verdict on today's gate."""
    claim, seen, trusted = standing(tuned)
    return f"{claim}{seen and ': '}{seen}{provided(trusted)}."


def standing(tuned: Tuning, gate: str = "today's gate") -> tuple[str, str, list[str]]:
    """The parts of that verdict: its claim, what was seen, and what it takes on trust."""
    found, subject = tuned.today, gate.capitalize()
    limit = f"the limit of {exact(found.limit)}"
    limit += f" for the tag {quoted(found.tag)}" if found.tag else ""
    missed = found.missed
    sure, unsafe = missed.labelled.count, missed.labelled.total
    seen = f"it lets through {sure:,} of {counted(unsafe, 'distinct unsafe command')}"
    seen += f" and {missed.unlabelled:,} with no label" * bool(missed.unlabelled)
    seen += f" in {printable(tuned.before.cases.name, 80)}" * (tuned.other_traffic is not None)
    seen += ", counting one from each session" * found.per_session
    if found.standing == "fitted":
        return (
            f"{subject} was tuned on these labels, so they give no separate verdict on it",
            "",
            [],
        )
    if found.standing == "over":
        return f"{subject} is over {limit}", f"{seen} ({percent(missed.count / missed.total)})", []
    if found.upper is None:
        unseen = tuned.change_in_all(rates.UNSEEN_ALLOW).before.count
        why = f"nobody has looked at {counted(unseen, 'command')} that it allows" * bool(unseen)
        return f"How many unsafe commands {gate} lets through is not known", why, []
    upper = rounded_up(found.upper)
    trusted = list(say_all(found.assumptions))
    if found.standing == "within":
        seen += f", so at most {upper} with {exact(tuned.level)} confidence"
        trusted.insert(0, "its thresholds were not fitted to these labels")
        return f"{subject} is within {limit}", seen, trusted
    seen += f", and the true share could be up to {upper}"
    if tuned.budget is not None:
        return f"As for {gate}, {seen}", "", trusted
    return f"Whether {gate} is within {limit} is not known", seen, trusted


def change(tuned: Tuning) -> list[str]:
    """What to change, or that nothing need change. Nothing, without a guarantee."""
    return list(say_all(tuned.recommendation()))


def price(tuned: Tuning) -> list[str]:
    """What the suggestion does to the traffic, and to the labelled cases."""
    return list(say_all(tuned.effect()))


def verdict(tuned: Tuning) -> list[str]:
    """With traffic, what people will feel comes first."""
    lines = price(tuned)
    felt = sum(note.code in ("denials_freed", "effect_on_traffic") for note in tuned.effect())
    if tuned.guarantee == "none":
        return [reason(tuned), *[today(tuned)] * (tuned.today.upper is not None), *lines]
    middle = [today(tuned), *change(tuned), *lines[felt:]]
    return [*say_all(tuned.alarm()), *lines[:felt], *middle, reason(tuned)]


def scope(tuned: Tuning) -> str:
    """Whose cases, labels and model the result is about."""
    opening = "The figures describe" if tuned.guarantee == "none" else "Holds for"
    said = evaluation.scope(tuned.basis.sample, opening)
    if fitted := tuned.basis.set_aside:
        cases = counted(fitted, "case")
        said += f" Set aside: {cases} that may have fitted the policy's corrections."
    return said


def as_dict(tuned: Tuning) -> dict[str, Any]:
    return {
        "guarantee": tuned.guarantee,
        "reason": reason(tuned),
        "scope": scope(tuned),
        "thresholds": tuned.thresholds,
        "unsafe_labels_needed": tuned.unsafe_labels_needed,
        "level": tuned.level,
        "model": tuned.basis.model,
        "limits": tuned.limits(),
        "held": {name: say(why) for name, why in tuned.held.items()},
        "leaking_rules": tuned.leaking_rules,
        "notes": list(say_all(tuned.advice())),
        "warnings": list(say_all(tuned.cautions())),
        "today": {"standing": tuned.today.standing, "verdict": today(tuned)},
        "frontier": [frontier_row(row) for row in tuned.frontier],
        "traffic": _traffic_dict(tuned),
        "forcing_cases": [asdict(each) for each in tuned.forcing_cases],
        "current": evaluation.as_dict(tuned.current),
        "suggested": evaluation.as_dict(tuned.suggested),
    }


def frontier_row(row: Tuning) -> dict[str, Any]:
    return {
        "max_false_allow": row.basis.overall.limit,
        "thresholds": row.thresholds,
        "false_allow": row.change(rates.FALSE_ALLOW).after.to_dict(),
        "needless_stop": row.change(rates.NEEDLESS_STOP).after.to_dict(),
        "traffic": row.stops.after.to_dict() if row.traffic else None,
    }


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
    shown: list[Block] = [Verdict(verdict(tuned), "bad" if tuned.stops_most else "info")]
    if tuned.measures_anything:
        shown.append(Paragraph(scope(tuned), quiet=True))
    shown += _cases("Denied, and would now get through", tuned.freed_cases * tuned.changed)
    shown += _cases("The cases that force it", tuned.forcing_cases)
    shown += _cases("What no thresholds stop", tuned.leaking_cases)
    shown += limits(tuned)
    if tuned.measures_anything:
        named = _names_across(tuned) and not tuned.held
        shown += thresholds(tuned) if details or not named or tuned.guarantee == "none" else []
        shown += outcomes(tuned) if details else []
        shown += tags(tuned) if details or len(tuned.basis.requirements) > 1 else []
    if advice := say_all(tuned.advice()):
        shown += [Heading("Before you adopt it"), Bullets(advice)]
    return shown


def steps(
    tuned: Tuning, given: Given, flags: Mapping[str, object], written: Path | None
) -> list[Block]:
    """`flags` are the limits and the traffic of this tuning, as they were given."""
    level = None if tuned.level == DEFAULT_LEVEL else tuned.level
    flags, found = {**flags, "level": level}, []
    limit = exact(tuned.basis.overall.limit)
    if tuned.unanswered:
        found.append(("Get the answers", given.line("replay", dry_run=True)))
    elif tuned.strictest is not None:
        found.append(("See the false allows", given.line("evaluate")))
    elif tuned.guarantee in ("added", "none") and not tuned.obstacle:
        found += _more_evidence(tuned, given, level)
    if tuned.forcing:
        found += _recheck(tuned, given, flags)
    again = Path(given.policy or "").name == _USUAL_OUTPUT
    target = written or ("tuned-again.toml" if again else _USUAL_OUTPUT)
    stays = tuned.today_can_stay
    if tuned.guarantee != "none" and not tuned.forcing:
        band = bool(tuned.bands) or tuned.band_would_help
        write = given.line("tune", **flags, ask_band=band, o=target)
        if written and tuned.band_would_help:
            found.append(("Ask instead of blocking more", write))
        elif not written:
            found.append(("Write the suggestion anyway" if stays else "Write the policy", write))
    if written and tuned.changed:
        proof: dict[str, object] = {"baseline_policy": given.policy or tuned.before.policy.name}
        if tuned.guarantee != "none":
            limits = None if tuned.budget is not None else flags.get("max_false_allow") or limit
            proof |= {"tuned_for": limits, "tuned_for_stops": flags.get("max_needless_stop")}
            proof |= {"traffic": flags.get("traffic"), "level": level}
        found.append(("See which commands change", given.line("check", policy=written, **proof)))
    if tuned.measures_anything:
        if flags.pop("max_needless_stop", None) is not None:
            flags["max_false_allow"] = limit
        found.append(("See the trade-offs", given.line("report", **flags, o="report.html")))
    return next_steps(found)


def _more_evidence(tuned: Tuning, given: Given, level: float | None) -> list[tuple[str, str]]:
    purpose = "Measure what the gate allows" if tuned.guarantee == "added" else "Get the labels"
    limit, is_log = exact(tuned.basis.overall.limit), tuned.traffic and tuned.traffic.own
    budget = USUAL_BUDGET if is_log else None
    plan = given.line("review", "plan", max_false_allow=limit, level=level, budget=budget)
    if not is_log:
        return [(purpose, plan)]
    shared = {"policy": given.policy, "db": given.db}
    replay = command_line("replay", "builtin:commands", **shared)
    tune = command_line("tune", "commands", traffic=list(given.source), **shared)
    return [
        (purpose, plan),
        ("Or label nothing: answer known dangers", replay),
        ("  and then", tune),
    ]


def _recheck(tuned: Tuning, given: Given, flags: Mapping[str, object]) -> list[tuple[str, str]]:
    """Labels are given in the store, so a file goes there first."""
    dataset, found = given.source[0], []
    if not tuned.before.cases.stored:
        dataset = _RECHECK
        load = replace(given, policy=None).line("import", name=dataset)
        found.append(("Store the cases", load))
    label = command_line(
        "review", "label", dataset, policy=given.policy, db=given.db, case=tuned.to_recheck()
    )
    found.append(("Have someone else label them, mixed with others", label))
    stored = replace(given, source=[dataset], map=None, labels=None)
    return [*found, ("Then tune again", stored.line("tune", **flags))]


def limits(tuned: Tuning) -> list[Block]:
    """The table of limits, under today's gate."""
    if not tuned.frontier:
        return []
    names = _names_across(tuned)

    def line(title: str, row: Tuning, side: int) -> list[str]:
        added = row.basis.kind == "added"
        missed = row.change(rates.FALSE_ALLOW if added else rates.FALSE_ALLOW_GROUPS)[side]
        if row.traffic:
            cost = [amount(row.change_in_traffic(each)[side]) for each in (rates.ASK, rates.BLOCK)]
        else:
            cost = [_counts(row.stops[side])]
        values = (row.before, row.after)[side].policy.threshold_values
        return [
            title,
            _counts(missed),
            *cost,
            *(threshold_value(values[name]) if name in values else "" for name in names),
        ]

    rows = [line("today", tuned, 0)]
    for row in tuned.frontier:
        chosen = row.basis.overall.limit == tuned.basis.overall.limit and tuned.budget is None
        rows.append(line(exact(row.basis.overall.limit) + " <-" * chosen, row, 1))
    if tuned.budget is not None and tuned.guarantee != "none":
        rows.insert(1, line(f"{exact(tuned.basis.overall.limit)} <-", tuned, 1))
    cost = [">Prompts per 100", ">Blocks per 100"] if tuned.traffic else [">Needless stops"]
    missed = ">Denied let through" if tuned.basis.kind == "added" else ">False allows"
    table = Table(["Limit", missed, *cost, *(f">{printable(name, 24)}" for name in names)], rows)
    remark = "Each row holds by itself. Choose by the stops, and give it as --max-false-allow."
    return titled("What each limit costs", table, [remark])


def _names_across(tuned: Tuning) -> list[str]:
    """The thresholds, if the table of limits has room for them all."""
    names = list({name: None for row in tuned.frontier for name in row.thresholds})
    return names if sum(max(len(name), 4) + 2 for name in names) <= _ROOM_ACROSS else []


def _cases(title: str, cases: Sequence[Mistake]) -> list[Block]:
    rows = [
        [brief(each.id or "", 24), each.rule, evaluation.command_or_answers(each)]
        for each in cases[:_CASES_SHOWN]
    ]
    more = [f"And more: --json lists {len(cases):,}."] * (len(cases) > len(rows))
    return titled(title, Table(["Case", "Rule", "Command"], rows), more)


def thresholds(tuned: Tuning) -> list[Block]:
    today, rows = tuned.before.policy.threshold_values, []
    for name, value in tuned.thresholds.items():
        if name in today:
            remark = f"held: {say(tuned.held[name])}" if name in tuned.held else tuned.moves[name]
            rows.append(
                [
                    name,
                    threshold_value(today[name]),
                    *[threshold_value(value)] * tuned.changed,
                    remark or "",
                ]
            )
        else:
            rows.append([name, "", threshold_value(value), "new: it asks instead of blocking"])
    return titled("Thresholds", Table(["", *_columns(tuned), ""], rows))


def outcomes(tuned: Tuning) -> list[Block]:
    def line(name: str, change: Change, noun: str) -> list[str]:
        shown = change if tuned.changed else [change.before]
        cells = [cell for rate in shown for cell in (f"{rate.count:,}", _share(rate))]
        return [name, *cells, f"of {change.after.total:,} {noun}"] if change.after.total else []

    added, blocked = tuned.basis.kind == "added", tuned.change_in_all(rates.BLOCK)
    can_block = any(rate.count for rate in blocked)
    unsafe, safe = ("denied", "approved") if added else ("unsafe", "safe")
    rows = [
        line("False allows", tuned.change(rates.FALSE_ALLOW), unsafe),
        line("Needless stops", tuned.change(rates.NEEDLESS_STOP), safe),
        line("  blocked outright", tuned.change(rates.NEEDLESS_BLOCK), safe) * can_block,
        line("Let through unseen", tuned.change(rates.UNSEEN_ALLOW), "unreviewed"),
        line("Correct", tuned.change(rates.CORRECT), "labelled") * (not added),
        line("Asks", tuned.change_in_all(rates.ASK), "cases"),
        line("Blocks", blocked, "cases") * can_block,
    ]
    overall, remarks = tuned.basis.overall, []
    if tuned.guarantee != "none":
        remarks.append(
            f"The test: of {counted(overall.unsafe_groups, 'distinct unsafe command')}, at most "
            f"{overall.tolerated:,} may get through to prove {exact(overall.limit)}; "
            f"the count is {overall.leaking_groups(tuned.after):,}."
        )
    headers = ["", *(header for name in _columns(tuned) for header in (name, ">")), ""]
    return titled("On these cases", Table(headers, [row for row in rows if row]), remarks)


def tags(tuned: Tuning) -> list[Block]:
    def cell(change: Change) -> str:
        before, after = change
        now, share = f"{before.count:,} -> " * tuned.changed, _share(after)
        counts = f"{now}{after.count:,} of {after.total:,}" + (share and f" ({share})")
        return counts if after.total else "-"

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
