import itertools
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from support.graphs import random_graph, random_network, random_vote
from support.queries import fixed_box, k_uap, predictions, results, robustness, samples
from support.seeds import seeded

from caisar.backends import interval as backend
from caisar.backends.interval import IntervalProver
from caisar.backends.interval_folding import Folder
from caisar.backends.protocol import Budget, Settings
from caisar.nir import boxes, graph
from caisar.nir.curves import Curve
from caisar.nir.evaluate import enclose, values
from caisar.nir.formula import TRUE, Atom
from caisar.nir.interval import Interval, point
from caisar.nir.kernel import LinearKernel
from caisar.nir.query import Query
from caisar.nir.rational import exactly
from caisar.nir.result import Verdict

X = graph.free(1)


def verdicts(queries, attack=True):
    return [result.verdict for result in results(IntervalProver(Settings(attack=attack)), queries)]


def folded(node, x, row=None):
    return enclose(Folder().fold([node]), x, row)[0][0]


@seeded(40)
def test_folding_keeps_the_function_and_never_loosens_its_bounds(seed):
    rng = np.random.default_rng(seed)
    model, row = random_graph(rng, smooth=seed % 2), rng.normal(size=3)
    y = model(graph.free(3) + graph.parameter(3)) - model(graph.free(3) * graph.parameter(3))
    box = fixed_box(*np.sort(rng.normal(size=(2, 3)), axis=0))
    tight, loose = folded(y, boxes.outer(box), row), enclose([y], boxes.outer(box), row)[0]
    points = samples(rng, box, 200)
    (seen,) = values([y], points, row)
    assert (tight.lower - 1e-9 <= seen).all() and (seen <= tight.upper + 1e-9).all()
    assert (loose.lower - 1e-6 <= tight.lower).all() and (tight.upper <= loose.upper + 1e-6).all()
    if not seed % 2:
        at, (exact,) = folded(y, point(points[0]), row), exactly([y], points[0], row)
        assert (at.lower <= exact).all() and (exact <= at.upper).all()


def test_a_margin_is_bounded_as_one_row_of_the_last_layer():
    y = graph.Graph(1, graph.linear([[1.0], [0.9]], graph.relu(X)) + np.array([0.01, 0]))(X)
    wins = Atom(graph.take(y, [1]) - graph.take(y, [0]), 0, strict=False)
    assert verdicts([Query(fixed_box([-1], [1]), wins)]) == [Verdict.VALID]


def test_a_duel_of_a_linear_svm_is_exact():
    rng = np.random.default_rng(0)
    vectors, weights = rng.normal(size=(20, 4)), rng.normal(size=(3, 20))
    duels = graph.linear(weights, LinearKernel(vectors)(graph.free(4)))
    bounds = folded(graph.Graph(4, duels)(graph.free(4)), Interval(-np.ones(4), np.ones(4)))
    assert np.allclose(bounds.upper, np.abs(weights @ vectors).sum(axis=1))


@pytest.mark.parametrize("sign", [1, -1])
def test_folding_does_not_lose_what_rounding_cancels(sign):
    y = graph.linear([[1, 1, -1]], graph.linear([[2.0**60], [1], [2.0**60]], X))
    query = Query(fixed_box([min(sign, 0)], [max(sign, 0)]), Atom(y - 0.75 * sign, 0, True, sign))
    assert verdicts([query]) == [Verdict.UNKNOWN]


def test_an_undefined_value_gives_no_verdict_even_where_it_cancels():
    root = graph.mapped(Curve.SQRT, X)
    query = Query(fixed_box([-2], [-1]), Atom(root - root + (root - root) - 1.0, 0, True))
    assert verdicts([query]) == [Verdict.UNKNOWN]


@pytest.mark.parametrize("make", [random_network, random_vote])
def test_batches_and_chunks_do_not_change_verdicts(make, monkeypatch):
    monkeypatch.setattr(backend, "_CHUNK_ELEMENTS", 30)
    rng = np.random.default_rng(2)
    model, rows = make(rng), rng.normal(size=(40, 3))
    queries = robustness(model, rows, [0, 1, 2, *predictions(model, rows[3:])], 0.3)
    together = verdicts(queries)
    assert together == [verdicts([query])[0] for query in queries]
    assert set(together) == {Verdict.VALID, Verdict.INVALID, Verdict.UNKNOWN}
    assert Verdict.INVALID not in verdicts(queries, attack=False)


def test_a_count_has_a_verdict_for_each_row():
    model = graph.Graph(1, graph.concat([X, -X]))
    query = k_uap(model, [[1.0], [0.1], [-1.0]], [0, 0, 0], eps=0.5, keep=1)
    (result,) = results(IntervalProver(Settings()), [query])
    assert (result.verdict, result.count.lower, result.count.upper) == (Verdict.VALID, 1, 2)
    assert result.count.rows == (Verdict.VALID, Verdict.UNKNOWN, Verdict.INVALID)
    assert result.witness.failures == {2}


def test_empty_boxes_and_boxes_without_floats():
    tenth = [Fraction(1, 10)]
    queries = [Query(fixed_box([1], [0]), TRUE), Query(fixed_box(tenth, tenth), TRUE)]
    assert verdicts(queries) == [Verdict.VALID, Verdict.INVALID]


def test_nothing_is_started_after_the_deadline_or_a_stop():
    stopped = Budget()
    stopped.stop.set()
    for budget in (Budget(deadline=0), Budget(seconds=0), stopped):
        stream = IntervalProver(Settings()).prove([Query(fixed_box([0], [1]), TRUE)], budget, None)
        assert list(stream) == []


@pytest.mark.parametrize("rows", [1, 40])
def test_a_query_is_dropped_within_a_pass_once_its_time_is_up(rows, monkeypatch):
    """Each look at this clock takes a second."""
    monkeypatch.setattr(backend, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    rng = np.random.default_rng(0)
    model, points = random_network(rng), rng.normal(size=(rows, 3))
    query = k_uap(model, points, predictions(model, points), 1e-6, keep=rows)
    prover = IntervalProver(Settings())
    told = [results(prover, [query], seconds)[0].verdict for seconds in (5, 10_000)]
    assert told == [Verdict.TIMEOUT, Verdict.VALID]


def test_queries_with_other_assumptions_are_not_batched_together():
    queries = [Query(fixed_box([0], [1]), TRUE, Atom(X - end, 0, True)) for end in (2.0, -2.0)]
    assert verdicts(queries) == [Verdict.VALID, Verdict.INVALID]
