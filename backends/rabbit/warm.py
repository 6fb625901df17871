"""Load or compile every kernel before a query's clock starts."""

import functools

import numpy as np

from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.default.guide import Guide, overlaps, planes
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.search.attack import Attacker
from caisar.backends.rabbit.splitting.quadratic import attempt
from caisar.backends.rabbit.splitting.splitter import Splitter
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.nir.formula import Atom
from caisar.nir.graph import constant, free, linear, relu
from caisar.nir.query import Box, Query


@functools.cache
def warm_up() -> None:
    mix = np.array([[1.0, 1.0], [1.0, -1.0]])
    output = linear(mix, relu(linear(mix, relu(linear(mix, free(2))))))
    box = Box(constant([-1.0, -1.0]), constant([1.0, 1.0]))
    problem, clock = Problem(Query(box, Atom(output - 1.0, 0, True)), Lowering()), Clock()
    problem.bound(problem.executions[0], clock)
    problem.refine(problem.executions[0], clock)
    Attacker(problem, np.random.default_rng(0)).on_terms([Term([0])], 2, clock)
    Tree(problem.margins([0]), [[0]]).bound_roots(clock)
    Splitter(problem.margins([0]), 0, [[0]], np.zeros((2, 2))).branch(clock)
    _warm_up_quadratic(box)
    guide = Guide(np.zeros(1), overlaps(planes(problem.margins([0]))))
    guide.promising(np.zeros(1, np.int64), np.zeros(1))
    guide.guess(np.zeros((1, 1), np.int64))
    guide.learn(np.zeros(1, np.int64), 0.0)


def _warm_up_quadratic(box: Box) -> None:
    """On a system with neurons to chain, and a margin that only a parabola proves positive."""
    mix = np.array([[1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
    output = linear(np.ones((1, 3)), relu(linear(mix, free(2)) + np.array([0.0, 0.0, 0.1])))
    problem = Problem(Query(box, Atom(output - 4.8, 0, True)), Lowering())
    problem.bound(problem.executions[0], Clock())
    attempt(share(problem.margins([0])), np.random.default_rng(0), Clock())
