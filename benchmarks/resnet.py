"""Linear bounds on a generated residual network of about 100,000 neurons: seconds and memory.

    python benchmarks/resnet.py [--eps 0.0005] [--seconds 60] [--threads 2]

It first runs the prover under the time limit, then times each phase of the bounds by itself.
"""

import argparse
import resource
import time

import numpy as np
from scipy import sparse

from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.prover import Rabbit
from caisar.backends.rabbit.warm import warm_up
from caisar.nir import graph
from caisar.nir.confirm import confirm
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, any_of
from caisar.nir.query import Box, Query

STAGES = ((16, 32, 1), (32, 16, 2), (64, 8, 2))
"""Channels, side and blocks."""


def convolution(rng, node, side, channels, stride=1, size=3, gain=1.0):
    """A padded convolution with random filters, as a sparse matrix."""
    before, matrix = node.size // side**2, 0
    shifts = [sparse.eye_array(side, k=k - size // 2).tocsr()[::stride] for k in range(size)]
    for down in shifts:
        for across in shifts:
            filters = rng.normal(size=(channels, before)) * gain / np.sqrt(before * size**2)
            matrix = matrix + sparse.kron(filters, sparse.kron(down, across, "csr"), "csr")
    bias = np.repeat(rng.normal(size=channels) * 0.1, (side // stride) ** 2)
    return graph.linear(matrix, node) + bias


def residual_network(rng):
    node, side = graph.relu(convolution(rng, graph.free(3 * 32 * 32), 32, 16)), 32
    neurons = node.size
    for channels, after, blocks in STAGES:
        for _ in range(blocks):
            stride = side // after
            inner = graph.relu(convolution(rng, node, side, channels, stride))
            skip = node if stride == 1 else convolution(rng, node, side, channels, stride, size=1)
            node, side = (
                graph.relu(skip + convolution(rng, inner, after, channels, gain=0.5)),
                after,
            )
            neurons += 2 * node.size
    scores = graph.linear(rng.normal(size=(10, node.size)) / np.sqrt(node.size), node)
    return graph.Graph(3 * 32 * 32, scores), neurons


def robustness(model, image, eps):
    label = int(values([model.output], image[None])[0].argmax())
    scores = model(model.input)
    margins = graph.take(scores, np.delete(np.arange(10), label)) - graph.take(scores, [label])
    box = Box(graph.constant(image - eps), graph.constant(image + eps))
    return Query(box, any_of(Atom(margins, k, strict=False) for k in range(9)))


def report(name, start):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.monotonic() - start:.1f} s, peak so far {peak:.2f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eps", type=float, default=0.0005)
    parser.add_argument("--seconds", type=float, default=60.0)
    parser.add_argument("--threads", type=int, default=2)
    options, rng, start = parser.parse_args(), np.random.default_rng(0), time.monotonic()
    model, neurons = residual_network(rng)
    query = robustness(model, rng.random(model.input_size), options.eps)
    warm_up()
    report(f"{neurons} neurons", start)

    budget, start = Budget(options.seconds, threads=options.threads), time.monotonic()
    *_, last = Rabbit(Settings()).prove([query], budget, lambda _, x: confirm(query, x))
    report(f"{last.result.verdict.value} under a limit of {options.seconds:g} s", start)

    start = time.monotonic()
    system = Problem(query, Lowering()).lowered(range(9))
    report(f"lowering to {len(system.weights)} weights", start)
    start = time.monotonic()
    tighten(system, Clock().within(options.seconds), options.threads)
    report(f"linear bounds, least margin {system.lower[system.neurons :].min():.3g}", start)


if __name__ == "__main__":
    main()
