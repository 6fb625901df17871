"""The inner step: ascend on the dual of many subproblems at once, one in each lane.

A backward sweep gives each lane's bound. A forward sweep through the relaxed system, at the
minimiser, gives every gradient. Each row has one parameter: the slope of the lower line for an
open ReLU (alpha), the multiplier of its constraint for a split one (beta), the weight of a margin
for an output (lambda), and the place of the tangent for a smooth curve, which also has a beta.
"""

from typing import Any, NamedTuple

import numpy as np

from caisar.backends.rabbit.bounding.relax import RELU, code, floor, useful_slopes
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import (
    LANES,
    aligned,
    filled,
    larger,
    load,
    root,
    smaller,
    some,
    store,
    where,
)
from caisar.backends.rabbit.search.network import Network, Singles, gather, scatter
from caisar.backends.rabbit.system import LINEAR

LOWER, UPPER, PARAMETER, BETA = range(4)
"""The fields of a subproblem, for each row."""
G, SLOPE, SHIFT, MEAN, SQUARE, AVERAGE, _FIELDS = range(7)
_LINE, _BETA_MEAN, _BETA_SQUARE, _FOR, _CURVE_FIELDS = 5, 10, 11, 12, 14


class Pace(NamedTuple):
    """Adam's steps: how many, how long at first for each kind of parameter, and their decay."""

    steps: int
    alpha: float
    beta: float
    weight: float
    decay: float
    momentum: float = 0.6
    floor: float = 0.02


class Lanes(NamedTuple):
    state: Singles
    """Fields by rows by lanes: the subproblems."""
    best: Singles
    """The multipliers with which each lane reached its `bound`."""
    bound: Singles
    point: Singles
    """The inputs' averaged minimiser."""
    a: Singles
    z: Singles
    work: Singles
    curves: Singles


def new_lanes(net: Network) -> Lanes:
    size = len(net.offset)
    curves = aligned(len(net.smooth), _CURVE_FIELDS)
    curves[:, _FOR] = np.nan
    return Lanes(
        aligned(4, size), aligned(size), aligned(1), aligned(net.inputs),
        aligned(size), aligned(size), aligned(size, _FIELDS), curves,
    )  # fmt: skip


def root_state(net: Network) -> Singles:
    """Fields by rows: the whole box, CROWN's slopes, and no output weighed."""
    crown = (net.lower < 0) & (net.upper > -net.lower)
    state = np.stack([net.lower, net.upper, crown, np.zeros_like(net.lower)], dtype=np.float32)
    state[PARAMETER, net.smooth] = 0.5
    state[:, len(net.lower) - net.outputs :] = 0
    return state


@kernel
def ascend(net: Network, lanes: Lanes, pace: Pace, goal: Singles) -> None:
    """Raise `lanes.bound`, until the steps are spent or every lane is above its goal."""
    _fit_curves(net, lanes)
    store(lanes.bound, 0, -np.inf)
    for step in range(pace.steps):
        bound = _backward(net, lanes)
        bound -= _through_inputs(net, lanes, 2 / (step + 2))
        better = bound > load(lanes.bound, 0)
        if some(better) or not step:
            store(lanes.bound, 0, larger(bound, load(lanes.bound, 0)))
            for i in range(len(net.offset)):
                store(lanes.best, i, where(better, load(lanes.a, i), load(lanes.best, i)))
        _forward(net, lanes, pace, step)
        if not some(load(lanes.bound, 0) <= load(goal, 0)):
            break


@kernel
def _backward(net: Network, lanes: Lanes) -> Any:
    """Set the multipliers, and give the bound but for the inputs' part."""
    starts, rows, weights = net.starts, net.rows, net.weights
    state, a, z, work, curves = lanes.state, lanes.a, lanes.z, lanes.work, lanes.curves
    size, smooth = len(net.offset), len(net.smooth)
    total = filled(a, 0.0)
    for i in range(size - 1, -1, -1):
        g = gather(starts[net.inputs + i], starts[net.inputs + i + 1], rows, weights, a)
        lower, upper, p = load(state, i), load(state, size + i), load(state, 2 * size + i)
        if net.curve[i] == LINEAR:
            multiplier = g if i < size - net.outputs else p
        else:
            if net.curve[i] == RELU:
                is_open = (lower < 0.0) & (upper > 0.0)
                chord = upper / (upper - lower)
                slope = where(is_open, where(g > 0.0, p, chord), where(upper > 0.0, 1.0, 0.0))
                shift = where(is_open & (g <= 0.0), 0.0 - chord * lower, 0.0)
                beta = where(is_open, 0.0, where(upper > 0.0, p, 0.0 - p))
            else:
                smooth -= 1
                a0, da, b0, db, bulge = _line(curves, smooth * _CURVE_FIELDS, g)
                slope, shift = a0 + p * da, b0 + p * (db + (1.0 - p) * bulge)
                beta = load(state, 3 * size + i)
                total += beta * where(beta > 0.0, lower, upper)
            multiplier = g * slope - beta
            total += g * shift
            store(work, i * _FIELDS + G, g)
            store(work, i * _FIELDS + SLOPE, slope)
            store(work, i * _FIELDS + SHIFT, shift)
        store(a, i, multiplier)
        store(z, i, net.offset[i])
        total += multiplier * net.offset[i]
    return total


@kernel
def _through_inputs(net: Network, lanes: Lanes, fresh: float) -> Any:
    """Put each input at its worst end, start the forward sweep, and give what that costs."""
    starts, rows, weights = net.starts, net.rows, net.weights
    a, z, point = lanes.a, lanes.z, lanes.point
    norm = filled(a, 0.0)
    for j in range(net.inputs):
        if starts[j] < starts[j + 1]:
            g = gather(starts[j], starts[j + 1], rows, weights, a)
            norm += abs(g)
            t = where(g > 0.0, -1.0, where(g < 0.0, 1.0, 0.0))
            scatter(t, starts[j], starts[j + 1], rows, weights, z)
            store(point, j, load(point, j) + fresh * (t - load(point, j)))
    return norm


@kernel
def _adam(moments: Singles, at: int, gradient: Any, step: int, momentum: float) -> Any:
    """The direction of a step, of size about 1. The two moments are at `at` and the next place."""
    mean, square = gradient, gradient * gradient
    if step:
        mean += momentum * (load(moments, at) - mean)
        square += min(step / (step + 1), 0.95) * (load(moments, at + 1) - square)
    store(moments, at, mean)
    store(moments, at + 1, square)
    return mean / root(square + 1e-30)


@kernel
def _forward(net: Network, lanes: Lanes, pace: Pace, step: int) -> None:
    starts, rows, weights = net.starts, net.rows, net.weights
    state, z, work, curves = lanes.state, lanes.z, lanes.work, lanes.curves
    size, smooth, fresh = len(net.offset), 0, 2 / (step + 2)
    decay = pace.decay**step
    for i in range(size - net.outputs):
        h = here = load(z, i)
        if net.curve[i] != LINEAR:
            at = i * _FIELDS
            h = load(work, at + SLOPE) * here + load(work, at + SHIFT)
            g, p = load(work, at + G), load(state, 2 * size + i)
            lower, upper = load(state, i), load(state, size + i)
            average = load(work, at + AVERAGE)
            store(work, at + AVERAGE, average + fresh * (here - average) if step else here)
            # A constraint that feeds nothing has no `g` to take its scale from.
            feeds = starts[net.inputs + i] < starts[net.inputs + i + 1]
            scale = abs(g) + net.unit[i] * (pace.floor if feeds else 1.0)
            if net.curve[i] == RELU:
                is_open = (lower < 0.0) & (upper > 0.0)
                pull = where(is_open, larger(g, 0.0), where(upper > 0.0, -1.0, 1.0))
                rate = where(is_open, pace.alpha * decay, pace.beta * decay * (scale + p))
                p = larger(p + rate * _adam(work, at + MEAN, pull * here, step, pace.momentum), 0.0)
                p = where(is_open, smaller(p, 1.0), p)
            else:
                base = smooth * _CURVE_FIELDS
                _, da, _, db, bulge = _line(curves, base, g)
                rise = g * (da * here + db + (1.0 - 2.0 * p) * bulge)
                p += 0.5 * pace.alpha * decay * _adam(work, at + MEAN, rise, step, pace.momentum)
                p = smaller(larger(p, 0.0), 1.0)
                beta = load(state, 3 * size + i)
                inside = smaller(larger(here, lower), upper)
                rise = where(beta > 0.0, lower, where(beta < 0.0, upper, inside)) - here
                rate = 0.25 * pace.beta * decay * (abs(g * load(work, at + SLOPE)) + abs(beta))
                rate += pace.beta * decay * pace.floor * net.unit[i]
                moved = beta + rate * _adam(curves, base + _BETA_MEAN, rise, step, pace.momentum)
                moved = where((abs(beta) <= 0.0) & (abs(rise) <= 0.0), 0.0, moved)
                store(state, 3 * size + i, where(moved * beta < 0.0, 0.0, moved))
                smooth += 1
            store(state, 2 * size + i, p)
        scatter(h, starts[net.inputs + i], starts[net.inputs + i + 1], rows, weights, z)
    if pace.weight:
        _reweigh(net, lanes, pace.weight * decay, step, pace.momentum)


@kernel
def _reweigh(net: Network, lanes: Lanes, rate: float, step: int, momentum: float) -> None:
    """Move weight to the margins that are largest, keeping the weights' sum at 1."""
    state, size = lanes.state, len(net.offset)
    mean, count, total = filled(state, 0.0), filled(state, 0.0), filled(state, 1e-30)
    for i in range(size - net.outputs, size):
        mean += load(state, 2 * size + i) * load(lanes.z, i)
        count += where(load(state, size + i) > 0.0, 1.0, 0.0)
    for i in range(size - net.outputs, size):
        weight = load(state, 2 * size + i) / net.unit[i]
        rise = load(lanes.z, i) * net.unit[i] - mean
        direction = _adam(lanes.work, i * _FIELDS + MEAN, rise, step, momentum)
        weight += rate * (weight + 0.3 / count) * direction
        weight = where(load(state, size + i) > 0.0, larger(weight, 0.0), 0.0)
        store(state, 2 * size + i, weight * net.unit[i])
        total += weight
    for i in range(size - net.outputs, size):
        store(state, 2 * size + i, load(state, 2 * size + i) / total)


@kernel
def _line(curves: Singles, base: int, g: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The family of lines under the curve where `g` is positive, and over it elsewhere."""
    under = g > 0.0
    return (
        where(under, load(curves, base), load(curves, base + _LINE)),
        where(under, load(curves, base + 1), load(curves, base + _LINE + 1)),
        where(under, load(curves, base + 2), load(curves, base + _LINE + 2)),
        where(under, load(curves, base + 3), load(curves, base + _LINE + 3)),
        where(under, load(curves, base + 4), load(curves, base + _LINE + 4)),
    )


@kernel
def _fit_curves(net: Network, lanes: Lanes) -> None:
    """For each side of each smooth neuron: its range of slopes, and a parabola for the intercepts.

    So the steps evaluate no curve. A lane keeps its fit while its bounds stay the same.
    """
    for place, i in enumerate(net.smooth):
        table, curve = lanes.curves[place], code(net.curve[i])
        for lane in range(LANES):
            low, high = lanes.state[LOWER, i, lane], lanes.state[UPPER, i, lane]
            if table[_FOR, lane] == low and table[_FOR + 1, lane] == high:
                continue
            table[_FOR, lane], table[_FOR + 1, lane] = low, high
            if lane and table[_FOR, lane - 1] == low and table[_FOR + 1, lane - 1] == high:
                for field in range(2 * _LINE):
                    table[field, lane] = table[field, lane - 1]
                continue
            lower, upper = np.float64(low), np.float64(high)
            for at, side in ((0, 1.0), (_LINE, -1.0)):
                first, last = useful_slopes(curve, side, lower, upper)
                start = side * floor(curve, side, side * first, lower, upper)
                middle = side * floor(curve, side, side * (first + last) / 2, lower, upper)
                end = side * floor(curve, side, side * last, lower, upper)
                table[at, lane], table[at + 1, lane] = first, last - first
                table[at + 2, lane], table[at + 3, lane] = start, end - start
                table[at + 4, lane] = 4 * middle - 2 * (start + end)
