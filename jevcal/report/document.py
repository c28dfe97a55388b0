"""The report's sections, in the order in which a reader needs them."""

from collections.abc import Iterator

from jevcal.policy.questions import fingerprint
from jevcal.report import blocks as b
from jevcal.report import change_section, gate_sections, model_sections
from jevcal.report.findings import Findings
from jevcal.report.verdict import verdict
from jevcal.report.whatif import WhatIf
from jevcal.report.wording import named
from jevcal.text import counted, listed, printable
from jevcal.tuning.wording import exact
from jevcal.version import __version__


def document(found: Findings, what_if: WhatIf | None, command_line: str | None) -> b.Document:
    gate = f" on {named(found.gates[0].policy.name)}" if found.gates else ""
    subject = f"jevcal report{gate}, from {named(found.source)}"
    sections = [*_sections(found, what_if), _reproducing(found, command_line)]
    return b.Document(subject, verdict(found), list(filter(None, sections)), _footer(found))


def _sections(found: Findings, what_if: WhatIf | None) -> Iterator[b.Section | None]:
    # A gate whose calls failed stops everything, and its figures would only look reassuring.
    answered = not found.evaluation.mostly_failed
    labelled = bool(found.gates and found.evaluation.labelled and answered)
    yield _cautions(found)
    if found.check is not None:
        yield change_section.changes(found, found.check)
    if found.gates:
        yield gate_sections.decisions(found) if answered else None
        yield gate_sections.mistakes(found) if labelled else None
        yield _what_if(found, what_if) if what_if and what_if.spec["sliders"] else None
        yield gate_sections.rules(found)
    yield gate_sections.slices(found) if answered else None
    yield model_sections.models(found) if answered else None
    yield gate_sections.thresholds(found) if labelled else None
    yield model_sections.calibration(found)
    yield model_sections.contradictions(found)
    yield model_sections.cost(found)


def _cautions(found: Findings) -> b.Section | None:
    cautions = (*found.notes, *found.warnings)
    notices = [b.Notice("warn", " ".join(text.split())) for text in cautions]
    return b.Section("cautions", "Cautions", "Before you decide", notices) if notices else None


def _what_if(found: Findings, what_if: WhatIf) -> b.Section:
    total = len(found.cases)
    if what_if.cases == total:
        text = f"Move a threshold, and all {counted(total, 'case')} are decided again."
        opening: b.Block = b.Paragraph(text + " Nothing is saved or sent.")
    else:
        opening = b.Notice(
            "info",
            f"To keep this page small and quick, the sliders work on a random sample of "
            f"{what_if.cases:,} of the {total:,} cases. Every other section counts them all.",
        )
    blocks: list[b.Block] = [opening, b.Sliders()]
    if what_if.listed < what_if.cases:
        text = (
            f"The lists hold {counted(what_if.listed, 'case')}, drawn from each cell of the "
            "matrices, with more room for false allows. The counts do not depend on them."
        )
        blocks.insert(1, b.Paragraph(text, quiet=True))
    return b.Section("what-if", "What if", "Try other thresholds", blocks)


def _reproducing(found: Findings, command_line: str | None) -> b.Section:
    files = listed(found.privacy.masked(path.name) for path in found.cases.files)
    items = [("Cases", f"{len(found.cases):,} from {files or named(found.source)}")]
    for gate in found.gates[:1]:
        policy = gate.policy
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
    blocks: list[b.Block] = [b.Facts(items)]
    if found.tuned and found.tuned.changed:
        blocks.insert(0, b.Paragraph("`jevcal tune` with `-o FILE` writes the suggested policy."))
    if command_line:
        blocks.insert(0, b.Code(printable(found.privacy.masked(command_line))))
    return b.Section("reproduce", "Reproduce", "How to reproduce this", blocks)


def _footer(found: Findings) -> str:
    if not found.privacy.commands:
        return "Commands and their context were left out of this report."
    if found.privacy.mask_secrets:
        return "Likely secrets are shown as [masked]. Masking can miss some: look before you share."
    return "Secrets were not masked in this report."
