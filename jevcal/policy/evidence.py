"""What a policy's `[evidence]` still says about it. Anyone can edit that table."""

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
