"""The attack's kernel: projected gradient descent on a network, with a restart in each lane."""

from typing import Any, NamedTuple

import numpy as np

from caisar.backends.rabbit.bounding.relax import RELU, SIGN, code, slope, value
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import (
    LANES,
    aligned,
    filled,
    larger,
    load,
    smaller,
    some,
    store,
    where,
)
from caisar.backends.rabbit.search.network import Network, Singles, gather, scatter
from caisar.backends.rabbit.system import LINEAR
from caisar.nir.arrays import Integers


class Aim(NamedTuple):
    """A lane wants, from each group of outputs that it has members in, one margin below 0."""

    members: Singles
    """Outputs by lanes, 1 or 0."""
    edges: Integers
    """Groups are runs of outputs."""
    needed: int
    """The first so many groups are wanted together; of the rest, as many as can be had."""


class Walk(NamedTuple):
    point: Singles
    best: Singles
    loss: Singles
    """At `best`: the worst needed margin if it is positive, less a smoothed count of the rest."""
    margins: Singles
    """At `best`, in half widths."""
    momentum: Singles
    z: Singles
    a: Singles
    slopes: Singles


def new_walk(net: Network, start: Singles) -> Walk:
    size, inputs = len(net.offset), net.inputs
    walk = Walk(*(aligned(n) for n in (inputs, inputs, 1, net.outputs, inputs, size, size, size)))
    walk.point[:], walk.loss[:] = start, np.inf
    return walk


@kernel
def descend(net: Network, walk: Walk, aim: Aim, lengths: Singles) -> None:
    """One signed step for each length. The choice among margins sharpens as steps shorten."""
    starts, rows, weights = net.starts, net.rows, net.weights
    point, a, neurons = walk.point, walk.a, len(net.offset) - net.outputs
    for length in lengths:
        _evaluate(net, walk)
        loss = _aim(net, walk, aim, 0.3 * length + 1e-4)
        better = loss < load(walk.loss, 0)
        if some(better):
            store(walk.loss, 0, smaller(loss, load(walk.loss, 0)))
            for j in range(net.inputs):
                store(walk.best, j, where(better, load(point, j), load(walk.best, j)))
            for k in range(net.outputs):
                margin = load(walk.z, neurons + k) * net.unit[neurons + k]
                store(walk.margins, k, where(better, margin, load(walk.margins, k)))
        for i in range(neurons - 1, -1, -1):
            g = gather(starts[net.inputs + i], starts[net.inputs + i + 1], rows, weights, a)
            store(a, i, g * load(walk.slopes, i))
        for j in range(net.inputs):
            pull = gather(starts[j], starts[j + 1], rows, weights, a) + 0.6 * load(walk.momentum, j)
            store(walk.momentum, j, pull)
            moved = load(point, j) - where(pull > 0.0, length, where(pull < 0.0, -length, 0.0))
            store(point, j, smaller(larger(moved, -1.0), 1.0))


@kernel
def _evaluate(net: Network, walk: Walk) -> None:
    starts, rows, weights, z, slopes = net.starts, net.rows, net.weights, walk.z, walk.slopes
    for i in range(len(net.offset)):
        store(z, i, net.offset[i])
    for j in range(net.inputs):
        scatter(load(walk.point, j), starts[j], starts[j + 1], rows, weights, z)
    for i in range(len(net.offset) - net.outputs):
        curve = code(net.curve[i])
        if curve == LINEAR:
            store(slopes, i, 1.0)
        elif curve == RELU:  # A faint slope when off lets a lane find its way off a plateau.
            store(slopes, i, where(load(z, i) > 0.0, 1.0, 1e-3))
            store(z, i, larger(load(z, i), 0.0))
        else:
            for lane in range(LANES):
                here = np.float64(z[i, lane])
                near = net.unit[i] / (1 + (3 * here * net.unit[i]) ** 2)
                slopes[i, lane] = near if curve == SIGN else slope(curve, here)
                z[i, lane] = value(curve, here)
        scatter(load(z, i), starts[net.inputs + i], starts[net.inputs + i + 1], rows, weights, z)


@kernel
def _least(net: Network, walk: Walk, aim: Aim, group: int) -> Any:
    neurons, least = len(net.offset) - net.outputs, filled(walk.z, np.inf)
    for k in range(aim.edges[group], aim.edges[group + 1]):
        margin = load(walk.z, neurons + k) * net.unit[neurons + k]
        least = where(load(aim.members, k) > 0.0, smaller(margin, least), least)
    return where(least < np.inf, least, -np.inf)


@kernel
def _aim(net: Network, walk: Walk, aim: Aim, softness: float) -> Any:
    """Set the outputs' share of the gradient, and give the loss."""
    neurons, groups = len(net.offset) - net.outputs, len(aim.edges) - 1
    worst = filled(walk.z, -np.inf)
    for group in range(aim.needed):
        worst = larger(_least(net, walk, aim, group), worst)
    counts = groups > aim.needed
    # Half widths may be far wider than the margins' true ranges, and would blur them all.
    blur = filled(walk.z, softness) if counts else smaller(abs(worst) * 0.5 + 1e-12, softness)
    loss = where(worst > 0.0, groups + worst, 0.0) if counts else worst
    for group in range(groups):
        least = _least(net, walk, aim, group)
        if group < aim.needed:
            weight = larger(1.0 + (least - (larger(worst, 0.0) if counts else worst)) / blur, 0.0)
            weight *= weight * (groups if counts else 1)
        else:
            # Margins near 0 are the ones that a step can win or lose.
            distance = where(least > 0.0, 0.5, 1.5) * least / softness
            weight = 1.0 / (1.0 + distance * distance)
            loss -= where(
                least > -np.inf, where(least < 0.0, 1.0, 0.5 / groups / (1.0 + 20.0 * least)), 0.0
            )
        for k in range(aim.edges[group], aim.edges[group + 1]):
            unit = net.unit[neurons + k]
            leads = (load(aim.members, k) > 0.0) & (load(walk.z, neurons + k) * unit <= least)
            store(walk.a, neurons + k, where(leads, weight * unit, 0.0))
    return loss
