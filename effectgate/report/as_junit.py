"""The report as JUnit XML."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from effectgate.judging.findings import Judgement, Report
from effectgate.report.as_text import Command, case_lines, footnotes
from effectgate.report.phrases import printable


class Test(NamedTuple):
    name: str
    element: str | None
    message: str
    lines: Sequence[str]


def write_junit(path: str, report: Report, command: Command) -> None:
    tests = [
        # Backslashes are doubled, so that an id with a control character can't collide with its own escape.
        Test(
            r.case.id.replace("\\", "\\\\"),
            *_element(r.judgement),
            [*case_lines(r, command), *footnotes(report)],
        )
        for r in report.results
    ]
    _write(path, f"effectgate.{report.gate}.{report.implementation}", tests)


def write_junit_error(path: str, reason: str) -> None:
    """Or else the report of an earlier run would stand for this one."""
    with suppress(OSError):
        _write(path, "effectgate", [Test("run", "error", f"could not run: {reason}", [reason])])


def _element(judgement: Judgement) -> tuple[str | None, str]:
    if new := [finding for finding in judgement.findings if finding.known is None]:
        return "failure", f"{new[0].verdict}: {new[0].message}"
    if judgement.doubts:  # an error, because most viewers show a skip as green
        return "error", f"inconclusive: {judgement.doubts[0].reason}"
    return ("skipped", f"known: {judgement.findings[0].known}") if judgement.findings else (None, "")


def _write(path: str, suite: str, tests: Sequence[Test]) -> None:
    elements = [test.element for test in tests]
    totals = {"tests": len(tests), "failures": elements.count("failure")}
    totals |= {"errors": elements.count("error"), "skipped": elements.count("skipped")}
    attributes = {"name": printable(suite)} | {key: str(total) for key, total in totals.items()}
    root = ElementTree.Element("testsuites")
    parent = ElementTree.SubElement(root, "testsuite", attributes)
    for name, element, message, lines in tests:
        test = ElementTree.SubElement(parent, "testcase", classname=printable(suite), name=printable(name))
        child = ElementTree.SubElement(test, element or "system-out")
        child.text = "\n".join(map(printable, lines))
        if element:
            child.set("message", printable(message))
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
