"""Operators that make constants, or that only move elements about."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.lib.array_utils import normalize_axis_index

from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.tensor import (
    Array,
    Tensor,
    Value,
    is_integral,
    known,
    merge,
    rearrange,
    require,
    within_limit,
)

FLOAT_TYPES = frozenset(
    getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")
)


def _moving(move: Callable[[Call, Array], Any]) -> Rule:
    return lambda call: rearrange(call.value(), lambda x: move(call, x))


def _constant(call: Call) -> Value:
    require(len(call.attributes) == 1, "it must have exactly one value")
    return np.asarray(*call.attributes.values())


def _constant_of_shape(call: Call) -> Value:
    return np.full(within_limit(call.integers(0)), call.get("value", np.zeros(1)).reshape(()))


def _range(call: Call) -> Value:
    require(all(map(is_integral, call.values())), "only ranges of integers are read")
    steps = range(*(call.integers(position)[0] for position in range(3)))
    within_limit([len(steps)])
    return np.arange(steps.start, steps.stop, steps.step)


def _to_reals(value: Value) -> Value:
    """A cast between float types only rounds, and the model's meaning has no rounding."""
    return value if isinstance(value, Tensor) else value.astype(np.float64)


def _cast(call: Call) -> Value:
    target = call["to"]
    if isinstance(target, str):  # Before opset 6.
        target = onnx.TensorProto.DataType.Value(target)
    if target in FLOAT_TYPES:
        return _to_reals(call.value())
    kind = onnx.helper.tensor_dtype_to_np_dtype(target)
    require(kind.kind in "iub", f"a cast to {kind} is not supported")
    return known(call.value()).astype(kind)


def _cast_like(call: Call) -> Value:
    like = call.value(1)
    if is_integral(like):
        return known(call.value()).astype(known(like).dtype)
    return _to_reals(call.value())


def _dropout(call: Call) -> Value:
    require(not any(call.integers(2)), "it is in training mode; export the model in eval mode")
    return call.value()


def _shape(call: Call) -> Value:
    return np.array(call.value().shape[call.get("start") : call.get("end")], dtype=np.int64)


def _reshape(call: Call, x: Array) -> Array:
    shape = call.integers(1, "shape")
    if not call.get("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


def _flatten(call: Call, x: Array) -> Array:
    axis = call["axis"]
    require(-x.ndim <= axis <= x.ndim, f"there is no axis {axis}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _expand(call: Call, x: Array) -> Array:
    return np.broadcast_to(x, within_limit(np.broadcast_shapes(x.shape, tuple(call.integers(1)))))


def _tile(call: Call, x: Array) -> Array:
    repeats = call.integers(1)
    within_limit(size * count for size, count in zip(x.shape, repeats, strict=True))
    return np.tile(x, repeats)


def _slice(call: Call, x: Array) -> Array:
    starts, ends = call.integers(1, "starts"), call.integers(2, "ends")
    axes = call.integers(3, "axes") or range(len(starts))
    steps = call.integers(4) or [1] * len(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, ONNX starts at it and Python is empty.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _gather(call: Call, x: Array) -> Array:
    indices, axis = known(call.value(1)), normalize_axis_index(call["axis"], x.ndim)
    within_limit(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return np.take(x, indices, axis)


def _gather_elements(call: Call, x: Array) -> Any:
    indices = known(call.value(1))
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[call["axis"]] = indices
    return x[tuple(index)]


def _concat(call: Call) -> Value:
    within_limit([sum(value.size for value in call.values())])
    return merge(call.values(), lambda parts: np.concatenate(parts, call.get("axis", 1)))


def _split(call: Call) -> list[Value]:
    x, axis, count = call.value(), call.get("axis", 0), call.output_count
    sizes = call.integers(1, "split")
    require(not sizes or sum(sizes) == x.shape[axis], "the parts do not add up to the whole")
    cuts = np.cumsum(sizes or [-(-x.shape[axis] // count)] * count)[:-1]
    if isinstance(x, Tensor):
        return [Tensor(x.node, part) for part in np.split(x.places, cuts, axis)]
    return list(np.split(x, cuts, axis))


def _pad(call: Call) -> Value:
    x = call.value()
    amounts = call.integers(1, "pads" if call.opset > 1 else "paddings")
    pads = np.zeros((x.ndim, 2), np.int64)
    pads[call.integers(3) or slice(None)] = np.reshape(amounts, (2, -1)).T
    within_limit(np.add(x.shape, np.maximum(pads, 0).sum(axis=1)))
    cut, added = np.maximum(-pads, 0), np.maximum(pads, 0)
    kept = tuple(slice(a, size - b) for (a, b), size in zip(cut, x.shape, strict=True))
    if call["mode"] != "constant" or not added.any():
        require(call["mode"] in ("constant", "edge", "reflect", "wrap"), "its mode is unknown")
        return rearrange(x, lambda array: np.pad(array[kept], added, call["mode"]))
    fill = call.setting(2, "value")
    return merge(
        [x, np.array(0) if fill is None else fill],
        lambda parts: np.pad(parts[0][kept], added, constant_values=parts[1].item()),
    )


def _depth_to_space(call: Call, x: Array) -> Array:
    (batch, _, height, width), block = x.shape, call["blocksize"]
    if call.get("mode", "DCR") == "DCR":
        x = x.reshape(batch, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, -1, height * block, width * block)


def _space_to_depth(call: Call, x: Array) -> Array:
    (batch, channels, height, width), block = x.shape, call["blocksize"]
    x = x.reshape(batch, channels, height // block, block, width // block, block)
    order = (0, 3, 5, 1, 2, 4) if call.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.transpose(order).reshape(batch, -1, height // block, width // block)


RULES: dict[str, Rule] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda call: np.array(call.value().size),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Identity": lambda call: call.value(),
    "Dropout": _dropout,
    "Reshape": _moving(_reshape),
    "Flatten": _moving(_flatten),
    "Squeeze": _moving(lambda call, x: x.squeeze(tuple(call.integers(1, "axes")) or None)),
    "Unsqueeze": _moving(lambda call, x: np.expand_dims(x, call.integers(1, "axes"))),
    "Transpose": _moving(lambda call, x: x.transpose(call.get("perm"))),
    "Expand": _moving(_expand),
    "Tile": _moving(_tile),
    "Slice": _moving(_slice),
    "Gather": _moving(_gather),
    "GatherElements": _moving(_gather_elements),
    "DepthToSpace": _moving(_depth_to_space),
    "SpaceToDepth": _moving(_space_to_depth),
    "Concat": _concat,
    "Split": _split,
    "Pad": _pad,
}
