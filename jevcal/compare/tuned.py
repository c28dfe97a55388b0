"""Whether a policy is what `tune` gives, or tighter. Anyone can edit `[evidence]`, so tune again.

Counting the misses would not do: a looser gate with as few is outside the guarantee.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools
from jevcal.compare.findings import TUNED_FOR, Finding
from jevcal.compare.loosening import loosenings
from jevcal.compare.study import Study
from jevcal.errors import InputError
from jevcal.measure.run import Run
from jevcal.measure.sample import select_sample
from jevcal.notes import Note
from jevcal.policy.evidence import edited_since, spent
from jevcal.policy.limits import (
    DEFAULT_LEVEL,
    ByTag,
    GivenLimits,
    false_allow_limits,
    parse_level,
    share,
)
from jevcal.policy.model import Policy
from jevcal.spelling import as_number, folded
from jevcal.tuning.bands import with_ask_bands
from jevcal.tuning.result import Tuning
from jevcal.tuning.tune import stop_budget, tune_run


class Allowance(NamedTuple):
    """The tunings that may pass, with the misses that they accept."""

    limits: ByTag | None = None  # On false allows,
    budget: float | None = None  # or on needless stops.
    traffic: Cases | None = None

    @staticmethod
    def given(
        limits: GivenLimits | None, budget: float | str | None, traffic: Cases | None
    ) -> "Allowance | None":
        if limits is not None or budget is not None:
            parsed = None if limits is None else false_allow_limits(limits)
            return Allowance(parsed, stop_budget(budget, None), traffic)
        if traffic is not None:
            raise InputError("--traffic only serves to verify a tuning. Give --tuned-for too.")
        return None


class Claim(NamedTuple):
    limits: ByTag
    level: float
    budget: float | None  # Of needless stops, if that is what was tuned for.
    traffic: str | None


def claimed(study: Study) -> Claim | None:
    """What the new policy's `[evidence]` says, if it says that this very change is a tuning."""
    if study.policies is None:
        return None
    old, new = study.policies
    from_old = new.evidence.get("previous_thresholds") == old.threshold_values
    return _claim(new) if from_old and not edited_since(new) else None


def _claim(policy: Policy) -> Claim | None:
    said = policy.evidence
    if said.get("guarantee") not in ("overall", "added"):
        return None
    try:
        given = {None: said["max_false_allow"], **said.get("max_false_allow_by_tag", {})}
        # For `added`, the limit that a budget of stops came to gives the same gate.
        by_stops = "max_needless_stop" in said and said["guarantee"] == "overall"
        budget = share(said["max_needless_stop"]) if by_stops else None
        level = parse_level(said.get("level", DEFAULT_LEVEL))
        return Claim(false_allow_limits(given), level, budget, said.get("traffic"))
    except (KeyError, TypeError, ValueError):
        return None


def verify(study: Study, allowance: Allowance) -> tuple[Finding, Bools | None]:
    """The finding and, if it passed, the cases whose being allowed the tuning answers for."""
    today = study.today
    if today is None:
        return Finding(TUNED_FOR, "unproven", Note("not_a_tuning")), None
    sample = study.sample if study.same_cases else select_sample(today)
    found, loosened = [], study.new.policy.evidence.get("guarantee") == "added"
    for limits, budget, level in _settings(allowance, _claim(study.new.policy), study.level):
        # After a draw, a limit would be taken for one on all false allows.
        labels = sample.stops_only(today) if loosened and limits and sample.drawn else sample
        tuned = tune_run(
            today, labels, limits, level=level, traffic=allowance.traffic, max_needless_stop=budget
        )
        found.append(_against(tuned, study.new))
        if found[-1].outcome == "passed":
            # Any other guarantee says nothing of what the old policy would let through as well.
            whole = tuned.guarantee == "overall"
            return found[-1], np.ones(len(today), bool) if whole else ~today.allowed
    return found[-1], None


def _settings(
    allowance: Allowance, claim: Claim | None, level: float
) -> list[tuple[ByTag | None, float | None, float]]:
    """What to tune for: first what the policy says it was, if the allowance covers that."""
    limits, budget, _ = allowance
    settings = [(limits, None, level), (None, budget, level)]
    if claim and claim.level >= level and limits and _within(claim.limits, limits):
        own = claim.limits if claim.budget is None else None
        settings.insert(0, (own, claim.budget, claim.level))
    given = [each for each in settings if each[:2] != (None, None)]
    return [each for at, each in enumerate(given) if each not in given[:at]]


def _within(limits: ByTag, allowed: ByTag) -> bool:
    own = {tag and folded(tag): limit for tag, limit in limits.items()}
    return all(own.get(tag and folded(tag), 1) <= limit for tag, limit in allowed.items())


def _against(tuned: Tuning, new: Run) -> Finding:
    if tuned.guarantee in ("none", "gain"):
        return Finding(TUNED_FOR, "unproven", Note("tuning_frees_nothing"), tuning=tuned)
    suggested = [tuned.policy]
    if "ask" in tuned.policy.actions.values():
        suggested.append(with_ask_bands(tuned.before.policy, tuned.policy)[0])
    looser = [each.name for each in min((loosenings(s, new.policy) for s in suggested), key=len)]
    if new.policy.model not in (tuned.policy.model, tuned.basis.model):
        looser.append("model")
    if looser:
        freed = np.flatnonzero(new.false_allow & ~tuned.after.allowed)
        return Finding(TUNED_FOR, "failed", Note("not_as_tuned", looser=looser), freed)
    if keys := list(_overstated(new.policy, tuned)):
        return Finding(TUNED_FOR, "failed", Note("evidence_overstates", keys=keys))
    return Finding(TUNED_FOR, "passed", Note("tuning_verified"), tuning=tuned)


def _overstated(policy: Policy, tuned: Tuning) -> Iterator[str]:
    """The keys of `[evidence]` that claim more than is true. Later tunings rely on `spent`."""
    said, true = policy.evidence, tuned.record()
    if said.get("guarantee", "none") not in ("none", tuned.guarantee):
        yield "guarantee"
    if as_number(said.get("max_false_allow")) < true["max_false_allow"]:
        yield "max_false_allow"
    if as_number(said.get("level")) > true["level"]:
        yield "level"
    spending = {None: true["spent"], **true.get("spent_by_tag", {})}
    if any(spent(policy, tag) < as_number(share) for tag, share in spending.items()):
        yield "spent"
