"""Nearest and linear resizing, one axis at a time, with positions kept as fractions."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.tensor import Array, Tensor, known, require, within_limit
from caisar.nir.graph import constant

_HALF = Fraction(1, 2)
_NEAR = Fraction(1, 10_000)
_MAX_LENGTH = 2**16
_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "round_prefer_floor": lambda position: math.ceil(position - _HALF),
    "round_prefer_ceil": lambda position: math.floor(position + _HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def _resize(call: Call) -> Tensor:
    x = call.tensor()
    require(call["mode"] in ("nearest", "linear"), f"the mode {call['mode']} is not supported")
    plain = not call.get("antialias") and call.get("keep_aspect_ratio_policy") in (None, "stretch")
    require(plain, "antialias and keep_aspect_ratio_policy are not supported")
    axes, sizes = call.get("axes", range(x.ndim)), call.integers(3)
    if sizes:
        scales = [Fraction(size, x.shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
    else:
        given = call.setting(2 if call.opset > 10 else 1, "scales")
        scales = [] if given is None else [Fraction(scale) for scale in known(given).tolist()]
    for axis, scale in zip(axes, scales, strict=True):
        x = x if scale == 1 else _along(call, x, axis % x.ndim, scale)
    return x


def _along(call: Call, x: Tensor, axis: int, scale: Fraction) -> Tensor:
    size = x.shape[axis]
    length = math.floor(size * scale)
    require(0 < length <= _MAX_LENGTH, f"an axis would not have 1 to {_MAX_LENGTH:,} elements")
    # Runtimes multiply in float32, where 10 * 0.7 is 7 though the stored 0.7 is a little less.
    require(length + 1 - size * scale > _NEAR, "its size hangs on rounding; give it `sizes`")
    within_limit([x.size // size, length])
    mode = call.get("coordinate_transformation_mode", "asymmetric")
    first, last = Fraction(0), Fraction(size - 1)
    positions = [min(max(p, first), last) for p in _sources(mode, size, length, scale)]

    def at(places: list[int]) -> Tensor:
        return Tensor(x.node, x.places.take(places, axis))

    if call["mode"] == "nearest":
        require(call.opset > 10 or scale > 1, "opset 10 does not say how to shrink")
        nearest = _ROUNDINGS[call.get("nearest_mode", "floor")]
        clear = all(p % _HALF == 0 or nearest(p - _NEAR) == nearest(p + _NEAR) for p in positions)
        require(clear, "which element is nearest hangs on rounding; give it `sizes`")
        return at([nearest(position) for position in positions])
    shape = (length,) + (1,) * (x.ndim - 1 - axis)
    share: Array = np.array([p % 1 for p in positions])
    near, far = (Tensor.shaped(constant(part), shape) for part in (1 - share, share))
    return at(list(map(math.floor, positions))) * near + at(list(map(math.ceil, positions))) * far


def _sources(mode: str, size: int, length: int, scale: Fraction) -> list[Fraction]:
    """Where each output element lies in the input."""
    if mode == "asymmetric":
        return [i / scale for i in range(length)]
    if mode == "align_corners":
        require(length == size * scale, "runtimes disagree on align_corners with this scale")
        return [Fraction(i * (size - 1), max(length - 1, 1)) for i in range(length)]
    require(mode in ("half_pixel", "pytorch_half_pixel"), f"the mode {mode} is not supported")
    if mode == "pytorch_half_pixel" and length == 1:
        return [Fraction(0)]
    return [(i + _HALF) / scale - _HALF for i in range(length)]


RULES: dict[str, Rule] = {"Resize": _resize, "Upsample": _resize}
