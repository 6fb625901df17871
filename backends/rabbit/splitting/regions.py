"""When splitting the box is worth trying, and on which system."""

from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.twins import joint, paired
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.splitting.splitter import Splitter, used_inputs
from caisar.backends.rabbit.system import System, UnboundedError
from caisar.nir import graph
from caisar.nir.arrays import Integers, Mask

FEW, SEVERAL = 6, 24
"""Splitting inputs beats splitting neurons up to the first number, and may up to the second."""
_SLICE = 0.005
_MOST_FORMS = 20_000_000
"""A limit on rows times inputs, since each thread keeps an affine form for every row."""


def splitter_for(problem: Problem, terms: Sequence[Term], clock: Clock) -> Splitter | None:
    """A search over boxes, if inputs are few or whole, or if the terms compare two executions."""
    numbers, constraints = sorted(set().union(*terms)), problem.constraints()
    whole = list(problem.query.box.integral)
    twins = None
    if _compares(problem, numbers) and (found := _joint(problem, constraints + numbers, clock)):
        system, twins = found
    else:
        systems = [run.system for run in problem.runs_of(numbers) if run.system is not None]
        if not whole and any(len(used_inputs(system)) > SEVERAL for system in systems):
            return None
        system = problem.margins(constraints + numbers)
    if not 0 < len(used_inputs(system)) * system.rows <= _MOST_FORMS:
        return None
    grid = np.zeros((2, system.inputs))
    grid[:, whole] = problem.middle[whole], problem.half[whole]
    sets = [[numbers.index(number) for number in term] for term in terms]
    return Splitter(system, len(constraints), sets, grid, twins)


def is_favourite(splitter: Splitter) -> bool:
    """Whether it deserves more time than the tree, which bounds two executions apart."""
    return len(splitter.inputs) <= (SEVERAL if splitter.is_joint else FEW)


def refuted_by_boxes(findings: Findings, terms: Sequence[Term], clock: Clock, most: float) -> Mask:
    """The terms that about so many boxes refute. The search ends at a point where one holds."""
    splitter = splitter_for(findings.problem, terms, clock) if terms else None
    if splitter is None:
        return np.zeros(len(terms), bool)
    while splitter.size and most > 0 and not splitter.candidates and not clock.expired():
        splitter.branch(clock.within(_SLICE))
        visits = splitter.take_visits()
        findings.subproblems += visits
        most -= visits
    return splitter.refuted


def _compares(problem: Problem, numbers: Sequence[int]) -> bool:
    """Whether some atom depends on more than one execution of a model."""
    return any(
        sum(n.varies and isinstance(n.operator, graph.Apply) for n in graph.walk([node])) > 1
        for node in {problem.atoms[number].node for number in numbers}
    )


def _joint(problem: Problem, numbers: list[int], clock: Clock) -> tuple[System, Integers] | None:
    system, executions = problem.traced(numbers)
    first, second = paired(system, executions)
    if not len(first) or 2 * len(used_inputs(system)) * system.rows > _MOST_FORMS:
        return None
    try:
        tighten(system, clock)
    except UnboundedError:
        return None
    return joint(system, first, second)
