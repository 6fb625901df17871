"""Queries as the compiler writes them, built by hand, and a way to run a prover on them."""

import numpy as np

from caisar.backends.protocol import Budget
from caisar.nir import boxes, graph
from caisar.nir.confirm import confirm
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, at_least
from caisar.nir.query import Box, Query
from caisar.nir.result import Result, Verdict


def fixed_box(lower, upper, integral=()):
    return Box(graph.constant(lower), graph.constant(upper), tuple(integral))


def loses(y, label, top=1):
    """At least `top` other classes score as high as the label."""
    margins = graph.take(y, [c for c in range(y.size) if c != label]) - graph.take(y, [label])
    return at_least(top, [Atom(margins, i, strict=False) for i in range(margins.size)])


def predictions(model, rows):
    return values([model.output], rows)[0].argmax(axis=1).tolist()


def robustness(model, rows, labels, eps, top=1, clip=None):
    """One query for each row. They share their box, and their formulas where labels agree."""
    row = graph.parameter(model.input_size)
    lower, upper = row - eps, row + eps
    if clip:
        lower, upper = graph.maximum(lower, clip[0]), graph.minimum(upper, clip[1])
    box, y = Box(lower, upper), model(graph.free(model.input_size))
    violations = {label: loses(y, label, top) for label in set(labels)}
    return [Query(box, violations[label], row=x) for x, label in zip(rows, labels, strict=True)]


def k_uap(model, rows, labels, eps, keep, top=1):
    """Under any one perturbation, at least `keep` of the rows keep their label."""
    delta = graph.free(model.input_size)
    pairs = zip(rows, labels, strict=True)
    failures = tuple(loses(model(graph.constant(x) + delta), label, top) for x, label in pairs)
    box = fixed_box(np.full(delta.size, -eps), np.full(delta.size, eps))
    return Query(box, at_least(len(failures) - keep + 1, failures), failures=failures)


def random_formula(rng, y, box, depth=2):
    """Weighted gates over atoms whose thresholds lie near the ends of the range of `y`."""
    if depth == 0:
        seen = values([y], samples(rng, box, 64))[0]
        sign = int(rng.choice([-1, 1]))
        reach = sign * rng.uniform(-0.3, 0.7) * (np.ptp(seen, axis=0) + 0.05)
        middle = (seen.min(axis=0) + seen.max(axis=0)) / 2
        return Atom(y - (middle + reach), int(rng.integers(y.size)), bool(rng.integers(2)), sign)
    parts = [random_formula(rng, y, box, rng.integers(depth)) for _ in range(rng.integers(2, 4))]
    weights = rng.integers(1, 4, len(parts)).tolist()
    return at_least(int(rng.integers(1, sum(weights) + 1)), parts, weights)


def samples(rng, box, count, row=None):
    """Points of the box; about a third of their coordinates lie on its faces."""
    within = boxes.inner(box, row)
    share = rng.uniform(-0.25, 1.25, (count, box.size))
    points = np.clip(
        within.lower + share * (within.upper - within.lower), within.lower, within.upper
    )
    points[:, list(box.integral)] = np.rint(points[:, list(box.integral)])
    return points


def updates(prover, queries, seconds=20.0):
    """All that the prover says, with witnesses confirmed as the scheduler would."""
    budget = Budget(seconds=seconds)
    return list(prover.prove(queries, budget, lambda i, point, _=None: confirm(queries[i], point)))


def results(prover, queries, seconds=20.0):
    """The last word on each query."""
    last = {update.index: update.result for update in updates(prover, queries, seconds)}
    return [last.get(i, Result(Verdict.TIMEOUT)) for i in range(len(queries))]
