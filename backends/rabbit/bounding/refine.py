"""Optimised bounds on inner neurons (alpha-CROWN), layer by layer, each one checked."""

import threading
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from caisar.backends.rabbit.bounding.bounds import by_support, layers
from caisar.backends.rabbit.bounding.checker import certify, new_sums
from caisar.backends.rabbit.bounding.fold import fold
from caisar.backends.rabbit.bounding.relax import RELU
from caisar.backends.rabbit.bounding.stacking import cone
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.search.ascent import (
    LOWER,
    PARAMETER,
    UPPER,
    Pace,
    ascend,
    new_lanes,
    root_state,
)
from caisar.backends.rabbit.search.network import FAINT, network
from caisar.backends.rabbit.splitting.tree import paced
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Integers

_PACE = Pace(steps=8, alpha=0.5, beta=0.3, weight=0.0, decay=0.8)
_QUICK = 1_000_000
"""A system with fewer weights is reduced too quickly to need interrupting."""


def refine(
    system: System,
    clock: Clock,
    threads: int = 1,
    further: Callable[[System, Integers], None] | None = None,
) -> System:
    """The system with narrower bounds, reduced again. `further` has a turn after each layer."""
    system = system._replace(lower=system.lower.copy(), upper=system.upper.copy())
    bent = np.flatnonzero(system.curve != LINEAR)
    for start, stop in pairwise(layers(system)):
        # Up to the first bend, the bounds are exact already.
        if len(bent) and bent[0] < start:
            rows = by_support(system, bent[(start <= bent) & (bent < stop)])
            groups = [rows[first : first + LANES // 2] for first in range(0, len(rows), LANES // 2)]
            in_parallel(lambda group: narrow(system, group, clock), groups, threads)
            if further is not None:
                further(system, rows)
    return reduced(system, np.arange(system.neurons, system.rows), clock)


def reduced(system: System, outputs: Integers, clock: Clock) -> System:
    """`fold`, unless time runs out: then the rows that the outputs need, as they are."""
    if len(system.weights) < _QUICK:
        return fold(system, outputs)
    halt = np.zeros(1, bool)
    timer = threading.Timer(min(max(clock.left(), 0.0) + 0.3, 1e6), halt.fill, [True])
    timer.daemon = True
    timer.start()
    folded = fold(system, outputs, halt)
    timer.cancel()
    return cone(system, outputs) if halt[0] else folded


def narrow(system: System, rows: Integers, clock: Clock) -> None:
    """In place, for half as many rows as there are lanes."""
    if clock.expired():
        return
    part = cone(system, rows)
    net = network(part, FAINT)
    lanes, count = new_lanes(net), len(rows)
    lanes.state[:] = root_state(net)[:, :, None]
    lane, signs = np.arange(2 * count), np.repeat([1.0, -1.0], count)
    for field in (LOWER, UPPER, PARAMETER):
        lanes.state[field, part.neurons + lane % count, lane] = signs
    goal, bounds = np.full((1, LANES), -np.inf, np.float32), np.zeros(LANES)
    goal[0, lane] = np.where(np.tile(system.curve[rows] == RELU, 2), 0.0, np.inf)
    ascend(net, lanes, paced(_PACE, net, clock), goal)
    certify(part, new_sums(part), lanes.best, lanes.state[LOWER], lanes.state[UPPER], lane, bounds)
    system.lower[rows] = np.fmax(system.lower[rows], bounds[:count])
    system.upper[rows] = np.fmin(system.upper[rows], -bounds[count : 2 * count])
