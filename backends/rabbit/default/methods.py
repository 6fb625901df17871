"""The ways to prove a core, each with a record of what it has cost and where it has failed."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from caisar.backends.rabbit.bounding import budget
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.default.guide import Guide, overlaps
from caisar.backends.rabbit.default.strategy import Work
from caisar.backends.rabbit.default.survey import Standing
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.search.attack import Reach
from caisar.backends.rabbit.splitting.quadratic import attempt
from caisar.backends.rabbit.splitting.regions import FEW, SEVERAL, refuted_by_boxes
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.nir.arrays import Floats, Integers, Mask

_FIRST_SUBPROBLEMS, _FIRST_LEAVES, _FIRST_BOXES, _MOST_SUBPROBLEMS = 300, 3, 3000, 1e9
_BEFORE_ATTACK, _ATTACK_STEPS = 120, 25
_LEAST_ROOM = 0.2
"""A tree seldom closes a gap unless the attack leaves this share of it again to spare."""
_SAMPLED_VARIANTS = 200


class Sets:
    """Sets of small integers, to be compared with many others at once. Threads may share it."""

    def __init__(self, rows: Iterable[int] = ()) -> None:
        self._rows = list(rows)

    def add(self, members: Sequence[int] | Integers) -> None:
        self._rows.append(_bits(members))

    def has_within(self, members: Integers) -> bool:
        outside = ~_bits(members)
        return any(not row & outside for row in self._rows)

    def has_around(self, members: Integers) -> bool:
        bits = _bits(members)
        return any(row & bits == bits for row in self._rows)

    def within(self, members: Integers) -> "Sets":
        outside = ~_bits(members)
        return Sets(row for row in self._rows if not row & outside)


def _bits(members: Sequence[int] | Integers) -> int:
    return sum(1 << int(member) for member in members)


class Pool:
    """The open atoms of some rows. Methods know an atom by its place here."""

    def __init__(self, work: Work, standings: Mapping[int, Standing]) -> None:
        self.work, self.problem = work, work.findings.problem
        self.numbers, self.standings = sorted(standings), [standings[n] for n in sorted(standings)]
        self.place = {number: place for place, number in enumerate(self.numbers)}
        self.matrix = overlaps(np.array([standing.plane for standing in self.standings]))
        self.cores, self.realised = Sets(), Sets()
        """Sets that cannot hold together, and sets that an attack made hold."""
        for place, standing in enumerate(self.standings):
            if standing.attacked < 0:
                self.realised.add([place])

    def attack(self, sets: Sequence[Integers], steps: int, rng: np.random.Generator) -> list[Reach]:
        """Nothing, where attacks are switched off."""
        attacker = self.work.attacker(int(rng.integers(1 << 30)))
        terms = [Term(self.numbers[place] for place in members) for members in sets]
        reaches = attacker.on_terms(terms, steps, self.work.clock) if attacker else []
        for reach in reaches:
            self.note(reach)
        return reaches

    def note(self, reach: Reach) -> None:
        true = [n for n, margin in reach.margins.items() if margin < 0 and n in self.place]
        self.realised.add([self.place[number] for number in true])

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
    effort: float
    """Subproblems for one attempt."""
    tried: Sets = field(default_factory=Sets)
    """No subset of these is worth another attempt at this effort."""
    seconds: float = 0.02
    gained: float = 1.0
    """The sizes of the cores that those seconds gave."""

    def run(self, members: Integers, rng: np.random.Generator) -> bool:
        start = time.monotonic()
        proved, cores = self._prove(np.sort(members), rng)
        self.seconds = 0.97 * self.seconds + time.monotonic() - start
        self.gained = 0.97 * self.gained + cores * len(members)
        return proved

    def is_new(self, members: Integers) -> bool:
        return not self.tried.has_around(members) and not self.pool.realised.has_around(members)

    def try_harder(self) -> None:
        """Called when cores have become hard to find."""
        self.effort = min(1.6 * self.effort, _MOST_SUBPROBLEMS)
        self.tried = Sets()

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        """Whether the set now holds a core, and how many cores were found in all."""
        raise NotImplementedError

    def _variants(self, members: Integers, rng: np.random.Generator) -> list[Integers]:
        """The same rows with other classes, where they look provable."""
        rivals = [self.pool.rivals(place) or [place] for place in members]
        sampled = np.array([rng.choice(each, _SAMPLED_VARIANTS) for each in rivals]).T
        sampled = np.unique(np.sort(sampled), axis=0)
        distinct: Mask = (np.diff(sampled) > 0).all(axis=1) & (sampled != members).any(axis=1)
        sampled = np.ascontiguousarray(sampled[distinct])
        cores, guesses = self.pool.cores.within(np.unique(sampled)), self.guide.guess(sampled)
        return [
            sampled[k]
            for k in np.argsort(-guesses)
            if guesses[k] > 0.02 and not cores.has_within(sampled[k]) and self.is_new(sampled[k])
        ][: LANES - 1]


class SharedBudget(Method):
    def __init__(self, pool: Pool) -> None:
        alone = np.array([standing.quadratic for standing in pool.standings])
        super().__init__(pool, Guide(alone, pool.matrix), _FIRST_LEAVES)

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        pool = self.pool
        system, _ = pool.problem.system([[pool.numbers[place] for place in members]])
        outcome = attempt(share(system), rng, pool.work.clock, int(self.effort * _worth(members)))
        if outcome.refuted:
            pool.add_core(members)
        reached = outcome.margin + 0.4 * outcome.reach - 0.005
        self.guide.learn(members, max(reached, 0.0) if outcome.refuted else min(reached, -0.01))
        return outcome.refuted, outcome.refuted


class Branching(Method):
    """Strong bounding. The lanes that one set leaves idle take its rows with other classes."""

    def __init__(self, pool: Pool) -> None:
        alone = np.array([(s.linear + min(s.attacked, 0.2)) / 2 for s in pool.standings])
        super().__init__(pool, Guide(alone, pool.matrix), _FIRST_SUBPROBLEMS)

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        pool, sets = self.pool, [members, *self._variants(members, rng)]
        terms = [[pool.numbers[place] for place in each] for each in sets]
        system, numbers = pool.problem.system(terms)
        roots = [[numbers.index(number) for number in term] for term in terms]
        tree = Tree(share(system), roots, pool.problem.device)
        tree.bound_roots(pool.work.clock)
        limit, starts = self.effort * _worth(members) ** 2, tree.bounds.clip(-2)
        ceilings = self._branch(tree, sets, limit, rng)
        pool.work.findings.subproblems += tree.take_visits()
        refuted, visited = tree.refuted, tree.tally.visited
        for root, (each, start) in enumerate(zip(sets, starts, strict=True)):
            if refuted[root]:
                used = np.flatnonzero(tree.tally.used[root])
                pool.add_core([pool.place[numbers[k]] for k in used])
                # The gain of branching is taken to grow with the logarithm of the tree's size.
                reached = -start * (np.log(4 * limit) / np.log(4 * visited[root] + 4) - 1)
                if visited[root] == 1:
                    reached = max(self.guide.guess(each[None])[0], 0.1)
            else:
                self.tried.add(each)
                reached = min(0.2 * start, 0.7 * ceilings[root] + 0.3 * start, -0.02)
            self.guide.learn(each, min(reached, 0.25), len(sets) ** -0.5)
        return bool(refuted[0]), int(refuted.sum())

    def _branch(
        self, tree: Tree, sets: Sequence[Integers], limit: float, rng: np.random.Generator
    ) -> Floats:
        """Search each root to its limit. Gives the margins of attacks, which no bound can pass."""
        clock, starts, ceilings = self.pool.work.clock, tree.bounds, np.full(len(sets), np.inf)
        needed = -starts * _LEAST_ROOM * (_FIRST_SUBPROBLEMS / limit) ** 0.3
        attacked, start = False, time.monotonic()
        while tree.size and not clock.expired():
            # Slices grow with the tree, to a length that is worth a GPU's while.
            tree.branch(clock.within(np.clip((time.monotonic() - start) / 4, 0.01, 0.25)))
            tree.candidates.clear()
            visited, going = tree.tally.visited, ~tree.abandoned & ~tree.refuted
            if not attacked and visited[going].max(initial=0) > _BEFORE_ATTACK:
                attacked, roots = True, np.flatnonzero(going).tolist()
                reaches = self.pool.attack([sets[root] for root in roots], _ATTACK_STEPS, rng)
                ceilings[roots[: len(reaches)]] = [reach.loss for reach in reaches]
            lost = (visited > limit * (0.5 + 1.5 * tree.tally.closed**2)) | (ceilings < needed)
            for root in np.flatnonzero(lost & going).tolist():
                tree.abandon(root)
        return ceilings


class Halving(Method):
    """With few inputs, splitting the box proves nearly all that an attack cannot break."""

    def __init__(self, pool: Pool) -> None:
        alone = np.array([standing.attacked for standing in pool.standings])
        super().__init__(pool, Guide(alone, pool.matrix), _FIRST_BOXES)

    def _prove(self, members: Integers, rng: np.random.Generator) -> tuple[bool, int]:
        pool, sets = self.pool, [members, *self._variants(members, rng)]
        reaches = pool.attack(sets, _ATTACK_STEPS, rng)
        # Without attacks one set is tried, since a point at which any holds ends the search.
        ceilings = np.array([reach.loss for reach in reaches] or [0.1])
        hopeful, refuted = np.flatnonzero(ceilings > 0), np.zeros(len(ceilings), bool)
        terms = [Term(pool.numbers[place] for place in sets[k]) for k in hopeful]
        refuted[hopeful] = refuted_by_boxes(pool.work.findings, terms, pool.work.clock, self.effort)
        for each, ceiling, is_core in zip(sets, ceilings, refuted, strict=False):
            if is_core:
                pool.add_core(each)
            else:
                self.tried.add(each)
            reached = min(ceiling, 0.25 if is_core else -0.02)
            self.guide.learn(each, reached, len(ceilings) ** -0.5)
        return bool(refuted[0]), int(refuted.sum())


def methods_for(pool: Pool) -> list[Method]:
    problem = pool.problem
    methods: list[Method] = [Halving(pool)] if problem.free_inputs <= SEVERAL else []
    if problem.free_inputs > FEW:
        methods.append(Branching(pool))
        runs = problem.runs_of([*pool.numbers, *problem.constraints()])
        if all(run.system is None or budget.applies(run.system) for run in runs):
            methods.append(SharedBudget(pool))
    return methods


def _worth(members: Integers) -> int:
    """A small core stands for many larger ones, and so deserves more effort."""
    return 1 << max(3 - len(members), 0)
