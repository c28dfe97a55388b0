"""Cases made fit to share: masked, and thinned to what `check` needs."""

import json
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jevcal import secrets
from jevcal.cases.database import fresh_name, literal, path_literal, scratch_path
from jevcal.cases.fields import JSON_COLUMNS, parsed
from jevcal.cases.subset import subset_of
from jevcal.cases.table import Cases
from jevcal.columns import Bools, count, is_among
from jevcal.errors import EvidenceError
from jevcal.measure.run import apply_policy
from jevcal.policy import state
from jevcal.policy.evaluator import decide
from jevcal.policy.model import Policy
from jevcal.text import quoted

SAMPLED_ALLOWS = 3_000
# The columns that hold users' text. The others hold what people and models answered.
_TEXTS = ("id", "command", "context", "state", "facts", "group", "tags", "error", "extra")
_BATCH = 2_000


def misses_of(cases: Cases, policy: Policy) -> Cases:
    """One case of each group that `policy` allows against its label, marked `must_pass`."""
    run = apply_policy(cases, policy)
    rows = np.flatnonzero(run.misses)
    if not len(rows):
        raise EvidenceError(
            f"No label of {cases.name} shows a false allow of {quoted(policy.name)}."
        )
    found = cases.take(np.sort(rows[np.unique(run.groups[rows], return_index=True)[1]]))
    return _with(found, "'true' AS must_pass, NULL::VARCHAR AS drawn")


def fixture_of(cases: Cases, policy: Policy) -> Cases:
    """Every case that is evidence or that a change could free, and a sample of the others.

    Thinning errs against the gate: stops and failed calls are at least as common as in the log.
    """
    run = apply_policy(cases, policy)
    judged = np.any([cases.present(name) for name in ("label", "truth", "must_pass", "drawn")], 0)
    stopped = ~(run.allowed & run.was_allowed) & ~run.errors
    kept = judged | stopped | cases.present("review")
    kept |= is_among(run.groups, run.groups[run.labels.unsafe])
    # By id, so that next month's sample holds much the same cases.
    order = np.argsort([zlib.crc32(str(id).encode()) for id in cases.texts("id")], kind="stable")
    kept[order[(~kept & ~run.errors)[order]][:SAMPLED_ALLOWS]] = True
    answered = run.called & ~run.errors
    failures = count(run.errors)
    if answered.any():
        failures = math.ceil(failures * count(kept & answered) / count(answered))
    kept[order[(~kept & run.errors)[order]][: max(failures - count(kept & run.errors), 0)]] = True

    part = cases.take(kept)
    if not any(field.startswith("context") for field in state.fields_asked(policy)):
        part = _without_context(part, judged[kept])
    if kept.all():
        return part
    earlier = subset_of(cases)
    mark = {"subset": {"kind": "labelled", "of": max(len(cases), earlier.of if earlier else 0)}}
    marked = f"json_merge_patch(coalesce(extra, '{{}}'), {literal(json.dumps(mark))})::VARCHAR"
    return _with(part, f"{marked} AS extra")


def _without_context(cases: Cases, judged: Bools) -> Cases:
    """Context is the bulk of a log, and its risk. Labelled cases keep theirs, to be replayed."""

    def among(rows: Bools) -> str:
        return f"id IN (SELECT unnest({literal(json.dumps(cases.texts('id', rows)))}::VARCHAR[]))"

    # A repeat of a labelled case keeps the prompt that makes it one, so that the group's text, and
    # with it the side of a correction's split, stays as it was.
    repeats = is_among(cases.groups, cases.groups[judged]) & ~judged
    last = "coalesce(context -> '$.user_prompts[#-1]', context -> '$.user_prompts')"
    prompt = f"if({last} IS NULL, NULL, json_object('user_prompts', [{last}])::VARCHAR)"
    cut = _with(
        cases,
        f"""if({among(judged)}, context, if({among(repeats)}, {prompt}, NULL)) AS context,
        if({among(judged)} OR command IS NULL, state, NULL) AS state""",
    )
    return _regrouped(cut, cases)


def decided_otherwise(masked: Cases, cases: Cases, policy: Policy) -> int:
    """Rules on the text read what masking may have taken away."""
    before, after = (decide(policy, each.inputs(policy)).action for each in (cases, masked))
    return count(before != after)


def masked_cases(cases: Cases) -> Cases:
    """The same cases and groups, with likely secrets masked unless they are to be shown."""
    if secrets.are_shown():
        return cases
    columns = ", ".join(f'"{name}"' for name in _TEXTS)
    suspect = f"regexp_matches(concat_ws(' ', {columns}), {literal(secrets.ANY_CLUE)})"

    def changes() -> Iterator[dict[str, Any]]:
        with cases.connection.cursor() as cursor:
            cursor.execute(f"SELECT {columns} FROM ({cases.sql}) WHERE {suspect}")
            while batch := cursor.fetchmany(_BATCH):
                for row in batch:
                    if changed := _masked_texts(dict(zip(_TEXTS, row, strict=True))):
                        yield {"old_id": row[0], **changed}

    masked = _patched(cases, changes(), _TEXTS)
    return cases if masked is cases else _regrouped(masked, cases)


def _masked_texts(texts: dict[str, str | None]) -> dict[str, str]:
    case = {
        name: parsed(text) if name in JSON_COLUMNS or (name, text[:1]) == ("tags", "[") else text
        for name, text in texts.items()
        if text is not None
    }
    hidden = secrets.mask_case(case)
    return {
        name: json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        if name in JSON_COLUMNS or not isinstance(value, str)
        else value
        for name, value in hidden.items()
        if value != case[name]
    }


def _regrouped(altered: Cases, original: Cases) -> Cases:
    """A group goes by its cases' text, so one whose text was altered gets a name instead."""
    groups = original.groups
    rows = is_among(groups, groups[altered.groups != groups])
    first: dict[int, str | None] = {}
    changes = (
        {"old_id": id, "group": f"like {first.setdefault(group, id)}"}
        for group, id in zip(groups[rows].tolist(), altered.texts("id", rows), strict=True)
    )
    return _patched(altered, changes, ("group",))


def _patched(cases: Cases, changes: Iterator[dict[str, Any]], columns: tuple[str, ...]) -> Cases:
    """Each change has `old_id`, and the texts that replace that case's."""
    file, table = scratch_path(), fresh_name("changes")
    with file.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps(change) + "\n" for change in changes)
    if not (size := file.stat().st_size):
        return cases
    types = ", ".join(f"'{name}': 'VARCHAR'" for name in ("old_id", *columns))
    cases.connection.execute(
        f"CREATE TABLE memory.{table} AS FROM read_json({path_literal(file)}, "
        f"format = 'newline_delimited', columns = {{{types}}}, "
        f"maximum_object_size = {min(size + 1, 2**28)})"
    )
    file.unlink()
    texts = ", ".join(f'coalesce(new."{name}", old."{name}") AS "{name}"' for name in columns)
    return cases.derived(
        f"SELECT old.* REPLACE ({texts}) FROM ({cases.sql}) old "
        f"LEFT JOIN memory.{table} new ON old.id = new.old_id"
    )


def _with(cases: Cases, replacements: str) -> Cases:
    return cases.derived(f"SELECT * REPLACE ({replacements}) FROM ({cases.sql})")
