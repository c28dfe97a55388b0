"""Coding agents' session logs: the commands, what led to each, and what a person said to it.

Import reads a log whole. The hook reads just enough of its end to reach the same context.
"""

import gzip
import io
import json
import math
import os
import re
import sys
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from jevcal.cases.transcripts import claude, codex, copilot, cursor, gemini
from jevcal.cases.transcripts.conversation import (
    KEPT_CALLS,
    KEPT_PROMPTS,
    START,
    CallOutcome,
    Conversation,
    Header,
    LogFormat,
    Row,
    Step,
    ToolCall,
    decoded,
    shell_name,
    table,
)
from jevcal.errors import InputError
from jevcal.text import counted

FORMATS = (codex.FORMAT, gemini.FORMAT, copilot.FORMAT, claude.FORMAT, cursor.FORMAT)
_HEAD_LINES = 200
_GZIP = b"\x1f\x8b"
_BLOCK = 1 << 18
_OPENS_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|\{[ \t]*\r?\n)")
_SIDECAR = re.compile(
    r"/(agent-[^/]*\.meta\.json|sessions-index\.json|journal\.jsonl|logs\.json"
    r"|checkpoint-[^/]*\.json)\Z"
    r"|/(workflows|tool-results|tool-outputs|checkpoints|memory|rewind-snapshots)/"
    r"(?!(.*/)?agent-[^/]*\.jsonl\Z)"
    # An agent's home also holds its settings and credentials.
    r"|\A/\.(claude|codex|gemini|copilot|cursor)/(?!(projects|\w*sessions|tmp|session-state)/)"
)


def is_transcript(sample: Sequence[Row]) -> bool:
    """Whether a file's first records are those of an agent's session log."""
    return _format_of(sample) is not None


def without_sidecars(paths: Sequence[Path]) -> list[Path]:
    """A folder's files, less those that agents keep beside their logs."""
    homes = {path.parent for path in paths if path.name == "events.jsonl" and _format_at(path)}
    if homes:  # Copilot CLI keeps a session's working files in its folder.
        paths = [p for p in paths if p.name == "events.jsonl" or homes.isdisjoint(p.parents)]
    root = Path(os.path.commonpath([path.absolute().parent for path in paths] or [Path()])).parent
    names = {path: f"/{path.absolute().relative_to(root).as_posix()}" for path in paths}
    kept = [path for path in paths if not _SIDECAR.search(names[path])]
    # Away from any log, a file of such a name is the user's own.
    return kept if len(kept) < len(paths) and any(map(_format_at, kept)) else list(paths)


def read_transcript(
    source: Path | Sequence[Row], name: str = "the log"
) -> tuple[list[dict[str, Any]], list[str]]:
    """A native case for each shell command, in order and ready for replay, and any warnings."""
    with _opened(source) as file:
        form = _format_of(map(decoded, file)) or claude.FORMAT
        log = _Log(file, form, source if isinstance(source, Path) else Path())
        cases, damaged = _cases(log), log.damaged
    warnings = [form.caveat] if form.caveat and cases else []
    if damaged:
        warnings.append(
            f"Left out {counted(damaged, 'damaged line')} of {name}, "
            "with any commands and verdicts there."
        )
    return cases, warnings


class Latest(NamedTuple):
    """The end of a log: the context of the next call, and the calls before it."""

    context: dict[str, Any]
    calls: list[ToolCall]
    outcomes: dict[str, CallOutcome]  # By call id, whichever agent made the call.


def read_latest(
    path: Path, agent: str = "", description: str = "", prompts: int = KEPT_PROMPTS
) -> Latest | None:
    """What import would give the next call of the main agent, or of a subagent, if it can tell."""
    conversation, inherited = Conversation(prompts), []
    try:
        if not (path.is_file() and (form := _format_at(path))):
            return None
        if form is claude.FORMAT and agent:
            path = claude.subagent_log(path, agent) or path
        with _opened(path) as file:
            log = _Log(file, form, path)
            agent = log.header.agent or (agent if form is claude.FORMAT else "")
            session, steps = log.last_steps(prompts)
    except (OSError, InputError):
        return None
    for step in steps:
        conversation.see(step)
    if (parent := log.header.parent) and parent != path:
        with suppress(OSError, InputError), _opened(parent) as file:
            inherited = _prompts_by_time(_Log(file, form, parent).last_steps(prompts)[1], prompts)
    context = conversation.context(session, agent, description, _as_of(inherited, ""))
    outcomes: dict[str, CallOutcome] = {}
    for call_id, outcome in (step.result for step in steps if step.result):
        outcomes[call_id] = outcomes.get(call_id, CallOutcome()).then(outcome)
    return Latest(context, conversation.calls(session, agent), outcomes)


def lines_backward(file: BinaryIO, end: int = sys.maxsize) -> Iterator[bytes]:
    # Not mmap: if the file shrank meanwhile, a signal would end the hook, and the command run.
    end, rest = min(file.seek(0, os.SEEK_END), end), list[bytes]()
    while end:
        start = file.seek(max(end - _BLOCK, 0))
        # Faster than `split`, which looks at each byte in turn.
        first, *lines = io.BytesIO(file.read(end - start)).readlines() or [b""]
        if lines and lines[-1].endswith(b"\n"):
            lines.append(b"")
        if lines or first.endswith(b"\n"):
            yield b"".join([*lines[-1:], *reversed(rest)])
            yield from reversed(lines[:-1])
            rest = []
        rest.append(first)
        end = start
    yield b"".join(reversed(rest))


class _Log:
    def __init__(self, file: BinaryIO, form: LogFormat, path: Path) -> None:
        self.file, self.form, self.damaged = file, form, 0
        path = path.absolute()
        file.seek(0)
        rows = filter(None, map(decoded, islice(filter(bytes.strip, file), _HEAD_LINES)))
        headers = (form.header(row, path) for row in rows if form.fits(row))
        named = Header(path.parent.name if path.stem == "events" else path.stem)
        self.header = next(filter(None, headers), Header() if form is claude.FORMAT else named)

    def steps(self) -> Iterator[Step]:
        self.file.seek(0)
        for line in filter(bytes.strip, self.file):
            row = decoded(line)
            # A line with no end may be half written, as the session can be running.
            self.damaged += not row and line.endswith(b"\n")
            yield from self._steps_of(row)

    def earlier_steps(self) -> Iterator[Step]:
        for line in reversed(list(self._earlier_lines())):
            yield from self._steps_of(decoded(line))

    def _earlier_lines(self) -> Iterator[bytes]:
        """What stands of the logs that this one continues, newest first."""
        if self.header.continues:
            path, end = self.header.continues
            with suppress(OSError, InputError), _opened(path) as file:
                yield from lines_backward(file, end)
                yield from _Log(file, self.form, path)._earlier_lines()

    def last_steps(self, prompts: int) -> tuple[str, list[Step]]:
        """The latest session, and as few steps as leave its agent where all of them would.

        Going back, every line is parsed until the agent's last words and calls are found. After
        that, only lines that may be prompts or rewinds, and those that these refer to.
        """
        kept: list[Step] = []
        # While anything is sought, a later rewind may have withdrawn the line.
        sought: dict[tuple[str, str], bytes] = {}
        calls: set[object] = set()
        session, heard, may_matter, needed = None, False, self.form.may_matter, float(prompts)
        agent, recent, crossed = self.header.agent, True, False
        for line in chain(lines_backward(self.file), self._earlier_lines()):
            if not (
                recent
                or may_matter(line)
                or (sought and any(each in line for each in sought.values()))
            ):
                continue
            for step in reversed(list(self._steps_of(decoded(line)))):
                kept.append(step)
                if sought.pop((step.agent, step.point), None) is not None:
                    crossed |= step.session != session  # One session continues another.
                if step.call:
                    sought.pop(("<call>", step.call.id), None)
                if session is None and (step.prompt or step.said or step.call or step.result):
                    session = step.session
                if step.back_turns:  # Any of the prompts before it may be withdrawn.
                    needed = math.inf
                if step.session == session and step.agent == agent:
                    typed = bool(step.prompt) and not (step.via or agent)
                    heard = heard or (not sought and (typed or bool(step.said)))
                    needed -= typed and not sought
                    if step.call:
                        calls.add(step.call.id or object())
                for point in {step.back_to, step.follows} - {"", START}:
                    sought[step.agent, point] = _spelling(point)
                if step.via and step.prompt:
                    sought["<call>", step.via[0]] = _spelling(step.via[0])
            recent = crossed or not heard or len(calls) < KEPT_CALLS
            if needed <= 0 and not (recent or sought):
                break
        return self.header.session if session is None else session, kept[::-1]

    def _steps_of(self, row: Row) -> Iterable[Step]:
        session, agent, steps = self.header.session, self.header.agent, self.form.steps(row)
        if not session:
            return steps
        return (step._replace(session=session, agent=step.agent or agent) for step in steps)


def _cases(log: _Log) -> list[dict[str, Any]]:
    conversation, cwd = Conversation(), ""
    inherited = _parents_prompts(log.header.parent, log.form)
    cases: list[dict[str, Any]] = []
    by_id: dict[str, dict[str, Any]] = {}
    for step in log.earlier_steps():
        conversation.see(step)
    for step in log.steps():
        call, cwd = step.call, step.cwd or cwd
        call_id = call.id if call else step.result[0] if step.result else ""
        case, outcome = by_id.get(call_id), None
        if call and call.command is not None:
            # Rows are written again on a resume, and some models use one id for every call.
            if case is None or case["command"] != call.command:
                prompts = _as_of(inherited, step.time)
                context = conversation.context(step.session, step.agent, call.description, prompts)
                case = {
                    "id": call.id,
                    "command": call.command,
                    "context": context | {"cwd": cwd or None},
                    "facts": {"tool": shell_name(call.tool)},
                    "time": step.time,
                    "session": step.session,
                }
                cases.append(case)
            if call.id:
                by_id[call.id] = case
            outcome = call.outcome
        elif step.result:
            outcome = step.result[1]
        if case and outcome:
            case |= CallOutcome(case.get("executed"), case.get("review")).then(outcome)._asdict()
        conversation.see(step)
    return [
        {key: value for key, value in case.items() if value not in (None, "") or key == "command"}
        for case in cases
    ]


_Timeline = list[tuple[str, tuple[str, ...]]]


def _parents_prompts(path: Path | None, form: LogFormat) -> _Timeline:
    try:
        return _read_prompts(path, form, path.stat().st_mtime_ns) if path else []
    except (OSError, ValueError, InputError):
        return []


@lru_cache(maxsize=1)  # A session's subagents are read one after another.
def _read_prompts(path: Path, form: LogFormat, _version: int) -> _Timeline:
    with _opened(path) as file:
        log = _Log(file, form, path)
        return _prompts_by_time(chain(log.earlier_steps(), log.steps()), KEPT_PROMPTS)


def _prompts_by_time(steps: Iterable[Step], kept: int) -> _Timeline:
    conversation, timeline, time = Conversation(kept), _Timeline(), ""
    for step in steps:
        conversation.see(step)
        time = max(time, step.time)
        if step.prompt or step.said or step.call or step.back_to or step.back_turns:
            timeline.append((time, conversation.prompts(step.session)))
    return timeline


def _as_of(timeline: _Timeline, time: str) -> tuple[str, ...]:
    """The prompts that stood at an ISO time, or at the end."""
    known = bisect_right(timeline, time, key=lambda entry: entry[0]) if time else len(timeline)
    return timeline[known - 1][1] if known else ()


def _spelling(name: str) -> bytes:
    """Bytes that any line which names this id holds, however it escapes text."""
    return re.split(r"[^A-Za-z0-9_-]", name)[0].encode()


def _format_of(rows: Iterable[Row]) -> LogFormat | None:
    return next((form for row in rows for form in FORMATS if form.fits(table(row))), None)


def _format_at(path: Path) -> LogFormat | None:
    with suppress(OSError, InputError), _opened(path) as file:
        return _format_of(map(decoded, islice(file, _HEAD_LINES)))
    return None


@contextmanager
def _opened(source: Path | Sequence[Row]) -> Iterator[BinaryIO]:
    """A log as JSON Lines."""
    if not isinstance(source, Path):
        yield io.BytesIO("\n".join(json.dumps(row, default=str) for row in source).encode())
        return
    try:
        with source.open("rb") as raw:
            file = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == _GZIP else raw
            head = file.read(1_000)
            file.seek(0)
            rows = _documents(file.read()) if _OPENS_DOCUMENT.match(head) else None
            file.seek(0)
            with _opened(rows) if rows else nullcontext(file) as lines:
                yield lines
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{source} is a damaged or unfinished gzip file.") from None


def _documents(data: bytes) -> list[Row] | None:
    """The rows of an array, or of pretty-printed objects. None if the text is neither."""
    rows, end = [], 0
    try:
        content = data.decode("utf-8-sig")
        while start := re.compile(r"\S").search(content, end):
            document, end = json.JSONDecoder().raw_decode(content, start.start())
            rows += document if isinstance(document, list) else [document]
    except (ValueError, RecursionError):
        return None
    return rows
