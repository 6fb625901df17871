"""What the scheduler needs of a worker, and the simplest one: a thread of this process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

from caisar.backends.protocol import Prover
from caisar.nir.result import Verdict
from caisar.scheduling.tasks import Breakdown, Message, State, Task, Workload, attempt

Inbox: TypeAlias = "SimpleQueue[tuple[Worker, Message]]"


class Worker:
    """Runs one task at a time, and reports to the scheduler's inbox."""

    grace = 0.5
    """Seconds by which a task may overrun before it is asked to stop."""
    fate = Breakdown(Verdict.FAILURE, "the worker crashed")
    """What became of it, once it is lost and closed."""

    def start(self, task: Task) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Ask for the present task to end soon."""
        raise NotImplementedError

    def close(self) -> None:
        self.stop()


class Runner:
    """Runs a task in the background, so that its owner stays free to stop it."""

    def __init__(self, prover: Prover, workload: Workload, send: Callable[[Message], None]) -> None:
        self._prover, self._workload, self._send = prover, workload, send
        self._stop = threading.Event()

    def start(self, task: Task) -> None:
        self._stop = threading.Event()
        given = self._prover, self._workload, task, self._stop, self._send
        threading.Thread(target=attempt, args=given, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()


class ThreadWorker(Runner, Worker):
    """It costs nothing to start, so small runs never need a process."""

    def __init__(self, prover: Prover, workload: Workload, inbox: Inbox) -> None:
        super().__init__(prover, workload, lambda message: inbox.put((self, message)))
        inbox.put((self, State.IDLE))
