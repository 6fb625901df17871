"""Margins: sums over a kernel's values that are to be proved positive on a box."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.svm.features import DotFeatures, Features, RbfFeatures, Region
from caisar.backends.rabbit.svm.projection import projected
from caisar.nir.arrays import Floats, Integers, Mask
from caisar.nir.graph import Matrix
from caisar.nir.interval import Interval
from caisar.nir.kernel import Kernel, PolynomialKernel, RbfKernel
from caisar.nir.rewrites import matrix_row

ORDINARY = 2.0**200
"""Nothing is proved of inputs, vectors or factors beyond this, so that `_UNDERFLOW` is enough."""
_UNDERFLOW = 2.0**-400
"""Outweighs all that a bound loses to underflow."""


@dataclass(frozen=True, eq=False)
class Margins:
    """`weights @ values + biases`. The real numbers that these round are within `epsilon` times
    `weight_sizes` and `bias_sizes` of them."""

    features: Features
    weights: sparse.csr_array
    weight_sizes: sparse.csr_array
    biases: Floats
    bias_sizes: Floats

    def combined(self, factors: sparse.csr_array, constants: Floats) -> Margins:
        """`factors @ self + constants`."""
        sizes = abs(factors)
        return Margins(
            self.features,
            factors @ self.weights,
            sizes @ self.weight_sizes,
            factors @ self.biases + constants,
            sizes @ self.bias_sizes + np.abs(constants),
        )

    def at(self, z: Floats) -> Floats:
        """Their values in plain floats, given the features' arguments at a batch of points."""
        return _times(self.weights, self.features.profile.value(z)) + self.biases

    def gradients(self, factors: Floats, z: Floats, points: Floats) -> Floats:
        """Of `factors @ self` at a batch of points, where the features' arguments are `z`."""
        slopes = _times(self._transposed, factors) * self.features.profile.slope(z)
        return self.features.gradient(slopes, points)

    def interval_bounds(self, region: Region) -> Floats:
        """Lower bounds on all the margins, for each box. They are exact for a linear kernel."""
        lower, upper = self.features.value_range(region)
        rising, falling = self._by_sign
        sizes = _times(self.weight_sizes, np.maximum(-lower, upper) + _UNDERFLOW) + self.bias_sizes
        bounds = _times(rising, lower) + _times(falling, upper) + self.biases
        return bounds - (self.features.epsilon * sizes + _UNDERFLOW)

    def weighted(self, factors: Floats) -> Margin:
        """`factors @ self`, over only the vectors that it needs."""
        sizes = _sum_of_rows(np.abs(factors), self.weight_sizes)
        places = np.flatnonzero(sizes)
        weights = _sum_of_rows(factors, self.weights)[places]
        bias, bias_size = factors @ self.biases, np.abs(factors) @ self.bias_sizes
        features = self.features.only(places)
        return Margin(features, places, weights, sizes[places], float(bias), float(bias_size))

    def single(self, index: int) -> Margin:
        return self.weighted(np.eye(1, len(self.biases), index)[0])

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.weights.T)

    @cached_property
    def _by_sign(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self.weights.maximum(0), self.weights.minimum(0)


@dataclass(frozen=True, eq=False)
class Margin:
    """One margin. Its `features` are those at `places` among all."""

    features: Features
    places: Integers
    weights: Floats
    weight_sizes: Floats
    bias: float
    bias_size: float

    def rounding(self, region: Region) -> Floats:
        """Covers the arithmetic of a bound by lines or parabolas, for each box.

        No term of such a bound exceeds a few times its share of `sizes`.
        """
        sizes = self.features.profile.size(region.lower, region.upper) @ self.weight_sizes
        sizes += self.bias_size * self.features.intercept(self.bias, region.radius)[1]
        return self.features.epsilon * sizes + _UNDERFLOW

    def range_bounds(self, boxes: Interval) -> Floats:
        """By the true range of each kernel value, where that can beat lines."""
        if (values := self.features.wide_range(boxes)) is None:
            return np.full(len(boxes.lower), -np.inf)
        worst = np.where(self.weights > 0, values.lower, values.upper)
        sizes = np.maximum(-values.lower, values.upper) @ self.weight_sizes + self.bias_size
        return worst @ self.weights + self.bias - (self.features.epsilon * sizes + _UNDERFLOW)

    def line_bounds(self, region: Region, steps: int = 1) -> Floats:
        """A lower bound for each box, of the right sign but not of the margin's own scale.

        Each step moves the tangents towards the point where the last ones were lowest.
        """
        anchor, best = region.z, np.full(len(region.z), -np.inf)
        rounding = self.rounding(region)
        for step in range(steps):
            bounds, delta = self._line_bounds(region, anchor)
            best = np.fmax(best, bounds - rounding)
            if step + 1 == steps or (best > 0).all():
                break
            target = region.z + self.features.motion(delta, region.centre)
            anchor = anchor + (target - anchor) * 2 / (step + 3)
            anchor = np.clip(anchor, region.lower, region.upper)
        return best

    def _line_bounds(self, region: Region, anchor: Floats) -> tuple[Floats, Floats]:
        features, radius = self.features, region.radius
        height, slope = features.profile.lines(self.weights, anchor, region.lower, region.upper)
        height += slope * (region.z - anchor) - np.abs(slope) * region.noise
        gradient = features.gradient(slope, region.centre)
        curvature = features.intercept(self.bias, radius)[0]
        # What is left is one parabola in each coordinate.
        if (curvature > 0).all():
            radius = np.minimum(radius, np.abs(gradient) / (2 * curvature[:, None]))
        delta = np.copysign(radius, -gradient)
        lowest = np.vecdot(gradient, delta) + curvature * np.vecdot(radius, radius)
        return height.sum(axis=1) + self.bias + lowest, delta


def duel_margins(kernel: Kernel, matrix: Matrix, front: Floats | None = None) -> Margins | None:
    """`matrix @ kernel(x)`, or `matrix @ kernel(front @ x)`. A linear kernel is folded into one
    vector for each row."""
    weights = sparse.csr_array(matrix)
    count, width = kernel.vectors.shape
    epsilon = (count + width + 2 * weights.shape[0] + 1024) * 2.0**-51
    vectors, lengths, sizes = kernel.vectors, kernel.lengths, abs(weights)
    sizes.data = np.maximum(sizes.data, 1 / ORDINARY)
    biases = bias_sizes = np.zeros(weights.shape[0])
    features: Features
    if isinstance(kernel, RbfKernel):
        features = RbfFeatures(vectors, lengths, kernel.gamma, epsilon)
    elif isinstance(kernel, PolynomialKernel):
        features = DotFeatures(
            vectors, lengths, kernel.gamma, epsilon, kernel.degree, kernel.offset
        )
    else:
        features = DotFeatures(vectors, lengths, 1.0, epsilon, 1, 0.0)
    if isinstance(features, DotFeatures) and features.is_linear:
        offsets = np.full(count, features.offset)
        biases, bias_sizes = weights @ offsets, sizes @ np.abs(offsets)
        features = replace(features, vectors=matrix @ vectors, lengths=sizes @ lengths, offset=0.0)
        weights = sizes = sparse.eye_array(weights.shape[0], format="csr")
    if front is not None:
        features = projected(features, front)
    if not max(features.lengths.max(), features.gamma, 1 / features.gamma) < ORDINARY:
        return None
    return Margins(features, weights, sizes, biases, bias_sizes)


def ball(box: Interval) -> tuple[Floats, Floats]:
    """A centre and a radius around each box. The centre of one beyond `ORDINARY` is NaN, which
    passes through every bound and proves nothing."""
    centre = 0.5 * (box.lower + box.upper)
    radius = np.maximum(box.upper - centre, centre - box.lower) * (1 + 2.0**-51)
    centre[~(np.maximum(-box.lower.min(axis=1), box.upper.max(axis=1)) < ORDINARY)] = np.nan
    return centre, radius


def proves(bounds: Floats) -> Mask:
    """A bound that overflowed proves nothing."""
    return np.asarray(np.isfinite(bounds) & (bounds > 0))


def _sum_of_rows(factors: Floats, matrix: sparse.csr_array) -> Floats:
    """`factors @ matrix`, where few factors are not 0."""
    total = np.zeros(matrix.shape[1])
    for row in np.flatnonzero(factors).tolist():
        places, entries = matrix_row(matrix, row)
        total[places] += factors[row] * entries
    return total


def _times(matrix: sparse.csr_array, batch: Floats) -> Floats:
    return np.asarray(matrix @ batch.T).T
