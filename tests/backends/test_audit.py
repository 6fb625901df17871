"""RABBit from end to end: against the oracle, and on queries that hold by a hair at one point."""

import numpy as np
import pytest
from support import oracle
from support.cases import FAMILIES
from support.graphs import random_graph, random_network
from support.queries import fixed_box, samples
from support.seeds import seeded

from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.default import methods, survey
from caisar.backends.rabbit.prover import Rabbit
from caisar.nir import graph, interval
from caisar.nir.confirm import confirm, holds
from caisar.nir.curves import Curve
from caisar.nir.evaluate import enclose, values
from caisar.nir.formula import TRUE, Atom, all_of, at_least
from caisar.nir.query import Query
from caisar.nir.result import Verdict


def last_word(query, seconds, attack=False, takes_witnesses=True):
    """Where no witness is taken, nothing ends the search but a proof or the time."""
    prover = Rabbit(Settings(attack=attack, measure=True, device="cpu"))
    prover.refusal(query)
    *_, last = prover.prove(
        [query],
        Budget(seconds, threads=2),
        lambda _, point, only=None: confirm(query, point) if takes_witnesses else None,
    )
    return last.result


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@seeded(4)
def test_it_agrees_with_the_oracle(family, seed):
    case = family(np.random.default_rng(seed))
    result = last_word(case.query, 0.2 if case.violated is None else 60, attack=seed % 2 == 0)
    if case.violated is not None:
        assert result.verdict is (Verdict.INVALID if case.violated else Verdict.VALID)
    if case.count:
        assert result.count.lower <= case.count[1] and result.count.upper >= case.count[0]
        for verdict, fails in zip(result.count.rows, case.alone, strict=True):
            assert not (fails and verdict is Verdict.VALID)
        for core in result.count.cores:
            assert not oracle.is_violated(case.query, all_of(atom for _, atom in core))


def two_layers(rng, first, biases, scales=1.0):
    """The scales of the first neurons cancel in the next layer."""
    scales = np.broadcast_to(scales, len(first))
    inner = graph.linear(first * scales[:, None], graph.free(first.shape[1])) + biases * scales
    second = graph.linear(rng.normal(size=(5, len(first))) / scales, graph.relu(inner))
    return graph.Graph(first.shape[1], graph.linear(rng.normal(size=(2, 5)), graph.relu(second)))


def badly_scaled(rng):
    scales = 10.0 ** rng.uniform(-12, 12, 6)
    return two_layers(rng, rng.normal(size=(6, 3)), 0.3 * rng.normal(size=6), scales)


def repeated(rng):
    """Each neuron has a near copy and an opposite."""
    rows = rng.normal(size=(3, 4))
    rows = np.vstack([rows, rows + 1e-4 * rng.normal(size=rows.shape), -rows])
    return two_layers(rng, rows[:, :3], 0.3 * rows[:, 3])


def pixelwise(rng):
    first = np.repeat(np.eye(3), 3, axis=0) + rng.choice([0, 1e-5]) * rng.normal(size=(9, 3))
    return two_layers(rng, first, rng.choice([0, 0.1, 0.1001, -0.2], 9))


def smooth(rng):
    return random_network(rng, (3, 5, 4, 2), Curve(rng.choice([Curve.TANH, Curve.SQUARE])))


def mixed(rng):
    return random_graph(rng, outputs=2, steps=4)


def peak(rng, box, height):
    """The best point of a random search whose steps shrink."""
    tried = samples(rng, box, 500)
    for step in np.geomspace(0.5, 1e-7, 40):
        best = tried[height(tried).argmax()]
        moves = step * rng.normal(size=(100, box.size)) * (rng.random((100, box.size)) < 0.6)
        tried = np.vstack([best, np.clip(best + moves, -0.5, 0.5)])
    return best


def planted(rng, outputs, in_ball):
    """A box, an assumption, and atoms that all hold at one point, but at hardly any other."""
    x, box = graph.free(3), fixed_box([-0.5] * 3, [0.5] * 3)
    y, room = graph.concat(outputs), -graph.linear(np.ones((1, 3)), x * x) + 0.2
    typical = np.median(values([y], samples(rng, box, 50))[0], axis=0)

    def height(points):
        seen, spare = values([y, room], points)
        return np.where(in_ball & (spare[:, 0] < 1e-9), -np.inf, (seen - typical).min(axis=1))

    point = peak(rng, box, height)
    levels = enclose([y], interval.point(point))[0].lower[0]
    parts = [Atom(node - level, 0, False) for node, level in zip(outputs, levels, strict=True)]
    assumption = Atom(room, 0, False) if in_ball else TRUE
    assert all(holds([assumption, *parts], point))
    return box, assumption, parts


each_model = pytest.mark.parametrize("make", [badly_scaled, repeated, pixelwise, smooth, mixed])


@each_model
@seeded(4)
def test_a_peak_that_is_reached_by_a_hair_is_not_refuted(make, seed):
    rng = np.random.default_rng(seed)
    model, x = make(rng), graph.free(3)
    y = model(x) - model(x * 0.9 + 0.05) if seed % 2 else model(x)
    box, assumption, parts = planted(rng, [graph.take(y, [0])], in_ball=seed % 4 > 1)
    result = last_word(Query(box, parts[0], assumption), 0.1, takes_witnesses=False)
    assert result.verdict is not Verdict.VALID


@each_model
@seeded(2)
@pytest.mark.parametrize("few", [0, 6], ids=["neurons", "boxes"])
def test_rows_that_all_fail_by_a_hair_are_not_counted(make, seed, few, monkeypatch):
    for module in (methods, survey):
        monkeypatch.setattr(module, "FEW", few)
    rng = np.random.default_rng(seed)
    model, rows = make(rng), 0.3 * rng.normal(size=(4, 3)) * [0, 1, 1]
    outputs = [graph.take(model(graph.free(3) + row), [k % 2]) for k, row in enumerate(rows)]
    box, assumption, parts = planted(rng, outputs, in_ball=seed % 2 == 1)
    query = Query(box, at_least(4, parts), assumption, tuple(parts))
    assert last_word(query, 0.3, takes_witnesses=False).count.lower == 0
