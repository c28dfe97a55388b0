"""A log that says what a gate costs. Nearly all of it is safe, so it needs no label."""

from dataclasses import dataclass, replace

import numpy as np

from jevcal.cases.subset import subset_of
from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints, count, is_among
from jevcal.errors import InputError
from jevcal.measure.fairness import is_labelled_whole, unequal_weights
from jevcal.measure.rates import Measure, too_many_errors
from jevcal.measure.run import Run, apply_policy
from jevcal.measure.sample import Sample
from jevcal.models import model_name
from jevcal.notes import Note
from jevcal.policy.evaluator import Inputs, Overrides
from jevcal.policy.limits import DEFAULT_LEVEL
from jevcal.policy.model import Policy
from jevcal.stats.bounds import Rate
from jevcal.text import listed, printable, quoted

_DAY = 86_400


@dataclass(frozen=True)
class Traffic:
    run: Run
    rows: Bools  # Those of the model that is tuned.
    own: bool  # It is the very log that holds the labels.
    commands_a_day: float | None
    notes: tuple[Note, ...] = ()

    def under(self, policy: Policy, values: Overrides | None = None) -> "Traffic":
        return replace(self, run=self.run.under(policy, values))

    def rate(self, measure: Measure, level: float = DEFAULT_LEVEL) -> Rate:
        """Over every row, repeats and all, since each is a prompt that someone gets."""
        return Sample.none(self.run).rate(measure, self.run, self.rows, level)

    def without(self, source: Run, rows: Ints) -> Inputs:
        """Less every repeat of `rows` of `source`: the search must not see a hidden group here."""
        run, groups = self.run, source.groups[rows]
        if not self.own:
            # A case that was copied out of the log keeps its id, even if it was given a `group`.
            same = run.cases.rows_of(filter(None, source.cases.texts("id", rows)))
            groups = np.concatenate([groups, run.groups[same[same >= 0]]])
        return run.inputs.take(self.rows & ~is_among(run.groups, groups))


def own_traffic(run: Run, sample: Sample, model: str | None) -> Traffic | None:
    """The cases themselves, if they are a log: not labelled whole, nor cut down to some part."""
    if not sample.draws and (sample.kind == "sample" or is_labelled_whole(run)):
        return None
    subset = subset_of(run.cases)
    if (subset and subset.kind == "labelled") or not _has_allows(run) or unequal_weights(run):
        return None
    if too_many_errors(count(run.errors), count(run.called), 0.5):
        return None
    if sample.draws and not sample.is_drawn_from(run):
        return None
    return Traffic(run, _answered_by(run, model), True, _commands_a_day(run.cases))


def other_traffic(cases: Cases, source: Run, model: str | None) -> Traffic:
    name, subset = printable(cases.name), subset_of(cases)
    whole = "Give the gate's whole log as traffic."
    if not len(cases):
        raise InputError(f"{name} holds no case. {whole}")
    if subset and subset.kind == "labelled":
        raise InputError(f"{name} holds only the labelled part of a log. {whole}")
    run = apply_policy(cases, source.policy)
    if unequal_weights(run):
        raise InputError(f"The cases of {name} have unequal weights. {whole}")
    if run.applied.known.all() and not _has_allows(run):
        raise InputError(f"{name} holds almost nothing but stopped commands. {whole}")
    if too_many_errors(count(run.errors), count(run.called), 0.5):
        raise InputError(
            f"Most cases of {name} have no usable answer to the questions of "
            f"{quoted(source.policy.name)}. `jevcal replay` gets them."
        )
    if model and run.served and model not in run.served:
        raise InputError(
            f"The labelled cases were answered by {model_name(model)}, and {name} by "
            f"{listed(map(model_name, run.served))}. Thresholds do not carry over between models: "
            "`jevcal replay` gets both answered by one."
        )
    rows = _answered_by(run, model)
    notes = [
        Note("about_traffic", source=name, note=note)
        for note in run.notes
        if note not in source.notes
    ]
    if bool(model) != bool(run.served):
        notes.append(Note("traffic_model_unknown", source=name))
    if not rows.all():
        notes.append(Note("traffic_of_one_model", source=name, model=model, cases=count(rows)))
    return Traffic(run, rows, False, _commands_a_day(cases), tuple(notes))


def _answered_by(run: Run, model: str | None) -> Bools:
    return run.models.where(lambda name: model is None or name in (None, model))


def _has_allows(run: Run) -> bool:
    return count(run.was_allowed) > 0.1 * len(run)


def _commands_a_day(cases: Cases) -> float | None:
    """On the days that have any, so that a weekend does not thin them out."""
    try:
        times = cases.times()
    except InputError:  # Tuning needs no times, so odd ones only cost this figure.
        return None
    known = times[~np.isnan(times)]
    if not len(known) or len(known) < 0.9 * len(times) or subset_of(cases):
        return None
    dates = len(np.unique(known // _DAY))
    # One working day may straddle midnight in UTC.
    return len(known) / min(dates, float(np.ptp(known) // _DAY + 1))
