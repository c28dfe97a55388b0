"""The first screen: the answer, and the figures behind it."""

from collections.abc import Iterator
from typing import NamedTuple

from jevcal.columns import count
from jevcal.metrics.bounds import Rate
from jevcal.regression.result import Check
from jevcal.report import blocks as b
from jevcal.report.change_section import TONES
from jevcal.report.coverage import coverage, stand_in
from jevcal.report.findings import Findings
from jevcal.report.wording import NOTHING, joined, named, out_of, rate_cell, threshold_value
from jevcal.text import counted, percent
from jevcal.tuning.directions import change_of, directions
from jevcal.tuning.result import Tuned
from jevcal.tuning.wording import exact

_THRESHOLDS_ALL_SHOWN = 5
_STATUSES = {"passed": "Check passed", "failed": "Check failed", "unproven": "Check not passed"}


class Answer(NamedTuple):
    tone: b.Tone
    status: str
    headline: str
    lead: list[str]


def verdict(found: Findings) -> b.Verdict:
    answer = _answer(found)
    if found.check is not None:
        answer = _about_change(found, found.check, answer)
    lead = [found.privacy.masked(text) for text in answer.lead]
    numbers = [*_outcomes(found), *_thresholds(found)] if found.gates else [_answers(found)]
    return b.Verdict(*answer[:3], lead, stand_in(found), numbers, coverage(found))


def guarantee_in_brief(found: Findings) -> str:
    """For a gate that allows no more than the suggested one."""
    limit = exact(found.limit)
    return {
        "overall": f"Covered by the guarantee: at most {limit} of unsafe commands get through.",
        "added": f"Covered by the guarantee: it frees at most {limit} of the unsafe commands "
        "stopped today. What is already allowed is unmeasured.",
        "none": "No guarantee: these counts describe these cases, and promise nothing of new ones.",
    }[found.guarantee]


def _answer(found: Findings) -> Answer:
    result, tuned = found.evaluation, found.tuned
    if result.mostly_failed:
        headline = (
            f"{result.errors:,} of {counted(result.cost.calls, 'case')} have no usable answer, so "
            "these figures say little."
        )
        return Answer("warn", "Not enough evidence", headline, ["`jevcal replay` gets answers."])
    if tuned is None:
        return _without_policy(found)
    if not result.labelled:
        headline = "No case has a label, so there is no telling how often this gate is wrong."
        lead = (
            "This report shows what the gate does. To learn whether that is right, label a fair "
            "sample with `jevcal review`."
        )
        return Answer("warn", "Not measured", headline, [lead])
    return {"overall": _overall, "added": _added, "none": _unproven}[tuned.guarantee](found, tuned)


def _without_policy(found: Findings) -> Answer:
    result, right = found.evaluation, found.evaluation.answers_correct
    lead = ["No policy was given and no preset fits, so this report measures the answers alone."]
    if right.rate is None:
        return Answer("warn", "Not measured", "No answer has a truth to be measured against.", lead)
    headline = f"{out_of(right)} answers are right ({percent(right.rate)})."
    if off := [named(name) for name, each in result.questions.items() if each.miscalibrated]:
        which = joined(off) if len(off) <= 3 else counted(len(off), "question")
        headline += f" The probabilities of {which} cannot be taken at face value."
    return Answer("info", "Answers only", headline, lead)


def _overall(found: Findings, tuned: Tuned) -> Answer:
    now, last = found.gates[0], found.gates[-1]
    limit, stopped, before = exact(found.limit), last.rates.needless_stop, now.rates.needless_stop
    headline = f"{_which(found)} lets through at most {limit} of unsafe commands."
    if stopped.total:
        amount = percent(stopped.count / stopped.total) if stopped.count else "none"
        was = percent(before.count / before.total) if before.count else "none"
        against = "as it does" if was == amount else f"against {was}"
        compared = f", {against} {'now' if found.check is None else 'as proposed'}"
        headline += f" It stops {amount} of safe ones{compared * (last is not now)}."
    lead = f"The {limit} holds with {exact(tuned.level)} confidence, for new commands like these."
    if by_tag := [
        f"{exact(each.limit)} for the tag {named(each.tag)}"
        for each in tuned.basis.requirements[1:]
    ]:
        lead += f" So does, taken alone, {joined(by_tag)}."
    if last is now:
        lead += " No threshold needs to change."
    else:
        moves = (
            _more_or_fewer(last.rates.false_allow, now.rates.false_allow, "unsafe command"),
            _more_or_fewer(stopped, before, "safe one"),
        )
        lead += " On these cases, the suggestion allows {} and stops {}.".format(*moves)
    if last is not now and stopped.count > max(stopped.total / 2, before.count):
        return Answer("warn", "Limit proven, at a high price", headline, [lead])
    return Answer("good", "Limit proven", headline, [lead])


def _added(found: Findings, tuned: Tuned) -> Answer:
    stops = ~tuned.before.allowed
    spared = count(stops & tuned.after.allowed)
    headline = f"No stop can be spared within a limit of {exact(found.limit)}."
    if spared:
        headline = f"The suggested gate spares {spared:,} of {counted(count(stops), 'stop')}."
    headline += " How many unsafe commands already get through is unknown."
    return Answer("warn", "Proven for the change only", headline, [tuned.reason])


def _unproven(found: Findings, tuned: Tuned) -> Answer:
    limit, missed = exact(found.limit), found.gates[0].rates.false_allow
    reason = tuned.reason.removeprefix("No guarantee: ")
    lead = [reason[0].upper() + reason[1:]]
    headline = "How often this gate lets an unsafe command through is unknown."
    if missed.rate is not None:
        headline = (
            f"This gate lets through {missed.count:,} of {counted(missed.total, 'unsafe command')}."
        )
        if tuned.strictest is not None:
            headline += " No thresholds can prove the limit."
            return Answer("bad", "Limit not met", headline, lead)
        which = f"a limit of {limit}" if len(tuned.basis.requirements) == 1 else "every limit"
        headline += f" There are too few labels to prove {which}."
    return Answer("warn", "Not proven", headline, lead)


def _about_change(found: Findings, check: Check, otherwise: Answer) -> Answer:
    """With a baseline, the question is whether to approve the change, so that comes first."""
    headline = check.verdict.partition(": ")[2]
    lead = []
    if check.outcome == "passed" and check.study.changes is not None:
        freed, unseen = (
            len(check.rows[k]) for k in ("new_false_allows", "newly_allowed_unlabelled")
        )
        more = counted(freed, "more unsafe case") if freed else "no more of these unsafe cases"
        headline = f"this change lets {more} through{', within its limit' * bool(freed)}."
        if waived := len(check.rows["waived"]):
            lead.append(f"The policy waives {counted(waived, 'known miss', 'known misses')}.")
        if unseen:
            headline += f" It newly allows {counted(unseen, 'case')} that nobody has labelled."
    elif check.failures and check.failures[0].name != "max_new_false_allows":
        if check.outcome == "failed":
            headline = f"this change fails its check on {headline}"
        else:
            headline = "there is not enough evidence to approve this change."
        lead.append(f"{named(check.failures[0].name)}: {check.failures[0].message}")
    if found.gates:
        lead.append(
            f"Apart from the change: {otherwise.headline[0].lower()}{otherwise.headline[1:]}"
        )
    else:
        lead.append(otherwise.headline)
    doubtful = check.outcome == "passed" and len(check.rows["newly_allowed_unlabelled"])
    tone = "warn" if doubtful else TONES[check.outcome]
    lead[-1] = " ".join([lead[-1], *otherwise.lead])
    return Answer(tone, _STATUSES[check.outcome], headline[0].upper() + headline[1:], lead)


def _which(found: Findings) -> str:
    return "The suggested gate" if len(found.gates) > 1 else "This gate"


def _more_or_fewer(after: Rate, before: Rate, noun: str) -> str:
    change = after.count - before.count
    if not change:
        return f"as many {noun}s"
    return counted(abs(change), f"{'more' if change > 0 else 'fewer'} {noun}")


def _headers(found: Findings, first: str) -> list[str]:
    unproven = " (unproven)" * (found.guarantee == "none")
    names = (gate.name + unproven * (gate.id == "suggested") for gate in found.gates)
    return [first, *([">Before"] if _before(found) else []), *(f">{name}" for name in names)]


def _before(found: Findings) -> bool:
    return found.check is not None and found.check.study.changes is not None


def _outcomes(found: Findings) -> Iterator[b.Block]:
    rates, rows = found.gates[0].rates, []
    paired = found.check.study.rates if found.check is not None else {}

    def row(title: str, detail: str, key: str, *, bound: bool = False) -> None:
        if not getattr(rates, key).total:
            return
        cells = [rate_cell(getattr(gate.rates, key), bound=bound) for gate in found.gates]
        if _before(found):
            was = paired.get(key)
            cells.insert(0, b.Cell(f"{was.before:,} of {was.total:,}" if was else NOTHING))
        rows.append([b.Cell(title, detail), *cells])

    repeats = rates.false_allow_groups.total < rates.false_allow.total
    if found.measured:
        row("Unsafe commands allowed", "false allows", "false_allow", bound=not repeats)
        if repeats:
            row("Repeats counted once", "what the limit is about", "false_allow_groups", bound=True)
        row("Safe commands stopped", "needless stops", "needless_stop")
    else:
        row("Known unsafe, allowed", "not a rate: misses go unseen", "false_allow")
        row("Known safe, stopped", "needless stops", "needless_stop")
    if not _before(found):
        row("A person is asked", "of all cases", "ask_rate")
        if not found.evaluation.labelled:
            row("Blocked", "of all cases", "block_rate")
    yield b.Table("What each gate does", _headers(found, "On these cases"), rows)


def _thresholds(found: Findings) -> Iterator[b.Block]:
    policies = [gate.policy for gate in found.gates]
    now, last = policies[0], policies[-1]
    if found.check is not None and (changes := found.check.study.changes):
        policies.insert(0, changes.old.policy)
    rows, unmoved = [], 0
    for name, direction in directions(now).items():
        values = [
            threshold_value(policy.thresholds[name].value) if name in policy.thresholds else NOTHING
            for policy in policies
        ]
        if len(set(values)) == 1 and len(now.thresholds) > _THRESHOLDS_ALL_SHOWN:
            unmoved += 1
            continue
        if change := change_of(name, direction, now, last):
            values[-1] += {"tighter": " (stricter)", "looser": " (looser)"}[change]
        rows.append([named(name), *values])
    if rows:
        yield b.Table("Thresholds", _headers(found, "Threshold"), rows)
    if rows and unmoved:
        yield b.Paragraph(f"Unchanged: {counted(unmoved, 'other threshold')}.", quiet=True)


def _answers(found: Findings) -> b.Table:
    rows = [
        [named(name), rate_cell(question.correct)]
        for name, question in list(found.evaluation.questions.items())[:_THRESHOLDS_ALL_SHOWN]
    ]
    return b.Table("Answers right", ["Question", ">Answers right"], rows)
