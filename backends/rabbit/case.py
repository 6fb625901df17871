"""Deciding one formula: attack its terms, bound them, branch, and settle ties in rationals."""

from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from caisar.backends.rabbit.attack import CLOSE, Attacker
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.findings import Findings
from caisar.backends.rabbit.logic import Logic, Term
from caisar.backends.rabbit.network import Singles
from caisar.backends.rabbit.tree import Tree
from caisar.nir.formula import Formula, all_of

_TERMS_AT_ONCE = 64
_FIRST_SLICE = 0.02
_ATTACK_STEPS = 30


class Case:
    """Whether `formula` can hold under the assumption. `advance` may be called again and again.

    `met` tells whether a witness of the formula is known. The executions are bounded already.
    """

    def __init__(
        self,
        findings: Findings,
        formula: Formula,
        met: Callable[[], bool],
        attacker: Attacker | None,
        clock: Clock,
        threads: int = 1,
    ) -> None:
        self._findings, self._problem, self._formula = findings, findings.problem, formula
        self.met, self._attacker, self._threads = met, attacker, threads
        self._whole, self._slice = clock, clock
        self._logic, self._learnt = Logic(self._problem), 0
        self.refuted = self.ended = False
        self.tree: Tree | None = None
        self._steps = self._decide()

    def advance(self, seconds: float = np.inf) -> None:
        """Work for about so long, and one step at least."""
        self._slice = self._whole.within(seconds)
        for _ in self._steps:
            if self.met():
                break
            if self._slice.expired():
                return
        self.ended, self.tree = True, None

    def _decide(self) -> Iterator[None]:
        complete, first = True, True
        while terms := self._open_terms():
            if first and any(len(term) > 1 for term in terms):
                # An atom that falls alone takes all its terms with it.
                yield from self._attack(terms)
                singles = [Term([n]) for n in self._problem.open_atoms(self._formula)]
                self._harvest(*self._rooted(singles))
                first = False
                continue
            first = False
            for term in (yield from self._refute(terms)):
                if not self._exactly(term):
                    complete = False
                    self._logic.forbid(term)
                yield
        self.refuted = complete

    def _open_terms(self) -> list[Term]:
        cores = self._findings.cores[self._learnt :]
        self._learnt += len(cores)
        for core in cores:
            self._logic.forbid(core)
        return self._logic.terms(self._formula, _TERMS_AT_ONCE, self._whole)

    def _refute(self, terms: list[Term]) -> Generator[None, None, list[Term]]:
        """Gives the terms that floats could not decide."""
        problem = self._problem
        if Term() in terms:
            # Only the assumption is left to meet, so it takes the place of the term.
            terms = [Term(problem.constraints())]
            if not terms[0]:
                self._findings.offer(np.zeros(len(problem.middle)))
                yield
                return [Term()]
        yield from self._attack(terms)
        runs = [run for run in problem.runs_of(set().union(*terms)) if not run.refined]
        in_parallel(lambda run: problem.refine(run, self._whole), runs, self._threads)
        self.tree, numbers = self._rooted(terms)
        tree, seconds, harvested = self.tree, _FIRST_SLICE, np.zeros(len(terms), bool)
        while True:
            self._harvest(tree, numbers, harvested)
            while tree.candidates:
                self._findings.offer(tree.candidates.pop())
            yield
            if not tree.size:
                return [term for term, lost in zip(terms, tree.abandoned, strict=True) if lost]
            effort = self._whole.within(seconds)
            while tree.size and not tree.candidates and not effort.expired():
                tree.branch(effort.within(max(self._slice.left(), 1e-3)), self._threads)
                self._harvest(tree, numbers, harvested)
                yield
            if tree.size:
                left = [terms[root] for root in np.unique(tree.stack.root[: tree.size])]
                yield from self._attack(left, tree.starts, seconds)
            seconds = min(2 * seconds, 2.0)

    def _rooted(self, terms: Sequence[Term]) -> tuple[Tree, list[int]]:
        system, numbers = self._problem.system(terms)
        sets = [[numbers.index(number) for number in term] for term in terms]
        tree = Tree(system, sets, self._problem.device)
        tree.bound_roots(self._whole)
        return tree, numbers

    def _harvest(self, tree: Tree, numbers: list[int], done: np.ndarray | None = None) -> None:
        done = np.zeros(len(tree.abandoned), bool) if done is None else done
        for root in np.flatnonzero(tree.refuted & ~done):
            self._findings.add_core(numbers[k] for k in np.flatnonzero(tree.tally.used[root]))
            done[root] = True
        self._findings.subproblems += tree.take_visits()

    def _attack(
        self, terms: Sequence[Term], near: Singles | None = None, seconds: float = 0.0
    ) -> Iterator[None]:
        """One round, and more for up to a tenth of `seconds`."""
        spell = self._whole.within(seconds / 10)
        terms = [term for term in terms if term]
        while self._attacker is not None and terms:
            reaches = self._attacker.on_terms(terms, _ATTACK_STEPS, self._whole, near)
            for reach in sorted(reaches, key=lambda reach: reach.loss)[:3]:
                if reach.loss < CLOSE and not self.met():
                    self._findings.offer(reach.t)
            yield
            near = None
            if spell.expired():
                return

    def _exactly(self, term: Term) -> bool:
        """Whether the term is now refuted."""
        from caisar.backends.rabbit.exact.search import Outcome, decide

        query = self._problem.query
        formula = all_of([query.assumption, *(self._problem.atoms[number] for number in term)])
        clock = self._whole.within(self._whole.left() / 2)
        answer = decide(query, formula, clock.deadline, clock.stop)
        if answer is Outcome.UNSATISFIABLE:
            self._findings.add_core(term)
        elif answer is not Outcome.UNKNOWN:
            self._findings.offer_point(answer)
        return answer is Outcome.UNSATISFIABLE
