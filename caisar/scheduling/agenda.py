"""Which queries go next, how many at once, and for how long.

Every query first gets a short slice, so that cheap work on all comes before hard work on any.
What is left gets the rest of its time limit, or a fair share of the time to the deadline.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from caisar.scheduling.tally import Leaf

FIRST_SLICE = (0.001, 0.5)
FIRST_ROUND = 30.0
"""With many queries, the first slices shrink so that all fit in this many seconds."""
GROWTH = 4
"""A retry starts from nothing, so it gets at least this many times what was already spent."""
FIRST_CHUNK = 256
CHUNK_SECONDS = (0.25, 5.0)
"""Shorter calls are mostly set-up, and longer ones balance badly between workers."""


@dataclass
class Round:
    """The queries that were already given `spent` seconds each."""

    spent: float
    waiting: deque[int] = field(default_factory=deque)
    suspects: deque[list[int]] = field(default_factory=deque)
    """Parts of chunks that broke down. Each goes by itself, after those that wait."""
    seconds: float | None = None
    """What each query gets in this round. It is chosen when the round begins."""
    pace: float | None = None
    """Seconds for each query in its latest chunk."""


@dataclass(frozen=True)
class Chunk:
    positions: list[int]
    seconds: float
    round: Round


class Agenda:
    def __init__(self, leaves: Sequence[Leaf], positions: Sequence[int], timelimit: float) -> None:
        self._leaves, self._timelimit = leaves, timelimit
        alone = len(positions) == 1
        self._rounds = {0.0: Round(0.0, deque(positions), seconds=timelimit if alone else None)}

    def __len__(self) -> int:
        return sum(len(r.waiting) + sum(map(len, r.suspects)) for r in self._rounds.values())

    def take(self, workers: int, time_left: float, wanted: Callable[[int], bool]) -> Chunk | None:
        """Queries of one goal from the earliest round. Those no longer wanted are dropped."""
        for _, round in sorted(self._rounds.items()):
            turns = len(self) / workers
            positions = self._pop(round.waiting, _chunk_size(round, workers), wanted)
            while round.suspects and not positions:
                positions = list(filter(wanted, round.suspects.popleft()))
            if positions:
                if round.seconds is None:
                    round.seconds = self._slice(round.spent, time_left, max(turns, 1))
                return Chunk(positions, round.seconds, round)
        return None

    def review(self, chunk: Chunk, seconds: float, unfinished: int) -> None:
        """Learn from a chunk that took so long, and left so many of its queries unfinished."""
        round, size = chunk.round, len(chunk.positions)
        round.pace = seconds / size
        # Slices in which hardly anything ends would use up the time and decide nothing.
        if size - unfinished < size / GROWTH and chunk.seconds < FIRST_SLICE[1]:
            longer = min(GROWTH * chunk.seconds, FIRST_SLICE[1])
            round.seconds, round.pace = self._capped(round.spent, longer), None

    def retry(self, chunk: Chunk, position: int) -> bool:
        """Give a query that ran out of time a longer turn, if its time limit allows."""
        spent = chunk.round.spent + chunk.seconds
        if spent >= self._timelimit or math.isclose(spent, self._timelimit):
            return False
        self._rounds.setdefault(spent, Round(spent)).waiting.append(position)
        return True

    def isolate(self, chunk: Chunk, positions: list[int]) -> None:
        """Repeat the turn of a chunk that broke down, in parts, to find the query that is to blame.

        Most provers go in order, so the first is likely the one. It goes alone, and last.
        """
        middle = (len(positions) + 1) // 2
        parts = positions[1:middle], positions[middle:], positions[:1]
        chunk.round.suspects.extend(filter(None, parts))

    def _slice(self, spent: float, time_left: float, turns: float) -> float:
        """For a round that begins while each worker has so many queries before it."""
        if spent:
            return min(self._timelimit - spent, max(time_left / turns, GROWTH * spent))
        share = min(time_left / 2, FIRST_ROUND) / turns
        return self._capped(spent, min(max(share, FIRST_SLICE[0]), FIRST_SLICE[1]))

    def _capped(self, spent: float, seconds: float) -> float:
        """All that is left of the time limit, where another turn would not be a longer one."""
        rest = self._timelimit - spent
        return rest if rest <= GROWTH * seconds else seconds

    def _pop(self, waiting: deque[int], size: int, wanted: Callable[[int], bool]) -> list[int]:
        positions: list[int] = []
        while waiting and len(positions) < size:
            if positions and self._leaves[waiting[0]].tally is not self._leaves[positions[0]].tally:
                break
            if wanted(position := waiting.popleft()):
                positions.append(position)
        return positions


def _chunk_size(round: Round, workers: int) -> int:
    # Each chunk is half of a worker's share of what is left, so all end at about the same time.
    share = len(round.waiting) if workers == 1 else len(round.waiting) // (2 * workers)
    # Cheap work gains from batches. Hard work does not, and is easier to supervise one by one.
    batch = 1 if round.spent else FIRST_CHUNK
    if round.pace is None:
        return max(1, min(share, batch))
    least, most = (int(seconds / max(round.pace, 1e-6)) for seconds in CHUNK_SECONDS)
    return max(1, least, min(share, max(most, batch)))
