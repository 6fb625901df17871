"""The search's own copy of a system: float32, by columns, and without its faintest weights.

Nothing computed from it is trusted. It only proposes multipliers and points.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from caisar.backends.rabbit.bounding.relax import RELU, code, span
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import filled, load, store
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Integers

Singles: TypeAlias = NDArray[np.float32]

FAINT = 0.002
"""The share of a row's width that may be dropped."""
_OCTAVES = 40


class Network(NamedTuple):
    inputs: int
    outputs: int
    starts: Integers
    rows: NDArray[np.int32]
    weights: Singles
    offset: Singles
    curve: NDArray[np.int8]
    lower: Singles
    """Rounded outward, so that the checker may take a subproblem's bounds as they are."""
    upper: Singles
    unit: Singles
    """One over the row's half width: the scale of its multiplier."""
    smooth: Integers
    """The rows that are neither linear nor ReLUs."""


@kernel
def network(system: System, faint: float) -> Network:
    size, inputs = len(system.offset), system.inputs
    middle, half = np.zeros(inputs + size), np.ones(inputs + size)
    for i in range(size):
        low, high = span(code(system.curve[i]), system.lower[i], system.upper[i])
        middle[inputs + i], half[inputs + i] = (high + low) / 2, (high - low) / 2
    offset, starts = system.offset.copy(), np.zeros(inputs + size + 2, np.int64)
    keep, octaves = np.zeros(len(system.weights), np.bool_), np.zeros(_OCTAVES)
    for i in range(size):
        first, last = system.starts[i], system.starts[i + 1]
        columns, weights = system.columns[first:last], system.weights[first:last]
        least = _threshold(columns, weights, half, faint, octaves) if faint else 0.0
        for k in range(last - first):
            if abs(weights[k]) * half[columns[k]] >= least:
                keep[first + k] = True
                starts[columns[k] + 2] += 1
            else:
                offset[i] += weights[k] * middle[columns[k]]
    starts = np.cumsum(starts)
    rows, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for i in range(size):
        for k in range(system.starts[i], system.starts[i + 1]):
            if keep[k]:
                at = starts[system.columns[k] + 1]
                rows[at], values[at] = i, system.weights[k]
                starts[system.columns[k] + 1] = at + 1
    lower, upper = system.lower.astype(np.float32), system.upper.astype(np.float32)
    for i in range(size):
        if lower[i] > system.lower[i]:
            lower[i] = np.nextafter(lower[i], np.float32(-np.inf))
        if upper[i] < system.upper[i]:
            upper[i] = np.nextafter(upper[i], np.float32(np.inf))
    width = np.maximum(system.upper - system.lower, 1e-6 * system.mass + 1e-30)
    smooth = np.nonzero((system.curve != LINEAR) & (system.curve != RELU))[0]
    return Network(
        inputs, system.outputs, starts[:-1], rows, values, offset.astype(np.float32),
        system.curve, lower, upper, (2 / width).astype(np.float32), smooth,
    )  # fmt: skip


@kernel
def _threshold(columns: Any, weights: Floats, half: Floats, faint: float, octaves: Floats) -> float:
    """A reach such that the entries below it make up at most the faint share of the row's."""
    total = 1e-300
    for k in range(len(columns)):
        total += abs(weights[k]) * half[columns[k]]
    octaves[:] = 0
    for k in range(len(columns)):
        share = abs(weights[k]) * half[columns[k]] / total
        octave = int(1023 - (np.float64(share).view(np.int64) >> 52))
        octaves[min(max(octave, 0), _OCTAVES - 1)] += share
    dropped, octave = 0.0, _OCTAVES
    while octave > 0 and dropped + octaves[octave - 1] <= faint:
        octave -= 1
        dropped += octaves[octave]
    return total * 2.0 ** (1 - octave) if octave < _OCTAVES else 0.0


@kernel
def gather(start: int, stop: int, rows: Any, weights: Singles, a: Singles) -> Any:
    """One column times the multipliers. Two sums hide the latency of each addition."""
    even, odd = filled(a, 0.0), filled(a, 0.0)
    k, last, one = np.uint64(start), np.uint64(stop), np.uint64(1)
    while k + one < last:
        even += weights[k] * load(a, rows[k])
        odd += weights[k + one] * load(a, rows[k + one])
        k += one + one
    if k < last:
        even += weights[k] * load(a, rows[k])
    return even + odd


@kernel
def scatter(h: Any, start: int, stop: int, rows: Any, weights: Singles, z: Singles) -> None:
    """Add one column, times its value, to the rows that use it."""
    for k in range(np.uint64(start), np.uint64(stop)):
        row = rows[k]
        store(z, row, load(z, row) + weights[k] * h)
