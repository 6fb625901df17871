"""One call of a prover. Threads, processes and cluster workers all run this same code."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from threadpoolctl import ThreadpoolController

from caisar.backends.protocol import Budget, Prover
from caisar.nir.arrays import Exact
from caisar.nir.errors import CaisarError
from caisar.nir.formula import atoms
from caisar.nir.graph import Apply, Node, walk
from caisar.nir.result import Verdict, Witness
from caisar.provers import Choice
from caisar.scheduling.limits import Stop
from caisar.scheduling.outcome import Outcome, blank, outcome_of
from caisar.spec_lang.goal import Obligation


@dataclass(frozen=True)
class Workload:
    """What a worker is sent once, so that tasks can be mere positions in it."""

    prover: Choice
    obligations: Sequence[Obligation]

    def make_prover(self) -> Prover:
        return self.prover.make_ready(self.obligations[0].query)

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
    """For each query."""
    horizon: float
    """Seconds until the run's deadline: clocks differ between machines."""
    threads: int
    megabytes: int


class Answer(NamedTuple):
    position: int
    outcome: Outcome
    final: bool


def attempt(
    prover: Prover, workload: Workload, task: Task, stop: threading.Event
) -> Iterator[Answer]:
    """The prover's answers. If it breaks, the queries that it had not finished get `Failure`."""
    obligations = [workload.obligations[position] for position in task.positions]
    budget = Budget(
        task.seconds, time.monotonic() + task.horizon, task.threads, task.megabytes, stop
    )
    unfinished = dict(enumerate(obligations))
    try:
        pools = ThreadpoolController()
        threads = {lib["prefix"]: min(lib["num_threads"], task.threads) for lib in pools.info()}
        with pools.limit(limits=threads):
            for index, outcome, final in _confirmed(prover, obligations, budget):
                yield Answer(task.positions[index], outcome, final)
                if final:
                    unfinished.pop(index, None)
        return
    except MemoryError:
        verdict, reason = Verdict.UNKNOWN, Stop.MEMORY.value
    except (Exception, SystemExit) as error:
        logging.getLogger("caisar.StackTrace").debug("the prover broke", exc_info=True)
        verdict, reason = Verdict.FAILURE, describe(error)
    for index, obligation in unfinished.items():
        yield Answer(task.positions[index], blank(obligation, verdict, reason), True)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, CaisarError) else f"{type(error).__name__}: {error}"


def _confirmed(
    prover: Prover, obligations: Sequence[Obligation], budget: Budget
) -> Iterator[tuple[int, Outcome, bool]]:
    """The prover's stream. A witness counts only if `confirm` issued it, for that very query."""
    issued: WeakKeyDictionary[Witness, int] = WeakKeyDictionary()

    def confirm(index: int, point: Exact) -> Witness | None:
        witness = obligations[index].source.confirm(obligations[index].query, point)
        if witness is not None:
            issued[witness] = index
        return witness

    for update in prover.prove([obligation.query for obligation in obligations], budget, confirm):
        index, witness = update.index, update.result.witness
        if witness is not None and issued.get(witness) != index:
            witness = confirm(index, witness.point)
        yield index, outcome_of(obligations[index], update.result, witness), update.final
