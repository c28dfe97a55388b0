"""Commands to run next, ready to paste."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jevcal.present.document import Block, Facts, Heading
from jevcal.text import printable

DEFAULT_DATABASE = Path("jevcal.duckdb")
# The commands that weigh labels, and so take --assume-fair.
_WEIGHING = (
    ("evaluate",),
    ("tune",),
    ("check",),
    ("compare",),
    ("report",),
    ("review", "plan"),
    ("review", "draw"),
)

USUAL_BUDGET = 400  # Labels, in any draw that we suggest.


def command_line(*words: object, **flags: object) -> str:
    """Flags that are None, False or at their default are left out.

    >>> command_line("tune", "my log.jsonl", policy=None, max_false_allow="5%", ask_band=True)
    "jevcal tune 'my log.jsonl' --max-false-allow 5% --ask-band"
    """
    if flags.get("db") == Path(os.environ.get("JEVCAL_DB") or DEFAULT_DATABASE):
        del flags["db"]
    arguments = ["jevcal", *words]
    for name, given in flags.items():
        flag = f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                arguments += [flag] if value is True else [flag, value]
    return printable(shlex.join(str(argument) for argument in arguments))


@dataclass(frozen=True)
class Given:
    """How the user named their cases and policy, so that the next command reads the same ones."""

    source: Sequence[str]
    policy: str | None = None
    map: Path | None = None
    labels: Path | None = None
    skip_invalid: bool = False
    db: Path = DEFAULT_DATABASE
    assume_fair: bool = False

    def line(self, *command: str, **flags: object) -> str:
        """`flags` add to those given, or replace them."""
        given = {name: value for name, value in vars(self).items() if name != "source"}
        if command not in _WEIGHING:
            del given["assume_fair"]
        return command_line(*command, *self.source, **given | flags)


def output_name(policy: str | None) -> str:
    """Where to suggest that a tuned policy goes: never over the one that it came from."""
    return "tuned-again.toml" if Path(policy or "").name == "tuned.toml" else "tuned.toml"


def next_steps(steps: Iterable[tuple[str, str]]) -> list[Block]:
    """Each step is its purpose, and its command."""
    listed = list(steps)
    return [Heading("Next"), Facts(listed)] if listed else []
