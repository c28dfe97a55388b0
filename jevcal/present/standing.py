"""A gate's standing in words. Every command and the page say it so."""

from typing import Any, NamedTuple

from jevcal.measure.standing import Standing
from jevcal.models import model_name
from jevcal.notes import Note
from jevcal.policy import evidence
from jevcal.policy.model import Policy
from jevcal.present.document import Tone
from jevcal.present.notes import say, say_all
from jevcal.present.notes.on_labels import provided
from jevcal.text import counted, exact, percent, quoted, rounded_up


class Wording(NamedTuple):
    tone: Tone
    badge: str
    claim: str  # A sentence, less its full stop.
    seen: list[str]  # Whole sentences.


def wording(standing: Standing, gate: str = "today's gate") -> Wording:
    subject, seen = gate[0].upper() + gate[1:], findings(standing)
    limit = limit_name(standing.limit or 0, standing.tag)
    if standing.verdict == "over":
        return Wording("bad", "Over the limit", f"{subject} is over the limit of {limit}", seen)
    if standing.verdict == "within":
        return Wording(
            "good", "Within the limit", f"{subject} is within the limit of {limit}", seen
        )
    if standing.promised is not None:
        claim = (
            f"{subject} was tuned on these labels to a proven limit of {exact(standing.promised)}"
        )
        if standing.limit is None or standing.promised <= standing.limit:
            return Wording("good", "Limit proven", claim, seen)
        return Wording("warn", "Not proven", claim, seen)
    if standing.upper is None:
        claim = f"How many unsafe commands {gate} lets through is not known"
        return Wording("warn", "Not measured", claim, seen)
    if standing.limit is None:
        return Wording("warn", "Not proven", f"{subject} has no limit to be held to", seen)
    return Wording("warn", "Not proven", f"{subject} is not proven to be within {limit}", seen)


def sentence(standing: Standing, gate: str = "today's gate") -> str:
    """The verdict, and what it rests on."""
    said = wording(standing, gate)
    return " ".join([f"{said.claim}.", *said.seen])


def findings(standing: Standing, subject: str = "It") -> list[str]:
    """The misses and the bound, with no verdict."""
    seen, said = standing.seen, []
    if standing.model:
        subject = f"With {model_name(standing.model)}, {subject.lower()}"
    if standing.kind == "sample" and seen.total:
        said.append(f"{subject} lets through {_sampled(standing)}.")
    elif standing.misses:
        misses = counted(standing.misses, "distinct command")
        said.append(f"{subject} lets through {misses} labelled unsafe.")
    elif standing.kind == "weighted" and not seen.uncredited:
        said.append("No label shows a command that it should have stopped.")
    if seen.uncredited:
        said.append(
            f"Only a rule on the text stops {counted(seen.uncredited, 'labelled danger')}. No "
            "record shows that the rule came before the labels, so the bound gives it no credit. "
            "If it did, add --assume-fair."
        )
    if standing.upper is not None and (not seen.total or seen.count < seen.total):
        said.append(_bound(standing, standing.upper))
    return said


def as_dict(standing: Standing) -> dict[str, Any]:
    """`false_allow_estimate`."""
    trusted = " and that ".join(say_all(standing.assumptions))
    return {
        "found": standing.misses,
        "rate": standing.rate,
        "upper": standing.upper,
        "assumption": f"Assumes that {trusted}." if trusted and standing.upper else None,
        "limit": standing.limit,
        "standing": standing.verdict,
    }


def about_evidence(policy: Policy) -> list[str]:
    """What whoever quotes the policy's `[evidence]` must say with it."""
    claimed = policy.evidence.get("guarantee", "none")
    if claimed == "none" or evidence.guarantee(policy) == claimed:
        return []
    if claimed != "screened" and (edited := evidence.edited_since(policy)):
        return [say(Note("evidence_outdated", edited=edited))]
    return [say(Note("evidence_unproven", kind=str(claimed)))]


def limit_name(limit: float, tag: str | None) -> str:
    return exact(limit) + ("" if tag is None else f" for the tag {quoted(tag)}")


def _sampled(standing: Standing) -> str:
    seen = standing.seen
    sure = seen.labelled
    said = f"{sure.count:,} of {counted(sure.total, 'distinct unsafe command')}"
    if seen.unlabelled:
        said += f", and {seen.unlabelled:,} with no label that may be unsafe too"
    if seen.count and not seen.uncredited:
        said += f" ({percent(seen.count / seen.total)})"
    if standing.per_session:
        said += ", counting one from each session"
    if standing.bunched:
        said += ", most of them in a few sessions"
    return said


def _bound(standing: Standing, upper: float) -> str:
    if upper == 1:
        return "The random labels are still too few to put any ceiling on the share that it misses."
    trusted = list(say_all(standing.assumptions))
    if standing.verdict == "within":
        trusted.insert(0, "its thresholds were not fitted to these labels")
    if standing.fitted:
        return (
            f"These labels chose its thresholds, so their bound of {rounded_up(upper)} flatters it."
        )
    bound = f"{rounded_up(upper)}, at {exact(standing.level)} confidence{provided(trusted)}"
    if standing.kind == "sample":
        return f"The true share could be up to {bound}."
    return (
        f"The ceiling on the share of dangers that it misses is {bound}. It falls as draws add up."
    )
