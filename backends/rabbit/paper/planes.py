"""Checked linear bounds on an atom's margin: the paper's linear approximations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, certify, new_sums
from caisar.backends.rabbit.search.network import Singles
from caisar.backends.rabbit.system import LARGEST, LINEAR, System
from caisar.nir.arrays import Floats

_GENEROUS = 1 + 1e-6
"""Covers the rounding of a sum of magnitudes."""


@dataclass(eq=False)
class Plane:
    """`slope @ t + bias` is at most the atom's margin, wherever the assumption holds."""

    atom: int
    slope: Floats
    bias: float
    priority: float
    """The bound of the set of atoms that it was made for."""

    @property
    def reach(self) -> float:
        return float(np.abs(self.slope).sum())


def read_planes(
    system: System, outputs: Sequence[int], multipliers: Singles
) -> tuple[Floats, Floats]:
    """For each output, the slope that its column of neurons' multipliers gives, and a checked bias.

    The bias is the checker's bound on the margin less `slope @ t`, so any slope is sound.
    """
    count, shape = len(outputs), (system.rows, system.inputs + system.rows)
    matrix = sparse.csr_array((system.weights, system.columns, system.starts), shape=shape)
    own = np.eye(system.outputs, dtype=np.float32)[:, outputs]
    slopes = (matrix.T @ np.vstack([multipliers, own]))[: system.inputs].T
    slopes = np.where(np.abs(slopes) < LARGEST, slopes, 0.0)
    residual, eye = tilted(system, outputs, slopes, np.zeros(count)), np.eye(count)
    unsplit = np.full(multipliers.shape, np.inf)
    chosen, lower, upper = (
        np.array(np.vstack([part, eye]), np.float32, order="C")
        for part in (multipliers, -unsplit, unsplit)
    )
    biases = np.zeros(count)
    certify(residual, new_sums(residual), chosen, lower, upper, np.arange(count), biases)
    return slopes, biases


def tilted(system: System, outputs: Sequence[int], slopes: Floats, levels: Floats) -> System:
    """The same neurons, with `margin - slope @ t - level` for each of the listed outputs."""
    rows = np.concatenate([np.arange(system.neurons), system.neurons + np.asarray(outputs)])
    new, body = slice(system.neurons, None), slice(system.starts[system.neurons])
    columns, weights, sizes = [system.columns[body]], [system.weights[body]], []
    for row, slope in zip(rows[new], slopes, strict=True):
        entries, inputs = slice(*system.starts[row : row + 2]), np.flatnonzero(slope)
        columns += [inputs.astype(np.int32), system.columns[entries]]
        weights += [-slope[inputs], system.weights[entries]]
        sizes.append(len(inputs) + entries.stop - entries.start)
    offset, radius, curve, lower, upper, mass = (
        field[rows]
        for field in (
            system.offset, system.radius, system.curve, system.lower, system.upper, system.mass
        )
    )  # fmt: skip
    reach = np.abs(slopes).sum(axis=1)
    offset[new] -= levels
    radius[new] = np.nextafter(radius[new] + np.spacing(np.abs(offset[new])), np.inf)
    mass[new] = (mass[new] + reach + np.abs(levels)) * _GENEROUS
    reach += (_GENEROUS - 1) * mass[new]
    lower[new] -= levels + reach
    upper[new] -= levels - reach
    starts = np.concatenate([system.starts[: system.neurons + 1], body.stop + np.cumsum(sizes)])
    return System(
        system.inputs, len(outputs), system.slack, starts, np.concatenate(columns),
        np.concatenate(weights), offset, radius, curve, lower, upper, mass,
    )  # fmt: skip


def as_system(planes: Sequence[Plane]) -> System:
    """A system without neurons, whose outputs are the planes.

    They serve as margins, since a plane is at most 0 wherever its atom is true.
    """
    matrix = sparse.csr_array(np.array([plane.slope for plane in planes]))
    biases, count = np.array([plane.bias for plane in planes]), len(planes)
    reach = np.array([plane.reach for plane in planes])
    mass = (np.abs(biases) + reach) * _GENEROUS + UNDERFLOW
    reach += (_GENEROUS - 1) * mass
    return System(
        matrix.shape[1], count, 0.0, matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32), matrix.data, biases, np.zeros(count),
        np.full(count, LINEAR, np.int8), biases - reach, biases + reach, mass,
    )  # fmt: skip
