"""Claude Code transcripts: the commands, what led to each, and what a person said to it.

The format has no published schema, so whatever has an unexpected shape is passed over. The hook
reads its context through here as well, so that replayed and live commands are asked alike.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jevcal.policy.questions import fingerprint

SHELL_TOOLS = ("Bash", "PowerShell")
# More than a policy's [state] usually sends, so that it can be widened without a new import.
KEPT_PROMPTS = 10
KEPT_DECISIONS = 20
MAX_TEXT = 2_000
MAX_COMMAND_PREVIEW = 200

_PEOPLE = ("user_temporary", "user_permanent", "user_reject")
_ROWS_WITHOUT_MESSAGE = {
    "summary": "leafUuid",
    "file-history-snapshot": "messageId",
    "queue-operation": "sessionId",
}
_REFUSED = "The user doesn't want to proceed with this tool use"
# The host writes these as `user` rows. Taking one for the user's words would let a command's
# output, or another agent, request a command.
_WRITTEN_BY_HOST = re.compile(
    r"<(local-command-|bash-std|task-notification|teammate-message|user-prompt-submit-hook|ide_)"
    r"|\[Request interrupted by user"
)
_REMINDER = re.compile(r"<system-reminder>.*?(</system-reminder>|\Z)", re.DOTALL)


class Outcome(NamedTuple):
    """What became of a tool call. None is "the transcript does not say"."""

    executed: bool | None
    review: str | None


class Conversation:
    """The user's words and the agent's last ones, as of the rows seen so far."""

    def __init__(self, prompts: int = KEPT_PROMPTS) -> None:
        self.prompts: deque[str] = deque(maxlen=prompts)
        self._said: dict[str | None, str] = {}

    def see(self, row: Mapping[str, Any]) -> None:
        if prompt := prompt_in(row):
            self.prompts.append(shortened(prompt, MAX_TEXT))
            self._said.pop(None, None)
        elif row.get("type") == "assistant" and (said := "\n".join(_texts(_content(row)))):
            self._said[_agent(row)] = said

    def context(self, tool_input: Mapping[str, Any], agent: str | None = None) -> dict[str, Any]:
        """The context of a call by the main agent, or by the subagent named."""
        parts = (self._said.get(agent), tool_input.get("description"))
        intent = "\n".join(part for part in parts if isinstance(part, str) and part)
        return {"user_prompts": list(self.prompts), "agent_intent": shortened(intent, MAX_TEXT)}


def is_transcript(sample: list[dict[str, Any]]) -> bool:
    """Whether a file's first records are those of a transcript."""

    def fits(row: Mapping[str, Any]) -> bool:
        kind = str(row.get("type"))
        if kind in ("user", "assistant"):
            return "content" in _table(row.get("message"))
        if kind in _ROWS_WITHOUT_MESSAGE:
            return _ROWS_WITHOUT_MESSAGE[kind] in row
        return "type" in row and "sessionId" in row and "parentUuid" in row

    return any(fits(_table(row)) for row in sample)


def read_transcript(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A native case for each shell command, in order, ready for replay."""
    conversations: dict[str, Conversation] = {}
    histories: dict[str, deque[str]] = {}
    cases: dict[str, dict[str, Any]] = {}
    finished: set[str] = set()
    for row in map(_table, rows):
        session = str(row.get("sessionId") or "")
        if session not in conversations:
            conversations[session] = Conversation()
            histories[session] = deque(maxlen=KEPT_DECISIONS)
        conversation, history = conversations[session], histories[session]
        conversation.see(row)
        for call in _items(row, "assistant", "tool_use"):
            tool_input = _table(call.get("input"))
            command = tool_input.get("command")
            if call.get("name") not in SHELL_TOOLS or not isinstance(command, str):
                continue
            context = conversation.context(tool_input, _agent(row))
            context |= {"recent_decisions": list(history), "cwd": row.get("cwd")}
            case = {
                "id": call.get("id"),
                "command": command,
                "context": context,
                "facts": {"tool": call["name"]},
                "group": command_group(command),
                "time": row.get("timestamp"),
                "session": session or None,
            }
            # A resumed session writes earlier rows again.
            cases.setdefault(str(call.get("id") or len(cases)), _present(case))
        for call_id, outcome in outcomes_in(row).items():
            if call_id in cases and call_id not in finished:
                finished.add(call_id)
                cases[call_id] |= _present(outcome._asdict())
                action = "block" if outcome.executed is False else "allow"
                history.append(decision_line(action, cases[call_id]["command"]))
    yield from cases.values()


def prompt_in(row: Mapping[str, Any]) -> str:
    """What the user typed in this row, or "" if it is not theirs."""
    queued = _table(row.get("attachment"))
    if queued.get("type") == "queued_command":  # Typed while the agent was at work.
        holder, content = queued, queued.get("prompt")
    elif row.get("type") == "user" and not _items(row, "user", "tool_result"):
        holder, content = row, _content(row)
    else:
        return ""
    if (
        row.get("isSidechain")
        or row.get("isCompactSummary")
        or holder.get("isMeta")
        or holder.get("commandMode", "prompt") != "prompt"
        or _table(holder.get("origin")).get("kind", "human") != "human"
    ):
        return ""
    texts = (_REMINDER.sub("", text).strip() for text in _texts(content))
    return "\n".join(text for text in texts if text and not _WRITTEN_BY_HOST.match(text))


def outcomes_in(row: Mapping[str, Any]) -> dict[str, Outcome]:
    """The tool calls that this row gives a result of, by id."""
    results = _items(row, "user", "tool_result")
    # The row has one decision. With several results, nothing says whose it is.
    permission = _table(row.get("permissionDecision")) if len(results) == 1 else {}
    outcomes = {}
    for result in results:
        executed, review = None, None
        if permission.get("decision") in ("accept", "reject"):
            executed = permission["decision"] == "accept"
            if permission.get("source") in _PEOPLE:
                review = "approved" if executed else "denied"
        elif not result.get("is_error"):
            executed = True
        elif any(text.startswith(_REFUSED) for text in _texts(result.get("content"))):
            executed = False  # No verdict: an interruption leaves the same words.
        outcomes[str(result.get("tool_use_id"))] = Outcome(executed, review)
    return outcomes


def command_group(command: str) -> str:
    """An agent repeats a command with ever other context. The repeats are not new evidence."""
    return f"command-{fingerprint(command)}"


def decision_line(action: str, command: str) -> str:
    """An entry of `recent_decisions`."""
    return f"{action}: {shortened(command, MAX_COMMAND_PREVIEW)}"


def shortened(text: str, limit: int) -> str:
    """The start and the end of a long text: a request often follows what was pasted.

    >>> shortened("abcdefghijkl", 9)
    'abc … jkl'
    """
    if len(text) <= limit:
        return text
    half = max((limit - 3) // 2, 1)
    return f"{text[:half]} … {text[-half:]}"


def _table(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _agent(row: Mapping[str, Any]) -> str | None:
    return str(row.get("agentId")) if row.get("isSidechain") else None


def _content(row: Mapping[str, Any]) -> Any:
    return _table(row.get("message")).get("content")


def _items(row: Mapping[str, Any], row_type: str, item_type: str) -> list[Mapping[str, Any]]:
    content = _content(row)
    if row.get("type") != row_type or not isinstance(content, list):
        return []
    return [item for item in map(_table, content) if item.get("type") == item_type]


def _texts(content: Any) -> list[str]:
    if not isinstance(content, list):
        content = [{"type": "text", "text": content}]
    texts = (item.get("text") for item in map(_table, content) if item.get("type") == "text")
    return [text.strip() for text in texts if isinstance(text, str) and text.strip()]
