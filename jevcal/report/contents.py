"""Which sections a report has, and the file that they make."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from jevcal import secrets
from jevcal.files import replacing, write_text
from jevcal.models import model_name
from jevcal.policy.questions import fingerprint
from jevcal.present import document as d
from jevcal.present.document import named
from jevcal.report import gate_sections, model_sections, verdict
from jevcal.report.findings import Findings, Section
from jevcal.report.history import history
from jevcal.report.page import ImageFormat, Page, image
from jevcal.report.whatif import WhatIf, what_if
from jevcal.text import exact, listed
from jevcal.version import __version__

HTML, MARKDOWN = (".html", ".htm"), (".md", ".markdown")


def write(
    found: Findings, path: Path, figures: ImageFormat, command_line: str | None
) -> tuple[verdict.FirstScreen, tuple[Path, ...]]:
    """It gives what the report opens with, and the figures that it wrote beside it."""
    html = path.suffix.lower() in HTML
    controls = what_if(found, found.standing) if html and found.standing else None
    gate = f" on {named(found.now.policy.name)}" if found.sides else ""
    models = listed(map(model_name, found.evaluation.models or [None]), 3)
    first = verdict.first_screen(found)
    page = Page(
        f"jevcal report{gate}, from {named(found.cases.name)}, answered by {models}",
        first,
        [*filter(None, _sections(found, first, controls)), _reproducing(found, command_line)],
        _on_sharing(found),
    )
    images: dict[Path, bytes] = {}

    def link_to(figure: d.Figure) -> str:
        name = re.sub(r"[^a-z0-9_]+", "-", figure.name.lower())[:60].strip("-")
        file = Path(f"{path.stem}-figures", f"{len(images) + 1:02}-{name}.{figures}")
        images[path.parent / file] = image(figure, figures)
        return quote(file.as_posix())

    text = page.html(controls) if html else page.markdown(link_to)
    for file, data in images.items():
        with replacing(file) as scratch:
            scratch.write_bytes(data)
    write_text(path, text)
    return page.first, tuple(images)


def _sections(
    found: Findings, first: verdict.FirstScreen, controls: WhatIf | None
) -> Iterator[Section | None]:
    """In the order in which a reader needs them."""
    # A gate whose calls failed stops everything, and its figures would only look reassuring.
    answered = not found.evaluation.mostly_failed
    labelled = bool(found.sides and found.evaluation.labelled and answered)
    yield gate_sections.changes(found, found.check) if found.check else None
    yield history(found)
    yield verdict.evidence(found, first)
    if found.sides:
        yield gate_sections.trade_off(found, found.tuned) if found.tuned else None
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
    items += [("Confidence", exact(found.evaluation.level)), ("Version", f"jevcal {__version__}")]
    again = [d.Listing([command_line])] if command_line else []
    return Section("reproduce", "Reproduce", "How to reproduce this", [*again, d.Facts(items)])


def _on_sharing(found: Findings) -> str:
    if not found.commands:
        return "Commands and their context were left out of this report."
    if secrets.are_shown():
        return "Secrets were not masked in this report."
    return "Likely secrets are [masked]. Masking can miss some: look before you share."
