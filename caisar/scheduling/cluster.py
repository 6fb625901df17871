"""Workers on `dask.distributed`. Dask reruns the task of a worker that dies."""

import logging
import time
import uuid
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import distributed
import psutil

from caisar.backends.protocol import Prover
from caisar.nir.errors import InputError
from caisar.scheduling.crew import Crew
from caisar.scheduling.guardian import resident
from caisar.scheduling.limits import MEGABYTE
from caisar.scheduling.tasks import (
    OUT_OF_MEMORY,
    OVERRUN,
    Answer,
    Breakdown,
    Message,
    State,
    Task,
    Workload,
)
from caisar.scheduling.watchdog import LAST_WORDS, Watchdog
from caisar.scheduling.workers import Inbox, Runner, Worker

CONNECT_SECONDS = 10
POLL_SECONDS = 0.2
QUEUE_SECONDS = 120.0
"""A task may wait behind other people's, load its prover, or be rerun."""


class Delivery(distributed.WorkerPlugin):  # type: ignore[misc]
    """Dask sends a plugin to each worker once, and to those that join or restart later."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.provers: list[Prover] = []
        """Those that no task is using."""


class ClusterCrew(Crew):
    """One slot for each thread of the cluster."""

    def __init__(self, address: str, workload: Workload) -> None:
        super().__init__()
        self._name = f"caisar-{uuid.uuid4().hex}"
        self._client = _connect(address)
        self._client.register_plugin(Delivery(workload), name=self._name)
        self.size = sum(self._client.nthreads().values())
        self.workers |= {Slot(self._client, self._name, self.inbox) for _ in range(self.size)}

    def close(self) -> None:
        with suppress(Exception):  # The result stands even if the cluster is gone by now.
            super().close()
            self._client.unregister_worker_plugin(self._name)
            self._client.close()


class Slot(Worker):
    """Its answers come only when a task ends, so the limits are held on the cluster's side."""

    def __init__(self, client: Any, delivery: str, inbox: Inbox) -> None:
        self._client, self._delivery, self._inbox = client, delivery, inbox
        self._stop_name: str | None = None
        self._future: Any = None
        inbox.put((self, State.IDLE))

    def start(self, task: Task) -> None:
        self.grace = QUEUE_SECONDS + len(task.positions) * task.limit
        self._stop_name = f"caisar-stop-{uuid.uuid4().hex}"
        try:
            self._future = self._client.submit(
                _work, self._delivery, task, self._stop_name, pure=False
            )
        except Exception:
            self._inbox.put((self, State.LOST))
        else:
            self._future.add_done_callback(self._report)

    def stop(self) -> None:
        if self._stop_name is not None:
            with suppress(Exception):  # A cluster that is gone has nothing left to stop.
                distributed.Event(self._stop_name, self._client).set()
            self._stop_name = None

    def _report(self, future: Any) -> None:
        self._stop_name = None
        try:
            messages = future.result()
        except BaseException:
            logging.getLogger("caisar.StackTrace").debug("a task was lost", exc_info=True)
            self._inbox.put((self, State.LOST))
            return
        for message in (*messages, State.IDLE):
            self._inbox.put((self, message))


def _connect(address: str) -> Any:
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError("--cluster", f"cannot reach `{address}`: {error}") from None
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        client.close()
        raise InputError("--cluster", f"`{address}` has no workers") from None
    return client


def _work(name: str, task: Task, stop_name: str) -> list[Message]:
    """On the cluster: the last answer for each query of the task, and how it broke down."""
    delivery = distributed.get_worker().plugins[name]
    assert isinstance(delivery, Delivery)
    try:
        prover = delivery.provers.pop()
    except IndexError:
        prover = delivery.workload.make_prover()
    request = distributed.Event(stop_name, distributed.get_client())
    ceiling, shift = _memory() + task.megabytes * MEGABYTE, _Shift(prover, delivery.workload, task)
    while not shift.listen(POLL_SECONDS):
        if _memory() > ceiling:
            shift.breakdown = OUT_OF_MEMORY
        elif shift.watchdog.overdue() > Worker.grace:
            shift.breakdown, shift.watchdog.overran = OVERRUN, True
        if shift.breakdown or request.is_set():
            shift.runner.stop()
            shift.listen(LAST_WORDS / 2)  # The other half is for the way home.
            break
    if shift.ended:
        delivery.provers.append(prover)
    return [*shift.answers.values(), *filter(None, [shift.breakdown])]


def _memory() -> int:
    worker = psutil.Process()
    return resident([worker, *worker.children(recursive=True)])


class _Shift:
    """One task under way on the cluster, and what it has said so far."""

    def __init__(self, prover: Prover, workload: Workload, task: Task) -> None:
        self._inbox: SimpleQueue[Message] = SimpleQueue()
        self.runner, self.watchdog = Runner(prover, workload, self._inbox.put), Watchdog(task)
        self.answers: dict[int, Answer] = {}
        self.breakdown: Breakdown | None = None
        self.ended = False
        self.runner.start(task)

    def listen(self, seconds: float) -> bool:
        """Whether the task has ended."""
        until = time.monotonic() + seconds
        with suppress(Empty):
            while not self.ended and (wait := until - time.monotonic()) > 0:
                message = self._inbox.get(timeout=wait)
                self.watchdog.hear(message)
                self.ended = message is State.IDLE
                if isinstance(message, Answer):
                    # A query that was cut short for another's fault has not had its turn.
                    final = message.final and not self.breakdown
                    self.answers[message.position] = message._replace(final=final)
                elif isinstance(message, Breakdown):
                    self.breakdown = message
        return self.ended
