"""Sets of rows: RACoon's refinement, the greedy choice among them, and strong bounding."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.paper.joint import Joint
from caisar.backends.rabbit.paper.ledger import Ledger
from caisar.backends.rabbit.paper.single import ATTACK_STEPS
from caisar.backends.rabbit.search.ascent import Pace
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.backends.rabbit.system import System

Subset = frozenset[int]

_RACOON_ROWS, _RACOON_SIZE = 6, 4
"""RACoon refines every set of up to 4 among the 6 rows that are nearest to a proof."""
_NEW_A_ROUND = 96


class Subsets:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._priority: dict[Subset, float] = {}
        """RACoon's bound on the worst combination of classes, for the sets that it leaves open."""
        self._seen: set[Subset] = set()
        self._closed: set[Subset] = set()
        """Proved, or not worth another try: an attack or a leaf has shown a shared failure."""

    def refine_best(self, clock: Clock) -> None:
        rows = self._ledger.open_rows[:_RACOON_ROWS]
        sizes = range(1, _RACOON_SIZE + 1)
        sets = (Subset(chosen) for size in sizes for chosen in combinations(rows, size))
        self._ledger.each(self._refine, sets, clock)

    def extend(self, rows: Sequence[int], clock: Clock) -> bool:
        """Refine more sets of these rows: open ones with a row added. False if none is new."""
        bounds = {row: self._priority.get(Subset([row]), 0.0) for row in rows}
        parents = {s: bound for s, bound in self._priority.items() if s <= bounds.keys()}
        guesses = {
            parent | {row}: bound + bounds[row]
            for parent, bound in sorted({Subset(): 0.0, **parents}.items(), key=lambda p: p[1])
            for row in rows
        }
        new = sorted(guesses.keys() - self._seen, key=lambda s: (len(s), -guesses[s], sorted(s)))
        self._ledger.each(self._refine, new[:_NEW_A_ROUND], clock)
        return bool(new)

    def waiting(self, rows: Iterable[int]) -> list[Subset]:
        """The open sets of several of these rows, the most promising first."""
        within = set(rows)
        sets = [s for s in self._priority if len(s) > 1 and s <= within and s not in self._closed]
        return sorted(sets, key=lambda s: -self._priority[s])

    def bound_strongly(self, subset: Subset, pace: Pace, seconds: float) -> None:
        """Branch and bound on the product of the rows' executions, for every choice of classes."""
        ledger, clock = self._ledger, self._ledger.work.clock.within(seconds)
        while (terms := ledger.terms(subset)) and not self._falls(terms, clock):
            system, sets, numbers = self._product(terms)
            tree = Tree(system, sets, ledger.problem.device)
            tree.bound_roots(clock)
            tree.branch(clock, 1, pace)
            ledger.findings.subproblems += tree.take_visits()
            for root in np.flatnonzero(tree.refuted):
                ledger.add_core(numbers[k] for k in np.flatnonzero(tree.tally.used[root]))
            if tree.abandoned.any():
                break
            if clock.expired():
                return
        self._closed.add(subset)

    def _refine(self, subset: Subset) -> None:
        ledger = self._ledger
        self._seen.add(subset)
        if terms := ledger.terms(subset):
            system, sets, numbers = self._product(terms)
            joint = Joint(system, sets)
            for lane in np.flatnonzero(joint.bounds > 0):
                ledger.add_core(numbers[k] for k in joint.used(int(lane)))
            worst = int(np.argmin(joint.bounds))
            if len(terms[worst]) > 1:
                ledger.add_planes(joint.planes([worst], numbers))
            if not joint.bounds[worst] > 0 or ledger.terms(subset):
                self._priority[subset] = float(joint.bounds[worst])

    def _product(self, terms: Sequence[Term]) -> tuple[System, list[list[int]], list[int]]:
        system, numbers = self._ledger.problem.system(terms)
        return system, [[numbers.index(atom) for atom in term] for term in terms], numbers

    def _falls(self, terms: Sequence[Term], clock: Clock) -> bool:
        attacker = self._ledger.work.attacker()
        reaches = attacker.on_terms(terms, ATTACK_STEPS, clock) if attacker else []
        return any(reach.loss < 0 for reach in reaches)
