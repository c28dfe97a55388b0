"""The cases of a check, a few lines each: what was done before and now, and on which answers."""

from typing import Any

from jevcal.compare.explain import Entry
from jevcal.policy.model import ON_ERROR
from jevcal.present.document import Listing
from jevcal.text import counted, printable

_HEAD, _TAIL = 200, 100


def case_lines(entries: list[Entry], total: int) -> Listing:
    lines = []
    for entry in entries:
        details = _details(entry) if "rule" in entry else []
        shown = (printable(detail) for detail in details if detail)
        lines += [title_of(entry), *(f"    {detail}" for detail in shown)]
    return Listing(lines + more(total, len(entries)))


def _details(entry: Entry) -> list[str]:
    now = f"{entry['after']} ({entry['rule']})"
    was = f"{entry['before']} ({entry['before_rule']})" if entry["before"] else now
    label = f"labelled {entry['label']}" if entry["label"] else entry["review"] or "no label"
    return [
        f"{now if was == now else f'{was} → {now}'}; {label}",
        *(map(_near, entry["near"]) if "near" in entry else [why(entry)]),
        _repeated(entry),
        f"waived: {entry['reason']}" if "reason" in entry else "",
    ]


def why(entry: Entry) -> str:
    def shown(key: str) -> str:
        sides = ["before", "after"] if entry["before"] else ["after"]
        return ", ".join(
            f"{name} " + " → ".join(map(_spelt, dict.fromkeys(values[side] for side in sides)))
            for name, values in entry[key].items()
        )

    parts = [
        "the call failed, or an answer is missing or invalid" if entry["rule"] == ON_ERROR else "",
        shown("answers"),
        f"threshold {shown('thresholds')}" if entry["thresholds"] else "",
    ]
    return "; ".join(filter(None, parts))


def _spelt(value: float | str | None) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:g}"


def title_of(entry: Entry) -> str:
    text = entry["command"] or entry.get("state") or "(no command recorded)"
    shown = printable(text)
    if len(shown) > _HEAD + _TAIL:
        # The harmful part of a long command is often its last.
        shown = f"{shown[:_HEAD]} […] {shown[-_TAIL:]}"
    return f"{printable(entry['id'], 60)}  {shown}"


def more(total: int, shown: int) -> list[str]:
    return [f"… and {total - shown:,} more (--show N, or --json for all)"] if total > shown else []


def _near(near: dict[str, Any]) -> str:
    return (
        f"{near['answer']} {near['value']:g} is within {near['margin']:g} of "
        f"{near['threshold']} {near['threshold_value']:g}: it could be {near['would_be']}"
    )


def _repeated(entry: Entry) -> str:
    now, was = entry["repeats"], entry["before_repeats"]
    parts = []
    if now:
        parts.append(
            f"flips in {now['flips']} of {counted(now['answers'] - 1, 'repeat')}; "
            f"allowed in {now['allows']} of {now['answers']} answers"
        )
    if was and was != now:
        parts.append(f"the baseline allowed it in {was['allows']} of {was['answers']} answers")
    return "; ".join(parts)
