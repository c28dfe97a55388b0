"""Cases split by a field's values. An overall 5% can hide 29% of one kind of command."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jevcal.cases.fields import FIELDS, tags_in
from jevcal.cases.table import Cases
from jevcal.columns import Bools, Coded, Ints
from jevcal.errors import InputError
from jevcal.measure.run import Run
from jevcal.spelling import folded
from jevcal.stats.bounds import Rate
from jevcal.text import quoted, suggestion

TAGS = "tags"
ABSENT = "(none)"
MAX_SLICES = 1000


def tagged(cases: Cases, tag: str, *, required: bool = False) -> Bools:
    """The cases with a tag, in any letter case. The name is read as a case's tags are."""
    wanted = set(map(folded, tags_in(tag) or [tag]))
    rows = cases.column(TAGS).where(lambda tags: wanted <= set(map(folded, tags or ())))
    if required and not rows.any():
        known = sorted(tag_names(cases).values())
        hint = suggestion(tag, known) if known else "The cases have no tags."
        raise InputError(f"There is a limit for the tag {quoted(tag)}, which no case has. {hint}")
    return rows


def tag_names(cases: Cases) -> dict[str, str]:
    """Each tag by its folded form, in its commonest spelling."""
    spellings: Counter[str] = Counter()
    for tags, times in cases.column(TAGS).tally():
        spellings.update(dict.fromkeys(tags or (), times))
    return {folded(tag): tag for tag, _ in reversed(spellings.most_common())}


def weakest_tag(missed: Mapping[str, Rate], bar: float) -> tuple[str, Rate] | None:
    """The tag whose false allows are most surely above `bar`, if any's are."""
    worst = max(missed.items(), key=lambda item: (item[1].lower or 0, item[0]), default=None)
    return worst if worst and (worst[1].lower or 0) > bar else None


def slice_fields(by: str | Iterable[str] | None) -> list[str]:
    """One field's name, or several."""
    if by is None:
        return []
    fields = [by] if isinstance(by, str) or not isinstance(by, Iterable) else list(by)
    if not all(isinstance(field, str) for field in fields):
        raise InputError(f"Slices are by the names of fields, such as model, not by {quoted(by)}.")
    return fields


def slice_rows(cases: Cases, field: str, run: Run | None = None) -> tuple[dict[str, Ints], int]:
    """The rows of each value, largest slice first, and how many slices were too many to list.

    A case with several tags is in several slices. With `run`, `action`, `rule` and `label`
    are the policy's rather than the log's.
    """
    names = _slice_names(cases, field, run)
    sizes = np.bincount(names.codes, minlength=len(names.values)).tolist()
    codes_of: dict[str, list[int]] = {}
    for code, (its_names, size) in enumerate(zip(names.values, sizes, strict=True)):
        for name in its_names if size else ():
            codes_of.setdefault(name, []).append(code)
    if set(codes_of) <= {ABSENT}:
        return {}, 0
    largest = sorted(codes_of, key=lambda name: (-sum(sizes[c] for c in codes_of[name]), name))
    by_code = np.argsort(names.codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    ends = np.cumsum(sizes).tolist()
    rows = {
        name: np.concatenate([by_code[ends[c] - sizes[c] : ends[c]] for c in codes_of[name]])
        for name in largest[:MAX_SLICES]
    }
    return rows, len(largest) - len(rows)


def no_such_field(field: str) -> InputError:
    usual = ["action", *(name for name in FIELDS if name != field)]
    hint = suggestion(field, usual)
    if not hint.startswith("Did"):
        hint = "Name one that they have, such as model, rule, label_source or facts.NAME."
    return InputError(f"Cannot slice by {quoted(field)}: no case has that field. {hint}")


def _slice_names(cases: Cases, field: str, run: Run | None) -> Coded[tuple[str, ...]]:
    if field == TAGS:
        spelt = tag_names(cases)
        return cases.column(TAGS).map(
            lambda tags: tuple(dict.fromkeys(spelt.get(folded(t), t) for t in tags or (ABSENT,)))
        )
    column: Coded[Any]
    if run is not None and run.has_policy and field in ("action", "rule"):
        column = run.decisions.actions if field == "action" else run.decisions.rules
    elif run is not None and run.has_policy and field == "label":
        column = run.labels.keys
    else:
        column = cases.column(field)
    return column.map(lambda value: (_name(value),))


def _name(value: Any) -> str:
    if value is None:
        return ABSENT
    if isinstance(value, tuple):
        return "|".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
