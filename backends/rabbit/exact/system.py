"""Linear constraints over the unit cube, and exact answers about sets of them.

Floats go first, since they are a hundred times faster. Their multipliers count only once the
weighted sum was redone in integers; at a tie that fails, and the exact simplex takes over.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from caisar.backends.rabbit.exact.effort import MAX_VARIABLES, Alarm, GiveUp
from caisar.backends.rabbit.exact.forms import ONE, Constraint, Form, Terms, combination, dot
from caisar.backends.rabbit.exact.guide import Guide
from caisar.backends.rabbit.exact.simplex import Simplex
from caisar.nir.arrays import Floats

_UNIT = 1 << 60
"""Floats from the guide are rounded to multiples of its inverse."""


@dataclass(frozen=True)
class Solution:
    point: Terms
    misses: Floats
    """For each constraint, roughly how far the point is from meeting it; 0 if it does."""
    is_exact: bool


class System:
    """Constraints are known by number. The `facts` hold always, the others when assumed."""

    def __init__(self, alarm: Alarm) -> None:
        self.alarm = alarm
        self.constraints: list[Constraint] = []
        self.facts: set[int] = set()
        self._numbers: dict[Constraint, int] = {}
        self._faces: dict[int, Constraint] = {}
        """Those of the unit cube. Their numbers are negative, as the guide has no rows for them."""
        self._guide, self._simplex = Guide(), Simplex(alarm)

    def variable(self, lower: Fraction, upper: Fraction) -> Form:
        """A new unknown in that range."""
        if lower == upper:
            return Form.of(lower)
        if (place := len(self._faces) // 2) >= MAX_VARIABLES:
            raise GiveUp
        unit = Form({place: 1})
        for face in (unit, Form.of(1) - unit):
            self._faces[-1 - len(self._faces)] = Constraint(face)
        self._guide.add_variable()
        self._simplex.add_variable()
        return Form.of(lower) + unit * (upper - lower)

    def number(self, constraint: Constraint) -> int:
        if constraint not in self._numbers:
            self._numbers[constraint] = len(self.constraints)
            self.constraints.append(constraint)
            self._guide.add_constraint(constraint)
        return self._numbers[constraint]

    def state(self, constraint: Constraint) -> None:
        self.facts.add(self.number(constraint))

    def implies(self, constraint: Constraint) -> bool:
        """True only if the facts imply the constraint."""
        return not isinstance(self.solve({self.number(constraint.negation)}), Solution)

    def least(self, form: Form) -> Fraction:
        """A lower bound wherever the facts hold: taking facts off the form can only lower it."""
        self.alarm.check()
        if not self.facts:
            return form.span[0]
        objective = Constraint(form)
        taken = self._weighted_sum(self._guide.minimise(objective, self.facts))
        return max(form.span[0], (form - taken * Fraction(objective.size, form.scale)).span[0])

    def solve(self, assumed: Set[int]) -> Solution | frozenset[int]:
        """Some of `assumed` that certainly contradict the facts, or else a likely solution."""
        self.alarm.check()
        if self._guide.solve(self.facts | assumed):
            values, misses = self._guide.solution()
            point = {place: int(value * _UNIT) for place, value in enumerate(values.tolist())}
            return Solution({**point, ONE: _UNIT}, misses, is_exact=False)
        weights = self._guide.refutation()
        if self._weighted_sum(weights).span[1] < 0:
            return frozenset(weights) & assumed
        suspects = {number: self.constraints[number] for number in sorted(weights)}
        if (conflict := self._simplex.conflict(suspects | self._faces)) is not None:
            return conflict & assumed
        return self.solve_exactly(assumed, {})

    def solve_exactly(self, assumed: Set[int], near: Terms) -> Solution | frozenset[int]:
        """`near` is a guess: the constraints that are tight there are brought in first."""
        active = self._faces | {n: self.constraints[n] for n in sorted(self.facts | assumed)}
        slacks = {n: dot(c.form.terms, near) / c.size for n, c in active.items()}
        active = {n: active[n] for n in sorted(active, key=slacks.__getitem__)}
        if (conflict := self._simplex.conflict(active)) is not None:
            return conflict & assumed
        point = self._simplex.solution(active)
        return Solution(point, np.array([_miss(c, point) for c in self.constraints]), is_exact=True)

    def _weighted_sum(self, weights: Mapping[int, float]) -> Form:
        """Of constraints divided by their sizes. It is at least 0 wherever they all hold."""
        rows = [(int(w * _UNIT), self.constraints[n]) for n, w in weights.items()]
        size = max((row.size for _, row in rows), default=1)
        terms = combination((weight * (size // row.size), row.form.terms) for weight, row in rows)
        return Form.reduced(terms, size * _UNIT)


def _miss(constraint: Constraint, point: Terms) -> float:
    value = dot(constraint.form.terms, point)
    if constraint.admits(value):
        return 0.0
    return max(-value / (constraint.size * point[ONE]), float(np.finfo(np.float64).tiny))
