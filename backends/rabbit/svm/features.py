"""Kernel values as one curve of linear functions, around the centre `c` of a box.

A polynomial kernel's value at `c + delta` is `psi(z + gamma s . delta)`. An RBF kernel's is
`exp(z + 2 gamma (s - c) . delta) exp(-gamma |delta|^2)`. The last factor is positive and the same
for all `s`, so a duel keeps its sign if it is moved to the intercept, as `exp(gamma |delta|^2)`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from caisar.backends.rabbit.svm.profiles import TINY, Exponential, Power, Profile
from caisar.nir.arrays import Floats, Integers
from caisar.nir.interval import Interval
from caisar.nir.kernel import RbfKernel, lengths

_WIDE = 0.5
"""Of `gamma |radius|^2`. Beyond it, the shared factor is too loose to stand alone."""


@dataclass(frozen=True)
class Region:
    """A batch of boxes, and for each box and vector the argument of the curve.

    The real argument is within `noise` of `z` plus the linear function of `delta`, even if that
    function is evaluated in floats, and it lies between `lower` and `upper`.
    """

    centre: Floats
    radius: Floats
    z: Floats
    noise: Floats
    lower: Floats
    upper: Floats

    def part(self, boxes: Integers, vectors: Integers) -> Region:
        cells = np.ix_(boxes, vectors)
        ranges = self.z[cells], self.noise[cells], self.lower[cells], self.upper[cells]
        return Region(self.centre[boxes], self.radius[boxes], *ranges)


@dataclass(frozen=True, eq=False)
class Features(ABC):
    vectors: Floats
    lengths: Floats
    """They measure the vectors, and the rounding that went into them."""
    gamma: float
    epsilon: float
    """Bounds the relative error of any one sum here, with room for several hundred roundings."""

    @property
    @abstractmethod
    def profile(self) -> Profile: ...

    @abstractmethod
    def arguments(self, points: Floats) -> Floats:
        """`z` at each point: the kernel's values there are `profile.value(z)`."""

    @abstractmethod
    def region(self, centre: Floats, radius: Floats, tight: bool = False) -> Region:
        """With `tight`, narrower ranges are worth work that is no matrix product."""

    @abstractmethod
    def directions(self, centre: Floats) -> Floats:
        """The linear functions of `delta` for one box, a row for each vector."""

    @abstractmethod
    def gradient(self, slopes: Floats, centre: Floats) -> Floats:
        """`slopes @ directions(centre)` for a batch."""

    @abstractmethod
    def motion(self, delta: Floats, centre: Floats) -> Floats:
        """`directions(centre) @ delta` for a batch."""

    @abstractmethod
    def value_range(self, region: Region) -> tuple[Floats, Floats]:
        """The range of the kernel's own values, to a relative error of `epsilon`."""

    @abstractmethod
    def intercept(self, bias: float, radius: Floats) -> tuple[Floats, Floats]:
        """`curvature` and `size` for each box: the intercept's term is at least
        `bias + curvature |delta|^2`, and at most `size` times the intercept in magnitude."""

    @property
    def is_linear(self) -> bool:
        return self.profile == Power(1)

    def wide_range(self, boxes: Interval) -> Interval | None:
        """The range of the kernel's values, if the boxes are so wide that `value_range` is poor."""
        return None

    def only(self, places: Integers) -> Features:
        if len(places) == len(self.vectors):
            return self
        return replace(self, vectors=self.vectors[places], lengths=self.lengths[places])


@dataclass(frozen=True, eq=False)
class DotFeatures(Features):
    degree: int
    offset: float

    @property
    def profile(self) -> Profile:
        return Power(self.degree)

    def arguments(self, points: Floats) -> Floats:
        return self.gamma * (points @ self.vectors.T) + self.offset

    def region(self, centre: Floats, radius: Floats, tight: bool = False) -> Region:
        scale = self.gamma * np.outer(lengths(centre) + lengths(radius), self.lengths)
        reach = self.gamma * (radius @ self._magnitudes.T)
        noise = self.epsilon * (scale + abs(self.offset))
        return _region(centre, radius, self.arguments(centre), reach, noise)

    def directions(self, centre: Floats) -> Floats:
        return self.gamma * self.vectors

    def gradient(self, slopes: Floats, centre: Floats) -> Floats:
        return (self.gamma * slopes) @ self.vectors

    def motion(self, delta: Floats, centre: Floats) -> Floats:
        return self.gamma * (delta @ self.vectors.T)

    def value_range(self, region: Region) -> tuple[Floats, Floats]:
        left, right = self.profile.value(region.lower), self.profile.value(region.upper)
        if self.degree % 2:
            return left, right
        across = (region.lower < 0) & (region.upper > 0)
        return np.where(across, 0.0, np.minimum(left, right)), np.maximum(left, right)

    def intercept(self, bias: float, radius: Floats) -> tuple[Floats, Floats]:
        return np.zeros(len(radius)), np.ones(len(radius))

    @cached_property
    def _magnitudes(self) -> Floats:
        return self.vectors if self.vectors.min(initial=0) >= 0 else np.abs(self.vectors)


@dataclass(frozen=True, eq=False)
class RbfFeatures(Features):
    @property
    def profile(self) -> Profile:
        return Exponential()

    def arguments(self, points: Floats) -> Floats:
        return -self.gamma * self._kernel.squared_distances(points)

    def region(self, centre: Floats, radius: Floats, tight: bool = False) -> Region:
        z = self.arguments(centre)
        scale = self.gamma * (self.lengths + self._extent(centre, radius)[:, None]) ** 2
        if tight:
            reach = self._pulled_kernel.weighted_distances(self._pulled(centre), radius)
        else:
            distances = np.sqrt(np.maximum(self.epsilon * scale - z, 0) / self.gamma)
            by_lengths = self._longest_move(radius)[:, None] * distances  # Cauchy and Schwarz.
            reach = np.minimum(by_lengths, self._reach_by_chords(self._pulled(centre), radius))
        return _region(centre, radius, z, 2 * self.gamma * reach, self.epsilon * scale)

    def directions(self, centre: Floats) -> Floats:
        return 2 * self.gamma * (self._pulled_kernel.vectors - self._pulled(centre))

    def gradient(self, slopes: Floats, centre: Floats) -> Floats:
        slopes = 2 * self.gamma * slopes
        shift = slopes.sum(axis=1, keepdims=True) * self._pulled(centre)
        return np.asarray(slopes @ self._pulled_kernel.vectors - shift)

    def motion(self, delta: Floats, centre: Floats) -> Floats:
        shift = np.vecdot(delta, self._pulled(centre))[:, None]
        return np.asarray(2 * self.gamma * (delta @ self._pulled_kernel.vectors.T - shift))

    def value_range(self, region: Region) -> tuple[Floats, Floats]:
        lower = region.lower - self._largest_exponent(region.radius)[:, None] - region.noise
        return np.exp(lower), np.exp(np.minimum(region.upper, 0))

    def intercept(self, bias: float, radius: Floats) -> tuple[Floats, Floats]:
        """On `[0, m]`, `exp` lies between its tangent at 0 and its chord."""
        most = self._largest_exponent(radius)
        slope = np.expm1(most) / most if bias < 0 else np.ones_like(most)
        return bias * self.gamma * slope, np.exp(most) * (1 + most)

    def wide_range(self, boxes: Interval) -> Interval | None:
        is_wide = self._largest_exponent((boxes.upper - boxes.lower) / 2) > _WIDE
        return self._kernel.enclose(boxes) if is_wide.any() else None

    def _largest_exponent(self, radius: Floats) -> Floats:
        return self.gamma * self._longest_move(radius) ** 2 * (1 + self.epsilon) + TINY

    def _longest_move(self, radius: Floats) -> Floats:
        """How far the kernel's argument gets from its value at the centre."""
        return lengths(radius)

    def _extent(self, centre: Floats, radius: Floats) -> Floats:
        """Measures the kernel's argument on the box, and the rounding that goes into it."""
        return lengths(centre) + lengths(radius)

    def _pulled(self, centre: Floats) -> Floats:
        """The linear functions of `delta` are `2 gamma` times a pulled vector less this."""
        return centre

    @cached_property
    def _pulled_kernel(self) -> RbfKernel:
        return self._kernel

    def _reach_by_chords(self, centre: Floats, radius: Floats) -> Floats:
        """At least `radius . |s - centre|`, and close to it where features are at their extremes,
        as pixels are. Being convex in `s`, `|s - c|` is under any line that is above both ends."""
        least, most = self._extremes
        left, right = np.abs(least - centre), np.abs(most - centre)
        slope = np.clip((right - left) / (most - least + TINY), -1, 1)
        height = np.maximum(left - slope * least, right - slope * most)
        rounding = self.epsilon * (np.maximum(-least, most) + np.abs(centre))
        heights = np.vecdot(radius, height + rounding)[:, None]
        return np.asarray((radius * slope) @ self._pulled_kernel.vectors.T + heights)

    @cached_property
    def _extremes(self) -> tuple[Floats, Floats]:
        vectors = self._pulled_kernel.vectors
        return vectors.min(axis=0), vectors.max(axis=0)

    @cached_property
    def _kernel(self) -> RbfKernel:
        return RbfKernel(self.vectors, self.gamma)


def _region(centre: Floats, radius: Floats, z: Floats, reach: Floats, noise: Floats) -> Region:
    noise = noise + TINY
    spread = reach + 2 * noise
    return Region(centre, radius, z, noise, z - spread, z + spread)
