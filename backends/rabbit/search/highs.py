"""A linear program, handed to HiGHS. Nothing that it answers is trusted."""

from typing import Any

import numpy as np
from scipy import sparse

from caisar.nir.arrays import Floats

Range = tuple[Floats, Floats]


def loaded(cost: Floats, x: Range, matrix: sparse.csr_array, rows: Range, seconds: float) -> Any:
    """A solver that is ready to minimise `cost @ x`, with `x` and `matrix @ x` in their ranges."""
    import highspy

    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("time_limit", min(max(seconds, 0.0), 1e9))
    highs.addVars(len(cost), *x)
    highs.changeColsCost(len(cost), np.arange(len(cost)), cost)
    highs.addRows(len(rows[0]), *rows, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
    return highs
