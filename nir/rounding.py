"""Sums, products and quotients of float64 arrays, rounded down or up instead of to nearest.

Each finds out on which side the nearest float fell, and steps only if that is the wrong one, so
an exact result stays exact. A result that has no value, such as `0 * inf`, is NaN.
"""

import numpy as np

from caisar.nir.arrays import Floats, Mask

_SPLITTER = 2.0**27 + 1
_NO_UNDERFLOW = 2.0**-900
"""The rounding error of a product at least this large is itself a float."""

quietly = np.errstate(all="ignore")
"""Decorates code that deals with overflow and NaN itself."""


@quietly
def sum_down(a: Floats, b: Floats) -> Floats:
    # Taking the larger term off the sum is exact (Dekker), so one of the two tests sees any
    # excess. Rounding is monotone, so the other never sees an excess that is not there.
    total = a + b
    return _step(total, (total - a > b) | (total - b > a), -1)


@quietly
def sum_up(a: Floats, b: Floats) -> Floats:
    total = a + b
    return _step(total, (total - a < b) | (total - b < a), 1)


@quietly
def product_down(a: Floats, b: Floats) -> Floats:
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    error = a2 * b2 - (((product - a1 * b1) - a2 * b1) - a1 * b2)  # Exactly a b - product.
    trusted = np.isfinite(error) & (np.abs(product) >= _NO_UNDERFLOW)
    low_enough = (trusted & (error >= 0)) | (a == 0) | (b == 0)
    return np.where(low_enough, product, np.nextafter(product, -np.inf))


def product_up(a: Floats, b: Floats) -> Floats:
    return -product_down(-a, b)


@quietly
def quotient_down(a: Floats, b: Floats) -> Floats:
    """For a positive `b`."""
    quotient = a / b
    return np.where(product_up(quotient, b) <= a, quotient, np.nextafter(quotient, -np.inf))


def quotient_up(a: Floats, b: Floats) -> Floats:
    """For a positive `b`."""
    return -quotient_down(-a, b)


def _halves(a: Floats) -> tuple[Floats, Floats]:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    scaled = _SPLITTER * a
    head = scaled - (scaled - a)
    return head, a - head


def _step(values: Floats, where: Mask, direction: int) -> Floats:
    """`nextafter` for values that are not 0, several times faster: floats of one sign are
    ordered as their bits."""
    values = np.asarray(values, dtype=np.float64)
    bits = values.view(np.int64)
    away = where.view(np.int8) * (direction - 2 * direction * np.signbit(values).view(np.int8))
    bits += away
    return values
