"""What a report is about, as evaluate, tune and check found it, and its shared words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints, count
from jevcal.compare.check import Check
from jevcal.diagnosis.patterns import Pattern, find_mistakes
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.gate import NO_GATE, GateMetrics, worst_rows
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample
from jevcal.measure.standing import Standing
from jevcal.notes import Note
from jevcal.plots.curves import is_log
from jevcal.policy.model import Policy
from jevcal.present import mistakes, promise
from jevcal.present.document import Block, Example, Examples, Facts, Heading, Paragraph
from jevcal.present.notes import say_all
from jevcal.present.steps import Given
from jevcal.report.examples import examples_of, shown_command, what_happened
from jevcal.report.periods import Period, periods_of
from jevcal.secrets import for_output
from jevcal.tuning.result import Tuning
from jevcal.tuning.traffic import Traffic

NOTHING = "\N{EN DASH}"
SHOWN = 10


class Section(NamedTuple):
    id: str
    link: str  # Its short name, in the list of contents.
    title: str
    blocks: Sequence[Block]
    without_script: Sequence[Block] = ()  # The page's script shows something fuller in their place.


class Side(NamedTuple):
    """One of the gates that the report sets side by side."""

    id: str  # "before", "now" or "suggested".
    name: str
    evaluation: Evaluation

    @property
    def searched(self) -> bool:
        """A gate that was chosen on these cases does better on them than a bound would assume."""
        return self.id == "suggested"

    @property
    def run(self) -> Run:
        return self.evaluation.run

    @property
    def policy(self) -> Policy:
        return self.run.policy

    @property
    def metrics(self) -> GateMetrics:
        return self.evaluation.gate or NO_GATE


@dataclass(frozen=True)
class Findings:
    evaluation: Evaluation
    standing: Standing | None  # None without a policy, or when most calls failed.
    tuned: Tuning | None  # Likewise, and None with a baseline.
    check: Check | None  # None without a baseline.
    commands: bool  # Whether the text of cases may be shown.
    given: Given  # How the reader would name these cases to another command.

    @cached_property
    def now(self) -> Side:
        """The policy that was given."""
        return Side("now", "After" if self.check else "Today", self.evaluation)

    @cached_property
    def sides(self) -> list[Side]:
        """Before and after a change, or else today's gate and any other that is suggested."""
        if not self.evaluation.run.has_policy:
            return []
        if self.check is not None:
            study = self.check.study
            old = study.changes.old if study.changes and study.same_cases else None
            alike = old and [*old.policy.actions.items()] == [*self.now.policy.actions.items()]
            return [self._side("before", old), self.now] if old and alike else [self.now]
        if self.tuned and self.tuned.changed and not self.tuned.today_can_stay:
            return [self.now, self._side("suggested", self.tuned.after)]
        return [self.now]

    @property
    def cases(self) -> Cases:
        return self.evaluation.run.cases

    @property
    def recommends(self) -> bool:
        """Whether there is a proven change that the reader may simply take."""
        tuned = self.tuned
        if tuned is None or tuned.forcing or tuned.guarantee == "none":
            return False
        loosens_too_loose = tuned.guarantee == "added" and tuned.today.verdict == "over"
        return self.sides[-1].searched and not loosens_too_loose

    @property
    def measured(self) -> bool:
        """Whether misses are shown as a share. Otherwise they are counted."""
        by_stops = self.tuned is not None and self.tuned.by_stops
        return self.evaluation.sample.kind == "sample" and not by_stops

    @property
    def counted(self) -> tuple[Sample, Bools]:
        """The labels and the cases that such a share is of: the same as in the table of limits."""
        if self.tuned and self.tuned.peeled and self.tuned.basis.kind == "overall":
            return self.tuned.basis.sample, self.tuned.basis.rows
        return self.evaluation.sample, np.ones(len(self.cases), bool)

    @property
    def traffic(self) -> Traffic | None:
        return self.tuned.traffic if self.tuned else None

    @property
    def costs_safe_cases(self) -> bool:
        """Otherwise the cost is counted on all traffic, whatever has a label."""
        return self.measured and self.traffic is None and not is_log(self.evaluation)

    @cached_property
    def mistakes(self) -> list[tuple[Pattern | None, list[Block]]]:
        """As `jevcal mistakes` has them. All but its verdict quotes commands."""
        if not self.sides or not self.evaluation.labelled:
            return []
        found = find_mistakes(self.now.run)
        verdict, *parts = mistakes.parts(found)
        steps = [_in_code(block) for block in mistakes.steps(found, self.given, None)]
        return [verdict, *(parts if self.commands else []), (None, steps)]

    @property
    def patterns(self) -> list[Pattern]:
        return [pattern for pattern, _ in self.mistakes if pattern]

    @cached_property
    def periods(self) -> list[Period]:
        return periods_of(self.evaluation) if self.standing else []

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        notes = [*self.evaluation.notes, *(self.check.notes if self.check else ())]
        notes += self.traffic.notes if self.traffic else ()
        # Tuning repeats some of the notes, but with the commands that they may echo.
        of_tuning = promise.warnings(self.tuned) if self.tuned else ()
        news = [each for each in of_tuning if each not in say_all(notes)]
        return tuple(dict.fromkeys([*self.say(*notes), *map(for_output, news)]))

    def say(self, *notes: Note) -> tuple[str, ...]:
        """The only way from notes to the page, since a note may echo a command."""
        shown = shown_command if self.commands else lambda text: "…"
        return tuple(map(for_output, say_all(note.hiding(shown) for note in notes)))

    def examples(self, rows: Ints) -> list[Example]:
        return examples_of(self.evaluation.run, rows, self.commands)

    def listing(self, title: str, run: Run, cases: Bools, most: int = SHOWN) -> list[Block]:
        """The worst of some cases, each with what the gate did and why."""
        if not (total := count(cases)):
            return []
        rows = worst_rows(run, cases, most)[0]
        shown = zip(examples_of(run, rows, self.commands), what_happened(run, rows), strict=True)
        blocks: list[Block] = [Heading(f"{title} ({total:,})"), Examples(list(shown))]
        if total > len(rows):
            rest = "repeats of these" if len(rows) == run.count_groups(cases) else "more"
            blocks.append(Paragraph(f"And {total - len(rows):,} {rest}.", quiet=True))
        return blocks

    def _side(self, id: str, run: Run) -> Side:
        sample, level = self.evaluation.sample, self.evaluation.level
        result = evaluate_run(run, sample, level=level, candidate=True)
        unproven = self.tuned is not None and self.tuned.guarantee == "none"
        return Side(id, "Best seen, unproven" if unproven else id.capitalize(), result)


def _in_code(steps: Block) -> Block:
    if isinstance(steps, Facts):
        return Facts([(purpose, f"`{command}`") for purpose, command in steps.items])
    return steps
