"""Bounds for many rows at once: each clears the leaves that it proves impossible."""

from functools import cached_property

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm import splitting
from caisar.backends.rabbit.svm.features import Region
from caisar.backends.rabbit.svm.margins import ORDINARY, ball, proves
from caisar.backends.rabbit.svm.problem import Problem
from caisar.nir.arrays import Floats, Mask
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import enclose
from caisar.nir.interval import Interval
from caisar.nir.rounding import quietly

_ELEMENTS = 1 << 20
"""Rows times the widest vector in one batch: it bounds memory, and the time between clocks."""
_CACHED_ELEMENTS = 1 << 17
"""A linear kernel has no work per duel to spread over many rows, and gains from the cache."""
_TANGENT_STEPS = 6


def batch_size(problem: Problem) -> int:
    widest = max(*problem.margins.features.vectors.shape, problem.box.size, problem.gates.leaves)
    elements = _CACHED_ELEMENTS if problem.margins.features.is_linear else _ELEMENTS
    return max(1, elements // widest)


class Batch:
    """The kernel's argument is taken to range over a box, which is exact after any scaler."""

    @quietly
    def __init__(self, problem: Problem, rows: Floats | None, outer: Interval) -> None:
        """`outer` holds the problem's box, for each of the rows."""
        self.problem, self.rows, self._x = problem, rows, outer
        (self._argument,) = enclose([problem.machine.argument], outer, rows)
        self.centre, self.radius = ball(self._argument)

    @cached_property
    def region(self) -> Region:
        return self.problem.margins.features.region(self.centre, self.radius)

    @cached_property
    def central(self) -> Floats:
        """The margins at the centres, in plain floats."""
        return self.problem.margins.at(self.region.z)

    @quietly
    def by_intervals(self) -> Mask:
        """For each row and leaf, whether it may be true."""
        problem, sides = self.problem, self.problem.sides
        possible = np.ones((len(self.centre), problem.gates.leaves), bool)
        possible[:, :sides] = ~proves(problem.margins.interval_bounds(self.region))
        if problem.others:
            others = circuit(problem.others)
            known = others.atom_truth(enclose(others.nodes, self._x, self.rows), len(possible))
            possible[:, sides : sides + len(problem.others)] = others.truth(known).possible
        return possible

    @quietly
    def by_lines(self, possible: Mask, clock: Clock, thorough: bool = False) -> None:
        """The weightiest leaves come first, since they often make the others needless."""
        left = self.problem.influence.copy()
        while left.any() and not self.problem.margins.features.is_linear:
            wave = left > left.max() / 2
            needed = self.problem.gates.needed(possible)[:, : len(wave)]
            self.refute(possible, needed & wave, clock, thorough)
            left[wave] = 0

    @quietly
    def refute(self, possible: Mask, wanted: Mask, clock: Clock, thorough: bool = False) -> None:
        """Bound the wanted margins by lines, one margin at a time for all its rows."""
        wanted = wanted & (self.central > 0)
        for side in np.flatnonzero(wanted.any(axis=0)).tolist():
            if clock.expired():
                return
            margin, places = self.problem.margins.single(side), np.flatnonzero(wanted[:, side])
            if thorough:
                region = margin.features.region(self.centre[places], self.radius[places], True)
                bounds = margin.line_bounds(region, _TANGENT_STEPS)
                bounds = np.fmax(bounds, margin.range_bounds(self._argument[places]))
            else:
                bounds = margin.line_bounds(self.region.part(places, margin.places))
            possible[places[proves(bounds)], side] = False

    @quietly
    def is_core(
        self, place: int, weights: Floats, worst: Floats, pieces: int, clock: Clock
    ) -> bool:
        """Whether the margins with a weight are proved never to be all at most 0, on that row.

        They are not if their weighted sum is positive. `worst` is its lowest point known.
        """
        weights = weights / weights.max()
        margin = self.problem.margins.weighted(np.where(weights > 1 / ORDINARY, weights, 0.0))
        if not len(margin.places) or np.isnan(self.centre[place]).any():
            return False
        worst = self.problem.machine.inputs(worst, None if self.rows is None else self.rows[place])
        return splitting.is_positive(margin, self._argument[[place]], worst, pieces, clock)
