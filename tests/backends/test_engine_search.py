"""The two searches: children cover their parents, and nothing that can hold is refuted."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.graphs import random_graph, random_network
from support.queries import fixed_box, results
from support.seeds import seeded
from support.systems import assert_within, bounded, margins_of, points, rows_at

from caisar.backends.protocol import Settings
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.fold import fold
from caisar.backends.rabbit.bounding.twins import joint, paired
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.search.ascent import LOWER, UPPER
from caisar.backends.rabbit.splitting.clipping import clip, combine, least, pad, snap
from caisar.backends.rabbit.splitting.splitter import Splitter
from caisar.backends.rabbit.splitting.tree import IN_TREE, Tree
from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, all_of, any_of
from caisar.nir.query import Query
from caisar.nir.result import Verdict


def shifted(system, by):
    """The system with its margins raised."""
    more = np.append(np.zeros(system.neurons), by)
    names = ("offset", "lower", "upper")
    fields = {name: getattr(system, name) + more for name in names}
    return system._replace(mass=system.mass + abs(more), **fields)


def verdict(query, attack=True):
    return results(Rabbit(Settings(attack=attack)), [query], 60)[0].verdict


def open_boxes(splitter, rounds):
    """Terms, ends and row bounds of what is still open after each of so many small rounds."""
    for _ in range(rounds):
        if splitter.size:
            splitter._most = 5
            splitter._round(min(2, splitter.size))
            yield [splitter._parts(record) for record in splitter._boxes]


def assert_covered(splitter, t, z, holds, rows=slice(None)):
    """Each point at which the only term holds stays in an open box, within that box's bounds."""
    for boxes in open_boxes(splitter, 25):
        covered = np.zeros(len(t), bool)
        for alive, box, bounds in boxes:
            near = t[:, splitter.inputs]
            inside = holds & (alive[0] > 0) & ((box[0] <= near) & (near <= box[1])).all(axis=1)
            assert_within(z[inside][:, rows], *bounds.reshape(2, -1)[:, rows])
            covered |= inside
        assert splitter.abandoned[0] or (covered == holds).all()


def like_networks(rng, sizes, curve, noise):
    state = rng.integers(2**32)
    model = random_network(np.random.default_rng(state), sizes, curve)

    def disturb(node):
        if not isinstance(node.operator, graph.Linear):
            return node
        matrix = node.operator.matrix
        return graph.linear(matrix + noise * rng.normal(size=matrix.shape), *node.arguments)

    return model, graph.Graph(sizes[0], graph.rewrite([model.output], disturb)[0])


@seeded(16)
def test_the_tree_keeps_every_point_where_the_atoms_hold(seed):
    rng = np.random.default_rng(seed)
    model = random_graph(rng, outputs=2) if seed % 2 else random_network(rng, (3, 12, 12, 2))
    system = fold(bounded(model, 0.5))
    z = rows_at(system, points(rng, 3, 3000))
    centre = z[np.argsort(z[:, -2:].sum(axis=1))[60], -2:] + 1e-6
    tree = Tree(shifted(system, -centre), [[0, 1]])
    wanted = z[(z[:, -2:] <= centre).all(axis=1), None, :-2]
    tree.bound_roots(Clock())
    for _ in range(12):
        if not tree.abandoned[0]:
            states = tree.stack.states[: tree.size, :, :-2]
            inside = (states[:, LOWER] - 1e-9 <= wanted) & (wanted <= states[:, UPPER] + 1e-9)
            assert inside.all(axis=2).any(axis=1).all()
            tree._run(IN_TREE, 1, Clock())
    assert not tree.refuted[0]


@pytest.mark.parametrize("curve", [Curve.RELU, Curve.TANH])
def test_the_tree_refutes_a_margin_that_its_root_cannot(curve):
    rng = np.random.default_rng(1)
    system = fold(bounded(random_network(rng, (3, 8, 8, 1), curve)))
    seen = rows_at(system, points(rng, 3, 20_000))[:, -1]
    tree = Tree(shifted(system, 0.1 * np.ptp(seen) - seen.min()), [[0]])
    tree.bound_roots(Clock())
    assert not tree.refuted[0]
    tree._branch_together(Clock().within(60), 2, IN_TREE)
    assert tree.refuted[0] and tree.tally.closed[0] == pytest.approx(1)


@seeded(20)
def test_clipping_keeps_every_point_where_the_forms_are_not_positive(seed):
    rng = np.random.default_rng(seed)
    forms, t = rng.normal(size=(3, 4)), points(rng, 3, 5000)
    forms[:, -1] = 0.6 * abs(forms[:, :-1]).sum(axis=1) * [1, 0, -0.5]
    kept = t[(t @ forms[:, :-1].T + forms[:, -1] <= 0).all(axis=1)]
    box, weights = np.repeat([[-1.0], [1.0]], 3, axis=1), np.zeros(3)
    pad(forms)
    total = combine(forms, np.ones(3, bool), 0, box, weights)
    assert (weights >= 0).all() and least(total, box) >= least(forms[0], box)
    assert all(clip(form, box) for form in (*forms, total)) or not len(kept)
    assert ((box[0] <= kept) & (kept <= box[1])).all()


def test_snapping_keeps_the_whole_values_and_no_more():
    grid, box = np.array([[3.5, 0.0], [3.5, 0.0]]), np.array([[-0.8, -0.3], [0.5, 0.4]])
    assert snap(grid, box)
    assert 3.5 + 3.5 * box[:, 0] == pytest.approx([1, 5]) and box[:, 1].tolist() == [-0.3, 0.4]
    assert box[0, 0] <= -2.5 / 3.5 and box[1, 0] >= 1.5 / 3.5
    assert not snap(grid, np.array([[-0.1, 0.0], [0.1, 0.0]]))


@seeded(16)
def test_the_boxes_keep_every_point_where_the_atoms_hold(seed):
    rng = np.random.default_rng(seed)
    model = random_graph(rng) if seed % 2 else random_network(rng, (3, 12, 12, 3))
    system, t = fold(bounded(model, 0.5)), points(rng, 3, 3000)
    z = rows_at(system, t)
    system = shifted(system, -z[np.argsort(z[:, -3:].sum(axis=1))[200], -3:] - 1e-6)
    z = rows_at(system, t)
    splitter = Splitter(system, 1, [[0, 1]], np.zeros((2, 3)))
    assert_covered(splitter, t, z, (z[:, -3:] <= 0).all(axis=1))


@seeded(6)
@pytest.mark.parametrize("curve", [Curve.RELU, Curve.SIGMOID, Curve.SQUARE, Curve.SIGN])
def test_joint_bounds_hold_the_differences_under_an_assumption(curve, seed):
    rng = np.random.default_rng(seed)
    one, other = like_networks(rng, (2, 6, 6, 1), curve, 0.05 * (seed % 2))
    x, t = graph.free(3), points(rng, 3, 3000)
    apart = graph.take(x, [1]) - graph.take(x, [2])
    change = other(graph.take(x, [0, 2])) - one(graph.take(x, [0, 1]))
    limits = graph.concat([apart, -apart - 0.5 ** (seed % 3), change])
    seen = values([limits], t)[0]
    assumed = (seen[:, :2] <= 0).all(axis=1)
    limits = limits - [0, 0, np.quantile(seen[assumed, 2], 0.2) + 1e-6]
    whole, executions = Lowering().traced(margins_of(limits), np.zeros(3), np.ones(3), None)
    tighten(whole, Clock())
    system, twins = joint(whole, *paired(whole, executions))
    linked = np.flatnonzero(twins[:, 0] >= 0)
    assert len(linked) == 12
    # With the weights of `h' - h` itself, the system is the same function.
    exact = system._replace(weights=system.weights.copy())
    for i in linked:
        entries = slice(*system.starts[i : i + 2])
        rows = system.columns[entries] - 3
        exact.weights[entries] = 1.0 * (rows == twins[i, 1]) - (rows == twins[i, 0])
    z = rows_at(exact, t)
    assert np.allclose(z[:, -3:], values([limits], t)[0])
    splitter = Splitter(system, 2, [[0]], np.zeros((2, 3)), twins)
    # The bounds of such a row are those of either form, and are found anew for each box.
    assert_covered(splitter, t, z, (z[:, -3:] <= 0).all(axis=1), twins[:, 0] < 0)


def test_a_network_is_proved_close_to_its_copy_far_below_its_range():
    rng = np.random.default_rng(0)
    one, other = like_networks(rng, (10, 50, 50, 50, 1), Curve.RELU, 1e-5)
    change, box = one(one.input) - other(one.input), fixed_box(-np.ones(10), np.ones(10))
    t = points(rng, 10)
    tolerance, reached = 0.02 * np.ptp(values([one.output], t)[0]), values([change], t)[0].max()
    far = any_of([Atom(change - tolerance, 0, True), Atom(change + tolerance, 0, True, -1)])
    assert verdict(Query(box, far)) is Verdict.VALID
    assert verdict(Query(box, Atom(change - 0.9 * reached, 0, True))) is Verdict.INVALID


@seeded(6)
@pytest.mark.parametrize("attack", [True, False])
def test_one_hot_and_whole_inputs_agree_with_brute_force(attack, seed):
    """The network is too large for the procedure in rationals."""
    model = random_network(np.random.default_rng(seed), (7, 120, 120, 1))
    total = graph.linear([[1.0] * 5 + [0.0] * 2], model.input) - 1.0
    one_hot = all_of(Atom(total, 0, False, sign) for sign in (1, -1))
    box = fixed_box([0] * 5 + [-2, -2], [1] * 5 + [2, 2], integral=range(7))
    grid = [
        [*bits, *rest] for bits in np.eye(5) for rest in itertools.product(range(-2, 3), repeat=2)
    ]
    peak = values([model.output], np.array(grid))[0].max()
    for margin, expected in ((1e-4, Verdict.VALID), (-1e-4, Verdict.INVALID)):
        above = Atom(model(model.input) - (peak + margin), 0, True)
        assert verdict(Query(box, above, one_hot), attack) is expected


def test_a_candidate_is_rounded_to_one_category():
    total = graph.linear([[1.0, 1.0, 1.0, 0.0]], graph.free(4)) - 1.0
    query = Query(fixed_box([0] * 4, [1] * 4, range(3)), Atom(total, 0, True))
    query = replace(query, assumption=all_of(Atom(total, 0, False, sign) for sign in (1, -1)))
    problem = Problem(query, Lowering())
    assert problem.point(np.array([0.2, 0.6, 0.4, -1.0])).tolist() == [0, 1, 0, 0]
    assert problem.point(np.array([-0.2, -0.6, -0.4, 1.0])).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("attack", [True, False])
def test_a_value_unbounded_on_the_whole_box_is_bounded_on_its_parts(attack):
    x = graph.free(1)
    inverse = graph.mapped(
        Curve.RECIPROCAL, x * x - graph.relu(x) + graph.relu(x * 2.0) * 0.5 + 0.1
    )
    box = fixed_box([-3.0], [4.0])
    assert verdict(Query(box, Atom(inverse - 10.1, 0, True)), attack) is Verdict.VALID
    assert verdict(Query(box, Atom(inverse - 9.9, 0, True)), attack) is Verdict.INVALID


def test_a_value_that_is_undefined_somewhere_is_never_proved():
    logarithm = graph.mapped(Curve.LOG, graph.free(1))
    assert (
        verdict(Query(fixed_box([-1.0], [1.0]), Atom(logarithm - 5.0, 0, True))) is Verdict.UNKNOWN
    )
