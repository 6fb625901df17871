"""The matrix of the shared-budget bound, and the check that it is definite. See `budget.py`."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from caisar.backends.rabbit.bounding.checker import UNIT
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats, Integers, Mask

MOST_PARABOLAS = 3000
_MOST_WORK = 1_000_000_000
"""Entries that building `W`, or its Gram matrix, may visit: about a second."""
_DENSE = 4
"""With more than one entry in so many, it is quicker to work on the zeros too."""


def minus_gram(
    system: System, bent: Mask, slope: Floats, curvature: Floats, price: Floats, scale: Floats
) -> Floats | None:
    """The lower triangle of `-S B B' S`, with `B = sqrt(P) W / sqrt(d)`; None if too large."""
    chosen, count = curvature > 0, len(scale)
    if not 0 < count <= MOST_PARABOLAS:
        return None
    starts, columns, values = _sensitivities(system, slope, bent, chosen)
    if len(starts) != count + 1:
        return None
    with np.errstate(over="ignore"):
        values *= np.repeat(np.sqrt(curvature[chosen]), np.diff(starts))
        values /= np.sqrt(price[columns])
    values *= np.repeat(scale, np.diff(starts))
    if _DENSE * len(values) > count * len(price) and count**2 * len(price) < 30 * _MOST_WORK:
        dense = sparse.csr_array((values, columns, starts), (count, len(price))).toarray()
        matrix: Floats = blas.dsyrk(-1.0, dense.T, trans=True).T
    else:
        matrix = _minus_gram(starts, columns, values, len(price))
    return matrix if len(matrix) == count and np.isfinite(matrix.diagonal()).all() else None


def pivots(matrix: Floats, scale: Floats, columns: int) -> Mask:
    """Rows of `B` with a 2-norm under 1: a pivoted Cholesky factorisation of `I - B B'` takes rows
    for as long as it can. It overwrites the matrix.

    Rounding in `B` and in `B B'` moves an eigenvalue by under `gamma_columns trace(B B')`, and a
    factorisation that ends shows the least one to be above `-gamma_N trace` (Rump, 2006). On the
    rows taken both traces are at most `N`, so the shift below covers all three.
    """
    count = len(scale)
    shift, taken = 8 * UNIT * count * (count + columns + 8), np.zeros(count, bool)
    matrix[np.diag_indices(count)] += (1 - shift) * scale**2
    factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=1e-30, overwrite_a=True)
    taken[order[:rank] - 1] = (factor.diagonal()[:rank] > 0).all()
    return taken


@kernel
def _sensitivities(
    system: System, slope: Floats, bent: Mask, chosen: Mask
) -> tuple[Integers, Integers, Floats]:
    """The chosen rows of `W`, in CSR form; fewer if they take too long."""
    inputs, size = system.inputs, len(system.offset)
    needed = chosen.copy()
    for i in range(size - 1, -1, -1):
        if needed[i]:
            for j in system.columns[system.starts[i] : system.starts[i + 1]]:
                if j >= inputs:
                    needed[j - inputs] = True
    rows = [(np.zeros(0, np.int64), np.zeros(0))] * size
    sums, work = np.zeros(inputs + size), 0
    for i in range(size):
        if not needed[i]:
            continue
        first, last = inputs + size, 0
        for k in range(system.starts[i], system.starts[i + 1]):
            j, weight = system.columns[k], system.weights[k]
            first, last = min(first, j), max(last, j)
            if j < inputs or bent[j - inputs]:
                sums[j] += weight
            if j >= inputs:
                columns, values = rows[j - inputs]
                weight *= slope[j - inputs]
                _add(sums, columns, values, weight)
                first, work = min(first, columns[0]) if len(columns) else first, work + len(columns)
        found = first + np.nonzero(sums[first : last + 1])[0]
        if len(found) and _DENSE * len(found) > last - first:
            found = np.arange(first, last + 1)
        rows[i] = (found, sums[found])
        sums[found] = 0.0
        if work > _MOST_WORK:
            return np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0)
    room = sum([len(rows[i][0]) for i in np.nonzero(chosen)[0]])
    all_columns, all_values = np.empty(room, np.int64), np.empty(room)
    starts, at = [0], 0
    for row in np.nonzero(chosen)[0]:
        columns, values = rows[row]
        for k in range(len(columns)):
            all_columns[at], all_values[at] = columns[k], values[k]
            at += values[k] != 0
        starts.append(at)
    return np.array(starts), all_columns[:at], all_values[:at]


@kernel
def _add(sums: Floats, columns: Integers, values: Floats, weight: float) -> None:
    """The columns rise, so without a gap among them this is one vector operation."""
    if len(columns) and columns[-1] - columns[0] == len(columns) - 1:
        run = sums[columns[0] :]
        for at in range(len(values)):
            run[at] += weight * values[at]
    else:
        for at in range(len(columns)):
            sums[np.uint64(columns[at])] += weight * values[at]


@kernel
def _minus_gram(starts: Integers, columns: Integers, values: Floats, width: int) -> Floats:
    """The lower triangle of `-B B'`; empty if it takes too long. Columns fill as rows are met."""
    counts = np.bincount(columns, minlength=width)
    if (counts * counts).sum() > 2 * _MOST_WORK:
        return np.zeros((0, 0))
    begin = np.cumsum(counts) - counts
    end, rows, entries = begin.copy(), np.empty(len(values), np.uint32), np.empty(len(values))
    matrix = np.zeros((len(starts) - 1, len(starts) - 1))
    for i in range(len(starts) - 1):
        row = matrix[i]
        for k in range(starts[i], starts[i + 1]):
            j, value = columns[k], values[k]
            rows[end[j]], entries[end[j]] = i, value
            end[j] += 1
            for at in range(np.uint64(begin[j]), np.uint64(end[j])):
                row[rows[at]] -= value * entries[at]
    return matrix
