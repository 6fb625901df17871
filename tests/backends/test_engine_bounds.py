"""Each step from a graph to a checked bound, against sampling and against rationals."""

from fractions import Fraction

import numpy as np
import pytest
from support.graphs import random_graph, random_network
from support.seeds import seeded
from support.systems import assert_within, bounded, margins_of, points, rows_at

from caisar.backends.rabbit.bounding import relax
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.checker import certify, new_sums
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.fold import fold
from caisar.backends.rabbit.bounding.refine import refine
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.system import LINEAR
from caisar.nir import curves, graph
from caisar.nir.curves import Curve
from caisar.nir.evaluate import values
from caisar.nir.rational import exactly

each_curve = pytest.mark.parametrize("curve", Curve, ids=lambda curve: curve.name)


def stretches(rng, curve, count=60):
    """Ranges on which the curve is defined, each with a fine grid that holds the pivot."""
    while count:
        lower, upper = np.sort(rng.normal(size=2) * rng.choice([0.01, 1, 5]) + rng.normal())
        if relax.is_defined(int(curve), lower, upper):
            count -= 1
            yield lower, upper, np.append(np.linspace(lower, upper, 2001), np.clip(0, lower, upper))


def certified(system, multipliers, lower, upper):
    bounds = np.zeros(LANES)
    arrays = (np.ascontiguousarray(x, np.float32) for x in (multipliers, lower, upper))
    certify(system, new_sums(system), *arrays, np.arange(LANES), bounds)
    return bounds


@each_curve
def test_floor_is_just_under_the_least_value(curve):
    rng = np.random.default_rng(curve)
    for lower, upper, z in stretches(rng, curve):
        g, a = rng.normal(size=2)
        seen = g * curves.value(curve, z) - a * z
        floor = relax.floor(int(curve), g, a, lower, upper)
        assert seen.min() - 0.02 * np.ptp(seen) - 1e-9 <= floor <= seen.min()


@pytest.mark.parametrize("curve", [Curve.RELU, Curve.SQUARE, Curve.RECIPROCAL])
def test_floor_allows_for_its_own_rounding(curve):
    exact = {Curve.RELU: lambda z: z, Curve.SQUARE: lambda z: z * z}.get(curve, lambda z: 1 / z)
    for g, a, z in np.random.default_rng(0).uniform(0.1, 9, (200, 3)):
        truth = Fraction(g) * exact(Fraction(z)) - Fraction(a) * Fraction(z)
        assert Fraction(relax.floor(int(curve), g, a, z, z)) <= truth


@each_curve
def test_a_curve_lies_between_its_lines_and_within_its_span(curve):
    for lower, upper, z in stretches(np.random.default_rng(curve), curve):
        (under, below), (over, above) = (
            relax.line(int(curve), s, lower, upper) for s in (1.0, -1.0)
        )
        assert_within(curves.value(curve, z), under * z + below, over * z + above)
        assert_within(curves.value(curve, z), *relax.span(int(curve), lower, upper))


@seeded(20)
def test_lowering_keeps_the_function_and_bounds_hold_every_row(seed):
    rng = np.random.default_rng(seed)
    model, t = random_graph(rng), points(rng, 3)
    system = bounded(model, 0.3)
    z = rows_at(system, t)
    assert np.allclose(z[:, system.neurons :], values([model.output], 0.3 * t)[0])
    assert_within(z, system.lower, system.upper)
    assert (abs(z) <= system.mass).all()


def test_bounds_are_exact_on_a_linear_network_and_the_same_on_two_threads():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(40, 5)), rng.normal(size=(20, 40))
    atoms = margins_of(graph.linear(second, graph.linear(first, graph.free(5))))
    for threads in (1, 2):
        system = Lowering().system(atoms, np.zeros(5), np.ones(5), None)
        tighten(system, Clock(), threads)
        assert np.allclose(system.upper[system.neurons :], abs(second @ first).sum(axis=1))
        assert np.allclose(system.lower[system.neurons :], -abs(second @ first).sum(axis=1))


@seeded(20)
@pytest.mark.parametrize(
    "reduce", [fold, lambda s: refine(fold(s), Clock())], ids=["fold", "refine"]
)
def test_reduction_keeps_the_outputs_and_its_bounds_hold(reduce, seed):
    rng = np.random.default_rng(seed)
    model = random_graph(rng) if seed % 2 else random_network(rng, (3, 12, 12, 12, 3))
    system, t = reduce(bounded(model, 0.3)), points(rng, 3)
    z = rows_at(system, t)
    assert np.allclose(z[:, system.neurons :], values([model.output], 0.3 * t)[0])
    assert_within(z, system.lower, system.upper)


@pytest.mark.parametrize("threads", [1, 2])
def test_refinement_narrows_a_deep_network(threads):
    system = fold(bounded(random_network(np.random.default_rng(0), (4, 20, 20, 20, 20, 2))))
    widths = [
        (s.upper - s.lower)[s.curve != LINEAR].sum()
        for s in (system, refine(system, Clock(), threads=threads))
    ]
    assert widths[1] < 0.9 * widths[0]


@seeded(20)
def test_the_checker_is_sound_for_any_multipliers_within_any_splits(seed):
    rng = np.random.default_rng(seed)
    system = fold(bounded(random_graph(rng, steps=3), 0.3))
    z, neurons = rows_at(system, points(rng, 3, 2000)), system.neurons
    multipliers = rng.normal(size=(system.rows, LANES)) * np.geomspace(1e-3, 1, LANES)
    multipliers[neurons:] = rng.normal(size=(system.outputs, LANES))
    # Each lane is confined to a neighbourhood of one of the points.
    reach = rng.random((2, system.rows, LANES)) * np.ptp(z, axis=0)[:, None] + 1e-5
    lower, upper = z[:LANES].T - reach[0], z[:LANES].T + reach[1]
    lower[neurons:], upper[neurons:] = 0.0, np.inf
    for lane, bound in enumerate(certified(system, multipliers, lower, upper)):
        inside = ((lower[:, lane] <= z) & (z <= upper[:, lane]))[:, :neurons].all(axis=1)
        weights = multipliers[neurons:, lane].astype(np.float32).clip(0)
        assert -np.inf < bound <= (z[inside, neurons:] @ weights).min()


@seeded(10)
def test_bounds_allow_for_cancellation(seed):
    """The output is what rounding loses of two huge sums, so only the error terms can hold it."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(6, 1)) * 1e8, rng.normal(size=(1, 6)) * 1e8
    inner = graph.linear(second, graph.relu(graph.linear(first, graph.free(1)) + 1e9))
    output = inner - graph.linear(second @ first, graph.free(1)) - second.sum() * 1e9
    whole = bounded(graph.Graph(1, output))
    folded, ends = fold(whole), np.tile([[0.0], [np.inf]], LANES)
    bound = certified(folded, np.ones((1, LANES)), ends[:1], ends[1:])[0]
    for t in (-1.0, 0.3, 1.0):
        truth = exactly([output], np.array([t]))[0][0]
        assert max(bound, whole.lower[-1]) <= truth <= whole.upper[-1]
        assert abs(truth - Fraction(rows_at(folded, np.array([[t]]))[0, 0])) <= folded.radius[0]
