"""RABBit behind the prover protocol."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.backends.rabbit.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.findings import Findings
from caisar.backends.rabbit.gpu.device import choose_device
from caisar.backends.rabbit.logic import OutOfTimeError
from caisar.backends.rabbit.names import ALTERNS
from caisar.backends.rabbit.paper.solvers import check_solver
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.strategy import Work, strongest
from caisar.backends.rabbit.svm import screen
from caisar.backends.rabbit.system import UnboundedError
from caisar.backends.rabbit.warm import warm_up
from caisar.nir.errors import InputError
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict
from caisar.nir.rewrites import lift_signs

_SECONDS_BETWEEN_LOOKS = 0.1


def _strategy(altern: str | None) -> Callable[[Work], None]:
    if altern in (None, "ACAS"):
        return strongest
    if altern not in ALTERNS:
        raise InputError("--prover-altern", f"no strategy `{altern}`", f"use {', '.join(ALTERNS)}")
    from caisar.backends.rabbit.paper.strategies import run

    return partial(run, altern)


class Rabbit:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lowering = settings, Lowering()
        check_solver(settings.milp)
        self._strategy, self._device = _strategy(settings.altern), choose_device(settings.device)
        warm_up()

    def refusal(self, query: Query) -> str | None:
        return None

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        decided = set()
        for update in screen(queries, budget, confirm, self._settings):
            decided.add(update.index)
            yield update
        whole = Clock(budget.deadline, budget.stop)
        for index, query in enumerate(queries):
            if index not in decided and not whole.expired():
                problem = Problem(lift_signs(query), self._lowering, self._device)
                findings = Findings(problem, partial(confirm, index))
                work = Work(findings, self._settings, whole.within(budget.seconds), budget.threads)
                if query.failures:
                    yield from self._watch(index, work)
                else:
                    yield Update(index, self._run(work))

    def _run(self, work: Work) -> Result:
        findings = work.findings
        try:
            self._strategy(work)
        except UnboundedError as error:
            findings.reason = str(error)
        except OutOfTimeError:
            pass
        return findings.result(Verdict.TIMEOUT if work.clock.expired() else Verdict.UNKNOWN)

    def _watch(self, index: int, work: Work) -> Iterator[Update]:
        """Work in another thread, so that each gain of the bracket is told as it happens."""
        outer, ended = work.clock, queue.SimpleQueue[Result | BaseException]()
        work = replace(work, clock=Clock(outer.deadline))

        def run() -> None:
            try:
                ended.put(self._run(work))
            except BaseException as error:
                ended.put(error)

        threading.Thread(target=run, daemon=True).start()
        told = None
        try:
            while True:
                try:
                    outcome = ended.get(timeout=_SECONDS_BETWEEN_LOOKS)
                    break
                except queue.Empty:
                    if outer.expired():
                        work.clock.stop.set()
                    if (state := (work.findings.bracket, work.findings.verdict)) != told:
                        told = state
                        yield Update(index, work.findings.result(Verdict.TIMEOUT), final=False)
        finally:
            work.clock.stop.set()
        if isinstance(outcome, BaseException):
            raise outcome
        yield Update(index, outcome)
