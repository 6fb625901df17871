from fractions import Fraction

import numpy as np
import pytest
from support.queries import fixed_box, random_formula
from support.seeds import seeded

from caisar.nir import boxes, graph
from caisar.nir.circuit import circuit
from caisar.nir.confirm import confirm, holds
from caisar.nir.curves import Curve
from caisar.nir.evaluate import enclose
from caisar.nir.formula import FALSE, TRUE, Atom, any_of, at_least, truth
from caisar.nir.interval import Interval
from caisar.nir.query import Box, Query

X = graph.free(1)
TENTH = Fraction(1, 10)


def test_box_ends_are_the_nearest_floats_on_each_side():
    row, rows = graph.parameter(50), np.random.default_rng(0).random((700, 50))
    box = Box(graph.maximum(row - 0.3, 0.0), graph.minimum(row + 0.3, 1.0))
    outer, inner = boxes.outer(box, rows), boxes.inner(box, rows)
    for i in (0, 699):
        lower, upper = boxes.exact_ends(box, rows[i])
        assert (outer.lower[i] <= lower).all() and (lower <= inner.lower[i]).all()
        assert (inner.upper[i] <= upper).all() and (upper <= outer.upper[i]).all()
    assert (np.nextafter(outer.lower, 2) >= inner.lower).all()
    assert (inner.lower[rows < 0.3] == 0).all()


def test_integral_coordinates_are_whole():
    box = fixed_box([-1.5, -1.5], [2.5, 2.5], integral=[1])
    assert boxes.outer(box).upper.tolist() == [[2.5, 2]]
    assert boxes.inner(box).lower.tolist() == [[-1.5, -1]]
    assert boxes.exact_centre(box).tolist() == [0.5, 0]
    assert not boxes.contains(box, np.array([0.5, 0.5]))


def test_a_box_without_floats_has_a_rational_centre():
    box = fixed_box([TENTH], [TENTH])
    query = Query(box, Atom(X * 10.0 - 1.0, 0, strict=False))
    assert confirm(query, boxes.exact_centre(box)).violates
    assert confirm(query, np.array([0.1])) is None


def test_an_empty_box_has_no_centre():
    assert boxes.exact_centre(fixed_box([1], [0])) is None
    assert boxes.exact_centre(fixed_box([0.2], [0.8], integral=[0])) is None


@pytest.mark.parametrize("point", [[np.nextafter(1, 2)], [np.nan], [np.inf], [0.5, 0.5], [0.0]])
def test_a_point_outside_the_hypotheses_is_no_witness(point):
    query = Query(fixed_box([0], [1]), TRUE, assumption=Atom(X, 0, strict=True))
    assert confirm(query, np.array(point)) is None


def test_ties_are_settled_exactly():
    tie = X / 3.0 * 3.0 - X
    formulas = (Atom(tie, 0, strict=True), Atom(tie, 0, strict=False), Atom(tie, 0, False, -1))
    witness = confirm(Query(fixed_box([0], [1]), formulas[0], failures=formulas), np.array([0.1]))
    assert not witness.violates and witness.failures == {1, 2}


def test_what_cannot_be_told_is_not_claimed():
    undefined = Atom(graph.relu(graph.mapped(Curve.LOG, -X)), 0, strict=False)
    tie = Atom(graph.mapped(Curve.LOG, graph.mapped(Curve.EXP, X)) - X, 0, strict=False)
    formulas = [undefined, tie, any_of([tie, Atom(X, 0, strict=True)]), FALSE]
    assert holds(formulas, np.array([0.3])) == [None, None, True, False]


def test_weights_beyond_64_bits_add_up_exactly():
    parts = [Atom(X - bound, 0, strict=True) for bound in (0.0, 1.0, 2.0)]
    formula = at_least(2**70 + 1, parts, [2**70, 1, 2**69])
    assert [holds([formula], np.array([x])) for x in (0.5, 1.5)] == [[False], [True]]


@seeded(10)
def test_batched_truth_equals_the_definition(seed):
    rng, x = np.random.default_rng(seed), graph.free(4)
    formulas = [random_formula(rng, x, fixed_box([-1] * 4, [1] * 4), depth=3) for _ in range(3)]
    gates = circuit(tuple(formulas))
    within = Interval(*np.sort(rng.normal(size=(2, 20, 4)), axis=0))
    atoms = gates.atom_truth(enclose(gates.nodes, within), 20)
    found = gates.truth(atoms)

    def states(known, i):
        pairs = zip(known.sure[i].tolist(), known.possible[i].tolist(), strict=True)
        return [sure if sure == possible else None for sure, possible in pairs]

    for i in range(20):
        known = dict(zip(gates.atoms, states(atoms, i), strict=True))
        assert states(found, i) == truth(formulas, known.get)


def test_a_witness_claims_nothing_that_cannot_be_told():
    box, untold = fixed_box([0], [1]), Atom(graph.mapped(Curve.LOG, -X), 0, strict=False)
    assert confirm(Query(box, TRUE, assumption=untold), np.array([0.3])) is None
    witness = confirm(Query(box, untold, failures=(untold,)), np.array([0.3]))
    assert not witness.violates and not witness.failures


@pytest.mark.parametrize("sign", [1, -1])
def test_strict_and_weak_atoms_at_and_next_to_a_tie(sign):
    nodes = X - 0.1, X / 3.0 * 3.0 - X + 1e-30  # Intervals settle the first, rationals the second.
    formulas = [Atom(node, 0, strict, sign) for node in nodes for strict in (True, False)]
    assert holds(formulas, np.array([0.1])) == [False, True, sign > 0, sign > 0]
    gates = circuit(tuple(formulas[:2]))
    known = gates.atom_truth([Interval(np.zeros((1, 1)), np.zeros((1, 1)))], 1)
    assert known.sure.tolist() == known.possible.tolist() == [[False, True]]


def test_the_floats_next_to_a_rational_end_are_on_their_own_sides():
    box = fixed_box([TENTH], [1])
    assert [boxes.contains(box, np.array([x])) for x in (np.nextafter(0.1, 0), 0.1)] == [0, 1]
