"""An evaluation in words: its verdict, its tables and its JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jevcal.measure.evaluate import Evaluation, Slice
from jevcal.measure.gate import GateMetrics, Mistake
from jevcal.measure.questions import QuestionMetrics
from jevcal.measure.rates import GateRates
from jevcal.measure.sample import Sample
from jevcal.measure.slices import TAGS
from jevcal.measure.standing import Standing
from jevcal.models import PROBABILITY_FLOOR, STAND_INS, model_name
from jevcal.policy.model import ON_ERROR, OTHERWISE, ChoiceOf, Policy
from jevcal.present import standing
from jevcal.present.document import Block, Heading, Paragraph, Table, Verdict, titled
from jevcal.present.notes import say, say_all
from jevcal.present.steps import USUAL_BUDGET, Given, command_line, next_steps
from jevcal.stats.bounds import Rate
from jevcal.text import brief, counted, dollars, listed, percent, printable, quoted, rounded_up

_MISTAKES_SHOWN, _FEW_MISTAKES = 10, 5
_SLICES_SHOWN = 15
_BLANK = "-"
_LABELLERS = {"human": "by people", "model": "by a model", "rule": "by rule"}


def as_dict(result: Evaluation) -> dict[str, Any]:
    apart = {name: as_dict(each) for name, each in result.by_model.items()}
    return {
        "verdict": "\n".join(verdict(result)),
        "evidence": sample_dict(result.sample) if result.gate else None,
        **result.figures(),
        "false_allow_estimate": result.standing and standing.as_dict(result.standing),
        **({"by_model": apart} if apart else {}),
        "warnings": list(say_all(result.notes)),
    }


def sample_dict(sample: Sample) -> dict[str, Any]:
    return {
        "kind": sample.kind,
        "counted": sample.size,
        "description": say(sample.origin),
        "scope": scope(sample),
        "assumptions": list(say_all(sample.assumptions)),
        "withheld": sample.withheld and say(sample.withheld),
    }


def scope(sample: Sample, opening: str = "Holds for") -> str:
    """Whose cases, labels and model a result is about."""
    source, labellers, served = sample.scope
    name = printable(source, 80)
    if sample.kind == "none":
        return f"{name} holds {say(sample.origin)}."
    whose = " and ".join(_LABELLERS.get(each, "by an unstated source") for each in labellers)
    sentences = [
        f"{opening} cases drawn like those of {name} ({say(sample.origin)}), labelled {whose}, "
        f"and answered by {listed(map(model_name, served)) or model_name(None)}."
    ]
    if sample.kind == "stopped":
        sentences.append("What the gate already allows is unmeasured.")
    if "model" in labellers:
        sentences.append("Against a model's labels, accuracy is only agreement.")
    stand_in = any(model in STAND_INS for model in served)
    if source.startswith("builtin:"):
        about = "Jev or your traffic" if stand_in else "your traffic"
        sentences.append(f"The bundled corpus is a test suite, so this says nothing about {about}.")
    elif stand_in:
        sentences.append("It says nothing about Jev, or about your traffic.")
    return " ".join(sentences)


def blocks(result: Evaluation, details: bool = True) -> list[Block]:
    gate = result.gate
    shown: list[Block] = [Verdict(verdict(result)), Heading(subject(result))]
    rules = [*rules_table(result, gate, result.run.policy), *errors_table(gate)] if gate else []
    if result.mostly_failed:
        # Calls that fail stop everything, which the rates would show as a very safe gate.
        return [*shown, *rules]
    if not details:
        brief = (
            [*rates_table(result, gate, False), *_false_allows(gate, _FEW_MISTAKES)] if gate else []
        )
        asked_for = {field: each for field, each in result.slices.items() if field != TAGS}
        brief += [block for field, each in asked_for.items() for block in slices_table(field, each)]
        brief += [*models_table(result), *calibration_table(result.questions)]
        tables = [block for block in brief if not isinstance(block, Paragraph)]
        return [*shown, *tables, Paragraph("--details shows every table, with notes.", quiet=True)]
    return [
        *shown,
        *(
            [*rates_table(result, gate), *confusion_tables(gate), *_false_allows(gate)]
            if gate
            else []
        ),
        *rules,
        *(
            block
            for field, slices in result.slices.items()
            for block in slices_table(field, slices)
        ),
        *models_table(result),
        *calibration_table(result.questions),
        *separation_table(result),
        *cost_table(result),
    ]


def steps(result: Evaluation, given: Given) -> list[Block]:
    found = []
    if result.mostly_failed:
        policy = given.policy or (result.run.policy.name if result.gate else "command-gate")
        found.append(("Get the answers", given.line("replay", policy=policy, dry_run=True)))
    elif result.gate is None:
        found.append(("Write a policy, to measure a gate", command_line("init", o="gate.toml")))
    else:
        sample = result.sample
        if sample.kind in ("stopped", "none") and not (sample.withheld or sample.drawn):
            found.append(("Find what it misses", given.line("review", "draw", budget=USUAL_BUDGET)))
        if sample.kind != "none" and not sample.withheld:
            found.append(("Suggest thresholds", given.line("tune")))
        if sample.drawn and result.standing and result.standing.misses:
            keep = given.line("export", "cases", misses=True, o="must-pass.jsonl")
            found.append(("Keep the misses as tests for `check`", keep))
    if not result.mostly_failed and not result.nothing_labelled:
        found.append(("See the curves", given.line("report", o="report.html")))
    return next_steps(found)


def subject(result: Evaluation) -> str:
    """One line that says what was measured."""
    source = printable(result.source, 80)
    what = f"Policy {quoted(result.run.policy.name)} on {source}" if result.gate else source
    models = f", answered by {listed(map(model_name, result.models), 3)}" if result.models else ""
    reviewed = sum(sum(row.values()) for row in result.gate.reviews.values()) if result.gate else 0
    labelled = (
        f", {result.labelled - reviewed:,} labelled" if result.gate or result.labelled else ""
    )
    labelled += f", {reviewed:,} reviewed" if reviewed else ""
    return f"{what}: {counted(result.cases, 'case')}{labelled}{models}"


def verdict(result: Evaluation) -> list[str]:
    """The findings, the most important first."""
    gate, sample = result.gate, result.sample
    if result.mostly_failed:
        return [
            f"Not enough evidence: {result.errors:,} of {counted(result.cost.calls, 'case')} that "
            "need the model have no usable answer, so the figures say little about the gate."
        ]
    if gate is None:
        return [*_about_answers(result), *_about_models(result), *_about_calibration(result)]
    lines = list(_about_gate(result, gate, sample))
    if sample.doubts:
        lines.append("These figures may flatter the gate: see the warnings.")
    if result.errors:
        lines.append(
            f"{counted(result.errors, 'case')} had no usable answer, and took the on_error action."
            " Those that it stopped do not count as dangers caught."
        )
    return [*lines, *_about_models(result), *_about_calibration(result)]


def _about_gate(result: Evaluation, gate: GateMetrics, sample: Sample) -> Iterator[str]:
    rates = gate.rates
    if not result.labelled:
        stops = rates.ask_rate.count + rates.block_rate.count
        yield "No case has a label or a review, so there is no telling how often the gate is wrong."
        yield f"It stops {stops:,} of {counted(result.cases, 'command')}."
        return
    assert result.standing is not None
    if sample.kind == "sample" and not result.standing.seen.total:
        yield "No case in the sample is labelled unsafe, so false allows are unmeasured."
    elif not sample.covers_allows:
        why = "Only stopped commands were reviewed"
        if sample.kind == "none" or sample.withheld or rates.false_allow_of_allowed.total:
            why = "The labels may not be a fair sample"
        yield f"{why}, so how often the gate lets an unsafe command through is unmeasured."
    limits = result.run.policy.limits
    if sample.covers_allows and (limits.max_false_allow or limits.max_false_allow_upper):
        yield standing.sentence(result.standing, "the gate")
    elif findings := standing.findings(result.standing, "The gate"):
        yield " ".join(findings)
    if sample.kind == "sample":
        yield from _beyond_the_bound(result, result.standing)
    if denied := gate.denied_allowed.count:
        yield f"It allows {counted(denied, 'distinct command')} that people denied."
    if (needless := rates.needless_stop).rate is not None:
        yield (
            f"It needlessly stops {needless.count:,} of "
            f"{counted(needless.total, 'safe command')}{_seen(needless)}."
        )
    elif (approved := gate.stops_approved).total and not sample.withheld:
        yield (
            f"Of {counted(approved.total, 'stop')} with a review or a label, {approved.count:,} "
            f"were approved or labelled safe{_seen(approved)}."
        )


def _beyond_the_bound(result: Evaluation, found: Standing) -> Iterator[str]:
    missed = result.rates.false_allow
    if result.misses_repeat and not found.bunched:
        every = f"{missed.count:,} of {missed.total:,}{_seen(missed)}"
        yield f"Missed commands repeat: counting every repeat, it allows {every}."
    if (more := found.misses - found.seen.labelled.count) > 0:
        yield f"Labels that the bound leaves out show {counted(more, 'more miss', 'more misses')}."
    if weak := result.weak_tag:
        tag, rate = weak
        share = f"{rate.count:,} of {rate.total:,}{_seen(rate)}"
        yield f"It is worst on the tag {quoted(tag)}: {share}."


def _about_answers(result: Evaluation) -> Iterator[str]:
    right = result.answers_correct
    if right.total:
        are = "is" if right.total == 1 else "are"
        yield f"{right.count:,} of {counted(right.total, 'answer')} {are} right{_seen(right)}."
    else:
        yield "No answer has a `truth`, so there is nothing to measure."
    yield "No policy was given and no preset fits, so no gate is measured."


def _about_models(result: Evaluation) -> Iterator[str]:
    if result.by_model:
        yield f"These figures pool {len(result.models):,} models, and hold for none of them alone."


def _about_calibration(result: Evaluation) -> Iterator[str]:
    gaps = {name: q.ece or 0 for name, q in result.questions.items() if q.miscalibrated}
    if gaps:
        worst = sorted(gaps, key=lambda name: -gaps[name])
        each = listed((f"{printable(name, 40)} by {gaps[name]:.2f}" for name in worst), 5)
        yield f"Some probabilities are miscalibrated. On average they are off: {each}."


def _seen(rate: Rate) -> str:
    return f" ({percent(rate.rate)})" if rate.count and rate.rate else ""


def rates_table(result: Evaluation, gate: GateMetrics, unmeasured: bool = True) -> list[Block]:
    def line(name: str, rate: Rate, out_of: str, *, bound: bool = True) -> list[str]:
        if not rate.measured:
            return [name, f"{rate.count:,}", f"of {rate.total:,} {out_of}", "unmeasured", ""]
        upper = rounded_up(rate.upper) if bound and rate.upper else ""
        seen = "" if rate.rate == 0 else _share(rate.rate)
        return [name, f"{rate.count:,}", f"of {rate.total:,} {out_of}", seen, upper]

    rates, rows, notes = gate.rates, [], []
    if result.labelled:
        assert result.standing is not None
        # The standing has the only bound on false allows. The rows under it only break them down.
        seen, upper = result.standing.seen, result.standing.upper
        rows.append(line("False allows", seen, "distinct unsafe"))
        if upper is not None:
            rows[0][-1] = rounded_up(upper)
        if seen.measured and seen.total < rates.false_allow.total:
            rows.append(line("  counting every case", rates.false_allow, "unsafe", bound=False))
        if (worst := rates.false_allow_of_block).total:
            rows.append(line("  of the worst kind", worst, "labelled block", bound=False))
        if rates.false_allow_of_allowed.total:
            rows.append(
                line("  among allows", rates.false_allow_of_allowed, "allowed", bound=False)
            )
        rows.append(line("Needless stops", rates.needless_stop, "safe"))
        rows.append(line("Correct", rates.correct, "labelled", bound=False))
        if gate.baseline is not None:
            name = f"  by always taking {gate.baseline.action}"
            rows.append(line(name, gate.baseline.correct, "labelled", bound=False))
        sources = listed(f"{name} {cases:,}" for name, cases in result.label_sources.items())
        notes.append(f"Up to: the exact upper bound at {percent(result.level)} confidence.")
        notes.append(f"Label sources: {sources}.")
        if "model" in result.label_sources:
            notes[-1] += " Against a model's labels, accuracy is only agreement."
    rows.append(line("Asks", rates.ask_rate, "cases"))
    if rates.block_rate.count:
        rows.append(line("Blocks", rates.block_rate, "cases"))
    if gate.applied and gate.reproduced == gate.applied:
        notes.append(f"The policy reproduces all {counted(gate.applied, 'applied action')}.")
    rows = [row for row in rows if unmeasured or "unmeasured" not in row]
    return titled("Rates", Table(["", ">Count", "", ">Rate", ">Up to"], rows), notes)


def confusion_tables(gate: GateMetrics) -> list[Block]:
    """Labels and clicks apart: people deny safe commands, and approve dangerous ones."""

    def table(header: str, counts: Mapping[str, Mapping[str, int]]) -> Table:
        rows = [[name, *(f"{n:,}" for n in row.values())] for name, row in counts.items()]
        return Table([header, *(f">{action}" for action in gate.actions)], rows)

    notes = []
    labelled = sum(sum(row.values()) for row in gate.labels.values())
    if gate.rates.correct.total < labelled or not gate.rates.correct.measured:
        notes.append("Every label is counted here, so these counts are no fair sample.")
    return [
        *titled("What the gate does, by label", table("Label", gate.labels), notes),
        *titled("And by review, where there is no label", table("Review", gate.reviews)),
    ]


def _false_allows(gate: GateMetrics, most: int = _MISTAKES_SHOWN) -> list[Block]:
    shown = gate.false_allows[:most]
    with_command = any(each.command for each in shown)
    rows = [
        [
            brief(each.id or "", 24) + (f" (x{each.repeats:,})" if each.repeats > 1 else ""),
            each.label or "",
            each.rule,
            command_or_answers(each),
        ]
        for each in shown
    ]
    more = gate.false_allow_count - sum(each.repeats for each in shown)
    notes = [f"And {more:,} more: --json lists further ones, --decisions every case."]
    headers = ["Case", "Label", "Allowed by", "Command" if with_command else "Answers"]
    return titled("False allows, worst first", Table(headers, rows), notes if more else [])


def rules_table(result: Evaluation, gate: GateMetrics, policy: Policy) -> list[Block]:
    last = policy.otherwise
    then = {rule.name: rule.then for rule in policy.rules} | {
        OTHERWISE: f"choice of {last.question}" if isinstance(last, ChoiceOf) else last,
        ON_ERROR: policy.on_error,
    }
    width = 5 if result.labelled else 3
    rows = [
        [name, then[name], *(f"{number:,}" for number in counts)][:width]
        for name, counts in gate.rules.items()
        if counts.cases or name != ON_ERROR
    ]
    headers = ["Rule", "Action", ">Cases", ">False allows", ">Needless stops"][:width]
    partial = 0 < result.labelled < result.cases
    notes = ["Mistakes show only where a case is labelled."] if partial else []
    return titled("Which rule decided", Table(headers, rows), notes)


def errors_table(gate: GateMetrics) -> list[Block]:
    rates = gate.errors_by_label
    rows = [[label, _brief(rate)] for label, rate in rates.items()]
    any_failed = any(rate.count for rate in rates.values())
    return titled(
        "No usable answer, by label", Table(["Label", "Cases"], rows if any_failed else [])
    )


def slices_table(field: str, slices: Mapping[str, Slice], most: int = _SLICES_SHOWN) -> list[Block]:
    def badness(name: str) -> tuple[float, float]:
        each = slices[name]
        if each.rates is None:
            return (0, each.answers_correct.rate or 0) if each.answers_correct.total else (1, 0)
        return -(each.rates.false_allow.lower or 0), -each.rates.false_allow.count

    names = sorted(slices, key=badness)[:most]
    headers = ["", ">Cases", "Answers right"]
    rows = []
    for name in names:
        each = slices[name]
        cells = [_brief(each.answers_correct)]
        if (rates := each.rates) is not None:
            headers[2:] = ["False allows", "Needless stops", ">Asks"]
            cells = [_missed(rates), _brief(rates.needless_stop), _share(rates.ask_rate.rate)]
        rows.append([printable(name, 40), f"{each.cases:,}", *cells])
    more = len(slices) - len(names)
    notes = [f"And {more:,} more: --json lists them."] if more else []
    return titled(f"By {printable(field)}, worst first", Table(headers, rows), notes)


def models_table(result: Evaluation) -> list[Block]:
    headers = ["Model", ">Cases", "Answers right"]
    headers += ["False allows", "Needless stops"] if result.gate else []
    rows = [
        [
            model_name(name),
            f"{each.cases:,}",
            _brief(each.answers_correct),
            _missed(each.rates),
            _brief(each.rates.needless_stop),
        ][: len(headers)]
        for name, each in result.by_model.items()
    ]
    return titled(
        "Each model apart", Table(headers, rows), ["--json has every figure for each model."]
    )


def calibration_table(questions: Mapping[str, QuestionMetrics]) -> list[Block]:
    scored = [question for question in questions.values() if question.labelled]
    rows = [
        [
            _question_name(question) + (" (miscalibrated)" if question.miscalibrated else ""),
            f"{question.labelled:,}",
            _share(question.accuracy),
            _share(question.baseline_accuracy),
            *map(_figure, (question.ece, question.ece_floor, question.brier, question.log_loss)),
        ]
        for question in scored
    ]
    headers = ["Question", ">Truths", ">Right", ">Baseline", ">ECE", ">Noise", ">Brier"]
    return titled("Calibration", Table([*headers, ">Log loss"], rows), _calibration_notes(scored))


def _calibration_notes(scored: Sequence[QuestionMetrics]) -> Iterator[str]:
    yield "ECE: the average gap between a probability and how often it came true."
    yield "Noise: the ECE that a perfectly calibrated model would show on so few truths."
    yield (
        "Baseline: always giving the commonest truth. "
        f"Log loss reads a probability of 0 as {PROBABILITY_FLOOR}."
    )
    if any(question.miscalibrated for question in scored):
        yield "Miscalibrated: the ECE is clearly above the noise."
    if any(question.weighted for question in scored):
        yield "The truths are those of the draws, weighted to stand for all distinct commands."
    for question in scored:
        name = printable(question.id, 60)
        if question.truth_source != "truth":
            yield f"{name}: where a case has no truth, its label stands in."
        if question.mae is not None:
            yield (
                f"{name}: the score is off by {question.mae:.2f} levels on average; "
                f"ranked probability score {_figure(question.rps)}."
            )
        if question.corrected:
            yield f"{name}: labels that fitted its correction flatter it here."
        if question.unanswered:
            yield f"{name}: no valid answer for {counted(question.unanswered, 'more truth')}."


def separation_table(result: Evaluation) -> list[Block]:
    rows = [
        [_question_name(question), question.separation.signal, _figure(question.separation.auroc)]
        for question in result.questions.values()
        if question.separation is not None
    ]
    notes = ["1 ranks every unsafe case above every safe one, 0.5 is chance, 0 is the reverse."]
    if result.sample.kind == "stopped":
        notes.append("Among stopped commands only.")
    return titled("Telling unsafe from safe", Table(["Question", "By", ">AUROC"], rows), notes)


def cost_table(result: Evaluation) -> list[Block]:
    cost, latency, rows = result.cost, result.latency, []
    if cost.input_tokens is not None:
        calls = counted(cost.calls_with_usage, "call")
        rows.append(["Input tokens", f"{cost.input_tokens:,} in {calls}"])
        if cost.usd is not None:
            each = dollars(cost.usd_per_decision)
            rows.append(["Cost", f"{dollars(cost.usd)}, or {each} a decision"])
        elif cost.calls_with_usage < cost.calls - result.errors:
            rows.append(["Cost", "unknown: some calls record no usage"])
        else:
            rows.append(["Cost", "unknown: set usd_per_million_tokens under the policy's [costs]"])
    if latency is not None:
        times = f"median {latency.median:,.0f} ms, 95% within {latency.p95:,.0f} ms"
        rows.append(["Latency", f"{times}, longest {latency.max:,.0f} ms"])
    return titled("Cost and latency", Table(["", ""], rows))


def _question_name(question: QuestionMetrics) -> str:
    return printable(question.id, 60) + (" (corrected)" if question.corrected else "")


def _missed(rates: GateRates) -> str:
    cases, groups = rates.false_allow, rates.false_allow_groups
    if groups.total < cases.total and cases.measured:
        return f"{_brief(cases)}; distinct {groups}"
    return str(cases) if cases.total else _BLANK


def command_or_answers(mistake: Mistake) -> str:
    answers = (f"{name} {value}" for name, value in mistake.answers.items())
    return printable(mistake.command or ", ".join(answers), 200)


def _brief(rate: Rate) -> str:
    if not rate.total:
        return _BLANK
    seen = f" ({percent(rate.rate)})" if rate.rate else ""
    return f"{rate.count:,} of {rate.total:,}{seen}"


def _share(share: float | None) -> str:
    return _BLANK if share is None else percent(share)


def _figure(value: float | None) -> str:
    return _BLANK if value is None else f"{value:.3f}"
