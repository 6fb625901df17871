"""A prover that does what each row tells it to, and goals for it."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from support.queries import fixed_box

from caisar.backends.protocol import Update
from caisar.nir import graph
from caisar.nir.confirm import confirm
from caisar.nir.errors import InputError
from caisar.nir.formula import Atom, at_least
from caisar.nir.query import Query
from caisar.nir.result import Count, Result, Verdict, Witness
from caisar.options import Options
from caisar.scheduling.session import session
from caisar.spec_lang.goal import Claim, Goal, Obligation

BOX = fixed_box([0.0], [1.0])
VIOLATION = Atom(graph.free(1) - 0.5, 0, strict=True)
LOG_VARIABLE = "SCRIPTED_LOG"


class Do(IntEnum):
    PROVE = 0
    REFUTE = 1
    GIVE_UP = 2
    NEED_TIME = 3
    """Proves the row only if the budget is above a second."""
    WAIT = 4
    HANG = 5
    RAISE = 6
    FORGE = 7
    CONTRADICT = 8
    CRASH_ONCE = 9
    """Ends the first worker process to meet it. At home it is slow, to give those their turn."""
    HOARD = 10
    CRASH = 11
    SEIZE = 12
    """Leaves a child process and a temporary file, and then never lets go of the interpreter."""
    HOARD_IN_CHILD = 13
    MISUSE = 14
    RECANT = 15
    """Claims a proof, and later gives a counterexample with it."""
    LOAD = 16
    NOTICE = 17
    """Claims a proof, and then raises on finding a counterexample."""


@dataclass(frozen=True)
class Scripted:
    settings: object

    def refusal(self, query):
        return "it has no row" if query.row is None and not query.failures else None

    def prove(self, queries, budget, confirm):
        for index, query in enumerate(queries):
            if budget.stop.is_set():
                return
            if query.failures:
                yield from _count(index, query, budget, confirm)
                continue
            if log := os.environ.get(LOG_VARIABLE):
                with open(log, "a") as file:
                    print(os.getpid(), int(query.row[1]), budget.seconds, file=file)
            if query.row[0] in (Do.RECANT, Do.NOTICE):
                yield Update(index, Result(Verdict.VALID), final=False)
            yield Update(index, _answer(query.row, budget, lambda x, i=index: confirm(i, x)))


def _answer(row, budget, confirm):
    at_home = os.getpid() == int(os.environ["SCRIPTED_HOME"])
    time.sleep(float(os.environ.get("SCRIPTED_PAUSE", 0)))
    match Do(int(row[0])):
        case Do.REFUTE:
            return Result(Verdict.INVALID, confirm(np.array([0.1 + 0.7])))
        case Do.GIVE_UP:
            return Result(Verdict.UNKNOWN, reason="no idea")
        case Do.NEED_TIME if budget.seconds <= 1:
            return Result(Verdict.TIMEOUT)
        case Do.WAIT:
            budget.stop.wait(budget.seconds)
            return Result(Verdict.TIMEOUT)
        case Do.HANG:
            time.sleep(60)
        case Do.RAISE:
            raise ZeroDivisionError("oops")
        case Do.FORGE:
            return Result(Verdict.INVALID, Witness(np.array([0.25]), violates=True))
        case Do.CONTRADICT | Do.RECANT:
            return Result(Verdict.VALID, confirm(np.array([1.0])))
        case Do.HOARD:
            hoard = np.ones(20_000_000)
            budget.stop.wait(60)
            return Result(Verdict.TIMEOUT, subproblems=len(hoard))
        case Do.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        case Do.SEIZE:
            logging.getLogger("caisar.ProverCall").warning("seizing")
            child = subprocess.Popen(["sleep", "60"], process_group=0)
            traces = f"{os.getpid()} {child.pid} {tempfile.mkstemp()[1]}"
            Path(os.environ[LOG_VARIABLE] + ".traces").write_text(traces)
            time.sleep(0.05)
            ctypes.PyDLL(None).sleep(60)
        case Do.HOARD_IN_CHILD:
            subprocess.run([sys.executable, "-Sc", "import time; x = b'x' * 2**28; time.sleep(60)"])
        case Do.MISUSE:
            raise InputError("--milp", "the licence is too small", "use highs")
        case Do.NOTICE:
            assert not confirm(np.array([1.0])).violates
        case Do.LOAD:
            with budget.loading():
                time.sleep(0.4)
        case Do.CRASH_ONCE if at_home:
            time.sleep(0.02)
        case Do.CRASH_ONCE if not (mark := Path(os.environ[LOG_VARIABLE] + ".crashed")).exists():
            mark.touch()
            os._exit(1)
    return Result(Verdict.VALID, trusted="Scripted")


def _count(index, query, budget, confirm):
    """Half of the way to the answer, and then nothing more until the time is up."""
    rows = (Verdict.VALID, Verdict.UNKNOWN, Verdict.UNKNOWN, Verdict.UNKNOWN)
    core = ((1, query.failures[1]), (2, query.failures[2]))
    yield Update(index, Result(Verdict.UNKNOWN, count=Count(1, 4, rows)), final=False)
    witness = confirm(index, np.array([1.0]))
    yield Update(index, Result(Verdict.UNKNOWN, witness, Count(2, 3, rows, (core,))), final=False)
    budget.stop.wait(budget.seconds)


class PlainSource:
    def confirm(self, query, point, only=None):
        return confirm(query, point)

    def variables(self, query, point):
        return {"x": point}

    def explain(self, query, witness):
        return ["x is too large"]

    def rival(self, atom):
        return 7

    def unperturbed(self, query):
        return np.zeros(1)

    def model_inputs(self, query, point):
        return [point]


def obligation(action, row=0):
    query = Query(BOX, VIOLATION, row=np.array([action, row], dtype=float))
    return Obligation(query, PlainSource(), row)


def rows_goal(actions, needed=None):
    parts = tuple(obligation(action, row) for row, action in enumerate(actions))
    return Goal("T", "G", Claim(len(parts) if needed is None else needed, parts, over_rows=True))


def counting_goal():
    """Four rows, of which the worst point breaks two; three are to stay right."""
    x = graph.free(1)
    failures = tuple(Atom(node, 0, strict=True) for node in (x - 2.0, x - 0.9, -x + 0.1, -x + 0.2))
    query = Query(BOX, at_least(2, failures), failures=failures)
    return Goal("T", "G", Claim(1, (Obligation(query, PlainSource()),)))


def prove(goal, watch=None, **options):
    """The goal's result, and the session that gave it."""
    with session(Options(**{"prover": "scripted", "jobs": 1} | options), watch) as run:
        return run.prove([goal])[0], run


def verdicts(result):
    return [row.verdict.value for row in result.rows]
