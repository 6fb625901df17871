"""Sums, means and extremes over groups of elements, and the normalisations built on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.elementwise import absolute
from caisar.models.onnx_import.products import weighted_sums
from caisar.models.onnx_import.tensor import (
    Array,
    Tensor,
    Value,
    is_integral,
    require,
    within_limit,
)
from caisar.nir import graph as nir
from caisar.nir.curves import Curve

Fold = Callable[[nir.Node, Array], nir.Node]
"""Gives one value for each row of an array of indices into the node; -1 marks an empty place."""


def sums(node: nir.Node, groups: Array) -> nir.Node:
    present = groups >= 0
    return weighted_sums(node, groups[present], np.ones(present.sum()), present.sum(axis=1))


def tournament(operator: nir.Operator) -> Fold:
    """A balanced tree of a binary operator. A member without a partner skips the round."""

    def fold(node: nir.Node, groups: Array) -> nir.Node:
        require((groups >= 0).any(axis=1).all(), "it reduces over no element")
        groups = np.take_along_axis(groups, np.argsort(groups < 0, axis=1, stable=True), axis=1)
        while (groups[:, 1:] >= 0).any():
            groups = np.pad(groups, [(0, 0), (0, groups.shape[1] % 2)], constant_values=-1)
            left, right = groups[:, 0::2], groups[:, 1::2]
            paired, alone = right >= 0, (left >= 0) & (right < 0)
            # Overlapping windows share pairs, and each is played once.
            pairs, played = np.unique(left[paired] * node.size + right[paired], return_inverse=True)
            sides = (nir.take(node, side) for side in np.divmod(pairs, node.size))
            winners = nir.elementwise(operator, *sides)
            node = nir.concat([winners, nir.take(node, left[alone])]) if alone.any() else winners
            groups = np.full(left.shape, -1)
            groups[paired] = played
            groups[alone] = np.arange(winners.size, node.size)
        return nir.take(node, groups[:, 0])

    return fold


def _groups(x: Tensor, axes: Sequence[int]) -> Array:
    """The flat positions of `x`, with one row for each setting of the axes that are kept."""
    positions = np.arange(x.size).reshape(x.shape)
    moved = np.moveaxis(positions, axes, range(x.ndim - len(axes), x.ndim))
    kept = x.ndim - len(axes)
    return moved.reshape(math.prod(moved.shape[:kept]), math.prod(moved.shape[kept:]))


def reduced(x: Tensor, axes: Sequence[int], fold: Fold = sums) -> Tensor:
    """The reduced axes stay, with size 1."""
    axes = sorted(normalize_axis_tuple(tuple(axes), x.ndim))
    if not axes:
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return Tensor.shaped(fold(x.flat(), _groups(x, axes)), shape)


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    require(x.size, "it averages over no element")
    return reduced(x, axes) / float(math.prod(x.shape[axis] for axis in axes))


def largest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduced(x, axes, tournament(nir.Maximum()))


def norm(x: Tensor, axes: Sequence[int], order: int) -> Tensor:
    require(order in (1, 2), "only the norms 1 and 2 are defined")
    if order == 1:
        return reduced(absolute(x), axes)
    return reduced(x.map(Curve.SQUARE), axes).map(Curve.SQRT)


def _reduction(
    real: Callable[[Tensor, Sequence[int]], Tensor], whole: Callable[..., Any] | None = None
) -> Rule:
    def rule(call: Call) -> Value:
        x, axes = call.value(), call.integers(1, "axes")
        if not axes and not call.get("noop_with_empty_axes"):
            axes = list(range(x.ndim))
        if is_integral(x):
            require(whole, "it is not supported on integers")
        if whole and is_integral(x):
            return np.asarray(whole(x, axis=tuple(axes), keepdims=bool(call["keepdims"])))
        result = real(Tensor.of(x), axes)
        if call["keepdims"]:
            return result
        return Tensor(result.node, result.places.squeeze(tuple(axes)))

    return rule


def inverse_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`sum_j exp(x_j - x_i)`, which is at least 1.

    What the scores share cancels before any curve is relaxed, and nothing overflows unless the
    probability itself underflows.
    """
    groups = _groups(x, axes)
    count = groups.shape[1]
    if count == 1:
        return Tensor.of(np.ones(x.shape))
    within_limit([x.size, count])
    others = np.broadcast_to(np.arange(count), (count, count))[~np.eye(count, dtype=bool)]
    rivals = Tensor(x.flat(), groups[:, others.reshape(count, count - 1)])
    terms = (rivals - Tensor(rivals.node, groups[:, :, None])).map(Curve.EXP)
    total = (reduced(terms, [2]) + 1.0).flat()
    return Tensor(total, np.argsort(groups.ravel()).reshape(x.shape))


def _softmax_denominator(call: Call) -> Tensor:
    x = call.tensor()
    axis = normalize_axis_index(call["axis"], x.ndim)
    return inverse_softmax(x, [axis] if call.opset >= 13 else range(axis, x.ndim))


def _batch_normalization(call: Call) -> Tensor:
    training = call.get("training_mode") or call.output_count > 1
    require(not training, "it is in training mode; export the model in eval mode")
    x = call.tensor()
    scale, offset, centre, variance = (_along_channels(call.tensor(i), x) for i in range(1, 5))
    spread: Tensor = variance + call["epsilon"]
    if isinstance(stored := call.value(4), np.ndarray):
        require((stored > -call["epsilon"]).all(), "a variance plus epsilon is not positive")
    return (x - centre) * (scale / spread.map(Curve.SQRT)) + offset


def _along_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = x - mean(x, axes)
    return centred / (mean(centred.map(Curve.SQUARE), axes) + epsilon).map(Curve.SQRT)


def _layer_normalization(call: Call) -> Tensor:
    x, offset = call.tensor(), call.optional(2)
    axes = range(normalize_axis_index(call["axis"], x.ndim), x.ndim)
    scaled = _standardised(x, axes, call["epsilon"]) * call.value(1)
    return scaled if offset is None else scaled + offset


def _instance_normalization(call: Call) -> Tensor:
    x = call.tensor()
    scale, offset = (_along_channels(call.tensor(i), x) for i in (1, 2))
    return _standardised(x, range(2, x.ndim), call["epsilon"]) * scale + offset


RULES: dict[str, Rule] = {
    "ReduceSum": _reduction(reduced, np.sum),
    "ReduceMean": _reduction(mean),
    "ReduceMax": _reduction(largest, np.max),
    "ReduceMin": _reduction(lambda x, axes: reduced(x, axes, tournament(nir.Minimum())), np.min),
    "ReduceProd": _reduction(lambda x, axes: reduced(x, axes, tournament(nir.Multiply())), np.prod),
    "ReduceSumSquare": _reduction(lambda x, axes: reduced(x.map(Curve.SQUARE), axes)),
    "ReduceL1": _reduction(lambda x, axes: norm(x, axes, 1)),
    "ReduceL2": _reduction(lambda x, axes: norm(x, axes, 2)),
    "GlobalAveragePool": lambda call: mean(call.tensor(), range(2, call.value().ndim)),
    "GlobalMaxPool": lambda call: largest(call.tensor(), range(2, call.value().ndim)),
    "Softmax": lambda call: _softmax_denominator(call).map(Curve.RECIPROCAL),
    "LogSoftmax": lambda call: -_softmax_denominator(call).map(Curve.LOG),
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "InstanceNormalization": _instance_normalization,
}
