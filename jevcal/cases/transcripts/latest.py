"""The end of a log, which gives the hook the context that import would."""

import math
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from jevcal.cases.transcripts import claude, opencode
from jevcal.cases.transcripts.conversation import (
    KEPT_CALLS,
    KEPT_PROMPTS,
    START,
    CallOutcome,
    Conversation,
    Step,
    ToolCall,
    decoded,
)
from jevcal.cases.transcripts.logs import Log, format_at, lines_backward, opened
from jevcal.errors import InputError


class Latest(NamedTuple):
    """The end of a log: the context of the next call, and the calls before it."""

    context: dict[str, Any]
    calls: list[ToolCall]
    outcomes: dict[str, CallOutcome]  # By call id, whichever agent made the call.


def read_latest(
    path: Path,
    agent: str = "",
    description: str = "",
    prompts: int = KEPT_PROMPTS,
    session: str = "",
) -> Latest | None:
    """What import would give the next call of the main agent, or of a subagent, if it can tell.

    `session` matters only to OpenCode, which keeps all its sessions in one file.
    """
    inherited: tuple[str, ...] = ()
    try:
        if not path.is_file():
            return None
        if opencode.fits(path):
            steps = opencode.steps_around(path, session)
            if not steps:
                return None
            main = steps[0].session
            session, agent = main, "" if session == main else session
        elif form := format_at(path):
            if form is claude.FORMAT and agent:
                path = claude.subagent_log(path, agent) or path
            with opened(path) as file:
                log = Log(file, form, path)
                agent = log.header.agent or (agent if form is claude.FORMAT else "")
                session, steps = _last_steps(log, prompts)
            if (parent := log.header.parent) and parent != path:
                with suppress(OSError, InputError), opened(parent) as file:
                    its_session, its_steps = _last_steps(Log(file, form, parent), prompts)
                    inherited = Conversation(prompts, its_steps).prompts(its_session)
        else:
            return None
    except (OSError, InputError):
        return None
    conversation = Conversation(prompts, steps)
    context = conversation.context(session, agent, description, inherited)
    outcomes: dict[str, CallOutcome] = {}
    for call_id, outcome in (step.result for step in steps if step.result):
        outcomes[call_id] = outcomes.get(call_id, CallOutcome()).then(outcome)
    return Latest(context, conversation.calls(session, agent), outcomes)


def _last_steps(log: Log, prompts: int) -> tuple[str, list[Step]]:
    """The latest session, and as few steps as leave its agent where all of them would.

    Going back, every line is parsed until the agent's last words and calls are found. After
    that, only lines that may be prompts or rewinds, and those that these refer to.
    """
    kept: list[Step] = []
    # While anything is sought, a later rewind may have withdrawn the line.
    sought: dict[tuple[str, str], bytes] = {}
    calls: set[object] = set()
    session, heard, may_matter, needed = None, False, log.form.may_matter, float(prompts)
    agent, recent, crossed = log.header.agent, True, False
    for line in chain(lines_backward(log.file), log.earlier_lines()):
        if not (
            recent or may_matter(line) or (sought and any(each in line for each in sought.values()))
        ):
            continue
        for step in reversed(list(log.steps_of(decoded(line)))):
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
    return log.header.session if session is None else session, log.form.settled(
        kept[::-1], log.header
    )


def _spelling(name: str) -> bytes:
    """Bytes that any line which names this id holds, however it escapes text."""
    return re.split(r"[^A-Za-z0-9_-]", name)[0].encode()
