"""Load or compile every kernel before a query's clock starts.

numba compiles in one thread. So at the first kernel that is not on disk, the later stages go to
processes of their own, and what they leave on disk is loaded here.
"""

import functools
import gc
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
from numba.core import event

from caisar.backends.rabbit.bounding.budget import Proposal, refutes
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.refine import narrow
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.default.guide import Guide, overlaps, planes
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.search.attack import Attacker
from caisar.backends.rabbit.splitting.quadratic import attempt
from caisar.backends.rabbit.splitting.splitter import Splitter
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.backends.rabbit.system import System
from caisar.nir.formula import Atom
from caisar.nir.graph import constant, free, linear, relu
from caisar.nir.query import Box, Query


@functools.cache
def warm_up() -> None:
    with ExitStack() as stack:
        helpers = _Helpers(stack)
        with event.install_listener("numba:compile", helpers):
            _STAGES[0]()
        for process in helpers.processes:
            process.wait()
    for stage in _STAGES[1:]:
        stage()


class _Helpers(event.Listener):  # type: ignore[misc]
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.processes: list[subprocess.Popen[bytes]] = []

    def on_start(self, _: object) -> None:
        if not self.processes and (os.cpu_count() or 1) > 1:
            self.processes = [self._stack.enter_context(_start(k)) for k in range(1, len(_STAGES))]

    def on_end(self, _: object) -> None:
        pass


def _start(stage: int) -> subprocess.Popen[bytes]:
    """It says nothing: if it fails, the stage is compiled here, where the error shows."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(stage)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )


def _problem() -> Problem:
    """It has neurons to chain, and a second layer to narrow."""
    mix = np.array([[1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
    hidden = relu(linear(mix.T, relu(linear(mix, free(2)) + np.array([0.0, 0.0, 0.1]))) - 1.0)
    box = Box(constant([-1.0, -1.0]), constant([1.0, 1.0]))
    return Problem(Query(box, Atom(linear(mix[:1], hidden) - 1.0, 0, True)), Lowering())


def _system() -> System:
    """With bounds that are given, so that a stage needs none of the first one's kernels."""
    system = _problem().lowered([0])
    wide = np.full(system.rows, 20.0)
    return system._replace(lower=-wide, upper=wide, mass=wide)


def _bounds() -> None:
    problem = _problem()
    problem.bound(problem.executions[0], Clock())
    Splitter(_system(), 0, [[0]], np.zeros((2, 2))).branch(Clock())


def _trees() -> None:
    problem, clock = _problem(), Clock()
    narrow(_system(), np.arange(1), clock)
    Tree(_system(), [[0]]).bound_roots(clock)
    problem.lower(problem.executions[0])
    Attacker(problem, np.random.default_rng(0)).on_terms([Term([0])], 2, clock)


def _cores() -> None:
    system = share(_system())
    attempt(system, np.random.default_rng(0), Clock())
    rows, columns = np.ones(system.rows), np.ones(system.inputs + system.rows)
    refutes(system, Proposal(rows, rows, rows, columns, columns))
    guide = Guide(np.zeros(1), overlaps(planes(system)))
    guide.promising(np.zeros(1, np.int64), np.zeros(1))
    guide.guess(np.zeros((1, 1), np.int64))
    guide.learn(np.zeros(1, np.int64), 0.0)


_STAGES = (_bounds, _trees, _cores)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    gc.disable()  # It would take a tenth of this short life.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _STAGES[int(sys.argv[1])]()
