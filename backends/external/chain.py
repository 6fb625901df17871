"""Any piecewise-linear graph as a plain chain of dense layers and ReLUs, up to rounding.

Each node is an affine form over *units*: the inputs and the ReLUs. No unit is negative, the inputs
being shifted, so one that a later layer needs passes through the ReLUs between unchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from caisar.backends.external.folding import Untranslatable
from caisar.nir import graph as nir
from caisar.nir import traversal
from caisar.nir.arrays import Exact, Floats, Integers
from caisar.nir.curves import Curve

MAX_WEIGHTS = 2**26
TOO_LARGE = f"more than {MAX_WEIGHTS:,} weights in dense layers"


def obstacle(nodes: Sequence[nir.Node]) -> str | None:
    """What keeps the nodes from being a chain."""
    for node in nodes:
        match node.operator:
            case nir.Map(curve=curve) if node.varies and curve != Curve.RELU:
                return f"the function {curve.name.lower()}"
            case nir.Multiply() if all(argument.varies for argument in node.arguments):
                return "a product of two variables"
            case nir.Divide() if node.arguments[1].varies:
                return "a division by a variable"
    return None


def as_chain(graph: nir.Graph, lower: Floats) -> nir.Graph:
    """The same function on inputs from `lower` up. Constants must have been folded."""
    size, shift = graph.input_size, np.minimum(lower, 0)
    ends = [n.size for n in nir.walk([graph.output]) if _makes_units(n)]
    forms = _Forms(size, size + sum(ends))
    (output,) = traversal.run(forms, [graph.output], forms.units(0, size, 0, shift), None)
    layers = forms.layers(output)
    first = layers[0]
    layers[0] = _Form(first.matrix, first.offset - first.matrix @ shift, 0)
    if sum(layer.matrix.shape[0] * layer.matrix.shape[1] for layer in layers) > MAX_WEIGHTS:
        raise Untranslatable(f"as a chain of layers, the goal has {TOO_LARGE}")
    node = graph.input
    for depth, layer in enumerate(layers):
        node = nir.linear(layer.matrix, nir.relu(node) if depth else node) + layer.offset
    return nir.Graph(size, node)


def _makes_units(node: nir.Node) -> bool:
    return isinstance(node.operator, nir.Map | nir.Maximum | nir.Minimum)


@dataclass(frozen=True)
class _Form:
    matrix: sparse.csr_array
    offset: Floats
    depth: int
    """The last layer of ReLUs that it uses."""

    def plus(self, other: _Form, sign: int = 1) -> _Form:
        matrix, offset = self.matrix + sign * other.matrix, self.offset + sign * other.offset
        return _Form(matrix, offset, max(self.depth, other.depth))

    def through(self, matrix: nir.Matrix) -> _Form:
        return _Form(sparse.csr_array(matrix) @ self.matrix, matrix @ self.offset, self.depth)


class _Forms(traversal.Arithmetic[_Form]):
    def __init__(self, inputs: int, total: int) -> None:
        self._inputs, self._total, self._made = inputs, total, inputs
        self._relus: list[tuple[Integers, _Form]] = []

    def units(self, start: int, count: int, depth: int, offset: Floats) -> _Form:
        return _Form(sparse.eye_array(count, self._total, k=start, format="csr"), offset, depth)

    def layers(self, output: _Form) -> list[_Form]:
        """From the output back, each layer computes or carries what the next one reads."""
        layers, form = [], output
        for depth in range(output.depth, 0, -1):
            read = np.unique(form.matrix.indices)
            read = read if read.size else np.zeros(1, np.int64)
            layers.append(_Form(form.matrix[:, read], form.offset, depth))
            fresh = [
                (ids, argument) for ids, argument in self._relus if argument.depth == depth - 1
            ]
            source = np.arange(self._total)
            made = np.concatenate([ids for ids, _ in fresh])
            source[made] = self._total + np.arange(made.size)
            carried = self.units(0, self._total, 0, np.zeros(self._total))
            form = self.take(source[read], self.concat([carried, *(a for _, a in fresh)]))
        return [_Form(form.matrix[:, : self._inputs], form.offset, 0), *reversed(layers)]

    def constant(self, values: Exact) -> _Form:
        return _Form(sparse.csr_array((values.size, self._total)), values.astype(np.float64), 0)

    def linear(self, operator: nir.Linear, argument: _Form) -> _Form:
        return argument.through(operator.matrix)

    def take(self, indices: Integers, argument: _Form) -> _Form:
        return _Form(argument.matrix[indices], argument.offset[indices], argument.depth)

    def concat(self, parts: Sequence[_Form]) -> _Form:
        matrix = sparse.vstack([part.matrix for part in parts], format="csr")
        offset = np.concatenate([part.offset for part in parts])
        return _Form(matrix, offset, max(part.depth for part in parts))

    def binary(self, operator: nir.Operator, left: _Form, right: _Form) -> _Form:
        match operator:
            case nir.Add() | nir.Subtract():
                return left.plus(right, 1 if isinstance(operator, nir.Add) else -1)
            case nir.Maximum():
                return right.plus(self.curve(Curve.RELU, left.plus(right, -1)))
            case nir.Minimum():
                return right.plus(self.curve(Curve.RELU, right.plus(left, -1)), -1)
            case nir.Divide():
                return left.through(sparse.diags_array(1 / right.offset, format="csr"))
        varying, factor = (right, left) if right.matrix.nnz else (left, right)
        return varying.through(sparse.diags_array(factor.offset, format="csr"))

    def curve(self, curve: Curve, argument: _Form) -> _Form:
        start, count = self._made, argument.offset.size
        self._made += count
        self._relus.append((np.arange(start, start + count), argument))
        return self.units(start, count, argument.depth + 1, np.zeros(count))
