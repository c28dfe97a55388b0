"""Reading one file or frame after another into a table, and saying where a record is at fault."""

import json
import shutil
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from jevcal.cases import json_files
from jevcal.cases.container import TOO_LARGE, Container, staged
from jevcal.cases.database import fresh_name, literal, path_literal, scratch_path
from jevcal.cases.fields import COLUMNS
from jevcal.cases.layouts import Layout, layout_for
from jevcal.cases.maps import Map, unrecognised
from jevcal.cases.paths import suffix_of
from jevcal.cases.projection import UNREADABLE, projection, records_sql
from jevcal.cases.sheets import sheet_container
from jevcal.errors import InputError
from jevcal.policy.questions import fingerprint
from jevcal.text import counted, printable

_SAMPLE = 200
_LISTED_FAULTS = 20
_MAX_KEYS = 2_000


@contextmanager
def readable(name: str, container: Container | None = None) -> Iterator[None]:
    """Turn a failure to read a file into a message about that file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
    except (duckdb.OutOfMemoryException, MemoryError):
        raise InputError(
            f"Cannot hold {name}: memory or the temporary folder (TMPDIR) is full."
        ) from None
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
        for place, cause in container.find() if container else ():
            if cause:
                raise InputError(f"{name}, {place}: {cause}.") from None
        detail = str(error).partition("Error: ")[2].partition("Possible ")[0].strip()
        if "maximum_object_size" in str(error):
            detail = f"a record {TOO_LARGE}"
        raise InputError(
            f"Cannot read {name}: {printable(' '.join(detail.split()), 300)}"
        ) from None


class Reader:
    """Fills `table`, in which a case's `rowid` is its position."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, map: Map | None = None) -> None:
        self.connection, self.map = connection, map
        self.table = "memory." + fresh_name("cases")
        self.presets: list[str | None] = []
        self.sample: list[dict[str, Any]] = []
        self.on_progress: Callable[[float], None] | None = None
        self._containers: list[Container] = []
        self._starts: list[int] = [0]
        columns = ", ".join(f'"{name}" {kind}' for name, kind in COLUMNS.items())
        connection.execute(f"CREATE TABLE {self.table} ({columns}, problem VARCHAR)")

    def read_file(self, path: Path) -> None:
        name = printable(str(path))
        with readable(name):
            container = self._open(path, name)
        self.read(container)

    def read(self, container: Container) -> None:
        with readable(container.name, container):
            sample = self._sample(container)
            if not self.map and _is_transcript(sample):
                container = self._transcript(container)
                sample = self._sample(container)
            keys = list(dict.fromkeys(key for record in sample for key in record))[:_MAX_KEYS]
            layout = self._insert(container, keys)
        self._containers.append(container)
        self.sample = self.sample or sample
        if sample:
            self.presets.append(layout.preset)
        if ("asked", "wording") in layout.fields:
            self._fingerprint_wording()

    def refuse_unrecognised(self, name: str) -> None:
        """Records that hold nothing to judge, beside fields that we do not know, need a map."""
        content = "answers IS NOT NULL OR command IS NOT NULL OR state IS NOT NULL"
        if self._any("extra IS NOT NULL") and not self._any(f"{content} OR error IS NOT NULL"):
            raise InputError(unrecognised(name, self.sample, self.map))

    def drop_invalid(self, skip_invalid: bool) -> list[str]:
        """Refuse the first faulty record, or drop them all and list them in a warning."""
        faults = self.connection.execute(
            f"SELECT rowid, problem, count(*) OVER () FROM {self.table} WHERE problem IS NOT NULL "
            f"ORDER BY rowid LIMIT {_LISTED_FAULTS if skip_invalid else 1}"
        ).fetchall()
        if not faults:
            return []
        total, lines = faults[0][2], []
        for position, problem, _ in faults:
            place, cause = self._place(position)
            lines.append(
                f"{place}: {cause if cause and problem == UNREADABLE else printable(problem)}."
            )
        if not skip_invalid:
            others = f" {counted(total - 1, 'more record')} cannot be read." if total > 1 else ""
            them = "them" if total > 1 else "it"
            raise InputError(f"{lines[0]}{others} Fix {them}, or pass --skip-invalid.")
        self.connection.execute(f"DELETE FROM {self.table} WHERE problem IS NOT NULL")
        more = [f"and {total - len(lines):,} more."] if total > len(lines) else []
        return ["\n  ".join([f"Skipped {counted(total, 'unreadable record')}:", *lines, *more])]

    def locate(self, position: int) -> str:
        return self._place(position)[0]

    def _place(self, position: int) -> tuple[str, str | None]:
        file = bisect_right(self._starts, position) - 1
        index = position - self._starts[file]
        with readable(self._containers[file].name):
            return self._containers[file].places([index])[index]

    def _any(self, condition: str) -> bool:
        query = f"SELECT 1 FROM {self.table} WHERE {condition} LIMIT 1"
        return bool(self.connection.execute(query).fetchall())

    def _open(self, path: Path, name: str) -> Container:
        suffix = suffix_of(path)
        if not path.is_file():  # A pipe can be read only once.
            copy = scratch_path().with_suffix(suffix)
            with path.open("rb") as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            path = copy
        if suffix in (".csv", ".tsv", ".xlsx"):
            return sheet_container(path, name, self.map.columns if self.map else ())
        if suffix == ".parquet":
            source = f"read_parquet({path_literal(path)}, hive_partitioning=false)"
            query = f"SELECT to_json(jevcal_row) AS json FROM {source} AS jevcal_row"
            return Container(name, query, tabular=True)
        if self.map and self.map.rows:
            return json_files.rows_container(path, name, self.map.rows)
        return json_files.json_container(path, name)

    def _sample(self, container: Container) -> list[dict[str, Any]]:
        found = self.connection.execute(f"{records_sql(container)} LIMIT {_SAMPLE}").fetchall()
        return list(_parsed(found))

    def _transcript(self, container: Container) -> Container:
        from jevcal.cases.transcripts import read_transcript

        with self.connection.cursor() as cursor:
            cursor.execute(container.sql)
            rows = (row for batch in iter(lambda: cursor.fetchmany(100), []) for row in batch)
            return Container(container.name, staged(read_transcript(_parsed(rows))))

    def _insert(self, container: Container, keys: list[str]) -> Layout:
        start = self._starts[-1]
        mapped = self.map.layout if self.map else None
        layout = layout_for(keys, mapped)
        added = self._execute(f"INSERT INTO {self.table} {projection(container, layout)}")
        # A key that first appears past the sample may be a field of ours, spelt otherwise.
        late = self.connection.execute(
            f"""SELECT DISTINCT unnest(keys) AS key FROM (SELECT DISTINCT json_keys(extra) AS keys
                FROM {self.table} WHERE rowid >= {start} AND extra IS NOT NULL)
            ORDER BY key LIMIT {_MAX_KEYS}"""
        ).fetchall()
        fuller = layout_for(list(dict.fromkeys([*keys, *(key for (key,) in late)])), mapped)
        if fuller != layout:
            self.connection.execute(f"DELETE FROM {self.table} WHERE rowid >= {start}")
            self._starts[-1] = start = start + added
            self._execute(f"INSERT INTO {self.table} {projection(container, fuller)}")
        self._starts.append(start + added)
        return fuller

    def _execute(self, insert: str) -> int:
        """Run a long statement, reporting how far it has come."""
        finished = threading.Event()

        def watch(report: Callable[[float], None]) -> None:
            while not finished.wait(0.2):
                report(max(self.connection.query_progress(), 0) / 100)

        if self.on_progress:
            threading.Thread(target=watch, args=[self.on_progress], daemon=True).start()
        try:
            return int(self.connection.execute(insert).fetchall()[0][0])
        finally:
            finished.set()

    def _fingerprint_wording(self) -> None:
        pending = f"""SELECT DISTINCT asked FROM {self.table} WHERE asked LIKE '{{"wording":%'"""
        for (asked,) in self.connection.execute(pending).fetchall():
            wording = json.loads(asked)["wording"]
            questions = {
                name: fingerprint([each.get(key) for key in ("type", "instructions", "criteria")])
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


def _is_transcript(sample: list[dict[str, Any]]) -> bool:
    if not any("type" in record for record in sample):
        return False
    from jevcal.cases.transcripts import is_transcript

    return is_transcript(sample)
