"""The bounds that tie executions together, against sampling and against the exact optimum."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import hadamard
from support.graphs import random_network
from support.oracle import is_violated
from support.queries import fixed_box, results
from support.seeds import seeded
from support.systems import bounded

from caisar.backends.protocol import Settings
from caisar.backends.rabbit.bounding import budget
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.fold import fold
from caisar.backends.rabbit.bounding.refine import refine
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.bounding.sharpen import sharpen
from caisar.backends.rabbit.bounding.stacking import stack
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.splitting.quadratic import attempt, least
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.backends.rabbit.system import LINEAR
from caisar.nir import graph
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, all_of
from caisar.nir.query import Query
from caisar.nir.result import Verdict


def system_of(margins, inputs):
    """Each margin, a node of size 1 over [-1, 1]^inputs, as an execution of its own."""
    systems = []
    for margin in margins:
        atom = Atom(margin, 0, strict=False, sign=-1)
        whole = Lowering().system([atom], np.zeros(inputs), np.ones(inputs), None)
        tighten(whole, Clock())
        systems.append(fold(whole))
    return stack(systems, [(part, 0) for part in range(len(systems))])


def executions(rng, model, count, spread=0.5):
    delta = graph.free(model.input_size)
    centres = rng.normal(size=(count, model.input_size)) * spread
    centres[:, ::2] = 0  # As the background of an image, which all rows share.
    return [graph.take(model(delta + x), [k % model.output.size]) for k, x in enumerate(centres)]


def pixel_network(rng, inputs, leak):
    """Each first neuron follows one input, and some have the same kink or nearly."""
    follows = np.repeat(np.eye(inputs), 3, axis=0) * rng.uniform(0.5, 2, (3 * inputs, 1))
    kinks = rng.choice([0.2, 0.2001, 0.5, -0.3], 3 * inputs)
    first = graph.linear(follows + leak * rng.normal(size=follows.shape), graph.free(inputs))
    hidden = graph.relu(first - kinks * follows.sum(axis=1))
    return graph.Graph(inputs, random_network(rng, (3 * inputs, 4, 2))(hidden))


def points(rng, inputs):
    corners = np.array(list(product([-1.0, 1.0], repeat=inputs)))
    return np.concatenate([corners, rng.uniform(-1.2, 1.2, (2000, inputs)).clip(-1, 1)])


def run(system, t):
    """Every row's `z` with the radii left out, and how far the true one may be from it."""
    shape = (system.rows, system.inputs + system.rows)
    matrix = sparse.csr_array((system.weights, system.columns, system.starts), shape).toarray()
    known, doubt = np.zeros((len(t), shape[1])), np.zeros(shape[1])
    known[:, : system.inputs], z = t, np.zeros((len(t), system.rows))
    for i, row in enumerate(matrix):
        z[:, i] = known @ row + system.offset[i]
        known[:, system.inputs + i] = z[:, i] if system.curve[i] == LINEAR else z[:, i].clip(0)
        doubt[system.inputs + i] = abs(row) @ doubt + system.radius[i] + 1e-12
        assert (abs(known) @ abs(row) + abs(system.offset[i]) <= system.mass[i] + doubt.max()).all()
    return z, doubt[system.inputs :]


@pytest.mark.parametrize("leak", [0, 1e-5, 0.01])
@seeded(4)
def test_chained_neurons_keep_the_function_and_their_bounds(seed, leak):
    rng = np.random.default_rng(seed)
    margins = executions(rng, pixel_network(rng, 4, leak), 3, spread=0.1)
    plain = system_of(margins, 4)
    chained, t = share(plain), points(rng, 4)
    assert chained is not plain
    z, doubt = run(chained, t)
    assert (z >= chained.lower - doubt).all() and (z <= chained.upper + doubt).all()
    assert (abs(z[:, -3:] - np.hstack(values(margins, t))) <= doubt[-3:]).all()
    assert doubt[-3:].max() < 0.05


def test_a_neuron_that_two_executions_share_cancels():
    x = graph.free(1)
    margins = [graph.relu(x) - 0.2, -graph.relu(x * 2) + 0.6]
    trees = [Tree(s, [[0, 1]]) for s in (system_of(margins, 1), share(system_of(margins, 1)))]
    for tree in trees:
        tree.bound_roots(Clock())
    assert [tree.refuted[0] for tree in trees] == [False, True]


def random_proposal(rng, system):
    size, columns = system.rows, system.inputs + system.rows
    return budget.Proposal(
        rng.normal(size=size) * rng.choice([0.01, 1]),
        rng.uniform(-0.2, 1.2, size),
        rng.exponential(size=size) * 10 ** rng.uniform(-2, 1),
        rng.exponential(size=columns) * 10 ** rng.uniform(-2, 1),
        rng.uniform(-1, 1, columns),
    )


@seeded(6)
def test_the_quadratic_terms_are_under_the_lagrangian_at_every_point(seed):
    rng = np.random.default_rng(seed)
    system = system_of(executions(rng, random_network(rng, (3, 4, 3, 2)), 2), 3)
    t = points(rng, 3)
    z, _ = run(system, t)
    matrix = sparse.csr_array(
        (system.weights, system.columns, system.starts), (system.rows, 3 + system.rows)
    ).toarray()
    for _ in range(20):
        p = budget._admissible(system, random_proposal(rng, system))
        centre, known = np.zeros(system.rows), p.point.copy()
        for i, row in enumerate(matrix):
            centre[i] = known @ row + system.offset[i]
            known[3 + i] += p.slope[i] * centre[i]
        v = np.hstack([t, np.where(system.curve == LINEAR, z, z.clip(0)) - p.slope * z])
        objective = z[:, -2:] @ p.multipliers[-2:]
        taken = budget._definite_part(system, p)
        spent = (z - centre) ** 2 @ (p.curvature * taken) - (v - p.point) ** 2 @ p.price
        assert spent.max() <= 1e-9
        bound = budget.terms(system, replace(p, curvature=p.curvature * taken)).sum()
        assert bound <= (objective + spent).min() + 1e-9


def test_parabolas_that_overdraw_the_budget_are_left_out():
    """Each of two equal neurons fits the input's budget alone, and both together do not."""
    both = graph.relu(graph.linear([[1.0], [1.0]], graph.free(1)))
    system = system_of([graph.linear([[-1.0, -1.0]], both)], 1)
    for price, count in [(2.001, 2), (1.999, 1), (0.999, 0)]:
        proposal = budget.Proposal(*np.ones((3, 3)), np.full(4, price), np.zeros(4))
        assert budget._definite_part(system, budget._admissible(system, proposal)).sum() == count


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("field", ["multipliers", "slope", "curvature", "price", "point"])
def test_numbers_that_are_not_finite_prove_nothing_false(field, poison):
    rng = np.random.default_rng(0)
    margins = executions(rng, random_network(rng, (3, 4, 3, 2)), 2)
    system = system_of([m - values([m], np.zeros((1, 3)))[0][0] for m in margins], 3)
    proposal = random_proposal(rng, system)
    getattr(proposal, field)[:] = poison
    assert not budget.refutes(system, proposal)


def exact_optimum(margins, inputs):
    """Brackets the least, over the box, of the largest margin."""
    low, high, box = -20.0, 20.0, fixed_box(-np.ones(inputs), np.ones(inputs))
    for _ in range(13):
        level = (low + high) / 2
        reached = is_violated(Query(box, all_of(Atom(m - level, 0, False, -1) for m in margins)))
        low, high = (level, high) if reached is False else (low, level)
    return low, high


@seeded(3)
def test_the_shared_budget_proves_nothing_beyond_the_exact_optimum(seed):
    rng = np.random.default_rng(seed)
    margins = executions(rng, random_network(rng, (4, 5, 3, 2)), 2)
    _, high = exact_optimum(margins, 4)
    for leaves in (1, 64):
        false = system_of([margin - (high + 1e-4) for margin in margins], 4)
        assert not attempt(share(false), rng, Clock(), leaves).refuted


@pytest.mark.parametrize("seed", [0, 1])
def test_the_shared_budget_comes_near_the_exact_optimum(seed):
    """On these networks: the bound is not complete."""
    rng = np.random.default_rng(seed)
    margins = executions(rng, random_network(rng, (4, 5, 3, 2)), 2)
    low, _ = exact_optimum(margins, 4)
    true = system_of([margin - (low - 0.25) for margin in margins], 4)
    assert attempt(share(true), rng, Clock(), 64).refuted


def test_orthogonal_neurons_cannot_all_swing_at_once():
    """The sum of |H t| over a Hadamard matrix of order 16 is at most 64. Triangles allow 256."""
    swings = graph.linear(np.vstack([hadamard(16), -hadamard(16)]), graph.free(16))
    total = graph.linear(np.ones((1, 32)), graph.relu(swings))
    rng = np.random.default_rng(0)
    assert attempt(system_of([-total + 70.0], 16), rng, Clock()).refuted
    assert not attempt(system_of([-total + 64.0], 16), rng, Clock(), 8).refuted


@seeded(3)
def test_a_bound_on_one_output_stays_under_the_exact_optimum(seed):
    rng = np.random.default_rng(seed)
    margins = executions(rng, random_network(rng, (4, 6, 4, 1)), 1)
    system, (_, high) = system_of(margins, 4), exact_optimum(margins, 4)
    assert least(system, rng) <= high
    for _ in range(30):
        assert budget.lower_bound(system, random_proposal(rng, system)) <= high


def widths(system):
    return (system.upper - system.lower)[budget.is_open(system)].sum()


@pytest.mark.parametrize("threads", [1, 2])
@seeded(2)
def test_sharpened_bounds_hold_at_the_extremes_of_each_neuron(seed, threads):
    rng = np.random.default_rng(seed)
    refined = refine(fold(bounded(random_network(rng, (10, 24, 24, 24, 2)), 0.5)), Clock())
    system, t = sharpen(refined, Clock(), np.inf, threads), points(rng, 10)
    z, _ = run(system, t)
    assert (z >= system.lower - 1e-9).all() and (z <= system.upper + 1e-9).all()
    assert widths(system) < 0.95 * widths(refined)


def test_a_deep_network_is_proved_once_its_inner_bounds_are_sharpened():
    model = random_network(np.random.default_rng(0), (60, 40, 40, 40, 40, 40, 1))
    system, rng = refine(fold(bounded(model, 0.1)), Clock()), np.random.default_rng(0)
    before, after = least(system, rng), least(sharpen(system, Clock(), np.inf), rng)
    assert before < 1.5 * after < 0
    below = Atom(model(model.input) - 1.1 * after, 0, False, -1)
    query = Query(fixed_box([-0.1] * 60, [0.1] * 60), below)
    assert results(Rabbit(Settings()), [query], 60)[0].verdict is Verdict.VALID
