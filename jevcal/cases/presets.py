"""The preset that recorded answers were given to."""

from jevcal.cases.table import Cases
from jevcal.columns import Coded
from jevcal.policy.answers import read_answers
from jevcal.policy.loading import PRESETS, load_preset
from jevcal.policy.model import Policy
from jevcal.spelling import find_word

_COMMONEST = 200


def fitting_preset(cases: Cases) -> Policy | None:
    """The preset that the format brings, else the one whose every question has answers."""
    if cases.preset:
        return load_preset(cases.preset)
    fitting = (preset for preset in map(load_preset, PRESETS) if _fits(preset, cases))
    return max(fitting, key=lambda preset: len(preset.questions), default=None)


def _fits(preset: Policy, cases: Cases) -> bool:
    if not all(find_word(name, cases.questions) for name in preset.questions):
        return False
    # An id as common as `action` proves little: some answer must be to the preset's question.
    return all(
        read_answers(question, Coded.of(cases.answers(name).values[:_COMMONEST])).valid.any()
        for name, question in preset.questions.items()
    )
