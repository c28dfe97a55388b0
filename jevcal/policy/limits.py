"""Limits, the level and other shares, as users give them in flags, in Python and in a policy."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jevcal.errors import InputError
from jevcal.spelling import as_number, folded
from jevcal.text import quoted

DEFAULT_LIMIT = 0.05
DEFAULT_LEVEL = 0.95
ByTag = dict[str | None, float]  # The key None stands for all cases.
GivenLimits = float | str | Iterable[float | str] | Mapping[str | None, float | str]


def share(given: object) -> float:
    """A limit from 0 to 1. A refusal continues a sentence that names the limit."""
    number = as_number(given)
    if number == 1 and "%" not in str(given):
        raise ValueError('is ambiguous: it must be "1%" or "100%"')
    if not 0 <= number <= 1:
        raise ValueError("must be a share between 0 and 1, such as 0.05 or 5%")
    return number


def _count(given: object) -> float:
    if not str(given).strip().isdecimal():
        raise ValueError("must be a whole number")
    return as_number(given)


def _dollars(given: object) -> float:
    text = str(given).strip().removeprefix("$")
    # The comma of 1,000 could mean thousands or decimals.
    if re.search(r"%|^[1-9]\d{0,2},\d{3}$", text) or not 0 <= as_number(text) < math.inf:
        raise ValueError("must be an amount in dollars, such as 0.50 or 1000")
    return as_number(text)


_NOT_SHARES = {
    "max_new_false_allows": _count,
    "max_new_false_allows_upper": _count,
    "max_cost_usd": _dollars,
}


def parse_level(given: float | str) -> float:
    """
    >>> parse_level("95%"), parse_level(0.9)
    (0.95, 0.9)
    """
    level = as_number(str(given))
    if not 0.5 <= level < 1:
        raise InputError(
            f"The level {quoted(given)} is not from 0.5 to under 1. Write it as 0.95 or 95%."
        )
    return level


def parse_part(name: str, given: float | str) -> float:
    """A setting that is some part of a whole, or all of it.

    >>> parse_part("The blind spot", "50%"), parse_part("The blind spot", 1)
    (0.5, 1.0)
    """
    part = as_number(str(given))
    if not 0 < part <= 1:
        raise InputError(
            f"{name} must be above 0 and at most 1, such as 0.5 or 50%, not {quoted(given)}."
        )
    return part


def by_tag(name: str, given: GivenLimits) -> ByTag:
    """The values given for the limit `name`. A tag keeps its first spelling.

    >>> by_tag("max_ece", ["git=0.01", "10%", "Git=1%"]), by_tag("max_cost_usd", {"git": "$2"})
    ({'git': 0.01, None: 0.1}, {'git': 2.0})
    """
    flag = "--" + name.replace("_", "-")
    pairs: list[tuple[str | None, object]] = []
    if isinstance(given, Mapping):
        pairs.extend(given.items())
    else:
        for item in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
            before, equals, after = str(item).rpartition("=")
            pairs.append((before if equals else None, after))
    limits: ByTag = {}
    spellings: dict[str, str] = {}
    for tag, value in pairs:
        if tag is not None and not str(tag).strip():
            raise InputError(f"{flag} names no tag before {quoted(value)}. Write TAG=value.")
        key = None if tag is None else spellings.setdefault(folded(str(tag)), str(tag).strip())
        place = "all cases" if key is None else f"the tag {quoted(key)}"
        try:
            number = _NOT_SHARES.get(name, share)(str(value))
        except ValueError as fault:
            limit = flag if key is None else f"{flag} for {place}"
            raise InputError(f"{limit} {fault}, not {quoted(value)}.") from None
        if limits.setdefault(key, number) != number:
            raise InputError(f"{flag} gives two limits for {place}. Keep one.")
    return limits


def false_allow_limits(given: GivenLimits) -> ByTag:
    """Limits for a guarantee: the overall one first, 5% unless it is given, then each tag's.

    >>> false_allow_limits({"git": "1%"})
    {None: 0.05, 'git': 0.01}
    """
    limits = by_tag("max_false_allow", given)
    if 0 in limits.values():
        raise InputError(
            "No number of labels can show that false allows are 0. Give a small limit, such as 1%."
        )
    if 1 in limits.values():
        raise InputError("Every gate meets a limit of 100% on false allows. Give a lower one.")
    return {None: DEFAULT_LIMIT} | limits


def limits_table(flags: Mapping[str, GivenLimits | None]) -> dict[str, Any]:
    """Flags as a [limits] table.

    >>> limits_table({"max_false_allow": ["100%", "git=0.01"], "max_ece": None})
    {'max_false_allow': '100%', 'tags': {'git': {'max_false_allow': 0.01}}}
    """
    table: dict[str, Any] = {}
    for name, given in flags.items():
        for tag, number in by_tag(name, () if given is None else given).items():
            scope = table if tag is None else table.setdefault("tags", {}).setdefault(tag, {})
            scope[name] = "100%" if number == 1 and name not in _NOT_SHARES else number
    return table
