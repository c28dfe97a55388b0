"""Finding allow rules whose patterns let a second command, or a redirection, ride along.

Each pattern's parse tree becomes an automaton. These run side by side with a sketch of the shell's
syntax, over all possible commands, so `and`, `or`, `not` and earlier rules count exactly.
"""

import re
import string
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from jevcal.policy.expressions import escaped, matches
from jevcal.policy.nodes import CommandMatches, Condition, Join, Not
from jevcal.text import quoted

if TYPE_CHECKING:
    from jevcal.policy.model import Policy, Rule

MAX_STEPS = 2_000_000  # For a whole policy: about a second.
_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9]\d*)(,(0|[1-9]\d*)?)?\})\??")
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\(\?(?:P?<\w+>|[a-zA-Z-]*[:)])|\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^]])*\]"
    rf"|\\(?:[pPx]\{{.*?\}}|[pP].|x..|[0-7]{{1,3}}|.)|{_REPEAT.pattern}|.",
    re.DOTALL,
)
_ASSERTIONS = ("^", "$", r"\A", r"\z", r"\b", r"\B")
_WORD = string.ascii_letters + string.digits + "_"
_SEPARATORS = ";&|\n`(<>"  # A bracket stands for $( and <(, and for zsh's =(.
_SHELL_SYNTAX = _SEPARATORS + " \t\r\f\v'\"\\$#)"
_ALPHABET = "x ;" + _WORD + string.punctuation + "\n\t\r\f\vé"  # Examples prefer the first.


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


class _Automaton:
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
                atom.token in _ASSERTIONS and _fits("".join(atom), before, "", after)
            ):
                waiting.extend(target for target in targets if target not in reached)
                reached.update(targets)
        return reached


def _kind(character: str) -> str:
    """All that an assertion can see of a character."""
    return "x" if character in _WORD else "\n" if character == "\n" else " "


def _shell(mode: str, character: str, *, free: bool) -> str:
    """What the shell makes of a command after one more character; "rider" is final.

    A character is `free` when a wildcard matched it. `make && make test`, spelt out, is no rider.
    """
    word = character not in _SHELL_SYNTAX
    if mode == "rider" or (word and (mode == "free gap" or (free and mode in ("gap", "name")))):
        return "rider"
    if mode == "'":
        return "" if character == "'" else mode
    if mode.endswith("\\"):
        return mode[:-1]
    in_quotes = mode.startswith('"')
    if character in (_SEPARATORS if not in_quotes else "`(" if mode == '"$' else "`"):
        return "free gap" if free or mode == "free gap" else "gap"
    if in_quotes:
        return {'"': "", "$": '"$', "\\": '"\\'}.get(character, '"')
    # After a separator, a comment or $', quotes are no longer trusted to hide anything.
    if mode in ("gap", "free gap", "name", "unsure"):
        ended = mode == "name" and character in " \t"
        return "unsure" if ended else "name" if mode == "gap" and word else mode
    if character == "#" or mode + character == "$'":
        return "unsure"
    return character if character in "'\"\\$" else ""


def _patterns(node: Condition, *, wanted: bool = True) -> Iterator[tuple[str, bool]]:
    """Each pattern on the command, and whether a match helps the condition to hold."""
    match node:
        case CommandMatches(pattern):
            yield pattern, wanted
        case Not(operand):
            yield from _patterns(operand, wanted=not wanted)
        case Join(_, operands):
            for operand in operands:
                yield from _patterns(operand, wanted=wanted)


_NO, _MAYBE, _BY_PATTERN = range(3)


def _holds(node: Condition, matched: Mapping[str, bool], *, wanted: bool = True) -> int:
    """Whether the condition can come out as `wanted`, and if so whether a pattern has a part."""
    match node:
        case CommandMatches(pattern) if pattern in matched:
            return _BY_PATTERN if matched[pattern] == wanted else _NO
        case Not(operand):
            return _holds(operand, matched, wanted=not wanted)
        case Join(joiner, operands):
            each = [_holds(operand, matched, wanted=wanted) for operand in operands]
            return _NO if (joiner == "and") == wanted and _NO in each else max(each)
    return _MAYBE


class _Search:
    def __init__(self) -> None:
        self.steps_left = MAX_STEPS

    def rider(self, rule: "Rule", earlier: Sequence["Rule"]) -> str | None:
        """The shortest command with a rider that `rule` allows and no earlier rule surely takes."""
        own = list(_patterns(rule.condition))
        listed = dict.fromkeys(pattern for pattern, wanted in own if wanted)
        # Where no pattern names what is allowed, the model decides, and it sees the whole command.
        if not own or (rule.questions and not listed):
            return None
        others = (pattern for each in (rule, *earlier) for pattern, _ in _patterns(each.condition))
        patterns = list(listed | dict.fromkeys(others))
        # A rule such as `not matches(…)` also allows commands that none of its patterns describe.
        closed = _holds(rule.condition, dict.fromkeys(patterns, False)) != _BY_PATTERN
        closed = closed or bool(rule.questions)
        automaton = _Automaton(patterns)
        atoms = {atom for atom, _, _ in automaton.nodes if atom and atom.token not in _ASSERTIONS}
        letters = dict.fromkeys(_ALPHABET + "".join(patterns))
        takes = {atom: frozenset(filter(atom.takes, letters)) for atom in atoms}
        wild = {atom for atom in atoms if len({each.lower() for each in takes[atom]}) > 1}
        if closed and not (wild and any(takes[atom] & set(_SEPARATORS) for atom in atoms)):
            return None
        alphabet: dict[object, str] = {}  # One of each set of characters that nothing tells apart.
        for letter in letters:
            role = letter if letter in _SHELL_SYNTAX else _kind(letter)
            alphabet.setdefault((role, *(letter in taken for taken in takes.values())), letter)

        queue = deque([(automaton.starts, "", "", "")])
        seen = set()
        while queue and self.steps_left > 0:
            nodes, before, mode, command = queue.popleft()
            if mode == "rider":
                ends = automaton.reach(nodes, before, "")
                matched = {pattern: number in ends for number, pattern in enumerate(patterns)}
                if _holds(rule.condition, matched) == _BY_PATTERN and all(
                    _holds(each.condition, matched, wanted=False) for each in earlier
                ):
                    return command
            reached = {kind: automaton.reach(nodes, before, kind) for kind in "x\n "}
            for letter in alphabet.values():
                kind = _kind(letter)
                self.steps_left -= 1 + len(reached[kind])
                moves = [
                    (atom, targets[0], owner)
                    for atom, targets, owner in map(automaton.nodes.__getitem__, reached[kind])
                    if atom in takes and letter in takes[atom]
                ]
                readers = [atom for atom, _, owner in moves if owner < len(listed)]
                if closed and not readers:
                    continue
                free = not closed or not wild.isdisjoint(readers)
                state = frozenset(move[1] for move in moves), kind, _shell(mode, letter, free=free)
                if state not in seen:
                    seen.add(state)
                    queue.append((*state, command + letter))
        if queue:
            raise OverflowError
        return None


def rider_warnings(policy: "Policy") -> Iterator[str]:
    search = _Search()
    stopping: list[Rule] = []
    for rule in policy.rules:
        if policy.actions[rule.then] != "allow":
            stopping += [rule] if not rule.questions and any(_patterns(rule.condition)) else []
            continue
        try:
            # Earlier rules make the search dearer, so they join only if they stop its first find.
            command = search.rider(rule, ())
            if command and any(_surely_holds(each, command) for each in stopping):
                command = search.rider(rule, stopping)
        except (OverflowError, RecursionError):
            yield (
                f"The allow rule {quoted(rule.name)} is too intricate to check for a second "
                "command that rides along. Simplify its patterns."
            )
            continue
        if command:
            yield (
                f"The allow rule {quoted(rule.name)} lets a second command or a redirection ride "
                f"along, as in {quoted(command)}. In its pattern, list the characters that may "
                r"follow, as in 'ls( [\w./-]+)*': '.', '\s', '\S' and '[^…]' take too much."
            )


def _surely_holds(rule: "Rule", command: str) -> bool:
    matched = {pattern: matches(command, pattern) for pattern, _ in _patterns(rule.condition)}
    return _holds(rule.condition, matched, wanted=False) == _NO
