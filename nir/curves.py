"""The functions of one variable that graphs apply element by element.

All that is particular to a curve stands here: its value, its slope and its shape. Interval
bounds, linear bounds and branching points are derived from these three, so a new curve needs no
other rule. `value` and `slope` take arrays or scalars, and are plain enough for numba.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np


class Curve(IntEnum):
    RELU = 1
    SIGN = 2
    SQUARE = 3
    EXP = 4
    SIGMOID = 5
    TANH = 6
    RECIPROCAL = 7
    SQRT = 8
    LOG = 9


@dataclass(frozen=True)
class Shape:
    """How a curve bends: one way below `pivot`, maybe another above. 1 is convex, -1 concave.

    The curve is monotone on each side of `pivot`, which is also where to branch first. With
    both bends 0 it is linear on each side. `rational` curves map rationals to rationals.
    """

    below: int
    above: int
    pivot: float = 0.0
    rational: bool = False
    defined_from: float = -math.inf
    pole: bool = False
    """Whether the curve is undefined at `pivot`."""


SHAPES = {
    Curve.RELU: Shape(0, 0, rational=True),
    Curve.SIGN: Shape(0, 0, rational=True),
    Curve.SQUARE: Shape(1, 1, rational=True),
    Curve.EXP: Shape(1, 1),
    Curve.SIGMOID: Shape(1, -1),
    Curve.TANH: Shape(1, -1),
    Curve.RECIPROCAL: Shape(-1, 1, rational=True, pole=True),
    Curve.SQRT: Shape(-1, -1, defined_from=0.0),
    Curve.LOG: Shape(-1, -1, defined_from=0.0, pole=True),
}

RELATIVE_ERROR = 2.0**-48
"""Bounds the relative error of `value` and `slope` in float64, underflow apart: 16 units in the
last place, where numpy and the C libraries document at most 4 for a single function."""


def value(curve: int, z: Any) -> Any:
    if curve == Curve.RELU:
        return np.maximum(z, 0)
    if curve == Curve.SIGN:
        return np.sign(z)
    if curve == Curve.SQUARE:
        return z * z
    if curve == Curve.EXP:
        return np.exp(z)
    if curve == Curve.SIGMOID:
        return 1 / (1 + np.exp(-z))
    if curve == Curve.TANH:
        return np.tanh(z)
    if curve == Curve.RECIPROCAL:
        return 1 / z
    if curve == Curve.SQRT:
        return np.sqrt(z)
    return np.log(z)


def slope(curve: int, z: Any) -> Any:
    if curve == Curve.RELU:
        return (z > 0) * 1.0
    if curve == Curve.SIGN:
        return 0.0 * z
    if curve == Curve.SQUARE:
        return 2.0 * z
    if curve == Curve.EXP:
        return np.exp(z)
    if curve == Curve.SIGMOID:
        decay = np.exp(-np.abs(z))
        return decay / ((1 + decay) * (1 + decay))
    if curve == Curve.TANH:
        decay = np.exp(-2 * np.abs(z))
        return 4 * decay / ((1 + decay) * (1 + decay))
    if curve == Curve.RECIPROCAL:
        return -1 / (z * z)
    if curve == Curve.SQRT:
        return 0.5 / np.sqrt(z)
    return 1 / z
