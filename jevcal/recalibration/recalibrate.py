"""Correct a policy's probabilities, where labels show that a correction helps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
import tomlkit

from jevcal.cases.table import Cases
from jevcal.columns import Bools, count, count_distinct
from jevcal.errors import EvidenceError, InputError
from jevcal.measure.run import Run, apply_policy
from jevcal.measure.sample import select_sample, split_positions
from jevcal.measure.truth import Truth
from jevcal.notes import Note
from jevcal.policy.answers import Answers
from jevcal.policy.evaluator import decide
from jevcal.policy.evidence import after_edit
from jevcal.policy.limits import parse_part
from jevcal.policy.loading import parse_policy
from jevcal.policy.model import Policy
from jevcal.policy.questions import MAX_LEVELS
from jevcal.policy.schema import PARAMETERS, Correction, Method
from jevcal.recalibration.fit import (
    FOLDS,
    Scored,
    TrainingSet,
    fit,
    out_of_fold,
    score,
    training_set,
)
from jevcal.stats.calibration import DEFAULT_BINS, parse_bins
from jevcal.text import listed, percent, quoted, suggestion

MIN_GROUPS = 30
MIN_RARER_TRUTHS = 5


class Reason(StrEnum):
    """Why a correction was kept, declined or not tried. The values are those of the JSON."""

    NO_OPTIONS = "the policy does not list its options, or they differ by case"
    FEW_TRUTHS = f"needs a truth in {MIN_GROUPS} groups"
    ONE_SIDED = "nearly every truth is the same"
    NO_GAIN = "no gain"
    SMALL_GAIN = "gain too small to trust"
    RAISES_ECE = "raises ECE"
    HELPS = "helps"
    CHOSEN = "helps on unseen groups"
    NONE_HELPS = "no correction clearly helps"


@dataclass(frozen=True)
class Losses:
    ece: float
    brier: float
    log_loss: float


@dataclass(frozen=True)
class Trial:
    """One method on one question."""

    method: str
    correction: Correction  # Fitted on every group of the fitting share.
    after: Losses  # Out of fold: no group is scored by a correction that saw it.
    helps: bool
    reason: Reason

    @property
    def parameters(self) -> dict[str, Any]:
        return self.correction.model_dump(
            include=set(PARAMETERS[self.correction.method]), mode="json"
        )


@dataclass(frozen=True)
class QuestionTrials:
    """One question. With too few labels there are no trials, and no figures."""

    groups: int
    reason: Reason
    before: Losses | None = None
    trials: tuple[Trial, ...] = ()
    chosen: Trial | None = None


@dataclass(frozen=True, repr=False)
class Recalibration:
    policy: Policy  # With the corrections that help.
    questions: Mapping[str, QuestionTrials]
    fit_share: float
    changed: int  # Cases whose action changes while the thresholds stay as they are.
    newly_allowed: int
    notes: tuple[Note, ...]

    @property
    def corrected(self) -> list[str]:
        return [name for name, finding in self.questions.items() if finding.chosen]


# Simplest first.
METHODS: dict[str, Method] = {
    "shared-temperature": "temperature",
    "temperature": "temperature",
    "sigmoid": "sigmoid",
    "isotonic": "isotonic",
}
_AUTO = ("temperature", "sigmoid", "isotonic")
_ENOUGH_GROUPS = 20_000  # More would barely move a fit, and are worth more to `tune`.
_CLEARLY = NormalDist().inv_cdf(0.95)
_WORTHWHILE = 0.005  # Of the Brier score. A correction costs labels, so a trifle does not count.


def fit_corrections(
    cases: Cases,
    given: Policy | None,
    *,
    method: str = "auto",
    fit_share: float | str | None = None,
    bins: int = DEFAULT_BINS,
) -> Recalibration:
    if method not in ("auto", *METHODS):
        hint = suggestion(str(method), ["auto", *METHODS])
        raise InputError(f"Unknown method {quoted(method)}. {hint}")
    share = None if fit_share is None else parse_part("--fit-share", fit_share)
    bins = parse_bins(bins)
    # The old policy's warnings may be about the very corrections that are being replaced.
    run = apply_policy(cases, given and replace(given, load_warnings=()))
    policy = given or _policy_of_questions(run)
    recorded = {name: cases.validated(q) for name, q in policy.questions.items()}
    sample = select_sample(run)
    truths = {name: run.truth(name) for name in recorded}
    # Cases that were labelled because of their answers would teach the fit that choice.
    fair = ~sample.chosen & ~run.failed
    usable = {
        name: fair & truth.known & _has_probabilities(recorded[name])
        for name, truth in truths.items()
    }
    any_use = np.any([np.zeros(len(cases), bool), *usable.values()], axis=0)
    if not any_use.any() and any((truth.known & sample.chosen).any() for truth in truths.values()):
        raise EvidenceError(
            f"The truths of {cases.name} are of cases that were drawn for their answers, which "
            "would bias a correction. Label a uniform draw: `jevcal review draw SOURCE --size 400`."
        )
    if not any_use.any():
        raise EvidenceError(
            f"No case of {cases.name} has both probabilities and a `truth` for a question. "
            "A correction needs each question's right answer, such as "
            '"truth": {"user_requested": false}; a review does not give it.'
        )
    share = share or _default_share(policy, count_distinct(run.groups[any_use]))
    place = split_positions(cases)
    fitting = any_use & (place < share)
    groups = np.zeros(len(cases), np.int64)
    groups[fitting] = np.unique(place[fitting], return_inverse=True)[1]
    sets = {
        name: training_set(
            recorded[name].take(rows & fitting),
            truths[name].option[rows & fitting],
            groups[rows & fitting],
        )
        for name, rows in usable.items()
    }
    findings = _findings(policy, sets, _AUTO if method == "auto" else [method], bins)
    if not any(finding.trials for finding in findings.values()):
        each = "; ".join(
            f"{listed([name])}: {each.groups:,} groups, {each.reason}"
            for name, each in list(findings.items())[:5]
        )
        raise EvidenceError(
            f"Too few labels in the {percent(share)} of groups that may fit a correction ({each}). "
            f"Label more cases{', or raise --fit-share' if share < 1 else ''}."
        )

    served = list(run.models.take(fitting).counts())
    model = served[0] if len(served) == 1 else None
    corrected = with_corrections(policy, _corrections(policy, findings, share, model))
    after = decide(corrected, cases.inputs(corrected))
    before = run.decisions if given else after
    cautions = _cautions(policy, corrected, truths, only_stopped=sample.kind == "stopped")
    return Recalibration(
        corrected,
        findings,
        share,
        changed=count(before.action != after.action),
        newly_allowed=count(after.allowed & ~before.allowed),
        notes=(*run.notes, *cautions),
    )


def _policy_of_questions(run: Run) -> Policy:
    """A place for the corrections where there is no gate. With no rules, it asks about all."""
    tables: dict[str, dict[str, Any]] = {}
    for name, answers in run.answers.items():
        kind, options = answers.question.type, answers.question.options
        tables[name] = {"type": kind}
        if kind == "choice" and options:
            tables[name]["criteria"] = dict.fromkeys(options, "")
        elif kind == "score":
            tables[name]["levels"] = min(len(options), MAX_LEVELS) or MAX_LEVELS
    return parse_policy(tomlkit.dumps({"otherwise": "ask", "questions": tables}), None)


def _has_probabilities(answers: Answers) -> Bools:
    return answers.valid & ~np.isnan(answers.number("p", answers.question.options))


def _default_share(policy: Policy, groups: int) -> float:
    return min(0.5 if policy.thresholds else 1.0, float(f"{_ENOUGH_GROUPS / groups:.2g}"))


def _obstacle(policy: Policy, name: str, training: TrainingSet) -> Reason | None:
    if not policy.questions[name].options:
        return Reason.NO_OPTIONS
    if training.groups < MIN_GROUPS:
        return Reason.FEW_TRUTHS
    if (
        round(training.groups - np.bincount(training.truth, training.weights).max(), 6)
        < MIN_RARER_TRUTHS
    ):
        return Reason.ONE_SIDED
    return None


def _findings(
    policy: Policy, sets: Mapping[str, TrainingSet], methods: Sequence[str], bins: int
) -> dict[str, QuestionTrials]:
    obstacles = {name: _obstacle(policy, name, training) for name, training in sets.items()}
    ready = [name for name in sets if obstacles[name] is None]

    @cache
    def fitted(method: Method, names: tuple[str, ...], without: int | None) -> Correction:
        return fit(method, [sets[name] for name in names], without)

    def finding(name: str) -> QuestionTrials:
        training, kind = sets[name], policy.questions[name].type
        if obstacle := obstacles[name]:
            return QuestionTrials(training.groups, obstacle)
        alike = tuple(other for other in ready if policy.questions[other].type == kind)
        before = best = score(training, training.probabilities, bins)
        trials, chosen = [], None
        for method in methods:
            how = METHODS[method], alike if method == "shared-temperature" else (name,)
            by_fold = [fitted(*how, fold) for fold in range(FOLDS)]
            after = score(training, out_of_fold(training, by_fold), bins)
            objection = _objection(before, after)
            reason = objection or Reason.HELPS
            trials.append(Trial(method, fitted(*how, None), _figures(after), not objection, reason))
            if not objection and (chosen is None or _clearly_better(best, after)):
                chosen, best = trials[-1], after
        reason = Reason.CHOSEN if chosen else Reason.NONE_HELPS
        return QuestionTrials(training.groups, reason, _figures(before), tuple(trials), chosen)

    return {name: finding(name) for name in sets}


def _figures(scored: Scored) -> Losses:
    return Losses(scored.ece, scored.brier, scored.log_loss)


def _clearly_better(old: Scored, new: Scored) -> bool:
    """A one-sided paired test of the Brier score, over groups."""
    gains = old.brier_by_group - new.brier_by_group
    noise = _CLEARLY * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > max(noise, _WORTHWHILE * old.brier))


def _objection(before: Scored, after: Scored) -> Reason | None:
    if after.brier >= before.brier:
        return Reason.NO_GAIN
    if not _clearly_better(before, after):
        return Reason.SMALL_GAIN
    return Reason.RAISES_ECE if after.ece > before.ece else None


def _corrections(
    policy: Policy, findings: Mapping[str, QuestionTrials], share: float, model: str | None
) -> dict[str, Correction]:
    """What was chosen, and the earlier correction of each question that could not be judged."""
    corrections = {}
    for name, finding in findings.items():
        if finding.chosen:
            asked = policy.questions[name].fingerprint
            origin = {"fitted_share": share, "model": model, "asked": asked}
            corrections[name] = finding.chosen.correction.model_copy(update=origin)
        elif not finding.trials and name in policy.corrections:
            corrections[name] = policy.corrections[name]
    return corrections


def _cautions(
    old: Policy, new: Policy, truths: Mapping[str, Truth], *, only_stopped: bool
) -> Iterator[Note]:
    yield from (Note("from_reader", message=text) for text in new.warnings)
    for name, truth in truths.items():
        yield from truth.notes
        if truth.from_label.any():
            yield Note("label_stands_in", question=name)
    if only_stopped:
        yield Note("fitted_on_stops")
    if dropped := [name for name in old.corrections if name not in new.corrections]:
        yield Note("corrections_dropped", questions=dropped)
    if old.evidence != new.evidence:
        yield Note("evidence_dropped")
    if new.thresholds and new.fitted_share == 1:
        yield Note("nothing_left_to_tune")


def with_corrections(policy: Policy, corrections: Mapping[str, Correction]) -> Policy:
    """A copy with these corrections and no others, and so without its guarantee."""
    if corrections == policy.corrections:
        return policy
    tables = [_correction_table(name, correction) for name, correction in corrections.items()]
    document = policy.document()
    document.pop("corrections", None)
    return after_edit(policy, policy.rewritten(document, tables), only_tightens=False)


def _correction_table(question: str, correction: Correction) -> str:
    table = tomlkit.table()
    table.update(correction.model_dump(exclude_unset=True, exclude_none=True, mode="json"))
    if correction.points:
        table["points"].multiline(True)
    if correction.fitted_share:
        table["fitted_share"].comment("of all groups; `jevcal tune` leaves these out")
    return tomlkit.dumps({"corrections": {question: table}})
