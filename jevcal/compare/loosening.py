"""The edits that could let more through, read from two policies' rules and never from cases.

Whatever cannot be shown to be as tight as before counts as a loosening. Names take no part in
that, so a rename is none.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from jevcal.policy import nodes
from jevcal.policy.automata import pattern_within
from jevcal.policy.evaluator import COMPARISONS
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf, Policy, Rule
from jevcal.policy.questions import fingerprint
from jevcal.tuning.directions import change_of, directions

_ALWAYS = nodes.Join("and", ())
_OFF = nodes.Constant(None)
_MIRRORED: dict[str, Any] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Loosening(NamedTuple):
    kind: Literal["threshold", "stop_rule", "allow_rule"]
    name: str
    # The rule that was edited, on each side that has it.
    old_rule: Rule | None
    new_rule: Rule | None
    old_name: str = ""  # Of a threshold.

    @property
    def waiver(self) -> str:
        """Its key under [limits.waive]."""
        return f"{'threshold' if self.kind == 'threshold' else 'rule'}:{self.name}"


@dataclass(frozen=True, eq=False)
class _Step:
    """A rule, or `otherwise` as a last rule."""

    place: int
    rule: Rule
    allows: bool
    meaning: nodes.Condition  # With the thresholds' values, and the answers' corrections.
    shape: nodes.Condition  # With a blank for each threshold.


def loosenings(old: Policy, new: Policy) -> list[Loosening]:
    found = list(_Edit(old, new).loosenings())
    if new.actions[new.on_error] == "allow" != old.actions[old.on_error]:
        found.append(Loosening("stop_rule", ON_ERROR, Rule(ON_ERROR, "", "", _ALWAYS), None))
    return list({(each.kind, each.name): each for each in found}.values())


def change_id(old: Policy, new: Policy) -> str:
    """The same for any two pairs of policies that differ only in names and comments."""
    return fingerprint(
        [
            [policy.actions[policy.on_error], *(f"{s.allows} {s.meaning}" for s in _steps(policy))]
            for policy in (old, new)
        ]
    )


class _Edit:
    def __init__(self, old: Policy, new: Policy) -> None:
        self.old, self.new = old, new
        self.before, self.after = _steps(old), _steps(new)
        was, now = ({(s.allows, s.meaning) for s in side} for side in (self.before, self.after))
        self.edited = {
            s for s in self.before + self.after if (s.allows, s.meaning) not in was & now
        }
        # For each new allow rule, an old one that allowed all that it does.
        self.covers = {s: self._cover(s, self.before) for s in self.after if s.allows}
        self.origins = {s: c or self._successor(s, self.before) for s, c in self.covers.items()}

    def loosenings(self) -> Iterator[Loosening]:
        for step, origin in self.origins.items():
            if self.covers[step] or step.rule.name == OTHERWISE:
                continue  # If `otherwise` allows more, an old stop was lost, and is found below.
            if origin and origin.shape == step.shape:
                yield from self._thresholds(origin, step)
            else:
                yield Loosening(
                    "allow_rule", step.rule.name, origin.rule if origin else None, step.rule
                )
        for step in self.before:
            if not step.allows:
                yield from self._of_stop(step)

    def _of_stop(self, step: _Step) -> Iterator[Loosening]:
        cover = self._cover(step, self.after)
        if _implies(step.meaning, _OFF) or (cover and not self._overtaking(step, cover)):
            return
        successor = self._successor(step, self.after)
        overtaking = self._overtaking(step, successor) if successor else []
        if successor and successor.shape == step.shape and not overtaking:
            yield from self._thresholds(step, successor)
            return
        yield Loosening(
            "stop_rule", step.rule.name, step.rule, successor.rule if successor else None
        )
        yield from (Loosening("allow_rule", each.rule.name, None, each.rule) for each in overtaking)

    def _cover(self, step: _Step, others: list[_Step]) -> _Step | None:
        """The first of `others` that does what `step` does, whenever that holds."""
        for other in others:
            if step.allows and other.rule.name == OTHERWISE != step.rule.name:
                continue  # That allows only what no rule stops.
            # Comparing patterns is slow, so it is kept for rules that were both edited.
            patterns = step in self.edited and other in self.edited
            if other.allows == step.allows and _implies(step.meaning, other.meaning, patterns):
                return other
        return None

    def _successor(self, step: _Step, others: list[_Step]) -> _Step | None:
        """What looks like the same rule on the other side."""
        alike = [each for each in others if each.allows == step.allows]
        candidates = [
            *(each for each in alike if each.rule.name == step.rule.name),
            *(each for each in alike if each.meaning == step.meaning),
            *(each for each in alike if each in self.edited and each.shape == step.shape),
        ]
        return next(iter(candidates), None)

    def _overtaking(self, was: _Step, now: _Step) -> list[_Step]:
        """The allow rules that came after a stop rule, and now come before it."""
        return [
            step
            for step, origin in self.origins.items()
            if origin and origin.place > was.place and step.place < now.place
        ]

    def _thresholds(self, was: _Step, now: _Step) -> Iterator[Loosening]:
        old, new = self.old, self.new
        rescaled = any(old.corrections.get(q) != new.corrections.get(q) for q in now.rule.questions)
        if rescaled and not now.rule.thresholds:
            kind: Any = "allow_rule" if now.allows else "stop_rule"
            yield Loosening(kind, now.rule.name, was.rule, now.rule)
        for old_name, name in zip(was.rule.thresholds, now.rule.thresholds, strict=True):
            direction = directions(new)[name]
            restored = replace(new, thresholds={**new.thresholds, name: old.thresholds[old_name]})
            change = change_of(name, direction, restored, new)
            values = restored.thresholds[name].value, new.thresholds[name].value
            unordered = change and None in values and not direction.off_end
            if rescaled or unordered or change == "looser":
                yield Loosening("threshold", name, was.rule, now.rule, old_name)


def _steps(policy: Policy) -> list[_Step]:
    if isinstance(policy.otherwise, ChoiceOf):
        choice = nodes.AnswerChoice(policy.otherwise.question)
        last = [
            Rule(OTHERWISE, "", action, nodes.Lookup("==", choice, nodes.Constant(action)))
            for action in policy.actions
        ]
    else:
        last = [Rule(OTHERWISE, "", policy.otherwise, _ALWAYS)]

    def meant(node: nodes.Node) -> nodes.Node:
        if isinstance(node, nodes.ThresholdName):
            return nodes.Constant(policy.thresholds[node.name].value)
        if isinstance(node, nodes.AnswerNumber) and node.question in policy.corrections:
            return replace(node, question=f"{node.question} {policy.corrections[node.question]}")
        return node

    def step(place: int, rule: Rule) -> _Step:
        blanks = {nodes.ThresholdName(name): at for at, name in enumerate(rule.thresholds)}
        shape = _mapped(rule.condition, lambda node: blanks.get(node, node))
        allows = policy.actions[rule.then] == "allow"
        return _Step(place, rule, allows, _mapped(rule.condition, meant), shape)

    return [step(place, rule) for place, rule in enumerate([*policy.rules, *last])]


def _mapped(node: Any, leaf: Callable[[Any], Any]) -> Any:
    match node:
        case nodes.Compare():
            return replace(node, left=_mapped(node.left, leaf), right=_mapped(node.right, leaf))
        case nodes.Join() | nodes.Extreme():
            joined: Any = node
            return replace(joined, operands=tuple(_mapped(each, leaf) for each in node.operands))
        case nodes.Not(operand):
            return nodes.Not(_mapped(operand, leaf))
    return leaf(node)


def _implies(one: nodes.Node, other: nodes.Node, patterns: bool = False) -> bool:
    """Whether `other` surely holds for every case that `one` holds for."""
    if one == other:
        return True
    match one, other:
        case nodes.Join("or", operands), _:
            return all(_implies(each, other, patterns) for each in operands)
        case _, nodes.Join("and", operands):
            return all(_implies(one, each, patterns) for each in operands)
        case _, nodes.Join("or", operands) if any(_implies(one, o, patterns) for o in operands):
            return True
        case nodes.Join("and", operands), _:
            return any(_implies(each, other, patterns) for each in operands)
        case nodes.Not(inner), nodes.Not(other_inner):
            return _implies(other_inner, inner, patterns)
        case nodes.CommandMatches(narrow), nodes.CommandMatches(wide):
            return patterns and pattern_within(narrow, wide)
        case nodes.Compare(_, left, right), _ if _OFF in (left, right):
            return True
        case nodes.Compare() as narrow_test, nodes.Compare() as wide_test:
            return _within_range(narrow_test, wide_test)
        case (
            nodes.Lookup("==" | "in" as test, word, nodes.Constant(value)),
            nodes.Lookup("in", other_word, nodes.Constant(tuple(values))),
        ):
            own = value if test == "in" else (value,)
            return word == other_word and isinstance(own, tuple) and set(own) <= set(values)
    return False


def _within_range(narrow: nodes.Compare, wide: nodes.Compare) -> bool:
    if not {narrow.operator, wide.operator} <= _MIRRORED.keys():
        return False
    narrow, wide = (
        nodes.Compare(_MIRRORED[each.operator], each.right, each.left)
        if isinstance(each.left, nodes.Constant)
        else each
        for each in (narrow, wide)
    )
    match narrow.right, wide.right:
        case nodes.Constant(edge), nodes.Constant(bar) if bar is not None:
            same_way = narrow.left == wide.left and narrow.operator[0] == wide.operator[0]
            return same_way and bool(COMPARISONS[wide.operator](edge, bar))
    return False
