"""The shared-budget bound on inner neurons.

In a deep dense network, each layer's loose bounds open more neurons of the next, until nearly all
are open. A third off the second layer's widths stops that. Splits cannot, since they leave later
bounds as they are.
"""

from functools import partial

import numpy as np

from caisar.backends.rabbit.bounding.bounds import layers
from caisar.backends.rabbit.bounding.budget import is_open
from caisar.backends.rabbit.bounding.refine import reduced, refine
from caisar.backends.rabbit.bounding.stacking import cone
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.splitting.quadratic import least
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Integers

HOPELESS, _HOPELESS_IF_DEEP, _DEEP = 0.7, 0.1, 4
"""Branching does not close a gap of so many half widths."""
_MOST_WEIGHTS = 1_000_000
"""Beyond this, one neuron takes too long between two looks at the clock."""
_SAMPLE, _LEAST_GAIN = 4, 0.08
"""A layer is left alone if so many of its neurons lose less than this share of their width."""


def is_hopeless(system: System, gap: float) -> bool:
    """In a deep system, even a small share of the width is a wide gap."""
    depths = np.searchsorted(layers(system), np.flatnonzero(is_open(system)), "right")
    return gap > (_HOPELESS_IF_DEEP if len(set(depths)) >= _DEEP else HOPELESS)


def sharpen(system: System, clock: Clock, seconds: float, threads: int = 1) -> System:
    """As `refine`, with about so many seconds for the shared-budget bound."""
    further = partial(_narrow_layer, clock=clock.within(seconds), threads=threads)
    return refine(system, clock, threads=threads, further=further)


def _narrow_layer(system: System, rows: Integers, clock: Clock, threads: int) -> None:
    rows, clock = rows[is_open(system)[rows]], clock.within(0.6 * clock.left())
    if clock.expired() or not len(rows):
        return
    lower, upper = system.lower[rows], system.upper[rows]
    part, order = reduced(system, rows, clock), np.argsort(lower * upper / (upper - lower))
    if len(part.weights) > _MOST_WEIGHTS:
        return

    def narrow(k: int) -> None:
        row, alone = rows[k], cone(part, np.array([part.neurons + k]))
        # The nearer end first: once it passes 0, the other no longer matters.
        for from_below in (-lower[k] < upper[k], -lower[k] >= upper[k]):
            if clock.expired() or not system.lower[row] < 0 < system.upper[row]:
                return
            rng = np.random.default_rng(k)
            if from_below:
                system.lower[row] = max(lower[k], least(alone, rng))
            else:
                system.upper[row] = min(upper[k], -least(_negated(alone), rng))

    in_parallel(narrow, sample := order[:_SAMPLE], threads)
    kept = (system.upper - system.lower)[rows] / (upper - lower)
    if kept[sample].mean() < 1 - _LEAST_GAIN:
        in_parallel(narrow, order[_SAMPLE:], threads)


def _negated(system: System) -> System:
    """With its last row's sign changed, which is exact."""
    weights, offset = system.weights.copy(), system.offset.copy()
    weights[system.starts[-2] :] *= -1
    offset[-1] *= -1
    lower = np.append(system.lower[:-1], -system.upper[-1])
    upper = np.append(system.upper[:-1], -system.lower[-1])
    return system._replace(weights=weights, offset=offset, lower=lower, upper=upper)
