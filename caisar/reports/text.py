"""Results for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal, Inexact, localcontext
from fractions import Fraction

import numpy as np

from caisar.nir.arrays import Exact
from caisar.nir.result import Verdict
from caisar.results import GoalResult, Report

LISTED = 12
"""Longer vectors are summarised, unless their elements have names."""
NAMED = 64
VNNLIB_ANSWERS = {Verdict.VALID: "unsat", Verdict.INVALID: "sat", Verdict.TIMEOUT: "timeout"}


def report_text(report: Report) -> str:
    overview = report.overview()
    goals = map(goal_text, report.goals if overview is None or overview.gated else ())
    if overview is None:
        return "\n".join(goals)
    return "\n".join([_table(overview.header, overview.rows), *overview.notes, *goals])


def goal_text(goal: GoalResult) -> str:
    # Names of classes and columns come from files, and must not be able to forge a verdict's line.
    lines = (f"  {printable(line)}" for detail in details(goal) for line in detail.splitlines())
    return "\n".join([f"Goal {goal.name}: {goal.verdict.value}", *lines])


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def details(goal: GoalResult) -> Iterator[str]:
    if goal.reason:
        yield goal.reason
    if goal.trusted:
        yield f"trusted: {goal.trusted}"
    if goal.count is not None:
        yield from _count_lines(goal)
    if goal.failing_row is not None:
        yield f"fails on row {goal.failing_row}"
    yield from goal.explanation
    for name, value in (goal.witness or {}).items():
        yield f"witness {name}: {_summary(value, goal.feature_names)}"


def vnnlib_text(goal: GoalResult) -> str:
    """The answer, and after `sat` the assignment, as VNN-COMP reads them."""
    answer = VNNLIB_ANSWERS.get(goal.verdict, "unknown")
    if goal.verdict is not Verdict.INVALID:
        return answer
    pairs = [
        f"({name}_{index} {number(value)})"
        for name, values in (goal.witness or {}).items()
        for index, value in enumerate(np.ravel(values).tolist())
    ]
    return answer + "\n(" + "\n ".join(pairs) + ")"


def number(value: float | Fraction) -> str:
    """Digits that read back as the value: always for a float, and for any finite decimal."""
    if not isinstance(value, Fraction) or value == float(value):
        return repr(float(value))
    with localcontext(
        prec=value.numerator.bit_length() + value.denominator.bit_length()
    ) as context:
        context.clear_flags()
        decimal = Decimal(value.numerator) / value.denominator
        return repr(float(value)) if context.flags[Inexact] else str(decimal)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in (header, *rows))


def _count_lines(goal: GoalResult) -> Iterator[str]:
    assert goal.count is not None
    lower, upper, total = goal.count.lower, goal.count.upper, goal.count.total
    clean = "" if goal.clean is None else f"; {goal.clean} unperturbed"
    yield f"count: [{lower}, {upper}] of {total} rows (certified, attacked){clean}"
    verdicts = Counter(row.verdict for row in goal.rows)
    if lower != verdicts[Verdict.VALID] or upper != total - verdicts[Verdict.INVALID]:
        found = ", ".join(f"{verdicts[v]} {v.value}" for v in Verdict if verdicts[v])
        cores = f"; cores: {len(goal.cores)}" if goal.cores else ""
        yield f"one by one: {found}{cores}"


def _summary(value: Exact, names: Sequence[str]) -> str:
    elements = np.ravel(value).tolist()
    if np.ndim(value) == 0:
        return number(elements[0])
    if 0 < len(elements) == len(names) <= NAMED:
        return ", ".join(f"{name} = {number(x)}" for name, x in zip(names, elements, strict=True))
    if len(elements) <= LISTED:
        return f"[{', '.join(map(number, elements))}]"
    return f"{len(elements)} values from {number(min(elements))} to {number(max(elements))}"
