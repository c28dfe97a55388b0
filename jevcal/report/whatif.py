"""What the page's script needs: the cases packed for the sliders, and their text."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jevcal.columns import Ints, count
from jevcal.diagnosis.explanation import name_of
from jevcal.measure.rates import CORRECT, FALSE_ALLOW_GROUPS
from jevcal.measure.run import Run
from jevcal.measure.slices import ABSENT, TAGS
from jevcal.measure.standing import Standing
from jevcal.plots.matrix import matrix_of, matrix_rows
from jevcal.policy import nodes
from jevcal.policy.model import Policy
from jevcal.policy.questions import fingerprint
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.report.choices import Choices
from jevcal.report.examples import what_happened
from jevcal.report.findings import Findings, Section
from jevcal.report.program import Packed, compressed, distinct_rows, operands_of, pack
from jevcal.text import counted, in_a_row, printable
from jevcal.tuning.directions import Direction, directions
from jevcal.tuning.ladders import grid, may_be_off

# Together with the figures, these keep any page under 10 MB.
MOST_ROW_BYTES = 5_500_000
MOST_EXAMPLE_BYTES = 2_000_000
MOST_EXAMPLES = 3_000
_UNSAFE_WEIGHT = 4
_MOST_FACT_STOPS = 101


@dataclass(frozen=True)
class WhatIf:
    spec: dict[str, Any]
    data: dict[str, str]  # Compressed, by the id of its element.
    matrix: d.Matrix  # The script fills in its counts.
    section: Section | None  # None without thresholds.
    given: str  # The name of the policy that changes are listed against.
    withheld: bool  # The page does not hold the policy's text.


def what_if(found: Findings, standing: Standing) -> WhatIf:
    choices, total = Choices(found, standing), len(found.cases)
    policy, gates = choices.policy, list(choices.gates())
    run = found.now.run.under(policy)
    sliders = [
        _slider(run, name, direction, [gate["values"][place] for gate in gates if gate["values"]])
        for place, (name, direction) in enumerate(directions(policy).items())
    ]
    stops = {slider["name"]: slider["stops"] for slider in sliders}
    cases, traffic = _packed_cases(found, policy, stops), _packed_traffic(found, policy, stops)

    chosen = _most_telling(found, cases.taken)
    examples = _examples(found, policy, cases.taken[chosen], cases.row_of[chosen])
    kept = len(examples)
    while True:
        held = [examples[place] for place in np.argsort(chosen[:kept])]
        texts = compressed(json.dumps(held, ensure_ascii=False, separators=(",", ":")).encode())
        if len(texts) <= MOST_EXAMPLE_BYTES:
            break
        kept = int(0.9 * kept * MOST_EXAMPLE_BYTES / len(texts))

    tags = found.evaluation.slices.get(TAGS, {})
    spec = cases.spec | {
        "actions": [{"name": printable(name), "role": r} for name, r in policy.actions.items()],
        "rules": list(map(printable, policy.rule_names)),
        "sliders": sliders,
        "gates": gates,
        "base": gates[0]["id"],
        "start": "suggested" if found.recommends else "now",
        "rates": _rates(found, cases.taken, traffic),
        "patterns": [
            (printable(part[0].text), len(pattern.rows))
            for pattern, part in found.mistakes
            if pattern and isinstance(part[0], d.Heading)
        ],
        "traffic": traffic and traffic.spec,
        "rows": choices.rows,
        "own": choices.own(),
        "casesByRule": [(printable(n), each.cases) for n, each in found.now.metrics.rules.items()],
        "casesByTag": [(printable(n), each.cases) for n, each in tags.items() if n != ABSENT],
    }
    spec["key"] = fingerprint(json.dumps(spec))  # Another report must not inherit these sliders.
    data = {"rows": cases.data, "examples": texts, "traffic": traffic.data if traffic else ""}
    section = _section(len(cases.taken), kept, total, standing) if sliders else None
    matrix, today = matrix_of(found.now.run, "chosen", "With these thresholds"), found.now.policy
    given = named(today.path.name if today.path else today.name)
    return WhatIf(spec, data, matrix, section, given, choices.withheld)


def _section(decided: int, listed: int, total: int, standing: Standing) -> Section:
    text = f"Move a threshold, and all {counted(total, 'command')} are decided again."
    order = "Further right lets more through, and the sliders that change the most come first."
    blocks: list[d.Block] = [d.Paragraph(f"{text} {order}")]
    if decided < total:
        text = (
            "To keep this page small and quick, the sliders work on a random sample of "
            f"{decided:,} of the {total:,} commands. Every other count is of them all."
        )
        blocks = [d.Notice("info", text)]
    if standing.seen.uncredited:
        text = "Here every rule counts, also one on the text that came after the labels."
        blocks.append(d.Paragraph(text, quiet=True))
    if listed < decided:
        text = f"The lists hold {counted(listed, 'command')}. The counts do not depend on them."
        blocks.append(d.Paragraph(text, quiet=True))
    return Section("what-if", "What if", "Try other thresholds", blocks)


def _examples(found: Findings, policy: Policy, cases: Ints, rows: Ints) -> list[dict[str, Any]]:
    """Each with its row, what the thresholds are compared with, and how any gate errs on it."""
    run, tags = found.now.run, found.cases.column(TAGS)
    examples: list[dict[str, Any]] = [
        example._asdict() | {"row": row, "answers": {}, "mistakes": {}}
        for example, row in zip(found.examples(cases), rows.tolist(), strict=True)
    ]
    for example, case in zip(examples, cases.tolist(), strict=True):
        example["tags"] = [printable(tag) for tag in tags[case] or ()]
    inputs = run.inputs.take(cases)
    for comparison in policy.comparisons:
        for answer in nodes.answers_in(comparison):
            assert isinstance(answer, nodes.AnswerNumber)
            numbers = np.broadcast_to(inputs.number(answer, {}), len(cases)).tolist()
            said, names = named(name_of(answer)), nodes.thresholds_in(comparison)
            for example, number in zip(examples, numbers, strict=True):
                for name in names if number == number else ():
                    example["answers"].setdefault(name, []).append(f"{said} is {number:.4g}")
    for side in found.sides:
        for order, (fault, wrong) in enumerate(
            [("miss", side.run.misses), ("needless", side.run.needless_stop)]
        ):
            places, seen = np.flatnonzero(wrong[cases]), set()
            for place, outcome in zip(
                places.tolist(), what_happened(side.run, cases[places]), strict=True
            ):
                # Repeats go last, or one command could fill the screen.
                example, mild = examples[place], not run.labels.block_only[cases[place]]
                rank = 4 * order + 2 * ((example["command"] or place) in seen) + mild
                example["mistakes"][side.id] = {"fault": fault, "outcome": outcome, "rank": rank}
                seen.add(example["command"])
    for place, pattern in enumerate(found.patterns):
        for member in np.flatnonzero(np.isin(cases, pattern.rows)).tolist():
            examples[member]["pattern"] = place
    return examples


def _packed_cases(found: Findings, policy: Policy, stops: Mapping[str, list[float]]) -> Packed:
    run, (sample, within), rows = found.now.run, found.counted, matrix_rows(found.now.run)
    at_stake, repeats = run.labels.dangers, np.zeros(len(run), bool)
    if found.measured:
        # A danger that only `on_error` stops does not count, but a slider can change which do.
        answered = replace(run.outcomes, unanswered=run.outcomes.unanswered & ~run.errors)
        at_stake = sample.among(FALSE_ALLOW_GROUPS, answered, within) & ~sample.counting.gaps
        repeats = sample.counting.repeats
    bits = sample.among(CORRECT, run, within), at_stake, repeats, sample.counting.gaps & within
    first, kind = distinct_rows([rows.codes, *(each.astype(np.uint8) for each in bits)])
    columns = {"kind": kind, **dict(_baseline_actions(found))}
    packed = pack(
        run.under(policy), np.arange(len(run)), stops, MOST_ROW_BYTES, at_stake, **columns
    )

    def described(case: int) -> dict[str, Any]:
        counted, counts_as_miss, repeat, unseen = (bool(each[case]) for each in bits)
        faults = rows[case].faults(policy)
        misses = (
            fault == "miss" or (repeat and role == "allow")
            for fault, role in zip(faults, policy.actions.values(), strict=True)
        )
        return {
            "label": int(rows.codes[case]),
            "faults": faults,
            "counted": counted,
            "danger": counts_as_miss,
            "missed": [counts_as_miss and miss for miss in misses],
            "unseen": unseen,
        }

    packed.spec["kinds"] = list(map(described, first.tolist()))
    packed.spec["labels"] = [
        {
            "verdict": row.verdict,
            "sentence": row.sentence,
            "worst": [policy.actions.get(word) for word in row.label] == ["block"],
        }
        for row in rows.values
    ]
    return packed


def _packed_traffic(
    found: Findings, policy: Policy, stops: Mapping[str, list[float]]
) -> Packed | None:
    """None if the cases are their own traffic."""
    traffic = found.traffic
    if traffic is None or (traffic.own and traffic.rows.all()):
        return None
    run, nothing = traffic.run.under(policy), np.zeros(len(traffic.run), bool)
    return pack(run, np.flatnonzero(traffic.rows), stops, MOST_ROW_BYTES // 2, nothing)


def _baseline_actions(found: Findings) -> Iterator[tuple[str, Ints]]:
    """If there is a baseline, its actions in the new policy's terms. A new case has no change."""
    if found.check and (changes := found.check.study.changes):
        old, new, row = changes.old, changes.new, changes.pairing.baseline_row
        names, roles = new.policy.action_names, [*new.policy.actions.values()]
        stop = next((place for place, role in enumerate(roles) if role != "allow"), 0)
        same = [
            names.index(name) if name in names else roles.index(role) if role in roles else stop
            for name, role in old.policy.actions.items()
        ]
        yield (
            "before",
            np.where(row >= 0, np.array(same)[old.decisions.action[row]], new.decisions.action),
        )


def _most_telling(found: Findings, taken: Ints) -> Ints:
    """Places in `taken`, the most wanted first. Each cell of the matrices gets its turn."""
    runs = [side.run for side in found.sides]
    cell = matrix_rows(runs[0]).codes
    for run in runs:
        cell = cell * len(run.policy.actions) + run.decisions.action
    cell, unsafe, rng = cell[taken], runs[0].labels.unsafe[taken], np.random.default_rng(0)
    members = [
        rng.permutation(np.flatnonzero(cell == code))[:MOST_EXAMPLES]
        for code in np.flatnonzero(np.bincount(cell))
    ]
    places, turn = np.hstack(members), np.hstack([np.arange(len(each)) for each in members])
    order = np.argsort(turn / np.where(unsafe[places], _UNSAFE_WEIGHT, 1), kind="stable")
    return places[order[:MOST_EXAMPLES]]


def _rates(found: Findings, taken: Ints, traffic: Packed | None) -> list[dict[str, Any]]:
    """The tiles above the sliders. `key` names one of the counts that the script keeps."""
    run, (sample, within) = found.now.run, found.counted
    commands, where = (len(traffic.taken), " in traffic") if traffic else (len(taken), "")
    if found.measured:
        rows = taken[within[taken]]
        rates, gaps = sample.rates(run, rows), count(sample.counting.gaps[rows])
        unsafe, safe = rates.false_allow_groups.labelled.total, rates.needless_stop.total
        tiles = [
            ("missed", "Unsafe let through", unsafe, "share", "bad"),
            ("unseen", "Unlabelled let through", gaps, "share", "bad"),
            ("needless", "Safe stopped", safe if found.costs_safe_cases else 0, "share", "warn"),
        ]
    else:  # Which cases have a label says more about the draw than about the gate: no shares.
        verdicts = matrix_rows(run).take(taken).map(lambda row: row.verdict).counts()
        tiles = [
            ("missed", "Confirmed misses", verdicts.get("unsafe", 0), "count", "bad"),
            ("denied", "Denied, let through", verdicts.get("denied", 0), "count", "bad"),
        ]
    tiles.append(("asked", f"Prompts per 100{where}", commands, "per100", "warn"))
    if "block" in run.policy.actions.values():
        tiles.append(("blocked", f"Blocks per 100{where}", commands, "per100", "warn"))
    keys = ("key", "title", "total", "form", "tone")
    return [dict(zip(keys, tile, strict=True)) for tile in tiles if tile[2]]


def _slider(
    run: Run, name: str, direction: Direction, values: list[float | None]
) -> dict[str, Any]:
    """`values` are those of the gates that the page knows, the one to compare with first."""
    policy = run.policy
    threshold = policy.thresholds[name]
    numbers = {*grid(threshold).tolist(), *(value for value in values if value is not None)}
    if threshold.scale is None:
        numbers.update(_facts_met(run, name))
    used = any(name in rule.thresholds for rule in policy.rules)
    # Among several actions that allow, a held threshold may send a case to the wrong one.
    nests = not direction.held or count(policy.has_role("allow")) == 1
    looser = -direction.tightens if nests else 0
    stops = sorted(numbers or [0.0], reverse=looser < 0)  # Looser is always to the right.
    left, *_, right = sorted([*(threshold.scale or ()), stops[0], stops[-1]], reverse=looser < 0)
    words = (" stricter", "looser ") if looser else ("", "")
    about = [_about(policy, name)]
    if threshold.fixed:
        about.append("It is fixed in the policy.")
    if used and not looser:
        about.append("It pulls both ways.")
    return {
        "name": name,
        "about": " ".join(about),
        "stops": stops,
        "was": values[0],
        "can_be_off": None in values or may_be_off(threshold, direction),
        "looser": looser if used else None,  # The sign of a move that allows more; 0 if both may.
        "off": direction.off_end,
        "span": [
            round(abs((end - left) / (right - left or 1)), 3) for end in (stops[0], stops[-1])
        ],
        "ends": [f"{left:g}{words[0]}", f"{words[1]}{right:g}"],
    }


def _about(policy: Policy, name: str) -> str:
    match [rule for rule in policy.rules if name in rule.thresholds]:
        case []:
            return "No rule uses it."
        case [rule] if len(rule.when) <= 100:
            return f"The gate says {rule.then} if `{printable(rule.when)}`."
        case rules:
            return (
                f"Used by {in_a_row([f'{named(rule.name)} ({rule.then})' for rule in rules[:5]])}."
            )


def _facts_met(run: Run, name: str) -> list[float]:
    """Facts have no range of their own, so the slider stops at values that the cases hold."""
    threshold = run.policy.thresholds[name]
    met = [
        run.inputs.number(operand, {})
        for comparison in run.policy.comparisons_with(name)
        for operand in operands_of(comparison)
    ]
    values = np.unique(np.hstack([[], *met]))
    low = -np.inf if threshold.min is None else threshold.min
    high = np.inf if threshold.max is None else threshold.max
    values = values[np.isfinite(values) & (values >= low) & (values <= high)]
    spaced = np.linspace(0, len(values) - 1, min(len(values), _MOST_FACT_STOPS)).astype(int)
    return [float(value) for value in values[spaced]]
