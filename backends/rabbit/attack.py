"""The search for witnesses. Whatever it finds goes through `confirm`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.descent import Aim, Walk, descend, new_walk
from caisar.backends.rabbit.lanes import LANES, aligned
from caisar.backends.rabbit.logic import Term
from caisar.backends.rabbit.network import Singles, network
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats

CLOSE = 1e-5
"""A margin under this, in half widths, may be a tie that float32 cannot see."""
_ENTRIES_A_CALL = 20_000_000


@dataclass(frozen=True)
class Reach:
    """How close an attack came: the worst margin among the atoms it wanted, and where."""

    loss: float
    t: Floats
    margins: dict[int, float]


class Attacker:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem, self._rng = problem, rng

    def on_terms(
        self, terms: Sequence[Term], steps: int, clock: Clock, near: Singles | None = None
    ) -> list[Reach]:
        """For each term, try to make all its atoms true. The lanes are shared among the terms."""
        reaches: list[Reach] = []
        constraints = self._problem.constraints()
        for first in range(0, len(terms), LANES):
            batch = terms[first : first + LANES]
            numbers = sorted(set(constraints).union(*batch))
            wanted = [batch[lane % len(batch)] | set(constraints) for lane in range(LANES)]
            aim = Aim(_members(numbers, wanted), np.arange(len(numbers) + 1), len(numbers))
            walk = self._walk(self._problem.margins(numbers), aim, steps, clock, near)
            for place in range(len(batch)):
                lanes = np.arange(place, LANES, len(batch))
                reaches.append(_reach(walk, numbers, lanes))
        return reaches

    def on_most(
        self, rows: Sequence[Sequence[int]], steps: int, clock: Clock, near: Singles | None = None
    ) -> Reach:
        """Try to make some atom true in as many of the rows as possible."""
        constraints = self._problem.constraints()
        groups = [*([number] for number in constraints), *rows]
        numbers = [number for group in groups for number in group]
        edges = np.cumsum([0, *map(len, groups)])
        members = aligned(len(numbers))
        # A lane that leaves some atoms out can land where the greedy choice of class would not.
        members[:] = self._rng.random(members.shape) > np.linspace(0, 0.3, LANES)
        members[: len(constraints)] = 1
        aim = Aim(members, edges, len(constraints))
        walk = self._walk(self._problem.margins(numbers), aim, steps, clock, near)
        return _reach(walk, numbers, np.arange(LANES))

    def _walk(
        self, system: System, aim: Aim, steps: int, clock: Clock, near: Singles | None
    ) -> Walk:
        net = network(system, 0.0)
        start = self._rng.uniform(-1, 1, (system.inputs, LANES))
        if near is not None:
            start = np.clip(near + start * self._rng.random(LANES) ** 4, -1, 1)
        walk = new_walk(net, start.astype(np.float32))
        # With few inputs a long step jumps over the basin that a start was lucky to fall in.
        longest = min(0.8, 0.05 * np.sqrt(system.inputs))
        lengths = np.geomspace(longest, longest / 100, steps, dtype=np.float32)
        share = 1 + _ENTRIES_A_CALL // (len(net.weights) + 10 * system.rows)
        for first in range(0, steps, share):
            if not first or not clock.expired():
                descend(net, walk, aim, lengths[first : first + share])
        return walk


def _members(numbers: Sequence[int], wanted: Sequence[Collection[int]]) -> Singles:
    members = aligned(len(numbers))
    members[:] = [[number in term for term in wanted] for number in numbers]
    return members


def _reach(walk: Walk, numbers: Sequence[int], lanes: np.ndarray) -> Reach:
    lane = lanes[np.argmin(walk.loss[0, lanes])]
    margins = dict(zip(numbers, walk.margins[:, lane].tolist(), strict=True))
    return Reach(float(walk.loss[0, lane]), walk.best[:, lane].astype(np.float64), margins)
