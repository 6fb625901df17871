"""The kernel of a support vector machine: the first layer of its graph."""

from dataclasses import dataclass
from enum import Enum
from fractions import Fraction
from functools import cached_property

import numpy as np

from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.graph import Composite, Node, constant, linear, mapped

_BLOCK = 1 << 16
"""Numbers to work on at once, so that they stay in the cache."""


class KernelKind(Enum):
    LINEAR = "linear"
    """`x . s`"""
    POLYNOMIAL = "polynomial"
    """`(gamma x . s + offset) ^ degree`"""
    RBF = "rbf"
    """`exp(-gamma |x - s|^2)`"""


@dataclass(frozen=True, eq=False)
class Kernel(Composite):
    """The kernel's value at the argument `x` and each row `s` of `vectors`."""

    kind: KernelKind
    vectors: Floats
    gamma: float = 1.0
    degree: int = 1
    offset: float = 0.0

    def __post_init__(self) -> None:
        if self.vectors.ndim != 2 or self.degree < 1 or not self.gamma > 0:
            raise ValueError("invalid graph: a kernel needs a matrix, degree >= 1 and gamma > 0")

    def __call__(self, argument: Node) -> Node:
        count, width = self.vectors.shape
        if argument.size != width:
            raise ValueError("invalid graph: a kernel's argument has the wrong size")
        return Node(self, (argument,), count)

    def expand(self, argument: Node) -> Node:
        products = linear(self.vectors, argument)
        if self.kind is KernelKind.LINEAR:
            return products
        if self.kind is KernelKind.POLYNOMIAL:
            scaled = products if self.gamma == 1 else products * self.gamma
            return _power(scaled + self.offset if self.offset else scaled, self.degree)
        length = linear(np.ones((1, argument.size)), mapped(Curve.SQUARE, argument))
        return mapped(Curve.EXP, (products * 2.0 - length - self._squared_lengths) * self.gamma)

    @cached_property
    def _squared_lengths(self) -> Node:
        step = max(1, _BLOCK // self.vectors.shape[1])
        blocks = (self.vectors[start : start + step] for start in range(0, len(self.vectors), step))
        return constant(np.array([total for block in blocks for total in _sums_of_squares(block)]))


def _power(base: Node, degree: int) -> Node:
    if degree == 1:
        return base
    square = mapped(Curve.SQUARE, _power(base, degree // 2))
    return square * base if degree % 2 else square


def _sums_of_squares(rows: Floats) -> list[Fraction]:
    """Exactly: each number is cut into digits so short that their dot products do not round."""
    bits = (53 - rows.shape[1].bit_length()) // 2
    unit = int(np.frexp(np.abs(rows).max())[1])
    rest, digits = rows, []
    while rest.any():
        unit -= bits
        digits.append(np.trunc(np.ldexp(rest, -unit)))
        rest = rest - np.ldexp(digits[-1], unit)
    digits.reverse()
    totals = np.zeros(len(rows), object)
    for i, left in enumerate(digits):
        for j, right in enumerate(digits[: i + 1]):
            products = np.vecdot(left, right).astype(np.int64).astype(object)
            totals += products << (bits * (i + j) + (i != j))
    scale = Fraction(4) ** unit
    return [total * scale for total in totals]
