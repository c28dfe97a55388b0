"""Patterns as automata, to reason about all the commands that they match."""

import re
import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from jevcal.policy.expressions import escaped, matches

MAX_STEPS = 2_000_000  # About a second.
_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9]\d*)(,(0|[1-9]\d*)?)?\})\??")
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\(\?(?:P?<\w+>|[a-zA-Z-]*[:)])|\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^]])*\]"
    rf"|\\(?:[pPx]\{{.*?\}}|[pP].|x..|[0-7]{{1,3}}|.)|{_REPEAT.pattern}|.",
    re.DOTALL,
)
ASSERTIONS = ("^", "$", r"\A", r"\z", r"\b", r"\B")
_WORD = string.ascii_letters + string.digits + "_"
ALPHABET = "x ;" + _WORD + string.punctuation + "\n\t\r\f\vé"  # Examples prefer the first.


class _Atom(NamedTuple):
    """One character, or an assertion. RE2 itself is asked what it matches."""

    flags: str
    token: str

    def takes(self, character: str) -> bool:
        return _fits(self.flags + self.token, "", character, "")


class _Group(NamedTuple):
    branches: list[list["_Atom | _Group"]]
    least: int = 1
    most: int | None = 1


@lru_cache(maxsize=100_000)
def _fits(atom: str, before: str, text: str, after: str) -> bool:
    return matches(before + text + after, f"{escaped(before)}(?:{atom}){escaped(after)}")


def _parse(tokens: Iterator[str], flags: str = "") -> _Group:
    """The tree of a pattern that RE2 has accepted, up to its closing bracket."""
    branches: list[list[_Atom | _Group]] = [[]]
    for token in tokens:
        parts = branches[-1]
        if token == ")":
            break
        if token == "|":
            branches.append([])
        elif token.startswith("(") and token.endswith(")"):
            flags += token
        elif token.startswith("("):
            parts.append(_parse(tokens, flags + (f"{token[:-1]})" if token[-1] == ":" else "")))
        elif token.startswith(r"\Q"):
            parts.extend(_Atom(flags, escaped(each)) for each in token[2:].removesuffix(r"\E"))
        elif repeat := _REPEAT.fullmatch(token):
            sign, low, comma, high = repeat.groups()
            least = int(low or sign == "+")
            endless = sign in ("*", "+") or (comma and not high)
            parts.append(_Group([[parts.pop()]], least, None if endless else int(high or low or 1)))
        else:
            parts.append(_Atom(flags, token))
    return _Group(branches)


class Automaton:
    """Thompson's construction for several patterns. Pattern number n accepts at node n."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.nodes: list[tuple[_Atom | None, list[int], int]] = [
            (None, [], owner) for owner in range(len(patterns))
        ]
        self.starts = frozenset(
            self._add(_parse(token[0] for token in _TOKEN.finditer(pattern)), owner, owner)
            for owner, pattern in enumerate(patterns)
        )

    def _add(self, part: _Atom | _Group, then: int, owner: int) -> int:
        def node(atom: _Atom | None, targets: list[int]) -> int:
            self.nodes.append((atom, targets, owner))
            return len(self.nodes) - 1

        if isinstance(part, _Atom):
            return node(part, [then])

        def once(then: int) -> list[int]:
            entries = []
            for branch in part.branches:
                entry = then
                for inner in reversed(branch):
                    entry = self._add(inner, entry, owner)
                entries.append(entry)
            return entries

        entry = then
        if part.most is None:
            entry = node(None, [then])
            self.nodes[entry][1].extend(once(entry))
        for _ in range((part.most or part.least) - part.least):
            entry = node(None, [then, *once(entry)])
        for _ in range(part.least):
            entry = node(None, once(entry))
        return entry

    def reach(self, nodes: frozenset[int], before: str, after: str) -> set[int]:
        """The nodes reached without reading, between two kinds of character."""
        reached, waiting = set(nodes), list(nodes)
        while waiting:
            atom, targets, _ = self.nodes[waiting.pop()]
            if atom is None or (
                atom.token in ASSERTIONS and _fits("".join(atom), before, "", after)
            ):
                waiting.extend(target for target in targets if target not in reached)
                reached.update(targets)
        return reached


def kind_of(character: str) -> str:
    """All that an assertion can see of a character."""
    return "x" if character in _WORD else "\n" if character == "\n" else " "


def pattern_within(narrow: str, wide: str) -> bool:
    """Whether `wide` matches every command that `narrow` does. False if too intricate to tell.

    >>> pattern_within("rm .*", "(rm|dd) .*"), pattern_within("(rm|dd) .*", "rm .*")
    (True, False)
    """
    try:
        automaton = Automaton([narrow, wide])
    except RecursionError:
        return False
    letters = dict.fromkeys(ALPHABET + narrow + wide)
    waiting = [(automaton.starts, "")]
    seen, steps_left = set(waiting), MAX_STEPS
    while waiting and steps_left > 0:
        nodes, before = waiting.pop()
        if automaton.reach(nodes, before, "") & {0, 1} == {0}:
            return False
        reached = {kind: automaton.reach(nodes, before, kind) for kind in "x\n "}
        for letter in letters:
            steps_left -= 1 + len(reached[kind_of(letter)])
            moves = [
                (targets[0], owner)
                for atom, targets, owner in (automaton.nodes[n] for n in reached[kind_of(letter)])
                if atom and atom.token not in ASSERTIONS and atom.takes(letter)
            ]
            state = frozenset(target for target, _ in moves), kind_of(letter)
            if state not in seen and any(owner == 0 for _, owner in moves):
                seen.add(state)
                waiting.append(state)
    return not waiting
