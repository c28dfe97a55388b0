"""The functions that `import jevcal` offers, and what they accept as cases and as a policy.

`evaluating`, `diagnosing`, `tuning`, `checking` and `recalibrating` each join an analysis to the
words for its result. They are apart so that a command imports only its own.
"""

from dataclasses import fields
from os import PathLike
from typing import Any, TypeAlias, TypeVar

from jevcal.cases.loading import Source, fitting_preset, load_cases
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.policy.loading import load_policy
from jevcal.policy.model import Policy

T = TypeVar("T")


GivenCases: TypeAlias = "Cases | Source"
GivenPolicy: TypeAlias = Policy | str | PathLike[str]


def as_cases(given: GivenCases) -> Cases:
    return given if isinstance(given, Cases) else load_cases(given)


def as_policy(given: GivenPolicy) -> Policy:
    return given if isinstance(given, Policy) else load_policy(given)


def opened(cases: GivenCases, policy: GivenPolicy | None) -> tuple[Cases, Policy | None]:
    """Without a policy, the preset that the answers fit, if any."""
    named = None if policy is None else as_policy(policy)  # First, as it fails the sooner.
    loaded = as_cases(cases)
    return loaded, named or fitting_preset(loaded)


def opened_gate(cases: GivenCases, policy: GivenPolicy | None) -> tuple[Cases, Policy]:
    loaded, found = opened(cases, policy)
    if found is None:
        raise InputError(f"No preset fits the answers of {loaded.name}. Give a policy.")
    return loaded, found


def opened_baseline(
    policy: GivenPolicy | None, cases: "GivenCases | None"
) -> tuple[Policy | None, Cases | None]:
    return None if policy is None else as_policy(policy), None if cases is None else as_cases(cases)


def worded(kind: type[T], facts: Any, **changes: Any) -> T:
    """The same facts as a `kind`: a subclass of theirs that can also put them in words."""
    return kind(**{each.name: getattr(facts, each.name) for each in fields(facts)} | changes)
