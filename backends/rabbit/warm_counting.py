"""Load or compile the kernels that only counting goals need, before a query's clock starts."""

import functools

import numpy as np

from caisar.backends.rabbit.bounds import tighten
from caisar.backends.rabbit.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.fold import fold
from caisar.backends.rabbit.guide import Guide, overlaps, planes
from caisar.backends.rabbit.quadratic import attempt
from caisar.backends.rabbit.sharing import share
from caisar.nir.formula import Atom
from caisar.nir.graph import free, linear, relu


@functools.cache
def warm_up_counting() -> None:
    """On a system with neurons to chain, and a margin that only a parabola proves positive."""
    mix = np.array([[1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
    output = linear(np.ones((1, 3)), relu(linear(mix, free(2)) + np.array([0.0, 0.0, 0.1])))
    system = Lowering().system([Atom(output - 4.8, 0, True)], np.zeros(2), np.ones(2), None)
    tighten(system, Clock())
    attempt(share(fold(system)), np.random.default_rng(0), Clock())
    guide = Guide(np.zeros(1), overlaps(planes(system)))
    guide.promising(np.zeros(1, np.int64), np.zeros(1))
    guide.guess(np.zeros((1, 1), np.int64))
    guide.learn(np.zeros(1, np.int64), 0.0)
