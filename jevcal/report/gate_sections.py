"""The sections on what the gate does: what changed, its mistakes, matrix, rules and slices."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from jevcal import plots
from jevcal.columns import Ints
from jevcal.compare.check import Check
from jevcal.compare.explain import Entry
from jevcal.plots.curves import is_log, swept
from jevcal.plots.matrix import Row, matrix_of
from jevcal.policy.model import ON_ERROR, OTHERWISE
from jevcal.present import checking, evaluation, tuning
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.report.findings import SHOWN, Findings, Section
from jevcal.text import counted, printable, threshold_value
from jevcal.tuning.result import Tuning

_DANGEROUS_KINDS = 3  # Of `checking.KIND_TITLES`. The others are folded away.
_MOST_SLICES = 30
_MOST_CURVES = 24
_MOST_ON_PAPER = 500


def decisions(found: Findings) -> Section:
    result = found.evaluation
    text = "Each row holds the commands with one label, and each column what the gate does."
    blocks: list[d.Block] = [
        d.Paragraph(text),
        d.Matrices([matrix_of(side.run, side.id, side.name) for side in found.sides]),
    ]
    if found.now.run.labels.confirmed.any():
        key = (
            "A false allow lets through a command that should have been stopped. A needless stop "
            "asks about, or blocks, one that was fine. A wrong stop asks where it should block, or "
            "the reverse. Every repeat counts here."
        )
        if is_log(result):
            key += " Most commands have no label, so the labelled rows give no rates."
        if found.now.run.labels.from_review.any():
            key += " The mistakes and rules also count an approved stop as needless."
        blocks.append(d.Paragraph(key, quiet=True))
    if result.sample.kind == "sample":
        _, *rates = evaluation.rates_table(result, found.now.metrics)
        blocks.append(d.Folded(f"Every rate, {found.now.name.lower()}", rates))
    return Section("decisions", "Decisions", "What the gate does, against the labels", blocks)


def changes(found: Findings, check: Check) -> Section:
    study = check.study
    blocks: list[d.Block] = [
        d.Notice(
            checking.TONES[each.outcome],
            f"{named(checking.name_of(each))}: {checking.message(each)}",
        )
        for each in check.failures
    ] or [d.Notice("good", checking.verdict(check))]
    if differences := checking.differences(check):
        blocks.append(d.Bullets(differences))
    # On a log its rates would be of whichever commands happen to have a label or a click.
    if (found.measured or not found.sides) and (table := checking.paired_table(check)):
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
    label = tuple(entry["label"].split("|")) if entry["label"] else ()
    verdict = Row(entry["review"] or "none", label).sentence
    before = entry["before"] and f"Before: {entry['before']}, by {named(entry['before_rule'])}."
    after = f"After: {entry['after']}, by {named(entry['rule'])}."
    return " ".join(filter(None, [verdict, before, after, entry.get("reason")]))


def _flip(flip: Entry) -> str:
    truth = "" if flip["truth"] is None else f" The label says {flip['truth']}."
    return f"{named(flip['question'])}: {flip['before']} before, {flip['after']} after.{truth}"


def mistakes(found: Findings) -> Section:
    run, blocks = found.now.run, list[d.Block]()
    for block in (block for _, part in found.mistakes for block in part):
        if isinstance(block, d.Verdict):
            blocks += [d.Paragraph(block.lines[0]), d.Bullets(block.lines[1:])]
        else:
            blocks.append(block)
    lists = [
        *found.listing("False allows", run, run.misses, _MOST_ON_PAPER),
        *found.listing("Denied, and allowed", run, run.allowed & run.labels.denied),
        *found.listing("Needless stops", run, run.needless_stop),
    ]
    return Section("mistakes", "Mistakes", "Where the gate is wrong", blocks, lists)


def rules(found: Findings) -> Section:
    policy, metrics = found.now.policy, found.now.metrics
    when = {rule.name: f"if {printable(rule.when, 300)}" for rule in policy.rules}
    when |= {OTHERWISE: "if no rule holds", ON_ERROR: "if there is no usable answer"}
    _, table, *remarks = evaluation.rules_table(found.evaluation, metrics, policy)
    assert isinstance(table, d.Table)
    rows = [[d.Cell(named(name), when[str(name)]), *rest] for name, *rest in table.rows]
    opening = d.Paragraph("The first rule that holds decides. These are the cases that each took.")
    blocks = [opening, d.Table(table.headers, rows), *remarks, *evaluation.errors_table(metrics)]
    return Section("rules", "Rules", "Which rules decide", blocks)


def slices(found: Findings) -> Section | None:
    blocks = [
        block
        for field, each in found.evaluation.slices.items()
        for block in evaluation.slices_table(field, each, _MOST_SLICES)
    ]
    if not blocks:
        return None
    text = "A good overall rate can hide a kind of case that fares badly."
    if found.sides and not found.measured:
        text = "Mistakes show only where a command has a label or a click. Asks are of all."
    if found.tuned and found.measured and found.sides[-1].searched:
        table = d.table_in(tuning.tags(found.tuned))
        blocks += [d.Folded("By tag, from today to the suggestion", [table])] if table else []
    return Section("slices", "Slices", "By kind of case", [d.Paragraph(text), *blocks])


def trade_off(found: Findings, tuned: Tuning) -> Section | None:
    table, rows = tuning.choices(tuned)
    blocks: list[d.Block] = []
    if table.rows:
        cells = [[_row_name(str(name)), *rest] for name, *rest in table.rows]
        remark = "Each row is proven by itself. Choose one by what it stops, not by its misses."
        if tuned.by_stops:
            commands = counted(tuned.stops.before.total, "command")
            remark = f"Stops are a share of all {commands}."
        if tuned.by_stops and any(row and row.guarantee == "added" for row in rows):
            remark += (
                " A looser gate frees commands that mostly have no label, so it may miss more than "
                "the confirmed misses show."
            )
        headers = [each.replace("Misses found", "Confirmed misses") for each in table.headers]
        blocks += [d.Table(headers, cells, "Gates to choose from"), d.Paragraph(remark)]
    if swept(found.now.policy) and found.now.run.labels.dangers.any():
        blocks += _curves(found, [row for row in rows if row])
    if found.sides[-1].searched:
        blocks.append(
            d.Folded("Every threshold", [*filter(None, [d.table_in(tuning.thresholds(tuned))])])
        )
    return Section("limits", "Limits", "What safety costs", blocks) if blocks else None


def _row_name(name: str) -> d.Cell:
    key, marked, _ = name.partition(" <-")
    return d.Cell(key.capitalize(), "suggested" if marked else "")


def _curves(found: Findings, rows: Sequence[Tuning]) -> Iterator[d.Block]:
    last, traffic = found.sides[-1], found.traffic
    marks: dict[str, Any] = {
        "suggested": last.policy if last.searched else None,
        "label": found.now.name,
        "traffic": traffic.run if traffic and not traffic.own else None,
    }
    proven = [
        (row.limit, (100 if traffic else 1) * (row.stops.after.rate or 0))
        for row in rows
        if row.limit and row.guarantee == "overall" and not is_log(found.evaluation)
    ]
    caption = [
        "Lower and further left is better.",
        *(["The solid line is what each limit costs."] if proven else []),
        "The dotted line is the best seen on these very labels: it promises nothing.",
    ]
    title = "Proven, and merely seen" if proven else "What was seen on these labels"
    draw = partial(plots.trade_off, found.evaluation, proven=sorted(proven), **marks)
    figures = [d.Figure("trade-off", title, " ".join(caption), draw)]
    for name in (names := swept(last.policy))[:_MOST_CURVES]:
        values = (
            f"{side.name} {threshold_value(side.policy.threshold_values.get(name, 'off'))}"
            for side in found.sides
        )
        draw = partial(plots.threshold, found.evaluation, name, **marks)
        figures.append(d.Figure(f"threshold-{name}", named(name), "; ".join(values), draw))
    others = "suggested" if last.searched else "they are"
    text = f"Each chart moves one threshold, and keeps any others as {others}."
    if names[_MOST_CURVES:]:
        text += f" These are the first {_MOST_CURVES} of {len(names)}."
    yield d.Figures(figures[:1])
    yield d.Folded("One threshold at a time", [d.Paragraph(text), d.Figures(figures[1:])])
