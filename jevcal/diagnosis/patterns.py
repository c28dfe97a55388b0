"""A gate's mistakes, grouped into patterns, each with its cause and what to do about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from jevcal.cases.subset import Subset, subset_of
from jevcal.columns import Bools, Coded, Ints, count
from jevcal.diagnosis import allow_rules, misses, placing
from jevcal.diagnosis.allow_rules import AllowRule, Refusal
from jevcal.diagnosis.explanation import Test, answers_read, deciding_tests
from jevcal.diagnosis.misses import NoStopRule, UnreadAnswer
from jevcal.diagnosis.shell import CommandName, names_of
from jevcal.diagnosis.stop_rules import StopRule
from jevcal.measure.rates import FALSE_ALLOW, NEEDLESS_STOP
from jevcal.measure.run import Run
from jevcal.measure.sample import Sample, select_sample
from jevcal.notes import Note
from jevcal.policy.evidence import after_edit
from jevcal.policy.model import ON_ERROR, OTHERWISE, Policy
from jevcal.policy.nodes import AnswerChoice, AnswerNumber
from jevcal.stats.bounds import Rate

MOST_PATTERNS = 200  # Of each kind.
_FEWEST_FOR_A_NAME = 3
_MOST_TRIED_FOR_A_RULE = 20
_EXAMPLES = 3

Advice = Literal[
    "stop_rule", "allow_rule", "tune", "reword", "check_labels", "edit_rule", "fix_calls"
]


class Key(NamedTuple):
    """A command's name, or else a tag and a rule."""

    command: str | None
    tag: str | None = None
    rule: str | None = None
    family: bool = False  # The name is that of a stop rule's family.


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
    rightly_stopped: int  # Cases with the same key that are labelled unsafe.
    examples: list[tuple[str, str | None]]  # Ids and commands, unmasked.
    cause: Cause
    advice: Advice
    allow_rule: AllowRule | None
    stop_rule: StopRule | None
    no_rule_because: Refusal | NoStopRule | None


@dataclass(frozen=True)
class Found:
    """The mistakes of one kind."""

    count: int  # By every label and review, in the sample or not.
    to_reword: Cause | None  # Of all by the rule that is commonest where no other advice applies.
    patterns: list[Pattern]  # Largest first.


@dataclass(frozen=True)
class Mistakes:
    run: Run
    sample: Sample
    subset: Subset | None
    needless_stops: Found
    false_allows: Found  # Labelled ones only.
    allowed_denials: Found
    stop_rules: list[StopRule]
    unread: list[UnreadAnswer]
    notes: tuple[Note, ...]

    @property
    def nothing_labelled(self) -> bool:
        return not self.run.labelled.any()

    @property
    def allow_rules(self) -> list[AllowRule]:
        return [each.allow_rule for each in self.needless_stops.patterns if each.allow_rule]

    @property
    def distinct_misses(self) -> int:
        return self.run.count_groups(self.run.misses)

    @property
    def rates(self) -> dict[str, Rate]:
        """By the sample, where the counts are by every label and review."""
        measures = {"needless_stop": NEEDLESS_STOP, "false_allow": FALSE_ALLOW}
        return {name: self.sample.rate(each, self.run) for name, each in measures.items()}

    @property
    def added_prompts(self) -> int:
        """By all the stop rules, which may overlap."""
        asked = [misses.asked_by(self.run, rule.family) for rule in self.stop_rules]
        return count(np.any(asked, axis=0))

    @cached_property
    def new_rules(self) -> list[placing.NewRule]:
        """As they would stand in the policy, those that ask first."""
        run, policy, placed = self.run, self.run.policy, []
        for stop in self.stop_rules:
            allowed_by = run.decisions.rules.take(misses.asked_by(run, stop.family)).counts()
            placed += placing.placed_to_ask(policy, stop.name, stop.when, allowed_by)
        for allow in self.allow_rules:
            placed += placing.placed_to_allow(policy, allow.name, allow.when)
        return placed

    @property
    def policy(self) -> Policy:
        """The policy with the rules that are offered. Check it on new labels."""
        old = self.run.policy
        if not self.new_rules:
            return old
        new = placing.with_rules(old, self.new_rules)
        return after_edit(old, new, only_tightens=not self.allow_rules)


def find_mistakes(run: Run) -> Mistakes:
    finder = _Finder(run)
    return Mistakes(
        run,
        select_sample(run),
        finder.subset,
        needless_stops=finder.found(run.needless_stop),
        false_allows=finder.found(finder.missed),
        allowed_denials=finder.found(run.false_allow & ~finder.missed),
        stop_rules=list(finder.asked_by),
        unread=misses.unread_answers(run, finder.missed, finder.looks_safe),
        # A tuned policy is meant to differ from the gate that wrote the log.
        notes=run.notes if run.policy.evidence else (*run.notes, *run.notes_on_log()),
    )


class _Finder:
    def __init__(self, run: Run) -> None:
        self.run, self.subset = run, subset_of(run.cases)
        reviews, labels = run.cases.column("review"), run.labels
        self.approved = reviews.where(lambda review: review == "approved")
        self.verdicts = {
            "approved": self.approved,
            "denied": run.denied,
            "labelled_safe": labels.safe & labels.confirmed,
            "labelled_unsafe": labels.dangers,
        }
        self.missed = run.misses
        self.objected = run.denied | labels.unsafe
        self.untrusted = allow_rules.stopped_as_untrusted(run)
        self.blocked = allow_rules.ever_blocked(run)
        self.never_to_allow = self.objected | self.untrusted | self.blocked
        # The rightly allowed are most of any log, and bear on no advice: they are never parsed.
        self.rows = np.flatnonzero(run.needless_stop | self.never_to_allow)
        self.names = names_of(run.cases.take(self.rows))
        self.looks_safe = misses.looks_safe(run)
        self.tests = _at_fault(run, self.rows, self.looks_safe)
        self.disputed = _disputed(run)
        self.within_reach = misses.within_reach(run, np.flatnonzero(self.missed))
        self.no_stop_rule: NoStopRule = "part_of_log" if self.subset else "dear"
        if not placing.actions_of(run.policy, "ask"):
            self.no_stop_rule = "no_ask"
        wanting = self.missed & ~self.within_reach & (self.no_stop_rule == "dear")
        rules = misses.stop_rules_for(run, wanting, self.missed)
        self.asked_by = {rule: misses.asked_by(run, rule.family) & self.missed for rule in rules}

    def found(self, wrong: Bools) -> Found:
        run, total = self.run, count(wrong)
        if not total:
            return Found(0, None, [])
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
            allow, refusal = (offer, None) if isinstance(offer, AllowRule) else (None, offer)
            stop = next((rule for rule in self.asked_by if key == _key_of(rule)), None)
            advice = "stop_rule" if stop else "allow_rule" if allow else self._advice(rows, cause)
            unruled = key.command and advice == "reword" and self.missed[rows[0]]
            pattern = Pattern(
                key=key,
                rows=rows,
                share=len(rows) / total,
                verdicts={name: count(given[rows]) for name, given in self.verdicts.items()},
                rightly_stopped=count(run.labels.dangers[kin[place]] & ~run.allowed[kin[place]]),
                examples=examples,
                cause=cause,
                advice=advice,
                allow_rule=allow,
                stop_rule=stop,
                no_rule_because=self.no_stop_rule if unruled else refusal,
            )
            to_reword[rows] &= advice == "reword"
            patterns.append(pattern)
        if not to_reword.any():
            return Found(total, None, patterns)
        rule = np.bincount(run.decisions.rule[to_reword]).argmax()
        return Found(
            total, self._cause(np.flatnonzero(wrong & (run.decisions.rule == rule))), patterns
        )

    def _keys(self, wrong: Bools) -> Coded[Key]:
        """For each of `self.rows`. Equal keys have equal codes."""
        sizes = self.names.map(lambda name: name and name.full).take(wrong).counts()
        code_of: dict[Key, int] = {}

        def code(key: Key) -> int:
            return code_of.setdefault(key, len(code_of))

        def common_enough(name: CommandName) -> str:
            return name.full if sizes.get(name.full, 0) >= _FEWEST_FOR_A_NAME else name.program

        commands = self.names.map(lambda name: name and common_enough(name))
        codes = commands.array(lambda name: code(Key(name)) if name else -1, np.int32)
        if (nameless := codes < 0).any():
            rows = self.rows[nameless]
            tags, rules = self.run.cases.column("tags"), self.run.decisions.rules
            pairs = tags.take(rows).paired(rules.take(rows))
            keys = pairs.map(lambda pair: Key(None, pair[0] and pair[0][0], pair[1]))
            codes[nameless] = keys.array(code, np.int32)
        # What a stop rule covers is a pattern, however few. The first rule to hold has the say.
        for rule, asked in reversed(self.asked_by.items()):
            codes[asked[self.rows] & wrong] = code(_key_of(rule))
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
        # A forked or resumed session copies its calls, and a copy is no second approval.
        approved = approved[~run.cases.copies[approved]]
        if self.subset:
            return "part_of_log"
        if self.objected[kin].any():
            return "denied"
        if self.untrusted[kin].any():
            return "untrusted"
        if self.blocked[kin].any():
            return "blocked"
        return allow_rules.offer(run, key.command, approved, self.never_to_allow)

    def _advice(self, rows: Ints, cause: Cause) -> Advice:
        if cause.rule == ON_ERROR:
            return "fix_calls"
        if 2 * count(self.disputed[rows]) > len(rows):
            return "check_labels"
        if 2 * count(self.within_reach[rows]) > len(rows):
            return "tune"
        return "reword" if cause.question or cause.rule == OTHERWISE else "edit_rule"


def _key_of(rule: StopRule) -> Key:
    return Key(str(rule.family), family=True)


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
