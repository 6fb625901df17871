"""The one protocol that every prover follows, ours and plug-ins alike."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

from caisar.nir.arrays import Exact
from caisar.nir.query import Query
from caisar.nir.result import Result, Witness


@dataclass(frozen=True)
class Settings:
    """How a prover is to work. It is given once, when the prover is made."""

    altern: str | None = None
    attack: bool = True
    measure: bool = False
    device: str = "auto"
    milp: str = "auto"
    """`highs`, `gurobi`, or `auto`: Gurobi where it is licensed for the size."""
    seed: int = 0
    paper_rows: int | None = None
    """k_t of the paper's Algorithm 1."""
    paper_iterations: int | None = None


@dataclass(frozen=True)
class Budget:
    seconds: float = 20.0
    """Wall time for each query."""
    deadline: float = math.inf
    """The `time.monotonic()` at which the whole call ends."""
    threads: int = 1
    megabytes: int = 4000
    stop: threading.Event = field(default_factory=threading.Event)
    """Set from outside, as on Ctrl-C, to end the call promptly."""
    loading: Callable[[], AbstractContextManager[object]] = nullcontext
    """`with budget.loading():` stops the query's clock, for set-up that is done once."""


@dataclass(frozen=True)
class Update:
    """The state of `queries[index]`. It replaces earlier ones, and is sound by itself."""

    index: int
    result: Result
    final: bool = True


class Confirm(Protocol):
    def __call__(self, index: int, point: Exact, only: int | None = None, /) -> Witness | None:
        """Check a point for the query of that index, on the goal as written and the model as read.

        None means that the point is not certainly within the hypotheses. Provers make no `Witness`.
        With `only`, the answer may cover just that one of the query's failures, which is quicker.
        """


class Prover(Protocol):
    def refusal(self, query: Query) -> str | None:
        """What this prover cannot handle in the query, or None if it can try."""

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        """Updates in any order. A query without a final one, when the stream ends, timed out."""
