"""The sections on the model: its probabilities, its confident errors, its cost."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from jevcal import plots
from jevcal.measure.questions import CalibrationFinding, Curve, QuestionMetrics
from jevcal.present import document as d
from jevcal.present import evaluation
from jevcal.present.document import named
from jevcal.present.steps import USUAL_BUDGET
from jevcal.report.examples import option_name
from jevcal.report.findings import NOTHING, Findings, Section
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
_CLEAR_GAP, _LARGE_GAP = 0.05, 0.15


def worst_questions(found: Findings) -> list[QuestionMetrics]:
    """Those that have truths: the gravest advice first, then the widest clear gap."""
    order = [*REMEDIES, None]
    scored = (each for each in found.evaluation.questions.values() if each.labelled)
    return sorted(scored, key=lambda q: (order.index(q.remedy), not q.miscalibrated, -(q.ece or 0)))


def recalibrating(found: Findings) -> list[tuple[str, str]]:
    """The questions whose probabilities are off, whatever else ails them, and the command."""
    off = [each for each in worst_questions(found) if each.miscalibrated and each.remedy]
    if not off:
        return []
    title, reason = REMEDIES["recalibrate"]
    commands = [found.given.line("recalibrate", o="corrected.toml")]
    if any(each.weighted for each in off):
        reason += " It is fitted on a uniform draw."
        commands.insert(0, found.given.line("review", "draw", size=USUAL_BUDGET))
    run = ", label it, and then ".join(f"`{command}`" for command in commands)
    return [(title, f"{listed((named(each.id) for each in off), 4)}. {reason} Run {run}.")]


def questions_table(questions: Sequence[QuestionMetrics], *, advising: bool) -> d.Table:
    headers = ["Question, worst first", ">Answers right", "Its probabilities", "What to do"]
    width = None if advising else -1
    return d.Table(headers[:width], [_summary(each)[:width] for each in questions], "By question")


def calibration(found: Findings) -> Section | None:
    scored = worst_questions(found)
    if not found.evaluation.questions:
        return None
    blocks: list[d.Block] = [
        d.Paragraph(
            "A model is calibrated when what it calls 80% likely is true 80% of the time. A gate "
            "can work without that, but its probabilities must then not be read at face value."
        )
    ]
    if scored:
        blocks += [questions_table(scored, advising=True), d.Paragraph(_source(found, scored))]
    blocks.append(d.Facts([*recalibrating(found), *_to_label(found)]))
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


def _source(found: Findings, scored: Sequence[QuestionMetrics]) -> str:
    if any(each.weighted for each in scored):
        (draws,) = found.say(found.evaluation.sample.origin)
        return f"The truths come from {draws}. Those that were not drawn by lot are left out."
    return f"The truths are those of {named(found.cases.name)}, as given."


def _to_label(found: Findings) -> Iterator[tuple[str, str]]:
    """The questions that have too few truths to judge by, and how to get enough."""
    questions = found.evaluation.questions.values()
    if not (few := [each for each in questions if each.finding == "too_few" or not each.labelled]):
        return
    wanted = (f"{named(each.id)} (about {_truths_needed(each):,} more)" for each in few)
    text = f"Too few truths to judge {listed(wanted, 6)}."
    if found.sides:
        draw = found.given.line("review", "draw", budget=max(map(_truths_needed, few)))
        text += f" Run `{draw}`, and give each question's truth with the label."
    else:
        text += " Give cases chosen at random a `truth`."
    yield "What to label", text


def _truths_needed(question: QuestionMetrics) -> int:
    """Roughly. The gap that chance can give shrinks with the square root of their number."""
    if question.curve is None:
        return USUAL_BUDGET
    times = max((question.curve.noise.ceiling / _CLEAR_GAP) ** 2, 2)
    return 100 * math.ceil(
        max(question.labelled * (times - 1), USUAL_BUDGET - question.labelled) / 100
    )


def _summary(question: QuestionMetrics) -> list[d.Cell]:
    kind = _KINDS[question.type] + (", corrected" if question.corrected else "")
    guess = percent(question.baseline_accuracy or 0)
    right = f"of {question.labelled:,}; a fixed guess gets {guess}"
    finding, gap = d.Cell(_FINDINGS[question.finding]), question.ece or 0
    advice = d.Cell(*REMEDIES[question.remedy]) if question.remedy else d.Cell(NOTHING)
    if question.miscalibrated:
        off = f"off by {100 * gap:.0f} points on average"
        finding = d.Cell(finding.text, off, "bad" if gap >= _LARGE_GAP else "warn")
        if question.remedy in ("reword", "distrust"):
            advice = d.Cell(f"{advice.text}, and recalibrate", advice.detail)
    seen = d.Cell(percent(question.accuracy or 0), right)
    return [d.Cell(named(question.id), kind), seen, finding, advice]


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
        options, prefix = question.options or {}, "level " if question.type == "score" else ""
        if 2 < len(options) <= _MOST_OPTIONS:
            draw = partial(plots.reliability, found.evaluation, question.id)
            yield d.Figures(
                [
                    d.Figure(
                        f"reliability-{question.id}-{name}",
                        f"{named(question.id)}: {prefix}{name}",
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
        if found.sides:  # A click contradicts nothing.
            truth = truth.only(~(truth.from_label & run.labels.from_review))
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
        shown = f" These are the surest {len(worst)}." if len(worst) < total else ""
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
    table = d.table_in(evaluation.cost_table(found.evaluation))
    return Section("cost", "Tokens", "The model's tokens and speed", [table]) if table else None


def models(found: Findings) -> Section | None:
    if (table := d.table_in(evaluation.models_table(found.evaluation))) is None:
        return None
    text = "Several models answered. The counts above pool them, which can hide a bad one."
    return Section("models", "Models", "Each model apart", [d.Notice("warn", text), table])
