"""A violation as gates over numbered leaves, for a batch of rows on the leading axis.

Gates are monotone, so a violation is impossible if it fails with every possible leaf true.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from caisar.nir.arrays import Floats, Integers, Mask
from caisar.nir.formula import AtLeast, Atom, Formula


class _Gate(NamedTuple):
    column: int
    parts: Integers
    weights: Integers
    threshold: int


class Gates:
    """An atom is true when both its `leaves` are. Columns are the atoms, then the gates."""

    def __init__(self, formulas: Sequence[Formula], leaves: Mapping[Atom, tuple[int, int]]) -> None:
        """`formulas` are the violation's subformulas, parts first."""
        self._pairs = np.array(list(leaves.values())).T
        places = self._pairs.ravel(), np.tile(np.arange(len(leaves)), 2)
        self._uses = sparse.csr_array((np.full(self._pairs.size, 0.5), places))
        self.leaves = int(self._pairs.max()) + 1
        columns = {atom.key: i for i, atom in enumerate(leaves)}
        self._gates: list[_Gate] = []
        for gate in formulas:
            if isinstance(gate, AtLeast):
                columns[gate.key] = len(columns)
                parts = np.array([columns[part.key] for part in gate.parts])
                weights = np.array(gate.weights)
                self._gates.append(_Gate(columns[gate.key], parts, weights, gate.threshold))
        self._root = columns[formulas[-1].key]

    def hold(self, leaves: Mask) -> Mask:
        return self._states(leaves)[:, self._root]

    def needed(self, leaves: Mask) -> Mask:
        """The true leaves that reach the root through true gates: no other is worth refuting."""
        states = self._states(leaves)
        choices = [states[:, gate.parts] for gate in self._gates]
        return self._under_root(choices, len(leaves)) & states[:, [self._root]]

    def influence(self) -> Floats:
        """How much each leaf weighs in the whole. A label's own duels weigh the most."""
        shares = np.zeros(self._pairs.shape[1] + len(self._gates))
        shares[self._root] = 1
        for gate in reversed(self._gates):
            shares[gate.parts] += shares[gate.column] * gate.weights / gate.weights.sum()
        return np.asarray(self._uses @ shares[: self._pairs.shape[1]])

    def cheapest(self, costs: Floats) -> Mask:
        """Leaves that make the formula true, chosen greedily, for rows where those of finite cost
        do. A leaf that is true already has a negative cost: the lower, the more safely true."""
        costs = self._columns(np.maximum, costs)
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
        return self._under_root(choices, len(costs))

    def _states(self, leaves: Mask) -> Mask:
        states: Mask = self._columns(np.logical_and, leaves)
        for gate in self._gates:
            states[:, gate.column] = states[:, gate.parts] @ gate.weights >= gate.threshold
        return states

    def _columns(self, both: np.ufunc, leaves: Floats | Mask) -> Any:
        atoms = both(leaves[:, self._pairs[0]], leaves[:, self._pairs[1]])
        return np.hstack([atoms, np.zeros((len(leaves), len(self._gates)), leaves.dtype)])

    def _under_root(self, choices: list[Mask], rows: int) -> Mask:
        """The leaves that the root reaches through each gate's chosen parts."""
        atoms = self._pairs.shape[1]
        reached = np.zeros((rows, atoms + len(self._gates)), bool)
        reached[:, self._root] = True
        for gate, chosen in zip(reversed(self._gates), reversed(choices), strict=True):
            reached[:, gate.parts] |= reached[:, [gate.column]] & chosen
        return np.asarray((self._uses @ reached[:, :atoms].T).T > 0)
