"""The one place where a bound becomes a fact: weak duality in float64, with an error term.

Take any number `a_i` for each row, and let `g = A' a`. Multiplying row `i` by `a_i` and summing,

    sum_outputs a z  >=  sum (a offset - |a| error) - |g_inputs|_1 + sum_neurons min (g h - a z),

each minimum being over the neuron's own bounds. The search proposes `a` in float32, as loosely as
it likes: poor multipliers only weaken the bound.

Rounding. Every term above, and every product within `g` times the value it stands for, is at most
a few times `|a_i| mass_i` of some row. No sum has more than `terms` of them, so the usual
`gamma_n` argument bounds the whole error by `8 terms u sum |a| mass`. It is charged as part of each
row's error. A multiplier that is not finite reaches the result through that same charge, and a
caller's `bound > 0` then fails.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caisar.backends.rabbit.bounding.relax import RELU, code, floor
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import (
    WIDE_LANES,
    aligned,
    filled,
    larger,
    load,
    smaller,
    some,
    store,
)
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Mask

UNIT = 2.0**-53
UNDERFLOW = 1e-190
"""More than all underflows together: each is under 1e-323, times a value under `LARGEST`."""


class Sums(NamedTuple):
    """`g`, with a lane for each bound. It is all zero between sweeps."""

    g: Floats
    touched: Mask
    spare: Floats


def new_sums(system: System) -> Sums:
    size = system.inputs + system.rows
    return Sums(aligned(size, dtype=np.float64), np.zeros(size, bool), aligned(4, dtype=np.float64))


@kernel
def rounding(system: System) -> float:
    """The error of a row for each unit of its mass. A column has under `len(weights)` entries."""
    terms = len(system.weights) + 3 * len(system.offset) + system.inputs + 8
    return system.slack + 8 * terms * UNIT


@kernel
def spread(a: Any, start: int, stop: int, columns: Any, weights: Any, g: Any, touched: Any) -> None:
    """Add a row, times its multiplier, to `g`."""
    for k in range(np.uint64(start), np.uint64(stop)):
        column = np.uint32(columns[k])
        store(g, column, load(g, column) + weights[k] * a)
        touched[column] = True


@kernel
def drain_inputs(inputs: int, g: Floats, touched: Mask) -> Any:
    """The 1-norm of the inputs' coefficients, which are then cleared."""
    norm = filled(g, 0.0)
    for j in range(inputs):
        if touched[j]:
            norm += abs(load(g, j))
            store(g, j, 0.0)
            touched[j] = False
    return norm


@kernel
def certify(
    system: System,
    sums: Sums,
    multipliers: NDArray[Any],
    lower: NDArray[Any],
    upper: NDArray[Any],
    lanes: NDArray[np.int64],
    bounds: Floats,
) -> None:
    """Write into `bounds[lane]`, for each of `lanes`, a lower bound on `sum_outputs a z`.

    It holds wherever every neuron is within its lane's `lower` and `upper`. For an output, these
    two confine the multiplier instead. The three arrays are rows by lanes.
    """
    g, touched, spare = sums
    starts, columns, weights = system.starts, system.columns, system.weights
    inputs, neurons, error = system.inputs, len(system.offset) - system.outputs, rounding(system)
    for first in range(0, len(lanes), WIDE_LANES):
        count = min(WIDE_LANES, len(lanes) - first)
        store(spare, 0, 0.0)
        total = filled(g, -UNDERFLOW)
        for i in range(len(system.offset) - 1, -1, -1):
            curve, here = code(system.curve[i]), load(g, inputs + i)
            a = here
            if curve != LINEAR or i >= neurons:
                for k in range(count):
                    spare[0, k] = multipliers[i, lanes[first + k]]
                    spare[1, k] = lower[i, lanes[first + k]]
                    spare[2, k] = upper[i, lanes[first + k]]
                a = load(spare, 0)
                if i >= neurons:
                    a = smaller(larger(a, load(spare, 1)), load(spare, 2))
                store(spare, 1, larger(load(spare, 1), system.lower[i]))
                store(spare, 2, smaller(load(spare, 2), system.upper[i]))
            if curve == RELU:  # `g relu(z) - a z` is linear between the two ends and the kink.
                low, high = load(spare, 1), load(spare, 2)
                at_kink = smaller(larger(low, 0.0), high)
                least = here * larger(at_kink, 0.0) - a * at_kink
                least = smaller(least, here * larger(low, 0.0) - a * low)
                total += smaller(least, here * larger(high, 0.0) - a * high)
            elif curve != LINEAR:
                for k in range(count):
                    spare[3, k] = floor(
                        curve, g[inputs + i, k], spare[0, k], spare[1, k], spare[2, k]
                    )
                total += load(spare, 3)
            total += a * system.offset[i] - abs(a) * (system.radius[i] + error * system.mass[i])
            store(g, inputs + i, 0.0)
            touched[inputs + i] = False
            if some(abs(a) > 0.0):
                spread(a, starts[i], starts[i + 1], columns, weights, g, touched)
        store(spare, 3, total - drain_inputs(inputs, g, touched))
        for k in range(count):
            bounds[lanes[first + k]] = spare[3, k] if spare[3, k] < np.inf else -np.inf
