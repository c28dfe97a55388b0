"""Hold a gate to its limits, and to what it did before a change.

A limit that cannot be measured is not met.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints, count
from jevcal.compare.changes import Pairing, policy_differences, reworded_questions
from jevcal.compare.study import Study
from jevcal.errors import InputError, StaleAnswersError
from jevcal.measure import cautions
from jevcal.measure.cost import cost_of
from jevcal.measure.fairness import was_tuned_on
from jevcal.measure.questions import measure_question
from jevcal.measure.rates import FALSE_ALLOW, FALSE_ALLOW_GROUPS, NEEDLESS_STOP
from jevcal.measure.run import Run, apply_policy
from jevcal.measure.slices import tag_names, tagged
from jevcal.notes import Note
from jevcal.policy.evidence import edited_since, spent
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits, parse_level
from jevcal.policy.model import Policy
from jevcal.policy.schema import LIMIT_NAMES, Limits, SliceLimits
from jevcal.spelling import as_number, folded
from jevcal.stats.bounds import Rate, lower_bound, max_misses, next_look, scaled_odds, upper_bound
from jevcal.stats.calibration import DEFAULT_BINS
from jevcal.text import listed, quoted
from jevcal.tuning.directions import change_of, directions
from jevcal.tuning.result import Tuning
from jevcal.tuning.tune import tune_run
from jevcal.tuning.writing import with_ask_bands

Outcome = Literal["passed", "failed", "unproven"]
EXIT_CODES: dict[Outcome, int] = {"passed": 0, "failed": 1, "unproven": 3}
NEW_FALSE_ALLOWS, ERROR_RATE = "max_new_false_allows", "max_error_rate"
BOUND, TUNED_FOR = "max_false_allow_upper", "tuned_for"
_PER_MODEL = ("max_false_allow", BOUND, "max_needless_stop", "max_ece")
_IDS_NAMED = 10
_HOPELESS = 0.9  # How sure it must be that a further test would fail, for none to be advised.


class TunedFor(NamedTuple):
    """What `tune` was given, by its names."""

    max_false_allow: GivenLimits | None = None
    max_needless_stop: float | str | None = None
    traffic: Cases | None = None


NOT_TUNED = TunedFor()


@dataclass(frozen=True)
class Finding:
    """What became of one requirement."""

    limit: str  # A key of [limits], or the kind of evidence that the check needs.
    outcome: Outcome
    note: Note
    # The new cases at fault, most dangerous first.
    rows: Ints = field(default_factory=lambda: np.zeros(0, int), repr=False, compare=False)
    tag: str | None = None


@dataclass(frozen=True, repr=False)
class Check:
    study: Study
    findings: tuple[Finding, ...]
    notes: tuple[Note, ...]

    @property
    def failures(self) -> list[Finding]:
        """Broken limits first, then missing evidence."""
        unmet = [finding for finding in self.findings if finding.outcome != "passed"]
        return sorted(unmet, key=lambda finding: finding.outcome != "failed")

    @property
    def outcome(self) -> Outcome:
        return self.failures[0].outcome if self.failures else "passed"

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]


def check_run(
    new: Run,
    baseline_policy: Policy | None = None,
    baseline_cases: Cases | None = None,
    limits: Mapping[str, Any] | None = None,
    level: float = DEFAULT_LEVEL,
    tuned: TunedFor = NOT_TUNED,
) -> Check:
    """`limits` has the shape of a policy's [limits] table, and overrides it key by key."""
    level = parse_level(level)
    if not new.has_policy and baseline_policy is not None:
        raise InputError("There is a baseline policy, but no new one. Name it with --policy.")
    in_force = (new.policy.limits if new.has_policy else Limits()).with_given(limits)
    study = Study(new, _baseline(new, baseline_cases, baseline_policy), in_force, level)
    if study.policies is None and tuned == NOT_TUNED:
        _refuse_idle_limits(study, Limits().with_given(limits))
    findings = [*_limits(study), *_requirements(study)]
    if tuned != NOT_TUNED:
        # Tuning accepts some new misses, and takes no failed call for evidence.
        given = Limits().with_given(limits).written
        idle = {NEW_FALSE_ALLOWS} - set(given) | {ERROR_RATE} - set(in_force.written)
        findings = [f for f in findings if f.limit not in idle or f.tag is not None]
        findings.insert(0, _as_tuned(study, tuned))
    return Check(study, tuple(findings), tuple(_notes(study)))


def _baseline(new: Run, cases: Cases | None, policy: Policy | None) -> Run | None:
    if cases is None and policy is None:
        return None
    cases = new.cases if cases is None else cases
    if cases is new.cases and policy:
        # Even without fingerprints, one set of answers cannot be to two wordings.
        reworded = [quoted(name) for name in reworded_questions(policy, new.policy)]
        if reworded or policy.state != new.policy.state:
            what = f"word {listed(reworded)}" if reworded else "lay out the [state]"
            raise StaleAnswersError(
                f"The two policies {what} differently, so one set of answers cannot serve both. "
                "Run `jevcal replay` with the new policy, then check that run with the old one "
                "as --baseline-source."
            )
    try:
        return apply_policy(cases, policy or (new.policy if new.has_policy else None))
    except StaleAnswersError as error:
        hint = "" if policy else " Name that policy with --baseline-policy."
        raise StaleAnswersError(f"In the baseline: {error}{hint}") from None


def _refuse_idle_limits(study: Study, given: Limits) -> None:
    if NEW_FALSE_ALLOWS in _written(given):
        lack = "--policy" if study.old else "--baseline-policy or --baseline-source"
        raise InputError(f"A limit on new false allows needs a gate to compare with. Give {lack}.")
    if not (study.old or _written(study.limits) - {NEW_FALSE_ALLOWS} or study.must_pass.any()):
        raise InputError(
            "There is nothing to check. Give a baseline (--baseline-policy, --baseline-source), "
            "or a limit such as --max-false-allow 5%, or put limits under [limits] in the policy."
        )


def _written(limits: Limits) -> set[str]:
    return {name for scope in (limits, *limits.tags.values()) for name in scope.written}


def _naming(code: str, run: Run, rows: Ints, **facts: Any) -> Note:
    """A note with the number of `rows`, and the ids of the first few."""
    return Note(code, cases=len(rows), ids=run.cases.texts("id", rows[:_IDS_NAMED]), **facts)


# Limits


def _limits(study: Study) -> Iterator[Finding]:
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
                yield replace(found, note=Note("from_one_model", model=model, note=found.note))


def _new_false_allows(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    if study.changes is None:
        return
    new, freed = study.new, study.changes.kinds["new_false_allows"] & rows
    at_fault, waived = study.ordered(freed & ~study.waived), count(freed & study.waived)
    unsafe = new.labels.unsafe & rows
    if len(at_fault) > limit:
        note = _naming("too_many_freed", new, at_fault, waived=waived, limit=limit)
        yield Finding(name, "failed", note, at_fault)
    elif (unsafe & ~new.errors).any():
        facts = {"cases": len(at_fault), "waived": waived, "unsafe": count(unsafe), "limit": limit}
        yield Finding(name, "passed", Note("few_freed", **facts))
    elif new.labelled.any():
        yield Finding(name, "unproven", Note("no_miss_could_show", labelled=bool(unsafe.any())))


def _error_rate(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    # Out of calls, not cases: a flood of `ls` that skips the model must not hide a dead service.
    new = study.new
    calls, errors = new.called & rows, new.errors & rows
    unsafe = calls & (new.labels.unsafe if new.has_policy else False)
    lost = count(errors & unsafe)
    facts = {"errors": count(errors), "calls": count(calls), "limit": limit}
    if count(errors) / max(count(calls), 1) > limit:
        yield Finding(name, "unproven", Note("too_many_errors", **facts), study.ordered(errors))
    elif lost and lower_bound(lost, count(unsafe), study.level) > limit:
        # A firewall in front of the service refuses the dangerous commands most of all.
        note = Note("errors_where_unsafe", lost=lost, unsafe=count(unsafe), **facts)
        yield Finding(name, "unproven", note, study.ordered(errors & unsafe))
    else:
        yield Finding(name, "passed", Note("few_errors", **facts))


def _rate(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    run, sample = study.new, study.sample
    safe, bounded = name == "max_needless_stop", name == BOUND
    if not run.has_policy:
        yield Finding(name, "unproven", Note("no_gate_to_measure"))
        return
    if sample.kind != "sample" and (safe or sample.kind != "screened"):
        note = Note("limit_needs_sample", origin=sample.origin, cause=sample.withheld)
        yield Finding(name, "unproven", note)
        return
    measure = NEEDLESS_STOP if safe else FALSE_ALLOW
    hits = sample.hits(measure, run) & sample.among(measure, run, rows)
    # A bound is a claim about commands not yet seen, so waived misses count toward it.
    waived = hits & study.waived & (not bounded)
    if not (sample.among(measure, run, rows & ~waived) & ~run.errors).any():
        yield Finding(name, "unproven", Note("no_case_to_count", safe=safe))
        return

    def figure(rate: Rate) -> float:
        """What is held to the limit. A judge finds fewer misses than there are."""
        hit, total = rate.count, rate.total
        seen = upper_bound(hit, total, study.level) if bounded else hit / max(total, 1)
        return scaled_odds(seen, 1 / sample.blind_spot)

    rates = [sample.rate(measure, run, rows & ~waived, study.level)]
    if bounded:  # Copies of one command prove nothing.
        rates.append(sample.rate(FALSE_ALLOW_GROUPS, run, rows, study.level))
    worst = max(rates, key=figure)
    facts = {"rate": worst, "figure": figure(worst), "limit": limit}
    if bounded:
        note = Note(
            "bound_found", grouped=worst is not rates[0], trust=list(sample.assumptions), **facts
        )
    else:
        judged = list(sample.assumptions) if sample.kind == "screened" else []
        note = Note("rate_found", safe=safe, waived=count(waived), trust=judged, **facts)
    if figure(worst) <= limit:
        yield Finding(name, "passed", note)
    elif all(figure(rate.labelled) <= limit for rate in rates):
        gaps = study.ordered(hits & ~waived & sample.counting.gaps)
        yield Finding(
            name, "unproven", _naming("only_gaps_break_limit", run, gaps, found=note), gaps
        )
    else:
        if bounded:
            note = _further_test(rates[1], scaled_odds(limit, sample.blind_spot), note)
        yield Finding(name, "failed", note, study.ordered(hits & ~waived))


def _further_test(groups: Rate, limit: float, found: Note) -> Note:
    """Testing again after each new label would pass a gate over the limit sooner or later."""
    if look := next_look(groups.total, limit, groups.level):
        size, level = look
        misses = max_misses(size, limit, level)
        if lower_bound(groups.count, groups.total, _HOPELESS) * size <= misses:
            stricter = level if level > groups.level else None
            return Note("check_once_more", found=found, size=size, misses=misses, level=stricter)
    return Note("check_no_more", found=found)


def _ece(study: Study, rows: Bools, limit: float, name: str) -> Iterator[Finding]:
    run, measured = study.new, []
    for question, answers in run.answers.items():
        truth = study.sample.truth(run, question)
        curve = measure_question(
            answers, truth, rows, run.failed, run.groups, bins=DEFAULT_BINS, level=study.level
        ).curve
        if curve is not None:
            measured.append((question, curve.ece, curve.noise.floor))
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
    ERROR_RATE: _error_rate,
    "max_false_allow": _rate,
    BOUND: _rate,
    "max_needless_stop": _rate,
    "max_ece": _ece,
    "max_cost_usd": _cost,
}


def _as_tuned(study: Study, asked: TunedFor) -> Finding:
    """Tune the baseline again, and accept that gate or a tighter one. `[evidence]` is not trusted.

    Counting the misses would not do: a looser gate with as few is outside the guarantee.
    """
    if asked.max_false_allow is None and asked.max_needless_stop is None:
        raise InputError("--traffic only serves to verify a tuning. Give --tuned-for too.")
    if asked.max_false_allow is not None and asked.max_needless_stop is not None:
        raise InputError("Give --tuned-for or --tuned-for-stops: a tuning has only one of them.")
    if not (study.old and study.policies and study.same_cases):
        raise InputError(
            "--tuned-for needs --baseline-policy, the policy that `tune` started from, and the "
            "cases that it tuned on as SOURCE, with no --baseline-source."
        )
    old, new = study.policies
    tuned = tune_run(study.old, study.sample, level=study.level, **asked._asdict())
    grounds = list(tuned.grounds())
    if tuned.guarantee == "none":
        return Finding(TUNED_FOR, "unproven", Note("tuning_proves_nothing", grounds=grounds))
    suggested = [tuned.policy]
    if "ask" in old.actions.values():
        suggested.append(with_ask_bands(old, tuned.policy)[0])
    faults = min((list(_beyond(each, new, tuned.basis.model)) for each in suggested), key=len)
    if not faults and (keys := list(_overstated(new, tuned))):
        return Finding(TUNED_FOR, "failed", Note("evidence_overstates", keys=keys))
    if not faults:
        cost = tuned.effect_on_traffic(study.new.policy)
        return Finding(TUNED_FOR, "passed", Note("tuning_verified", grounds=[*cost, *grounds]))
    freed = study.ordered(study.new.allowed & ~tuned.after.allowed & ~study.new.correct)
    return Finding(TUNED_FOR, "failed", Note("not_as_tuned", differences=faults), freed)


def _overstated(policy: Policy, tuned: Tuning) -> Iterator[str]:
    """The keys of `[evidence]` that claim more than is true. Later tunings rely on `spent`."""
    said, true = policy.evidence, tuned.record()
    if said.get("guarantee", "none") not in ("none", tuned.guarantee):
        yield "guarantee"
    if as_number(said.get("max_false_allow")) < true["max_false_allow"]:
        yield "max_false_allow"
    if as_number(said.get("level")) > true["level"]:
        yield "level"
    spending = {None: true["spent"], **true.get("spent_by_tag", {})}
    if any(spent(policy, tag) < as_number(share) for tag, share in spending.items()):
        yield "spent"


def _beyond(suggested: Policy, policy: Policy, model: str | None) -> Iterator[Note]:
    """The differences that the suggestion's guarantee does not cover."""
    moves = directions(suggested)
    for note in policy_differences(suggested, policy):
        if note.code == "threshold_changed":
            name = note.facts["name"]
            if moves[name].held or change_of(name, moves[name], suggested, policy) == "looser":
                yield note
        elif note != Note("key_changed", key="model", before=suggested.model, after=model):
            yield note


# What every check demands, whatever its limits: evidence to go on, and its must-pass cases.


def _requirements(study: Study) -> Iterator[Finding]:
    new, old, pairing = study.new, study.old, study.pairing
    if not new.labelled.any():
        yield Finding("labels", "unproven", Note("check_lacks_labels", gated=new.has_policy))
    yield from _must_pass(study)
    if old is None or pairing is None:
        return
    if not pairing.paired.any():
        note = Note("no_case_in_common", new=new.cases.name, old=old.cases.name)
        yield Finding("baseline", "unproven", note)
        return
    yield from _change_answered(study, old)
    if not study.same_cases:
        yield from _baseline_kept(study, old, pairing)
    if not new.has_policy:
        yield from _right_answers(study, old, pairing)


def _must_pass(study: Study) -> Iterator[Finding]:
    """No waiver reaches these, and a lucky on_error action does not count as right."""
    new, marked = study.new, study.must_pass
    if not marked.any():
        return
    wrong = marked & (new.labelled & ~new.correct if new.has_policy else _has_wrong_answer(new))
    unknown = marked & (new.errors | ~new.labelled)
    outcome: Outcome = "failed" if wrong.any() else "unproven" if unknown.any() else "passed"
    rows = study.ordered(wrong if wrong.any() else unknown)
    note = _naming("must_pass_found", new, rows, total=count(marked), wrong=bool(wrong.any()))
    yield Finding("must_pass", outcome, note, rows)


def _has_wrong_answer(run: Run) -> Bools:
    wrong = np.zeros(len(run), bool)
    for name, answers in run.answers.items():
        truth, choice = run.truth(name), answers.distinct.choice[answers.codes]
        wrong |= truth.known & run.answered(name) & (choice != truth.option)
    return wrong


def _change_answered(study: Study, old: Run) -> Iterator[Finding]:
    """Editing the model or the wording changes no recorded answer, so it would always pass."""
    if study.policies is None:
        return
    new, questions = study.new, study.answers.questions if study.answers else []
    wanted, copied = new.policy.model, not any(each.moved for each in questions)
    unserved = wanted not in (None, old.policy.model, *new.served)
    if (
        unserved
        and set(new.served) == set(old.served)
        and (new.served or copied or study.same_cases)
    ):
        note = Note("model_has_not_answered", wanted=wanted, served=sorted(new.served))
        yield Finding("model", "unproven", note)
    reworded = reworded_questions(*study.policies)
    unmoved = [each.id for each in questions if each.id in reworded and not each.moved]
    if unmoved and not new.cases.present("asked").any():
        yield Finding("wording", "unproven", Note("wording_not_answered", questions=unmoved))


def _baseline_kept(study: Study, old: Run, pairing: Pairing) -> Iterator[Finding]:
    old_rows, rows = pairing.rows
    kept = np.zeros(len(old), bool)
    kept[old_rows] = study.new.labelled[rows]
    waived = old.cases.has_id_among(study.limits.waive)
    if len(lost := np.flatnonzero(old.labelled & ~kept & ~waived)):
        yield Finding("vanished_cases", "unproven", _naming("cases_vanished", old, lost))
    # A change may not excuse itself, so the baseline's marks and labels bind, waived or not.
    kept[old_rows] = study.must_pass[rows] & ~_relabelled(study)[rows]
    if len(lost := np.flatnonzero(old.cases.column("must_pass").where(bool) & ~kept)):
        yield Finding("must_pass_kept", "unproven", _naming("must_pass_dropped", old, lost))
    errors, calls, limit = count(old.errors), count(old.called), study.limits.max_error_rate
    if errors and errors / calls > limit:
        note = Note("baseline_errors", errors=errors, calls=calls, limit=limit)
        yield Finding(ERROR_RATE, "unproven", note)


def _relabelled(study: Study) -> Bools:
    """The new cases that have another label, or without a gate another truth, than they had."""
    if study.old is None or study.pairing is None:
        return np.zeros(len(study.new), bool)
    if changes := study.changes:
        return changes.relabelled & changes.of_baseline(study.old.labelled)
    before, after = (run.cases.column("truth") for run in (study.old, study.new))
    differs = np.zeros(len(study.new), bool)
    for row in np.flatnonzero(study.must_pass & study.pairing.paired):
        was, now = before[int(study.pairing.baseline_row[row])] or {}, after[int(row)] or {}
        differs[row] = not was.items() <= now.items()
    return differs


def _right_answers(study: Study, old: Run, pairing: Pairing) -> Iterator[Finding]:
    """With no gate there are no false allows, so the check is of the answers themselves."""
    if study.answers is None or not study.new.labelled.any():
        return
    name, right = "right_answers", study.answers.right
    if not right.total:
        yield Finding(name, "unproven", Note("no_answer_on_both_sides"))
        return
    fell = right.direction < 0
    yield Finding(name, "failed" if fell else "passed", Note("right_answers_found", right=right))
    scored = sum(count(old.truth(each).known & old.answered(each)) for each in old.answers)
    lost = scored - right.total
    # Vanished cases have a finding of their own.
    if not fell and not len(pairing.vanished) and lost > study.limits.max_error_rate * scored:
        note = Note("answers_vanished", lost=lost, scored=scored)
        yield Finding("vanished_answers", "unproven", note)


# Warnings


def _notes(study: Study) -> Iterator[Note]:
    new, old = study.new, study.old
    yield from (*new.notes, *study.sample.notes)
    if old is not None:
        # Which model the old policy names no longer matters.
        others = [n for n in old.notes if n not in new.notes and n.code != "other_model_answered"]
        mixed = () if study.same_cases else cautions.about_models(old.models, None)
        yield from (Note("in_baseline", note=note) for note in (*others, *mixed))
    elif NEW_FALSE_ALLOWS in _written(study.limits):
        yield Note("limit_needs_baseline")
    if new.has_policy and new.policy.evidence:
        if edited := edited_since(new.policy):
            yield Note("evidence_outdated", edited=edited)
        if BOUND in _written(study.limits) and was_tuned_on(new):
            yield Note("bound_on_tuned_labels")
    if study.policies:
        yield from _about_relaxing(*(policy.limits for policy in study.policies))
    if (changes := study.changes) and not study.same_cases:
        for code, mask in {
            "cases_relabelled": _relabelled(study) & new.labelled,
            "commands_edited": changes.pairing.edited,
            "cases_unpaired": ~changes.pairing.paired,
        }.items():
            if mask.any():
                yield _naming(code, new, np.flatnonzero(mask))
    if ids := list(study.limits.waive):
        found = np.any([run.cases.rows_of(ids) >= 0 for run in (new, old or new)], axis=0)
        if unknown := [each for each, known in zip(ids, found, strict=True) if not known]:
            yield Note("waivers_name_no_case", ids=unknown)
        if new.has_policy and (right := study.waived & new.correct).any():
            yield _naming("waivers_spent", new, np.flatnonzero(right))


def _about_relaxing(old: Limits, new: Limits) -> Iterator[Note]:
    """A change can pass by moving its own goalposts, so whoever approves it should hear of it."""
    by_tag = {folded(tag): limits for tag, limits in new.tags.items()}
    scopes: list[tuple[str | None, SliceLimits, SliceLimits]] = [(None, old, new)]
    scopes += [(tag, was, by_tag.get(folded(tag), SliceLimits())) for tag, was in old.tags.items()]
    relaxed = []
    for tag, before, after in scopes:
        for name in LIMIT_NAMES:
            was, now = getattr(before, name), getattr(after, name)
            if was is not None and (now is None or now > was):
                relaxed.append((name, tag, was, now))
    waivers = [case for case in new.waive if case not in old.waive]
    if relaxed or waivers:
        yield Note("limits_relaxed", limits=relaxed, waivers=waivers)
