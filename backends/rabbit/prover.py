"""RABBit behind the prover protocol: batched screens, then the general engine for what is left."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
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
        left, start = dict(enumerate(queries)), time.monotonic()
        for update in screen(queries, budget, confirm, self._settings):
            left.pop(update.index, None)
            yield update
        if len(left) == len(queries) >= _MANY:
            for update in self._in_batches(queries, budget, confirm):
                del left[update.index]
                yield update
        # The screens' time is charged to the queries that they could not settle.
        spent = min((time.monotonic() - start) / max(len(left), 1), budget.seconds / 2)
        rest = replace(budget, seconds=budget.seconds - spent)
        for index, query in left.items():
            if not Clock(budget.deadline, budget.stop).expired():
                yield from self._loaded(budget.loading).prove(index, query, rest, confirm)

    def _in_batches(
        self, queries: Sequence[Query], budget: Budget, confirm: Confirm
    ) -> Iterator[Update]:
        """Batched over rows, these cost a small part of the engine's time for each."""
        if self._settings.altern in ALTERNS or any(query.failures for query in queries):
            return
        proved = list(self._engine.sweep(queries, budget)) if self._engine else []
        yield from proved
        rest = sorted(set(range(len(queries))) - {update.index for update in proved})
        for update in IntervalProver(self._settings).prove(
            [queries[index] for index in rest], budget, lambda k, *more: confirm(rest[k], *more)
        ):
            if update.result.verdict in (Verdict.VALID, Verdict.INVALID):
                yield replace(update, index=rest[update.index])

    def _loaded(
        self, loading: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> Engine:
        if self._engine is None:
            with loading():
                from caisar.backends.rabbit.engine import Engine

                self._engine = Engine(self._settings, self._device)
        return self._engine
