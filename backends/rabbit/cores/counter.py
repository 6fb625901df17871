"""From cores to a certified count, by exact reasoning: the fewest rows that any point spares."""

import threading
from collections.abc import Mapping

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.cores.logic import Logic, Term


class Counter:
    """Any thread may call it."""

    def __init__(self, findings: Findings, clock: Clock) -> None:
        self._findings, self._clock, self._lock = findings, clock, threading.RLock()
        self._failures = findings.problem.query.failures
        self._logic, self._learnt = Logic(findings.problem), 0
        self._safe = {
            row
            for row, state in enumerate(findings.problem.truth(self._failures))
            if state is False
        }
        self._fails = {
            row: self._logic.literal(failure)
            for row, failure in enumerate(self._failures)
            if row not in self._safe
        }
        self.pools: list[list[int]] = []
        self._limits: list[list[int]] = []
        self._spared: list[int] = []
        self.update()

    @property
    def open_rows(self) -> list[int]:
        return [row for row in self._fails if row not in self._safe]

    def form_pools(self, pools: list[list[int]]) -> None:
        """Count across the rows of each pool. The pools are disjoint, so their counts add up."""
        with self._lock:
            self.pools = pools
            self._limits = [self._logic.at_most([-self._fails[r] for r in p]) for p in self.pools]
            self._spared = [0] * len(self.pools)
            self.update()

    def update(self) -> None:
        """Take in the new cores, and raise the count as far as they allow."""
        with self._lock:
            cores, logic = self._findings.cores[self._learnt :], self._logic
            self._learnt += len(cores)
            for core in cores:
                logic.forbid(core)
            for row in self.open_rows:
                if row not in self._findings.broken and not logic.allows(
                    [self._fails[row]], self._clock
                ):
                    self._safe.add(row)
            try:
                for place, limits in enumerate(self._limits):
                    while self._spared[place] < len(self.pools[place]) and not logic.allows(
                        [limits[self._spared[place]]], self._clock
                    ):
                        self._spared[place] += 1
            finally:
                beyond = (
                    n - len(self._safe & set(p))
                    for n, p in zip(self._spared, self.pools, strict=True)
                )
                self._findings.set_spared(set(self._safe), sum(max(n, 0) for n in beyond))

    def worst_case(
        self, pool: int, cost: Mapping[int, float], rng: np.random.Generator
    ) -> dict[int, Term]:
        """As many of the pool's rows as the cores let fail together, each with a way to fail."""
        with self._lock:
            self.update()
            logic, rows = self._logic, self.pools[pool]
            logic.prefer([self._fails[row] * (1 if rng.random() < 0.8 else -1) for row in rows])
            if not logic.allows([self._limits[pool][self._spared[pool]]], self._clock):
                return {}
            return {
                row: logic.term(self._failures[row], cost)
                for row in rows
                if logic.holds(self._fails[row])
            }
