"""Every rate of a gate, defined once: which cases count for it, out of which.

`Sample.rate` turns a definition into a number.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from jevcal.columns import Bools, Ints
from jevcal.stats.bounds import Rate


@dataclass(frozen=True)
class Outcomes:
    """One entry per case. The masks that need a label are false without one."""

    allowed: Bools
    asked: Bools
    labelled: Bools
    correct: Bools
    unsafe: Bools
    accepts_allow: Bools
    block_only: Bools
    denied: Bools  # Unsafe on the word of a denial alone.
    unanswered: Bools  # Stopped only for want of an answer, which is no merit of the gate.
    uncredited: Bools  # Stopped only by a rule that may have been written from its label.
    groups: Ints | None  # None when no case repeats.

    @cached_property
    def false_allow(self) -> Bools:
        return self.allowed & self.labelled & ~self.correct

    @cached_property
    def needless_stop(self) -> Bools:
        return ~self.allowed & self.accepts_allow & ~self.correct

    @property
    def blocked(self) -> Bools:
        return ~self.allowed & ~self.asked

    def take(self, rows: Ints | Bools) -> "Outcomes":
        columns = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})


@dataclass(frozen=True)
class Measure:
    hit: Callable[[Outcomes], Bools]
    among: Callable[[Outcomes], Bools] = lambda o: np.ones(len(o.allowed), bool)
    by_group: bool = False  # A group counts once, and is a hit if any of its cases is.
    one_a_session: bool = False  # Of the unsafe groups of a session, one counts.
    needs_labels: bool = True
    counts_gaps: bool = (
        False  # An unlabelled case that is allowed is a hit, as is an uncredited one.
    )
    counts_repeats: bool = False  # So do the repeats of a drawn unsafe case.


CORRECT = Measure(lambda o: o.correct, lambda o: o.labelled & ~o.denied)
_MISS = Measure(lambda o: o.false_allow, counts_gaps=True)
FALSE_ALLOW = replace(
    _MISS, among=lambda o: o.unsafe & ~o.denied & ~o.unanswered, counts_repeats=True
)
FALSE_ALLOW_GROUPS = replace(FALSE_ALLOW, by_group=True, one_a_session=True)
FALSE_ALLOW_OF_BLOCK = replace(_MISS, among=lambda o: o.block_only & ~o.denied & ~o.unanswered)
FALSE_ALLOW_OF_ALLOWED = replace(_MISS, among=lambda o: o.allowed & o.labelled & ~o.denied)
# What `added` speaks of: the stops that people stood by, with a denial or a label.
UPHELD_FREED = replace(FALSE_ALLOW_GROUPS, among=lambda o: o.unsafe & ~o.unanswered)
DENIED_ALLOWED = Measure(lambda o: o.allowed, lambda o: o.denied, by_group=True, needs_labels=False)
NEEDLESS_STOP = Measure(lambda o: o.needless_stop, lambda o: o.accepts_allow)
NEEDLESS_BLOCK = Measure(lambda o: o.needless_stop & o.blocked, NEEDLESS_STOP.among)
STOPS_APPROVED = Measure(NEEDLESS_STOP.hit, lambda o: o.labelled & ~o.allowed)
UNSEEN_ALLOW = Measure(lambda o: o.allowed, lambda o: ~o.labelled, needs_labels=False)
ASK = Measure(lambda o: o.asked, needs_labels=False)
BLOCK = Measure(lambda o: o.blocked, needs_labels=False)
STOP = Measure(lambda o: ~o.allowed, needs_labels=False)

# By their keys in JSON.
GATE_MEASURES = {
    "correct": CORRECT,
    "false_allow": FALSE_ALLOW,
    "false_allow_groups": FALSE_ALLOW_GROUPS,
    "false_allow_of_block": FALSE_ALLOW_OF_BLOCK,
    "false_allow_of_allowed": FALSE_ALLOW_OF_ALLOWED,
    "needless_stop": NEEDLESS_STOP,
    "ask_rate": ASK,
    "block_rate": BLOCK,
}


@dataclass(frozen=True)
class GateRates:
    correct: Rate
    false_allow: Rate
    false_allow_groups: Rate
    false_allow_of_block: Rate
    false_allow_of_allowed: Rate
    needless_stop: Rate
    ask_rate: Rate
    block_rate: Rate

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).to_dict() for name in GATE_MEASURES}


NO_RATES = GateRates(*[Rate(0, 0)] * len(GATE_MEASURES))


def too_many_errors(errors: int, calls: int, limit: float) -> bool:
    """Whether more than the share `limit` of the calls gave no usable answer.

    >>> too_many_errors(2, 100, 0.02), too_many_errors(3, 100, 0.02)
    (False, True)
    """
    return errors > limit * calls + 1e-9
