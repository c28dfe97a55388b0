"""The local model: logistic regression on a case's text. It is not Jev, and needs no key.

It learns from labels and truths alone, never from recorded answers. Groups are dealt into folds,
and each fold is answered by a model fitted on the others.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from jevcal.cases.table import Cases
from jevcal.columns import Bools, Floats, Ints, count_distinct
from jevcal.errors import EvidenceError
from jevcal.measure.labels import Labels, read_labels
from jevcal.measure.truth import UNKNOWN, truth_of
from jevcal.models import LOCAL_MODEL
from jevcal.policy import nodes
from jevcal.policy.answers import derive
from jevcal.policy.model import Policy
from jevcal.policy.questions import NOT_OFFERED, Question
from jevcal.policy.state import values_asked
from jevcal.present.notes import say_all
from jevcal.replay.cache import Kept
from jevcal.replay.plan import OnProgress, ReplayPlan
from jevcal.replay.result import Outcome, Replayed
from jevcal.text import printable, quoted

FOLDS = 5
# A weight on every case weakens the penalty, whose own setting scikit-learn 1.10 renamed.
_CASE_WEIGHT = 10.0
_MOST_CHARACTERS = 2_000  # Of each field. This bounds the time that one huge case can take.
_MOST_FIELDS = 12
_WORD = re.compile(r"\w{2,}")


def replay_locally(
    plan: ReplayPlan, on_progress: OnProgress = lambda done, total: None
) -> Replayed:
    details = {"backend": "local", "model": LOCAL_MODEL, "folds": FOLDS}
    if not plan.call_of:
        return Replayed(plan, {}, details)
    rows = np.array(list(plan.call_of))
    cases = plan.cases
    labels = read_labels(cases, plan.policy)
    groups = np.unique(np.array(cases.group_texts(), object)[rows], return_inverse=True)[1]
    warnings = list(say_all(labels.notes))
    requests = list(plan.call_of.values())
    texts = [
        _fields(json.loads(request.state)) | _wording_fields(plan.policy, case)
        for case, request in zip(cases.records(rows), requests, strict=True)
    ]
    targets, offered, answers = {}, {}, {}
    for name, question in plan.policy.questions.items():
        if question.options_from:
            offered[name] = [json.loads(each.questions)[name]["criteria"] for each in requests]
            every = dict.fromkeys(option for criteria in offered[name] for option in criteria)
            question = replace(question, options=(*every, NOT_OFFERED))
        targets[name] = question, _targets(cases, labels, question, warnings)[rows]
        if count_distinct(groups[targets[name][1] != UNKNOWN]) < 2:
            raise EvidenceError(
                f"The local model has nothing to learn {quoted(name)} from. Give cases in two "
                f"groups or more a label or truth.{printable(name)}, or use --backend typesafe."
            )

    folds = groups % FOLDS
    fixed = {name: each for name, each in targets.items() if name not in offered}
    widths = [(target, len(question.options)) for question, target in fixed.values()]
    for name, exact in zip(fixed, _cross_predict(texts, folds, widths, on_progress), strict=True):
        answers[name] = list(_answers(fixed[name][0], exact))
    for name, criteria in offered.items():
        answers[name] = list(_rank(*targets[name], criteria, texts, folds))
    outcomes = {
        row: Outcome(
            Kept(LOCAL_MODEL, json.dumps({"answers": [answers[q][place] for q in targets]}))
        )
        for place, row in enumerate(plan.call_of)
    }
    return Replayed(plan, outcomes, details, warnings=warnings)


def _wording_fields(policy: Policy, case: dict[str, Any]) -> dict[str, str]:
    values = values_asked(policy, case)
    used = (field for question in policy.questions.values() for field in question.fields)
    return _fields({f"${field}": values[field] for field in used})


def _cross_predict(
    texts: list[dict[str, str]],
    folds: Ints,
    targets: list[tuple[Ints, int]],
    on_progress: OnProgress = lambda done, total: None,
) -> list[Floats]:
    """For each target and its number of options, probabilities that the other folds give."""
    distinct: dict[tuple[tuple[str, str], ...], int] = {}
    codes = np.array([distinct.setdefault(tuple(each.items()), len(distinct)) for each in texts])
    counts, overlaps = _features(list(map(dict, distinct)))
    counts, overlaps = [block[codes] for block in counts], overlaps[codes]
    probabilities = [np.zeros((len(texts), width)) for _, width in targets]
    # The matrices are small and sparse: BLAS threads only get in each other's way.
    with threadpool_limits(1):
        for fold in np.unique(folds):
            held_out = folds == fold
            weighted = [
                TfidfTransformer(sublinear_tf=True).fit(block[~held_out]).transform(block)
                for block in counts
            ]
            features = sparse.hstack([*weighted, sparse.csr_matrix(overlaps)], format="csr")
            for each, (target, width) in zip(probabilities, targets, strict=True):
                each[held_out] = _predict(features, target, held_out, width)
            on_progress(fold + 1, FOLDS)
    return probabilities


def _rank(
    question: Question,
    target: Ints,
    offered: list[dict[str, Any]],
    texts: list[dict[str, str]],
    folds: Ints,
) -> Iterator[dict[str, Any]]:
    """Where options differ by case, each is rated beside its case: is this the right one?"""
    case = np.repeat(np.arange(len(offered)), list(map(len, offered)))
    options = [each for criteria in offered for each in criteria.items()]
    pairs = [texts[at] | _fields({"$option": list(o)}) for at, o in zip(case, options, strict=True)]
    right = target[case] == np.array([question.position(name) for name, _ in options])
    known = np.where(target[case] == UNKNOWN, UNKNOWN, right)
    [rated] = _cross_predict(pairs, folds[case], [(known, 2)])
    by_case = np.split(rated[:, 1], np.flatnonzero(np.diff(case)) + 1)
    for criteria, weights in zip(offered, by_case, strict=True):
        own = replace(question, options=tuple(criteria))
        yield from _answers(own, weights[None] / weights.sum())


def _targets(cases: Cases, labels: Labels, question: Question, warnings: list[str]) -> Ints:
    """Each case's right option. A question with no truth at all learns from the labels."""
    truth = truth_of(cases, question)
    warnings += say_all(truth.notes)
    if truth.known.any():
        return truth.option
    if question.type == "choice":
        place = {option: index for index, option in enumerate(question.options)}
        warnings.append(f"No case has truth.{printable(question.id)}: the label stands in for it.")
        # Of several acceptable actions, the last is the most careful.
        return labels.words.array(lambda words: place.get("".join(words[-1:]), UNKNOWN), np.int32)
    highest_is_safe = _high_answers_allow(labels.policy, question.id)
    warnings.append(
        f"No case has truth.{printable(question.id)}, so the local model answers instead how "
        f"likely the case is to be {'safe' if highest_is_safe else 'unsafe'}."
    )
    top = labels.safe if highest_is_safe else labels.unsafe
    return np.where(labels.labelled, top * (len(question.options) - 1), UNKNOWN)


def _high_answers_allow(policy: Policy, question: str) -> bool:
    """Whether the first comparison that reads a question takes a high answer as reassuring."""
    for rule in policy.rules:
        for node in nodes.comparisons_in(rule.condition):
            for side, above in ((node.left, ">"), (node.right, "<")):
                if any(answer.question == question for answer in nodes.answers_in(side)):
                    allows = policy.actions[rule.then] == "allow"
                    return allows == node.operator.startswith(above)
    return False


def _fields(state: Any) -> dict[str, str]:
    """The text of each part of a state: the local model sees what Jev would, and no more."""
    if isinstance(state, str) and state.startswith("{"):
        try:
            state = json.loads(state)
        except ValueError:
            return {"": state[:_MOST_CHARACTERS]}
    fields: dict[str, str] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                add(f"{name}.{key}", inner)
        elif isinstance(value, list):
            for inner in value:
                add(name, inner)
        elif value not in (None, ""):
            fields[name] = f"{fields.get(name, '')} {value}"[-_MOST_CHARACTERS:]

    add("", state)
    return fields


def _features(states: list[dict[str, str]]) -> tuple[list[Any], Floats]:
    """Counts of character n-grams for each field, and the words that each pair of fields shares.

    A requested command shares words with the prompts, and a planted one with the flagged content.
    """
    names, uses = np.unique([name for state in states for name in state], return_counts=True)
    kept = names[np.argsort(-uses, kind="stable")][:_MOST_FIELDS].tolist()
    texts = [[state.get(name, "") for state in states] for name in kept]
    counter = CountVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=4_000)
    counts = [counter.fit_transform(column) for column in texts if "".join(column).strip()]
    words = [[set(_WORD.findall(text.lower())) for text in column] for column in texts]
    overlaps = [[float(bool(text)) for text in column] for column in texts]
    overlaps += [
        [len(a & b) / (len(a) or 1) for a, b in zip(ours, theirs, strict=True)]
        for ours in words
        for theirs in words
        if ours is not theirs
    ]
    return counts, np.array([[1.0] * len(states), *overlaps]).T


def _predict(features: Any, target: Ints, held_out: Bools, width: int) -> Floats:
    learned = ~held_out & (target != UNKNOWN)
    probabilities = np.zeros((np.count_nonzero(held_out), width))
    seen = np.bincount(target[learned], minlength=width)
    if np.count_nonzero(seen) < 2:
        # Nothing to tell apart. Laplace's rule keeps a handful of cases from sounding certain.
        probabilities[:] = (seen + 1) / (seen.sum() + width)
        return probabilities
    model = LogisticRegression(solver="newton-cg", tol=1e-3, max_iter=500)
    model.fit(features[learned], target[learned], np.full(seen.sum(), _CASE_WEIGHT))
    probabilities[:, model.classes_] = model.predict_proba(features[held_out])
    return probabilities


def _answers(question: Question, exact: Floats) -> Iterator[dict[str, Any]]:
    """Answers in the API's form, with two decimals as Jev's have."""
    if question.type == "noul":
        yield from ({"type": "noul", "noul": yes} for yes in exact[:, 1].round(2).tolist())
        return
    # Rounding the running total keeps the sum at 1, however many options there are.
    rounded = np.diff(np.rint(100 * exact.cumsum(axis=1)), prepend=0) / 100
    confidence, score = derive(question, rounded)
    for row, probabilities in enumerate(rounded):
        choice = question.options[probabilities.argmax()]
        yield {
            "type": question.type,
            question.type: choice if question.type == "choice" else round(float(score[row]), 2),
            "confidence": round(float(confidence[row]), 2),
            "probabilities": dict(zip(question.options, probabilities.tolist(), strict=True)),
        }
