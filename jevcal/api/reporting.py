"""`jevcal.report`, and its result."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from jevcal import secrets
from jevcal.api import GivenCases, GivenPolicy, as_cases, opened, opened_baseline
from jevcal.cases.table import Cases
from jevcal.compare.check import check_run
from jevcal.errors import InputError
from jevcal.files import as_path, refuse_overwrite
from jevcal.measure.evaluate import evaluate_run
from jevcal.measure.run import apply_policy
from jevcal.measure.slices import slice_fields
from jevcal.measure.standing import own_limits, standing_against
from jevcal.policy.limits import DEFAULT_LEVEL, GivenLimits, false_allow_limits
from jevcal.policy.model import Policy
from jevcal.present.steps import Given
from jevcal.report.contents import HTML, MARKDOWN, write
from jevcal.report.findings import Findings
from jevcal.report.page import ImageFormat
from jevcal.stats.calibration import DEFAULT_BINS
from jevcal.text import quoted
from jevcal.tuning.tune import stop_budget, tune_run

_TEXT_FIELDS = ("command", "context", "state", "group", "error")


@dataclass(frozen=True)
class Report:
    path: Path
    figures: tuple[Path, ...]  # Beside a Markdown report.
    status: str
    headline: str
    guarantee: str
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "figures": list(map(str, self.figures)),
            "status": self.status,
            "headline": self.headline,
            "guarantee": self.guarantee,
            "warnings": list(self.warnings),
        }


def report(
    cases: GivenCases,
    policy: GivenPolicy | None,
    path: str | PathLike[str],
    *,
    max_false_allow: GivenLimits | None = None,
    max_needless_stop: float | str | None = None,
    level: float = DEFAULT_LEVEL,
    baseline_policy: GivenPolicy | None = None,
    baseline_cases: "GivenCases | None" = None,
    traffic: "GivenCases | None" = None,
    by: str | Sequence[str] | None = None,
    bins: int = DEFAULT_BINS,
    commands: bool = True,
    mask_secrets: bool = True,
    figures: ImageFormat = "svg",
    given: Given | None = None,
    command_line: str | None = None,
) -> Report:
    """Evaluate and tune `policy` on `cases`, check it against any baseline, and write it all up.

    A `path` that ends in .html gets one offline page. One that ends in .md gets Markdown, with
    its `figures` in a folder beside it. With `commands` false, no case's command, context or state
    is written. The limits and `traffic` are as for `tune`. The commands that the page advises name
    the cases as `given` does, and `command_line` is shown as the way to make it again.
    """
    limits = None if max_false_allow is None else false_allow_limits(max_false_allow)
    path, budget, fields = as_path(path), stop_budget(max_needless_stop, limits), slice_fields(by)
    check_settings(path, fields, commands=commands, figures=figures)
    cases, policy = opened(cases, policy)
    baseline_policy, baseline_cases = opened_baseline(baseline_policy, baseline_cases)
    log = None if traffic is None else _without_folders(as_cases(traffic))
    has_baseline = baseline_policy is not None or baseline_cases is not None
    if (log is not None or budget is not None) and (policy is None or has_baseline):
        flag = "--max-needless-stop" if log is None else "--traffic"
        raise InputError(f"{flag} is for tuning a policy, so it needs one, and no baseline.")
    read = (cases, policy, baseline_cases, baseline_policy, log)
    inputs = [file for each in read if each is not None for file in each.files]
    refuse_overwrite(path, inputs)

    run, checked = apply_policy(_without_folders(cases), policy), None
    if has_baseline:
        old = None
        if baseline_cases is not None and not (baseline_cases is cases and baseline_policy):
            old = _without_folders(baseline_cases)
        checked = check_run(run, baseline_policy, old, level=level)
    sample = checked.study.sample if checked else None
    result = evaluate_run(run, sample, bins=bins, by=fields, level=level, candidate=bool(checked))
    tuned, standing = None, None
    if run.has_policy and not result.mostly_failed and checked:
        standing = standing_against(run, result.sample, limits or own_limits(run), level)
    elif run.has_policy and not result.mostly_failed:
        tuned = tune_run(
            run, result.sample, limits, level=level, traffic=log, max_needless_stop=budget
        )
        standing = tuned.today
    given = given or _as_given(cases, policy)
    found = Findings(result, standing, tuned, checked, commands, given)
    with secrets.showing(secrets.are_shown() or not mask_secrets):
        first, images = write(found, path, figures, command_line)
        guarantee = tuned.guarantee if tuned else "none"
        headline = secrets.for_output(first.summary)
        return Report(path, images, first.answer.status, headline, guarantee, found.warnings)


def check_settings(path: Path, by: Sequence[str], *, commands: bool, figures: str) -> None:
    """Refuse what cannot work, before any case is read."""
    if path.suffix.lower() not in HTML + MARKDOWN:
        raise InputError(
            f"Cannot tell which format {quoted(path.name)} should have. End the name in .html, "
            "or in .md for Markdown. For a PDF, print the page from a browser."
        )
    if figures not in get_args(ImageFormat):
        raise InputError(f"Figures can be svg or png, not {quoted(figures)}.")
    for field in () if commands else by:
        if field.strip().lower().partition(".")[0] in _TEXT_FIELDS:
            raise InputError(
                f"Slices by {quoted(field)} would show the text that --no-commands leaves out. "
                "Drop one of the two."
            )


def _without_folders(cases: Cases) -> Cases:
    """The same cases under a shorter name: folders mean nothing to a reader elsewhere."""
    renamed = copy.copy(cases)
    renamed.name = Path(cases.name).name or cases.name
    renamed.locate = lambda position: (place := cases.locate(position)) and Path(place).name
    return renamed


def _as_given(cases: Cases, policy: Policy | None) -> Given:
    files = [] if cases.stored else [file.name for file in cases.files]
    source = [cases.name] if cases.name.startswith("builtin:") or not files else files
    if policy is None:
        return Given(source)
    return Given(source, policy.path.name if policy.path else policy.name)
