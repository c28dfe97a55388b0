"""JSON Lines, one JSON array, pretty-printed objects, or a list inside a document."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jevcal.cases.container import (
    MAX_RECORD_BYTES,
    TOO_DEEP,
    TOO_LARGE,
    Container,
    Place,
    file_arguments,
    json_lines,
    open_text,
    staged,
)
from jevcal.errors import InputError
from jevcal.text import listed, quoted

MAX_DOCUMENT_BYTES = 200_000_000
_HEAD = 65_536
_BETWEEN = re.compile(r"[\s,]*")


def json_container(path: Path, name: str) -> Container:
    with open_text(path, name, "\n", "replace") as file:
        head = file.read(_HEAD).lstrip()
    if "\0" in head[:8]:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    # In JSON Lines a line holds a whole object; in the other forms the first only opens one.
    first = head.partition("\n")[0].rstrip()
    if re.match(r"\[\s*(\{|\]|$)", head):
        form = "array"
    elif first.startswith("{") and first.endswith(("{", ",", "[")) and not first.endswith("},"):
        form = "unstructured"
    else:
        return json_lines(name, [path], lambda: _lines(path, name))
    query = f"SELECT json FROM read_json_objects({file_arguments([path])}, format='{form}')"
    return Container(name, query, lambda: _objects(path, name))


def rows_container(path: Path, name: str, rows: str) -> Container:
    """The list that a map's `rows` points to."""
    with open_text(path, name, "\n") as file:
        text = file.read(MAX_DOCUMENT_BYTES + 1)
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes for a document "
            "with `rows`. Save its records as JSON Lines."
        )
    try:
        found: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, {_fault(error)}.") from None
    for key in [rows] if isinstance(found, dict) and rows in found else rows.split("."):
        if not isinstance(found, dict) or key not in found:
            there = f" It has: {listed(found)}." if isinstance(found, dict) else ""
            raise InputError(f"{name} has no {quoted(rows)}, which the map names as rows.{there}")
        found = found[key]
    if not isinstance(found, list):
        raise InputError(f"{name}: {quoted(rows)}, which the map names as rows, is not a list.")
    return staged(name, found)


def _lines(path: Path, name: str) -> Iterator[Place]:
    with open_text(path, name, "\n", "surrogateescape") as file:
        number = 0
        while line := file.readline(MAX_RECORD_BYTES + 2):
            number += 1
            if len(line) > MAX_RECORD_BYTES + 1:
                yield Place(f"{name}, line {number}", _too_large)
                while line and not line.endswith("\n"):
                    line = file.readline(MAX_RECORD_BYTES)
            elif line.strip(" \t\r\n\v\f"):
                yield Place(f"{name}, line {number}", partial(_line_fault, line))


def _line_fault(line: str) -> str | None:
    try:
        line.encode()
        json.loads(line)
    except UnicodeEncodeError:
        return "the line is not UTF-8 text. Save the file as UTF-8"
    except RecursionError:
        return f"the record {TOO_DEEP}"
    except json.JSONDecodeError as error:
        return f"the line is not valid JSON ({_reason(error)} at column {error.colno})"
    except ValueError:
        return "the line holds a number with too many digits"
    return None


def _objects(path: Path, name: str) -> Iterator[Place]:
    with open_text(path, name, "\n") as file:
        text = file.read(MAX_DOCUMENT_BYTES)
    is_array = text.lstrip().startswith("[")
    end, line, counted_to = text.index("[") + 1 if is_array else 0, 1, 0
    while gap := _BETWEEN.match(text, end):
        start = gap.end()
        if text[start : start + 1] in ("", "]"):
            return
        line, counted_to = line + text.count("\n", counted_to, start), start
        try:
            end = json.JSONDecoder().raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            if len(text) == MAX_DOCUMENT_BYTES:
                return  # The fault may be only that the text was cut here.
            raise InputError(f"{name}, {_fault(error)}.") from None
        place = Place(f"{name}, line {line}")
        yield place._replace(cause=_too_large) if end - start > MAX_RECORD_BYTES else place


def _too_large() -> str:
    return f"the record {TOO_LARGE}"


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"line {error.lineno}: not valid JSON ({_reason(error)} at column {error.colno})"
    return f"a record {TOO_DEEP if isinstance(error, RecursionError) else 'is not valid JSON'}"


def _reason(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at")
