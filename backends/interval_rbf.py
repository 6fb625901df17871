"""The exact range of an RBF kernel over a box. Its expansion uses `x` twice, and is far looser."""

from dataclasses import dataclass

import numba
import numpy as np

from caisar.nir import interval
from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.graph import Composite, Node
from caisar.nir.interval import Interval
from caisar.nir.kernel import Kernel

_UNDERFLOW = 2.0**-1000
_BLOCK = 16
"""Support vectors that stay in the cache while all boxes pass by."""


@dataclass(frozen=True, eq=False)
class BoxedRbf(Composite):
    kernel: Kernel

    def expand(self, argument: Node) -> Node:
        return self.kernel.expand(argument)

    def enclose(self, argument: Interval) -> Interval:
        lower, upper = np.array(argument.lower, order="C"), np.array(argument.upper, order="C")
        near, far = _squared_distances(lower, upper, self.kernel.vectors)
        # Each is a sum of terms of one sign, so its error is relative, in whatever order it is
        # added. The slack is twice that error, and so also pays for the products here.
        slack = (lower.shape[1] + 8) * np.finfo(np.float64).eps
        gamma, largest = self.kernel.gamma, np.finfo(np.float64).max
        with np.errstate(over="ignore"):
            least = -(far * (1 + slack) + _UNDERFLOW) * gamma - _UNDERFLOW
            most = _UNDERFLOW - (np.minimum(near, largest) * (1 - slack) - _UNDERFLOW) * gamma
        values = interval.mapped(Curve.EXP, Interval(least, np.clip(most, -largest, 0)))
        undefined = argument.is_unbounded.any(axis=1, keepdims=True)
        return interval.unbounded_where(undefined, values.lower, values.upper)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _squared_distances(lower: Floats, upper: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """From each vector to the nearest and to the farthest point of each box."""
    near, far = np.empty((len(lower), len(vectors))), np.empty((len(lower), len(vectors)))
    for start in range(0, len(vectors), _BLOCK):
        for box in range(len(lower)):
            for v in range(start, min(start + _BLOCK, len(vectors))):
                least = most = 0.0
                for i in range(vectors.shape[1]):
                    above, below = vectors[v, i] - upper[box, i], lower[box, i] - vectors[v, i]
                    gap = above if above > below else below
                    reach = below if above > below else above
                    gap = gap if gap > 0 else 0.0
                    least += gap * gap
                    most += reach * reach
                near[box, v], far[box, v] = least, most
    return near, far
