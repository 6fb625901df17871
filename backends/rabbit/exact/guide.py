"""A float copy of the constraints in HiGHS. It proposes points and weights, and proves nothing."""

from collections.abc import Set

import highspy
import numpy as np

from caisar.backends.rabbit.exact.forms import ONE, Constraint
from caisar.nir.arrays import Floats

_STRICT_MARGIN = 1e-6
_TOLERANCE = 1e-8
_MAX_PIVOTS = 5000


class Guide:
    """Row `i` is the constraint numbered `i`, divided by its `size`."""

    def __init__(self) -> None:
        self._solver = highspy.Highs()
        self._solver.setOptionValue("output_flag", False)
        self._solver.setOptionValue("presolve", "off")  # It would lose the basis and the ray.
        self._solver.setOptionValue("primal_feasibility_tolerance", _TOLERANCE)
        self._solver.setOptionValue("simplex_iteration_limit", _MAX_PIVOTS)
        self._floors: list[float] = []
        self._active: Set[int] = frozenset()

    def add_variable(self) -> None:
        self._solver.addVar(0.0, 1.0)

    def add_constraint(self, constraint: Constraint) -> None:
        slopes = _slopes(constraint)
        offset = constraint.form.terms.get(ONE, 0) / constraint.size
        self._floors.append(_STRICT_MARGIN * constraint.strict - offset)
        places, values = np.array(list(slopes), np.int32), np.array(list(slopes.values()))
        self._solver.addRow(-np.inf, np.inf, len(slopes), places, values)

    def solve(self, active: Set[int]) -> bool:
        """Whether the constraints seem to have a solution."""
        for row in self._active ^ active:
            self._solver.changeRowBounds(
                row, self._floors[row] if row in active else -np.inf, np.inf
            )
        self._active = frozenset(active)
        self._solver.run()
        return bool(self._solver.getModelStatus() == highspy.HighsModelStatus.kOptimal)

    def solution(self) -> tuple[Floats, Floats]:
        """The point found, and by how much it misses each constraint, active or not."""
        solution = self._solver.getSolution()
        misses = np.array(self._floors) - np.array(solution.row_value)
        return np.array(solution.col_value), np.where(misses > 10 * _TOLERANCE, misses, 0.0)

    def refutation(self) -> dict[int, float]:
        """After no solution was found: weights that add the constraints up to a false one."""
        _, found, ray = self._solver.getDualRay()
        return self._multipliers(np.asarray(ray)) if found else {}

    def minimise(self, objective: Constraint, active: Set[int]) -> dict[int, float]:
        """The multipliers that bound `objective`, divided by its size, from below."""
        slopes = _slopes(objective)
        places = np.array(list(slopes), np.int32)
        self._solver.changeColsCost(len(places), places, np.array(list(slopes.values())))
        duals = np.array(self._solver.getSolution().row_dual) if self.solve(active) else np.empty(0)
        self._solver.changeColsCost(len(places), places, np.zeros(len(places)))
        return self._multipliers(duals)

    def _multipliers(self, weights: Floats) -> dict[int, float]:
        rows = np.flatnonzero((weights < 1e100) & (weights > 1e-12 * weights.max(initial=0)))
        return {row: float(weights[row]) for row in rows.tolist() if row in self._active}


def _slopes(constraint: Constraint) -> dict[int, float]:
    terms = constraint.form.terms
    return {place: term / constraint.size for place, term in terms.items() if place != ONE}
