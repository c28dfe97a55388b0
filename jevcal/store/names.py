"""Whether a source names files or a stored dataset, and which dataset it belongs to."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jevcal.errors import InputError
from jevcal.text import printable, quoted, suggestion

if TYPE_CHECKING:
    from jevcal.store.runs import StoredRun
    from jevcal.store.store import Store

_GLOB = re.compile(r"[*?\[]")
_NOT_A_DATASET = re.compile(r"^builtin:|^$|[/\\*?\[]")


def named_run(store: "Store", source: str) -> "StoredRun":
    """The run that DATASET or DATASET@RUN means."""
    dataset, at, name = source.partition("@")
    known = dict.fromkeys(run.dataset for run in store.runs())
    if dataset not in known:
        hint = suggestion(dataset, known) if known else "The store is empty."
        raise InputError(
            f"There is no file {quoted(source)}, and no dataset {quoted(dataset)} in "
            f"{store.path}. {hint}"
        )
    return store.run(dataset, name if at else None)


def names_files(source: Sequence[str], db: Path) -> bool:
    """Whether SOURCE is to be read from files. The reader reports those that are missing."""
    if any(_is_on_disk(each) or _NOT_A_DATASET.search(each.partition("@")[0]) for each in source):
        return True
    return not (db.exists() or any("@" in each for each in source))


def dataset_name(source: Sequence[str], name: str | None) -> str:
    """The dataset that SOURCE belongs to: --name, or that of its first file, folder or run.

    >>> [dataset_name([s], None) for s in ("logs/gate.jsonl.gz", "logs/*.jsonl", "gate.v2@run-1")]
    ['gate', 'logs', 'gate.v2']
    >>> dataset_name(["builtin:commands"], None)
    'commands'
    """
    if name is not None:
        return name
    first = source[0]
    if not _is_on_disk(first) and not _NOT_A_DATASET.search(first.partition("@")[0]):
        return first.partition("@")[0]
    path = Path(first.removeprefix("builtin:"))
    while _GLOB.search(str(path)) and not path.exists():
        path = path.parent
    stem = (
        path.resolve().name if path.is_dir() else re.sub(r"(?<=.)(\.\w+)?(\.gz)?$", "", path.name)
    )
    return re.sub(r"[@\\*?\[]", "_", printable(stem)).strip(" -") or "cases"


def _is_on_disk(name: str) -> bool:
    return os.path.exists(name)  # noqa: PTH110 (`Path.exists` raises on a name that is too long)
