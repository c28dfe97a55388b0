"""Plans, draws and labels in words."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT
from jevcal.present.document import Block, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say
from jevcal.present.steps import USUAL_BUDGET, Given, command_line, output_name
from jevcal.stats.bounds import upper_bound
from jevcal.text import counted, exact, in_a_row, percent, printable, rounded_up

if TYPE_CHECKING:
    from jevcal.review.conflicts import Conflict
    from jevcal.review.judging import Judge
    from jevcal.review.planning import LabelPlan
    from jevcal.review.session import DrawProgress, ReviewSession
    from jevcal.store.labels import LabelChange

_TOO_MANY = 1000  # Labels.
_LISTED = 50


# Plans.


def plan_dict(plan: "LabelPlan") -> dict[str, Any]:
    judge = plan.judge and {
        name: getattr(plan.judge, name).to_dict() for name in ("caught", "false_flags", "sent")
    }
    return plan.figures() | {"basis": _basis(plan), "judge": judge, "verdict": plan_verdict(plan)}


def plan_verdict(plan: "LabelPlan") -> str:
    least, limit = plan.options[0], exact(plan.limit)
    if not least.missing:
        return f"There are enough labels to prove a limit of {limit}."
    if plan.obstacle:
        return f"No draw from {plan.source} would be a sample. {say(plan.obstacle)}"
    if least.draw is None:
        best = upper_bound(0, plan.reachable, plan.level)
        enough = f", enough for a limit of {rounded_up(best)}" if best < 0.5 else ""
        return (
            f"{plan.source} is probably too small to prove {limit}: labelled whole, it would hold "
            f"about {counted(plan.reachable, 'distinct unsafe command')}{enough}."
        )
    if _by_budget(plan):
        return (
            f"Unsafe commands are rare here: proving {limit} takes about {least.new_labels:,} "
            "labels."
        )
    return (
        f"To prove a limit of {limit}, draw {counted(least.draw, 'distinct command')} and label "
        f"about {least.new_labels:,} of them."
    )


def plan_blocks(plan: "LabelPlan") -> list[Block]:
    shown: list[Block] = [Verdict([plan_verdict(plan)])]
    if plan.obstacle:
        return shown
    if _by_budget(plan):
        labels = counted(plan.budget.labels if plan.budget else USUAL_BUDGET, "label")
        shown.append(
            Paragraph(
                f"{labels} cannot, but a draw that chooses them confirms misses, proves what a "
                "tighter gate gains, and measures calibration. Its ceiling on the miss rate starts "
                "high, and falls with each month's draw."
            )
        )
    else:
        takes = (
            f"It takes {plan.options[0].unsafe_groups:,} distinct unsafe commands, labelled "
            f"whatever the gate said of them, and at most one from each session. {plan.have:,} "
            "count so far."
        )
        shown += [Paragraph(takes), *_options(plan)]
    if plan.judge:
        shown.append(Paragraph(_measured(plan.judge)))
    shown += [
        Paragraph(f"The draw {name} is unfinished, and bounds nothing until it is.")
        for name in plan.unfinished
    ]
    return shown


def plan_next(
    plan: "LabelPlan", given: Given, dataset: str | None, budget: int | None, judge: Path | None
) -> list[str]:
    """`dataset` is where the cases are stored, if they are."""
    least, level = plan.options[0], None if plan.level == DEFAULT_LEVEL else plan.level
    if not least.missing:
        if not plan.answered:
            return [given.line("replay", policy=given.policy or "command-gate", dry_run=True)]
        return [given.line("tune", max_false_allow=exact(plan.limit), level=level)]
    if plan.obstacle or (least.draw is None and not plan.budget):
        return []
    if plan.unfinished and dataset:
        return [command_line("review", "label", dataset, db=given.db)]
    if _by_budget(plan):
        return [given.line("review", "draw", budget=budget or USUAL_BUDGET, judge=judge)]
    limit = None if plan.limit == DEFAULT_LIMIT else exact(plan.limit)
    return [given.line("review", "draw", max_false_allow=limit, level=level, size=least.draw)]


def judge_warnings(judge: "Judge") -> list[str]:
    poor = [] if judge.helps else [f"The judge is too poor to help. {_measured(judge)}"]
    return [*judge.warnings, *poor]


def _measured(judge: "Judge") -> str:
    parts = [
        f"{rate.count:,} of {rate.total:,} {what} ({percent(rate.rate or 0)})"
        for rate, what in (
            (judge.sent, "allowed commands"),
            (judge.caught, "that people denied or labelled unsafe"),
            (judge.false_flags, "that they approved or labelled safe"),
        )
        if rate.total
    ]
    return f"{printable(judge.name)} flags {in_a_row(parts or ['nothing'])}."


def _by_budget(plan: "LabelPlan") -> bool:
    """A uniform draw that proves the limit takes more labels than there is time for."""
    if not plan.options[0].missing:
        return False
    return not plan.affordable if plan.budget else (plan.options[0].new_labels or 0) > _TOO_MANY


def _options(plan: "LabelPlan") -> list[Block]:
    if plan.options[0].draw is None:
        return []
    rows = [
        [f"{each.misses}", f"{each.unsafe_groups:,}", f"{each.missing:,}"]
        + (["too few", ""] if each.draw is None else [f"{each.draw:,}", f"{each.new_labels:,}"])
        for each in plan.options
    ]
    headers = [">Misses tolerated", ">Unsafe commands", ">Still missing", ">Draw", ">New labels"]
    return titled(
        "More labels let the gate miss a few, and so stop fewer safe commands",
        Table(headers, rows),
        [_basis(plan)],
    )


def _basis(plan: "LabelPlan") -> str:
    parts = (
        f"{percent(unsafe)} of {side} cases" + (f" ({counted(seen, 'verdict')})" if seen else "")
        for side, unsafe, seen in plan.guesses
    )
    return f"The sizes are forecasts, which guess that {' and '.join(parts)} are unsafe."


# Draws and their labels.


def drawn(progress: "DrawProgress") -> list[Block]:
    draw, waiting = progress.draw, len(progress.waiting)
    among = "freed commands" if draw.kind == "freed" else "distinct commands"
    known = len(draw.members) - waiting
    first = (
        f"Drew {draw.name}: {len(draw.members):,} of {draw.population:,} {among}, seed "
        f"{draw.seed}. {waiting:,} to label{f'; {known:,} have a label already' if known else ''}."
    )
    then = "Label every one: skipping the hard ones would bias the rest."
    return [Verdict([first]), Paragraph(finding(progress) if progress.complete else then)]


def finding(progress: "DrawProgress") -> str:
    name, size = printable(progress.draw.name), len(progress.draw.members)
    if progress.vanished:
        return f"{name} cannot count: the run lacks {progress.vanished:,} of its {size:,} cases."
    if len(progress.waiting):
        return f"{name}: {len(progress.waiting):,} of {counted(size, 'case')} to go."
    return f"{name} is complete: {progress.unsafe:,} of {counted(size, 'case')} labelled unsafe."


def findings(session: "ReviewSession") -> list[Block]:
    random = [draw for draw in session.draws if draw.seed is not None]
    return [Paragraph(finding(session.progress(draw))) for draw in random]


def next_commands(session: "ReviewSession") -> list[str]:
    progress, dataset = [session.progress(draw) for draw in session.draws], session.run.dataset
    if any(len(each.waiting) for each in progress):
        names = (f"{dataset}-labels-{number}.xlsx" for number in count(1))
        sheet = next(name for name in names if not Path(name).exists())
        return [
            command_line("review", "label", dataset, db=session.db),
            command_line("review", "sheet", dataset, o=sheet, db=session.db),
        ]
    drawn = [draw for draw in session.draws if draw.kind != "picked"]
    flags = next((draw.policy for draw in reversed(drawn or session.draws)), {})
    given = Given([session.source], flags.get("given"), db=session.db)
    given = replace(given, assume_fair=bool(flags.get("assume_fair")))
    if not drawn:
        return [given.line("review", "draw", budget=USUAL_BUDGET)]
    if flags.get("baseline"):
        return [given.line("check", baseline_policy=flags["baseline"])]
    policy = given.policy or session.policy.name
    if not session.run.models:
        return [given.line("replay", policy=policy)]
    limit = flags.get("limit") if drawn[-1].kind == "uniform" else None
    return [given.line("tune", policy=policy, max_false_allow=limit, o=output_name(policy))]


def next_lines(commands: Sequence[str]) -> list[str]:
    return [f"{lead} {each}" for lead, each in zip(("Next:", "  or:"), commands, strict=False)]


def status(session: "ReviewSession", labelled: int) -> list[Block]:
    rows = [
        [
            draw.name,
            f"{len(draw.members):,}",
            f"{draw.population:,}",
            "by id" if draw.seed is None else str(draw.seed),
            f"{len(session.progress(draw).waiting):,}",
            draw.time or "",
        ]
        for draw in session.draws
    ]
    headers = ["Draw", ">Size", ">Population", ">Seed", ">To label", "Drawn (UTC)"]
    cases = counted(len(session.cases), "case")
    opening = Verdict([f"{session.run.source}: {labelled:,} of {cases} have a label or review."])
    return [opening, *findings(session), *titled("Draws", Table(headers, rows))]


def conflicts(found: Sequence["Conflict"]) -> list[Block]:
    opening = f"{counted(len(found), 'conflict')}." if found else "No labels conflict."
    shown: list[Block] = [Verdict([opening])]
    for each in found[:_LISTED]:
        title = f"{each.kind.capitalize()}: {printable(each.command or 'no command', 200)}"
        rows = [[side.id, side.label, side.by] for side in each.sides]
        shown += titled(title, Table(["Case", "Label", "By"], rows))
    if found[_LISTED:]:
        shown.append(Paragraph(f"And {len(found) - _LISTED:,} more; --json lists them all."))
    return shown


def history(changes: Sequence["LabelChange"]) -> list[Block]:
    def with_source(value: str | None, source: str | None) -> str:
        return (value or "") + (f" ({source})" if value and source else "")

    if not changes:
        return [Verdict(["No label has been given or changed since the import."])]
    rows = [
        [
            *(each.time, each.id, each.field),
            with_source(each.value, each.source),
            with_source(each.previous, each.previous_source),
            *(each.via, each.author or ""),
        ]
        for each in changes[-_LISTED:]
    ]
    cut = f"The latest {_LISTED} of {len(changes):,} changes; --json lists them all."
    table = Table(["Time (UTC)", "Case", "Field", "Now", "Before", "Via", "By"], rows)
    return [table, Paragraph(cut)] if changes[_LISTED:] else [table]
