"""OpenCode's sessions, all in one SQLite file: `~/.local/share/opencode/opencode.db`.

The file holds credentials too. Only the tables of sessions and messages are read.
"""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from jevcal.cases.transcripts.conversation import (
    CANCELLED,
    DENIED,
    ONLY_REFUSALS,
    RAN,
    REFUSED,
    REFUSED_AT_OUR_PROMPT,
    UNKNOWN,
    CallOutcome,
    Row,
    Step,
    after_elements,
    answered,
    call_of,
    decoded,
    iso_time,
    joined,
    table,
    tables,
    text,
)
from jevcal.errors import InputError

AGENT = "OpenCode"
CAVEAT = ONLY_REFUSALS.format(AGENT)
SHELL_TOOLS = ("shell", "bash")
_BY_PERSON = ("The user rejected permission", "The user declined this tool", REFUSED_AT_OUR_PROMPT)
_BY_RULE = ("The user has specified a rule", "jevcal")
_NEVER_STARTED = re.compile(r"Invalid arguments for tool|The \w+ tool was called with invalid")
_RUN_BY_USER = "The following tool was executed by the user"
# For each table of sessions, the messages of one: (id, role, time, the message, a part of it).
# Version 2 moves a message's parts into it when it ends. Version 1 keeps them apart.
_MESSAGES = {
    "session": """SELECT m.id, NULL, m.time_created, m.data, p.data FROM message m
        JOIN part p ON p.message_id = m.id WHERE m.session_id = ?
        ORDER BY m.time_created, m.id, p.id""",
    "session_v2": """SELECT m.id, m.type, m.time_created, m.data, p.data FROM session_message m
        LEFT JOIN session_part p ON p.message_id = m.id WHERE m.session_id = ?
        ORDER BY m.seq, p.ordinal""",
}
_MESSAGES_WITHOUT_PARTS = """SELECT id, type, time_created, data, NULL FROM session_message
    WHERE session_id = ? ORDER BY seq"""


def fits(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            return False
    with _opened(path) as database:
        held = _tables(database)
    return {"session", "message", "part"} <= held or {"session_v2", "session_message"} <= held


def sessions(path: Path) -> Iterator[list[Step]]:
    """Each session with its subagents, in order of time."""
    with _opened(path) as database:
        for family in _families(database):
            yield _steps(database, family)


def steps_around(path: Path, session: str) -> list[Step]:
    """Those of one session or subagent, and of the session that it works for."""
    with _opened(path) as database:
        for family in _families(database):
            if session in family:
                wanted = (next(iter(family)), session)
                return _steps(database, {each: family[each] for each in wanted})
    return []


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            yield database
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def _tables(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}


_Family = dict[str, tuple[str, str]]  # By id, the main session first: its query and its folder.


def _families(database: sqlite3.Connection) -> list[_Family]:
    held, parents, found = _tables(database), {}, {}
    for name, query in _MESSAGES.items():  # After an upgrade a session is in both.
        if name == "session_v2" and "session_part" not in held:
            query = _MESSAGES_WITHOUT_PARTS
        listing = f"SELECT id, parent_id, directory FROM {name} ORDER BY time_created, id"
        for session, parent, folder in database.execute(listing) if name in held else ():
            parents[session], found[session] = parent, (query, text(folder))
    families: defaultdict[str, _Family] = defaultdict(dict)
    for session in found:
        line = [session]
        while parents[line[-1]] in found and parents[line[-1]] not in line:
            line.append(parents[line[-1]])
        families[line[-1]] |= {each: found[each] for each in (line[-1], session)}
    return list(families.values())


def _steps(database: sqlite3.Connection, family: _Family) -> list[Step]:
    main, timed = next(iter(family)), []
    for session, (query, folder) in family.items():
        start = Step(main, "" if session == main else session, cwd=folder)
        time, run_by_user = "", False
        found = database.execute(query, [session])
        for (_, role, created, data), rows in groupby(found, key=lambda row: row[:4]):
            message, parts = decoded(data), [decoded(part) for *_, part in rows if part]
            step = start._replace(time=iso_time(created), is_damaged=not all([message, *parts]))
            steps = [step]
            if (role or message.get("role")) == "user":
                steps.append(start._replace(time=step.time, prompt=_typed(parts or [message])))
                run_by_user = any(part.get("text") == _RUN_BY_USER for part in parts)
            elif (role or message.get("role")) == "assistant" and not run_by_user:
                for part in parts or tables(message.get("content")):
                    steps += _part(start._replace(time=step.time), part)
            for each in steps:
                time = max(time, each.time)
                timed.append((time, each))
    return [step for _, step in sorted(timed, key=lambda each: each[0])]


def _typed(parts: list[Row]) -> str:
    own = (
        part for part in parts if part.get("type", "text") == "text" and not part.get("synthetic")
    )
    return joined(after_elements(text(part.get("text")).strip()) for part in own)


def _part(step: Step, part: Row) -> Iterator[Step]:
    if part.get("type") == "text":
        yield step._replace(said=text(part.get("text")).strip())
    if part.get("type") != "tool":
        return
    state = table(part.get("state"))
    arguments, times = table(state.get("input")), table(part.get("time") or state.get("time"))
    tool = part.get("name") or part.get("tool")
    call = call_of(part.get("callID") or part.get("id"), tool, arguments, SHELL_TOOLS)
    error = text(state.get("error")) or text(table(state.get("error")).get("message"))
    if state.get("status") in ("completed", "error"):
        ended = iso_time(times.get("completed") or times.get("end"))
        call.end(_failure(error, state.get("error")) if state["status"] == "error" else RAN, ended)
    step = step._replace(time=iso_time(times.get("created") or times.get("start")) or step.time)
    yield step._replace(call=call)
    if call.outcome == DENIED:
        feedback = error.partition(" with the following feedback: ")[2]
        yield step._replace(prompt=feedback, via=(call.id, "|".join(SHELL_TOOLS)))
    elif isinstance(answers := table(state.get("metadata")).get("answers"), list):
        lines = (
            answered(text(question.get("question")), ", ".join(map(text, chosen)))
            for question, chosen in zip(tables(arguments.get("questions")), answers, strict=False)
            if isinstance(chosen, list)
        )
        yield step._replace(prompt=joined(lines), via=(call.id, "question"))


def _failure(message: str, error: Any) -> CallOutcome:
    if message.startswith(_BY_PERSON):
        return DENIED
    # Version 2 gives this type to a rule's reason and to a person's typed one alike.
    if message.startswith(_BY_RULE) or table(error).get("type") == "permission.rejected":
        return REFUSED
    return CANCELLED if _NEVER_STARTED.match(message) else UNKNOWN
