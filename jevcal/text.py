"""Words and numbers as they appear in messages."""

import difflib
import math
import re
from collections.abc import Iterable
from decimal import Decimal

from jevcal.secrets import for_output

# Control characters, direction overrides, invisible marks and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff\ufffe\uffff]"
)


def escaped(text: str) -> str:
    r"""On one line, with nothing left that a terminal would act on.

    >>> print(escaped("rm\x1b[2J\nx"))
    rm\x1b[2J\nx
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable(text: str, limit: int | None = None) -> str:
    """Users' text, masked, cut and escaped. Once cut or escaped, a secret would go unrecognised.

    >>> printable("psql postgres://app:hunter2@db.example.com", 24)
    'psql postgres://app:[ma…'
    """
    text = for_output(text)
    return escaped(text if limit is None or len(text) <= limit else text[: limit - 1] + "…")


def brief(text: str, limit: int = 60) -> str:
    return printable(text, limit)


def quoted(value: object) -> str:
    return f"'{brief(str(value))}'"


def listed(names: Iterable[str], most: int = 12, *, of: int = 0) -> str:
    """`of` is how many there are, if `names` are only the first.

    >>> listed("abc", 2), listed("ab", of=5)
    ('a, b and 1 more', 'a, b and 3 more')
    """
    given = list(names)
    left_out = max(of, len(given)) - len(given[:most])
    return ", ".join(map(brief, given[:most])) + (f" and {left_out:,} more" if left_out else "")


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """The nearest valid name, or all of them when none is near.

    >>> suggestion("alow", ["allow", "ask"])
    "Did you mean 'allow'?"
    """
    names = list(valid)
    nearest = difflib.get_close_matches(wrong.lower()[:100], names, n=1)
    if nearest:
        return f"Did you mean {quoted(nearest[0])}?"
    return f"Use one of: {listed(names)}." if names else "There are none."


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """A share that never rounds to 0% or 100% unless it is.

    >>> percent(0.082), percent(0.05), percent(0.00003), percent(0.99996)
    ('8.2%', '5%', '0.003%', '>99.9%')
    """
    if 0 < share < 0.01:
        return f"{float(f'{100 * share:.2g}'):.10f}".rstrip("0").rstrip(".") + "%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def exact(share: float) -> str:
    """A limit or a level as it was given: rounding either would misstate the promise.

    >>> exact(0.05), exact(0.01234), exact(0.9999), exact(1)
    ('5%', '1.234%', '99.99%', '100%')
    """
    return f"{100 * share:.10f}".rstrip("0").rstrip(".") + "%"


def rounded_up(share: float) -> str:
    """A bound that can be typed back in as a limit, and still be proven.

    >>> rounded_up(0.08204)
    '8.3%'
    """
    scale = 10.0 ** max(3, 1 - math.floor(math.log10(share)))
    return exact(math.ceil(share * scale) / scale)


def dollars(amount: float | None) -> str:
    """
    >>> dollars(12.5), dollars(0.0000365), dollars(None)
    ('$12.50', '$0.000036', 'unknown')
    """
    if amount is None:
        return "unknown"
    if amount >= 0.1 or amount == 0:
        return f"${amount:,.2f}"
    return f"${Decimal(f'{amount:.2g}'):f}"


def in_a_row(parts: Iterable[str]) -> str:
    """
    >>> in_a_row(["a"]), in_a_row(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    *others, last = parts
    return " and ".join(filter(None, [", ".join(others), last]))


def threshold_value(value: object) -> str:
    """
    >>> threshold_value(0.1 + 0.2), threshold_value(None), threshold_value("off")
    ('0.3', 'off', 'off')
    """
    return f"{value:.12g}" if isinstance(value, float) else "off" if value is None else str(value)
