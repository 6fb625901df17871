"""Workers on `dask.distributed`. Dask reruns the task of a worker that dies."""

import logging
import threading
import uuid
from contextlib import suppress
from typing import Any

import distributed

from caisar.backends.protocol import Prover
from caisar.nir.errors import InputError
from caisar.scheduling.crew import Crew
from caisar.scheduling.tasks import Answer, Task, Workload, attempt
from caisar.scheduling.workers import Inbox, State, Worker

CONNECT_SECONDS = 10
STOP_POLL_SECONDS = 0.2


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
    patience = 60.0
    """A task may wait behind other people's, or be rerun."""

    def __init__(self, client: Any, delivery: str, inbox: Inbox) -> None:
        self._client, self._delivery, self._inbox = client, delivery, inbox
        self._stop_name: str | None = None
        self._future: Any = None
        inbox.put((self, State.IDLE))

    def start(self, task: Task) -> None:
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
            answers = future.result()
        except BaseException:
            logging.getLogger("caisar.StackTrace").debug("a task was lost", exc_info=True)
            self._inbox.put((self, State.LOST))
            return
        for message in (*answers, State.IDLE):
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


def _work(name: str, task: Task, stop_name: str) -> list[Answer]:
    """On the cluster: the last answer for each query of the task."""
    worker = distributed.get_worker()
    delivery = worker.plugins[name]
    assert isinstance(delivery, Delivery)
    stop, request = threading.Event(), distributed.Event(stop_name, distributed.get_client())

    def relay() -> None:
        while not stop.wait(STOP_POLL_SECONDS):
            if request.is_set():
                stop.set()

    try:
        prover = delivery.provers.pop()
    except IndexError:
        prover = delivery.workload.make_prover()
    threading.Thread(target=relay, daemon=True).start()
    try:
        answers = attempt(prover, delivery.workload, task, stop)
        return list({answer.position: answer for answer in answers}.values())
    finally:
        stop.set()
        delivery.provers.append(prover)
