"""From cases and a policy to a report on disk."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

from jevcal.api import GivenCases, GivenPolicy, as_cases, opened, opened_baseline
from jevcal.api.tuning import TuningResult
from jevcal.cases.table import Cases
from jevcal.compare.check import check_run
from jevcal.errors import InputError
from jevcal.files import as_path, refuse_overwrite, replacing, write_text
from jevcal.measure.evaluate import evaluate_run
from jevcal.measure.run import apply_policy
from jevcal.measure.slices import slice_fields
from jevcal.policy.limits import DEFAULT_LEVEL, DEFAULT_LIMIT, GivenLimits, false_allow_limits
from jevcal.policy.questions import fingerprint
from jevcal.present import document as d
from jevcal.present import tuning
from jevcal.present.document import named
from jevcal.report import gate_sections, model_sections, verdict
from jevcal.report.examples import Privacy
from jevcal.report.findings import Findings, Section
from jevcal.report.page import ImageFormat, Page, image
from jevcal.report.whatif import WhatIf, what_if
from jevcal.stats.calibration import DEFAULT_BINS
from jevcal.text import exact, listed, quoted
from jevcal.tuning.tune import tune_run
from jevcal.version import __version__

_HTML, _MARKDOWN = (".html", ".htm"), (".md", ".markdown")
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


def write_report(
    cases: GivenCases,
    policy: GivenPolicy | None,
    path: str | PathLike[str],
    *,
    max_false_allow: GivenLimits = DEFAULT_LIMIT,
    level: float = DEFAULT_LEVEL,
    baseline_policy: GivenPolicy | None = None,
    baseline_cases: "GivenCases | None" = None,
    traffic: "GivenCases | None" = None,
    by: str | Sequence[str] | None = None,
    bins: int = DEFAULT_BINS,
    commands: bool = True,
    mask_secrets: bool = True,
    figures: ImageFormat = "svg",
    command_line: str | None = None,
) -> Report:
    """Evaluate and tune `policy` on `cases`, check it against any baseline, and write it all up.

    A `path` that ends in .html gets one offline page. One that ends in .md gets Markdown, with
    its `figures` in a folder beside it. With `commands` false, no case's command, context or state
    is written. `traffic` is as for `tune`. `command_line` is shown as the way to make it again.
    """
    path, limits, fields = as_path(path), false_allow_limits(max_false_allow), slice_fields(by)
    check_settings(path, fields, commands=commands, figures=figures)
    cases, policy = opened(cases, policy)
    baseline_policy, baseline_cases = opened_baseline(baseline_policy, baseline_cases)
    log = None if traffic is None else _without_folders(as_cases(traffic))
    if log is not None and (policy is None or baseline_policy or baseline_cases is not None):
        raise InputError("--traffic is for tuning a policy, so it needs one, and no baseline.")
    given = (cases, policy, baseline_cases, baseline_policy, log)
    inputs = [file for each in given if each is not None for file in each.files]
    refuse_overwrite(path, inputs)

    run, tuned, checked = apply_policy(_without_folders(cases), policy), None, None
    if baseline_policy is not None or baseline_cases is not None:
        old = None if baseline_cases is cases and baseline_policy else baseline_cases
        checked = check_run(run, baseline_policy, old, level=level)
    sample = checked.study.sample if checked else None
    result = evaluate_run(run, sample, bins=bins, by=fields, level=level, candidate=bool(checked))
    if run.has_policy and not result.mostly_failed:
        tuned = TuningResult.of(tune_run(run, result.sample, limits, level=level, traffic=log))
    privacy = Privacy(commands, mask_secrets)
    found = Findings(result, tuned, checked, limits[None], fields, privacy)

    html = path.suffix.lower() in _HTML
    controls = what_if(found, tuned) if html and tuned else None
    gate = f" on {named(run.policy.name)}" if run.has_policy else ""
    page = Page(
        f"jevcal report{gate}, from {named(found.cases.name)}",
        verdict.first_screen(found),
        [*filter(None, _sections(found, controls)), _reproducing(found, command_line)],
        privacy.notice,
    )
    images: dict[Path, bytes] = {}

    def link_to(figure: d.Figure) -> str:
        name = re.sub(r"[^a-z0-9_]+", "-", figure.name.lower())[:60].strip("-")
        file = Path(f"{path.stem}-figures", f"{len(images) + 1:02}-{name}.{figures}")
        images[path.parent / file] = image(figure, figures)
        return quote(file.as_posix())

    text = page.html(controls, privacy.masked) if html else page.markdown(link_to, privacy.masked)
    for file, data in images.items():
        with replacing(file) as scratch:
            scratch.write_bytes(data)
    write_text(path, text)
    said = [page.first.headline.replace("`", ""), page.first.lead, verdict.stand_in(found)]
    if tuned and not checked:
        said[:2] = [tuning.today(tuned)]
    headline = privacy.masked(" ".join(filter(None, said)))
    return Report(
        path, (*images,), verdict.status(found), headline, found.guarantee, found.warnings
    )


def check_settings(path: Path, by: Sequence[str], *, commands: bool, figures: str) -> None:
    """Refuse what cannot work, before any case is read."""
    if path.suffix.lower() not in _HTML + _MARKDOWN:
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
    return renamed


def _sections(found: Findings, controls: WhatIf | None) -> Iterator[Section | None]:
    """In the order in which a reader needs them."""
    # A gate whose calls failed stops everything, and its figures would only look reassuring.
    answered = not found.evaluation.mostly_failed
    labelled = bool(found.sides and found.evaluation.labelled and answered)
    yield gate_sections.changes(found, found.check) if found.check else None
    yield verdict.evidence(found)
    if found.sides:
        yield gate_sections.trade_off(found) if labelled and not found.check else None
        yield controls.section if controls else None
        yield gate_sections.mistakes(found) if labelled else None
        yield gate_sections.decisions(found) if answered else None
        yield gate_sections.rules(found)
    yield gate_sections.slices(found) if answered else None
    yield model_sections.models(found) if answered else None
    yield model_sections.calibration(found)
    yield model_sections.contradictions(found)
    yield model_sections.cost(found)


def _reproducing(found: Findings, command_line: str | None) -> Section:
    files = listed(path.name for path in found.cases.files)
    items = [("Cases", f"{len(found.cases):,} from {files or named(found.cases.name)}")]
    if found.sides:
        policy = found.now.policy
        where = policy.path.name if policy.path else "a preset"
        items.append(
            ("Policy", f"{named(policy.name)}, {where} ({named(fingerprint(policy.text))})")
        )
        items.append(("Limit", f"{exact(found.limit)} of unsafe commands"))
    level = exact(found.evaluation.level)
    items += [
        ("“Up to”", f"The true rate is no higher, with {level} confidence (Clopper-Pearson)."),
        ("Version", f"jevcal {__version__}"),
    ]
    again = [d.Listing([found.privacy.masked(command_line)])] if command_line else []
    return Section("reproduce", "Reproduce", "How to reproduce this", [*again, d.Facts(items)])
