"""Thresholds as jev-guard's environment variables, if they would mean the same there."""

from collections.abc import Iterator
from typing import Any, NoReturn

from jevcal.errors import InputError
from jevcal.export.thresholds import check_portable, tuned_on_other_wording
from jevcal.policy.loading import parse_policy, preset_text
from jevcal.policy.model import ChoiceOf, Policy
from jevcal.text import listed, printable, quoted

# The preset that mirrors each of its checks, and the name that its src/guard.js gives the wording.
_WORDING = {"jev-guard": "ACTION_QUESTIONS", "screening": "SCAN_QUESTIONS"}


def as_variables(policy: Policy) -> str:
    """Lines for a shell profile. `untrusted_p` is `JEV_GUARD_UNTRUSTED_P`, and so on."""
    name = "screening" if "inject_p" in policy.thresholds else "jev-guard"
    mirror = parse_policy(preset_text(name), None)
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


def cautions(policy: Policy) -> Iterator[str]:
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
    if tuned_on_other_wording(policy):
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
