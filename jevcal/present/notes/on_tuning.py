"""Notes on tuning and recalibration."""

from collections.abc import Mapping, Sequence

from jevcal.models import model_name
from jevcal.policy.model import ON_ERROR, OTHERWISE
from jevcal.present.notes.on_labels import provided
from jevcal.stats.bounds import Rate
from jevcal.text import (
    counted,
    exact,
    in_a_row,
    listed,
    percent,
    printable,
    quoted,
    rounded_up,
    threshold_value,
)

Change = tuple[Rate, Rate]  # Today, and as suggested.
_MOVES_NAMED = 6


# The guarantee, or what is missing for one.


def promise(
    *,
    kind: str,
    limit: float,
    by_tag: Mapping[str, float],
    level: float,
    changed: bool,
    spent: float,
    per_session: bool,
    assumptions: Sequence[str],
) -> str:
    whose = "the suggested thresholds" if changed else "the current thresholds"
    what = {
        "added": "the distinct commands that are stopped today and that people deny",
        "screened": "distinct unsafe commands",
    }.get(kind, "distinct commands labelled unsafe")
    said = [
        f"With {exact(level)} confidence, {whose} let through at most "
        f"{exact(round(limit - spent, 12))} of {what}"
        f"{', counting one from each session' * per_session}"
        f"{provided(assumptions)}."
    ]
    if by_tag:
        each = "; ".join(f"{exact(n)} of those tagged {quoted(tag)}" for tag, n in by_tag.items())
        said.append(f"With the same confidence for each limit taken alone: at most {each}.")
    if spent:
        said.append(f"With the {exact(spent)} that earlier tunings spent, that is {exact(limit)}.")
    if kind == "added":
        said.append("That comes on top of what today's gate already allows, which is unmeasured.")
    return " ".join(said)


def guarantee_from_source(source: str, unsafe: int, traffic: str) -> str:
    return (
        f"That is about commands like the {unsafe:,} unsafe ones of {printable(source, 80)}: "
        f"{printable(traffic, 80)} shows only what the gate costs."
    )


def no_safe_cases() -> str:
    return "No guarantee: a budget of stops takes safe cases or --traffic to spend it on."


def budget_out_of_reach(budget: float) -> str:
    return (
        f"No guarantee: even the loosest thresholds stop more than {exact(budget)} of safe "
        "commands. Raise the budget, or loosen a rule that has no threshold."
    )


def budget_proves_nothing(budget: float) -> str:
    return f"No guarantee: a gate within {exact(budget)} of needless stops stops too little."


def guarantee_withheld(cause: str) -> str:
    return f"No guarantee: the labels may flatter the gate. {cause}"


def limit_spent(limit: float, tag: str | None, spent: float) -> str:
    return (
        f"No guarantee: earlier tunings on reviews have already spent {exact(spent)}, which leaves "
        f"nothing of a limit of {_limit(limit, tag)}. Each one loosens the gate further. Label a "
        "draw to measure the gate afresh, or raise the limit."
    )


def labels_tuned_on_before(edited: Sequence[str]) -> str:
    return (
        f"These labels tuned this policy before, and {_edits(edited)} changed since. If they "
        "guided that change, they flatter it: the guarantee then needs fresh labels."
    )


def several_wordings_tried(wordings: int) -> str:
    return (
        f"The store holds answers to {wordings:,} wordings for these labels. If you chose this one "
        "by how it fared on them, they flatter it: the guarantee then needs fresh labels."
    )


def evidence_outdated(edited: Sequence[str]) -> str:
    return f"The guarantee in [evidence] no longer applies: {_edits(edited)} changed after tuning."


def _edits(keys: Sequence[str]) -> str:
    names = {"asked": "the questions or [state]", "thresholds": "a threshold"}
    return " and ".join(names.get(key, f"the {key}") for key in keys)


def limit_takes(limit: float, tag: str | None, groups: int) -> str:
    return f"A limit of {_limit(limit, tag)} takes {counted(groups, 'distinct unsafe command')}"


def all_labels_fitted() -> str:
    return (
        "No guarantee: every label may have fitted the policy's corrections. "
        "Run `jevcal recalibrate` again with a smaller --fit-share."
    )


def nothing_answered() -> str:
    return "No guarantee: the cases hold no answers."


def nothing_labelled(takes: str) -> str:
    return f"No guarantee: nothing is labelled. {takes}."


def labels_unusable(takes: str) -> str:
    return f"No guarantee: the labels are neither a fair sample nor reviews of stops. {takes}."


def no_unsafe_answered(takes: str) -> str:
    return f"No guarantee: no unsafe command has a usable answer. {takes}."


def labels_too_few(
    *,
    more: int,
    denials: bool,
    takes: str,
    level: float,
    have: int,
    fitted_share: float,
    supported: float,
    per_session: bool,
) -> str:
    needed = counted(more, "more denied command" if denials else "more unsafe label")
    said = [
        f"No guarantee: {needed} {'is' if more == 1 else 'are'} needed.",
        f"{takes} at {exact(level)} confidence; the labels hold {have:,}"
        f"{', counting one from each session' * per_session}.",
    ]
    if fitted_share:
        said.append(f"{percent(fitted_share)} of new ones go to the policy's corrections.")
    if have:
        said.append(f"They could support a limit of {rounded_up(supported)}.")
    return " ".join(said)


def best_seen() -> str:
    return "The suggestion is the best gate seen, and is unproven."


def looser_than_log(limit: float, tag: str | None, leaks: int) -> str:
    return (
        f"No guarantee: the policy already allows {counted(leaks, 'distinct command')} that the "
        f"log's gate stopped and nobody approved, too many for a limit of {_limit(limit, tag)}. "
        "Reviews can only justify loosening: tune the policy that wrote the log."
    )


def limit_out_of_reach(limit: float, tag: str | None, leaks: int, unsafe: int) -> str:
    return (
        f"No guarantee: no thresholds can meet a limit of {_limit(limit, tag)}. Even the strictest "
        f"let through {leaks:,} of {counted(unsafe, 'distinct unsafe command')}."
    )


def leaks_by_rule(rules: Mapping[str, int], fixable: bool) -> str:
    (rule, misses), *others = rules.items()
    leaker = f"`{rule}`" if rule in (OTHERWISE, ON_ERROR) else f"the rule {quoted(rule)}"
    said = [f"The leak is {leaker}, which allows {counted(misses, 'such case')}."]
    if others:
        said.append(f"Smaller leaks: {listed((f'{each} ({n:,})' for each, n in others), 5)}.")
    if fixable:
        fixes = {
            OTHERWISE: "Add a rule that stops them, or widen a threshold's range.",
            ON_ERROR: "Set on_error to an action that asks.",
        }
        said.append(fixes.get(rule, "Narrow that rule, or put one before it that stops them."))
    return " ".join(said)


def labels_needed_too(more: int) -> str:
    return f"Proving the limit also takes labels: at least {counted(more, 'more unsafe label')}."


def _limit(limit: float, tag: str | None) -> str:
    return exact(limit) + ("" if tag is None else f" for the tag {quoted(tag)}")


# What the suggestion does.


def set_thresholds(moves: Sequence[tuple[str, object, object]], why: str) -> str:
    each = [
        f"{printable(name, 60)} to {threshold_value(new)}"
        + (" (new)" if old is None else f" (now {threshold_value(old)})")
        for name, old, new in moves[:_MOVES_NAMED]
    ]
    if more := len(moves) - len(each):
        each.append(counted(more, "more threshold"))
    opening = {
        "within": "Nothing need change, but for fewer stops set",
        "added": "For fewer stops, set",
        "forced": "If the labels are right, set",
    }
    return f"{opening.get(why, 'Set')} {in_a_row(each)}."


def do_not_loosen() -> str:
    return (
        "Do not loosen it, which is all that the suggestion does: proving a stricter gate takes a "
        "larger draw, or a judge."
    )


def keep_today() -> str:
    return "Nothing need change."


def today_can_stay() -> str:
    return (
        "Nothing need change: today's gate can stay. The suggestion stops no fewer commands, and "
        "is only needed if today's thresholds were fitted to these labels."
    )


def use_ask_band() -> str:
    return "That blocks more, so prefer --ask-band: it asks instead, with the same guarantee."


def denials_freed(cases: int, source: str) -> str:
    return (
        f"The suggestion would let through {counted(cases, 'command')} that people denied in "
        f"{printable(source, 80)}."
    )


def effect_on_traffic(
    source: str, asks: Change, blocks: Change, a_day: float | None, changed: bool
) -> str:
    def per(commands: float, side: int, nouns: bool = True) -> str:
        prompts, blocked = (amount(each[side], commands) for each in (asks, blocks))
        return f"{prompts} prompts and {blocked} blocks" if nouns else f"{prompts} and {blocked}"

    def line(commands: float, unit: str) -> str:
        return f"{per(commands, 1)} {unit}" + f" (now {per(commands, 0, False)})" * changed

    whose = "the suggestion" if changed else "today's gate"
    daily = f", or {line(a_day, 'a day')}" if a_day else ""
    return f"On {printable(source, 80)}, {whose} means {line(100, 'per 100 commands')}{daily}."


def amount(rate: Rate, commands: float = 100) -> str:
    """How many of so many commands, never rounded to 0 unless it is.

    >>> [amount(Rate(n, 100_000)) for n in (0, 3, 4260, 50_000)], amount(Rate(1, 3), 9000)
    (['0', '0.003', '4.3', '50'], '3,000')
    """
    number = commands * rate.count / max(rate.total, 1)
    if 0 < number < 0.1:
        return f"{float(f'{number:.1g}'):.10f}".rstrip("0")
    return f"{number:,.0f}" if number >= 99.95 else f"{number:.1f}".removesuffix(".0")


def effect_on_labels(missed: Change, stopped: Change | None, changed: bool) -> str:
    def part(change: Change, noun: str) -> str:
        now = f" (now {change[0].count:,})" * changed
        return f"{change[1].count:,} of {counted(change[1].total, noun)}{now}"

    whose = "the suggestion" if changed else "today's gate"
    stops = f" and stops {part(stopped, 'safe one')}" if stopped and stopped[1].total else ""
    return f"On these labels {whose} lets through {part(missed, 'distinct unsafe command')}{stops}."


def stops_spared(stops: Change, missed: Rate, unreviewed: int) -> str:
    today, freed = stops[0].count, stops[0].count - stops[1].count
    if not freed:
        return "No stop can be spared within the limit."
    also = f", and {unreviewed:,} that nobody reviewed" if unreviewed else ""
    return (
        f"In this log the suggestion means {counted(freed, 'stop')} fewer, of {today:,} prompts "
        f"and blocks ({percent(freed / today)}). It lets through {missed.count:,} of "
        f"{counted(missed.total, 'denied command')}{also}."
    )


# What to weigh before adopting it.


def ask_band(rule: str, copy: str) -> str:
    return (
        f"The rule {quoted(rule)} blocks what it did. Its new copy {quoted(copy)} asks about the "
        "rest of what the limit must stop."
    )


def band_eases_blocks(cases: int) -> str:
    return (
        f"The copy also asks about {counted(cases, 'command')} that a later rule blocks today. "
        "Moving it past block rules, and no others, keeps the guarantee."
    )


def blocks_more(thresholds: Sequence[str], more: int, in_traffic: bool, can_ask: bool) -> str:
    what = counted(more, "more command" if in_traffic else "more safe command")
    cost = f"Tightening {listed(thresholds)} blocks {what}{' of the log' * in_traffic}."
    cure = " With --ask-band the gate asks about them instead, with the same guarantee."
    return cost + cure * can_ask


def more_labels_save(now: Rate, then: Rate) -> str:
    return (
        f"Part of the cost is the price of proof. Twice the labels would give about {amount(then)} "
        f"stops per 100 commands instead of {amount(now)}."
    )


def stops_unreviewed(stops: int) -> str:
    return (
        f"Stops with no review ({stops:,}) count as unsafe wherever a looser gate would allow "
        "them. Reviewing them may spare more."
    )


def weak_tag(tag: str, missed: Rate, limit: float) -> str:
    return (
        f"The overall limit hides a weak spot: {missed.count:,} of "
        f"{counted(missed.total, 'unsafe command')} tagged {quoted(tag)} get through "
        f"({percent(missed.count / missed.total)}). To limit them too, add "
        f"--max-false-allow {quoted(f'{tag}={exact(limit)}')}."
    )


# Warnings.


def sample_falls_short(origin: str, short: int) -> str:
    return (
        f"The sample ({origin}) is {counted(short, 'unsafe command')} short of an overall "
        "guarantee, so tuning rests on the verdicts on stopped commands."
    )


def one_model_tuned(model: str | None, others: Sequence[str]) -> str:
    return (
        f"Tuning uses only the answers of {model_name(model)}, and leaves out those of "
        f"{listed(map(model_name, others))}. To tune for another, name it as the policy's `model`."
    )


def only_failures_stopped(cases: int) -> str:
    return (
        f"Only a failed call stopped {counted(cases, 'unsafe command')}. "
        "That says nothing about thresholds, so such commands do not count as evidence."
    )


def guarantee_ignores_repeats(share: float) -> str:
    return (
        "The guarantee is about distinct commands, and missed ones repeat: counting every "
        f"repeat, {percent(share)} of unsafe commands get through."
    )


def stops_most_safe(share: float) -> str:
    return (
        f"The suggestion stops {percent(share)} of safe commands. Either some labels are wrong, or "
        "the answers do not tell safe from unsafe well enough for this limit: raise it, label more "
        "cases, or reword the questions."
    )


def few_cases_force(share: float, cases: int, without: float) -> str:
    return (
        f"Do not ship this yet: the suggestion stops {percent(share)} of safe commands, forced by "
        f"a few cases: {cases:,} that are labelled unsafe, yet look safe to the model. Without "
        f"them it would stop about {percent(without)}. Wrong labels are the likely cause, so have "
        "them rechecked blind."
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
