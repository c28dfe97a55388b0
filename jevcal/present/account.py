"""What became of the files that were read."""

from collections import defaultdict
from typing import TYPE_CHECKING

from jevcal.text import counted, in_a_row, printable

if TYPE_CHECKING:
    from pathlib import Path

    from jevcal.cases.paths import Account, WhySkipped

_WHY = {
    "beside_logs": "kept beside the logs, with no commands that jevcal reads",
    "kind": "of a kind that jevcal does not read",
    "hidden": "hidden",
}


def account_lines(account: "Account") -> list[str]:
    """Nothing, for one file of cases."""
    if account.read == 1 and not (account.logs or account.skipped):
        return []
    agents = in_a_row([counted(n, f"{agent} log") for agent, n in account.logs.items()] or [""])
    lines = [f"Read {counted(account.read, 'file')}" + (f": {agents}." if agents else ".")]
    skipped: defaultdict[WhySkipped, list[Path]] = defaultdict(list)
    for path, why in account.skipped.items():
        skipped[why].append(path)
    for why, paths in skipped.items():
        names = list(dict.fromkeys(printable(path.name, 40) for path in paths))
        shown = ", ".join(names[:3]) + (", …" if names[3:] else "")
        lines.append(f"Skipped {counted(len(paths), 'file')}, {_WHY[why]}: {shown}")
    if account.logs:
        found = f"Found {counted(account.commands, 'command')}"
        if copies := account.commands - account.distinct:
            found += (
                f", and merged {counted(copies, 'copy', 'copies')} to leave {account.distinct:,}"
            )
        lines.append(found + ".")
    return lines
