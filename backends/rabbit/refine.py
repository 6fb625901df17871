"""Optimised bounds on inner neurons (alpha-CROWN), layer by layer, each one checked."""

from itertools import pairwise

import numpy as np

from caisar.backends.rabbit.ascent import (
    LOWER,
    PARAMETER,
    UPPER,
    Pace,
    ascend,
    new_lanes,
    root_state,
)
from caisar.backends.rabbit.bounds import by_support, layers
from caisar.backends.rabbit.checker import certify, new_sums
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.fold import fold
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.network import FAINT, network
from caisar.backends.rabbit.relax import RELU
from caisar.backends.rabbit.stacking import cone
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Integers

PACE = Pace(steps=8, alpha=0.5, beta=0.3, weight=0.0, decay=0.8)


def refine(system: System, clock: Clock, pace: Pace = PACE) -> System:
    """The system with narrower bounds, reduced again."""
    system = system._replace(lower=system.lower.copy(), upper=system.upper.copy())
    bent = np.flatnonzero(system.curve != LINEAR)
    edges = layers(system)
    for start, stop in pairwise(edges):
        # Up to the first bend, the bounds are exact already.
        if len(bent) and bent[0] < start:
            rows = by_support(system, bent[(start <= bent) & (bent < stop)])
            for first in range(0, len(rows), LANES // 2):
                if not clock.expired():
                    _narrow(system, rows[first : first + LANES // 2], pace)
    return fold(system)


def _narrow(system: System, rows: Integers, pace: Pace) -> None:
    part = cone(system, rows)
    net = network(part, FAINT)
    lanes, count = new_lanes(net), len(rows)
    lanes.state[:] = root_state(net)[:, :, None]
    lane, signs = np.arange(2 * count), np.repeat([1.0, -1.0], count)
    for field in (LOWER, UPPER, PARAMETER):
        lanes.state[field, part.neurons + lane % count, lane] = signs
    goal, bounds = np.full((1, LANES), -np.inf, np.float32), np.zeros(LANES)
    goal[0, lane] = np.where(np.tile(system.curve[rows] == RELU, 2), 0.0, np.inf)
    ascend(net, lanes, pace, goal)
    certify(part, new_sums(part), lanes.best, lanes.state[LOWER], lanes.state[UPPER], lane, bounds)
    system.lower[rows] = np.fmax(system.lower[rows], bounds[:count])
    system.upper[rows] = np.fmin(system.upper[rows], -bounds[count : 2 * count])
