"""The loop of branch and bound: take a batch of open subproblems, bound, check, split.

Open subproblems are a stack, so the search is depth first and its memory stays small. A subproblem
leaves the stack only when the checker closes it, when children that cover it replace it, or when
it is handed back as stuck.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caisar.backends.rabbit.bounding.checker import Sums, certify
from caisar.backends.rabbit.bounding.relax import OPEN, PIVOT, RELU, SIGN, code, value
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import LANES, filled, larger, load, root, smaller, store, where
from caisar.backends.rabbit.search.ascent import (
    AVERAGE,
    LOWER,
    PARAMETER,
    SHIFT,
    SLOPE,
    UPPER,
    G,
    Lanes,
    Pace,
    ascend,
)
from caisar.backends.rabbit.search.network import Network, Singles
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats, Integers, Mask

MOST_CHILDREN = 3
_NARROWEST = 1e-5
"""A smooth neuron is not split below this share of its width at the root."""


class Stack(NamedTuple):
    states: Singles
    """Subproblems by fields by rows."""
    root: Integers
    share: Floats
    """The part of its root's tree that each subproblem stands for."""
    bound: Floats
    """The parent's bound."""

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        return tuple(self)

    def copy_of(self, places: slice | Integers) -> "Stack":
        return Stack(*(array[places].copy() for array in self.arrays))


class Tally(NamedTuple):
    """For each root."""

    closed: Floats
    visited: Integers
    used: Mask
    """The outputs that some closed leaf rests on."""


@kernel
def bound_batch(
    system: System, net: Network, lanes: Lanes, sums: Sums, pace: Pace, count: int
) -> Floats:
    """Bounds for the first `count` lanes. Those above 0 are the checker's."""
    goal = np.zeros((1, LANES), np.float32)
    goal[0, count:] = -np.inf
    ascend(net, lanes, pace, goal)
    bounds = lanes.bound[0, :count].astype(np.float64)
    # The search only estimates a smooth neuron's intercept, and may be the gloomier of the two.
    hopeful = np.nonzero(~(bounds <= (-0.02 if len(net.smooth) else 0.0)))[0]
    certify(system, sums, lanes.best, lanes.state[LOWER], lanes.state[UPPER], hopeful, bounds)
    return bounds


@kernel
def fill_lanes(lanes: Lanes, states: Singles) -> None:
    for field in range(states.shape[1]):
        for i in range(states.shape[2]):
            store(lanes.state[field], i, states[0, field, i])
            for lane in range(1, len(states)):
                lanes.state[field, i, lane] = states[lane, field, i]


@kernel
def expand(
    net: Network, lanes: Lanes, bounds: Floats, stack: Stack, size: int, tally: Tally
) -> tuple[int, int]:
    """Replace the top subproblems, which are in the lanes, by the children of the open ones.

    Gives the new size, and how many at the top are stuck: open, with nothing left to split.
    """
    size -= len(bounds)
    roots, shares = (
        stack.root[size:][: len(bounds)].copy(),
        stack.share[size:][: len(bounds)].copy(),
    )
    neurons, stuck = len(net.offset) - net.outputs, 0
    chosen, points = _choose(net, lanes, len(bounds))
    # The worst go on top, where the search meets a counterexample or a hopeless depth soonest.
    heights = np.empty(len(bounds))
    for lane, bound in enumerate(bounds):
        heights[lane] = np.inf if chosen[lane] < 0 else -bound if bound > -1e300 else 1e300
    for lane in np.argsort(heights, kind="mergesort"):
        tally.visited[roots[lane]] += 1
        if bounds[lane] > 0:
            tally.closed[roots[lane]] += shares[lane]
            for k in range(net.outputs):
                tally.used[roots[lane], k] |= lanes.best[neurons + k, lane] != 0
            continue
        i = chosen[lane]
        children = 1 if i < 0 else 2
        if i >= 0 and net.curve[i] == SIGN:
            children = 1 + (lanes.state[LOWER, i, lane] < 0) + (lanes.state[UPPER, i, lane] > 0)
        parent = stack.states[size]
        for field in range(parent.shape[0]):
            for row in range(parent.shape[1]):
                parent[field, row] = lanes.state[field, row, lane]
        for child in range(size, size + children):
            stack.root[child], stack.share[child] = roots[lane], shares[lane] / children
            stack.bound[child] = bounds[lane]
            _copy(parent.ravel(), stack.states[child].ravel())
        if i >= 0:
            _split(net.curve[i], stack.states[size : size + children], i, points[lane])
        stuck += i < 0
        size += children
    return size, stuck


@kernel
def _copy(source: Singles, target: Singles) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@kernel
def _split(curve: int, children: Singles, i: int, point: float) -> None:
    """Turn copies of the parent into children whose ranges of row `i` cover the parent's."""
    if curve == SIGN:
        below, above = children[0, LOWER, i] < 0, children[0, UPPER, i] > 0
        children[int(below), LOWER, i] = children[int(below), UPPER, i] = 0.0
        if below:
            children[0, UPPER, i] = -OPEN
            children[0, LOWER, i] = min(children[0, LOWER, i], -OPEN)
        if above:
            children[-1, LOWER, i] = OPEN
            children[-1, UPPER, i] = max(children[-1, UPPER, i], OPEN)
    else:
        children[0, UPPER, i] = children[1, LOWER, i] = point
    if curve == RELU:
        children[0, PARAMETER, i] = children[1, PARAMETER, i] = 0.0


@kernel
def _choose(net: Network, lanes: Lanes, count: int) -> tuple[Integers, Singles]:
    """For each lane, the neuron whose relaxation costs the bound most, or -1, and where to cut."""
    size, work, state = len(net.offset), lanes.work, lanes.state
    best, chosen = filled(work, -1.0), filled(work, -1.0)
    for i in range(size - net.outputs):
        if net.curve[i] == RELU:
            lower, upper = load(state, i), load(state, size + i)
            g, z = load(work[i], G), smaller(larger(load(work[i], AVERAGE), lower), upper)
            chord = upper / (upper - lower)
            # At `z` the children gain `|g| (1 - chord) (upper - z)` and `|g| chord (z - lower)`.
            # A tree is small when both are large, so this is their geometric mean.
            gap = root(chord * (1.0 - chord) * (upper - z) * (z - lower)) - 0.01 * chord * lower
            score = larger(where(g < 0.0, abs(g), 1e-3 * g) * gap, 0.0)
            wins = (score > best) & (lower < 0.0) & (upper > 0.0)
            best, chosen = where(wins, score, best), where(wins, i, chosen)
    table = np.zeros((3, LANES), np.float32)
    store(table, 0, best)
    store(table, 1, chosen)
    for i in net.smooth:
        for lane in range(count):
            cost, point = _smooth_cost(net, lanes, i, lane)
            if cost > table[0, lane]:
                table[0, lane], table[1, lane], table[2, lane] = cost, i, point
    return table[1, :count].astype(np.int64), table[2]


@kernel
def _smooth_cost(net: Network, lanes: Lanes, i: int, lane: int) -> tuple[float, float]:
    curve, work = code(net.curve[i]), lanes.work
    lower, upper = lanes.state[LOWER, i, lane], lanes.state[UPPER, i, lane]
    point = np.float32(0.5 * lower + 0.5 * upper)
    if curve == SIGN:
        if lower > 0 or upper < 0 or lower == upper:
            return -1.0, 0.0
    elif not (lower < point < upper and (upper - lower) * net.unit[i] > 2 * _NARROWEST):
        return -1.0, 0.0
    z = min(max(work[i, AVERAGE, lane], lower), upper)
    gap = 0.0
    for weight, place in ((0.6, np.float64(z)), (0.4, np.float64(point))):
        line = work[i, SLOPE, lane] * place + work[i, SHIFT, lane]
        gap += weight * abs(value(curve, place) - line)
    if abs(PIVOT[curve] - point) < 0.3 * (upper - lower):
        point = np.float32(PIVOT[curve])
    cost = abs(work[i, G, lane]) * gap
    return (cost if cost > 0 else 0.0), float(point)


@kernel
def search(
    system: System,
    net: Network,
    lanes: Lanes,
    sums: Sums,
    pace: Pace,
    stack: Stack,
    size: int,
    tally: Tally,
    batches: int,
) -> tuple[int, int, int]:
    """Run so many batches, or until the stack is empty or full, or some subproblem is stuck.

    Gives the new size, how many are stuck, and the batches run.
    """
    stuck = 0
    for ran in range(batches):
        if stuck or not size or size + MOST_CHILDREN * LANES > len(stack.root):
            return size, stuck, ran
        count = min(size, LANES)
        fill_lanes(lanes, stack.states[size - count : size])
        bounds = bound_batch(system, net, lanes, sums, pace, count)
        size, stuck = expand(net, lanes, bounds, stack, size, tally)
    return size, stuck, batches
