"""Coding agents' session logs: the commands, what led to each, and what a person said to it.

- Each agent's module turns its rows into the `Step`s of `conversation`, and `logs` opens the files.
- `commands` reads logs whole, for import. `latest` reads just enough of one's end to give the hook
  the same context.
"""

from jevcal.cases.transcripts.latest import Latest, read_latest
from jevcal.cases.transcripts.logs import is_transcript, lines_backward

__all__ = ["Latest", "is_transcript", "lines_backward", "read_latest"]
