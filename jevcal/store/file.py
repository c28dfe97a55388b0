"""The store's file: making it, attaching it as `store`, and saying why that failed."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import duckdb
from duckdb import DuckDBPyConnection

from jevcal.cases.database import connect, literal
from jevcal.errors import InputError
from jevcal.store import migrations

# Long enough to outlast another process's label or small import.
PATIENCE_SECONDS = 3.0
_ANOTHER = "Name another file with --db."
_WRITE_FAILURES = (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)

# Connections whose cases are read straight from a store: its path, and their views of it.
_readers: WeakKeyDictionary[DuckDBPyConnection, tuple[Path, list[str]]] = WeakKeyDictionary()


class StoreError(InputError):
    """The store cannot be opened or written."""


def open_file(path: Path, *, write: bool, patient: bool = True) -> DuckDBPyConnection:
    """A new connection on which a store of the current schema is attached."""
    if write and not path.exists():
        _create(path)
    if not path.exists():
        raise StoreError(f"There is no store at {path}. `jevcal import FILE` makes one.")
    if not path.is_file():
        raise StoreError(f"{path} is not a file, so it cannot be the store. {_ANOTHER}")
    for reader, (attached, _) in list(_readers.items()):
        if attached == path.resolve():  # A process can attach a file only once.
            release(reader)
    connection = connect()
    try:
        attach(connection, path, write=write, patient=patient)
        if _version(connection, path) < len(migrations.MIGRATIONS):
            detach(connection)
            attach(connection, path, write=True, patient=patient)
            with transaction(connection, path):
                migrations.migrate(connection, _version(connection, path))
            detach(connection)
            attach(connection, path, write=write, patient=patient)
    except BaseException:
        connection.close()
        raise
    return connection


def attach(
    connection: DuckDBPyConnection, path: Path, *, write: bool, patient: bool = True
) -> None:
    # An absolute path and a stated type keep DuckDB from reading the name as a URL or a CSV.
    name = literal(str(path.resolve()))
    deadline = time.monotonic() + (PATIENCE_SECONDS if patient else 0)
    while True:
        try:
            connection.execute(f"ATTACH {name} AS store (TYPE duckdb, READ_ONLY {not write})")
            return
        except duckdb.Error as error:
            if not _is_locked(error) or time.monotonic() >= deadline:
                raise _cannot_open(path, error) from None
        time.sleep(0.1)


def detach(connection: DuckDBPyConnection) -> None:
    # Detaching folds the write-ahead log into the file. If the disk is too full for that, what
    # was committed stays in the log, and the next opening reads it from there.
    with suppress(*_WRITE_FAILURES):
        connection.execute("DETACH DATABASE IF EXISTS store")


@contextmanager
def _creating_like(path: Path) -> Iterator[None]:
    """DuckDB has no setting for the mode of its write-ahead log, which holds commands too."""
    mode = path.stat().st_mode if path.exists() else 0o600
    before = os.umask(0o077 & ~mode)
    try:
        yield
    finally:
        os.umask(before)


@contextmanager
def transaction(connection: DuckDBPyConnection, path: Path) -> Iterator[None]:
    try:
        with _creating_like(path):
            connection.begin()
            yield
            connection.commit()
    except BaseException as error:
        with suppress(duckdb.Error):  # A failed commit has rolled back already.
            connection.rollback()
        if isinstance(error, _WRITE_FAILURES):
            raise cannot_write(path, error) from None
        if isinstance(error, duckdb.OutOfMemoryException):
            raise StoreError(
                f"Nothing was added to {path}: memory or the temporary folder (TMPDIR) is full."
            ) from None
        raise


def keep_reading(connection: DuckDBPyConnection, path: Path, views: list[str]) -> None:
    """Leave the store attached for as long as cases use these views of it."""
    _readers[connection] = (path.resolve(), views)


def stop_reading(connection: DuckDBPyConnection) -> None:
    """Give up loaded cases for good, which spares copying them when the store is next opened."""
    if _readers.pop(connection, None):
        detach(connection)


def release(connection: DuckDBPyConnection) -> None:
    """Give loaded cases a copy of their rows, and let go of the store that they came from."""
    if (reader := _readers.pop(connection, None)) is None:
        return
    with suppress(duckdb.ConnectionException):  # Its owner has closed it.
        for view in reader[1]:
            connection.execute(
                f"CREATE TABLE {view}_copy AS FROM {view};"
                f"CREATE OR REPLACE VIEW {view} AS FROM memory.{view}_copy"
            )
        detach(connection)


def _create(path: Path) -> None:
    """Build the store beside its place, so that no crash can leave half of one there."""
    target = path.resolve()
    scratch = target.with_name(f".jevcal-{os.urandom(4).hex()}.duckdb")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _creating_like(scratch), closing(connect()) as connection:
            attach(connection, scratch, write=True)
            with transaction(connection, path):
                migrations.migrate(connection, 0)
            connection.execute("CHECKPOINT store")
        if not target.exists():
            Path(f"{target}.wal").unlink(missing_ok=True)  # Left by a store that was deleted.
            _publish(scratch, target)
    except (OSError, duckdb.Error, StoreError) as error:
        raise StoreError(f"Cannot make the store {path}: {_cause(error)}.") from None
    finally:
        for leftover in (scratch, Path(f"{scratch}.wal")):
            with suppress(OSError):
                leftover.unlink()


def _publish(scratch: Path, target: Path) -> None:
    try:
        os.link(scratch, target)  # Unlike a rename, this spares a store made a moment ago.
    except OSError:
        if not target.exists():  # The file system has no links.
            scratch.rename(target)


def _version(connection: DuckDBPyConnection, path: Path) -> int:
    try:
        newest = connection.execute(
            "SELECT version, written_by FROM store.jevcal_schema ORDER BY version DESC LIMIT 1"
        ).fetchone()
    except (duckdb.CatalogException, duckdb.BinderException):
        newest = None
    except duckdb.Error as error:
        raise _cannot_open(path, error) from None
    if newest is None:
        raise StoreError(f"{path} is a DuckDB database, but not a jevcal store. {_ANOTHER}")
    version, written_by = newest
    if version > len(migrations.MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer jevcal ({written_by}, schema {version}); this one "
            f"reads up to schema {len(migrations.MIGRATIONS)}. Upgrade jevcal."
        )
    return int(version)


def _is_locked(error: duckdb.Error) -> bool:
    return bool(re.search("Could not set lock|file handle conflict|another process", str(error)))


def _cannot_open(path: Path, error: duckdb.Error) -> StoreError:
    if _is_locked(error):
        holder = re.search(r"PID (\d+)", str(error))
        return StoreError(
            f"The store {path} is in use{f' by process {holder[1]}' if holder else ''}. "
            "Try again when that has finished, or name another store with --db."
        )
    if "not a valid DuckDB database" in str(error):
        return StoreError(f"{path} is not a jevcal store. {_ANOTHER}")
    if re.search("newer version|version number", str(error)):
        return StoreError(f"{path} was written by a newer DuckDB. Upgrade jevcal and duckdb.")
    if re.search("Corrupt|checksum|Could not read enough bytes", str(error)):
        return StoreError(f"The store {path} is damaged or cut short. Restore a copy. {_ANOTHER}")
    return StoreError(f"Cannot open the store {path}: {_cause(error)}.")


def cannot_write(path: Path, error: Exception) -> StoreError:
    return StoreError(
        f"Cannot write to the store {path}: {_cause(error)}. All that was stored before is "
        "safe. If the disk is full, free some space and run the command again."
    )


def _cause(error: Exception) -> str:
    """The operating system's reason, which DuckDB puts last."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    first_line = str(error).partition("\n")[0]
    return first_line.rpartition(": ")[2].partition(". ")[0].strip('."')
