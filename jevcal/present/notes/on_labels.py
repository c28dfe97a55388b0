"""Notes on labels: which of them count, and why."""

from collections.abc import Sequence

from jevcal.present.document import Aside
from jevcal.text import counted, listed, quoted


def unreadable_skipped(cases: int, noun: str, error: str) -> str:
    return f"Left out {counted(cases, f'unreadable {noun}')}. The first: {error}"


def reviews_overrule_model(cases: int, place: str) -> str:
    return (
        f"A person's review contradicts a model's label on {counted(cases, 'case')}, such as "
        f"{place}. The review stands."
    )


def labels_replace_denials(cases: int, place: str) -> str:
    return (
        f"A person denied {counted(cases, 'command')} labelled safe, such as {place}. The label "
        "counts. If a model gave it, set `label_source` to model, and the denial stands."
    )


# What a sample is, as a noun phrase.


def labelled_whole(cases: int) -> str:
    return f"all {counted(cases, 'labelled case')}"


def labelled_part(cases: int) -> str:
    return f"the {counted(cases, 'case')} with a `label`"


def drawn_commands(cases: int, draws: int, uniform: bool) -> str:
    commands = counted(cases, "distinct command")
    if uniform:
        return f"a uniform draw of {commands}"
    return (
        f"{'a draw' if draws == 1 else f'{draws:,} draws'} of {commands}, weighted by their chances"
    )


def verdicts_on_stops(cases: int) -> str:
    return f"verdicts on {counted(cases, 'stopped command')}"


def no_sample(labelled: bool) -> str:
    return "labels that are no sample" if labelled else "no labels"


def part_of(cases: int, whole: str) -> str:
    return f"{cases:,} of {whole}"


# What a figure takes on trust, as a clause after "if".


def provided(assumptions: Sequence[str]) -> str:
    return ", if " + ", and ".join(assumptions) if assumptions else ""


def approvals_assumed() -> str:
    return "the drawn commands that people approved were safe"


def model_assumed() -> str:
    return "the labels that a model gave are right"


def later_cases_assumed() -> str:
    return "the commands logged since the draw are like those before it"


def fairness_assumed(overridden: bool) -> str:
    vouched = ", as you said with --assume-fair" if overridden else ""
    return f"these cases are a fair sample of your commands{vouched}"


# Why labels are no sample, and the way forward.

_DRAW = "Draw from the whole log with `jevcal review draw`"
_OR_VOUCH = "or pass --assume-fair if the labelled cases are a fair sample all the same."


def only_stops_labelled() -> str:
    return Aside("Only commands that the gate stopped have a verdict, so its misses go unseen.")


def log_lacks_allows(strays: bool) -> str:
    return (
        f"The log holds {'almost no' if strays else 'no'} allowed command, so the gate's misses go "
        "unseen. Log every decision, allows included, as jevcal's own gate does."
    )


def allows_chosen() -> str:
    return Aside("Its allowed commands were labelled by choice, or in a draw that is no sample.")


def unequal_weights(lowest: float, highest: float, place: str) -> str:
    return (
        f"The cases have unequal weights, from {lowest:g} to {highest:g} at {place}, so some kinds "
        f"were more likely to be kept than others. {_DRAW}, {_OR_VOUCH}"
    )


def partly_labelled(labelled: int, cases: int) -> str:
    return (
        f"Only {labelled:,} of {counted(cases, 'case')} have a `label`, and no draw records how "
        f"they were chosen. {_DRAW}, {_OR_VOUCH} If a model gave the labels, let them guide the "
        "draw with --judge."
    )


def labelled_part_replayed(cases: int, of: int) -> str:
    return f"These are the {cases:,} labelled cases of a log of {of:,}. {_DRAW}, {_OR_VOUCH}"


def filtered_since_draw(name: str, of: int, held: int) -> str:
    return (
        f"The draw {quoted(name)} came from {counted(of, 'case')}, and only {held:,} are here, so "
        f"the log was filtered. {_DRAW}, {_OR_VOUCH}"
    )


def mostly_drawn(name: str, cases: int) -> str:
    return (
        f"{counted(cases, 'case')} were labelled for draws that are no sample, such as "
        f"{quoted(name)}. {_DRAW}, {_OR_VOUCH}"
    )


def origins_differ(field: str, value: object, stops: Sequence[int], allows: Sequence[int]) -> str:
    have = {
        "label_source": f"have the label source {quoted(value)}",
        "applied": f"{'have' if value else 'lack'} an `applied` action",
    }[field]
    return (
        f"Stops and allows come from different places: {stops[0]:,} of "
        f"{counted(stops[1], 'stop')} {have}, against {allows[0]:,} of "
        f"{counted(allows[1], 'allow')}. A filtered export looks like this, and so does a log with "
        f"extra stops mixed in. {_DRAW}, {_OR_VOUCH}"
    )


def stops_mixed_in(cases: int, place: str) -> str:
    return (
        f"{counted(cases, 'case')} from {place} on hold no allow, like a log of stops that was "
        f"joined to another. Leave them out, {_OR_VOUCH}"
    )


def nearly_all_stopped(stopped: int, safe: int) -> str:
    return (
        f"The gate stops {stopped:,} of {counted(safe, 'safe command')} here, as if only stopped "
        f"commands were kept. Record each case's `applied` action, {_OR_VOUCH}"
    )


def rate_unmeasured(cause: str) -> str:
    # The verdict says as much of the usual log.
    return (Aside if isinstance(cause, Aside) else str)(
        f"The false-allow rate cannot be measured. {cause}"
    )


def labels_left_out(origin: str, labels: int) -> str:
    return f"Rates use {origin}. The other {counted(labels, 'label')} would bias them."


def draw_unfinished(name: str, missing: int) -> str:
    cause = f"{counted(missing, 'more case')} must be labelled"
    cause = cause if missing else "its members do not match its recorded size"
    return f"The draw {quoted(name)} bounds nothing yet: {cause}."


def log_outgrew_draw(name: str) -> str:
    return f"Much of this log came after the draw {quoted(name)}. Draw again to measure that part."


def model_labels_on_log() -> str:
    return (
        "A model gave some of these labels, and may share the gate's blind spots. Use it as a "
        "judge instead: `jevcal review draw --budget N --judge FILE`."
    )


def gaps_count_against(cases: int, ids: Sequence[str]) -> str:
    return (
        f"The gate allows {counted(cases, 'unlabelled case')}: {listed(ids, of=cases)}. Each "
        "counts as a possible miss until you label it."
    )


# Doubts about a sample.


def few_commands(groups: int, commands: int) -> str:
    return (
        f"The {groups:,} unsafe cases that count as distinct hold only "
        f"{counted(commands, 'different command')}. Unless their prompts make them independent, "
        "bounds and guarantees promise too much: give repeats one `group`."
    )


def labels_equal_applied(cases: int) -> str:
    return (
        f"Every one of {counted(cases, 'label')} equals the gate's `applied` action. If they were "
        "copied from it, no mistake can show and no bound holds: label them blind."
    )


def calibration_leaves_out(cases: int) -> str:
    return Aside(f"Calibration leaves out {counted(cases, 'case')} drawn for their answers.")


def truths_from_stops(questions: Sequence[str]) -> str:
    return (
        f"The figures for {listed(questions)} may come from stopped commands alone, and then say "
        "little about the rest."
    )
