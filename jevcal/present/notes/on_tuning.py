"""Notes on a policy's `[evidence]`, on traffic, on thresholds and on recalibration."""

from collections.abc import Sequence

from jevcal.models import model_name
from jevcal.text import counted, listed, printable, quoted


def evidence_outdated(edited: Sequence[str]) -> str:
    return f"The guarantee in [evidence] no longer applies: {edits(edited)} changed after tuning."


def edits(keys: Sequence[str]) -> str:
    names = {"asked": "the questions or [state]", "thresholds": "a threshold"}
    return " and ".join(names.get(key, f"the {key}") for key in keys)


def evidence_unproven(kind: str) -> str:
    return (
        f"The {quoted(kind)} guarantee in [evidence] is not proven: it took a judge's word for "
        "what the gate misses. Tune again."
    )


def about_traffic(source: str, note: str) -> str:
    return f"In {printable(source, 80)}: {note}"


def traffic_model_unknown(source: str) -> str:
    return (
        f"Only one of the labelled cases and {printable(source, 80)} names its model. They are "
        "taken to be answered by the same one."
    )


def traffic_of_one_model(source: str, model: str, cases: int) -> str:
    return (
        f"Of {printable(source, 80)}, only the {counted(cases, 'case')} that {model_name(model)} "
        "answered count as traffic."
    )


# Why a threshold cannot move.


def threshold_held(cause: str, partner: str = "") -> str:
    return {
        "fixed": "it is fixed",
        "unused": "no rule uses it",
        "no_answer": "it is compared with no answer",
        "both_ways": "it pulls both ways, stopping some commands and freeing others",
        "off": "it is off, and compared in both directions",
        "reroutes": "it moves cases between two actions with the role allow; "
        "to tune it, give its rule's action the role ask",
        "shared": f"it shares a comparison with {partner}",
    }[cause]


# Recalibration.


def label_stands_in(question: str) -> str:
    return f"Where {quoted(question)} has no `truth`, the case's `label` stands in."


def fitted_on_stops() -> str:
    return (
        "The labels cover only commands that the gate stopped, so a correction may not suit the "
        "ones that it allows."
    )


def corrections_dropped(questions: Sequence[str]) -> str:
    return f"Dropped the earlier correction of {listed(questions)}: none helps on these cases."


def evidence_dropped() -> str:
    return "Dropped [evidence]: its guarantee was for other probabilities. Tune again."


def nothing_left_to_tune() -> str:
    return "With a --fit-share of 1 no case is left for `jevcal tune`, in this log or any other."
