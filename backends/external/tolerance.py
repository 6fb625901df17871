"""By how much a tool that works in floats must clear 0 before we believe it."""

import numpy as np

from caisar.nir import graph as nir
from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.evaluate import values
from caisar.nir.interval import Interval

_FLOAT32_STEP = 2.0**-23
_SAFETY = 8.0
_LEAST_TOLERANCE = 1e-6
_SAMPLES = 16
_COPIES = 4


def tolerance(graph: nir.Graph, box: Interval, resolution: float = 0.0) -> Floats:
    """For each output, a generous estimate of what a tool may get wrong. It is not a bound.

    At a few points, every value is shaken by one rounding error of float32, so that cancellation
    shows, and by the `resolution` below which the tool takes two numbers for the same.
    """
    rng = np.random.default_rng(0)
    share = rng.uniform(-0.5, 1.5, (_SAMPLES, graph.input_size)).clip(0, 1)
    points = box.lower * (1 - share) + box.upper * share
    copies = []
    for _ in range(_COPIES):
        leaks = _shaken(graph.output, 0.0, {}, rng)
        copies.append(_shaken(graph.output, resolution, leaks, rng)[graph.output])
    plain, *others = values([graph.output, *copies], points)
    spread: Floats = np.abs(np.array(others) - plain).max(axis=(0, 1))
    return _SAFETY * spread + _LEAST_TOLERANCE


def _shaken(
    root: nir.Node, resolution: float, leaks: dict[nir.Node, nir.Node], rng: np.random.Generator
) -> dict[nir.Node, nir.Node]:
    """A copy of each node, with errors.

    A ReLU that is off at all the points may be on between them, so the errors of an earlier copy,
    `leaks`, pass it anyway. Through every such gate in a row, they would grow beyond any use.
    """
    copy: dict[nir.Node, nir.Node] = {}
    for node in nir.walk([root]):
        value = nir.Node(node.operator, tuple(copy[a] for a in node.arguments), node.size)
        if leaks and _is_gate(node.operator):
            value = sum((leaks[argument] - argument for argument in node.arguments), value)
        relative, absolute = rng.uniform(-1, 1, (2, node.size))
        shift = absolute * resolution / 2 if node.varies else 0.0
        copy[node] = value * (1 + _FLOAT32_STEP * relative) + shift
    return copy


def _is_gate(operator: nir.Operator) -> bool:
    """Flat in places, and nowhere steeper than 1."""
    if isinstance(operator, nir.Map):
        return operator.curve in (Curve.RELU, Curve.SIGMOID, Curve.TANH)
    return isinstance(operator, nir.Maximum | nir.Minimum)
