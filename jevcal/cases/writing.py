"""Cases as a native log."""

import gzip
from pathlib import Path

from jevcal.cases.table import Cases
from jevcal.files import replacing


def write_cases(cases: Cases, path: Path) -> None:
    """Write JSON Lines, gzipped if the name says so, whole or not at all."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with replacing(path) as scratch, opener(scratch, "wt", encoding="utf-8", newline="") as file:
        file.writelines(line + "\n" for line in cases.lines())
