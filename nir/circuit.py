"""Formulas laid out in arrays, to find their three-valued truth for a whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caisar.nir.arrays import Integers, Mask
from caisar.nir.formula import AtLeast, Atom, Formula, subformulas
from caisar.nir.interval import Interval


@dataclass(frozen=True)
class Truth:
    """What certainly holds and what may hold, each of shape (batch, formulas)."""

    sure: Mask
    possible: Mask


@dataclass(frozen=True)
class _Layer:
    """Gates whose parts all come earlier. `parts` and `weights` hold one run for each gate."""

    gates: Integers
    starts: Integers
    parts: Integers
    weights: NDArray[Any]
    thresholds: NDArray[Any]


class Circuit:
    """`atoms` are those under the formulas, and `nodes` the nodes whose signs they test."""

    def __init__(self, formulas: Sequence[Formula]) -> None:
        everything = list(subformulas(formulas))
        self.atoms = [formula for formula in everything if isinstance(formula, Atom)]
        self.nodes = list(dict.fromkeys(atom.node for atom in self.atoms))
        gates = [formula for formula in everything if isinstance(formula, AtLeast)]
        places = {formula.key: i for i, formula in enumerate([*self.atoms, *gates])}
        starts = np.cumsum([0] + [node.size for node in self.nodes])
        offsets = dict(zip(self.nodes, starts, strict=False))
        self._columns = np.array([offsets[a.node] + a.index for a in self.atoms], dtype=np.int64)
        self._negated = np.array([atom.sign < 0 for atom in self.atoms], dtype=bool)
        self._strict = np.array([atom.strict for atom in self.atoms], dtype=bool)
        self._roots = [places[formula.key] for formula in formulas]
        self._trivial = np.array([gate.threshold <= 0 for gate in gates], dtype=bool)
        self._layers = [_layer(level, places) for level in _levels(gates)]

    def atom_truth(self, bounds: Sequence[Interval], batch: int) -> Truth:
        """The truth of `atoms`, given an interval for each of `nodes`."""
        nothing = np.empty((batch, 0))
        lower = np.hstack([nothing, *(bound.lower for bound in bounds)])[:, self._columns]
        upper = np.hstack([nothing, *(bound.upper for bound in bounds)])[:, self._columns]
        least, most = np.where(self._negated, -upper, lower), np.where(self._negated, -lower, upper)
        sure = np.where(self._strict, least > 0, least >= 0)
        return Truth(sure, ~np.where(self._strict, most <= 0, most < 0))

    def truth(self, atoms: Truth) -> Truth:
        """The truth of the formulas, given that of `atoms`."""
        return Truth(self._propagated(atoms.sure), self._propagated(atoms.possible))

    def _propagated(self, atoms: Mask) -> Mask:
        # Gates are monotone, so what is sure and what is possible pass through them separately.
        state = np.hstack([atoms, np.broadcast_to(self._trivial, (len(atoms), len(self._trivial)))])
        for layer in self._layers:
            totals = np.add.reduceat(state[:, layer.parts] * layer.weights, layer.starts, axis=1)
            state[:, layer.gates] = totals >= layer.thresholds
        return state[:, self._roots]


@lru_cache(maxsize=64)
def circuit(formulas: tuple[Formula, ...]) -> Circuit:
    """Made once for formulas that are evaluated again and again."""
    return Circuit(formulas)


def _levels(gates: Sequence[AtLeast]) -> list[list[AtLeast]]:
    depths: dict[bytes, int] = {}
    levels: dict[int, list[AtLeast]] = {}
    for gate in gates:
        if gate.parts:
            depths[gate.key] = 1 + max(depths.get(part.key, 0) for part in gate.parts)
            levels.setdefault(depths[gate.key], []).append(gate)
    return [levels[depth] for depth in sorted(levels)]


def _layer(gates: Sequence[AtLeast], places: dict[bytes, int]) -> _Layer:
    largest = max(max(sum(gate.weights), abs(gate.threshold)) for gate in gates)
    kind = np.int64 if largest < 2**63 else object
    return _Layer(
        gates=np.array([places[gate.key] for gate in gates]),
        starts=np.cumsum([0] + [len(gate.parts) for gate in gates[:-1]]),
        parts=np.array([places[part.key] for gate in gates for part in gate.parts]),
        weights=np.array([weight for gate in gates for weight in gate.weights], dtype=kind),
        thresholds=np.array([gate.threshold for gate in gates], dtype=kind),
    )
