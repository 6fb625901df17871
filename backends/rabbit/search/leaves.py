"""A leaf that is fully split and still open goes to an LP. Its duals go to the checker."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.bounding.checker import Sums, certify
from caisar.backends.rabbit.bounding.relax import line
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.search.ascent import LOWER, UPPER
from caisar.backends.rabbit.search.network import Singles
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats, Mask


@dataclass(frozen=True)
class Leaf:
    closed: bool
    used: Mask
    point: Floats | None
    """The inputs at which the leaf's atoms come closest to holding together."""


def solve_leaf(system: System, sums: Sums, state: Singles, clock: Clock) -> Leaf:
    """Minimise `s`, by which margins may exceed 0 and neurons their bounds, in half widths."""
    from scipy.optimize import linprog  # Most queries never get here, and it loads slowly.

    size, neurons, inputs = system.rows, system.neurons, system.inputs
    low = np.maximum(state[LOWER], system.lower)[:neurons]
    high = np.minimum(state[UPPER], system.upper)[:neurons]
    lines = [line(int(c), 1.0, a, b) for c, a, b in zip(system.curve, low, high, strict=False)]
    slope, shift = np.array(lines + [(0.0, 0.0)] * system.outputs).T
    matrix = sparse.csr_array(
        (system.weights, system.columns, system.starts), shape=(size, inputs + size)
    )
    on_inputs, on_rows, eye = matrix[:, :inputs], matrix[:, inputs:], sparse.eye_array(size).tocsr()
    equations = sparse.hstack([-on_inputs, eye - on_rows * slope, sparse.csr_array((size, 1))])
    split_low = np.flatnonzero(low > system.lower[:neurons])
    split_high = np.flatnonzero(high < system.upper[:neurons])
    # A constraint is a neuron whose upper bound was lowered to 0, and which feeds nothing.
    split_high = np.union1d(split_high, np.flatnonzero(high == 0))
    members = neurons + np.flatnonzero(state[UPPER, neurons:] > 0)
    rows = np.concatenate([split_low, split_high, members])
    sides = np.where(np.arange(len(rows)) < len(split_low), -1.0, 1.0)
    width = np.maximum(system.upper - system.lower, 1e-9 * system.mass)[rows, None] / 2
    limits = sparse.hstack(
        [sparse.csr_array((len(rows), inputs)), eye[rows] * sides[:, None], -width]
    )
    solution = linprog(
        np.eye(1, inputs + size + 1, inputs + size)[0],
        limits, np.concatenate([-low[split_low], high[split_high], np.zeros(len(members))]),
        equations, system.offset + on_rows @ shift,
        [(-1, 1)] * inputs + [(None, None)] * (size + 1),
        options={"time_limit": min(max(clock.left(), 0.0) + 0.5, 1e6)},
    )  # fmt: skip
    if not solution.success:
        return Leaf(False, np.zeros(system.outputs, bool), None)
    multipliers, bound = solution.eqlin.marginals, np.zeros(1)
    a, lower, upper = (
        np.array(x[:, None], np.float32, order="C") for x in (multipliers, *state[:2])
    )
    certify(system, sums, a, lower, upper, np.zeros(1, np.int64), bound)
    return Leaf(bool(bound[0] > 0), multipliers[neurons:] != 0, solution.x[:inputs])
