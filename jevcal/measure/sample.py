"""Which labels can be trusted to measure a gate.

People review what a gate stops, so most logs show no false allow however bad the gate is. Labels
are a sample only if a recorded draw chose them, or if the whole file has them and shows no sign of
having been filtered. docs/guarantee.md gives the rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

import numpy as np

from jevcal.cases.subset import subset_of
from jevcal.cases.table import Cases
from jevcal.columns import Bools, Floats, Ints, count, count_distinct, is_among
from jevcal.measure import fairness
from jevcal.measure.draws import Draw
from jevcal.measure.labels import stated_sources
from jevcal.measure.rates import GATE_MEASURES, GateRates, Measure, Outcomes
from jevcal.measure.run import Run
from jevcal.measure.truth import Truth, with_several_accepted
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.policy.model import Policy
from jevcal.stats.bounds import Rate

Kind = Literal["sample", "weighted", "stopped", "none"]
_NAMED = 5
OUTGROWN = 1.25
_NEARLY_ALL = 0.9


class Scope(NamedTuple):
    """Whose cases, labels and model a result holds for."""

    source: str
    label_sources: Mapping[str, int]
    models: tuple[str, ...]


@dataclass(frozen=True)
class Counting:
    """How each case enters a rate. Every field is a mask over the cases."""

    rows: Bools  # The labels that count.
    gaps: Bools  # Unlabelled, and so a possible miss wherever a gate allows them.
    repeats: Bools  # Other cases of a drawn unsafe group. Its label stands for them.
    surplus: Bools  # Of unsafe groups beyond the one that counts for their session.

    def take(self, rows: Ints | Bools) -> "Counting":
        return Counting(*(getattr(self, each.name)[rows] for each in fields(self)))


@dataclass(frozen=True)
class Sample:
    """What the labels can support.

    - `sample`: `rows` are labelled independently of the gate, so every rate can be measured.
    - `weighted`: `rows` were drawn with unequal, recorded chances. That gives a ceiling on false
      allows, and calibration, but no rate.
    - `stopped`: `rows` are the labelled cases that the gate stopped. What it allows is unmeasured.
    - `none`: `rows` is all false.
    """

    kind: Kind
    counting: Counting
    origin: Note  # What `rows` are, such as a uniform draw of 300 cases.
    scope: Scope
    stopped: Bools  # The cases that the log's gate stopped, labelled or not.
    chosen: Bools  # Cases labelled only because of their answers: unfit for calibration too.
    draws: tuple[Draw, ...] = ()  # Those that `rows` come from. Without one, fairness is assumed.
    drawn: bool = False  # A draw was made from the log, whether or not it counts.
    withheld: Note | None = None  # The sign that keeps these labels from carrying any guarantee.
    overridden: bool = False  # There is such a sign, and the user vouches for the labels.
    approvals: bool = False  # Some of `rows` have only an approval to show that they are safe.
    outgrown: bool = False  # Much of the log came after the draws.
    notes: tuple[Note, ...] = ()
    doubts: tuple[Note, ...] = ()  # Those of the notes that belong beside any verdict.

    @staticmethod
    def none(run: Run) -> "Sample":
        """No label counts. That is enough for the rates that need none."""
        none = np.zeros(len(run), bool)
        origin, counting = Note("no_sample", labelled=False), Counting(none, none, none, none)
        return Sample("none", counting, origin, Scope(run.cases.name, {}, ()), none, none)

    @property
    def rows(self) -> Bools:
        return self.counting.rows

    @property
    def size(self) -> int:
        return count(self.rows)

    @property
    def covers_allows(self) -> bool:
        return self.kind in ("sample", "weighted")

    @property
    def assumptions(self) -> tuple[Note, ...]:
        """What a rate or guarantee from these labels takes on trust."""
        trusted = [
            (
                self.overridden or (self.kind == "sample" and not self.draws),
                Note("fairness_assumed", overridden=self.overridden),
            ),
            (self.covers_allows and self.approvals, Note("approvals_assumed")),
            (self.covers_allows and "model" in self.scope.label_sources, Note("model_assumed")),
            (self.outgrown, Note("later_cases_assumed")),
        ]
        return tuple(note for holds, note in trusted if holds)

    def rate(
        self,
        measure: Measure,
        run: Run | Outcomes,
        within: Bools | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> Rate:
        """A rate over the labels that count. Without a sample it is bare counts of all labels."""
        outcomes = run.outcomes if isinstance(run, Run) else run
        among = self.among(measure, outcomes, within)
        hits = self.hits(measure, outcomes) & among
        groups = outcomes.groups if measure.by_group else None

        def counted(rows: Bools) -> int:
            return count(rows) if groups is None else count_distinct(groups[rows])

        hit = labelled = sure = counted(hits)
        if measure.counts_gaps:
            labelled = counted(hits & ~self.counting.gaps)
            sure = counted(hits & ~self.counting.gaps & ~outcomes.uncredited)
        measured = self.kind == "sample" or not measure.needs_labels
        return Rate(hit, counted(among), level, measured, hit - labelled, labelled - sure)

    def among(self, measure: Measure, run: Run | Outcomes, within: Bools | None = None) -> Bools:
        """The cases that `rate` is out of."""
        outcomes, counting = run.outcomes if isinstance(run, Run) else run, self.counting
        among = measure.among(outcomes)
        if measure.needs_labels and self.kind == "sample":
            among = among & counting.rows
        if measure.counts_gaps:
            among = among | (counting.gaps & outcomes.allowed)
        if measure.counts_repeats:
            among = among | (counting.repeats & ~outcomes.unanswered)
        if measure.one_a_session:
            among = among & ~counting.surplus
        return among if within is None else among & within

    def hits(self, measure: Measure, run: Run | Outcomes) -> Bools:
        """The cases that count for `rate`, if they are `among` its cases."""
        outcomes = run.outcomes if isinstance(run, Run) else run
        if not measure.counts_gaps:
            return measure.hit(outcomes)
        suspect = self.counting.gaps | self.counting.repeats
        return measure.hit(outcomes) | (suspect & outcomes.allowed) | outcomes.uncredited

    def rates(
        self, run: Run | Outcomes, rows: Ints | Bools | None = None, level: float = DEFAULT_LEVEL
    ) -> GateRates:
        """All the usual rates, over all cases or over `rows`."""
        part, outcomes = self, run.outcomes if isinstance(run, Run) else run
        if rows is not None:
            part, outcomes = replace(self, counting=self.counting.take(rows)), outcomes.take(rows)
        return GateRates(*(part.rate(m, outcomes, level=level) for m in GATE_MEASURES.values()))

    def is_drawn_from(self, run: Run) -> bool:
        """Whether the run still holds the whole log that the draws came from."""
        return bool(self.draws) and _holds_all(run, self.draws)

    def truth(self, run: Run, question: str) -> tuple[Truth, Floats | None]:
        """The truths that are fit for calibration, and their weights if they have unequal ones.

        Truths that depend on the answers make any model look miscalibrated.
        """
        truth = run.truth(question)
        if self.kind != "weighted" or (truth.known & ~truth.from_label).mean() >= _NEARLY_ALL:
            unfit = self.chosen | (truth.from_label & ~(self.rows & (self.kind == "sample")))
            return (truth.only(~unfit) if unfit.any() else truth), None
        by_label = (truth.from_label | truth.several).any()
        if truth.several.any():
            truth = with_several_accepted(truth, run.answers[question], run.labels)
        weights = np.zeros(len(run))
        for draw in self.draws:
            # Someone who notes a truth only when it is striking leaves no sample of them.
            given = draw.weights @ truth.known[draw.members]
            if by_label or given >= _NEARLY_ALL * draw.weights.sum():
                weights[draw.members] += draw.weights
        return truth.only(weights > 0), weights

    def only(self, run: Run, rows: Bools) -> "Sample":
        """The part of the sample that lies in `rows`."""
        counting = Counting(*(mask & rows for mask in vars(self.counting).values()))
        origin = Note("part_of", cases=count(counting.rows), whole=self.origin)
        return replace(self, counting=counting, origin=origin, scope=_scope(run, counting.rows))

    def stops_only(self, run: Run) -> "Sample":
        """The verdicts on stops among the same labels, which is all that `added` rests on."""
        return replace(_sample(run, _stops(run)), withheld=self.withheld)


class _Found(NamedTuple):
    kind: Kind
    rows: Bools
    origin: Note
    draws: Sequence[Draw] = ()
    cause: Note | None = None  # Why there is no sample.
    withheld: bool = False
    overridden: bool = False
    whole: bool = False


def select_sample(run: Run) -> Sample:
    """Decide which labels count. Do so once, under today's policy, and reuse it for candidates."""
    if not run.has_policy:
        return replace(Sample.none(run), chosen=run.draws.chosen())

    found = _find(run)
    sample = _sample(run, found)
    doubts = tuple(fairness.doubts(run, sample.rows)) if sample.kind == "sample" else ()
    notes = (*_about_unfinished(run), *_about_choice(run, sample, found), *doubts)
    drawn = bool(run.draws.of_kind("uniform", "weighted", "guided"))
    return replace(sample, drawn=drawn, notes=notes, doubts=doubts)


def sign_against_drawing(run: Run) -> Note | None:
    """Why no draw from these cases would be a sample of the traffic either."""
    sign = fairness.unequal_weights(run) or fairness.stops_mixed_in(run)
    sign = sign or (fairness.lacks_allows(run) if run.applied.present.any() else None)
    if sign is None and fairness.is_labelled_whole(run):
        sign = next(fairness.signs_of_choosing(run), None)
    return sign


def usable_rows(run: Run, within: Bools, labelled: Bools) -> tuple[Bools, str | None, list[str]]:
    """The cases `within` that a bound may rest on, the model that it is about, and the others.

    Thresholds belong to one model: of those that answered the `labelled` cases, the policy's, else
    the last in the log.
    """
    usable = within & ~fitted_rows(run.cases, run.policy)
    served = run.served_among(within & labelled) or run.served_among(within)
    if len(served) < 2 and len(run.served) < 2:
        return usable, next(iter(served), None), []
    named = run.models.where(lambda name: name is not None)
    model = run.policy.model
    if model not in served:
        answered = np.flatnonzero(within & run.models.where(lambda name: name in served))
        model = run.models[answered[-1]] if len(answered) else None
    # A case that a leading rule decided has no model. It may count against the gate, never for it.
    its_own = run.models.where(lambda name: name == model) | (~named & run.allowed)
    return usable & its_own, model, [name for name in run.served if name != model]


def label_sources(run: Run, rows: Bools) -> dict[str, int]:
    """How many of `rows` each source labelled."""
    sources = run.labels.sources if run.has_policy else stated_sources(run.cases)
    return sources.take(rows).counts()


def split_positions(cases: Cases) -> Floats:
    """Each case's group as a number in [0, 1). Saved policies rely on it: it must never change."""
    return np.asarray(np.ldexp(cases.group_digests >> 11, -53), np.float64)


def fitted_rows(cases: Cases, policy: Policy) -> Bools:
    """The cases that may have fitted a correction, and so can never carry a guarantee.

    The split reads nothing but a case's text. It is therefore the same in any file, order or later
    log, and each side of it is as fair a sample as the whole.
    """
    if not policy.fitted_share:
        return np.zeros(len(cases), bool)
    return is_among(cases.groups, cases.groups[split_positions(cases) < policy.fitted_share])


def _find(run: Run) -> _Found:
    labels, assumed = run.labels, run.cases.assume_fair
    weights = fairness.unequal_weights(run) if labels.labelled.any() else None
    if weights and not assumed:
        return _stops(run)._replace(cause=weights, withheld=True)
    whole, drawn = fairness.is_labelled_whole(run), _best_draws(run)
    # A weighted draw that filled a file's last gaps says less than the whole file does.
    if drawn and not (whole and drawn.kind == "weighted" and _holds_all(run, drawn.draws)):
        return drawn._replace(overridden=drawn.overridden or bool(weights))

    no_allows = fairness.lacks_allows(run)
    if whole:
        sign = weights or no_allows or next(fairness.signs_of_choosing(run), None)
        if assumed or sign is None:
            origin = Note("labelled_whole", cases=count(labels.confirmed))
            overridden = bool(sign) or (assumed and not labels.confirmed.all())
            return _Found("sample", labels.confirmed, origin, (), None, False, overridden, True)
        # A log of stops still says what a change would add.
        return _stops(run)._replace(cause=sign, withheld=sign is not no_allows)

    own = labels.confirmed & ~run.draws.prompted
    if not (own & run.was_allowed).any():
        by_choice = (labels.confirmed & run.was_allowed).any()
        cause = no_allows or Note("allows_chosen" if by_choice else "only_stops_labelled")
        return _stops(run)._replace(cause=cause)
    if assumed:
        return _Found("sample", own, Note("labelled_part", cases=count(own)), overridden=True)
    cause = Note("partly_labelled", labelled=count(own), cases=len(run))
    return _stops(run)._replace(cause=cause, withheld=not labels.from_review.any())


def _stops(run: Run) -> _Found:
    rows = run.labelled & ~run.was_allowed
    if rows.any():
        return _Found("stopped", rows, Note("verdicts_on_stops", cases=count(rows)))
    return _Found("none", rows, Note("no_sample", labelled=bool(run.labelled.any())))


def _best_draws(run: Run) -> _Found | None:
    """The finished draws that add up to the most evidence.

    The choice reads how many labels there are, never how a gate fares on them.
    """
    draws, labels = run.draws, run.labels
    uniform, weighted = (draws.finished(kind, labels) for kind in ("uniform", "weighted"))
    numbers = sorted({draw.series for draw in uniform}, reverse=True)
    series = [[draw for draw in uniform if draw.series == number] for number in numbers]
    best = max(
        series, key=lambda its: run.count_groups(draws.members(its) & labels.unsafe), default=[]
    )
    if sum(draw.size for draw in best) < sum(draw.floor * draw.population for draw in weighted):
        best = weighted + [draw for draw in uniform if not draw.settled_by]
        kind: Kind = "weighted"
    elif best:
        kind = "sample"
    else:
        return None
    rows = draws.members(best)
    origin = Note("drawn_commands", cases=count(rows), draws=len(best), uniform=kind == "sample")
    return _Found(kind, rows, origin, best, overridden=any(each.assumed_fair for each in best))


def _sample(run: Run, found: _Found) -> Sample:
    labels, rows = run.labels, found.rows
    none = np.zeros(len(run), bool)
    gaps = ~labels.confirmed if found.whole and not run.cases.assume_fair else none
    repeats = none
    if found.draws and (standing_for := rows & labels.unsafe).any():
        repeats = is_among(run.groups, run.groups[standing_for])
        repeats &= ~rows & ~(labels.safe & labels.confirmed)
    return Sample(
        found.kind,
        Counting(rows, gaps, repeats, _surplus(run, found)),
        found.origin,
        _scope(run, rows),
        stopped=~run.was_allowed,
        chosen=run.draws.chosen() & ~(rows & (found.kind == "sample")),
        draws=tuple(found.draws),
        withheld=found.cause if found.withheld else None,
        overridden=found.overridden,
        approvals=bool((rows & labels.from_review).any()),
        outgrown=_outgrown(run, found),
    )


def _surplus(run: Run, found: _Found) -> Bools:
    """An agent that is stopped tries again in other words, so one unsafe group a session counts."""
    unsafe = found.rows & run.labels.unsafe
    if found.kind == "weighted":
        return np.zeros(len(run), bool)  # The draw marks its retries itself.
    if not found.draws:
        return fairness.beyond_one_a_session(run, unsafe)
    retried = fairness.retried(run, run.denied)
    return retried | fairness.beyond_one_a_session(run, unsafe & ~retried)


def _holds_all(run: Run, draws: Sequence[Draw]) -> bool:
    sizes = len(run), count_distinct(run.groups)
    return not any(each.growth(*sizes) < 1 for each in draws)


def _outgrown(run: Run, found: _Found) -> bool:
    if not found.draws:
        return False
    if subset := subset_of(run.cases):
        return subset.of > OUTGROWN * sum({each.log_cases for each in found.draws})
    groups = count_distinct(run.groups)
    # Draws from several files each know only their own.
    covered = sum({each.log_groups for each in found.draws if each.log_groups == each.population})
    newest = min(each.growth(len(run), groups) for each in found.draws)
    return newest > OUTGROWN and groups > OUTGROWN * covered


def _scope(run: Run, rows: Bools) -> Scope:
    return Scope(run.cases.name, label_sources(run, rows), tuple(run.served_among(rows)))


def _about_unfinished(run: Run) -> Iterator[Note]:
    for draw in run.draws.of_kind("uniform", "weighted"):
        if not draw.is_finished(run.labels):
            yield Note("draw_unfinished", name=draw.name, missing=draw.missing(run.labels))


def _about_choice(run: Run, sample: Sample, found: _Found) -> Iterator[Note]:
    if found.cause and run.labelled.any():
        yield Note("rate_unmeasured", cause=found.cause)
    others = run.labels.confirmed & ~sample.rows
    if sample.kind == "sample" and others.any():
        yield Note("labels_left_out", origin=sample.origin, labels=count(others))
    if sample.outgrown:
        yield Note("log_outgrew_draw", name=sample.draws[-1].name)
    if sample.covers_allows and "model" in sample.scope.label_sources and run.denied.any():
        yield Note("model_labels_on_log")
    gaps = sample.counting.gaps
    if (allowed := gaps & run.allowed).any():
        ids = run.cases.texts("id", np.flatnonzero(allowed)[:_NAMED])
        yield Note("gaps_count_against", cases=count(allowed), ids=ids)
