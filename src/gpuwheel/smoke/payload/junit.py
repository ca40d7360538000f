"""Write results as JUnit XML, which CI services show."""

import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .results import SmokeResult

_ILLEGAL_IN_XML = re.compile(r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
# The element that marks a test case as other than passed, by pytest's outcome or a run's status.
# A run that is degraded or simulated only seems a pass, and must not look like one.
_MARKS = {
    "failed": "failure",
    "degraded": "failure",
    "skipped": "skipped",
    "xfailed": "skipped",
    "not-run": "skipped",
    "simulated": "skipped",
}


def write_junit(path: Path, results: Iterable[SmokeResult]) -> None:
    """Write a file with one test suite for each result."""
    root = Element("testsuites", name="gpuwheel smoke")
    for result in results:
        _add_suite(root, result)
    _set_totals(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)


def _add_suite(root: Element, result: SmokeResult) -> None:
    """Add a suite with each of the result's tests, and a last case for the result as a whole."""
    verdict = result.verdict
    name_parts = [result.cell]
    if result.device:
        name_parts.append(result.device.name)
    if result.combination:
        name_parts.append(result.combination)
    suite = _add_element(root, "testsuite", name=" ".join(name_parts + result.modes))

    properties = _add_element(suite, "properties")
    _add_element(properties, "property", name="file", value=result.file)
    _add_element(properties, "property", name="sha256", value=result.sha256)
    _add_element(properties, "property", name="status", value=verdict.status)

    for case in verdict.cases:
        _add_case(suite, case.name, case.seconds, case.outcome, case.message)
    for name in verdict.deselected:
        _add_case(suite, name, 0, "skipped", "deselected")
    _add_case(suite, "result", 0, verdict.status, f"{verdict.status}: {verdict.reason}")
    _add_element(suite, "system-out").text = _legal(result.log or "")
    _set_totals(suite)


def _add_case(suite: Element, name: str, seconds: float, outcome: str, message: str) -> None:
    case = _add_element(
        suite, "testcase", classname=suite.attrib["name"], name=name, time=f"{seconds:.3f}"
    )
    if outcome in _MARKS:
        _add_element(case, _MARKS[outcome], message=message)


def _set_totals(element: Element) -> None:
    """Count the cases below an element into its attributes."""
    element.set("tests", str(len(element.findall(".//testcase"))))
    element.set("failures", str(len(element.findall(".//failure"))))
    element.set("skipped", str(len(element.findall(".//skipped"))))
    element.set("errors", "0")


def _add_element(parent: Element, tag: str, **attributes: str) -> Element:
    legal_attributes = {name: _legal(value) for name, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, legal_attributes)


def _legal(text: str) -> str:
    """Replace the characters that XML cannot hold even when escaped, such as ESC and NUL."""
    return _ILLEGAL_IN_XML.sub("?", text)
