"""Lines and parabolas under `weight * psi(z)`, for the curves `psi` that kernels are made of.

They hold in real arithmetic. In floats they are off by at most a few hundred roundings of
`|weight| * size(lower, upper)`, which the callers charge.
"""

import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from caisar.nir.arrays import Floats

TINY = 2.0**-1000
"""Outweighs a value that underflows."""


class Profile(ABC):
    degree: int
    """Taylor's series has no terms beyond this order."""

    @abstractmethod
    def value(self, z: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, z: Floats) -> Floats: ...

    @abstractmethod
    def coefficients(self, z: Floats, order: int) -> Floats:
        """Of Taylor's series at `z`. On any range, they are largest in size at one of its ends."""

    @abstractmethod
    def bend(self, lower: Floats, upper: Floats) -> Floats | float:
        """1 where the curve is convex on the whole range, -1 where concave, 0 where neither."""

    @abstractmethod
    def curvatures(self, anchor: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Bounds on `(psi(z) - tangent(z)) / (z - anchor)^2` over the range."""

    @abstractmethod
    def size(self, lower: Floats, upper: Floats) -> Floats:
        """At least `|psi| + width |psi'| + width^2 |psi''| / 2` over the range."""

    def lines(
        self, weights: Floats, anchor: Floats, lower: Floats, upper: Floats
    ) -> tuple[Floats, Floats]:
        """`a` and `b` with `weights * psi(anchor + h) >= a + b h` on the range.

        Convex terms get their tangent. Concave ones get their chord's slope, and lie above any
        line that is under both ends. A profile that can be neither handles that itself.
        """
        bend = np.sign(weights) * self.bend(lower, upper)
        left, right = weights * self.value(lower), weights * self.value(upper)
        chord = (right - left) / (upper - lower)
        under_ends = np.minimum(left + chord * (anchor - lower), right + chord * (anchor - upper))
        height = np.where(bend < 0, under_ends, weights * self.value(anchor))
        return height, np.where(bend < 0, chord, weights * self.slope(anchor))


class Exponential(Profile):
    degree = sys.maxsize

    def value(self, z: Floats) -> Floats:
        return np.exp(z)

    def slope(self, z: Floats) -> Floats:
        return np.exp(z)

    def coefficients(self, z: Floats, order: int) -> Floats:
        return np.exp(z) / math.factorial(order)

    def bend(self, lower: Floats, upper: Floats) -> float:
        return 1.0

    def curvatures(self, anchor: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        # (e^h - 1 - h) / h^2 rises with h. From 2^-8 on, it loses under 11 bits to cancellation.
        steps = np.minimum(lower - anchor, -(2.0**-8)), np.maximum(upper - anchor, 2.0**-8)
        least, most = ((np.expm1(h) - h) / (h * h) for h in steps)
        height = np.exp(anchor)
        return (height - TINY) * least * (1 - 2.0**-30), (height + TINY) * most * (1 + 2.0**-30)

    def size(self, lower: Floats, upper: Floats) -> Floats:
        return np.asarray((np.exp(upper) + TINY) * (1 + (upper - lower)) ** 2)


@dataclass(frozen=True)
class Power(Profile):
    degree: int

    def value(self, z: Floats) -> Floats:
        return _power(z, self.degree)

    def slope(self, z: Floats) -> Floats:
        return self.degree * _power(z, self.degree - 1)

    def coefficients(self, z: Floats, order: int) -> Floats:
        return float(math.comb(self.degree, order)) * _power(z, max(self.degree - order, 0))

    def bend(self, lower: Floats, upper: Floats) -> Floats | float:
        if self.degree == 1 or self.degree % 2 == 0:
            return 1.0
        return np.where(lower >= 0, 1.0, np.where(upper <= 0, -1.0, 0.0))

    def curvatures(self, anchor: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """The quotient is the sum of `(j + 1) anchor^j z^(degree - 2 - j)`: Horner's rule."""
        least = most = np.zeros_like(anchor)
        for j in range(self.degree - 1):
            corners = np.array([least * lower, least * upper, most * lower, most * upper])
            term = (j + 1) * _power(anchor, j)
            least, most = corners.min(axis=0) + term, corners.max(axis=0) + term
        return least, most

    def lines(
        self, weights: Floats, anchor: Floats, lower: Floats, upper: Floats
    ) -> tuple[Floats, Floats]:
        height, slope = super().lines(weights, anchor, lower, upper)
        if np.any(across := self.bend(lower, upper) == 0):
            # An odd power is its own mirror image, so a negative weight mirrors the range.
            weights = np.broadcast_to(weights, anchor.shape)[across]
            side = np.where(weights < 0, -1.0, 1.0)
            ends = side * lower[across], side * upper[across]
            a, b = self._line_across(side * anchor[across], np.minimum(*ends), np.maximum(*ends))
            height[across], slope[across] = np.abs(weights) * a, weights * b
        return height, slope

    def _line_across(self, anchor: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Near the convex envelope of an odd power, where `lower < 0 < upper`.

        Whatever the slope, the gap to the curve is least at an end, or where the convex half of
        the curve has that slope.
        """
        touch = np.maximum(anchor, -lower * (1 - (self.degree + 1) ** -0.5))
        chord = (self.value(upper) - self.value(lower)) / (upper - lower)
        slope = np.where(touch < upper, self.slope(touch), chord)
        parallel = np.minimum((slope / self.degree) ** (1 / (self.degree - 1)), upper)
        heights = [self.value(z) + slope * (anchor - z) for z in (lower, parallel, upper)]
        return np.min(heights, axis=0), slope

    def size(self, lower: Floats, upper: Floats) -> Floats:
        return _power(np.maximum(-lower, upper) + (upper - lower), self.degree) + TINY


def _power(z: Floats, degree: int) -> Floats:
    """By squaring, which is many times faster than `**`."""
    if degree < 2:
        return z if degree else np.ones_like(z)
    half = _power(z, degree // 2)
    return half * half * z if degree % 2 else half * half
