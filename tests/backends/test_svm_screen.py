import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest
from support import oracle
from support.graphs import random_network
from support.queries import fixed_box, k_uap, loses, predictions, robustness, samples
from support.seeds import seeded
from support.svms import KERNELS, random_svm

from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.pruning import pruned
from caisar.backends.rabbit.svm import screen
from caisar.models.ovo_model import Action, Step, Svm
from caisar.nir import graph
from caisar.nir.confirm import confirm, holds
from caisar.nir.evaluate import values
from caisar.nir.formula import FALSE, Atom, all_of
from caisar.nir.kernel import LinearKernel
from caisar.nir.query import Query
from caisar.nir.result import Verdict

SCALER = (Step(Action.SUBTRACT, np.full(3, 0.2)), Step(Action.DIVIDE, np.array([2, -0.7, 1.1])))
PROJECTION = (Step(Action.PROJECT, np.array([1, 0.3, 0, -0.2, 1, 0.1, 0, 0.4, -1])),)


def verdicts(queries, budget=None, attack=True):
    def check(index, point):
        return confirm(queries[index], point)

    updates = list(screen(queries, budget or Budget(), check, Settings(attack=attack)))
    assert len({update.index for update in updates}) == len(updates)
    found = {update.index: update.result.verdict for update in updates}
    return [found.get(index) for index in range(len(queries))]


def random_queries(rng, model, eps, top=1, count=16):
    rows = rng.uniform(-1, 1, (count, model.input_size))
    return robustness(model, rows, predictions(model, rows), eps, top, clip=(-1, 1))


@pytest.mark.parametrize(("steps", "top"), [((), 1), ((), 2), (SCALER, 1), (PROJECTION, 1)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_no_sample_breaks_a_proved_row_and_most_rows_are_decided(kernel, steps, top):
    rng = np.random.default_rng(1)
    model = random_svm(rng, kernel, classes=4, steps=steps).graph()
    queries = random_queries(rng, model, 0.05 if steps is PROJECTION else 0.1, top)
    found = verdicts(queries)
    assert Verdict.VALID in found and found.count(None) <= len(found) // 3
    for query, verdict in zip(queries, found, strict=True):
        (scores,) = values([model.output], samples(rng, query.box, 1000, query.row))
        (label,) = predictions(model, query.row)
        if ((scores >= scores[:, [label]]).sum(axis=1) > top).any():
            assert verdict is not Verdict.VALID


@seeded(1)
@pytest.mark.parametrize("attack", [True, False])
def test_linear_svms_agree_with_the_exact_oracle(attack, seed):
    rng = np.random.default_rng(seed)
    queries = random_queries(rng, random_svm(rng, "linear", classes=4).graph(), 0.25, top=2)
    for query, verdict in zip(queries, verdicts(queries, attack=attack), strict=True):
        broken = Verdict.INVALID if attack else None
        assert (
            verdict
            is {True: broken, False: Verdict.VALID, None: verdict}[oracle.is_violated(query)]
        )


def line_duels(weights, intercepts):
    kernel = LinearKernel(np.eye(len(weights[0])))
    return graph.linear(weights, kernel(graph.free(len(weights[0])))) + intercepts


@pytest.mark.parametrize(("gap", "verdict"), [(0.2, Verdict.VALID), (-0.2, Verdict.INVALID)])
def test_duels_that_fall_one_by_one_may_not_fall_together(gap, verdict):
    duels = line_duels([[1, 1], [-3, 3]], [-1 - gap, -3])
    both = all_of(Atom(duels, i, strict=False) for i in range(2))
    assert verdicts([Query(fixed_box([-1, -1], [1, 1]), both)]) == [verdict]


def test_a_tied_vote_is_a_counterexample():
    # a beats b, b beats c, and a beats c only while x > 0: below, each has one win.
    coefficients = np.array([[0.0, 0, 0], [1, 0, 0]])
    kernel = LinearKernel(np.ones((3, 1)))
    model = Svm(kernel, ("a", "b", "c"), (1, 1, 1), coefficients, np.array([1.0, 0, 1]), 1).graph()
    queries = robustness(model, np.array([[0.5], [2.0]]), [0, 0], 1.0)
    assert verdicts(queries) == [Verdict.INVALID, Verdict.VALID]


def test_a_duel_that_just_reaches_zero_is_not_proved():
    query = Query(fixed_box([0.0], [1.0]), Atom(line_duels([[1.0]], [-1.0]), 0, strict=False))
    assert verdicts([query], attack=False) == [None]
    assert verdicts([query]) == [Verdict.INVALID]


def test_witnesses_meet_the_assumption():
    query = Query(fixed_box([0.0], [1.0]), Atom(line_duels([[1.0]], [-0.5]), 0, strict=True))
    open_box, low = (Atom(graph.free(1) - end, 0, True, -1) for end in (1.0, 0.25))
    found = verdicts([replace(query, assumption=open_box), replace(query, assumption=low)])
    assert found == [Verdict.INVALID, None]


def test_whole_coordinates_agree_with_brute_force():
    rng = np.random.default_rng(3)
    scaler = (Step(Action.DIVIDE, np.full(3, 8.0)),)
    model = random_svm(rng, "wide", steps=scaler).graph()
    rows = rng.integers(-3, 4, (20, 3)) * 1.0
    queries = robustness(model, rows, predictions(model, rows), 1.5)
    queries = [replace(q, box=replace(q.box, integral=(0, 1, 2))) for q in queries]
    moves = np.array(list(itertools.product([-1, 0, 1], repeat=3)))
    found = verdicts(queries)
    assert {Verdict.VALID, Verdict.INVALID} <= set(found)
    for query, verdict in zip(queries, found, strict=True):
        broken = any(confirm(query, query.row + move).violates for move in moves)
        assert verdict in (None, Verdict.INVALID if broken else Verdict.VALID)


def test_other_queries_and_spent_budgets_give_nothing():
    rng = np.random.default_rng(4)
    model = random_svm(rng, "wide").graph()
    others = [
        *random_queries(rng, random_network(rng), 0.01, count=2),
        k_uap(model, np.eye(3), [0] * 3, 0.1, 1),
    ]
    assert verdicts(others) == [None] * 3
    stop = threading.Event()
    stop.set()
    for budget in (Budget(deadline=0.0), Budget(stop=stop)):
        assert set(verdicts(random_queries(rng, model, 0.01), budget)) == {None}
    assert set(verdicts(random_queries(rng, model, 0.01), Budget(0.0))) == {Verdict.TIMEOUT}


@pytest.mark.parametrize("kernel", ["linear", "cube", "wide"])
def test_a_pruned_count_means_the_same_and_has_lost_its_robust_rows(kernel):
    rng = np.random.default_rng(6)
    model, rows = random_svm(rng, kernel).graph(), rng.uniform(-1, 1, (8, 3))
    query = k_uap(model, rows, predictions(model, rows), 0.08, keep=8)
    smaller = pruned(query, Budget())
    assert 0 < smaller.failures.count(FALSE) < len(rows)
    for x in samples(rng, query.box, 20):
        before, after = (holds([q.violation, *q.failures], x) for q in (query, smaller))
        assert before == after


def test_an_undefined_input_is_not_proved():
    model, x = random_svm(np.random.default_rng(5), "wide").graph(), graph.free(3)
    y = model(graph.constant(1.0) / x)
    box = fixed_box([-1.0] * 3, [1.0] * 3)
    assert Verdict.VALID not in verdicts([Query(box, loses(y, label)) for label in range(3)])


def test_a_point_that_only_floats_call_a_violation_is_no_counterexample():
    duel = line_duels([[1.0, 1.0]], [-1.0])  # At this point it is -2^-60, and floats say 0.
    query = Query(fixed_box([1.0, -(2.0**-60)], [1.0, -(2.0**-60)]), Atom(duel, 0, strict=False))
    assert verdicts([query]) == [None]
