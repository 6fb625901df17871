"""A search over boxes of inputs that can be paused: prove that none of some terms holds whole."""

import time
from collections.abc import Sequence

import numpy as np

from caisar.backends.rabbit.bounding.bounds import ROWS_A_SWEEP, new_sheet
from caisar.backends.rabbit.clock import Clock, in_parallel
from caisar.backends.rabbit.lanes import LANES, aligned
from caisar.backends.rabbit.search.network import Singles
from caisar.backends.rabbit.splitting.clipping import combine, least, pad
from caisar.backends.rabbit.splitting.halving import (
    GOING,
    STUCK,
    Desk,
    bound_box,
    halve,
    new_task,
    parts,
)
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Integers, Mask

_SECONDS_A_CALL = 0.02
_HAND, _DEPTH = 32, 64
"""The boxes that a thread takes for one call, and how many more it has room for."""
_SORTED_BYTES = 30e6
"""Beyond this the search is depth first, which keeps it from growing further."""
_MOST_MISSES = 200
"""After so many candidates that were no witnesses, the boxes lie on a tie."""


class Splitter:
    """The first `assumed` outputs hold everywhere of interest. `sets` are of the other outputs.

    `grid` is as for `clipping.snap`, and `twins` as `twins.joint` gives it.
    """

    def __init__(
        self,
        system: System,
        assumed: int,
        sets: Sequence[Sequence[int]],
        grid: Floats,
        twins: Integers | None = None,
    ) -> None:
        self._all_inputs, self.inputs = system.inputs, used_inputs(system)
        self._system = system = _over(system, self.inputs)
        members = np.zeros((len(sets), system.outputs), bool)
        members[:, :assumed] = True
        for row, chosen in zip(members, sets, strict=True):
            row[assumed + np.asarray(chosen, np.int64)] = True
        self.is_joint, grid = twins is not None, grid[:, self.inputs].copy()
        self._task = new_task(system, twins)._replace(members=members, assumed=assumed, grid=grid)
        self._desks = [self._new_desk()]
        self._boxes = [self._root()]
        self._rng = np.random.default_rng(0)
        self._visits, self._misses, self._most = 0, 0, 1
        self.abandoned = np.zeros(len(sets), bool)
        self.candidates: list[Floats] = []

    @property
    def size(self) -> int:
        return len(self._boxes)

    @property
    def refuted(self) -> Mask:
        still = np.zeros(len(self.abandoned), bool)
        for record in self._boxes:
            still |= record[1 : 1 + len(still)] > 0
            if (still | self.abandoned).all():
                break
        return ~still & ~self.abandoned

    @property
    def starts(self) -> Singles:
        """Random points of random open boxes: good places to attack from."""
        chosen = self._rng.integers(self.size, size=LANES)
        low, high = np.stack([self._parts(self._boxes[k])[1] for k in chosen], axis=2)
        starts = np.zeros((self._all_inputs, LANES), np.float32)
        starts[self.inputs] = np.clip(self._rng.uniform(-0.2, 1.2, low.shape), 0, 1) * (high - low)
        starts[self.inputs] += low
        return starts

    def take_visits(self) -> int:
        """The boxes bounded since this was last asked."""
        visits, self._visits = self._visits, 0
        return visits

    def abandon(self, root: int) -> None:
        """Give up on a term, which then never counts as refuted."""
        self.abandoned[root] = True
        for record in self._boxes:
            record[1 + root] = 0.0
        self._boxes = [record for record in self._boxes if self._parts(record)[0].any()]

    def branch(self, clock: Clock, threads: int = 1) -> None:
        """Search until the clock expires, nothing is open, or a box gives a candidate."""
        while self._boxes and not self.candidates and not clock.expired():
            start = time.monotonic()
            visits = self._round(min(threads, self.size) if self._most > _HAND else 1)
            rate = visits / max(time.monotonic() - start, 1e-6)
            self._most = int(np.clip(rate * _SECONDS_A_CALL, 1, min(4 * self._most, 10_000)))
            if self.size and self.size * self._boxes[0].nbytes < _SORTED_BYTES:
                self._reorder()

    def _reorder(self) -> None:
        """Go on where the margin came nearest to 0, or, lest that be a plateau, anywhere."""
        if self._rng.random() < 0.5:
            self._boxes.sort(key=lambda record: -record[0])
        else:
            self._boxes.append(self._boxes.pop(self._rng.integers(self.size)))

    def _round(self, hands: int) -> int:
        """Gives the most boxes that one thread visited."""
        self._desks += [self._new_desk() for _ in range(hands - len(self._desks))]
        taken = self._boxes[-min(_HAND, self._most) * hands :]
        del self._boxes[-len(taken) :]
        outcomes: dict[int, tuple[Floats, int, int]] = {}

        def run(hand: int) -> None:
            mine = taken[hand::hands]
            stack = np.empty((len(mine) + min(_DEPTH, self._most), len(mine[0])))
            stack[: len(mine)] = mine
            size, visits, end = halve(self._desks[hand], self._task, stack, len(mine), self._most)
            outcomes[hand] = stack[:size], visits, end

        in_parallel(run, range(hands), hands)
        lost = np.zeros(len(self.abandoned), bool)
        for hand, (left, visits, end) in sorted(outcomes.items()):
            self._boxes += [record.copy() for record in left]
            self._visits += visits
            if end != GOING:
                self.candidates.append(self._widened(self._desks[hand].point))
                self._misses += 1
                if end == STUCK or self._misses > _MOST_MISSES:
                    lost |= self._parts(left[-1])[0] > 0
        for root in np.flatnonzero(lost).tolist():
            self.abandon(root)
        return max(visits for _, visits, _ in outcomes.values())

    def _parts(self, record: Floats) -> tuple[Floats, Floats, Floats]:
        return parts(record, len(self._task.members), self._system.inputs)

    def _widened(self, point: Floats) -> Floats:
        t = np.zeros(self._all_inputs)
        t[self.inputs] = point
        return t

    def _new_desk(self) -> Desk:
        own = ("weights", "lower", "upper", "mass")
        system = self._system._replace(**{name: getattr(self._system, name).copy() for name in own})
        pulls = aligned(-(-system.outputs // ROWS_A_SWEEP) * system.rows, dtype=np.float64)
        return Desk(system, new_sheet(system, with_forms=True), pulls, np.zeros(system.inputs))

    def _root(self) -> Floats:
        box, system = np.repeat([[-1.0], [1.0]], self._system.inputs, axis=1), self._system
        if self._task.assumed and self.is_joint:
            system = self._under_assumption(box)
        terms = np.ones(len(self._task.members))
        return np.concatenate([[np.inf], terms, box.ravel(), system.lower, system.upper])

    def _under_assumption(self, box: Floats) -> System:
        """Bound the linear rows where the assumption holds: it may keep two arguments close."""
        desk, assumed = self._new_desk(), self._task.assumed
        system, forms = desk.system, desk.sheet.forms
        rows = np.flatnonzero((system.curve == LINEAR) & (np.diff(system.starts) <= 2))
        desk.sheet.wanted[rows] = True
        if not bound_box(desk, self._task, box):
            return self._system
        limits = forms[system.neurons : system.neurons + assumed, 0]
        everything, weights = np.ones(assumed + 1, bool), np.zeros(assumed + 1)
        for i in rows[rows < system.neurons]:
            ends = []
            for form in forms[i]:
                pad(together := np.vstack([form, limits]))
                ends.append(least(combine(together, everything, 0, box, weights), box))
            system.lower[i] = max(system.lower[i], ends[0])
            system.upper[i] = min(system.upper[i], -ends[1])
        return system


def used_inputs(system: System) -> Integers:
    on_inputs = np.flatnonzero(system.columns < system.inputs)
    used = system.columns[on_inputs[system.weights[on_inputs] != 0]]
    return np.flatnonzero(np.bincount(used, minlength=1))


def _over(system: System, inputs: Integers) -> System:
    """The system over those inputs alone. Entries on the others have no weight."""
    renamed = np.zeros(system.inputs + system.rows, np.int32)
    renamed[inputs] = np.arange(len(inputs))
    renamed[system.inputs :] = len(inputs) + np.arange(system.rows)
    return system._replace(inputs=len(inputs), columns=renamed[system.columns])
