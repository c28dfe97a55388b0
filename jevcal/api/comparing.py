"""`jevcal.compare` and `jevcal.drift`, and their results."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jevcal.api import GivenCases, GivenPolicy, as_cases, as_policy, store_path
from jevcal.cases.loading import fitting_preset
from jevcal.cases.table import Cases
from jevcal.compare import side_by_side
from jevcal.compare.drift import Drift, find_drift, read_log, split_by_model, split_by_time
from jevcal.compare.findings import EXIT_CODES
from jevcal.errors import InputError
from jevcal.measure.cautions import check_wording
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits, false_allow_limits, parse_level
from jevcal.policy.model import Policy
from jevcal.present import comparison, html
from jevcal.present import drift as drift_words
from jevcal.present.document import Block, with_warnings
from jevcal.present.markdown import as_markdown
from jevcal.secrets import for_output
from jevcal.store.names import names_files
from jevcal.text import counted


class _Result:
    def __init__(self, blocks: Iterable[Block], figures: dict[str, Any], exit_code: int) -> None:
        self._blocks, self._figures, self.exit_code = list(blocks), figures, exit_code
        self.warnings: tuple[str, ...] = tuple(figures["warnings"])

    def to_dict(self) -> dict[str, Any]:
        """As `--json`."""
        return dict(for_output(self._figures))

    def to_markdown(self) -> str:
        return as_markdown(with_warnings(self._blocks, self.warnings))

    def _repr_html_(self) -> str:
        return html.for_notebook(self._blocks, self.warnings)


class CompareResult(_Result):
    """`winner` is the run that is clearly better at equal safety, if one is."""

    def __init__(self, facts: side_by_side.Comparison) -> None:
        ranking = facts.ranking
        outcome = EXIT_CODES["unproven" if ranking and not ranking.ranked else "passed"]
        super().__init__(comparison.blocks(facts), comparison.as_dict(facts), outcome)
        self.facts = facts
        self.winner = ranking.winner.name if ranking and ranking.winner else None

    def __repr__(self) -> str:
        ranked = self._figures["equal_safety"]
        runs = counted(len(self.facts.rows), "run")
        return f"<Comparison of {runs}{'. ' + ranked['verdict'] if ranked else ''}>"


class DriftResult(_Result):
    """`drifted` is None when there is too little to compare."""

    def __init__(self, facts: Drift) -> None:
        figures = drift_words.as_dict(facts)
        super().__init__(drift_words.blocks(facts), figures, EXIT_CODES[facts.outcome])
        self.facts = facts
        self.drifted: bool | None = figures["drift"]
        self.verdict: str = figures["verdict"]

    def __repr__(self) -> str:
        return f"<{self.verdict}>"


def compare(
    runs: "GivenCases | Sequence[GivenCases] | Mapping[str, GivenCases]",
    policy: GivenPolicy | Sequence[GivenPolicy] | None = None,
    *,
    max_false_allow: GivenLimits | None = None,
    level: float = DEFAULT_LEVEL,
) -> CompareResult:
    """Put runs of the same cases side by side, each tested against the first.

    `runs` is a list, a dict by name, or a stored dataset, which stands for all its runs. Give one
    policy, or one for each run. With `max_false_allow`, each run is tuned to that limit and ranked.
    """
    limits = false_allow_limits(max_false_allow) if max_false_allow is not None else None
    several = isinstance(policy, list | tuple)
    given: Any = policy if several else [] if policy is None else [policy]
    gates, named = list(map(as_policy, given)), _named_runs(runs)
    if len(gates) > 1 and len(named) not in (1, len(gates)):
        raise InputError(
            f"There are {counted(len(named), 'run')} and {len(gates)} policies. "
            "Give --policy once, or once for each run."
        )
    if len(gates) > len({name for name, _ in named}):  # The policies are what differs.
        titles = _shortened([str(gate.path or gate.name) for gate in gates])
        named = [(title, named[at % len(named)][1]) for at, title in enumerate(titles)]
    chosen = [
        side_by_side.NamedRun(
            name, cases, gates[at % len(gates)] if gates else fitting_preset(cases)
        )
        for at, (name, cases) in enumerate(named)
    ]
    return CompareResult(side_by_side.compare(chosen, parse_level(level), limits))


def _named_runs(runs: Any) -> list[tuple[str, Cases]]:
    if isinstance(runs, Mapping):
        named = [(str(name), as_cases(each)) for name, each in runs.items()]
    else:
        if isinstance(runs, str):
            runs = runs_of(runs, store_path(None))
        elif not isinstance(runs, list | tuple) or any(isinstance(each, Mapping) for each in runs):
            runs = [runs]
        opened = list(map(as_cases, runs))
        names = _shortened([cases.name for cases in opened])
        if len(set(names)) < len(set(map(id, opened))):  # Such as two DataFrames.
            names = [f"{name} {number}" for number, name in enumerate(names, 1)]
        named = list(zip(names, opened, strict=True))
    if not named:
        raise InputError("There is no run to compare.")
    return named


def runs_of(source: str, db: Path) -> list[str]:
    """A stored dataset's answered runs. Any other source stands for itself."""
    if "@" in source or names_files([source], db):
        return [source]
    from jevcal.store.store import Store

    with Store.open(db) as store:
        return [run.source for run in store.runs_of(source) if run.models] or [source]


def _shortened(paths: list[str]) -> list[str]:
    """Without the folder that they share.

    >>> _shortened(["runs/old/a.jsonl", "runs/new/a.jsonl"])
    ['old/a.jsonl', 'new/a.jsonl']
    """
    split = [path.rstrip("/").split("/") for path in paths]
    while split and all(len(parts) > 1 and parts[0] == split[0][0] for parts in split):
        split = [parts[1:] for parts in split]
    return ["/".join(parts) for parts in split]


def drift(
    cases: GivenCases,
    policy: GivenPolicy | None = None,
    *,
    baseline_cases: "GivenCases | None" = None,
    since: str | None = None,
    baseline_model: str | None = None,
    level: float = DEFAULT_LEVEL,
) -> DriftResult:
    """Say whether actions, answers or the served model have changed. No labels are needed.

    Compare with an earlier log, with the cases before `since` (a date, or a span such as "7d"), or
    with one served model's cases. Actions are the recorded ones, unless there is a `policy`.
    """
    if sum(each is not None for each in (baseline_cases, since, baseline_model)) != 1:
        raise InputError(
            "Say what to compare with, by exactly one of --baseline-source OLD, --since 7d and "
            "--baseline-model MODEL."
        )
    gate: Policy | None = None if policy is None else as_policy(policy)
    current = as_cases(cases)
    logs = [current] if baseline_cases is None else [as_cases(baseline_cases), current]
    recorded = gate is None and all(each.present("applied").any() for each in logs)
    if gate is not None:
        for each in logs:
            check_wording(each, gate, each.inputs(gate))
    preset = None if gate else fitting_preset(current)
    sides = [read_log(each, gate or preset, recorded=recorded) for each in logs]
    if since is not None:
        old, new = split_by_time(sides[0], current.times(), str(since))
    elif baseline_model is not None:
        old, new = split_by_model(sides[0], baseline_model)
    else:
        old, new = sides
    return DriftResult(find_drift(old, new, level, preset.name if preset else None))
