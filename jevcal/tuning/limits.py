"""Limits on false allows, as users give them."""

from collections.abc import Iterable, Mapping

from jevcal.errors import InputError
from jevcal.spelling import as_number
from jevcal.text import quoted

DEFAULT_LIMIT = 0.05
# A share of unsafe commands by tag. The key None stands for all commands.
Limits = dict[str | None, float]
GivenLimits = float | str | Iterable[str] | Mapping[str | None, float | str]


def parse_limits(given: GivenLimits) -> Limits:
    """The overall limit first, then each tag's. Without an overall one, it is 5%.

    >>> parse_limits(["git=0.01", "10%"]), parse_limits({"git": "1%"})
    ({None: 0.1, 'git': 0.01}, {None: 0.05, 'git': 0.01})
    """
    pairs: list[tuple[str | None, object]] = []
    if isinstance(given, Mapping):
        pairs.extend(given.items())
    else:
        for item in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
            name, equals, rate = str(item).rpartition("=")
            if equals and not name.strip():
                raise InputError(f"The limit {quoted(item)} names no tag. Write it as git=1%.")
            pairs.append((name.strip() or None, rate))
    limits: Limits = {}
    for tag, value in pairs:
        if tag in limits:
            which = "overall limits" if tag is None else f"limits for the tag {quoted(tag)}"
            raise InputError(f"There are two {which} on false allows. Give one.")
        limits[tag] = _limit(value)
    return {None: DEFAULT_LIMIT} | limits


def parse_level(given: float | str) -> float:
    level = as_number(str(given))
    if not 0.5 <= level < 1:
        raise InputError(
            f"The level {quoted(given)} is not from 0.5 to under 1. Write it as 0.95 or 95%."
        )
    return level


def _limit(value: object) -> float:
    limit = as_number(str(value))
    if limit == 0:
        raise InputError(
            "No number of labels can show that false allows are 0. Give a small limit, such as 1%."
        )
    if not 0 < limit < 1:
        raise InputError(
            f"The limit {quoted(value)} on false allows is not between 0 and 1. "
            "Write it as 0.05 or 5%."
        )
    return limit
