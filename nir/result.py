"""What a prover answers."""

from dataclasses import dataclass
from enum import Enum

from caisar.nir.arrays import Exact
from caisar.nir.formula import Atom


class Verdict(Enum):
    VALID = "Valid"
    INVALID = "Invalid"
    UNKNOWN = "Unknown"
    TIMEOUT = "Timeout"
    FAILURE = "Failure"


@dataclass(frozen=True, eq=False)
class Witness:
    """A point that was checked, without rounding, to lie in the box and meet the assumption."""

    point: Exact
    violates: bool
    failures: frozenset[int] = frozenset()
    """The positions in `Query.failures` that certainly hold at the point."""


Core = tuple[tuple[int, Atom], ...]
"""Atoms that no point makes true together, each with the position of the failure it is from."""


@dataclass(frozen=True)
class Count:
    """The worst case of a query's count lies in `[lower, upper]`."""

    lower: int
    upper: int
    rows: tuple[Verdict, ...]
    """For each of `Query.failures`, the verdict it would get alone."""
    cores: tuple[Core, ...] = ()


@dataclass(frozen=True)
class Result:
    """All that is known of one query so far."""

    verdict: Verdict
    witness: Witness | None = None
    """Backs `Invalid`; where there is a count, it also reaches `count.upper`."""
    count: Count | None = None
    seconds: float = 0.0
    reason: str = ""
    """Why the verdict is `Unknown` or `Failure`."""
    trusted: str = ""
    """The outside prover on which a `Valid` rests."""
    subproblems: int = 0
