"""RACoon's cross-execution refinement: one ascent on the slopes and weights of a set of atoms."""

from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.bounding.fold import used_by
from caisar.backends.rabbit.paper.planes import Plane, read_planes
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.splitting.branching import bound_batch, fill_lanes
from caisar.backends.rabbit.splitting.tree import AT_ROOT, Tree
from caisar.backends.rabbit.system import LARGEST, System

_LIGHTEST = 1e-3
"""An atom with less of its set's weight has had too little say in its multipliers."""


class Joint:
    """Bounds, without branching, on at most `LANES` sets of a system's outputs."""

    def __init__(self, system: System, sets: Sequence[Sequence[int]], pace: Pace = AT_ROOT) -> None:
        tree, count = Tree(system, sets), len(sets)
        fill_lanes(tree.lanes, tree.stack.states[:count])
        self.bounds = bound_batch(tree.system, tree.net, tree.lanes, tree.sums, pace, count)
        """In half widths. A set whose bound is above 0 is refuted, and by the checker."""
        self._system, self._multipliers = tree.system, tree.lanes.best[:, :count]
        self.weights = self._multipliers[-system.outputs :] / tree.net.unit[-system.outputs :, None]
        """Outputs by sets: the paper's lambda."""

    def used(self, lane: int) -> list[int]:
        """The outputs on which the set's bound rests."""
        return [int(k) for k in np.flatnonzero(self._multipliers[self._system.neurons :, lane])]

    def planes(self, lanes: Sequence[int], atoms: Sequence[int]) -> list[Plane]:
        """The weighted sum of each of these sets, taken apart into a plane for each atom."""
        system, neurons = self._system, self._system.neurons
        pairs = [(k, at) for at in lanes for k in self.used(at) if self.weights[k, at] > _LIGHTEST]
        if not pairs:
            return []
        multipliers = np.empty((neurons, len(pairs)), np.float32)
        for column, (k, lane) in zip(multipliers.T, pairs, strict=True):
            column[:] = self._multipliers[:neurons, lane] / self._multipliers[neurons + k, lane]
            if len(self.used(lane)) > 1:
                own = used_by(system, np.array([neurons + k]), np.ones(system.rows, np.bool_))
                column *= own[:neurons]
        slopes, biases = read_planes(system, [k for k, _ in pairs], multipliers)
        return [
            Plane(atoms[k], slope, float(bias), float(self.bounds[lane]))
            for (k, lane), slope, bias in zip(pairs, slopes, biases, strict=True)
            if abs(bias) < LARGEST
        ]
