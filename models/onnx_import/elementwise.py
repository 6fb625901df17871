"""Arithmetic, activations and comparisons."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.tensor import (
    Array,
    Operand,
    Tensor,
    Value,
    combine,
    is_integral,
    known,
    merge,
    require,
    within_limit,
)
from caisar.nir import graph as nir
from caisar.nir.curves import Curve
from caisar.nir.export import CURVE_NAMES

MAX_EXPONENT = 64
_ONE = Tensor.of(1.0)


def _operands(call: Call) -> list[Value]:
    values = call.values()
    if call.get("broadcast") and "axis" in call.attributes:  # Before opset 7.
        left, right = values
        trailing = left.ndim - call["axis"] % left.ndim - right.ndim
        values = [left, right.reshape(right.shape + (1,) * trailing)]
    within_limit(np.broadcast_shapes(*(value.shape for value in values)))
    return values


def _arithmetic(whole: Callable[..., Any], real: Callable[[Tensor, Value], Tensor]) -> Rule:
    """Integers are computed here and now, as shapes need. Floats would round, so they are not."""

    def rule(call: Call) -> Value:
        first, *others = values = _operands(call)
        if all(is_integral(value) for value in values):
            return np.asarray(reduce(whole, values))
        return reduce(real, others, Tensor.of(first))

    return rule


def _truncated_quotient(left: Array, right: Array) -> Any:
    require(right.all(), "it divides by zero")
    return (left - np.fmod(left, right)) // right


def _quotient(left: Tensor, right: Value) -> Tensor:
    require(isinstance(right, Tensor) or right.all(), "it divides by zero")
    return left / right


def _extreme(largest: bool, left: Value, right: Value) -> Value:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.asarray(np.maximum(left, right) if largest else np.minimum(left, right))
    for side, other in ((left, right), (right, left)):
        if isinstance(other, Tensor) and isinstance(side, np.ndarray):
            fits = np.broadcast_shapes(side.shape, other.shape) == other.shape
            if fits and (side == (-np.inf if largest else np.inf)).all():
                return other
            if fits and largest and not side.any():
                return other.map(Curve.RELU)
    return combine(nir.Maximum() if largest else nir.Minimum(), left, right)


def clamp(x: Value, low: Operand | None, high: Operand | None) -> Value:
    for largest, bound in ((True, low), (False, high)):
        if bound is not None:
            x = _extreme(largest, x, bound if isinstance(bound, Tensor) else np.asarray(bound))
    return x


def _clip(call: Call) -> Value:
    return clamp(call.value(), call.setting(1, "min"), call.setting(2, "max"))


def leaky(x: Tensor, slope: Operand) -> Tensor:
    """Written around one ReLU of `x`, so that one branch on it settles the unit."""
    positive = x.map(Curve.RELU)
    return positive + (x - positive) * slope


def absolute(x: Tensor) -> Tensor:
    return x.map(Curve.RELU) * 2.0 - x


def _prelu(call: Call) -> Tensor:
    x, slope = call.tensor(), call.value(1)
    if call.opset < 7 and slope.ndim == 1 and x.ndim > 2:  # One slope for each channel.
        slope = slope.reshape((-1,) + (1,) * (x.ndim - 2))
    return leaky(x, slope)


def _elu(x: Tensor, alpha: float, stretch: float = 1.0) -> Tensor:
    positive = x.map(Curve.RELU)
    return positive + (((x - positive) / stretch).map(Curve.EXP) - 1.0) * alpha


def _softplus(x: Tensor) -> Tensor:
    return (x.map(Curve.EXP) + 1.0).map(Curve.LOG)


def _hard_swish(x: Tensor) -> Tensor:
    return x * clamp(x / 6.0 + 0.5, 0.0, 1.0)


def _gelu(call: Call) -> Tensor:
    """With the two float32 constants of the operator's own function body."""
    require(call["approximate"] == "tanh", "Gelu is read only with `approximate` set to `tanh`")
    x, (scale, cubic) = call.tensor(), np.array([2 / np.pi, 0.044715], np.float32).tolist()
    inner: Tensor = (x + power(x, 3) * cubic) * Tensor.of(scale).map(Curve.SQRT)
    return x * (inner.map(Curve.TANH) + 1.0) * 0.5


def power(base: Tensor, exponent: int) -> Tensor:
    if exponent < 0:
        return power(base, -exponent).map(Curve.RECIPROCAL)
    if exponent < 2:
        return base if exponent else Tensor.of(np.ones(base.shape))
    square = power(base, exponent // 2).map(Curve.SQUARE)
    return square * base if exponent % 2 else square


def _pow(call: Call) -> Value:
    base, exponents = _operands(call)
    exponents = known(exponents)
    if isinstance(base, np.ndarray) and is_integral(base):
        require(is_integral(exponents), "it raises an integer to a real power")
        return np.asarray(base**exponents).astype(base.dtype)
    halves = 2.0 * np.unique(exponents)
    require(
        halves.size == 1 and halves[0].is_integer() and abs(halves[0]) <= 2 * MAX_EXPONENT,
        f"the exponent must be one multiple of 0.5, at most {MAX_EXPONENT} in size",
    )
    x, count = Tensor.of(base) * np.ones(exponents.shape), int(halves[0])
    return power(x.map(Curve.SQRT), count) if count % 2 else power(x, count // 2)


def _comparison(stored: Callable[..., Any], from_sign: Callable[[Tensor], Tensor]) -> Rule:
    """A truth value that depends on the input is the number 0 or 1."""

    def rule(call: Call) -> Value:
        left, right = _operands(call)
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            return np.asarray(stored(left, right))
        return from_sign((Tensor.of(left) - right).map(Curve.SIGN))

    return rule


def _where(call: Call) -> Value:
    condition, chosen, otherwise = _operands(call)
    if isinstance(condition, np.ndarray):
        mask = condition
        return merge([chosen, otherwise], lambda sides: np.where(mask, sides[0], sides[1]))
    require(not is_integral(chosen), "its integer result depends on the input")
    return condition * chosen + (_ONE - condition) * otherwise


def _unary(stored: Callable[[Array], Any], real: Callable[[Tensor], Tensor]) -> Rule:
    """For functions that never round, and so may be applied to stored data."""

    def rule(call: Call) -> Value:
        x = call.value()
        return real(x) if isinstance(x, Tensor) else np.asarray(stored(x))

    return rule


def _of_constants(function: Callable[[Array], Any]) -> Rule:
    return lambda call: np.asarray(function(known(call.value())))


def _mod(call: Call) -> Value:
    left, right = map(known, _operands(call))
    require(is_integral(left) and right.all(), "only integers with a non-zero modulus are read")
    return np.asarray(np.fmod(left, right) if call["fmod"] else np.mod(left, right))


def _curve(curve: Curve) -> Rule:
    return lambda call: call.tensor().map(curve)


_sum = _arithmetic(np.add, operator.add)

RULES: dict[str, Rule] = {
    **{name: _curve(curve) for curve, name in CURVE_NAMES.items()},
    "Add": _sum,
    "Sum": _sum,
    "Sub": _arithmetic(np.subtract, operator.sub),
    "Mul": _arithmetic(np.multiply, operator.mul),
    "Div": _arithmetic(_truncated_quotient, _quotient),
    "Mean": lambda call: reduce(operator.add, map(Tensor.of, call.values())) / len(call.inputs),
    "Max": lambda call: reduce(partial(_extreme, True), _operands(call)),
    "Min": lambda call: reduce(partial(_extreme, False), _operands(call)),
    "Pow": _pow,
    "Mod": _mod,
    "Floor": _of_constants(np.floor),
    "Ceil": _of_constants(np.ceil),
    "Neg": _unary(np.negative, operator.neg),
    "Abs": _unary(np.abs, absolute),
    "Sign": _unary(np.sign, lambda x: x.map(Curve.SIGN)),
    "Relu": lambda call: clamp(call.value(), 0, None),
    "Clip": _clip,
    "LeakyRelu": lambda call: leaky(call.tensor(), call["alpha"]),
    "PRelu": _prelu,
    "Elu": lambda call: _elu(call.tensor(), call["alpha"]),
    "Celu": lambda call: _elu(call.tensor(), call["alpha"], call["alpha"]),
    "Selu": lambda call: _elu(call.tensor(), call["alpha"]) * call["gamma"],
    "HardSigmoid": lambda call: clamp(call.tensor() * call["alpha"] + call["beta"], 0.0, 1.0),
    "HardSwish": lambda call: _hard_swish(call.tensor()),
    "Softplus": lambda call: _softplus(call.tensor()),
    "Softsign": lambda call: call.tensor() / (absolute(call.tensor()) + 1.0),
    "Swish": lambda call: call.tensor() * (call.tensor() * call["alpha"]).map(Curve.SIGMOID),
    "Mish": lambda call: call.tensor() * _softplus(call.tensor()).map(Curve.TANH),
    "Gelu": _gelu,
    "Greater": _comparison(np.greater, lambda sign: sign.map(Curve.RELU)),
    "Less": _comparison(np.less, lambda sign: (-sign).map(Curve.RELU)),
    "GreaterOrEqual": _comparison(np.greater_equal, lambda sign: _ONE - (-sign).map(Curve.RELU)),
    "LessOrEqual": _comparison(np.less_equal, lambda sign: _ONE - sign.map(Curve.RELU)),
    "Equal": _comparison(np.equal, lambda sign: _ONE - absolute(sign)),
    "Not": _unary(np.logical_not, lambda truth: _ONE - truth),
    "And": lambda call: _extreme(False, *_operands(call)),
    "Or": lambda call: _extreme(True, *_operands(call)),
    "Where": _where,
}
