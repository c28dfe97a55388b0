"""What writing over an earlier file would lose."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from jevcal.cases.loading import load_cases
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.secrets import mask_name
from jevcal.text import counted

_VERDICTS = ("label", "review", "truth")


def refuse_to_lose_answers(path: Path, cases: Cases, failed: Collection[str] = ()) -> None:
    """For `replay -o`. `failed` holds the ids of the cases that got no answer this time."""
    if (old := _read(path)) is None:
        return
    ids, new_ids = _ids(old), _ids(cases)
    _refuse(path, len(set(ids) - set(new_ids)), "case")
    lost = _labels(old, ids) - _labels(cases, new_ids)
    _refuse(path, len({id for id, _, _ in lost}), "label")
    answered = (old.present("answers") & ~old.present("error")).tolist()
    had = {id for id, is_answered in zip(ids, answered, strict=True) if is_answered}
    _refuse(path, len(had & set(map(mask_name, failed))), "answer")


def refuse_to_lose_verdicts(path: Path, judged: Iterable[str]) -> None:
    """For `review judge -o`, which may replace only a judge's verdicts on the same cases."""
    if (old := _read(path, {"fields": {"facts.probability": "probability"}})) is None:
        return
    by_a_model = old.column("label_source").where(lambda source: source == "model")
    if not by_a_model.all() or any(old.present(f).any() for f in ("command", "state", "review")):
        raise InputError(f"{path} holds more than a judge's verdicts. {_ADVICE}")
    _refuse(path, len(set(_ids(old)) - set(map(mask_name, judged))), "verdict")


_ADVICE = "Name another file, or add --force to replace it."


def _read(path: Path, map: dict[str, Any] | None = None) -> Cases | None:
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return load_cases(path, map=map)
    except InputError:
        raise InputError(f"{path} exists, and is no earlier result. {_ADVICE}") from None


def _ids(cases: Cases) -> list[str]:
    """As a masked file has them."""
    return [mask_name(str(id)) for id in cases.texts("id")]


def _labels(cases: Cases, ids: list[str]) -> set[tuple[str, str, str]]:
    columns = {field: cases.column(field) for field in _VERDICTS}
    return {
        (ids[row], field, str(column[row]))
        for field, column in columns.items()
        for row in column.where(lambda value: value is not None).nonzero()[0].tolist()
    }


def _refuse(path: Path, lost: int, noun: str) -> None:
    if lost:
        raise InputError(f"{path} holds {counted(lost, noun)} that would be lost. {_ADVICE}")
