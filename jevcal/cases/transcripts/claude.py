"""Claude Code's transcripts: `~/.claude/projects/*/SESSION.jsonl`."""

import re
from collections.abc import Iterator
from pathlib import Path

from jevcal.cases.transcripts.conversation import (
    CANCELLED,
    DENIED,
    RAN,
    REFUSED,
    START,
    UNKNOWN,
    CallOutcome,
    Header,
    LogFormat,
    Row,
    Step,
    after_elements,
    answered,
    call_of,
    joined,
    table,
    tables,
    text,
    texts,
)

SHELL_TOOLS = ("Bash", "PowerShell", "Monitor")
_PEOPLE = ("user_temporary", "user_permanent", "user_reject")
_ROWS_WITHOUT_MESSAGE = {
    "summary": "leafUuid",
    "file-history-snapshot": "messageId",
    "queue-operation": "sessionId",
}
_BY_PERSON = (
    "The user doesn't want to proceed with this tool use",
    "The user doesn't want to take this action",
    "Permission for this tool use was denied",
)
# An error's start. A command that ran cannot write there: its own output follows the exit code.
_ERRORS = (
    (re.compile(r"(Error: )?(Exit code|Command timed out|Command was aborted)"), RAN),
    (
        re.compile(
            r"(<tool_use_error>|Error: )?(Permission (for|to) |Blocked|Claude requested permission"
            r"|(Hook )?PreToolUse:|This (Bash )?command (requires|contains)"
            r"|[^\n]*auto mode cannot determine)"
        ),
        REFUSED,
    ),
    (re.compile(r"<tool_use_error>|Working directory [^\n]* was deleted"), CANCELLED),
)
_TYPED_WITH_REFUSAL = re.compile(r"[Tt]he user said:(.*?)(\n\nNote: The user's next|\Z)", re.DOTALL)
# The host writes these as `user` rows. Taking one for the user's words would let a command's
# output, or another agent, request a command.
_WRITTEN_BY_HOST = re.compile(
    r"\[Request interrupted by user|This session is being continued from a previous conversation"
    r"|Caveat: The messages below were generated|\w+ hook feedback:|Base directory for this skill:"
    r"|Implement the following plan:|Unknown (skill|slash command):|\[Image: (source|original)"
    r"|(Continue from where you left off\.|Tool loaded\.|Warmup)\Z"
)
_SLASH_COMMAND = re.compile(
    r"(?:<command-message>[^<]*</command-message>\s*)?<command-name>([^<]*)</command-name>"
    r"(?:[^<]*<command-message>[^<]*</command-message>)?(?:\s*<command-args>(.*)</command-args>)?",
    re.DOTALL,
)
_REMINDER = re.compile(r"<system-reminder>.*?(</system-reminder>|\Z)", re.DOTALL)
# The closing tag repeats the id, so that the pasted text cannot end itself.
_PASTED = re.compile(r"<pasted_content\b([^<>]{0,200})>.*?(</pasted_content\1>|\Z)", re.DOTALL)
_IS_RESULT = re.compile(rb'"type"\s*:\s*"tool_result"')
# A pattern finds plain bytes sooner than `in` does, and the hook may search a whole log.
_USER, _QUEUED = re.compile(b'"user"'), re.compile(b'"queued_command"')
_ANSWERS, _REASON = re.compile(b'"answers"'), re.compile(b"he user said:")


def fits(row: Row) -> bool:
    kind = text(row.get("type"))
    if kind in ("user", "assistant"):
        return "content" in table(row.get("message"))
    if kind in _ROWS_WITHOUT_MESSAGE:
        return _ROWS_WITHOUT_MESSAGE[kind] in row
    is_label = len(row) <= 4 and row.keys().isdisjoint(("command", "state", "answers"))  # A title.
    return "type" in row and "sessionId" in row and ("parentUuid" in row or is_label)


def header(row: Row, path: Path) -> Header:
    """A subagent's rows lie under `SESSION/subagents/`, beside `SESSION.jsonl`."""
    for folder in path.parents[:4]:
        if folder.name == "subagents":
            return Header("", _agent(row), folder.parent.parent / f"{folder.parent.name}.jsonl")
    if _agent(row) and path.name.startswith("agent-"):  # As older versions laid them out.
        return Header("", _agent(row), path.parent / f"{text(row.get('sessionId'))}.jsonl")
    return Header()


def subagent_log(transcript: Path, agent: str) -> Path | None:
    name = f"agent-{agent}.jsonl"
    logs = (transcript.parent / transcript.stem / "subagents").rglob("agent-*.jsonl")
    return next((log for log in logs if log.name == name), None)


def steps(row: Row) -> Iterator[Step]:
    kind, content = row.get("type"), table(row.get("message")).get("content")
    session, agent, point = text(row.get("sessionId")), _agent(row), text(row.get("uuid"))
    where = session, agent, text(row.get("timestamp")), text(row.get("cwd"))
    parts = tables(content)
    if kind == "assistant":
        if (said := joined(texts(content))) or point:
            yield Step(*where, said=said, point=point)
        for part in parts:
            if part.get("type") == "tool_use":
                arguments = table(part.get("input"))
                call = call_of(part.get("id"), part.get("name"), arguments, SHELL_TOOLS)
                yield Step(*where, call=call)
        return
    if kind == "user" and (results := [p for p in parts if p.get("type") == "tool_result"]):
        for result in results:
            # The row has one decision. With several results, nothing says whose it is.
            yield from _result(where, row if len(results) == 1 else {}, result)
        if point:
            yield Step(*where, point=point)
        return
    # Rows form a tree. Parallel calls branch it too, so only a turn's opening row can rewind.
    parent, queued = text(row.get("parentUuid")), table(row.get("attachment"))
    if point and row.get("parentUuid", "") is None and row.get("subtype") != "compact_boundary":
        parent = "" if row.get("isCompactSummary") or agent else START
    if kind == "user":
        prompt = "" if row.get("isCompactSummary") else _prompt(row, content)
        yield Step(*where, back_to="" if agent else parent, prompt=prompt, point=point)
    elif queued.get("type") == "queued_command":  # Typed while the agent was at work.
        yield Step(*where, prompt=_prompt(queued, queued.get("prompt")), point=point)
    elif point:
        yield Step(*where, point=point, follows=parent)
    news = table(row.get("data"))
    if kind == "progress" and (inner := table(news.get("message"))).get("type") != "progress":
        # Some versions write a subagent's rows only here.
        subagent = {"isSidechain": True, "agentId": news.get("agentId", row.get("parentToolUseID"))}
        shared = {key: row.get(key) for key in ("sessionId", "timestamp", "cwd")}
        yield from steps({**shared, **inner, **subagent})


def may_matter(line: bytes) -> bool:
    # Inside a string these quotes would be escaped, so they only match keys and whole values.
    if not _USER.search(line):
        return bool(_QUEUED.search(line))
    return bool(not _IS_RESULT.search(line) or _ANSWERS.search(line) or _REASON.search(line))


def _agent(row: Row) -> str:
    return text(row.get("agentId")) or "subagent" if row.get("isSidechain") else ""


def _prompt(holder: Row, content: object) -> str:
    if (
        holder.get("isMeta")
        or holder.get("promptSource") == "system"
        or holder.get("commandMode", "prompt") != "prompt"
        or table(holder.get("origin")).get("kind", "human") != "human"
    ):
        return ""
    return joined(map(_as_typed, texts(content)))


def _as_typed(message: str) -> str:
    message = _own_words(message)
    if command := _SLASH_COMMAND.match(message):
        # The host's own, such as /exit, come name first. Bare, they ask nothing of the agent.
        is_bare = message.startswith("<command-name>") and not (command[2] or "").strip()
        return "" if is_bare else f"{command[1]} {command[2] or ''}".strip()
    if message.startswith("<bash-input>"):
        return "!" + message.removeprefix("<bash-input>").partition("</bash-input>")[0]
    message = after_elements(message)
    return "" if _WRITTEN_BY_HOST.match(message) else message


def _own_words(typed: str) -> str:
    return _REMINDER.sub("", _PASTED.sub("[pasted text]", typed)).strip()


def _result(where: tuple[str, str, str, str], row: Row, result: Row) -> Iterator[Step]:
    call_id, recorded = text(result.get("tool_use_id")), _outcome(row)
    shown, typed = RAN, None
    if result.get("is_error"):
        error = joined(texts(result.get("content")))
        shown = next((outcome for form, outcome in _ERRORS if form.match(error)), UNKNOWN)
        if error.startswith(_BY_PERSON):
            # An interruption leaves the same words, but no reason.
            typed = _TYPED_WITH_REFUSAL.search(error)
            shown = DENIED if typed else REFUSED
    yield Step(*where, result=(call_id, recorded or shown))
    if typed and not (recorded and recorded.executed):
        # An MCP server writes its own errors, so there only a recorded verdict will do.
        tools = ".+" if recorded and recorded.review else "(?!mcp__).+"
        yield Step(*where, prompt=_own_words(typed[1]), via=(call_id, tools))
    elif "answers" in (reply := table(row.get("toolUseResult"))) and "afkTimeoutMs" not in reply:
        lines = []
        for question, answer in table(reply["answers"]).items():
            note = table(table(reply.get("annotations")).get(question))
            if not note.get("unanswered"):
                lines.append(answered(question, joined([text(answer), text(note.get("notes"))])))
        prompt = _own_words(joined([*lines, text(reply.get("response"))]))
        yield Step(*where, prompt=prompt, via=(call_id, "AskUserQuestion"))


def _outcome(row: Row) -> CallOutcome | None:
    permission, denial = table(row.get("permissionDecision")), row.get("toolDenialKind")
    if not (permission or denial):
        return None
    by_person = permission.get("source") in _PEOPLE
    if permission.get("decision") == "reject":
        return DENIED if by_person else REFUSED
    ran = row.get("toolDenialAfterRun") or row.get("toolCallEnded") == "stopped_during_run"
    if permission.get("decision") == "accept":
        return CallOutcome(bool(ran or not denial), "approved" if by_person else None)
    if not denial:
        return None
    unanswered = row.get("toolDenialUnanswered") or row.get("toolDenialFromHost")
    return RAN if ran else DENIED if denial == "user-rejected" and not unanswered else REFUSED


FORMAT = LogFormat("Claude Code", fits, steps, header, may_matter)
