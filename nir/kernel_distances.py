"""Distances between boxes and points. It is apart from the kernels since numba is slow to load."""

import numba
import numpy as np

from caisar.nir.arrays import Floats

_BLOCK = 16
"""Vectors that stay in the cache while all boxes pass by."""


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def squared_distances(lower: Floats, upper: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """From each vector to the nearest and to the farthest point of each box.

    Each is a sum of terms of one sign, so its error is relative, in whatever order it is added.
    """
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
