"""Label sheets, as CSV or xlsx, and back. Only verdicts are read back: no sheet alters a case."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jevcal.cases.fields import words
from jevcal.cases.sheets import guarded, read_sheet
from jevcal.errors import InputError
from jevcal.files import replacing
from jevcal.policy.questions import Question
from jevcal.review.session import (
    HUMAN,
    LABELLERS,
    Case,
    ReviewSession,
    as_stored,
    is_a_persons,
    key,
    situation,
    truths,
    wording,
)
from jevcal.secrets import for_output
from jevcal.spelling import as_boolean, find_word, folded
from jevcal.store.labels import Judgement
from jevcal.text import counted, escaped, listed, printable, quoted, suggestion

SUFFIXES = (".csv", ".xlsx")
_MOST_CHARACTERS = 32_000  # A cell holds 32,767.
_MOST_PARTS = 30
_WIDTHS = {"id": 14, "label": 14, "truth": 22, "command": 60, "key": 18}
_VERDICTS = ("label", "label_source", "truth")


@dataclass
class Sheet:
    new: dict[str, Judgement] = field(default_factory=dict)  # By id: what is to be stored.
    known: int = 0  # Read from this sheet before.
    blank: int = 0
    replaced: int = 0
    outranked: int = 0  # Labels of a model or rule, for cases that a person has labelled.
    disputed: list[str] = field(default_factory=list)  # Ids whose stored label differs, and stays.


def write_sheet(
    path: Path, cases: Sequence[Case], choices: Sequence[str], questions: Sequence[Question]
) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"A label sheet is a .csv or an .xlsx file, and {path} is neither.")
    # The columns to fill in, each with its question and the answers on offer.
    asked = {"label": ("What should the gate do?", list(choices))}
    asked |= {f"truth.{each.id}": (wording(each), list(truths(each))) for each in questions}
    parts = [situation(case) for case in cases]
    names = list(dict.fromkeys(["command", *(name for each in parts for name in each)]))
    names, rest = names[:_MOST_PARTS], names[_MOST_PARTS:]
    rows = [["id", *asked, *names, *(["more"] if rest else []), "key"]]
    for case, each in zip(cases, parts, strict=True):
        cells = ["\n".join(each.get(name, ())) for name in names]
        if rest:
            cells.append("\n".join(f"{n}: {text}" for n in rest for text in each.get(n, ())))
        id = for_output({"id": case["id"]})["id"]
        rows.append([id, *("" for _ in asked), *cells, key(case)])
    with replacing(path) as scratch:
        if path.suffix.lower() == ".csv":
            _write_csv(scratch, rows)
        else:
            scratch.write_bytes(_workbook(rows, asked))


def _write_csv(path: Path, rows: list[list[str]]) -> None:
    def cell(text: str) -> str:
        # Where the list separator is `;`, a spreadsheet starts a new cell there, quotes or not.
        return guarded(re.sub(r';(?="*[=+\-@])', "; ", _fitted(escaped(text))))

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(map(cell, row) for row in rows)


def _workbook(rows: list[list[str]], asked: Mapping[str, tuple[str, list[str]]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = "labels", "C2"
    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            lines = "\n".join(map(escaped, text.split("\n")))
            # A workbook reads _x0041_ as the letter A, unless its underscore is so written too.
            value = _fitted(re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", lines))
            cell = sheet.cell(number, column, value or None)
            cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
    for column, name in enumerate(rows[0], 1):
        sheet.cell(1, column).font = Font(bold=True)
        width = _WIDTHS.get(name.partition(".")[0], 45)
        sheet.column_dimensions[get_column_letter(column)].width = width
    for column, (question, choices) in enumerate(asked.values(), 2):
        # A hint, not a rule: a label may be any set of actions. The format allows 255 characters.
        offered = ",".join(printable(choice) for choice in choices if not set(choice) & set(',"'))
        menu = DataValidation(prompt=printable(question)[:255], showInputMessage=True)
        if len(offered) <= 255:
            menu.type, menu.formula1 = "list", f'"{offered}"'
        menu.add(f"{get_column_letter(column)}2:{get_column_letter(column)}{len(rows)}")
        sheet.add_data_validation(menu)
    # In memory, since a zip file that meets a full disk fails again when it is collected.
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def _fitted(text: str) -> str:
    cut = len(text) - _MOST_CHARACTERS
    return text if cut <= 0 else f"{text[:_MOST_CHARACTERS]} [and {cut:,} more characters]"


def read_labels_from(
    path: Path, session: ReviewSession, *, source: str, via: str, author: str | None, replace: bool
) -> Sheet:
    """What a sheet adds to the store, or an error that names the first row at fault."""
    given, blank = _judgements(path, session, source)
    sheet = Sheet(blank=blank)
    latest = {each.id: (each.via, each.author) for each in session.history if each.field == "label"}
    own = (change for change in session.history if (change.via, change.author) == (via, author))
    before = {(change.id, change.field): (change.value, change.source) for change in own}
    at = session.cases.rows_of(given)
    columns = {name: session.cases.column(name).take(at) for name in _VERDICTS}
    meant = session.labels.words.take(at)
    for row, (id, (label, truth, by)) in enumerate(given.items()):
        case = {name: each[row] for name, each in columns.items() if each[row] is not None}
        # Reading a sheet twice must not bring back a label that was corrected in between.
        read_as, read_by = before.get((id, "label"), (None, None))
        new_label = None if (read_as, read_by) == (label, by) else label
        new_truth = {
            name: value
            for name, value in truth.items()
            if before.get((id, f"truth.{name}")) != (json.dumps(value), by)
        }
        # A stored label that is no action means nothing, so nothing is lost with it.
        relabels = bool(new_label and "label" in case and meant[row] not in ((), words(new_label)))
        alters = relabels or _contradicts(new_truth, case.get("truth"), session)
        # The same sheet, read again, may correct who was said to have given its labels.
        restates = latest.get(id) == (via, author) and read_as == label and not alters
        if not (new_label or new_truth):
            sheet.known += 1
        elif by != HUMAN and is_a_persons(case) and not restates:
            sheet.outranked += 1
        elif alters and not replace and (by != HUMAN or is_a_persons(case)):
            sheet.disputed.append(id)
        else:
            sheet.new[id] = Judgement(new_label, new_truth, by)
            sheet.replaced += alters
    return sheet


def _contradicts(truth: Mapping[str, Any], held: Any, session: ReviewSession) -> bool:
    held = held if isinstance(held, Mapping) else {}
    return any(
        _meaning(str(held[name]), session.questions.get(name)) not in (None, value)
        for name, value in truth.items()
        if held.get(name) is not None
    )


def _judgements(
    path: Path, session: ReviewSession, source: str
) -> tuple[dict[str, Judgement], int]:
    """By id, and how many rows have no label."""
    frame = read_sheet(path)
    if frame.empty:
        raise InputError(f"{path} holds no rows. Was it saved after it was filled in?")
    columns = {_column(str(name)): name for name in frame.columns}
    if "label" not in columns or not {"id", "key"} & set(columns):
        raise InputError(
            f"{path} needs the columns `id` and `label`, but has {listed(columns)}. "
            "`jevcal review sheet` writes one to fill in."
        )
    asked = {name: name.removeprefix("truth.") for name in columns if name.startswith("truth.")}
    rows = [
        (str(place), {name: str(row[column]).strip() for name, column in columns.items()})
        for place, row in zip(frame.index, frame.to_dict("records"), strict=True)
    ]
    filled = [(place, row) for place, row in rows if any(row[name] for name in ("label", *asked))]
    found: dict[str, tuple[str, Judgement]] = {}
    for (place, row), id in zip(filled, _ids(filled, session, path), strict=True):
        try:
            judgement = Judgement(
                as_stored(session.read_label(row["label"])) if row["label"] else None,
                dict(_truth(asked[name], row[name], session) for name in asked if row[name]),
                _labeller(row.get("label_source") or source),
            )
        except InputError as error:
            raise InputError(f"{path}, {place}: {error} No label was stored.") from None
        first, same = found.setdefault(id, (place, judgement))
        if same != judgement:
            raise InputError(
                f"{path}: {first} and {place} give case {quoted(id)} different labels. Keep one."
            )
    return {id: each for id, (_, each) in found.items()}, sum(not row["label"] for _, row in rows)


def _column(header: str) -> str:
    """
    >>> _column("Label Source"), _column("Truth isSafe")
    ('label_source', 'truth.isSafe')
    """
    if truth := re.fullmatch(r"(?i)\s*truth[._ ]\s*(.+?)\s*", header):
        return f"truth.{truth[1]}"
    return re.sub(r"^label[ -]?source$", "label_source", folded(header))


def _labeller(word: str) -> str:
    if folded(word) not in LABELLERS:
        raise InputError(f"{quoted(word)} is no label source. {suggestion(word, LABELLERS)}")
    return folded(word)


def _truth(name: str, text: str, session: ReviewSession) -> tuple[str, Any]:
    """Cases that nothing has answered yet may be labelled for any question."""
    spellings = (find_word(each, session.questions) for each in (name, re.sub("[ -]", "_", name)))
    id = next(filter(None, spellings), None) if session.questions else name
    if id is None:
        raise InputError(f"{quoted(name)} is no question. {suggestion(name, session.questions)}")
    question = session.questions.get(id)
    value = _meaning(text, question)
    if question and value is None:
        hint = suggestion(text, truths(question))
        raise InputError(f"{quoted(text)} is no truth of {quoted(id)}. {hint}")
    return id, value


def _meaning(text: str, question: Question | None) -> Any:
    if question is None or question.options_from:
        return text
    if question.type == "noul":
        return as_boolean(text)
    return truths(question).get(find_word(text, question.options) or "")


def _ids(rows: list[tuple[str, dict[str, str]]], session: ReviewSession, path: Path) -> list[str]:
    """By key where a row has one: a spreadsheet turns the id 007 into 7."""
    members = session.cases.rows_of({id for draw in session.draws for id in draw.members})
    by_key = {key(case): case["id"] for case in session.cases.records(members[members >= 0])}
    ids = [by_key.get(row["key"].lower()) if _has_key(row) else row.get("id") for _, row in rows]
    drawn = set(by_key.values())
    for (place, row), id in zip(rows, ids, strict=True):
        # Only an id that starts with a letter is sure to come back as it was written.
        if id and id[0].isalpha() and row.get("id") in drawn and row["id"] != id:
            raise InputError(
                f"{path}, {place}: the id is {quoted(row['id'])}, but the key is that of "
                f"{quoted(id)}. Were some columns sorted without the others? No label was stored."
            )
    found = session.cases.rows_of(id or "" for id in ids)
    lost = [(place, row) for (place, row), at in zip(rows, found, strict=True) if at < 0]
    if lost:
        place, row = lost[0]
        cause = (
            "was drawn from another dataset, or has changed since"
            if _has_key(row)
            else f"is not in {session.source}"
        )
        others = f" ({counted(len(lost) - 1, 'more row')} like it.)" if lost[1:] else ""
        raise InputError(
            f"{path}, {place}: case {quoted(row.get('id', ''))} {cause}.{others} "
            "No label was stored."
        )
    return [str(id) for id in ids]


def _has_key(row: dict[str, str]) -> bool:
    return row.get("key", "").lower().startswith("key-")
