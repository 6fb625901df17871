"""The guards and error terms of the bounds that tie executions together, one at a time."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from support.graphs import random_network
from support.systems import bounded, margins_of

from caisar.backends.rabbit.bounding import budget, definite
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.fold import fold
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.bounding.twins import GAP, joint, paired
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.splitting import quadratic
from caisar.nir import graph

X = graph.free(1)


def folded(node):
    return fold(bounded(graph.Graph(1, node)))


def proposal(system, multipliers, curvature=0.0, price=0.0):
    rows, columns = np.ones(system.rows), np.ones(system.inputs + system.rows)
    return budget.Proposal(
        np.array(multipliers), rows, curvature * rows, price * columns, 0 * columns
    )


def test_the_budget_weighs_no_margin_negatively():
    system = folded(X - 2.0)
    assert not budget.refutes(system, proposal(system, [-1.0]))


def test_the_budget_charges_for_a_radius():
    system = folded(X + 1.5)
    assert budget.refutes(system, proposal(system, [1.0]))
    assert not budget.refutes(system._replace(radius=np.ones(1)), proposal(system, [1.0]))


def test_the_budget_charges_a_parabola_for_the_radius_of_its_neuron():
    """With no multiplier, the radius enters only through `P (z - z0)^2 <= d t^2`."""
    system = folded(graph.relu(X))
    loose, bent = system._replace(radius=np.array([0.5, 0.0])), proposal(system, [0.0, 0.0], 1.0)
    assert budget.terms(loose, bent).sum() <= budget.terms(system, bent).sum() - 0.99


def test_the_budget_drops_a_parabola_that_is_not_paid_for():
    """The margin is -0.1 at t = 0. A parabola about t = 5 would add 16 to it, at no price."""
    system = folded(graph.relu(X) - 0.1)
    unpaid = replace(proposal(system, [0.0, 1.0], 1.0), point=np.array([5.0, 0.0, 0.0]))
    assert budget.terms(system, unpaid).sum() > 0
    assert not budget.refutes(system, unpaid)


def test_the_budget_drops_a_parabola_that_rounding_alone_may_pay_for():
    system = folded(graph.relu(X))
    exact = budget._admissible(system, proposal(system, [0.0, 0.0], 1.0, system.weights[0] ** 2))
    assert not budget._definite_part(system, replace(exact, price=exact.price * (1 + 1e-15))).any()
    assert budget._definite_part(system, replace(exact, price=exact.price * (1 + 1e-9))).any()


def test_a_budget_attempt_needs_the_checker_and_both_halves_of_a_split(monkeypatch):
    rng, checked = np.random.default_rng(0), []
    system = folded(-graph.relu(X) + X * 0.5 + 1.5)
    assert quadratic.attempt(system, rng, Clock()).refuted
    monkeypatch.setattr(quadratic, "refutes", lambda *_: False)
    assert not quadratic.attempt(system, rng, Clock()).refuted

    def is_closed(node, _):
        checked.append((node.system.lower[0] < 0, node.system.upper[0] > 0))
        return not all(checked[-1])

    monkeypatch.setattr(quadratic, "_is_closed", is_closed)
    assert quadratic.attempt(system, rng, Clock(), 2).refuted
    assert {(True, False), (False, True)} <= set(checked)


@pytest.mark.parametrize("row", [0, 1])
def test_neurons_whose_radii_may_set_them_apart_are_not_chained(row):
    system = folded(graph.relu(X + 0.1) - graph.relu(X * 2.0 + 0.2))
    assert share(system).neurons == 1
    assert share(system._replace(radius=0.1 * np.eye(3)[row])).neurons == 2


def test_a_chain_charges_for_where_the_upper_neuron_dips_below():
    """At t = (1, -1), the second neuron is 1e-4 under the first."""
    both = graph.linear([[1.0, 0.0], [1.0, 0.01]], graph.free(2)) + np.array([0.0, 0.0099])
    system = fold(bounded(graph.Graph(2, graph.linear([[1.0, -1.0]], graph.relu(both)))))
    chained = share(system)
    assert chained.neurons == 3 and chained.radius[2] >= 0.99e-4


def test_the_gap_between_twins_has_both_their_radii():
    model = graph.Graph(1, graph.relu(X))
    atoms = margins_of(model(X + 0.1) - model(X))
    whole, executions = Lowering().traced(atoms, np.zeros(1), np.ones(1), None)
    whole.radius[:] = 0.25
    tighten(whole, Clock())
    system, twins = joint(whole, *paired(whole, executions))
    assert system.radius[twins[twins[:, GAP] >= 0, GAP]].min() >= 0.5


def test_the_budget_finds_the_least_value_inside_a_neurons_range():
    system = folded(graph.relu(X))
    centred = replace(proposal(system, [0.0, 0.0], 1.0), point=np.array([0.5, 0.0, 0.0]))
    assert budget.terms(system, centred).sum() <= 0


@pytest.mark.parametrize("price", [1e-3, 0.5, 1.0])
def test_a_budget_value_pays_for_the_prices_that_it_raises(price):
    """The least is -1. Unpaid, the parabola would lift the bound above that."""
    system = folded(-graph.relu(X))
    offer = proposal(system, [-0.5, 1.0], 1.0, price)
    assert -np.inf < budget.lower_bound(system, offer) <= -1
    far = replace(offer, point=np.array([5.0, 0.0, 0.0]))
    assert budget.lower_bound(system, far) <= -1
    light = proposal(system, [-0.005, 0.01], 0.01, price / 100)
    assert budget.lower_bound(system, light) == pytest.approx(budget.lower_bound(system, offer))


def test_a_budget_value_does_not_trust_its_eigenvalue(monkeypatch):
    system = folded(-graph.relu(X))
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda _: [0.0])
    assert budget.lower_bound(system, proposal(system, [-0.5, 1.0], 1.0, 0.5)) == -np.inf


@pytest.mark.parametrize("dense", [0, 10**6])
def test_the_budgets_matrix_is_the_same_dense_and_sparse(dense, monkeypatch):
    monkeypatch.setattr(definite, "_DENSE", dense)
    rng = np.random.default_rng(0)
    system = fold(bounded(random_network(rng, (5, 6, 6, 6, 1))))
    bent, size = budget.is_open(system), system.inputs + system.rows
    slope, curvature = rng.random(system.rows), rng.random(system.rows) * bent
    price, scale = rng.uniform(1, 2, size), 2.0 ** rng.integers(-3, 1, bent.sum())
    rows = sparse.csr_array((system.weights, system.columns, system.starts), (system.rows, size))
    h, w = np.eye(size) * np.append(np.ones(system.inputs), bent), np.zeros((system.rows, size))
    for i, row in enumerate(rows.toarray()):
        w[i] = row @ h
        h[system.inputs + i] += slope[i] * w[i]
    b = (np.sqrt(curvature)[:, None] * w / np.sqrt(price))[bent] * scale[:, None]
    matrix = definite.minus_gram(system, bent, slope, curvature, price, scale)
    assert np.allclose(np.tril(matrix), -np.tril(b @ b.T))
