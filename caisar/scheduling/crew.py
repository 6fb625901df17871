"""The workers of one run, and how many cores each task gets."""

import os
import pickle
import threading
from contextlib import suppress
from queue import SimpleQueue

from caisar.backends.protocol import Prover
from caisar.options import Options
from caisar.scheduling.tasks import Workload
from caisar.scheduling.workers import Inbox, ThreadWorker, Worker

FEW = 4
"""Up to this many queries go one after another, each on all the cores."""
PROCESS_DELAY = 0.4
"""Seconds of work after which processes are worth their start-up."""


class Crew:
    """A fixed set of workers, with one core each."""

    def __init__(self) -> None:
        self.inbox: Inbox = SimpleQueue()
        self.workers: set[Worker] = set()
        self.size = 1

    def threads(self, open_queries: int) -> int:
        return 1

    def grow(self, seconds: float, waiting: int) -> None:
        """Start more workers, if the time spent and the queries that wait call for them."""

    def dismiss(self, worker: Worker, replace: bool) -> None:
        self.workers.remove(worker)
        worker.close()

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


class LocalCrew(Crew):
    """One thread from the start, joined by processes if the work turns out to be long.

    The thread is for our own provers alone. Only a process can be ended against its will, or crash
    without taking the results with it.
    """

    def __init__(self, prover: Prover, workload: Workload, options: Options, queries: int) -> None:
        super().__init__()
        self._workload, self._cores, self._megabytes = workload, options.cores, options.memlimit
        alone = queries <= FEW or options.device.startswith("cuda") or os.name != "posix"
        self.size = 1 if alone else min(self._cores, queries)
        self._pickled: bytes | None = None
        self._pickling = threading.Lock()
        if workload.prover.is_ours or os.name != "posix":
            self.workers.add(ThreadWorker(prover, workload, self.inbox))
        self._vacancies = self.size - len(self.workers)

    def threads(self, open_queries: int) -> int:
        return max(1, self._cores // min(self.size, open_queries))

    def grow(self, seconds: float, waiting: int) -> None:
        if seconds >= PROCESS_DELAY or not self.workers:
            for _ in range(min(self._vacancies, waiting)):
                from caisar.scheduling.processes import ProcessWorker

                self._vacancies -= 1
                with suppress(OSError):  # The system has no room for it; the others go on.
                    self.workers.add(ProcessWorker(self._pickle, self._megabytes, self.inbox))

    def dismiss(self, worker: Worker, replace: bool) -> None:
        super().dismiss(worker, replace)
        self._vacancies += replace

    def _pickle(self) -> bytes:
        with self._pickling:
            if self._pickled is None:
                self._pickled = pickle.dumps(self._workload, pickle.HIGHEST_PROTOCOL)
            return self._pickled
