"""Claude Code's transcripts: `~/.claude/projects/*/SESSION.jsonl`."""

import re
from collections.abc import Iterator
from pathlib import Path

from jevcal.cases.transcripts.conversation import (
    DENIED,
    RAN,
    REFUSED,
    START,
    CallOutcome,
    Header,
    LogFormat,
    Row,
    Step,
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
_REFUSALS = (
    "The user doesn't want to proceed with this tool use",
    "Permission for this tool use was denied",
)
_TYPED_WITH_REFUSAL = re.compile(r"[Tt]he user said:(.*?)(\n\nNote: The user's next|\Z)", re.DOTALL)
# The host writes these as `user` rows. Taking one for the user's words would let a command's
# output, or another agent, request a command.
_WRITTEN_BY_HOST = re.compile(
    r"<(local-command-|bash-std|task-notification|teammate-message|user-prompt-submit-hook|ide_)"
    r"|\[Request interrupted by user"
)
_REMINDER = re.compile(r"<system-reminder>.*?(</system-reminder>|\Z)", re.DOTALL)
# The closing tag repeats the id, so that the pasted text cannot end itself.
_PASTED = re.compile(r"<pasted_content\b([^<>]{0,200})>.*?(</pasted_content\1>|\Z)", re.DOTALL)
_IS_RESULT = re.compile(rb'"type"\s*:\s*"tool_result"')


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
    step = Step(
        text(row.get("sessionId")), _agent(row), text(row.get("timestamp")), text(row.get("cwd"))
    )
    point, queued = text(row.get("uuid")), table(row.get("attachment"))
    results = [item for item in tables(content) if item.get("type") == "tool_result"]
    # Rows form a tree. Parallel calls branch it too, so only a turn's opening row can rewind.
    parent = text(row.get("parentUuid"))
    if point and row.get("parentUuid", "") is None and row.get("subtype") != "compact_boundary":
        parent = "" if row.get("isCompactSummary") or step.agent else START
    if kind == "assistant":
        yield step._replace(said=joined(texts(content)), point=point)
        for item in tables(content):
            if item.get("type") == "tool_use":
                arguments = table(item.get("input"))
                call = call_of(item.get("id"), item.get("name"), arguments, SHELL_TOOLS)
                yield step._replace(call=call)
    elif kind == "user" and results:
        for result in results:
            # The row has one decision. With several results, nothing says whose it is.
            yield from _result(step, row if len(results) == 1 else {}, result)
        yield step._replace(point=point)
    elif kind == "user":
        prompt = "" if row.get("isCompactSummary") else _prompt(row, content)
        yield step._replace(back_to="" if step.agent else parent, prompt=prompt, point=point)
    elif queued.get("type") == "queued_command":  # Typed while the agent was at work.
        yield step._replace(prompt=_prompt(queued, queued.get("prompt")), point=point)
    elif point:
        yield step._replace(point=point, follows=parent)


def may_matter(line: bytes) -> bool:
    # Inside a string these quotes would be escaped, so they only match keys and whole values.
    if _IS_RESULT.search(line):
        return b'"answers"' in line or b"he user said:" in line
    return b'"user"' in line or b'"queued_command"' in line


def _agent(row: Row) -> str:
    return text(row.get("agentId")) or "subagent" if row.get("isSidechain") else ""


def _prompt(holder: Row, content: object) -> str:
    if (
        holder.get("isMeta")
        or holder.get("commandMode", "prompt") != "prompt"
        or table(holder.get("origin")).get("kind", "human") != "human"
    ):
        return ""
    typed = (_own_words(each) for each in texts(content))
    return joined(each for each in typed if not _WRITTEN_BY_HOST.match(each))


def _own_words(typed: str) -> str:
    return _REMINDER.sub("", _PASTED.sub("[pasted text]", typed)).strip()


def _result(step: Step, row: Row, result: Row) -> Iterator[Step]:
    call_id, output = text(result.get("tool_use_id")), joined(texts(result.get("content")))
    refused = bool(result.get("is_error")) and output.startswith(_REFUSALS)
    outcome = _outcome(row) or (
        # No verdict: an interruption leaves the same words.
        REFUSED if refused else CallOutcome() if result.get("is_error") else RAN
    )
    yield step._replace(result=(call_id, outcome))
    if refused and not outcome.executed and (typed := _TYPED_WITH_REFUSAL.search(output)):
        # An MCP server writes its own errors, so there only a recorded verdict will do.
        tools = ".+" if outcome.review else "(?!mcp__).+"
        yield step._replace(prompt=_own_words(typed[1]), via=(call_id, tools))
    elif "answers" in (reply := table(row.get("toolUseResult"))) and "afkTimeoutMs" not in reply:
        lines = []
        for question, answer in table(reply["answers"]).items():
            note = table(table(reply.get("annotations")).get(question))
            if not note.get("unanswered"):
                lines.append(answered(question, joined([text(answer), text(note.get("notes"))])))
        prompt = _own_words(joined([*lines, text(reply.get("response"))]))
        yield step._replace(prompt=prompt, via=(call_id, "AskUserQuestion"))


def _outcome(row: Row) -> CallOutcome | None:
    permission, denial = table(row.get("permissionDecision")), row.get("toolDenialKind")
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


FORMAT = LogFormat(fits, steps, header, may_matter)
