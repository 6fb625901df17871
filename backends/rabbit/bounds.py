"""Bounds on every row of a system: intervals, then CROWN where intervals leave a doubt.

The sweep is the checker's inequality with multipliers read off fixed lines, and shares its error
term. It visits only the rows that a neuron depends on, so a convolution is never made dense.
"""

from itertools import pairwise

import numpy as np

from caisar.backends.rabbit.checker import (
    UNDERFLOW,
    Sums,
    drain_inputs,
    new_sums,
    rounding,
    spread,
)
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import WIDE_LANES, filled, load, some, store, where
from caisar.backends.rabbit.relax import RELU, SIGN, is_defined, line, span
from caisar.backends.rabbit.system import LARGEST, LINEAR, System, UnboundedError
from caisar.nir.arrays import Floats, Integers

_ROWS_A_SWEEP = WIDE_LANES // 2
_WORK_A_CALL = 300_000_000
"""Entries that a kernel may visit before the clock is read again."""


def tighten(system: System, clock: Clock) -> None:
    """Narrow `lower` and `upper` in place, and set `mass`. Out of time, intervals do the rest."""
    sums = new_sums(system)
    ranges = np.ones((system.inputs + system.rows, 2))
    ranges[:, 0] = -1
    lines = np.zeros((system.rows, 4))
    edges = layers(system)
    for start, stop in pairwise(edges):
        doubtful = _by_intervals(system, ranges, start, stop)
        if start and len(doubtful):
            share = _ROWS_A_SWEEP * (1 + _WORK_A_CALL // (system.starts[start] + stop))
            for first in range(0, len(doubtful), share):
                if not clock.expired():
                    _by_lines(system, sums, lines, doubtful[first : first + share])
        if not _relax(system, ranges, lines, start, stop):
            raise UnboundedError("a value may be undefined or too large within the bounds")


@kernel
def layers(system: System) -> Integers:
    """Where runs of rows that do not use one another begin and end."""
    edges = [0]
    for i in range(len(system.offset)):
        last = -1
        for k in range(system.starts[i], system.starts[i + 1]):
            last = max(last, system.columns[k])
        if last >= system.inputs + edges[-1]:
            edges.append(i)
    edges.append(len(system.offset))
    return np.array(edges)


@kernel
def by_support(system: System, rows: Integers) -> Integers:
    """The rows, with those that read the same patch, such as a convolution's channels, together."""
    first = np.zeros(len(rows), np.int64)
    for place, i in enumerate(rows):
        if system.starts[i + 1] > system.starts[i]:
            first[place] = system.columns[system.starts[i]]
    ordered: Integers = rows[np.argsort(first, kind="mergesort")]
    return ordered


@kernel
def _by_intervals(system: System, ranges: Floats, start: int, stop: int) -> Integers:
    """Bound the rows from the ranges of their columns, and list those that deserve better."""
    starts, columns, weights = system.starts, system.columns, system.weights
    error, neurons = rounding(system), len(system.offset) - system.outputs
    doubtful, count = np.empty(stop - start, np.int64), 0
    for i in range(start, stop):
        middle = width = size = 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            low, high = ranges[np.uint32(columns[k]), 0], ranges[np.uint32(columns[k]), 1]
            middle += weights[k] * (high + low)
            width += abs(weights[k]) * (high - low)
            size += abs(weights[k]) * max(high, -low)
        middle, width = system.offset[i] + 0.5 * middle, 0.5 * width + system.radius[i]
        # The factor covers this sum's own rounding, and the part of `z` that `slack` allows.
        mass = (abs(system.offset[i]) + system.radius[i] + size) * (1 + 2 * error) + 2 * UNDERFLOW
        system.mass[i] = mass
        width += error * mass + UNDERFLOW
        system.lower[i] = max(system.lower[i], middle - width)
        system.upper[i] = min(system.upper[i], middle + width)
        curve, crosses = system.curve[i], system.lower[i] <= 0 <= system.upper[i]
        if crosses if curve in (RELU, SIGN) else (curve != LINEAR or i >= neurons):
            doubtful[count] = i
            count += 1
    return by_support(system, doubtful[:count])


@kernel
def _relax(system: System, ranges: Floats, lines: Floats, start: int, stop: int) -> bool:
    for i in range(start, stop):
        curve, lower, upper = np.int64(system.curve[i]), system.lower[i], system.upper[i]
        if not (system.mass[i] < LARGEST and is_defined(curve, lower, upper)):
            return False
        low, high = span(curve, lower, upper)
        lines[i, 0], lines[i, 1] = line(curve, 1.0, lower, upper)
        lines[i, 2], lines[i, 3] = line(curve, -1.0, lower, upper)
        if not (low > -LARGEST and high < LARGEST):
            return False
        ranges[system.inputs + i, 0], ranges[system.inputs + i, 1] = low, high
    return True


@kernel
def _by_lines(system: System, sums: Sums, lines: Floats, rows: Integers) -> None:
    g, touched, spare = sums
    starts, columns, weights = system.starts, system.columns, system.weights
    inputs, error = system.inputs, rounding(system)
    for first in range(0, len(rows), _ROWS_A_SWEEP):
        group = rows[first : first + _ROWS_A_SWEEP]
        for k, i in enumerate(group):  # These rows are not relaxed yet: pass their `z` through.
            g[inputs + i, 2 * k], g[inputs + i, 2 * k + 1] = 1.0, -1.0
            touched[inputs + i] = True
            lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3] = 1.0, 0.0, 1.0, 0.0
        total = filled(g, -UNDERFLOW)
        for i in range(group.max(), -1, -1):
            if touched[inputs + i]:
                here = load(g, inputs + i)
                store(g, inputs + i, 0.0)
                touched[inputs + i] = False
                a = here * where(here > 0.0, lines[i, 0], lines[i, 2])
                total += here * where(here > 0.0, lines[i, 1], lines[i, 3])
                total += a * system.offset[i] - abs(a) * (system.radius[i] + error * system.mass[i])
                if some(abs(a) > 0.0):
                    spread(a, starts[i], starts[i + 1], columns, weights, g, touched)
        store(spare, 0, total - drain_inputs(inputs, g, touched))
        for k, i in enumerate(group):
            if system.lower[i] < spare[0, 2 * k] < np.inf:
                system.lower[i] = spare[0, 2 * k]
            if -system.upper[i] < spare[0, 2 * k + 1] < np.inf:
                system.upper[i] = -spare[0, 2 * k + 1]
