"""First-layer neurons that move together, tied so that their relaxations must agree.

Under one perturbation, executions often have the same neuron, or one that differs only in its
offset. In robustly trained networks whole channels follow a single pixel. Relaxed one by one, each
such neuron takes whichever end of its triangle suits it. Ordered by their kinks, they chain:

    where z >= k y,    relu(z) = k relu(y) + relu(z - k relu(y)),

and the new ReLU never exceeds the gap between the two kinks. Its triangle is that thin, and the
bulk of both neurons is one variable, which one split settles for every execution. Where the gap is
negligible the neurons merge. The rewrite is exact, up to radii that it adds.
"""

from typing import NamedTuple

import numpy as np

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, UNIT, rounding
from caisar.backends.rabbit.bounding.relax import RELU
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Integers

_DOMINANT = 0.9
"""A neuron follows an input that has this share of its weights."""
_NEGLIGIBLE = 1e-3
"""The share of a neuron's height that may go into a radius."""


class Links(NamedTuple):
    """For each row `z`: the row `y` it is chained to or -1, `k`, and the range of `z - k y`."""

    order: Integers
    """Every row, each after the one it is chained to."""
    parent: Integers
    factor: Floats
    least: Floats
    most: Floats


def share(system: System) -> System:
    links = _links(system)
    return _chained(system, links) if (links.parent >= 0).any() else system


@kernel
def _links(system: System) -> Links:
    size = len(system.offset)
    family, scale, kink = np.full(size, np.inf), np.ones(size), np.zeros(size)
    for i in range(size - system.outputs):
        columns = system.columns[system.starts[i] : system.starts[i + 1]]
        weights = system.weights[system.starts[i] : system.starts[i + 1]]
        is_open = system.curve[i] == RELU and system.lower[i] < 0 < system.upper[i]
        if is_open and len(columns) and max(columns) < system.inputs:
            top = np.argmax(np.abs(weights))
            scale[i] = abs(weights[top])
            kink[i] = system.offset[i] / scale[i]
            family[i] = 2 * columns[top] + (weights[top] > 0)
            if scale[i] < _DOMINANT * np.abs(weights).sum():  # Then only the same filter will do.
                family[i] += 0.5 + 0.4 * np.sin(1e3 * weights.sum() / scale[i])
    order = np.argsort(kink, kind="mergesort")
    order = order[np.argsort(family[order], kind="mergesort")]
    links = Links(order, np.full(size, -1), np.ones(size), np.zeros(size), np.zeros(size))
    scratch = np.zeros(system.inputs)
    for place, i in enumerate(order):
        for j in order[max(place - 8, 0) : place][::-1]:
            if family[j] == family[i] < np.inf:
                factor = scale[i] / scale[j]
                least, most = _difference(system, i, j, factor, scratch)
                if least > -_NEGLIGIBLE * system.upper[i] and most < system.upper[i]:
                    links.parent[i], links.factor[i] = j, factor
                    links.least[i], links.most[i] = least, most
                    break
    return links


@kernel
def _difference(
    system: System, i: int, j: int, factor: float, scratch: Floats
) -> tuple[float, float]:
    """Bounds on `z_i - factor z_j`, for two rows over the inputs alone."""
    width = UNDERFLOW
    for row, weight in ((i, 1.0), (j, -factor)):
        width += abs(weight) * (system.radius[row] + rounding(system) * system.mass[row])
        for k in range(system.starts[row], system.starts[row + 1]):
            scratch[system.columns[k]] += weight * system.weights[k]
    for row in (i, j):
        for k in range(system.starts[row], system.starts[row + 1]):
            width += abs(scratch[system.columns[k]])
            scratch[system.columns[k]] = 0.0
    middle = system.offset[i] - factor * system.offset[j]
    return middle - width, middle + width


@kernel
def _chained(system: System, links: Links) -> System:
    """Each old `h` becomes `scale` times one new column, give or take `error`."""
    inputs, size = system.inputs, len(system.offset)
    column, scale = np.arange(inputs + size), np.ones(inputs + size)
    error, room = np.zeros(inputs + size), len(system.weights) + 3 * size
    new = System(
        inputs, system.outputs, 2 * system.slack + 4 * UNIT, np.zeros(2 * size + 1, np.int64),
        np.empty(room, np.int32), np.empty(room), np.zeros(2 * size), np.zeros(2 * size),
        np.full(2 * size, LINEAR, np.int8), np.zeros(2 * size), np.zeros(2 * size),
        np.zeros(2 * size),
    )  # fmt: skip
    row, at, growth = 0, 0, 1 + rounding(system)
    for i in links.order:
        parent, here = inputs + links.parent[i], inputs + i
        linked, factor = links.parent[i] >= 0, links.factor[i]
        if linked and links.most[i] < _NEGLIGIBLE * system.upper[i]:  # ReLU is 1-Lipschitz.
            column[here], scale[here] = column[parent], factor * scale[parent]
            gap = max(links.most[i], -links.least[i]) + 4 * UNIT * system.upper[i]
            error[here] = (factor * error[parent] + gap) * growth
            continue
        drift = 0.0
        for k in range(system.starts[i], system.starts[i + 1]):
            old = system.columns[k]
            new.columns[at], new.weights[at] = column[old], system.weights[k] * scale[old]
            drift += abs(system.weights[k]) * error[old]
            at += 1
        new.offset[row], new.curve[row] = system.offset[i], system.curve[i]
        new.lower[row], new.upper[row], base = system.lower[i], system.upper[i], 0.0
        if linked:
            # `z - k relu(y)` is the smaller of `z` and `z - k y`.
            new.columns[at], new.weights[at] = column[parent], -factor * scale[parent]
            new.lower[row], new.upper[row] = min(system.lower[i], links.least[i]), links.most[i]
            drift, base = factor * error[parent], factor * system.upper[links.parent[i]]
            at += 1
        new.radius[row] = (system.radius[i] + drift) * growth
        new.mass[row] = (system.mass[i] + base + 2 * drift) * growth
        row += 1
        new.starts[row] = at
        if linked:
            # Where `z` falls short of `k y`, the identity is off by no more than that.
            new.columns[at], new.weights[at] = column[parent], factor * scale[parent]
            new.columns[at + 1], new.weights[at + 1] = inputs + row - 1, 1.0
            new.radius[row] = (drift + max(-links.least[i], 0.0)) * growth
            new.upper[row] = system.upper[i]
            new.mass[row] = (base + drift + links.most[i] + new.radius[row]) * growth
            row, at = row + 1, at + 2
            new.starts[row] = at
        column[here] = inputs + row - 1
    return System(
        inputs, new.outputs, new.slack, new.starts[: row + 1], new.columns[:at], new.weights[:at],
        new.offset[:row], new.radius[:row], new.curve[:row], new.lower[:row], new.upper[:row],
        new.mass[:row],
    )  # fmt: skip
