"""The store, as the rest of jevcal uses it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from jevcal.cases.database import fresh_name, sparing_memory
from jevcal.cases.paths import BUILTIN, BUILTIN_COMMANDS
from jevcal.cases.table import Cases
from jevcal.errors import InputError
from jevcal.store import draws, file, labels, records, replies, runs
from jevcal.store.draws import StoredDraw
from jevcal.store.replies import Journal
from jevcal.store.runs import IMPORTED, RunKind, StoredRun
from jevcal.text import in_a_row, listed


@dataclass(frozen=True)
class Imported:
    run: StoredRun
    read: int
    added: int
    updated: int  # Cases held already, of which the file says more.
    relabelled: int  # Cases held already, whose label, review or truth changed.
    overruled: int  # New labels in the file that gave way to one given in review.
    unplaced: int  # Verdicts whose case is neither in the files nor in the run.


class Store:
    """Each method that writes is one transaction, on disk when it returns."""

    def __init__(self, path: Path, connection: DuckDBPyConnection, write: bool) -> None:
        self.path = path
        self._connection = connection
        self._write = write
        self._views: list[str] = []
        self._journal = Journal(path)

    @classmethod
    @contextmanager
    def open(
        cls, path: str | PathLike[str], write: bool = False, *, patient: bool = True
    ) -> Iterator["Store"]:
        """Open the store, making it if `write`. If `patient`, wait a moment for one in use."""
        path = Path(path)
        store = cls(path, file.open_file(path, write=write, patient=patient), write)
        try:
            yield store
        finally:
            store._close()

    def _close(self) -> None:
        if self._write:
            self._take_in_journal()
        if self._views and not self._write:
            file.keep_reading(self._connection, self.path, self._views)
        else:
            file.detach(self._connection)

    # Runs

    def runs(self, dataset: str | None = None) -> list[StoredRun]:
        """Oldest first."""
        return runs.list_runs(self._connection, dataset)

    def runs_of(self, dataset: str) -> list[StoredRun]:
        """As `runs`, but a dataset that is not there is an error."""
        return runs.runs_of(self._connection, dataset)

    def run(self, dataset: str, name: str | None = None) -> StoredRun:
        """The named run, or else the latest whole one, unless the runs differ in model."""
        return runs.choose_run(self.runs_of(dataset), name)

    def default_run(self, dataset: str) -> StoredRun:
        """The run to suggest. Unlike `run`, this never asks which."""
        return runs.latest_whole(self.runs_of(dataset))

    def source_of(self, run: StoredRun) -> str:
        """The shortest SOURCE that means this run."""
        siblings = self.runs(run.dataset)
        latest = runs.latest_whole(siblings).id == run.id and not run.subset
        alone = latest and not runs.differ_in_model(siblings)
        return run.dataset if alone and not Path(run.dataset).exists() else run.source

    def load(self, dataset: str, run: str | None = None, *, skip_invalid: bool = False) -> Cases:
        """A run's cases with the dataset's current labels. They outlive the `with` block."""
        return self.load_several([self.run(dataset, run)], skip_invalid=skip_invalid)

    def load_several(self, found: Sequence[StoredRun], *, skip_invalid: bool = False) -> Cases:
        """Runs of different datasets, end to end. An id that two hold gets `DATASET/` in front."""
        datasets = [run.dataset for run in found]
        if twice := [each for each in datasets if datasets.count(each) > 1]:
            raise InputError(f"{twice[0]} is named twice, and its cases would count twice.")
        view = fresh_name("stored")
        # Scanned in place, unless we may go on to change the rows under them.
        self._connection.execute(
            f"CREATE {'TABLE' if self._write else 'VIEW'} {view} AS "
            + records.end_to_end(self._connection, found)
        )
        self._views.append(view)
        presets = {run.preset for run in found}
        cases = Cases(
            self._connection,
            f"SELECT * FROM memory.{view}",
            name=in_a_row(map(self._name_of, found)),
            files=[self.path],  # So that no output may overwrite it.
            preset=presets.pop() if len(presets) == 1 else None,
        )
        cases.skip_invalid, cases.stored = skip_invalid, True
        replayed = (each for each in datasets if len(self.runs(each)) > 1)
        wordings = (runs.count_wordings(self._connection, each) for each in replayed)
        cases.wordings_tried = max(wordings, default=1)
        return cases

    def _name_of(self, run: StoredRun) -> str:
        # Results on the bundled corpus carry a caveat, which goes by this name.
        files = runs.files_of(self._connection).get(run.dataset, ())
        is_corpus = any(key.startswith(BUILTIN) for key in files)
        return f"{BUILTIN_COMMANDS} ({run.source})" if is_corpus else self.source_of(run)

    def import_cases(
        self,
        dataset: str,
        cases: Cases,
        *,
        run: str = IMPORTED,
        named: bool = True,
        replace: bool = False,
    ) -> Imported:
        """Add what is new in `cases`. Unless `named`, the dataset's name came from their file."""
        self._move_to(cases.connection)
        existing = self._claim(dataset, run, "import", cases.files, named)
        return self._save(dataset, run, "import", cases, cases.files, {}, existing, replace)

    def check_run(
        self,
        dataset: str,
        run: str | None,
        *,
        files: Iterable[Path | str] = (),
        named: bool = True,
        partial: bool = False,
    ) -> None:
        """Refuse now, before anything is spent, names under which a run could not be saved."""
        held = self._claim(dataset, run or self._next_run_name(dataset), "replay", files, named)
        if partial and held and not held.subset:
            raise InputError(
                f"{held.source} is whole, and part of a log would replace it. Give another name "
                "with --run."
            )

    def save_run(
        self,
        dataset: str,
        run: str | None,
        cases: Cases,
        *,
        details: Mapping[str, Any],
        files: Iterable[Path | str] = (),
    ) -> StoredRun:
        """Store answered cases as the dataset's latest run, in place of a replay of that name."""
        self._move_to(cases.connection)
        name = run or self._next_run_name(dataset)
        existing = self._claim(dataset, name, "replay", (), named=True)
        return self._save(dataset, name, "replay", cases, files, details, existing, True).run

    def _next_run_name(self, dataset: str) -> str:
        taken = {run.name for run in self.runs(dataset)}
        return next(name for n in count(1) if (name := f"run-{n}") not in taken)

    def _claim(
        self, dataset: str, name: str, kind: RunKind, files: Iterable[Path | str], named: bool
    ) -> StoredRun | None:
        runs.check_names(dataset, name)
        if not named:
            runs.refuse_namesake(self._connection, dataset, runs.file_keys(self.path, files))
        existing = next((run for run in self.runs(dataset) if run.name == name), None)
        if (existing and existing.kind != kind) or (kind, name) == ("replay", IMPORTED):
            other = "a replay" if kind == "import" else "imported cases"
            raise InputError(f"{dataset}@{name} is for {other}. Give another name with --run.")
        return existing

    def _save(
        self,
        dataset: str,
        name: str,
        kind: RunKind,
        cases: Cases,
        files: Iterable[Path | str],
        details: Mapping[str, Any],
        existing: StoredRun | None,
        replace: bool,
    ) -> Imported:
        keys = runs.file_keys(self.path, files)
        siblings = self.runs(dataset)
        read, updated, relabelled, overruled = len(cases), 0, 0, 0
        connection = self._connection
        # Matching a file's cases and verdicts to the stored ones needs the room.
        with (
            nullcontext() if siblings and kind == "import" else sparing_memory(connection),
            file.transaction(connection, self.path),
        ):
            placed = records.offer(
                connection, cases.sql, cases.orphans, None if replace else existing
            )
            if siblings:
                relabelled, overruled = labels.settle(connection, dataset, listed(keys, 3) or None)
            if existing and not replace:
                run_id = existing.id
                added, updated = records.extend(connection, existing)
            else:
                run_id = runs.start_run(connection, dataset, name, kind, cases.preset, details)
                if existing:
                    runs.drop_run(connection, existing)
                added = records.fill(connection, run_id)
            if siblings:
                labels.spread(connection, dataset)
                draws.mark_members(connection, dataset)
            if added or updated:
                runs.summarise_run(connection, run_id)
            runs.remember_files(connection, dataset, keys)
            saved = runs.choose_run(runs.list_runs(connection, dataset), name)
        return Imported(
            saved, read, added, updated, relabelled, overruled, len(cases.orphans) - placed
        )

    def _move_to(self, connection: DuckDBPyConnection) -> None:
        """Attach the store where the cases are, so that no row passes through Python.

        Another process may write in between, so look nothing up before this.
        """
        if connection is not self._connection:
            file.detach(self._connection)
            file.release(connection)
            file.attach(connection, self.path, write=self._write)
            self._connection = connection

    # Replies

    def cached_replies(self, server: str, model: str, keys: Iterable[str]) -> dict[str, str]:
        wanted, pending = list(keys), self._journal.read().get((server, model), {})
        stored = replies.read(self._connection, server, model, wanted)
        return {key: pending[key] for key in wanted if key in pending} | stored

    def cache_replies(self, server: str, model: str, new: Mapping[str, Any]) -> None:
        """Keep replies under the model that served them. The first reply of a key stays."""
        self._journal.append(server, model, new)

    def cached_models(self, server: str) -> list[str]:
        """The models that have answered from a server, the most recent first."""
        pending = [model for its_server, model in self._journal.read() if its_server == server]
        return list(dict.fromkeys([*pending[::-1], *replies.models(self._connection, server)]))

    def _take_in_journal(self) -> None:
        self._journal.close()
        with suppress(file.StoreError):  # On a full disk the replies wait in the journal.
            for (server, model), new in self._journal.read().items():
                with file.transaction(self._connection, self.path):
                    replies.write(self._connection, server, model, new)
            self._journal.clear()

    # Labels and draws

    def label(
        self,
        run: StoredRun,
        given: Mapping[str, "str | labels.Judgement"],
        *,
        source: str,
        via: str,
        author: str | None,
    ) -> int:
        """Label cases by id, in every run. Returns a step for `take_back`."""
        with file.transaction(self._connection, self.path):
            return labels.give(self._connection, run, given, source=source, via=via, author=author)

    def take_back(self, dataset: str, step: int) -> None:
        with file.transaction(self._connection, self.path):
            labels.take_back(self._connection, dataset, step)

    def history(self, dataset: str, case: str | None = None) -> list[labels.LabelChange]:
        return labels.history(self._connection, dataset, case)

    def given_ids(self, dataset: str) -> list[str]:
        """The cases that were labelled in review."""
        return labels.given_ids(self._connection, dataset)

    def without_label(self, run: StoredRun, ids: list[str]) -> list[str]:
        return labels.without_label(self._connection, run, ids)

    def save_draw(self, run: StoredRun, draw: StoredDraw) -> None:
        with file.transaction(self._connection, self.path):
            draws.save(self._connection, run, draw)

    def draws(self, dataset: str) -> list[StoredDraw]:
        return draws.list_draws(self._connection, dataset)

    def datasets_from(self, files: Iterable[Path]) -> list[str]:
        keys = set(runs.file_keys(self.path, files))
        return [name for name, held in runs.files_of(self._connection).items() if held & keys]

    def labels_beyond(self, cases: Cases) -> dict[str, int]:
        """For each dataset read from these cases' files, its labels for them that they lack."""
        found = {}
        for dataset in self.datasets_from(cases.files):
            unlabelled = ~(cases.present("label") | cases.present("review"))
            beyond = cases.has_id_among(labels.given_ids(self._connection, dataset))
            # Counting first spares a plain import of a large file the comparison of its ids.
            if labels.count_labelled(self._connection, dataset) > (~unlabelled | beyond).sum():
                held = cases.has_id_among(labels.labelled_ids(self._connection, dataset))
                beyond |= held & unlabelled
            if beyond.any():
                found[dataset] = int(beyond.sum())
        return found
