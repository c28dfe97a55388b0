"""RE2 patterns, which run in linear time whatever a command holds."""

from functools import lru_cache
from typing import Any

import re2

from jevcal.errors import InputError
from jevcal.text import printable, quoted


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        cause = error.args[0]
        detail = printable(cause.decode() if isinstance(cause, bytes) else cause, 100)
        raise InputError(f"{quoted(pattern)} is not an RE2 pattern: {detail}.") from None


def matches(text: object, pattern: str) -> bool:
    if not isinstance(text, str):
        return False
    return compiled(pattern).fullmatch(text.encode(errors="replace").decode()) is not None


def literal(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)
