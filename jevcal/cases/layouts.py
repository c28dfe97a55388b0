"""Where each of our fields lies in a record: in our format, and those known by their keys."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from jevcal.cases.fields import FIELDS, JSON_COLUMNS, VERDICTS, Keys, split_field
from jevcal.spelling import folded


@dataclass(frozen=True)
class Layout:
    # Our field: the places that may hold it, of which the first with a value wins.
    fields: Mapping[Keys, tuple[Keys, ...]] = field(default_factory=dict)
    # Our field: SQL that makes it from the record, `json`. A nested field comes as JSON.
    computed: Mapping[Keys, str] = field(default_factory=dict)
    values: Mapping[Keys, Mapping[str, Any]] = field(default_factory=dict)
    # Their keys that are not kept as unknown fields, besides those that a field takes whole.
    consumed: frozenset[str] = frozenset()
    preset: str | None = None
    # A user's map: its paths may lead into JSON held as text, and count from the end of a list.
    is_map: bool = False
    latency_in_seconds: bool = False
    # Their `error` may be a failed assertion or explanation. It is ours only if no answer came.
    has_foreign_error: bool = False
    for_labels: bool = False  # In a labels file, verdicts under our own names come first.

    def within(self, keys: Collection[str]) -> "Layout":
        """As far as it bears on records with only these keys."""
        fields = {ours: [p for p in theirs if p[0] in keys] for ours, theirs in self.fields.items()}
        return replace(self, fields={ours: tuple(at) for ours, at in fields.items() if at})


def places(dotted: str, keys: Collection[str]) -> tuple[Keys, ...]:
    """Their dotted name may be a path or a column, and a column may be spelt a little otherwise."""
    root, *inner = re.sub(r"\[(-?\d+)\]", r".\1", dotted).split(".")
    paths = [
        (key, *inner[cut:])
        for cut in range(len(inner), -1, -1)
        for key in keys
        if _plain(key) == _plain(".".join([root, *inner[:cut]]))
    ]
    return tuple(dict.fromkeys([(dotted,), (root, *inner), *paths]))


def layout_for(keys: Collection[str], mapped: Layout | None = None) -> Layout:
    """The layout of records with these keys. Our own names hold wherever a format leaves them."""
    base = mapped or _known_format(keys) or Layout()
    fields = {ours: _with_columns(theirs, keys) for ours, theirs in base.fields.items()}
    for ours in filter(None, map(own_field, keys if mapped else ())):
        # One map serves the files of a set, which may not all use its names.
        absent = not any(place[0] in keys for place in fields.get(ours, ()))
        if (ours == ("id",) and absent) or (base.for_labels and ours[0] in VERDICTS):
            fields = {each: theirs for each, theirs in fields.items() if each[0] != ours[0]}
    taken = {place[0] for theirs in fields.values() for place in theirs} | base.consumed
    for ours, theirs in list(fields.items()):
        # A table spreads what a format nests: `perguntas` arrives as `perguntas.decisao.choice`.
        for key in keys:
            for place in theirs:
                prefix = ".".join(place) + "."
                if key.startswith(prefix) and ours[0] in ("answers", *JSON_COLUMNS):
                    fields[split_field(".".join([*ours, key.removeprefix(prefix)]))] = ((key,),)
                    taken.add(key)
    own: dict[Keys, tuple[Keys, ...]] = {(name,): ((name,),) for name in FIELDS}
    for key in keys:
        if (ours := own_field(key) or ()) and (key,) not in own.get(ours, ()):
            own[ours] = (*own.get(ours, ()), (key,))
    for ours, theirs in own.items():
        if ours not in fields and ours not in base.computed:
            fields[ours] = tuple(place for place in theirs if place[0] not in taken)
    for ours in [each for each in base.values if each not in fields]:
        # Values may be translated inside a field that is taken whole.
        depth = max((n for n in range(len(ours)) if ours[:n] in fields), default=0)
        fields[ours] = tuple((*place, *ours[depth:]) for place in fields.get(ours[:depth], ()))
    names = {ours[0] for ours in base.fields}
    return replace(
        base,
        fields={ours: theirs for ours, theirs in fields.items() if theirs},
        has_foreign_error="answers" in names and "error" not in names,
    )


def own_field(key: str) -> Keys | None:
    """The field of ours that a key or a header means.

    >>> own_field(" Label Source"), own_field("ANSWERS.RISKY"), own_field("notes")
    (('label_source',), ('answers', 'risky'), None)
    """
    root, dot, rest = key.strip().partition(".")
    name = _plain(root)
    if name not in FIELDS or (dot and not (rest and name in ("answers", *JSON_COLUMNS))):
        return None
    # Ids are the user's own, unless the whole header was put in another letter case.
    return split_field(
        name + dot + (rest if root == root.lower() else rest.lower().replace(" ", "_"))
    )


@lru_cache(4096)
def is_known_field(key: str) -> bool:
    return own_field(key) is not None or _plain(key.partition(".")[0]) in _FORMAT_KEYS


@lru_cache(4096)
def _plain(key: str) -> str:
    return re.sub(r"[ -]+", "_", folded(key))


def _with_columns(theirs: tuple[Keys, ...], keys: Collection[str]) -> tuple[Keys, ...]:
    spelt = (each for place in theirs for each in places(".".join(place), keys))
    return tuple(dict.fromkeys([*theirs, *(each for each in spelt if each[0] in keys)]))


def _format(fields: Mapping[str, str], **rest: Any) -> Layout:
    """Alternative places are separated by spaces."""
    return Layout(
        {
            split_field(ours): tuple(tuple(place.split(".")) for place in theirs.split())
            for ours, theirs in fields.items()
        },
        **rest,
    )


_PORTEIRO = _format(
    {
        "command": "comando",
        "answers": "perguntas",
        "context.flagged_content": "conteudo_sinalizado",
        "applied": "decisao_aplicada",
        "rule": "regra_que_decidiu",
        "review": "revisao_humana",
    },
    preset="porteiro",
)
# `probabilities` names its options, or is a list in the order of `options`.
_BY_OPTION = """CASE WHEN starts_with(json ->> '/probabilities', '[')
    THEN try(to_json(map((json ->> '/options')::JSON::VARCHAR[],
        (json ->> '/probabilities')::JSON::JSON[])))
    ELSE try((json ->> '/probabilities')::JSON) END"""
_DECISION_RECORD = _format(
    {
        "id": "decision_id",
        "model": "model_version",
        "answers.action.confidence": "confidence",
        "answers.action.probabilities": "probabilities",
        "applied": "chosen",
    },
    computed={
        ("answers", "action", "type"): """'"choice"'::JSON""",
        ("answers", "action", "probabilities"): _BY_OPTION,
    },
    preset="deploy",
)
# `asked.wording` is replaced by its fingerprints once the file is read.
_REQUEST = {
    "state": "request.state",
    "command": "command request.state.command meta.command",
    "asked.wording": "request.questions",
}
_JEVL = _format(
    _REQUEST | {"id": "meta.id id", "time": "ts", "truth": "label", "label": "meta.label"},
    consumed=frozenset({"request", "v"}),
)
_PAIR = _format(
    _REQUEST
    | {
        "answers": "response.answers",
        "model": "response.model",
        "usage": "response.usage",
        "error": "error response.error",
    },
    consumed=frozenset({"request", "response"}),
)
_AUTOGUARD = _format(
    {
        "command": "args",
        "context.user_prompts": "task",
        "facts.tool": "tool",
        "applied": "action",
        "time": "ts",
    },
    computed={
        ("facts", "unresolved"): """contains(coalesce(json ->> '/resolved', ''),
            'Can''t be resolved before running:')""",
        # It also sets `error` beside good answers, when only its explanation failed.
        ("error",): """CASE WHEN coalesce(json ->> '/answers', '{}') = '{}'
            THEN json ->> '/error' END""",
    },
)
# Each format, after the keys that give it away.
_FORMATS = (
    ({"perguntas"}, _PORTEIRO),
    ({"comando", "decisao_aplicada"}, _PORTEIRO),
    ({"decision_id", "probabilities"}, _DECISION_RECORD),
    ({"request", "response"}, _PAIR),
    ({"v", "request"}, _JEVL),
    ({"action", "reasons", "tool", "args"}, _AUTOGUARD),
)
_FORMAT_KEYS = {
    place[0] for _, layout in _FORMATS for theirs in layout.fields.values() for place in theirs
}


def _known_format(keys: Collection[str]) -> Layout | None:
    roots = {_plain(key.partition(".")[0]) for key in keys}
    return next((layout for marks, layout in _FORMATS if marks <= roots), None)
