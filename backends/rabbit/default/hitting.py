"""The implicit hitting set loop, for one pool of rows.

The counter names a largest set of rows that could still fail together. Some subset of it is proved
to be a core, or an attack realises the set, and either end of the bracket moves.
"""

import time

import numpy as np

from caisar.backends.rabbit.clock import in_parallel
from caisar.backends.rabbit.cores.counter import Counter
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.default.methods import Method, Pool, methods_for
from caisar.backends.rabbit.default.strategy import Work
from caisar.backends.rabbit.default.survey import Standing
from caisar.backends.rabbit.search.attack import CLOSE
from caisar.nir.arrays import Integers
from caisar.nir.formula import all_of

_SIZE_PENALTY = 2.5
"""A core with one atom fewer is worth about so many of the larger ones."""
_PATIENCE = 8
"""Failures in a row after which a search attacks its set, and then tries harder."""
_ROUNDS = 14
"""Small sets that still fail quickly, after effort has been raised so often, are no cores."""
_ATTACK_STEPS = 60


def search_all(work: Work, searches: list["Search"]) -> None:
    def take_turns(thread: int) -> None:
        rng = np.random.default_rng([work.settings.seed, thread])
        while not work.is_done and (going := [search for search in searches if not search.ended]):
            # Time goes first where cores still come easily.
            ease = np.array([1 / search.seconds_since_gain for search in going])
            going[rng.choice(len(going), p=ease / ease.sum())].step(rng)

    in_parallel(take_turns, range(work.threads), work.threads)


def attack_most(work: Work, among: list[int], stream: int) -> None:
    """The bracket's upper end: one point at which as many rows fail as can be found."""
    findings, problem, attacker = work.findings, work.findings.problem, work.attacker(stream)
    if attacker is None or work.is_done:
        return
    rows = [problem.open_atoms(problem.query.failures[row]) for row in among]
    if rows := [numbers for numbers in rows if numbers]:
        clock = work.clock.within(work.clock.left() / 5)
        reach = attacker.on_most(rows, _ATTACK_STEPS, clock)
        fooled = sum(any(reach.margins[number] < CLOSE for number in row) for row in rows)
        if not stream or fooled > len(findings.witness.failures if findings.witness else ()):
            findings.offer(reach.t)


class Search:
    """For the cores of one pool. Several threads may take steps at once."""

    def __init__(
        self, work: Work, counter: Counter, index: int, standings: dict[int, Standing]
    ) -> None:
        self._work, self._counter, self._index = work, counter, index
        problem = work.findings.problem
        numbers = problem.open_atoms(*(problem.query.failures[r] for r in counter.pools[index]))
        self._cost = {n: standings[n].attacked for n in numbers if n in standings}
        self._methods: list[Method] = []
        self._failures, self._round, self._undecided, self.ended = 0, 0, 0, False
        self._most, self.seconds_since_gain, self._seconds_in_full = 0, 0.1, 0.1
        if self._cost:
            self._pool = Pool(work, {number: standings[number] for number in self._cost})
            self._methods = methods_for(self._pool)

    def step(self, rng: np.random.Generator) -> None:
        start = time.monotonic()
        failing = self._counter.worst_case(self._index, self._cost, rng)
        if len(failing) != self._most:
            self._most, self.seconds_since_gain = len(failing), 0.1 + self.seconds_since_gain / 2
        self._rule_out(failing, rng)
        self.seconds_since_gain += time.monotonic() - start

    def _rule_out(self, failing: dict[int, Term], rng: np.random.Generator) -> None:
        witness = self._work.findings.witness
        rows = self._counter.pools[self._index]
        if len(failing) <= (len(witness.failures.intersection(rows)) if witness else 0):
            self.ended = True
            return
        term, round_ = Term().union(*failing.values()), self._round
        choice = self._choose(term, rng)
        if choice is not None and choice[0].run(choice[1], rng):
            self._failures = 0
            return
        self._failures += 1
        if choice is None or self._failures % _PATIENCE == 0:
            self._settle(term, len(failing), choice is None or round_ > _ROUNDS, rng)
            if self._round == round_:  # Or another thread has raised the effort meanwhile.
                self._round += 1
                for method in self._methods:
                    method.try_harder()

    def _choose(self, term: Term, rng: np.random.Generator) -> tuple[Method, Integers] | None:
        """The cheapest subset that looks provable, or else the one that looks closest to it."""
        among = np.array([self._pool.place[n] for n in term if n in self._cost], np.int64)
        best, lowest = None, np.inf
        for method in self._methods if len(among) else ():
            jitter = rng.normal(0, 0.002 * min(self._failures, 10), len(among))
            orders, guesses = method.guide.promising(among, jitter)
            guesses = np.nan_to_num(guesses, nan=-1.0).clip(-1, 1)  # Badly scaled planes overflow.
            sizes = np.arange(1, orders.shape[1] + 1)
            prices = np.log(method.seconds / (method.gained + 0.1) * sizes)
            prices = prices + sizes * np.log(_SIZE_PENALTY) - np.minimum(guesses, 0.05) * 10
            prices += np.logaddexp(0, -guesses / 0.008)
            for flat in np.argsort(prices, axis=None)[:200]:
                start, last = divmod(flat, len(sizes))
                if prices[start, last] >= lowest:
                    break
                if method.is_new(members := orders[start, : last + 1]):
                    best, lowest = (method, members), prices[start, last]
        if best is not None:
            best[0].tried.add(best[1])
        return best

    def _settle(self, term: Term, rows: int, in_full: bool, rng: np.random.Generator) -> None:
        """Attack the whole set. With nothing else left to try, decide it, for ever longer."""
        work, findings, stream = self._work, self._work.findings, int(rng.integers(1 << 30))
        pool = self._counter.pools[self._index]

        def met() -> bool:
            return findings.witness is not None and len(findings.witness.failures & {*pool}) >= rows

        if in_full:
            case = work.case(all_of(findings.problem.atoms[n] for n in term), met, stream)
            case.advance(self._seconds_in_full)
            self._seconds_in_full *= 1.0 if case.ended else 1.6
            self._undecided += case.ended and not case.refuted
            # One set that is too deep, or a tie, does not show that no other core is left.
            self.ended |= met() or self._undecided > _PATIENCE * work.threads
        elif (attacker := work.attacker(stream)) is not None:
            [reach] = attacker.on_terms([term], _ATTACK_STEPS, work.clock)
            self._pool.note(reach)
            if reach.loss < CLOSE:
                self.ended |= findings.offer(reach.t) is not None
            elif len(self._counter.pools) == 1 and rng.random() < 0.4:
                attack_most(work, [row for row in pool if row in findings.broken], stream)
