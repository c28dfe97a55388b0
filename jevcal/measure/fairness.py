"""Signs that labelled cases are no fair sample of the commands that a gate meets.

A sign withholds every rate and guarantee, until the user overrides it. A doubt is only said.
"""

import json
from collections.abc import Iterator

import numpy as np

from jevcal.cases.database import literal
from jevcal.cases.subset import subset_of
from jevcal.columns import Bools, Coded, Ints, count, count_distinct, is_among
from jevcal.measure.run import Run
from jevcal.notes import Note
from jevcal.policy import evidence
from jevcal.stats.bounds import fisher_one_sided

# With more unlabelled cases than this, counting them against the gate leaves nothing of use.
_FEW_GAPS = 0.1
_STRAY_ALLOWS = 0.02
_NO_ACCIDENT = 0.001
_FEW_REVIEWS = 10
_NEARLY_ALL = 0.95
_ENOUGH_TO_TELL = 20
_MANY_STOPS = 0.1
_BUNCHED = 0.7  # Of the sessions that so many denials would reach by chance.
_TRIES = 3  # A second try comes within so many commands of the first.
_PROMPTS_PER_COMMAND = 3  # A test suite shows a command requested, unprompted and planted.


def first_of_each(keys: Ints) -> Ints:
    """Where each key first stands, in order."""
    if count_distinct(keys) == len(keys):
        return np.arange(len(keys))
    return np.sort(np.unique(keys, return_index=True)[1])


def unequal_weights(run: Run) -> Note | None:
    """Such a file is not the traffic, so not even a draw from it is a sample."""
    if not run.cases.present("weight").any():
        return None
    weights = np.nan_to_num(run.cases.numbers("weight"), nan=1)
    if not np.ptp(weights):
        return None
    place = run.cases.where(weights.argmax())
    return Note("unequal_weights", lowest=weights.min(), highest=weights.max(), place=place)


def lacks_allows(run: Run) -> Note | None:
    """A log of stops alone."""
    applied, reviewed = run.applied, run.labels.from_review
    if not applied.present.any():
        # People review only stops, whatever today's policy would do with them.
        only_reviews = reviewed.any() and not (run.allowed & ~reviewed).any()
        return Note("only_stops_labelled") if only_reviews else None
    allows = applied.allowed if applied.known.any() else run.allowed & applied.present
    if count(allows) > _STRAY_ALLOWS * count(applied.present) * reviewed.any():
        return None
    if (subset := subset_of(run.cases)) and subset.kind == "labelled":
        return Note("only_stops_labelled")  # The log itself may well hold allows.
    return Note("log_lacks_allows", strays=bool(allows.any()))


def stops_mixed_in(run: Run) -> Note | None:
    """A log of stops that was joined to another. A short burst of prompts is ordinary."""
    stretch = _logs_of_stops(run.was_allowed, run.labels.from_review)
    if count(stretch) <= _MANY_STOPS * count(~run.was_allowed):
        return None
    return Note("stops_mixed_in", cases=count(stretch), place=run.cases.where(stretch.argmax()))


def retried(run: Run, refused: Bools) -> Bools:
    """If `refused` commands bunch in sessions, as retries do: all but one group of each session.

    A draw seldom holds two of them, so it could not tell that they pad its unsafe commands.
    """
    if not _bunch_in_sessions(run, refused):
        return np.zeros(len(run), bool)
    return beyond_one_a_session(run, refused)


def _bunch_in_sessions(run: Run, refused: Bools) -> bool:
    sessions = run.cases.sessions
    refused = refused & (sessions > 0)
    if (groups := count_distinct(run.groups[refused])) < _ENOUGH_TO_TELL:
        return False
    sizes = np.unique(sessions[sessions > 0], return_counts=True)[1]
    by_chance = -np.expm1(-sizes * groups / sizes.sum()).sum()
    return bool(count_distinct(sessions[refused]) < _BUNCHED * by_chance)


def may_be_retries(run: Run, rows: Ints) -> Bools:
    """For each of `rows`: it closely follows a stop in its session, or is one of many denials."""
    sessions = run.cases.sessions
    nearby = np.flatnonzero(is_among(sessions, sessions[rows]))
    nearby = nearby[np.argsort(sessions[nearby], kind="stable")]
    stopped, session = ~run.was_allowed[nearby], sessions[nearby]
    follows = np.zeros(len(run), bool)
    for gap in range(1, _TRIES + 1):
        follows[nearby[gap:]] |= stopped[:-gap] & (session[gap:] == session[:-gap])
    # Without sessions, neighbours in a file need have nothing to do with each other.
    follows &= sessions > 0
    if _bunch_in_sessions(run, run.denied):
        # The denial that a session keeps must be a first try, or none of them would count.
        follows |= beyond_one_a_session(run, run.denied & ~follows)
    return follows[rows]


def beyond_one_a_session(run: Run, among: Bools) -> Bools:
    """The groups `among` some cases, less one for each session.

    That one has the lowest key, which is a hash and knows nothing of the answers.
    """
    rows = np.flatnonzero(among & (run.cases.sessions > 0))
    groups, sessions = run.groups[rows], run.cases.sessions[rows]
    by_group = np.lexsort((sessions, groups))
    # A group that recurs belongs to one of its sessions, or popular commands would chain them all.
    keys, first = np.unique(groups[by_group], return_index=True)
    _, leaders = np.unique(sessions[by_group][first], return_index=True)
    return is_among(run.groups, np.delete(keys, leaders))


def is_labelled_whole(run: Run) -> bool:
    """But for a few gaps, which are not simply all the allows or all the stops."""
    gaps, allowed = ~run.labels.confirmed, run.was_allowed
    one_sided = any(2 * count(gaps & side) > count(side) for side in (allowed, ~allowed))
    return count(gaps) <= _FEW_GAPS * len(run) and not one_sided


def signs_of_choosing(run: Run) -> Iterator[Note]:
    """Of a file that is labelled whole: that it was filtered, or mixed with another."""
    if (subset := subset_of(run.cases)) and subset.kind == "labelled":
        yield Note("labelled_part_replayed", cases=len(run), of=subset.of)
    prompted = count(run.draws.prompted)
    for draw in run.draws.draws:
        if (before := np.fmax(draw.population, draw.log_cases)) > len(run):
            yield Note("filtered_since_draw", name=draw.name, of=int(before), held=len(run))
        elif np.isnan(before) and prompted > _FEW_GAPS * len(run):
            yield Note("mostly_drawn", name=draw.name, cases=prompted)
    yield from _origins_differ(run)
    if mixed := stops_mixed_in(run):
        yield mixed
    safe = run.labels.safe & ~run.errors
    stopped = count(safe & ~run.was_allowed)
    if stopped >= max(_ENOUGH_TO_TELL, _NEARLY_ALL * count(safe)) and not run.applied.known.all():
        yield Note("nearly_all_stopped", stopped=stopped, safe=count(safe))


def doubts(run: Run, sample: Bools) -> Iterator[Note]:
    """Ways in which a sample may flatter the gate, where the data cannot settle it."""
    labels = run.labels
    unsafe = labels.unsafe & sample
    groups = run.count_groups(unsafe)
    if groups < _ENOUGH_TO_TELL:
        return
    if groups > _PROMPTS_PER_COMMAND * (commands := run.cases.distinct_commands(unsafe)):
        yield Note("few_commands", groups=groups, commands=commands)
    logged = sample & run.applied.known & ~labels.from_review
    flawless = not (logged & (run.applied.allowed != labels.safe)).any()
    if flawless and count(logged) >= _NEARLY_ALL * count(sample):
        pairs = labels.words.take(logged).paired(run.applied.meant.take(logged))
        if all(label == applied for label, applied in pairs.values):
            yield Note("labels_equal_applied", cases=count(logged))


def _origins_differ(run: Run) -> Iterator[Note]:
    """In a fair file, where a case or its verdict comes from says nothing of the gate's action."""
    labels, allowed = run.labels, run.was_allowed
    # The labels that fill a file's gaps may come from anyone: the draw shows that none is missing.
    given = labels.confirmed & ~run.draws.prompted
    origins: list[tuple[str, Coded[object], Bools]] = [
        ("label_source", labels.sources.map(str), given),
        ("applied", Coded([False, True], run.applied.present.view(np.uint8)), labels.confirmed),
    ]
    for field, origin, rows in origins:
        if not np.ptp(origin.codes):
            continue
        among_allows, among_stops = (origin.take(rows & s).counts() for s in (allowed, ~allowed))
        allows, stops = sum(among_allows.values()), sum(among_stops.values())
        for value, of_stops in among_stops.items():
            of_allows = among_allows.get(value, 0)
            # In a corpus from two labellers, one may well have had more of the unsafe cases.
            if 2 * of_allows * stops >= of_stops * allows and field == "label_source":
                continue
            apart = allows and not of_allows and of_stops == stops
            if apart or fisher_one_sided(of_allows, allows, of_stops, stops) < _NO_ACCIDENT:
                shares = {"stops": (of_stops, stops), "allows": (of_allows, allows)}
                yield Note("origins_differ", field=field, value=value, **shares)
                return


def _logs_of_stops(allowed: Bools, reviewed: Bools) -> Bools:
    """The reviewed stretches that are too long to hold no allow by chance."""
    nothing = np.zeros(len(allowed), bool)
    if not reviewed.any() or not 0 < count(allowed) < len(allowed):
        return nothing
    stretch = np.cumsum(allowed)
    lengths = np.bincount(stretch[~allowed], minlength=stretch[-1] + 1)
    reviews = np.bincount(stretch[reviewed & ~allowed], minlength=len(lengths))
    by_chance = count(allowed) * (1 - allowed.mean()) ** lengths
    found: Bools = ((by_chance < _NO_ACCIDENT / 10) & (reviews >= _FEW_REVIEWS))[stretch] & ~allowed
    return found if (~allowed & ~found).any() else nothing


_PRINTS, _DIGITS = 8, 8
_PRINT = f"left(md5(id || chr(31) || coalesce(command, '')), {_DIGITS})"


def label_prints(run: Run, unsafe: Bools) -> str:
    """A fingerprint of some of the unsafe cases, which further labels leave recognisable."""
    rows = np.flatnonzero(unsafe)
    if not len(rows):
        return ""
    some = run.cases.take(rows[:: -(-len(rows) // _PRINTS)])
    found = some.connection.execute(f"SELECT {_PRINT} FROM ({some.sql}) ORDER BY 1").fetchall()
    return " ".join(text for (text,) in found)


def was_tuned_on(run: Run) -> bool:
    """Whether these labels shaped the policy, and so cannot test it."""
    cases = run.cases
    if not (prints := evidence.label_prints(run.policy)):
        return bool(evidence.unprinted_cases(run.policy) == len(run))
    found = cases.connection.execute(
        f"SELECT id FROM ({cases.sql}) WHERE coalesce(label, review) IS NOT NULL "
        f"AND {_PRINT} IN (SELECT unnest({literal(json.dumps(prints))}::JSON::VARCHAR[]))"
    ).fetchall()
    rows = cases.rows_of([name for (name,) in found])
    return bool(4 * run.labels.unsafe[rows].sum() >= 3 * len(prints))
