"""Quadratic forms that lie under a whole margin on one box.

Lines let every support vector's term reach its worst at once. Summed into one form, terms of
opposite signs cancel, and what stays concave has to share one perturbation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from caisar.backends.rabbit.svm.features import Region
from caisar.backends.rabbit.svm.margins import Margin
from caisar.backends.rabbit.svm.profiles import TINY
from caisar.nir.arrays import Floats
from caisar.nir.kernel import lengths

MAX_SIDE = 4096
"""Of the dense square matrices here: over the features that move, and over the vectors."""
_ORDER = 8
_ROOM = 1 + 2.0**-20
"""Pays for the rounding of sums and products of nonnegative numbers."""


@dataclass(frozen=True)
class Form:
    """At the point `centre + radius t`, the margin has the sign of something that is at least
    `v' matrix v - error`, where `v` is `(t, 1)`. `t` has only the features that matter."""

    matrix: Floats
    error: float


class Expansion:
    """Around a point `t0`, each vector's argument is `anchor + directions @ (t - t0)`."""

    def __init__(self, margin: Margin, region: Region) -> None:
        features, (radius,) = margin.features, region.radius
        directions = features.directions(region.centre[0]) * radius
        bowl = features.intercept(margin.bias, region.radius)[0] * radius**2
        self.moving = np.flatnonzero(directions.any(axis=0) | (bowl != 0))
        self.directions, self._bowl = directions[:, self.moving], bowl[self.moving]
        self._margin, self._profile, self._region = margin, features.profile, region
        self._z, self._lower, self._upper = region.z[0], region.lower[0], region.upper[0]

    def forms(self, t0: Floats) -> Iterator[Form]:
        """Those that touch at `t0` are the best if it is the lowest point and the box is small."""
        if not 0 < len(self.moving) <= MAX_SIDE:
            return
        yield self.by_parabolas(t0)
        if len(self.directions) <= MAX_SIDE and self._profile.coefficients(self._upper, 3).any():
            yield self.by_series(t0)
            yield self.by_series(np.zeros_like(t0))

    def by_parabolas(self, t0: Floats) -> Form:
        anchor = self._anchor(t0)
        least, most = self._profile.curvatures(anchor, self._lower, self._upper)
        weights = self._margin.weights
        return self._summed(t0, weights * np.where(weights > 0, least, most))

    def by_series(self, t0: Floats) -> Form:
        """Taylor's series: exact to order 2, by norms up to `_ORDER`, and term by term beyond."""
        weights, anchor = self._margin.weights, self._anchor(t0)
        ends = [
            np.abs(self._profile.coefficients(z, _ORDER + 1)) for z in (self._lower, self._upper)
        ]
        tail = np.abs(weights) * np.maximum(*ends) * (self._upper - self._lower) ** (_ORDER - 1)
        form = self._summed(t0, weights * self._profile.coefficients(anchor, 2) - _ROOM * tail)
        sag = self._sag(t0)
        matrix = form.matrix
        matrix[np.diag_indices(len(t0))] -= sag
        matrix[-1, :-1] += sag * t0
        matrix[:-1, -1] += sag * t0
        matrix[-1, -1] -= sag @ t0**2
        return Form(matrix, form.error + 4 * self._margin.features.epsilon * sag.sum())

    def sensitivities(self) -> Floats:
        """How much each moving feature adds to the terms that no form holds exactly."""
        bends = np.abs(self._margin.weights * self._profile.coefficients(self._z, 2))
        return np.asarray((bends * (self._upper - self._lower)) @ np.abs(self.directions))

    def _anchor(self, t0: Floats) -> Floats:
        return np.asarray(np.clip(self._z + self.directions @ t0, self._lower, self._upper))

    def _summed(self, t0: Floats, curvature: Floats) -> Form:
        """The sum of each term's tangent at `t0` and `curvature` times the step squared."""
        margin, profile, anchor = self._margin, self._profile, self._anchor(t0)
        rows = np.column_stack([self.directions, -(self.directions @ t0)])
        matrix = rows.T @ (curvature[:, None] * rows)
        matrix[-1] += (margin.weights * profile.slope(anchor)) @ rows
        matrix[-1, -1] += margin.weights @ profile.value(anchor) + margin.bias
        matrix[np.diag_indices(len(t0))] += self._bowl
        # The real arguments are within twice the noise of those that were expanded.
        steepest = np.maximum(*(np.abs(profile.slope(z)) for z in (self._lower, self._upper)))
        error = 3 * np.abs(margin.weights * steepest) @ self._region.noise[0]
        error += margin.features.epsilon * np.abs(curvature) @ (self._upper - self._lower) ** 2
        return Form((matrix + matrix.T) / 2, float(error + margin.rounding(self._region)[0]))

    def _sag(self, t0: Floats) -> Floats:
        """The terms of orders 3 to `_ORDER` add up to at least `-sag . (t - t0)^2`.

        Those of order k are `sum_s c_s (v_s . h)^k`, the product of the tensor `sum_s c_s v_s^k`
        with `h^k`. That is at most `|h|^k` times the tensor's norm, whose square is `c' G^k c`
        for the Gram matrix `G`, raised entry by entry. Signs cancel there. The features may be
        scaled at will, and are scaled so that the bound is exact for one vector at a vertex.
        """
        weights, anchor = self._margin.weights, self._anchor(t0)
        typical = np.abs(weights * self._profile.coefficients(anchor, 3)) @ np.abs(self.directions)
        units = np.sqrt(typical / typical.max() + 1e-6)
        vectors = self.directions / units
        radius, sizes = lengths(units * (1 + np.abs(t0))), lengths(vectors)
        gram = vectors @ vectors.T
        power, total = gram * gram, 0.0
        for order in range(3, _ORDER + 1):
            c = weights * self._profile.coefficients(anchor, order)
            power *= gram
            rounding = 2 * order * self._margin.features.epsilon * (np.abs(c) @ sizes**order) ** 2
            norm = np.sqrt(np.abs(c @ power @ c) + rounding + TINY)
            total += norm * radius ** (order - 2)
        return np.asarray(_ROOM * total * units**2)
