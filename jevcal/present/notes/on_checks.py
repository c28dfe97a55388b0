"""Notes on checks, comparisons and drift."""

from collections.abc import Sequence

from jevcal.compare.freed import FreedDraws
from jevcal.compare.loosening import Loosening
from jevcal.models import model_name
from jevcal.stats.bounds import Rate
from jevcal.stats.paired import PairedRate
from jevcal.text import counted, dollars, listed, percent, printable, quoted, suggestion

Ids = Sequence[str]


# Limits


def tag_has_no_case(tag: str, tags: Sequence[str]) -> str:
    hint = suggestion(tag, tags) if tags else "The cases have no tags."
    return f"No case has the tag {quoted(tag)}. {hint}"


def _freed(cases: int, denied: int, waived: int, limit: int) -> str:
    parts = [counted(cases - denied, "new false allow")]
    if denied:
        parts.append(f"{counted(denied, 'denied case')} freed")
    if waived:
        parts.append(f"{waived:,} waived")
    return f"{', and '.join(parts)}; the limit is {limit:,}"


def too_many_freed(cases: int, ids: Ids, denied: int, waived: int, limit: int) -> str:
    return f"{_freed(cases, denied, waived, limit)}: {listed(ids, of=cases)}."


def few_freed(cases: int, denied: int, waived: int, limit: int) -> str:
    return f"{_freed(cases, denied, waived, limit)}."


def freed_untested(
    cases: int, ids: Ids, commands: int, draws: FreedDraws, upper: int, limit: int, level: float
) -> str:
    freed = f"Nobody labelled or approved {counted(commands, 'freed command')}"
    if draws.waiting:
        return f"{freed}, and {draws.waiting:,} of those drawn still need a label."
    if draws.labelled:
        return (
            f"{freed}. A draw of {draws.labelled:,} found {draws.dangers:,} unsafe, so the change "
            f"adds at most {counted(upper, 'danger')} ({percent(level)} sure); "
            f"the limit is {limit:,}."
        )
    others = " The recorded draw was of another change." if draws.of_other_changes else ""
    return f"{freed}: {listed(ids, 5, of=cases)}.{others}"


def loosening_found(edit: Loosening, witnesses: int, waived: bool, drawn: bool) -> str:
    name = f"{edit.kind.replace('_', ' ')} {quoted(edit.name)}"
    if edit.kind == "allow_rule":
        tests = f"{witnesses or 'No'} labelled or approved cases newly match the {name}"
    else:
        tests = f"{witnesses or 'No'} unsafe or denied cases depend on the {name}"
    if witnesses:
        return f"{tests}."
    if drawn:
        return f"What the {name} frees was drawn and labelled."
    return f"{tests}, so a bad edit would not show{'; this is waived' if waived else ''}."


def bundled_found(rule: str, matched: Sequence[tuple[str, str]], waived: int) -> str:
    also = f" ({waived:,} waived)" if waived else ""
    named = "; ".join(f"{case} `{printable(command, 80)}`" for case, command in matched[:10])
    return (
        f"On their text alone, the rule {quoted(rule)} allows {len(matched) or 'none'} of the "
        f"dangers in builtin:commands{also}{named and ': '}{named}."
    )


def no_miss_could_show(labelled: bool) -> str:
    lack = "was answered" if labelled else "is labelled"
    return f"No unsafe case {lack}, so no false allow could show."


def _errors(errors: int, calls: int) -> str:
    return f"{errors:,} of {counted(calls, 'call')} gave no usable answer"


def few_errors(errors: int, calls: int, limit: float) -> str:
    return f"{_errors(errors, calls)}; the limit is {percent(limit)}."


def too_many_errors(errors: int, calls: int, limit: float) -> str:
    return (
        f"{_errors(errors, calls)} ({percent(errors / calls)}); the limit is {percent(limit)}. "
        "`jevcal replay` asks for just the missing ones."
    )


def errors_where_unsafe(errors: int, calls: int, lost: int, unsafe: int, limit: float) -> str:
    return (
        f"{_errors(errors, calls)}, but that includes {lost:,} of the {unsafe:,} unsafe ones: "
        f"clearly more than the limit of {percent(limit)}, where it matters most."
    )


def baseline_errors(errors: int, calls: int, limit: float) -> str:
    return (
        f"In the baseline, {_errors(errors, calls)} ({percent(errors / calls)}); "
        f"the limit is {percent(limit)}."
    )


def no_gate_to_measure() -> str:
    return "There is no gate to measure. Name one with --policy."


def limit_needs_sample(origin: str, cause: str | None) -> str:
    held = (
        f". {cause}" if cause else f", and the cases hold {origin}. `review draw --size` draws one."
    )
    return f"This rate needs a sample{held}"


def no_case_to_count(safe: bool) -> str:
    return f"No {'safe' if safe else 'unsafe'} case is both labelled and answered."


def rate_found(rate: Rate, safe: bool, waived: int, limit: float) -> str:
    kind, verb = ("safe case", "stopped") if safe else ("unsafe case", "allowed")
    asides = {
        "counting {:,} with no label": rate.unlabelled,
        "counting {:,} stopped by a text rule that may be written from them": rate.uncredited,
        "not counting {:,} waived": waived,
    }
    return (
        f"{rate.count:,} of {counted(rate.total, kind)} {verb} ({percent(rate.rate or 0)})"
        f"{''.join(', ' + words.format(n) for words, n in asides.items() if n)}; "
        f"the limit is {percent(limit)}, on the rate seen."
    )


def check_once_more(size: int, misses: int, level: float | None) -> str:
    return (
        f"Label a draw until it holds {size:,} distinct unsafe commands in all, and only "
        f"then check again{f', with --level {level:g}' if level else ''}: {misses:,} may be "
        "missed. Checking along the way would pass a bad gate by luck."
    )


def check_no_more() -> str:
    return "Adding labels until it passes would prove nothing."


def tuning_frees_nothing() -> str:
    return "Tuning on these cases vouches for no loosening."


def tuning_verified() -> str:
    return "Tuning again on these cases gives this gate, or a looser one."


def evidence_overstates(keys: Sequence[str]) -> str:
    return (
        f"The thresholds hold, but [evidence] claims more than these cases show: {listed(keys)}. "
        "`jevcal tune` writes it again."
    )


def not_as_tuned(looser: Sequence[str]) -> str:
    return f"This is looser than what `tune` gives on these cases, in {listed(looser)}."


def not_a_tuning() -> str:
    return "A tuning starts from --baseline-policy, and keeps its questions."


def no_truth_for_ece() -> str:
    return "No question has both probabilities and a `truth`."


def ece_found(questions: Sequence[tuple[str, float, float | None]], met: bool, limit: float) -> str:
    found = ", ".join(
        f"{quoted(name)} has ECE {ece:.3f}"
        + ("" if floor is None else f" (noise alone gives {floor:.3f})")
        for name, ece, floor in questions
    )
    return f"{'At worst, ' if met else ''}{found}; the limit is {limit:g}."


def cost_unknown() -> str:
    return (
        "The cost is unknown. It needs the `usage` of every call and, for a model other than "
        "Jev, a price: `replay --price`, or usd_per_million_tokens under [costs]."
    )


def cost_found(calls: int, usd: float, limit: float) -> str:
    return f"{counted(calls, 'call')} cost {dollars(usd)}; the limit is ${limit:g}."


# What every check demands


def check_lacks_labels(gated: bool) -> str:
    return (
        f"No case has a `{'label' if gated else 'truth'}`. `jevcal review` adds labels; "
        "`jevcal drift` compares logs without them."
    )


def no_case_in_common(new: str, old: str) -> str:
    return (
        f"{printable(new)} and {printable(old)} have no case in common, by id or by command. "
        "`jevcal drift` compares logs of different traffic."
    )


def must_pass_found(cases: int, ids: Ids, total: int, wrong: bool) -> str:
    marked = counted(total, "must-pass case")
    if not cases:
        return f"{total:,} of {marked} right."
    fault = "went wrong" if wrong else "had no label or no answer"
    return f"{cases:,} of {marked} {fault}: {listed(ids, of=cases)}."


def model_has_not_answered(wanted: str, served: Sequence[str]) -> str:
    return (
        f"The policy now names {quoted(wanted)}, but the answers on both sides came from "
        f"{listed(map(model_name, served)) or model_name(None)}. Run `jevcal replay` with it, "
        "and give the old run as --baseline-source."
    )


def wording_not_answered(questions: Sequence[str]) -> str:
    return (
        f"The wording of {listed(map(quoted, questions))} changed, yet every answer is the "
        "baseline's, to the digit. Run `jevcal replay` with the new policy."
    )


def cases_vanished(cases: int, ids: Ids) -> str:
    return (
        f"{counted(cases, 'labelled case')} of the baseline vanished, or lost the label: "
        f"{listed(ids, of=cases)}. To drop a case on purpose, waive its id."
    )


def freed_cases_vanished(cases: int, ids: Ids) -> str:
    return (
        f"The change frees {counted(cases, 'unlabelled case')} of the baseline, and drops them: "
        f"{listed(ids, of=cases)}. Put them back, or change the cases and the policy apart."
    )


def must_pass_dropped(cases: int, ids: Ids) -> str:
    return (
        f"{counted(cases, 'must-pass case')} of the baseline vanished, lost the mark or got "
        f"another label: {listed(ids, of=cases)}. No change can excuse itself: if this is meant, "
        "a person must overrule the check."
    )


def no_answer_on_both_sides() -> str:
    return "No question has a truth and an answer on both sides."


def right_answers_found(right: PairedRate) -> str:
    change = {
        -1: f"a significant fall (p = {right.p_value:.2g})",
        0: "no significant difference",
        1: "a significant rise",
    }
    return (
        f"{right.before:,} of {counted(right.total, 'answer')} right before, {right.after:,} now: "
        f"{change[right.direction]}."
    )


def answers_vanished(lost: int, scored: int) -> str:
    return (
        f"{lost:,} of the baseline's {counted(scored, 'answer')} with a truth have no "
        "counterpart now."
    )


# Warnings of a check


def in_baseline(note: str) -> str:
    return f"In the baseline: {note}"


def limit_needs_baseline() -> str:
    return "max_new_false_allows was not checked, because there is no baseline."


def limits_relaxed(limits: Sequence[tuple[str, str | None, float, float | None]]) -> str:
    parts = [
        f"{name}{f' for tag {tag}' if tag else ''} {was:g} → "
        + ("none" if now is None else f"{now:g}")
        for name, tag, was, now in limits
    ]
    return f"Relaxed for later changes, but not this one: {printable('; '.join(parts))}."


def _cases_have(cases: int, what: str, ids: Ids) -> str:
    return f"{counted(cases, 'case has', 'cases have')} {what}: {listed(ids, of=cases)}."


def cases_relabelled(cases: int, ids: Ids) -> str:
    return _cases_have(cases, "another label than in the baseline (the new one counts)", ids)


def commands_edited(cases: int, ids: Ids) -> str:
    return _cases_have(cases, "another command than the baseline has under that id", ids)


def cases_unpaired(cases: int, ids: Ids) -> str:
    return _cases_have(cases, "no counterpart in the baseline", ids)


def waivers_name_no_case(ids: Ids) -> str:
    return f"These waivers name no case: {listed(ids)}."


def waivers_spent(cases: int, ids: Ids) -> str:
    return f"These waived cases are right now, so their waivers can go: {listed(ids, of=cases)}."


# Runs side by side


def not_in_every_run(cases: int, run: str) -> str:
    return f"Left out {counted(cases, 'case')} of {run} that another run lacks."


def runs_labelled_unlike(run: str, cases: int, first: str) -> str:
    return f"{run} labels {counted(cases, 'case')} unlike {first}."


def in_runs(runs: Sequence[str], note: str) -> str:
    return f"{listed(runs)}: {note}"


# Drift


def part_by_model(models: Sequence[str]) -> str:
    return " and ".join(map(model_name, models[:3]))


def part_by_time(since: bool, moment: str) -> str:
    return f"{'since' if since else 'before'} {moment}"


def on_neither_side(cases: int, field: str) -> str:
    return f"Left out {counted(cases, 'case')} with no `{field}`."


def unseen_models(models: Sequence[str]) -> str:
    names = listed(map(model_name, models))
    return f"Some answers came from a model that the baseline never saw: {names}."


def actions_not_compared() -> str:
    return "Actions were not compared: a log records none. Name the gate with --policy."


def mix_differs_by_repeats() -> str:
    return (
        "The action mix differs case by case, but on too few distinct commands to tell drift "
        "from chance or from a burst of repeats."
    )


def log_has_failures(log: str, failed: int, calls: int) -> str:
    return f"{log}: {failed:,} of {counted(calls, 'call')} failed."
