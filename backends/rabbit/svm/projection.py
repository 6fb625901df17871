"""A matrix in front of the kernel, as of PCA, taken into the features.

A box around the matrix's outputs is far larger than the image of the box before it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from caisar.backends.rabbit.svm.features import DotFeatures, Features, RbfFeatures
from caisar.nir.arrays import Floats
from caisar.nir.interval import Interval
from caisar.nir.kernel import RbfKernel, lengths


def projected(features: Features, matrix: Floats) -> Features:
    """The features of `x`, for a kernel whose argument is `matrix @ x`. Each entry of the matrix
    may have been rounded once."""
    epsilon = features.epsilon + matrix.shape[1] * 2.0**-51
    if isinstance(features, DotFeatures):
        vectors, sizes = features.vectors @ matrix, features.lengths * lengths(matrix.ravel())
        return replace(features, vectors=vectors, lengths=sizes, epsilon=epsilon)
    projection = _Projection(matrix, epsilon)
    return _ProjectedRbf(features.vectors, features.lengths, features.gamma, epsilon, projection)


@dataclass(frozen=True, eq=False)
class _Projection:
    matrix: Floats
    epsilon: float

    @cached_property
    def norm(self) -> float:
        """Frobenius's: the rounding of a product with the matrix is in proportion to it."""
        return float(lengths(self.matrix.ravel()))

    @cached_property
    def stretch(self) -> float:
        """At least `|M d|^2 / |d|^2`: no eigenvalue of `M M'` exceeds its largest row sum."""
        gram = np.abs(self.matrix @ self.matrix.T)
        return float(gram.sum(axis=1).max() + self.epsilon * len(gram) * self.norm**2)


@dataclass(frozen=True, eq=False)
class _ProjectedRbf(RbfFeatures):
    """The value at `c + delta` is `exp(z + 2 gamma M'(s - M c) . delta - gamma |M delta|^2)`."""

    projection: _Projection

    def arguments(self, points: Floats) -> Floats:
        return super().arguments(points @ self.projection.matrix.T)

    def intercept(self, bias: float, radius: Floats) -> tuple[Floats, Floats]:
        """`|M delta|^2` lies between 0 and `stretch |delta|^2`."""
        curvature, size = super().intercept(bias, radius)
        stretch = self.projection.stretch
        size = size * (1 + self.gamma * stretch * lengths(radius) ** 2)
        return np.minimum(curvature, 0) * stretch, size

    def wide_range(self, boxes: Interval) -> Interval | None:
        return None

    def _longest_move(self, radius: Floats) -> Floats:
        by_rows = lengths(radius @ np.abs(self.projection.matrix).T) * (1 + self.epsilon)
        return np.asarray(np.minimum(by_rows, self.projection.stretch**0.5 * lengths(radius)))

    def _extent(self, centre: Floats, radius: Floats) -> Floats:
        return self.projection.norm * super()._extent(centre, radius)

    def _pulled(self, centre: Floats) -> Floats:
        return centre @ self.projection.matrix.T @ self.projection.matrix

    @cached_property
    def _pulled_kernel(self) -> RbfKernel:
        return RbfKernel(self.vectors @ self.projection.matrix, self.gamma)
