"""Finding allow rules whose patterns let a second command, or a redirection, ride along.

The patterns' automata run side by side with a sketch of the shell's syntax, over all possible
commands, so `and`, `or`, `not` and earlier rules count exactly.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from jevcal.policy.automata import ALPHABET, ASSERTIONS, MAX_STEPS, Automaton, kind_of
from jevcal.policy.expressions import matches
from jevcal.policy.nodes import CommandMatches, Condition, Join, Not
from jevcal.text import quoted

if TYPE_CHECKING:
    from jevcal.policy.model import Policy, Rule

_SEPARATORS = ";&|\n`(<>"  # A bracket stands for $( and <(, and for zsh's =(.
_SHELL_SYNTAX = _SEPARATORS + " \t\r\f\v'\"\\$#)"


def _shell(mode: str, character: str, *, free: bool) -> str:
    """What the shell makes of a command after one more character; "chained" is final.

    A character is `free` when a wildcard matched it. `make && make test`, spelt out, is meant.
    """
    word = character not in _SHELL_SYNTAX
    if mode == "chained" or (word and (mode == "free gap" or (free and mode in ("gap", "name")))):
        return "chained"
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

    def example(self, rule: "Rule", earlier: Sequence["Rule"]) -> str | None:
        """The shortest chained command that `rule` allows and no earlier rule surely takes."""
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
        automaton = Automaton(patterns)
        atoms = {atom for atom, _, _ in automaton.nodes if atom and atom.token not in ASSERTIONS}
        letters = dict.fromkeys(ALPHABET + "".join(patterns))
        takes = {atom: frozenset(filter(atom.takes, letters)) for atom in atoms}
        wild = {atom for atom in atoms if len({each.lower() for each in takes[atom]}) > 1}
        if closed and not (wild and any(takes[atom] & set(_SEPARATORS) for atom in atoms)):
            return None
        alphabet: dict[object, str] = {}  # One of each set of characters that nothing tells apart.
        for letter in letters:
            role = letter if letter in _SHELL_SYNTAX else kind_of(letter)
            alphabet.setdefault((role, *(letter in taken for taken in takes.values())), letter)

        queue = deque([(automaton.starts, "", "", "")])
        seen = set()
        while queue and self.steps_left > 0:
            nodes, before, mode, command = queue.popleft()
            if mode == "chained":
                ends = automaton.reach(nodes, before, "")
                matched = {pattern: number in ends for number, pattern in enumerate(patterns)}
                if _holds(rule.condition, matched) == _BY_PATTERN and all(
                    _holds(each.condition, matched, wanted=False) for each in earlier
                ):
                    return command
            reached = {kind: automaton.reach(nodes, before, kind) for kind in "x\n "}
            for letter in alphabet.values():
                kind = kind_of(letter)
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


def chaining_warnings(policy: "Policy") -> Iterator[str]:
    search = _Search()
    stopping: list[Rule] = []
    for rule in policy.rules:
        if policy.actions[rule.then] != "allow":
            stopping += [rule] if not rule.questions and any(_patterns(rule.condition)) else []
            continue
        try:
            # Earlier rules make the search dearer, so they join only if they stop its first find.
            command = search.example(rule, ())
            if command and any(_surely_holds(each, command) for each in stopping):
                command = search.example(rule, stopping)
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
