"""What all outside provers share: the clock, the replay of witnesses, and the trivial cases."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from caisar.backends.external.folding import Untranslatable, wanted
from caisar.backends.external.programs import Limit, OutOfTime
from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.nir import boxes
from caisar.nir.arrays import Exact, Floats
from caisar.nir.formula import FALSE, TRUE
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict, Witness


@dataclass(frozen=True)
class Attempt:
    """One query, with what a prover may use on it."""

    query: Query
    limit: Limit
    threads: int
    confirm: Callable[[Exact], Witness | None]

    def refutation(self, point: Exact | None) -> Result | None:
        witness = None if point is None else self.confirm(point)
        return Result(Verdict.INVALID, witness) if witness and witness.violates else None

    def into_box(self, point: Floats) -> Exact | None:
        """A point of the box near one that was found within a tolerance."""
        box, row = self.query.box, self.query.row
        within = boxes.inner(box, row)[0]
        if (within.lower > within.upper).any():
            return boxes.exact_centre(box, row)
        whole = np.isin(np.arange(box.size), box.integral)
        return np.clip(np.where(whole, np.rint(point), point), within.lower, within.upper)


@dataclass(frozen=True)
class OutsideProver(ABC):
    name: str
    settings: Settings

    @abstractmethod
    def refusal(self, query: Query) -> str | None: ...

    @abstractmethod
    def decide(self, attempt: Attempt) -> Result:
        """The box is not known to be empty, and the formula is not constant."""

    def proved(self) -> Result:
        return Result(Verdict.VALID, trusted=self.name)

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        for index, query in enumerate(queries):
            began = time.monotonic()
            if budget.stop.is_set() or began >= budget.deadline:
                return
            limit = Limit(min(began + budget.seconds, budget.deadline), budget.stop)
            attempt = Attempt(query, limit, budget.threads, partial(confirm, index))
            try:
                result = self._answer(attempt)
            except OutOfTime:
                result = Result(Verdict.TIMEOUT)
            except (Untranslatable, OverflowError) as error:
                result = Result(Verdict.UNKNOWN, reason=str(error))
            yield Update(index, replace(result, seconds=time.monotonic() - began))

    def _answer(self, attempt: Attempt) -> Result:
        query = attempt.query
        formula, around = wanted(query), boxes.outer(query.box, query.row)
        if formula == FALSE or (around.lower > around.upper).any():
            return Result(Verdict.VALID)
        if formula == TRUE:
            found = attempt.refutation(boxes.exact_centre(query.box, query.row))
            return found or Result(Verdict.UNKNOWN, reason="no point of the box is known")
        if reason := self.refusal(query):
            return Result(Verdict.UNKNOWN, reason=reason)
        return self.decide(attempt)
