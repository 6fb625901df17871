"""What a prover is asked. Robustness, k-UAP, equivalence and VNN-LIB are all this one question."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from caisar.nir.arrays import Floats
from caisar.nir.formula import TRUE, Formula
from caisar.nir.graph import Node


@dataclass(frozen=True)
class Box:
    """`lower <= x <= upper`. The two nodes may use the row, but not `x`.

    They are nodes so that an end such as `max(0, row - eps)` is exact, and is compiled once for
    a whole dataset. The coordinates listed in `integral` take whole values only.
    """

    lower: Node
    upper: Node
    integral: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return self.lower.size


@dataclass(frozen=True, eq=False)
class Query:
    """Is there an `x` in the box that meets `assumption` and `violation`? `Valid` means no.

    The queries of one dataset goal share their box and formulas and differ in `row` alone, which
    lets provers batch them.
    """

    box: Box
    violation: Formula
    assumption: Formula = TRUE
    """Hypotheses that the box does not express: constraints between inputs, strict bounds."""
    failures: tuple[Formula, ...] = ()
    """For a goal that counts under one shared `x`: when each row fails. The count to measure is
    the fewest rows that do not fail, over all `x` in the box that meet `assumption`."""
    row: Floats | None = None
    """The value of the `Parameter` node."""


def families(queries: Sequence[Query]) -> list[list[int]]:
    """The positions of queries that differ in their row alone."""
    found: dict[Hashable, list[int]] = {}
    for index, q in enumerate(queries):
        key = q.box, q.assumption, q.violation, q.failures, None if q.row is None else q.row.size
        found.setdefault(key, []).append(index)
    return list(found.values())
