"""The torch path against the numba one: on CPU tensors everywhere, and on a GPU if there is one."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.cases import PIECEWISE_LINEAR
from support.graphs import random_network
from support.queries import k_uap, predictions, results
from support.seeds import seeded

from caisar.backends.protocol import Settings
from caisar.backends.rabbit import prover
from caisar.backends.rabbit.bounding.checker import certify
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.stacking import constrained
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.gpu import device as devices
from caisar.backends.rabbit.gpu.ascent import Ascent
from caisar.backends.rabbit.gpu.batch import Batches
from caisar.backends.rabbit.gpu.blocks import Layout
from caisar.backends.rabbit.gpu.checker import Checker
from caisar.backends.rabbit.gpu.search import Searcher
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.search.ascent import LOWER, PARAMETER, UPPER, ascend
from caisar.backends.rabbit.splitting.branching import expand, fill_lanes
from caisar.backends.rabbit.splitting.tree import IN_TREE, Tree
from caisar.backends.rabbit.system import LINEAR
from caisar.nir.errors import InputError
from caisar.nir.result import Verdict

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return torch.device(request.param)


def random_tree(seed, eps=0.6):
    """Three executions under one constraint, with a linear row and some neurons split at random."""
    rng = np.random.default_rng(seed)
    model, rows = random_network(rng, (6, 12, 10, 4)), rng.normal(size=(3, 6))
    problem = Problem(k_uap(model, rows, predictions(model, rows), eps, 1), Lowering())
    for run in problem.executions:
        problem.bound(run, Clock())
    system = constrained(problem.margins(problem.open_atoms(*problem.query.failures)), 1)
    system.curve[rng.integers(system.neurons - 1)] = LINEAR
    sets = [rng.choice(system.outputs, rng.integers(1, 4), replace=False) for _ in range(LANES)]
    tree = Tree(system, sets)
    for lane, state in enumerate(tree.stack.states):
        unstable = np.flatnonzero((state[LOWER] < 0) & (state[UPPER] > 0))
        for row in rng.choice(unstable, min(lane // 2, len(unstable)), replace=False):
            state[rng.choice([LOWER, UPPER]), row] = state[PARAMETER, row] = 0
    fill_lanes(tree.lanes, tree.stack.states)
    return tree


def ascend_to_the_end(tree, pace):
    ascend(tree.net, tree.lanes, pace, np.full((1, LANES), np.inf, np.float32))


def checked(tree, multipliers):
    bounds, state = np.zeros(LANES), tree.lanes.state
    lanes = np.arange(LANES)
    certify(tree.system, tree.sums, multipliers, state[LOWER], state[UPPER], lanes, bounds)
    return bounds


def agreeing_lanes(ours, theirs):
    close = np.isclose(ours, theirs, rtol=2e-3, atol=2e-3)
    return close.reshape(-1, LANES).all(axis=0).mean()


@pytest.mark.parametrize("steps", [1, 2, 6])
@seeded(3)
def test_the_torch_step_is_the_numba_step(device, seed, steps):
    tree, pace = random_tree(seed), IN_TREE._replace(steps=steps)
    layout = Layout(tree.system, device)
    state = layout.put(tree.lanes.state[:3, layout.order].copy())
    bound, best, _ = Ascent(tree.net, layout, pace).ascend(state)
    ascend_to_the_end(tree, pace)
    # A step's length does not shrink with its gradient, so rounding can send a lane astray.
    assert agreeing_lanes(bound.cpu(), tree.lanes.bound[0]) > 0.8
    assert agreeing_lanes(best.cpu()[layout.place], tree.lanes.best) > 0.8
    moved = state[PARAMETER].cpu()[layout.place]
    assert agreeing_lanes(moved, tree.lanes.state[PARAMETER]) > 0.6


@seeded(4)
def test_the_torch_checker_is_the_numba_checker(device, seed):
    tree = random_tree(seed)
    layout, rng = Layout(tree.system, device), np.random.default_rng(seed)
    # Errors large enough to be missed if either side left them out.
    tree.system = tree.system._replace(slack=1e-4, radius=rng.uniform(0, 1e-3, tree.system.rows))
    ascend_to_the_end(tree, IN_TREE)
    multipliers = tree.lanes.best
    multipliers[:, ::2] = rng.normal(size=(tree.system.rows, LANES // 2))
    bent = np.flatnonzero(tree.system.curve != LINEAR)
    multipliers[rng.choice(bent, 3), [0, 2, 4]] = np.nan, np.inf, -np.inf
    lanes = (layout.put(x[layout.order]) for x in (multipliers, *tree.lanes.state[:2]))
    bounds = Checker(tree.system, layout).certify(*lanes).cpu().numpy()
    assert (bounds[[0, 2, 4]] == -np.inf).all()
    np.testing.assert_allclose(bounds, checked(tree, multipliers), rtol=0, atol=1e-12)


@seeded(3)
def test_a_batch_leaves_the_children_that_the_cpu_would(device, seed):
    ours, theirs, pace = random_tree(seed), random_tree(seed), IN_TREE._replace(steps=1)
    batches = Batches(ours, pace, device, lanes=LANES + 8, room=4 * LANES)
    batches.take(ours, LANES)
    batches.step()
    batches.give_back(ours, LANES)
    ascend_to_the_end(theirs, pace)
    theirs.push(theirs.stack)
    bounds = checked(theirs, theirs.lanes.best)
    theirs.size, _ = expand(theirs.net, theirs.lanes, bounds, theirs.stack, LANES, theirs.tally)

    def regions(tree):
        states, roots, shares = (field[: tree.size] for field in tree.stack[:3])
        return sorted(zip(roots, shares, states[:, :2].tolist(), strict=True))

    assert ours.size and regions(ours) == regions(theirs)
    for mine, other in zip(ours.tally, theirs.tally, strict=True):
        np.testing.assert_array_equal(mine, other)


@seeded(2)
def test_what_comes_back_and_what_was_closed_cover_each_root(device, seed):
    tree, searcher = random_tree(seed), Searcher(device, lanes=range(16, 17))
    for _ in range(3):
        assert searcher.search(tree, Clock(), IN_TREE._replace(steps=3))
        left = np.bincount(tree.stack.root[: tree.size], tree.stack.share[: tree.size], LANES)
        np.testing.assert_allclose(left + tree.tally.closed, 1)
    assert tree.tally.visited.sum() > LANES


@pytest.mark.parametrize("family", PIECEWISE_LINEAR, ids=lambda family: family.__name__)
@seeded(1)
def test_verdicts_agree_with_the_oracle_when_the_device_takes_every_tree(
    device, family, seed, monkeypatch
):
    monkeypatch.setattr(prover, "choose_device", lambda _: Searcher(device, range(16, 17)))
    case = family(np.random.default_rng(seed))
    (result,) = results(prover.Rabbit(Settings(attack=False, measure=True)), [case.query], 5)
    if case.violated is not None:
        assert result.verdict is not (Verdict.VALID if case.violated else Verdict.INVALID)
    if case.count:
        assert result.count.lower <= case.count[1] and case.count[0] <= result.count.upper


def test_under_auto_a_device_that_fails_leaves_the_tree_to_the_cpu(monkeypatch, caplog):
    def lose_subproblems(batches):
        batches._counts.zero_()

    monkeypatch.setattr(devices, "_searcher", lambda _: Searcher(torch.device("cpu")))
    monkeypatch.setattr(Batches, "step", lose_subproblems)
    tree, auto = random_tree(0), devices.choose_device("auto")
    tree.tally.visited[0] = 10**6
    while "do not add up" not in caplog.text:
        assert not auto.search(tree, Clock(), IN_TREE)
    assert tree.size == LANES


@pytest.mark.parametrize("name", ["tpu", "cuda:", "cuda:x", "cuda:99"] + ["cuda"] * (not HAS_GPU))
def test_a_bad_or_absent_device_is_an_input_error(name):
    with pytest.raises(InputError, match="--device"):
        prover.Rabbit(Settings(device=name))


def test_auto_does_not_load_torch_for_a_small_query():
    script = """if True:
        import sys
        from caisar.backends.protocol import Budget, Settings
        from caisar.backends.rabbit.prover import Rabbit
        from caisar.nir import formula, graph, query
        box = query.Box(graph.constant([-1.0]), graph.constant([1.0]))
        small = query.Query(box, formula.Atom(graph.relu(graph.free(1)) - 2.0, 0, True))
        (update,) = Rabbit(Settings()).prove([small], Budget(), lambda *_: None)
        print(update.result.verdict.name, "torch" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "VALID False\n"
