"""The search for witnesses. Whatever it finds goes through `confirm`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.lanes import LANES, aligned
from caisar.backends.rabbit.problem import Problem
from caisar.backends.rabbit.search.descent import Aim, Walk, descend, new_walk
from caisar.backends.rabbit.search.network import Network, Singles, network
from caisar.nir.arrays import Floats

CLOSE = 1e-5
"""A margin under this, in half widths, may be a tie that float32 cannot see."""
_FEW = 24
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
        self._latest: tuple[list[int], Network] | None = None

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
            walk = self._walk(self._network(numbers), aim, steps, clock, near)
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
        walk = self._walk(self._network(numbers), aim, steps, clock, near)
        return _reach(walk, numbers, np.arange(LANES))

    def _network(self, numbers: list[int]) -> Network:
        """Kept for the next round, which is mostly on the same atoms."""
        if self._latest is None or self._latest[0] != numbers:
            system = self._problem.margins(numbers)
            if not np.isfinite(system.mass).all():  # Bounds only give the margins their scales.
                one = np.ones(system.rows)
                system = system._replace(lower=-one, upper=one, mass=one)
            self._latest = numbers, network(system, 0.0)
        return self._latest[1]

    def _walk(self, net: Network, aim: Aim, steps: int, clock: Clock, near: Singles | None) -> Walk:
        # Later lanes start on more of the faces, where extremes tend to lie.
        start = self._rng.uniform(-1, 1, (net.inputs, LANES)) * np.linspace(1, 2, LANES)
        # With few inputs a long step jumps over the basin that a start was lucky to fall in.
        longest = min(0.8, 0.05 * np.sqrt(net.inputs))
        if near is not None:
            if net.inputs <= _FEW:
                longest *= 0.02 ** self._rng.random()
            start = near + start * longest * self._rng.random(LANES) ** 4
        walk = new_walk(net, np.clip(start, -1, 1).astype(np.float32))
        lengths = np.geomspace(longest, longest / 100, steps, dtype=np.float32)
        share = 1 + _ENTRIES_A_CALL // (len(net.weights) + 10 * len(net.offset))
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
