"""Hold a gate to its limits, and to what it did before a change. Missing evidence never passes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Ints, count
from jevcal.compare.changes import Pairing, ask_alike, reworded_questions
from jevcal.compare.findings import (
    ERROR_RATE,
    EXIT_CODES,
    LOOSENING,
    NEW_FALSE_ALLOWS,
    UNSEEN,
    Finding,
    Outcome,
    naming,
)
from jevcal.compare.limits import against_limits, stricter
from jevcal.compare.noticing import loosenings_tested, naming_nothing, on_bundled_dangers
from jevcal.compare.study import Study
from jevcal.compare.tuned import Allowance, verify
from jevcal.errors import InputError, StaleAnswersError
from jevcal.measure import cautions
from jevcal.measure.rates import too_many_errors
from jevcal.measure.run import Run, apply_policy
from jevcal.notes import Note
from jevcal.policy.evaluator import decide
from jevcal.policy.evidence import guarantee, spent, spent_tags
from jevcal.policy.limits import DEFAULT_LEVEL, parse_level
from jevcal.policy.model import Policy
from jevcal.policy.schema import LIMIT_NAMES, Limits, SliceLimits
from jevcal.spelling import folded
from jevcal.text import listed, quoted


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
    allowance: Allowance | None = None,
    adds_policy: bool = False,
) -> Check:
    """`limits` has the shape of a [limits] table, and overrides both policies' key by key.

    `adds_policy` says that there is no baseline policy because this change brings the first.
    """
    if not new.has_policy and baseline_policy is not None:
        raise InputError("There is a baseline policy, but no new one. Name it with --policy.")
    own, given = new.policy.limits if new.has_policy else Limits(), Limits().with_given(limits)
    written = stricter(baseline_policy.limits, own) if baseline_policy else own
    in_force = written.with_given(limits)
    old = _baseline(new, baseline_cases, baseline_policy)
    study = Study(new, old, in_force, parse_level(level), baseline_policy is not None, adds_policy)
    if study.policies is None and not adds_policy:
        _refuse_idle_limits(study, given, allowance)
    findings = [*against_limits(study), *_requirements(study), *loosenings_tested(study)]
    if allowance:
        findings = _with_allowance(study, allowance, findings, given)
    return Check(study, (*findings, *on_bundled_dangers(study)), tuple(_notes(study)))


def _with_allowance(
    study: Study, allowance: Allowance, findings: list[Finding], given: Limits
) -> list[Finding]:
    """A verified tuning answers for what it frees, and for nothing else."""
    excusable = {NEW_FALSE_ALLOWS, UNSEEN, LOOSENING} - set(given.written)
    unmet = [f for f in findings if f.outcome != "passed" and f.limit in excusable and not f.tag]
    if not unmet:
        return findings
    verified, answered_for = verify(study, allowance)
    if answered_for is None:
        # The change is then a plain loosening, and fails or lacks evidence as any other does.
        failed = any(each.outcome == "failed" for each in unmet)
        return [*findings, replace(verified, outcome="failed" if failed else "unproven")]
    excused = [f for f in unmet if f.limit == LOOSENING or answered_for[f.rows].all()]
    return [verified, *(each for each in findings if each not in excused)]


def _baseline(new: Run, cases: Cases | None, policy: Policy | None) -> Run | None:
    if cases is None and policy is None:
        return None
    cases = new.cases if cases is None else cases
    if cases is new.cases and policy and not ask_alike(policy, new.policy):
        # Even without fingerprints, one set of answers cannot be to two wordings.
        reworded = [quoted(name) for name in reworded_questions(policy, new.policy)]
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


def _refuse_idle_limits(study: Study, given: Limits, allowance: Allowance | None) -> None:
    if allowance and not study.old:
        raise InputError(
            "--tuned-for needs --baseline-policy, the policy that `tune` started from."
        )
    if {NEW_FALSE_ALLOWS, UNSEEN} & _written(given):
        lack = "--policy" if study.old else "--baseline-policy or --baseline-source"
        raise InputError(f"A limit on new false allows needs a gate to compare with. Give {lack}.")
    if not (
        study.old or _written(study.limits) - {NEW_FALSE_ALLOWS, UNSEEN} or study.must_pass.any()
    ):
        raise InputError(
            "There is nothing to check. Give a baseline (--baseline-policy, --baseline-source), "
            "or a limit such as --max-false-allow 5%, or put limits under [limits] in the policy."
        )


def _written(limits: Limits) -> set[str]:
    return {name for scope in (limits, *limits.tags.values()) for name in scope.written}


# What every check demands, whatever its limits: evidence to go on, and its must-pass cases.


def _requirements(study: Study) -> Iterator[Finding]:
    new, old, pairing = study.new, study.old, study.pairing
    if not new.labelled.any() and not study.no_looser:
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
    note = naming("must_pass_found", new, rows, total=count(marked), wrong=bool(wrong.any()))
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
        yield Finding("vanished_cases", "unproven", naming("cases_vanished", old, lost))
    # A change may not excuse itself, so the baseline's marks and labels bind, waived or not.
    kept[old_rows] = study.must_pass[rows] & ~_relabelled(study)[rows]
    if len(lost := np.flatnonzero(old.cases.column("must_pass").where(bool) & ~kept)):
        yield Finding("must_pass_kept", "unproven", naming("must_pass_dropped", old, lost))
    if len(freed := _dropped_and_freed(study, old, pairing.vanished[~waived[pairing.vanished]])):
        yield Finding("vanished_cases", "unproven", naming("freed_cases_vanished", old, freed))
    errors, calls, limit = count(old.errors), count(old.called), study.limits.max_error_rate
    if too_many_errors(errors, calls, limit):
        note = Note("baseline_errors", errors=errors, calls=calls, limit=limit)
        yield Finding(ERROR_RATE, "unproven", note)


def _dropped_and_freed(study: Study, old: Run, dropped: Ints) -> Ints:
    """Deleting the unlabelled commands that a change frees is no way to test them."""
    if not len(dropped) or not (study.policies and ask_alike(*study.policies)):
        return dropped[:0]
    policy = study.new.policy
    freed = decide(policy, old.cases.inputs(policy)).allowed & ~old.allowed & ~old.labelled
    return dropped[freed[dropped]]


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
    if (
        not fell
        and not len(pairing.vanished)
        and too_many_errors(lost, scored, study.limits.max_error_rate)
    ):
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
    if study.policies and (relaxed := list(_relaxed(*study.policies))):
        yield Note("limits_relaxed", limits=relaxed)
    if (changes := study.changes) and not study.same_cases:
        for code, mask in {
            "cases_relabelled": _relabelled(study) & new.labelled,
            "commands_edited": changes.pairing.edited,
            "cases_unpaired": ~changes.pairing.paired,
        }.items():
            if mask.any():
                yield naming(code, new, np.flatnonzero(mask))
    if ids := list(study.limits.waive):
        found = np.any([run.cases.rows_of(ids) >= 0 for run in (new, old or new)], axis=0)
        strays = [each for each, known in zip(ids, found, strict=True) if not known]
        if unknown := naming_nothing(study, strays):
            yield Note("waivers_name_no_case", ids=unknown)
        if new.has_policy and (right := study.waived & new.correct).any():
            yield naming("waivers_spent", new, np.flatnonzero(right))


def _relaxed(old: Policy, new: Policy) -> Iterator[tuple[str, str | None, float, float | None]]:
    """These do not help this change, but will apply to the next."""
    if guarantee(new) != "overall":  # That alone may start afresh.
        for tag in (None, *spent_tags(old)):
            if spent(new, tag) < spent(old, tag):
                yield "[evidence] spent", tag, spent(old, tag), spent(new, tag)
    by_tag = {folded(tag): limits for tag, limits in new.limits.tags.items()}
    scopes: list[tuple[str | None, SliceLimits, SliceLimits]] = [(None, old.limits, new.limits)]
    for tag, limits in old.limits.tags.items():
        scopes.append((tag, limits, by_tag.get(folded(tag), SliceLimits())))
    for tag, before, after in scopes:
        for name in LIMIT_NAMES:
            was, now = getattr(before, name), getattr(after, name)
            if was is not None and (now is None or now > was):
                yield name, tag, was, now
