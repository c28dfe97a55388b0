"""What a policy's `[evidence]` still says about it. Anyone can edit that table.

What earlier releases wrote there is read here, and nowhere else.
"""

from collections.abc import Mapping
from typing import Any

from jevcal.policy.model import Policy
from jevcal.policy.questions import fingerprint
from jevcal.policy.state import asked
from jevcal.spelling import as_number, folded


def identity(policy: Policy) -> dict[str, Any]:
    """All that a guarantee is tied to."""
    rules = [[" ".join(rule.when.split()), rule.then] for rule in policy.rules]
    corrections = {name: each.model_dump() for name, each in sorted(policy.corrections.items())}
    otherwise = getattr(policy.otherwise, "question", policy.otherwise)
    logic = [rules, otherwise, policy.on_error, sorted(policy.actions.items()), corrections]
    return {
        "thresholds": policy.threshold_values,
        "asked": asked(policy),
        "rules": fingerprint(logic),
        "model": policy.model or "",
    }


def edited_since(policy: Policy) -> list[str]:
    """The keys of `identity` that have changed since tuning. Older policies record fewer."""
    now = identity(policy)
    return [key for key, value in now.items() if policy.evidence.get(key, value) != value]


def guarantee(policy: Policy) -> str | None:
    """The kind that still holds for the policy as it is. None if it was never tuned.

    0.2's `screened` took a judge's word for what the gate misses, and proves nothing.
    """
    if (kind := policy.evidence.get("guarantee")) is None:
        return None
    return kind if kind in ("overall", "added", "gain") and not edited_since(policy) else "none"


def proven_limit(policy: Policy) -> float | None:
    """The limit on all false allows that the policy's tuning proved, if that still holds."""
    limit = as_number(policy.evidence.get("max_false_allow"))
    return limit if guarantee(policy) == "overall" and 0 < limit < 1 else None


def label_prints(policy: Policy) -> list[str]:
    """Fingerprints of some of the labels that chose its thresholds."""
    return str(policy.evidence.get("labels", "")).split()


def unprinted_cases(policy: Policy) -> Any:
    """How many cases it was tuned on, where that is all that 0.1 recorded of them."""
    return None if "labels" in policy.evidence else policy.evidence.get("cases")


def without_claims(policy: Policy) -> dict[str, Any]:
    """The `[evidence]` for an edited copy: what was spent, and which labels are used up."""
    kept: dict[str, Any] = {"guarantee": "none", "spent": spent(policy)}
    if by_tag := spent_tags(policy):
        kept["spent_by_tag"] = by_tag
    if prints := label_prints(policy):
        kept["labels"] = " ".join(prints)
    return kept


def after_edit(old: Policy, new: Policy, *, only_tightens: bool) -> Policy:
    """`new`, less the claims that its edits void. More stops void no claim about misses."""
    if not old.evidence:
        return new
    if not only_tightens or guarantee(old) in (None, "none"):
        return with_evidence(new, without_claims(old))
    about_stops = ("max_needless_stop", "caution", *(["reason"] if "gain" in old.evidence else []))
    kept = {key: value for key, value in old.evidence.items() if key not in about_stops}
    return with_evidence(new, kept | identity(new))


def pinned(policy: Policy, model: str | None, backend: str | None) -> Policy:
    """Thresholds are for the model that answered, and only its back end knows it by that name."""

    def change(document: Any) -> None:
        if model != policy.model:
            document["model"] = model
        if (backend or "typesafe") != policy.backend:
            document["backend"] = backend or "typesafe"

    return policy.edited(change) if model else policy


def with_evidence(policy: Policy, evidence: Mapping[str, Any]) -> Policy:
    import tomlkit  # Late, as the hook never edits a policy.

    document, table = policy.document(), tomlkit.table()
    document.pop("evidence", None)
    table.comment("written by jevcal; it decides nothing")
    table.update({key: _inline(value) for key, value in evidence.items()})
    return policy.rewritten(document, [tomlkit.dumps({"evidence": table})])


def _inline(value: Any) -> Any:
    """A value as TOML writes it on one line."""
    import tomlkit

    if not isinstance(value, Mapping):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(each) for key, each in value.items()})
    return table


def spent(policy: Policy, tag: str | None = None) -> float:
    """The limits that `added` tunings have used up, in the line of policies up to this one."""
    given = _spent(policy, "") if tag is None else spent_tags(policy).get(folded(tag))
    share = as_number(given or 0)
    return share if share >= 0 else 1.0  # What cannot be read may be anything.


def spent_tags(policy: Policy) -> dict[str, Any]:
    given = _spent(policy, "_by_tag")
    return {folded(tag): n for tag, n in given.items()} if isinstance(given, Mapping) else {}


def _spent(policy: Policy, suffix: str) -> Any:
    evidence = policy.evidence
    if "spent" in evidence:
        return evidence.get(f"spent{suffix}")
    # The first release recorded only its own limit.
    return evidence.get(f"max_false_allow{suffix}") if evidence.get("guarantee") == "added" else 0
