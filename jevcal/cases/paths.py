"""From the names that users give to the files behind them."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal

from jevcal.cases.transcripts.logs import format_at
from jevcal.errors import InputError
from jevcal.text import printable, quoted

BUILTIN = "builtin:"
BUILTIN_COMMANDS = "builtin:commands"


def datasets_folder() -> Path:
    """Inside the package once it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "datasets" if (package / "datasets").is_dir() else package.parent / "datasets"


SUFFIXES = (".jsonl", ".ndjson", ".json", ".jevl", ".csv", ".tsv", ".xlsx", ".parquet")
_LOG_OF_ANOTHER_KIND = re.compile(r".*\.jsonl\.zst|opencode.*\.db")


_SIDECAR = re.compile(
    r"/(agent-[^/]*\.meta\.json|sessions-index\.json|journal\.jsonl|logs\.json"
    r"|checkpoint-[^/]*\.json)\Z"
    r"|/(workflows|tool-results|tool-outputs|checkpoints|memory|rewind-snapshots)/"
    r"(?!(.*/)?agent-[^/]*\.jsonl\Z)"
)
# An agent's home also holds its settings and credentials.
_IN_HOME = re.compile(
    r"/\.(claude|codex|gemini|copilot|cursor|pi)/"
    r"(?!(projects|(agent/)?\w*sessions|tmp|session-state)/)"
)

WhySkipped = Literal["kind", "hidden", "beside_logs"]


@dataclass
class Files:
    """Each file once, in the order given; a folder's or a glob's files in order of name."""

    to_read: list[Path] = field(default_factory=list)
    named: set[Path] = field(default_factory=set)  # One by one, and so never skipped.
    skipped: dict[Path, WhySkipped] = field(default_factory=dict)


@dataclass(frozen=True)
class Account:
    """What became of the files that were asked for."""

    read: int
    logs: dict[str, int]  # Those of them that are agents' logs, by agent.
    skipped: dict[Path, WhySkipped]
    commands: int  # In those logs, with copies.
    distinct: int

    def to_dict(self) -> dict[str, object]:
        return {
            "files_read": self.read,
            "agent_logs": self.logs,
            "files_skipped": {str(path): why for path, why in self.skipped.items()},
            "commands_found": self.commands,
            "copies_merged": self.commands - self.distinct,
        }


def suffix_of(path: Path) -> str:
    """
    >>> suffix_of(Path("Monday.CSV.gz"))
    '.csv'
    """
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(sources: Iterable[str | PathLike[str]]) -> Files:
    files, found = Files(), dict[str, Path]()
    for source in sources:
        paths = _files_named(source, files)
        if not paths:
            shown = printable(str(source), 300)
            if Path(source).is_dir():
                raise InputError(f"The folder {shown} holds no {', '.join(SUFFIXES)} file.")
            raise InputError(f"There is no file {shown}.")
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    files.to_read = list(found.values())
    for path in files.named:
        files.skipped.pop(path, None)
    return files


def _files_named(source: str | PathLike[str], files: Files) -> list[Path]:
    """The files that one name stands for. A path that exists is never taken for a glob."""
    path = Path(source)
    try:
        if path.exists() and not path.is_dir():
            files.named.add(path)
            return [path]
        if path.exists():
            return _without_sidecars(_in_folder(path, files), files)
    except OSError as error:
        raise InputError(f"Cannot read {quoted(source)}: {error.strerror}.") from None
    if str(source) == BUILTIN_COMMANDS:
        return _in_folder(datasets_folder() / "commands", Files())
    if str(source).startswith(BUILTIN):
        raise InputError(f"Unknown dataset {quoted(source)}. Use {BUILTIN_COMMANDS}.")
    paths = []
    for match in sorted(map(Path, glob.glob(str(source), recursive=True))):  # noqa: PTH207
        paths += _in_folder(match, files) if match.is_dir() else [match]
    return _without_sidecars(paths, files)


def _in_folder(folder: Path, files: Files) -> list[Path]:
    found = []
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        # Names that start with "." or "~$" are scratch files, ours or a spreadsheet's.
        if any(part.startswith((".", "~$")) for part in path.parts[len(folder.parts) :]):
            files.skipped[path] = "hidden"
        elif suffix_of(path) in SUFFIXES or _LOG_OF_ANOTHER_KIND.fullmatch(path.name):
            found.append(path)
        elif not path.name.endswith((".db-wal", ".db-shm")):  # They are parts of a database.
            files.skipped[path] = "kind"
    return found


def _without_sidecars(paths: list[Path], files: Files) -> list[Path]:
    """Less the files that agents keep beside their logs, which are not even opened."""
    # Copilot CLI and OpenCode keep working files in the folder of their log.
    logs = {
        path
        for path in paths
        if (path.suffix, path.parent.name) == (".db", "opencode")
        or (path.name == "events.jsonl" and format_at(path))
    }
    homes = {path.parent for path in logs}
    names = {path: path.absolute().as_posix() for path in paths}
    top = os.path.commonpath([name.rpartition("/")[0] or "/" for name in names.values()] or ["/"])
    start = max(top.rfind("/"), 0)
    beside = {
        path
        for path, name in names.items()
        if _SIDECAR.search(name, start)
        or _IN_HOME.search(name)
        or (homes and not homes.isdisjoint(path.parents))
    } - logs
    kept = [path for path in paths if path not in beside]
    # Away from any log, a file of such a name is the user's own.
    if not (beside and (logs or any(map(format_at, kept)))):
        return paths
    files.skipped |= dict.fromkeys(sorted(beside), "beside_logs")
    return kept
