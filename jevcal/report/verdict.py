"""The first screen: the verdict, what to change, its price, and what all that rests on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jevcal.columns import count
from jevcal.compare.check import Check
from jevcal.measure.rates import ASK, BLOCK, FALSE_ALLOW_GROUPS, NEEDLESS_STOP
from jevcal.models import STAND_INS, model_name
from jevcal.present import checking, evaluation, promise, standing
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.present.steps import USUAL_BUDGET
from jevcal.report.findings import Findings, Section
from jevcal.report.history import trend
from jevcal.report.model_sections import REMEDIES, questions_table, recalibrating, worst_questions
from jevcal.stats.bounds import Rate
from jevcal.text import counted, listed, percent
from jevcal.tuning.result import Tuning

_MOST_QUESTIONS = 5
_CHECKS = {"passed": "Check passed", "failed": "Check failed", "unproven": "Check not passed"}


class Answer(NamedTuple):
    tone: d.Tone
    status: str  # The badge, and `status` in the JSON.
    headline: str
    lead: str
    advice: list[tuple[str, str]]


class FirstScreen(NamedTuple):
    answer: Answer
    advice: Sequence[d.Block]
    numbers: Sequence[d.Block]
    caveats: Sequence[d.Block]
    summary: str  # For a terminal.


def first_screen(found: Findings) -> FirstScreen:
    if found.check is not None:
        answer = _about_change(found, found.check)
    elif found.tuned is not None:
        answer = _about_gate(found, found.tuned)
    else:
        answer = _about_answers(found)
    if found.periods:
        answer.advice.insert(0, ("Over time", trend(found.periods)))
    doubts = () if found.evaluation.mostly_failed else found.say(*found.evaluation.sample.doubts)
    if doubts and answer.tone == "good":
        answer = answer._replace(tone="warn")
    quoted = standing.about_evidence(found.now.policy) if found.sides else []
    caveats = [d.Notice("warn", text) for text in [*doubts, *quoted, *_rehearsal(found)]]
    advice: list[d.Block] = [d.Facts([item for item in answer.advice if item[1]])]
    if found.tuned and found.sides[-1].searched:
        advice[:0] = [d.Notice("warn", text) for text in promise.alarm(found.tuned)]
    summary = [answer.headline.replace("`", ""), answer.lead, *_rehearsal(found)]
    return FirstScreen(answer, advice, _numbers(found), caveats, " ".join(filter(None, summary)))


def _rehearsal(found: Findings) -> list[str]:
    """Why the whole report is one, if it is."""
    stand_ins = (model for model in found.evaluation.models if model in STAND_INS)
    parts = [f"The answers come from {model_name(model)}." for model in stand_ins]
    if found.cases.name.startswith("builtin:"):
        parts.append("The cases are a test suite.")
    return [" ".join([*parts, "This says nothing about your traffic."])] if parts else []


def _about_gate(found: Findings, tuned: Tuning) -> Answer:
    tone, badge, claim, seen = standing.wording(tuned.today)
    if tuned.guarantee == "none":
        advice = [("Tuning", promise.reason(tuned))]
    else:
        advice = [
            ("What to change", " ".join(promise.change(tuned)) or "Nothing, on this evidence.")
        ]
    if tuned.guarantee != "none" and not tuned.today_can_stay:
        if tuned.traffic:  # Without it, the table beside this has the whole price.
            advice.append(
                (
                    "Its price" if tuned.stops.added > 0 else "Its effect",
                    " ".join(promise.price(tuned)),
                )
            )
        said = promise.reason(tuned)
        if tuned.gain and tuned.gain.confirmed < (fewer := tuned.today.misses - tuned.then.misses):
            said += f" Of the {fewer:,} in the table, that counts one from each session."
        advice.append(("The suggestion's guarantee", said))
    if tuned.by_stops and not tuned.sample.drawn:
        command = found.given.line("review", "draw", budget=USUAL_BUDGET)
        advice.append(("To learn what it misses", f"Run `{command}`, and label the draw."))
    lead = " ".join(seen) or evaluation.verdict(found.evaluation)[0]
    return Answer(tone, badge, f"{claim}.", lead, advice)


def _about_answers(found: Findings) -> Answer:
    headline, *_ = evaluation.verdict(found.evaluation)
    if found.evaluation.mostly_failed:
        advice = "Get the answers with `jevcal replay`, then make the report again."
        return Answer("warn", "Not enough evidence", headline, "", [("What to do", advice)])
    lead = "No policy was given and no preset fits, so this report measures the answers alone."
    if found.evaluation.nothing_labelled:
        return Answer("warn", "Not measured", headline, lead, [])
    steps = []
    for remedy in ("distrust", "reword"):
        if names := [named(each.id) for each in worst_questions(found) if each.remedy == remedy]:
            title, reason = REMEDIES[remedy]
            steps.append((title, f"{listed(names, 4)}. {reason}"))
    steps += recalibrating(found)
    return Answer("warn" if steps else "info", "Answers only", headline, lead, steps)


def _about_change(found: Findings, check: Check) -> Answer:
    """With a baseline, the question is whether to approve the change."""
    differences = checking.differences(check) or ["Nothing: the same gate, on the same answers"]
    advice = [("The change", f"{listed(differences, 2)}.")]
    if found.sides:
        advice += checking.summary(check).items
    if remedies := checking.advice(check):
        advice.append(("What to do", remedies[0]))
    elif check.failures:
        advice.append(("Why", checking.message(check.failures[0])))
    if found.standing is not None:
        advice.append(("Against the limit", standing.sentence(found.standing, "the new gate")))
    headline, tone = checking.headline(check), checking.TONES[check.outcome]
    return Answer(tone, _CHECKS[check.outcome], f"{headline[0].upper()}{headline[1:]}.", "", advice)


def _numbers(found: Findings) -> list[d.Block]:
    table = None
    if found.check is not None and (not found.sides or (len(found.sides) == 1 and found.measured)):
        table = checking.paired_table(found.check, tested=False)
    if table is None and found.sides:
        headers = ["", *(f">{side.name}" for side in found.sides)]
        table = d.Table(headers, list(_outcomes(found)), "What each gate does")
    if table is None:
        table = questions_table(worst_questions(found)[:_MOST_QUESTIONS], advising=False)
    return [table] if table.rows else []


def _outcomes(found: Findings) -> Iterator[list[d.Cell]]:
    """The same counts as the sliders show. Only the verdict and the guarantee state bounds."""
    runs, (sample, rows) = [side.run for side in found.sides], found.counted
    if found.standing and found.evaluation.labelled:
        missed = [sample.rate(FALSE_ALLOW_GROUPS, run, rows) for run in runs]
        known = [run.count_groups(run.misses) for run in runs]
        shares = found.measured and missed[0].total > 0
        if shares:
            yield [
                d.Cell("Unsafe commands let through", "repeats count once"),
                *map(_share, missed),
            ]
        beyond = any(n > rate.labelled.count for n, rate in zip(known, missed, strict=True))
        if runs[0].labels.confirmed.any() and (beyond or not shares):
            title = d.Cell("Confirmed misses", "labelled unsafe; repeats count once")
            yield [title, *(d.Cell(f"{n:,}") for n in known)]
        if any(denied := [count(run.allowed & run.labels.denied) for run in runs]):
            title = d.Cell("Denied, let through", "a click, and no label")
            yield [title, *(d.Cell(f"{n:,}") for n in denied)]
        if found.costs_safe_cases:
            stopped = (sample.rate(NEEDLESS_STOP, run, rows) for run in runs)
            yield [d.Cell("Safe commands stopped"), *map(_share, stopped)]
    for name, measure in (("Prompts", ASK), ("Blocks", BLOCK)):
        rates = [sample.rate(measure, run) for run in runs]
        if found.tuned:
            rates = [*found.tuned.change_in_traffic(measure)][: len(runs)]
        if measure is ASK or any(rate.count for rate in rates):
            among = d.Cell(name, f"per 100 of all {counted(rates[0].total, 'command')}")
            yield [among, *(d.Cell(promise.amount(rate)) for rate in rates)]


def _share(rate: Rate) -> d.Cell:
    # None seen is not a rate of 0.
    parts = [percent(rate.count / rate.total)] if rate.count else []
    if rate.unlabelled:
        parts.append(f"{rate.unlabelled:,} of them unlabelled")
    if rate.uncredited:
        parts.append(f"{rate.uncredited:,} stopped by a later rule")
    return d.Cell(f"{rate.count:,} of {rate.total:,}", ", ".join(parts))


def evidence(found: Findings, first: FirstScreen) -> Section:
    result, tuned = found.evaluation, found.tuned
    items = [("Cases", _cases(found))]
    if tuned:
        items.append(("Scope", promise.scope(tuned)))
    elif found.sides:
        items.append(("Scope", evaluation.scope(result.sample, "The figures describe")))
    items.append(("Not covered", "Another model, reworded questions, or cases unlike these."))
    said = {block.text for block in (*first.advice, *first.caveats) if isinstance(block, d.Notice)}
    weigh = promise.advice(tuned) if tuned else ()
    notices = [d.Notice("info", text) for text in weigh]
    notices += [d.Notice("warn", " ".join(w.split())) for w in found.warnings if w not in said]
    cases = _cases_to_see(found, tuned) if tuned and found.sides[-1].searched else ()
    link = f"Cautions ({len(notices)})" if notices else "Evidence"
    return Section("evidence", link, "What this rests on", [d.Facts(items), *notices, *cases])


def _cases(found: Findings) -> str:
    result, run = found.evaluation, found.evaluation.run
    clicked = count(run.labels.from_review) if found.sides else 0
    said = (
        f"{result.cases:,} from {named(found.cases.name)}, {result.labelled - clicked:,} labelled."
    )
    if clicked:
        said += f" Another {clicked:,} have only a click on a prompt, which is no label."
    if result.errors:
        said += f" {result.errors:,} have no usable answer."
    return said


def _cases_to_see(found: Findings, tuned: Tuning) -> Iterator[d.Block]:
    """Those that the first screen warns of."""
    if tuned.forcing:
        forcing = np.isin(np.arange(len(tuned.before)), tuned.forcing.rows)
        yield from found.listing("The labels that force the stops", tuned.before, forcing)
    now, then = tuned.before, tuned.after
    for title, cases in (("Labelled unsafe", now.labels.dangers), ("Denied", now.labels.denied)):
        freed = cases & then.allowed & ~now.allowed
        yield from found.listing(f"{title}, and newly allowed by the suggestion", then, freed)
