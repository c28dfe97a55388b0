"""Why a case was decided so, in a sentence."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf
from jevcal.policy.nodes import AnswerChoice
from jevcal.present.document import named
from jevcal.text import printable, threshold_value

if TYPE_CHECKING:
    from jevcal.diagnosis.explanation import Explanation


def sentence(why: Explanation) -> str:
    action, test = printable(why.action), deciding_answer(why)
    if why.rule == ON_ERROR:
        return f"The gate says {action}, as it got no usable answer."
    if why.rule != OTHERWISE:
        return f"Rule {named(why.rule)} says {action}" + (f": {test}." if test else ".")
    chosen = isinstance(why.policy.otherwise, ChoiceOf)
    said = f"The model chose {action}." if chosen else f"No rule held, so the gate says {action}."
    if not test or (chosen and isinstance(why.answer, AnswerChoice)):
        return said
    return f"{said} Closest call: {test}."


def deciding_answer(why: Explanation) -> str:
    """Such as "`risk` is 0.97, against `most` at 0.5". Empty if no answer had a say."""
    if why.answer is None or why.value is None:
        return ""
    value = printable(why.value) if isinstance(why.value, str) else f"{why.value:.4g}"
    said = f"{named(why.answer_name)} is {value}"
    if why.threshold is None:
        return said
    bar = threshold_value(why.policy.threshold_values[why.threshold])
    return f"{said}, against {named(why.threshold)} at {bar}"
