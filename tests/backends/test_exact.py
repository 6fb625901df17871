import threading
from fractions import Fraction

import numpy as np
import pytest
from support.cases import FAMILIES, PIECEWISE_LINEAR
from support.graphs import random_network
from support.queries import fixed_box
from support.seeds import seeded

from caisar.backends.rabbit.exact.guide import Guide
from caisar.backends.rabbit.exact.search import Outcome, decide
from caisar.nir import graph
from caisar.nir.confirm import confirm
from caisar.nir.curves import Curve
from caisar.nir.formula import FALSE, TRUE, Atom, all_of, at_least
from caisar.nir.query import Query

X = graph.free(2)
A, B = graph.take(X, [0]), graph.take(X, [1])
SQUARE = fixed_box([-1, -1], [1, 1])


def above(node):
    return Atom(node, 0, strict=True)


def not_below(node):
    return Atom(node, 0, strict=False)


def zero(node):
    return all_of([not_below(node), not_below(-node)])


def answer(formula, box=SQUARE, **limits):
    return decide(Query(box, formula), formula, **limits)


def is_satisfiable(query):
    found = decide(query, all_of([query.assumption, query.violation]))
    if isinstance(found, Outcome):
        return False if found is Outcome.UNSATISFIABLE else None
    assert confirm(query, found).violates
    return True


@pytest.fixture(params=["guided", "misled"])
def guide(request, monkeypatch):
    """The answers must not depend on the float solver: here it fails, and proposes nonsense."""
    if request.param == "misled":
        rng = np.random.default_rng(0)
        monkeypatch.setattr(Guide, "refutation", lambda g: {n: rng.random() for n in g._active})
        solve = Guide.solve
        monkeypatch.setattr(Guide, "solve", lambda g, active: solve(g, active) and False)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@seeded(4)
def test_it_agrees_with_the_oracle(family, seed, guide):
    case = family(np.random.default_rng(seed))
    found = is_satisfiable(case.query)
    assert found is not None or family not in PIECEWISE_LINEAR
    assert None in (found, case.violated) or found == case.violated


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (above(graph.relu(A - 0.5) - graph.relu(A)), False),
        (not_below(graph.relu(A - 0.5) - graph.relu(A)), True),
        (all_of([above(A - B), above(B - A)]), False),
        (above(graph.maximum(A, B) + graph.minimum(A, B) - A - B), False),
        (zero(graph.mapped(Curve.SIGN, A - 0.375)), True),
        (zero(graph.mapped(Curve.SIGN, A) - 0.5), False),
        (zero(graph.mapped(Curve.SIGN, A) + graph.mapped(Curve.SIGN, A * -2.0) - 1.0), False),
        (above(graph.relu(A * 2.0**60 + B) - graph.relu(A * 2.0**60) - 0.5), True),
        (above(graph.relu(A * 2.0**60 + B) - graph.relu(A * 2.0**60) - 1.0), False),
        (all_of([above(A), above(graph.constant(5e-324) - A)]), True),
        (at_least(3, [above(A), above(-A), above(B), above(-B)]), False),
        (above(graph.mapped(Curve.TANH, A + B) - graph.mapped(Curve.TANH, B + A)), False),
        (above(-A * A), None),
        (above(A * graph.mapped(Curve.SQRT, graph.constant(2.0)) - A - 0.415), False),
        (not_below(graph.relu(graph.constant(1.0) / A)), None),
        (TRUE, True),
        (FALSE, False),
    ],
)
def test_ties_and_cancellation(formula, expected, guide):
    assert is_satisfiable(Query(SQUARE, formula)) is expected


def test_weak_monotonicity_holds_despite_the_tie():
    rng = np.random.default_rng(0)
    y = X
    for shape in [(12, 2), (12, 12), (1, 12)]:
        y = graph.linear(rng.random(shape), graph.relu(y + rng.normal(size=y.size) / 4))
    model, x = graph.Graph(2, y), graph.free(3)
    low, high = graph.take(x, [0, 2]), graph.take(x, [1, 2])
    cube, ordered, fall = (
        fixed_box([-1] * 3, [1] * 3),
        not_below(high - low),
        model(low) - model(high),
    )
    assert answer(all_of([ordered, above(fall)]), cube) is Outcome.UNSATISFIABLE
    assert is_satisfiable(Query(cube, not_below(fall), assumption=ordered))


def test_points_are_floats_where_floats_will_do():
    assert answer(not_below(A * 3.0 + B * 7.0 - 1.0)).dtype == np.float64
    assert answer(zero(A * 3.0 - 1.0))[0] == Fraction(1, 3)


def test_thin_empty_and_integral_boxes():
    point = [Fraction(1, 10), Fraction(3, 10)]
    assert answer(zero(A * 3.0 - B), fixed_box(point, point)).tolist() == point
    assert answer(above(A * 3.0 - B), fixed_box(point, point)) is Outcome.UNSATISFIABLE
    assert answer(TRUE, fixed_box([0, 1], [1, 0])) is Outcome.UNSATISFIABLE
    grid = fixed_box([0, 0], [9, 9], integral=[0, 1])
    assert answer(zero(A * 2.0 - B * 4.0 - 1.0), grid) is Outcome.UNSATISFIABLE
    assert answer(zero(A * 7.0 - B * 9.0 - 1.0), grid).tolist() == [4, 3]


def test_it_gives_up_when_told_to_and_on_large_graphs():
    stop = threading.Event()
    stop.set()
    assert answer(above(A), stop=stop) is Outcome.UNKNOWN
    assert answer(above(A), deadline=0) is Outcome.UNKNOWN
    large = random_network(np.random.default_rng(0), (2, 600, 1))
    assert answer(above(large.output)) is Outcome.UNKNOWN
