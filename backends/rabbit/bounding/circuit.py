"""Lowering: from a graph's nodes to the rows of a `System`.

Nothing is multiplied out here but scalings, so that each weight is off by a small relative error
at most, which the system's `slack` records.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, UNIT
from caisar.backends.rabbit.system import LINEAR, System, UnboundedError
from caisar.nir import graph
from caisar.nir.arrays import Floats, Integers
from caisar.nir.curves import Curve
from caisar.nir.evaluate import enclose
from caisar.nir.formula import Atom
from caisar.nir.graph import Graph, Node


@dataclass(frozen=True)
class Rows:
    """Affine forms over the columns so far, in the notation of `System`, not yet given columns."""

    sizes: Integers
    columns: NDArray[np.int32]
    weights: Floats
    offset: Floats
    radius: Floats
    slack: float = 0.0

    @staticmethod
    def of_columns(columns: Integers) -> Rows:
        zero, one = np.zeros(len(columns)), np.ones(len(columns))
        return Rows(one.astype(np.int64), columns.astype(np.int32), one, zero, zero)

    @staticmethod
    def joined(parts: Sequence[Rows]) -> Rows:
        arrays = zip(
            *((p.sizes, p.columns, p.weights, p.offset, p.radius) for p in parts), strict=True
        )
        sizes, columns, weights, offset, radius = map(np.concatenate, arrays)
        return Rows(sizes, columns, weights, offset, radius, max(p.slack for p in parts))

    @property
    def is_simple(self) -> bool:
        """Whether copying these rows is as cheap as referring to them."""
        return len(self.columns) <= len(self.sizes)

    def __getitem__(self, rows: Integers) -> Rows:
        sizes = self.sizes[rows]
        shift = (np.cumsum(self.sizes) - self.sizes)[rows] - (np.cumsum(sizes) - sizes)
        entries = np.repeat(shift, sizes) + np.arange(sizes.sum())
        columns, weights = self.columns[entries], self.weights[entries]
        return Rows(sizes, columns, weights, self.offset[rows], self.radius[rows], self.slack)

    def __add__(self, other: Rows) -> Rows:
        offset = self.offset + other.offset
        # The offsets may cancel, so their share of the slack moves into the radius first.
        error = (abs(self.offset) + abs(other.offset)) * 2 * (UNIT + self.slack + other.slack)
        radius = (self.radius + other.radius + error) * (1 + 4 * UNIT)
        if not len(other.columns) or not len(self.columns):
            return replace(self if len(self.columns) else other, offset=offset, radius=radius)
        both = Rows.joined([self, other])[np.arange(2 * len(offset)).reshape(2, -1).T.ravel()]
        return replace(both, sizes=self.sizes + other.sizes, offset=offset, radius=radius)

    def times(self, factor: Floats | float, error: float = 0.0) -> Rows:
        """`factor` is within a relative `error` of the true one."""
        each = np.repeat(factor, self.sizes) if np.ndim(factor) else factor
        slack = (self.slack + error + 2 * UNIT) * (1 + 2 * (self.slack + error))
        radius = self.radius * np.abs(factor) + UNDERFLOW
        return Rows(
            self.sizes, self.columns, self.weights * each, self.offset * factor, radius, slack
        )


class Lowering:
    """Lowers graphs, and remembers the models, so that each is lowered once for all executions."""

    def __init__(self) -> None:
        self._models: dict[Graph, tuple[Rows, NDArray[np.int8], Integers]] = {}

    def system(
        self, atoms: Sequence[Atom], middle: Floats, half: Floats, row: Floats | None
    ) -> System:
        """The atoms' margins over `x = middle + half t`. Its bounds are still to be found."""
        return self.traced(atoms, middle, half, row)[0]

    def traced(
        self, atoms: Sequence[Atom], middle: Floats, half: Floats, row: Floats | None
    ) -> tuple[System, list[Integers]]:
        """The same system, and the rows of each execution of a model, its argument's first."""
        builder = _Builder(self, len(middle), row)
        x = replace(Rows.of_columns(np.arange(len(middle))), weights=half, offset=middle)
        nodes = list(dict.fromkeys(atom.node for atom in atoms))
        with np.errstate(all="ignore"):
            values = Rows.joined(builder.lower(nodes, x))
            first = dict(zip(nodes, np.cumsum([0] + [n.size for n in nodes]), strict=False))
            chosen = values[np.array([first[atom.node] + atom.index for atom in atoms])]
            builder.emit(chosen.times(np.array([-float(atom.sign) for atom in atoms])))
        rows, curve = builder.finish()
        endless = np.full(len(curve), np.inf)
        return System(
            len(middle), len(atoms), rows.slack, np.concatenate([[0], np.cumsum(rows.sizes)]),
            rows.columns, rows.weights, rows.offset, rows.radius, curve,
            -endless, endless, endless.copy(),
        ), builder.executions  # fmt: skip

    def model(self, model: Graph) -> tuple[Rows, NDArray[np.int8], Integers]:
        """A model's rows and curves, over its own input, and the columns of its output."""
        if model not in self._models:
            builder = _Builder(self, model.input_size, None)
            [output] = builder.lower([model.output], Rows.of_columns(np.arange(model.input_size)))
            columns = builder.emit(output)
            self._models[model] = (*builder.finish(), columns)
        return self._models[model]


class _Builder:
    def __init__(self, lowering: Lowering, inputs: int, row: Floats | None) -> None:
        self._lowering, self._next, self._row = lowering, inputs, row
        self._blocks: list[Rows] = []
        self._curves: list[NDArray[np.int8]] = []
        self._inputs = inputs
        self.executions: list[Integers] = []

    def finish(self) -> tuple[Rows, NDArray[np.int8]]:
        return Rows.joined(self._blocks), np.concatenate(self._curves)

    def emit(self, rows: Rows, curve: int | NDArray[np.int8] = LINEAR) -> Integers:
        self._blocks.append(rows)
        self._curves.append(np.broadcast_to(np.asarray(curve, np.int8), len(rows.sizes)))
        self._next += len(rows.sizes)
        return np.arange(self._next - len(rows.sizes), self._next)

    def lower(self, roots: Sequence[Node], x: Rows) -> list[Rows]:
        roots = _expanded(roots)
        nodes = [node for node in graph.walk(roots) if node.varies]
        uses = Counter(argument for node in nodes for argument in node.arguments)
        fixed = [node for node in dict.fromkeys([*uses, *roots]) if not node.varies]
        done = dict(zip(fixed, self._constants(fixed), strict=True))
        for node in nodes:
            rows = self._node(node, [done[a] for a in node.arguments]) if node.arguments else x
            done[node] = self._simple(rows) if uses[node] > 1 else rows
        return [done[root] for root in roots]

    def _constants(self, nodes: Sequence[Node]) -> list[Rows]:
        constants = []
        for node, bounds in zip(nodes, enclose(nodes, None, self._row), strict=True):
            lower, upper = np.ravel(bounds.lower), np.ravel(bounds.upper)
            if not np.isfinite(upper - lower).all():
                raise UnboundedError("a constant is undefined or too large")
            middle = lower + (upper - lower) / 2
            radius = np.maximum(upper - middle, middle - lower) * (1 + 4 * UNIT)
            empty = np.zeros(0, np.int32)
            constants.append(
                Rows(np.zeros(node.size, np.int64), empty, np.zeros(0), middle, radius)
            )
        return constants

    def _node(self, node: Node, values: list[Rows]) -> Rows:
        match node.operator:
            case graph.Linear(matrix):
                return self._linear(matrix, self._columns(values[0]))
            case graph.Take(indices):
                return self._simple(values[0])[indices]
            case graph.Concat():
                return Rows.joined(values)
            case graph.Add():
                return values[0] + values[1]
            case graph.Subtract():
                return values[0] + values[1].times(-1.0)
            case graph.Multiply() if node.arguments[0] == node.arguments[1]:
                return self._bend(values[0], Curve.SQUARE)
            case graph.Multiply():
                return self._product(*values)
            case graph.Divide():
                return self._quotient(*values)
            case graph.Maximum():
                return self._larger(*values)
            case graph.Minimum():
                return self._larger(*(value.times(-1.0) for value in values)).times(-1.0)
            case graph.Map(curve):
                return self._bend(values[0], curve)
            case graph.Apply(model):
                return self._execution(model, values[0])
        raise NotImplementedError(f"no lowering for {node}")

    def _simple(self, rows: Rows) -> Rows:
        return rows if rows.is_simple else Rows.of_columns(self.emit(rows))

    def _columns(self, rows: Rows) -> Integers:
        plain = (rows.sizes == 1).all() and (rows.weights == 1).all() and not rows.slack
        if plain and not rows.offset.any() and not rows.radius.any():
            return rows.columns.astype(np.int64)
        return self.emit(rows)

    def _bend(self, rows: Rows, curve: Curve) -> Rows:
        return Rows.of_columns(self.emit(rows, curve))

    def _linear(self, matrix: graph.Matrix, columns: Integers) -> Rows:
        entries = sparse.csr_array(matrix)
        zero, sizes = np.zeros(entries.shape[0]), np.diff(entries.indptr).astype(np.int64)
        return Rows(sizes, columns.astype(np.int32)[entries.indices], entries.data, zero, zero)

    def _execution(self, model: Graph, argument: Rows) -> Rows:
        rows, curve, output = self._lowering.model(model)
        # Fresh, consecutive columns for the argument make the model's rows a mere shift away.
        shift = self.emit(argument)[0]
        self.emit(replace(rows, columns=rows.columns + np.int32(shift)), curve)
        self.executions.append(np.arange(shift, self._next) - self._inputs)
        return Rows.of_columns(output + shift)

    def _larger(self, a: Rows, b: Rows) -> Rows:
        a, b = (b, a) if not len(b.columns) else (a, b)
        a = self._simple(a)
        return a + self._bend(b + a.times(-1.0), Curve.RELU)

    def _product(self, a: Rows, b: Rows) -> Rows:
        for factor, other in ((a, b), (b, a)):
            if (error := _relative_error(factor)) is not None:
                return other.times(factor.offset, error)
        a, b = self._simple(a), self._simple(b)
        squares = (self._bend(a + b.times(sign), Curve.SQUARE) for sign in (1.0, -1.0))
        return next(squares).times(0.25) + next(squares).times(-0.25)

    def _quotient(self, a: Rows, b: Rows) -> Rows:
        if (error := _relative_error(b)) is not None and b.offset.all():
            return a.times(1 / b.offset, 2 * (error + UNIT))
        return self._product(a, self._bend(b, Curve.RECIPROCAL))


def _relative_error(rows: Rows) -> float | None:
    """For constants known to nearly all digits: how far they may be from `offset`."""
    if len(rows.columns) or rows.slack or (rows.radius > 1e-12 * abs(rows.offset)).any():
        return None
    return 2 * float(np.max(rows.radius / np.maximum(abs(rows.offset), 5e-324), initial=0))


def _expanded(roots: Sequence[Node]) -> list[Node]:
    """Without composites, but for executions of models."""

    def rule(node: Node) -> Node:
        operator = node.operator
        if isinstance(operator, graph.Composite) and not isinstance(operator, graph.Apply):
            return _expanded([operator.expand(*node.arguments)])[0]
        return node

    return graph.rewrite(roots, rule)
