"""Linear bounds over many rows at once: they prove what the engine's do, and nothing false."""

from dataclasses import replace

import numpy as np
import pytest
from support.graphs import random_graph, random_network
from support.queries import k_uap, predictions, results, robustness, samples
from support.seeds import seeded

from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.pruning import pruned
from caisar.backends.rabbit.sweep import swept
from caisar.nir import graph
from caisar.nir.formula import FALSE, Atom
from caisar.nir.query import Box, Query
from caisar.nir.result import Verdict


def proved(queries):
    return set(swept(queries, Lowering(), Clock()))


def by_crown(queries):
    verdicts = results(Rabbit(Settings(altern="crown", attack=False)), queries)
    return {index for index, result in enumerate(verdicts) if result.verdict is Verdict.VALID}


@seeded(6)
def test_no_sample_of_a_proved_row_loses_its_label(seed):
    rng = np.random.default_rng(seed)
    model, rows = random_graph(rng), rng.normal(size=(60, 3)) * 3
    labels = predictions(model, rows)
    queries = robustness(model, rows, labels, 0.3)
    for index in proved(queries):
        points = samples(rng, queries[index].box, 200, rows[index])
        assert set(predictions(model, points)) == {labels[index]}


def test_it_proves_the_rows_that_crown_proves_one_by_one():
    rng = np.random.default_rng(0)
    model, rows = random_network(rng, (5, 12, 12, 2)), rng.normal(size=(80, 5))
    labels = predictions(model, rows)
    queries = robustness(model, rows, labels, 0.15)
    assert 0 < len(wanted := by_crown(queries)) < len(rows)
    assert proved(queries) == wanted


def test_a_batch_gets_the_verdicts_of_its_rows_taken_alone():
    rng, prover = np.random.default_rng(0), Rabbit(Settings())
    model, rows = random_network(rng, (5, 12, 2)), rng.normal(size=(40, 5))
    queries = robustness(model, rows, rng.integers(2, size=40).tolist(), 0.15)
    alone = [results(prover, [query])[0].verdict for query in queries]
    assert [result.verdict for result in results(prover, queries)] == alone


def test_a_count_of_many_rows_loses_those_that_crown_proves():
    rng = np.random.default_rng(0)
    model, rows = random_network(rng, (5, 12, 2)), rng.normal(size=(120, 5))
    labels = predictions(model, rows)
    failures = pruned(k_uap(model, rows, labels, 0.2, 60), Budget()).failures
    gone = {row for row, failure in enumerate(failures) if failure == FALSE}
    assert gone == by_crown(robustness(model, rows, labels, 0.2))


@pytest.mark.parametrize("scale", [1.0, 1e90, 1e200])
def test_a_row_that_only_touches_its_limit_is_not_proved(scale):
    row = graph.parameter(1)
    query = Query(Box(row - scale, row), Atom(graph.free(1) - scale, 0, False))
    queries = [replace(query, row=np.array([end * scale])) for end in (0.5, 1.0, 2.0)]
    assert proved(queries) == ({0} if scale < 1e100 else set())


def test_a_weight_that_underflows_does_not_hide_a_huge_input():
    row, faint = graph.parameter(1), graph.free(1) * 1e-200 * 1e-200
    query = Query(Box(row, row), Atom(faint - 1e-150, 0, False))
    assert not proved([replace(query, row=np.array([end])) for end in (1e298, 1e299, 1e300)])


def test_a_goal_that_reads_its_row_is_left_to_the_engine():
    row = graph.parameter(1)
    query = Query(Box(row - 1.0, row), Atom(graph.free(1) - row, 0, False))
    assert not proved([replace(query, row=np.array([end])) for end in (-3.0, -2.0, -1.0)])
