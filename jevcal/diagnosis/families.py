"""Families of commands: a program, its subcommands, and words that mark some of its calls.

A family's patterns find it anywhere in a command line. Where the shell's syntax is beyond a regular
expression they match too much, which costs a prompt, rather than too little.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jevcal.cases.database import literal
from jevcal.cases.table import Cases
from jevcal.columns import Coded, Floats
from jevcal.diagnosis.shell import GLUE, RUNS_SCRIPTS, SCRIPT, Call, calls_in
from jevcal.policy.expressions import matches
from jevcal.secrets import mask

_MOST_BYTES = 100_000  # Misses are few, and a danger may follow a long here-document.
_MOST_FAMILIES = 50
_EDGE = r"[^\w.-]"
# Up to the end of one call: a separator counts unless it is escaped, quoted or in brackets.
_SAME_CALL = r"""([^;&|\n]|\\.|>&|["\'(].*["\')])*"""
# One digit at the end of a word is part of a name, as in s3 or python3.
_NUMBER = re.compile(r"(?<![A-Za-z0-9])[0-9]+|[0-9]{2,}")


class Mark(NamedTuple):
    """A word that some calls of a program have."""

    shown: str
    regex: str
    alarming: bool  # It is known to spell danger, as `--force` and `prod` do.
    anywhere: bool = False  # A setting holds wherever it stands, as after `export`.


@dataclass(frozen=True)
class Family:
    r"""
    >>> forced = Family(("git", "push"), ((Mark("--force", r"\s--force\b", True),),))
    >>> str(forced), forced.has("cd api && git -C web push origin --force 2>&1 | tail")
    ('git push … --force', True)
    >>> forced.has("git push origin && npm install --force")
    False
    """

    name: tuple[str, ...]
    marks: tuple[tuple[Mark, ...], ...] = ()  # A command needs one mark out of each.

    def __str__(self) -> str:
        marks = " and ".join(" or ".join(mark.shown for mark in some) for some in self.marks)
        return f"{' '.join(self.name)} … {marks}".rstrip()

    @property
    def patterns(self) -> list[str]:
        """A command of the family matches them all."""
        program, *subcommands = map(any_number, self.name)
        words = "".join(rf"\s([^;&|]*{_EDGE})?{word}" for word in subcommands)
        found = [f"(?s)(.*{_EDGE})?{program}{words}([^\\w./-].*)?"]
        for some in self.marks:
            ways = [mark.regex for mark in some if mark.anywhere]
            if own := [mark.regex for mark in some if not mark.anywhere]:
                ways.append(rf"\b{program}{_SAME_CALL}{_either(own)}")
            found.append(f"(?s).*{_either(ways)}.*")
        return found

    @property
    def when(self) -> str:
        return " and ".join(f"matches(command, r'{pattern}')" for pattern in self.patterns)

    @property
    def clue(self) -> str:
        """A text that all its commands hold, and that is far quicker to look for."""
        return max((part for word in self.name for part in _NUMBER.split(word)), key=len)

    def has(self, command: str) -> bool:
        return self.clue in command and all(matches(command, each) for each in self.patterns)


def as_regex(word: str) -> str:
    return re.sub(r"[.+*]", r"[\g<0>]", word)


def any_number(word: str) -> str:
    """
    >>> any_number("db-12.sh"), any_number("s3")
    ('db-[0-9]+[.]sh', 's3')
    """
    return "[0-9]+".join(map(as_regex, _NUMBER.split(word)))


def calls_of_miss(command: str) -> list[Call]:
    """With secrets masked, so that none can become part of a rule."""
    return [by_script(call) for call in calls_in(mask(command), _MOST_BYTES)]


def by_script(call: Call) -> Call:
    """A script is the same program, whatever runs it."""
    words = (*call.name, *call.arguments[:1])
    for place in range(1, len(words)):
        script = words[place].rpartition("/")[2]
        plain = re.fullmatch(r"\w[\w.-]{0,59}", script, re.ASCII) and SCRIPT.fullmatch(script)
        if plain and RUNS_SCRIPTS.fullmatch(words[place - 1]):
            arguments = call.arguments if place < len(call.name) else call.arguments[1:]
            return call._replace(name=(script, *call.name[place + 1 :]), arguments=arguments)
    return call


def families_of(cases: Cases, misses: Sequence[str]) -> Coded[str | None]:
    """For each case, the program and subcommands that it shares with one of `misses`, if any."""
    calls = (call for miss in misses for call in calls_of_miss(miss))
    names = dict.fromkeys(
        call.name[:1] if SCRIPT.fullmatch(call.name[0]) else call.name
        for call in calls
        if not GLUE.fullmatch(call.name[0])
    )
    # The longer name first, since `make` would take all of `make db-reset`.
    families = map(Family, sorted(list(names)[:_MOST_FAMILIES], key=len, reverse=True))
    tests = " ".join(
        f"WHEN contains(command, {literal(each.clue)}) AND "
        f"regexp_full_match(command, {literal(each.patterns[0])}) THEN {literal(str(each))}"
        for each in families
    )
    if not tests:
        return Coded.constant(None, len(cases))
    named = f"SELECT * REPLACE (CASE {tests} END AS command) FROM ({cases.sql})"
    return cases.derived(named).column("command")


def rarity(commands: Sequence[str | None]) -> Floats:
    """One over how many of the commands share the rarest program and subcommands of each.

    >>> rarity(["cd a && git log", "git log -3", "cd b && make reset", "cd c"]).round(2).tolist()
    [0.5, 0.5, 1.0, 0.33]
    """
    names = [{call.name for call in calls_in(command or "")} or {()} for command in commands]
    sizes = Counter(name for each in names for name in each)
    return np.array([1 / min(sizes[name] for name in each) for each in names])


def _either(regexes: Sequence[str]) -> str:
    return regexes[0] if len(regexes) == 1 else f"({'|'.join(regexes)})"
