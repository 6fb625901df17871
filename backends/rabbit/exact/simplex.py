"""An incremental simplex in integers: do some linear constraints, strict or weak, have a solution?

A strict `f > 0` is `f - d >= 0` for an infinitesimal `d`, which gets a coordinate of its own.
The state is a vertex and one edge for each variable. Along an edge, one of the constraints that
meet at the vertex gains slack and the others keep none. It carries over from one question to the
next, where a constraint that was dropped leaves an edge that is open both ways.
"""

from collections.abc import Mapping
from fractions import Fraction

from caisar.backends.rabbit.exact.effort import Alarm
from caisar.backends.rabbit.exact.forms import ONE, Constraint, Terms, combination, dot, primitive

_DELTA = -2


class Simplex:
    """Only the direction of each vector matters, so all are kept as short integer vectors."""

    def __init__(self, alarm: Alarm) -> None:
        self._alarm = alarm
        self._vertex: list[Terms] = [{ONE: 1}, {_DELTA: 1}]
        """Its standard part, and its multiple of `d`."""
        self._edges: list[Terms] = []
        self._tight: list[int | None] = []
        """The name of the constraint that each edge leaves."""

    def add_variable(self) -> None:
        self._edges.append({len(self._edges): 1})
        self._tight.append(None)

    def conflict(self, constraints: Mapping[int, Constraint]) -> frozenset[int] | None:
        """The names of some constraints that have no common solution, or None if all have one.

        Both choices take the first in the given order: Bland's rule, which cannot cycle.
        """
        rows = {name: _row(constraint) for name, constraint in constraints.items()}
        rank: dict[int | None, int] = {name: i for i, name in enumerate(rows)}
        while (broken := self._first_broken(rows)) is not None:
            self._alarm.check()
            slopes = {j: s for j, edge in enumerate(self._edges) if (s := dot(rows[broken], edge))}
            helpful = [j for j, slope in slopes.items() if slope > 0 or self._tight[j] not in rank]
            if not helpful:
                # Every solution of the tight constraints is the vertex plus steps along edges,
                # and each such step makes the broken constraint worse.
                return frozenset(rows).intersection([broken, *(self._tight[j] for j in slopes)])
            leaving = min(
                helpful, key=lambda j: (rank.get(self._tight[j], -1), len(self._edges[j]))
            )
            self._pivot(rows[broken], slopes, leaving)
            self._tight[leaving] = broken
        return None

    def solution(self, constraints: Mapping[int, Constraint]) -> Terms:
        """After `conflict` found none: a point, as integers over the denominator at `ONE`."""
        standard, drift = self._vertex
        step = Fraction(standard[ONE], drift[_DELTA])
        for row in map(_row, constraints.values()):
            if (loss := -dot(row, drift)) > 0:
                step = min(step, Fraction(dot(row, standard), loss))
        point = combination([(step.denominator, standard), (step.numerator, drift)])
        return primitive({place: term for place, term in point.items() if place != _DELTA})

    def _first_broken(self, rows: Mapping[int, Terms]) -> int | None:
        standard, drift = self._vertex
        tight = set(self._tight)
        for name, row in rows.items():
            if name not in tight and (dot(row, standard) or dot(row, drift)) < 0:
                return name
        return None

    def _pivot(self, row: Terms, slopes: Mapping[int, int], leaving: int) -> None:
        """Slide the vertex and the other edges along one edge, until `row` is 0 on them."""
        slope = slopes[leaving]
        edge = combination([(1 if slope > 0 else -1, self._edges[leaving])])

        def slid(vector: Terms, value: int) -> Terms:
            return primitive(combination([(abs(slope), vector), (-value, edge)]))

        self._vertex = [slid(part, dot(row, part)) for part in self._vertex]
        for j, value in slopes.items():
            self._edges[j] = edge if j == leaving else slid(self._edges[j], value)


def _row(constraint: Constraint) -> Terms:
    terms = constraint.form.terms
    return {**terms, _DELTA: -constraint.size} if constraint.strict else terms
