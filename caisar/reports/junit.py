"""JUnit XML: a test case for each goal, so that CI systems show which one failed and why."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from caisar.nir.result import Verdict
from caisar.reports.text import goal_text, printable
from caisar.results import GoalResult


def junit_xml(goals: Sequence[GoalResult]) -> bytes:
    """An undecided goal is an error and not a skip: a gate must not pass on it."""
    verdicts = [goal.verdict for goal in goals]
    failures = verdicts.count(Verdict.INVALID)
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name="caisar",
        tests=str(len(goals)),
        failures=str(failures),
        errors=str(len(goals) - failures - verdicts.count(Verdict.VALID)),
        time=f"{sum(goal.seconds for goal in goals):.3f}",
    )
    for goal in goals:
        names = {"classname": printable(goal.theory), "name": printable(goal.name)}
        case = SubElement(suite, "testcase", names, time=f"{goal.seconds:.3f}")
        if goal.verdict is Verdict.VALID:
            body = SubElement(case, "system-out")
        else:
            kind = "failure" if goal.verdict is Verdict.INVALID else "error"
            body = SubElement(case, kind, message=goal.verdict.value)
        body.text = goal_text(goal)
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml
