"""Shaped views of flat nodes, so that operators can be written as they would be in numpy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from caisar.nir import graph as nir
from caisar.nir.arrays import Integers
from caisar.nir.curves import Curve
from caisar.nir.rational import exactly

MAX_ELEMENTS = 2**27
"""Of one tensor, and of the non-zeros of one layer."""

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = "Tensor | Array"
"""An array is stored data, or follows from it without rounding. All else is a `Tensor`."""
Operand: TypeAlias = "Value | float"


class Unsupported(Exception):
    """Why a node cannot be lowered. The reader adds the file and the node."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Unsupported(problem)


def within_limit(shape: Iterable[int]) -> tuple[int, ...]:
    """The shape, once it is known that a tensor of it may be allocated."""
    sizes = tuple(int(size) for size in shape)
    require(all(size >= 0 for size in sizes), f"the shape {sizes} has a negative size")
    count = math.prod(max(size, 1) for size in sizes)
    require(count <= MAX_ELEMENTS, f"it needs {count:,} values; the limit is {MAX_ELEMENTS:,}")
    return sizes


def finite(array: ArrayLike) -> Array:
    require(np.isfinite(array).all(), "a weight is NaN or infinite")
    return np.asarray(array)


@dataclass(frozen=True, eq=False)
class Tensor:
    """The element at each position is `node[places[position]]`. Arithmetic broadcasts."""

    node: nir.Node
    places: Integers

    @staticmethod
    def shaped(node: nir.Node, shape: Sequence[int]) -> Tensor:
        return Tensor(node, np.arange(node.size).reshape(shape))

    @staticmethod
    def of(value: Operand) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return Tensor.shaped(nir.constant(finite(value)), np.shape(value))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def ndim(self) -> int:
        return self.places.ndim

    @property
    def size(self) -> int:
        return self.places.size

    def flat(self) -> nir.Node:
        return nir.take(self.node, self.places)

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return Tensor(self.node, self.places.reshape(shape))

    def map(self, curve: Curve) -> Tensor:
        return Tensor.shaped(nir.mapped(curve, self.flat()), self.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor(self.node, np.asarray(self.places[index]))

    def __add__(self, other: Operand) -> Tensor:
        return self if _is_all(other, 0, self.shape) else combine(nir.Add(), self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self if _is_all(other, 0, self.shape) else combine(nir.Subtract(), self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is_all(other, 1, self.shape) else combine(nir.Multiply(), self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is_all(other, 1, self.shape) else combine(nir.Divide(), self, other)

    def __neg__(self) -> Tensor:
        return combine(nir.Subtract(), 0.0, self)


def combine(operator: nir.Operator, left: Operand, right: Operand) -> Tensor:
    """An elementwise operator of the NIR, with numpy's broadcasting."""
    sides = Tensor.of(left), Tensor.of(right)
    shape = within_limit(np.broadcast_shapes(*(side.shape for side in sides)))
    a, b = (nir.take(side.node, np.broadcast_to(side.places, shape)) for side in sides)
    if isinstance(operator, nir.Multiply) and a == b:
        return Tensor.shaped(nir.mapped(Curve.SQUARE, a), shape)
    return Tensor.shaped(nir.elementwise(operator, a, b), shape)


def rearrange(value: Value, move: Callable[[Array], Any]) -> Value:
    """Apply a numpy function that only moves, repeats or drops elements."""
    if isinstance(value, Tensor):
        return Tensor(value.node, np.asarray(move(value.places)))
    return np.asarray(move(value))


def merge(values: Sequence[Value], move: Callable[[list[Array]], Array]) -> Value:
    """As `rearrange`, for a function of several tensors."""
    arrays = [value for value in values if isinstance(value, np.ndarray)]
    if len(arrays) == len(values):
        return np.asarray(move(arrays))
    parts = [Tensor.of(value) for value in values]
    nodes = list(dict.fromkeys(part.node for part in parts))
    starts = dict(zip(nodes, np.cumsum([0] + [node.size for node in nodes]), strict=False))
    places = move([np.asarray(part.places + starts[part.node]) for part in parts])
    return Tensor(nir.concat(nodes), np.asarray(places))


def known(value: Value) -> Array:
    """The numbers in a value that does not depend on the input, such as a computed shape."""
    if isinstance(value, np.ndarray):
        return value
    require(not value.node.varies, "it needs a constant where it is given a function of the input")
    (exact,) = exactly([value.flat()], None)
    numbers = exact.tolist()
    require(
        all(x is not None and float(x) == x for x in numbers),
        "it needs a constant that cannot be computed without rounding",
    )
    return np.array(numbers, dtype=np.float64).reshape(value.shape)


def is_integral(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iub"


def _is_all(operand: Operand, number: int, shape: tuple[int, ...]) -> bool:
    """Whether the operand is the neutral `number` throughout, and broadcasts to `shape`."""
    if isinstance(operand, Tensor) or not np.all(np.equal(operand, number)):
        return False
    return np.broadcast_shapes(np.shape(operand), shape) == shape
