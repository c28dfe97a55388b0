"""Cursor's transcripts: `~/.cursor/projects/*/agent-transcripts/`. They hold no results."""

import re
from collections.abc import Iterator
from pathlib import Path

from jevcal.cases.transcripts.conversation import (
    Header,
    LogFormat,
    Row,
    Step,
    call_of,
    joined,
    table,
    tables,
    texts,
)

SHELL_TOOLS = ("Shell",)
# Rules, attached files and the like surround what the user typed.
_TYPED = re.compile(r".*<user_query>(.*)</user_query>", re.DOTALL)


def fits(row: Row) -> bool:
    return row.keys() == {"role", "message"} and bool(tables(table(row["message"]).get("content")))


def steps(row: Row) -> Iterator[Step]:
    content = table(row.get("message")).get("content")
    if row.get("role") == "user" and (typed := _TYPED.match(joined(texts(content)))):
        yield Step(prompt=typed[1].strip())
    elif row.get("role") == "assistant":
        yield Step(said=joined(texts(content)))
        for item in tables(content):
            if item.get("type") == "tool_use":
                arguments = table(item.get("input"))
                yield Step(call=call_of(item.get("id"), item.get("name"), arguments, SHELL_TOOLS))


def header(row: Row, path: Path) -> Header | None:
    if path.parent.name != "subagents":
        return None
    session = path.parent.parent
    return Header(session.name, path.stem, session / f"{session.name}.jsonl")


FORMAT = LogFormat(
    "Cursor",
    fits,
    steps,
    header,
    lambda line: b'"user"' in line,
    "Cursor logs record neither a person's verdicts nor whether a command ran.",
)
