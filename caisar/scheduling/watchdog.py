"""Holds the time limit against a prover that does not keep to it."""

import math
import time

from caisar.scheduling.tasks import Answer, Message, State, Task

SILENCE = 10.0
"""Seconds for which a batch may finish nothing, however small the time limit of its queries."""
LAST_WORDS = 1.0
"""Seconds that a stopped prover gets to report what it had reached."""


class Watchdog:
    """A task is due when its queries' limits are used up, or when one of them has taken its own.

    A prover may work on a batch in any order, so the second shows only as a silence.
    """

    def __init__(self, task: Task) -> None:
        self._limit, self._heard = task.limit, time.monotonic()
        self._end = self._heard + len(task.positions) * task.limit
        self._loading_since: float | None = None
        self.unanswered = set(task.positions)
        """The queries whose turn has not ended in an orderly way."""
        self.overran = False

    def hear(self, message: Message) -> None:
        now = time.monotonic()
        if message is State.LOADING:
            self._loading_since = now
        elif message is State.LOADED and self._loading_since is not None:
            pause, self._loading_since = now - self._loading_since, None
            self._heard, self._end = self._heard + pause, self._end + pause
        elif isinstance(message, Answer) and message.final and not self.overran:
            self._heard = now if message.position in self.unanswered else self._heard
            self.unanswered.discard(message.position)

    def overdue(self) -> float:
        """In seconds, and negative until then."""
        if self._loading_since is not None:
            return -math.inf
        silence = min(max(len(self.unanswered), 1) * self._limit, max(self._limit, SILENCE))
        return time.monotonic() - min(self._end, self._heard + silence)
