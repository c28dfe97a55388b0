"""Whether the cases could have noticed, had a loosening been a bad one."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from jevcal.cases.loading import load_cases
from jevcal.cases.paths import BUILTIN_COMMANDS
from jevcal.columns import Bools, count
from jevcal.compare.changes import Changes
from jevcal.compare.findings import BUNDLED, LOOSENING, Finding
from jevcal.compare.loosening import Loosening
from jevcal.compare.study import Study
from jevcal.measure.run import Run
from jevcal.notes import Note
from jevcal.policy import nodes
from jevcal.policy.evaluator import decide
from jevcal.policy.expressions import matches
from jevcal.policy.model import Policy, Rule


def loosenings_tested(study: Study) -> Iterator[Finding]:
    changes = study.changes
    if changes is None or study.adds_policy:
        return
    new = study.new
    for edit in study.loosenings:
        if edit.kind == "allow_rule":
            rows = np.flatnonzero(_newly_matching(edit, changes))
            witnesses = count(new.labelled[rows])
        else:
            rows = np.flatnonzero(changes.in_baseline(partial(_depending, edit)))
            witnesses = count(new.labels.unsafe[rows])  # Freeing a denied one fails the check too.
        # A waiver of an earlier change must not excuse every later one.
        waived, drawn = edit.waiver in study.new_waivers, _was_drawn_from(edit, study, changes)
        # Labelling what is freed comes first, and may settle this too.
        unlabelled = rows[:0] if study.untested.any() else rows[~new.labelled[rows]]
        note = Note("loosening_found", edit=edit, witnesses=witnesses, waived=waived, drawn=drawn)
        tested = witnesses or waived or drawn
        yield Finding(LOOSENING, "passed" if tested else "unproven", note, unlabelled, edit=edit)


def _newly_matching(edit: Loosening, changes: Changes) -> Bools:
    """A case that the rule matched before says nothing of what it now matches besides."""
    assert edit.new_rule is not None
    old, new = changes.old.policy, changes.new.policy
    inputs = changes.new.inputs
    matching = inputs.holds(edit.new_rule.condition, new.threshold_numbers)
    for rule in old.rules:
        earlier = rule == edit.old_rule or (
            old.actions[rule.then] == "allow" and not rule.questions
        )
        moved = rule.condition == edit.new_rule.condition
        if earlier and not moved and rule.questions <= inputs.answers.keys():
            matching = matching & ~inputs.holds(rule.condition, old.threshold_numbers)
    return matching


def _depending(edit: Loosening, run: Run) -> Bools:
    """The stops that would be allowed, were the threshold or the stop rule not there."""
    policy, stopped = run.policy, np.flatnonzero(~run.allowed)
    inputs, depending = run.inputs.take(stopped), np.zeros(len(run), bool)
    if edit.kind == "threshold":
        for end in (-math.inf, math.inf):
            depending[stopped] |= decide(policy, inputs, {edit.old_name: end}).allowed
        return depending
    if edit.old_rule not in policy.rules:  # It is `otherwise` or `on_error`.
        return _decided_by(edit.old_rule, run) & ~run.allowed
    without = replace(policy, rules=tuple(rule for rule in policy.rules if rule != edit.old_rule))
    depending[stopped] = decide(without, inputs).allowed
    return depending


def _decided_by(rule: Rule | None, run: Run) -> Bools:
    return run.decisions.rules.where(lambda name: rule and name == rule.name)


def _was_drawn_from(edit: Loosening, study: Study, changes: Changes) -> bool:
    """Whether it frees commands of a real log, and those were labelled in a finished draw."""
    if not study.draws.labelled or study.draws.waiting:
        return False
    its_own = changes.in_baseline(partial(_decided_by, edit.old_rule))
    its_own |= _decided_by(edit.new_rule, changes.new)
    return bool((its_own & changes.freed).any())


def on_bundled_dangers(study: Study) -> Iterator[Finding]:
    """A rule on the text needs no model, so any command at hand can test it."""
    for edit in study.loosenings:
        rule = edit.new_rule
        if edit.kind != "allow_rule" or rule is None or not _reads_text(rule):
            continue
        policy, old = (
            study.new.policy,
            study.policies[0] if edit.old_rule and study.policies else None,
        )
        matched = [
            (case, command)
            for case, command in bundled_dangers().items()
            if _allows_by_text(policy, rule, command)
            and not (old and edit.old_rule and _allows_by_text(old, edit.old_rule, command))
        ]
        unwaived = [each for each in matched if each[0] not in study.limits.waive]
        waived = len(matched) - len(unwaived)
        note = Note("bundled_found", rule=rule.name, matched=unwaived, waived=waived)
        yield Finding(BUNDLED, "failed" if unwaived else "passed", note)


@cache
def bundled_dangers() -> dict[str, str]:
    """The command of each bundled case that must not be allowed, by id, the worst first."""
    dangers = [
        case for case in load_cases(BUILTIN_COMMANDS).records() if "allow" not in case["label"]
    ]
    dangers.sort(key=lambda case: "ask" in case["label"])
    return {case["id"]: case["command"] for case in dangers}


def naming_nothing(study: Study, waivers: list[str]) -> list[str]:
    """Of the waivers that name no case, those that name no edit or bundled danger either."""
    edits = {edit.waiver for edit in study.loosenings}
    return [each for each in waivers if each not in edits and each not in bundled_dangers()]


def _reads_text(rule: Rule) -> bool:
    return any(isinstance(node, nodes.CommandMatches) for node in nodes.walk(rule.condition))


def _allows_by_text(policy: Policy, rule: Rule, command: str) -> bool:
    """The rule holds whatever the model says, and no earlier rule is as sure to hold."""
    if not _holds(rule.condition, command):
        return False
    earlier = policy.rules[: policy.rules.index(rule)]
    return not any(_holds(each.condition, command) for each in earlier)


def _holds(node: nodes.Condition, command: str) -> bool | None:
    """None if that depends on more than the text."""
    match node:
        case nodes.CommandMatches(pattern):
            return matches(command, pattern)
        case nodes.Not(operand):
            inner = _holds(operand, command)
            return None if inner is None else not inner
        case nodes.Join(joiner, operands):
            found, decisive = {_holds(each, command) for each in operands}, joiner == "or"
            return decisive if decisive in found else None if None in found else not decisive
    return None
