"""A session as every agent's log tells it: the user's words, the agent's, and its tool calls.

Each agent's module turns a row of its log into `Step`s. Import and the hook both add those up
here, so that replayed and live commands are asked alike.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

# More than a policy's [state] usually sends, so that it can be widened without a new import.
KEPT_PROMPTS = 10
KEPT_DECISIONS = 20
# Earlier commands are sought among this many calls of any tool, which bounds the hook's reading.
KEPT_CALLS = 100
MAX_TEXT = 2_000
MAX_COMMAND_PREVIEW = 200
START = "<start>"  # The id of the point before anything was said.
ONLY_REFUSALS = (
    "{} logs record a person's refusals, and no approvals. To measure a gate on them, "
    "label a sample: see `jevcal review draw`."
)

Row = Mapping[str, Any]


class CallOutcome(NamedTuple):
    """What became of a tool call. None is "the log does not say"."""

    executed: bool | None = None
    review: str | None = None

    def then(self, later: "CallOutcome") -> "CallOutcome":
        """Two records of one call. A denial outranks an approval of another part of it."""
        executed = later.executed if self.executed is None else self.executed
        return CallOutcome(executed, "denied" if later == DENIED else self.review or later.review)


RAN, REFUSED, DENIED = CallOutcome(True), CallOutcome(False), CallOutcome(False, "denied")


@dataclass
class ToolCall:
    id: str
    tool: str
    command: str | None = None  # None for a tool that is no shell.
    description: str = ""
    outcome: CallOutcome | None = None
    ended: str = ""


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


class Header(NamedTuple):
    """Whose log a file is."""

    session: str = ""
    agent: str = ""
    parent: Path | None = None  # For a subagent, the log that holds the user's words.
    continues: tuple[Path, int] | None = None  # An earlier log, and how many of its bytes stand.


class LogFormat(NamedTuple):
    """How one agent writes its log. Whatever has an unexpected shape is passed over."""

    fits: Callable[[Row], bool]
    steps: Callable[[Row], Iterable[Step]]
    header: Callable[[Row, Path], Header | None]
    # False only for a line that surely holds no prompt and no rewind. It spares the hook parsing.
    may_matter: Callable[[bytes], bool]
    caveat: str = ""  # What import warns of.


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

    def __init__(self, kept_prompts: int = KEPT_PROMPTS) -> None:
        self._kept = kept_prompts
        self._threads: dict[tuple[str, str], _Thread] = {}
        self._points: dict[tuple[str, str], _Words] = {}
        self._tools: dict[str, str] = {}

    def see(self, step: Step) -> None:
        thread = self._thread(step.session, step.agent)
        words = self._at(step.agent, step.back_to) or thread.words
        for _ in range(min(step.back_turns, 10_000)):
            words = (words.before_turn or _Words())._replace(said="")
        if self._is_users(step):
            prompts = (*words.prompts, shortened(step.prompt, MAX_TEXT))[-self._kept :]
            words = _Words(prompts, "", words.before_turn if step.via else words)
        if step.said:
            words = words._replace(said=step.said)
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
            ended.outcome = (ended.outcome or CallOutcome()).then(step.result[1])
            ended.ended = step.time

    def calls(self, session: str, agent: str) -> list[ToolCall]:
        return list(self._thread(session, agent).calls.values())

    def prompts(self, session: str) -> tuple[str, ...]:
        return self._thread(session, "").words.prompts

    def context(
        self, session: str, agent: str, description: str, inherited: Iterable[str] = ()
    ) -> dict[str, Any]:
        """The context of the next call. `inherited` are the prompts in the parent's log."""
        words = self._thread(session, agent).words
        prompts = [*inherited, *(self.prompts(session) if agent else ()), *words.prompts]
        return {
            "user_prompts": prompts[-self._kept :],
            "agent_intent": shortened(joined([words.said, description]), MAX_TEXT),
            "recent_decisions": decision_lines(self.calls(session, agent)),
        }

    def _at(self, agent: str, point: str) -> _Words | None:
        return _Words() if point == START else self._points.get((agent, point))

    def _thread(self, session: str, agent: str) -> _Thread:
        if (session, agent) not in self._threads:
            self._threads[session, agent] = _Thread()
        return self._threads[session, agent]

    def _is_users(self, step: Step) -> bool:
        if step.prompt and step.via:
            return bool(re.fullmatch(step.via[1], self._tools.get(step.via[0], "")))
        return bool(step.prompt) and not step.agent  # A subagent's "user" is another agent.


def shell_name(tool: str) -> str:
    """`facts.tool` for a shell, in Claude Code's words, so that one rule serves every agent."""
    return {"powershell": "PowerShell", "monitor": "Monitor"}.get(tool.lower(), "Bash")


def decision_line(action: str, command: str) -> str:
    """An entry of `recent_decisions`."""
    return f"{action}: {shortened(command, MAX_COMMAND_PREVIEW)}"


def decision_lines(calls: Iterable[ToolCall]) -> list[str]:
    """`recent_decisions`: the commands that have ended."""
    return [
        decision_line("block" if call.outcome.executed is False else "allow", call.command)
        for call in calls
        if call.command is not None and call.outcome is not None
    ][-KEPT_DECISIONS:]


def shortened(text: str, limit: int) -> str:
    """The start and the end of a long text: a request often follows what was pasted.

    >>> shortened("abcdefghijkl", 9)
    'abc … jkl'
    """
    if len(text) <= limit:
        return text
    half = max((limit - 3) // 2, 1)
    return f"{text[:half]} … {text[-half:]}"


def answered(question: str, answer: str) -> str:
    """An answer as a prompt. A bare "Yes" would say nothing, and the question is the agent's."""
    return f'Asked "{shortened(question, 500)}", the user answered: {answer}' if answer else ""


def joined(parts: Iterable[str]) -> str:
    return "\n".join(part for part in parts if part)


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def table(value: Any) -> Row:
    return value if isinstance(value, dict) else {}


def tables(value: Any) -> list[Row]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def decoded(value: Any) -> Row:
    """An object, given as it is or as JSON text."""
    try:
        return table(json.loads(value) if isinstance(value, str | bytes) else value)
    except (ValueError, RecursionError):
        return {}


def texts(content: Any) -> list[str]:
    """The text of a message, whose content is a string or a list of parts."""
    parts = tables(content) if isinstance(content, list) else [{"text": content}]
    found = (text(part.get("text")).strip() for part in parts if not part.get("thought"))
    return [each for each in found if each]


def call_of(call_id: Any, tool: Any, arguments: Row, shell_tools: Iterable[str]) -> ToolCall:
    command = arguments.get("command")
    if tool not in shell_tools or not isinstance(command, str):
        command = None
    return ToolCall(text(call_id), text(tool), command, text(arguments.get("description")))
