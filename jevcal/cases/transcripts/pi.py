"""pi's sessions: `~/.pi/agent/sessions/*/*.jsonl`."""

import re
from collections.abc import Iterator
from pathlib import Path

from jevcal.cases.transcripts.conversation import (
    CANCELLED,
    DENIED,
    RAN,
    REFUSED,
    REFUSED_AT_OUR_PROMPT,
    START,
    UNKNOWN,
    CallOutcome,
    Header,
    LogFormat,
    Row,
    Step,
    after_elements,
    call_of,
    joined,
    table,
    tables,
    text,
    texts,
)

SHELL_TOOLS = ("bash", "powershell")
_FAILED = re.compile(r"Command (exited with code|aborted|timed out|terminated)[^\n]*\Z")
_NEVER_STARTED = re.compile(
    r'Operation aborted|Tool call "\w+" was not executed|Tool \w+ not found|Validation failed'
    r"|Working directory does not exist|Skipped due to|No result provided"
)


def fits(row: Row) -> bool:
    if row.get("type") == "session":
        return {"id", "timestamp", "cwd"} <= row.keys() and "command" not in row
    return (
        row.get("type") == "message" and "parentId" in row and "role" in table(row.get("message"))
    )


def header(row: Row, path: Path) -> Header | None:
    return Header(text(row.get("id")) or path.stem) if row.get("type") == "session" else None


def steps(row: Row) -> Iterator[Step]:
    message, step = table(row.get("message")), Step(time=text(row.get("timestamp")))
    role, content, point = message.get("role"), message.get("content"), text(row.get("id"))
    # Rows form a tree, and a session can go back to any of them.
    parent = START if row.get("parentId", "") is None else text(row.get("parentId"))
    if row.get("type") == "session":
        yield step._replace(cwd=text(row.get("cwd")))
    elif role == "user":
        prompt = joined(map(after_elements, texts(content)))
        yield step._replace(back_to=parent, prompt=prompt, point=point)
    elif role == "assistant":
        yield step._replace(said=joined(texts(content)), point=point)
        for part in tables(content):
            if part.get("type") == "toolCall":
                arguments = table(part.get("arguments"))
                call = call_of(part.get("id"), part.get("name"), arguments, SHELL_TOOLS)
                yield step._replace(call=call)
    elif role == "toolResult":
        yield from _nested_calls(step, table(message.get("nestedCalls")))
        outcome = _failure(joined(texts(content))) if message.get("isError") else RAN
        yield step._replace(result=(text(message.get("toolCallId")), outcome), point=point)
    elif point:
        yield step._replace(point=point, follows=parent)


def _nested_calls(step: Step, nested: Row) -> Iterator[Step]:
    """Those of a script. The log bounds their number and size."""
    for each in tables(nested.get("calls")):
        call = call_of(each.get("id"), each.get("name"), table(each.get("arguments")), SHELL_TOOLS)
        if each.get("status") == "error":
            # The error is cut short, so it may lack the last line that shows that the command ran.
            outcome = _failure(error := text(each.get("error")))
            is_sure = outcome != REFUSED or error.startswith("jevcal")
            call.end(outcome if is_sure else UNKNOWN, step.time)
        elif each.get("status") == "ok":
            call.end(RAN, step.time)
        is_lost = call.tool in SHELL_TOOLS and call.command is None
        yield step._replace(call=call, lost=1 if is_lost else 0)


def _failure(error: str) -> CallOutcome:
    if _FAILED.match(error.rpartition("\n")[2]):
        return RAN
    if error.startswith(REFUSED_AT_OUR_PROMPT):
        return DENIED
    # What remains is an extension's reason for blocking, in its own words.
    return CANCELLED if _NEVER_STARTED.match(error) else REFUSED


FORMAT = LogFormat("pi", fits, steps, header, lambda line: b'"user"' in line)
