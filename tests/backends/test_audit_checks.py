"""Cases in which one error term, one sign or one guard stands between a bound and a false proof."""

from fractions import Fraction

import numpy as np
import pytest
from support.graphs import random_network
from support.queries import fixed_box, results
from support.systems import bounded, margins_of

from caisar.backends.protocol import Settings
from caisar.backends.rabbit.bounding import budget
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.checker import certify, new_sums
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.fold import fold
from caisar.backends.rabbit.bounding.stacking import constrained
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.exact import search
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.search.network import network
from caisar.backends.rabbit.splitting.clipping import least, pad
from caisar.backends.rabbit.splitting.tree import IN_TREE, Tree
from caisar.backends.rabbit.svm.margins import duel_margins
from caisar.backends.rabbit.system import System
from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.nir.formula import Atom, all_of
from caisar.nir.kernel import RbfKernel
from caisar.nir.query import Query
from caisar.nir.result import Verdict

X = graph.free(1)


def system_of(node):
    return bounded(graph.Graph(1, node))


def checked(system):
    """The checker's bound on the only output of a system without a bend."""
    ones, bound = np.ones((system.rows, 1), np.float32), np.zeros(1)
    certify(system, new_sums(system), ones, ones, ones.copy(), np.zeros(1, np.int64), bound)
    return bound[0]


def test_the_shared_budget_does_not_take_a_square_for_a_relu():
    """For `z` in [0.3, 0.5], `z^2 - 0.2` can be negative, and `relu(z) - 0.2` cannot."""
    z = X * 0.1 + 0.4
    proposal = budget.Proposal(np.ones(2), np.ones(2), np.zeros(2), np.zeros(3), np.zeros(3))
    assert not budget.refutes(fold(system_of(z * z - 0.2)), proposal)


def test_the_checker_charges_its_own_rounding_and_the_radius():
    for weights in np.random.default_rng(0).normal(size=(20, 1, 9)):
        system = bounded(graph.Graph(9, graph.linear(weights, graph.free(9))))
        exact = system._replace(radius=np.zeros(system.rows), slack=0.0)
        assert Fraction(checked(exact)) <= -sum(map(Fraction, abs(weights[0])))
        assert checked(exact._replace(radius=np.ones(system.rows))) < checked(exact) - 0.99


def test_fold_charges_for_a_relu_that_is_only_nearly_linear():
    folded = fold(system_of(graph.relu(X - (1 - 2.0**-32))))
    assert folded.neurons == 0 and folded.offset[0] + folded.radius[0] >= 2.0**-32


def test_lowering_charges_for_the_rounding_of_sums_and_scalings():
    atoms = margins_of((X + 1e16 + 0.3 - 1e16) * 0.1)
    system = Lowering().system(atoms, np.zeros(1), np.array([0.3]), None)
    assert abs(system.offset[0] - 0.03) <= system.radius[0]
    weight = Fraction(system.weights[0])
    assert 0 < abs(weight - Fraction(0.1) * Fraction(0.3)) <= system.slack * weight


def test_padding_covers_the_rounding_of_clipping():
    box = np.repeat([[-1.0], [1.0]], 9, axis=1)
    for form in np.random.default_rng(0).normal(size=(20, 10)):
        truth = Fraction(form[-1]) - sum(map(Fraction, abs(form[:-1])))
        pad(form[None])
        assert Fraction(least(form, box)) <= truth


def test_bounds_in_single_precision_are_rounded_outward():
    system = bounded(random_network(np.random.default_rng(0), (3, 20, 2)))
    net = network(system, 0.0)
    assert (net.lower <= system.lower).all() and (net.upper >= system.upper).all()


def test_the_scaled_box_covers_the_box():
    lower, upper = np.sort(np.random.default_rng(0).normal(size=(2, 200)), axis=0)
    query = Query(fixed_box(lower, upper), Atom(graph.free(200), 0, strict=True))
    problem = Problem(query, Lowering())
    for ends in zip(lower, problem.middle, upper, problem.half, strict=True):
        low, middle, high, half = map(Fraction, ends)
        assert middle - half <= low and high <= middle + half


@pytest.mark.parametrize(("gap", "refuted"), [(0.0, False), (1e-4, True)])
def test_an_atom_that_meets_the_assumption_at_one_point_is_not_refuted(gap, refuted):
    system = constrained(fold(system_of(graph.concat([X - 0.25, -X + (0.25 + gap)]))), 1)
    tree = Tree(system, [[0]])
    tree.bound_roots(Clock())
    assert tree.refuted[0] == refuted


def test_threads_give_back_every_subproblem_and_every_atom_that_they_used():
    x = graph.free(1)
    system = fold(system_of(graph.concat([graph.relu(x) + 1.0, graph.relu(-x) - 0.5])))
    tree = Tree(system, [[0], [0], [1], [1]])
    tree._branch_together(Clock(0), 2, IN_TREE)
    assert sorted(tree.stack.root[: tree.size]) == [0, 1, 2, 3]
    tree._branch_together(Clock(), 2, IN_TREE)
    assert tree.refuted.tolist() == [True, True, False, False]
    assert tree.tally.used[:2].tolist() == [[True, False]] * 2


def test_the_checker_looks_at_the_kink():
    """With half the slope, the input drops out, and both ends of the neuron are above the least."""
    system, bound = fold(system_of(graph.relu(X) - X * 0.5)), np.zeros(1)
    a, lower, upper = np.array([[0.5, 1], [-9, 1], [9, 1]], np.float32)[:, :, None].copy()
    certify(system, new_sums(system), a, lower, upper, np.zeros(1, np.int64), bound)
    assert -1e-9 < bound[0] <= 0


def test_an_svm_margin_charges_for_the_rounding_of_its_sum():
    """The kernel is so wide that its values are within 1e-29 of 1, and round to it."""
    weights = np.random.default_rng(0).normal(size=(20, 9))
    margins = duel_margins(RbfKernel(np.eye(9), 1e-30), weights)
    [bounds] = margins.interval_bounds(margins.features.region(*np.zeros((2, 1, 9))))
    for bound, row in zip(bounds, weights, strict=True):
        assert Fraction(bound) <= sum(map(Fraction, row)) + Fraction(1, 10**28)


def with_radius(system, row):
    radius = system.radius.copy()
    radius[row] = 1.0
    return system._replace(radius=radius)


@pytest.mark.parametrize("row", [0, -1])
def test_a_radius_reaches_the_bounds_and_the_folded_system(row):
    twice = graph.linear([[1.0], [1.0]], graph.relu(X + 5.0))
    atoms = margins_of(graph.linear([[3.0, -2.0]], twice))
    system = with_radius(Lowering().system(atoms, np.zeros(1), np.ones(1), None), row)
    tighten(system, Clock())
    assert system.lower[-1] <= 3 and system.upper[-1] >= 7
    assert system.upper[row] - system.lower[row] >= 4
    assert fold(system).radius[-1] >= 1


def test_a_tree_closes_nothing_that_only_the_radius_keeps_open():
    """The search knows of no radius, so its own bound is above 0."""
    tree = Tree(with_radius(fold(system_of(graph.relu(X) + 0.5)), -1), [[0]])
    tree.bound_roots(Clock())
    assert not tree.refuted[0]


def test_intervals_and_fold_charge_for_their_own_rounding():
    for weights in np.random.default_rng(0).normal(size=(20, 9)):
        row = System(
            9, 1, 0.0, np.array([0, 9]), np.arange(9, dtype=np.int32), weights,
            np.zeros(1), np.zeros(1), np.zeros(1, np.int8), *np.array([[-9.0], [99.0], [0.0]]) * 9,
        )  # fmt: skip
        tighten(row, Clock())
        assert Fraction(row.upper[0]) >= sum(map(Fraction, abs(weights)))
        assert fold(row).radius[0] > 1e-16


def test_a_sign_whose_argument_only_touches_zero_is_not_folded():
    assert fold(system_of(graph.mapped(Curve.SIGN, X + 1.0))).neurons == 1


@pytest.mark.parametrize("sign", [-1.0, 0.0, 1.0])
def test_splitting_a_sign_keeps_each_of_its_three_values(sign):
    gap = graph.mapped(Curve.SIGN, X) - sign
    tree = Tree(fold(system_of(graph.concat([gap - 0.25, -gap - 0.25]))), [[0, 1]])
    tree.bound_roots(Clock())
    tree.branch(Clock().within(10))
    assert not tree.refuted[0]


def test_a_tie_that_stays_undecided_is_not_valid(monkeypatch):
    """It holds at 1/3, which is no float."""
    monkeypatch.setattr(search, "decide", lambda *_: search.Outcome.UNKNOWN)
    gap = X * 3.0 - 1.0
    query = Query(fixed_box([0.0], [1.0]), all_of(Atom(gap, 0, False, s) for s in (1, -1)))
    assert results(Rabbit(Settings()), [query])[0].verdict is Verdict.UNKNOWN


def test_a_margin_that_only_touches_zero_is_not_settled_by_its_bounds():
    problem = Problem(Query(fixed_box([-1.0], [1.0]), Atom(X - 1.0, 0, False)), Lowering())
    problem.bound(problem.executions[0], Clock())
    assert not problem.known


def test_a_sweep_of_lines_charges_for_its_own_rounding():
    """The second layer cancels so much that intervals are no help."""
    for weights in np.random.default_rng(0).normal(size=(20, 9)):
        twice = graph.linear([weights, weights], graph.free(9))
        atoms = margins_of(graph.linear([[3.0, -2.0]], twice))
        system = Lowering().system(atoms, np.zeros(9), np.ones(9), None)
        system = system._replace(radius=np.zeros(system.rows), slack=0.0)
        tighten(system, Clock())
        assert Fraction(system.upper[-1]) >= sum(map(Fraction, abs(weights)))


def test_a_tree_reports_the_batches_that_it_ran():
    """Its pace is set by them, and a count that is too high makes it overrun its clock."""
    assert Tree(fold(system_of(graph.relu(X) + 0.5)), [[0]])._run(IN_TREE, 100, Clock()) == 1
