"""Small random models. Each takes a `numpy.random.Generator`, so a seed names a case."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
from scipy import sparse

from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.nir.graph import Graph


def random_network(rng, sizes=(3, 6, 6, 3), curve=Curve.RELU):
    """Dense layers of those sizes, with the curve between them."""
    node = graph.free(sizes[0])
    for layer, (before, after) in enumerate(pairwise(sizes)):
        node = graph.mapped(curve, node) if layer else node
        weights = rng.normal(size=(after, before)) * np.sqrt(2 / before)
        node = graph.linear(weights, node) + rng.normal(size=after) * 0.2
    return Graph(sizes[0], node)


def random_graph(rng, inputs=3, outputs=3, steps=6, smooth=True, signs=True):
    """A graph with shared and skipped nodes, defined everywhere.

    Without `smooth` it is piecewise linear; without `signs` as well, it is also continuous.
    """
    kinds = [*PIECEWISE_LINEAR, *(SMOOTH if smooth else ()), *([_sign] if signs else ())]
    nodes = [graph.free(inputs)]
    for _ in range(steps):
        other = _dense(rng, nodes[rng.integers(len(nodes))], nodes[-1].size)
        nodes.append(kinds[rng.integers(len(kinds))](rng, nodes[-1], other))
    last = graph.concat([nodes[-1], nodes[rng.integers(len(nodes))]])
    return Graph(inputs, _dense(rng, last, outputs))


def random_vote(rng, inputs=3, classes=3):
    """A linear one-versus-one SVM: duels won minus duels lost."""
    duels = [(i, j) for i in range(classes) for j in range(i + 1, classes)]
    tally = np.array([[(c == i) - (c == j) for i, j in duels] for c in range(classes)])
    scores = _dense(rng, graph.linear(rng.normal(size=(5, inputs)), graph.free(inputs)), len(duels))
    return Graph(inputs, graph.linear(tally, graph.mapped(Curve.SIGN, scores)))


def _dense(rng, node, size):
    weights = rng.normal(size=(size, node.size)) / np.sqrt(node.size)
    return graph.linear(weights, node) + rng.normal(size=size) * 0.3


def _sparse(rng, node, _):
    weights = rng.normal(size=(3, node.size)) * (rng.random((3, node.size)) < 0.6)
    return graph.linear(sparse.csr_array(weights), node)


def _mixed(rng, node, other):
    return graph.take(graph.concat([node, other]), rng.integers(2 * node.size, size=3))


def _factors(rng, size):
    return rng.uniform(0.5, 2, size) * rng.choice([-1, 1], size)


def _sign(rng, node, other):
    return graph.mapped(Curve.SIGN, other) * 0.5 + node


def _positive(node):
    return graph.mapped(Curve.SQUARE, node) + 0.5


PIECEWISE_LINEAR = (
    _sparse,
    _mixed,
    lambda rng, a, b: graph.relu(_dense(rng, a, 4)),
    lambda rng, a, b: graph.relu(a) - graph.relu(b),
    lambda rng, a, b: a + b,
    lambda rng, a, b: graph.maximum(a, b),
    lambda rng, a, b: graph.minimum(a, b),
    lambda rng, a, b: graph.minimum(graph.maximum(a, -0.3), 0.4),
    lambda rng, a, b: a * _factors(rng, a.size),
    lambda rng, a, b: graph.constant(Fraction(1, 3)) * a - Fraction(1, 7),
    lambda rng, a, b: a / _factors(rng, a.size),
    lambda rng, a, b: random_network(rng, (a.size, 2, 3))(a),
)
SMOOTH = (
    lambda rng, a, b: a * b,
    lambda rng, a, b: a / (graph.relu(b) + 1.0),
    lambda rng, a, b: graph.mapped(Curve.SQUARE, a) - b,
    lambda rng, a, b: graph.mapped(Curve.EXP, graph.minimum(a, 1.5)),
    lambda rng, a, b: graph.mapped(Curve.SIGMOID, a * 3.0),
    lambda rng, a, b: graph.mapped(Curve.TANH, a * 2.0),
    lambda rng, a, b: graph.mapped(Curve.RECIPROCAL, _positive(a) * rng.choice([-1.0, 1.0])),
    lambda rng, a, b: graph.mapped(Curve.SQRT, _positive(a)),
    lambda rng, a, b: graph.mapped(Curve.LOG, _positive(a)),
)
