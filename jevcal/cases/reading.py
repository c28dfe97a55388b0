"""Reading one file or frame after another into a table, and saying where a record is at fault."""

import json
import shutil
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from jevcal.cases.database import fresh_name, literal, path_literal, scratch_path
from jevcal.cases.fields import COLUMNS
from jevcal.cases.layouts import Layout, layout_for
from jevcal.cases.maps import Map, unrecognised
from jevcal.cases.paths import Files, suffix_of
from jevcal.cases.projection import UNREADABLE, of_commands, projection, records_sql
from jevcal.cases.records import (
    Place,
    RecordSource,
    can_join,
    fast_json,
    joined_source,
    json_source,
    readable,
    rows_source,
    staged,
)
from jevcal.cases.sheets import sheet_source
from jevcal.cases.transcripts.commands import Commands
from jevcal.cases.transcripts.logs import is_transcript
from jevcal.errors import InputError
from jevcal.policy.questions import wording_fingerprint
from jevcal.text import counted, printable

OnProgress = Callable[[float, float], None]
_SAMPLE = 200
_FILES_AT_ONCE = 100
_SMALL_FILES_AT_ONCE = 2_000
_LISTED_FAULTS = 20
_MAX_KEYS = 2_000
_SHARE_OF_PARSING = 0.75  # Of the work on an agent's log.
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_SIGNS_OF_CASES = ("command", "state", "answers", "label", "review", "truth")


class _Part(NamedTuple):
    source: RecordSource
    keys: tuple[str, ...]
    size: int


class Reader:
    """Fills `table`, in which a case's `rowid` is its position."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        map: Map | None = None,
        skip_invalid: bool = False,
    ) -> None:
        self.commands = Commands(skip_invalid)  # Of agents' logs, which come after other files.
        self.connection, self.map = connection, map
        self.table = "memory." + fresh_name("cases")
        self.presets: list[str | None] = []
        self.sample: list[dict[str, Any]] = []
        self._layout = cache(partial(layout_for, mapped=map.layout if map else None))
        self._sources: list[RecordSource] = []
        self._starts: list[int] = [0]
        columns = ", ".join(f'"{name}" VARCHAR' for name in COLUMNS)
        connection.execute(f"CREATE TABLE {self.table} ({columns}, problem VARCHAR)")

    def read_files(self, files: Files, on_progress: OnProgress | None = None) -> None:
        """Moves to `files.skipped` what lies beside agents' logs and holds no cases."""
        sizes = {path: path.stat().st_size for path in files.to_read}
        total, done = sum(sizes.values()), 0

        def report(size: int, share: float) -> None:
            if on_progress:
                on_progress(done + share * size, total)

        parts: dict[Path, _Part] = {}
        for path, size in sizes.items():
            name = printable(str(path))
            with readable(name):
                may_be_log = not self.map and path.is_file() and suffix_of(path) not in _TABLES
                is_log = may_be_log and self.commands.read_if_log(path, name)
                if not is_log and (part := self._survey(self._open(path, name), size)):
                    parts[path] = part
            if path not in parts:
                done += int(size * _SHARE_OF_PARSING)
                report(0, 0)
        for path in [path for path in parts if self.commands.logs and path not in files.named]:
            if not self._may_hold_cases(parts[path].keys):
                files.skipped[path] = "beside_logs"
                files.to_read.remove(path)
                done += parts.pop(path).size
        for batch in self._batches(parts.values()):
            size = sum(part.size for part in batch)
            self._read(batch, partial(report, size) if on_progress else None)
            done += size
            report(0, 0)
        self._read_commands(partial(report, total - done) if on_progress else None)
        report(total - done, 1)

    def read(self, source: RecordSource) -> None:
        if part := self._survey(source, 0):
            self._read([part], None)
        self._read_commands(None)

    def refuse_unrecognised(self, name: str) -> None:
        """Records that hold nothing to judge, beside fields that we do not know, need a map."""
        content = "answers IS NOT NULL OR command IS NOT NULL OR state IS NOT NULL"
        if self._any("json_keys(extra) <> ['executed']") and not self._any(
            f"{content} OR error IS NOT NULL"
        ):
            raise InputError(unrecognised(name, self.sample, self.map))

    def drop_invalid(self, skip_invalid: bool) -> list[str]:
        """Refuse the first faulty record, or drop them all and list them in a warning."""
        faults = self.connection.execute(
            f"SELECT rowid, problem, count(*) OVER () FROM {self.table} WHERE problem IS NOT NULL "
            f"ORDER BY rowid LIMIT {_LISTED_FAULTS if skip_invalid else 1}"
        ).fetchall()
        if not faults:
            return []
        total, places = faults[0][2], self._places([position for position, *_ in faults])
        lines = [
            f"{place.where}: {(problem in UNREADABLE and place.cause()) or printable(problem)}."
            for place, (_, problem, _) in zip(places, faults, strict=True)
        ]
        if not skip_invalid:
            others = f" {counted(total - 1, 'more record')} cannot be read." if total > 1 else ""
            them = "them" if total > 1 else "it"
            raise InputError(f"{lines[0]}{others} Fix {them}, or pass --skip-invalid.")
        self.connection.execute(f"DELETE FROM {self.table} WHERE problem IS NOT NULL")
        more = [f"and {total - len(lines):,} more."] if total > len(lines) else []
        return ["\n  ".join([f"Skipped {counted(total, 'unreadable record')}:", *lines, *more])]

    def locate(self, position: int) -> str:
        return self._places([position])[0].where

    def _places(self, positions: list[int]) -> list[Place]:
        """`positions` are in order, so that each file is read again only once."""
        places: list[Place] = []
        for number, some in groupby(positions, lambda each: bisect_right(self._starts, each) - 1):
            source = self._sources[number]
            with readable(source.name):
                places += source.places(each - self._starts[number] for each in some).values()
        return places

    def _batches(self, parts: Iterable[_Part]) -> Iterator[list[_Part]]:
        """Runs of files that one query can read."""
        batch: list[_Part] = []
        shapes: dict[tuple[str, ...], None] = {}
        large = 0
        for part in parts:
            if batch and not (
                len(batch) < _SMALL_FILES_AT_ONCE
                and large < _FILES_AT_ONCE
                and can_join(batch[0].source, part.source)
                and (part.keys in shapes or self._share_a_layout([*shapes, part.keys]))
            ):
                yield batch
                batch, shapes, large = [], {}, 0
            batch.append(part)
            shapes[part.keys] = None
            large += part.source.held is None
        if batch:
            yield batch

    def _share_a_layout(self, shapes: list[tuple[str, ...]]) -> bool:
        """Whether files with these keys mean together what each means alone."""
        every = tuple(dict.fromkeys(key for keys in shapes for key in keys))
        return len(shapes) <= _FILES_AT_ONCE and all(
            self._layout(every).within(keys) == self._layout(keys).within(keys) for keys in shapes
        )

    def _survey(self, source: RecordSource, size: int) -> _Part | None:
        """None for an agent's log, whose commands are then noted."""
        with readable(source.name, source):
            sample = self._sample(source)
            if not (self.map or source.tabular) and is_transcript(sample):
                rows = self.connection.execute(source.sql).fetchall() if not source.lines else ()
                whole = source.lines[0] if source.lines else list(_parsed(rows))
                self.commands.read(whole, source.name)
                return None
        keys = tuple(dict.fromkeys(key for record in sample for key in record))[:_MAX_KEYS]
        self.sample = self.sample or sample
        return _Part(source, keys, size)

    def _may_hold_cases(self, keys: tuple[str, ...]) -> bool:
        layout = self._layout(keys).within(keys)
        return any(ours[0] in _SIGNS_OF_CASES for ours in layout.fields)

    def _read_commands(self, report: Callable[[float], None] | None) -> None:
        if places := self.commands.files():
            with readable(places[0]):
                source = staged(places[0], self.commands.cases(), fast_json)
                added = self._execute(
                    f"INSERT INTO {self.table} BY NAME {of_commands(source)}", report
                )
            self._sources.append(replace(source, find=lambda: map(Place, places)))
            self._starts.append(self._starts[-1] + added)
            self.presets.append(None)

    def _read(self, batch: list[_Part], report: Callable[[float], None] | None) -> None:
        source = joined_source([part.source for part in batch])
        keys = list(dict.fromkeys(key for part in batch for key in part.keys))
        with readable(source.name, source):
            layout = self._insert(source, keys, report)
        self._sources.append(source)
        self.presets += [self._layout(part.keys).preset for part in batch if part.keys]
        if ("asked", "wording") in layout.fields:
            self._fingerprint_wording()

    def _any(self, condition: str) -> bool:
        query = f"SELECT 1 FROM {self.table} WHERE {condition} LIMIT 1"
        return bool(self.connection.execute(query).fetchall())

    def _open(self, path: Path, name: str) -> RecordSource:
        suffix = suffix_of(path)
        if not path.is_file():  # A pipe can be read only once.
            copy = scratch_path().with_suffix(suffix)
            with path.open("rb") as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            path = copy
        if suffix in (".csv", ".tsv", ".xlsx"):
            return sheet_source(path, name, self.map.columns if self.map else ())
        if suffix in (".zst", ".db"):
            raise InputError(f"{name} is damaged, or is no agent's log that jevcal knows.")
        if suffix == ".parquet":
            source = f"read_parquet({path_literal(path)}, hive_partitioning=false)"
            query = f"SELECT to_json(jevcal_row) AS json FROM {source} AS jevcal_row"
            return RecordSource(name, query, tabular=True)
        if self.map and self.map.rows:
            try:
                return rows_source(path, name, self.map.rows)
            except InputError:
                if not self.map.layout.for_labels:  # Labels need not lie as their cases do.
                    raise
        return json_source(path, name)

    def _sample(self, source: RecordSource) -> list[dict[str, Any]]:
        if source.held is not None:
            return list(_parsed(zip(source.held[:_SAMPLE])))
        found = self.connection.execute(f"{records_sql(source)} LIMIT {_SAMPLE}").fetchall()
        return list(_parsed(found))

    def _insert(
        self, source: RecordSource, keys: list[str], report: Callable[[float], None] | None
    ) -> Layout:
        start = self._starts[-1]
        layout = self._layout(tuple(keys))
        added = self._execute(
            f"INSERT INTO {self.table} {projection(source, layout, keys)}", report
        )
        # A key that first appears past the sample may be a field of ours, spelt otherwise.
        late = self.connection.execute(
            f"""SELECT DISTINCT unnest(keys) AS key FROM (SELECT DISTINCT json_keys(extra) AS keys
                FROM {self.table} WHERE rowid >= {start} AND extra IS NOT NULL)
            ORDER BY key LIMIT {_MAX_KEYS}"""
        ).fetchall()
        fuller = self._layout(tuple(dict.fromkeys([*keys, *(key for (key,) in late)])))
        if fuller != layout:
            self.connection.execute(f"DELETE FROM {self.table} WHERE rowid >= {start}")
            self._starts[-1] = start = start + added
            self._execute(f"INSERT INTO {self.table} {projection(source, fuller, keys)}", report)
        self._starts.append(start + added)
        return fuller

    def _execute(self, insert: str, report: Callable[[float], None] | None) -> int:
        """Run a long statement, reporting how far it has come."""
        finished = threading.Event()

        def watch(report: Callable[[float], None]) -> None:
            while not finished.wait(0.2):
                report(max(self.connection.query_progress(), 0) / 100)

        if report:
            threading.Thread(target=watch, args=[report], daemon=True).start()
        try:
            return int(self.connection.execute(insert).fetchall()[0][0])
        finally:
            finished.set()

    def _fingerprint_wording(self) -> None:
        pending = f"""SELECT DISTINCT asked FROM {self.table} WHERE asked LIKE '{{"wording":%'"""
        for (asked,) in self.connection.execute(pending).fetchall():
            wording = json.loads(asked)["wording"]
            questions = {
                name: wording_fingerprint(each)
                for name, each in (wording.items() if isinstance(wording, Mapping) else ())
                if isinstance(each, Mapping) and (each.get("instructions") or each.get("criteria"))
            }
            value = literal(json.dumps({"questions": questions})) if questions else "NULL"
            self.connection.execute(
                f"UPDATE {self.table} SET asked = {value} WHERE asked = {literal(asked)}"
            )


def _parsed(rows: Any) -> Iterator[dict[str, Any]]:
    for text, *_ in rows:
        try:
            record = json.loads(text)
        except (TypeError, ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield record
