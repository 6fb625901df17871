"""A query as the engine sees it: numbered atoms, each a margin of some execution's system."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caisar.backends.rabbit.bounding.bounds import tighten
from caisar.backends.rabbit.bounding.budget import applies, is_open
from caisar.backends.rabbit.bounding.circuit import Lowering
from caisar.backends.rabbit.bounding.refine import reduced, refine
from caisar.backends.rabbit.bounding.sharpen import sharpen
from caisar.backends.rabbit.bounding.stacking import constrained, stack
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.gpu.device import Device
from caisar.backends.rabbit.search.discrete import Choice, choices, rounded
from caisar.backends.rabbit.system import System
from caisar.nir import boxes, graph
from caisar.nir.arrays import Floats, Integers
from caisar.nir.formula import Atom, Formula, atoms, conjuncts, truth
from caisar.nir.query import Query

_NEARLY_ALWAYS = 1e-9
"""An assumption that fails on no more than this share of its range is not worth a multiplier."""
_WORTHWHILE = 0.98


@dataclass(eq=False)
class Execution:
    """Atoms that share neurons. Once `bounded`, they are the open ones: the system's outputs.

    Before that, `system` is None or the whole graph without bounds.
    """

    atoms: tuple[int, ...]
    system: System | None = None
    bounded: bool = False
    refined: bool = False
    sharpened: bool = False


class Problem:
    def __init__(self, query: Query, lowering: Lowering, device: Device | None = None) -> None:
        self.query, self._lowering, self.device = query, lowering, device
        self.atoms = atoms(query.assumption, *query.failures, query.violation)
        self.number = {atom: place for place, atom in enumerate(self.atoms)}
        self.known: dict[int, bool] = {}
        """The atoms that are false, or true, wherever the assumption holds."""
        self.executions = [Execution(members) for members in _sharing(self.atoms)]
        self.home = {atom: run for run in self.executions for atom in run.atoms}
        self.assumed = [self.number[f] for f in conjuncts(query.assumption) if isinstance(f, Atom)]
        outer = boxes.outer(query.box, query.row)[0]
        self.inner = boxes.inner(query.box, query.row)[0]
        self.is_empty = bool((outer.lower > outer.upper).any())
        self.middle = 0.5 * outer.lower + 0.5 * outer.upper
        # Rounded up, so that `middle + half t` covers the box.
        reach = np.maximum(outer.upper - self.middle, self.middle - outer.lower)
        self.half = np.where(reach > 0, np.nextafter(reach, np.inf), 0.0)
        self.free_inputs = int(np.count_nonzero(self.half))

    def lowered(self, numbers: Sequence[int]) -> System:
        """The atoms' margins over the whole graph, without bounds."""
        return self.traced(numbers)[0]

    def traced(self, numbers: Sequence[int]) -> tuple[System, list[Integers]]:
        """The same system, and the rows of each execution of a model in it."""
        chosen = [self.atoms[number] for number in numbers]
        return self._lowering.traced(chosen, self.middle, self.half, self.query.row)

    def lower(self, run: Execution) -> System:
        """Give an execution its whole system, on which it can be attacked before it is bounded."""
        if run.system is None:
            run.system = self.lowered(run.atoms)
        return run.system

    def bound(self, run: Execution, clock: Clock, threads: int = 1) -> None:
        """Settle the atoms that linear bounds settle, and reduce the system of the others."""
        whole = self.lowered(run.atoms) if run.system is None else run.system
        tighten(whole, clock, threads)
        still = self._settle(run, whole)
        run.system = reduced(whole, whole.neurons + np.array(still), clock) if still else None
        run.atoms, run.bounded = tuple(run.atoms[k] for k in still), True

    def refine(self, run: Execution, clock: Clock, threads: int = 1) -> None:
        if run.system is not None and not run.refined:
            run.system, run.refined = refine(run.system, clock, threads=threads), True

    def sharpen(self, run: Execution, clock: Clock, seconds: float, threads: int = 1) -> bool:
        """Whether it made a difference. Each execution has one try."""
        if run.system is None or run.sharpened or not applies(run.system):
            return False
        before = is_open(run.system).sum()
        run.system, run.sharpened = sharpen(run.system, clock, seconds, threads), True
        return bool(is_open(run.system).sum() < _WORTHWHILE * before)

    def runs_of(self, numbers: Iterable[int]) -> list[Execution]:
        return list(dict.fromkeys(self.home[number] for number in numbers))

    def open_atoms(self, *formulas: Formula) -> list[int]:
        return [n for atom in atoms(*formulas) if (n := self.number[atom]) not in self.known]

    def truth(self, formulas: Sequence[Formula]) -> list[bool | None]:
        return truth(formulas, lambda atom: self.known.get(self.number[atom]))

    def constraints(self) -> list[int]:
        """The assumed atoms that cut something off the box."""
        kept = []
        for number in self.assumed:
            run = self.home[number]
            # Read once: another thread may put a refined system in its place.
            if number not in self.known and (system := run.system) is not None:
                row = system.neurons + run.atoms.index(number)
                if not run.bounded or system.upper[row] > _NEARLY_ALWAYS * system.mass[row]:
                    kept.append(number)
        return kept

    def margins(self, numbers: Sequence[int]) -> System:
        """The system whose outputs are these atoms, which bounds had left open."""
        runs = self.runs_of(numbers)
        places = [(runs.index(self.home[n]), self.home[n].atoms.index(n)) for n in numbers]
        return stack([run.system for run in runs if run.system is not None], places)

    def system(self, terms: Sequence[Collection[int]]) -> tuple[System, list[int]]:
        """The system of the terms' atoms under the assumption, and the atom of each output."""
        numbers, constraints = sorted(set().union(*terms)), self.constraints()
        return constrained(self.margins(constraints + numbers), len(constraints)), numbers

    def point(self, t: Floats) -> Floats:
        """The nearest point of the box itself, with its ends exact where `t` is at its own."""
        low, high = self.inner.lower, self.inner.upper
        x = np.where(t <= -1, low, np.where(t >= 1, high, self.middle + self.half * t))
        return np.clip(rounded(x, self.query.box.integral, self._choices), low, high)

    @cached_property
    def _choices(self) -> list[Choice]:
        return choices(self.query, self.inner)

    def _settle(self, run: Execution, system: System) -> list[int]:
        lower, upper = system.lower[system.neurons :], system.upper[system.neurons :]
        for number, low, high in zip(run.atoms, lower, upper, strict=True):
            if low > 0 or high < 0:
                self.known[number] = bool(high < 0)
        return [k for k, number in enumerate(run.atoms) if number not in self.known]


def _sharing(all_atoms: Sequence[Atom]) -> list[tuple[int, ...]]:
    """The atoms' numbers, grouped so that no two groups share a node that is not affine."""
    affine = (graph.Input, graph.Linear, graph.Take, graph.Concat, graph.Add, graph.Subtract)
    leader: dict[graph.Node, graph.Node | None] = {}

    def find(node: graph.Node) -> graph.Node | None:
        while (above := leader[node]) is not None and above is not node:
            node = above
        return above

    for node in graph.walk(dict.fromkeys(atom.node for atom in all_atoms)):
        below = [top for argument in node.arguments if (top := find(argument)) is not None]
        scales = isinstance(node.operator, graph.Multiply | graph.Divide) and not (
            node.arguments[1].varies and node.arguments[0].varies
        )
        bends = node.varies and not scales and not isinstance(node.operator, affine)
        leader[node] = node if below or bends else None
        for top in below:
            leader[top] = node
    groups: dict[graph.Node | None, list[int]] = {}
    for number, atom in enumerate(all_atoms):
        groups.setdefault(find(atom.node), []).append(number)
    return [tuple(members) for members in groups.values()]
