"""HiGHS and Gurobi behind one call. Nothing that they answer is trusted."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.search.highs import loaded
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError


@dataclass(frozen=True)
class Program:
    """Maximise `gain @ x` where `matrix @ x <= limits`.

    The first `reals` variables are in [-1, 1], and the others are 0 or 1.
    """

    gain: Floats
    matrix: sparse.csr_array
    limits: Floats
    reals: int

    @property
    def is_real(self) -> np.ndarray:
        return np.arange(len(self.gain)) < self.reals


def check_solver(name: str) -> None:
    if name == "gurobi" and find_spec("gurobipy") is None:
        raise InputError("--milp", "Gurobi is not installed", "pip install gurobipy, or use highs")


def solve(program: Program, name: str, clock: Clock, threads: int) -> Floats | None:
    """The best solution found in time, if any."""
    if name != "highs" and find_spec("gurobipy"):
        import gurobipy

        try:
            return _by_gurobi(program, clock, threads)
        except gurobipy.GurobiError as error:
            if name == "gurobi":
                problem = f"Gurobi stopped with error {error.errno}: {error}"
                if error.errno == gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED:
                    problem = f"Gurobi's licence is too small for {len(program.gain)} variables"
                raise InputError("--milp", problem, "use auto or highs") from None
    return _by_highs(program, clock)


def _by_gurobi(program: Program, clock: Clock, threads: int) -> Floats | None:
    import gurobipy

    options = {"OutputFlag": 0, "Threads": threads, "TimeLimit": max(clock.left(), 0.0)}
    with gurobipy.Env(params=options) as env, gurobipy.Model(env=env) as model:
        x = model.addMVar(
            len(program.gain), -1.0 * program.is_real, 1.0, -program.gain,
            np.where(program.is_real, "C", "B"),
        )  # fmt: skip
        model.addMConstr(program.matrix, x, "<", program.limits)
        model.optimize(lambda model, _: model.terminate() if clock.expired() else None)
        return np.array(x.X) if model.SolCount else None


def _by_highs(program: Program, clock: Clock) -> Floats | None:
    import highspy

    def watch(event: Any) -> None:
        event.interrupt(clock.expired())

    size, rows = len(program.gain), (np.full(len(program.limits), -np.inf), program.limits)
    x = -1.0 * program.is_real, np.ones(size)
    highs = loaded(-program.gain, x, program.matrix, rows, clock.left())
    highs.changeColsIntegrality(size, np.arange(size), (~program.is_real).astype(np.uint8))
    highs.cbMipInterrupt.subscribe(watch)
    highs.run()
    found = highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
    return np.array(highs.getSolution().col_value) if found else None
