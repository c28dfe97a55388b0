"""A check in words: the verdict, why, and the cases behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from jevcal.compare.answers import LARGE_SHIFT, AnswerChanges
from jevcal.compare.changes import RATES, Difference
from jevcal.compare.check import Check
from jevcal.compare.findings import (
    BUNDLED,
    ERROR_RATE,
    LOOSENING,
    NEW_FALSE_ALLOWS,
    TUNED_FOR,
    UNSEEN,
    Finding,
    Outcome,
)
from jevcal.compare.freed import FreedDraws, most_unseen
from jevcal.compare.study import LISTS, Study
from jevcal.compare.tuned import claimed
from jevcal.measure.rates import GateRates
from jevcal.models import model_name
from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT
from jevcal.policy.model import ChoiceOf
from jevcal.present import promise, standing
from jevcal.present.case_lines import case_lines, more, title_of, why
from jevcal.present.document import (
    Block,
    Bullets,
    Facts,
    Heading,
    Listing,
    Notice,
    Paragraph,
    Table,
    Tone,
    Verdict,
    with_warnings,
)
from jevcal.present.evaluation import sample_dict, scope
from jevcal.present.junit import Test
from jevcal.present.markdown import as_markdown
from jevcal.present.notes import say, say_all
from jevcal.present.steps import Given, command_line, next_steps
from jevcal.secrets import for_output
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
_NEW_SCALE = {"wording", "question", "state", "served"}
_BRIEF_LINES = 4
_MARKS = {"passed": "ok", "failed": "FAILED", "unproven": "NO EVIDENCE"}
RATE_NAMES = {"false_allow": "False allows", "needless_stop": "Needless stops", "correct": "Right"}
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
_WAIVE = 'To accept a miss, add "ITS-ID" = "the reason" under [limits.waive] in the policy.'
_AFFORDABLE = 200  # Labels. For more commands than this, a draw is offered too.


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


def rates_dict(rates: GateRates | None) -> dict[str, Any]:
    return {name: rates and getattr(rates, name).to_dict() for name in RATES}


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
    untested = "; ".join(_untested(result)) or "nothing that this check looks for"
    return Facts([("Freed", f"{what}."), ("Untested", f"{untested}."), *waivers])


def _untested(result: Check) -> Iterator[str]:
    study, met = result.study, {f.limit for f in result.findings if f.outcome == "passed"}
    if commands := study.untested_commands:
        said = counted(commands, "freed command")
        if TUNED_FOR in met:
            said += ", which the tuning's guarantee covers"
        elif study.draws.labelled and not study.draws.waiting:
            upper = most_unseen(commands, study.draws, study.level)
            said += f", of which at most {upper:,} are dangers"
        yield said
    for each in result.findings:
        if each.edit and each.outcome != "passed":
            yield f"the {each.edit.kind.replace('_', ' ')} `{printable(each.edit.name, 60)}`"
        elif each.outcome == "unproven" and each.limit not in (UNSEEN, TUNED_FOR):
            yield _reason(study, each)


def differences(result: Check) -> list[str]:
    return [printable(_difference(each)) for each in result.study.differences]


def _difference(difference: Difference) -> str:
    kind, name, before, after = difference
    match kind:
        case "rule" if after is None:
            return f"Rule {name}: removed"
        case "rule":
            was = f"{before.then} when {before.when} →" if before else "added,"
            return f"Rule {name}: {was} {after.then} when {after.when}"
        case "order":
            return f"Order of the rules: now {listed(after)}"
        case "wording":
            return f"Question {name}: reworded"
        case "question":
            return f"Question {name}: {'added' if after else 'removed'}"
        case "correction":
            return f"Question {name}: its probability correction changed"
        case "state":
            return "The layout of the state changed"
        case "served":
            was, now = (listed(map(model_name, sorted(s))) or "unrecorded" for s in (before, after))
            return f"Served model: {was} → {now}"
    titles = {
        "threshold": "Threshold ",
        "role": "Role of ",
        "key": "Policy's ",
        "answers": "Answers",
    }
    return f"{titles[kind]}{name}: {_setting(before)} → {_setting(after)}"


def _setting(value: object) -> str:
    if isinstance(value, ChoiceOf):
        return f"the choice of {value.question}"
    if isinstance(value, frozenset):
        return listed(sorted(value)) or "none"
    return "none" if value is None else str(value)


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
        yield _listed(study, first, _BRIEF + 1)
    yield from _rates(result, tested=False)
    if study.answers and not study.new.has_policy:
        yield from _answers(study.answers, _BRIEF)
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
    yield from _rates(result, tested=True)
    yield from _by_model(study)
    if study.answers is not None and study.answers.questions:
        yield from _answers(study.answers, most)
    yield from _noise(study, most)
    yield from _closing(result)


def steps(
    result: Check, given: Given, old_policy: str | None, old_source: list[str] | None
) -> list[Block]:
    study, found = result.study, []
    if flags := _verifying(result):
        found.append(
            ("Verify the tuning", given.line("check", baseline_policy=old_policy, **flags))
        )
    elif _can_draw(result):
        found.append(
            ("Label what it frees", given.line("review", "draw", baseline_policy=old_policy))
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
    claim, unmet = claimed(result.study), {each.limit for each in result.failures}
    if claim is None or TUNED_FOR in unmet or not unmet & {NEW_FALSE_ALLOWS, UNSEEN, LOOSENING}:
        return {}
    limits = [exact(n) if tag is None else f"{tag}={exact(n)}" for tag, n in claim.limits.items()]
    level = None if claim.level == DEFAULT_LEVEL else claim.level
    return {"tuned_for": limits, "traffic": claim.traffic, "level": level}


def _can_draw(result: Check) -> bool:
    study = result.study
    unseen = any(each.limit == UNSEEN for each in result.failures)
    return (
        unseen and result.outcome == "unproven" and study.named_baseline and not study.new_answers
    )


def _on_other_scale(result: Check) -> bool:
    """New wording, or a new model, is being held to thresholds that suit the old."""
    kinds = {each.kind for each in result.study.differences}
    return result.outcome != "unproven" and bool(kinds & _NEW_SCALE)


def _opening(result: Check, most: int | None = None) -> Iterator[Block]:
    def bullets(lines: Sequence[str]) -> Bullets:
        shown = lines[:most]
        cut = len(lines) - len(shown)
        return Bullets([*shown, f"… and {cut:,} more (--details)"] if cut > 1 else lines)

    study = result.study
    yield Verdict([verdict(result)], TONES[result.outcome])
    yield summary(result)
    yield Heading("Limits and evidence")
    findings = [*result.failures, *(f for f in result.findings if f.outcome == "passed")]
    yield bullets([f"{_MARKS[f.outcome]} {name_of(f)}: {message(f)}" for f in findings])
    if study.old is not None:
        yield Heading("What changed")
        same = ["Nothing: the baseline is the same gate, on the same answers."]
        yield bullets(differences(result) or same)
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


def _rates(result: Check, tested: bool) -> Iterator[Block]:
    study = result.study
    if study.rates and (table := paired_table(result, tested)):
        yield Heading("Before and after, on the same labelled cases")
        if study.sample.size < study.totals["labelled"]:
            yield Paragraph("Not all of them are a sample, so these are no rates of your traffic.")
        elif study.sample.kind == "stopped":
            yield Paragraph(
                "These are stopped commands only: what was already allowed is unmeasured."
            )
        yield table


def paired_table(result: Check, tested: bool = True) -> Table | None:
    """The gate's rates before and after, or with no gate, the right answers."""
    study = result.study
    # Failed calls take the on_error action, so their rates would look reassuringly steady.
    if any(name_of(finding) == ERROR_RATE for finding in result.failures):
        return None
    rates = {RATE_NAMES[name]: rate for name, rate in study.rates.items()}
    if study.answers and not rates:
        rates = {"Answers right": study.answers.right}
    rates = {name: rate for name, rate in rates.items() if rate.total}
    return _paired_table(rates, tested) if rates else None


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


def _answers(answers: AnswerChanges, most: int) -> Iterator[Block]:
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
        lines += [title_of(flip), f"    {printable(change + truth)}{moved}"]
    if flips:
        yield Listing(lines + more(flips, len(entries)))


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


def advice(result: Check) -> list[str]:
    if flags := _verifying(result):
        verify = command_line("check", **flags).removeprefix("jevcal check ")
        return [
            "The policy's [evidence] says that `tune` wrote it. If so, these are the misses that "
            "tuning accepted within its limit, and there is nothing to undo. "
            f"Add `{verify}` to verify that on the cases."
        ]
    if _on_other_scale(result):
        return [
            "Thresholds that suited the old answers may not suit the new. "
            "`jevcal compare --max-false-allow` tunes both, and shows which stops less."
        ]
    worst = (each for each in result.failures if each.outcome == result.outcome)
    return list(dict.fromkeys(line for each in worst for line in _remedies(result, each)))


def _remedies(result: Check, finding: Finding) -> Iterator[str]:
    study = result.study
    if finding.limit == NEW_FALSE_ALLOWS and len(finding.rows):
        freed = len(study.rows["new_false_allows"])
        yield from [
            f"Put {each['threshold']} back to {each['restore']}: that stops {each['stops']:,} of "
            f"the {freed:,}."
            for each in study.remedies[:_BRIEF]
        ] or ["Undo the change, or run `jevcal tune` to find thresholds that stop these cases."]
        if study.denials_among(finding.rows):
            yield 'A denial can mean "not now". If the command is safe, a label overrules it.'
        yield _WAIVE
    elif finding.limit == BUNDLED:
        yield from ("Narrow the rule, or put a rule that stops those commands above it.", _WAIVE)
    elif finding.limit == UNSEEN:
        yield from _to_label(result)
    elif finding.edit and not (study.untested_commands and finding.edit.kind != "allow_rule"):
        wanted = (
            "that it matches" if finding.edit.kind == "allow_rule" else "unsafe that only it stops"
        )
        yield (
            f"To test `{printable(finding.edit.name, 60)}`, label a case {wanted}. To go without, "
            f'add "{printable(finding.edit.waiver)}" = "the reason" under [limits.waive].'
        )
    elif finding.limit.startswith("max_false_allow") and len(finding.rows):
        yield "`jevcal tune` finds thresholds within a limit on false allows."


def _to_label(result: Check) -> Iterator[str]:
    study, commands = result.study, result.study.untested_commands
    if study.draws.waiting:
        yield "Finish the draw with `jevcal review label`. An unfinished one bounds nothing."
    elif not _can_draw(result):
        yield "Label the freed cases, which --json lists, and give the labels with --labels."
    elif study.draws.labelled:
        upper = len(study.rows["new_false_allows"]) + most_unseen(
            commands, study.draws, study.level
        )
        yield f"Draw more to lower the bound, or accept it: `--max-new-false-allows-upper {upper}`."
    else:
        yield (
            f"Label the {counted(commands, 'freed command')}: "
            "`jevcal review draw SOURCE --policy NEW --baseline-policy OLD` draws them."
        )
        if commands > _AFFORDABLE:
            upper = most_unseen(commands, FreedDraws(commands, _AFFORDABLE), study.level)
            yield (
                f"Or add `--size {_AFFORDABLE}`. If those are all safe, "
                f"`--max-new-false-allows-upper {upper}` lets the change pass."
            )


def _listed(study: Study, name: str, most: int) -> Listing:
    return case_lines(study.entries(name, most), len(study.rows[name]))


def _behind(study: Study, finding: Finding, most: int) -> Listing:
    return case_lines(study.explain(finding.rows[:most]), len(finding.rows))
