"""The search on one row: every way to make its violation true is attacked, then refuted."""

from collections.abc import Callable

import numpy as np

from caisar.backends.rabbit.svm.attack import Attempt
from caisar.backends.rabbit.svm.gates import Gates
from caisar.nir.arrays import Integers, Mask

_TRIES = 64
_TRIES_AFTER_GIVING_UP = 5


class Search:
    """`branches` are sets of leaves. While `provable`, the leaves that are true at a violating
    point all lie in one branch: so with no branch left, there is no such point.

    `cores` are sets of leaves that are never true together.
    """

    def __init__(self, gates: Gates, possible: Mask, cores: tuple[Integers, ...]) -> None:
        self._gates, self.cores, self._tries_left = gates, cores, _TRIES
        self.branches, self.provable = [possible], True

    @property
    def is_proved(self) -> bool:
        return self.provable and not self.branches

    @property
    def is_open(self) -> bool:
        return bool(self.branches) and self._tries_left > 0

    def advance(self, attempt: Attempt, is_core: Callable[[Attempt], bool]) -> None:
        """`attempt` was made on the last branch: make way for another."""
        core = next((core for core in self.cores if attempt.targets[core].all()), None)
        if core is None:
            core = np.flatnonzero(attempt.weights > 0)
            if self.provable and not attempt.violating and is_core(attempt):
                self.cores += (core,)
            else:  # No proof will come, but other leaves may still give a witness.
                self.provable = False
                self._tries_left = min(self._tries_left, _TRIES_AFTER_GIVING_UP)
        self._split(core)
        self._tries_left -= 1

    def _split(self, leaves: Integers) -> None:
        """Replace the last branch by one without each of the leaves."""
        children = np.tile(self.branches.pop(), (len(leaves), 1))
        children[np.arange(len(leaves)), leaves] = False
        for child in children[self._gates.hold(children)]:
            if all((child & ~branch).any() for branch in self.branches):
                self.branches.append(child)
