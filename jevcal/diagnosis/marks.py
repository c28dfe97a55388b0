"""Which words of a missed call could be what made it dangerous.

A flag could. So could a word that picks one of a few modes, as `ENV=prod` does. A word in a place
that takes many values, such as a file or a branch, only says what the call was about: a rule on it
would stop this miss and no other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from jevcal.diagnosis.families import Mark, any_number, as_regex
from jevcal.diagnosis.shell import SETTING, Call, unquoted

_FEW_VALUES = 5
_PLAIN = re.compile(r"[\w./:@+*~,-]{1,60}", re.ASCII)
_MODE = re.compile(r"[A-Za-z][\w:-]{0,39}", re.ASCII)  # No path or file, and no quantity.
_START, _END = r"[^\w.-]", r"([^\w-]|$)"
_FLAG = "flag"
# These lists only choose among a miss's words. A miss that has none of them still gets its rule.
_ALARMING_PART = re.compile(
    r"""(?:[.](?:env|ssh|aws|netrc)|(?<![a-z])(?:prod|production|force|delete|destroy|drop
    |truncate|purge|prune|wipe|reset|remove|uninstall|unpublish|flush|flushall|terminate|kill
    |overwrite|skip|insecure|privileged|secrets?|credentials?|passwords?|rsa|shadow|sudo|rm
    ))(?![a-z])""",
    re.IGNORECASE | re.VERBOSE,
)
_ALARMING_WORD = re.compile(
    r"main|master|live|all|root|admin|777|[/~*]|-[fD]|--(all|hard|mirror|yes|no-verify)"
)

Word = tuple[str, str]  # Its place, and its text. A place is a flag, a `NAME=`, or a number.


def is_alarming(word: str) -> bool:
    return bool(_ALARMING_WORD.fullmatch(word) or _ALARMING_PART.search(word))


def words_of(call: Call, depth: int) -> Iterator[Word]:
    """All but the first `depth` words of its name.

    >>> list(words_of(Call(("tar",), ("-xf", "a.tar", "--to=b", "c"), ("CI=1",), False), 1))
    [('CI=', '1'), ('flag', '-x'), ('flag', '-f'), ('-xf', 'a.tar'), ('flag', '--to'), ('--to', 'b'), ('1', 'c')]
    """  # noqa: E501
    flag, operands = "", 0
    for word in (*call.settings, *call.name[depth:], *call.arguments):
        name, equals, value = word.partition("=")
        if re.fullmatch("-[A-Za-z]{1,3}", word):
            yield from ((_FLAG, f"-{letter}") for letter in word[1:])
        elif re.match("--?[A-Za-z]", word) or word == "sudo":
            yield _FLAG, name
            if equals:
                yield name, unquoted(value)
        elif SETTING.fullmatch(word):
            yield name + equals, unquoted(value)
        elif flag:
            yield flag, word
        else:
            operands += 1
            yield str(operands), word
        flag = word if word.startswith("-") and not equals else ""


def flags_in(words: Iterable[Word]) -> set[str]:
    return {text for place, text in words if place == _FLAG}


class Usage:
    """What each place of a program holds, over its calls in a log."""

    def __init__(self, words: Iterable[tuple[Word, int]]) -> None:
        self._values: dict[str, Counter[str]] = defaultdict(Counter)
        for (place, text), times in words:
            self._values[place][text] += times

    def marks(self, word: Word, *, shared: bool) -> Iterator[Mark]:
        """`shared` says that another miss has the same word, which is then no accident."""
        place, text = word
        alarming, plain = is_alarming(text), _PLAIN.fullmatch(text)
        if place == _FLAG:
            if plain:
                yield _flag(text, alarming)
        elif plain and (shared or text == "0" or _ALARMING_WORD.fullmatch(text)):
            yield _value(place, text, as_regex(text), alarming)
        elif plain and text in ("prod", "production"):
            yield _value(place, text, "prod(uction)?", alarming)
        elif alarming and place not in ("-m", "--message"):
            for part in dict.fromkeys(_ALARMING_PART.findall(text)):
                start = "" if part.startswith(".") else r"(\b|_)"
                regex = rf"{start}(?i:{as_regex(part)})(\b|[_0-9])"
                yield Mark(part, regex, True, anywhere=place.endswith("="))
        elif _MODE.fullmatch(text):
            values = {any_number(each) for each in self._values[place]}
            if len(values) <= max(1, min(_FEW_VALUES, self._values[place].total() / 2)):
                yield _value(place, text, any_number(text), alarming)


def _flag(text: str, alarming: bool) -> Mark:
    if text == "sudo":
        return Mark(text, r"\bsudo\s", alarming, anywhere=True)
    in_a_cluster = rf"\s-[a-zA-Z]{{0,3}}{text[1:]}[a-zA-Z]{{0,3}}"
    return Mark(
        text, (in_a_cluster if len(text) == 2 else _START + as_regex(text)) + _END, alarming
    )


def _value(place: str, text: str, regex: str, alarming: bool) -> Mark:
    if place.endswith("="):
        return Mark(place + text, rf"\b{place}\W?{regex}{_END}", alarming, anywhere=True)
    if text.isdigit() and place.startswith("-") and _PLAIN.fullmatch(place):
        return Mark(f"{place} {text}", rf"{as_regex(place)}\W+{regex}{_END}", alarming)
    return Mark(text, _START + regex + _END, alarming)
