"""Matrix products, and the sums of products that convolutions are too."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.tensor import (
    Array,
    Tensor,
    Value,
    finite,
    is_integral,
    rearrange,
    require,
    within_limit,
)
from caisar.nir import graph as nir


def weighted_sums(node: nir.Node, columns: Array, weights: Value, counts: Array) -> nir.Node:
    """Sums of consecutive terms `weights[i] * node[columns[i]]`, with `counts` terms in each.

    No sum may name a column twice. The arrays `columns` and `weights` are used up.
    """
    if isinstance(weights, Tensor):
        node = (weights.reshape([-1]) * Tensor(node, columns.ravel())).flat()
        columns, weights = np.arange(node.size), np.ones(node.size)
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    entries = np.require(finite(weights).ravel(), np.float64, "W")
    matrix = sparse.csr_array(
        (entries, np.require(columns.ravel(), np.int32, "W"), starts), (counts.size, node.size)
    )
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return nir.linear(matrix, node)


def matmul(left: Value, right: Value) -> Value:
    """numpy's `matmul`."""
    require(left.ndim and right.ndim, "a factor is a scalar")
    a = left if left.ndim > 1 else left.reshape((1, -1))
    b = right if right.ndim > 1 else right.reshape((-1, 1))
    require(a.shape[-1] == b.shape[-2], f"the shapes {left.shape} and {right.shape} do not fit")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    terms = within_limit((*batch, a.shape[-2], b.shape[-1], a.shape[-1]))
    if is_integral(left) and is_integral(right):
        return np.asarray(np.matmul(np.asarray(left), np.asarray(right)))
    rows = rearrange(a, lambda x: x[..., :, None, :])
    columns = rearrange(b, lambda x: np.swapaxes(x, -1, -2)[..., None, :, :])
    data, weights = (columns, rows) if isinstance(rows, np.ndarray) else (rows, columns)
    shape = batch + left.shape[-2:-1] + (right.shape[-1:] if right.ndim > 1 else ())
    return Tensor.shaped(_dot_products(Tensor.of(data), weights, terms), shape)


def _dot_products(data: Tensor, weights: Value, terms: tuple[int, ...]) -> nir.Node:
    """Both factors broadcast to `terms`, and their products are summed over its last axis."""
    length = terms[-1]
    if isinstance(weights, np.ndarray) and data.size == length:
        return nir.linear(finite(weights).reshape(-1, length), data.flat())
    columns = np.broadcast_to(np.arange(data.size).reshape(data.shape), terms).flatten()
    spread = rearrange(weights, lambda w: np.broadcast_to(w, terms).flatten())
    return weighted_sums(data.flat(), columns, spread, np.full(terms[:-1], length).ravel())


def _gemm(call: Call) -> Tensor:
    a, b, offset = call.value(0), call.value(1), call.optional(2)
    require(b.ndim == 2 and (a.ndim == 2 or call.opset >= 29), "its factors must be matrices")
    a = rearrange(a, np.matrix_transpose) if call["transA"] and a.ndim > 1 else a
    b = rearrange(b, np.transpose) if call["transB"] else b
    product: Tensor = Tensor.of(matmul(a, b)) * call["alpha"]
    if offset is None or not call["beta"]:
        return product
    return product + (offset if call["beta"] == 1 else Tensor.of(offset) * call["beta"])


RULES: dict[str, Rule] = {
    "MatMul": lambda call: matmul(call.value(0), call.value(1)),
    "Gemm": _gemm,
}
