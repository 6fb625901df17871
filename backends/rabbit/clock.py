"""When to stop, and how to share work among threads. Kernels release the GIL."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Clock:
    deadline: float = float("inf")
    stop: threading.Event = field(default_factory=threading.Event)

    def expired(self) -> bool:
        return self.left() <= 0

    def left(self) -> float:
        return 0.0 if self.stop.is_set() else self.deadline - time.monotonic()

    def within(self, seconds: float) -> "Clock":
        return Clock(min(self.deadline, time.monotonic() + seconds), self.stop)


def in_parallel(work: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    items = list(items)
    if threads == 1 or len(items) <= 1:
        for item in items:
            work(item)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, items))
