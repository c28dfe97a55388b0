"""Gemini CLI's chats: `~/.gemini/tmp/*/chats/session-*.jsonl`, or one `.json` document."""

import re
from collections.abc import Iterator
from pathlib import Path

from jevcal.cases.transcripts.conversation import (
    CANCELLED,
    DENIED,
    ONLY_REFUSALS,
    RAN,
    REFUSED,
    START,
    UNKNOWN,
    Header,
    LogFormat,
    Row,
    Step,
    after_elements,
    answered,
    call_of,
    decoded,
    joined,
    table,
    tables,
    text,
    texts,
)

SHELL_TOOLS = ("run_shell_command",)
_WRITTEN_BY_HOST = re.compile(
    r"<scratchpad>|This is the Gemini CLI\."
    r"|System: |Please continue\.\Z|I ran the following shell command:|Here is the user's editor"
    r"|Here is a summary of changes in the user's editor"
)
_ADDED_BY_HOST = re.compile(r"(--- Content from referenced files ---|<hook_context>).*", re.DOTALL)
_BY_PERSON = re.compile(r"User denied execution|User did not allow")
_BY_RULE = re.compile(
    r'Tool execution (blocked|denied|for)|Agent execution stopped by hook|Tool "\w+" not found'
)
_MAY_MATTER = re.compile(rb'"(user|\$rewindTo|messages|ask_user)"')


def fits(row: Row) -> bool:
    return ("sessionId" in row and "projectHash" in row) or (
        row.get("type") == "gemini" and "content" in row and "id" in row
    )


def header(row: Row, path: Path) -> Header | None:
    if not (own := text(row.get("sessionId"))):
        return None
    if row.get("kind") != "subagent":
        return Header(own)
    session = path.parent.name  # A subagent's chat lies in a folder named for its parent.
    logs = path.parent.parent.glob("session-*.jsonl")
    found = (log for log in logs if log.stem.endswith(session[:8]))
    return Header(session, own, max(found, default=None))


def steps(row: Row) -> Iterator[Step]:
    messages = table(row.get("$set", row)).get("messages")
    if "$rewindTo" in row:
        yield Step(back_to=START)  # As Gemini CLI does for an id that it does not know.
        yield Step(back_to=text(row["$rewindTo"]))
    elif isinstance(messages, list):
        yield Step(back_to=START)
        for message in tables(messages):
            yield from _message(message)
    else:
        yield from _message(row)


def may_matter(line: bytes) -> bool:
    return _MAY_MATTER.search(line) is not None and (
        b'"functionResponse"' not in line or b'"ask_user"' in line or b'"messages"' in line
    )


def _message(message: Row) -> Iterator[Step]:
    step, content = Step(time=text(message.get("timestamp"))), message.get("content")
    yield step._replace(point=text(message.get("id")))  # A rewind removes the message it names.
    if message.get("type") == "user":
        if not any("functionResponse" in part for part in tables(content)):
            parts = map(after_elements, texts(message.get("displayContent") or content))
            typed = joined(each for each in parts if not _WRITTEN_BY_HOST.match(each))
            yield step._replace(prompt=_ADDED_BY_HOST.sub("", typed).strip())
    elif message.get("type") == "gemini":
        yield step._replace(said=joined(texts(content)))
        for each in tables(message.get("toolCalls")):
            yield from _call(step._replace(time=text(each.get("timestamp")) or step.time), each)


def _call(step: Step, record: Row) -> Iterator[Step]:
    arguments, status = table(record.get("args")), record.get("status")
    call = call_of(record.get("id"), record.get("name"), arguments, SHELL_TOOLS)
    parts = (table(part.get("functionResponse")) for part in tables(record.get("result")))
    response = table(next((part for part in parts if part), {}).get("response"))
    error = text(response.get("error"))
    if status == "cancelled":  # Also when the user stops a command that is running.
        call.end(DENIED if not response or _BY_PERSON.search(error) else CANCELLED, step.time)
    elif status == "error":
        call.end(REFUSED if _BY_RULE.match(error) else UNKNOWN, step.time)
    elif status == "success":
        call.end(RAN, step.time)
    call.ended = step.time
    yield step._replace(call=call)
    if call.tool == "ask_user":
        answers = table(decoded(response.get("output")).get("answers"))
        lines = (
            answered(text(each.get("question")), text(answers.get(str(number))))
            for number, each in enumerate(tables(arguments.get("questions")))
        )
        yield step._replace(prompt=joined(lines), via=(call.id, "ask_user"))


FORMAT = LogFormat(
    "Gemini CLI", fits, steps, header, may_matter, ONLY_REFUSALS.format("Gemini CLI")
)
