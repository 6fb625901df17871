from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from support.graphs import random_graph, random_network
from support.seeds import seeded

from caisar.nir import evaluate, graph
from caisar.nir.curves import Curve
from caisar.nir.evaluate import enclose, values
from caisar.nir.interval import Interval, point
from caisar.nir.rational import exactly


def test_each_operator_has_its_meaning_in_all_three_arithmetics():
    x, row = graph.free(2), graph.parameter(2)
    parts = [x + row, x - row, x * row, x / row, graph.maximum(x, row), graph.minimum(x, row)]
    parts += [graph.linear([[1, 2]], x), graph.take(x, [1, 1]), graph.relu(x)]
    expected = [5, -1, 1, -7, 6, -12, 1.5, -4 / 3, 3, 3, 2, -4, -5, -4, -4, 3, 0]
    y, at, given = graph.concat(parts), np.array([3.0, -4.0]), np.array([2.0, 3.0])
    assert values([y], at, given)[0].tolist() == [expected]
    assert enclose([y], point(at), given)[0].upper.tolist() == [expected]
    expected[7] = Fraction(-4, 3)
    assert exactly([y], at, given)[0].tolist() == expected


@seeded(30)
def test_intervals_hold_sampled_values(seed):
    rng = np.random.default_rng(seed)
    y = random_graph(rng).output
    lower, upper = np.sort(rng.normal(size=(2, 3)), axis=0)
    (bounds,) = enclose([y], Interval(lower, upper))
    (seen,) = values([y], rng.uniform(lower, upper, (200, 3)))
    assert (bounds.lower <= seen).all() and (seen <= bounds.upper).all()


@seeded(30)
def test_a_point_has_a_narrow_interval_around_its_exact_value(seed):
    rng = np.random.default_rng(seed)
    y, x = random_graph(rng, smooth=seed % 2).output, rng.normal(size=3)
    bounds, (exact,) = enclose([y], point(x))[0][0], exactly([y], x)
    assert np.allclose(bounds.lower, bounds.upper, rtol=1e-9, atol=1e-9)
    for low, value, high in zip(bounds.lower.tolist(), exact, bounds.upper.tolist(), strict=True):
        assert (value is None and seed % 2) or low <= value <= high


@pytest.mark.parametrize("room", [1, 50, 2**18])
def test_stacked_executions_equal_separate_ones(room, monkeypatch):
    monkeypatch.setattr(evaluate, "STACKED_ELEMENTS", room)
    rng = np.random.default_rng(0)
    model, rows, x = random_network(rng), rng.normal(size=(7, 3)), rng.normal(size=(2, 3))
    runs = [model(graph.constant(row) + graph.free(3)) for row in rows]
    runs.append(model(graph.constant(rows[0]) + 0.0))
    expected = [values([model.output], row + x)[0] for row in rows]
    expected.append(values([model.output], rows[[0, 0]])[0])
    assert np.allclose(values(runs, x), expected)
    assert np.allclose([bounds.lower for bounds in enclose(runs, point(x))], expected)


@dataclass(frozen=True, eq=False)
class Nothing(graph.Composite):
    def expand(self, argument):
        return argument - argument

    def enclose(self, argument):
        return point(np.zeros(argument.lower.shape))


def test_a_composite_may_bring_its_own_interval_rule():
    node = graph.Node(Nothing(), (graph.free(1),), 1)
    assert enclose([node], Interval(np.zeros(1), np.ones(1)))[0].upper == 0
    assert values([node], np.ones(1))[0] == 0


def test_rationals_see_through_cancellation():
    y = graph.linear([[1, 1, -1]], graph.linear([[2.0**60], [1], [2.0**60]], graph.free(1)))
    assert exactly([y], np.array([Fraction(1, 3)]))[0].tolist() == [Fraction(1, 3)]


def test_only_irrational_and_undefined_elements_are_unknown():
    x = graph.free(2)
    y = graph.concat([graph.mapped(Curve.SIGMOID, x), graph.constant(1.0) / x])
    (exact,) = exactly([graph.linear(np.eye(4), y)], np.array([0.0, 3.0]))
    assert exact.tolist() == [Fraction(1, 2), None, None, Fraction(1, 3)]


@pytest.mark.parametrize("square", [lambda y: y * y, lambda y: graph.mapped(Curve.SQUARE, y)])
def test_rationals_give_up_on_numbers_that_explode(square):
    y = graph.free(1)
    for _ in range(60):
        y = square(y)
    assert exactly([y], np.array([0.1]), work=10**5)[0].tolist() == [None]
