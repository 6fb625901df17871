"""The loop of input splitting: bound a box afresh, clip it to where a term may hold, and halve it.

A box is one record of floats: see `parts`. It inherits its parent's bounds, so that only neurons
still in doubt are swept. It leaves the stack only when no term is left in it, when two boxes that
cover what is left replace it, or when it is handed back as stuck.
"""

from typing import NamedTuple

import numpy as np

from caisar.backends.rabbit.bounding.bounds import (
    ROWS_A_SWEEP,
    Sheet,
    by_intervals,
    by_lines,
    draw_lines,
    layers,
)
from caisar.backends.rabbit.bounding.relax import RELU, code, value
from caisar.backends.rabbit.bounding.twins import FIRST, GAP, SECOND, choose_form, looseness
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.splitting.clipping import clip, combine, least, pad, snap
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Integers, Mask

GOING, FOUND, STUCK = range(3)
_NARROWEST = 1e-9
_TIE = 1e-12
"""A margin under this share of its mass may be a tie."""


class Task(NamedTuple):
    members: Mask
    """Terms by outputs. The first `assumed` outputs are in every term."""
    assumed: int
    edges: Integers
    twins: Integers
    grid: Floats


class Desk(NamedTuple):
    """One thread's memory. Its system has bounds and weights of its own."""

    system: System
    sheet: Sheet
    pulls: Floats
    point: Floats
    """The latest point tried."""


def new_task(system: System, twins: Integers | None = None) -> Task:
    """With no term yet, and no input that must be whole."""
    twins = np.full((system.rows, 3), -1) if twins is None else twins
    edges = np.union1d(layers(system), np.flatnonzero(np.diff(twins[:, GAP] >= 0)) + 1)
    edges = np.append(edges[edges < system.neurons], [system.neurons, system.rows])
    return Task(np.zeros((0, system.outputs), bool), 0, edges, twins, np.zeros((2, system.inputs)))


@kernel
def parts(record: Floats, terms: int, inputs: int) -> tuple[Floats, Floats, Floats]:
    """After the least margin seen near the box: its open terms, its ends, and the rows' bounds."""
    ends = 1 + terms + 2 * inputs
    return record[1 : 1 + terms], record[1 + terms : ends].reshape(2, inputs), record[ends:]


@kernel
def halve(desk: Desk, task: Task, stack: Floats, size: int, most: int) -> tuple[int, int, int]:
    """Visit at most so many boxes. Gives the new size, the visits, and why it stopped."""
    system, terms = desk.system, len(task.members)
    rows, weights = len(system.offset), np.zeros(system.outputs)
    for visit in range(most):
        if size in (0, len(stack)):
            return size, visit, GOING
        record = stack[size - 1]
        alive, box, bounds = parts(record, terms, system.inputs)
        for i in range(rows):
            system.lower[i], system.upper[i] = bounds[i], bounds[rows + i]
        scores, girth = np.zeros(system.inputs), _girth(box)
        if bound_box(desk, task, box):
            if not _narrow(desk, task, alive, box, weights):
                size -= 1
                continue
            for i in range(rows):
                bounds[i], bounds[rows + i] = system.lower[i], system.upper[i]
            _blame(desk, task, box, weights, scores)
        else:
            for j in range(system.inputs):
                desk.point[j] = 0.5 * (box[0, j] + box[1, j])
        record[0] = _try_point(desk, task, alive, bounds)
        j, cut = _cut(task, box, scores)
        if j < 0 and _girth(box) < girth - _NARROWEST:
            continue  # Clipping left next to a point, which has yet to get bounds of its own.
        if j < 0:
            return size, visit + 1, STUCK
        for k in range(len(record)):
            stack[size, k] = record[k]
        other, near = parts(stack[size], terms, system.inputs)[1], int(desk.point[j] < cut)
        box[1 - near, j] = other[near, j] = cut
        size += 1
        if not snap(task.grid, other):
            size -= 1
        snap(task.grid, box)
        if record[0] <= _TIE:
            return size, visit + 1, FOUND
    return size, most, GOING


@kernel
def _girth(box: Floats) -> float:
    total = 0.0
    for j in range(box.shape[1]):
        total += box[1, j] - box[0, j]
    return total


@kernel
def bound_box(desk: Desk, task: Task, box: Floats) -> bool:
    """Narrow the system's bounds to the box, and find the outputs' forms. False if unbounded."""
    system, sheet, twins = desk.system, desk.sheet, task.twins
    size, neurons = len(system.offset), len(system.offset) - system.outputs
    for j in range(system.inputs):
        sheet.ranges[j, 0], sheet.ranges[j, 1] = box[0, j], box[1, j]
    for i in range(neurons):
        if twins[i, GAP] >= 0:
            a, b = twins[i, FIRST], twins[i, SECOND]
            alike = min(system.lower[a], system.lower[b]) >= 0
            alike |= max(system.upper[a], system.upper[b]) <= 0
            sheet.wanted[twins[i, GAP]] = not alike or system.curve[a] != RELU
    for layer in range(len(task.edges) - 1):
        start, stop = task.edges[layer], task.edges[layer + 1]
        if twins[start, GAP] >= 0:
            for i in range(start, stop):
                choose_form(system, sheet, twins[i], i)
            continue
        doubtful = by_intervals(system, sheet, start, stop)
        if start >= neurons:
            by_lines(system, sheet, np.arange(neurons, size), desk.pulls)
        else:
            by_lines(system, sheet, doubtful, desk.pulls[:0])
        if not draw_lines(system, sheet, start, stop):
            return False
    return True


@kernel
def _narrow(desk: Desk, task: Task, alive: Floats, box: Floats, weights: Floats) -> bool:
    """Drop the terms that cannot hold in the box, and shrink it to where the others may.

    Gives whether any is left. `weights` and the desk's point become those of the likeliest.
    """
    system, inputs = desk.system, desk.system.inputs
    neurons = len(system.offset) - system.outputs
    forms = desk.sheet.forms[neurons:, 0].copy()
    pad(forms)
    hull, trial, worst = np.empty_like(box), np.empty_like(weights), np.inf
    hull[0], hull[1] = np.inf, -np.inf
    for term in range(len(alive)):
        if not alive[term]:
            continue
        part, members, lead, lead_height = box.copy(), task.members[term], len(forms) - 1, -np.inf
        possible = True
        for k in range(len(forms)):
            if members[k] and possible:
                height = least(forms[k], box) if k >= task.assumed else -np.inf
                possible = system.lower[neurons + k] <= 0 and clip(forms[k], part)
                if height >= lead_height:
                    lead, lead_height = k, height
        if possible and snap(task.grid, part):
            form = combine(forms, members, lead, part, trial)
            height = least(form, part)
            if clip(form, part) and snap(task.grid, part):
                for j in range(inputs):
                    hull[0, j], hull[1, j] = (
                        min(hull[0, j], part[0, j]),
                        max(hull[1, j], part[1, j]),
                    )
                if not height >= worst:
                    worst = height
                    for k in range(len(forms)):
                        weights[k] = trial[k]
                    for j in range(inputs):
                        lean = 0.5 - 0.5 * np.sign(form[j])
                        desk.point[j] = part[0, j] + lean * (part[1, j] - part[0, j])
                continue
        alive[term] = 0.0
    for j in range(inputs):
        box[0, j], box[1, j] = hull[0, j], hull[1, j]
    return bool(alive.any())


@kernel
def _blame(desk: Desk, task: Task, box: Floats, weights: Floats, scores: Floats) -> None:
    """Share out what each relaxation costs the bound among the inputs that make its row wide."""
    system, forms = desk.system, desk.sheet.forms
    size, neurons = len(system.offset), len(system.offset) - system.outputs
    reach = np.zeros(system.inputs)
    for i in range(neurons):
        apart, pull, total = looseness(system, desk.sheet, i), 0.0, 1e-300
        if apart > 0:
            for k in range(system.outputs):
                sweep, lane = k // ROWS_A_SWEEP, 2 * (k % ROWS_A_SWEEP)
                pull += weights[k] * desk.pulls[sweep * size + i, lane]
            row = task.twins[i, FIRST] if task.twins[i, GAP] >= 0 else i
            for j in range(system.inputs):
                reach[j] = (abs(forms[row, 0, j]) + abs(forms[row, 1, j])) * (box[1, j] - box[0, j])
                total += reach[j]
            for j in range(system.inputs):
                scores[j] += abs(pull) * apart * reach[j] / total


@kernel
def _cut(task: Task, box: Floats, scores: Floats) -> tuple[int, float]:
    """Which input to split, or -1 if all are too narrow, and where."""
    top, widest = 1e-300, 1e-300
    for j in range(len(scores)):
        top, widest = max(top, scores[j]), max(widest, box[1, j] - box[0, j])
    chosen, best, cut = -1, 0.0, 0.0
    for j in range(len(scores)):
        width, point = box[1, j] - box[0, j], 0.5 * (box[0, j] + box[1, j])
        middle, half = task.grid[0, j], task.grid[1, j]
        score = 0.02 * width / widest + (scores[j] / top if scores[j] > 0 else 0.0)
        if half:
            point = (np.floor(middle + half * point) + 0.5 - middle) / half
            score += 1.0 / (1.0 + half * width)  # With few values left, a split soon fixes it.
        if score > best and width > _NARROWEST and box[0, j] < point < box[1, j]:
            chosen, best, cut = j, score, point
    return chosen, cut


@kernel
def _try_point(desk: Desk, task: Task, alive: Floats, bounds: Floats) -> float:
    """By how much the nearest term misses at the desk's point, as a share of the rows' masses."""
    system, inputs = desk.system, desk.system.inputs
    starts, columns, weights = system.starts, system.columns, system.weights
    size, neurons = len(system.offset), len(system.offset) - system.outputs
    h, scale = np.zeros(inputs + size), np.full(size, 1e-300)
    for j in range(inputs):
        middle, half = task.grid[0, j], task.grid[1, j]
        if half:
            desk.point[j] = (np.rint(middle + half * desk.point[j]) - middle) / half
        h[j] = desk.point[j]
    for i in range(size):
        if task.twins[i, GAP] >= 0:
            h[inputs + i] = h[inputs + task.twins[i, SECOND]] - h[inputs + task.twins[i, FIRST]]
        elif system.curve[i] != RELU or bounds[size + i] > 0:
            z, mass = system.offset[i], abs(system.offset[i])
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                product = weights[k] * h[np.uint32(columns[k])]
                z, mass = z + product, mass + abs(product)
            h[inputs + i] = z if system.curve[i] == LINEAR else value(code(system.curve[i]), z)
            scale[i] += mass
    nearest = np.inf
    for term in range(len(alive)):
        miss = -np.inf if alive[term] else np.inf
        for k in range(system.outputs):
            if task.members[term, k]:
                margin = h[inputs + neurons + k] / scale[neurons + k]
                miss = np.inf if np.isnan(margin) else max(miss, margin)
        nearest = min(nearest, miss)
    return nearest
