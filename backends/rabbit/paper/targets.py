"""Strong branching: keep a plane's slope as the target, and raise its bias by branching."""

from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.paper.ledger import Ledger
from caisar.backends.rabbit.paper.planes import Plane, tilted
from caisar.backends.rabbit.paper.single import FIRST_SECONDS
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.splitting.tree import Tree

_FIRST_STEP, _LEAST_STEP = 0.25, 0.01
"""As shares of the rise that would refute the plane's atom."""


class Targets:
    """A tree proves or fails to prove one level, so each bias climbs a ladder of levels."""

    def __init__(self, ledger: Ledger, pace: Pace) -> None:
        self._ledger, self._pace = ledger, pace
        self._steps: dict[Plane, float] = {}
        self._seconds = FIRST_SECONDS

    def raise_biases(self, rows: Sequence[int], clock: Clock) -> bool:
        """One round over the rows' planes. False if none of them can rise any more."""
        ledger = self._ledger
        atoms = [atom for row in rows for atom in ledger.problem.open_atoms(ledger.rows[row])]
        planes = [
            plane
            for atom in dict.fromkeys(atoms)
            for plane in ledger.planes_of([atom])
            if self._steps.setdefault(plane, _FIRST_STEP) >= _LEAST_STEP
        ]
        ledger.each(lambda plane: self._climb(plane, clock.within(self._seconds)), planes, clock)
        self._seconds *= 2
        return bool(planes)

    def _climb(self, plane: Plane, clock: Clock) -> None:
        ledger = self._ledger
        system, _ = ledger.problem.system([[plane.atom]])
        rise = self._steps[plane] * (plane.reach - plane.bias)
        while plane.bias < plane.bias + rise and plane.bias <= plane.reach:
            level = plane.bias + rise
            residual = tilted(system, [0], plane.slope[None], np.array([level]))
            tree = Tree(residual, [[0]], ledger.problem.device)
            tree.bound_roots(clock)
            tree.branch(clock, 1, self._pace)
            ledger.findings.subproblems += tree.take_visits()
            if not tree.refuted[0]:
                self._steps[plane] /= 2
                return
            plane.bias = level
        self._steps[plane] = 0.0
