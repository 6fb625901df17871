"""Finds the SVM in a query: a kernel, a matrix on its values, and atoms that are sums of those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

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
from caisar.nir.rewrites import contains, lift_signs, weighted_sum
from caisar.nir.rounding import quietly

_PROBES = 256
_MAX_WEIGHT = 2**62
_MAX_PULLED = 2**25
"""Numbers in the support vectors, once pulled back through a matrix before the kernel."""


@dataclass(eq=False)
class Machine:
    """One execution of an SVM, up to its duels. The queries of all labels share it."""

    argument: Node
    """What the features are of: the kernel's argument, or that of a matrix before it."""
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
    formulas = list(subformulas([lift_signs(Query(box, violation)).violation]))
    if any(sum(f.weights) > _MAX_WEIGHT for f in formulas if isinstance(f, AtLeast)):
        return None
    duels, sums = _duel_sums([f for f in formulas if isinstance(f, Atom)])
    machine = None if duels is None else _machine(duels)
    return None if machine is None else _problem(box, machine, formulas, sums)


def has_kernel(*formulas: Formula) -> bool:
    return contains(list(dict.fromkeys(atom.node for atom in atoms(*formulas))), _is_kernel)


@lru_cache(maxsize=8)
def _machine(duels: Node) -> Machine | None:
    (kernel,) = duels.arguments
    (argument,) = kernel.arguments
    inner, divisors = argument, graph.constant(np.ones(argument.size))
    if isinstance(argument.operator, graph.Divide):  # As after PCA with whitening.
        inner, divisors = argument.arguments
    if isinstance(inner.operator, graph.Linear) and isinstance(divisors.operator, graph.Constant):
        front = inner.operator, divisors.operator
        if margins := _shared_margins(kernel.operator, duels.operator, front):
            return Machine(inner.arguments[0], margins)
    margins = _shared_margins(kernel.operator, duels.operator, None)
    return None if margins is None else Machine(argument, margins)


@lru_cache(maxsize=8)
@quietly
def _shared_margins(
    kernel: Kernel, duels: graph.Linear, front: tuple[graph.Linear, graph.Constant] | None
) -> Margins | None:
    """All executions of a model have the same operators. `front` is a matrix before the kernel,
    and the divisors of its rows."""
    if front is None:
        return duel_margins(kernel, duels.matrix)
    matrix, divisors = front[0].matrix, front[1].values
    if not isinstance(matrix, np.ndarray) or len(kernel.vectors) * matrix.shape[1] > _MAX_PULLED:
        return None
    matrix = matrix / divisors.astype(np.float64)[:, None]
    is_ordinary = divisors.dtype != object and 1 / ORDINARY < np.abs(matrix).max() < ORDINARY
    return duel_margins(kernel, duels.matrix, matrix) if is_ordinary else None


def _problem(
    box: Box, machine: Machine, formulas: list[Formula], sums: dict[Atom, _Sum]
) -> Problem:
    sides: dict[tuple[_Sum, int], int] = {}
    margin_of = {a: sides.setdefault((total, a.sign), len(sides)) for a, total in sums.items()}
    others = tuple(f for f in formulas if isinstance(f, Atom) and f not in sums)
    leaves = {atom: (len(sides) + i,) * 2 for i, atom in enumerate(others)}
    cores: list[tuple[int, int, int]] = []
    for (atom, side), total in zip(margin_of.items(), sums.values(), strict=True):
        second = side
        if atom.strict and (opposite := sides.get((total, -atom.sign))) is not None:
            second = len(sides) + len(others) + len(cores)
            cores.append((side, opposite, second))
        leaves[atom] = side, second
    margins, gates = _margins(machine.duels, list(sides)), Gates(formulas, leaves)
    return Problem(box, machine, margins, margin_of, others, gates, tuple(np.array(cores)))


@dataclass(frozen=True, eq=False)
class _Sum:
    """An element of a node, as `factors @ duels[places] + constant`, rounded to floats."""

    duels: Node
    places: list[int]
    factors: list[float]
    constant: float


def _duel_sums(leaves: list[Atom]) -> tuple[Node | None, dict[Atom, _Sum]]:
    """The duels that the most atoms are sums of, and those sums."""
    sums = {node: _sums_in(node) for node in dict.fromkeys(atom.node for atom in leaves)}
    found: dict[Node, dict[Atom, _Sum]] = defaultdict(dict)
    for atom in leaves:
        if total := sums[atom.node](atom.index):
            found[total.duels][atom] = total
    return max(found.items(), key=lambda item: len(item[1]), default=(None, {}))


@lru_cache(maxsize=8)
def _sums_in(node: Node) -> Callable[[int], _Sum | None]:
    """Kept, since the violations of all labels are about the same duels."""
    (opened,) = graph.inline([node], graph.Apply)

    @cache
    def element(index: int) -> _Sum | None:
        total = weighted_sum(opened, index, _is_duels)
        if not total or len(terms := {term for term, _ in total.weights}) != 1:
            return None
        factors, places = list(total.weights.values()), [place for _, place in total.weights]
        if not all(1 / ORDINARY < max(n, -n) < ORDINARY for n in [*factors, total.constant or 1]):
            return None
        return _Sum(terms.pop(), places, list(map(float, factors)), float(total.constant))

    return element


def _margins(duels: Margins, sides: list[tuple[_Sum, int]]) -> Margins:
    """A side holds where its margin is at most 0."""
    factors = [-sign * factor for total, sign in sides for factor in total.factors]
    places = [place for total, _ in sides for place in total.places]
    starts = np.cumsum([0] + [len(total.places) for total, _ in sides])
    matrix = sparse.csr_array((factors, places, starts), shape=(len(sides), len(duels.biases)))
    return duels.combined(matrix, np.array([-sign * total.constant for total, sign in sides]))


def _is_kernel(node: Node) -> bool:
    return isinstance(node.operator, Kernel)


def _is_duels(node: Node) -> bool:
    return isinstance(node.operator, graph.Linear) and node.varies and _is_kernel(*node.arguments)
