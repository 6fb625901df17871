"""Workers in processes of their own, which can crash or be killed without harm to the run."""

import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NoReturn

from caisar.options import LOG_TAGS
from caisar.scheduling import guardian
from caisar.scheduling.limits import MEGABYTE
from caisar.scheduling.tasks import OUT_OF_MEMORY, Message, State, Task, Workload
from caisar.scheduling.workers import Inbox, Runner, Worker

CLOSE_SECONDS = 5.0


class ProcessWorker(Worker):
    """A fresh interpreter. Forking is unsafe beside BLAS and CUDA threads, and `multiprocessing`
    would run the user's main script again."""

    def __init__(self, workload: Callable[[], bytes], megabytes: int, inbox: Inbox) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            call = f"guard({theirs.fileno()}, float('{megabytes * MEGABYTE}'))"
            self._guardian = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {guardian.__name__} import guard; {call}"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the scheduler alone to handle.
            )
            self._connection = Connection(ours.detach())
        threading.Thread(target=self._listen, args=(workload, inbox), daemon=True).start()

    def start(self, task: Task) -> None:
        self._send(task)

    def stop(self) -> None:
        self._send(None)

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._guardian.communicate(b"\n", CLOSE_SECONDS)
        if self._guardian.returncode == guardian.OVER_MEMORY:
            self.fate = OUT_OF_MEMORY
        elif self._guardian.returncode != 0:  # Someone killed it, so its job falls to us.
            guardian.end_session(self._guardian.pid, [])
            self._guardian.wait()

    def _send(self, task: Task | None) -> None:
        with suppress(OSError):  # The listener reports a lost worker.
            self._connection.send(task)

    def _listen(self, workload: Callable[[], bytes], inbox: Inbox) -> None:
        # Whatever ends the conversation, the worker is lost and the others take over.
        with suppress(Exception), self._connection:
            names = "caisar", *(f"caisar.{tag}" for tag in LOG_TAGS)
            self._connection.send({n: logging.getLogger(n).getEffectiveLevel() for n in names})
            self._connection.send_bytes(workload())
            while True:
                message = self._connection.recv()
                if isinstance(message, logging.LogRecord):
                    logging.getLogger(message.name).handle(message)
                else:
                    inbox.put((self, message))
        inbox.put((self, State.LOST))


def serve(descriptor: int) -> NoReturn:
    """The life of a worker process."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    outbox: SimpleQueue[Message | logging.LogRecord] = SimpleQueue()
    for name, level in connection.recv().items():
        logging.getLogger(name).setLevel(level)
    logging.getLogger("caisar").addHandler(QueueHandler(outbox))
    workload: Workload = pickle.loads(connection.recv_bytes())
    runner = Runner(workload.make_prover(), workload, outbox.put)
    outbox.put(State.IDLE)
    threading.Thread(target=_obey, args=(connection, runner), daemon=True).start()
    while True:
        connection.send(outbox.get())


def _obey(connection: Connection, runner: Runner) -> NoReturn:
    try:
        while True:
            if task := connection.recv():
                runner.start(task)
            else:
                runner.stop()
    finally:
        os._exit(0)
