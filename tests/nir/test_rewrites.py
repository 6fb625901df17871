import itertools
from fractions import Fraction

import numpy as np
import pytest
from support.graphs import random_network
from support.queries import fixed_box, k_uap, loses
from support.svms import random_svm

from caisar.nir import graph
from caisar.nir.confirm import holds
from caisar.nir.curves import Curve
from caisar.nir.formula import Atom, atoms
from caisar.nir.query import Query
from caisar.nir.rewrites import contains, lift_signs

X = graph.free(3)
BOX = fixed_box([-1.0] * 3, [1.0] * 3)
SIGNS = graph.mapped(Curve.SIGN, X)


def has_signs(*formulas):
    nodes = [atom.node for atom in atoms(*formulas)]
    return contains(nodes, lambda node: getattr(node.operator, "curve", None) is Curve.SIGN)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "total",
    [
        graph.linear([[2, -1, 3]], SIGNS),
        graph.linear([[2, 2, 0]], SIGNS) - 1.0,
        graph.linear([[1, 1, 1]], SIGNS * [0.5, 1.5, -1]) / 3.0 + Fraction(1, 6),
        graph.take(graph.concat([graph.constant(1.0), -SIGNS]), [2]) - graph.take(SIGNS, [0]),
    ],
)
def test_a_lifted_atom_agrees_on_every_pattern_of_signs(total, sign, strict):
    atom = Atom(total, 0, strict, sign)
    lifted = lift_signs(Query(BOX, atom)).violation
    assert not has_signs(lifted)
    for x in itertools.product([-1.0, 0.0, 1.0], repeat=3):
        before, after = holds([atom, lifted], np.array(x))
        assert before == after is not None


def test_failures_and_assumptions_are_lifted_through_models():
    rng = np.random.default_rng(0)
    model = random_svm(rng, "square", classes=4).graph()
    query = k_uap(model, rng.uniform(-1, 1, (3, 3)), [0, 1, 2], 1.0, 2, top=2)
    query = Query(query.box, query.violation, loses(model(X), 3), query.failures)
    lifted = lift_signs(query)
    before, after = ([q.violation, q.assumption, *q.failures] for q in (query, lifted))
    assert not has_signs(*after)
    for x in rng.uniform(-1, 1, (20, 3)):
        assert holds(before, x) == holds(after, x)


@pytest.mark.parametrize(
    "node",
    [
        random_network(np.random.default_rng(0))(X),
        SIGNS + X,
        SIGNS * SIGNS,
        graph.linear([[0.1, 0.3, 1]], SIGNS),
    ],
)
def test_other_queries_are_returned_as_they_are(node):
    query = Query(BOX, Atom(node, 0, True))
    assert lift_signs(query) is query
