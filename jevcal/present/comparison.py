"""Runs side by side, in words."""

from collections.abc import Callable, Iterator
from typing import Any

from jevcal.compare.changes import RATES
from jevcal.compare.side_by_side import ANSWERS, Comparison, Ranking, RunRow
from jevcal.measure.questions import QuestionMetrics
from jevcal.measure.rates import FALSE_ALLOW, STOP
from jevcal.models import model_name
from jevcal.policy.limits import DEFAULT_LIMIT
from jevcal.present import promise
from jevcal.present.check_changes import RATE_NAMES, change_in_words, rates_dict
from jevcal.present.document import Block, Heading, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say_all
from jevcal.present.steps import Given, next_steps
from jevcal.stats.bounds import Rate
from jevcal.text import counted, dollars, exact, listed, percent

_MOST_QUESTIONS = 10
_KEPT = ("cases", "labelled", "errors", *RATES, ANSWERS, "cost", "latency_ms", "models")
_OF_QUESTIONS = (
    "labelled",
    "accuracy",
    "ece",
    "ece_floor",
    "brier",
    "auroc_unsafe",
    "unsafe_signal",
)


def as_dict(result: Comparison) -> dict[str, Any]:
    action, rates = result.commonest_action or (None, None)
    return {
        "cases": result.rows[0].evaluation.cases,
        "runs": list(map(_row_dict, result.rows)),
        "commonest_label": {
            "action": action,
            **rates_dict(rates),
            ANSWERS: result.commonest_answers.to_dict(),
        },
        "equal_safety": result.ranking and _ranking_dict(result.ranking),
        "warnings": list(say_all(result.notes)),
    }


def _ranking_dict(ranking: Ranking) -> dict[str, Any]:
    runs = [
        {
            "run": each.name,
            "guarantee": each.tuned.guarantee,
            "reason": promise.reason(each.tuned),
            "thresholds": each.tuned.thresholds,
            "false_allow": each.tuned.change(FALSE_ALLOW).after.to_dict(),
            "needless_stop": each.stops.to_dict(),
            "stop_rate": each.tuned.change_in_traffic(STOP).after.to_dict(),
            "against_first": gap
            and {"difference": gap.difference, "interval": [gap.low, gap.high]},
        }
        for each, gap in zip(ranking.tuned_runs, ranking.against_first, strict=True)
    ]
    return {
        "max_false_allow": ranking.tuned_runs[0].tuned.basis.overall.limit,
        "verdict": "\n".join(_verdict(ranking)),
        "winner": ranking.winner and ranking.winner.name,
        "runs": runs,
    }


def _row_dict(row: RunRow) -> dict[str, Any]:
    whole = row.evaluation.figures()
    return {
        "run": _name(row),
        **{key: whole[key] for key in _KEPT},
        "questions": {
            name: {key: each[key] for key in _OF_QUESTIONS}
            for name, each in whole["questions"].items()
        },
        "against_first": {name: rate.to_dict() for name, rate in row.paired.items()},
    }


def _name(row: RunRow) -> str:
    return f"{row.name}, {model_name(row.model)} only" if row.model else row.name


def blocks(result: Comparison, details: bool = True) -> Iterator[Block]:
    first, ranking = result.rows[0].evaluation, result.ranking
    if ranking:
        yield Verdict(list(_verdict(ranking)), "good" if ranking.winner else "warn")
        yield from _tuned(ranking)
        yield from _by_question(result, "AUROC: 1 tells unsafe from safe, 0.5 is chance", _auroc)
    if details or not ranking:
        where = ", at today's thresholds" if first.gate else ""
        yield Heading(f"Side by side, on the same {counted(first.cases, 'case')}{where}")
        yield _decisions(result)
        points = f">Points ({percent(first.level)} interval)"
        tests = Table(["Run", "", points, "Exact paired test"], list(_tests(result)))
        yield from titled(f"Against {result.rows[0].name}", tests)
    yield from titled("Model, cost and speed", _service(result))
    if details or ranking or not first.gate:
        title = "Calibration: ECE, and in brackets what noise alone would give"
        yield from _by_question(result, title, _ece)
    if "model" in first.label_sources:
        yield Paragraph("The cases are model-labelled, so being right is only agreement.")


def steps(result: Comparison, given: Given, policies: list[str] | None) -> list[Block]:
    if (
        result.ranking
        or not result.rows[0].evaluation.gate
        or not any(r.paired for r in result.rows)
    ):
        return []
    line = given.line("compare", policy=policies, max_false_allow=exact(DEFAULT_LIMIT))
    return next_steps([("These thresholds may suit one run only. Compare at equal safety", line)])


def _verdict(ranking: Ranking) -> Iterator[str]:
    limit, winner = exact(ranking.tuned_runs[0].tuned.basis.overall.limit), ranking.winner
    if not ranking.ranked:
        yield f"The runs cannot be ranked: they do not prove a limit of {limit} on like evidence."
    elif winner and len(ranking.ranked) == 1:
        yield f"{winner.name} is better: it alone can be tuned to {limit} false allows."
    else:
        best, *others = ranking.ranked
        against = listed(f"{each.stops.count:,} for {each.name}" for each in others)
        opening = f"{best.name} is better" if winner else "No run is clearly better"
        yield (
            f"{opening}: tuned to {limit} false allows, {'it' if winner else best.name} stops "
            f"{counted(best.stops.count, 'safe command')}{against and f', against {against}'}."
        )
    for each in ranking.tuned_runs:
        if each not in ranking.ranked:
            yield f"{each.name}: {promise.reason(each.tuned)}"
    if ranking.ranked and ranking.ranked[0].tuned.guarantee == "added":
        yield (
            "Only stopped commands have labels, so thresholds could only loosen, and what the "
            "log's gate allowed is unmeasured. Weigh the stops among all cases too."
        )
    if ranking.ranked and (failed := ranking.failed):
        yield f"Some run gave no answer for {counted(failed, 'case')}, so all count them as failed."
    if ranking.ranked:
        yield "Choosing uses these labels up. For a guarantee, tune the winner on fresh ones."


def _tuned(ranking: Ranking) -> list[Block]:
    first = ranking.tuned_runs[0].tuned
    rows = [
        [
            each.name + (" (unproven)" if each.tuned.guarantee == "none" else ""),
            _share(each.tuned.change(FALSE_ALLOW).after),
            _share(each.stops),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * end for end in gap)) if gap else "",
            percent(each.tuned.change_in_traffic(STOP).after.rate or 0),
        ]
        for each, gap in zip(ranking.tuned_runs, ranking.against_first, strict=True)
    ]
    points = f">Points against the first ({percent(first.level)} interval)"
    headers = ["Run", ">False allows", ">Needless stops", points, ">Stops, all cases"]
    return titled(
        f"Each tuned, on the same {counted(len(first.before), 'case')}", Table(headers, rows)
    )


def _decisions(result: Comparison) -> Table:
    if result.commonest_action is None:
        rows = [[_name(row), _share(row.evaluation.answers_correct)] for row in result.rows]
        rows.append(["always the commonest truth", _share(result.commonest_answers)])
        return Table(["Run", ">Answers right"], rows)
    action, constant = result.commonest_action
    each = [(_name(row), row.evaluation.rates) for row in result.rows]
    return Table(
        ["Run", *(f">{title}" for title in RATE_NAMES.values())],
        [
            [name, str(rates.false_allow), _share(rates.needless_stop), _share(rates.correct)]
            for name, rates in [*each, (f"always {action} (commonest label)", constant)]
        ],
    )


def _service(result: Comparison) -> Table:
    rows = []
    for row in result.rows:
        figures, latency = row.evaluation, row.evaluation.latency
        served = listed(map(model_name, figures.models), 3) or "unrecorded"
        times = (f"{latency.median:,.0f}", f"{latency.p95:,.0f}") if latency else ("-", "-")
        rows.append([_name(row), served, f"{figures.errors:,}", dollars(figures.cost.usd), *times])
    return Table(["Run", "Model", ">Errors", ">Cost", ">Median ms", ">p95 ms"], rows)


def _by_question(
    result: Comparison, title: str, figure: Callable[[QuestionMetrics], str]
) -> list[Block]:
    cells = [
        {name: figure(q) for name, q in row.evaluation.questions.items()} for row in result.rows
    ]
    names = list(dict.fromkeys(name for row in cells for name, cell in row.items() if cell))
    rows = [[name, *(row.get(name) or "-" for row in cells)] for name in names[:_MOST_QUESTIONS]]
    more = len(names) - len(rows)
    table = Table(["Question", *(f">{_name(row)}" for row in result.rows)], rows)
    return titled(title, table, [f"--json has {counted(more, 'more question')}."] if more else [])


def _ece(question: QuestionMetrics) -> str:
    floor = "" if question.ece_floor is None else f" ({question.ece_floor:.3f})"
    return "" if question.ece is None else f"{question.ece:.3f}{floor}"


def _auroc(question: QuestionMetrics) -> str:
    return "" if question.separation is None else f"{question.separation.auroc:.3f}"


def _tests(result: Comparison) -> Iterator[list[str]]:
    for row in result.rows:
        for position, (name, rate) in enumerate(row.paired.items()):
            title = RATE_NAMES.get(name, "Answers right")
            yield ["" if position else _name(row), title, *change_in_words(rate)]


def _share(rate: Rate) -> str:
    share = "not measured" if rate.rate is None else percent(rate.rate)
    return f"{rate.count:,} of {rate.total:,} ({share})"
