"""A session as every agent's log tells it: the user's words, the agent's, and its tool calls.

Each agent's module turns a row of its log into `Step`s. Import and the hook both add those up
here, so that replayed and live commands are asked alike.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from jevcal.secrets import mask
from jevcal.spelling import as_number

# More than a policy's [state] usually sends, so that it can be widened without a new import.
KEPT_PROMPTS = 10
KEPT_DECISIONS = 20
# Earlier commands are sought among this many calls of any tool, which bounds the hook's reading.
KEPT_CALLS = 100
MAX_TEXT = 2_000
MAX_COMMAND_PREVIEW = 200
_LONGEST_SECRET = 5_000  # A private key.
START = "<start>"  # The id of the point before anything was said.
ONLY_REFUSALS = (
    "{} logs record a person's refusals, and no approvals. To measure a gate on them, "
    "label a sample: see `jevcal review draw`."
)

# What jevcal's own plug-ins answer when the person whom they asked says no.
REFUSED_AT_OUR_PROMPT = "jevcal: the user refused"
_ELEMENT = re.compile(r"<([a-z]+[_-][\w-]+|skill|file)[\s>]", re.IGNORECASE)

Row = Mapping[str, Any]


class CallOutcome(NamedTuple):
    """What became of a tool call. None is "the log does not say"."""

    executed: bool | None = None
    review: str | None = None
    refused: bool = False  # By a person, a rule or a hook. A call that was cancelled was not.

    def then(self, later: "CallOutcome") -> "CallOutcome":
        """Two records of one call. A denial outranks an approval of another part of it."""
        if self is UNKNOWN:
            return later
        executed = later.executed if self.executed is None else self.executed
        review = "denied" if later == DENIED else self.review or later.review
        return CallOutcome(executed, review, executed is False and (self.refused or later.refused))


UNKNOWN, RAN, CANCELLED = CallOutcome(), CallOutcome(True), CallOutcome(False)
REFUSED, DENIED = CallOutcome(False, None, True), CallOutcome(False, "denied", True)


@dataclass(slots=True)
class ToolCall:
    id: str
    tool: str
    command: str | None = None  # None for a tool that is no shell.
    description: str = ""
    outcome: CallOutcome | None = None
    ended: str = ""
    cwd: str = ""  # If it names a folder of its own, which may be relative.
    script: str = ""  # A program that calls other tools.
    line: str = field(default="", init=False)  # Its entry in `recent_decisions`, if it has one.

    def __post_init__(self) -> None:
        if self.outcome:
            self.end(self.outcome, self.ended)

    def end(self, outcome: CallOutcome, time: str) -> None:
        self.outcome, self.ended = (self.outcome or UNKNOWN).then(outcome), time
        # An error that we cannot read may be a refusal, so it is never shown as allowed.
        if self.command is not None and (self.outcome.executed or self.outcome.refused):
            self.line = decision_line("block" if self.outcome.refused else "allow", self.command)


class Step(NamedTuple):
    """One thing that a row says. What is not given did not happen."""

    session: str = ""
    agent: str = ""  # A subagent's id.
    time: str = ""
    cwd: str = ""
    prompt: str = ""
    # A prompt that came as a tool's result counts only if that call's tool matches the pattern.
    via: tuple[str, str] | None = None
    said: str = ""
    call: ToolCall | None = None
    result: tuple[str, CallOutcome] | None = None
    # A point that the session can return to. With `follows`, it is the same as an earlier one.
    point: str = ""
    follows: str = ""
    back_to: str = ""  # Withdraws all that was said since that point, if it is known.
    back_turns: int = 0
    output: str = ""  # Of `result`, where it tells of other calls.
    lost: int = 0  # Commands that it shows there were, but not which.
    is_damaged: bool = False


class Header(NamedTuple):
    """Whose log a file is."""

    session: str = ""
    agent: str = ""
    parent: Path | None = None  # For a subagent, the log that holds the user's words.
    continues: tuple[Path, int] | None = None  # An earlier log, and how many of its bytes stand.
    lists_commands: bool = False  # Each command that a script starts has a row of its own.


class LogFormat(NamedTuple):
    """How one agent writes its log. Whatever has an unexpected shape is passed over."""

    agent: str
    fits: Callable[[Row], bool]
    steps: Callable[[Row], Iterable[Step]]
    header: Callable[[Row, Path], Header | None]
    # False only for a line that surely holds no prompt and no rewind. It spares the hook parsing.
    may_matter: Callable[[bytes], bool]
    caveat: str = ""  # What import warns of.
    # Puts right what no row tells by itself.
    settled: Callable[[list[Step], Header], list[Step]] = lambda steps, header: steps


class _Words(NamedTuple):
    prompts: tuple[str, ...] = ()
    said: str = ""
    before_turn: "_Words | None" = None


@dataclass
class _Thread:
    words: _Words = field(default_factory=_Words)
    calls: dict[object, ToolCall] = field(default_factory=dict)


class Conversation:
    """What the steps so far add up to, for each session and each of its agents."""

    def __init__(self, kept_prompts: int = KEPT_PROMPTS, steps: Iterable[Step] = ()) -> None:
        self._kept = kept_prompts
        self._threads: dict[tuple[str, str], _Thread] = {}
        self._points: dict[tuple[str, str], _Words] = {}
        self._tools: dict[str, str] = {}
        for step in steps:
            self.see(step)

    def see(self, step: Step) -> None:
        thread = self._thread(step.session, step.agent)
        words = (step.back_to and self._at(step.agent, step.back_to)) or thread.words
        if step.back_turns:
            for _ in range(min(step.back_turns, 10_000)):
                words = (words.before_turn or _Words())._replace(said="")
        if step.prompt and self._is_users(step):
            prompts = (*words.prompts, shortened(step.prompt, MAX_TEXT, prose=True))[-self._kept :]
            words = _Words(prompts, "", words.before_turn if step.via else words)
        if step.said:
            words = _Words(words.prompts, step.said, words.before_turn)
        if step.point:
            self._points[step.agent, step.point] = self._at(step.agent, step.follows) or words
        thread.words = words
        if call := step.call:
            self._tools[call.id] = call.tool
            thread.calls.pop(call.id, None)  # A resumed session writes earlier rows again.
            thread.calls[call.id or object()] = call
            if len(thread.calls) > KEPT_CALLS:
                del thread.calls[next(iter(thread.calls))]
        if step.result and (ended := thread.calls.get(step.result[0])):
            ended.end(step.result[1], step.time)

    def calls(self, session: str, agent: str) -> list[ToolCall]:
        return list(self._thread(session, agent).calls.values())

    def prompts(self, session: str) -> tuple[str, ...]:
        return self._thread(session, "").words.prompts

    def context(
        self, session: str, agent: str, description: str, inherited: Iterable[str] = ()
    ) -> dict[str, Any]:
        """The context of the next call. `inherited` are the prompts in the parent's log."""
        thread = self._thread(session, agent)
        words = thread.words
        prompts = [*inherited, *(self.prompts(session) if agent else ()), *words.prompts]
        return {
            "user_prompts": prompts[-self._kept :],
            "agent_intent": shortened(joined([words.said, description]), MAX_TEXT),
            "recent_decisions": decision_lines(thread.calls.values()),
        }

    def _at(self, agent: str, point: str) -> _Words | None:
        return _Words() if point == START else self._points.get((agent, point))

    def _thread(self, session: str, agent: str) -> _Thread:
        known = self._threads.get((session, agent))
        return known or self._threads.setdefault((session, agent), _Thread())

    def _is_users(self, step: Step) -> bool:
        if step.via:
            return bool(re.fullmatch(step.via[1], self._tools.get(step.via[0], "")))
        return not step.agent  # A subagent's "user" is another agent.


def shell_name(tool: str) -> str:
    """`facts.tool` for a shell, in Claude Code's words, so that one rule serves every agent."""
    return {"powershell": "PowerShell", "monitor": "Monitor"}.get(tool.lower(), "Bash")


def decision_line(action: str, command: str) -> str:
    """An entry of `recent_decisions`."""
    return f"{action}: {shortened(command, MAX_COMMAND_PREVIEW)}"


def decision_lines(calls: Iterable[ToolCall]) -> list[str]:
    """`recent_decisions`: the commands that ran, or were refused."""
    return [call.line for call in calls if call.line][-KEPT_DECISIONS:]


def after_elements(message: str) -> str:
    """What follows the marked text that an agent's program puts in the user's message.

    Each version brings new names, so any that is no HTML's counts. An element runs to its last
    closing tag, or else what it quotes could end it early and speak as the user.

    >>> after_elements("<ci-event>Fix it.</ci-event> Why?"), after_elements("<div>Why?</div>")
    ('Why?', '<div>Why?</div>')
    """
    for _ in range(50):
        if not (opening := _ELEMENT.match(message)):
            return message
        _, closed, rest = message.rpartition(f"</{opening[1]}>")
        message = rest.strip() if closed else ""
    return ""


def shortened(text: str, limit: int, *, prose: bool = False) -> str:
    """The start and the end of a long text: a request often follows what was pasted.

    >>> shortened("abcdefghijkl", 9)
    'abc … jkl'
    """
    if len(text) <= limit:
        return text
    if len(text) > 2 * (reach := limit + _LONGEST_SECRET):
        text = f"{text[:reach]}\n{text[-reach:]}"
    # Cut in two, or off from its name, a secret could not be recognised later.
    text, half = mask(text, prose=prose), max((limit - 3) // 2, 1)
    return text if len(text) <= limit else f"{text[:half]} … {text[-half:]}"


def answered(question: str, answer: str) -> str:
    """An answer as a prompt. A bare "Yes" would say nothing, and the question is the agent's."""
    return f'Asked "{shortened(question, 500)}", the user answered: {answer}' if answer else ""


def joined(parts: Iterable[str]) -> str:
    return "\n".join(filter(None, parts))


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def table(value: Any) -> Row:
    return value if isinstance(value, dict) else {}


def tables(value: Any) -> list[Row]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def decoded(value: Any) -> Row:
    """An object, given as it is or as JSON text."""
    if isinstance(value, (bytes, str)):
        try:
            value = from_json(value, cache_strings="keys")
        except (ValueError, TypeError):
            try:  # Slower, but it takes a BOM, and the half of an emoji that a cut output ends in.
                value = json.loads(value)
            except (ValueError, RecursionError):
                return {}
    return value if isinstance(value, dict) else {}


def iso_time(milliseconds: Any) -> str:
    """
    >>> iso_time(86_400_001), iso_time("soon")
    ('1970-01-02T00:00:00.001Z', '')
    """
    if not 0 < (number := as_number(milliseconds)) < 10**14:
        return ""
    time = datetime(1970, 1, 1) + timedelta(milliseconds=number)
    return time.isoformat(timespec="milliseconds") + "Z"


def texts(content: Any) -> list[str]:
    """The text of a message, whose content is a string or a list of parts."""
    if isinstance(content, str):
        return [content.strip()] if content.strip() else []
    found = [part.get("text") for part in tables(content) if not part.get("thought")]
    return [words for each in found if isinstance(each, str) and (words := each.strip())]


def call_of(call_id: Any, tool: Any, arguments: Row, shell_tools: Iterable[str]) -> ToolCall:
    command = arguments.get("command")
    if tool not in shell_tools or not isinstance(command, str):
        command = None
    folder = text(arguments.get("workdir") or arguments.get("dir_path"))
    description = text(arguments.get("description"))
    return ToolCall(text(call_id), text(tool), command, description, cwd=folder)
