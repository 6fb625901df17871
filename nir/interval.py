"""Interval arithmetic on arrays. Every result holds the real-number result, whatever is rounded.

The whole line `[-inf, inf]` also stands for "may be undefined", as after a division by an
interval that holds 0. It stays the whole line through every operation, so that nothing is ever
concluded from a value that does not exist. No end is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from caisar.nir import curves, rounding
from caisar.nir.arrays import Exact, Floats, Mask
from caisar.nir.curves import Curve
from caisar.nir.graph import Matrix
from caisar.nir.rounding import quietly

_EPSILON = 2.0**-52
_FLOOR = 2.0**-500
"""The product of two numbers this large does not underflow, and outweighs one that does."""
_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True, eq=False)
class Interval:
    """`lower <= value <= upper`, element by element. The arrays are shared: never write to them."""

    lower: Floats
    upper: Floats

    @property
    def is_point(self) -> bool:
        """A cheap test that only finds points made as such."""
        return self.lower is self.upper

    @property
    def is_unbounded(self) -> Mask:
        return np.asarray((self.lower == -np.inf) & (self.upper == np.inf))

    def rearranged(self, move: Callable[[Floats], Floats]) -> Interval:
        """The same selection or reshaping of both ends."""
        lower = move(self.lower)
        return Interval(lower, lower if self.is_point else move(self.upper))

    def __getitem__(self, index: Any) -> Interval:
        return self.rearranged(lambda end: end[index])

    def __neg__(self) -> Interval:
        upper = -self.lower
        return Interval(upper if self.is_point else -self.upper, upper)


def point(values: Exact | ArrayLike) -> Interval:
    """The narrowest interval around exact values, which are floats or fractions."""
    array = np.asarray(values)
    if array.dtype.kind == "f":
        floats = array.astype(np.float64, copy=False)
        finite = np.isfinite(floats)
        return (
            Interval(floats, floats) if finite.all() else unbounded_where(~finite, floats, floats)
        )
    ends = np.array([_floats_around(value) for value in array.ravel().tolist()]).reshape(-1, 2)
    return Interval(ends[:, 0].reshape(array.shape), ends[:, 1].reshape(array.shape))


def unbounded_where(undefined: Mask, lower: Floats, upper: Floats) -> Interval:
    if not undefined.any():
        return Interval(lower, upper)
    return Interval(np.where(undefined, -np.inf, lower), np.where(undefined, np.inf, upper))


def add(a: Interval, b: Interval) -> Interval:
    return Interval(rounding.sum_down(a.lower, b.lower), rounding.sum_up(a.upper, b.upper))


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, -b)


def multiply(a: Interval, b: Interval) -> Interval:
    if a.is_point:
        a, b = b, a
    if b.is_point:
        a = _swapped(b.lower < 0, a)
        lower = rounding.product_down(a.lower, b.lower)
        return _repaired(lower, rounding.product_up(a.upper, b.lower))
    corners = [(x, y) for x in (a.lower, a.upper) for y in (b.lower, b.upper)]
    lower = reduce(np.minimum, (rounding.product_down(x, y) for x, y in corners))
    return _repaired(lower, reduce(np.maximum, (rounding.product_up(x, y) for x, y in corners)))


def divide(a: Interval, b: Interval) -> Interval:
    negative = b.upper < 0
    a, b = _chosen(negative, -a, a), _chosen(negative, -b, b)
    lower = rounding.quotient_down(a.lower, np.where(a.lower < 0, b.lower, b.upper))
    upper = rounding.quotient_up(a.upper, np.where(a.upper < 0, b.upper, b.lower))
    return unbounded_where((b.lower <= 0) | np.isnan(lower) | np.isnan(upper), lower, upper)


def maximum(a: Interval, b: Interval) -> Interval:
    return _defined_with(np.maximum(a.lower, b.lower), np.maximum(a.upper, b.upper), a, b)


def minimum(a: Interval, b: Interval) -> Interval:
    return _defined_with(np.minimum(a.lower, b.lower), np.minimum(a.upper, b.upper), a, b)


@quietly
def mapped(curve: Curve, z: Interval) -> Interval:
    """A curve is monotone on each side of its pivot, so its extremes are at the ends or there."""
    shape = curves.SHAPES[curve]
    least, at_pivot, most, rises = _landmarks(curve)
    ends = curves.value(curve, z.lower), curves.value(curve, z.upper)
    if rises and not (shape.below or shape.above):  # Relu and sign do not round.
        return _defined_with(*ends, z)
    lower = np.minimum(np.minimum(*ends), _LARGEST)
    upper = np.maximum(np.maximum(*ends), -_LARGEST)
    rounded = (z.lower != shape.pivot) | (z.upper != shape.pivot)
    lower = np.maximum(lower - rounded * _curve_error(lower), least)
    upper = np.minimum(upper + rounded * _curve_error(upper), most)
    across = (z.lower <= shape.pivot) & (shape.pivot <= z.upper)
    if not rises:
        lower = np.where(across, np.minimum(lower, at_pivot), lower)
        upper = np.where(across, np.maximum(upper, at_pivot), upper)
    undefined = (z.lower < shape.defined_from) | (across & shape.pole) | z.is_unbounded
    return unbounded_where(undefined | np.isnan(lower) | np.isnan(upper), lower, upper)


@quietly
def midpoint_radius(x: Interval) -> tuple[Floats, Floats]:
    """A ball that holds `x`. Where `x` is unbounded, the midpoint is 0 and the radius infinite."""
    middle = 0.5 * x.lower + 0.5 * x.upper
    middle = np.where(np.isfinite(middle), middle, 0.0)
    return middle, np.maximum(rounding.sum_up(x.upper, -middle), rounding.sum_up(middle, -x.lower))


class Weights:
    """A matrix with what its interval products need, worked out once."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.magnitudes = abs(matrix)
        if isinstance(matrix, np.ndarray):
            entries, sizes, terms = matrix, self.magnitudes, matrix.shape[1]
        else:
            entries, sizes = matrix.data, self.magnitudes.data
            terms = int(np.diff(matrix.indptr).max(initial=0))
        self.is_whole = all((part == np.rint(part)).all() for part in (entries[:1], entries))
        self.is_nonnegative = bool(entries.min(initial=0) >= 0)
        sizes[(sizes > 0) & (sizes < _FLOOR)] = _FLOOR
        self.gamma = (terms + 8) * _EPSILON
        """Twice the usual bound on the relative error of a dot product in any order. The excess
        pays for the handful of roundings in the radius itself."""


@quietly
def matmul(matrix: Matrix | Weights, x: Interval) -> Interval:
    """`matrix @ v` for each vector `v` along the last axis of `x`, which has one or two axes.

    The product with the midpoint `m` is off by at most `gamma |A| |m|`, and the rest of `x` moves
    it by at most `|A| r`.
    """
    weights = matrix if isinstance(matrix, Weights) else Weights(matrix)
    middle = x.lower if x.is_point else 0.5 * x.lower + 0.5 * x.upper
    radius = np.maximum(x.upper - middle, middle - x.lower)
    spread = radius + weights.gamma * np.abs(middle)
    spread += _FLOOR * ((x.lower != 0) | (x.upper != 0))
    unbounded = ~np.isfinite(spread)
    if partly_unbounded := bool(unbounded.any()):
        middle, spread = np.where(unbounded, 0.0, middle), np.where(unbounded, 0.0, spread)
    centre = times(weights.matrix, middle)
    error = times(weights.magnitudes, spread) * (1 + weights.gamma)
    if weights.is_whole:
        error = _without_rounding(weights, x, radius, error)
    lower, upper = rounding.sum_down(centre, -error), rounding.sum_up(centre, error)
    if weights.is_nonnegative:  # A sum of squares stays within the domain of a root.
        lower = np.where((x.lower >= 0).all(axis=-1, keepdims=True), np.maximum(lower, 0), lower)
    lost = ~np.isfinite(centre + error)
    if partly_unbounded:
        lost |= times(weights.magnitudes, unbounded * 1.0) > 0
    return unbounded_where(lost, lower, upper)


def times(matrix: Matrix, vectors: Floats) -> Floats:
    """`matrix @ v` in plain float64, for each vector `v` along the last axis."""
    product: Floats = (matrix @ vectors.T).T if sparse.issparse(matrix) else vectors @ matrix.T
    return product


def _floats_around(value: Fraction | float) -> tuple[float, float]:
    """In integers, which compare many times faster than a fraction does with a float."""
    try:
        exact = value if isinstance(value, Fraction) else Fraction(value)
    except (OverflowError, ValueError):  # An infinity or a NaN.
        return -math.inf, math.inf
    numerator, denominator = int(exact.numerator), int(exact.denominator)
    try:
        nearest = numerator / denominator
    except OverflowError:
        nearest = _LARGEST if numerator > 0 else -_LARGEST
    top, bottom = nearest.as_integer_ratio()
    excess = top * denominator - numerator * bottom
    return (
        math.nextafter(nearest, -math.inf) if excess > 0 else nearest,
        math.nextafter(nearest, math.inf) if excess < 0 else nearest,
    )


def _without_rounding(weights: Weights, x: Interval, radius: Floats, error: Floats) -> Floats:
    """Whole numbers have midpoints and radii in halves, whose sums are exact below 2^52."""
    whole = ((x.lower == np.rint(x.lower)) & (x.upper == np.rint(x.upper))).all(-1, keepdims=True)
    if not whole.any():
        return error
    small = times(weights.magnitudes, np.maximum(np.abs(x.lower), np.abs(x.upper))) < 2.0**50
    return np.where(whole & small, times(weights.magnitudes, radius), error)


def _curve_error(values: Floats) -> Floats:
    """Twice the documented error, to pay for adding it, and enough for any underflow."""
    return 2 * curves.RELATIVE_ERROR * np.abs(values) + _FLOOR * _FLOOR


@cache
@quietly
def _landmarks(curve: Curve) -> tuple[float, float, float, bool]:
    """A curve's least value, that at its pivot and its greatest, which floats give exactly; and
    whether it never falls."""
    shape = curves.SHAPES[curve]
    if shape.pole:
        return -np.inf, 0.0, np.inf, False
    values = curves.value(curve, np.array([shape.defined_from, shape.pivot, np.inf]))
    return values.min(), values[1], values.max(), bool(values[0] <= values[1] <= values[2])


def _chosen(where: Mask, a: Interval, b: Interval) -> Interval:
    return Interval(np.where(where, a.lower, b.lower), np.where(where, a.upper, b.upper))


def _swapped(where: Mask, a: Interval) -> Interval:
    return _chosen(where, Interval(a.upper, a.lower), a)


def _repaired(lower: Floats, upper: Floats) -> Interval:
    return unbounded_where(np.isnan(lower) | np.isnan(upper), lower, upper)


def _defined_with(lower: Floats, upper: Floats, *arguments: Interval) -> Interval:
    result = Interval(lower, upper)
    for argument in arguments:
        if np.min(argument.lower, initial=0.0) == -np.inf:
            result = unbounded_where(argument.is_unbounded, result.lower, result.upper)
    return result
