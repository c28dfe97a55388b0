"""The commands that a change frees with nobody's word for them, and how many may be dangers."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from jevcal.columns import Bools, Ints, count_distinct, is_among
from jevcal.compare.changes import Changes, pair
from jevcal.compare.loosening import change_id
from jevcal.measure.run import Run

__all__ = ["FreedDraws", "change_id", "commands_to_label", "draws_of", "most_unseen", "untested"]


def untested(changes: Changes) -> Bools:
    """The freed cases on which nobody has given a verdict, nor on a freed repeat of them."""
    rows, mask = np.flatnonzero(changes.freed), np.zeros(len(changes.new), bool)
    judged = changes.new.labelled[rows]
    if not judged.all():
        keys = changes.commands[rows]
        mask[rows] = ~is_among(keys, keys[judged])
    return mask


def commands_to_label(old: Run, new: Run) -> Ints:
    """A row for each distinct untested command, and each freed denial, which a label overrules."""
    changes = Changes(old, new, pair(new.cases, old.cases))
    rows = np.flatnonzero(untested(changes))
    _, first = np.unique(changes.commands[rows], return_index=True)
    return np.union1d(rows[first], np.flatnonzero(changes.freed & new.labels.denied))


def distinct(changes: Changes, rows: Bools) -> int:
    return count_distinct(changes.commands[rows]) if rows.any() else 0


class FreedDraws(NamedTuple):
    """The draws of what one change frees, taken together."""

    population: int = 0
    labelled: int = 0  # The members of finished draws,
    dangers: int = 0  # and those of them that are unsafe.
    waiting: int = 0  # Members that lack a label, or have left the cases.
    of_other_changes: int = 0  # Draws.


def draws_of(changes: Changes) -> FreedDraws:
    new, wanted = changes.new, change_id(changes.old.policy, changes.new.policy)
    freed = [draw for draw in new.draws.draws if draw.kind == "freed"]
    own = [draw for draw in freed if draw.change == wanted and draw.population >= draw.size]
    # An unfinished draw is no sample: whoever labels may have left out the hard ones.
    finished = [draw for draw in own if draw.is_finished(new.labels)]
    members = np.unique([row for draw in finished for row in draw.members]).astype(int)
    return FreedDraws(
        population=int(max((draw.population for draw in own), default=0)),
        labelled=len(members),
        dangers=int(new.labels.unsafe[members].sum()),
        waiting=sum(max(draw.missing(new.labels), 1) for draw in own if draw not in finished),
        of_other_changes=len(freed) - len(own),
    )


def most_unseen(commands: int, draws: FreedDraws, level: float) -> int:
    """At most so many of the untested `commands` are dangers, however often one draws again.

    A total of D dangers is ruled out when, in a random order, danger number k + 1 has still not
    come although its chance of coming so late is at most (1 - level) / ((k + 1)(k + 2)). Those
    chances sum to 1 - level over all k, so it does not matter when the labelling stops.

    >>> most_unseen(900, FreedDraws(), 0.95), most_unseen(900, FreedDraws(1000, 100), 0.95)
    (900, 34)
    """
    population, size, found = draws.population, draws.labelled, draws.dangers
    if not 0 < size <= population or draws.waiting:
        return commands
    left = population - size

    def ruled_out(unseen: int) -> bool:
        dangers = found + unseen
        ways = sum(
            math.comb(dangers, k) * math.comb(population - dangers, size - k)
            for k in range(found + 1)
        )
        chance = ways / math.comb(population, size)
        return chance <= (1 - level) / ((found + 1) * (found + 2))

    unseen = bisect_left(range(left + 1), True, key=ruled_out) - 1
    came_later = max(commands - left, 0)  # No draw could have found a danger among these.
    return min(unseen + came_later, commands)
