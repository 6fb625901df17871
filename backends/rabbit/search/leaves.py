"""A leaf that is fully split and still open goes to an LP. Its duals go to the checker."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.bounding.checker import Sums, certify
from caisar.backends.rabbit.bounding.relax import line
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.search.ascent import LOWER, UPPER
from caisar.backends.rabbit.search.highs import loaded
from caisar.backends.rabbit.search.network import Singles
from caisar.backends.rabbit.system import System, owners
from caisar.nir.arrays import Floats, Mask


@dataclass(frozen=True)
class Leaf:
    closed: bool
    used: Mask
    point: Floats | None
    """The inputs at which the leaf's atoms come closest to holding together."""


def solve_leaf(system: System, sums: Sums, state: Singles, clock: Clock) -> Leaf:
    highs = _program(system, state, max(clock.left(), 0.0) + 0.5)
    highs.run()
    solution = highs.getSolution()
    multipliers, bound = np.array(solution.row_dual[: system.rows]), np.zeros(1)
    if not (solution.dual_valid and solution.value_valid and len(multipliers) == system.rows):
        return Leaf(False, np.zeros(system.outputs, bool), None)
    a, lower, upper = (
        np.array(x[:, None], np.float32, order="C") for x in (multipliers, *state[:2])
    )
    certify(system, sums, a, lower, upper, np.zeros(1, np.int64), bound)
    point = np.array(solution.col_value[: system.inputs])
    return Leaf(bool(bound[0] > 0), a[system.neurons :, 0] != 0, point)


def _program(system: System, state: Singles, seconds: float) -> Any:
    """Minimise `s`, by which margins may exceed 0 and neurons their bounds, in half widths.

    The variables are `t`, each row's `z`, and `s`. The first constraints are the system's rows.
    """
    size, neurons, inputs = system.rows, system.neurons, system.inputs
    low = np.maximum(state[LOWER], system.lower)[:neurons]
    high = np.minimum(state[UPPER], system.upper)[:neurons]
    lines = [line(int(c), 1.0, a, b) for c, a, b in zip(system.curve, low, high, strict=False)]
    slope, shift = np.array([(1.0, 0.0)] * inputs + lines + [(0.0, 0.0)] * system.outputs).T
    split_low = np.flatnonzero(low > system.lower[:neurons])
    # A constraint is a neuron whose upper bound was lowered to 0, and which feeds nothing.
    split_high = np.flatnonzero((high < system.upper[:neurons]) | (high == 0))
    members = neurons + np.flatnonzero(state[UPPER, neurons:] > 0)
    limited = np.concatenate([split_low, split_high, members])
    limits = np.concatenate([-low[split_low], high[split_high], np.zeros(len(members))])
    sides = np.where(np.arange(len(limited)) < len(split_low), -1.0, 1.0)
    width = np.maximum(system.upper - system.lower, 1e-9 * system.mass)[limited] / 2
    own, more, s = np.arange(size), size + np.arange(len(limited)), inputs + size
    owner = owners(system.starts)
    entries = (
        (-system.weights * slope[system.columns], owner, system.columns),
        (np.ones(size), own, inputs + own),
        (sides, more, inputs + limited),
        (-width, more, np.full(len(more), s)),
    )
    weights, *places = map(np.concatenate, zip(*entries, strict=True))
    matrix = sparse.csr_array((weights, places), (size + len(more), s + 1))
    levels = system.offset + np.bincount(owner, system.weights * shift[system.columns], size)
    reach = np.append(np.ones(inputs), np.full(size + 1, np.inf))
    rows = np.append(levels, np.full(len(more), -np.inf)), np.append(levels, limits)
    return loaded(np.eye(1, s + 1, s)[0], (-reach, reach), matrix, rows, seconds)
