"""Finds the SVM in a query: a kernel, a matrix on its values, and atoms that are sums of those."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.svm.gates import Gates
from caisar.backends.rabbit.svm.margins import ORDINARY, Margins, duel_margins
from caisar.nir import graph
from caisar.nir.arrays import Floats, Integers
from caisar.nir.evaluate import values
from caisar.nir.formula import AtLeast, Atom, Formula, atoms, subformulas
from caisar.nir.graph import Node
from caisar.nir.kernel import Kernel
from caisar.nir.query import Box, Query
from caisar.nir.rewrites import WeightedSum, contains, lift_signs, weighted_sum

_PROBES = 256
_MAX_WEIGHT = 2**62


@dataclass(eq=False)
class Machine:
    """One execution of an SVM, up to its duels. The queries of all labels share it."""

    argument: Node
    """What the kernel is given."""
    duels: Margins
    _jacobian: graph.Matrix | None = None

    def inputs(self, x: Floats, rows: Floats | None) -> Floats:
        return values([self.argument], x, rows)[0]

    def pulled_back(self, gradients: Floats, x: Floats, rows: Floats | None) -> Floats:
        """Gradients in the free vector. For attacks only: `argument` is taken to be affine."""
        if isinstance(self.argument.operator, graph.Input):
            return gradients
        if self._jacobian is None:
            self._jacobian = self._differences(x[0], None if rows is None else rows[0])
        return np.asarray(gradients @ self._jacobian)

    def _differences(self, x: Floats, row: Floats | None) -> graph.Matrix:
        steps, base = 1e-4 * (1 + np.abs(x)), self.inputs(x, row)
        blocks = []
        for start in range(0, x.size, _PROBES):
            moves = np.eye(min(_PROBES, x.size - start), x.size, start) * steps
            slopes = (self.inputs(x + moves, row) - base) / moves.sum(axis=1, keepdims=True)
            blocks.append(sparse.csr_array(slopes))
        matrix = sparse.csr_array(sparse.vstack(blocks).T)
        return matrix.toarray() if 8 * matrix.nnz > base.size * x.size else matrix


@dataclass(frozen=True, eq=False)
class Problem:
    """The leaves of `gates` say, in this order: that a margin is at most 0; that one of `others`
    holds; that a margin is not 0. The assumption is left out, which only makes a proof harder."""

    box: Box
    machine: Machine
    margins: Margins
    margin_of: dict[Atom, int]
    others: tuple[Atom, ...]
    gates: Gates
    cores: tuple[Integers, ...]
    """Leaves that are never true together, since a duel is not both won and lost."""

    @property
    def sides(self) -> int:
        return len(self.margins.biases)

    @cached_property
    def influence(self) -> Floats:
        return self.gates.influence()[: self.sides]


@lru_cache(maxsize=256)
def find_problem(box: Box, violation: Formula) -> Problem | None:
    """None unless the violation is about duels. A dataset's rows come in several calls."""
    violation = lift_signs(Query(box, violation)).violation
    gates = [gate for gate in subformulas([violation]) if isinstance(gate, AtLeast)]
    if any(sum(gate.weights) > _MAX_WEIGHT for gate in gates):
        return None
    duels, sums = _duel_sums(atoms(violation))
    machine = None if duels is None else _machine(duels)
    return None if machine is None else _problem(box, machine, violation, sums)


def has_kernel(*formulas: Formula) -> bool:
    return contains(list(dict.fromkeys(atom.node for atom in atoms(*formulas))), _is_kernel)


@lru_cache(maxsize=8)
def _machine(duels: Node) -> Machine | None:
    (kernel,) = duels.arguments
    margins = _shared_margins(kernel.operator, duels.operator)
    return None if margins is None else Machine(kernel.arguments[0], margins)


@lru_cache(maxsize=8)
def _shared_margins(kernel: Kernel, duels: graph.Linear) -> Margins | None:
    """All executions of a model have the same two operators."""
    return duel_margins(kernel, duels.matrix)


def _problem(
    box: Box, machine: Machine, violation: Formula, sums: dict[Atom, WeightedSum]
) -> Problem:
    weak = {atom: replace(atom, strict=False) for atom in sums}
    sides = {side: i for i, side in enumerate(dict.fromkeys(weak.values()))}
    others = tuple(atom for atom in atoms(violation) if atom not in sums)
    leaves = {atom: (len(sides) + i,) * 2 for i, atom in enumerate(others)}
    cores: list[Integers] = []
    for atom, side in weak.items():
        leaves[atom] = sides[side], sides[side]
        if atom.strict and (opposite := sides.get(replace(side, sign=-side.sign))) is not None:
            nonzero = len(sides) + len(others) + len(cores)
            leaves[atom] = sides[side], nonzero
            cores.append(np.array([sides[side], opposite, nonzero]))
    margin_of = {atom: sides[side] for atom, side in weak.items()}
    margins = _margins(machine.duels, {margin_of[a]: (a.sign, sums[a]) for a in sums})
    return Problem(box, machine, margins, margin_of, others, Gates(violation, leaves), tuple(cores))


def _duel_sums(leaves: list[Atom]) -> tuple[Node | None, dict[Atom, WeightedSum]]:
    """The duels that the most atoms are sums of, and those sums."""
    nodes = list(dict.fromkeys(atom.node for atom in leaves))
    opened = dict(zip(nodes, graph.inline(nodes, graph.Apply), strict=True))
    elements = dict.fromkeys((atom.node, atom.index) for atom in leaves)
    totals = {(node, i): weighted_sum(opened[node], i, _is_duels) for node, i in elements}
    found: dict[Node, dict[Atom, WeightedSum]] = defaultdict(dict)
    for atom in leaves:
        total = totals[atom.node, atom.index]
        if total and _is_ordinary(total) and len(terms := {n for n, _ in total.weights}) == 1:
            found[terms.pop()][atom] = total
    return max(found.items(), key=lambda item: len(item[1]), default=(None, {}))


def _margins(duels: Margins, sides: dict[int, tuple[int, WeightedSum]]) -> Margins:
    entries = [
        (-sign * float(weight), side, index)
        for side, (sign, total) in sides.items()
        for (_, index), weight in total.weights.items()
    ]
    factors, *places = zip(*entries, strict=True)
    matrix = sparse.csr_array((factors, places), shape=(len(sides), len(duels.biases)))
    constants = [-sides[i][0] * float(sides[i][1].constant) for i in range(len(sides))]
    return duels.combined(matrix, np.array(constants))


def _is_ordinary(total: WeightedSum) -> bool:
    numbers = [*total.weights.values(), total.constant or 1]
    return all(1 / ORDINARY < max(number, -number) < ORDINARY for number in numbers)


def _is_kernel(node: Node) -> bool:
    return isinstance(node.operator, Kernel)


def _is_duels(node: Node) -> bool:
    return isinstance(node.operator, graph.Linear) and node.varies and _is_kernel(*node.arguments)
