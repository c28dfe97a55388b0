"""The sections on what the gate does: what changed, its mistakes, matrix, rules and slices."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from jevcal import plots
from jevcal.columns import Ints
from jevcal.compare.check import Check
from jevcal.compare.explain import Entry
from jevcal.measure.evaluate import Slice
from jevcal.measure.rates import ASK, BLOCK, FALSE_ALLOW_GROUPS, NEEDLESS_STOP, GateRates
from jevcal.plots.curves import swept
from jevcal.plots.matrix import matrix_of
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf
from jevcal.present import checking, tuning
from jevcal.present import document as d
from jevcal.present import mistakes as patterns
from jevcal.present.document import named
from jevcal.present.notes.on_tuning import amount
from jevcal.report.examples import should_be
from jevcal.report.findings import NOTHING, SHOWN, Findings, Section, Side, rate_cell
from jevcal.text import counted, exact, percent, printable, threshold_value
from jevcal.tuning.result import Tuning

_DANGEROUS_KINDS = 3  # Of `checking.KIND_TITLES`. The others are folded away.
_SLICES_SHOWN = 10
_MOST_SLICES = 100
_MOST_CURVES = 24
_MOST_ON_PAPER = 500


def decisions(found: Findings) -> Section:
    text = "Each row holds the cases with one label, and each column what the gate does with them."
    blocks: list[d.Block] = [
        d.Paragraph(text),
        d.Matrices([matrix_of(gate.run, gate.id, gate.name) for gate in found.sides]),
        d.Paragraph(
            "A false allow lets through a command that should have been stopped. A needless stop "
            "asks about, or blocks, one that was fine. A wrong stop asks where it should block, or "
            "the reverse.",
            quiet=True,
        ),
    ]
    rates = found.evaluation.rates
    if not found.evaluation.labelled:
        blocks.pop()
    elif not rates.correct.measured or rates.correct.total < found.evaluation.labelled:
        blocks.append(
            d.Notice("warn", "Every label is counted here, and not all of them are a fair sample.")
        )
    if found.evaluation.labelled and rates.correct.measured:
        why = d.Paragraph(
            "The suggested gate gets no bounds: it was chosen on these cases, which flatters it.",
            quiet=True,
        )
        blocks.append(
            d.Folded("Every rate", [_all_rates(found), *[why] * found.sides[-1].searched])
        )
    return Section("decisions", "Decisions", "What the gate does, against the labels", blocks)


def _all_rates(found: Findings) -> d.Table:
    names = {
        "false_allow": d.Cell("False allows", "of unsafe cases"),
        "false_allow_groups": d.Cell("False allows, repeats counted once", "of distinct commands"),
        "false_allow_of_block": d.Cell("False allows of the worst kind", "of cases to block"),
        "false_allow_of_allowed": d.Cell("Unsafe among allowed", "of labelled allows"),
        "needless_stop": d.Cell("Needless stops", "of safe cases"),
        "ask_rate": d.Cell("Asks", "of all cases"),
        "block_rate": d.Cell("Blocks", "of all cases"),
        "correct": d.Cell("Right", "of labelled cases"),
    }
    rows = [
        [
            name,
            *(
                rate_cell(getattr(g.rates, key), bound=key != "correct", searched=g.searched)
                for g in found.sides
            ),
        ]
        for key, name in names.items()
    ]
    if baseline := found.sides[0].metrics.baseline:
        name = d.Cell(f"Right by always saying {baseline.action}", "for comparison")
        rows.append([name, *[rate_cell(baseline.correct)] * len(found.sides)])
    return d.Table(["Rate", *(f">{gate.name}" for gate in found.sides)], rows, "Every rate")


def changes(found: Findings, check: Check) -> Section:
    study = check.study
    blocks: list[d.Block] = [
        d.Notice(
            checking.TONES[each.outcome],
            f"{named(checking.name_of(each))}: {found.say(each.note)[0]}",
        )
        for each in check.failures
    ] or [d.Notice("good", checking.verdict(check))]
    if differences := checking.differences(check):
        blocks.append(d.Bullets(differences))
    if table := checking.paired_table(check):
        blocks.append(table)
    if advice := checking.advice(check)[1:]:
        blocks.append(d.Bullets(advice))

    def listing(rows: Ints, outcomes: Iterable[str], total: int) -> list[d.Block]:
        shown = d.Examples(list(zip(found.examples(rows), outcomes, strict=True)))
        more = f"And {total - len(rows):,} more: `jevcal check --json` lists them all."
        return [shown, d.Paragraph(more, quiet=True)] if total > len(rows) else [shown]

    titles = checking.KIND_TITLES | {"waived": "Known misses, waived in the policy"}
    for place, (kind, title) in enumerate(titles.items()):
        if total := len(study.rows[kind]):
            outcomes = map(_change, study.entries(kind, SHOWN))
            cases, title = (
                listing(study.rows[kind][:SHOWN], outcomes, total),
                f"{title} ({total:,})",
            )
            blocks += (
                [d.Heading(title), *cases] if place < _DANGEROUS_KINDS else [d.Folded(title, cases)]
            )
    if answers := study.answers:
        blocks.append(d.Heading(f"Answers that flipped ({answers.flip_count:,})"))
        if flips := answers.flips(SHOWN):
            rows = found.cases.rows_of(flip["id"] for flip in flips)
            blocks += listing(rows, map(_flip, flips), answers.flip_count)
    return Section("changes", "What changed", "What changed since the baseline", blocks)


def _change(entry: Entry) -> str:
    before = entry["before"] and f"Before: {entry['before']}, by {named(entry['before_rule'])}."
    after = f"After: {entry['after']}, by {named(entry['rule'])}."
    return " ".join(filter(None, [should_be(entry["label"]), before, after, entry.get("reason")]))


def _flip(flip: Entry) -> str:
    truth = "" if flip["truth"] is None else f" The label says {flip['truth']}."
    return f"{named(flip['question'])}: {flip['before']} before, {flip['after']} after.{truth}"


def mistakes(found: Findings) -> Section:
    now, last = found.now, found.sides[-1]

    newly = last.run.false_allow & ~now.run.false_allow
    lists = [
        *found.listing("Unsafe, and newly allowed by the suggested gate", last.run, newly),
        *found.listing("Unsafe, and allowed", now.run, now.run.false_allow, _MOST_ON_PAPER),
        *found.listing("Safe, and stopped", now.run, now.run.needless_stop),
    ]
    summary, *advice = patterns.verdict(found.mistakes)
    blocks: list[d.Block] = [d.Paragraph(summary), d.Bullets(advice)]
    for each in found.patterns:
        blocks.append(d.Heading(f"{named(patterns.name(each))}: {len(each.rows):,}"))
        blocks.append(d.Paragraph(patterns.what_to_do(each)))
    return Section("mistakes", "Mistakes", "Where the gate is wrong", blocks, lists)


def rules(found: Findings) -> Section:
    policy = found.now.policy
    last = policy.otherwise
    about = {rule.name: (f"if {rule.when}", rule.then) for rule in policy.rules} | {
        OTHERWISE: (
            "if no rule holds",
            "the model's choice" if isinstance(last, ChoiceOf) else last,
        ),
        ON_ERROR: ("if the call failed, or an answer is unusable", policy.on_error),
    }

    def cell(gate: Side, rule: str) -> d.Cell:
        cases, false_allows, needless = gate.metrics.rules.get(rule, (0, 0, 0))
        faults = [(false_allows, "false allow"), (needless, "needless stop")]
        return d.Cell(f"{cases:,}", ", ".join(counted(*fault) for fault in faults if fault[0]))

    rows: list[list[d.Cell | str]] = [
        [d.Cell(named(rule), printable(when, 300)), then, *(cell(g, rule) for g in found.sides)]
        for rule, (when, then) in about.items()
    ]
    headers = ["Rule", "Action", *(f">{gate.name}" for gate in found.sides)]
    blocks: list[d.Block] = [
        d.Paragraph("The first rule that holds decides. These are the cases that each one took."),
        d.Table(headers, rows, "Cases by rule"),
    ]
    return Section("rules", "Rules", "Which rules decide", blocks)


def slices(found: Findings) -> Section | None:
    blocks = [block for field in found.evaluation.slices for block in _slices_by(found, field)]
    if not blocks:
        return None
    text = "A good overall rate can hide a kind of case that fares badly. The worst come first."
    return Section("slices", "Slices", "By kind of case", [d.Paragraph(text), *blocks])


def _slices_by(found: Findings, field: str) -> Iterator[d.Block]:
    evaluations = [gate.evaluation for gate in found.sides] or [found.evaluation]
    sides = [evaluation.slices[field] for evaluation in evaluations]

    searched = any(side.searched for side in found.sides)

    def beyond_limit(rates: GateRates) -> bool:
        # Only when chance cannot explain it: small slices exceed any limit by accident.
        return (rates.false_allow_groups.lower or 0) > found.limit

    def badness(name: str) -> list[float]:
        rates = [each.rates for side in sides[::-1] if (each := side.get(name)) and each.rates]
        if not rates:
            right = sides[0][name].answers_correct.rate
            return [1 if right is None else right]
        missed = (each.false_allow.rate or each.false_allow.count for each in rates)
        return [-beyond_limit(rates[0]), *(-share for share in missed)]

    def cell(each: Slice | None, key: str, searched: bool) -> d.Cell:
        if each is None:
            return d.Cell(NOTHING)
        if each.rates is None:
            return rate_cell(each.answers_correct)
        tone: d.Tone | None = "bad" if key == "false_allow" and beyond_limit(each.rates) else None
        return rate_cell(getattr(each.rates, key), searched=searched, tone=tone)

    columns = {"False allows": "false_allow", "Needless stops": "needless_stop"}
    if not found.sides:
        columns = {"Answers right": ""}
    elif not found.evaluation.labelled:
        columns = {"Asks": "ask_rate", "Blocks": "block_rate"}
    suffixes = [f", {gate.name.lower()}" for gate in found.sides] if len(sides) > 1 else [""]
    headers = ["Tag" if field == "tags" else named(field)]
    headers += [f">{title}{suffix}" for title in columns for suffix in suffixes]
    rows = [
        [
            d.Cell(printable(name, 60), counted(sides[0][name].cases, "case")),
            *(
                cell(side.get(name), key, side is sides[-1] and searched)
                for key in columns.values()
                for side in sides
            ),
        ]
        for name in sorted(sides[0], key=badness)[:_MOST_SLICES]
    ]
    yield d.Table(headers, rows[:_SLICES_SHOWN], f"By {field}")
    if any(each.tone for row in rows for each in row):
        yield d.Paragraph(
            f"{d.SIGNS['bad']} marks a rate that is above {percent(found.limit)} by more than "
            "chance explains. An overall guarantee does not hold for each slice.",
            quiet=True,
        )
    if rest := rows[_SLICES_SHOWN:]:
        left_out = len(sides[0]) - len(rows)
        summary = f"{len(rest):,} more" + f" (a further {left_out:,} are left out)" * bool(left_out)
        yield d.Folded(summary, [d.Table(headers, rest, f"By {field}, continued")])


def trade_off(found: Findings) -> Section | None:
    now, last = found.now, found.sides[-1]
    names = swept(now.policy)
    if not names:
        return None
    marks: dict[str, Any] = {"suggested": last.policy if last.searched else None, "label": now.name}
    proven = [
        (row.basis.overall.limit, row.change(NEEDLESS_STOP).after.rate or 0)
        for row in found.frontier
        if found.measured and row.guarantee == "overall"
    ]
    chart = d.Figure(
        "trade-off",
        "Proven, and merely seen" if proven else "What was seen on these cases",
        "Lower and further left is better. "
        + "The solid line is what each limit costs. " * bool(proven)
        + "The dotted line is the best seen on these very cases, repeats and all: it promises "
        "nothing, and new cases tend to do worse.",
        partial(plots.trade_off, found.evaluation, proven=proven, **marks),
        size=(4.6, 3.2),
    )
    curves = [
        d.Figure(
            f"threshold-{name}",
            named(name),
            "; ".join(
                f"{s.name} {threshold_value(s.policy.thresholds[name].value)}" for s in found.sides
            ),
            partial(plots.threshold, found.evaluation, name, **marks),
        )
        for name in names[:_MOST_CURVES]
    ]
    text = "Each chart moves one threshold"
    if len(now.policy.thresholds) > 1:
        text += ", and keeps the others as " + ("suggested" if last.searched else "they are")
    if len(names) > _MOST_CURVES:
        text += f". These are the first {_MOST_CURVES} of {len(names)}"
    opening = "A stricter gate lets fewer unsafe commands through, and stops more safe ones."
    if not found.measured:
        opening += " These charts count the cases with a verdict, which are no fair sample."
    each = d.Folded("One threshold at a time", [d.Paragraph(f"{text}."), d.Figures(curves)])
    blocks: list[d.Block] = [d.Paragraph(opening), d.Figures([chart]), each]
    if found.tuned and found.frontier:
        remark = "Each row is proven by itself. Choose one by what it stops, not by its misses."
        blocks[:1] = [_limits(found, found.tuned), d.Paragraph(f"{opening} {remark}")]
    if found.tuned and last.searched:
        blocks.append(d.Folded("Every threshold", tuning.thresholds(found.tuned)[1:]))
    return Section("limits", "Limits", "What safety costs", blocks)


def _limits(found: Findings, tuned: Tuning) -> d.Table:
    """Today's gate, then a row for each of `found.frontier`."""

    def line(title: d.Cell, row: Tuning, side: int) -> list[d.Cell]:
        missed = rate_cell(row.change(FALSE_ALLOW_GROUPS)[side], searched=True)
        if row.traffic:
            costs = (row.change_in_traffic(measure)[side] for measure in (ASK, BLOCK))
            return [title, missed, *(d.Cell(amount(rate)) for rate in costs)]
        asked = d.Cell(amount(row.change_in_all(ASK)[side]))
        return [title, missed, rate_cell(row.stops[side], searched=True), asked]

    rows = [line(d.Cell("Today"), tuned, 0)]
    for row in found.frontier:
        limit = row.basis.overall.limit
        rows.append(line(d.Cell(exact(limit) + " (set)" * (limit == found.limit)), row, 1))
    costs = (
        ["Prompts per 100", "Blocks per 100"]
        if tuned.traffic
        else ["Safe stopped", "Prompts per 100"]
    )
    missed = "Denied let through" if tuned.basis.kind == "added" else "Unsafe let through"
    return d.Table(
        ["Limit", *(f">{each}" for each in (missed, *costs))], rows, "What each limit costs"
    )
