"""The kernels of support vector machines: the first layer of their graphs."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from caisar.nir import interval
from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.graph import Composite, Node, constant, linear, mapped
from caisar.nir.interval import Interval
from caisar.nir.rounding import quietly

_BLOCK = 1 << 15
"""Numbers to work on at once, so that they stay in the cache."""
_FLOOR = 2.0**-490
"""Added to a length, it outweighs all that underflows in a sum of squares."""
_FAR = 2.0**12
"""Of `gamma s^2`, for one feature. Up to here, cancellation costs no digit that matters."""


@dataclass(frozen=True, eq=False)
class Kernel(Composite):
    """One value for the argument `x` and each row `s` of `vectors`."""

    vectors: Floats

    def __call__(self, argument: Node) -> Node:
        count, width = self.vectors.shape
        if argument.size != width:
            raise ValueError("invalid graph: a kernel's argument has the wrong size")
        return Node(self, (argument,), count)

    @cached_property
    def lengths(self) -> Floats:
        return lengths(self.vectors)


@dataclass(frozen=True, eq=False)
class LinearKernel(Kernel):
    """`x . s`"""

    def expand(self, argument: Node) -> Node:
        return linear(self.vectors, argument)


@dataclass(frozen=True, eq=False)
class PolynomialKernel(Kernel):
    """`(gamma x . s + offset) ^ degree`"""

    gamma: float
    degree: int
    offset: float

    def __post_init__(self) -> None:
        if not (self.gamma > 0 and self.degree >= 1):
            raise ValueError("invalid graph: a kernel's gamma and degree must be positive")

    def expand(self, argument: Node) -> Node:
        products = linear(self.vectors, argument)
        scaled = products if self.gamma == 1 else products * self.gamma
        return _power(scaled + self.offset if self.offset else scaled, self.degree)


@dataclass(frozen=True, eq=False)
class RbfKernel(Kernel):
    """`exp(-gamma |x - s|^2)`"""

    gamma: float

    def __post_init__(self) -> None:
        if not self.gamma > 0:
            raise ValueError("invalid graph: a kernel's gamma must be positive")

    def __call__(self, argument: Node) -> Node:
        """Distances by matrix products cancel where features lie far from 0, as dates do. Such
        features are first moved, with the vectors, which changes no distance."""
        if self._moved is None or argument.size != self.vectors.shape[1]:
            return super().__call__(argument)
        origin, kernel = self._moved
        return kernel(argument - origin)

    @staticmethod
    def load() -> None:
        """Compile, or read from the cache, what `enclose` needs."""
        RbfKernel(np.zeros((1, 1)), 1.0).enclose(Interval(np.zeros((1, 1)), np.ones((1, 1))))

    def expand(self, argument: Node) -> Node:
        products = linear(self.vectors, argument)
        square = linear(np.ones((1, argument.size)), mapped(Curve.SQUARE, argument))
        return mapped(Curve.EXP, (products * 2.0 - square - self._exact_squares) * self.gamma)

    def evaluate(self, argument: Floats) -> Floats:
        return np.exp(-self.gamma * self.squared_distances(argument))

    @quietly
    def enclose(self, argument: Interval) -> Interval:
        """Each value's true range, from the nearest and the farthest point of the box."""
        relative = (self.vectors.shape[1] + 16) * 2.0**-52
        if np.array_equal(argument.lower, argument.upper):
            # A matrix product is faster, but its terms cancel: they add up to `(|s| + |x|)^2`.
            near = far = self.squared_distances(argument.lower)
            below = above = relative * (self.lengths + lengths(argument.lower)[:, None]) ** 2
        else:
            from caisar.nir.kernel_distances import squared_distances

            ends = (np.array(end, order="C") for end in (argument.lower, argument.upper))
            near, far = squared_distances(*ends, self.vectors)
            below, above = relative * near + _FLOOR**2, relative * far + _FLOOR**2
        lower = -self.gamma * (far + above) - _FLOOR
        upper = np.minimum(self.gamma * (below - near) + _FLOOR, 0)
        known = np.isfinite(lower) & np.isfinite(upper)
        exponent = Interval(np.where(known, lower, -np.inf), np.where(known, upper, np.inf))
        return interval.mapped(Curve.EXP, exponent)

    def squared_distances(self, points: Floats) -> Floats:
        squares = self.lengths**2 + np.vecdot(points, points)[:, None]
        return np.asarray(squares - 2 * (points @ self.vectors.T))

    def weighted_distances(self, points: Floats, weights: Floats) -> Floats:
        """`weights . |s - point|` for each point, which has its own weights, and each `s`."""
        distances = np.empty((len(points), len(self.vectors)))
        for block in self._blocks():
            gap = np.empty_like(vectors := self.vectors[block])
            for i, point in enumerate(points):
                np.abs(np.subtract(vectors, point, out=gap), out=gap)
                distances[i, block] = gap @ weights[i]
        return distances

    @cached_property
    @quietly
    def _moved(self) -> "tuple[Floats, RbfKernel] | None":
        """The difference of two floats within a factor of 2 is exact (Sterbenz)."""
        least, most = self.vectors.min(axis=0, initial=np.inf), self.vectors.max(0, initial=-np.inf)
        origin = np.where(least > 0, least, most)
        is_exact = np.where(least > 0, most <= 2 * least, least >= 2 * most) & (least <= most)
        origin = np.where(is_exact & (self.gamma * origin**2 > _FAR), origin, 0.0)
        return (origin, RbfKernel(self.vectors - origin, self.gamma)) if origin.any() else None

    @cached_property
    def _exact_squares(self) -> Node:
        totals = [t for block in self._blocks() for t in _sums_of_squares(self.vectors[block])]
        return constant(np.array(totals))

    def _blocks(self) -> list[slice]:
        step = max(1, _BLOCK // self.vectors.shape[1])
        return [slice(start, start + step) for start in range(0, len(self.vectors), step)]


def lengths(rows: Floats) -> Floats:
    """Euclidean lengths, to the rounding of a dot product, and never lost to underflow."""
    return np.asarray(np.sqrt(np.vecdot(rows, rows)) + _FLOOR)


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
