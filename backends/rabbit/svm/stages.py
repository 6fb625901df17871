"""The order of work: each stage goes over all open rows before the next, dearer one begins."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm.attack import Attack, Attempt
from caisar.backends.rabbit.svm.batch import Batch, batch_size
from caisar.backends.rabbit.svm.cores import Search
from caisar.backends.rabbit.svm.problem import Machine, Problem, find_problem
from caisar.nir import boxes
from caisar.nir.arrays import Integers, Mask
from caisar.nir.graph import Node
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict, Witness

_SHARE = 0.5
"""Of a query's time. The rest is left to the general engine."""
_QUICK_STEPS = 8
_THOROUGH_STEPS = 30
_PIECES = (1, 32, 1024)
"""How many boxes the proof of one core may take, in each round of searches."""


@dataclass(eq=False)
class _Case:
    index: int
    cores: tuple[Integers, ...]
    possible: Mask = field(init=False)
    seconds: float = 0.0
    verdict: Verdict | None = None
    witness: Witness | None = None


_Stage: TypeAlias = Callable[[Batch, list[_Case], Clock], Iterator[_Case]]


def screen(
    queries: Sequence[Query], budget: Budget, confirm: Confirm, settings: Settings
) -> Iterator[Update]:
    """A final update for each query about an SVM that this decides, and none for the others."""
    return _Screen(queries, budget, confirm, settings.attack).run()


class _Screen:
    def __init__(
        self, queries: Sequence[Query], budget: Budget, confirm: Confirm, attack: bool
    ) -> None:
        self._queries, self._confirm, self._attack = queries, confirm, attack
        self._clock = Clock(budget.deadline, budget.stop)
        self._seconds = _SHARE * budget.seconds

    def run(self) -> Iterator[Update]:
        machines: dict[Node, Machine] = {}
        families = []
        for members in _families(self._queries):
            if self._clock.expired():
                return
            if problem := find_problem(self._queries[members[0]], machines):
                families.append((problem, [_Case(index, problem.cores) for index in members]))
                yield from self._over(*families[-1], self._cheap_bounds)
        later: list[_Stage] = [self._quick_attack] if self._attack else []
        later += [self._better_lines, *(partial(self._search, pieces) for pieces in _PIECES)]
        for stage in later:
            for problem, cases in families:
                yield from self._over(problem, cases, stage)

    def _over(self, problem: Problem, cases: list[_Case], stage: _Stage) -> Iterator[Update]:
        cases = [case for case in cases if not case.verdict and case.seconds < self._seconds]
        size = batch_size(problem)
        for start in range(0, len(cases), size):
            if self._clock.expired():
                return
            chunk, began = cases[start : start + size], time.monotonic()
            spent = sum(case.seconds for case in chunk)
            clock = self._clock.within(self._seconds * len(chunk) - spent)
            for case in stage(self._batch(problem, chunk), chunk, clock):
                assert case.verdict is not None
                seconds = max(case.seconds, (time.monotonic() - began) / len(chunk))
                yield Update(case.index, Result(case.verdict, case.witness, seconds=seconds))
            charged = sum(case.seconds for case in chunk) - spent
            share = (time.monotonic() - began - charged) / len(chunk)
            for case in chunk:
                case.seconds += share

    def _batch(self, problem: Problem, cases: list[_Case]) -> Batch:
        given = [row for case in cases if (row := self._queries[case.index].row) is not None]
        rows = np.array(given) if given else None
        return Batch(problem, rows, boxes.outer(problem.box, rows))

    def _cheap_bounds(self, batch: Batch, cases: list[_Case], clock: Clock) -> Iterator[_Case]:
        possible = batch.by_intervals()
        batch.by_lines(possible, clock)
        return _proved(batch.problem, cases, possible)

    def _better_lines(self, batch: Batch, cases: list[_Case], clock: Clock) -> Iterator[_Case]:
        possible = np.array([case.possible for case in cases])
        batch.by_lines(possible, clock, thorough=True)
        return _proved(batch.problem, cases, possible)

    def _quick_attack(self, batch: Batch, cases: list[_Case], clock: Clock) -> Iterator[_Case]:
        attack, possible = Attack(batch), np.array([case.possible for case in cases])
        attempts = attack.run(np.arange(len(cases)), possible, _QUICK_STEPS, clock)
        for place, (case, attempt) in enumerate(zip(cases, attempts, strict=True)):
            self._try_witness(case, attack, place, attempt)
            if case.verdict:
                yield case

    def _search(
        self, pieces: int, batch: Batch, cases: list[_Case], clock: Clock
    ) -> Iterator[_Case]:
        attack, gates = Attack(batch), batch.problem.gates
        searches = {i: Search(gates, case.possible, case.cores) for i, case in enumerate(cases)}
        while searches and not clock.expired():
            branches = np.array([search.branches[-1] for search in searches.values()])
            attempts = attack.run(np.array(list(searches)), branches, _THOROUGH_STEPS, clock)
            for (place, search), attempt in zip(list(searches.items()), attempts, strict=True):
                case, began = cases[place], time.monotonic()
                own = clock.within(self._seconds - case.seconds)
                attempt = attack.polished(place, search.branches[-1], attempt)
                self._try_witness(case, attack, place, attempt)
                search.advance(attempt, partial(_is_core, batch, place, pieces, own))
                case.cores, case.seconds = search.cores, case.seconds + time.monotonic() - began
                if search.is_proved and not case.verdict:
                    case.verdict = Verdict.VALID
                if case.verdict:
                    yield case
                hopeful = search.is_open and (search.provable or self._attack)
                if case.verdict or own.expired() or not hopeful:
                    del searches[place]

    def _try_witness(self, case: _Case, attack: Attack, place: int, attempt: Attempt) -> None:
        if not (self._attack and attempt.violating) or self._clock.expired():
            return
        for point in attack.candidates(place, attempt.point):
            if (witness := self._confirm(case.index, point)) and witness.violates:
                case.verdict, case.witness = Verdict.INVALID, witness
                return


def _is_core(batch: Batch, place: int, pieces: int, clock: Clock, attempt: Attempt) -> bool:
    return not clock.expired() and batch.is_core(
        place, attempt.weights, attempt.point, pieces, clock
    )


def _proved(problem: Problem, cases: list[_Case], possible: Mask) -> Iterator[_Case]:
    for case, leaves, is_open in zip(cases, possible, problem.gates.hold(possible), strict=True):
        case.possible = leaves
        if not is_open:
            case.verdict = Verdict.VALID
            yield case


def _families(queries: Sequence[Query]) -> list[list[int]]:
    """The positions of queries that ask one thing of different rows."""
    families: dict[object, list[int]] = {}
    for index, q in enumerate(queries):
        key = index if q.row is None else (q.box, q.violation, bool(q.failures), q.row.size)
        families.setdefault(key, []).append(index)
    return list(families.values())
