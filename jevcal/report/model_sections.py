"""The sections on the model: its probabilities, its confident errors, its cost."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jevcal import plots
from jevcal.measure.questions import CalibrationFinding, Curve, QuestionMetrics
from jevcal.present import document as d
from jevcal.present import evaluation
from jevcal.present.document import named
from jevcal.report.examples import option_name
from jevcal.report.findings import NOTHING, Findings, Section, rate_cell
from jevcal.text import counted, in_a_row, listed, percent

CONFIDENT = 0.9
_CONTRADICTIONS_SHOWN = 10
_MOST_QUESTIONS = 24
_MOST_OPTIONS = 6
_KINDS = {"noul": "yes or no", "choice": "a choice", "score": "a score"}
_FINDINGS: dict[CalibrationFinding | None, str] = {
    None: "None given",
    "calibrated": "No clear gap",
    "too_few": "Too few to tell",
    "overconfident": "Over-confident",
    "underconfident": "Under-confident",
    "leans_yes": "Too ready to say yes",
    "leans_no": "Too slow to say yes",
    "uneven": "Off both ways",
}
REMEDIES = {
    "distrust": ("Do not rely on it", "A fixed guess does about as well."),
    "reword": ("Reword", "It tells cases apart poorly, which no correction changes."),
    "recalibrate": ("Recalibrate", "A correction can bring the probabilities closer to the truth."),
}
_LARGE_GAP = 0.15


def worst_questions(found: Findings) -> list[QuestionMetrics]:
    """Those that have truths: the gravest advice first, then the widest clear gap."""
    order = [*REMEDIES, None]
    scored = (each for each in found.evaluation.questions.values() if each.labelled)
    return sorted(scored, key=lambda q: (order.index(q.remedy), not q.miscalibrated, -(q.ece or 0)))


def recalibrating(found: Findings) -> list[tuple[str, str]]:
    """The questions whose probabilities are off, whatever else ails them, and the command."""
    off = [named(each.id) for each in worst_questions(found) if each.miscalibrated and each.remedy]
    if not off:
        return []
    title, reason = REMEDIES["recalibrate"]
    command = found.given.line("recalibrate", o="corrected.toml")
    return [(title, f"{listed(off, 4)}. {reason} Run `{command}`.")]


def calibration_cell(question: QuestionMetrics) -> d.Cell:
    words, gap = _FINDINGS[question.finding], question.ece
    if gap is None or not question.miscalibrated:
        return d.Cell(words)
    off = f"off by {100 * gap:.0f} points on average"
    return d.Cell(words, off, "bad" if gap >= _LARGE_GAP else "warn")


def calibration(found: Findings) -> Section | None:
    questions = list(found.evaluation.questions.values())
    scored = worst_questions(found)
    if not questions:
        return None
    blocks: list[d.Block] = [
        d.Paragraph(
            "A model is calibrated when what it calls 80% likely is true 80% of the time. A gate "
            "can work without that, but its probabilities must then not be read at face value."
        )
    ]
    if scored:
        headers = ["Question, worst first", ">Answers right", "Its probabilities", "What to do"]
        blocks.append(d.Table(headers, list(map(_summary, scored)), "Calibration by question"))
        blocks += [d.Facts(steps)] if (steps := recalibrating(found)) else []
    if unscored := [named(question.id) for question in questions if not question.labelled]:
        which = in_a_row(unscored) if scored else "any question"
        text = f"No case has both an answer and its `truth` for {which}: calibration is unknown."
        blocks.append(d.Paragraph(text) if scored else d.Notice("info", text))
    if drawn := [
        each for question in scored[:_MOST_QUESTIONS] for each in _reliability(found, question)
    ]:
        key = (
            "Each dot is a group of answers with a similar probability, and their number stands "
            "above it. Its bar shows where the true share may lie "
            f"({percent(found.evaluation.level)} interval). Dots under the dashed line were given "
            "too high a probability."
        )
        blocks += [d.Heading("Probability against outcome"), d.Paragraph(key), d.Figures(drawn)]
    if drawn := [_confidence(found, q) for q in scored[:_MOST_QUESTIONS] if q.coverage]:
        key = (
            "Confidence is a rescaled number, not a probability. It is useful if demanding more of "
            "it makes the remaining answers more often right."
        )
        blocks += [d.Heading("Accuracy against confidence"), d.Paragraph(key), d.Figures(drawn)]
    if len(scored) > _MOST_QUESTIONS:
        blocks.append(d.Paragraph(f"Only the first {_MOST_QUESTIONS} questions are drawn."))
    if details := [
        *evaluation.calibration_table(found.evaluation.questions),
        *evaluation.separation_table(found.evaluation),
        *_details(found, scored[:_MOST_QUESTIONS]),
    ]:
        blocks.append(d.Folded("Statistical detail", details))
    return Section("calibration", "Calibration", "Can the probabilities be believed?", blocks)


def _summary(question: QuestionMetrics) -> list[d.Cell]:
    kind = _KINDS[question.type] + ", corrected" * question.corrected
    guess = percent(question.baseline_accuracy or 0)
    right = f"{percent(question.accuracy or 0)}; a fixed guess gets {guess}"
    advice = d.Cell(*REMEDIES[question.remedy]) if question.remedy else d.Cell(NOTHING)
    if question.miscalibrated and question.remedy in ("reword", "distrust"):
        advice = d.Cell(f"{advice.text}, and recalibrate", advice.detail)
    seen = d.Cell(rate_cell(question.correct).text, right)
    return [d.Cell(named(question.id), kind), seen, calibration_cell(question), advice]


def _reliability(found: Findings, question: QuestionMetrics) -> Iterator[d.Figure]:
    if question.curve:
        caption = _gap(question.curve)
        if question.truth_source != "truth":
            caption += " Where a case has no truth, its label stands in."
        draw = partial(plots.reliability, found.evaluation, question.id)
        yield d.Figure(f"reliability-{question.id}", named(question.id), caption, draw, (3.8, 3.4))


def _gap(curve: Curve) -> str:
    answers = counted(round(curve.seen.total), "answer")
    return (
        f"Off by {percent(curve.ece)} on average, over {answers}. "
        f"Chance alone would give {percent(curve.noise.floor)} (the noise floor)."
    )


def _confidence(found: Findings, question: QuestionMetrics) -> d.Figure:
    points = sorted(question.coverage or (), key=lambda point: point.coverage)
    half = next(point for point in points if point.coverage >= 0.5)
    caption = f"Of all answers, {percent(points[-1].accuracy)} are right."
    if half is not points[-1]:
        caption += (
            f" Of the {percent(half.coverage)} with a confidence of {half.confidence:.3g} or more, "
            f"{percent(half.accuracy)} are."
        )
    draw = partial(plots.confidence, found.evaluation, question.id)
    return d.Figure(f"confidence-{question.id}", named(question.id), caption, draw)


def _details(found: Findings, scored: list[QuestionMetrics]) -> Iterator[d.Block]:
    for question in scored:
        if not (curve := question.curve):
            continue
        rows = [
            [
                f"{each.low:.2g} to {each.high:.2g}",
                f"{each.count:,}",
                percent(each.predicted),
                percent(each.observed),
                f"{percent(each.lower)} to {percent(each.upper)}",
            ]
            for each in curve.bins
        ]
        headers = ["Probability", ">Answers", ">Given", ">True", ">Interval"]
        yield d.Heading(named(question.id))
        yield d.Table(headers, rows, f"Reliability of {question.id}")
        options = question.options or {}
        if 2 < len(options) <= _MOST_OPTIONS:
            draw = partial(plots.reliability, found.evaluation, question.id)
            yield d.Figures(
                [
                    d.Figure(
                        f"reliability-{question.id}-{name}",
                        f"{named(question.id)}: {'level ' * (question.type == 'score')}{name}",
                        _gap(each),
                        partial(draw, option=name),
                        (3.8, 3.4),
                    )
                    for name, each in options.items()
                ]
            )


def contradictions(found: Findings) -> Section | None:
    run, failed = found.evaluation.run, found.evaluation.run.failed
    worst: list[tuple[float, int, str]] = []
    totals = {}
    for name, answers in run.answers.items():
        truth, distinct = run.truth(name), answers.distinct
        if not (truth.known & answers.valid & ~failed).any():
            continue
        sure, choice = answers.number("probability"), distinct.choice[answers.codes]
        wrong = truth.known & answers.valid & ~failed & (choice != truth.option)
        rows = np.flatnonzero(wrong & (sure >= CONFIDENT))
        totals[name] = len(rows)
        ranked = rows[np.argsort(-sure[rows], kind="stable")[:_CONTRADICTIONS_SHOWN]]
        for row in ranked.tolist():
            said, meant = (option_name(answers, each[row]) for each in (choice, truth.option))
            text = (
                f"{named(name)}: the model says {said} ({percent(sure[row])}), the label {meant}."
            )
            worst.append((-sure[row], row, text))
    if not totals:
        return None
    text = f"The model gave at least {percent(CONFIDENT)} to an answer that the label contradicts"
    blocks: list[d.Block] = [d.Paragraph(f"{text} in no case.")]
    if worst := sorted(worst)[:_CONTRADICTIONS_SHOWN]:
        each = in_a_row([f"{n:,} for {named(name)}" for name, n in totals.items() if n])
        total = sum(totals.values())
        shown = f" These are the surest {len(worst)}." * (len(worst) < total)
        examples = found.examples(np.array([row for _, row, _ in worst]))
        blocks = [
            d.Paragraph(
                f"{text} {counted(total, 'time')}: {each}. One is wrong, so check the label "
                f"first.{shown}"
            ),
            d.Examples(list(zip(examples, (text for *_, text in worst), strict=True))),
        ]
    return Section("contradictions", "Sure, but wrong", "Sure, but contradicted", blocks)


def cost(found: Findings) -> Section | None:
    blocks = evaluation.cost_table(found.evaluation)[1:]
    return Section("cost", "Tokens", "The model's tokens and speed", blocks) if blocks else None


def models(found: Findings) -> Section | None:
    if not found.evaluation.by_model:
        return None
    text = "Several models answered. The rest of this report pools them, which can hide a bad one."
    blocks = [d.Notice("warn", text), *evaluation.models_table(found.evaluation)[1:2]]
    return Section("models", "Models", "Each model apart", blocks)
