"""Bounds for many rows at once: each clears the leaves that it proves impossible."""

from functools import cached_property

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm import splitting
from caisar.backends.rabbit.svm.features import Region
from caisar.backends.rabbit.svm.margins import ORDINARY, proves
from caisar.backends.rabbit.svm.problem import Problem
from caisar.nir import boxes
from caisar.nir.arrays import Floats, Mask
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import enclose
from caisar.nir.interval import midpoint_radius
from caisar.nir.rounding import quietly

_ELEMENTS = 1 << 20
"""Rows times the widest vector in one batch: it bounds memory, and the time between clocks."""
_TANGENT_STEPS = 6


def batch_size(problem: Problem) -> int:
    widest = max(*problem.margins.features.vectors.shape, problem.box.size, problem.gates.leaves)
    return max(1, _ELEMENTS // widest)


class Batch:
    """The kernel's argument is taken to range over a box, which is exact after any scaler."""

    @quietly
    def __init__(self, problem: Problem, rows: Floats | None) -> None:
        self.problem, self.rows = problem, rows
        self._x = boxes.outer(problem.box, rows)
        (argument,) = enclose([problem.machine.argument], self._x, rows)
        self._argument = argument
        centre, self.radius = midpoint_radius(argument)
        # NaN passes through every bound, and proves nothing.
        self.centre = np.where(np.abs(centre) + self.radius < ORDINARY, centre, np.nan)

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
        possible = ~proves(self.problem.margins.interval_bounds(self.region))
        if not self.problem.others:
            return possible
        others = circuit(self.problem.others)
        known = others.atom_truth(enclose(others.nodes, self._x, self.rows), len(possible))
        return np.hstack([possible, others.truth(known).possible])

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
