"""Which way each duel of an SVM can go in a region, for callers that count the votes themselves."""

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm.batch import Batch, batch_size
from caisar.backends.rabbit.svm.problem import find_problem
from caisar.nir.arrays import Floats, Mask
from caisar.nir.formula import Atom, any_of
from caisar.nir.graph import Node
from caisar.nir.interval import Interval
from caisar.nir.query import Box


class Duels:
    """Masks have two columns for each duel: may it be `>= 0`, and after all those, `<= 0`."""

    def __init__(self, duels: Node, box: Box) -> None:
        sides = [Atom(duels, i, False, sign) for sign in (1, -1) for i in range(duels.size)]
        problem = find_problem(box, any_of(sides))
        if problem is None or problem.others:
            raise OverflowError("the SVM's numbers are too large or too small to bound")
        self._problem = problem  # Its margins are in the order of the atoms.
        self.batch_size = batch_size(problem)

    def values(self, points: Floats) -> Floats:
        """In plain floats."""
        margins, inputs = self._problem.margins, self._problem.machine.inputs(points, None)
        return np.split(margins.at(margins.features.arguments(inputs)), 2, axis=1)[1]

    def bounds(self, outer: Interval) -> "DuelBounds":
        return DuelBounds(Batch(self._problem, None, outer))


class DuelBounds:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.possible = batch.by_intervals()
        self._tried = np.zeros((2, *self.possible.shape), bool)

    def tighten(self, duels: Mask, thorough: bool = False) -> None:
        """Try stronger bounds on those duels of each row."""
        if not self._batch.problem.margins.features.is_linear:
            wanted = np.tile(duels, 2) & self.possible & ~self._tried[int(thorough)]
            self._tried[int(thorough)] |= wanted
            self._batch.refute(self.possible, wanted, Clock(), thorough)
