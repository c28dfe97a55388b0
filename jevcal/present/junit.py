"""Blocks as JUnit XML, so that CI tracks each requirement over time."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from jevcal.present.document import Listing, Notice, Tone
from jevcal.text import printable

# Missing evidence is an error, never "skipped": CI systems count a skipped test as a pass.
_FAULTS: dict[Tone, str] = {"bad": "failure", "warn": "error"}


class Test(NamedTuple):
    name: str
    kind: str
    result: Notice  # Its tone says whether the test passed.
    cases: Listing


def as_junit(command: str, tests: Sequence[Test], warnings: Sequence[str] = ()) -> str:
    """`printable` masks likely secrets, and removes every character that XML cannot hold."""
    faults = [_FAULTS.get(test.result.tone) for test in tests]
    totals = {
        "name": f"jevcal {command}",
        "tests": str(len(tests)),
        "failures": str(faults.count("failure")),
        "errors": str(faults.count("error")),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
    for test, fault in zip(tests, faults, strict=True):
        name, message = printable(test.name), printable(test.result.text)
        element = ElementTree.SubElement(
            suite, "testcase", classname=f"jevcal.{command}", name=name
        )
        about = {"message": message, "type": test.kind} if fault else {}
        lines = [message, *map(printable, test.cases.lines)]
        ElementTree.SubElement(element, fault or "system-out", about).text = "\n".join(lines)
    if warnings:
        ElementTree.SubElement(suite, "system-err").text = "\n".join(map(printable, warnings))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
