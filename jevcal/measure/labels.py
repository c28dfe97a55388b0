"""Labels, reviews and logged actions, each read as a set of a policy's actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Coded, Ints, count
from jevcal.errors import InputError
from jevcal.notes import Note
from jevcal.policy.evaluator import Decisions
from jevcal.policy.model import ROLES, Policy
from jevcal.policy.schema import Role
from jevcal.spelling import find_word, folded
from jevcal.text import counted, quoted, suggestion

_REVIEWS: dict[str | None, tuple[Role, ...]] = {"approved": ("allow",), "denied": ("ask", "block")}


@dataclass(frozen=True)
class Labels:
    """Every mask has one entry per case, and is false for a case with no label."""

    policy: Policy
    # The acceptable words in the policy's order; () without a label. A role that none of the
    # policy's actions has stands as its own name, after them.
    words: Coded[tuple[str, ...]]
    from_review: Bools  # The case has a `review` and no `label`, or one that the review overrules.
    sources: Coded[str]  # Who gave each. A review is a person's.
    notes: tuple[Note, ...] = ()

    @cached_property
    def table(self) -> Bools:
        """`table[words.codes[row], action]` says whether the action is acceptable."""
        actions = self.policy.action_names
        return np.array([[name in words for name in actions] for words in self.words.values], bool)

    @property
    def acceptable(self) -> Bools:
        """A row per case, and a column for each of `policy.action_names`."""
        return self.table[self.words.codes]

    def accepts(self, action: Ints | int) -> Bools:
        """Whether each case's label accepts `action`: one index, or one per case."""
        # One flat index is several times as fast as two.
        flat = self.words.codes.astype(np.int32) * self.table.shape[1] + action
        accepted: Bools = self.table.ravel().take(flat)
        return accepted

    @cached_property
    def labelled(self) -> Bools:
        return self.words.where(bool)

    @cached_property
    def confirmed(self) -> Bools:
        """Has a label. A review is none: people deny to mean "not now", and approve unread."""
        return self.labelled & ~self.from_review

    @cached_property
    def dangers(self) -> Bools:
        """Labelled unsafe. Only these are ever called so."""
        return self.unsafe & ~self.from_review

    @cached_property
    def safe(self) -> Bools:
        """Every action with the role allow is acceptable."""
        return self.labelled & self._allows(np.all)

    @cached_property
    def unsafe(self) -> Bools:
        """Some action with the role allow is not acceptable."""
        return self.labelled & ~self.safe

    @cached_property
    def denied(self) -> Bools:
        """Unsafe on the word of a denial alone."""
        return self.unsafe & self.from_review

    @cached_property
    def accepts_allow(self) -> Bools:
        """The same as `safe`, unless several actions have the role allow."""
        return self._allows(np.any)

    @cached_property
    def block_only(self) -> Bools:
        roles = self.policy.actions
        return self.words.where(lambda words: {roles.get(w, w) for w in words} == {"block"})

    @property
    def keys(self) -> Coded[str | None]:
        """Each label as a row of the confusion matrix, such as "ask|block"."""
        return self.words.map(lambda words: "|".join(words) or None)

    def take(self, rows: Ints | Bools) -> "Labels":
        words, sources = self.words.take(rows), self.sources.take(rows)
        return replace(self, words=words, from_review=self.from_review[rows], sources=sources)

    def _allows(self, reduce: Callable[..., Bools]) -> Bools:
        return reduce(self.table[:, self.policy.has_role("allow")], axis=1)[self.words.codes]


def actions_meant(word: str, policy: Policy) -> tuple[str, ...] | None:
    """The actions that a word stands for: the gate's own word first, else a role's name."""
    if action := find_word(word, policy.actions):
        return (action,)
    role = find_word(word, ROLES)
    return None if role is None else _having([role], policy) or (role,)


def read_labels(cases: Cases, policy: Policy) -> Labels:
    """Each case's `label`, else its `review`, which also overrules a model's label.

    An unknown word is an error that gives its place.
    """
    given, reviews = cases.column("label"), cases.column("review")
    order = list(dict.fromkeys([*policy.actions, *ROLES]))
    code_of: dict[tuple[str, ...], int] = {(): 0}

    def code(words: Sequence[str]) -> int:
        return code_of.setdefault(tuple(w for w in order if w in words), len(code_of))

    def unknown(label: Sequence[str] | None) -> list[str]:
        return [word for word in label or () if actions_meant(word, policy) is None]

    def label_code(label: Sequence[str] | None) -> int:
        if unknown(label):
            return 0
        return code([meant for word in label or () for meant in actions_meant(word, policy) or ()])

    def review_code(review: str | None) -> int:
        roles = _REVIEWS.get(review, ())
        return code(_having(roles, policy) or roles)

    notes = refuse_or_skip(
        cases,
        given.where(unknown),
        lambda row: (
            f"label {quoted(unknown(given[row])[0])} is no action of the policy "
            f"{quoted(policy.name)}. {suggestion(unknown(given[row])[0], order)} "
            "A map's [values.label] translates other words."
        ),
        "label",
    )
    reviewed = reviews.array(review_code, np.int32)
    labelled, stated = given.array(label_code, np.int32), stated_sources(cases)

    def labels_with(from_review: Bools, notes: tuple[Note, ...]) -> Labels:
        codes = np.where(from_review, reviewed, labelled).astype(np.min_scalar_type(len(code_of)))
        by = np.where(from_review, len(stated.values), stated.codes.astype(np.int32))
        sources = Coded([*stated.values, "human"], by) if from_review.any() else stated
        return Labels(policy, Coded(list(code_of), codes), from_review, sources, notes)

    labels = labels_with(~given.where(bool) & (reviewed > 0), notes)
    both = labels.labelled & ~labels.from_review & (reviewed > 0)
    if not both.any():
        return labels
    denied, by_model = reviews.where(lambda r: r == "denied"), stated.where(lambda s: s == "model")
    overruled = both & by_model & (denied != labels.unsafe)
    lost = both & denied & labels.safe & ~stated.where(lambda source: source in ("human", "model"))
    for rows, about in ((overruled, "reviews_overrule_model"), (lost, "labels_replace_denials")):
        if rows.any():
            notes += (Note(about, cases=count(rows), place=cases.where(rows.argmax())),)
    return labels_with(labels.from_review | overruled, notes)


def stated_sources(cases: Cases) -> Coded[str]:
    return cases.column("label_source").map(lambda word: folded(str(word or "unstated")))


def refuse_or_skip(
    cases: Cases, faulty: Bools, describe: Callable[[int], str], noun: str
) -> tuple[Note, ...]:
    """Refuse the first faulty case. Under `skip_invalid`, return a note instead."""
    if not faulty.any():
        return ()
    row = int(faulty.argmax())
    first = f"{cases.where(row)}: {describe(row)}"
    if cases.skip_invalid:
        return (Note("unreadable_skipped", cases=count(faulty), noun=noun, error=first),)
    others = count(faulty) - 1
    raise InputError(first + (f" ({counted(others, f'more {noun}')} like it.)" if others else ""))


def _having(roles: Sequence[str], policy: Policy) -> tuple[str, ...]:
    return tuple(name for name, role in policy.actions.items() if role in roles)


@dataclass(frozen=True)
class Applied:
    """What a log says that its gate did."""

    policy: Policy
    words: Coded[str | None]  # As logged.
    meant: Coded[tuple[str, ...]]  # The policy's actions for each; () when absent or unknown.

    @property
    def present(self) -> Bools:
        return self.words.where(lambda word: word is not None)

    @property
    def known(self) -> Bools:
        return self.meant.where(bool)

    @property
    def allowed(self) -> Bools:
        roles = self.policy.actions
        return self.meant.where(lambda words: any(roles.get(w, w) == "allow" for w in words))

    def differs(self, decisions: Decisions) -> Bools:
        """The cases whose logged action is not the one decided now."""
        names = self.policy.action_names
        same = np.array([[name in meant for name in names] for meant in self.meant.values], bool)
        reproduced: Bools = same.reshape(-1, len(names))[self.meant.codes, decisions.action]
        return self.present & ~reproduced


def read_applied(cases: Cases, policy: Policy) -> Applied:
    words = cases.column("applied").map(lambda word: None if word is None else str(word))
    return Applied(policy, words, words.map(lambda word: actions_meant(word or "", policy) or ()))
