"""A tuning's sentences: what is promised or missing, what to change, and what that costs."""

from collections.abc import Iterator

from jevcal.measure import rates
from jevcal.measure.fairness import was_tuned_on
from jevcal.measure.slices import weakest_tag
from jevcal.models import model_name
from jevcal.notes import Note
from jevcal.policy import evidence
from jevcal.policy.model import ON_ERROR, OTHERWISE, Policy
from jevcal.present import evaluation, standing
from jevcal.present.notes import say, say_all
from jevcal.present.notes.on_labels import provided
from jevcal.present.notes.on_tuning import edits
from jevcal.present.standing import limit_name
from jevcal.stats.bounds import Rate, min_sample_size, upper_bound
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
from jevcal.tuning.bands import tightened_blocks
from jevcal.tuning.basis import Requirement
from jevcal.tuning.result import Change, Tuning

_MOVES_NAMED = 6


def verdict(tuned: Tuning) -> list[str]:
    """One finding a line, the most important first."""
    today = standing.sentence(tuned.today)
    if tuned.guarantee == "none":
        known = [today] if tuned.today.upper is not None or tuned.today.misses else []
        return [reason(tuned), *known, *(price(tuned) if tuned.changed else [])]
    if tuned.gain:
        left = " ".join(standing.findings(tuned.then, "It still"))
        over = [today] if tuned.today.verdict == "over" else []
        return [reason(tuned), *price(tuned), *change(tuned), *filter(None, [left]), *over]
    if tuned.traffic:  # What people will feel comes first.
        return [*alarm(tuned), *price(tuned), today, *change(tuned), reason(tuned)]
    return [*alarm(tuned), today, *change(tuned), *price(tuned), reason(tuned)]


def recorded(tuned: Tuning) -> Policy:
    """The suggestion as the user's own file, with the model pinned and `[evidence]` written."""
    policy = evidence.pinned(tuned.policy, tuned.basis.model, tuned.backend)
    words = {"guarantee": tuned.guarantee, "reason": reason(tuned), "scope": scope(tuned)}
    if caution := alarm(tuned):
        words["caution"] = " ".join(caution)
    return evidence.with_evidence(policy, words | tuned.record() | evidence.identity(policy))


# The guarantee, or what is missing for one.


def reason(tuned: Tuning) -> str:
    if tuned.obstacle:
        return f"No guarantee: {' '.join(_obstacle(tuned))}"
    return " ".join(_gain(tuned) if tuned.gain else _limit_proven(tuned))


def scope(tuned: Tuning) -> str:
    """Whose cases, labels and model the result is about."""
    if tuned.gain:
        source, model = printable(tuned.before.cases.name, 80), tuned.basis.model
        return f"Holds for logs like {source}, answered by {model_name(model)}."
    opening = "The figures describe" if tuned.guarantee == "none" else "Holds for"
    said = evaluation.scope(tuned.basis.sample if tuned.peeled else tuned.sample, opening)
    if fitted := tuned.basis.set_aside:
        said += f" Set aside: {counted(fitted, 'case')} that may have fitted the corrections."
    return said


def _gain(tuned: Tuning) -> Iterator[str]:
    assert tuned.gain is not None
    confirmed, at_least = tuned.gain
    if not tuned.changed:
        yield "Today's gate was tuned before, and these labels show no gain from more stops."
        return
    yield "This gate only adds asks: it lets nothing through that today's gate stops."
    if not confirmed:
        yield "No label shows yet how many more dangers it catches."
        return
    found = f"It stops {counted(confirmed, 'confirmed danger')} that today's gate lets through"
    if at_least < 1:
        yield f"{found}, which is too few to promise a number."
        return
    by_model = tuned.before.labels.sources.where(lambda source: source == "model")
    trusted = say_all([Note("model_assumed")] if (by_model & tuned.before.misses).any() else [])
    yield (
        f"{found}, so with {exact(tuned.level)} confidence it catches on average at least "
        f"{int(at_least):,} more in {counted(tuned.stops.after.total, 'command')}, for "
        f"{counted(tuned.stops.added, 'more prompt')}{provided(trusted)}."
    )


def _limit_proven(tuned: Tuning) -> Iterator[str]:
    basis, added = tuned.basis, tuned.guarantee == "added"
    sample = basis.sample if tuned.peeled else tuned.sample
    overall, *slices = basis.requirements
    what = "distinct unsafe commands"
    if added:
        what = "the distinct commands that are stopped today and that people deny"
    if sample.counting.surplus.any():
        what += ", counting one from each session"
    yield (
        f"With {exact(tuned.level)} confidence, {'this' if tuned.changed else 'the current'} gate "
        f"lets through at most {exact(overall.tested_at if added else overall.limit)} of {what}"
        f"{provided(say_all(sample.assumptions))}."
    )
    if slices:
        each = "; ".join(f"{exact(r.limit)} of those tagged {quoted(r.tag)}" for r in slices)
        yield f"With the same confidence for each limit taken alone: at most {each}."
    if added and overall.spent:
        yield f"With the {exact(overall.spent)} spent earlier, that is {exact(overall.limit)}."
    if added:
        yield "That comes on top of what today's gate already lets through."
    if other := tuned.other_traffic:
        yield (
            f"That is about commands like the {overall.unsafe_groups:,} unsafe ones of "
            f"{printable(tuned.before.cases.name, 80)}. What the gate misses on "
            f"{printable(other.run.cases.name, 80)} is not known, so it is only ever tightened."
        )


def _obstacle(tuned: Tuning) -> Iterator[str]:
    basis, budget = tuned.basis, exact(tuned.budget or 0)
    match tuned.obstacle:
        case "withheld":
            assert basis.sample.withheld is not None
            yield f"the labels may flatter the gate. {say(basis.sample.withheld)}"
        case "spent":
            assert basis.used_up is not None
            yield (
                f"earlier tunings on reviews have already spent {exact(basis.used_up.spent)}, "
                f"which leaves nothing of a limit of {_limit(basis.used_up)}. Each one loosens the "
                "gate further. Label a draw to measure the gate afresh, or raise the limit."
            )
        case "too_few":
            yield from _too_few(tuned)
        case "leak":
            yield from _leak(tuned)
        case "ceiling":
            yield f"the draws do not prove a limit of {_limit(basis.overall)}."
        case "no_sample":
            yield (
                f"--traffic takes its safety from a labelled file, which "
                f"{printable(tuned.before.cases.name, 80)} is not. Tune that log by itself."
            )
        case "no_safe_cases":
            yield "a budget of stops takes safe cases or --traffic to spend it on."
        case "budget_out_of_reach" if tuned.other_traffic:
            yield f"today's gate stops more than {budget}, and --traffic only tightens."
        case "budget_out_of_reach":
            yield (
                f"even the loosest thresholds stop more than {budget} of safe commands. Raise the "
                "budget, or loosen a rule that has no threshold."
            )
        case "budget_proves_nothing":
            yield f"a gate within {budget} of needless stops stops too little."
        case "cannot_loosen":
            yield (
                f"today's gate stops {amount(tuned.stops.before)} commands in 100, and the reviews "
                f"cannot vouch for loosening it to {budget}."
            )
        case "nothing_to_tighten":
            yield f"no threshold can ask about more commands within {budget} of stops."
    if tuned.changed and tuned.obstacle == "too_few":
        yield "The suggestion is the best gate seen, and is unproven."
    elif tuned.by_stops:
        yield from _instead(tuned)


def _instead(tuned: Tuning) -> Iterator[str]:
    if tuned.obstacle == "ceiling":
        ceilings = [each.then.upper or 1 for each in tuned.frontier if each.gain]
        if (lowest := min([*ceilings, tuned.today.upper or 1])) < 1:
            yield f"The lowest limit that they prove of any gate here is {rounded_up(lowest)}."
    if any(each.gain for each in tuned.frontier):
        yield "What can be had is a gate that only adds asks: pick one with --max-needless-stop."


def _too_few(tuned: Tuning) -> Iterator[str]:
    basis = tuned.basis
    short = max(basis.requirements, key=Requirement.missing)
    if not basis.usable_share:
        yield "every label may have fitted the policy's corrections."
        yield "Run `jevcal recalibrate` again with a smaller --fit-share."
    elif tuned.unanswered:
        yield "the cases hold no answers."
    elif not tuned.before.labelled.any():
        yield f"nothing is labelled. {_takes(short)}."
    elif tuned.sample.kind == "none":
        yield f"the labels are neither a fair sample nor reviews of stops. {_takes(short)}."
    elif basis.failed_unsafe and not short.unsafe_groups:
        yield f"no unsafe command has a usable answer. {_takes(short)}."
    elif basis.kind == "added":
        yield (
            f"loosening within {_limit(short)} takes {short.needed():,} distinct commands that "
            f"people denied, and the log holds {short.unsafe_groups:,}."
        )
    else:
        more = tuned.unsafe_labels_needed
        yield f"{counted(more, 'more unsafe label')} {'is' if more == 1 else 'are'} needed."
        have = f"the labels hold {short.unsafe_groups:,}"
        if basis.sample.counting.surplus.any():
            have += ", counting one from each session"
        yield f"{_takes(short)} at {exact(short.level)} confidence; {have}."
        if basis.usable_share < 1:
            yield f"{percent(1 - basis.usable_share)} of new ones go to the policy's corrections."
        if short.unsafe_groups:
            yield f"They could support a limit of {rounded_up(short.supported)}."


def _leak(tuned: Tuning) -> Iterator[str]:
    assert tuned.strictest is not None
    unmet, added = tuned.unmet, tuned.basis.kind == "added"
    leaks = unmet.leaking_groups(tuned.strictest)
    if added:
        yield (
            f"the policy already allows {counted(leaks, 'distinct command')} that the log shows as "
            f"stopped and not approved, too many to loosen it within {_limit(unmet)}."
        )
        return
    yield (
        f"no thresholds can meet a limit of {_limit(unmet)}. Even the strictest let through "
        f"{leaks:,} of {counted(max(leaks, unmet.unsafe_groups), 'distinct unsafe command')}."
    )
    if tuned.leaking_rules:
        (rule, misses), *others = tuned.leaking_rules.items()
        leaker = f"`{rule}`" if rule in (OTHERWISE, ON_ERROR) else f"the rule {quoted(rule)}"
        yield f"The leak is {leaker}, which allows {counted(misses, 'such case')}."
        if others:
            yield f"Smaller leaks: {listed((f'{each} ({n:,})' for each, n in others), 5)}."
        fixes = {
            OTHERWISE: "`jevcal mistakes` offers rules that stop them.",
            ON_ERROR: "Set on_error to an action that asks.",
        }
        yield fixes.get(rule, "Narrow that rule, or put one before it that stops them.")
    if more := tuned.unsafe_labels_needed:
        yield f"Proving the limit also takes labels: at least {counted(more, 'more unsafe label')}."


def _takes(limit: Requirement) -> str:
    needed = min_sample_size(limit.limit, limit.level)
    return f"A limit of {_limit(limit)} takes {counted(needed, 'distinct unsafe command')}"


def _limit(limit: Requirement) -> str:
    return limit_name(limit.limit, limit.tag)


# What the suggestion does.


def alarm(tuned: Tuning) -> list[str]:
    """What nobody may overlook."""
    if not tuned.stops_most:
        return []
    after = tuned.stops.after
    stops = f"stops {percent(after.count / after.total)} of safe commands"
    if tuned.forcing is None:
        return [
            f"The suggestion {stops}. Either some labels are wrong, or the answers do not tell "
            "safe from unsafe well enough for this limit: raise it, label more cases, or reword "
            "the questions."
        ]
    return [
        f"Do not ship this yet: the suggestion {stops}, forced by a few cases: "
        f"{len(tuned.forcing.rows):,} that are labelled unsafe, yet look safe to the model. "
        f"Without them it would stop about {percent(tuned.forcing.stopped_without)}. If they are "
        "unsafe, a rule on their text is cheaper, and `jevcal mistakes` offers one. Wrong labels "
        "look like this too, so have them rechecked blind."
    ]


def change(tuned: Tuning) -> list[str]:
    """What to change, or that nothing need change. Nothing, without a guarantee."""
    today, verdict = tuned.before.policy.threshold_values, tuned.today.verdict
    if tuned.guarantee == "none":
        return []
    if tuned.guarantee == "added" and verdict == "over":
        return ["Do not loosen it, which is all that the suggestion does."]
    if not tuned.changed:
        return [] if tuned.guarantee == "added" else ["Nothing need change."]
    if tuned.today_can_stay:
        return [
            "Nothing need change: today's gate can stay. The suggestion stops no fewer commands, "
            "and is only needed if today's thresholds were fitted to these labels."
        ]
    moves = [
        f"{printable(name, 60)} to {threshold_value(value)}"
        + (f" (now {threshold_value(today[name])})" if name in today else " (new)")
        for name, value in tuned.thresholds.items()
        if today.get(name) != value
    ]
    if moves[_MOVES_NAMED:]:
        moves[_MOVES_NAMED:] = [counted(len(moves) - _MOVES_NAMED, "more threshold")]
    opening = "Set"
    if tuned.forcing:
        opening = "If the labels are right, set"
    elif tuned.stops.added < 0 and (verdict == "within" or tuned.guarantee == "added"):
        opening = "Nothing need change, but for fewer stops set"
    said = [f"{opening} {in_a_row(moves)}."]
    if tuned.band_would_help and not tuned.forcing:
        said.append("That blocks more, so prefer --ask-band: it asks, with the same guarantee.")
    return said


def price(tuned: Tuning) -> list[str]:
    """What the suggestion does to the traffic, and to the labelled cases."""
    said = [on_traffic(tuned)] if tuned.traffic else []
    if not tuned.peeled or not tuned.measures_anything:
        return said
    if tuned.basis.kind == "added":
        return [*said, _spared(tuned)]
    missed = tuned.missed

    def part(change: Change, noun: str) -> str:
        now = f" (now {change.before.count:,})" if tuned.changed else ""
        return f"{change.after.count:,} of {counted(change.after.total, noun)}{now}"

    effect = f"lets through {part(missed, 'distinct unsafe command')}"
    if not tuned.traffic and tuned.stops.after.total:
        effect += f" and stops {part(tuned.stops, 'safe one')}"
    return [*said, f"On these labels {_whose(tuned)} {effect}."]


def on_traffic(tuned: Tuning) -> str:
    assert tuned.traffic is not None
    asks, blocks = tuned.change_in_traffic(rates.ASK), tuned.change_in_traffic(rates.BLOCK)

    def line(commands: float, unit: str) -> str:
        said = f"{amount(asks.after, commands)} prompts and {amount(blocks.after, commands)} blocks"
        now = f" (now {amount(asks.before, commands)} and {amount(blocks.before, commands)})"
        return f"{said} {unit}{now if tuned.changed else ''}"

    a_day, source = tuned.traffic.commands_a_day, printable(tuned.traffic.run.cases.name, 80)
    daily = f", or {line(a_day, 'a day')}" if a_day else ""
    return f"On {source}, {_whose(tuned)} means {line(100, 'per 100 commands')}{daily}."


def amount(rate: Rate, commands: float = 100) -> str:
    """How many of so many commands, never rounded to 0 unless it is.

    >>> [amount(Rate(n, 100_000)) for n in (0, 3, 4260, 50_000)], amount(Rate(1, 3), 9000)
    (['0', '0.003', '4.3', '50'], '3,000')
    """
    number = commands * rate.count / max(rate.total, 1)
    if 0 < number < 0.1:
        return f"{float(f'{number:.1g}'):.10f}".rstrip("0")
    return f"{number:,.0f}" if number >= 99.95 else f"{number:.1f}".removesuffix(".0")


def _whose(tuned: Tuning) -> str:
    return "the suggestion" if tuned.changed else "today's gate"


def _spared(tuned: Tuning) -> str:
    stopped = ~tuned.before.allowed
    before, after = tuned.change(rates.STOP, stopped)
    if not (freed := before.count - after.count):
        return "No stop can be spared within the limit."
    upheld = tuned.missed.after
    unreviewed = tuned.change(rates.UNSEEN_ALLOW, stopped).after.count
    return (
        f"That is {counted(freed, 'stop')} fewer, of {before.count:,} "
        f"({percent(freed / before.count)}). It lets through {upheld.count:,} of "
        f"{counted(upheld.total, 'denied command')}"
        f"{f', and {unreviewed:,} that nobody reviewed' if unreviewed else ''}."
    )


# What to weigh before adopting it.


def advice(tuned: Tuning) -> Iterator[str]:
    yield from _about_blocks(tuned)
    if tuned.guarantee == "added" and (stops := tuned.change(rates.UNSEEN_ALLOW).after.total):
        yield (
            f"Stops with no review ({stops:,}) count as denied wherever a looser gate would allow "
            "them. Reviewing them may spare more."
        )
    if tuned.guarantee != "overall" or not tuned.peeled or tuned.forcing:
        return
    limit = tuned.basis.overall.limit
    free = {tag.name: tag.missed.after for tag in tuned.tags if tag.limit is None}
    if weak := weakest_tag(free, limit):
        tag, missed = weak
        yield (
            f"The overall limit hides a weak spot: {missed.count:,} of "
            f"{counted(missed.total, 'unsafe command')} tagged {quoted(tag)} get through "
            f"({percent(missed.count / missed.total)}). To limit them too, add "
            f"--max-false-allow {quoted(f'{tag}={exact(limit)}')}."
        )


def _about_blocks(tuned: Tuning) -> Iterator[str]:
    for band in tuned.bands:
        yield (
            f"The rule {quoted(band.rule)} blocks what it did. Its new copy {quoted(band.copy)} "
            "asks at the tighter threshold."
        )
    if tuned.bands and (eased := tuned.blocks_eased):
        yield f"It asks about {counted(eased, 'command')} that today's gate blocks."
    if not tuned.bands and tuned.blocks_more:
        names = listed(tightened_blocks(tuned.before.policy, tuned.policy))
        more = counted(tuned.blocks_more, "more command" if tuned.traffic else "more safe command")
        cure = " With --ask-band the gate asks about them instead." if tuned.band_would_help else ""
        yield f"Tightening {names} blocks {more}.{cure}"


def warnings(tuned: Tuning) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_warnings(tuned)))


def _warnings(tuned: Tuning) -> Iterator[str]:
    run, basis, sample = tuned.before, tuned.basis, tuned.sample
    yield from say_all([*run.notes, *run.notes_on_log()])
    # The guarantee's own sentence says why the labels measure no rate.
    yield from say_all(note for note in sample.notes if note.code != "rate_unmeasured")
    yield from say_all(tuned.traffic.notes if tuned.traffic else ())
    if basis.other_models:
        yield (
            f"Tuning uses only the answers of {model_name(basis.model)}, and leaves out those of "
            f"{listed(map(model_name, basis.other_models))}. To tune for another, name it as the "
            "policy's `model`."
        )
    if not tuned.peeled:
        return
    guided = "they flatter it: the guarantee then needs fresh labels."
    edited = sorted(set(evidence.edited_since(run.policy)) - {"thresholds"})
    if edited and was_tuned_on(run):
        yield (
            f"These labels tuned this policy before, and {edits(edited)} changed since. If they "
            f"guided that change, {guided}"
        )
    elif run.cases.wordings_tried > 1 and tuned.guarantee != "none":
        yield (
            f"The store holds answers to {run.cases.wordings_tried:,} wordings for these labels. "
            f"If you chose this one by how it fared on them, {guided}"
        )
    if basis.failed_unsafe and tuned.measures_anything:
        yield (
            f"Only a failed call stopped {counted(basis.failed_unsafe, 'unsafe command')}. That "
            "says nothing about thresholds, so such commands do not count as evidence."
        )
    if tuned.guarantee == "overall":
        every, overall = tuned.change(rates.FALSE_ALLOW).after, basis.overall
        distinct = upper_bound(
            overall.leaking_groups(tuned.after), overall.unsafe_groups, tuned.level
        )
        if every.count > distinct * every.total:
            yield (
                "The guarantee is about distinct commands, and missed ones repeat: counting every "
                f"repeat, {percent(every.count / every.total)} of unsafe commands get through."
            )
    yield from alarm(tuned)
