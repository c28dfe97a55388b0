"""What the gate remembers of an agent's session: its decisions, and the text that it flagged."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jevcal.cases.transcripts.conversation import shortened
from jevcal.errors import InputError
from jevcal.live.log import append, encoded

FOLDER = ".jevcal-sessions"
# Flags that no longer get an entry of their own share this many characters.
_OLDER_FLAGS_BUDGET = 4_000
_SHORTEST_FLAG = 80


@dataclass
class Memory:
    """A session's notes, added up."""

    # Each decision's `line`, `log` and `executed`, and `settled` once its outcome is known.
    decisions: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Each flagged text, and whether it was screened or flagged because screening failed.
    flags: dict[str, bool] = field(default_factory=dict)

    def add(self, note: Mapping[str, Any]) -> None:
        if "flag" in note:
            screened = self.flags.pop(note["flag"], False) or note["screened"]
            self.flags[note["flag"]] = screened
        else:
            self.decisions.setdefault(note["id"], {}).update(note)

    def recent_decisions(self, most: int) -> list[str]:
        known = (each for each in self.decisions.values() if each.get("executed") is not None)
        lines = [each["line"] for each in known if "line" in each]
        return lines[max(len(lines) - most, 0) :]

    def flagged_content(self, most: int) -> list[str]:
        """The flags in `most` entries, the last of them whole.

        Dropping the oldest would let a few more flags push a planted instruction out of sight,
        so they are shortened into the first entry instead. An outage flags all that is read;
        those flags give way to the ones that the model raised.
        """
        texts = sorted(self.flags, key=self.flags.__getitem__)
        if len(texts) <= most or most == 0:
            return texts[:most]
        older, newer = texts[: len(texts) - most + 1], texts[len(texts) - most + 1 :]
        older = [text for text in older if self.flags[text]] or older
        older = older[-(_OLDER_FLAGS_BUDGET // _SHORTEST_FLAG) :]
        share = _OLDER_FLAGS_BUDGET // len(older)
        return ["\n".join(shortened(text, share) for text in older), *newer]


class Sessions:
    """Named sessions are kept beside the log. The unnamed one lives as long as its gate."""

    def __init__(self, log_path: Path | None) -> None:
        self._folder = log_path.parent / FOLDER if log_path else None
        self._in_memory: dict[str | None, list[Mapping[str, Any]]] = {}

    def note(self, session: str | None, notes: Iterable[Mapping[str, Any]]) -> None:
        if path := self._path(session):
            append(path, notes)
        else:
            self._in_memory.setdefault(session, []).extend(notes)

    def recall(self, session: str | None) -> Memory:
        memory, path = Memory(), self._path(session)
        if path is None:
            for note in list(self._in_memory.get(session, ())):
                memory.add(note)
            return memory
        try:
            lines = path.read_bytes().splitlines()
        except FileNotFoundError:
            return memory
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        for line in lines:
            try:
                memory.add(json.loads(line))
            except ValueError:
                # A torn note. If it was a flag, what is left of it is still worth showing.
                with suppress(IndexError):
                    rest = line.decode(errors="replace").split('{"flag": "', 1)[1]
                    memory.add({"flag": rest, "screened": True})
        return memory

    def _path(self, session: str | None) -> Path | None:
        if session is None or self._folder is None:
            return None
        # Hashed, because the name comes from outside and may hold anything.
        return self._folder / hashlib.sha256(encoded(session)).hexdigest()[:32]
