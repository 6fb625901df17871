"""Counting goals: single rows first, then cores within pools of rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from caisar.backends.rabbit.bounding.sharpen import is_hopeless
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.cores.counter import Counter
from caisar.backends.rabbit.default.hitting import Search, attack_most, search_all
from caisar.backends.rabbit.default.strategy import Work
from caisar.backends.rabbit.default.survey import Standing, probe, survey

_POOL = 32
"""Cores are first sought within pools of so many open rows, whose counts add up."""
_ROW_SECONDS = 0.3
_MOST_ATTACKED = 96


def count(work: Work) -> None:
    rows, size = _Rows(work), _POOL
    counter = rows.counter
    if work.settings.attack:
        work.findings.offer(np.zeros(len(work.findings.problem.middle)))
    rows.settle_alone()
    while not work.is_done and (surveyed := rows.survey_more()):
        pools = -(-len(surveyed) // size)
        counter.form_pools([surveyed[first::pools] for first in range(pools)])
        searches = [Search(work, counter, pool, rows.standings) for pool in range(pools)]
        search_all(work, searches)
        counter.update()
        if pools == 1 and len(surveyed) >= len(counter.open_rows):
            return
        size *= 2


class _Rows:
    """The work on single rows. With many of them, those nearest to a proof come first."""

    def __init__(self, work: Work) -> None:
        self._work, self._findings = work, work.findings
        self.counter = Counter(work.findings, work.clock)
        self.standings: dict[int, Standing] = {}
        self._probed: dict[int, dict[int, float]] = {}
        self._surveyed: set[int] = set()

    def settle_alone(self) -> None:
        """Attack each row that is not broken yet, and give a short search to those that stand."""
        work = self._work
        self._for_each(self._probe, self._unbroken(), work.clock)
        self._for_each(self._survey, self._unbroken(), work.clock)
        rows = self._unbroken()
        seconds = min(_ROW_SECONDS, work.clock.left() * work.threads / (5 * len(rows) + 1))
        steps = [partial(attack_most, work, self._easiest(), 0)]
        steps += [partial(self._decide, row, seconds) for row in rows]
        in_parallel(lambda step: step(), steps, work.threads)
        self._for_each(self._sharpen, self._unbroken(), work.clock.within(0.8 * work.clock.left()))

    def survey_more(self) -> list[int]:
        """Survey for up to a third of the time left, and give the open rows surveyed so far."""
        clock = self._work.clock
        waiting = [row for row in self._by_promise() if row not in self._surveyed]
        self._for_each(self._survey, waiting[:_POOL], clock)
        self._for_each(self._survey, waiting[_POOL:], clock.within(clock.left() / 3))
        self._for_each(self._sharpen, self._by_promise(), clock.within(clock.left() / 3))
        return [row for row in self._by_promise() if row in self._surveyed]

    def _by_promise(self) -> list[int]:
        def depth(row: int) -> float:
            return -min(self._probed[row].values(), default=0) if row in self._probed else np.inf

        return sorted(self.counter.open_rows, key=depth)

    def _unbroken(self) -> list[int]:
        return [row for row in self._by_promise() if row not in self._findings.broken]

    def _easiest(self) -> list[int]:
        """Broken rows for a common attack: first those that only a perturbation breaks."""
        broken = [row for row in self._by_promise()[::-1] if row in self._findings.broken]
        return sorted(broken, key=lambda row: row not in self._probed)[:_MOST_ATTACKED]

    def _for_each(self, step: Callable[[int], None], rows: list[int], clock: Clock) -> None:
        def guarded(row: int) -> None:
            if not self._work.is_done and not clock.expired():
                step(row)

        in_parallel(guarded, rows, self._work.threads)

    def _probe(self, row: int) -> None:
        if row not in self._probed:
            self._probed[row] = probe(self._work, row)

    def _survey(self, row: int) -> None:
        self._probe(row)
        self.standings.update(survey(self._work, row, self._probed[row]))
        self._surveyed.add(row)
        self.counter.update()

    def _sharpen(self, row: int) -> None:
        """For a row whose bounds are far from what attacks reach."""
        problem, clock = self._findings.problem, self._work.clock
        numbers = problem.open_atoms(problem.query.failures[row])
        standings = [self.standings[number] for number in numbers if number in self.standings]
        gap = max((standing.attacked - standing.linear for standing in standings), default=0.0)
        runs = [r for r in problem.runs_of(numbers) if r.system and is_hopeless(r.system, gap)]
        if sum(problem.sharpen(run, clock, clock.left() / 2) for run in runs):
            self._survey(row)

    def _decide(self, row: int, seconds: float) -> None:
        if not self._work.is_done:
            formula = self._findings.problem.query.failures[row]
            self._work.case(formula, lambda: row in self._findings.broken, row).advance(seconds)
            self.counter.update()
