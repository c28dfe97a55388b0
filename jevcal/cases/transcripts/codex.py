"""Codex's rollouts: `~/.codex/sessions/YEAR/MONTH/DAY/rollout-*.jsonl`."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from jevcal.cases.transcripts.conversation import (
    DENIED,
    ONLY_REFUSALS,
    RAN,
    REFUSED,
    CallOutcome,
    Header,
    LogFormat,
    Row,
    Step,
    ToolCall,
    answered,
    decoded,
    joined,
    table,
    tables,
    text,
    texts,
)

SHELL_TOOLS = ("exec_command", "shell_command", "shell", "container.exec", "local_shell")
_KINDS = ("session_meta", "response_item", "event_msg", "turn_context")
_SHELLS = ("bash", "sh", "zsh", "powershell", "pwsh")
# Codex sends its own context, and other agents' messages, as the user.
_WRITTEN_BY_HOST = re.compile(
    r"<(\w+)[ >].*</\1>\Z|</?image\b|# AGENTS\.md instructions", re.DOTALL
)
# A user's message, a rollback or "answers". One first letter makes the search twice as fast.
_MAY_MATTER = re.compile(rb'r(ole"\s*:\s*"user"|olled_back"|s\\")')
_IDE_REQUEST = "## My request for Codex:"
# Matched at the start, where a command's own output never is.
_OUTCOMES = (
    # At its prompt, or while it ran.
    (re.compile(r"Wall time:.*\naborted by user"), CallOutcome()),
    (re.compile(r"Chunk ID:|Exit code:|Wall time:|\{\s*\"output\""), RAN),
    (re.compile(r"(exec command )?rejected by user\Z|[^\n]*Rejected\W+rejected by user\W"), DENIED),
    (re.compile(r"(Command|Tool call) blocked by |[^\n]*\b[Rr]ejected\b"), REFUSED),
)


def fits(row: Row) -> bool:
    return row.get("type") in _KINDS and isinstance(row.get("payload"), dict)


def header(row: Row, path: Path) -> Header | None:
    if row.get("type") != "session_meta":
        return None
    meta = table(row.get("payload"))
    own, subagent = text(meta.get("id")), table(meta.get("source")).get("subagent")
    # A rewind or a fork starts a new file, which continues part of an older one.
    base, continues = table(meta.get("history_base")), None
    if isinstance(end := base.get("end_byte_offset"), int) and end > 0:
        older = [log for log in _rollouts(path, text(base.get("thread_id"))) if log != path]
        continues = (min(older), end) if older and min(older) < path else None
    if not subagent:
        return Header(own, continues=continues)
    parent = text(table(table(subagent).get("thread_spawn")).get("parent_thread_id"))
    session = text(meta.get("session_id")) or parent or own
    logs = _rollouts(path, session) if session != own else []
    return Header(session, own or "subagent", max(logs, default=None), continues)


def _rollouts(path: Path, thread: str) -> list[Path]:
    """A thread's files, which may be of other days."""
    dated = len(path.parents) > 3 and path.parent.name.isdigit()
    logs = path.parents[3].glob("*/*/*/rollout-*") if dated else path.parent.glob("rollout-*")
    return [log for log in logs if thread and thread in log.name]


def steps(row: Row) -> Iterator[Step]:
    payload, step = table(row.get("payload")), Step(time=text(row.get("timestamp")))
    kind, call_id = text(payload.get("type")), text(payload.get("call_id") or payload.get("id"))
    item = table(payload.get("item"))
    if row.get("type") in ("session_meta", "turn_context"):
        yield step._replace(cwd=text(payload.get("cwd")))
    elif kind == "thread_rolled_back" and isinstance(payload.get("num_turns"), int):
        yield step._replace(back_turns=payload["num_turns"])
    elif kind == "item_completed" and item.get("type") == "CommandExecution":
        # A command that a script of the agent's started has no other record.
        call = ToolCall(text(item.get("id")), "exec_command", command_in(item))
        # "failed" is also the status of one whose approval could not be had.
        ran = item.get("status") == "completed" or item.get("exit_code") is not None
        outcome = REFUSED if item.get("status") == "declined" else RAN if ran else CallOutcome()
        yield step._replace(call=call)
        yield step._replace(result=(call.id, outcome))
    elif row.get("type") != "response_item":
        return
    elif payload.get("role") == "user":
        yield step._replace(prompt=joined(map(_request, _typed(payload))))
    elif payload.get("role") == "assistant":
        yield step._replace(said=joined(texts(payload.get("content"))))
    elif kind.endswith("_call"):
        tool = "local_shell" if kind == "local_shell_call" else text(payload.get("name"))
        arguments = decoded(payload.get("arguments") or payload.get("action"))
        command = command_in(arguments) if tool in SHELL_TOOLS else None
        yield step._replace(call=ToolCall(call_id, tool, command))
    elif kind.endswith("_call_output"):
        output = joined(texts(payload.get("output")))
        outcome = next((each for form, each in _OUTCOMES if form.match(output)), CallOutcome())
        yield step._replace(result=(call_id, outcome))
        if output.startswith('{"answers"'):
            answers = table(decoded(output).get("answers")).items()
            prompt = joined(answered(name, _chosen(each)) for name, each in answers)
            yield step._replace(prompt=prompt, via=(call_id, "request_user_input"))


def may_matter(line: bytes) -> bool:
    return _MAY_MATTER.search(line) is not None


def command_in(arguments: Row) -> str | None:
    """The command as a person would type it.

    >>> command_in({"command": ["bash", "-lc", "make test"]}), command_in({"cmd": ["ls", "a b"]})
    ('make test', "ls 'a b'")
    """
    argv = arguments.get("cmd", arguments.get("command"))
    if not (isinstance(argv, list) and argv and all(isinstance(word, str) for word in argv)):
        return argv if isinstance(argv, str) else None
    is_shell = PureWindowsPath(argv[0]).stem.lower() in _SHELLS
    if is_shell and len(argv) == 3 and argv[1].lower() in ("-c", "-lc", "-command"):
        return str(argv[2])
    return shlex.join(argv)


def _typed(message: Row) -> list[str]:
    """The user's own parts. Newer versions say who wrote each."""
    parts = tables(message.get("content"))
    about = table(message.get("internal_chat_message_metadata_passthrough"))
    authors = [table(each.get("provenance")) for each in tables(about.get("content_item_metadata"))]
    if len(authors) == len(parts):
        pairs = zip(parts, authors, strict=True)
        parts = [part for part, author in pairs if author.get("type", "user") == "user"]
    return [each for each in texts(parts) if not _WRITTEN_BY_HOST.match(each)]


def _request(typed: str) -> str:
    """An editor puts its open files and selection before what the user typed."""
    from_ide = typed.startswith("# Context from my IDE")
    return typed.rpartition(_IDE_REQUEST)[2].strip() if from_ide else typed


def _chosen(answer: Any) -> str:
    chosen = table(answer).get("answers")
    return ", ".join(map(text, chosen)) if isinstance(chosen, list) else ""


FORMAT = LogFormat(fits, steps, header, may_matter, ONLY_REFUSALS.format("Codex"))
