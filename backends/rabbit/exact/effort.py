"""When to give up."""

import threading
import time
from dataclasses import dataclass

MAX_TERMS = 10_000_000
"""Products of integers spent on turning a graph into affine forms."""
MAX_VARIABLES = 1200
MAX_CHOICES = 200
"""Neurons whose piece is not known, after those with the same form were merged."""


class GiveUp(Exception):
    """The time is up, or the graph is beyond this procedure."""


@dataclass(frozen=True)
class Clock:
    deadline: float
    stop: threading.Event

    def check(self) -> None:
        if self.stop.is_set() or time.monotonic() >= self.deadline:
            raise GiveUp
