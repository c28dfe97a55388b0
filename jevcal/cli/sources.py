"""From the SOURCE and --policy arguments to cases and a policy."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from jevcal.cli import output
from jevcal.cli.options import DEFAULT_DATABASE
from jevcal.errors import InputError
from jevcal.text import listed

if TYPE_CHECKING:
    from jevcal.cases.table import Cases
    from jevcal.policy.model import Policy


def open_source(
    source: list[str],
    *,
    map: Path | None = None,
    labels: Path | None = None,
    skip_invalid: bool = False,
    db: Path = DEFAULT_DATABASE,
) -> "Cases":
    from jevcal.cases.loading import load_cases

    with output.progress("Reading cases") as advance:
        return load_cases(
            source, map=map, labels=labels, skip_invalid=skip_invalid, on_progress=advance
        )


def optional_policy(name: str | None, cases: "Cases") -> "Policy | None":
    """The policy that was named, else the preset that the cases fit, if any."""
    from jevcal.cases.presets import fitting_preset
    from jevcal.policy.loading import load_policy

    return fitting_preset(cases) if name is None else load_policy(name)


def policy_for(name: str | None, cases: "Cases") -> "Policy":
    policy = optional_policy(name, cases)
    if policy is None:
        found = f"answers to {listed(cases.questions)}" if cases.questions else "no answers"
        raise InputError(
            f"No preset fits {cases.name}, which holds {found}. "
            "Name a policy with --policy; `jevcal init` writes one to edit."
        )
    return policy


def dataset_name(source: list[str], name: str | None) -> str:
    """
    >>> dataset_name(["logs/gate.jsonl.gz"], None), dataset_name(["builtin:commands"], None)
    ('gate', 'commands')
    """
    if name is not None:
        return name
    first = Path(source[0].removeprefix("builtin:"))
    return re.sub(r"(\.\w+)?(\.gz)?$", "", first.name).partition("@")[0]
