"""Changes to a policy that keep its writer's comments and layout."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from jevcal.errors import InputError
from jevcal.files import write_text
from jevcal.policy.loading import parse_policy
from jevcal.policy.model import Policy, ThresholdValue
from jevcal.policy.schema import Correction
from jevcal.text import quoted, suggestion


def edited(policy: Policy, change: Callable[[Any], object]) -> Policy:
    """Apply `change` to the TOML document, and check the result like any other policy."""
    document = tomlkit.parse(policy.text)
    change(document)
    return parse_policy(tomlkit.dumps(document), policy.path)


def with_thresholds(policy: Policy, values: Mapping[str, ThresholdValue]) -> Policy:
    def change(document: Any) -> None:
        for name, value in values.items():
            if name not in policy.thresholds:
                hint = suggestion(name, policy.thresholds)
                raise InputError(f"Unknown threshold {quoted(name)}. {hint}")
            if value == policy.thresholds[name].shown:
                continue
            plain = value if isinstance(value, str) else float(value)
            if isinstance(document["thresholds"][name], Mapping):
                document["thresholds"][name]["value"] = plain
            else:
                document["thresholds"][name] = plain

    return edited(policy, change)


def with_corrections(policy: Policy, corrections: Mapping[str, Correction]) -> Policy:
    """A copy with these corrections and no others. `[evidence]` goes: it was for the old ones."""
    if corrections == policy.corrections:
        return policy
    document = tomlkit.parse(policy.text)
    for key in ("corrections", "evidence"):
        document.pop(key, None)
    tables = [_correction_table(name, correction) for name, correction in corrections.items()]
    newline = "\r\n" if "\r\n" in policy.text else "\n"
    added = "".join(f"\n{table}" for table in tables).replace("\n", newline)
    return parse_policy(tomlkit.dumps(document).rstrip() + newline + added, policy.path)


def _correction_table(question: str, correction: Correction) -> str:
    table = tomlkit.table()
    table.update(correction.model_dump(exclude_unset=True, exclude_none=True, mode="json"))
    if correction.points:
        table["points"].multiline(True)
    if correction.fitted_share:
        table["fitted_share"].comment("of all groups; `jevcal tune` leaves these out")
    return tomlkit.dumps({"corrections": {question: table}})


def save(policy: Policy, path: Path) -> None:
    document = tomlkit.parse(policy.text)
    wording = document.get("questions_from")
    if wording and policy.path and not Path(wording).is_absolute():
        # The path is relative to the policy, so it must follow the policy to its new folder.
        moved = os.path.relpath(policy.path.parent / wording, path.absolute().parent)
        document["questions_from"] = Path(moved).as_posix()
    write_text(path, tomlkit.dumps(document))
