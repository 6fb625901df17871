"""Fixed-width vectors for kernels: one number for each of many subproblems, held in registers.

numba's own loops keep such a vector in memory, and spend more time on loads and stores than on
arithmetic. Here a vector is an LLVM value of 128 bytes: 32 float32 or 16 float64 lanes. Kernels
use `+ - * /`, `abs`, `<`, `>`, `<=`, `>=` and `&` on it, mixed freely with scalars.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

LANES = 32
"""Lanes of a float32 vector."""
WIDE_LANES = 16
"""Lanes of a float64 vector."""


def aligned(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeroed vectors, of which none straddles a cache line. The lanes are the last axis."""
    size = int(np.prod(shape)) * 128
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(*shape, 128 // np.dtype(dtype).itemsize)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _vector_of(array: Any) -> _Vector:
    return _Vector(array.dtype, 1024 // array.dtype.bitwidth)


def _first_vector(*kinds: Any) -> _Vector:
    return next(kind for kind in kinds if isinstance(kind, _Vector))


def _widened(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    if isinstance(kind, _Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(
        blank, context.cast(builder, value, kind, vector.dtype), ir.IntType(32)(0)
    )
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), vector.width), None)
    return builder.shuffle_vector(first, blank, everywhere)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, place = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    vectors = builder.bitcast(data, context.get_value_type(_vector_of(array)).as_pointer())
    return builder.gep(vectors, [context.cast(builder, values[1], place, types.intp)])


@intrinsic
def _load(_: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _vector_of(array)(array, place), emit


@intrinsic
def _store(_: Any, array: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        wide = _widened(context, builder, values[2], value, _vector_of(array))
        builder.store(wide, _address(context, builder, signature, values), align=4)

    return types.void(array, place, value), emit


@intrinsic
def _filled(_: Any, array: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _widened(context, builder, values[1], value, signature.return_type)

    return _vector_of(array)(array, value), emit


@intrinsic
def _where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    vector = _Vector(types.float32 if mask.width == LANES else types.float64, mask.width)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = (_widened(context, builder, values[i], signature.args[i], vector) for i in (1, 2))
        return builder.select(values[0], *sides)

    return vector(mask, yes, no), emit


@intrinsic
def _some(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(mask.width)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], bits), bits(0))

    return types.boolean(mask), emit


def _call(builder: Any, name: str, vector: _Vector, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    full_name = f"llvm.{name}.v{vector.width}f{vector.dtype.bitwidth}"
    return cgutils.get_or_insert_function(builder.module, kind, full_name)


@intrinsic
def _lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = context.get_constant(vector.dtype, 0)
        function = _call(builder, "vector.reduce.fadd", vector, zero.type, zero, *values)
        return builder.call(function, [zero, *values], fastmath=("reassoc",))

    return vector.dtype(vector), emit


def _unary(name: str) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.call(_call(builder, name, vector, values[0].type, *values), values)

        return vector(vector), emit

    return apply


def _binary(build: Callable[[Any, Any, Any], Any], compares: bool = False) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = _first_vector(left, right)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return build(builder, *(_widened(context, builder, *pair, vector) for pair in pairs))

        return (_Vector(types.boolean, vector.width) if compares else vector)(left, right), emit

    return apply


def _bind(function: Any, implementation: Any) -> None:
    @overload(function, strict=False)
    def _(left: Any, right: Any) -> Any:
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: implementation(left, right)
        return None


def _arithmetic(name: str) -> Any:
    # Fusing a product into a sum only removes a rounding, which error bounds allow for.
    return _binary(lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",)))


def _comparison(symbol: str) -> Any:
    return _binary(lambda builder, a, b: builder.fcmp_ordered(symbol, a, b), compares=True)


def _choice(symbol: str) -> Any:
    return _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b))


for _plain, _in_place, _name in (
    (operator.add, operator.iadd, "fadd"),
    (operator.sub, operator.isub, "fsub"),
    (operator.mul, operator.imul, "fmul"),
    (operator.truediv, operator.itruediv, "fdiv"),
):
    _bind(_plain, _arithmetic(_name))
    _bind(_in_place, _arithmetic(_name))
for _plain, _name in (
    (operator.lt, "<"),
    (operator.le, "<="),
    (operator.gt, ">"),
    (operator.ge, ">="),
):
    _bind(_plain, _comparison(_name))
_bind(operator.and_, _binary(lambda builder, a, b: builder.and_(a, b)))
_magnitude = _unary("fabs")


@overload(abs, strict=False)
def _abs(vector: Any) -> Any:
    return (lambda vector: _magnitude(vector)) if isinstance(vector, _Vector) else None


load: Any = _load
"""`load(array, i)`: the i-th vector of a contiguous array whose last axis is the lanes."""
store: Any = _store
filled: Any = _filled
"""`filled(array, x)`: a vector of the kind that `array` holds, with `x` in every lane."""
where: Any = _where
some: Any = _some
lane_sum: Any = _lane_sum
root: Any = _unary("sqrt")
larger: Any = _choice(">")
"""The second argument, unless the first is larger: a NaN in the first is dropped."""
smaller: Any = _choice("<")
