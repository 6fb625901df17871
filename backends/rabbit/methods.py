"""The two ways to prove a core, each with a record of what it has cost and where it has failed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from caisar.backends.rabbit.guide import Guide, overlaps
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.quadratic import attempt
from caisar.backends.rabbit.sharing import share
from caisar.backends.rabbit.strategy import Work
from caisar.backends.rabbit.survey import Standing
from caisar.backends.rabbit.tree import Tree
from caisar.nir.arrays import Integers, Mask

_FIRST_EFFORT = 300
"""Subproblems for a set of three atoms."""
_SAMPLED_VARIANTS = 200


class Sets:
    """Sets of small integers, to be compared with many others at once. Threads may share it."""

    def __init__(self, universe: int) -> None:
        self._rows: list[int] = []

    def add(self, members: Sequence[int] | Integers) -> None:
        self._rows.append(_bits(members))

    def has_within(self, members: Integers) -> bool:
        outside = ~_bits(members)
        return any(not row & outside for row in self._rows)

    def has_around(self, members: Integers) -> bool:
        bits = _bits(members)
        return any(row & bits == bits for row in self._rows)

    def within(self, members: Integers) -> "Sets":
        inner, outside = Sets(0), ~_bits(members)
        inner._rows = [row for row in self._rows if not row & outside]
        return inner


def _bits(members: Sequence[int] | Integers) -> int:
    return sum(1 << int(member) for member in members)


class Pool:
    """The open atoms of some rows. Methods know an atom by its place here."""

    def __init__(self, work: Work, standings: Mapping[int, Standing]) -> None:
        self.work, self.problem = work, work.findings.problem
        self.numbers, self.standings = sorted(standings), [standings[n] for n in sorted(standings)]
        self.place = {number: place for place, number in enumerate(self.numbers)}
        self.matrix = overlaps(np.array([standing.plane for standing in self.standings]))
        self.cores = Sets(len(self.numbers))

    def add_core(self, members: Sequence[int] | Integers) -> None:
        self.cores.add(members)
        self.work.findings.add_core(self.numbers[place] for place in members)

    def rivals(self, place: int) -> list[int]:
        """The open atoms of the same execution: in k-UAP, the other classes of the row."""
        atoms = self.problem.home[self.numbers[place]].atoms
        return [self.place[n] for n in atoms if n in self.place and n not in self.problem.known]


@dataclass
class Method:
    pool: Pool
    guide: Guide
    tried: Sets
    """No subset of these is worth another attempt."""
    seconds: float = 0.02
    gained: float = 1.0
    """The sizes of the cores that those seconds gave."""

    def run(self, members: Integers, rng: np.random.Generator) -> bool:
        start = time.monotonic()
        proved, cores = self._prove(np.sort(members), rng)
        self.seconds = 0.97 * self.seconds + time.monotonic() - start
        self.gained = 0.97 * self.gained + cores * len(members)
        return proved

    def try_harder(self) -> None:
        """Called when cores have become hard to find."""

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        """Whether the set now holds a core, and how many cores were found in all."""
        raise NotImplementedError


class SharedBudget(Method):
    def __init__(self, pool: Pool) -> None:
        alone = np.array([standing.quadratic for standing in pool.standings])
        super().__init__(pool, Guide(alone - 0.005, pool.matrix), Sets(len(alone)))
        for place in range(len(alone)):
            self.tried.add([place])

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        pool = self.pool
        system, _ = pool.problem.system([[pool.numbers[place] for place in members]])
        outcome = attempt(share(system), rng, pool.work.clock)
        if outcome.refuted:
            pool.add_core(members)
        self.guide.learn(members, outcome.margin - 0.005)
        return outcome.refuted, outcome.refuted


class Branching(Method):
    """Strong bounding. The lanes that one set leaves idle take its rows with other classes."""

    def __init__(self, pool: Pool) -> None:
        alone = np.array([(s.linear + min(s.attacked, 0.2)) / 2 for s in pool.standings])
        super().__init__(pool, Guide(alone, pool.matrix), Sets(len(alone)))
        self._effort = float(_FIRST_EFFORT)
        self._forget()

    def try_harder(self) -> None:
        self._effort *= 1.5
        self._forget()

    def _forget(self) -> None:
        self.tried = Sets(len(self.pool.numbers))
        for place, standing in enumerate(self.pool.standings):
            if standing.attacked < 0:
                self.tried.add([place])

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        pool, clock = self.pool, self.pool.work.clock
        sets = [members, *self._variants(members, rng)]
        terms = [[pool.numbers[place] for place in each] for each in sets]
        system, numbers = pool.problem.system(terms)
        roots = [[numbers.index(number) for number in term] for term in terms]
        tree = Tree(share(system), roots, pool.problem.device)
        tree.bound_roots(clock)
        # A small core stands for many larger ones, and so deserves more.
        limit, start = self._effort * 4 ** max(3 - len(members), 0), tree.bounds
        while tree.size and not clock.expired():
            tree.branch(clock.within(0.01))
            tree.candidates.clear()
            visited, closed = tree.tally.visited, tree.tally.closed
            lost = (visited > limit / 2) & (visited > limit * (0.5 + 1.5 * closed**2))
            for root in np.flatnonzero(lost & ~tree.abandoned & ~tree.refuted):
                tree.abandon(root)
        pool.work.findings.subproblems += tree.take_visits()
        refuted = tree.refuted
        for root, each in enumerate(sets):
            if refuted[root]:
                pool.add_core(
                    [pool.place[numbers[k]] for k in np.flatnonzero(tree.tally.used[root])]
                )
            else:
                self.tried.add(each)
            self._learn(
                each, start[root], tree.tally.visited[root], refuted[root], limit, len(sets)
            )
        return bool(refuted[0]), int(refuted.sum())

    def _learn(
        self, members: Integers, start: float, visited: int, refuted: bool, limit: float, sets: int
    ) -> None:
        """The gain of branching is taken to grow with the logarithm of the tree's size."""
        if refuted:
            reached = -start * (np.log(4 * limit) / np.log(4 * visited + 4) - 1)
            if visited == 1:
                reached = max(self.guide.guess(members[None])[0], 0.1)
        else:
            reached = min(0.25 * start, -0.03)
        self.guide.learn(members, min(reached, 0.25), sets**-0.5)

    def _variants(self, members: Integers, rng: np.random.Generator) -> list[Integers]:
        rivals = [self.pool.rivals(place) or [place] for place in members]
        sampled = np.array([rng.choice(each, _SAMPLED_VARIANTS) for each in rivals]).T
        sampled = np.unique(np.sort(sampled), axis=0)
        distinct: Mask = (np.diff(sampled) > 0).all(axis=1) & (sampled != members).any(axis=1)
        sampled = np.ascontiguousarray(sampled[distinct])
        cores, guesses = self.pool.cores.within(np.unique(sampled)), self.guide.guess(sampled)
        return [
            sampled[k]
            for k in np.argsort(-guesses)
            if guesses[k] > 0.02
            and not cores.has_within(sampled[k])
            and not self.tried.has_around(sampled[k])
        ][: LANES - 1]
