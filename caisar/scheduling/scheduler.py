"""The loop that feeds workers and reads their answers, for local cores and clusters alike."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import Empty

from caisar.nir.result import Verdict
from caisar.options import Options
from caisar.scheduling.agenda import Agenda, Chunk
from caisar.scheduling.crew import Crew
from caisar.scheduling.limits import TICK, Limits, Stop
from caisar.scheduling.outcome import DECIDED, blank
from caisar.scheduling.tally import Leaf
from caisar.scheduling.tasks import OVERRUN, Answer, Breakdown, Message, State, Task
from caisar.scheduling.watchdog import LAST_WORDS, Watchdog
from caisar.scheduling.workers import Worker

MAX_SETBACKS = 8
"""After so many breakdowns with no answer between, the prover is to blame and not some query."""
MAX_FALSE_STARTS = 2


@dataclass
class Assignment:
    chunk: Chunk
    started: float
    watchdog: Watchdog
    unfinished: set[int]
    breakdown: Breakdown | None = None


class Scheduler:
    def __init__(
        self,
        leaves: Sequence[Leaf],
        positions: Sequence[int],
        crew: Crew,
        options: Options,
        limits: Limits,
        on_finish: Callable[[Leaf], None],
    ) -> None:
        """Prove the leaves at `positions`. `on_finish` hears of each that needs no more work."""
        self._leaves, self._crew, self._options, self._limits = leaves, crew, options, limits
        self._on_finish = on_finish
        self._agenda = Agenda(leaves, positions, options.timelimit)
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Assignment] = {}
        self._crashed: set[int] = set()
        self._setbacks = self._false_starts = 0
        self._stopped: Stop | None = None
        self._ending = Breakdown(Verdict.FAILURE, "no worker could be started")
        """For the queries that are left over, if no limit ended the run."""
        self.open = set(positions)
        self.obstacles: list[str] = []
        """Why queries were left unknown that the prover would have gone on with."""

    def run(self, on_tick: Callable[[], None]) -> Stop | None:
        """Work until nothing is left to do, or say which limit ended the run."""
        started, next_tick = time.monotonic(), 0.0
        while self._crew.workers or self._agenda:
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK
                self._stopped = self._limits.reached()
                if self._stopped:
                    break
                self._supervise()
                self._crew.grow(now - started, len(self._agenda))
                on_tick()
                if not self._crew.workers:
                    break
            self._assign()
            if not self._busy and not self._agenda:
                break
            self._listen(next_tick)
        self._wind_down()
        return self._stopped

    def seconds_left(self) -> float:
        """At the most: as if every open query were to use up its time limit."""
        now, limit = time.monotonic(), self._options.timelimit
        work = sum(len(a.chunk.positions) * limit + a.started - now for a in self._busy.values())
        work += len(self._agenda) * limit
        return max(0.0, min(self._limits.left, work / self._crew.size))

    def _wanted(self, position: int) -> bool:
        if self._options.measure or self._leaves[position].matters:
            return True
        self.open.discard(position)
        return False

    def _assign(self) -> None:
        while self._idle and (left := self._limits.left) > 0:
            chunk = self._agenda.take(self._crew.size, left, self._wanted)
            if chunk is None:
                return
            limit = self._options.timelimit - chunk.round.spent
            threads = self._crew.threads(len(self.open))
            task = Task(
                chunk.positions, chunk.seconds, limit, left, threads, self._options.memlimit
            )
            worker, unfinished = self._idle.pop(), set(chunk.positions)
            self._busy[worker] = Assignment(chunk, time.monotonic(), Watchdog(task), unfinished)
            worker.start(task)

    def _listen(self, until: float) -> None:
        """Read messages until that time, or until a worker needs attention."""
        while (wait := until - time.monotonic()) > 0:
            try:
                worker, message = self._crew.inbox.get(timeout=wait)
            except Empty:
                return
            if worker in self._crew.workers:
                self._receive(worker, message)
                if isinstance(message, State):
                    return

    def _receive(self, worker: Worker, message: Message) -> None:
        if message is State.LOST:
            self._lose(worker)
        elif message is State.IDLE:
            self._release(worker)
            self._idle.append(worker)
        else:
            assignment = self._busy[worker]
            assignment.watchdog.hear(message)
            if isinstance(message, Answer):
                self._learn(assignment, message)
            elif isinstance(message, Breakdown):
                assignment.breakdown = message

    def _learn(self, assignment: Assignment, answer: Answer) -> None:
        if answer.position not in assignment.unfinished:
            return
        self._setbacks = 0 if answer.final else self._setbacks
        leaf = self._leaves[answer.position]
        leaf.learn(answer.outcome)
        if answer.outcome.rows:
            leaf.tally.mark(self._limits.elapsed)
        if answer.final and not self._could_improve(leaf, answer.outcome.verdict):
            assignment.unfinished.remove(answer.position)
            self.open.remove(answer.position)
            self._on_finish(leaf)

    def _could_improve(self, leaf: Leaf, reported: Verdict) -> bool:
        if leaf.verdict in DECIDED and reported is not Verdict.FAILURE:
            return self._options.measure and leaf.outcome.lower < leaf.outcome.upper
        return reported is Verdict.TIMEOUT

    def _release(self, worker: Worker, lost: bool = False) -> None:
        """End the worker's task. Its unfinished queries ran out of time, unless it broke down."""
        if (assignment := self._busy.pop(worker, None)) is None:
            return
        chunk, seconds = assignment.chunk, time.monotonic() - assignment.started
        self._leaves[chunk.positions[0]].tally.seconds += seconds
        unfinished = assignment.unfinished
        if breakdown := worker.fate if lost else assignment.breakdown:
            suspects = unfinished & assignment.watchdog.unanswered
            self._blame(chunk, sorted(suspects), breakdown, lost)
            unfinished -= suspects
        else:
            self._agenda.review(chunk, seconds, len(unfinished))
        for position in sorted(unfinished):
            if not self._agenda.retry(chunk, position) and self._wanted(position):
                self._give_up(position, *verdict_after(self._stopped or Stop.DEADLINE))

    def _blame(self, chunk: Chunk, suspects: list[int], breakdown: Breakdown, lost: bool) -> None:
        """A query is blamed only when it was alone; and for a lost worker, the second time."""
        self._setbacks += 1
        in_doubt = len(chunk.positions) > 1 or (lost and not self._crashed.issuperset(suspects))
        if lost:
            self._crashed.update(suspects)
        if in_doubt and self._setbacks <= MAX_SETBACKS:
            self._agenda.isolate(chunk, suspects)
            return
        if suspects and breakdown.verdict is Verdict.UNKNOWN:
            self.obstacles.append(breakdown.reason)
        for position in suspects:
            self._give_up(position, *breakdown)

    def _lose(self, worker: Worker) -> None:
        self._false_starts += worker not in self._busy
        self._dismiss(worker, worker in self._busy or self._false_starts <= MAX_FALSE_STARTS)
        self._release(worker, lost=True)
        self._ending = worker.fate

    def _dismiss(self, worker: Worker, replace: bool) -> None:
        self._crew.dismiss(worker, replace)
        if worker in self._idle:
            self._idle.remove(worker)

    def _supervise(self) -> None:
        for worker, assignment in list(self._busy.items()):
            late = assignment.watchdog.overdue() - worker.grace
            if late > LAST_WORDS and assignment.watchdog.overran:
                self._release(worker)
                self._dismiss(worker, replace=True)
            elif late > 0:
                assignment.breakdown, assignment.watchdog.overran = OVERRUN, True
                worker.stop()
            elif self._is_moot(assignment):
                worker.stop()

    def _is_moot(self, assignment: Assignment) -> bool:
        tally = self._leaves[assignment.chunk.positions[0]].tally
        return not self._options.measure and tally.root.decision is not None

    def _give_up(self, position: int, verdict: Verdict, reason: str) -> None:
        self.open.discard(position)
        leaf = self._leaves[position]
        if leaf.verdict not in DECIDED or verdict is Verdict.FAILURE:  # A late fault is news too.
            outcome = blank(leaf.obligation, verdict, reason)
            outcome.seconds, outcome.subproblems = leaf.outcome.seconds, leaf.outcome.subproblems
            leaf.learn(outcome)

    def _wind_down(self) -> None:
        for worker in self._busy:
            worker.stop()
        until = time.monotonic() + LAST_WORDS
        while self._busy and time.monotonic() < until:
            self._listen(until)
        for worker in list(self._busy):
            self._release(worker)
        ending = verdict_after(self._stopped) if self._stopped else self._ending
        for position in list(self.open):
            if self._wanted(position):
                self._give_up(position, *ending)


def verdict_after(why: Stop) -> tuple[Verdict, str]:
    return (Verdict.TIMEOUT, "") if why is Stop.DEADLINE else (Verdict.UNKNOWN, why.value)
