"""A search that can be paused: for sets of one system's atoms, prove that none holds whole."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.bounding.checker import new_sums
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.gpu.device import Device
from caisar.backends.rabbit.lanes import LANES
from caisar.backends.rabbit.search.ascent import PARAMETER, UPPER, Pace, new_lanes, root_state
from caisar.backends.rabbit.search.leaves import solve_leaf
from caisar.backends.rabbit.search.network import FAINT, Network, Singles, network
from caisar.backends.rabbit.splitting.branching import MOST_CHILDREN, Stack, Tally, search
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats, Integers, Mask

AT_ROOT = Pace(steps=40, alpha=0.3, beta=0.3, weight=0.3, decay=0.94)
IN_TREE = Pace(steps=6, alpha=0.15, beta=0.3, weight=0.1, decay=0.9)
_SECONDS_A_CALL = 0.03
_SECONDS_TOGETHER = 0.5
_WEIGHTS_A_SECOND = 1e8
MOST_BYTES = 400e6
"""A stack this large is too deep to be emptied."""


def paced(pace: Pace, net: Network, clock: Clock) -> Pace:
    """With fewer steps, if the network is so large that all of them would overrun the clock."""
    affordable = (max(clock.left(), 0.0) + 0.5) * _WEIGHTS_A_SECOND / (len(net.weights) + 1)
    return pace._replace(steps=int(min(pace.steps, max(affordable, 1))))


class Tree:
    """Each set of outputs is a root. A root is refuted when no subproblem of it is left."""

    def __init__(
        self, system: System, sets: Sequence[Sequence[int]], device: Device | None = None
    ) -> None:
        self.system, self.net, self.device = system, network(system, FAINT), device
        self.lanes, self.sums = new_lanes(self.net), new_sums(system)
        count = len(sets)
        self.abandoned = np.zeros(count, bool)
        self.tally = self._new_tally()
        self.candidates: list[Floats] = []
        """Points from leaves that no bound could close: counterexamples, or ties."""
        fields = 4 if len(self.net.smooth) else 3
        states = np.repeat(root_state(self.net)[None, :fields], count, axis=0)
        for state, members in zip(states, sets, strict=True):
            rows = system.neurons + np.asarray(members)
            state[UPPER, rows] = np.inf
            state[PARAMETER, rows] = self.net.unit[rows] / len(rows)
        self.stack = Stack(states, np.arange(count), np.ones(count), np.full(count, -np.inf))
        self.size, self._reported = count, 0

    @property
    def refuted(self) -> Mask:
        open_ = np.bincount(self.stack.root[: self.size], minlength=len(self.abandoned)) > 0
        return ~open_ & ~self.abandoned

    @property
    def bounds(self) -> Floats:
        """For each root, the search's estimate of its worst open subproblem, in half widths."""
        worst = np.zeros(len(self.abandoned))
        np.fmin.at(worst, self.stack.root[: self.size], self.stack.bound[: self.size])
        return worst

    @property
    def starts(self) -> Singles:
        """Where the latest subproblems were worst: good places to attack from."""
        return self.lanes.point

    def take_visits(self) -> int:
        """The subproblems bounded since this was last asked."""
        fresh = int(self.tally.visited.sum()) - self._reported
        self._reported += fresh
        return fresh

    def bound_roots(self, clock: Clock, pace: Pace = AT_ROOT) -> None:
        """The first, longer ascent. It leaves each open root split once."""
        waiting = self.stack.copy_of(slice(self.size))
        self.size = 0
        for first in range(0, len(waiting.root), LANES):
            below = self.stack.copy_of(slice(self.size))
            self.size = 0
            self.push(waiting.copy_of(slice(first, first + LANES)))
            if not clock.expired():
                self._run(pace, 1, clock)
            self.push(below)

    def branch(self, clock: Clock, threads: int = 1, pace: Pace = IN_TREE) -> None:
        """Search until the clock expires, nothing is open, or a leaf gives a candidate."""
        batches = 1
        while self.size and not self.candidates and not clock.expired():
            if self.device is not None and self.device.search(self, clock, pace) and not self.size:
                return
            if (hands := min(threads, self.size // (2 * LANES))) > 1:
                self._branch_together(clock.within(_SECONDS_TOGETHER), hands, pace)
                continue
            start = time.monotonic()
            rate = self._run(pace, batches, clock) / max(time.monotonic() - start, 1e-6)
            batches = int(np.clip(rate * min(_SECONDS_A_CALL, clock.left()), 1, 4 * batches))

    def _branch_together(self, clock: Clock, threads: int, pace: Pace) -> None:
        """Deal the subproblems out to copies of this tree, and collect what they leave."""
        hands = [copy.copy(self) for _ in range(threads)]
        for place, hand in enumerate(hands):
            hand.lanes, hand.sums = new_lanes(self.net), new_sums(self.system)
            hand.tally = self._new_tally()
            hand.stack = self.stack.copy_of(slice(place, self.size, threads))
            hand.size = len(hand.stack.root)
        in_parallel(lambda hand: hand.branch(clock, 1, pace), hands, threads)
        self.size, self.lanes = 0, hands[0].lanes
        for hand in hands:
            self.push(hand.stack.copy_of(slice(hand.size)))
            self.tally.closed[:] += hand.tally.closed
            self.tally.visited[:] += hand.tally.visited
            self.tally.used[:] |= hand.tally.used
        # The deepest go back on top, or the stack would grow with every deal.
        order = np.argsort(-self.stack.share[: self.size], kind="stable")
        self._keep(order[~self.abandoned[self.stack.root[order]]])

    def abandon(self, root: int) -> None:
        """Give up on a root, which then never counts as refuted."""
        self.abandoned[root] = True
        self._keep(np.flatnonzero(self.stack.root[: self.size] != root))

    def _new_tally(self) -> Tally:
        count = len(self.abandoned)
        used = np.zeros((count, self.system.outputs), bool)
        return Tally(np.zeros(count), np.zeros(count, np.int64), used)

    def _keep(self, kept: Integers) -> None:
        for field in self.stack.arrays:
            field[: len(kept)] = field[kept]
        self.size = len(kept)

    def push(self, more: Stack) -> None:
        count = len(more.root)
        self._reserve(count)
        for field, values in zip(self.stack.arrays, more.arrays, strict=True):
            field[self.size : self.size + count] = values
        self.size += count

    def _reserve(self, count: int) -> None:
        if self.size + count > len(self.stack.root):
            room = 2 * (self.size + count)
            grown = Stack(*(np.empty((room, *f.shape[1:]), f.dtype) for f in self.stack.arrays))
            for new, old in zip(grown.arrays, self.stack.arrays, strict=True):
                new[: self.size] = old[: self.size]
            self.stack = grown

    def _run(self, pace: Pace, batches: int, clock: Clock) -> int:
        """Gives the batches run, which may be fewer."""
        self._reserve(MOST_CHILDREN * LANES)
        self.size, stuck, ran = search(
            self.system, self.net, self.lanes, self.sums, paced(pace, self.net, clock),
            self.stack, self.size, self.tally, batches,
        )  # fmt: skip
        failed = set()
        for solved in range(stuck):
            if solved and clock.expired():
                break  # The others stay on the stack.
            self.size = top = self.size - 1
            root = int(self.stack.root[top])
            if root in failed:
                continue
            leaf = solve_leaf(self.system, self.sums, self.stack.states[top], clock)
            if leaf.closed:
                self.tally.closed[root] += self.stack.share[top]
                self.tally.used[root] |= leaf.used
            else:
                failed.add(root)
                self.candidates += [] if leaf.point is None else [leaf.point]
        if self.stack.states[: self.size].nbytes > MOST_BYTES:
            failed.add(int(self.stack.root[self.size - 1]))
        for root in failed:
            self.abandon(root)
        return ran
