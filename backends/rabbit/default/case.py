"""Deciding one formula: attack its terms, bound them, branch, and settle ties in rationals."""

from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from caisar.backends.rabbit.bounding import budget
from caisar.backends.rabbit.bounding.sharing import share
from caisar.backends.rabbit.bounding.sharpen import HOPELESS
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.cores.findings import Findings
from caisar.backends.rabbit.cores.logic import Logic, Term
from caisar.backends.rabbit.search.attack import CLOSE, Attacker
from caisar.backends.rabbit.search.network import Singles
from caisar.backends.rabbit.splitting.quadratic import attempt
from caisar.backends.rabbit.splitting.regions import SEVERAL, is_favourite, splitter_for
from caisar.backends.rabbit.splitting.splitter import Splitter
from caisar.backends.rabbit.splitting.tree import Tree
from caisar.nir.arrays import Mask
from caisar.nir.formula import Formula, all_of

_TERMS_AT_ONCE = 64
_FIRST_SLICE = 0.02
_PROBE_STEPS = 8
_MOST_FOR_QUADRATIC, _MOST_FAILURES = 5_000_000, 10
"""Weights, and terms in vain, beyond which the shared-budget bound is not tried."""
_SLICE_TO_SHARPEN = 1.0
_SECONDS_ALONE = 0.25
"""Where it is the favourite, splitting the box has so long before neurons are branched on too."""
_ATTACK_STEPS = (30, 4, 100, 4, 4)
"""Rounds take turns: short ones find narrow peaks by chance, and long ones follow ridges."""


class Case:
    """Whether `formula` can hold under the assumption. `advance` may be called again and again.

    `met` tells whether a witness of the formula is known. The executions are bounded already, or
    have only their whole systems: then `probe` works, and `advance` can only split the box. With
    `quadratic`, the terms that a short search leaves open are tried by the shared-budget bound,
    which also sharpens inner bounds.
    """

    def __init__(
        self,
        findings: Findings,
        formula: Formula,
        met: Callable[[], bool],
        attacker: Attacker | None,
        clock: Clock,
        threads: int = 1,
        quadratic: bool = False,
    ) -> None:
        self._quadratic = quadratic
        self._findings, self._problem, self._formula = findings, findings.problem, formula
        self.met, self._attacker, self._threads = met, attacker, threads
        self._whole, self._slice = clock, clock
        self._logic, self._learnt = Logic(self._problem), 0
        self.refuted = self.ended = False
        self.tree: Tree | None = None
        self._numbers: list[int] = []
        self._rounds, self._nearest = 0, CLOSE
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

    def probe(self) -> None:
        """One short round of attack, and nothing else."""
        terms = [term for term in self._open_terms() if term]
        self._strike(terms, _PROBE_STEPS, None, self._whole.within(self._whole.left() / 8))

    def _decide(self) -> Iterator[None]:
        complete, first = True, self._is_bounded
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

    @property
    def _is_bounded(self) -> bool:
        return all(run.bounded for run in self._problem.executions)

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
        done = np.zeros(len(terms), bool)
        splitter = splitter_for(problem, terms, self._whole)
        if splitter is not None:
            alone = _SECONDS_ALONE if is_favourite(splitter) else _FIRST_SLICE
            head_start = self._whole.within(alone if self._is_bounded else np.inf)
            yield from self._spend(splitter, terms, done, head_start)
            if len(splitter.inputs) > SEVERAL and not problem.query.box.integral:
                splitter = None  # Its joint bound on the whole box was all it had to give.
        if self._is_bounded and not done.all():
            runs = [run for run in problem.runs_of(set().union(*terms)) if not run.refined]
            spell, each = (
                self._whole.within(self._whole.left() / 2),
                1 if runs[1:] else self._threads,
            )
            in_parallel(lambda run: problem.refine(run, spell, each), runs, self._threads)
            self.tree, self._numbers = self._rooted(terms)
            if (yield from self._alternate(self.tree, splitter, terms, done)):
                return []
        return [term for term, refuted in zip(terms, done, strict=True) if not refuted]

    def _alternate(
        self, tree: Tree, splitter: Splitter | None, terms: list[Term], done: Mask
    ) -> Generator[None, None, bool]:
        """Give turns to the two searches and the attack. What one refutes, the other drops.

        True if it stops because inner bounds have become narrower, which calls for a fresh start.
        """
        turns: list[tuple[Tree | Splitter, float]] = [(tree, 1.0)]
        if splitter is not None:
            turns = [(tree, 0.1 if is_favourite(splitter) else 1.0), (splitter, 1.0)]
        seconds, working = _FIRST_SLICE, True
        while working:
            working = False
            for search, part in turns:
                # The tree gives up at a tie, which no box would decide unless by whole numbers.
                dropped = done if self._problem.query.box.integral else done | tree.abandoned
                for root in np.flatnonzero(dropped & ~search.refuted & ~search.abandoned):
                    search.abandon(int(root))
                yield from self._spend(search, terms, done, self._whole.within(seconds * part))
                if search.size and not done.all():
                    left = np.flatnonzero(~done & ~search.abandoned)
                    yield from self._attack([terms[k] for k in left], search, seconds * part)
                    working = True
            if working and seconds == _FIRST_SLICE and self._quadratic:
                yield from self._by_shared_budget(tree, terms, done)
            is_hard = seconds > _SLICE_TO_SHARPEN or tree.bounds.min() < -HOPELESS
            is_hard &= working and self._quadratic and not (splitter and is_favourite(splitter))
            if is_hard and self._sharpen([terms[k] for k in np.flatnonzero(~done)]):
                return True
            seconds = min(2 * seconds, 2.0)
        return False

    def _sharpen(self, terms: list[Term]) -> bool:
        problem, clock = self._problem, self._whole
        runs = problem.runs_of(set().union(*terms))
        seconds = clock.left() / (len(runs) + 0.25)
        return sum(problem.sharpen(run, clock, seconds, self._threads) for run in runs) > 0

    def _by_shared_budget(self, tree: Tree, terms: list[Term], done: Mask) -> Iterator[None]:
        if not budget.applies(tree.system) or len(tree.system.weights) > _MOST_FOR_QUADRATIC:
            return
        rng, failures = np.random.default_rng(0), 0
        for root in np.flatnonzero(~done):
            if failures < _MOST_FAILURES and not self._whole.expired():
                system = share(self._problem.system([terms[root]])[0])
                if attempt(system, rng, self._whole).refuted:
                    self._findings.add_core(terms[root])
                    done[root] = True
                failures += not done[root]
                yield

    def _spend(
        self, search: Tree | Splitter, terms: list[Term], done: Mask, effort: Clock
    ) -> Iterator[None]:
        while True:
            if isinstance(search, Tree):
                self._harvest(search, self._numbers, done)
            else:
                for root in np.flatnonzero(search.refuted & ~done):
                    self._findings.add_core(terms[root])
                    done[root] = True
                self._findings.subproblems += search.take_visits()
            while search.candidates:
                self._findings.offer(search.candidates.pop())
            yield
            if not search.size or effort.expired():
                return
            search.branch(effort.within(max(self._slice.left(), 1e-3)), self._threads)

    def _rooted(self, terms: Sequence[Term]) -> tuple[Tree, list[int]]:
        system, numbers = self._problem.system(terms)
        sets = [[numbers.index(number) for number in term] for term in terms]
        tree = Tree(system, sets, self._problem.device)
        tree.bound_roots(self._whole)
        return tree, numbers

    def _harvest(self, tree: Tree, numbers: list[int], done: Mask | None = None) -> None:
        done = np.zeros(len(tree.abandoned), bool) if done is None else done
        for root in np.flatnonzero(tree.refuted & ~done):
            self._findings.add_core(numbers[k] for k in np.flatnonzero(tree.tally.used[root]))
            done[root] = True
        self._findings.subproblems += tree.take_visits()

    def _attack(
        self, terms: Sequence[Term], search: Tree | Splitter | None = None, seconds: float = 0.0
    ) -> Iterator[None]:
        """One round, and more for a share of the seconds that the search has just had."""
        spell = self._whole.within(seconds * (0.3 if isinstance(search, Splitter) else 0.1))
        terms = [term for term in terms if term]
        while self._attacker is not None and terms:
            steps = _ATTACK_STEPS[self._rounds % len(_ATTACK_STEPS)] if search else _ATTACK_STEPS[0]
            near = search.starts if search and not self._rounds % 2 else None
            self._rounds += search is not None
            self._strike(terms, steps, near, self._whole)
            yield
            if spell.expired():
                return

    def _strike(self, terms: list[Term], steps: int, near: Singles | None, clock: Clock) -> None:
        reaches = self._attacker.on_terms(terms, steps, clock, near) if self._attacker else []
        for reach in sorted(reaches, key=lambda reach: reach.loss)[:3]:
            # A near tie is worth a check only if it is the nearest yet.
            if (reach.loss <= 0 or reach.loss < self._nearest) and not self.met():
                self._findings.offer(reach.t)
                self._nearest = reach.loss / 2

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
