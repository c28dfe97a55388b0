"""Cases as columns. DuckDB holds the text; NumPy gets only what a computation asks for."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import DTypeLike, NDArray

from jevcal.cases.database import (
    code_columns,
    constant_column,
    fresh_name,
    literal,
    literals,
    pointer,
)
from jevcal.cases.fields import COLUMN_LIST, FIELDS, NATIVE_JSON, flattened, parsed, selector
from jevcal.cases.paths import Account
from jevcal.cases.quantities import epoch_sql, number_sql
from jevcal.cases.unrounded import numbers_in
from jevcal.columns import Bools, Coded, Floats, Ints, count, count_distinct
from jevcal.errors import InputError
from jevcal.files import open_output, replacing
from jevcal.policy.answers import Answers, read_answers, read_numbers, with_options
from jevcal.policy.evaluator import Inputs, as_corrected
from jevcal.policy.model import Policy
from jevcal.policy.nodes import facts_in
from jevcal.policy.questions import Question
from jevcal.spelling import find_word
from jevcal.text import counted, quoted

if TYPE_CHECKING:
    import pandas as pd

Rows = Ints | Bools | Sequence[int]
_BLANK = r"[\s\pZ]"


def _evenly_spaced(text: str) -> str:
    """One space between words, and none around an operator. Few texts need the slow pattern."""
    tight = f"""CASE WHEN regexp_matches({text}, '[^!-~ ]|  |^ | $')
        THEN trim(regexp_replace({text}, '{_BLANK}+', ' ', 'g')) ELSE {text} END"""
    for operator in "|&;<>":
        tight = (
            f"replace(replace({tight}, ' {operator}', '{operator}'), '{operator} ', '{operator}')"
        )
    return f"if(regexp_matches({text}, '[^!-~ ]|[|&;<>]|  |^ | $'), {tight}, {text})"


_LATEST_PROMPT = """CASE WHEN contains(context, '"user_prompts"') THEN coalesce(
    context ->> '$.user_prompts[#-1]', nullif(context ->> '$.user_prompts', '[]')) END"""
_COMMAND = _evenly_spaced("coalesce(command, state)")
# Whole contexts change on every row of a real log, so only the request tells repeats apart.
# A copy of a case takes the original's id as its group, so the two share a name space.
_GROUP = f"""coalesce("group",
    'command:' || {_COMMAND} || chr(31) || coalesce({_LATEST_PROMPT}, ''), id)"""
# The same groups, without building that text for the usual case.
_GROUP_KEY = f"""CASE WHEN "group" IS NULL AND coalesce(command, state) IS NOT NULL
    THEN hash({_COMMAND}, coalesce({_LATEST_PROMPT}, '')) ELSE hash(coalesce("group", id)) END"""
_AS_FIRST_RELEASED = """coalesce("group", 'state:' || state,
    'command:' || command || chr(31) || coalesce(nullif(context, '{}'), ''), id)"""
_BATCH = 2_000
_QUESTIONS_AT_ONCE = 8
# Among so many answers with Jev's two decimals, far fewer differ.
_FIRST_ANSWERS, _ALL_DIFFER = 4_000, 3_200
_MOST_COLUMNS = 50


class Cases:
    """Labelled commands and recorded answers. Get them from `load_cases`.

    `sql` selects `position` and the columns of `fields.COLUMNS`. A row is a case's index in the
    order of `position`, which may have gaps.
    """

    def __init__(
        self,
        connection: DuckDBPyConnection,
        sql: str,
        *,
        name: str,
        files: Iterable[Path] = (),
        preset: str | None = None,
        warnings: Iterable[str] = (),
    ) -> None:
        self.connection = connection
        self.sql = sql
        self.name = name
        self.files = tuple(files)
        self.preset = preset
        self.warnings = list(warnings)
        self.skip_invalid = False
        self.account: Account | None = None  # If they were read from files.
        self.stored = False  # They are a run of the store, which `files` then holds.
        self.wordings_tried = 1  # On these labels, as far as a store shows.
        self.assume_fair = False  # The user vouches that the labels are a fair sample.
        # Verdicts whose case is in no file that was read, as when a log was rotated in between.
        self.orphans: list[dict[str, Any]] = []
        self.locate: Callable[[int], str | None] = lambda position: None
        # Where set, this selects `position` and `answers` as the JSON text that `sql` would have
        # to build a map from. Building it costs a third of reading a file.
        self.answers_sql: str | None = None
        self._columns: dict[str, Coded[Any]] = {}
        self._answers: dict[str, Coded[Any]] = {}
        self._validated: dict[tuple[str, str, tuple[str, ...]], Answers] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        return f"<Cases {self.name!r}: {counted(len(self), 'case')}>"

    def column(self, field: str) -> Coded[Any]:
        """A field, a dotted path into one, or an unknown field. None stands for absent."""
        if field not in self._columns:
            expression, meaning = selector(field)
            texts = constant_column(self.connection, self.sql, expression, len(self))
            if texts is None:
                [texts] = self._coded(self.sql, expression)
            self._columns[field] = texts.map(lambda text: None if text is None else meaning(text))
        return self._columns[field]

    def numbers(self, field: str) -> Floats:
        expression = number_sql(self.connection, self.sql, selector(field)[0])
        numbers = self._array(expression, np.float64, np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def times(self) -> Floats:
        """Seconds since 1970. A time with no zone is taken as UTC."""
        expression = epoch_sql(self.connection, self.sql, self.name)
        seconds = self._array(expression, np.float64, np.nan)
        for row in np.flatnonzero(np.isnan(seconds) & self.present("time"))[:1]:
            raise InputError(
                f"{self.where(row)}: time {quoted(self.texts('time', [row])[0])} is not a date. "
                "Write it as 2026-12-01T09:30:00Z."
            )
        return seconds

    def present(self, field: str) -> Bools:
        column = f'"{field}"' if field in FIELDS else selector(field)[0]
        return self._array(f"CASE WHEN {column} IS NOT NULL THEN true END", np.bool_, False)

    @cached_property
    def groups(self) -> NDArray[np.uint64]:
        """A key per case, equal for cases that are not independent."""
        return self._array(_GROUP_KEY, np.uint64, 0)

    @cached_property
    def has_repeats(self) -> bool:
        return count_distinct(self.groups) < len(self)

    def distinct_commands(self, rows: Bools) -> int:
        """Whatever their prompt or group."""
        if not any(self.present(field).any() for field in ("context", "group")):
            return count_distinct(self.groups[rows]) if self.has_repeats else count(rows)
        keys = self.take(rows)._array(f"hash(coalesce({_COMMAND}, id))", np.uint64, 0)
        return count_distinct(keys)

    @cached_property
    def sessions(self) -> NDArray[np.uint64]:
        """A key per case, equal within one session of an agent, and 0 for a case with none."""
        named = f"(SELECT position, {selector('session')[0]} AS session FROM ({self.sql}))"
        return self._array("hash(session)", np.uint64, 0, f"FROM {named} WHERE session <> ''")

    @cached_property
    def copies(self) -> Bools:
        """Cases such as `a#2` with the command and time of `a`: one call, recorded again."""
        source = f"""SELECT copy.position FROM ({self.sql}) copy JOIN ({self.sql}) c
            ON c.id = regexp_replace(copy.id, '#[0-9]+$', '') AND c.command = copy.command
            AND c.time IS NOT DISTINCT FROM copy.time
            WHERE contains(copy.id, '#') AND c.id <> copy.id"""
        return self._array("true", np.bool_, False, source)

    @cached_property
    def group_digests(self) -> NDArray[np.uint64]:
        """Of a case's whole text, and the same in every version: corrections depend on them."""
        return self._array(f"md5_number_lower({_AS_FIRST_RELEASED})", np.uint64, 0)

    def group_texts(self) -> list[str]:
        """What each key of `groups` stands for."""
        return [text for (text,) in self._fetch(_GROUP)]

    @cached_property
    def questions(self) -> tuple[str, ...]:
        """The ids that any case has an answer to, in the order of their first appearance."""
        keys = "map_keys" if self.answers_sql is None else "json_keys"
        layouts = self.connection.execute(
            f"SELECT {keys}(answers) FROM ({self.answers_sql or self.sql}) "
            "WHERE answers IS NOT NULL GROUP BY ALL ORDER BY min(position)"
        ).fetchall()
        return tuple(dict.fromkeys(name for (names,) in layouts for name in names))

    def answers(self, question: str) -> Coded[Any]:
        """A question's answers as recorded, not yet validated."""
        name = find_word(question, self.questions)
        if name is None:
            return Coded.constant(None, len(self))
        if name not in self._answers:
            # Its neighbours are nearly always wanted too, and one pass serves them all.
            first = self.questions.index(name) // _QUESTIONS_AT_ONCE * _QUESTIONS_AT_ONCE
            self._read_answers(self.questions[first : first + _QUESTIONS_AT_ONCE])
        return self._answers[name]

    def validated(self, question: Question) -> Answers:
        """Policies that ask alike share the work, as a baseline and its candidate do."""
        if not question.options:
            question = with_options(question, self.answers(question.id))
        if question.shared is not None:
            offered = self.column(question.options_from) if question.options_from else None
            return read_answers(question, self.answers(question.id), offered)
        key = question.id, question.type, question.options
        if key not in self._validated:
            self._validated[key] = self._read_validated(question)
        return replace(self._validated[key], question=question)

    def first_answers(self, question: str) -> list[Any]:
        """Some distinct answers from the start, which is quick."""
        return [parsed(text) for text in self._first_texts(question)[:200]]

    def inputs(self, policy: Policy) -> Inputs:
        """All that the policy's gate can see of these cases."""

        def command_matches(pattern: str) -> Bools:
            return self._array(f"regexp_full_match(command, {literal(pattern)})", np.bool_, False)

        # Facts may differ in every case, so they are read only for a gate that has a use for them.
        if any(facts_in(rule.condition) for rule in policy.rules):
            facts = self.column("facts").map(lambda found: found or {})
        else:
            facts = Coded.constant({}, len(self))
        answers = {
            name: as_corrected(policy, self.validated(question))
            for name, question in policy.questions.items()
        }
        return Inputs(answers, self.present("error"), facts, command_matches)

    def texts(self, field: str, rows: Rows | None = None) -> list[str | None]:
        return [text for (text,) in self._fetch(selector(field)[0], rows)]

    def records(self, rows: Rows | None = None) -> Iterator[dict[str, Any]]:
        """Native cases, as a log holds them."""
        return map(json.loads, self.lines(rows))

    def lines(self, rows: Rows | None = None) -> Iterator[str]:
        return (line for (line,) in self._fetch(NATIVE_JSON, rows))

    def take(self, rows: Rows) -> "Cases":
        """Some of the cases, in the order of `rows`."""
        positions = self._positions[_indexes(rows)]
        taken = self.derived(self._picking(positions))
        taken.locate = lambda position: self.locate(int(positions[position]))
        return taken

    def derived(self, sql: str) -> "Cases":
        """Other rows or values from the same source."""
        other = Cases(self.connection, sql, name=self.name, files=self.files, preset=self.preset)
        other.warnings, other.skip_invalid = list(self.warnings), self.skip_invalid
        other.orphans, other.locate, other.account = self.orphans, self.locate, self.account
        other.assume_fair = self.assume_fair
        return other

    def to_frame(self) -> "pd.DataFrame":
        """One row per case, nested fields named with dots. `load_cases` takes it back."""
        import pandas as pd

        return pd.DataFrame([flattened(case) for case in self.records()])

    def rows_of(self, ids: Iterable[str]) -> Ints:
        """The row of each id, or -1."""
        wanted = list(ids)
        found = self.connection.execute(
            f"SELECT id, position FROM ({self.sql}) "
            f"WHERE id IN (SELECT unnest({literal(json.dumps(wanted))}::JSON::VARCHAR[]))"
        ).fetchall()
        rows = self._rows(np.array([position for _, position in found], np.int64))
        row_of = dict(zip((each for each, _ in found), rows.tolist(), strict=True))
        return np.array([row_of.get(each, -1) for each in wanted], np.int64)

    def has_id_among(self, ids: Collection[str]) -> Bools:
        found = np.zeros(len(self), bool)
        if ids:
            rows = self.rows_of(ids)
            found[rows[rows >= 0]] = True
        return found

    def rows_in(self, other: "Cases") -> Ints:
        """For each of these cases, the row of `other` that has its id, or -1."""
        ours, theirs = self._id_digests, other._id_digests
        if not len(theirs):
            return np.full(len(ours), -1)
        order = np.argsort(theirs)
        nearest = order[np.searchsorted(theirs[order], ours).clip(max=len(order) - 1)]
        return np.where(theirs[nearest] == ours, nearest, -1)

    def where(self, row: int | np.integer[Any]) -> str:
        """A case's place, for messages."""
        case = f"case {quoted(self.texts('id', [int(row)])[0])}"
        place = self.locate(int(self._positions[row]))
        return f"{place} ({case})" if place else f"{self.name}, {case}"

    @cached_property
    def _id_digests(self) -> NDArray[np.uint64]:
        return self._array("md5_number_lower(id)", np.uint64, 0)

    @cached_property
    def _positions(self) -> NDArray[np.int64]:
        found = self.connection.execute(f"SELECT position FROM ({self.sql})").fetchnumpy()
        return np.sort(np.asarray(found["position"], np.int64))

    def _rows(self, positions: NDArray[Any]) -> Ints:
        known = self._positions
        if len(known) and known[-1] - known[0] == len(known) - 1:
            return np.asarray(positions - known[0])
        return np.searchsorted(known, positions)

    def _array(
        self, expression: str, dtype: DTypeLike, absent: Any, source: str | None = None
    ) -> NDArray[Any]:
        # Placing values by position is cheaper than having DuckDB sort them.
        values = np.full(len(self), absent, dtype)
        found = self.connection.execute(
            f"FROM (SELECT position, {expression} AS v FROM ({source or self.sql})) "
            "WHERE v IS NOT NULL"
        ).fetchnumpy()
        values[self._rows(np.asarray(found["position"]))] = found["v"]
        return values

    def _coded(self, source: str, *expressions: str) -> list[Coded[str | None]]:
        return code_columns(self.connection, source, expressions, len(self), self._rows)

    def _answers_to(self, question: str) -> str:
        name = find_word(question, self.questions) or question
        text = f"answers ->> {literal(pointer([name]))}"
        if self.answers_sql is None:
            text = f"answers[{literal(name)}]"
        return f"SELECT position, {text} AS answer FROM ({self.answers_sql or self.sql})"

    def _first_texts(self, question: str) -> list[str]:
        query = f"SELECT answer FROM ({self._answers_to(question)}) WHERE answer IS NOT NULL"
        found = self.connection.execute(f"{query} LIMIT {_FIRST_ANSWERS}").fetchall()
        return list(dict.fromkeys(text for (text,) in found))

    def _read_validated(self, question: Question) -> Answers:
        few = len(self) <= _FIRST_ANSWERS or len(question.options) > _MOST_COLUMNS
        if few or not question.options or len(self._first_texts(question.id)) < _ALL_DIFFER:
            return read_answers(question, self.answers(question.id))

        def recorded(rows: Ints) -> Coded[Any]:
            return self.take(rows).answers(question.id)

        given = numbers_in(self.connection, self._answers_to(question.id), question, self._rows)
        return read_numbers(question, given, recorded)

    def _read_answers(self, names: Sequence[str]) -> None:
        if self.answers_sql is None:
            columns = self._coded(self.sql, *(f"answers[{literal(name)}]" for name in names))
        else:
            pointers = literals(pointer([name]) for name in names)
            source = f"""SELECT position, json_extract_string(answers, {pointers}) AS texts
                FROM ({self.answers_sql})"""
            columns = self._coded(source, *(f"texts[{n + 1}]" for n in range(len(names))))
        for name, texts in zip(names, columns, strict=True):
            self._answers[name] = texts.map(lambda text: text and parsed(text))

    def _picking(self, positions: NDArray[np.int64]) -> str:
        # As text, because handing DuckDB an array makes it import pandas.
        picked = fresh_name("picked")
        self.connection.execute(
            f"CREATE TABLE memory.{picked} AS SELECT unnest(p) AS old, "
            f"generate_subscripts(p, 1) - 1 AS new "
            f"FROM (SELECT '{positions.tolist()}'::BIGINT[] AS p)"
        )
        return (
            f"SELECT new AS position, {COLUMN_LIST} "
            f"FROM ({self.sql}) JOIN memory.{picked} ON position = old"
        )

    def _fetch(self, expression: str, rows: Rows | None = None) -> Iterator[tuple[Any, ...]]:
        source = self.sql if rows is None else self._picking(self._positions[_indexes(rows)])
        # A cursor of its own, so that the caller may ask for other columns while it reads.
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT {expression} FROM ({source}) ORDER BY position")
            while batch := cursor.fetchmany(_BATCH):
                yield from batch


def _indexes(rows: Rows) -> Ints:
    given = np.asarray(rows)
    return np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64)


def write_cases(cases: Cases, path: Path) -> None:
    """Write JSON Lines, gzipped if the name says so, whole or not at all."""
    with replacing(path, private=True) as scratch, open_output(scratch) as file:
        file.writelines(line + "\n" for line in cases.lines())
