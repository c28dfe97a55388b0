"""A policy's thresholds for a gate that is written in something else."""

import json
from collections.abc import Iterator

from jevcal.errors import InputError
from jevcal.evaluation.cost import LOCAL_MODEL
from jevcal.policy.model import Policy
from jevcal.policy.state import asked
from jevcal.text import listed, printable, quoted


def as_json(policy: Policy) -> str:
    check_portable(policy)
    content = {"policy": policy.name, "model": policy.model, "thresholds": policy.threshold_values}
    return json.dumps(content, indent=2) + "\n"


def as_python(policy: Policy) -> str:
    """A module of constants, each under the rules that compare it."""
    check_portable(policy)
    lines = [f"# Thresholds of the policy {policy.name!a}", f"MODEL = {policy.model!a}"]
    taken = {"MODEL"}
    for name, threshold in policy.thresholds.items():
        if not name.isidentifier() or name.upper() in taken:
            raise InputError(
                f"The threshold {quoted(name)} gets no constant of its own. Rename it."
            )
        taken.add(name.upper())
        rules = (rule for rule in policy.rules if name in rule.thresholds)
        lines += ["", *(printable(f"# {rule.then} when {rule.when}") for rule in rules)]
        off = 'float("nan")  # off: <, <=, > and >= are all false'
        lines.append(f"{name.upper()} = {off if threshold.value is None else threshold.value}")
    return "\n".join(lines) + "\n"


def check_portable(policy: Policy) -> None:
    """Refuse thresholds that would mean something else beside the model's own answers."""
    if not policy.thresholds:
        raise InputError(f"{printable(policy.name)} has no thresholds to export.")
    if policy.model == LOCAL_MODEL:
        raise InputError(
            f"{printable(policy.name)} was tuned on the local model, not Jev, and no other gate "
            "can ask that model. Replay with --model set to the one you use, and tune again."
        )
    read = {name for rule in policy.rules for name in rule.questions}
    if corrected := sorted(read & policy.corrections.keys()):
        raise InputError(
            f"{printable(policy.name)} corrects the answers to {listed(corrected)}, and another "
            "gate would not. Remove [corrections] and tune again, or decide with jevcal.Gate."
        )


def tuned_on_other_wording(policy: Policy) -> bool:
    return bool(policy.evidence.get("asked", asked(policy)) != asked(policy))


def cautions(policy: Policy) -> Iterator[str]:
    """What a reader of the bare numbers could wrongly take for granted."""
    evidence = policy.evidence
    if not evidence:
        yield "This policy was not written by `jevcal tune`: no guarantee comes with it."
    elif evidence.get("guarantee") == "none":
        yield "These thresholds are unproven: `jevcal tune` gave no guarantee for them."
    elif tuned_on_other_wording(policy):
        yield "The questions or [state] changed after tuning, so the guarantee no longer holds."
    elif evidence.get("thresholds", policy.threshold_values) != policy.threshold_values:
        yield "A threshold was edited after tuning, so the guarantee no longer holds."
    elif evidence.get("guarantee") == "added":
        yield "The guarantee covers only what tuning loosened. The gate's misses are unmeasured."
