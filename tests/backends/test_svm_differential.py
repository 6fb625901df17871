"""Proofs alone, on odd SVMs and on boxes that only just hold a confirmed counterexample."""

from dataclasses import replace

import numpy as np
from support.queries import loses, results
from support.seeds import seeded

from caisar.backends.interval import IntervalProver
from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.pruning import pruned
from caisar.backends.rabbit.svm import screen
from caisar.models.ovo_model import Action, Step, Svm
from caisar.nir import graph
from caisar.nir.confirm import confirm, holds
from caisar.nir.evaluate import values
from caisar.nir.formula import any_of, negate
from caisar.nir.kernel import LinearKernel, PolynomialKernel, RbfKernel
from caisar.nir.query import Box, Query
from caisar.nir.result import Verdict


def odd_svm(rng, seed):
    """A model, and the middle and the half width of the inputs on which its classes meet."""
    inputs, classes = int(rng.integers(1, 6)), int(rng.integers(2, 6))
    each, width, steps = int(rng.choice([1, 3, 30])), inputs, []
    unit = 10.0 ** rng.choice([0, 0, -3, 4, -20, 20])
    middle = unit * rng.choice([0, 0, 0, 3, -1e6]) * rng.uniform(0.5, 1, inputs)
    if seed % 2:
        width = int(rng.integers(1, 5))
        steps = [Step(Action.PROJECT, rng.normal(size=width * inputs))]
        steps += [Step(Action.DIVIDE, rng.uniform(0.5, 3, width) * rng.choice([-1, 1], width))]
        steps = [Step(Action.SUBTRACT, middle), *steps][: rng.integers(1, 4)]
        width = width if len(steps) > 1 else inputs
    vectors = unit * rng.uniform(-1, 1, (classes * each, width)) + (0 if steps else middle)
    kernel = [
        LinearKernel(vectors),
        PolynomialKernel(
            vectors, 0.6 / unit**2, int(rng.integers(1, 11)), rng.choice([0, 1, -0.3])
        ),
        RbfKernel(vectors, 10 ** rng.uniform(-1.5, 1.2) / unit**2),
    ][seed % 3]
    dual = rng.normal(size=(classes - 1, len(vectors))) * 10.0 ** rng.choice([0, 0, -9, 9])
    intercepts = np.zeros(classes * (classes - 1) // 2)
    names, counts = tuple("abcde"[:classes]), (each,) * classes
    svm = Svm(kernel, names, counts, dual, intercepts, inputs, tuple(steps))
    (duels,) = values([svm.duels()], middle + unit * rng.uniform(-1, 1, (32, inputs)))
    return replace(svm, intercepts=-np.median(duels, axis=0)).graph(), middle, unit


def is_lost(model, points, label, top):
    (scores,) = values([model.output], points)
    return (scores >= scores[:, [label]]).sum(axis=1) > top


def nearest_loss(rng, model, centre, reach, label, top):
    """The point where the label is lost that is nearest along some rays, as a move."""
    rays = reach * rng.uniform(-2, 2, (200, centre.size)).clip(-1, 1)
    near, far = 0.0, 1.0
    if not is_lost(model, centre + rays, label, top).any():
        return None
    for _ in range(24):
        between = (near + far) / 2
        hit = is_lost(model, centre + between * rays, label, top).any()
        near, far = (near, between) if hit else (between, far)
    return far * rays[is_lost(model, centre + far * rays, label, top).argmax()]


def proved(queries):
    updates = screen(queries, Budget(0.2), None, Settings(attack=False))
    found = {update.index for update in updates if update.result.verdict is Verdict.VALID}
    by_intervals = results(IntervalProver(Settings(attack=False)), queries)
    return found | {i for i, result in enumerate(by_intervals) if result.verdict is Verdict.VALID}


def box_in_row(size):
    ends = graph.parameter(2 * size)
    return Box(graph.take(ends, range(size)), graph.take(ends, range(size, 2 * size)))


@seeded(24)
def test_no_box_with_a_counterexample_is_proved(seed):
    rng = np.random.default_rng(seed)
    model, middle, unit = odd_svm(rng, seed)
    top, y = int(rng.integers(1, min(3, model.output.size))), model(model.input)
    queries, points = [], []
    for centre in middle + unit * rng.uniform(-1, 1, (4, model.input_size)):
        label = int(values([y], centre)[0].argmax())
        reach = unit * rng.choice([0, 0.3, 1, 1], centre.size)
        if (move := nearest_loss(rng, model, centre, reach, label, top)) is not None:
            ends = np.sort([centre - move, centre + move], axis=0).ravel()
            queries.append(Query(box_in_row(centre.size), loses(y, label, top), row=ends))
            points.append(centre + move)
    for index in proved(queries):
        assert not confirm(queries[index], points[index]).violates


@seeded(12)
def test_pruning_keeps_every_failure_that_can_happen(seed):
    rng = np.random.default_rng(seed)
    model, middle, unit = odd_svm(rng, seed)
    rows, delta = middle + unit * rng.uniform(-1, 1, (5, model.input_size)), model.input
    labels = values([model.output], rows)[0].argmax(axis=1).tolist()
    move = nearest_loss(rng, model, rows[0], unit, labels[0], 1)
    move = np.full(delta.size, unit) if move is None else move
    runs = [model(delta + row) for row in rows[:3]] + [model(-delta + row) for row in rows[3:]]
    failures = [loses(y, label) for y, label in zip(runs, labels, strict=True)]
    failures.append(loses(runs[0] + runs[1], labels[0]))
    box = Box(graph.constant(-np.abs(move)), graph.constant(np.abs(move)))
    query = Query(box, any_of(failures), failures=tuple(failures))
    smaller = pruned(query, Budget(0.4))
    for x in [move, *(move * rng.uniform(-2, 2, (4, move.size)).clip(-1, 1))]:
        before, after = (holds([q.violation, *q.failures], x) for q in (query, smaller))
        assert all(None in pair or pair[0] == pair[1] for pair in zip(before, after, strict=True))


@seeded(8)
def test_exact_ties_on_a_grid_are_not_proved(seed):
    """With small whole numbers, duels are exactly 0 at many corners, and votes tie."""
    rng = np.random.default_rng(seed)
    classes = int(rng.integers(2, 6))
    vectors, dual = rng.integers(-1, 2, (classes, 2)), rng.integers(-1, 2, (classes - 1, classes))
    kernel = PolynomialKernel(vectors * 1.0, 1.0, 1 + seed % 3, float(seed % 2))
    intercepts = rng.integers(-2, 3, classes * (classes - 1) // 2) * 1.0
    model = Svm(kernel, tuple("abcde"[:classes]), (1,) * classes, dual * 1.0, intercepts, 2).graph()
    y = model(model.input)
    goals = [loses(y, label) for label in range(classes)]
    goals += [negate(goal) for goal in goals]
    corners = rng.integers(-2, 2, (2, 2)) * 1.0
    queries = [Query(box_in_row(2), g, row=np.r_[c, c + 1]) for g in goals for c in corners]
    for index in proved(queries):
        for step in np.mgrid[:3, :3].reshape(2, -1).T / 2:
            assert not confirm(queries[index], queries[index].row[:2] + step).violates
