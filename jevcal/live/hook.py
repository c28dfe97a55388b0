"""`jevcal hook` as a process. An agent runs the command unless we answer or exit with 2.

So nothing here may fail in any other way: this module imports only the standard library until it
is inside the block that catches everything. A shadow is the reverse: it never answers, and exits 0.
"""

import argparse
import gc
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from jevcal.errors import InputError, JevcalError
from jevcal.live import DEFAULT_DEADLINE
from jevcal.live.dialects import Event

BLOCK = 2
# How long past the deadline the whole process may take, for imports, stdin and the disk. By
# default that makes 25 seconds. Copilot CLI waits 30, and then runs the command.
GRACE_SECONDS = 15.0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `jevcal hook --help`.")


def parser() -> argparse.ArgumentParser:
    flags = _Parser(add_help=False, allow_abbrev=False)
    flags.add_argument("--policy", "-p", required=True)
    flags.add_argument("--log", required=True)
    flags.add_argument("--screen")
    flags.add_argument("--screen-log")
    flags.add_argument("--deadline", type=float, default=DEFAULT_DEADLINE)
    flags.add_argument("--auto-allow", action="store_true")
    flags.add_argument("--shadow", action="store_true")
    return flags


def main(arguments: Sequence[str]) -> NoReturn:
    """Answer one event and end the process, at once: every command waits for it."""
    code = 0 if "--shadow" in arguments else BLOCK
    try:
        gc.disable()
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy starts a pool that one case never uses.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # Looking for them reads every package.
        code = run(arguments, watchdog=True)
    finally:
        os._exit(code)


def run(arguments: Sequence[str], *, watchdog: bool = False) -> int:
    """Answer the event on stdin, and give the exit code."""
    event, started = Event({}), time.monotonic()
    shadow = "--shadow" in arguments  # Known even when the other flags are faulty.

    def failed(cause: str) -> int:
        with suppress(Exception):
            from jevcal.secrets import mask

            cause = mask(cause)
            print(f"Error: jevcal hook: {cause}", file=sys.stderr, flush=True)
            # Not for an unknown event: its sender is a guess, and every agent knows exit 2.
            if event.dialect.denies_faults and event.stage == "before" and not shadow:
                _answer(event.verdict("block", f"jevcal hook: {cause}"))
                return 0
        if shadow:
            return 0
        # Exit 2 would hold back no command here: it would erase a prompt or keep the agent going.
        return 1 if event.stage == "between" else BLOCK

    def watch(seconds: float) -> threading.Timer:
        # The host's own timeout would let the command run.
        left = started + seconds - time.monotonic()
        timer = threading.Timer(left, lambda: os._exit(failed(f"stuck for {seconds:g} s.")))
        timer.daemon = True
        if watchdog:
            timer.start()
        return timer

    try:
        reading = watch(GRACE_SECONDS)
        text = b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
        reading.cancel()
        with suppress(ValueError, TypeError, RecursionError):
            event = Event({**json.loads(text.decode("utf-8-sig", errors="replace"))})
        flags = parser().parse_args(arguments)
        if not event.name:
            raise InputError("stdin must hold a hook event: a JSON object with hook_event_name.")
        watch(GRACE_SECONDS + (flags.deadline if 0 < flags.deadline < 1e6 else 0))
        if (reply := _respond(event, flags)) is not None and not shadow:
            _answer(reply)
    except JevcalError as error:
        return failed(str(error))
    except BaseException as error:
        return failed(f"{type(error).__name__}: {error}")
    return 0


def _answer(reply: object) -> None:
    sys.stdout.write(json.dumps(reply) + "\n")
    sys.stdout.flush()


def _respond(event: Event, flags: argparse.Namespace) -> dict[str, Any] | None:
    from jevcal.live.events import HookGate

    if flags.screen_log and not flags.screen:
        raise InputError("--screen-log needs --screen, such as `--screen screening`.")
    screen = flags.screen is not None
    with HookGate(
        flags.policy,
        flags.log,
        shadow=flags.shadow,
        deadline=flags.deadline,
        screening=flags.screen if screen else "screening",
        screening_log=flags.screen_log,
    ) as gate:
        return gate.respond(event, auto_allow=flags.auto_allow, screen=screen)
