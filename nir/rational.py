"""The values of a graph at one point, without any rounding."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from caisar.nir import curves, graph, traversal
from caisar.nir.arrays import Exact, Floats, Integers, Mask
from caisar.nir.curves import Curve
from caisar.nir.graph import Node, Operator

MAX_WORK = 10_000_000
"""In products of short integers: a second or two."""
_FRACTION_COST = 20


def exactly(
    nodes: Sequence[Node], point: Exact | None, row: Floats | None = None, work: int = MAX_WORK
) -> list[Exact]:
    """A vector of `Fraction`s for each node, at a point given as floats or fractions.

    An element is None where its value is undefined or not known to be rational, and every element
    is None if the evaluation would take more than `work`.
    """
    arithmetic = _Rational(work)
    try:
        given = [None if v is None else arithmetic.constant(np.ravel(v)) for v in (point, row)]
        return [value.fractions() for value in traversal.run(arithmetic, nodes, *given)]
    except _TooMuchWork:
        return [np.full(node.size, None) for node in nodes]


def fractions(values: Exact | ArrayLike) -> Exact:
    """A vector of floats, integers or fractions as `Fraction`s."""
    return np.array([Fraction(value) for value in np.ravel(values).tolist()], dtype=object)


def whole_multiples(values: Floats) -> tuple[Exact, int]:
    """Python integers, and the power of two by which to divide them to get finite `values`."""
    mantissas, exponents = np.frexp(values)
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    spare = np.maximum(np.frexp(whole & -whole)[1] - 1, 0)  # Trailing zero bits.
    exponents = np.where(whole == 0, 0, exponents - 53 + spare)
    least = int(exponents.min(initial=0))
    return (whole >> spare).astype(object) << (exponents - least).astype(object), 1 << -least


def curve_value(curve: Curve, z: Fraction) -> Fraction | None:
    """None where the value is undefined, or not known to be rational."""
    shape = curves.SHAPES[curve]
    if z == shape.pivot:
        return None if shape.pole else Fraction(float(curves.value(curve, shape.pivot)))
    return Fraction(curves.value(curve, np.array([z]))[0]) if shape.rational else None


class _TooMuchWork(Exception):
    pass


@dataclass(frozen=True)
class _Vector:
    """Python integers over one positive denominator, so that sums need no greatest divisors."""

    numerators: Exact
    denominator: int
    known: Mask

    @property
    def words(self) -> int:
        """The length of the numbers, in units for which a product counts as one step."""
        largest = max(self.denominator, np.abs(self.numerators).max(initial=0))
        return 1 + int(largest).bit_length() // 512

    def over(self, denominator: int) -> Exact:
        return self.numerators * (denominator // self.denominator)

    def fractions(self) -> Exact:
        pairs = zip(self.numerators, self.known, strict=True)
        return np.array([Fraction(n, self.denominator) if ok else None for n, ok in pairs], object)


_ON_ONE_SCALE: dict[type[Operator], Callable[[Any, Any], Any]] = {
    graph.Add: python.add,
    graph.Subtract: python.sub,
    graph.Maximum: np.maximum,
    graph.Minimum: np.minimum,
}


class _Rational(traversal.Arithmetic[_Vector]):
    def __init__(self, work: int) -> None:
        self._work = work

    def constant(self, values: Exact) -> _Vector:
        if values.dtype.kind != "f":
            return self._gathered(values.tolist())
        self._spend(values.size)
        known = np.isfinite(values)
        return _Vector(*whole_multiples(np.where(known, values, 0).astype(np.float64)), known)

    def linear(self, operator: graph.Linear, argument: _Vector) -> _Vector:
        used = np.flatnonzero(argument.numerators)
        share = len(used) / max(len(argument.known), 1)
        self._spend(int(2 * operator.matrix.size * share) * argument.words)
        matrix = sparse.csr_array(operator.matrix[:, used])
        weights, scale = whole_multiples(matrix.data)
        filled = np.flatnonzero(np.diff(matrix.indptr))
        sums = np.zeros(matrix.shape[0], dtype=object)
        terms = weights * argument.numerators[used][matrix.indices]
        sums[filled] = np.add.reduceat(terms, matrix.indptr[filled])
        unknown = abs(operator.matrix[:, np.flatnonzero(~argument.known)]).sum(axis=1)
        return _Vector(sums, scale * argument.denominator, unknown == 0)

    def take(self, indices: Integers, argument: _Vector) -> _Vector:
        return _Vector(argument.numerators[indices], argument.denominator, argument.known[indices])

    def concat(self, parts: Sequence[_Vector]) -> _Vector:
        common = self._common_denominator(parts)
        numerators = np.concatenate([part.over(common) for part in parts])
        return _Vector(numerators, common, np.concatenate([part.known for part in parts]))

    def binary(self, operator: Operator, left: _Vector, right: _Vector) -> _Vector:
        known = left.known & right.known
        if rule := _ON_ONE_SCALE.get(type(operator)):
            common = self._common_denominator([left, right])
            return _Vector(rule(left.over(common), right.over(common)), common, known)
        if isinstance(operator, graph.Divide):
            return self.binary(graph.Multiply(), left, self.curve(Curve.RECIPROCAL, right))
        self._spend(len(known) * left.words * right.words)
        product = left.numerators * right.numerators
        return _Vector(product, left.denominator * right.denominator, known)

    def curve(self, curve: Curve, argument: _Vector) -> _Vector:
        if curve == Curve.RELU:  # By far the most common, and it keeps the denominator.
            return _Vector(np.maximum(argument.numerators, 0), argument.denominator, argument.known)
        self._spend(_FRACTION_COST * len(argument.known) * argument.words**2)
        return self._gathered(
            [z if z is None else curve_value(curve, z) for z in argument.fractions()]
        )

    def _gathered(self, values: list[Any]) -> _Vector:
        exact = [Fraction(value or 0) for value in values]
        denominators = {value.denominator for value in exact}
        common = 1
        for denominator in denominators:
            self._spend((1 + common.bit_length() // 512) * (1 + denominator.bit_length() // 512))
            common = math.lcm(common, denominator)
        self._spend(_FRACTION_COST * len(exact) * (1 + common.bit_length() // 512))
        numerators = [value.numerator * (common // value.denominator) for value in exact]
        known = np.array([value is not None for value in values], dtype=bool)
        return _Vector(np.array(numerators, dtype=object), common, known)

    def _common_denominator(self, parts: Sequence[_Vector]) -> int:
        self._spend(sum(len(part.known) for part in parts) * max(p.words for p in parts) ** 2)
        return math.lcm(*(part.denominator for part in parts))

    def _spend(self, work: int) -> None:
        self._work -= work
        if self._work < 0:
            raise _TooMuchWork
