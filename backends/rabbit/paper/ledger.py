"""The state of Algorithm 1: the open rows, their scores and their planes."""

import threading
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.cores.counter import Counter
from caisar.backends.rabbit.cores.logic import Logic, Term
from caisar.backends.rabbit.default.strategy import Work
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.paper.planes import Plane
from caisar.nir.formula import Formula, all_of

Item = TypeVar("Item")

_PLANES_AN_ATOM = 5
"""The one that is best for the atom alone, and the paper's m that are best in company."""


class Ledger:
    """A query that counts nothing has one row: its violation. Any thread may call the ledger."""

    def __init__(self, work: Work) -> None:
        self.work, self.findings, self.problem = work, work.findings, work.findings.problem
        self.rows = self.problem.query.failures or (self.problem.query.violation,)
        self.counter = Counter(self.findings, work.clock)
        self.bounds: dict[int, float] = {}
        """Each atom's bound without branching, in half widths."""
        self.planes: dict[int, list[Plane]] = {}
        self._logic, self._learnt, self._lock = Logic(self.problem), 0, threading.Lock()

    @property
    def open_rows(self) -> list[int]:
        """The rows that may fail, those nearest to a proof first."""

        def score(row: int) -> float:
            atoms = self.problem.open_atoms(self.rows[row])
            return min((self.bounds.get(atom, 0.0) for atom in atoms), default=-float("inf"))

        rows = self.counter.open_rows if self.problem.query.failures else [0]
        return sorted(rows, key=score, reverse=True)

    def is_broken(self, row: int) -> bool:
        counts = bool(self.problem.query.failures)
        return row in self.findings.broken if counts else self.findings.violated

    def ways(self, formula: Formula, most: int = LANES) -> list[Term]:
        """Sets of atoms that would make the formula true, and that no core rules out."""
        with self._lock:
            cores = self.findings.cores[self._learnt :]
            self._learnt += len(cores)
            for core in cores:
                self._logic.forbid(core)
            return self._logic.terms(formula, most, self.work.clock)

    def terms(self, rows: Iterable[int]) -> list[Term]:
        """Open combinations of the rows' classes. The rows are a cut only once none is left."""
        terms = self.ways(all_of(self.rows[row] for row in rows))
        return terms if all(terms) else []

    def add_core(self, atoms: Iterable[int]) -> None:
        """Cores hold under the assumption, so they need not name its atoms."""
        self.findings.add_core(set(atoms) - set(self.problem.assumed))

    def add_planes(self, planes: Iterable[Plane]) -> None:
        with self._lock:
            for plane in planes:
                first, *others = [*self.planes.get(plane.atom, []), plane]
                others.sort(key=lambda other: -other.priority)
                self.planes[plane.atom] = [first, *others][:_PLANES_AN_ATOM]

    def planes_of(self, atoms: Collection[int]) -> list[Plane]:
        return [plane for atom in sorted(atoms) for plane in self.planes.get(atom, [])]

    def update(self) -> None:
        """Draw the verdict and the count from the cores."""
        self.counter.update()
        if self.findings.threshold is None and not self.ways(self.problem.query.violation, 1):
            self.findings.refuted = True

    def share(self, part: float) -> Clock:
        """A clock for that part of the time that is left."""
        return self.work.clock.within(part * self.work.clock.left())

    def is_over(self, clock: Clock) -> bool:
        return clock.expired() or self.work.is_done

    def each(self, job: Callable[[Item], object], items: Iterable[Item], clock: Clock) -> None:
        """Do the job for each item in turn, on all threads, while there is time and need."""

        def run(item: Item) -> None:
            if not self.is_over(clock):
                job(item)
                self.update()

        in_parallel(run, items, self.work.threads)
