"""What a report is about, as evaluate, tune and check found it, and its shared words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints, count
from jevcal.compare.check import Check
from jevcal.diagnosis.patterns import Mistakes, Pattern, find_mistakes
from jevcal.measure.evaluate import Evaluation, evaluate_run
from jevcal.measure.gate import NO_GATE, GateMetrics, worst_rows
from jevcal.measure.rates import GateRates
from jevcal.measure.run import Run
from jevcal.notes import Note
from jevcal.plots.curves import is_log
from jevcal.policy.model import Policy
from jevcal.present.document import Block, Cell, Example, Examples, Heading, Paragraph, Tone
from jevcal.present.notes import say_all
from jevcal.present.steps import Given
from jevcal.report.examples import examples_of, shown_command, what_happened
from jevcal.secrets import for_output
from jevcal.stats.bounds import Rate
from jevcal.text import percent
from jevcal.tuning.result import Guarantee, Tuning

NOTHING = "\N{EN DASH}"
SHOWN, _PATTERNS_SHOWN = 10, 4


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

    @property
    def rates(self) -> GateRates:
        return self.evaluation.rates


@dataclass(frozen=True)
class Findings:
    evaluation: Evaluation
    tuned: Tuning | None  # None without a policy, or when most calls failed.
    check: Check | None  # None without a baseline.
    limit: float
    by: Sequence[str]
    frontier: Sequence[Tuning]  # The rows of its table, each with its policy ready to be saved.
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
        if self.tuned is None or self.tuned.forcing or self.tuned.loosens_too_loose:
            return False
        return self.sides[-1].searched and self.guarantee != "none"

    @cached_property
    def mistakes(self) -> Mistakes:
        return find_mistakes(self.now.run)

    @cached_property
    def patterns(self) -> list[Pattern]:
        """The largest of each kind. Their names are parts of commands."""
        if not self.commands or not self.evaluation.labelled:
            return []
        kinds = self.mistakes.false_allows, self.mistakes.needless_stops
        largest = (each for kind in kinds for each in kind.patterns[:_PATTERNS_SHOWN])
        return [
            each for each in largest if len(each.rows) > 1 and (each.key.command or each.key.tag)
        ]

    @property
    def guarantee(self) -> Guarantee:
        return self.tuned.guarantee if self.tuned else "none"

    @property
    def measured(self) -> bool:
        """Whether the labels give rates. On a log they give counts, and traffic gives the cost."""
        return not is_log(self.evaluation)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        about_tuning = self.tuned.cautions() if self.tuned and not self.check else ()
        return self.say(
            *self.evaluation.notes, *about_tuning, *(self.check.notes if self.check else ())
        )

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
        result = evaluate_run(run, sample, by=self.by, level=level, candidate=True)
        return Side(id, id.capitalize(), result)


def rate_cell(
    rate: Rate, *, bound: bool = False, searched: bool = False, tone: Tone | None = None
) -> Cell:
    """A count with its share. None seen is never shown as 0%, but as what the rate could be.

    A gate that was `searched` for on these same cases gets no bound, as none would hold.
    """
    if not rate.total:
        return Cell(NOTHING)
    parts = [percent(rate.rate)] if rate.rate else []
    if (bound or not rate.count) and rate.upper and rate.count < rate.total and not searched:
        parts.append(f"up to {percent(rate.upper)}")
    seen = rate.labelled
    if rate.unlabelled:
        parts.insert(0, f"with {rate.unlabelled:,} unlabelled as misses")
    return Cell(f"{seen.count:,} of {seen.total:,}", ", ".join(parts), tone)
