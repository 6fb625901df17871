"""The search over cases, led by the point that the linear constraints propose.

It branches only on what that point gets wrong: an atom, a neuron's piece or a whole number.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from caisar.backends.rabbit.exact.encoding import Choice
from caisar.backends.rabbit.exact.forms import Constraint, Form, Terms
from caisar.backends.rabbit.exact.system import Solution, System
from caisar.nir.formula import Atom, Formula, subformulas

Conflict = frozenset[int]
"""Constraints that no real solution meets together."""
_NEARLY_WHOLE = Fraction(1, 10**6)


@dataclass
class _Branch:
    untried: Iterator[tuple[int, ...]]
    added: frozenset[int] = frozenset()
    """What the present case assumes beyond the branches above."""
    blame: set[int] = field(default_factory=set)
    """What the branches above assumed, that refuted the cases so far."""


class Search:
    def __init__(
        self,
        system: System,
        formula: Formula,
        atoms: Mapping[Atom, Constraint],
        choices: Sequence[Choice],
        whole: Sequence[Form],
    ) -> None:
        self._system, self._choices, self._whole = system, choices, whole
        self._formulas = list(subformulas([formula]))
        self._holds = {atom: system.number(c) for atom, c in atoms.items()}
        self._fails = {atom: system.number(c.negation) for atom, c in atoms.items()}
        self._assumed: set[int] = set()
        self._learnt: dict[int, list[Conflict]] = defaultdict(list)

    def run(self) -> Terms | None:
        """An exact solution, or None if there is none."""
        branches: list[_Branch] = []
        while True:
            found = self._examine(branches[-1].added if branches else frozenset())
            if isinstance(found, Solution):
                return found.point
            if isinstance(found, tuple):
                branches.append(_Branch(iter(found)))
                self._advance(branches[-1])
            elif not self._backjump(branches, found):
                return None

    def _advance(self, branch: _Branch) -> bool:
        branch.added = frozenset(case := next(branch.untried, ())) - self._assumed
        self._assumed |= branch.added
        return bool(case)

    def _backjump(self, branches: list[_Branch], conflict: Conflict) -> bool:
        """Go to the next case that the conflict does not refute. False if there is none."""
        while branches:
            branch = branches[-1]
            self._assumed -= branch.added
            if conflict & branch.added:
                for number in conflict:
                    self._learnt[number].append(conflict)
                branch.blame |= conflict - branch.added
                if self._advance(branch):
                    return True
                conflict = frozenset(branch.blame)  # The cases cover everything, and all failed.
            branches.pop()
        return False

    def _examine(self, added: frozenset[int]) -> Solution | Choice | Conflict:
        self._system.alarm.check()
        if (false := self._why_false(lambda atom: self._fails[atom] in self._assumed)) is not None:
            return frozenset(self._fails[atom] for atom in false)
        for conflict in (known for number in added for known in self._learnt[number]):
            if conflict <= self._assumed:
                return conflict
        found = self._system.solve(self._assumed)
        while isinstance(found, Solution):
            if choice := self._atom(found) or self._fraction(found) or self._piece(found):
                return choice
            if found.is_exact:
                break
            found = self._system.solve_exactly(self._assumed, found.point)
        return found

    def _why_false(self, is_false: Callable[[Atom], bool]) -> list[Atom] | None:
        """False atoms that are enough to make the formula false, or None if it may be true."""
        reasons: dict[Formula, list[Atom]] = {}
        for formula in self._formulas:
            if isinstance(formula, Atom):
                if is_false(formula):
                    reasons[formula] = [formula]
                continue
            spare, atoms = sum(formula.weights) - formula.threshold, []
            for part, weight in zip(formula.parts, formula.weights, strict=True):
                if spare >= 0 and part in reasons:
                    spare -= weight
                    atoms += reasons[part]
            if spare < 0:
                reasons[formula] = list(dict.fromkeys(atoms))
        return reasons.get(self._formulas[-1])

    def _atom(self, solution: Solution) -> Choice | None:
        def is_false(atom: Atom) -> bool:
            missed = (
                solution.misses[self._holds[atom]] > 0 and self._holds[atom] not in self._assumed
            )
            return missed or self._fails[atom] in self._assumed

        for atom in self._why_false(is_false) or ():
            if self._fails[atom] not in self._assumed:
                return (self._holds[atom],), (self._fails[atom],)
        return None

    def _fraction(self, solution: Solution) -> Choice | None:
        for form in self._whole:
            value = form.at(solution.point)
            if abs(value - round(value)) > (0 if solution.is_exact else _NEARLY_WHOLE):
                below = math.floor(value)
                sides = Form.of(below) - form, form - Form.of(below + 1)
                choice = tuple((self._system.number(Constraint(side)),) for side in sides)
                if self._is_open(choice):
                    return choice
        return None

    def _piece(self, solution: Solution) -> Choice | None:
        """The neuron that is farthest from all its pieces, with the nearest piece first."""
        misses = solution.misses.tolist()

        def distance(case: tuple[int, ...]) -> float:
            return float(max(misses[number] for number in case))

        gaps = {c: min(map(distance, c)) for c in self._choices if self._is_open(c)}
        worst = max(gaps, key=gaps.__getitem__, default=None)
        return tuple(sorted(worst, key=distance)) if worst and gaps[worst] > 0 else None

    def _is_open(self, choice: Choice) -> bool:
        return not any(self._assumed.issuperset(case) for case in choice)
