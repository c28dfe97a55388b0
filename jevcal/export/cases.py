"""Cases into a file, in the format that its name asks for."""

from pathlib import Path
from typing import Literal

from jevcal.cases.paths import suffix_of
from jevcal.cases.table import Cases
from jevcal.cases.writing import write_cases
from jevcal.errors import InputError
from jevcal.export.jevl import write_jevl
from jevcal.export.tables import write_csv, write_parquet
from jevcal.files import replacing
from jevcal.policy.model import Policy
from jevcal.text import listed, quoted

Format = Literal["jsonl", "csv", "parquet", "jevl"]
_FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".parquet": "parquet",
    ".jevl": "jevl",
}


def format_of(path: Path) -> Format:
    """
    >>> format_of(Path("Run.CSV.gz"))
    'csv'
    """
    if suffix_of(path) not in _FORMATS:
        raise InputError(f"{quoted(path)} names no format. End it with one of {listed(_FORMATS)}.")
    if suffix_of(path) == ".parquet" and path.suffix.lower() == ".gz":
        raise InputError(f"Parquet is compressed already. Take .gz off {quoted(path)}.")
    return _FORMATS[suffix_of(path)]


def export_cases(cases: Cases, path: Path, policy: Policy | None = None) -> tuple[str, ...]:
    """Replace `path` whole or not at all. Only `.jevl` needs `policy`. The result is warnings."""
    form = format_of(path)
    with replacing(path) as scratch:
        if scratch != path and any(file.stat().st_mode & 0o077 == 0 for file in cases.files):
            scratch.touch(0o600)  # A copy of a private log is private.
        if form == "jevl":
            if policy is None:
                raise InputError("A .jevl record holds its questions. Name them with --policy.")
            return write_jevl(cases, scratch, policy)
        {"jsonl": write_cases, "csv": write_csv, "parquet": write_parquet}[form](cases, scratch)
    return ()
