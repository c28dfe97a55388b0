"""Notes on recorded answers, and how they fit a policy."""

from collections.abc import Mapping, Sequence

from jevcal.models import STAND_INS, model_name
from jevcal.present.document import Aside
from jevcal.text import counted, listed, printable, quoted


def from_reader(message: str) -> str:
    """Readers of cases and policies word their warnings as they do their errors."""
    return message


def no_answers(source: str) -> str:
    return f"{printable(source)} holds no answers. `jevcal replay` gets them."


def part_of_log(cases: int, kind: str, of: int) -> str:
    if kind == "sample":
        return f"This is a sample of {cases:,} of a log's {of:,} cases."
    return f"These {cases:,} cases are part of a log of {of:,}. Their rates are not the log's."


def no_valid_answer(cases: int) -> str:
    return f"No valid answer in {counted(cases, 'case')}."


def invalid_answers(cause: str) -> str:
    return f"{cause}."


def took_on_error(cases: int, action: str, causes: Sequence[str]) -> str:
    why = "; ".join(causes[:4]) or "an answer lacks a number that a rule reads"
    return f"{counted(cases, 'case')} took the on_error action {quoted(action)}: {why}."


def calls_failed(calls: int, place: str, error: str) -> str:
    return f"{counted(calls, 'call')} failed ({place}: {quoted(error)})"


def question_invalid(question: str, cases: int, place: str, problem: str) -> str:
    return f"{quoted(question)} has no valid answer in {cases:,} ({place}: it {problem})"


def truth_not_offered(question: str, cases: int) -> str:
    return (
        f"In {counted(cases, 'case')}, the truth of {quoted(question)} is none of the options that "
        "the case offered, so the answer counts as wrong. Check its spelling."
    )


def wording_unchecked(cases: int) -> str:
    return Aside(
        f"The answers of {counted(cases, 'case')} carry no fingerprint of their questions "
        "(`asked`), so they are assumed to answer the policy's wording."
    )


def facts_absent(facts: Sequence[str]) -> str:
    return (
        f"No case has {listed(f'facts.{name}' for name in facts)}, which the rules read. "
        "They treat a missing fact as false."
    )


def correction_for_other_model(question: str, fitted: str, others: Sequence[str]) -> str:
    return (
        f"The correction of {quoted(question)} was fitted on answers from {model_name(fitted)}, "
        f"and may distort those from {listed(map(model_name, others))}. "
        "`jevcal recalibrate` fits it again."
    )


def several_models(served: Mapping[str, int]) -> str:
    each = listed(f"{model_name(name)} ({cases:,})" for name, cases in served.items())
    return f"Several models answered: {each}. Pooled figures hold for none of them alone."


def other_model_answered(named: str, served: str) -> str:
    # The scope of every result says that a stand-in is not Jev.
    return (Aside if served in STAND_INS else str)(
        f"The policy names {printable(named)}, but these answers came from {model_name(served)}. "
        "The figures hold for the model that answered."
    )


def confidence_misfit(question: str, answers: int) -> str:
    return (
        f"The confidence of {quoted(question)} does not follow Jev's formula in "
        f"{counted(answers, 'answer')}. It is used as recorded, but a threshold on it will not "
        "carry over to another model."
    )


def log_not_reproduced(
    cases: int, total: int, place: str, was: str, now: str, rule: str, unknown: Sequence[str]
) -> str:
    lacking = f" The policy has no action {listed(map(quoted, unknown), 5)}." if unknown else ""
    return (
        f"The policy does not reproduce {cases:,} of the log's {counted(total, 'applied action')}: "
        "these figures describe the policy, not the gate that wrote the log. The first: "
        f"{place} was {quoted(was)}, and is now {quoted(now)} by {quoted(rule)}.{lacking}"
    )


def too_many_slices(field: str, measured: int, left_out: int) -> str:
    return (
        f"{quoted(field)} has too many values: the {measured:,} largest slices are measured, and "
        f"{left_out:,} are left out."
    )
