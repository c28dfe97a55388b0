"""What a change changes, in words and tables: the policy, the rates and the answers."""

from collections.abc import Iterator
from typing import Any

from jevcal.compare.answers import LARGE_SHIFT, AnswerChanges
from jevcal.compare.changes import RATES, Difference
from jevcal.compare.check import Check
from jevcal.compare.findings import (
    ERROR_RATE,
)
from jevcal.compare.study import Study
from jevcal.measure.rates import GateRates
from jevcal.models import model_name
from jevcal.policy.model import ChoiceOf
from jevcal.present.case_lines import more, title_of
from jevcal.present.document import (
    Block,
    Heading,
    Listing,
    Paragraph,
    Table,
)
from jevcal.stats.paired import PairedRate
from jevcal.text import counted, listed, percent, printable

RATE_NAMES = {"false_allow": "False allows", "needless_stop": "Needless stops", "correct": "Right"}


def rates_dict(rates: GateRates | None) -> dict[str, Any]:
    return {name: rates and getattr(rates, name).to_dict() for name in RATES}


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


def rates_section(result: Check, tested: bool) -> Iterator[Block]:
    study = result.study
    if study.changes and study.changes.changed.any() and (table := paired_table(result, tested)):
        which = "labelled or approved" if study.reviewed else "labelled"
        yield Heading(f"Before and after, on the same {which} cases")
        if study.sample.size < study.totals["labelled"]:
            yield Paragraph("Not all of them are a sample, so these are no rates of your traffic.")
        elif study.sample.kind == "stopped":
            yield Paragraph(
                "These are stopped commands only: what was already allowed is unmeasured."
            )
        yield table
        if uncredited := study.fixed_in_hindsight:
            yield Paragraph(
                f"Only a rule on the text stops {uncredited:,} of the false allows fixed, and it "
                "may have been written from them."
            )


def paired_table(result: Check, tested: bool = True) -> Table | None:
    """The gate's rates before and after, or with no gate, the right answers."""
    study = result.study
    # Failed calls take the on_error action, so their rates would look reassuringly steady.
    if any(each.limit == ERROR_RATE and each.tag is None for each in result.failures):
        return None
    rates = {RATE_NAMES[name]: rate for name, rate in study.rates.items()}
    if study.reviewed:  # Nearly every prompt is approved, so any gate would look mostly wrong.
        rates.pop(RATE_NAMES["correct"], None)
    if study.answers and not study.rates:
        rates = {"Answers right": study.answers.right}
    rates = {name: rate for name, rate in rates.items() if rate.total}
    return _paired_table(rates, tested) if rates else None


def models_section(study: Study) -> Iterator[Block]:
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


def answers_section(answers: AnswerChanges, most: int) -> Iterator[Block]:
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
    lines, entries = [], answers.flips(most)
    for flip in entries:
        truth = "" if flip["truth"] is None else f"; the truth is {flip['truth']}"
        moved = "" if flip["shift"] is None else f"; probability moved by {flip['shift']:.2f}"
        change = f"{flip['question']}: {flip['before']} → {flip['after']}"
        lines += [title_of(flip), f"    {printable(change + truth)}{moved}"]
    if flips:
        yield Listing(lines + more(flips, len(entries)))
