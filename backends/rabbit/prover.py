"""RABBit behind the prover protocol: batched screens, then the general engine for what is left."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from caisar.backends.interval import IntervalProver
from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.gpu.device import choose_device
from caisar.backends.rabbit.names import ALTERNS
from caisar.backends.rabbit.paper.solvers import check_solver
from caisar.backends.rabbit.svm import screen
from caisar.backends.rabbit.svm.problem import has_kernel
from caisar.nir.errors import InputError
from caisar.nir.query import Query
from caisar.nir.result import Verdict

if TYPE_CHECKING:
    from caisar.backends.rabbit.engine import Engine

_MANY = 16


class Rabbit:
    """The screen needs no compiled kernel, so the engine is loaded only when it is called for."""

    def __init__(self, settings: Settings) -> None:
        if settings.altern not in (None, "ACAS", *ALTERNS):
            fix = f"use {', '.join(ALTERNS)}"
            raise InputError("--prover-altern", f"no strategy `{settings.altern}`", fix)
        check_solver(settings.milp)
        self._settings, self._device = settings, choose_device(settings.device)
        self._engine: Engine | None = None

    def refusal(self, query: Query) -> str | None:
        """Nothing is refused. This is asked before any clock starts, so it is the time to load."""
        if self._engine is None and (query.failures or not has_kernel(query.violation)):
            self._loaded()
        return None

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        decided, start = set(), time.monotonic()
        for update in screen(queries, budget, confirm, self._settings):
            decided.add(update.index)
            yield update
        if not decided and len(queries) >= _MANY and self._settings.altern not in ALTERNS:
            for update in self._by_intervals(queries, budget, confirm):
                decided.add(update.index)
                yield update
        left = [index for index in range(len(queries)) if index not in decided]
        # The screens' time is charged to the queries that they could not settle.
        spent = min((time.monotonic() - start) / max(len(left), 1), budget.seconds / 2)
        rest = replace(budget, seconds=budget.seconds - spent)
        for index in left:
            if not Clock(budget.deadline, budget.stop).expired():
                if self._engine is None:
                    with budget.loading():
                        self._loaded()
                yield from self._loaded().prove(index, queries[index], rest, confirm)

    def _by_intervals(
        self, queries: Sequence[Query], budget: Budget, confirm: Confirm
    ) -> Iterator[Update]:
        """Batched over rows, intervals cost a small part of the engine's time for each."""
        if not any(query.failures for query in queries):
            updates = IntervalProver(Settings(attack=False)).prove(queries, budget, confirm)
            yield from (update for update in updates if update.result.verdict is Verdict.VALID)

    def _loaded(self) -> Engine:
        if self._engine is None:
            from caisar.backends.rabbit.engine import Engine

            self._engine = Engine(self._settings, self._device)
        return self._engine
