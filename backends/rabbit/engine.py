"""The general engine at work on one query, under the chosen strategy. It loads the kernels."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.cores.logic import OutOfTimeError
from caisar.backends.rabbit.default.strategy import Work, strongest
from caisar.backends.rabbit.gpu.device import Device
from caisar.backends.rabbit.names import ALTERNS
from caisar.backends.rabbit.paper.strategies import run_altern
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.pruning import pruned
from caisar.backends.rabbit.sweep import swept
from caisar.backends.rabbit.system import UnboundedError
from caisar.backends.rabbit.warm import warm_up
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict

_SECONDS_BETWEEN_LOOKS = 0.1


class Engine:
    def __init__(self, settings: Settings, device: Device | None) -> None:
        self._settings, self._device, self._lowering = settings, device, Lowering()
        self._strategy: Callable[[Work], None] = (
            partial(run_altern, settings.altern) if settings.altern in ALTERNS else strongest
        )
        warm_up()

    def sweep(self, queries: Sequence[Query], budget: Budget) -> Iterator[Update]:
        """The queries that linear bounds prove, where many can share the work of setting up."""
        clock = Clock(budget.deadline, budget.stop).within(len(queries) * budget.seconds / 2)
        began = time.monotonic()
        for index in swept(queries, self._lowering, clock):
            yield Update(index, Result(Verdict.VALID, seconds=time.monotonic() - began))
            began = time.monotonic()

    def prove(self, index: int, query: Query, budget: Budget, confirm: Confirm) -> Iterator[Update]:
        clock = Clock(budget.deadline, budget.stop).within(budget.seconds)
        problem = Problem(pruned(query, budget, self._lowering), self._lowering, self._device)
        findings = Findings(problem, confirm, index)
        work = Work(findings, self._settings, clock, budget.threads)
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
