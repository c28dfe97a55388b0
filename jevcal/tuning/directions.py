"""Which way each threshold tightens the gate, read from the rules and never from data.

The guarantee needs allowed sets that nest for all possible cases. Widening a rule that allows
can only add to them, and widening any other rule can only take from them.
"""

import math
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

from jevcal.notes import Note
from jevcal.policy import nodes
from jevcal.policy.answers import MAX_ROUNDING, ROUNDING_PER_OPTION
from jevcal.policy.loading import load_preset
from jevcal.policy.model import ChoiceOf, Policy
from jevcal.policy.schema import Role

# What raising the left side does to the set of cases for which a comparison holds.
_WIDENS = {">": 1, ">=": 1, "<": -1, "<=": -1, "==": 0, "!=": 0}


@dataclass(frozen=True)
class Direction:
    tightens: int  # 1 if raising the threshold tightens the gate, -1 if lowering it does, else 0.
    off_end: int  # 1 if "off" lies above every number, -1 if below, 0 if it is at neither end.
    roles: frozenset[Role]  # Of the rules that use it.
    held: Note | None  # Why tuning leaves it where it is.
    answers: frozenset[nodes.Node]  # What it is compared with.
    # Rules that would make it pull both ways, but only choose between asking and blocking,
    idle_rules: frozenset[int] = frozenset()
    floor: float = -math.inf  # as long as it is at least this.
    # It only blocks, and the rules let a threshold that asks or allows do its job.
    in_reserve: bool = False

    @property
    def only_blocks(self) -> bool:
        return self.roles == {"block"}

    @property
    def allows(self) -> bool:
        return "allow" in self.roles


@dataclass(frozen=True)
class _Use:
    rule: int
    comparison: nodes.Compare
    widens: int  # What raising the threshold does to the comparison.
    negated: bool


def directions(policy: Policy) -> dict[str, Direction]:
    """
    >>> from jevcal import load_policy
    >>> {name: d.tightens for name, d in directions(load_policy("command-gate")).items()}
    {'untrusted': -1, 'min_confidence': 1, 'requested': 1}
    """
    uses: dict[str, list[_Use]] = {name: [] for name in policy.thresholds}
    for number, rule in enumerate(policy.rules):
        for comparison, negated in nodes.signed_comparisons(rule.condition):
            for side, sign in ((comparison.left, 1), (comparison.right, -1)):
                for name in nodes.thresholds_in(side):
                    widens = sign * _WIDENS[comparison.operator]
                    uses[name].append(_Use(number, comparison, widens, negated))

    found: dict[str, Direction] = {}
    moving: set[str] = set()
    for name in policy.thresholds:
        found[name] = _direction(policy, name, uses[name], moving)
        if not found[name].held:
            moving.add(name)

    gentler = [found[name] for name in moving if not found[name].only_blocks]
    gently_read = {answer for each in gentler for answer in each.answers}
    # Where only a rule can allow, its thresholds can turn away whatever a block would.
    by_rule_only = not policy.may_allow_otherwise and any(each.allows for each in gentler)
    for name, each in found.items():
        if each.only_blocks and (by_rule_only or each.answers & gently_read):
            found[name] = replace(each, in_reserve=True)
    return found


def may_band(policy: Policy) -> bool:
    """Whether a rule that asks may be added unbidden. jev-guard's code takes only thresholds."""
    theirs = [(rule.condition, rule.then) for rule in load_preset("jev-guard").rules]
    ours = [(rule.condition, rule.then) for rule in policy.rules]
    return "ask" in policy.actions.values() and ours != theirs


def may_ask_more(policy: Policy) -> list[str]:
    """The thresholds that can tighten and block no more, if need be by a copy that asks."""
    blocks = [policy.actions[rule.then] == "block" for rule in policy.rules]
    if isinstance(policy.otherwise, ChoiceOf):
        last = policy.questions[policy.otherwise.question].options or policy.actions
    else:
        last = (policy.otherwise,)
    blocks.append(any(policy.actions.get(action) == "block" for action in last))

    def only_asks(name: str, direction: Direction) -> bool:
        if direction.only_blocks:
            return not direction.in_reserve and may_band(policy)
        rules = [(n, rule) for n, rule in enumerate(policy.rules) if name in rule.thresholds]
        # What an allow rule lets go of falls to the rules after it.
        falls = (any(blocks[n:]) for n, rule in rules if policy.actions[rule.then] == "allow")
        return "block" not in direction.roles and not any(falls)

    return [name for name, each in directions(policy).items() if only_asks(name, each)]


def change_of(
    name: str, direction: Direction, before: Policy, after: Policy
) -> Literal["tighter", "looser"] | None:
    old, new = (
        math.copysign(math.inf, direction.off_end) if value is None else value
        for value in (before.thresholds[name].value, after.thresholds[name].value)
    )
    if old == new:
        return None
    return "tighter" if (new - old) * direction.tightens > 0 else "looser"


def _direction(policy: Policy, name: str, uses: list[_Use], moving: set[str]) -> Direction:
    roles = [policy.actions[policy.rules[use.rule].then] for use in uses]
    pulls = [
        (use.rule, use.widens * (-1 if use.negated else 1) * (-1 if role == "allow" else 1))
        for use, role in zip(uses, roles, strict=True)
    ]
    idle = {} if _agreed({pull for _, pull in pulls}) else _idle_rules(policy, name)
    tightens = _agreed({pull for rule, pull in pulls if rule not in idle})
    off_end = -_agreed({use.widens for use in uses})
    threshold = policy.thresholds[name]
    partners = [t for use in uses for t in nodes.thresholds_in(use.comparison) if t in moving]
    held = None
    if threshold.fixed:
        held = "fixed"
    elif not uses:
        held = "unused"
    elif threshold.scale is None:
        held = "no_answer"
    elif not tightens:
        held = "both_ways"
    elif threshold.value is None and not off_end:
        held = "off"
    elif any(_reroutes(policy, use.rule) for use in uses):
        held = "reroutes"
    elif partners:
        held = "shared"
    why = Note("threshold_held", cause=held, partner=next(iter(partners), "")) if held else None
    answers = frozenset(answer for use in uses for answer in nodes.answers_in(use.comparison))
    floor = max(idle.values(), default=-math.inf)
    return Direction(tightens, off_end, frozenset(roles), why, answers, frozenset(idle), floor)


def _idle_rules(policy: Policy, name: str) -> dict[int, float]:
    """The threshold's rules that stop only what no later rule would allow, and from what value."""
    if policy.may_allow_otherwise or policy.actions[policy.on_error] == "allow":
        return {}
    allows = [policy.actions[rule.then] == "allow" for rule in policy.rules]
    value, idle = policy.thresholds[name].value, {}
    for number, rule in enumerate(policy.rules):
        if name in rule.thresholds and not allows[number]:
            later = compress(policy.rules[number:], allows[number:])
            floors = (_apart_from(policy, name, rule.condition, each.condition) for each in later)
            floor = max(floors, default=-math.inf)
            if floor < math.inf and (value is None or value >= floor):
                idle[number] = floor
    return idle


def _apart_from(policy: Policy, name: str, one: nodes.Node, other: nodes.Node) -> float:
    """A value of the threshold from which two conditions never both hold; infinity if unknown."""
    for a, b in ((one, other), (other, one)):
        if isinstance(a, nodes.Join):
            floors = [_apart_from(policy, name, operand, b) for operand in a.operands]
            return min(floors) if a.operator == "and" else max(floors)
    a_claim, b_claim = _claim(one, name), _claim(other, name)
    if a_claim is None or b_claim is None:
        return math.inf
    (a_kind, question, a_options), (b_kind, b_question, b_options) = a_claim, b_claim
    if (a_kind, question) != (b_kind, b_question) or a_options & b_options:
        return math.inf
    if a_kind == "chosen":
        return -math.inf
    # Two probabilities cannot both be over a half, but for the rounding that answers may have.
    options = len(policy.questions[question].options) or math.inf
    half = (1 + min(ROUNDING_PER_OPTION * options, MAX_ROUNDING)) / 2
    return math.floor(100 * half + 1.001) / 100


def _claim(node: nodes.Node, name: str) -> tuple[str, str, set[str]] | None:
    """That one of a question's options is chosen, or that they are as likely as the threshold."""
    match node:
        case nodes.Lookup("==", nodes.AnswerChoice(question), nodes.Constant(str(option))):
            return "chosen", question, {option}
        case nodes.Compare(
            ">" | ">=", nodes.AnswerNumber(question, "p", options), bar
        ) | nodes.Compare("<" | "<=", bar, nodes.AnswerNumber(question, "p", options)) if (
            bar == nodes.ThresholdName(name)
        ):
            return "likely", question, set(options)
    return None


def _agreed(signs: set[int]) -> int:
    return next(iter(signs)) if len(signs) == 1 else 0


def _reroutes(policy: Policy, number: int) -> bool:
    """Whether a case that this rule lets go of could be allowed under another action."""
    action = policy.rules[number].then
    if policy.actions[action] != "allow":
        return False
    later = {rule.then for rule in policy.rules[number + 1 :]} | {policy.on_error}
    if isinstance(policy.otherwise, ChoiceOf):
        later |= set(policy.questions[policy.otherwise.question].options or policy.actions)
    else:
        later.add(policy.otherwise)
    return any(policy.actions.get(other) == "allow" for other in later - {action})
