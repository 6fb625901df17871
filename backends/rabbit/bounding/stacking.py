"""Several executions as one system over their shared inputs: the paper's product network."""

from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.bounding.fold import used_by
from caisar.backends.rabbit.bounding.relax import RELU
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Integers


def stack(systems: Sequence[System], outputs: Sequence[tuple[int, int]]) -> System:
    """One system with the listed outputs, each given as a system's place and its own within it."""
    if len(systems) == 1:
        return cone(systems[0], np.array([systems[0].neurons + k for _, k in outputs]))
    inputs, first = systems[0].inputs, np.cumsum([0] + [system.rows for system in systems])
    sizes = np.concatenate([np.diff(system.starts) for system in systems])
    columns = [
        np.where(system.columns < inputs, system.columns, system.columns + np.int32(shift))
        for system, shift in zip(systems, first, strict=False)
    ]
    whole = System(
        inputs, 0, max(system.slack for system in systems),
        np.concatenate([[0], np.cumsum(sizes)]), np.concatenate(columns),
        *(np.concatenate(field) for field in zip(*(system[5:] for system in systems), strict=True)),
    )  # fmt: skip
    return cone(whole, np.array([first[part] + systems[part].neurons + k for part, k in outputs]))


def constrained(system: System, count: int) -> System:
    """The system where its first `count` atoms hold: their rows become switched-off ReLUs."""
    rows = slice(system.neurons, system.neurons + count)
    curve, lower, upper = system.curve.copy(), system.lower.copy(), system.upper.copy()
    curve[rows], upper[rows] = RELU, 0.0
    lower[rows] = np.minimum(lower[rows], 0.0)
    return system._replace(outputs=system.outputs - count, curve=curve, lower=lower, upper=upper)


@kernel
def cone(system: System, outputs: Integers) -> System:
    """The rows that `outputs` depend on, then a linear copy of each of `outputs`."""
    used = used_by(system, outputs, np.ones(len(system.offset), np.bool_))
    order = np.concatenate((np.nonzero(used)[0], outputs))
    renamed = np.concatenate((np.arange(system.inputs), system.inputs + np.cumsum(used) - 1))
    starts = np.zeros(len(order) + 1, np.int64)
    room = (system.starts[order + 1] - system.starts[order]).sum()
    columns, weights, at = np.empty(room, np.int32), np.empty(room), 0
    for place, i in enumerate(order):
        for k in range(system.starts[i], system.starts[i + 1]):
            columns[at], weights[at] = renamed[system.columns[k]], system.weights[k]
            at += system.weights[k] != 0
        starts[place + 1] = at
    curve = system.curve[order]
    curve[len(order) - len(outputs) :] = LINEAR
    return System(
        system.inputs, len(outputs), system.slack, starts, columns[:at], weights[:at],
        system.offset[order], system.radius[order], curve,
        system.lower[order], system.upper[order], system.mass[order],
    )  # fmt: skip
