"""The shared-budget bound: the checker's inequality, plus one quadratic fact about the system.

Write each ReLU as `h = s z + e`. Then `z` is affine in `v = (t, e)`: about any point `v0`, with
values `z0`, it is `z - z0 = W (v - v0)`. If `diag(d) - W' diag(P) W` is positive semidefinite,

    sum_j P_j (z_j - z0_j)^2  -  sum_i d_i (v_i - v0_i)^2  <=  0    at every point.

Adding this to the checker's inequality keeps it a lower bound, and keeps it a sum of minima over
one variable each: an input's, or a neuron's piecewise quadratic over its own bounds. Any `s`, `P`,
`d` and `v0` will do, once a Cholesky factorisation has shown the matrix to be definite.
"""

from dataclasses import dataclass, replace

import numpy as np

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, rounding
from caisar.backends.rabbit.bounding.definite import minus_gram, pivots
from caisar.backends.rabbit.bounding.relax import RELU
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Mask

_LARGEST = 1e30


@dataclass(frozen=True)
class Proposal:
    """`price` (d) and `point` (v0) have the inputs, then the rows. The others have the rows."""

    multipliers: Floats
    slope: Floats
    curvature: Floats
    price: Floats
    point: Floats


def applies(system: System) -> bool:
    return bool(np.isin(system.curve, (LINEAR, RELU)).all())


def is_open(system: System) -> Mask:
    return (system.lower < 0) & (system.upper > 0) & np.equal(system.curve, RELU)


def refutes(system: System, proposal: Proposal) -> bool:
    """Whether the proposal proves that the outputs with a positive multiplier are not all <= 0."""
    if not applies(system):
        return False
    proposal = _admissible(system, proposal)
    curvature = np.where(_definite_part(system, proposal), proposal.curvature, 0.0)
    return bool(terms(system, replace(proposal, curvature=curvature)).sum() > 0)


def lower_bound(system: System, proposal: Proposal) -> float:
    """On the only output. The prices rise, all by one factor, until the matrix is definite.

    The factor is a mere guess, from an eigenvalue. The factorisation then checks it.
    """
    proposal = _admissible(system, proposal)
    chosen, weight = proposal.curvature > 0, proposal.multipliers[-1]
    if not (applies(system) and system.outputs == 1 and weight > 0):
        return -np.inf
    matrix = _matrix(system, proposal, scale := np.ones(chosen.sum()))
    if matrix is None or not np.isfinite(matrix).all():
        return -np.inf
    factor = max(-np.linalg.eigvalsh(matrix)[0], 1.0) * (1 + 1e-5)
    price = np.nextafter(proposal.price * factor, np.inf)
    if not price.max() < _LARGEST or not pivots(matrix / factor, scale, len(price)).all():
        return -np.inf
    weighted = terms(system, replace(proposal, price=price)).sum()
    return float(np.nextafter(weighted / weight, -np.inf))


def terms(system: System, proposal: Proposal) -> Floats:
    """Each input's and each row's part of the bound, which holds if the matrix is definite."""
    p = _admissible(system, proposal)
    parts = _terms(system, p.multipliers, p.slope, p.curvature, p.price, p.point)
    return np.where(np.isfinite(parts), parts, -np.inf)


def _admissible(system: System, proposal: Proposal) -> Proposal:
    """With each number in the range that the argument needs, and none that is not finite."""
    bent, inputs = is_open(system), system.inputs
    passes = (system.curve == LINEAR) | (system.upper > 0)  # For the other rows, `e` is 0.

    def within(values: Floats, low: float | Floats, high: float = _LARGEST) -> Floats:
        return np.fmin(np.fmax(values, low, dtype=np.float64), high)

    is_output = np.arange(system.rows) >= system.neurons
    varies = np.concatenate([np.ones(inputs, bool), bent])
    return replace(
        proposal,
        multipliers=within(proposal.multipliers, np.where(is_output, 0.0, -_LARGEST)),
        slope=np.where(bent, within(proposal.slope, 0.0, 1.0), passes),
        curvature=np.where(bent, within(proposal.curvature, 0.0), 0.0),
        price=np.where(varies, within(proposal.price, 1e-30), 0.0),
        point=np.where(varies, within(proposal.point, -_LARGEST), 0.0),
    )


@kernel
def _terms(
    system: System, a: Floats, slope: Floats, curvature: Floats, price: Floats, point: Floats
) -> Floats:
    inputs, size, error = system.inputs, len(system.offset), rounding(system)
    # For each column: `h0`; how far `v - v0` and then `h - h0` reach along `|A|`; and how far
    # `h - h0` may be from what the computed `W` says, through radii and rounding.
    table, g = np.zeros((inputs + size, 3)), np.zeros(inputs + size)
    for j in range(inputs):
        table[j, 0], table[j, 1] = point[j], 1 + abs(point[j])
    centre, drift = np.zeros(size), np.zeros(size)
    for i in range(size):
        z0, scale, reach, off = system.offset[i], abs(system.offset[i]), 0.0, 0.0
        for k in range(np.uint64(system.starts[i]), np.uint64(system.starts[i + 1])):
            column, weight = np.uint32(system.columns[k]), system.weights[k]
            g[column] += a[i] * weight
            z0 += weight * table[column, 0]
            scale += abs(weight * table[column, 0])
            reach += abs(weight) * table[column, 1]
            off += abs(weight) * table[column, 2]
        off += system.radius[i] + error * (system.mass[i] + scale + reach) + UNDERFLOW
        extent, e0 = max(-system.lower[i], system.upper[i]), point[inputs + i]
        centre[i], drift[i] = z0, off * (1 + error)
        table[inputs + i, 0] = slope[i] * z0 + e0
        table[inputs + i, 1] = slope[i] * reach + (extent + abs(e0)) * (system.curve[i] == RELU)
        table[inputs + i, 2] = slope[i] * drift[i] + error * (scale + abs(e0))
    parts = np.zeros(inputs + size)
    for j in range(inputs):  # `g t - d (t - t0)^2` is concave, so it is least at an end.
        loss = price[j] * (1 + point[j] ** 2) + abs(g[j] + 2 * price[j] * point[j])
        parts[j] = -loss - error * price[j] * table[j, 1] ** 2 - UNDERFLOW
    for i in range(size):
        j, lower, upper = inputs + i, system.lower[i], system.upper[i]
        parts[j] = a[i] * system.offset[i] - abs(a[i]) * (system.radius[i] + error * system.mass[i])
        if i >= size - system.outputs:
            continue
        bend, d, s, z0, e0 = curvature[i], price[j], slope[i], centre[i], point[j]
        least, kink = np.inf, min(max(lower, 0.0), upper)
        for low, high in ((lower, kink), (kink, upper)):
            rise = 1.0 if system.curve[i] == LINEAR or low + high > 0 else 0.0  # `h = rise z`
            square = bend - d * (rise - s) ** 2
            linear = g[j] * rise - a[i] - 2 * bend * z0 + 2 * d * (rise - s) * e0
            lowest = min(max(-linear / (2 * square), low), high) if square > 0 else low
            for z in (low, lowest, high):
                least = min(least, z * (square * z + linear))
        far = max(-lower, upper) + abs(z0)
        least += bend * z0 * z0 - d * e0 * e0 - 2 * bend * drift[i] * far
        parts[j] += least - error * (bend * far**2 + d * (far + abs(e0)) ** 2) - UNDERFLOW
    return parts


def _definite_part(system: System, proposal: Proposal) -> Mask:
    """Rows with whose `P` alone the matrix is definite."""
    chosen, taken = proposal.curvature > 0, np.zeros(system.rows, bool)
    # Pivots go by size, and the rows that matter most should come first. Scaling a row by a power
    # of two is exact, and leaves both definiteness and the bound on rounding as they are.
    worth = (proposal.curvature * (system.upper - system.lower) ** 2)[chosen]
    scale = np.ldexp(1.0, np.frexp(worth / worth.max(initial=0))[1].clip(-30, 0))
    if (matrix := _matrix(system, proposal, scale)) is not None:
        taken[chosen] = pivots(matrix, scale, len(proposal.price))
    return taken


def _matrix(system: System, p: Proposal, scale: Floats) -> Floats | None:
    return minus_gram(system, is_open(system), p.slope, p.curvature, p.price, scale)
