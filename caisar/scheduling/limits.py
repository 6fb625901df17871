"""The limits of a whole run: its deadline, its memory, and Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from enum import Enum
from typing import TypeVar

import psutil

from caisar.nir.errors import CaisarError
from caisar.options import Options

T = TypeVar("T")
TICK = 0.05
"""Seconds between two looks at the limits."""
ECHO = 0.25
"""Signals this close count as one: `timeout` sends each to the process and then to its group."""
MEGABYTE = 10**6


class Stop(Enum):
    INTERRUPTED = "interrupted"
    DEADLINE = "the deadline was reached"
    MEMORY = "out of memory"


class Stopped(CaisarError):
    """A limit was reached before there was any result to give."""

    def __init__(self, why: Stop) -> None:
        super().__init__(f"stopped while loading: {why.value}")
        self.why = why


class Limits:
    def __init__(self, options: Options, interrupted: Callable[[], bool]) -> None:
        self.started = time.monotonic()
        self.deadline = self.started + options.deadline
        self._interrupted = interrupted
        self._process = psutil.Process()
        # What the caller's program already holds is not ours to count.
        self._ceiling: int = self._process.memory_info().rss + options.memlimit * MEGABYTE

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def reached(self) -> Stop | None:
        if self._interrupted():
            return Stop.INTERRUPTED
        if self.left <= 0:
            return Stop.DEADLINE
        return Stop.MEMORY if self._process.memory_info().rss > self._ceiling else None

    def within(
        self, job: Callable[[], T], on_tick: Callable[[], None] | None = None, at_least: float = 0.0
    ) -> T:
        """Do a job that knows nothing of limits, or leave it behind and raise `Stopped`."""
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(job())
            except MemoryError:
                future.set_exception(Stopped(Stop.MEMORY))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        wait([future], at_least)
        while not wait([future], TICK).done:
            if why := self.reached():
                raise Stopped(why)
            if on_tick:
                on_tick()
        return future.result()


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Inside, a first Ctrl-C is only noted, so that it cannot tear a result in two."""
    times: list[float] = []
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    previous = signal.getsignal(signal.SIGINT) or signal.SIG_DFL

    def interrupt(*_: object) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > ECHO:
            signal.signal(signal.SIGINT, previous)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield lambda: bool(times)
    finally:
        signal.signal(signal.SIGINT, previous)
