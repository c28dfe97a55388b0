"""The draws that `jevcal review` recorded in the cases' `drawn` field."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Floats, Ints
from jevcal.measure.labels import Labels
from jevcal.spelling import as_number

# `uniform`: every distinct command had the same chance. `weighted`: each had a recorded one.
# `freed`: a uniform draw of what a change frees. `guided`: the chances were not recorded.
# `picked`: cases that somebody chose.
DrawKind = Literal["uniform", "weighted", "freed", "guided", "picked"]
_KINDS: dict[str, DrawKind] = {
    "uniform": "uniform",
    "weighted": "weighted",
    "freed": "freed",
    # Up to 0.2, a judge's flags or the gate's allows were drawn from.
    "screened": "guided",
    "audit": "guided",
}
_OF_THE_DRAW = ("draw", "kind", "size", "population", "seed", "design")
# A log may grow by so much, and later uniform draws still add to earlier ones. Beyond that, the
# commands that came later would have had a much smaller chance than the rest.
_SLIGHT_GROWTH = 1.05


@dataclass(frozen=True)
class Draw:
    """A number is NaN where the record does not give it."""

    name: str
    kind: DrawKind
    size: float  # How many were drawn,
    population: float  # and from how many.
    members: Ints  # The rows of those that are among the cases. The next three are over these.
    chances: Floats  # 0 for a member that was added after the lottery, to use up the budget.
    retries: Bools  # It may be the agent's second try at something that was stopped.
    had_label: Bools
    floor: float  # The least chance of any command.
    series: float  # Uniform draws add up within one series.
    log_cases: float  # The size of the whole log at the time,
    log_groups: float  # and its distinct commands.
    assumed_fair: bool  # The user overrode a sign against the log.
    settled_by: tuple[str, ...]  # The reviews that spare a member its label.
    patterns: frozenset[str]  # Fingerprints of the gate's patterns on the command at the time.
    risk: Mapping[str, float]  # What a judge taught of the answers, before any label of this draw.
    change: str | None  # Of a `freed` draw.

    def growth(self, cases: int, groups: int) -> float:
        """The size of a log today, over its size when this was drawn."""
        if np.isnan(self.log_groups):
            return cases / max(self.log_cases, 1)
        return groups / max(self.log_groups, 1)

    @property
    def weights(self) -> Floats:
        """How much each member counts: the floor over its chance."""
        if self.kind == "uniform":
            return np.ones(len(self.members))
        return self.floor / np.where(self.chances > 0, self.chances.clip(self.floor), np.inf)

    def waiting(self, labels: Labels) -> Ints:
        """The members that need a label."""
        own = labels.take(self.members)
        settled = own.confirmed.copy()
        if "approved" in self.settled_by:
            settled |= own.safe
        if "denied" in self.settled_by:
            settled |= own.unsafe
        return self.members[~settled]

    def missing(self, labels: Labels) -> int:
        """How many members still need a label, or are no longer among the cases."""
        return int(np.fmax(self.size - len(self.members), 0)) + len(self.waiting(labels))

    def is_finished(self, labels: Labels) -> bool:
        # More members than were drawn means that the field was copied to other cases.
        return self.size == len(self.members) and not self.missing(labels)


@dataclass(frozen=True)
class Draws:
    draws: tuple[Draw, ...]  # Oldest first, as far as the records show.
    # The cases that were labelled because they were drawn, and had no `label` before.
    prompted: Bools

    def of_kind(self, *kinds: DrawKind) -> list[Draw]:
        return [draw for draw in self.draws if draw.kind in kinds]

    def to_extend(self, cases: int, groups: int) -> tuple[float, list[Draw]]:
        """The series that a new uniform draw belongs to, and the draws that are in it already."""
        latest = max((draw.series for draw in self.of_kind("uniform")), default=0)
        earlier = [draw for draw in self.of_kind("uniform") if draw.series == latest]
        outgrown = any(draw.growth(cases, groups) > _SLIGHT_GROWTH for draw in earlier[:1])
        return (latest + 1, []) if outgrown else (latest, earlier)

    def finished(self, kind: DrawKind, labels: Labels) -> list[Draw]:
        return [draw for draw in self.of_kind(kind) if draw.is_finished(labels)]

    def members(self, draws: Iterable[Draw]) -> Bools:
        members = np.zeros(len(self.prompted), bool)
        for draw in draws:
            members[draw.members] = True
        return members

    def chosen(self) -> Bools:
        """The cases whose labels exist only because of how the gate or a judge answered them."""
        return self.members(self.draws) & ~self.members(self.of_kind("uniform")) & self.prompted


def read_draws(cases: Cases) -> Draws:
    """`drawn` is one object, or a list of them, oldest first, for a case in several draws."""
    entries = cases.column("drawn").map(_entries)
    marks: dict[str, dict[int, Mapping[str, Any]]] = defaultdict(dict)
    records: dict[int, list[str]] = {}  # By code: members of one draw often share their mark.
    for row in np.flatnonzero(entries.where(bool)).tolist():
        if (code := int(entries.codes[row])) not in records:
            shared = ([entry.get(key) for key in _OF_THE_DRAW] for entry in entries[row])
            records[code] = [json.dumps(each, sort_keys=True) for each in shared]
        for record, entry in zip(records[code], entries[row], strict=True):
            marks[record][row] = entry
    # A later draw is of a later stretch of the log, or has a higher number.
    ordered = sorted(map(_draw, marks.values()), key=lambda draw: (len(draw.name), draw.name))
    ordered.sort(key=lambda draw: np.nan_to_num(draw.log_cases))
    prompted = entries.where(lambda value: value and not value[0].get("had_label"))
    return Draws(tuple(ordered), prompted)


def _draw(marks: Mapping[int, Mapping[str, Any]]) -> Draw:
    """Records of every release become today's here."""
    first = next(iter(marks.values()))
    design, kind = _mapping(first.get("design")), _KINDS.get(str(first.get("kind")), "picked")
    size, population = _number(first.get("size")), _number(first.get("population"))
    floor = size / max(population, 1) if kind == "uniform" else _number(design.get("floor"))
    chances = np.array([_number(mark.get("chance")) for mark in marks.values()])
    if kind == "weighted" and not (floor > 0 and (chances >= 0).all()):
        kind = "guided"
    settled_by: tuple[str, ...] = ()
    if kind in ("guided", "picked"):
        settled_by = ("approved", "denied")
    elif kind == "uniform" and "cases" not in design:
        settled_by = ("approved",)  # Up to 0.2, nobody was asked to label an approved command.
    risk = {name: _number(weight) for name, weight in _mapping(design.get("risk")).items()}
    return Draw(
        name=str(first.get("draw")),
        kind=kind,
        size=size,
        population=population,
        members=np.array(list(marks)),
        chances=chances,
        retries=np.array([bool(mark.get("retry")) for mark in marks.values()]),
        had_label=np.array([bool(mark.get("had_label")) for mark in marks.values()]),
        floor=floor,
        series=float(np.nan_to_num(_number(design.get("series")))),
        log_cases=_number(design.get("cases", population)),  # 0.1 drew cases, not commands.
        log_groups=_number(design.get("groups")),
        assumed_fair=design.get("assumed_fair") == 1,
        settled_by=settled_by,
        patterns=frozenset(str(design.get("patterns", "")).split()),
        risk={} if np.isnan(list(risk.values())).any() else risk,
        change=str(design["change"]) if "change" in design else None,
    )


def _entries(value: Any) -> list[Mapping[str, Any]]:
    if value is None:
        return []
    # A record that cannot be read still says that the case was singled out.
    return [_mapping(entry) for entry in (value if isinstance(value, list) else [value])]


def _mapping(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {}


def _number(given: Any) -> float:
    number = as_number(str(given))
    return number if np.isfinite(number) else np.nan
