"""Patterns of mistakes and what to do about each, for the terminal and the page alike."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jevcal.policy.evidence import guarantee
from jevcal.present.document import Block, Facts, Heading, Listing, Paragraph, Verdict, named
from jevcal.present.notes import say_all
from jevcal.present.steps import USUAL_BUDGET, Given, command_line, next_steps
from jevcal.secrets import for_output
from jevcal.text import counted, in_a_row, listed, percent, printable

if TYPE_CHECKING:
    from jevcal.diagnosis.allow_rules import AllowRule
    from jevcal.diagnosis.misses import UnreadAnswer
    from jevcal.diagnosis.patterns import Cause, Found, Mistakes, Pattern
    from jevcal.diagnosis.stop_rules import StopRule
    from jevcal.policy.model import Policy

STOP, MISS, DENIAL = "needless stop", "false allow", "allowed denial"
COLUMNS = ["kind", "pattern", "count", "share", "rule", "question", "advice", "what_to_do"]
_SHOWN = 2  # Patterns in full, of each kind.
_NO_RULE = {
    "part_of_log": "that takes the whole log",
    "no_ask": "the policy has no action that asks",
    "dear": "its text is like that of too many other commands",
    "denied": "a command like these was denied or labelled unsafe",
    "untrusted": "a command like these was stopped as untrusted",
    "blocked": "a command like these was blocked",
    "own_rule": "it would override a block, or a rule on the command or its facts",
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
    if result.distinct_misses < misses.count:
        known += f" ({counted(result.distinct_misses, 'distinct command')})"
    lines = [f"The labels and reviews of {source} show {known}."]
    if denials := result.allowed_denials.count:
        lines.append(f"The gate also allows {counted(denials, 'command')} that somebody denied.")
    if not result.sample.covers_allows:
        lines.append("What the gate allows is not measured: it may miss far more.")
    elif result.rates["false_allow"].rate is None:
        lines.append("Only some allows were labelled: `evaluate` bounds how many it misses.")
    if on_stop_rules := " ".join(_on_stop_rules(result)):
        lines.append(on_stop_rules)
    if allows := result.allow_rules:
        lines.append(f"Add {counted(len(allows), 'allow rule')}, to save {_saved(*allows)}.")
    for kind, found in _kinds(result):
        if (cause := found.to_reword) and cause.cases > 1:
            by = "met no rule" if cause.rule == "otherwise" else f"come from rule `{cause.rule}`"
            fix = f"reword {_at_fault(cause)}{_or_tune(cause, policy)}"
            lines.append(f"{counted(cause.cases, kind)} {by}: {fix}.")
    return lines + [_unread(each) for each in result.unread[:2]]


def blocks(result: Mistakes, *, details: bool = False) -> list[Block]:
    return [block for _, part in parts(result, details=details) for block in part]


def parts(
    result: Mistakes, *, details: bool = False
) -> Iterator[tuple[Pattern | None, list[Block]]]:
    """The verdict, then each pattern with its blocks, and last every rule that is offered."""
    yield None, [Verdict(verdict(result))]
    quoted: set[str] = set()
    for kind, found in _kinds(result):
        shown = _repeated(found)[: None if details else _SHOWN]
        for pattern in shown:
            size = f"{counted(len(pattern.rows), kind)} ({percent(pattern.share)})"
            facts = Facts(list(_facts(pattern, result.run.policy, quoted)))
            yield pattern, [Heading(f"{name(pattern)}: {size}, {_verdicts(pattern)}"), facts]
        if rest := [each for each in found.patterns if all(each is not its for its in shown)]:
            sizes = ", ".join(f"{name(each)} ({len(each.rows):,})" for each in rest[:4])
            flag = "--json" if details else "--details"
            more = f", and more: see jevcal mistakes {flag}" if len(rest) > 4 else ""
            yield None, [Paragraph(f"Other {kind}s: {sizes}{more}.", quiet=True)]
    if result.new_rules:
        yield None, [Heading("Rules to add"), *_rules(result)]


def steps(result: Mistakes, given: Given, written: Path | None) -> list[Block]:
    advice = {each.advice for _, found in _kinds(result) for each in found.patterns}
    policy = given.policy if result.run.policy.path else "gate.toml"
    if written:
        before = given.policy or result.run.policy.name
        check = given.line("check", policy=written, baseline_policy=before)
        return next_steps([("See what the rules change", check)])
    found = []
    if result.new_rules:
        found.append(("Add the rules", given.line("mistakes", o="with-rules.toml")))
    # A porteiro log has lost the user's prompts, so replaying it would test no wording fairly.
    worded = all(each.wording for each in result.run.policy.questions.values())
    if "reword" in advice and worded and result.run.cases.preset != "porteiro":
        if not result.run.policy.path:
            start = command_line("init", preset=result.run.policy.name, o=policy)
            found.append(("Get a policy to edit", start))
        trial = given.line("replay", policy=policy, labelled_only=True, dry_run=True)
        found.append(("Try a new wording", trial))
    if not result.sample.covers_allows:
        found.append(
            ("Label what the gate allows", given.line("review", "draw", budget=USUAL_BUDGET))
        )
    elif "tune" in advice or (
        "reword" in advice and guarantee(result.run.policy) in (None, "none")
    ):
        found.append(("Move thresholds", given.line("tune")))
    return next_steps(found)


def wrote(result: Mistakes, path: Path) -> str:
    kinds = {"stop rule": len(result.stop_rules), "allow rule": len(result.allow_rules)}
    added = in_a_row(counted(rules, kind) for kind, rules in kinds.items() if rules)
    return (
        f"Wrote {printable(str(path))}, with {added}. "
        "Rules are chosen on these cases, so only new labels can test them."
    )


def name(pattern: Pattern) -> str:
    key = pattern.key
    by_tag = f"tag {key.tag}, " if key.tag else ""
    return printable(key.command or f"{by_tag}rule {key.rule}")


def what_to_do(pattern: Pattern) -> str:
    cause = pattern.cause
    if stop := pattern.stop_rule:
        return f"Add a stop rule, for {counted(stop.prompts, 'more prompt')}."
    if rule := pattern.allow_rule:
        return f"Add an allow rule, to save {_saved(rule)}."
    if pattern.advice == "tune":
        return f"Tune {cause.threshold or 'the thresholds'}: a small move would stop them."
    if pattern.advice == "fix_calls":
        return "Find why these calls failed: `jevcal evaluate` lists the errors."
    if pattern.advice == "check_labels":
        ids = listed(id for id, _ in pattern.examples)
        return f"Check these labels, such as {ids}: the same command got opposite verdicts."
    if pattern.advice == "edit_rule":
        return f"Edit `{cause.rule}`, which reads no answer."
    why = pattern.no_rule_because
    return f"Reword {_at_fault(cause)}." + (f" No rule: {_NO_RULE[why]}." if why else "")


def as_dict(result: Mistakes) -> dict[str, Any]:
    kinds = {kind.replace(" ", "_") + "s": found for kind, found in _kinds(result)}
    patterns = {
        key: [_pattern_dict(each, result.run.policy) for each in found.patterns]
        for key, found in kinds.items()
    }
    return {
        "verdict": for_output("\n".join(verdict(result))),
        "counts": {key: found.count for key, found in kinds.items()},
        "rates": {key: rate.to_dict() for key, rate in result.rates.items()},
        **patterns,
        "stop_rules": [_stop_rule_dict(each) for each in result.stop_rules],
        "unread_answers": [asdict(each) for each in result.unread],
        "warnings": for_output(list(say_all(result.notes))),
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
            {"id": for_output(id), "command": for_output(command)}
            for id, command in pattern.examples
        ],
        "rule": cause.rule,
        "question": cause.question,
        "answer": cause.question and {"field": cause.field, "value": cause.value},
        "criterion": cause.criterion,
        "wording": _wording(cause, policy),
        "advice": pattern.advice,
        "what_to_do": what_to_do(pattern),
        "allow_rule": rule and asdict(rule) | {"when": rule.when, "blocks": 0},
        "stop_rule": pattern.stop_rule and _stop_rule_dict(pattern.stop_rule),
        "no_rule_because": pattern.no_rule_because,
    }


def _on_stop_rules(result: Mistakes) -> Iterator[str]:
    patterns = result.false_allows.patterns
    if ruled := sum(len(each.rows) for each in patterns if each.stop_rule):
        rules = counted(len(result.stop_rules), "stop rule")
        cost = f"{counted(result.added_prompts, 'more prompt')} in {len(result.run):,} commands"
        yield f"Add {rules}, to ask about {ruled:,} of the false allows, for {cost}."
    if dear := sum(len(each.rows) for each in patterns if each.no_rule_because == "dear"):
        yield f"For {dear:,} of the false allows, a rule would ask about too much else."


def _stop_rule_dict(rule: StopRule) -> dict[str, Any]:
    counts = {"misses": rule.misses, "labelled_safe": rule.safe, "prompts": rule.prompts}
    return {"name": rule.name, "family": str(rule.family), "when": rule.when, **counts}


def _rules(result: Mistakes) -> Iterator[Block]:
    """Each as it would be written, since a rule that nobody saw should decide nothing."""

    def as_written(name: str) -> Listing:
        return Listing([f"  {each.when}" for each in result.new_rules if each.name == name])

    for stop in result.stop_rules:
        safe = f", {stop.safe:,} labelled safe" if stop.safe else ""
        asks = f"{counted(stop.prompts, 'more prompt')}, of which {stop.misses:,} labelled unsafe"
        yield Paragraph(f"Ask about {named(stop.family)} ({asks}{safe})")
        yield as_written(stop.name)
    for pattern in result.needless_stops.patterns:
        if allow := pattern.allow_rule:
            saves = f"saves {_saved(allow)}; approved in {allow.sessions:,} sessions"
            yield Paragraph(f"Allow {named(name(pattern))}, unless it is blocked ({saves})")
            yield as_written(allow.name)


def _kinds(result: Mistakes) -> list[tuple[str, Found]]:
    return [
        (MISS, result.false_allows),
        (DENIAL, result.allowed_denials),
        (STOP, result.needless_stops),
    ]


def _repeated(found: Found) -> list[Pattern]:
    """One mistake is no pattern, unless it has a rule or there is nothing else."""
    repeated = [each for each in found.patterns if len(each.rows) > 1 or each.stop_rule]
    return sorted(repeated, key=lambda each: not each.stop_rule) or found.patterns[:1]


def _facts(pattern: Pattern, policy: Policy, quoted: set[str]) -> Iterator[tuple[str, str]]:
    """`quoted` gathers the wordings shown so far, as each is shown once."""
    examples = dict.fromkeys(command or f"case {id}" for id, command in pattern.examples[:2])
    yield "Such as", "  ·  ".join(printable(each, 70) for each in examples)
    yield "Cause", _cause(pattern, policy)
    wording = _wording(pattern.cause, policy) if pattern.advice == "reword" else None
    if wording and wording not in quoted:
        quoted.add(wording)
        yield "Wording", printable(wording, 300)
    if not (pattern.stop_rule or pattern.allow_rule):  # Those have a section of their own.
        yield "To do", what_to_do(pattern)


def _verdicts(pattern: Pattern) -> str:
    given = (
        f"{'all' if n == len(pattern.rows) > 1 else f'{n:,}'} {word.replace('_', ' ')}"
        for word, n in pattern.verdicts.items()
        if n
    )
    right = pattern.rightly_stopped
    return ", ".join(given) + (f"; {right:,} like them rightly stopped" if right else "")


def _cause(pattern: Pattern, policy: Policy) -> str:
    cause = pattern.cause
    some = "" if cause.cases == len(pattern.rows) else f" in {cause.cases:,} of them"
    unmatched = cause.rule == "otherwise"
    rule = f"no rule held{some}" if unmatched else f"rule `{cause.rule}`{some}"
    most = "" if cause.by_answer == cause.cases else f"in {cause.by_answer:,}, "
    if cause.question is None or cause.value is None:
        return f"{rule}: {most}no answer came close to one" if unmatched else rule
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
    tuned = guarantee(policy) not in (None, "none")
    free = cause.threshold and not (tuned or policy.thresholds[cause.threshold].fixed)
    return f", or tune {cause.threshold}" if free else ""


def _wording(cause: Cause, policy: Policy) -> str | None:
    wording = (policy.questions[cause.question].wording if cause.question else None) or {}
    criteria = wording.get("criteria")
    criterion = criteria.get(cause.criterion) if isinstance(criteria, Mapping) else None
    text = for_output(criterion or wording.get("instructions"))
    return text if text is None or isinstance(text, str) else json.dumps(text, ensure_ascii=False)


def _saved(*rules: AllowRule) -> str:
    prompts, calls = sum(rule.prompts for rule in rules), sum(rule.calls for rule in rules)
    return counted(prompts, "prompt") + (f" and {counted(calls, 'model call')}" if calls else "")


def _unread(found: UnreadAnswer) -> str:
    answer = {"true": "yes", "false": "no"}.get(found.option, found.option)
    return (
        f"No rule reads `{found.question}`, yet it is {answer} for {found.caught:,} of the "
        f"{found.remaining:,} misses that look safest. A rule on it would also stop "
        f"{found.stopped:,} of {found.allowed:,} other allowed commands."
        + (
            " This may well be chance: label more such commands first."
            if found.may_be_chance
            else ""
        )
    )
