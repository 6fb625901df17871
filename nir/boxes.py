"""A query's box in numbers. Its ends are real: proofs round them outward, and attacks inward."""

import math
from fractions import Fraction

import numpy as np

from caisar.nir.arrays import Exact, Floats
from caisar.nir.evaluate import enclose
from caisar.nir.interval import Interval, point
from caisar.nir.query import Box
from caisar.nir.rational import exactly, fractions

_CACHED_ELEMENTS = 2**15


def outer(box: Box, rows: Floats | None = None) -> Interval:
    """Floats around the box, of shape (batch, size). If the ends cross, the box is empty."""
    return _rounded(box, rows, outward=True)


def inner(box: Box, rows: Floats | None = None) -> Interval:
    """Floats within the box. The ends cross where it is empty, or too thin to hold a float."""
    return _rounded(box, rows, outward=False)


def exact_ends(box: Box, row: Floats | None = None) -> tuple[Exact, Exact] | None:
    """The ends as `Fraction`s, whole where the box is integral. None unless all are rational."""
    lower, upper = exactly([box.lower, box.upper], None, row)
    if any(end is None for end in (*lower, *upper)):
        return None
    for i in box.integral:
        lower[i], upper[i] = Fraction(math.ceil(lower[i])), Fraction(math.floor(upper[i]))
    return lower, upper


def centre(box: Box, within: Interval) -> Floats:
    """The middle of `within`, which is `inner(box, ...)`, whole where the box is integral."""
    middle = np.clip(0.5 * within.lower + 0.5 * within.upper, within.lower, within.upper)
    whole = list(box.integral)
    middle[..., whole] = np.floor(middle[..., whole])
    return middle


def exact_centre(box: Box, row: Floats | None = None) -> Exact | None:
    """A central point of the box: floats if it holds any, else fractions. None if none is known."""
    within = inner(box, row)[0]
    if (within.lower <= within.upper).all():
        return centre(box, within)
    ends = exact_ends(box, row)
    if ends is None or (ends[0] > ends[1]).any():
        return None
    middle: Exact = (ends[0] + ends[1]) / 2
    for i in box.integral:
        middle[i] = Fraction(math.floor(middle[i]))
    return middle


def contains(box: Box, x: Exact, row: Floats | None = None) -> bool:
    """Whether the point, of floats or fractions, is certainly in the box."""
    around = point(x)
    if x.shape != (box.size,) or around.is_unbounded.any():
        return False
    if any(x[i] != math.floor(x[i]) for i in box.integral):
        return False
    lower, upper = enclose([box.lower, box.upper], None, row)
    if ((lower.upper <= around.lower) & (around.upper <= upper.lower)).all():
        return True
    if ((around.upper < lower.lower) | (upper.upper < around.lower)).any():
        return False
    ends, exact = exact_ends(box, row), fractions(x)
    return ends is not None and bool(((ends[0] <= exact) & (exact <= ends[1])).all())


def _rounded(box: Box, rows: Floats | None, outward: bool) -> Interval:
    rows = None if rows is None else np.atleast_2d(rows)
    lower, upper = np.empty((2, 1 if rows is None else len(rows), box.size))
    step = max(_CACHED_ELEMENTS // max(box.size, 1), 1)
    for start in range(0, len(lower), step):
        chunk = slice(start, start + step)
        low, high = enclose([box.lower, box.upper], None, None if rows is None else rows[chunk])
        lower[chunk], upper[chunk] = (low.lower, high.upper) if outward else (low.upper, high.lower)
    whole = list(box.integral)
    lower[:, whole], upper[:, whole] = np.ceil(lower[:, whole]), np.floor(upper[:, whole])
    return Interval(lower, upper)
