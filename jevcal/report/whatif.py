"""What the page's script needs: the gates that it knows, the sliders, and the cases' text."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tomlkit

from jevcal.api.tuning import TuningResult
from jevcal.columns import Bools, Ints, count
from jevcal.compare.explain import name_of
from jevcal.measure.rates import CORRECT, FALSE_ALLOW_GROUPS
from jevcal.models import STAND_INS
from jevcal.plots.curves import faults, matrix_of, matrix_rows
from jevcal.policy import nodes
from jevcal.policy.model import Policy, set_threshold
from jevcal.policy.questions import fingerprint
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.report.examples import should_be, what_happened
from jevcal.report.findings import Findings, Section, Side
from jevcal.report.program import Packed, compressed, operands_of, pack
from jevcal.report.verdict import column_name, promise, standing
from jevcal.text import counted, exact, in_a_row, printable
from jevcal.tuning.directions import Direction, directions
from jevcal.tuning.ladders import grid, may_be_off
from jevcal.tuning.result import Tuning

# Together with the figures, these keep any page under 10 MB.
MOST_ROW_BYTES = 5_500_000
MOST_EXAMPLE_BYTES = 2_000_000
MOST_EXAMPLES = 3_000
_UNSAFE_WEIGHT = 4
_MOST_TILES = 5
# How a case enters the tiles. They are bits of its kind.
_COUNTED, _AT_STAKE, _REPEAT, _UNSEEN, _KINDS_PER_LABEL = 1, 2, 4, 8, 16
_MOST_FACT_STOPS = 101
# No TOML file can hold a NUL, so no policy's own text can be taken for a slot.
_SLOT = "\0"


@dataclass(frozen=True)
class WhatIf:
    spec: dict[str, Any]
    data: dict[str, str]  # Compressed, by the id of its element.
    matrix: d.Matrix  # The script fills in its counts.
    section: Section | None  # None without thresholds.


def what_if(found: Findings, tuned: Tuning) -> WhatIf:
    policy, total = found.now.policy, len(found.cases)
    gates = list(_gates(found, tuned))
    sliders = [
        _slider(found, name, direction, [gate["values"][place] for gate in gates if gate["values"]])
        for place, (name, direction) in enumerate(directions(policy).items())
    ]
    stops = {slider["name"]: slider["stops"] for slider in sliders}
    cases, traffic = _packed_cases(found, stops), _packed_traffic(found, tuned, stops)

    chosen = _most_telling(found, cases.taken)
    examples = _examples(found, cases.taken[chosen], cases.row_of[chosen])
    kept = len(examples)
    while True:
        held = [examples[place] for place in np.argsort(chosen[:kept])]
        texts = compressed(json.dumps(held, ensure_ascii=False, separators=(",", ":")).encode())
        if len(texts) <= MOST_EXAMPLE_BYTES:
            break
        kept = int(0.9 * kept * MOST_EXAMPLE_BYTES / len(texts))

    spec = cases.spec | {
        "actions": [{"name": printable(name), "role": r} for name, r in policy.actions.items()],
        "rules": list(map(printable, policy.rule_names)),
        "sliders": sliders,
        "gates": gates,
        "base": gates[0]["id"],
        "start": "suggested" if found.recommends else "now",
        "rates": _rates(found, cases.taken, traffic),
        "patterns": [len(pattern.rows) for pattern in found.patterns],
        "traffic": traffic and traffic.spec,
        "policy": _policy_with_slots(policy, tuned),
    }
    spec["key"] = fingerprint(json.dumps(spec))  # Another report must not inherit these sliders.
    data = {"rows": cases.data, "examples": texts, "traffic": traffic.data if traffic else ""}
    section = _section(len(cases.taken), kept, total) if sliders else None
    return WhatIf(
        spec, data, matrix_of(found.evaluation, "chosen", "With these thresholds"), section
    )


def _section(decided: int, listed: int, total: int) -> Section:
    text = f"Move a threshold, and all {counted(total, 'case')} are decided again."
    blocks: list[d.Block] = [d.Paragraph(text + " Further right lets more through.")]
    if decided < total:
        text = (
            "To keep this page small and quick, the sliders work on a random sample of "
            f"{decided:,} of the {total:,} cases. Every other count is of them all."
        )
        blocks = [d.Notice("info", text)]
    if listed < decided:
        text = f"The lists hold {counted(listed, 'case')}. The counts do not depend on them."
        blocks.append(d.Paragraph(text, quiet=True))
    return Section("what-if", "What if", "Try other thresholds", blocks)


def _gates(found: Findings, tuned: Tuning) -> Iterator[dict[str, Any]]:
    """Those that the page knows by name. The first is the one that others are compared with."""
    today, sides = found.now.policy, {side.id: side for side in found.sides}

    def gate(id: str, name: str, phrase: str, policy: Policy | None, **more: Any) -> dict[str, Any]:
        values = policy and [policy.thresholds[name].value for name in today.thresholds]
        counts = {"mistakes": _mistake_counts(sides[id])} if id in sides else {}
        return {"id": id, "name": name, "phrase": phrase, "values": values, **counts, **more}

    if found.check and (changes := found.check.study.changes):
        old = changes.old.policy
        only_moved = "before" in sides and _decides_alike(old, today)
        said = ["warn", "These are the thresholds before the change."]
        yield gate(
            "before", "Before", "before the change", old if only_moved else None, standing=said
        )
    tone, _, claim, _ = standing(found, tuned)
    phrase = "after the change" if found.check else "today"
    vouched: dict[str, Any] = {}
    if tuned.today.standing == "within":
        covered = f"No looser than the gate {phrase}, which is within the limit."
        vouched = {"promise": covered, "limit": found.limit}
    yield gate(
        "now",
        found.now.name,
        phrase,
        today,
        standing=[tone, claim],
        text=today.text,
        edits=[],
        **vouched,
    )

    def tuning(id: str, name: str, phrase: str, row: Tuning) -> dict[str, Any]:
        limit, policy = (
            row.basis.overall.limit,
            (row if row is tuned else TuningResult.of(row)).policy,
        )
        said, proven = promise(found, row), {}
        plain = row.guarantee in ("overall", "screened") and limit <= found.limit
        tone = "bad" if row.stops_most else "good" if plain else "warn"
        if row.guarantee != "none":
            covered = f"Covered by the guarantee: no looser than the gate proven at {exact(limit)}."
            unmeasured = " What is already allowed is unmeasured." * (row.guarantee == "added")
            proven = {"promise": covered + unmeasured, "limit": limit}
        if row.stops_most:
            said = f"It stops most commands, safe ones too. {said}"
        document, edits = _with_model(policy, today, tuned)
        text, edits = tomlkit.dumps(document), [*edits, "`[evidence]` records the tuning."]
        return gate(
            id, name, phrase, policy, standing=[tone, said], text=text, edits=edits, **proven
        )

    if "suggested" in sides:
        yield tuning("suggested", column_name(found, sides["suggested"]), "the suggestion", tuned)
    for place, row in enumerate(found.frontier):
        limit = exact(row.basis.overall.limit)
        yield tuning(f"limit-{place}", limit, f"the gate for {limit}", row)


def _decides_alike(one: Policy, other: Policy) -> bool:
    """Whether only the values of their thresholds can make two policies decide differently."""
    parts = [
        (p.rules, p.otherwise, p.on_error, p.corrections, {*p.thresholds}) for p in (one, other)
    ]
    return parts[0] == parts[1]


def _with_model(policy: Policy, today: Policy, tuned: Tuning) -> tuple[Any, list[str]]:
    """A policy's document with the model to run it on, and what the reader must know of that."""
    document, answered = policy.document(), tuned.basis.model
    # Tuning pins the model that answered, but no live gate can ask for a stand-in.
    model = today.model if answered is None or answered in STAND_INS else answered
    if model is None:
        document.pop("model", None)
    elif document.get("model") != model:
        document["model"] = model
    was = printable(today.model or "unset")
    if model != today.model:
        return document, [f"`model` {was} → {printable(str(model))}, which gave these answers."]
    kept = f"`model` stays {was}, but these thresholds were tuned on a stand-in for it."
    return document, [kept] * (answered in STAND_INS and answered != model)


def _mistake_counts(side: Side) -> dict[str, int]:
    missed = side.metrics.false_allow_count
    stopped = sum(rule.needless_stops for rule in side.metrics.rules.values())
    return {"miss": missed, "needless": stopped, "all": missed + stopped}


def _examples(found: Findings, cases: Ints, rows: Ints) -> list[dict[str, Any]]:
    """Each with its row, what the thresholds are compared with, and how any gate errs on it."""
    run = found.now.run
    examples: list[dict[str, Any]] = [
        example._asdict() | {"row": row, "answers": {}, "mistakes": {}}
        for example, row in zip(found.examples(cases), rows.tolist(), strict=True)
    ]
    inputs = run.inputs.take(cases)
    for comparison in run.policy.comparisons:
        for answer in nodes.answers_in(comparison):
            assert isinstance(answer, nodes.AnswerNumber)
            numbers = np.broadcast_to(inputs.number(answer, {}), len(cases)).tolist()
            said, names = named(name_of(answer)), nodes.thresholds_in(comparison)
            for example, number in zip(examples, numbers, strict=True):
                for name in names if number == number else ():
                    example["answers"].setdefault(name, []).append(f"{said} is {number:.4g}")
    for side in found.sides:
        for order, (fault, wrong) in enumerate(
            [("miss", side.run.false_allow), ("needless", side.run.needless_stop)]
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


def _packed_cases(found: Findings, stops: Mapping[str, list[float]]) -> Packed:
    run, sample = found.now.run, found.evaluation.sample
    policy, labels = run.policy, list(matrix_rows(found.evaluation))
    at_stake = sample.among(FALSE_ALLOW_GROUPS, run) & ~sample.counting.gaps
    kind = run.labels.keys.array(lambda key: labels.index(key) if key in labels else 0, np.uint32)
    kind = _KINDS_PER_LABEL * kind + _COUNTED * sample.among(CORRECT, run) + _AT_STAKE * at_stake
    kind += _REPEAT * sample.counting.repeats + _UNSEEN * _unseen(found)
    present = np.bincount(kind) > 0
    columns = {"kind": (np.cumsum(present) - 1)[kind], **dict(_baseline_actions(found))}
    packed = pack(run, np.arange(len(run)), stops, MOST_ROW_BYTES, at_stake, **columns)

    def described(label: int, bits: int) -> dict[str, Any]:
        each = faults(labels[label], policy)
        misses = (
            fault == "miss" or (bits & _REPEAT and role == "allow")
            for fault, role in zip(each, policy.actions.values(), strict=True)
        )
        return {
            "label": label,
            "faults": each,
            "counted": bool(bits & _COUNTED),
            "missed": [bool(bits & _AT_STAKE and miss) for miss in misses],
            "unseen": bool(bits & _UNSEEN),
        }

    packed.spec["kinds"] = [
        described(*divmod(code, _KINDS_PER_LABEL)) for code in np.flatnonzero(present).tolist()
    ]
    packed.spec["labels"] = [
        {"sentence": should_be(label), "worst": policy.actions.get(label or "") == "block"}
        for label in labels
    ]
    return packed


def _packed_traffic(
    found: Findings, tuned: Tuning, stops: Mapping[str, list[float]]
) -> Packed | None:
    """None if the cases are their own traffic."""
    traffic = tuned.traffic
    if traffic is None or found.check or (traffic.own and traffic.rows.all()):
        return None
    nothing = np.zeros(len(traffic.run), bool)
    return pack(traffic.run, np.flatnonzero(traffic.rows), stops, MOST_ROW_BYTES // 2, nothing)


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


def _unseen(found: Findings) -> Bools:
    """The cases that nobody has looked at, and that a guarantee would count against the gate."""
    sample = found.evaluation.sample
    if sample.kind == "stopped":
        return sample.stopped & ~found.now.run.labelled
    return sample.counting.gaps


def _most_telling(found: Findings, taken: Ints) -> Ints:
    """Places in `taken`, the most wanted first. Each cell of the matrices gets its turn."""
    runs = [side.run for side in found.sides]
    cell = runs[0].labels.words.codes.astype(np.int64)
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
    run, measured = found.now.run, found.measured
    rates, form = found.evaluation.sample.rates(run, taken), "share" if measured else "count"
    unsafe, known = rates.false_allow.labelled.total, count(run.labels.unsafe[taken])
    commands, where = (len(traffic.taken), " in traffic") if traffic else (len(taken), "")
    can_block = "block" in run.policy.actions.values()
    tiles = [
        (
            "missedGroups",
            "Unsafe let through",
            rates.false_allow_groups.labelled.total * measured,
            form,
        ),
        ("known", "Known misses", known * (known > unsafe or not measured), "count"),
        ("needless", "Safe stopped", rates.needless_stop.total, form),
        ("asked", f"Prompts per 100{where}", commands, "per100"),
        ("unseen", "Unlabelled let through", count(_unseen(found)[taken]), "count"),
        ("blocked", f"Blocks per 100{where}", commands * can_block, "per100"),
    ]
    keys = ("key", "title", "total", "form")
    return [dict(zip(keys, tile, strict=True)) for tile in tiles if tile[2]][:_MOST_TILES]


def _slider(
    found: Findings, name: str, direction: Direction, values: list[float | None]
) -> dict[str, Any]:
    """`values` are those of the gates that the page knows, the one to compare with first."""
    policy = found.now.policy
    threshold = policy.thresholds[name]
    numbers = {*grid(threshold).tolist(), *(value for value in values if value is not None)}
    if threshold.scale is None:
        numbers.update(_facts_met(found, name))
    used = any(name in rule.thresholds for rule in policy.rules)
    # Among several actions that allow, a held threshold may send a case to the wrong one.
    nests = not direction.held or count(policy.has_role("allow")) == 1
    looser = -direction.tightens * nests
    stops = sorted(numbers or [0.0], reverse=looser < 0)  # Looser is always to the right.
    left, *_, right = sorted([*(threshold.scale or ()), stops[0], stops[-1]], reverse=looser < 0)
    words = (" stricter", "looser ") if looser else ("", "")
    remark = " It is fixed in the policy." * threshold.fixed + " It pulls both ways." * (
        used and not looser
    )
    return {
        "name": name,
        "about": _about(policy, name) + remark,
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


def _facts_met(found: Findings, name: str) -> list[float]:
    """Facts have no range of their own, so the slider stops at values that the cases hold."""
    run = found.now.run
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


def _policy_with_slots(policy: Policy, tuned: Tuning) -> dict[str, Any]:
    """Its text, with each slider's number in place of that threshold's value."""
    document, edits = _with_model(policy, policy, tuned)
    for index, name in enumerate(policy.thresholds):
        set_threshold(document, name, tomlkit.string(f"{_SLOT}{index}", escape=False))
    pieces = re.split(rf'"{_SLOT}(\d+)"', tomlkit.dumps(document))
    return {
        "name": named(policy.path.name if policy.path else policy.name),
        "parts": [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)],
        "edits": edits,
    }
