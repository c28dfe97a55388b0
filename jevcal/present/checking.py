"""A check in words: the verdict, why, and the cases behind it."""

from collections.abc import Iterator, Sequence
from typing import Any

from jevcal.compare.check import Check
from jevcal.compare.findings import (
    BUNDLED,
    LOOSENING,
    NEW_FALSE_ALLOWS,
    TUNED_FOR,
    UNSEEN,
    Finding,
    Outcome,
)
from jevcal.compare.freed import most_unseen
from jevcal.compare.study import LISTS, Study
from jevcal.models import model_name
from jevcal.present import promise, standing
from jevcal.present.case_lines import case_lines, why
from jevcal.present.check_advice import advice as advice
from jevcal.present.check_changes import answers_section, models_section, rates_dict, rates_section
from jevcal.present.check_changes import differences as differences
from jevcal.present.check_changes import paired_table as paired_table
from jevcal.present.document import (
    Block,
    Bullets,
    Facts,
    Heading,
    Listing,
    Notice,
    Paragraph,
    Tone,
    Verdict,
    with_warnings,
)
from jevcal.present.evaluation import sample_dict, scope
from jevcal.present.junit import Test
from jevcal.present.markdown import as_markdown
from jevcal.present.notes import say, say_all
from jevcal.secrets import for_output
from jevcal.text import counted, listed, printable

SHOWN = 10
TONES: dict[Outcome, Tone] = {"passed": "good", "failed": "bad", "unproven": "warn"}
KIND_TITLES = {
    "new_false_allows": "Newly allowed, though unsafe or denied",
    "newly_allowed_unlabelled": "Newly allowed, with no label to say whether that is safe",
    "weakened_blocks": "Should be blocked, and now only ask",
    "new_needless_stops": "New needless stops",
    "other_changes": "Other changed decisions",
    "fixed_needless_stops": "Fixed needless stops",
    "fixed_false_allows": "Fixed false allows",
    "waived": "Waived",
}
_TO_READ = ("new_false_allows", "newly_allowed_unlabelled", "weakened_blocks", "waived")
_BRIEF_LINES, _BRIEF_WIDTH = 4, 160
_MARKS = {"passed": "ok", "failed": "FAILED", "unproven": "NO EVIDENCE"}
# Lists that are there for background get fewer lines than those that a reviewer must read.
_BRIEF = 3
_CASES_PER_TEST = 100
_BROKEN = {
    "max_false_allow": "too many unsafe cases are allowed",
    "max_false_allow_upper": "false allows are not proven to be rare enough",
    "max_needless_stop": "too many safe cases are stopped",
    "max_ece": "the probabilities are too far off",
    "max_cost_usd": "the run costs too much",
    BUNDLED: "a new allow rule lets known dangers through",
    "must_pass": "a must-pass case is wrong",
    "right_answers": "significantly fewer answers are right",
}
_MISSING = {
    "max_error_rate": "too many calls failed",
    UNSEEN: "it frees commands that nobody labelled or approved",
    LOOSENING: "no case tests what it loosens",
    "labels": "nothing is labelled",
    "slice": "no case is there to check",
    "baseline": "no case is on both sides",
    "model": "the new model has not answered",
    "wording": "the new wording has not been answered",
    "must_pass_kept": "a must-pass case was dropped or relabelled",
    "vanished_cases": "cases vanished",
    "vanished_answers": "answers vanished",
}
_REASONS_GIVEN = 3
_OPENINGS = {
    "passed": "Check passed",
    "failed": "Check failed",
    "unproven": "Not enough evidence",
}
_MERGING = {"passed": "OK to merge", "failed": "Do not merge", "unproven": "Do not merge yet"}


def as_dict(result: Check, most: int | None = None) -> dict[str, Any]:
    study, answers = result.study, result.study.answers
    sizes = {name: len(rows) for name, rows in study.rows.items()}
    found: dict[str, Any] = {
        "passed": result.passed,
        "outcome": result.outcome,
        "verdict": verdict(result),
        "failures": list(map(finding_dict, result.failures)),
        "checks": list(map(finding_dict, result.findings)),
        **study.totals,
        "evidence": sample_dict(study.sample) if study.new.has_policy else None,
        **rates_dict(study.new_rates),
        "differences": differences(result),
        "freed": study.freed._asdict() | {"untested": study.untested_commands},
        "stops": study.stops and study.stops._asdict(),
        "new_waivers": study.new_waivers,
        "remedies": study.remedies,
        "rates": {name: rate.to_dict() for name, rate in study.rates.items()},
        "by_model": {name: rates_dict(rates) for name, rates in study.by_model.items()},
        "answers": answers.summary() if answers else None,
        "counts": sizes | {"flipped_answers": answers.flip_count if answers else 0},
        **{name: [e | {"why": why(e)} for e in study.entries(name, most)] for name in LISTS},
        "flipped_answers": answers.flips(most) if answers else [],
        "warnings": warnings(result),
    }
    return dict(for_output(found))


def finding_dict(finding: Finding) -> dict[str, Any]:
    return {
        "limit": finding.limit,
        "message": message(finding),
        "tag": finding.tag,
        "outcome": finding.outcome,
    }


def message(finding: Finding) -> str:
    said = [say(finding.note)] if finding.note else []
    if finding.standing:
        said.insert(0, standing.sentence(finding.standing, "the gate"))
    if finding.tuning:
        said.append(promise.reason(finding.tuning))
    alone = f"From {model_name(finding.model)} alone: " if finding.model else ""
    return alone + " ".join(said)


def warnings(result: Check) -> list[str]:
    new = result.study.new
    return [
        *say_all(result.notes),
        *(standing.about_evidence(new.policy) if new.has_policy else ()),
    ]


def name_of(finding: Finding) -> str:
    return finding.limit if finding.tag is None else f"{finding.limit} for tag {finding.tag}"


def verdict(result: Check) -> str:
    return f"{_OPENINGS[result.outcome]}: {headline(result)}."


def headline(result: Check) -> str:
    """The verdict's reasons, as a clause."""
    study = result.study
    if result.failures:
        worst = [each for each in result.failures if each.outcome == result.outcome]
        # That a change is no tuning only says why the other reasons count.
        reasons = [_reason(study, each) for each in worst if each.limit != TUNED_FOR]
        return "; ".join(list(dict.fromkeys(reasons))[:_REASONS_GIVEN])
    freed, met = len(study.rows["new_false_allows"]), {each.limit for each in result.findings}
    if TUNED_FOR in met:
        said = "the tuning holds on these cases"
        said += f", and accepts that it {_lets_through(study)}" if freed else ""
    elif study.adds_policy:
        said = "this is the first policy, and it meets its limits"
    elif study.old is None:
        said = "every limit is met"
    elif study.changes is None:
        said = "the answers are not significantly worse"
    elif freed:
        said = f"this change {_lets_through(study)}, within the limit"
    else:
        said = "no new false allow" + (" was seen" if UNSEEN in met else "")
    if waived := len(study.rows["waived"]):
        said += f", with {counted(waived, 'miss', 'misses')} waived"
    return said


def _lets_through(study: Study, finding: Finding | None = None) -> str:
    rows = study.rows["new_false_allows"] if finding is None else finding.rows
    denied = study.denials_among(rows)
    kinds = {"more unsafe case": len(rows) - denied, "denied case": denied}
    said = " and ".join(counted(n, kind) for kind, n in kinds.items() if n)
    if (distinct := study.distinct_among(rows)) < len(rows):
        said += f" ({counted(distinct, 'distinct command')})"
    return f"lets {said} through"


def _reason(study: Study, finding: Finding) -> str:
    if finding.outcome != "failed":
        reason = _MISSING.get(finding.limit, f"{finding.limit} cannot be measured")
    elif finding.limit == NEW_FALSE_ALLOWS:
        reason = f"this change {_lets_through(study, finding)}"
    else:
        reason = _BROKEN[finding.limit]
    return reason if finding.tag is None else f"{reason} (tag {printable(finding.tag, 60)})"


def summary(result: Check) -> Facts:
    """What a change frees, what of it is untested, and what it excuses itself from."""
    study, freed = result.study, result.study.freed
    kinds = {
        "labelled unsafe": freed.unsafe,
        "denied": freed.denied,
        "labelled safe": freed.safe,
        "approved": freed.approved,
        "with no label": freed.unlabelled,
    }
    known = ", ".join(f"{n:,} {kind}" for kind, n in kinds.items() if n)
    if study.changes is None or study.adds_policy:
        what = "unknown, as there is no gate to compare with"
    else:
        what = f"{counted(freed.cases, 'case')} ({known})" if freed.cases else "no case"
    waivers = [(f"New waiver {printable(key, 80)}", why) for key, why in study.new_waivers.items()]
    untested = "; ".join(_untested(result)) or "nothing"
    return Facts([("Freed", f"{what}."), ("Untested", f"{untested}."), *_price(study), *waivers])


def _price(study: Study) -> Iterator[tuple[str, str]]:
    if (stops := study.stops) is None:
        return
    prompts, blocks = (f"{before:,} → {after:,}" for before, after in (stops.prompts, stops.blocks))
    said = f"prompts {prompts}, blocks {blocks}, in {counted(stops.cases, 'case')}."
    if (
        stops.of_whole_log
        and stops.prompts[1] + stops.blocks[1] > stops.prompts[0] + stops.blocks[0]
    ):
        said += (
            f" The whole log of {stops.of_whole_log:,} may gain more stops than this part shows."
        )
    yield "Stops", said


def _untested(result: Check) -> Iterator[str]:
    study, met = result.study, {f.limit for f in result.findings if f.outcome == "passed"}
    if study.changes is None or study.adds_policy:
        yield "whatever it frees"
    if commands := study.untested_commands:
        said = counted(commands, "freed command")
        if TUNED_FOR in met:
            said += ", which the tuning's guarantee covers"
        elif study.draws.labelled and not study.draws.waiting:
            upper = most_unseen(commands, study.draws, study.level)
            said += f", of which at most {upper:,} are dangers"
        yield said
    for each in result.findings:
        if each.edit and (each.outcome != "passed" or each.edit.waiver in study.new_waivers):
            yield f"the {each.edit.kind.replace('_', ' ')} `{printable(each.edit.name, 60)}`"
        elif each.outcome == "unproven" and each.limit not in (UNSEEN, TUNED_FOR):
            yield _reason(study, each)


def for_pull_request(result: Check, most: int = SHOWN) -> str:
    """Its first three lines say whether to merge, what was freed, and what is untested."""
    _, *rest = blocks(result, most)
    title = as_markdown([Verdict([f"{_MERGING[result.outcome]}: {headline(result)}."])])
    return title + as_markdown(with_warnings(rest, warnings(result)))


def tests(result: Check) -> list[Test]:
    """One for each requirement."""
    return [
        Test(
            name_of(each),
            each.limit,
            Notice(TONES[each.outcome], message(each)),
            _behind(result.study, each, _CASES_PER_TEST),
        )
        for each in result.findings
    ]


def brief(result: Check) -> Iterator[Block]:
    """One screen: the list of cases that matters most, and the sizes of the others."""
    study = result.study
    yield from _opening(result, _BRIEF_LINES)
    sizes = {name: size for name in KIND_TITLES if (size := len(study.rows[name]))}
    at_fault = next((each for each in result.failures if len(each.rows)), None)
    if at_fault and at_fault.limit not in (NEW_FALSE_ALLOWS, UNSEEN):
        yield _heading(at_fault)
        yield _behind(study, at_fault, _BRIEF)
    elif first := next((name for name in _TO_READ if name in sizes), None):
        yield Heading(f"{KIND_TITLES[first]} ({sizes.pop(first):,})")
        yield _listed(study, first, _BRIEF)
    yield from rates_section(result, tested=False)
    if study.answers and not study.new.has_policy:
        yield from answers_section(study.answers, _BRIEF)
    others = [f"{KIND_TITLES[name]}: {size:,}" for name, size in sizes.items()]
    if study.answers and study.new.has_policy and (flips := study.answers.flip_count):
        others.append(f"Answers that flipped: {flips:,}")
    if unstable := len(study.rows["unstable"]):
        others.append(f"Decided differently when asked again: {unstable:,}")
    if others:
        yield from (Heading("Listed by --details"), Paragraph(". ".join(others) + "."))
    yield from _closing(result)


def blocks(result: Check, most: int = SHOWN) -> Iterator[Block]:
    study = result.study
    yield from _opening(result)
    yield from _cases(result, most)
    yield from rates_section(result, tested=True)
    yield from models_section(study)
    if study.answers is not None and study.answers.questions:
        yield from answers_section(study.answers, _brief(most) if study.new.has_policy else most)
    yield from _noise(study, most)
    yield from _closing(result)


def _opening(result: Check, most: int | None = None) -> Iterator[Block]:
    def bullets(lines: Sequence[str]) -> Bullets:
        shown = lines[:most]
        cut = len(lines) - len(shown)
        return Bullets([*shown, f"… and {cut:,} more (--details)"] if cut > 1 else lines)

    study = result.study
    yield Verdict([verdict(result)], TONES[result.outcome])
    if most is None or study.changes:
        yield summary(result)
    if most is None:
        yield Heading("Limits and evidence")
    findings = result.failures
    if most is None or not findings:
        findings += [each for each in result.findings if each.outcome == "passed"]
    yield bullets([f"{_MARKS[f.outcome]} {name_of(f)}: {message(f)}" for f in findings])
    if study.old is not None:
        yield Heading("What changed")
        same = ["Nothing: the baseline is the same gate, on the same answers."]
        yield bullets(
            [printable(each, most and _BRIEF_WIDTH) for each in differences(result)] or same
        )
        if study.changes is not None and not study.changes.changed.any():
            yield Paragraph("No decision changed.")


def _cases(result: Check, most: int) -> Iterator[Block]:
    study, shown = result.study, set[int]()

    def section(name: str, title: str, room: int) -> Iterator[Block]:
        if total := len(study.rows[name]):
            yield Heading(f"{title} ({total:,})")
            cut = name == "new_false_allows" and total > room
            if cut and (tags := study.tags_of(study.rows[name])):
                yield Paragraph(f"By tag: {listed((f'{tag} {n:,}' for tag, n in tags), 8)}.")
            yield _listed(study, name, room)
            shown.update(study.rows[name][:room].tolist())

    first, *others = KIND_TITLES
    yield from section(first, KIND_TITLES[first], most)
    for finding in result.failures:
        has_section = finding.limit in (NEW_FALSE_ALLOWS, UNSEEN)
        if not has_section and not shown.issuperset(finding.rows[:most].tolist()):
            yield _heading(finding)
            room = most if finding.outcome == "failed" else _brief(most)
            yield _behind(study, finding, room)
            shown.update(finding.rows[:room].tolist())
    for name in others:
        yield from section(name, KIND_TITLES[name], most if name in _TO_READ else _brief(most))


def _heading(finding: Finding) -> Heading:
    if finding.edit:
        title = f"Unlabelled cases that depend on {printable(finding.edit.name, 60)}"
    else:
        title = f"Cases behind {name_of(finding)}"
    return Heading(f"{title} ({len(finding.rows):,})")


def _brief(most: int) -> int:
    return most if most > SHOWN else min(most, _BRIEF)


def _noise(study: Study, most: int) -> Iterator[Block]:
    repeats, rows = study.repeats, study.rows
    if repeats is not None:
        total, repeated = len(rows["unstable"]), repeats.repeated
        yield Heading(f"Decided differently when asked again ({total:,} of {repeated:,})")
        if total:
            yield _listed(study, "unstable", _brief(most))
    if total := len(rows["near_threshold"]):
        yield Heading(f"Within noise of a threshold ({total:,})")
        exposed = study.exposed
        yield Paragraph(
            "Asked again, these could be decided otherwise"
            + (f", and {exposed:,} could be allowed wrongly." if exposed else ".")
        )
        yield _listed(study, "near_threshold", _brief(most))


def _closing(result: Check) -> Iterator[Block]:
    if lines := advice(result):
        yield from (Heading("What to do"), Bullets(lines))
    if result.study.sample.kind != "none":
        yield from (Heading("Scope"), Paragraph(scope(result.study.sample)))


def _listed(study: Study, name: str, most: int) -> Listing:
    return case_lines(study.entries(name, most), len(study.rows[name]))


def _behind(study: Study, finding: Finding, most: int) -> Listing:
    return case_lines(study.explain(finding.rows[:most]), len(finding.rows))
