"""Where tasks run on this machine: a thread of this process, and processes that we start."""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TypeAlias

import psutil

from caisar.backends.protocol import Prover
from caisar.scheduling.limits import MEGABYTE
from caisar.scheduling.tasks import Answer, Task, Workload, attempt


class State(Enum):
    IDLE = auto()
    """The worker is ready, or its task has ended."""
    LOST = auto()


Message: TypeAlias = Answer | State
Inbox: TypeAlias = "SimpleQueue[tuple[Worker, Message]]"


class Worker:
    """Runs one task at a time, and reports to the scheduler's inbox."""

    patience = 1.5
    """Seconds by which a task may overrun before the worker is given up."""

    def start(self, task: Task) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Ask for the present task to end soon."""
        raise NotImplementedError

    def close(self) -> None:
        self.stop()

    def exceeds(self, megabytes: int) -> bool:
        """Whether it holds too much memory outside this process."""
        return False


class Runner:
    """Runs a task in the background, so that its owner stays free to stop it."""

    def __init__(self, prover: Prover, workload: Workload, send: Callable[[Message], None]) -> None:
        self._prover, self._workload, self._send = prover, workload, send
        self._stop = threading.Event()

    def start(self, task: Task) -> None:
        self._stop = threading.Event()
        threading.Thread(target=self._run, args=(task, self._stop), daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self, task: Task, stop: threading.Event) -> None:
        try:
            for answer in attempt(self._prover, self._workload, task, stop):
                self._send(answer)
        finally:
            self._send(State.IDLE)


class ThreadWorker(Runner, Worker):
    """It costs nothing to start, so small runs never need a process."""

    def __init__(self, prover: Prover, workload: Workload, inbox: Inbox) -> None:
        super().__init__(prover, workload, lambda message: inbox.put((self, message)))
        inbox.put((self, State.IDLE))


class ProcessWorker(Worker):
    """A fresh interpreter. Forking is unsafe beside BLAS and CUDA threads, and `multiprocessing`
    would run the user's main script again."""

    def __init__(self, workload: Callable[[], bytes], inbox: Inbox) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as w; w.serve({theirs.fileno()})"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the scheduler alone to handle.
            )
        self._baseline: int | None = None
        self._connection = Connection(ours.detach())
        threading.Thread(target=self._listen, args=(workload, inbox), daemon=True).start()

    def start(self, task: Task) -> None:
        self._baseline = self._baseline or self._resident()
        self._send(task)

    def stop(self) -> None:
        self._send(None)

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def exceeds(self, megabytes: int) -> bool:
        return self._resident() - (self._baseline or 0) > megabytes * MEGABYTE

    def _resident(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0

    def _send(self, task: Task | None) -> None:
        with suppress(OSError):  # The listener reports a lost worker.
            self._connection.send(task)

    def _listen(self, workload: Callable[[], bytes], inbox: Inbox) -> None:
        # Whatever ends the conversation, the worker is lost and the others take over.
        with suppress(Exception), self._connection:
            self._connection.send_bytes(workload())
            while True:
                inbox.put((self, self._connection.recv()))
        inbox.put((self, State.LOST))


def serve(descriptor: int) -> None:
    """The life of a worker process. It ends with its parent, even one that was killed."""
    connection = Connection(descriptor)
    try:
        workload: Workload = pickle.loads(connection.recv_bytes())
        runner = Runner(workload.make_prover(), workload, connection.send)
        connection.send(State.IDLE)
        while True:
            if task := connection.recv():
                runner.start(task)
            else:
                runner.stop()
    finally:
        os.killpg(0, signal.SIGKILL)
