"""Families of small random queries, each with what is known of its true answer."""

import itertools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from caisar.nir import boxes, graph
from caisar.nir.curves import Curve
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, all_of, atoms, truth
from caisar.nir.query import Query
from support import oracle
from support.graphs import random_graph, random_network, random_vote
from support.queries import fixed_box, k_uap, predictions, random_formula, robustness, samples


@dataclass(frozen=True)
class Case:
    query: Query
    violated: bool | None
    """None where the oracle cannot tell."""
    count: tuple[int, int] | None = None
    """Two numbers around the true count."""
    alone: tuple[bool | None, ...] = ()
    """Whether each of the query's failures can happen."""


def _solved(query):
    if not query.failures:
        return Case(query, oracle.is_violated(query))
    alone = tuple(oracle.is_violated(query, failure) for failure in query.failures)
    return Case(query, oracle.is_violated(query), oracle.count_range(query), alone)


def _holds_at(query, points):
    """In plain floats, where an atom near a tie counts as unknown."""
    formula = all_of([query.assumption, query.violation])
    nodes = [atom.node for atom in atoms(formula)]
    seen = dict(zip(nodes, values(nodes, points, query.row), strict=True))

    def at(i):
        def known(atom):
            margin = atom.sign * seen[atom.node][i, atom.index]
            return bool(margin > 0) if abs(margin) > 1e-9 else None

        return truth([formula], known)[0]

    return {at(i) for i in range(len(points))}


def _rows(rng, model, count):
    rows = rng.uniform(-1, 1, (count, model.input_size))
    return rows, predictions(model, rows), rng.uniform(0.05, 0.5)


def _over(rng, model, box, **fields):
    return Query(box, random_formula(rng, model(model.input), box), **fields)


def _box(rng, size=3):
    centre, radius = rng.normal(size=size) / 2, rng.uniform(0.1, 1, size)
    return fixed_box(centre - radius, centre + radius)


def robust(rng):
    model = random_network(rng, (3, 6, 5, 3))
    return _solved(robustness(model, *_rows(rng, model, 1), clip=(-1, 1))[0])


def top_k(rng):
    model = random_network(rng, (3, 6, 5))
    rows, labels, eps = _rows(rng, model, 1)
    return _solved(robustness(model, rows, labels, 2 * eps, top=2)[0])


def universal(rng):
    model = random_network(rng, [(3, 5, 3), (2, 3, 3, 2)][rng.integers(2)])
    return _solved(k_uap(model, *_rows(rng, model, 5), keep=int(rng.integers(2, 6))))


def universal_top_k(rng):
    model = random_network(rng, (2, 4, 4))
    rows, labels, eps = _rows(rng, model, 3)
    return _solved(k_uap(model, rows, labels, 2 * eps, keep=int(rng.integers(1, 4)), top=2))


def votes(rng):
    model, box = random_vote(rng), _box(rng)
    y = model(model.input)
    return _solved(Query(box, Atom(graph.take(y, [0]) - graph.take(y, [1]) - 1.5, 0, True)))


def boolean(rng):
    return _solved(_over(rng, random_graph(rng, steps=4, smooth=False), _box(rng)))


def assumed(rng):
    box = _box(rng)
    cuts = graph.linear(rng.normal(size=(2, 3)), graph.free(3) - boxes.exact_centre(box)) + 0.1
    assumption = all_of(Atom(cuts, i, strict=bool(i)) for i in range(2))
    return _solved(_over(rng, random_network(rng, (3, 6, 2)), box, assumption=assumption))


def integral(rng):
    """Decided by trying every point."""
    box = fixed_box([-2.5, -1, 0], [2, 1.5, 3], integral=range(3))
    query = _over(rng, random_graph(rng, steps=3, smooth=False), box)
    grid = np.array(list(itertools.product(range(-2, 3), range(-1, 2), range(4))), dtype=float)
    seen = _holds_at(query, grid)
    return Case(query, True if True in seen else None if None in seen else False)


def partly_integral(rng):
    box = fixed_box([-1, -0.5, 0], [2, 0.5, 1], integral=(0, 2))
    return _solved(_over(rng, random_network(rng, (3, 5, 2)), box))


def _peak(rng):
    """A network less its exact maximum on the square, found where two kinks or sides cross."""
    weights, biases = rng.integers(-4, 5, (5, 2)), rng.integers(-2, 3, 5)
    scales = 2.0 ** (rng.integers(-40, 41, 5) * rng.integers(2))
    last = rng.normal(size=5)
    kinks = np.column_stack([weights, biases]).tolist()
    lines = [*kinks, (1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1)]
    corners = [
        (Fraction(b * f - c * e, det), Fraction(c * d - a * f, det))
        for (a, b, c), (d, e, f) in itertools.combinations(lines, 2)
        if (det := a * e - b * d)
    ]
    peak = max(
        sum(
            Fraction(w) * max(a * x + b * y + c, 0)
            for w, (a, b, c) in zip(last, kinks, strict=True)
        )
        for x, y in corners
        if max(abs(x), abs(y)) <= 1
    )
    hidden = graph.relu(graph.linear(weights * scales[:, None], graph.free(2)) + biases * scales)
    return graph.Graph(2, graph.linear([last / scales], hidden))(graph.free(2)) - peak


def peak_reached(rng):
    return Case(Query(fixed_box([-1, -1], [1, 1]), Atom(_peak(rng), 0, strict=False)), True)


def peak_not_passed(rng):
    return Case(Query(fixed_box([-1, -1], [1, 1]), Atom(_peak(rng), 0, strict=True)), False)


def curved(rng):
    """Sampling can only show that it is violated."""
    if rng.integers(3):
        model = random_graph(rng, steps=4)
    else:
        model = random_network(rng, (3, 4, 3, 2), Curve(rng.choice([Curve.SIGMOID, Curve.TANH])))
    query = _over(rng, model, _box(rng))
    found = True in _holds_at(query, samples(rng, query.box, 400))
    return Case(query, found or None)


PIECEWISE_LINEAR = (
    robust,
    top_k,
    universal,
    universal_top_k,
    votes,
    boolean,
    assumed,
    integral,
    partly_integral,
    peak_reached,
    peak_not_passed,
)
FAMILIES = (*PIECEWISE_LINEAR, curved)
