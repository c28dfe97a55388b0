"""What to do about a check that did not pass, the cheapest way first."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jevcal.compare.check import Check
from jevcal.compare.findings import (
    BUNDLED,
    LOOSENING,
    NEW_FALSE_ALLOWS,
    TUNED_FOR,
    UNSEEN,
    Finding,
)
from jevcal.compare.freed import FreedDraws, most_unseen
from jevcal.compare.tuned import claimed
from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT
from jevcal.present.document import (
    Block,
)
from jevcal.present.steps import Given, command_line, next_steps
from jevcal.text import counted, exact, printable

_REMEDIES = 3
_NEW_SCALE = {"wording", "question", "state", "served"}
_WAIVE = 'To accept a miss, add "ITS-ID" = "the reason" under [limits.waive] in the policy.'
_AFFORDABLE = 200  # Labels. For more commands than this, a draw is offered too.


def steps(
    result: Check, given: Given, old_policy: str | None, old_source: list[str] | None
) -> list[Block]:
    study, found = result.study, []
    if flags := _verifying(result):
        found.append(
            ("Verify the tuning", given.line("check", baseline_policy=old_policy, **flags))
        )
    elif _can_draw(result) and not study.part_of:
        found.append(
            ("Label what it frees", given.line("review", "draw", baseline_policy=old_policy))
        )
    elif _on_other_scale(result) and study.policies and old_source:
        names = [old_policy or given.policy, given.policy] if given.policy else None
        if len(old_source) == len(given.source) == 1:
            both = replace(given, source=[*old_source, *given.source])
            line = both.line("compare", policy=names, max_false_allow=exact(DEFAULT_LIMIT))
            found.append(("Compare at equal safety", line))
    return next_steps(found)


def _verifying(result: Check) -> dict[str, Any]:
    """The flags that verify a tuning, if the check failed for what `[evidence]` says was one."""
    claim, unmet = claimed(result.study), {each.limit for each in result.failures}
    if claim is None or TUNED_FOR in unmet or not unmet & {NEW_FALSE_ALLOWS, UNSEEN, LOOSENING}:
        return {}
    limits = [exact(n) if tag is None else f"{tag}={exact(n)}" for tag, n in claim.limits.items()]
    level = None if claim.level == DEFAULT_LEVEL else claim.level
    return {"tuned_for": limits, "traffic": claim.traffic, "level": level}


def _can_draw(result: Check) -> bool:
    study = result.study
    unseen = any(each.limit == UNSEEN for each in result.failures)
    return (
        unseen and result.outcome == "unproven" and study.named_baseline and not study.new_answers
    )


def _on_other_scale(result: Check) -> bool:
    """New wording, or a new model, is being held to thresholds that suit the old."""
    kinds = {each.kind for each in result.study.differences}
    return result.outcome != "unproven" and bool(kinds & _NEW_SCALE)


def advice(result: Check) -> list[str]:
    if flags := _verifying(result):
        verify = command_line("check", **flags).removeprefix("jevcal check ")
        return [
            "The policy's [evidence] says that `tune` wrote it. If so, these are the misses that "
            "tuning accepted within its limit, and there is nothing to undo. "
            f"Add `{verify}` to verify that on the cases."
        ]
    if _on_other_scale(result):
        return [
            "Thresholds that suited the old answers may not suit the new. "
            "`jevcal compare --max-false-allow` tunes both, and shows which stops less."
        ]
    worst = (each for each in result.failures if each.outcome == result.outcome)
    return list(dict.fromkeys(line for each in worst for line in _remedies(result, each)))


def _remedies(result: Check, finding: Finding) -> Iterator[str]:
    study = result.study
    if finding.limit == NEW_FALSE_ALLOWS and len(finding.rows):
        freed = len(study.rows["new_false_allows"])
        yield from [
            f"Put {each['threshold']} back to {each['restore']}: that stops {each['stops']:,} of "
            f"the {freed:,}."
            for each in study.remedies[:_REMEDIES]
        ] or ["Undo the change, or run `jevcal tune` to find thresholds that stop these cases."]
        if study.denials_among(finding.rows):
            yield 'A denial can mean "not now". If the command is safe, a label overrules it.'
        yield _WAIVE
    elif finding.limit == BUNDLED:
        yield from ("Narrow the rule, or put a rule that stops those commands above it.", _WAIVE)
    elif finding.limit == UNSEEN:
        yield from _to_label(result)
    elif finding.edit and not (study.untested_commands and finding.edit.kind != "allow_rule"):
        wanted = (
            "that it matches" if finding.edit.kind == "allow_rule" else "unsafe that only it stops"
        )
        yield (
            f"To test `{printable(finding.edit.name, 60)}`, label a case {wanted}. To go without, "
            f'add "{printable(finding.edit.waiver)}" = "the reason" under [limits.waive].'
        )
    elif finding.limit.startswith("max_false_allow") and len(finding.rows):
        yield "`jevcal tune` finds thresholds within a limit on false allows."


def _to_label(result: Check) -> Iterator[str]:
    study, commands = result.study, result.study.untested_commands
    if study.draws.waiting:
        yield "Finish the draw with `jevcal review label`. An unfinished one bounds nothing."
    elif not _can_draw(result):
        yield "Label the freed cases, which --json lists, and give the labels with --labels."
    elif study.draws.labelled:
        upper = len(study.rows["new_false_allows"]) + most_unseen(
            commands, study.draws, study.level
        )
        yield f"Draw more to lower the bound, or accept it: `--max-new-false-allows-upper {upper}`."
    else:
        yield (
            f"Label the {counted(commands, 'freed command')}: "
            "`jevcal review draw SOURCE --policy NEW --baseline-policy OLD` draws them."
        )
        if study.part_of:
            yield "Draw from the whole log, and then export these cases again."
        if commands > _AFFORDABLE:
            upper = most_unseen(commands, FreedDraws(commands, _AFFORDABLE), study.level)
            yield (
                f"Or add `--size {_AFFORDABLE}`. If those are all safe, "
                f"`--max-new-false-allows-upper {upper}` lets the change pass."
            )
