"""Reduction: substitute away the rows that are linear over the box, and drop the unused ones."""

import numpy as np
from numpy.typing import NDArray

from caisar.backends.rabbit.bounding.bounds import by_support, layers
from caisar.backends.rabbit.bounding.checker import UNDERFLOW, Sums, new_sums, rounding, spread
from caisar.backends.rabbit.bounding.relax import RELU, SIGN, code, span
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import WIDE_LANES, filled, load, some, store
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Integers, Mask

_NEARLY = 1e-9
"""A ReLU that crosses 0 by under this share of its mass is linear, up to a radius."""


def fold(system: System, outputs: Integers | None = None, halt: Mask | None = None) -> System:
    """A smaller system for the given rows, by default the outputs. `system` has its bounds.

    In a deep dense network, substitution fills more entries than it removes. There the active
    neurons stay, as linear rows. If another thread sets `halt[0]`, the result is to be dropped.
    """
    if outputs is None:
        outputs = np.arange(system.neurons, system.rows)
    halt = np.zeros(1, bool) if halt is None else halt
    lines, bent = _straight(system)
    sums, edges = new_sums(system), layers(system)
    alive = used_by(system, outputs, bent | (lines[:, 0] != 0))
    staying = alive & (bent | ((lines[:, 0] != 0) & (np.diff(system.starts) > 1)))
    room = int(np.diff(system.starts)[alive].sum() + np.diff(system.starts)[outputs].sum())
    folded = _fold(system, sums, edges, lines, alive & bent, outputs, room, halt)
    if folded.outputs == len(outputs) or halt[0]:
        return folded
    lines[staying & ~bent & (lines[:, 2] > 0), 0] = np.nan
    folded = _fold(system, sums, edges, lines, staying, outputs, 1 << 62, halt)
    folded.curve[: folded.neurons][lines[staying, 0] == 1] = LINEAR
    return folded


@kernel
def _straight(system: System) -> tuple[Floats, Mask]:
    """Slope, intercept and radius of `h` against `z` for the linear rows, and which are not."""
    lines, bent = np.zeros((len(system.offset), 3)), np.zeros(len(system.offset), np.bool_)
    for i in range(len(system.offset)):
        curve, lower, upper = system.curve[i], system.lower[i], system.upper[i]
        nearly = _NEARLY * system.mass[i] + 4 * UNDERFLOW
        if curve == LINEAR:
            lines[i, 0] = 1.0
        elif curve == RELU and upper <= nearly:
            lines[i, 2] = max(upper, 0.0)
        elif curve == RELU and lower >= -nearly:
            lines[i, 0], lines[i, 2] = 1.0, max(-lower, 0.0)
        elif curve == SIGN and (lower > 0 or upper < 0):
            lines[i, 1] = np.sign(lower)
        else:
            bent[i], lines[i, 0] = True, np.nan
    return lines, bent


@kernel
def used_by(system: System, outputs: Integers, passes: Mask) -> Mask:
    """The rows that the outputs depend on, through rows that `passes`."""
    used = np.zeros(system.inputs + len(system.offset), np.bool_)
    wanted = np.zeros(len(system.offset), np.bool_)
    for i in outputs:
        wanted[i] = True
    for i in range(len(system.offset) - 1, -1, -1):
        used[system.inputs + i] &= passes[i]
        if used[system.inputs + i] or wanted[i]:
            for k in range(system.starts[i], system.starts[i + 1]):
                used[system.columns[k]] |= system.weights[k] != 0
    return used[system.inputs :]


@kernel
def _fold(
    system: System,
    sums: Sums,
    edges: Integers,
    lines: Floats,
    kept: Mask,
    outputs: Integers,
    room: int,
    halt: Mask,
) -> System:
    """The system over the kept rows and the outputs; with -1 outputs if it outgrows `room`."""
    order = np.concatenate((np.nonzero(kept)[0], outputs))
    neurons, inputs = len(order) - len(outputs), system.inputs
    renamed = np.arange(inputs + len(kept))
    for place in range(neurons):
        renamed[inputs + order[place]] = inputs + place
    offset, radius, mass = np.zeros(len(order)), np.zeros(len(order)), np.zeros(len(order))
    sizes = np.zeros(len(order) + 1, np.int64)
    pieces = [(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros((0, WIDE_LANES)))]
    groups = [np.arange(neurons + k, min(neurons + k + WIDE_LANES, len(order)))
              for k in range(0, len(outputs), WIDE_LANES)]  # fmt: skip
    for layer in range(len(edges) - 1):
        rows = by_support(
            system, edges[layer] + np.nonzero(kept[edges[layer] : edges[layer + 1]])[0]
        )
        for k in range(0, len(rows), WIDE_LANES):
            groups.append(renamed[inputs + rows[k : k + WIDE_LANES]] - inputs)
    entries = 0
    for places in groups:
        found, values = _substitute(system, sums, lines, kept, order[places])
        for lane, at in enumerate(places):
            offset[at], radius[at] = sums.spare[0, lane], sums.spare[1, lane]
        for j in range(len(found)):
            magnitude = 1.0
            if found[j] >= inputs:
                i = found[j] - inputs
                low, high = span(code(system.curve[i]), system.lower[i], system.upper[i])
                magnitude = max(-low, high)
            for lane, at in enumerate(places):
                sizes[at + 1] += values[j, lane] != 0
                entries += values[j, lane] != 0
                mass[at] += abs(values[j, lane]) * magnitude
        pieces.append((places, renamed[found].astype(np.int32), values))
        if entries > room or halt[0]:
            break
    starts = np.cumsum(sizes)
    columns, weights = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    for places, named, values in pieces:
        _write_rows(starts[places], named, values, columns, weights)
    curve = system.curve[order]
    curve[neurons:] = LINEAR
    mass = (mass + np.abs(offset) + radius) * (1 + 2 * rounding(system))
    return System(
        inputs, len(outputs) if entries <= room else -1, 0.0, starts, columns, weights,
        offset, radius, curve, system.lower[order], system.upper[order], mass,
    )  # fmt: skip


@kernel
def _write_rows(
    starts: Integers,
    found: NDArray[np.int32],
    values: Floats,
    columns: NDArray[np.int32],
    weights: Floats,
) -> None:
    for k, at in enumerate(starts):
        for j in range(len(found)):
            if values[j, k] != 0:
                columns[at], weights[at] = found[j], values[j, k]
                at += 1


@kernel
def _substitute(
    system: System, sums: Sums, lines: Floats, kept: Mask, rows: Integers
) -> tuple[Integers, Floats]:
    """Each row's `z` over inputs and kept rows, a lane each; offsets and radii go to `spare`.

    This is the checker's sweep as an identity, with the same error term put into the radius.
    """
    g, touched, spare = sums
    starts, columns, weights = system.starts, system.columns, system.weights
    inputs, error, top = system.inputs, rounding(system), max(rows)
    seeded = np.zeros(top + 1, np.bool_)
    for i in rows:
        seeded[i] = True
    middle, width = filled(g, 0.0), filled(g, UNDERFLOW)
    for i in range(top, -1, -1):
        folds = touched[inputs + i] and not kept[i]
        if not (folds or seeded[i]):
            continue
        a = filled(g, 0.0)
        if folds:
            here = load(g, inputs + i)
            store(g, inputs + i, 0.0)
            touched[inputs + i] = False
            middle += here * lines[i, 1]
            width += abs(here) * lines[i, 2]
            if lines[i, 0] == 1:
                a = here
        if seeded[i]:
            store(spare, 0, 0.0)
            for k in range(len(rows)):
                spare[0, k] = rows[k] == i
            a += load(spare, 0)
        if some(abs(a) > 0.0):
            middle += a * system.offset[i]
            width += abs(a) * (system.radius[i] + error * system.mass[i])
            spread(a, starts[i], starts[i + 1], columns, weights, g, touched)
    store(spare, 0, middle)
    store(spare, 1, width)
    found = np.nonzero(touched[: inputs + top])[0]
    values = np.empty((len(found), WIDE_LANES))
    for place, j in enumerate(found):
        store(values, place, load(g, j))
        store(g, j, 0.0)
        touched[j] = False
    return found, values
