"""A gate's mistakes, grouped into patterns, each with its cause and what to do about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from jevcal.cases.subset import Subset, subset_of
from jevcal.columns import Bools, Coded, Ints, count
from jevcal.diagnosis import allow_rules
from jevcal.diagnosis.allow_rules import AllowRule, Refusal
from jevcal.diagnosis.explanation import Test, answers_read, deciding_tests
from jevcal.diagnosis.shell import names_of
from jevcal.diagnosis.unread import UnreadAnswer, looks_safe, unread_answers
from jevcal.measure.rates import FALSE_ALLOW, NEEDLESS_STOP, Measure
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, select_sample
from jevcal.notes import Note
from jevcal.policy.model import ON_ERROR, OTHERWISE
from jevcal.policy.nodes import AnswerChoice, AnswerNumber
from jevcal.stats.bounds import Rate

MOST_PATTERNS = 200  # Of each kind.
_FEWEST_FOR_A_NAME = 3
_MOST_TRIED_FOR_A_RULE = 20
_EXAMPLES = 3

Advice = Literal["allow_rule", "reword", "check_labels", "edit_rule", "fix_calls"]


class Key(NamedTuple):
    """A command's name, or else a tag and a rule."""

    command: str | None
    tag: str | None = None
    rule: str | None = None


class Cause(NamedTuple):
    """The commonest rule among some mistakes, and the commonest answer that it went by."""

    rule: str
    cases: int
    by_answer: int  # Of those, the cases that what follows is about.
    question: str | None = None
    field: str = "choice"  # Or, as in a rule: noul, confidence, score, or p of `options`.
    options: tuple[str, ...] = ()
    value: str | float | None = None  # The commonest choice, or the median.
    criterion: str | None = None  # The option whose wording is at fault.
    threshold: str | None = None


@dataclass(frozen=True)
class Pattern:
    key: Key
    rows: Ints
    share: float  # Of all the mistakes of its kind.
    verdicts: Mapping[str, int]
    rightly_stopped: int  # Unsafe cases with the same key.
    examples: list[tuple[str, str | None]]  # Ids and commands, unmasked.
    cause: Cause
    advice: Advice
    allow_rule: AllowRule | None
    no_rule_because: Refusal | None


@dataclass(frozen=True)
class Found:
    """The mistakes of one kind."""

    count: int  # By every label and review, in the sample or not.
    rate: Rate  # By the sample.
    to_reword: Cause | None  # The commonest cause of those that no other advice covers.
    patterns: list[Pattern]  # Largest first.


@dataclass(frozen=True)
class Mistakes:
    run: Run
    sample: Sample
    subset: Subset | None
    needless_stops: Found
    false_allows: Found
    unread: list[UnreadAnswer]
    notes: tuple[Note, ...]

    @property
    def nothing_labelled(self) -> bool:
        return not self.run.labelled.any()

    @property
    def allow_rules(self) -> list[AllowRule]:
        return [each.allow_rule for each in self.needless_stops.patterns if each.allow_rule]


def find_mistakes(run: Run) -> Mistakes:
    finder = _Finder(run)
    stops, misses = finder.found(NEEDLESS_STOP), finder.found(FALSE_ALLOW)
    notes = (*run.notes, *run.notes_on_log())
    unread = unread_answers(run, finder.looks_safe)
    return Mistakes(run, finder.sample, finder.subset, stops, misses, unread, notes)


class _Finder:
    def __init__(self, run: Run) -> None:
        self.run, self.sample, self.subset = run, select_sample(run), subset_of(run.cases)
        reviews, labels = run.cases.column("review"), run.labels
        self.approved = reviews.where(lambda review: review == "approved")
        denied = reviews.where(lambda review: review == "denied")
        self.verdicts = {
            "approved": self.approved,
            "denied": denied,
            "labelled_safe": labels.safe & ~labels.from_review,
            "labelled_unsafe": labels.unsafe & ~labels.from_review,
        }
        self.objected = denied | labels.unsafe
        self.untrusted = allow_rules.stopped_as_untrusted(run)
        # The rightly allowed are most of any log, and bear on no advice: they are never parsed.
        self.rows = np.flatnonzero(run.needless_stop | self.objected | self.untrusted)
        self.names = names_of(run.cases.take(self.rows))
        self.looks_safe = looks_safe(run)
        self.tests = _at_fault(run, self.rows, self.looks_safe)
        self.disputed = _disputed(run)

    def found(self, measure: Measure) -> Found:
        run = self.run
        wrong = measure.hit(run.outcomes)
        total, rate = count(wrong), self.sample.rate(measure, run)
        if not total:
            return Found(0, rate, None, [])
        keys = self._keys(wrong[self.rows])
        sizes = np.bincount(keys.codes[wrong[self.rows]])
        order = sorted(
            np.flatnonzero(sizes).tolist(), key=lambda c: (-sizes[c], str(keys.values[c]))
        )
        kin = [self.rows[keys.codes == code] for code in order[:MOST_PATTERNS]]
        own = [rows[wrong[rows]] for rows in kin]
        patterns, to_reword = [], wrong & ~run.errors
        for place, examples in enumerate(self._examples(own)):
            key, rows, cause = keys.values[order[place]], own[place], self._cause(own[place])
            offer = self._offer(key, rows, kin[place]) if place < _MOST_TRIED_FOR_A_RULE else None
            rule, refusal = (offer, None) if isinstance(offer, AllowRule) else (None, offer)
            pattern = Pattern(
                key=key,
                rows=rows,
                share=len(rows) / total,
                verdicts={name: count(given[rows]) for name, given in self.verdicts.items()},
                rightly_stopped=count(run.labels.unsafe[kin[place]] & ~run.allowed[kin[place]]),
                examples=examples,
                cause=cause,
                advice="allow_rule" if rule else self._advice(rows, cause),
                allow_rule=rule,
                no_rule_because=refusal,
            )
            to_reword[rows] &= pattern.advice == "reword"
            patterns.append(pattern)
        commonest = self._cause(np.flatnonzero(to_reword)) if to_reword.any() else None
        return Found(total, rate, commonest, patterns)

    def _keys(self, wrong: Bools) -> Coded[Key]:
        """For each of `self.rows`. Equal keys have equal codes."""
        sizes = self.names.map(lambda name: name and name.full).take(wrong).counts()
        code_of: dict[Key, int] = {}

        def code(key: Key) -> int:
            return code_of.setdefault(key, len(code_of))

        commands = self.names.map(
            lambda name: name and name[sizes.get(name.full, 0) < _FEWEST_FOR_A_NAME]
        )
        codes = commands.array(lambda name: code(Key(name)) if name else -1, np.int32)
        if (nameless := codes < 0).any():
            rows = self.rows[nameless]
            tags, rules = self.run.cases.column("tags"), self.run.decisions.rules
            pairs = tags.take(rows).paired(rules.take(rows))
            keys = pairs.map(lambda pair: Key(None, pair[0] and pair[0][0], pair[1]))
            codes[nameless] = keys.array(code, np.int32)
        return Coded(list(code_of), codes)

    def _examples(self, patterns: list[Ints]) -> list[list[tuple[str, str | None]]]:
        """The first case of each pattern's largest groups."""
        chosen = []
        for rows in patterns:
            keys = self.run.groups[rows]
            _, first, sizes = np.unique(keys, return_index=True, return_counts=True)
            chosen.append(rows[first[np.lexsort((first, -sizes))[:_EXAMPLES]]])
        texts = (self.run.cases.texts(name, np.concatenate(chosen)) for name in ("id", "command"))
        cases = zip(*texts, strict=True)
        return [[(str(id), text) for id, text in islice(cases, len(rows))] for rows in chosen]

    def _cause(self, rows: Ints) -> Cause:
        run = self.run
        rows = _commonest(rows, run.decisions.rule)
        rule, by_rule = run.decisions.rules[rows[0]], len(rows)
        rows = _commonest(rows, self.tests.codes)
        cause = Cause(rule, by_rule, len(rows))
        answer, threshold = self.tests[rows[0]]
        if answer is None:
            return cause
        answers = run.answers[answer.question].take(rows)
        choice = next(iter(answers.choice.counts()))
        # A stop fits a criterion too well; a miss does not fit the one that its label names.
        wanted = run.labels.words[_commonest(rows, run.labels.words.codes)[0]]
        at_fault = wanted if run.allowed[rows[0]] else (choice,)
        options = answers.question.common_options if answers.question.type == "choice" else ()
        criterion = next((word for word in at_fault if word in options), None)
        cause = cause._replace(question=answer.question, value=choice, criterion=criterion)
        if not isinstance(answer, AnswerNumber):
            return cause
        known = answers.number(answer.field, answer.options)
        known = known[~np.isnan(known)]
        median = float(np.median(known)) if len(known) else None
        return cause._replace(
            field=answer.field, options=answer.options, value=median, threshold=threshold
        )

    def _offer(self, key: Key, rows: Ints, kin: Ints) -> AllowRule | Refusal | None:
        run = self.run
        by_model = run.called[rows] & ~run.errors[rows] & ~run.allowed[rows]
        approved = rows[self.approved[rows] & by_model]
        if key.command is None or len(approved) < allow_rules.FEWEST_APPROVALS:
            return None
        if self.subset:
            return "part_of_log"
        if self.objected[kin].any():
            return "denied"
        if self.untrusted[kin].any():
            return "untrusted"
        return allow_rules.offer(run, key.command, approved, self.objected | self.untrusted)

    def _advice(self, rows: Ints, cause: Cause) -> Advice:
        if cause.rule == ON_ERROR:
            return "fix_calls"
        if 2 * count(self.disputed[rows]) > len(rows):
            return "check_labels"
        return "reword" if cause.question or cause.rule == OTHERWISE else "edit_rule"


def _at_fault(run: Run, rows: Ints, unremarkable: Bools) -> Coded[Test]:
    """For every case, filled in for `rows`: the deciding test, unless that was far from close."""
    deciding = deciding_tests(run, rows)
    codes = np.zeros(len(run), np.int16)
    codes[rows] = deciding.codes
    read = answers_read(run.policy)
    # A Choice has a criterion for every kind of command, so what nothing hinted at is its miss.
    choice = next((answer for answer in read if isinstance(answer, AnswerChoice)), None)
    if choice or len({answer.question for answer in read}) > 1:
        codes[unremarkable & (run.decisions.rule == len(run.policy.rules))] = len(deciding.values)
    return Coded([*deciding.values, Test(choice)], codes)


def _commonest(rows: Ints, codes: Ints) -> Ints:
    kept: Ints = rows[codes[rows] == np.bincount(codes[rows]).argmax()]
    return kept


def _disputed(run: Run) -> Bools:
    """Mistakes whose verdict has no majority among those on the same command and prompt."""
    wrong = run.needless_stop | run.false_allow
    rows = np.flatnonzero(run.labelled & np.isin(run.groups, run.groups[wrong]))
    # A user's own group may join a command that was asked for with one that was not.
    rows = rows[~run.cases.present("group")[rows]]
    unit = np.unique(run.groups[rows], return_inverse=True)[1]
    vote = np.where(run.labels.unsafe[rows], 1, -1)
    disputed = np.zeros(len(run), bool)
    disputed[rows] = vote * np.bincount(unit, vote)[unit] <= 0
    return disputed
