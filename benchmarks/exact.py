"""CPU seconds that the rational decision procedure takes on small networks and exact ties.

Run `python benchmarks/exact.py`.
"""

import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from caisar.backends.rabbit.exact.search import Outcome, decide
from caisar.nir import graph
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, all_of
from caisar.nir.query import Box, Query

SECONDS = 20


def network(sizes: tuple[int, ...], positive: bool = False) -> graph.Graph:
    rng = np.random.default_rng(0)
    node = graph.free(sizes[0])
    for layer, (before, after) in enumerate(pairwise(sizes)):
        weights = rng.normal(size=(after, before)).astype(np.float32) / before**0.5
        weights = np.abs(weights) if positive else weights
        node = graph.linear(weights, graph.relu(node) if layer else node)
        node = node + rng.normal(size=after).astype(np.float32) / 4 - (positive and layer > 0)
    return graph.Graph(sizes[0], node)


def cube(size: int) -> Box:
    return Box(graph.constant(-np.ones(size)), graph.constant(np.ones(size)))


def cases() -> Iterator[tuple[str, Query]]:
    for sizes in [(3, 12, 12, 1), (5, 18, 18, 1), (4, 16, 16, 16, 1), (20, 30, 1)]:
        y = network(sizes).output
        corners = np.random.default_rng(0).uniform(-3, 3, (100_000, sizes[0])).clip(-1, 1)
        seen = values([y], corners)[0]
        above = y - (seen.max() + 0.15 * np.ptp(seen))
        yield f"bound {sizes}", Query(cube(sizes[0]), Atom(above, 0, strict=True))
        yield f"plateau {sizes}", Query(cube(sizes[0]), Atom(graph.relu(above), 0, strict=True))
        yield f"reach {sizes}", Query(cube(sizes[0]), Atom(y - seen.max(), 0, strict=True))
    for sizes in [(3, 6, 1), (3, 10, 10, 1), (6, 20, 20, 1)]:
        yield f"monotone {sizes}", monotone(network(sizes, positive=True))
    for sizes in [(2, 4, 1), (3, 8, 1), (3, 6, 6, 1)]:
        model = network(sizes)  # Monotone through a steep skip connection, not layer by layer.
        steep = graph.Graph(sizes[0], model.output + graph.take(model.input, [0]) * 4.0)
        yield f"monotone, mixed signs {sizes}", monotone(steep)


def monotone(model: graph.Graph) -> Query:
    """Can the output fall when the first input rises? It ties wherever that input stays."""
    x = graph.free(model.input_size + 1)
    a, b = graph.take(x, range(x.size - 1)), graph.take(x, [x.size - 1, *range(1, x.size - 1)])
    falls = all_of([Atom(b - a, 0, strict=False), Atom(model(a) - model(b), 0, strict=True)])
    return Query(cube(x.size), falls)


if __name__ == "__main__":
    for name, query in cases():
        began = time.process_time()
        answer = decide(query, query.violation, time.monotonic() + SECONDS)
        shown = answer.name.lower() if isinstance(answer, Outcome) else "satisfiable"
        print(f"{name:40} {shown:14} {time.process_time() - began:6.2f} s", flush=True)
