"""One call of a prover. Threads, processes and cluster workers all run this same code."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from threadpoolctl import ThreadpoolController

from caisar.backends.protocol import Budget, Prover
from caisar.nir.arrays import Exact
from caisar.nir.errors import CaisarError, InputError
from caisar.nir.formula import atoms
from caisar.nir.graph import Apply, Node, walk
from caisar.nir.result import Result, Verdict, Witness
from caisar.provers import Choice
from caisar.scheduling.limits import Stop
from caisar.scheduling.outcome import Outcome, outcome_of
from caisar.spec_lang.goal import Obligation


@dataclass(frozen=True)
class Workload:
    """What a worker is sent once, so that tasks can be mere positions in it."""

    prover: Choice
    obligations: Sequence[Obligation]

    def make_prover(self) -> Prover:
        """For a worker beyond the first, which leaves the GPU alone unless it is asked for."""
        choice = self.prover
        if choice.is_ours and choice.settings.device == "auto":
            choice = replace(choice, settings=replace(choice.settings, device="cpu"))
        return choice.make_ready(self.obligations[0].query)

    def __reduce__(self) -> tuple[object, ...]:
        # pickle recurses into nodes that it has not yet seen, so a deep model goes leaves first.
        violations = {obligation.query.violation for obligation in self.obligations}
        nodes = list(_leaves_first([atom.node for atom in atoms(*violations)], set()))
        return _unpickled, (nodes, self.prover, self.obligations)


def _leaves_first(roots: Sequence[Node], models: set[int]) -> Iterator[Node]:
    for node in walk(roots):
        if isinstance(node.operator, Apply) and id(model := node.operator.model) not in models:
            models.add(id(model))
            yield from _leaves_first([model.output], models)
        yield node


def _unpickled(_: object, prover: Choice, obligations: Sequence[Obligation]) -> Workload:
    return Workload(prover, obligations)


@dataclass(frozen=True)
class Task:
    positions: Sequence[int]
    seconds: float
    """For each query, in this turn."""
    limit: float
    """What is left of each query's time limit."""
    horizon: float
    """Seconds until the run's deadline: clocks differ between machines."""
    threads: int
    megabytes: int


class Answer(NamedTuple):
    position: int
    outcome: Outcome
    final: bool


class Breakdown(NamedTuple):
    """How a task ended early. The query that is to blame gets this verdict."""

    verdict: Verdict
    reason: str


class State(Enum):
    IDLE = auto()
    """The worker is ready, or its task has ended."""
    LOST = auto()
    LOADING = auto()
    """The prover sets itself up, and the clock stands still until `LOADED`."""
    LOADED = auto()


Message: TypeAlias = Answer | Breakdown | State
OUT_OF_MEMORY = Breakdown(Verdict.UNKNOWN, Stop.MEMORY.value)
OVERRUN = Breakdown(Verdict.TIMEOUT, "")


def attempt(
    prover: Prover,
    workload: Workload,
    task: Task,
    stop: threading.Event,
    send: Callable[[Message], None],
) -> None:
    """Send the prover's answers, a `Breakdown` if it raises, and then `IDLE`."""

    @contextmanager
    def loading() -> Iterator[None]:
        send(State.LOADING)
        try:
            yield
        finally:
            send(State.LOADED)

    obligations = [workload.obligations[position] for position in task.positions]
    deadline = time.monotonic() + task.horizon
    budget = Budget(task.seconds, deadline, task.threads, task.megabytes, stop, loading=loading)
    try:
        pools = ThreadpoolController()
        threads = {lib["prefix"]: min(lib["num_threads"], task.threads) for lib in pools.info()}
        with pools.limit(limits=threads):
            for index, outcome, final in _confirmed(prover, obligations, budget):
                send(Answer(task.positions[index], outcome, final))
    except MemoryError:
        send(OUT_OF_MEMORY)
    except InputError as error:  # An option that does not suit this query, as a refusal would say.
        send(Breakdown(Verdict.UNKNOWN, "; ".join(map(str.strip, str(error).splitlines()))))
    except BaseException as error:
        logging.getLogger("caisar.StackTrace").debug("the prover broke", exc_info=True)
        send(Breakdown(Verdict.FAILURE, describe(error)))
    finally:
        send(State.IDLE)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, CaisarError) else f"{type(error).__name__}: {error}"


def _confirmed(
    prover: Prover, obligations: Sequence[Obligation], budget: Budget
) -> Iterator[tuple[int, Outcome, bool]]:
    """The prover's stream. A witness counts only if `confirm` issued it, for that very query."""
    issued: WeakKeyDictionary[Witness, int] = WeakKeyDictionary()
    failed: dict[int, set[int]] = defaultdict(set)
    latest: dict[int, Witness] = {}

    def confirm(index: int, point: Exact, only: int | None = None) -> Witness | None:
        witness = obligations[index].source.confirm(obligations[index].query, point, only)
        if witness is not None:
            issued[witness], latest[index] = index, witness
            failed[index] |= witness.failures
        return witness

    def heard(index: int, result: Result) -> Outcome:
        witness = result.witness
        if witness is not None and issued.get(witness) != index:
            witness = confirm(index, witness.point)
        return outcome_of(obligations[index], result, witness, failed[index])

    try:
        for update in prover.prove([each.query for each in obligations], budget, confirm):
            yield update.index, heard(update.index, update.result), update.final
    except Exception:
        # It may have broken on a witness that refutes a proof which it had already reported.
        for index, witness in list(latest.items()):
            yield index, heard(index, Result(Verdict.UNKNOWN, witness)), False
        raise
