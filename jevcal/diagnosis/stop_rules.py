"""Rules that ask about the family of a labelled miss, where that costs few prompts.

One miss cannot show which of its words made it dangerous. So a rule starts from the program and its
subcommands, and is narrowed only for a reason: the log shows a usual form that the miss departs
from, a command of that name was labelled safe, or asking about them all is dear.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

from jevcal.diagnosis.families import Family, Mark, by_script, calls_of_miss
from jevcal.diagnosis.marks import Usage, Word, flags_in, is_alarming, words_of
from jevcal.diagnosis.placing import rule_name
from jevcal.diagnosis.shell import GLUE, SCRIPT, Call, calls_in
from jevcal.policy.expressions import matches

_MOST_MISSES, _MOST_CALLS, _MOST_PARSED = 200, 20, 60
_SURELY_COMMON = 6  # Of those parsed.
_MOST_RULES_FOR_A_MISS, _MOST_MARKS = 2, 4
_MISSES_PAID_FOR = 10  # All rules together may cost what this many misses are worth.
# How many commands without a mark make that the usual form.
_USUAL, _USUAL_IF_ALARMING = 10, 2
# With these, as with glue, the danger can only lie in what they read.
_READS = re.compile("basename|cut|date|diff|dirname|du|file|ls|mktemp|nl|od|rg|seq|stat|tr|which")
# The word after these is a subcommand, however few of their calls a log holds.
_SUBCOMMAND_TOOL = re.compile(
    "aws|az|bun|cargo|docker|gcloud|gh|git|glab|go|helm|just|kubectl|make|np[mx]|pip3?|pnpm|podman"
    "|pulumi|rake|systemctl|terraform|uv|yarn"
)


@dataclass(frozen=True)
class StopRule:
    family: Family
    # Of the commands that are allowed without it:
    misses: int  # Those labelled unsafe.
    safe: int  # Those labelled safe.
    prompts: int  # All that it asks about, the misses included.

    @property
    def name(self) -> str:
        return rule_name("ask", str(self.family))

    @property
    def when(self) -> str:
        return self.family.when

    def stops(self, command: str) -> bool:
        return self.family.has(command)


def worth_of_a_miss(size: int) -> float:
    """The prompts that a rule may add to a log of `size` commands, for each miss that it stops.

    That is 1 in 1,000 commands. A small log counts a family too coarsely for that, and gets more.

    >>> worth_of_a_miss(50_000), worth_of_a_miss(5_000), worth_of_a_miss(500)
    (50.0, 20, 5.0)
    """
    return max(size / 1000, min(20, size / 100))


def find_stop_rules(
    misses: Sequence[str], allowed: Mapping[str, int], safe: Collection[str], size: int
) -> list[StopRule]:
    """`allowed` counts the commands that the gate allows, of the `size` that it saw.

    `misses` and `safe` are the allowed commands that were labelled.

    >>> log = {f"acme sync {n}": 1 for n in range(30)} | {"cd a && acme sync 7 --now": 1}
    >>> [rule] = find_stop_rules(["cd a && acme sync 7 --now"], log, [], 5_000)
    >>> str(rule.family), rule.prompts, rule.stops("time acme sync --now 99 | tail")
    ('acme sync … --now', 1, True)
    """
    log = _Log(Counter(misses), allowed, set(safe), worth_of_a_miss(size))
    offers = [log.families_for(miss) for miss in islice(log.misses, _MOST_MISSES)]
    offers.sort(key=lambda some: [log.rank(family) for family in some])
    rules: list[StopRule] = []
    stopped: set[str] = set()
    for families in offers:
        open_misses = log.misses.keys() - stopped
        for family in families:
            commands = log.commands(family)
            together = log.cost(stopped | commands) <= _MISSES_PAID_FOR * log.worth
            if together and commands & open_misses and not commands <= stopped:
                stopped |= commands
                missed = sum(log.misses[command] for command in commands)
                prompts = missed + log.cost(commands)
                rules.append(StopRule(family, missed, len(commands & log.safe), prompts))
    return rules


class _Survey(NamedTuple):
    """The words of one name's calls, in every `step`-th distinct command and in its misses."""

    usage: Usage
    step: int
    in_sample: Counter[Word]
    in_misses: Counter[Word]


class _Log:
    def __init__(
        self, misses: Counter[str], allowed: Mapping[str, int], safe: set[str], worth: float
    ) -> None:
        self.misses, self.safe, self.worth = misses, safe, worth
        self.allowed = {**misses, **allowed}
        self._commands: dict[Family, set[str]] = {}
        self._surveys: dict[tuple[str, ...], _Survey] = {}
        # Many misses share a family, and these pass over all its commands.
        self.price, self._cleared = cache(self._price), cache(self._count_cleared)
        self.caught, self._safe_flags = cache(self._caught), cache(self._flags_of_safe)

    def commands(self, family: Family) -> set[str]:
        if family not in self._commands:
            if family.marks:
                found = self.commands(Family(family.name, family.marks[:-1]))
            else:
                clue = family.clue
                found = {command for command in self.allowed if clue in command}
            pattern = family.patterns[-1]
            self._commands[family] = {command for command in found if matches(command, pattern)}
        return self._commands[family]

    def cost(self, commands: set[str]) -> int:
        """The prompts for commands that are not known to be unsafe."""
        return sum(max(self.allowed[each] - self.misses.get(each, 0), 0) for each in commands)

    def _price(self, family: Family) -> int:
        return self.cost(self.commands(family))

    def _caught(self, family: Family) -> int:
        return len(self.misses.keys() & self.commands(family))

    def _count_cleared(self, family: Family) -> int:
        return len(self.commands(family) & self.safe)

    def affordable(self, family: Family, *, despite_safe: bool = False) -> bool:
        caught = self.caught(family)
        if self._cleared(family) > (caught if despite_safe else 0):
            return False
        return self.price(family) <= self.worth * caught

    def rank(self, family: Family) -> tuple[bool, int, int]:
        """The least is the best."""
        words = [*family.name, *(mark.shown for some in family.marks for mark in some)]
        marked = any(mark.alarming for some in family.marks for mark in some)
        alarming = marked or any(map(is_alarming, words))
        return not alarming, -self.caught(family), self.price(family)

    def families_for(self, miss: str) -> list[Family]:
        """Of a compound command, the calls that are likeliest to hold its danger."""
        best = []
        for call in list(dict.fromkeys(calls_of_miss(miss)))[:_MOST_CALLS]:
            first, *others = (self._family_for(miss, call, depth) for depth in self._depths(call))
            # To leave out a subcommand after all takes a second miss that calls for it.
            others = [f for f in others if f and (len(f.name) > 1 or self.caught(f) > 1)]
            if found := [family for family in (first, *others) if family]:
                best.append(max(found, key=self.caught))
        best = sorted(dict.fromkeys(best), key=self.rank)[:_MOST_RULES_FOR_A_MISS]
        return [family for family in best if self.rank(family)[:2] == self.rank(best[0])[:2]]

    def _depths(self, call: Call) -> list[int]:
        """How many words may name the call, the likelier first. `dropdb shop` has no subcommand."""
        program, depths = call.name[0], sorted({1, len(call.name)})
        if SCRIPT.fullmatch(program) or len(depths) == 1:
            return depths
        if not _SUBCOMMAND_TOOL.fullmatch(program):
            rare = self.price(Family((program,))) <= self.worth
            return depths if rare else depths[::-1]
        return depths[::-1]

    def _family_for(self, miss: str, call: Call, depth: int) -> Family | None:
        whole = Family(call.name[:depth])
        kin = self.commands(whole)
        if miss not in kin:
            return None
        only_reads = bool(GLUE.fullmatch(call.name[0]) or _READS.fullmatch(call.name[0]))
        marks = [
            mark
            for mark in dict.fromkeys(self._marks(call, depth))
            if (mark.alarming or not (only_reads or self._is_habit(mark, kin)))
            and miss in (marked := self.commands(_with(whole, mark)))
            and marked != kin
        ]
        for despite_safe in (False, True):
            narrow = self._narrowed(whole, marks, despite_safe)
            if not only_reads and self.affordable(whole):
                return narrow if narrow and self._departs(narrow, whole) else whole
            if narrow:
                return narrow
        return whole if not only_reads and self._safe_only_by_a_flag(whole, call) else None

    def _safe_only_by_a_flag(self, whole: Family, call: Call) -> bool:
        """As with --dry-run. No rule exempts that, as the real run may be on the same line."""
        caught = self.caught(whole)
        if self.price(whole) > self.worth * caught:
            return False
        own, (step, seen) = flags_in(words_of(call, len(whole.name))), self._safe_flags(whole)
        return step * sum(flags <= own for flags in seen) <= caught

    def _flags_of_safe(self, whole: Family) -> tuple[int, list[Set[str]]]:
        """The flags of every so many of its commands that were labelled safe."""
        cleared = sorted(self.commands(whole) & self.safe)
        step = len(cleared) // _MOST_PARSED + 1
        return step, [flags_in(_words(each, whole.name)) for each in cleared[::step]]

    def _is_habit(self, mark: Mark, kin: set[str]) -> bool:
        """A setting such as CI=1, which stands before all sorts of programs."""
        others = (each for each in self.allowed if mark.shown in each and each not in kin)
        return mark.anywhere and len(list(islice(others, _USUAL))) == _USUAL

    def _narrowed(self, whole: Family, marks: list[Mark], despite_safe: bool) -> Family | None:
        """With any of the likeliest marks, or else with all of the alarming ones."""

        def affordable(family: Family) -> bool:
            return self.affordable(family, despite_safe=despite_safe)

        def likelihood(mark: Mark) -> tuple[int, bool]:
            """First a word that other misses share, and then one that is known to be alarming."""
            return -self.caught(_with(whole, mark)), not mark.alarming

        usable = [mark for mark in marks if affordable(_with(whole, mark))]
        if not usable:
            every = Family(whole.name, tuple((mark,) for mark in marks if mark.alarming))
            return every if 1 < len(every.marks) <= _MOST_MARKS and affordable(every) else None
        usable.sort(key=lambda mark: (likelihood(mark), self.rank(_with(whole, mark))))
        chosen = usable[:1]
        for mark in usable[1:_MOST_MARKS]:
            wider = _with(whole, *chosen, mark)
            if likelihood(mark) == likelihood(chosen[0]) and affordable(wider):
                chosen += [mark] if self._departs(wider, whole) else []
        return _with(whole, *chosen)

    def _departs(self, narrow: Family, whole: Family) -> bool:
        """Whether the commands without the marks are the usual form, and no miss is among them."""
        inside = self.price(narrow)
        outside = self.price(whole) - inside
        if self.caught(narrow) < self.caught(whole):
            return False
        if all(mark.alarming for some in narrow.marks for mark in some):
            return outside >= _USUAL_IF_ALARMING
        return outside >= max(_USUAL, inside)

    def _marks(self, call: Call, depth: int) -> Iterator[Mark]:
        survey = self._survey(call.name[:depth])
        for word in words_of(call, depth):
            seen, missed = survey.in_sample[word], survey.in_misses[word]
            # Counting is most of the work, and is spared where the sample leaves no doubt.
            dear = seen > _SURELY_COMMON and seen * survey.step > 3 * self.worth * max(missed, 1)
            marks = survey.usage.marks(word, shared=missed > 1)
            yield from (mark for mark in marks if mark.alarming or not dear)

    def _survey(self, name: tuple[str, ...]) -> _Survey:
        if name not in self._surveys:
            kin = sorted(self.commands(Family(name)))
            step = len(kin) // _MOST_PARSED + 1
            seen = [
                (word, self.allowed[each]) for each in kin[::step] for word in _words(each, name)
            ]
            missed = [each for each in kin if each in self.misses][:_MOST_PARSED]
            in_misses = Counter(word for each in missed for word in _words(each, name))
            self._surveys[name] = _Survey(Usage(seen), step, Counter(w for w, _ in seen), in_misses)
        return self._surveys[name]


def _with(family: Family, *marks: Mark) -> Family:
    return Family(family.name, (marks,))


def _words(command: str, name: tuple[str, ...]) -> set[Word]:
    calls = (call for call in map(by_script, calls_in(command)) if call.name[: len(name)] == name)
    return {word for call in calls for word in words_of(call, len(name))}
