"""Quadratic forms that lie under a whole margin on one box.

Lines let every support vector's term reach its worst at once. Summed into one form, terms of
opposite signs cancel, and what stays concave has to share one perturbation.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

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
        affordable = len(self.directions) <= MAX_SIDE or _has_few_monomials(self.directions)
        if affordable and self._profile.degree > 2:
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
        reach = np.maximum(self._upper - anchor, anchor - self._lower)
        tail = np.abs(weights) * np.maximum(*ends) * reach ** (_ORDER - 1)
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
        with `h^k`. That is at most `|h|^k` times the tensor's norm, in which signs cancel. The
        features may be scaled at will, and are scaled so that the bound is exact for one vector at
        a vertex.
        """
        weights, anchor = self._margin.weights, self._anchor(t0)
        typical = np.abs(weights * self._profile.coefficients(anchor, 3)) @ np.abs(self.directions)
        units = np.sqrt(typical / typical.max() + 1e-6)
        vectors = self.directions / units
        radius, sizes = lengths(units * (1 + np.abs(t0))), lengths(vectors)
        orders = range(3, min(_ORDER, self._profile.degree) + 1)
        terms = {k: weights * self._profile.coefficients(anchor, k) for k in orders}
        norms = _by_monomials if _has_few_monomials(vectors) else _by_gram_matrix
        total = 0.0
        for order, square in norms(vectors, terms):
            c = np.abs(terms[order])
            rounding = 2 * order * self._margin.features.epsilon * (c @ sizes**order) ** 2
            underflow = TINY * (1 + c.sum()) ** 2  # A power of a vector may be lost before `c`.
            total += np.sqrt(np.abs(square) + rounding + underflow) * radius ** (order - 2)
        return np.asarray(_ROOM * total * units**2)


def _has_few_monomials(vectors: Floats) -> bool:
    count, width = vectors.shape
    return bool(math.comb(width + _ORDER, _ORDER) <= min(count, MAX_SIDE**2 // count))


def _by_gram_matrix(vectors: Floats, terms: dict[int, Floats]) -> Iterator[tuple[int, float]]:
    """For each order `k` from 3 up and its `c`, the squared norm of `sum_s c_s v_s^k`. It is
    `c' G^k c` for the Gram matrix `G`, raised entry by entry."""
    gram = vectors @ vectors.T
    power = gram * gram
    for order, c in terms.items():
        power *= gram
        yield order, float(c @ power @ c)


def _by_monomials(vectors: Floats, terms: dict[int, Floats]) -> Iterator[tuple[int, float]]:
    """The same from the tensor's distinct entries, in time linear in the number of vectors."""
    entries = np.ones((1, len(vectors)))
    for order in range(1, max(terms) + 1):
        parents, features, repeats = _monomials(vectors.shape[1], order)
        entries = entries[parents] * vectors.T[features]
        if order in terms:
            yield order, float(repeats @ (entries @ terms[order]) ** 2)


@cache
def _monomials(width: int, order: int) -> tuple[list[int], list[int], Floats]:
    """Each as one of the order below times a feature, and how often it stands in the tensor."""
    below, own = (list(combinations_with_replacement(range(width), k)) for k in (order - 1, order))
    places = {monomial: i for i, monomial in enumerate(below)}
    ties = [math.prod(map(math.factorial, Counter(monomial).values())) for monomial in own]
    repeats = math.factorial(order) / np.array(ties)
    return [places[m[:-1]] for m in own], [m[-1] for m in own], repeats
