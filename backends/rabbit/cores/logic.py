"""Exact reasoning over atoms and cores, by a SAT solver: which sets of atoms are still possible?

Formulas are monotone in their atoms, so a gate need only imply its condition. Atoms are free
variables but for the cores, which makes "no model" a proof, and a model only a proposal.
"""

from collections.abc import Iterable, Mapping, Sequence

from pysat.card import ITotalizer
from pysat.solvers import Solver

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.problem import Problem
from caisar.nir.formula import FALSE, TRUE, AtLeast, Atom, Formula, subformulas

Term = frozenset[int]
"""Atoms, by number, that are to hold together."""

_CONFLICTS_A_CALL = 2000


class OutOfTimeError(Exception):
    pass


class Logic:
    """It is for one thread at a time."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._solver = problem, Solver(name="glucose4")
        self._top = len(problem.atoms) + 1
        self._true = self._top
        self._literals: dict[Formula, int] = {TRUE: self._true, FALSE: -self._true}
        self._model: list[int] = []
        self._solver.add_clause([self._true])
        self._solver.add_clause([self.literal(problem.query.assumption)])

    def literal(self, formula: Formula) -> int:
        """A variable that can be true only where the formula is."""
        for part in subformulas([formula]) if formula not in self._literals else ():
            if part not in self._literals:
                self._literals[part] = (
                    self._atom(part) if isinstance(part, Atom) else self._gate(part)
                )
        return self._literals[formula]

    def forbid(self, term: Iterable[int], unless: Sequence[int] = ()) -> None:
        self._solver.add_clause([*(-number - 1 for number in term), *unless])

    def fresh(self) -> int:
        self._top += 1
        return self._top

    def at_most(self, literals: Sequence[int]) -> list[int]:
        """For each `k`, a literal that lets at most `k` of the given ones be true."""
        if not literals:
            return [self._true]
        with ITotalizer(literals, ubound=len(literals), top_id=self._top) as counter:
            self._solver.append_formula(counter.cnf.clauses)
            self._top = max(self._top, counter.top_id)
            return [*(-literal for literal in counter.rhs), self._true]

    def prefer(self, literals: Sequence[int]) -> None:
        self._solver.set_phases(literals)

    def allows(self, literals: Sequence[int], clock: Clock) -> bool:
        """Whether the literals can all be true. If so, `term` reads the model found."""
        while True:
            self._solver.conf_budget(_CONFLICTS_A_CALL)
            answer = self._solver.solve_limited(literals, expect_interrupt=True)
            if answer is not None:
                self._model = self._solver.get_model() if answer else self._model
                return bool(answer)
            if clock.expired():
                raise OutOfTimeError

    def holds(self, literal: int) -> bool:
        return abs(literal) <= len(self._model) and self._model[abs(literal) - 1] == literal

    def term(self, formula: Formula, cost: Mapping[int, float] | None = None) -> Term:
        """Few open atoms of the model that make the formula true, the cheap ones if it can."""
        chosen: dict[Formula, tuple[float, Term]] = {}
        for part in subformulas([formula]):
            if not self.holds(self._literals[part]):
                continue
            if isinstance(part, Atom):
                number = self._problem.number[part]
                free = self._problem.known.get(number, False)
                price = (cost or {}).get(number, 0.0)
                chosen[part] = (float("-inf"), Term()) if free else (price, Term([number]))
                continue
            offers = [
                (chosen[p], w) for p, w in zip(part.parts, part.weights, strict=True) if p in chosen
            ]
            price, term, missing = float("-inf"), Term(), part.threshold
            for (each, atoms), weight in sorted(offers, key=lambda o: (o[0][0], len(o[0][1]))):
                if missing > 0:
                    price, term, missing = each, term | atoms, missing - weight
            chosen[part] = (price, term)
        return chosen[formula][1]

    def terms(self, formula: Formula, most: int, clock: Clock) -> list[Term]:
        """Different ways to make the formula and the assumption true; all, if under `most`."""
        listing, terms = self.fresh(), list[Term]()
        assumption = self._problem.query.assumption
        while len(terms) < most and self.allows([listing, self.literal(formula)], clock):
            terms.append((self.term(formula) | self.term(assumption)) - set(self._problem.assumed))
            self.forbid(terms[-1], unless=[-listing])
        self._solver.add_clause([-listing])
        return terms

    def _atom(self, atom: Atom) -> int:
        number, problem = self._problem.number[atom], self._problem
        if number in problem.known:
            self._solver.add_clause([number + 1 if problem.known[number] else -number - 1])
        for strict in {True, not atom.strict}:
            opposite = problem.number.get(Atom(atom.node, atom.index, strict, -atom.sign))
            if opposite is not None:
                self.forbid([number, opposite])
        return number + 1

    def _gate(self, gate: AtLeast) -> int:
        literals, top = [self._literals[part] for part in gate.parts], self.fresh()
        if gate.is_or or gate.is_and:
            for clause in [literals] if gate.is_or else [[literal] for literal in literals]:
                self._solver.add_clause([-top, *clause])
            return top
        # A decision diagram: a variable for each weight still missing before each part.
        missing, left = {gate.threshold: top}, sum(gate.weights)
        for literal, weight in zip(literals, gate.weights, strict=True):
            left -= weight
            after = {
                need: self._true if need <= 0 else -self._true if need > left else self.fresh()
                for need in {*missing, *(need - weight for need in missing)}
            }
            for need, variable in missing.items():
                self._solver.add_clause([-variable, after[need - weight]])
                self._solver.add_clause([-variable, literal, after[need]])
            missing = {need: variable for need, variable in after.items() if 0 < need <= left}
        return top
