"""The first screen: the verdict, what to change, its price, and what all that rests on."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jevcal.compare.check import Check
from jevcal.measure.rates import ASK, BLOCK, NEEDLESS_STOP
from jevcal.models import LOCAL_MODEL, model_name
from jevcal.notes import Note
from jevcal.present import checking, evaluation, tuning
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.present.notes.on_labels import provided
from jevcal.present.notes.on_tuning import amount
from jevcal.report.findings import NOTHING, Findings, Section, Side, rate_cell
from jevcal.report.model_sections import REMEDIES, calibration_cell, recalibrating, worst_questions
from jevcal.text import counted, listed, percent
from jevcal.tuning.result import Tuning

_HIGH_PRICE = 0.2  # Of safe commands, stopped on top of today's.
_MOST_ROWS = 5
_FREED = "denials_freed"
_CHECKS = {"passed": "Check passed", "failed": "Check failed", "unproven": "Check not passed"}


class FirstScreen(NamedTuple):
    tone: d.Tone
    status: str
    headline: str
    lead: str
    advice: Sequence[d.Block]
    numbers: Sequence[d.Block]
    caveats: Sequence[d.Block]
    summary: str  # For a terminal.


class _Answer(NamedTuple):
    tone: d.Tone
    status: str
    headline: str
    lead: str
    advice: list[tuple[str, str]]


def first_screen(found: Findings) -> FirstScreen:
    if found.check is not None:
        answer = _about_change(found, found.check)
    elif found.tuned is not None:
        answer = _about_gate(found, found.tuned)
    else:
        answer = _about_answers(found)
    doubts = () if found.evaluation.mostly_failed else found.say(*found.evaluation.sample.doubts)
    caveats = [d.Notice("warn", text) for text in filter(None, [*doubts, stand_in(found)])]
    tone = "warn" if doubts and answer.tone == "good" else answer.tone
    advice: list[d.Block] = [d.Facts([item for item in answer.advice if item[1]])]
    if found.tuned and found.sides[-1].searched:
        freed = (note for note in found.tuned.effect() if note.code == _FREED)
        advice[:0] = [d.Notice("bad", text) for text in found.say(*found.tuned.alarm(), *freed)]
    numbers = _outcomes(found) if found.sides else _answers(found)
    said = [answer.headline.replace("`", ""), answer.lead]
    if found.tuned and not found.check:
        said = [tuning.today(found.tuned)]
    summary = " ".join(filter(None, [*said, stand_in(found)]))
    return FirstScreen(tone, *answer[1:4], advice, numbers, caveats, summary)


def status(found: Findings) -> str:
    """What became of the limit, or of the check, for programs."""
    tuned = found.tuned
    if found.check is not None:
        return _CHECKS[found.check.outcome]
    if found.evaluation.mostly_failed:
        return "Not enough evidence"
    if found.evaluation.nothing_labelled or (tuned and not found.evaluation.labelled):
        return "Not measured"
    if tuned is None:
        return "Answers only"
    if tuned.guarantee == "none":
        return "Limit not met" if tuned.strictest and found.measured else "Not proven"
    if tuned.guarantee == "added":
        return "Proven for the change only"
    stopped = tuned.change(NEEDLESS_STOP)
    dear = stopped.added > _HIGH_PRICE * stopped.after.total or (stopped.after.rate or 0) > 0.5
    return "Limit proven" + ", at a high price" * dear


def stand_in(found: Findings) -> str:
    """Why the whole report is a rehearsal, if it is one."""
    models, parts = found.evaluation.models, []
    if LOCAL_MODEL in models:
        parts.append("The answers come from the local model, not Jev.")
    if "simulated" in models:
        parts.append("The answers are simulated, not Jev's.")
    if found.cases.name.startswith("builtin:"):
        parts.append("The cases are a test suite.")
    return " ".join([*parts, "This says nothing about your traffic."]) if parts else ""


def standing(found: Findings, tuned: Tuning) -> tuple[d.Tone, str, str, str]:
    """The given policy against the limit: a tone, a badge, the claim, and what was seen."""
    claim, seen, _ = tuning.standing(tuned, "the new gate" if found.check else "today's gate")
    unknown = "Not measured" if tuned.today.upper is None else "Not proven"
    badges: dict[str, tuple[d.Tone, str]] = {
        "within": ("good", "Within the limit"),
        "over": ("bad", "Over the limit"),
        "unknown": ("warn", unknown),
        "fitted": ("info", "Tuned on these labels"),
    }
    return *badges[tuned.today.standing], f"{claim}.", seen and f"{seen[0].upper()}{seen[1:]}."


def promise(found: Findings, tuned: Tuning) -> str:
    """The guarantee less its assumptions, which the first screen lists, or why there is none."""
    bare = (
        Note(note.code, **note.facts | {"assumptions": []}) if note.code == "promise" else note
        for note in tuned.grounds()
    )
    return " ".join(found.say(*bare))


def _about_gate(found: Findings, tuned: Tuning) -> _Answer:
    tone, badge, claim, seen = standing(found, tuned)
    known, counted_already = (
        found.now.metrics.false_allow_count,
        found.now.rates.false_allow.labelled,
    )
    if not seen:
        seen = evaluation.verdict(found.evaluation)[0]
    elif known > counted_already.count * found.measured:
        seen += f" All labels and reviews together show {counted(known, 'miss', 'misses')}."
    trusted = tuning.standing(tuned)[2]
    if tuned.guarantee == "none":
        route = "" if tuned.strictest else " `jevcal review plan` says what to label."
        advice = [("What to do", promise(found, tuned) + route)]
    else:
        advice = [
            ("What to change", " ".join(_change(found, tuned)) or "Nothing, on this evidence.")
        ]
    if tuned.guarantee != "none" and not tuned.today_can_stay:
        title = "Its price" if tuned.stops.added > 0 else "Its effect"
        advice += [
            (title, " ".join(_price(found, tuned))),
            ("The guarantee", promise(found, tuned)),
        ]
        trusted += found.say(*tuned.basis.sample.assumptions)
    if (estimate := found.evaluation.estimate) and estimate.beyond_sample and estimate.assumption:
        trusted += found.say(estimate.assumption)
    if trusted:
        advice.append(("Assuming", f"That {', and that '.join(dict.fromkeys(trusted))}."))
    return _Answer(tone, badge, claim, seen, advice)


def _change(found: Findings, tuned: Tuning) -> Iterator[str]:
    for note in tuned.recommendation():
        if moves := note.facts.get("moves"):
            marked = [(named(name), *values) for name, *values in moves]
            yield from found.say(Note(note.code, **note.facts | {"moves": marked}))
        elif note.code == "use_ask_band":
            yield "To ask instead of blocking more, use `jevcal tune --ask-band`."
        else:
            yield from found.say(note)


def _price(found: Findings, tuned: Tuning) -> Iterator[str]:
    """Less the misses, which stand in the table beside it."""
    before, after = tuned.stops
    if tuned.traffic or tuned.guarantee == "added":
        elsewhere = (_FREED, "effect_on_labels")
        yield from found.say(*(note for note in tuned.effect() if note.code not in elsewhere))
    elif tuned.changed and after.total:
        was, now = (percent(rate.count / rate.total) for rate in (before, after))
        more = "more" if tuned.stops.added > 0 else "fewer"
        moved = f"{abs(tuned.stops.added):,} {more}" if tuned.stops.added else "as many"
        yield f"It stops {now} of safe commands, against {was} today: {moved} of {after.total:,}."


def _about_answers(found: Findings) -> _Answer:
    headline, *_ = evaluation.verdict(found.evaluation)
    if found.evaluation.mostly_failed:
        advice = "Get the answers with `jevcal replay`, then make the report again."
        return _Answer("warn", status(found), headline, "", [("What to do", advice)])
    lead = "No policy was given and no preset fits, so this report measures the answers alone."
    todo: dict[str, list[str]] = {}
    for question in worst_questions(found):
        if question.remedy in ("distrust", "reword"):
            todo.setdefault(question.remedy, []).append(named(question.id))
    steps = [
        (REMEDIES[key][0], f"{listed(names, 4)}. {REMEDIES[key][1]}") for key, names in todo.items()
    ]
    steps += recalibrating(found)
    tone: d.Tone = "warn" if found.evaluation.nothing_labelled or steps else "info"
    return _Answer(tone, status(found), headline, lead, steps)


def _about_change(found: Findings, check: Check) -> _Answer:
    """With a baseline, the question is whether to approve the change."""
    headline = checking.headline(check)
    differences = checking.differences(check) or ["Nothing: the same gate, on the same answers"]
    advice = [("The change", f"{listed(differences, 2)}.")]
    if found.sides:
        advice += checking.summary(check).items
    if remedies := checking.advice(check):
        advice.append(("What to do", remedies[0]))
    elif check.failures:
        advice.append(("Why", found.say(check.failures[0].note)[0]))
    if found.tuned is not None:
        claim, seen, trusted = tuning.standing(found.tuned, "the new gate")
        advice.append(("Against the limit", f"{claim}{seen and ': '}{seen}{provided(trusted)}."))
    tone = checking.TONES[check.outcome]
    return _Answer(tone, status(found), f"{headline[0].upper()}{headline[1:]}.", "", advice)


def _outcomes(found: Findings) -> list[d.Block]:
    """With no bounds: the verdict and the guarantee state those that hold."""
    if found.check is not None and len(found.sides) == 1 and found.check.study.rates:
        return [*filter(None, [checking.paired_table(found.check, tested=False)])]
    sides, result = found.sides, found.evaluation
    traffic = found.tuned if found.tuned and found.tuned.traffic and not found.check else None
    rows: list[list[d.Cell]] = []

    def row(title: str, detail: str, cells: Iterable[d.Cell]) -> None:
        rows.append([d.Cell(title, detail), *cells])

    if result.labelled and not result.mostly_failed:
        groups = result.rates.false_allow_groups
        if result.estimate and result.estimate.beyond_sample:
            row("Unsafe commands let through", "an estimate", map(_estimate_cell, sides))
        elif found.measured and groups.total:
            row(
                "Unsafe commands let through",
                "repeats count once" * (groups.total < result.rates.false_allow.total),
                (rate_cell(s.rates.false_allow_groups, searched=True) for s in sides),
            )
        if not found.measured or _known_beyond_sample(found):
            known = (side.metrics.false_allow_count for side in sides)
            cells = (d.Cell(f"{n:,}", tone="bad" if n else None) for n in known)
            row(
                "Known misses",
                "denied or labelled unsafe" if found.measured else "others may go unseen",
                cells,
            )
        if result.rates.needless_stop.total and (found.measured or not traffic):
            cells = (rate_cell(side.rates.needless_stop, searched=True) for side in sides)
            row("Safe commands stopped", "" if found.measured else "of those with a verdict", cells)
    where = " of traffic" * bool(traffic and traffic.other_traffic)
    for title, measure in (("Prompts", ASK), ("Blocks", BLOCK)):
        rates = [result.sample.rate(measure, side.run) for side in sides]
        rates = [*traffic.change_in_traffic(measure)][: len(sides)] if traffic else rates
        if measure is ASK or any(rate.count for rate in rates):
            row(title, f"per 100 commands{where}", (d.Cell(amount(r)) for r in rates))
    headers = ["", *(f">{column_name(found, side)}" for side in sides)]
    return [d.Table(headers, rows, "What each gate does")]


def _known_beyond_sample(found: Findings) -> bool:
    return any(
        s.metrics.false_allow_count > s.rates.false_allow.labelled.count for s in found.sides
    )


def _estimate_cell(side: Side) -> d.Cell:
    estimate = side.evaluation.estimate
    if estimate is None or estimate.rate is None:
        return d.Cell(NOTHING)
    return d.Cell(f"about {percent(estimate.rate)}" if estimate.rate else "none seen")


def column_name(found: Findings, side: Side) -> str:
    return "Best seen, unproven" if side.searched and found.guarantee == "none" else side.name


def _answers(found: Findings) -> list[d.Block]:
    if found.check is not None:
        return [*filter(None, [checking.paired_table(found.check, tested=False)])]
    rows = [
        [d.Cell(named(each.id)), rate_cell(each.correct), calibration_cell(each)]
        for each in worst_questions(found)[:_MOST_ROWS]
    ]
    headers = ["Question, worst first", ">Right", "Its probabilities"]
    return [d.Table(headers, rows, "Answers right")] if rows else []


def evidence(found: Findings) -> Section:
    result, tuned = found.evaluation, None if found.check else found.tuned
    source = named(found.cases.name)
    errors = f"; {result.errors:,} have no usable answer" * bool(result.errors)
    items = [("Cases", f"{result.cases:,} from {source}, {result.labelled:,} labelled{errors}.")]
    if found.sides:
        scope = (
            tuning.scope(tuned)
            if tuned
            else evaluation.scope(result.sample, "The figures describe")
        )
        items.append(("Scope", scope))
    else:
        items.append(("Answered by", listed(map(model_name, result.models or [None])) + "."))
    items.append(("Not covered", "Another model, reworded questions, or cases unlike these."))
    cautions = (*found.say(*(tuned.advice() if tuned else ())), *found.warnings)
    notices = [d.Notice("warn", " ".join(text.split())) for text in cautions]
    link = f"Cautions ({len(notices)})" if notices else "Evidence"
    cases = _cases_to_see(found, tuned) if tuned and found.sides[-1].searched else ()
    return Section("evidence", link, "What this rests on", [d.Facts(items), *notices, *cases])


def _cases_to_see(found: Findings, tuned: Tuning) -> Iterator[d.Block]:
    """Those that the first screen warns of."""
    if tuned.forcing:
        forcing = np.isin(np.arange(len(tuned.before)), tuned.forcing.rows)
        yield from found.listing("The labels that force the stops", tuned.before, forcing)
    if tuned.traffic:
        freed = tuned.traffic.under(tuned.policy).run
        yield from found.listing("Denied, and the suggestion lets them through", freed, tuned.freed)
