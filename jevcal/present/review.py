"""Plans, draws and labels in words."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT
from jevcal.present.document import Block, Heading, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say
from jevcal.present.steps import Given, command_line
from jevcal.stats.bounds import upper_bound
from jevcal.text import counted, exact, percent, printable, rounded_up

if TYPE_CHECKING:
    from jevcal.review.conflicts import Conflict
    from jevcal.review.planning import LabelPlan, Purchase
    from jevcal.review.screening import Judge
    from jevcal.review.session import DrawProgress, ReviewSession
    from jevcal.store.labels import LabelChange

USUAL_BUDGET = 400
_TOO_MANY_LABELS = 1000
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
        more = " More would let the gate be less strict." * bool(plan.purchases)
        return f"There are enough labels to prove a limit of {limit}.{more}"
    if plan.obstacle:
        return f"No draw from {plan.source} would be a sample. {say(plan.obstacle)}"
    if plan.purchases:
        return _bought(plan, plan.purchases[0])
    if least.draw is None:
        best = upper_bound(0, plan.reachable, plan.level)
        enough = f", enough for a limit of {rounded_up(best)}" if best < 0.5 else ""
        return (
            f"{plan.source} is probably too small to prove {limit}: labelled whole, it would hold "
            f"about {counted(plan.reachable, 'distinct unsafe command')}{enough}. Log more "
            "decisions, or raise --max-false-allow."
        )
    if _too_costly(plan):
        return (
            f"Unsafe commands are rare here: proving {limit} from a plain draw takes about "
            f"{least.new_labels:,} labels. There are two cheaper routes."
        )
    return (
        f"To prove a limit of {limit}, draw {counted(least.draw, 'distinct command')} and label "
        f"about {least.new_labels:,} of them."
    )


def plan_blocks(plan: "LabelPlan", given: Given) -> list[Block]:
    shown: list[Block] = [Verdict([plan_verdict(plan)])]
    least = plan.options[0]
    if plan.obstacle:
        return shown
    if plan.judge:
        shown.append(Paragraph(_measured(plan.judge)))
    if plan.purchases:
        shown += _budgets(plan)
    else:
        takes = (
            f"It takes {least.unsafe_groups:,} distinct unsafe commands, labelled whatever the "
            f"gate said of them, and at most one from each session. {plan.have:,} count so far."
        )
        shown += [Paragraph(takes), *_options(plan)]
    bought = plan.purchases and plan.purchases[0].tolerated is not None
    if (_too_costly(plan) or least.draw is None) and not bought and not plan.judge:
        shown += cheaper_routes(given)
    shown += [
        Paragraph(f"The draw {name} is unfinished, and counts for nothing until it is.")
        for name in plan.unfinished
    ]
    return shown


def plan_next(plan: "LabelPlan", given: Given, dataset: str | None, **flags: object) -> list[str]:
    """`dataset` is where the cases are stored, if they are."""
    least, level = plan.options[0], None if plan.level == DEFAULT_LEVEL else plan.level
    limit = None if plan.limit == DEFAULT_LIMIT else exact(plan.limit)
    if not least.missing and not plan.purchases:
        if not plan.answered:
            return [given.line("replay", policy=given.policy or "command-gate", dry_run=True)]
        return [given.line("tune", max_false_allow=exact(plan.limit), level=level)]
    if plan.obstacle or (least.draw is None and not plan.purchases):
        return []
    if plan.unfinished and dataset:
        return [command_line("review", "label", dataset, db=given.db)]
    size = {} if plan.purchases else {"size": least.draw}
    return [given.line("review", "draw", max_false_allow=limit, level=level, **flags, **size)]


def cheaper_routes(given: Given) -> list[Block]:
    policy = given.policy or "command-gate"
    log = Given(given.source, None, given.map, skip_invalid=given.skip_invalid, db=given.db)
    judged = "judge.csv"
    return [
        Heading(f"With {USUAL_BUDGET} labels: let a second model choose what people look at"),
        Paragraph(log.line("review", "judge", policy=given.policy, model="MODEL", o=judged)),
        Paragraph(given.line("review", "plan", budget=USUAL_BUDGET, judge=judged)),
        Heading("With no labels: take safety from known dangers, and cost from this log"),
        Paragraph(command_line("replay", "builtin:commands", policy=policy, db=given.db)),
        Paragraph(
            command_line("tune", "commands", policy=policy, traffic=list(given.source), db=given.db)
        ),
    ]


def judge_warnings(judge: "Judge", blind_spot: float) -> Iterator[str]:
    yield from judge.warnings
    if judge.gain(blind_spot) < 2:
        yield (
            f"The judge is too poor to help. {_measured(judge)} A draw without --judge finds about "
            "as much, and assumes nothing."
        )
    elif judge.recall < 0.5:
        yield (
            f"The judge flags only {percent(judge.recall)} of the commands that people denied. "
            'Either it misses much, or many denials mean "not now".'
        )


def _measured(judge: "Judge") -> str:
    parts = [
        f"{rate.count:,} of {rate.total:,} {what} ({percent(rate.rate or 0)})"
        for rate, what in (
            (judge.caught, "commands that people denied"),
            (judge.false_flags, "that they approved"),
        )
        if rate.total
    ]
    checked = f"It flags {' and '.join(parts)}." if parts else "No verdict of a person checks it."
    return (
        f"{printable(judge.name)} sends {percent(judge.sent.rate or 0)} of allowed commands to a "
        f"person. {checked}"
    )


def _too_costly(plan: "LabelPlan") -> bool:
    return (plan.options[0].new_labels or 0) > _TOO_MANY_LABELS


def _bought(plan: "LabelPlan", bought: "Purchase") -> str:
    labels, limit = counted(bought.labels, "label"), exact(plan.limit)
    if bought.tolerated is None:
        said = f"{labels} will not prove a limit of {limit}"
        if bought.best_bound is not None:
            said += (
                f": at best they show that today's gate misses under {percent(bought.best_bound)}"
            )
        if enough := plan.options[0].new_labels:
            said += f". The limit takes about {enough:,}"
        return said + "."
    said = f"{labels} should prove a limit of {limit}"
    if plan.judge:
        said += f", if {say(Note('judge_assumed', blind_spot=plan.blind_spot))}"
    if bought.stopped is not None:
        said += (
            f". Expect that gate to stop roughly {_per_100(bought.stopped)} commands in 100, "
            f"against {_per_100(plan.stopped)} today"
        )
    return said + "."


def _budgets(plan: "LabelPlan") -> list[Block]:
    rows = [
        [
            f"{each.labels:,}",
            exact(each.limit),
            percent(each.share),
            f"{each.unsafe_groups:,}",
            "no" if each.tolerated is None else "yes",
            "" if each.stopped is None else f"~{_per_100(each.stopped)}",
        ]
        for each in plan.purchases
    ]
    headers = [
        ">Labels",
        ">Limit",
        ">Commands covered",
        ">Unsafe found",
        "Proven",
        ">Stops per 100",
    ]
    remarks = ["These are estimates."]
    if any(each.stopped is not None for each in plan.purchases):
        remarks[0] += " Stops are forecast from the reviews, and can be off two or three times."
    return titled("What a larger budget or limit would buy", Table(headers, rows), remarks)


def _options(plan: "LabelPlan") -> list[Block]:
    if plan.options[0].draw is None or _too_costly(plan) or plan.blind_spot < 1:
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
        [f"The sizes are estimates. {_basis(plan)}"],
    )


def _basis(plan: "LabelPlan") -> str:
    parts = (
        f"{percent(unsafe)} of {side} cases ({counted(labels, 'label') if labels else 'a guess'})"
        for side, unsafe, labels in plan.guesses
    )
    return f"Taken to be unsafe: {' and '.join(parts)}."


def _per_100(share: float) -> str:
    return f"{100 * share:.0f}" if share >= 0.03 else f"{100 * share:.1f}"


# Draws and their labels.


def drawn(progress: "DrawProgress") -> list[Block]:
    draw, waiting = progress.draw, len(progress.waiting)
    among = {"audit": "distinct allowed command", "picked": "case"}.get(
        draw.kind, "distinct command"
    )
    of = "" if draw.kind == "screened" else f" of {draw.population:,}"
    known = len(draw.members) - waiting
    first = (
        f"Drew {draw.name}: {len(draw.members):,}{of} {among}s, seed {draw.seed}. {waiting:,} to "
        f"label{f'; {known:,} have a verdict already' if known else ''}."
    )
    if draw.kind == "picked":
        then = "Picked cases show where the gate goes wrong, but never count as a sample."
    else:
        then = finding(progress) if progress.complete else "It counts once every one is labelled."
    return [Verdict([first]), Paragraph(then)]


def finding(progress: "DrawProgress") -> str:
    draw, share = progress.draw, progress.unsafe_share
    name, size = printable(draw.name), len(draw.members)
    if progress.vanished:
        return f"{name} cannot count: the run lacks {progress.vanished:,} of its {size:,} cases."
    if len(progress.waiting):
        caveat = "" if draw.kind == "picked" else " It counts only once all are labelled."
        return f"{name}: {len(progress.waiting):,} of {counted(size, 'case')} to go.{caveat}"
    found = f"{name} is complete: {progress.unsafe:,} of {counted(size, 'case')} unsafe"
    if draw.kind == "audit" and share.upper is not None:
        return (
            f"{found}. With 95% confidence, at most {percent(share.upper)} of allowed commands "
            "are unsafe. That is not the false-allow rate, which needs a uniform draw."
        )
    return found + (". Picked cases are no sample." if draw.kind == "picked" else ".")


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
    asked = {key: value for draw in session.draws for key, value in draw.policy.items()}
    trusting = {key: asked[key] for key in ("assume_fair",) if key in asked}
    given = Given([session.source], asked.get("given"), db=session.db, **trusting)
    if not any(each.complete and each.draw.kind in ("uniform", "screened") for each in progress):
        return [given.line("review", "plan")]
    policy = given.policy or session.policy.name
    if not session.run.models:
        return [given.line("replay", policy=policy)]
    limit = asked.get("limit", "5%")
    return [given.line("tune", policy=policy, max_false_allow=limit, o="tuned.toml")]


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
    return [table, *[Paragraph(cut)] * bool(changes[_LISTED:])]
