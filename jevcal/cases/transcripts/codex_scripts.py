"""Codex's code mode, in which the model sends JavaScript that calls `tools.exec_command`.

A command that started has an item, written when it ends. One that a hook stopped has none, nor has
any in a log of the legacy kind. Those are read from the script, which is never run.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

from jevcal.cases.transcripts.conversation import (
    DENIED,
    RAN,
    REFUSED,
    UNKNOWN,
    CallOutcome,
    Header,
    Step,
    ToolCall,
)

ITEM = "CommandExecution"
_BLOCKED = "Command blocked by PreToolUse hook"
_BY_PERSON = re.compile(r"(rejected|aborted) by user")
# A text or a comment that is not closed runs to the end, which keeps the search linear.
_TEXT_OR_COMMENT = re.compile(
    r"""(["'`])((?:\\.|(?!\1)[^\\])*+)\1?|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL
)
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_SHELL_CALL = re.compile(r"\btools\.(?:exec_command|shell_command)\b\s*(?:\(\s*\{([^{}]*)\})?")
_PROPERTY = re.compile(r'(?:^|,)\s*(\w+|"\d+")\s*:\s*"(\d+)"\s*(?=,|$)')
_MAY_SKIP = re.compile(r"\b(if|for|while|switch|function|return|exit)\b|\?(?![.?])|=>|&&|\|\|")
_GOES_ON = re.compile(r"\b(catch|Promise)\b|\btools\.(?!exec_command|shell_command)")


@dataclass
class _Script:
    step: Step
    last: int  # The index of its last item, or of itself. A call that was stopped comes after it.
    code: str  # Without its texts and comments.
    calls: list[ToolCall]  # A command that the script computes is None.
    items: list[ToolCall] = field(default_factory=list)
    output: str = ""
    ended: str = ""


def settled(steps: list[Step], header: Header) -> list[Step]:
    """Each command where it started, with what its script's output says of it."""
    direct = {step.call.id: step.time for step in steps if step.call and step.call.tool != ITEM}
    steps = _items_at_their_start(steps, direct)
    scripts: list[_Script] = []
    waiting: dict[str, _Script] = {}
    unstarted: list[ToolCall] = []
    added: defaultdict[int, list[Step]] = defaultdict(list)
    for at, step in enumerate(steps):
        if (call := step.call) and call.script:
            scripts.append(_read_script(step, at, call))
            waiting[call.id] = scripts[-1]
        elif call and call.tool == "wait" and scripts:  # For a script that is still running.
            waiting[call.id] = scripts[-1]
        elif call and call.tool == ITEM:
            if scripts and call.id not in direct:
                scripts[-1].items.append(call)
                scripts[-1].last = at
            if call.id in direct:
                steps[at] = step._replace(time=direct[call.id])
            if call.outcome != RAN:
                unstarted.append(call)
        elif step.result:
            if script := waiting.pop(step.result[0], None):
                script.output, script.ended = f"{step.output}\n{script.output}", step.time
            own = [each for each in unstarted if script or each.id == step.result[0]]
            unstarted = [each for each in unstarted if each not in own]
            added[at] += (step._replace(result=each) for each in _refusals(own, step.output))
    for script in scripts:
        start = script.step._replace(call=None)
        calls, lost = _without_items(script, header.lists_commands or bool(script.items))
        added[script.last] += [
            *(start._replace(call=call) for call in calls),
            start._replace(lost=lost),
        ]
    return [each for at, step in enumerate(steps) for each in (step, *added.get(at, ()))]


def _refusals(items: list[ToolCall], output: str) -> Iterator[tuple[str, CallOutcome]]:
    """Only the output tells a person's refusal from a policy's, or a refusal from a failure."""
    declined = sum(item.outcome == REFUSED for item in items)
    for item in items:
        if item.outcome == REFUSED and len(_BY_PERSON.findall(output)) >= declined:
            yield item.id, DENIED
        elif output.count("Rejected(") >= len(items):
            yield item.id, REFUSED


def _items_at_their_start(steps: list[Step], direct: dict[str, str]) -> list[Step]:
    """The `direct` calls have a row of their own there already."""
    times = list(accumulate((step.time for step in steps), max))
    placed = []
    for at, step in enumerate(steps):
        place = float(at)
        if (item := step.call) and item.tool == ITEM and item.id not in direct and step.time:
            place = min(at, bisect_right(times, step.time) - 0.5)
        placed.append((place, step.time if place < at else "", step))
    return [step for *_, step in sorted(placed, key=lambda each: each[:2])]


def _without_items(script: _Script, lists_commands: bool) -> tuple[list[ToolCall], int]:
    """The calls that only the script shows, and how many more cannot be recovered."""
    started = Counter(item.command for item in script.items)
    rest = []
    for call in script.calls:
        started[call.command] -= 1
        if call.command is not None and started[call.command] < 0:
            rest.append(call)
    computed = sum(call.command is None for call in script.calls)
    completed = script.output.startswith("Script completed")
    makes_every_call = not _MAY_SKIP.search(script.code)
    blocks = script.output.count(_BLOCKED)
    if completed and not re.search(r"\b(catch|allSettled)\b", script.code):
        blocks = 0  # An error would have ended it, so a command printed those words.

    def ended(calls: list[ToolCall], outcome: CallOutcome) -> list[ToolCall]:
        return [replace(call, outcome=outcome, ended=script.ended) for call in calls]

    if blocks and blocks == len(rest) and not computed:
        return ended(rest, REFUSED), 0
    if completed and makes_every_call and not blocks:
        return ended(rest, RAN), 0 if lists_commands else computed
    if not lists_commands:
        refused = len(script.calls) == 1 and "rejected by user" in script.output
        return ended(rest, DENIED if refused else UNKNOWN), computed
    if blocks and makes_every_call and not _GOES_ON.search(script.code) and not computed:
        return ended(rest[:1], REFUSED), 0
    return [], blocks if rest or computed else 0


def _read_script(step: Step, at: int, call: ToolCall) -> _Script:
    texts: list[str | None] = []

    def set_aside(found: re.Match[str]) -> str:
        if not found[1]:
            return " "
        is_computed = found[1] == "`" and re.search(r"(?<!\\)\$\{", found[2])
        text = _ESCAPE.sub(_unescaped, found[2])
        paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        texts.append(None if is_computed else paired)
        return f'"{len(texts) - 1}"'

    code = _TEXT_OR_COMMENT.sub(set_aside, call.script)
    calls = []
    for number, found in enumerate(_SHELL_CALL.finditer(code), 1):
        given = {
            texts[int(key[1:-1])] if key[0] == '"' else key: texts[int(value)]
            for key, value in _PROPERTY.findall(found[1] or "")
        }
        command, folder = given.get("cmd", given.get("command")), given.get("workdir") or ""
        calls.append(ToolCall(f"{call.id}-{number}", "exec_command", command, cwd=folder))
    return _Script(step, at, code, calls)


def _unescaped(found: re.Match[str]) -> str:
    if found[4] is None:
        return chr(int(found[1] or found[2] or found[3], 16))
    return _ESCAPED.get(found[4], found[4])
