"""Lines under and over a curve, derived from its value, slope and shape in `nir.curves`."""

from collections.abc import Callable
from typing import cast

import numpy as np

from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import LINEAR
from caisar.nir import curves
from caisar.nir.curves import RELATIVE_ERROR, SHAPES, Curve

RELU, SIGN = int(Curve.RELU), int(Curve.SIGN)
OPEN = 2.0**-100
"""As a bound of a SIGN neuron, `OPEN` stands for `z > 0` and `-OPEN` for `z < 0`."""

_BELOW, _ABOVE, PIVOT, _FROM, _POLE = np.array(
    [(0, 0, 0, -np.inf, 0)]
    + [(s.below, s.above, s.pivot, s.defined_from, s.pole) for _, s in sorted(SHAPES.items())]
).T.copy()
_ERROR = 4 * RELATIVE_ERROR
_UNDERFLOW = 1e-290
_BISECTIONS = 14
_SAMPLES = 12

code = cast(Callable[[np.int8], int], np.int64)
"""A stored curve as kernels take it: with one width, each is compiled once."""
value = kernel(curves.value)
slope = kernel(curves.slope)


@kernel
def is_defined(curve: int, lower: float, upper: float) -> bool:
    return bool(lower >= _FROM[curve] and not (_POLE[curve] and lower <= PIVOT[curve] <= upper))


@kernel
def floor(curve: int, g: float, a: float, lower: float, upper: float) -> float:
    """A lower bound on `g curve(z) - a z` over `lower <= z <= upper`, rounding included."""
    pivot = PIVOT[curve]
    least = np.inf
    if curve == SIGN:
        # Each of the three values is taken on one piece. `OPEN` is why pieces are stretched.
        if lower < 0:
            least = -g - max(a * (lower - OPEN), a * (min(upper, 0.0) + OPEN))
        if upper > 0:
            least = min(least, g - max(a * (max(lower, 0.0) - OPEN), a * (upper + OPEN)))
        if lower <= 0 <= upper:
            least = min(least, 0.0)
        return least - _ERROR * (abs(g) + abs(a) * (max(-lower, upper) + OPEN)) - _UNDERFLOW
    if lower < pivot:
        least = _piece_floor(curve, _BELOW[curve], g, a, lower, min(upper, pivot))
    if upper >= pivot:
        least = min(least, _piece_floor(curve, _ABOVE[curve], g, a, max(lower, pivot), upper))
    return least


@kernel
def _at(curve: int, g: float, a: float, z: float) -> float:
    height = g * value(curve, z)
    least: float = height - a * z - _ERROR * (abs(height) + abs(a * z)) - _UNDERFLOW * (1 + abs(g))
    return -np.inf if np.isnan(least) else least


@kernel
def _piece_floor(curve: int, bend: float, g: float, a: float, lower: float, upper: float) -> float:
    if g == 0 or bend == 0 or (g > 0) != (bend > 0):  # A concave function is least at an end.
        return min(_at(curve, g, a, lower), _at(curve, g, a, upper))
    # A convex one lies above its tangents. Bisect for a short stretch beyond which it only rises,
    # up to the error of a computed slope, which is charged over the whole piece.
    left, right = lower, upper
    if g * slope(curve, lower) >= a:
        right = lower
    elif g * slope(curve, upper) <= a:
        left = upper
    else:
        for _ in range(_BISECTIONS):
            middle = 0.5 * (left + right)
            if g * slope(curve, middle) < a:
                left = middle
            else:
                right = middle
    rise = g * slope(curve, right)
    steepest = max(abs(rise), abs(g * slope(curve, left))) if left > lower else abs(rise)
    error = (_ERROR * (steepest + abs(a)) + _UNDERFLOW * (1 + abs(g))) * (upper - lower)
    least: float = _at(curve, g, a, right) - max(rise - a, 0.0) * (right - left) - 2 * error
    return -np.inf if np.isnan(least) else least


@kernel
def span(curve: int, lower: float, upper: float) -> tuple[float, float]:
    """The range of the curve, which is monotone on each side of its pivot."""
    if curve == LINEAR:
        return lower, upper
    if curve == RELU:
        return max(lower, 0.0), max(upper, 0.0)
    ends = (
        value(curve, lower),
        value(curve, min(max(PIVOT[curve], lower), upper)),
        value(curve, upper),
    )
    low, high = min(ends), max(ends)
    below = low - _ERROR * abs(low) - _UNDERFLOW
    return max(below, 0.0) if low > 0 else below, high + _ERROR * abs(high) + _UNDERFLOW


@kernel
def useful_slopes(curve: int, side: float, lower: float, upper: float) -> tuple[float, float]:
    """About the slopes of the best lines under (`side` 1) or over (-1) the curve at the two ends.

    Any slope gives a sound line through `floor`, so sampling is enough here.
    """
    width = upper - lower
    if not width > 1e-9 * max(abs(lower), abs(upper), 1e-30):
        return slope(curve, upper), slope(curve, upper)
    start, end = side * value(curve, lower), side * value(curve, upper)
    first = last = (end - start) / width
    if curve != SIGN:
        first = min(first, side * slope(curve, lower))
        last = max(last, side * slope(curve, upper))
    for sample in range(_SAMPLES):
        z = lower + width * sample / _SAMPLES if sample else PIVOT[curve]
        if lower < z < upper:
            height = side * value(curve, z)
            if curve == SIGN and not sample:
                height = -1.0
            first = min(first, (height - start) / (z - lower))
            last = max(last, (end - height) / (upper - z))
    steepest = 1e3 * (abs(end) + abs(start)) / width
    return side * max(first, -steepest), side * min(last, steepest)


@kernel
def line(curve: int, side: float, lower: float, upper: float) -> tuple[float, float]:
    """Slope and intercept of a line under (`side` 1) or over (-1) the curve: CROWN's choice."""
    if curve == LINEAR or (curve == RELU and lower >= 0):
        return 1.0, 0.0
    if curve == RELU and (upper <= 0 or side > 0):
        return (1.0 if upper > -lower else 0.0), 0.0
    if curve == RELU:
        steep = upper / (upper - lower)
    else:
        first, last = useful_slopes(curve, side, lower, upper)
        steep = slope(curve, 0.5 * (lower + upper))
        steep = min(max(steep, min(first, last)), max(first, last))
    return steep, side * floor(curve, side, side * steep, lower, upper)
