"""Reading small files, and writing outputs whole or not at all."""

import gzip
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from jevcal.errors import InputError
from jevcal.secrets import are_shown

PathName = str | os.PathLike[str]


def as_path(given: PathName) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A file is named by a path, not by {type(given).__name__}.")
    return Path(given)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def refuse_overwrite(output: Path | None, inputs: Iterable[Path | str | None]) -> None:
    """Stop before any work if writing `output` would destroy one of `inputs`."""
    if output is None or not output.exists():
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file to write.")
    for source in inputs:
        if source is not None and Path(source).exists() and output.samefile(source):
            raise InputError(f"{output} is also an input. Write to another file.")


def is_private(path: Path) -> bool:
    return path.stat().st_mode & 0o077 == 0


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """An empty file to write to, which takes the place of `path` once the block ends well.

    Only its owner can ever read it if it is `private`, or while secrets are shown.
    """
    if path.exists() and not path.is_file():
        yield path  # A pipe or a device, such as /dev/stdout, must not be replaced by a file.
        return
    target = path.resolve()
    scratch = target.with_name(f".jevcal-{os.urandom(4).hex()}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        private = private or are_shown()
        scratch.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists() and not private:
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def open_output(path: Path, encoding: str = "utf-8") -> TextIO:
    """For text, gzipped if the name says so."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "wt", encoding=encoding, newline="")


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
