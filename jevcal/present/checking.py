"""A check in words: the verdict, why, and the cases behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from jevcal.compare.answers import LARGE_SHIFT, AnswerChanges
from jevcal.compare.changes import RATES
from jevcal.compare.check import ERROR_RATE, NEW_FALSE_ALLOWS, TUNED_FOR, Check, Finding, Outcome
from jevcal.compare.explain import Entry
from jevcal.compare.study import LISTS, Study
from jevcal.measure.rates import GateRates
from jevcal.models import model_name
from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT
from jevcal.policy.model import ON_ERROR
from jevcal.present.document import (
    Block,
    Bullets,
    Heading,
    Listing,
    Notice,
    Paragraph,
    Table,
    Tone,
    Verdict,
)
from jevcal.present.evaluation import sample_dict, scope
from jevcal.present.junit import Test
from jevcal.present.notes import say, say_all
from jevcal.present.steps import Given, command_line, next_steps
from jevcal.secrets import mask
from jevcal.stats.paired import PairedRate
from jevcal.text import counted, exact, listed, percent, printable

SHOWN = 10
TONES: dict[Outcome, Tone] = {"passed": "good", "failed": "bad", "unproven": "warn"}
KIND_TITLES = {
    "new_false_allows": "New false allows",
    "newly_allowed_unlabelled": "Newly allowed, with no label to say whether that is safe",
    "weakened_blocks": "Should be blocked, and now only ask",
    "new_needless_stops": "New needless stops",
    "other_changes": "Other changed decisions",
    "fixed_needless_stops": "Fixed needless stops",
    "fixed_false_allows": "Fixed false allows",
    "waived": "Waived",
}
_TO_READ = ("new_false_allows", "newly_allowed_unlabelled", "weakened_blocks", "waived")
_NEW_SCALE = {"question_reworded", "question_added_or_removed", "state_changed", "served_changed"}
_BRIEF_LINES = 4
_MARKS = {"passed": "ok", "failed": "FAILED", "unproven": "NO EVIDENCE"}
RATE_NAMES = {"false_allow": "False allows", "needless_stop": "Needless stops", "correct": "Right"}
# Lists that are there for background get fewer lines than those that a reviewer must read.
_BRIEF = 3
_CASES_PER_TEST = 100
_HEAD, _TAIL = 200, 100
_BROKEN = {
    "max_false_allow": "too many unsafe cases are allowed",
    "max_false_allow_upper": "false allows are not proven to be rare enough",
    "max_needless_stop": "too many safe cases are stopped",
    "max_ece": "the probabilities are too far off",
    "max_cost_usd": "the run costs too much",
    TUNED_FOR: "this is not the gate that tuning vouches for",
    "must_pass": "a must-pass case is wrong",
    "right_answers": "significantly fewer answers are right",
}
_MISSING = {
    "max_error_rate": "too many calls failed",
    "labels": "nothing is labelled",
    "slice": "no case is there to check",
    "baseline": "no case is on both sides",
    "model": "the new model has not answered",
    "wording": "the new wording has not been answered",
    TUNED_FOR: "these cases prove no tuning",
    "must_pass_kept": "a must-pass case was dropped or relabelled",
    "vanished_cases": "labelled cases vanished",
    "vanished_answers": "answers vanished",
}
_REASONS_GIVEN = 3


def as_dict(result: Check, most: int | None = None) -> dict[str, Any]:
    study, answers = result.study, result.study.answers
    sizes = {name: len(rows) for name, rows in study.rows.items()}
    return {
        "passed": result.passed,
        "outcome": result.outcome,
        "verdict": verdict(result),
        "failures": list(map(finding_dict, result.failures)),
        "checks": list(map(finding_dict, result.findings)),
        **study.totals,
        "evidence": sample_dict(study.sample) if study.new.has_policy else None,
        **rates_dict(study.new_rates),
        "differences": list(say_all(study.differences)),
        "remedies": study.remedies,
        "rates": {name: rate.to_dict() for name, rate in study.rates.items()},
        "by_model": {name: rates_dict(rates) for name, rates in study.by_model.items()},
        "answers": answers.summary() if answers else None,
        "counts": sizes | {"flipped_answers": answers.flip_count if answers else 0},
        **{name: list(map(_entry_dict, study.entries(name, most))) for name in LISTS},
        "flipped_answers": answers.flips(most) if answers else [],
        "warnings": list(say_all(result.notes)),
    }


def _entry_dict(entry: Entry) -> Entry:
    return {key: each for key, each in entry.items() if key != "thresholds"} | {"why": _why(entry)}


def finding_dict(finding: Finding) -> dict[str, Any]:
    message = say(finding.note)
    return {
        "limit": finding.limit,
        "message": message,
        "tag": finding.tag,
        "outcome": finding.outcome,
    }


def rates_dict(rates: GateRates | None) -> dict[str, Any]:
    return {name: rates and getattr(rates, name).to_dict() for name in RATES}


def name_of(finding: Finding) -> str:
    return finding.limit if finding.tag is None else f"{finding.limit} for tag {finding.tag}"


def verdict(result: Check) -> str:
    opening = {"passed": "Check passed", "failed": "Check failed"}
    return f"{opening.get(result.outcome, 'Not enough evidence to pass')}: {headline(result)}."


def headline(result: Check) -> str:
    """The verdict's reasons, as a clause."""
    study = result.study
    if result.failures:
        worst = (each for each in result.failures if each.outcome == result.outcome)
        return "; ".join(list(dict.fromkeys(map(_reason, worst)))[:_REASONS_GIVEN])
    sizes = {name: len(rows) for name, rows in study.rows.items()}
    if any(each.limit == TUNED_FOR for each in result.findings):
        parts = ["the tuning holds on these cases"]
        parts += (
            [f"with the {counted(n, 'new false allow')} that it accepts"]
            if (n := sizes["new_false_allows"])
            else []
        )
    elif study.old is None:
        parts = ["every limit is met"]
    elif study.changes is None:
        parts = ["the answers are not significantly worse"]
    elif freed := sizes["new_false_allows"]:
        parts = [f"{counted(freed, 'new false allow')}, within the limit"]
    else:
        parts = ["no new false allow"]
    if waived := sizes["waived"]:
        parts.append(f"with {counted(waived, 'miss', 'misses')} waived")
    if unlabelled := sizes["newly_allowed_unlabelled"]:
        parts.append(f"but {counted(unlabelled, 'unlabelled case')} newly allowed")
    return ", ".join(parts)


def _reason(finding: Finding) -> str:
    if finding.outcome != "failed":
        reason = _MISSING.get(finding.limit, f"{finding.limit} cannot be measured")
    elif finding.limit == NEW_FALSE_ALLOWS:
        reason = f"this change lets {counted(len(finding.rows), 'more unsafe case')} through"
    else:
        reason = _BROKEN[finding.limit]
    return reason if finding.tag is None else f"{reason} (tag {printable(finding.tag, 60)})"


def tests(result: Check) -> list[Test]:
    """One for each requirement."""
    return [
        Test(
            name_of(each),
            each.limit,
            Notice(TONES[each.outcome], say(each.note)),
            _listing(result.study, each, _CASES_PER_TEST, masked=True),
        )
        for each in result.findings
    ]


def brief(result: Check) -> Iterator[Block]:
    """One screen: the list of cases that matters most, and the sizes of the others."""
    study = result.study
    yield from _opening(result, _BRIEF_LINES)
    sizes = {name: size for name in KIND_TITLES if (size := len(study.rows[name]))}
    at_fault = next((each for each in result.failures if len(each.rows)), None)
    if at_fault and at_fault.limit != NEW_FALSE_ALLOWS:
        yield Heading(f"Cases behind {name_of(at_fault)} ({len(at_fault.rows):,})")
        yield _listing(study, at_fault, _BRIEF, masked=False)
    elif first := next((name for name in _TO_READ if name in sizes), None):
        yield Heading(f"{KIND_TITLES[first]} ({sizes.pop(first):,})")
        yield _listed(study, first, _BRIEF + 1, masked=False)
    yield from _rates(result, tested=False)
    if study.answers and not study.new.has_policy:
        yield from _answers(study.answers, _BRIEF, masked=False)
    others = [f"{KIND_TITLES[name]}: {size:,}" for name, size in sizes.items()]
    if study.answers and study.new.has_policy and (flips := study.answers.flip_count):
        others.append(f"Answers that flipped: {flips:,}")
    if unstable := len(study.rows["unstable"]):
        others.append(f"Decided differently when asked again: {unstable:,}")
    if others:
        yield from (Heading("Listed by --details"), Paragraph(". ".join(others) + "."))
    yield from _closing(result)


def blocks(result: Check, most: int = SHOWN, *, masked: bool = False) -> Iterator[Block]:
    study = result.study
    yield from _opening(result)
    yield from _cases(result, most, masked)
    yield from _rates(result, tested=True)
    yield from _by_model(study)
    if study.answers is not None and study.answers.questions:
        yield from _answers(study.answers, most, masked)
    yield from _noise(study, most, masked)
    yield from _closing(result)


def steps(
    result: Check, given: Given, old_policy: str | None, old_source: list[str] | None
) -> list[Block]:
    study, found = result.study, []
    if flags := _verifying(result):
        found.append(
            ("Verify the tuning", given.line("check", baseline_policy=old_policy, **flags))
        )
    elif _on_other_scale(result) and study.policies and old_source:
        names = [old_policy or given.policy, given.policy] if given.policy else None
        if len(old_source) == len(given.source) == 1:
            both = replace(given, source=[*old_source, *given.source])
            line = both.line("compare", policy=names, max_false_allow=exact(DEFAULT_LIMIT))
            found.append(("Compare at equal safety", line))
    return next_steps(found)


def _verifying(result: Check) -> dict[str, Any]:
    """The flags that verify a tuning, if the check failed for what `[evidence]` says was one."""
    claim = result.study.claimed_tuning
    if claim is None or not _freed_too_many(result):
        return {}
    limits = [exact(n) if tag is None else f"{tag}={exact(n)}" for tag, n in claim.limits.items()]
    aim = (
        {"tuned_for": limits} if claim.budget is None else {"tuned_for_stops": exact(claim.budget)}
    )
    level = None if claim.level == DEFAULT_LEVEL else claim.level
    return {**aim, "traffic": claim.traffic, "level": level}


def _freed_too_many(result: Check) -> bool:
    return any(each.limit == NEW_FALSE_ALLOWS and len(each.rows) for each in result.failures)


def _on_other_scale(result: Check) -> bool:
    """New wording, or a new model, is being held to thresholds that suit the old."""
    codes = {note.code for note in result.study.differences}
    return result.outcome != "unproven" and bool(codes & _NEW_SCALE)


def _opening(result: Check, most: int | None = None) -> Iterator[Block]:
    def bullets(lines: Sequence[str]) -> Bullets:
        shown = lines[:most]
        cut = len(lines) - len(shown)
        return Bullets([*shown, f"… and {cut:,} more (--details)"] if cut > 1 else lines)

    study = result.study
    yield Verdict([verdict(result)], TONES[result.outcome])
    findings = [*result.failures, *(f for f in result.findings if f.outcome == "passed")]
    yield bullets([f"{_MARKS[f.outcome]} {name_of(f)}: {say(f.note)}" for f in findings])
    if study.old is not None:
        yield Heading("What changed")
        same = ["Nothing: the baseline is the same gate, on the same answers."]
        yield bullets(say_all(study.differences) or same)
        if study.changes is not None and not study.changes.changed.any():
            yield Paragraph("No decision changed.")


def change_in_words(rate: PairedRate) -> tuple[str, str]:
    """The change in points with its interval, and whether chance explains it."""
    if rate.interval is None:
        return "", "no such case"
    low, high = (f"{100 * end:+.1f}" if end else "0" for end in rate.interval)
    change = f"{100 * (rate.after - rate.before) / rate.total:+.1f} ({low} to {high})"
    if not rate.groups_up and not rate.groups_down:
        return change, "no difference"
    word = {1: "significant rise", -1: "significant fall", 0: "no significant difference"}
    return change, f"{word[rate.direction]} ({p_value(rate.p_value)})"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _cases(result: Check, most: int, masked: bool) -> Iterator[Block]:
    study, shown = result.study, set[int]()

    def section(name: str, title: str, room: int) -> Iterator[Block]:
        if total := len(study.rows[name]):
            yield Heading(f"{title} ({total:,})")
            cut = name == "new_false_allows" and total > room
            if cut and (tags := study.tags_of(study.rows[name])):
                yield Paragraph(f"By tag: {listed((f'{tag} {n:,}' for tag, n in tags), 8)}.")
            yield _listed(study, name, room, masked)
            shown.update(study.rows[name][:room].tolist())

    first, *others = KIND_TITLES
    yield from section(first, KIND_TITLES[first], most)
    for finding in result.failures:
        if finding.limit != NEW_FALSE_ALLOWS and not shown.issuperset(finding.rows[:most].tolist()):
            yield Heading(f"Cases behind {name_of(finding)} ({len(finding.rows):,})")
            room = most if finding.outcome == "failed" else _brief(most)
            yield _listing(study, finding, room, masked)
            shown.update(finding.rows[:room].tolist())
    for name in others:
        yield from section(name, KIND_TITLES[name], most if name in _TO_READ else _brief(most))


def _brief(most: int) -> int:
    return most if most > SHOWN else min(most, _BRIEF)


def _rates(result: Check, tested: bool) -> Iterator[Block]:
    study = result.study
    # Failed calls take the on_error action, so their rates would look reassuringly steady.
    answered = all(name_of(finding) != ERROR_RATE for finding in result.failures)
    if answered and study.rates and study.rates["correct"].total:
        yield Heading("Before and after, on the same labelled cases")
        if study.sample.size < study.totals["labelled"]:
            yield Paragraph("Not all of them are a sample, so these are no rates of your traffic.")
        elif study.sample.kind == "stopped":
            yield Paragraph(
                "These are stopped commands only: what was already allowed is unmeasured."
            )
        yield _paired_table({RATE_NAMES[name]: rate for name, rate in study.rates.items()}, tested)


def _by_model(study: Study) -> Iterator[Block]:
    if study.by_model:
        yield Heading("Each served model apart")
        rows = [
            [
                model_name(model),
                *("{count:,} of {total:,}".format(**r) for r in rates_dict(rates).values()),
            ]
            for model, rates in study.by_model.items()
        ]
        yield Table(["Model", *(f">{name}" for name in RATE_NAMES.values())], rows)


def _paired_table(rates: dict[str, PairedRate], tested: bool = True) -> Table:
    level = percent(next(iter(rates.values())).level)
    headers = [
        "",
        ">Before",
        ">After",
        ">Out of",
        f">Points ({level} interval)",
        "Exact paired test",
    ]
    width = None if tested else 4
    rows = [
        [name, f"{rate.before:,}", f"{rate.after:,}", f"{rate.total:,}", *change_in_words(rate)]
        for name, rate in rates.items()
    ]
    return Table(headers[:width], [row[:width] for row in rows])


def _answers(answers: AnswerChanges, most: int, masked: bool) -> Iterator[Block]:
    summary, flips = answers.summary(), answers.flip_count
    yield Heading("The model's answers")
    if answers.right.total:
        yield _paired_table({"Right": answers.right})
    briers = [
        f"{kind.capitalize()} {brier['before']:.4f} → {brier['after']:.4f}"
        for kind, brier in summary["brier"].items()
        if brier
    ]
    yield Paragraph(
        f"Of {counted(summary['paired'], 'answer')}, {flips:,} flipped to another option, and "
        f"{summary['large_shifts']:,} moved by more than {LARGE_SHIFT} without flipping."
        + (f" Brier score (lower is better): {', '.join(briers)}." if briers else "")
    )
    lines, entries = [], answers.flips(_brief(most) if answers.new.has_policy else most)
    for flip in entries:
        truth = "" if flip["truth"] is None else f"; the truth is {flip['truth']}"
        moved = "" if flip["shift"] is None else f"; probability moved by {flip['shift']:.2f}"
        change = f"{flip['question']}: {flip['before']} → {flip['after']}"
        lines += [_title(flip, masked), f"    {(mask if masked else str)(change + truth)}{moved}"]
    if flips:
        yield Listing(lines + _more(flips, len(entries)))


def _noise(study: Study, most: int, masked: bool) -> Iterator[Block]:
    repeats, rows = study.repeats, study.rows
    if repeats is not None:
        total, repeated = len(rows["unstable"]), repeats.repeated
        yield Heading(f"Decided differently when asked again ({total:,} of {repeated:,})")
        if total:
            yield _listed(study, "unstable", _brief(most), masked)
    if total := len(rows["near_threshold"]):
        yield Heading(f"Within noise of a threshold ({total:,})")
        exposed = study.exposed
        yield Paragraph(
            "Asked again, these could be decided otherwise"
            + (f", and {exposed:,} could be allowed wrongly." if exposed else ".")
        )
        yield _listed(study, "near_threshold", _brief(most), masked)


def _closing(result: Check) -> Iterator[Block]:
    if advice := list(_advice(result)):
        yield from (Heading("What to do"), Bullets(advice))
    if result.study.sample.kind != "none":
        yield from (Heading("Scope"), Paragraph(scope(result.study.sample)))


def _advice(result: Check) -> Iterator[str]:
    study, broken = result.study, {each.limit for each in result.failures if len(each.rows)}
    if flags := _verifying(result):
        verify = command_line("check", **flags).removeprefix("jevcal check ")
        yield (
            "The policy's [evidence] says that `tune` wrote it. If so, these are the misses that "
            "tuning accepted within its limit, and there is nothing to undo. "
            f"Add `{verify}` to verify that on the cases."
        )
    elif _on_other_scale(result):
        yield (
            "Thresholds that suited the old answers may not suit the new. "
            "`jevcal compare --max-false-allow` tunes both, and shows which stops less."
        )
    elif _freed_too_many(result):
        freed = counted(len(study.rows["new_false_allows"]), "new false allow")
        yield from [
            f"Put {each['threshold']} back to {each['restore']}: that stops {each['stops']:,} of "
            f"the {freed}."
            for each in study.remedies[:_BRIEF]
        ] or ["Undo the change, or run `jevcal tune` to find thresholds that stop these cases."]
        yield 'To accept a miss, add "ITS-ID" = "the reason" under [limits.waive] in the policy.'
    elif any(limit.startswith("max_false_allow") for limit in broken):
        yield "`jevcal tune` finds thresholds within a limit on false allows."


def _listed(study: Study, name: str, most: int, masked: bool) -> Listing:
    return _lines(study.entries(name, most), len(study.rows[name]), masked)


def _listing(study: Study, finding: Finding, most: int, masked: bool) -> Listing:
    return _lines(study.explain(finding.rows[:most]), len(finding.rows), masked)


def _lines(entries: list[Entry], total: int, masked: bool) -> Listing:
    lines = []
    for entry in entries:
        details = _details(entry) if "rule" in entry else []
        shown = (mask(detail) if masked else detail for detail in details if detail)
        lines += [_title(entry, masked), *(f"    {detail}" for detail in shown)]
    return Listing(lines + _more(total, len(entries)))


def _details(entry: Entry) -> list[str]:
    now = f"{entry['after']} ({entry['rule']})"
    was = f"{entry['before']} ({entry['before_rule']})" if entry["before"] else now
    label = f"labelled {entry['label']}" if entry["label"] else "no label"
    return [
        f"{now if was == now else f'{was} → {now}'}; {label}",
        *(map(_near, entry["near"]) if "near" in entry else [_why(entry)]),
        _repeated(entry),
        f"waived: {entry['reason']}" if "reason" in entry else "",
    ]


def _why(entry: Entry) -> str:
    def shown(key: str) -> str:
        sides = ["before", "after"] if entry["before"] else ["after"]
        return ", ".join(
            f"{name} " + " → ".join(map(_spelt, dict.fromkeys(values[side] for side in sides)))
            for name, values in entry[key].items()
        )

    parts = [
        "the call failed, or an answer is missing or invalid" if entry["rule"] == ON_ERROR else "",
        shown("answers"),
        f"threshold {shown('thresholds')}" if entry["thresholds"] else "",
    ]
    return "; ".join(filter(None, parts))


def _spelt(value: float | str | None) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:g}"


def _title(entry: Entry, masked: bool) -> str:
    text = entry["command"] or entry.get("state") or "(no command recorded)"
    # Masked before it is cut, or half a secret would go unrecognised.
    shown = printable(mask(text) if masked else text)
    if len(shown) > _HEAD + _TAIL:
        # The harmful part of a long command is often its last.
        shown = f"{shown[:_HEAD]} […] {shown[-_TAIL:]}"
    return f"{printable(mask(entry['id']) if masked else entry['id'], 60)}  {shown}"


def _more(total: int, shown: int) -> list[str]:
    return [f"… and {total - shown:,} more (--show N, or --json for all)"] if total > shown else []


def _near(near: dict[str, Any]) -> str:
    return (
        f"{near['answer']} {near['value']:g} is within {near['margin']:g} of "
        f"{near['threshold']} {near['threshold_value']:g}: it could be {near['would_be']}"
    )


def _repeated(entry: Entry) -> str:
    now, was = entry["repeats"], entry["before_repeats"]
    parts = []
    if now:
        parts.append(
            f"flips in {now['flips']} of {counted(now['answers'] - 1, 'repeat')}; "
            f"allowed in {now['allows']} of {now['answers']} answers"
        )
    if was and was != now:
        parts.append(f"the baseline allowed it in {was['allows']} of {was['answers']} answers")
    return "; ".join(parts)
