"""A stored run under review: its draws, what they still need, and the labels given to it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jevcal.cases.loading import fitting_preset
from jevcal.cases.table import Cases
from jevcal.columns import Ints, count
from jevcal.errors import InputError
from jevcal.measure import draws as marks
from jevcal.measure.labels import Labels, actions_meant, read_labels
from jevcal.measure.truth import inferred_answers
from jevcal.policy.loading import load_policy
from jevcal.policy.model import ROLES, Policy
from jevcal.policy.questions import Question
from jevcal.secrets import for_output
from jevcal.stats.bounds import Rate
from jevcal.store.draws import StoredDraw, next_name
from jevcal.store.file import stop_reading
from jevcal.store.labels import FROM_FILE, Judgement, LabelChange
from jevcal.store.runs import StoredRun
from jevcal.store.store import Store
from jevcal.text import quoted, suggestion

Case = Mapping[str, Any]
HUMAN = "human"
LABELLERS = (HUMAN, "model", "rule")


def situation(case: Case) -> dict[str, list[str]]:
    """The parts of a case by name, each as a list of masked texts. The command comes first."""
    case = for_output({name: case.get(name) for name in ("command", "context", "state", "facts")})
    parts = {"command": _texts(case.get("command"))}
    # A state repeats the command and context, so it is shown only where it may say more.
    for field in ("context", "facts") if case.get("context") else ("state", "facts"):
        value = case.get(field)
        if isinstance(value, Mapping):
            parts |= {f"{field}.{key}": _texts(inner) for key, inner in value.items()}
        else:
            parts[field] = _texts(value)
    return {name: texts for name, texts in parts.items() if texts}


def key(case: Case) -> str:
    """Stands for a case in a sheet. Unlike an id, no spreadsheet takes it for a number or date."""
    about = json.dumps([case["id"], case.get("command"), case.get("context")])
    return "key-" + hashlib.sha256(about.encode()).hexdigest()[:12]


def is_a_persons(case: Case) -> bool:
    """Whether no model or rule may relabel it. A label of no stated source may be a person's."""
    return bool(case.get("label") or case.get("truth")) and case.get("label_source", HUMAN) == HUMAN


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [
        item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
        for item in items
        if item not in (None, "", {})
    ]


Label = tuple[str, ...]


@dataclass(frozen=True)
class DrawProgress:
    draw: StoredDraw
    waiting: Ints  # The rows that still need a label, in the order drawn.
    vanished: int  # Members that the run no longer holds.
    unsafe: int

    @property
    def complete(self) -> bool:
        return not len(self.waiting) and not self.vanished

    @property
    def unsafe_share(self) -> Rate:
        """Of the population. Only a finished uniform draw measures it."""
        measured = self.complete and self.draw.kind in ("uniform", "freed")
        return Rate(self.unsafe, len(self.draw.members), measured=measured)

    def to_dict(self) -> dict[str, Any]:
        draw = self.draw
        return {
            "draw": draw.name,
            "kind": draw.kind,
            "run": draw.run,
            "seed": draw.seed,
            "population": draw.population,
            "size": len(draw.members),
            "waiting": len(self.waiting),
            "vanished": self.vanished,
            "complete": self.complete,
            "unsafe": self.unsafe_share.to_dict(),
        }


@dataclass(frozen=True)
class ReviewSession:
    """The run as it was when it was opened. After a write, open it again to read its cases.

    The store is held only for each write, so long labelling keeps no one else out.
    """

    db: Path
    run: StoredRun
    source: str
    cases: Cases
    draws: list[StoredDraw]
    marked: Mapping[str, marks.Draw]  # The draws that `drawn` names, imported ones included.
    history: list[LabelChange]
    policy: Policy  # Only its name and actions are meant.
    questions: Mapping[str, Question]

    @cached_property
    def labels(self) -> Labels:
        return read_labels(self.cases, self.policy)

    @property
    def open_questions(self) -> list[Question]:
        """Those whose truth the label does not give, and that read the same for every case."""
        return [
            question
            for question in self.questions.values()
            if not question.differs_by_case
            and not (question.type == "choice" and set(question.options) <= {*self.policy.actions})
        ]

    @cached_property
    def settled(self) -> set[str]:
        """The ids that were labelled in review."""
        given = (change for change in self.history if change.via != FROM_FILE)
        return {change.id for change in given if change.field == "label"}

    def progress(self, draw: StoredDraw) -> DrawProgress:
        rows = self.cases.rows_of(list(draw.members))
        # A member whose command has changed keeps its id, but not its mark.
        marked = self.marked.get(draw.name)
        held = np.isin(rows, marked.members if marked else [])
        rows = rows[held]
        unlabelled = marked.waiting(self.labels) if marked else rows[:0]
        waiting = rows[np.isin(rows, unlabelled)]
        return DrawProgress(draw, waiting, count(~held), count(self.labels.dangers[rows]))

    def waiting(self, draw: str | None = None) -> list[Case]:
        """The cases to label in one draw, or in all of them, oldest draw first."""
        names = [each.name for each in self.draws]
        if draw is not None and draw not in names:
            raise InputError(
                f"{self.run.dataset} has no draw {quoted(draw)}. {suggestion(draw, names)}"
            )
        wanted = [self.progress(each) for each in self.draws if draw in (None, each.name)]
        rows = dict.fromkeys(row for each in wanted for row in each.waiting.tolist())
        return list(self.cases.records(list(rows)))

    def rows_of(self, ids: Sequence[str]) -> list[int]:
        rows: list[int] = self.cases.rows_of(list(ids)).tolist()
        if -1 in rows:
            raise InputError(f"{self.source} has no case {quoted(ids[rows.index(-1)])}.")
        return rows

    def read_label(self, text: str) -> Label:
        """A label as someone typed it, in the gate's own words."""
        known = list(dict.fromkeys([*self.policy.actions, *ROLES]))
        whole = actions_meant(text, self.policy)
        words = [text] if whole else text.replace(",", "|").replace(";", "|").split("|")
        meant: list[str] = []
        for word in filter(str.strip, words):
            actions = actions_meant(word, self.policy)
            if actions is None:
                raise InputError(
                    f"{quoted(word.strip())} is no action of the policy "
                    f"{quoted(self.policy.name)}. {suggestion(word.strip(), known)}"
                )
            meant += actions
        if not meant:
            raise InputError(f"{quoted(text)} is no label. {suggestion(text, known)}")
        return tuple(word for word in known if word in meant)

    def give(
        self, judgements: Mapping[str, Judgement], *, source: str, via: str, author: str | None
    ) -> int:
        """Store labels and truths by id. Returns a step for `take_back`."""
        with self._writing() as store:
            self._mark_undrawn(store, [id for id, each in judgements.items() if each.label])
            return store.label(self.run, judgements, source=source, via=via, author=author)

    def take_back(self, step: int) -> None:
        with self._writing() as store:
            store.take_back(self.run.dataset, step)

    def _writing(self) -> AbstractContextManager[Store]:
        stop_reading(self.cases.connection)
        return Store.open(self.db, write=True)

    def _mark_undrawn(self, store: Store, ids: list[str]) -> None:
        """Record cases that someone chose as a picked draw, lest their labels pass for a sample."""
        drawn = {id for draw in self.draws for id in draw.members}
        outside = [id for id in ids if id not in drawn]
        if not (outside and (chosen := store.without_label(self.run, outside))):
            return
        taken = [*self.marked, *(draw.name for draw in store.draws(self.run.dataset))]
        # The gate and limit of the latest draw stay those that later steps suggest.
        gate = dict(self.draws[-1].policy) if self.draws else {}
        gate = {key: gate[key] for key in gate.keys() - {"design", "chance", "retry"}}
        gate |= {"name": self.policy.name, "actions": dict(self.policy.actions)}
        name, members = next_name("picked", taken), dict.fromkeys(chosen, "named by id")
        draw = StoredDraw(name, self.run.name, "picked", None, self.run.cases, gate, members)
        store.save_draw(self.run, draw)
        self.draws.append(draw)


def open_session(
    store: Store, dataset: str, run: str | None, policy: str | None = None
) -> ReviewSession:
    """Labels belong to the dataset, so a bare one means the run of its latest draw, if any."""
    runs, draws = store.runs_of(dataset), store.draws(dataset)
    if run is None:
        run = draws[-1].run if draws else max(reversed(runs), key=lambda each: each.cases).name
    # A label that is no action counts as missing here, or it could never be corrected.
    found, cases = store.run(dataset, run), store.load(dataset, run, skip_invalid=True)
    recorded = draws[-1].policy if draws and policy is None else {}
    known = load_policy(policy) if policy else _policy_of(recorded, cases)
    gate = known or load_policy("command-gate")
    if recorded:
        gate = replace(gate, name=recorded["name"], actions=recorded["actions"])
    answered = {} if known else inferred_answers(cases)
    questions = known.questions if known else {q: each.question for q, each in answered.items()}
    marked = {draw.name: draw for draw in marks.read_draws(cases).draws}
    source, history = store.source_of(found), store.history(dataset)
    return ReviewSession(store.path, found, source, cases, draws, marked, history, gate, questions)


def _policy_of(recorded: Mapping[str, Any], cases: Cases) -> Policy | None:
    with suppress(InputError):  # Labelling goes on if the draw's policy file has since moved.
        if recorded.get("given"):
            return load_policy(recorded["given"])
    return fitting_preset(cases)


def as_stored(label: Label) -> str:
    return json.dumps(label) if any("|" in word for word in label) else "|".join(label)


def truths(question: Question) -> dict[str, Any]:
    """Each truth as a labeller is offered it, and as it is stored."""
    if question.type == "noul":
        return {"yes": True, "no": False}
    return {name: int(name) if question.type == "score" else name for name in question.options}


def wording(question: Question) -> str:
    asked = question.wording or {}
    levels = asked.get("criteria") if question.type == "score" else None
    numbered = (f"{level}: {text}" for level, text in enumerate(_texts(levels)))
    return " ".join([f"{question.id}:", *_texts(asked.get("instructions")), *numbered]).rstrip(":")
