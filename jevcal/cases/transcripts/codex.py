"""Codex's rollouts: `rollout-*.jsonl` or `.jsonl.zst` in `~/.codex/sessions` and beside it."""

import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

from jevcal.cases.transcripts.codex_scripts import ITEM, settled
from jevcal.cases.transcripts.conversation import (
    DENIED,
    ONLY_REFUSALS,
    RAN,
    REFUSED,
    UNKNOWN,
    Header,
    LogFormat,
    Row,
    Step,
    ToolCall,
    after_elements,
    answered,
    decoded,
    iso_time,
    joined,
    table,
    tables,
    text,
    texts,
)

SHELL_TOOLS = ("exec_command", "shell_command", "shell", "container.exec", "local_shell")
_KINDS = ("session_meta", "response_item", "event_msg", "turn_context")
_FOLDERS = ("sessions", "archived_sessions")
_SHELLS = ("bash", "sh", "zsh", "powershell", "pwsh")
# Codex sends its own context, and other agents' messages, as the user.
_WRITTEN_BY_HOST = re.compile(
    r"<(\w+)[ >].*</\1>\Z|</?image\b|# AGENTS\.md instructions"
    r"|Another language model started to solve this problem|Warning: (apply_patch|The maximum)",
    re.DOTALL,
)
# A user's message, a rollback or "answers". One first letter makes the search twice as fast.
_MAY_MATTER = re.compile(rb'r(ole"\s*:\s*"user"|olled_back"|s\\")')
_IDE_REQUEST = "## My request for Codex:"
# Matched at the start, where a command's own output never is.
_OUTCOMES = (
    (re.compile(r"Script (completed|failed|running|terminated)"), UNKNOWN),  # See `codex_scripts`.
    # At its prompt, or while it ran.
    (re.compile(r"Wall time:.*\naborted by user"), UNKNOWN),
    (re.compile(r"Command: |Chunk ID:|Exit code:|Wall time:|\{\s*\"output\""), RAN),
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
    lists_commands = meta.get("history_mode") == "paginated"
    if isinstance(end := base.get("end_byte_offset"), int) and end > 0:
        older = [
            log for log in _rollouts(path, text(base.get("thread_id"))) if log.name < path.name
        ]
        continues = (older[0], end) if older else None
    if not subagent:
        return Header(own, continues=continues, lists_commands=lists_commands)
    parent = text(table(table(subagent).get("thread_spawn", meta)).get("parent_thread_id"))
    session = text(meta.get("session_id")) or parent or own
    logs = _rollouts(path, session) if session != own else []
    return Header(session, own or "subagent", logs[-1] if logs else None, continues, lists_commands)


def _rollouts(path: Path, thread: str) -> list[Path]:
    """A thread's files, oldest first. They may be of other days, or archived."""
    dated = len(path.parents) > 4 and path.parent.name.isdigit()
    top = path.parents[3] if dated else path.parent
    folders = {top}
    if top.name in _FOLDERS:
        folders |= {top.with_name(name) for name in _FOLDERS}
    name = f"rollout-*{thread}*"
    if not re.fullmatch(r"[\w-]+", thread):
        return []
    patterns = (name, f"[0-9]*/[0-9]*/[0-9]*/{name}")
    logs = (log for folder in folders for pattern in patterns for log in folder.glob(pattern))
    return sorted(logs, key=lambda log: log.name)


def steps(row: Row) -> Iterator[Step]:
    payload, step = table(row.get("payload")), Step(time=_in_utc(text(row.get("timestamp"))))
    kind, call_id = text(payload.get("type")), text(payload.get("call_id") or payload.get("id"))
    item = table(payload.get("item"))
    if row.get("type") in ("session_meta", "turn_context"):
        yield step._replace(cwd=text(payload.get("cwd")))
    elif kind == "thread_rolled_back" and isinstance(payload.get("num_turns"), int):
        yield step._replace(back_turns=payload["num_turns"])
    elif kind == "item_completed" and item.get("type") == "CommandExecution":
        # A command that a script of the agent's started has no other record.
        # "failed" is also the status of one whose approval could not be had.
        ran = item.get("status") == "completed" or item.get("exit_code") is not None
        outcome = REFUSED if item.get("status") == "declined" else RAN if ran else UNKNOWN
        folder = text(item.get("cwd"))
        if folder.startswith("file://"):
            folder = re.sub("^/(?=[A-Za-z]:)", "", unquote(folder.removeprefix("file://")))
        call = ToolCall(
            text(item.get("id")), ITEM, command_in(item), "", outcome, step.time, folder
        )
        yield Step(time=iso_time(payload.get("started_at_ms")) or step.time, call=call)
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
        script = text(payload.get("input")) if tool == "exec" else ""
        folder = text(arguments.get("workdir") or arguments.get("working_directory"))
        call = ToolCall(call_id, tool, command, cwd=folder, script=script)
        is_input = tool == "write_stdin" and re.search(
            r"\w.*\n", text(arguments.get("chars"))[-99:]
        )
        yield step._replace(call=call, lost=1 if is_input else 0)
    elif kind.endswith("_call_output"):
        output = joined(texts(payload.get("output")))
        outcome = next((each for form, each in _OUTCOMES if form.match(output)), UNKNOWN)
        yield step._replace(result=(call_id, outcome), output="" if outcome == RAN else output)
        if output.startswith('{"answers"'):
            answers = table(decoded(output).get("answers")).items()
            prompt = joined(answered(name, _chosen(each)) for name, each in answers)
            yield step._replace(prompt=prompt, via=(call_id, "request_user_input"))


def _in_utc(time: str) -> str:
    """As Codex writes it, so that times compare as text.

    >>> _in_utc("2026-12-01 10:30:00+01:00")
    '2026-12-01T09:30:00.000Z'
    """
    if time[10:11] == "T" and time.endswith("Z"):
        return time
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return time
    return iso_time(round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))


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
    return [after_elements(each) for each in texts(parts) if not _WRITTEN_BY_HOST.match(each)]


def _request(typed: str) -> str:
    """An editor or the app puts its files and selection before what the user typed."""
    return typed.rpartition(_IDE_REQUEST)[2].strip() if typed.startswith("# ") else typed


def _chosen(answer: Any) -> str:
    chosen = table(answer).get("answers")
    return ", ".join(map(text, chosen)) if isinstance(chosen, list) else ""


FORMAT = LogFormat("Codex", fits, steps, header, may_matter, ONLY_REFUSALS.format("Codex"), settled)
