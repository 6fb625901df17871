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
from caisar.scheduling.tasks import Answer, Task
from caisar.scheduling.workers import Message, State, Worker

LAST_WORDS = 1.0
"""Seconds that stopped workers get to report what they had reached."""


@dataclass
class Assignment:
    chunk: Chunk
    started: float
    due: float
    unfinished: set[int]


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
        self._stopped: Stop | None = None
        self.open = set(positions)

    def run(self, on_tick: Callable[[], None]) -> Stop | None:
        """Work until nothing is left to do, or say which limit ended the run."""
        started, next_tick = time.monotonic(), 0.0
        while self._crew.workers or self._agenda:
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK
                self._stopped = self._limits.reached()
                if self._stopped:
                    break
                self._supervise(now)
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
        now = time.monotonic()
        work = sum(assignment.due - now for assignment in self._busy.values())
        work += len(self._agenda) * self._options.timelimit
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
            worker, now = self._idle.pop(), time.monotonic()
            allowed = len(chunk.positions) * (self._options.timelimit - chunk.round.spent)
            self._busy[worker] = Assignment(chunk, now, now + allowed, set(chunk.positions))
            threads = self._crew.threads(len(self.open))
            worker.start(
                Task(chunk.positions, chunk.seconds, left, threads, self._options.memlimit)
            )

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
        if isinstance(message, Answer):
            self._learn(self._busy[worker], message)
        elif message is State.LOST:
            self._lose(worker)
        else:
            self._release(worker)
            self._idle.append(worker)

    def _learn(self, assignment: Assignment, answer: Answer) -> None:
        if answer.position not in assignment.unfinished:
            return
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

    def _release(self, worker: Worker) -> None:
        """End the worker's task. Its unfinished queries ran out of time."""
        if (assignment := self._busy.pop(worker, None)) is None:
            return
        chunk, seconds = assignment.chunk, time.monotonic() - assignment.started
        self._agenda.review(chunk, seconds, len(assignment.unfinished))
        self._leaves[chunk.positions[0]].tally.seconds += seconds
        for position in sorted(assignment.unfinished):
            if not self._agenda.retry(chunk, position) and self._wanted(position):
                self._give_up(position, *verdict_after(self._stopped or Stop.DEADLINE))

    def _lose(self, worker: Worker, why: Stop | None = None) -> None:
        """Give a dead worker's queries a second chance, but no third."""
        assignment = self._busy.pop(worker, None)
        self._dismiss(worker, replace=assignment is not None)
        if assignment is None:
            return
        for position in sorted(assignment.unfinished):
            if position not in self._crashed:
                self._crashed.add(position)
                assignment.chunk.round.waiting.append(position)
            elif why:
                self._give_up(position, *verdict_after(why))
            else:
                self._give_up(position, Verdict.FAILURE, "the worker crashed")

    def _dismiss(self, worker: Worker, replace: bool) -> None:
        self._crew.dismiss(worker, replace)
        if worker in self._idle:
            self._idle.remove(worker)

    def _supervise(self, now: float) -> None:
        for worker, assignment in list(self._busy.items()):
            if worker.exceeds(self._options.memlimit):
                self._lose(worker, Stop.MEMORY)
            elif now > assignment.due + worker.patience:
                self._release(worker)
                self._dismiss(worker, replace=True)
            elif now > assignment.due + worker.patience / 3 or self._is_moot(assignment):
                worker.stop()

    def _is_moot(self, assignment: Assignment) -> bool:
        tally = self._leaves[assignment.chunk.positions[0]].tally
        return not self._options.measure and tally.root.decision is not None

    def _give_up(self, position: int, verdict: Verdict, reason: str) -> None:
        self.open.discard(position)
        leaf = self._leaves[position]
        if leaf.verdict not in DECIDED:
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
        why = self._stopped
        ending = verdict_after(why) if why else (Verdict.FAILURE, "no worker could be started")
        for position in list(self.open):
            if self._wanted(position):
                self._give_up(position, *ending)


def verdict_after(why: Stop) -> tuple[Verdict, str]:
    return (Verdict.TIMEOUT, "") if why is Stop.DEADLINE else (Verdict.UNKNOWN, why.value)
