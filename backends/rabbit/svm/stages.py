"""The order of work: each stage goes over all open rows before the next, dearer one begins."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm.attack import Attack, Attempt
from caisar.backends.rabbit.svm.batch import Batch, batch_size
from caisar.backends.rabbit.svm.cores import Search
from caisar.backends.rabbit.svm.problem import Problem, find_problem, has_kernel
from caisar.nir import boxes
from caisar.nir.arrays import Integers, Mask
from caisar.nir.formula import Atom
from caisar.nir.query import Query, families
from caisar.nir.result import Result, Verdict, Witness

SHARE = 0.5
"""Of a query's time. The rest is left to the general engine."""
_LEAST_SECONDS = 0.5
"""Less than this is not shared: the general engine would spend its part on setting up."""
_QUICK_STEPS = 8
_THOROUGH_STEPS = 30
_PIECES = (1, 32, 1024)
"""How many boxes the proof of one core may take, in each round of searches."""


@dataclass(eq=False)
class _Case:
    index: int
    cores: tuple[Integers, ...]
    possible: Mask
    seconds: float = 0.0
    verdict: Verdict | None = None
    witness: Witness | None = None


_Stage: TypeAlias = Callable[[Batch, list[_Case], Clock], Iterator[_Case]]


def screen(
    queries: Sequence[Query], budget: Budget, confirm: Confirm, settings: Settings
) -> Iterator[Update]:
    """A final update for each query about an SVM that this decides or uses up the time of."""
    work = _Screen(queries, budget, confirm if settings.attack else None, _PIECES)
    yield from work.run()
    for _, case in work.open_cases():
        if case.seconds >= budget.seconds:
            yield Update(case.index, Result(Verdict.TIMEOUT, seconds=case.seconds))


def refute(
    queries: Sequence[Query], budget: Budget, thorough: bool
) -> tuple[list[int], Iterator[tuple[int, Atom]]]:
    """The positions of the queries that bounds prove; and for each of the others, the lifted atoms
    that are false throughout its box."""
    work = _Screen(queries, budget, None, _PIECES[:2] if thorough else _PIECES[:1])
    return [update.index for update in work.run()], work.refuted_atoms()


class _Screen:
    """Without `confirm`, it looks for no witnesses."""

    def __init__(
        self,
        queries: Sequence[Query],
        budget: Budget,
        confirm: Confirm | None,
        pieces: Sequence[int],
    ) -> None:
        self._queries, self._confirm, self._pieces = queries, confirm, pieces
        self._families: list[tuple[Problem, list[_Case]]] = []
        self._clock, self._loading = Clock(budget.deadline, budget.stop), budget.loading
        self._seconds = max(SHARE * budget.seconds, min(budget.seconds, _LEAST_SECONDS))

    def run(self) -> Iterator[Update]:
        for members in families(self._queries):
            if self._clock.expired():
                return
            query = self._queries[members[0]]
            if query.failures or not has_kernel(query.violation):
                continue
            with self._loading():
                problem = find_problem(query.box, query.violation)
            if problem:
                anything = np.ones(problem.gates.leaves, bool)
                cases = [_Case(index, problem.cores, anything) for index in members]
                self._families.append((problem, cases))
                yield from self._over(problem, cases, self._cheap_bounds)
        later: list[_Stage] = [self._quick_attack] if self._confirm else []
        later += [self._better_lines, *(partial(self._search, pieces) for pieces in self._pieces)]
        for stage in later:
            for problem, cases in self._families:
                yield from self._over(problem, cases, stage)

    def open_cases(self) -> Iterator[tuple[Problem, _Case]]:
        for problem, cases in self._families:
            yield from ((problem, case) for case in cases if not case.verdict)

    def refuted_atoms(self) -> Iterator[tuple[int, Atom]]:
        for problem, case in self.open_cases():
            never = {core[0] for core in case.cores if len(core) == 1}
            never.update(np.flatnonzero(~case.possible).tolist())
            yield from ((case.index, a) for a, side in problem.margin_of.items() if side in never)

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
            if not clock.expired():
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
                hopeful = search.is_open and (search.provable or self._confirm)
                if case.verdict or own.expired() or not hopeful:
                    del searches[place]

    def _try_witness(self, case: _Case, attack: Attack, place: int, attempt: Attempt) -> None:
        if not (self._confirm and attempt.violating) or self._clock.expired():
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
