"""The report as JUnit XML."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from effectgate.model.finding import Report, Result
from effectgate.report.advice import reason_for
from effectgate.report.endpoints import blocks
from effectgate.report.phrases import printable, spaced
from effectgate.report.text import Command, case_lines, footnotes


class JunitCase(NamedTuple):
    name: str
    element: str | None
    message: str
    lines: Sequence[str]
    seconds: float = 0


def is_a_report(path: str) -> bool:
    try:
        return ElementTree.parse(path).getroot().tag in ("testsuites", "testsuite")
    except (ElementTree.ParseError, LookupError, ValueError):  # the last two mean a bad encoding
        return False


def write_junit(path: str, report: Report, command: Command, seconds: Sequence[float]) -> None:
    """`seconds` has the time of each case."""
    tests, notes = [], list(footnotes(report))
    times = {result.case.id: its_seconds for result, its_seconds in zip(report.results, seconds)}
    for name, results in report.tests.items():
        lines = spaced(blocks(results, is_verbose=True)) if report.calls else case_lines(results[0], command)
        # Backslashes are doubled, so that an id with a control character can't collide with its own escape.
        test = JunitCase(name.replace("\\", "\\\\"), *_element(results), [*lines, *notes])
        tests.append(test._replace(seconds=sum(times[result.case.id] for result in results)))
    # Without this, a watch that checked nothing would be green.
    if report.calls and (problem := report.calls.error or report.calls.doubt):
        tests.append(JunitCase("run", "error", problem, [problem, *notes]))
    package = f"effectgate.{report.gate}"
    # Jenkins takes what follows the last dot for the class.
    classname = f"{package}.{report.implementation.replace('.', '_')}"
    _write(path, f"{package}.{report.implementation}", classname, tests)


def write_junit_error(path: str, lines: Sequence[str]) -> None:
    """Replace the file, so that the report of an earlier run can't be taken for this run's."""
    with suppress(OSError):
        test = JunitCase("run", "error", f"could not run: {lines[0]}", lines)
        _write(path, "effectgate", "effectgate.run", [test])


def _element(results: Sequence[Result]) -> tuple[str | None, str]:
    findings = [finding for result in results for finding in result.judgement.findings]
    doubts = [doubt for result in results for doubt in result.judgement.doubts]
    if new := [finding for finding in findings if finding.known is None]:
        return "failure", f"{new[0].verdict}: {new[0].message}"
    if open_doubts := [doubt for doubt in doubts if doubt.known is None]:  # most viewers show a skip as green
        return "error", f"inconclusive: {reason_for(open_doubts[0], results[0].case)}"
    return ("skipped", f"known: {(findings or doubts)[0].known}") if findings or doubts else (None, "")


def _write(path: str, suite: str, classname: str, tests: Sequence[JunitCase]) -> None:
    elements = [test.element for test in tests]
    totals = {"tests": len(tests), "failures": elements.count("failure")}
    totals |= {"errors": elements.count("error"), "skipped": elements.count("skipped")}
    attributes = {"name": printable(suite)} | {key: str(total) for key, total in totals.items()}
    root = ElementTree.Element("testsuites")
    parent = SubElement(root, "testsuite", attributes, time=f"{sum(t.seconds for t in tests):.3f}")
    for name, element, message, lines, seconds in tests:
        test = SubElement(parent, "testcase", classname=printable(classname), name=printable(name))
        test.set("time", f"{seconds:.3f}")
        child = SubElement(test, element or "system-out")
        child.text = "\n".join(map(printable, lines))
        if element:
            child.set("message", printable(message))
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
