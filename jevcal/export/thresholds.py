"""A policy's thresholds for a gate that is written in something else."""

import json
from collections.abc import Iterator
from typing import Any, NoReturn

from jevcal.errors import InputError
from jevcal.models import LOCAL_MODEL
from jevcal.policy.evidence import edited_since
from jevcal.policy.loading import load_preset
from jevcal.policy.model import ChoiceOf, Policy
from jevcal.present.standing import about_evidence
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


def cautions(policy: Policy) -> Iterator[str]:
    """What a reader of the bare numbers could wrongly take for granted."""
    evidence = policy.evidence
    if not evidence:
        yield "This policy was not written by `jevcal tune`: no guarantee comes with it."
    elif evidence.get("guarantee") == "none":
        yield "These thresholds are unproven: `jevcal tune` gave no guarantee for them."
    elif doubts := about_evidence(policy):
        yield from doubts
    elif evidence.get("guarantee") == "added":
        yield "The guarantee covers only what tuning loosened. The gate's misses are unmeasured."
    elif evidence.get("guarantee") == "gain":
        yield "The guarantee is of a gain over the earlier gate, and sets no limit on misses."


# The preset that mirrors each of its checks, and the name that its src/guard.js gives the wording.
_WORDING = {"jev-guard": "ACTION_QUESTIONS", "screening": "SCAN_QUESTIONS"}


def as_variables(policy: Policy) -> str:
    """Lines for a shell profile. `untrusted_p` is `JEV_GUARD_UNTRUSTED_P`, and so on."""
    name = "screening" if "inject_p" in policy.thresholds else "jev-guard"
    mirror = load_preset(name)
    _check_rules(policy, mirror)
    check_portable(policy)
    _check_request(policy, mirror)
    lines = []
    for each in mirror.thresholds:
        value, variable = policy.thresholds[each].value, f"JEV_GUARD_{each.upper()}"
        if value is None:
            _refuse(
                f'{each} is "off", and jev-guard would silently use its default for {variable}. '
                "Give the threshold a min and a max, as the preset does, and tune again."
            )
        # Loading a policy has already kept the value within the range that jev-guard accepts.
        lines.append(f"export {variable}={value!r}\n")
    return "".join(lines)


def jev_guard_cautions(policy: Policy) -> Iterator[str]:
    if policy.model is not None:
        model = printable(policy.model)
        yield f"The thresholds are for {model}. Set JEV_MODEL so that jev-guard keeps to it."
    if "inject_p" not in policy.thresholds and policy.actions[policy.on_error] != "allow":
        yield "jev-guard allows a command when its call fails, unless JEV_GUARD_FAIL_CLOSED is set."


def _refuse(cause: str) -> NoReturn:
    raise InputError(f"These thresholds would not transfer to jev-guard: {cause}")


def _check_rules(policy: Policy, mirror: Policy) -> None:
    def shape(gate: Policy) -> list[tuple[str, Any]]:
        def role(action: str) -> tuple[str, bool]:
            return gate.actions[action], action in gate.irreversible

        last = gate.otherwise if isinstance(gate.otherwise, ChoiceOf) else role(gate.otherwise)
        rules = [(rule.name, (rule.condition, role(rule.then))) for rule in gate.rules]
        return [*rules, ("otherwise", last)]

    for (name, ours), (_, theirs) in zip(shape(policy), shape(mirror), strict=False):
        if ours != theirs:
            _refuse(
                f"its rules are fixed, and this policy departs from them at {quoted(name)}. Start "
                f"from `jevcal init --preset {mirror.name}`, and change only the thresholds."
            )


def _check_request(policy: Policy, mirror: Policy) -> None:
    fix = (
        f"Save its {_WORDING[mirror.name]} as JSON, name that file in questions_from, then replay "
        "and tune again."
    )
    pairs = [(policy.questions.get(name), ours) for name, ours in mirror.questions.items()]
    for given, ours in pairs:
        if not given or (given.type, set(given.options)) != (ours.type, set(ours.options)):
            _refuse(f"its question {ours.id} is a {ours.type} with other options. {fix}")
    if wrong := [o.id for g, o in pairs if g and g.fingerprint in (None, o.fingerprint)]:
        _refuse(f"{listed(wrong)} must be asked in jev-guard's own wording, not jevcal's. {fix}")
    if "asked" in edited_since(policy):
        _refuse("they were tuned on other wording than the policy has now. Replay and tune again.")
    if _state_shape(policy) != _state_shape(mirror):
        _refuse("[state] is not laid out as jev-guard sends it. Restore it, replay and tune again.")


def _state_shape(policy: Policy) -> Any:
    """[state] less its constants, such as the agent's name, which depend on the user's set-up."""

    def fields(part: Any) -> Any:
        if isinstance(part, dict):
            return [(key, fields(inner)) for key, inner in part.items()]
        return part if str(part).startswith("$") else None

    return policy.state.model_dump(exclude={"layout"}), fields(policy.state.layout)
