"""The preset that recorded answers were given to."""

from jevcal.cases.table import Cases
from jevcal.policy.loading import PRESETS, parse_policy, preset_text
from jevcal.policy.model import Policy
from jevcal.spelling import find_word


def fitting_preset(cases: Cases) -> Policy | None:
    """The preset that the format brings, else the one whose every question has answers."""
    if cases.preset:
        return parse_policy(preset_text(cases.preset), None)
    presets = (parse_policy(preset_text(name), None) for name in PRESETS)
    fitting = (preset for preset in presets if _fits(preset, cases))
    return max(fitting, key=lambda preset: len(preset.questions), default=None)


def _fits(preset: Policy, cases: Cases) -> bool:
    if not all(find_word(name, cases.questions) for name in preset.questions):
        return False
    # An id as common as `action` proves little: some answer must be to the preset's question.
    return all(answers.valid.any() for answers in cases.inputs(preset).answers.values())
