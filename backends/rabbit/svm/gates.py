"""A violation as gates over numbered leaves, for a batch of rows on the leading axis.

Gates are monotone, so a violation is impossible if it fails with every possible leaf true.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from caisar.nir.arrays import Floats, Integers, Mask
from caisar.nir.formula import AtLeast, Atom, Formula, subformulas

Array = TypeVar("Array", Floats, Mask)


class _Gate(NamedTuple):
    column: int
    parts: Integers
    weights: Integers
    threshold: int


class Gates:
    """Columns are the leaves, then the gates, parts first. Several atoms may share a leaf."""

    def __init__(self, formula: Formula, leaves: Mapping[Atom, int]) -> None:
        self.leaves = max(leaves.values()) + 1
        columns: dict[Formula, int] = dict(leaves.items())
        self._gates: list[_Gate] = []
        for gate in subformulas([formula]):
            if isinstance(gate, AtLeast):
                columns[gate] = self.leaves + len(self._gates)
                parts, merged = np.unique([columns[p] for p in gate.parts], return_inverse=True)
                weights = np.zeros(len(parts), np.int64)
                np.add.at(weights, merged, gate.weights)
                self._gates.append(_Gate(columns[gate], parts, weights, gate.threshold))
        self._root = columns[formula]

    def hold(self, leaves: Mask) -> Mask:
        return self._states(leaves)[:, self._root]

    def needed(self, leaves: Mask) -> Mask:
        """The true leaves that reach the root through true gates: no other is worth refuting."""
        states = self._states(leaves)
        needed = np.zeros_like(states)
        needed[:, self._root] = states[:, self._root]
        for gate in reversed(self._gates):
            needed[:, gate.parts] |= needed[:, [gate.column]] & states[:, gate.parts]
        return needed[:, : self.leaves]

    def influence(self) -> Floats:
        """How much each leaf weighs in the whole. A label's own duels weigh the most."""
        shares = np.zeros(self.leaves + len(self._gates))
        shares[self._root] = 1
        for gate in reversed(self._gates):
            shares[gate.parts] += shares[gate.column] * gate.weights / gate.weights.sum()
        return shares[: self.leaves]

    def cheapest(self, costs: Floats) -> Mask:
        """Leaves that make the formula true, chosen greedily, for rows where those of finite cost
        do. A leaf that is true already has a negative cost: the lower, the more safely true."""
        costs = self._widened(costs)
        choices = []
        for gate in self._gates:
            own = costs[:, gate.parts]
            order = np.argsort(np.where(own > 0, own / gate.weights, own), axis=1)
            weights = gate.weights[order]
            chosen = np.zeros(own.shape, bool)
            np.put_along_axis(chosen, order, weights.cumsum(axis=1) - weights < gate.threshold, 1)
            worst = own.max(axis=1, where=chosen, initial=-np.inf)
            costs[:, gate.column] = np.minimum(worst, 0) + own.sum(axis=1, where=chosen & (own > 0))
            choices.append(chosen)
        picked = np.zeros(costs.shape, bool)
        picked[:, self._root] = True
        for gate, chosen in zip(reversed(self._gates), reversed(choices), strict=True):
            picked[:, gate.parts] |= picked[:, [gate.column]] & chosen
        return picked[:, : self.leaves]

    def _states(self, leaves: Mask) -> Mask:
        states = self._widened(leaves)
        for gate in self._gates:
            states[:, gate.column] = states[:, gate.parts] @ gate.weights >= gate.threshold
        return states

    def _widened(self, leaves: Array) -> Array:
        return np.hstack([leaves, np.zeros((len(leaves), len(self._gates)), leaves.dtype)])
