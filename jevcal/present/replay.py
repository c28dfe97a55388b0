"""What asking a model did, or would do: for a replay, and for a judge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jevcal.measure.rates import too_many_errors
from jevcal.models import model_name
from jevcal.present.document import Block, Paragraph, Table, Verdict, titled
from jevcal.present.steps import next_steps
from jevcal.text import counted, dollars, percent

if TYPE_CHECKING:
    from jevcal.policy.model import Policy
    from jevcal.replay.calls import CostEstimate
    from jevcal.replay.judge import Verdicts
    from jevcal.replay.plan import ReplayPlan
    from jevcal.replay.result import Replayed
    from jevcal.store.runs import StoredRun

_NO_PRICE = "unknown (give --price)"
_MOST_REASONS = 5
_SUBSETS = {"labelled": "Only labelled cases", "sample": "A sample"}
_Row = tuple[str, str]


def estimate_blocks(estimate: CostEstimate, cases: list[_Row]) -> list[Block]:
    if estimate.server is None:
        return [Verdict(["Dry run: the local model, not Jev, makes no calls and costs nothing."])]
    about = "about " if estimate.calls else ""
    rows = [
        *cases,
        ("Answers already held or shared", f"{estimate.cached:,}"),
        ("Input tokens", f"{about}{estimate.input_tokens:,}"),
        ("Cost", _NO_PRICE if estimate.cost_usd is None else about + dollars(estimate.cost_usd)),
    ]
    calls = f"{counted(estimate.calls, 'call')} to {model_name(estimate.model)}"
    caveat = "Tokens and cost are estimates, without any thinking. --max-cost sets a limit."
    return [
        Verdict([f"Dry run: {calls} at {estimate.server}. Nothing was sent."]),
        Table(["", ""], rows),
        *([Paragraph(caveat, quiet=True)] if estimate.calls else []),
    ]


def case_counts(plan: ReplayPlan) -> list[_Row]:
    return _counts(
        {
            "Cases": len(plan.ids),
            "Decided by a rule, with no call": plan.skipped,
            "With nothing to send": len(plan.unsent),
            "Likely secrets masked": plan.secrets if plan.policy.redact else 0,
        }
    )


def unmasked(secrets: int, policy: Policy) -> list[str]:
    if policy.redact or not secrets:
        return []
    return [f"Masking is off, and the requests hold {counted(secrets, 'likely secret')}."]


def replayed_blocks(replayed: Replayed, saved: StoredRun | None, out: Path | None) -> list[Block]:
    plan = replayed.plan
    lines = [_answered(replayed.answered, len(plan.ids) - plan.skipped, replayed.models)]
    spent = [] if replayed.details["backend"] == "local" else _spent(replayed)
    below: list[Block] = [Table(["", ""], case_counts(plan) + spent)]
    if replayed.errors and not replayed.stopped:
        errors = {plan.ids[row]: reason for row, reason in replayed.errors.items()}
        by_label = [
            (label, f"{counts['count']:,}", f"{counts['total']:,}")
            for label, counts in replayed.errors_by_label().items()
        ]
        below += _failures(errors, f"will count as {plan.policy.on_error}")
        below += titled("By label", Table(["Label", ">Failed", ">Of"], by_label))
    if saved is not None:
        lines.append(f"Stored as {saved.source}{f', and written to {out}' if out else ''}.")
        if saved.subset:
            lines.append(
                f"{_SUBSETS[saved.subset.kind]}: {saved.cases:,} of the log's {saved.subset.of:,}. "
                "This run is used only when you name it."
            )
    return [Verdict(lines), *below]


def replay_problem(replayed: Replayed, *, stored: bool) -> str | None:
    """Why the replay ends with exit 3, if it does."""
    if replayed.stopped:
        return (
            f"Stopped early: {replayed.stopped}. No run was stored. The answers so far are "
            "cached, so the next replay asks only for the rest."
        )
    if not replayed.too_many_errors:
        return None
    errors = replayed.errors
    if not stored:
        return f"No case was answered, so no run was stored. {_commonest(errors.values())}"
    limit = percent(replayed.plan.policy.limits.max_error_rate)
    return (
        f"{counted(len(errors), 'case')} got no valid answer, which is over the policy's "
        f"max_error_rate of {limit}. The next replay asks only for those."
    )


def verdict_blocks(verdicts: Verdicts, secrets: int, out: Path, draw: str) -> list[Block]:
    lines = [_answered(len(verdicts.given), verdicts.cases, verdicts.models)]
    if verdicts.given:
        lines.append(f"Written to {out}. Verdicts choose what people look at, and are not labels.")
    labels = _counts({f"Judged {label}": count for label, count in verdicts.labels.items()})
    masked = _counts({"Likely secrets masked": secrets})
    return [
        Verdict(lines),
        Table(["", ""], labels + masked + _spent(verdicts)),
        *_failures(verdicts.errors, "will go to a person"),
        *next_steps([("Choose what to label", draw)] if verdicts.given else []),
    ]


def verdict_warnings(verdicts: Verdicts) -> list[str]:
    allowed, given = verdicts.labels["allow"], len(verdicts.given)
    if given < 20 or allowed not in (0, given):
        return []
    return [
        f"The judge {'allowed' if allowed else 'flagged'} every case, so it cannot choose what "
        "to label. Try a larger model, or a --rubric."
    ]


def judge_problem(verdicts: Verdicts, max_error_rate: float) -> str | None:
    """Why judging ends with exit 3, if it does."""
    missing = verdicts.cases - len(verdicts.given)
    if (
        verdicts.given
        and not verdicts.stopped
        and not too_many_errors(missing, verdicts.cases, max_error_rate)
    ):
        return None
    why = f"Stopped early: {verdicts.stopped}." if verdicts.stopped else None
    unwritten = "" if verdicts.given else ", so no file was written"
    return (
        f"{counted(missing, 'case')} got no verdict{unwritten}. "
        f"{why or _commonest(verdicts.errors.values())} The next run asks only for those."
    )


def _answered(answered: int, of: int, models: Iterable[str]) -> str:
    by = " and ".join(map(model_name, models))
    return f"{answered:,} of {counted(of, 'case')} answered{f' by {by}' if by else ''}."


def _counts(counts: Mapping[str, int]) -> list[_Row]:
    return [(name, f"{count:,}") for name, count in counts.items() if count]


def _spent(done: Replayed | Verdicts) -> list[_Row]:
    tokens = done.input_tokens
    unknown = "unknown" if tokens is None else _NO_PRICE
    return [
        ("Calls", f"{done.called:,}"),
        ("Answers reused", f"{done.cached:,}"),
        ("Input tokens", "not reported" if tokens is None else f"{tokens:,}"),
        ("Cost", unknown if done.cost_usd is None else dollars(done.cost_usd)),
    ]


def _failures(errors: Mapping[str, str], fate: str) -> list[Block]:
    example = {reason: id for id, reason in reversed(list(errors.items()))}
    rows = [
        (f"{count:,}", reason, example[reason])
        for reason, count in Counter(errors.values()).most_common(_MOST_REASONS)
    ]
    title = f"{counted(len(errors), 'case')} failed, and {fate}"
    return titled(title, Table([">Cases", "Error", "Such as"], rows))


def _commonest(reasons: Iterable[str]) -> str:
    return f"The commonest error: {Counter(reasons).most_common(1)[0][0]}."
