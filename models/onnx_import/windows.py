"""Convolutions and pooling, in any number of dimensions, as sparse matrices and trees of maxima.

Along one axis, an operator is a table of *taps*: for each output position and kernel offset, the
input position that is read, or -1 for padding. The rest is the same for all of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.products import weighted_sums
from caisar.models.onnx_import.reductions import Fold, sums, tournament
from caisar.models.onnx_import.tensor import Array, Tensor, Value, rearrange, require, within_limit
from caisar.nir import graph as nir


@dataclass(frozen=True)
class _Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def positions(self, ceil: bool) -> Array:
        """Where each tap falls, counted from the first element that is not padding."""
        room = self.size + self.before + self.after - self.reach
        count = (-(-room // self.stride) if ceil else room // self.stride) + 1
        if ceil and (count - 1) * self.stride >= self.size + self.before:
            count -= 1  # A window may overhang the end, but not start in the padding there.
        require(count > 0, "its kernel is larger than its input")
        within_limit([count, self.kernel])
        starts = np.arange(count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def taps(self, ceil: bool = False) -> Array:
        positions = self.positions(ceil)
        return np.where((positions >= 0) & (positions < self.size), positions, -1)

    def transposed_taps(self, extra: int) -> Array:
        count = (self.size - 1) * self.stride + self.reach + extra - self.before - self.after
        within_limit([count, self.kernel])
        shifted = np.arange(count)[:, None] + self.before - np.arange(self.kernel) * self.dilation
        source, remainder = np.divmod(shifted, self.stride)
        return np.where((remainder == 0) & (source >= 0) & (source < self.size), source, -1)


def _axes(call: Call, sizes: Sequence[int], kernel: Sequence[int], transposed: bool) -> list[_Axis]:
    rank, mode = len(sizes), call.get("auto_pad") or "NOTSET"
    strides, dilations = (call.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (mode == "NOTSET" and call.get("pads")) or [0] * (2 * rank)
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "its auto_pad is unknown")
    require(
        0 < rank == len(kernel) == len(strides) == len(dilations) == len(pads) / 2,
        f"its attributes do not fit an input with {rank} spatial axes",
    )
    require(min(*kernel, *strides, *dilations) > 0 <= min(pads), "an attribute is out of range")
    axes = []
    for i, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        before, after = pads[i], pads[rank + i]
        reach = (kernel[i] - 1) * dilations[i] + 1
        if mode.startswith("SAME") or call.get("output_shape"):
            if transposed:
                natural = (size - 1) * stride + reach + call.get("output_padding", [0] * rank)[i]
                wanted = call.get("output_shape", [min(size * stride, natural)] * rank)[i - rank]
                total = natural - wanted
            else:
                total = (-(-size // stride) - 1) * stride + reach - size
            shared = max(total, 0)
            before = shared // 2 if mode == "SAME_UPPER" else shared - shared // 2
            after = (total if transposed else shared) - before
        axes.append(_Axis(size, kernel[i], stride, dilations[i], before, after))
    return axes


def _joint(taps: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The taps of all axes together, with positions and offsets in row-major order."""
    within_limit(table.size for table in taps)
    joint = np.zeros((1, 1), np.int64)
    for table, size in zip(taps, sizes, strict=True):
        outer, inner = joint[:, None, :, None], table[None, :, None, :]
        joint = np.where((outer < 0) | (inner < 0), -1, outer * size + inner)
        joint = joint.reshape(joint.shape[0] * joint.shape[1], -1)
    return joint


def _convolve(call: Call, filters: Value, taps: Sequence[Array]) -> Tensor:
    """`filters` is output channels by input channels of one group by kernel."""
    x, bias, groups = call.tensor(), call.optional(2), call["group"]
    (batch, channels, *sizes), (count, depth, *_) = x.shape, filters.shape
    require(channels == depth * groups and count % groups == 0, "its channels do not fit")
    joint, area = _joint(taps, sizes), math.prod(sizes)
    within_limit([batch, count, depth, int(np.count_nonzero(joint >= 0))])
    # The rows of all filters have one pattern, which each group and sample shifts along the input.
    position, channel, offset = np.nonzero(np.repeat(joint[:, None, :] >= 0, depth, axis=1))
    pattern = (channel * area + joint[position, offset]).astype(np.int32)
    shifts = np.repeat(np.arange(batch * groups, dtype=np.int32) * depth * area, count // groups)
    entry = channel * joint.shape[1] + offset
    weights = rearrange(filters, lambda w: np.tile(w.reshape(count, -1), (batch, 1)).take(entry, 1))
    counts = np.tile(depth * (joint >= 0).sum(axis=1), batch * count)
    node = weighted_sums(x.flat(), shifts[:, None] + pattern, weights, counts)
    result = Tensor.shaped(node, (batch, count, *map(len, taps)))
    return result if bias is None else result + bias.reshape((count,) + (1,) * len(sizes))


def _kernel_axes(call: Call, transposed: bool) -> list[_Axis]:
    kernel = call.value(1).shape[2:]
    require(tuple(call.get("kernel_shape", kernel)) == kernel, "kernel_shape is not the weights'")
    return _axes(call, call.value().shape[2:], kernel, transposed)


def _conv(call: Call) -> Tensor:
    return _convolve(call, call.value(1), [axis.taps() for axis in _kernel_axes(call, False)])


def _conv_transpose(call: Call) -> Tensor:
    def outputs_first(w: Array) -> Array:
        by_group = w.reshape(call["group"], -1, *w.shape[1:]).swapaxes(1, 2)
        return by_group.reshape(-1, *by_group.shape[2:])

    axes = _kernel_axes(call, True)
    extras = call.get("output_padding", [0] * len(axes))
    taps = [axis.transposed_taps(extra) for axis, extra in zip(axes, extras, strict=True)]
    return _convolve(call, rearrange(call.value(1), outputs_first), taps)


def _pool(call: Call, fold: Fold) -> tuple[Tensor, list[_Axis]]:
    x = call.tensor()
    axes = _axes(call, x.shape[2:], call["kernel_shape"], transposed=False)
    taps = [axis.taps(call.get("ceil_mode")) for axis in axes]
    joint = _joint(taps, x.shape[2:])
    within_limit([*x.shape[:2], joint.size])
    planes = np.arange(0, x.size, math.prod(x.shape[2:]))[:, None, None]
    groups = np.where(joint < 0, -1, joint + planes).reshape(-1, joint.shape[1])
    return Tensor.shaped(fold(x.flat(), groups), (*x.shape[:2], *map(len, taps))), axes


def _average_pool(call: Call) -> Tensor:
    total, axes = _pool(call, sums)
    cells = np.ones(())
    for axis in axes:
        if call.get("count_include_pad"):  # What ceil_mode adds beyond the pads never counts.
            counted = axis.positions(call.get("ceil_mode")) < axis.size + axis.after
        else:
            counted = axis.taps(call.get("ceil_mode")) >= 0
        cells = np.multiply.outer(cells, counted.sum(axis=1))
    require(cells.all(), "a window holds nothing but padding")
    return total / cells


RULES: dict[str, Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "AveragePool": _average_pool,
    "MaxPool": lambda call: _pool(call, tournament(nir.Maximum()))[0],
}
