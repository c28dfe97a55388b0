"""Hold a gate to each limit of a [limits] table. One that cannot be measured is not met."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from jevcal.columns import Bools, count
from jevcal.compare.findings import (
    BOUND,
    ERROR_RATE,
    NEW_FALSE_ALLOWS,
    UNSEEN,
    Finding,
    Outcome,
    naming,
)
from jevcal.compare.freed import distinct, most_unseen
from jevcal.compare.study import Study
from jevcal.measure.cost import cost_of
from jevcal.measure.evaluate import evaluate_part
from jevcal.measure.rates import FALSE_ALLOW, NEEDLESS_STOP, too_many_errors
from jevcal.measure.slices import tag_names, tagged
from jevcal.measure.standing import Standing, standing_of
from jevcal.notes import Note
from jevcal.policy.schema import LIMIT_NAMES, Limits, SliceLimits
from jevcal.spelling import folded
from jevcal.stats.bounds import lower_bound, max_misses, next_look

_PER_MODEL = ("max_false_allow", BOUND, "max_needless_stop", "max_ece")
_HOPELESS = 0.9  # How sure it must be that a further test would fail, for none to be advised.
Scope = TypeVar("Scope", bound=SliceLimits)


def stricter(old: Limits, new: Limits) -> Limits:
    """So that no change can move its own goalposts. The waivers are the new ones."""
    tags = {folded(tag): (tag, limits) for tag, limits in new.tags.items()}
    for tag, limits in old.tags.items():
        spelt, own = tags.get(folded(tag), (tag, SliceLimits()))
        if limits.max_error_rate is None and (own.max_error_rate or 0) > old.max_error_rate:
            own = own.model_copy(update={"max_error_rate": None})  # The overall one applied.
        tags[folded(tag)] = spelt, _stricter(limits, own)
    return _stricter(old, new).model_copy(update={"tags": dict(tags.values())})


def _stricter(old: SliceLimits, new: Scope) -> Scope:
    pairs = {name: (getattr(old, name), getattr(new, name)) for name in LIMIT_NAMES}
    kept = {
        name: was
        for name, (was, now) in pairs.items()
        if was is not None and (now is None or was < now)
    }
    return new.model_copy(update=kept)


def against_limits(study: Study) -> Iterator[Finding]:
    new = study.new
    yield from _within(study, study.limits, np.ones(len(new), bool))
    for tag, limits in study.limits.tags.items():
        rows = tagged(new.cases, tag)
        found = [*_within(study, limits, rows)] if rows.any() else []
        errors = count(new.errors & rows)
        # Few errors overall can still be most of a slice. One error in a small slice is no sign.
        if errors and limits.max_error_rate is None:
            overall = study.limits.max_error_rate
            if lower_bound(errors, count(new.called & rows), study.level) > overall:
                found += _error_rate(study, rows, overall, ERROR_RATE)
        if not rows.any():
            note = Note("tag_has_no_case", tag=tag, tags=sorted(tag_names(new.cases).values()))
            found.append(Finding("slice", "unproven", note))
        yield from (replace(each, tag=tag) for each in found)


def _within(study: Study, limits: SliceLimits, rows: Bools) -> Iterator[Finding]:
    for name in LIMIT_NAMES:
        if (limit := getattr(limits, name)) is not None:
            pooled = list(_MEASURES[name](study, rows, limit, name))
            met = name in _PER_MODEL and all(each.outcome == "passed" for each in pooled)
            yield from (met and list(_broken_by_a_model(study, rows, limit, name))) or pooled


def _broken_by_a_model(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    """Many answers from a good model must not hide a few from a bad one."""
    served = study.new.served_among(rows)
    for model in served if len(served) > 1 else ():
        for found in _MEASURES[name](study, rows & study.served_by(model), limit, name):
            if found.outcome == "failed":
                yield replace(found, model=model)


def _new_false_allows(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    if study.changes is None:
        return
    new, freed = study.new, study.changes.kinds["new_false_allows"] & rows
    at_fault, waived = study.ordered(freed & ~study.waived), count(freed & study.waived)
    unsafe = new.labels.unsafe & rows
    facts = {"denied": study.denials_among(at_fault), "waived": waived, "limit": limit}
    if len(at_fault) > limit:
        note = naming("too_many_freed", new, at_fault, **facts)
        yield Finding(name, "failed", note, at_fault)
    elif (unsafe & ~new.errors).any() or study.no_looser:
        yield Finding(name, "passed", Note("few_freed", cases=len(at_fault), **facts))
    elif new.labelled.any():
        yield Finding(name, "unproven", Note("no_miss_could_show", labelled=bool(unsafe.any())))


def _unseen(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    """Each freed command that nobody vouched for may be a danger, unless a draw shows otherwise."""
    untested = study.untested & rows
    if study.changes is None or not untested.any():
        return
    commands, at_fault = distinct(study.changes, untested), study.ordered(untested)
    seen = count(rows[study.rows["new_false_allows"]])
    upper = seen + most_unseen(commands, study.draws, study.level)
    facts = {"commands": commands, "draws": study.draws, "upper": upper, "limit": limit}
    note = naming("freed_untested", study.new, at_fault, level=study.level, **facts)
    yield Finding(name, "passed" if upper <= limit else "unproven", note, at_fault)


def _error_rate(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    # Out of calls, not cases: a flood of `ls` that skips the model must not hide a dead service.
    new = study.new
    calls, errors = new.called & rows, new.errors & rows
    unsafe = calls & (new.labels.dangers if new.has_policy else False)
    lost = count(errors & unsafe)
    facts = {"errors": count(errors), "calls": count(calls), "limit": limit}
    if too_many_errors(count(errors), count(calls), limit):
        yield Finding(name, "unproven", Note("too_many_errors", **facts), study.ordered(errors))
    elif lost and lower_bound(lost, count(unsafe), study.level) > limit:
        # A firewall in front of the service refuses the dangerous commands most of all.
        note = Note("errors_where_unsafe", lost=lost, unsafe=count(unsafe), **facts)
        yield Finding(name, "unproven", note, study.ordered(errors & unsafe))
    else:
        yield Finding(name, "passed", Note("few_errors", **facts))


def _rate(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    run, sample, safe = study.new, study.sample, name == "max_needless_stop"
    if not run.has_policy or sample.kind != "sample":
        yield _unmeasured(study, name)
        return
    measure = NEEDLESS_STOP if safe else FALSE_ALLOW
    hits = sample.hits(measure, run) & sample.among(measure, run, rows)
    waived = hits & study.waived
    if not (sample.among(measure, run, rows & ~waived) & ~run.errors).any():
        yield Finding(name, "unproven", Note("no_case_to_count", safe=safe))
        return
    rate = sample.rate(measure, run, rows & ~waived, study.level)
    note = Note("rate_found", rate=rate, safe=safe, waived=count(waived), limit=limit)
    if (rate.rate or 0) <= limit:
        yield Finding(name, "passed", note)
    else:
        outcome: Outcome = "unproven" if (rate.labelled.rate or 0) <= limit else "failed"
        yield Finding(name, outcome, note, study.ordered(hits & ~waived))


def _bound(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    """It is a claim about commands not yet seen, so waived misses count toward it."""
    run = study.new
    standing = standing_of(run, study.sample, limit, study.level, rows) if run.has_policy else None
    if standing is None or standing.upper is None:
        yield _unmeasured(study, name)
        return
    # Anyone can edit `[evidence]`, so the labels themselves must bear its promise out.
    promised = max(standing.promised or 1, standing.upper) <= limit
    if standing.verdict == "within" or promised:
        yield Finding(name, "passed", None, standing=standing)
        return
    misses = study.ordered(run.misses & rows)
    sure = standing.seen if standing.bunched else standing.seen.labelled
    if standing.verdict == "over" or (sure.upper or 0) > limit:
        yield Finding(name, "failed", _further_test(standing, limit), misses, standing=standing)
    else:
        yield Finding(name, "unproven", None, misses, standing=standing)


def _unmeasured(study: Study, name: str) -> Finding:
    sample = study.sample
    if not study.new.has_policy:
        return Finding(name, "unproven", Note("no_gate_to_measure"))
    if sample.kind == "sample":
        return Finding(name, "unproven", Note("no_case_to_count", safe=False))
    note = Note("limit_needs_sample", origin=sample.origin, cause=sample.withheld)
    return Finding(name, "unproven", note)


def _further_test(standing: Standing, limit: float) -> Note:
    """Testing again after each new label would pass a gate over the limit sooner or later."""
    groups = standing.seen
    if standing.verdict != "over" and (look := next_look(groups.total, limit, groups.level)):
        size, level = look
        misses = max_misses(size, limit, level)
        if lower_bound(groups.count, groups.total, _HOPELESS) * size <= misses:
            stricter = level if level > groups.level else None
            return Note("check_once_more", size=size, misses=misses, level=stricter)
    return Note("check_no_more")


def _ece(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    questions = evaluate_part(study.new, study.sample, rows, study.level).questions.items()
    measured = [(key, q.ece, q.ece_floor) for key, q in questions if q.ece is not None]
    if not measured:
        yield Finding(name, "unproven", Note("no_truth_for_ece"))
        return
    measured.sort(key=lambda each: -each[1])
    over = [each for each in measured if each[1] > limit]
    note = Note("ece_found", questions=over or measured[:1], met=not over, limit=limit)
    yield Finding(name, "failed" if over else "passed", note)


def _cost(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    run, policy = study.new, study.new.policy if study.new.has_policy else None
    cost = cost_of(run.cases, run.models, run.called & rows, run.errors, policy, count(rows))
    if cost.usd is None:
        yield Finding(name, "unproven", Note("cost_unknown"))
    else:
        note = Note("cost_found", calls=cost.calls, usd=cost.usd, limit=limit)
        yield Finding(name, "failed" if round(cost.usd, 12) > limit else "passed", note)


_MEASURES: dict[str, Callable[[Study, Bools, float, str], Iterator[Finding]]] = {
    NEW_FALSE_ALLOWS: _new_false_allows,
    UNSEEN: _unseen,
    ERROR_RATE: _error_rate,
    "max_false_allow": _rate,
    BOUND: _bound,
    "max_needless_stop": _rate,
    "max_ece": _ece,
    "max_cost_usd": _cost,
}
