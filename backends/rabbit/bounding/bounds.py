"""Bounds on every row of a system: intervals, then CROWN where intervals leave a doubt.

The sweep is the checker's inequality with multipliers read off fixed lines, and shares its error
term. It visits only the rows that a neuron depends on, so a convolution is never made dense.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, Sums, new_sums, rounding, spread
from caisar.backends.rabbit.bounding.relax import RELU, SIGN, code, is_defined, line, span
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import WIDE_LANES, filled, load, smaller, some, store, where
from caisar.backends.rabbit.system import LARGEST, LINEAR, System, UnboundedError
from caisar.nir.arrays import Floats, Integers, Mask

ROWS_A_SWEEP = WIDE_LANES // 2
_WORK_A_CALL = 100_000_000
"""Entries that a kernel may visit before the clock is read again."""


class Sheet(NamedTuple):
    """What is known of the rows so far, while `t` is within the first `inputs` ranges."""

    sums: Sums
    ranges: Floats
    """The least and the greatest value of each column."""
    lines: Floats
    """For each row, slope and intercept of a line in `z` under `h`, then of one over it."""
    wanted: Mask
    """Rows that deserve a sweep though they do not bend."""
    forms: Floats
    """If it has room: for each swept row, affine forms in `t` under `z` and under `-z`."""


def new_sheet(system: System, with_forms: bool) -> Sheet:
    ranges = np.tile([-1.0, 1.0], (system.inputs + system.rows, 1))
    forms = np.zeros((system.rows if with_forms else 0, 2, system.inputs + 1))
    forms[:, :, -1] = -np.inf
    wanted = np.zeros(system.rows, bool)
    return Sheet(new_sums(system), ranges, np.zeros((system.rows, 4)), wanted, forms)


def tighten(system: System, clock: Clock, threads: int = 1) -> None:
    """Narrow `lower` and `upper` in place, and set `mass`. Out of time, intervals do the rest."""
    sheet, no_pulls = new_sheet(system, with_forms=False), np.zeros((0, WIDE_LANES))
    sheet.wanted[system.neurons :] = True
    sheets = [sheet, *(sheet._replace(sums=new_sums(system)) for _ in range(threads - 1))]

    def sweep(shares: list[Integers], hand: int) -> None:
        for rows in shares[hand::threads]:
            if not clock.expired():
                by_lines(system, sheets[hand], rows, no_pulls)

    for start, stop in pairwise(layers(system)):
        doubtful = by_intervals(system, sheet, start, stop)
        if start and len(doubtful):
            size = ROWS_A_SWEEP * (1 + _WORK_A_CALL // (system.starts[start] + stop))
            shares = [doubtful[first : first + size] for first in range(0, len(doubtful), size)]
            in_parallel(partial(sweep, shares), range(min(threads, len(shares))), threads)
        if not draw_lines(system, sheet, start, stop):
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
def by_intervals(system: System, sheet: Sheet, start: int, stop: int) -> Integers:
    """Bound the rows from the ranges of their columns, and list those that deserve better."""
    starts, columns, weights = system.starts, system.columns, system.weights
    error, ranges = rounding(system), sheet.ranges
    doubtful, count = np.empty(stop - start, np.int64), 0
    for i in range(start, stop):
        if system.curve[i] == RELU and system.upper[i] < 0 and system.mass[i] < LARGEST:
            continue  # It was off in a larger box already.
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
        if crosses if curve in (RELU, SIGN) else (curve != LINEAR or sheet.wanted[i]):
            doubtful[count] = i
            count += 1
    return by_support(system, doubtful[:count])


@kernel
def draw_lines(system: System, sheet: Sheet, start: int, stop: int) -> bool:
    """Set the rows' lines and ranges. False if some value may be undefined or too large."""
    ranges, lines = sheet.ranges, sheet.lines
    for i in range(start, stop):
        curve, lower, upper = code(system.curve[i]), system.lower[i], system.upper[i]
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
def by_lines(system: System, sheet: Sheet, rows: Integers, pulls: Floats) -> None:
    """Sweep back from rows that do not use one another, with a lane for each of their two bounds.

    If `pulls` has room, it gets the coefficient of each row's `h`: all rows, sweep after sweep.
    """
    g, touched, spare = sheet.sums
    ranges, lines, forms = sheet.ranges, sheet.lines, sheet.forms
    starts, columns, weights = system.starts, system.columns, system.weights
    inputs, error = system.inputs, rounding(system)
    for first in range(0, len(rows), ROWS_A_SWEEP):
        group = rows[first : first + ROWS_A_SWEEP]
        for k, i in enumerate(group):  # These rows are not relaxed yet: pass their `z` through.
            g[inputs + i, 2 * k], g[inputs + i, 2 * k + 1] = 1.0, -1.0
            touched[inputs + i] = True
            lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3] = 1.0, 0.0, 1.0, 0.0
        total = filled(g, -UNDERFLOW)
        for i in range(max(group), -1, -1):
            if len(pulls):
                store(pulls, first // ROWS_A_SWEEP * len(lines) + i, load(g, inputs + i))
            if touched[inputs + i]:
                here = load(g, inputs + i)
                store(g, inputs + i, 0.0)
                touched[inputs + i] = False
                a = here * where(here > 0.0, lines[i, 0], lines[i, 2])
                total += here * where(here > 0.0, lines[i, 1], lines[i, 3])
                total += a * system.offset[i] - abs(a) * (system.radius[i] + error * system.mass[i])
                if some(abs(a) > 0.0):
                    spread(a, starts[i], starts[i + 1], columns, weights, g, touched)
        if len(forms):
            store(spare, 0, total)
            for lane in range(2 * len(group)):
                for j in range(inputs):
                    forms[group[lane // 2], lane % 2, j] = g[j, lane]
                forms[group[lane // 2], lane % 2, inputs] = spare[0, lane]
        for j in range(inputs):
            if touched[j]:
                total += smaller(load(g, j) * ranges[j, 0], load(g, j) * ranges[j, 1])
                store(g, j, 0.0)
                touched[j] = False
        store(spare, 0, total)
        for k, i in enumerate(group):
            if system.lower[i] < spare[0, 2 * k] < np.inf:
                system.lower[i] = spare[0, 2 * k]
            if -system.upper[i] < spare[0, 2 * k + 1] < np.inf:
                system.upper[i] = -spare[0, 2 * k + 1]
