"""Numbers, booleans and words as people type them."""

import math
import unicodedata
from collections.abc import Iterable

YES = ("true", "t", "yes", "y", "1", "1.0", "on", "sim", "verdadeiro", "wahr", "vrai")
NO = ("false", "f", "no", "n", "0", "0.0", "off", "nao", "falso", "falsch", "faux")
_BOOLEANS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)


def folded(word: str) -> str:
    """A word without its letter case, accents and surrounding spaces."""
    letters = unicodedata.normalize("NFKD", word).strip().casefold()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def find_word(word: str, known: Iterable[str]) -> str | None:
    """The known word that was meant, if exactly one is."""
    known = list(known)
    if word in known:
        return word
    alike = [candidate for candidate in known if folded(candidate) == folded(word)]
    return alike[0] if len(alike) == 1 else None


def as_boolean(value: object) -> bool | None:
    """
    >>> as_boolean(" Não"), as_boolean(1), as_boolean("maybe")
    (False, True, None)
    """
    return value if isinstance(value, bool) else _BOOLEANS.get(folded(str(value)))


def as_number(value: object) -> float:
    """A number, or NaN. A comma is a decimal comma, so this is not for values in the thousands.

    >>> as_number("0,25"), as_number("5%"), as_number(True)
    (0.25, 0.05, nan)
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    try:
        if not isinstance(value, str):
            return float(value)
        text = value.strip().replace(",", ".")
        return round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    except (ValueError, OverflowError):
        return math.nan
