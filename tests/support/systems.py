"""The engine's systems for random graphs, and their true values at sampled points."""

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.system import LINEAR
from caisar.nir import curves
from caisar.nir.formula import Atom

CLOSE = 1e-9
"""Covers the rounding of the tests' own evaluation."""


def margins_of(node):
    """Atoms whose margins are the node's elements."""
    return [Atom(node, i, strict=False, sign=-1) for i in range(node.size)]


def bounded(model, half=1.0):
    """The system of a model's outputs over [-half, half]^n, with its bounds."""
    size = model.input_size
    atoms = margins_of(model(model.input))
    system = Lowering().system(atoms, np.zeros(size), np.full(size, half), None)
    tighten(system, Clock())
    return system


def points(rng, inputs, count=400):
    """Points of [-1, 1]^inputs, many of them on faces and corners."""
    return np.clip(rng.uniform(-1.5, 1.5, (count, inputs)), -1, 1)


def rows_at(system, t):
    """`z` of every row, points by rows."""
    shape = system.rows, system.inputs + system.rows
    matrix = sparse.csr_array((system.weights, system.columns, system.starts), shape).toarray()
    columns = np.hstack([t, np.zeros((len(t), system.rows))])
    z = np.zeros((len(t), system.rows))
    for i, curve in enumerate(system.curve):
        z[:, i] = columns @ matrix[i] + system.offset[i]
        columns[:, system.inputs + i] = z[:, i] if curve == LINEAR else curves.value(curve, z[:, i])
    return z


def assert_within(z, lower, upper):
    assert (z >= lower - CLOSE * (1 + abs(z))).all()
    assert (z <= upper + CLOSE * (1 + abs(z))).all()
