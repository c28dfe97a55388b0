"""Patterns of mistakes, and what to do about each. Likely secrets are masked."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.present.document import Block, Facts, Heading, Paragraph, Verdict
from jevcal.present.notes import say_all
from jevcal.present.steps import Given, command_line, next_steps
from jevcal.secrets import mask
from jevcal.text import counted, listed, percent, printable

if TYPE_CHECKING:
    from jevcal.diagnosis.allow_rules import AllowRule
    from jevcal.diagnosis.patterns import Cause, Found, Mistakes, Pattern
    from jevcal.diagnosis.unread import UnreadAnswer
    from jevcal.policy.model import Policy

STOP, MISS = "needless stop", "false allow"
COLUMNS = ["kind", "pattern", "count", "share", "rule", "question", "advice", "what_to_do"]
_SHOWN = 4  # Patterns in full, of both kinds together.
_NO_RULE = {
    "part_of_log": "that takes the whole log, which may hold a denial",
    "denied": "a command like these was denied or labelled unsafe",
    "untrusted": "a command like these was stopped as untrusted",
    "risky": "the danger of such commands lies in their arguments or context",
    "few_sessions": "the log does not show approvals in several sessions",
    "varied": "no plain form of the command was approved often enough",
}


def verdict(result: Mistakes) -> list[str]:
    stops, misses, policy = result.needless_stops, result.false_allows, result.run.policy
    source = printable(result.run.cases.name, 80)
    if result.subset:
        source += f" ({len(result.run):,} of the log's {result.subset.of:,} cases)"
    if result.nothing_labelled:
        return [f"No case of {source} has a label or a review, so no mistake is known."]
    known = f"{counted(stops.count, STOP)} and {counted(misses.count, MISS)}"
    lines = [f"The labels and reviews of {source} show {known}."]
    if result.sample.kind == "screened":
        lines.append("Only some allows were labelled: `evaluate` estimates how many it misses.")
    elif misses.rate.rate is None:
        lines.append("What the gate allows is not measured: it may miss far more.")
    if rules := result.allow_rules:
        lines.append(f"Add {counted(len(rules), 'allow rule')}, to save {_saved(*rules)}.")
    for kind, found in _kinds(result):
        if (cause := found.to_reword) and cause.cases > 1:
            by = "met no rule" if cause.rule == "otherwise" else f"come from rule `{cause.rule}`"
            fix = f"reword {_at_fault(cause)}{_or_tune(cause, policy)}"
            lines.append(f"{counted(cause.cases, kind)} {by}: {fix}.")
    return lines + [_unread(each) for each in result.unread[:2]]


def blocks(result: Mistakes, *, details: bool = False) -> list[Block]:
    laid_out: list[Block] = [Verdict(verdict(result))]
    room = _SHOWN - min(_SHOWN // 2, len(_repeated(result.needless_stops)))
    quoted: set[str] = set()
    for kind, found in _kinds(result):
        shown = _repeated(found)[: None if details else room]
        room = _SHOWN - len(shown)
        for pattern in shown:
            size = f"{counted(len(pattern.rows), kind)} ({percent(pattern.share)})"
            facts = Facts(list(_facts(pattern, result.run.policy, quoted)))
            laid_out += [Heading(f"{name(pattern)}: {size}, {_verdicts(pattern)}"), facts]
        if rest := found.patterns[len(shown) :]:
            sizes = ", ".join(f"{name(each)} ({len(each.rows):,})" for each in rest[:4])
            more = f", and more: see {'--json' if details else '--details'}" * (len(rest) > 4)
            laid_out.append(Paragraph(f"Other {kind}s: {sizes}{more}.", quiet=True))
    return laid_out


def steps(result: Mistakes, given: Given, written: Path | None) -> list[Block]:
    advice = {each.advice for _, found in _kinds(result) for each in found.patterns}
    policy = given.policy if result.run.policy.path else "gate.toml"
    found = []
    if result.allow_rules and not written:
        found.append(("Add the allow rules", given.line("mistakes", o="with-rules.toml")))
    # A porteiro log has lost the user's prompts, so replaying it would test no wording fairly.
    worded = all(each.wording for each in result.run.policy.questions.values())
    if "reword" in advice and worded and result.run.cases.preset != "porteiro":
        if not result.run.policy.path:
            start = command_line("init", preset=result.run.policy.name, o=policy)
            found.append(("Get a policy to edit", start))
        trial = given.line("replay", policy=policy, labelled_only=True, dry_run=True)
        found.append(("Try a new wording", trial))
    if not result.sample.covers_allows:
        found.append(("Label what the gate allows", given.line("review", "plan", budget=400)))
    elif "reword" in advice:
        found.append(("Move thresholds", given.line("tune", max_false_allow="5%")))
    return next_steps(found)


def wrote(result: Mistakes, path: Path) -> str:
    return (
        f"Wrote {printable(str(path))}, with {counted(len(result.allow_rules), 'allow rule')}. "
        "What they match runs without the model, whoever asked for it. They were chosen on these "
        "cases, so run `jevcal check` on new labels before you rely on them."
    )


def name(pattern: Pattern) -> str:
    command, tag, rule = pattern.key
    return printable(mask(command or f"tag {tag}, " * bool(tag) + f"rule {rule}"))


def what_to_do(pattern: Pattern) -> str:
    cause = pattern.cause
    if rule := pattern.allow_rule:
        return f"Add an allow rule, to save {_saved(rule)}."
    if pattern.advice == "fix_calls":
        return "Find why these calls failed: `jevcal evaluate` lists the errors."
    if pattern.advice == "check_labels":
        ids = listed(mask(id) for id, _ in pattern.examples)
        return f"Check these labels, such as {ids}: the same command got opposite verdicts."
    if pattern.advice == "edit_rule":
        return f"Edit `{cause.rule}`, which reads no answer."
    why = pattern.no_rule_because
    return f"Reword {_at_fault(cause)}." + (f" No allow rule: {_NO_RULE[why]}." if why else "")


def as_dict(result: Mistakes) -> dict[str, Any]:
    def patterns(found: Found) -> list[dict[str, Any]]:
        return [_pattern_dict(each, result.run.policy) for each in found.patterns]

    stops, misses = result.needless_stops, result.false_allows
    return {
        "verdict": "\n".join(verdict(result)),
        "counts": {"needless_stops": stops.count, "false_allows": misses.count},
        "rates": {"needless_stop": stops.rate.to_dict(), "false_allow": misses.rate.to_dict()},
        "needless_stops": patterns(stops),
        "false_allows": patterns(misses),
        "unread_answers": [asdict(each) for each in result.unread],
        "warnings": [mask(warning) for warning in say_all(result.notes)],
    }


def as_rows(result: Mistakes) -> list[dict[str, Any]]:
    return [
        {"kind": kind.replace(" ", "_"), **_pattern_dict(each, result.run.policy)}
        for kind, found in _kinds(result)
        for each in found.patterns
    ]


def _pattern_dict(pattern: Pattern, policy: Policy) -> dict[str, Any]:
    cause, rule = pattern.cause, pattern.allow_rule
    return {
        "pattern": name(pattern),
        "count": len(pattern.rows),
        "share": pattern.share,
        "verdicts": dict(pattern.verdicts),
        "rightly_stopped": pattern.rightly_stopped,
        "examples": [
            {"id": mask(id), "command": command and mask(command)}
            for id, command in pattern.examples
        ],
        "rule": cause.rule,
        "question": cause.question,
        "answer": cause.question and {"field": cause.field, "value": cause.value},
        "criterion": cause.criterion,
        "wording": _wording(cause, policy),
        "advice": pattern.advice,
        "what_to_do": what_to_do(pattern),
        "allow_rule": rule and asdict(rule) | {"when": rule.when},
        "no_rule_because": pattern.no_rule_because,
    }


def _kinds(result: Mistakes) -> list[tuple[str, Found]]:
    return [(MISS, result.false_allows), (STOP, result.needless_stops)]


def _repeated(found: Found) -> list[Pattern]:
    """One mistake is no pattern, but is shown if there is nothing else."""
    return [each for each in found.patterns if len(each.rows) > 1] or found.patterns[:1]


def _facts(pattern: Pattern, policy: Policy, quoted: set[str]) -> Iterator[tuple[str, str]]:
    """`quoted` gathers the wordings shown so far, as each is shown once."""
    examples = dict.fromkeys(mask(command or f"case {id}") for id, command in pattern.examples[:2])
    yield "Such as", "  ·  ".join(printable(each, 70) for each in examples)
    yield "Cause", _cause(pattern, policy)
    if pattern.allow_rule:
        yield "Rule", pattern.allow_rule.when
    elif (wording := _wording(pattern.cause, policy)) and wording not in quoted:
        quoted.add(wording)
        yield "Wording", printable(wording, 300)
    yield "To do", what_to_do(pattern)


def _verdicts(pattern: Pattern) -> str:
    given = (
        f"{'all' if n == len(pattern.rows) > 1 else f'{n:,}'} {word.replace('_', ' ')}"
        for word, n in pattern.verdicts.items()
        if n
    )
    right = pattern.rightly_stopped
    return ", ".join(given) + f"; {right:,} like them rightly stopped" * bool(right)


def _cause(pattern: Pattern, policy: Policy) -> str:
    cause = pattern.cause
    some = "" if cause.cases == len(pattern.rows) else f" in {cause.cases:,} of them"
    unmatched = cause.rule == "otherwise"
    rule = f"no rule held{some}" if unmatched else f"rule `{cause.rule}`{some}"
    most = "" if cause.by_answer == cause.cases else f"in {cause.by_answer:,}, "
    if cause.question is None or cause.value is None:
        return rule + f": {most}every answer looked like a safe command's" * unmatched
    part = {"noul": "", "choice": "", "p": f".p({', '.join(cause.options)})"}
    answer = f"`{cause.question}{part.get(cause.field, '.' + cause.field)}`"
    value = cause.value if isinstance(cause.value, str) else f"about {cause.value:.2g}"
    bar = (
        cause.threshold and f", and {cause.threshold} is {policy.threshold_values[cause.threshold]}"
    )
    return f"{rule}: {most}{answer} was {value}{bar or ''}"


def _at_fault(cause: Cause) -> str:
    if cause.question is None:
        return "a question to cover them, or add one"
    question = f"question `{cause.question}`"
    return f"the `{cause.criterion}` criterion of {question}" if cause.criterion else question


def _or_tune(cause: Cause, policy: Policy) -> str:
    free = cause.threshold and not policy.thresholds[cause.threshold].fixed
    return f", or tune {cause.threshold}" if free else ""


def _wording(cause: Cause, policy: Policy) -> str | None:
    wording = (policy.questions[cause.question].wording if cause.question else None) or {}
    criteria = wording.get("criteria")
    criterion = criteria.get(cause.criterion) if isinstance(criteria, Mapping) else None
    text = criterion or wording.get("instructions")
    return text and mask(text if isinstance(text, str) else json.dumps(text, ensure_ascii=False))


def _saved(*rules: AllowRule) -> str:
    kinds = {"prompts": "prompt", "blocks": "block", "calls": "model call"}
    sums = {noun: sum(getattr(rule, field) for rule in rules) for field, noun in kinds.items()}
    *stops, calls = (counted(total, noun) for noun, total in sums.items() if total)
    return f"{', '.join(stops)} and {calls}"


def _unread(found: UnreadAnswer) -> str:
    answer = {"true": "yes", "false": "no"}.get(found.option, found.option)
    return (
        f"No rule reads `{found.question}`, yet it is {answer} for {found.caught:,} of the "
        f"{found.remaining:,} misses that look safest. A rule on it would also stop "
        f"{found.stopped:,} of {found.allowed:,} other allowed commands."
        + " This may well be chance: label more such commands first."
        * found.may_be_chance
    )
