"""The two ways in which the evaluation of a term stops short."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from caisar.nir.arrays import Integers, Mask
from caisar.spec_lang.diagnostics import Span


class Stuck(Exception):
    """A term has no value. That is an error only if the goal depends on it.

    `false /\\ x[99] .> y` is false, as it is in Why3, where every function is total.
    """

    def __init__(self, problem: str, fix: str, span: Span | None = None) -> None:
        super().__init__(problem)
        self.problem, self.fix, self.span = problem, fix, span


class Undetermined(Stuck):
    """A term needs a range or a length that is still being sought."""

    def __init__(
        self,
        problem: str = "this has no bounds",
        fix: str = "guard each integer by a range, and each vector by `has_length`",
        span: Span | None = None,
    ):
        super().__init__(problem, fix, span)


@dataclass(frozen=True, eq=False)
class Lanes:
    """The values of an integer variable for which a body is being evaluated at once."""

    values: Integers

    def __len__(self) -> int:
        return len(self.values)

    def agree(self, outcomes: Mask) -> bool:
        """The outcome that all lanes share."""
        if outcomes.all() or not outcomes.any():
            return bool(outcomes[0])
        raise Diverge(self, outcomes)


class Diverge(Exception):
    """The lanes cannot go on together. Their owner starts again, once for each group.

    Without `groups`, each lane goes alone.
    """

    def __init__(self, lanes: Lanes, groups: Mask | Integers | None = None) -> None:
        super().__init__()
        self.lanes, self.groups = lanes, groups

    def split(self) -> list[Integers]:
        values = self.lanes.values
        if self.groups is None:
            return list(values[:, None])
        return [values[self.groups == group] for group in np.unique(self.groups)]


def shared_lanes(*owners: Lanes | None) -> Lanes | None:
    """A value varies along one variable at most: of two, the shorter goes lane by lane."""
    distinct = {owner for owner in owners if owner is not None}
    if len(distinct) > 1:
        raise Diverge(min((owner for owner in owners if owner is not None), key=len))
    return distinct.pop() if distinct else None
