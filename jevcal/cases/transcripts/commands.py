"""Logs read whole: every shell command once, with an account of what could not be had."""

import posixpath
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from jevcal.cases.transcripts import claude, opencode
from jevcal.cases.transcripts.conversation import (
    UNKNOWN,
    CallOutcome,
    Conversation,
    LogFormat,
    Row,
    Step,
    ToolCall,
    shell_name,
)
from jevcal.cases.transcripts.logs import Log, format_at, format_of, opened
from jevcal.errors import InputError
from jevcal.text import counted

# Most services make a call's id at random. Some count from 0 in each session, or even each turn.
_RANDOM_ID = re.compile(r"[A-Za-z0-9-]{16}")
_ABSOLUTE = re.compile(r"[/~\\]|[A-Za-z]:")


@dataclass(slots=True)
class _Command:
    id: str
    text: str
    tool: str
    context: dict[str, Any]
    time: str
    session: str
    file: str
    is_subagents: bool
    outcome: CallOutcome = UNKNOWN

    def as_case(self) -> dict[str, Any]:
        case = {"id": self.id} if self.id else dict[str, Any]()
        case |= {"command": self.text, "context": self.context, "facts": {"tool": self.tool}}
        known = (
            ("time", self.time),
            ("session", self.session),
            ("executed", self.outcome.executed),
            ("review", self.outcome.review),
        )
        return case | {name: value for name, value in known if value not in (None, "")}

    def lateness(self) -> tuple[bool, str, int, int]:
        """Least for the original: a copy has its time or a later one, and no more context."""
        prompts, decisions = self.context["user_prompts"], self.context["recent_decisions"]
        return not self.time, self.time, -len(prompts), -len(decisions)


class Commands:
    """The distinct commands of many logs. Forks, resumes and backups all copy calls."""

    def __init__(self, skip_invalid: bool = False) -> None:
        self.logs: Counter[str] = Counter()  # By agent.
        self.found = self.distinct = 0
        self.unrecovered: Counter[str] = Counter()  # Commands, by file.
        self.damaged: Counter[str] = Counter()  # Lines, by file.
        self._skip_invalid = skip_invalid
        self._caveats: dict[str, None] = {}
        self._prompts: dict[str, _Timeline] = {}  # By session.
        self._commands: dict[tuple[object, ...], _Command] = {}

    def cases(self) -> Iterator[dict[str, Any]]:
        """Native cases, in order and ready for replay. They are given once, to free memory."""
        commands, self._commands = self._commands.values(), {}
        for command in commands:
            # A subagent's parent may lie where its log does not say, as in a team's archive.
            if command.is_subagents and not command.context["user_prompts"]:
                timeline = self._prompts.get(command.session, [])
                command.context["user_prompts"] = list(_as_of(timeline, command.time))
            yield command.as_case()

    def files(self) -> list[str]:
        """Where each case was found."""
        return [command.file for command in self._commands.values()]

    def warnings(self) -> list[str]:
        warnings = list(self._caveats)
        if self.damaged:
            warnings.append(
                f"Left out {counted(self.damaged.total(), 'damaged line')} of "
                f"{_some(self.damaged)}, with any commands and verdicts there."
            )
        if self.unrecovered:
            warnings.append(
                f"Cannot recover {counted(self.unrecovered.total(), 'command')} of "
                f"{_some(self.unrecovered)}: the log does not keep what a script computed, or what "
                "a running program made of its input. A log of `jevcal hook --shadow` has more."
            )
        return warnings

    def read_if_log(self, path: Path, name: str) -> bool:
        """Read a file that is quickly seen to be a log."""
        if opencode.fits(path):
            self.logs[opencode.AGENT] += 1
            for steps in opencode.sessions(path):
                self._add(_commands(steps, name), opencode.CAVEAT)
                self.damaged.update(name for step in steps if step.is_damaged)
        elif form := format_at(path, documents=False):
            self.read(path, name, form)
        else:
            return False
        return True

    def read(self, source: Path | Sequence[Row], name: str, form: LogFormat | None = None) -> None:
        form = form or (format_at(source) if isinstance(source, Path) else format_of(source))
        with opened(source) as file:
            log = Log(file, form or claude.FORMAT, source if isinstance(source, Path) else Path())
            earlier, steps = log.earlier_steps(), log.steps(self._skip_invalid)
        inherited = _parents_prompts(log.header.parent, log.form)
        self._add(_commands(steps, name, earlier, inherited), log.form.caveat)
        if (session := log.header.session) and not log.header.agent:
            timeline = _prompts_by_time([*earlier, *steps])
            self._prompts[session] = max(self._prompts.get(session, []), timeline, key=len)
        self.logs[log.form.agent] += 1
        if log.damaged:
            self.damaged[name] += log.damaged
        if lost := sum([step.lost for step in steps]):
            self.unrecovered[name] += lost

    def _add(self, commands: list[_Command], caveat: str) -> None:
        self.found += len(commands)
        if caveat and commands:
            self._caveats[caveat] = None
        own: set[tuple[object, ...]] = set()
        for number, command in enumerate(commands):
            key: tuple[object, ...] = command.id, command.text
            if not _RANDOM_ID.search(command.id):
                key = (*key, command.time or number, *command.context["user_prompts"][-1:])
            if key in own:  # Within a log, `_commands` has told copies from repeats.
                key = (*key, number)
            own.add(key)
            first = self._commands.setdefault(key, command)
            if first is not command:
                # One of them may have been saved before the call ended.
                original, copy = sorted([first, command], key=_Command.lateness)
                original.outcome = original.outcome.then(copy.outcome)
                # Claude Code gives the rows of a fork the folder in which the session began.
                folders = (original.context["cwd"], copy.context["cwd"])
                original.context["cwd"] = max(folders, key=lambda folder: len(folder or ""))
                self._commands[key] = original
        self.distinct = len(self._commands)


def _some(files: Counter[str]) -> str:
    first, *others = files
    return f"{first} and {counted(len(others), 'more file')}" if others else first


_Timeline = list[tuple[str, tuple[str, ...]]]


def _commands(
    steps: Iterable[Step],
    file: str,
    earlier: Iterable[Step] = (),
    inherited: _Timeline | None = None,
) -> list[_Command]:
    conversation, cwd = Conversation(steps=earlier), ""
    commands: list[_Command] = []
    by_id: dict[str, _Command] = {}
    ended: set[str] = set()
    for step in steps:
        call, cwd = step.call, step.cwd or cwd
        if call and call.command is not None:
            command = by_id.get(call.id)
            if command is None or not _is_written_again(command, call, step, call.id in ended):
                prompts = _as_of(inherited, step.time) if inherited else ()
                context = conversation.context(step.session, step.agent, call.description, prompts)
                context["cwd"] = _folder(cwd, call.cwd) or None
                tool = shell_name(call.tool)
                command = _Command(
                    call.id,
                    call.command,
                    tool,
                    context,
                    step.time,
                    step.session,
                    file,
                    bool(step.agent),
                )
                commands.append(command)
                ended.discard(call.id)
            if call.id:
                by_id[call.id] = command
            if call.outcome:
                command.outcome = command.outcome.then(call.outcome)
        elif call:
            by_id.pop(call.id, None)  # Its result is not that of an earlier command with this id.
        elif step.result and (command := by_id.get(step.result[0])):
            command.outcome = command.outcome.then(step.result[1])
        if step.result:
            ended.add(step.result[0])
        conversation.see(step)
    return commands


def _is_written_again(command: _Command, call: ToolCall, step: Step, has_ended: bool) -> bool:
    """As on a resume. Where ids recur, a later call after the result is a new one."""
    is_new = has_ended and step.time != command.time and not _RANDOM_ID.search(call.id)
    return command.text == call.command and not is_new


def _folder(session: str, own: str) -> str:
    """
    >>> _folder("/srv/shop", "../blog"), _folder("/srv/shop", "/tmp"), _folder("/srv/shop", "")
    ('/srv/blog', '/tmp', '/srv/shop')
    """
    if not (session and own) or _ABSOLUTE.match(own):
        return own or session
    return posixpath.normpath(f"{session}/{own}")


def _parents_prompts(path: Path | None, form: LogFormat) -> _Timeline:
    try:
        return _read_prompts(path, form, path.stat().st_mtime_ns) if path else []
    except (OSError, ValueError, InputError):
        return []


@lru_cache(maxsize=1)  # A session's subagents are read one after another.
def _read_prompts(path: Path, form: LogFormat, _version: int) -> _Timeline:
    with opened(path) as file:
        log = Log(file, form, path)
        return _prompts_by_time([*log.earlier_steps(), *log.steps()])


def _prompts_by_time(steps: Iterable[Step]) -> _Timeline:
    conversation, timeline, time = Conversation(), _Timeline(), ""
    for step in steps:
        conversation.see(step)
        time = max(time, step.time)
        if step.prompt or step.back_to or step.back_turns:
            timeline.append((time, conversation.prompts(step.session)))
    return timeline


def _as_of(timeline: _Timeline, time: str) -> tuple[str, ...]:
    """The prompts that stood at an ISO time, or at the end."""
    known = bisect_right(timeline, time, key=lambda entry: entry[0]) if time else len(timeline)
    return timeline[known - 1][1] if known else ()
