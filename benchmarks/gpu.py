"""Subproblems a second in one tree: on one core, on all cores, and on a GPU.

Run `python benchmarks/gpu.py`. The networks are random, and the margin is too thin to be proved.
"""

import os
import time
from itertools import pairwise

import numpy as np

from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.gpu.device import Device, choose_device
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.backends.rabbit.system import System
from caisar.backends.rabbit.warm import warm_up
from caisar.nir import graph
from caisar.nir.formula import Atom
from caisar.nir.query import Box, Query

SIZES = (100, 60, 60, 1), (784, 200, 200, 1), (3072, 500, 500, 1)
SECONDS = 2.0


def hard_system(sizes: tuple[int, ...]) -> System:
    """An atom that needs the output halfway down to its linear bound."""
    rng, node = np.random.default_rng(0), graph.free(sizes[0])
    for layer, (before, after) in enumerate(pairwise(sizes)):
        weights = rng.normal(size=(after, before)) / before**0.5
        node = graph.linear(weights, graph.relu(node) if layer else node)
    box = Box(graph.constant(-np.ones(sizes[0])), graph.constant(np.ones(sizes[0])))
    problem = Problem(Query(box, Atom(node, 0, True, -1)), Lowering())
    problem.bound(problem.executions[0], Clock())
    system = problem.margins([0])
    system.offset[-1] -= system.lower[-1] / 2
    system.mass[-1] *= 2
    return system


def rate(system: System, device: Device | None, threads: int) -> float:
    tree, start = Tree(system, [[0]], device), time.monotonic()
    tree.bound_roots(Clock())
    tree.branch(Clock().within(SECONDS), threads)
    return tree.take_visits() / (time.monotonic() - start)


def main() -> None:
    warm_up()
    gpu, cores = choose_device("cuda"), os.cpu_count() or 1
    rate(hard_system(SIZES[0]), gpu, 1)
    print(f"{'layers':24}{'1 core':>10}{f'{cores} cores':>10}{'GPU':>10}")
    for sizes in SIZES:
        system = hard_system(sizes)
        rates = rate(system, None, 1), rate(system, None, cores), rate(system, gpu, 1)
        print(f"{sizes!s:24}", *(f"{each:10,.0f}" for each in rates), sep="")


if __name__ == "__main__":
    main()
