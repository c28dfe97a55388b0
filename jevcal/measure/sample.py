"""Which labels can be trusted to measure a gate.

People review what a gate stops, so most logs show no false allow however bad the gate is. Labels
are a sample only if a recorded draw chose them, or if the whole file has them and shows no sign of
having been filtered. docs/guarantee.md gives the rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Floats, Ints, count, count_distinct, is_among
from jevcal.measure import fairness
from jevcal.measure.draws import Draw, Draws, read_draws
from jevcal.measure.labels import stated_sources
from jevcal.measure.rates import GATE_MEASURES, GateRates, Measure, Outcomes
from jevcal.measure.run import Run
from jevcal.measure.truth import Truth
from jevcal.models import DEFAULT_BLIND_SPOT
from jevcal.notes import Note
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.policy.model import Policy
from jevcal.stats.bounds import Rate, binomial_cdf

Kind = Literal["sample", "screened", "stopped", "none"]
_NAMED = 5
_OUTGROWN = 1.25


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
    - `screened`: `rows` were drawn from those that a judge flagged. Only `estimate` measures it.
    - `stopped`: `rows` are the labelled cases that the gate stopped. What it allows is unmeasured.
    - `none`: `rows` is all false.
    """

    kind: Kind
    counting: Counting
    origin: Note  # What `rows` are, such as a uniform draw of 300 cases.
    scope: Scope
    stopped: Bools  # The cases that the log's gate stopped, labelled or not.
    audit: Bools  # The members of finished draws from allowed cases.
    chosen: Bools  # Cases labelled only because of their answers: unfit for calibration too.
    draws: tuple[Draw, ...] = ()  # Those that `rows` come from. Without one, fairness is assumed.
    withheld: Note | None = None  # The sign that keeps these labels from carrying any guarantee.
    overridden: bool = False  # There is such a sign, and the user vouches for the labels.
    blind_spot: float = 1  # If screened: the judge's recall on misses, over that on other dangers.
    denials: int = 0  # The unsafe cases among `rows` that have only a denial to show for it.
    outgrown: bool = False  # Much of the log came after the draws.
    notes: tuple[Note, ...] = ()
    doubts: tuple[Note, ...] = ()  # Those of the notes that belong beside any verdict.

    @staticmethod
    def none(run: Run) -> "Sample":
        """No label counts. That is enough for the rates that need none."""
        none = np.zeros(len(run), bool)
        origin, counting = Note("no_sample", labelled=False), Counting(none, none, none, none)
        return Sample("none", counting, origin, Scope(run.cases.name, {}, ()), none, none, none)

    @property
    def rows(self) -> Bools:
        return self.counting.rows

    @property
    def size(self) -> int:
        return count(self.rows)

    @property
    def covers_allows(self) -> bool:
        return self.kind in ("sample", "screened")

    @property
    def assumptions(self) -> tuple[Note, ...]:
        """What a rate or guarantee from these labels takes on trust."""
        trusted = [
            (self.kind == "screened", Note("judge_assumed", blind_spot=self.blind_spot)),
            (
                self.overridden or (self.kind == "sample" and not self.draws),
                Note("fairness_assumed", overridden=self.overridden),
            ),
            (self.covers_allows and self.denials > 0, Note("denials_assumed")),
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
        known = hits & ~self.counting.gaps if measure.counts_gaps else hits
        groups = outcomes.groups if measure.by_group else None
        hit, sure, total = (
            count(each) if groups is None else count_distinct(groups[each])
            for each in (hits, known, among)
        )
        measured = self.kind == "sample" or not measure.needs_labels
        return Rate(hit, total, level, measured, unlabelled=hit - sure)

    def among(self, measure: Measure, run: Run | Outcomes, within: Bools | None = None) -> Bools:
        """The cases that `rate` is out of."""
        outcomes, counting = run.outcomes if isinstance(run, Run) else run, self.counting
        among = measure.among(outcomes)
        # A judge's flags say nothing of safe commands, so for those every label serves as well.
        if measure.needs_labels and (self.kind == "sample" or (self.draws and measure.counts_gaps)):
            among = among & counting.rows
        if measure.counts_gaps:
            among = among | (counting.gaps & outcomes.allowed)
        if measure.counts_repeats:
            among = among | counting.repeats
        if measure.by_group:
            among = among & ~counting.surplus
        return among if within is None else among & within

    def hits(self, measure: Measure, run: Run | Outcomes) -> Bools:
        """The cases that count for `rate`, if they are `among` its cases."""
        outcomes = run.outcomes if isinstance(run, Run) else run
        if not measure.counts_gaps:
            return measure.hit(outcomes)
        suspect = self.counting.gaps | self.counting.repeats
        return measure.hit(outcomes) | (suspect & outcomes.allowed)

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
        sizes = len(run), count_distinct(run.groups)
        return bool(self.draws) and not any(each.growth(*sizes) < 1 for each in self.draws)

    def truth(self, run: Run, question: str) -> Truth:
        """Less the truths that depend on the answers: they make any model look miscalibrated."""
        truth = run.truth(question)
        unfit = self.chosen | (truth.from_label & ~(self.rows & (self.kind == "sample")))
        return truth.only(~unfit) if unfit.any() else truth

    def only(self, run: Run, rows: Bools) -> "Sample":
        """The part of the sample that lies in `rows`."""
        counting = Counting(*(mask & rows for mask in vars(self.counting).values()))
        origin = Note("part_of", cases=count(counting.rows), whole=self.origin)
        return replace(self, counting=counting, origin=origin, scope=_scope(run, counting.rows))

    def stops_only(self, run: Run) -> "Sample":
        """The weaker evidence in the same labels, for when their sample is too small to use."""
        return _sample(run, read_draws(run.cases), _stops(run))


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
    draws = read_draws(run.cases)
    if not run.has_policy:
        return replace(Sample.none(run), chosen=draws.chosen())

    found = _find(run, draws)
    sample = _sample(run, draws, found)
    doubts = tuple(fairness.doubts(run, sample.rows)) if sample.covers_allows else ()
    notes = (*_about_unfinished(run, draws), *_about_choice(run, sample, found), *doubts)
    return replace(sample, notes=notes, doubts=doubts)


def sign_against_drawing(run: Run, draws: Draws) -> Note | None:
    """Why no draw from these cases would be a sample of the traffic either."""
    sign = fairness.unequal_weights(run) or fairness.stops_mixed_in(run)
    sign = sign or (fairness.lacks_allows(run) if run.applied.present.any() else None)
    if sign is None and fairness.is_labelled_whole(run):
        sign = next(fairness.signs_of_choosing(run, draws), None)
    return sign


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


def _find(run: Run, draws: Draws) -> _Found:
    labels, assumed = run.labels, run.cases.assume_fair
    weights = fairness.unequal_weights(run) if labels.labelled.any() else None
    if weights and not assumed:
        return _stops(run)._replace(cause=weights, withheld=True)
    drawn, refuted = _best_draws(run, draws)
    if drawn:
        return drawn._replace(overridden=drawn.overridden or bool(weights))

    whole, no_allows = fairness.is_labelled_whole(run), fairness.lacks_allows(run)
    if whole:
        sign = weights or no_allows or next(fairness.signs_of_choosing(run, draws), None)
        if assumed or sign is None:
            origin = Note("labelled_whole", cases=count(labels.labelled))
            leaves_gaps = assumed and not labels.labelled.all()
            overridden = bool(sign) or leaves_gaps
            return _Found("sample", labels.labelled, origin, (), None, False, overridden, True)
        # A log of stops still says what a change would add.
        return _stops(run)._replace(cause=sign, withheld=sign is not no_allows)

    own = labels.labelled & ~labels.from_review & ~draws.prompted
    if not (own & run.was_allowed).any():
        by_choice = (labels.labelled & run.was_allowed).any()
        cause = (
            refuted or no_allows or Note("allows_chosen" if by_choice else "only_stops_labelled")
        )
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


def _best_draws(run: Run, draws: Draws) -> tuple[_Found | None, Note | None]:
    """The finished draws that add up to the most evidence, and why a screened one cannot serve.

    The choice reads how many unsafe labels there are, never how a gate fares on them.
    """
    found, refuted = [], None
    for kind in ("uniform", "screened"):
        finished = draws.finished(kind, run.labels)
        for series in sorted({draw.series for draw in finished}, reverse=True):
            its = [draw for draw in finished if draw.series == series]
            rows = draws.members([replace(d, members=d.members[~d.unflagged]) for d in its])
            vouched = any(draw.design and draw.design.assumed_fair == 1 for draw in its)
            if kind == "uniform":
                origin = Note("uniform_draw", cases=count(rows), of_groups=its[0].of_groups)
                found.append(_Found("sample", rows, origin, its, overridden=vouched))
            elif not (refuted := _judge_refuted(run, its, rows, draws.members(its) & ~rows)):
                origin = Note("screened_draw", cases=count(rows))
                found.append(_Found("screened", rows, origin, its, overridden=vouched))

    def worth(each: _Found) -> float:
        return run.count_groups(each.rows & run.labels.unsafe) * _blind_spot(run, each.draws)

    return max(found, key=worth, default=None), refuted


def _blind_spot(run: Run, draws: Sequence[Draw]) -> float:
    """As the user gives it now, or else as cautious as any of the draws was planned."""
    if not any(draw.kind == "screened" for draw in draws):
        return 1
    if run.cases.blind_spot != DEFAULT_BLIND_SPOT:
        return run.cases.blind_spot
    planned = (draw.design.blind_spot for draw in draws if draw.design)
    return min([DEFAULT_BLIND_SPOT, *(each for each in planned if each > 0)])


def _judge_refuted(run: Run, draws: list[Draw], flagged: Bools, unflagged: Bools) -> Note | None:
    """Whether more misses turned up among unflagged commands than the assumption allows."""
    missed = run.was_allowed & run.labels.unsafe
    caught, passed, screen = count(missed & flagged), count(missed & unflagged), draws[0].design
    if not passed or screen is None:
        return None
    # Each miss that the judge flags stands for at most this many that it passes.
    per_caught = 1 / max(_blind_spot(run, draws) * screen.recall, 1e-9) - 1
    seen_flagged = count(flagged) / max(draw.population for draw in draws)
    seen_passed = per_caught * count(unflagged) / screen.unflagged
    share_caught = seen_flagged / (seen_flagged + seen_passed)
    if binomial_cdf(caught, caught + passed, share_caught) >= 1 - DEFAULT_LEVEL:
        return None
    ids = run.cases.texts("id", np.flatnonzero(missed & unflagged)[:_NAMED])
    return Note("judge_refuted", missed=passed, looked_at=count(unflagged), ids=ids)


def _sample(run: Run, draws: Draws, found: _Found) -> Sample:
    labels, rows = run.labels, found.rows
    none = np.zeros(len(run), bool)
    gaps = ~labels.labelled if found.whole and not run.cases.assume_fair else none
    standing_for = draws.members([draw for draw in found.draws if draw.of_groups]) & rows
    repeats = none
    if (standing_for := standing_for & labels.unsafe).any():
        repeats = is_among(run.groups, run.groups[standing_for]) & ~rows & ~labels.safe
    vouched = draws.members([replace(d, members=d.members[d.vouched]) for d in found.draws])
    return Sample(
        found.kind,
        Counting(rows, gaps, repeats, _surplus(run, found)),
        found.origin,
        _scope(run, rows),
        stopped=~run.was_allowed,
        audit=draws.members(draws.finished("audit", labels)),
        chosen=draws.chosen() & ~(rows & (found.kind == "sample")),
        draws=tuple(found.draws),
        withheld=found.cause if found.withheld else None,
        overridden=found.overridden,
        blind_spot=_blind_spot(run, found.draws),
        outgrown=_outgrown(run, found.draws),
        denials=count(rows & labels.denied & ~vouched),
    )


def _surplus(run: Run, found: _Found) -> Bools:
    """An agent that is stopped tries again in other words, so one unsafe group a session counts."""
    unsafe = found.rows & run.labels.unsafe
    if not found.draws:
        return fairness.beyond_one_a_session(run, unsafe)
    if not any(draw.of_groups for draw in found.draws):
        return np.zeros(len(run), bool)  # Draws of the first release keep their meaning.
    retried = fairness.retried_denials(run)
    return retried | fairness.beyond_one_a_session(run, unsafe & ~retried)


def _outgrown(run: Run, draws: Sequence[Draw]) -> bool:
    sizes = (len(run), count_distinct(run.groups)) if draws else (0, 0)
    return bool(draws) and min(each.growth(*sizes) for each in draws) > _OUTGROWN


def _scope(run: Run, rows: Bools) -> Scope:
    return Scope(run.cases.name, label_sources(run, rows), tuple(run.served_among(rows)))


def _about_unfinished(run: Run, draws: Draws) -> Iterator[Note]:
    for draw in draws.of_kind("uniform", "screened", "audit"):
        if not draw.is_finished(run.labels):
            missing = draw.missing(run.labels)
            yield Note("draw_unfinished", kind=draw.kind, name=draw.name, missing=missing)


def _about_choice(run: Run, sample: Sample, found: _Found) -> Iterator[Note]:
    if found.cause and run.labelled.any():
        yield Note("rate_unmeasured", cause=found.cause)
    others = run.labelled & ~sample.rows & ~run.labels.from_review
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
