"""What terms evaluate to.

| Type | Known | Otherwise |
|---|---|---|
| `int` | `int` | `Indices`, `Tally`, `Far`, `Length` |
| `t`, `real` | `Fraction` | `Scalar`, `Extreme` |
| `bool` | `bool` | `props.Symbolic` |
| `vector t` | `Affine` | `Affine`, `Unsized` |

Other vectors are tuples, records are dictionaries, and constructors are their names. A `Choice` may
have any type but `bool`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeAlias

from caisar.nir.arrays import Integers
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.interrupts import Diverge, Lanes, Stuck, Undetermined
from caisar.spec_lang.props import RowPredicate, Symbolic
from caisar.spec_lang.syntax import Term

Value: TypeAlias = Any
"""The type checker has made sure that each operation gets values of the right kind."""
Environment: TypeAlias = dict[str, Value]


@dataclass(frozen=True, eq=False)
class Indices:
    """One integer in each lane."""

    values: Integers
    lanes: Lanes


@dataclass(frozen=True, eq=False)
class Tally:
    """A constant, plus weights on propositions and on counts of rows."""

    constant: int
    terms: tuple[tuple[int, Symbolic | RowPredicate], ...] = ()


@dataclass(eq=False)
class RangeProbe:
    """Finds how far an integer variable must go, up (1) or down (-1), before nothing changes."""

    direction: int
    depth: int
    edge: int | Far | None = None
    """Beyond `direction * edge`, every comparison made so far comes out as it did."""


@dataclass(frozen=True, eq=False)
class Far:
    """`slope * i + offset`, for a variable `i` beyond every number that it is compared with."""

    probe: RangeProbe
    slope: int
    offset: int | Far


@dataclass(frozen=True, eq=False)
class Unsized:
    """A quantified vector whose length is none of those that it is compared with."""

    lengths: set[int] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Length:
    vector: Unsized


@dataclass(frozen=True, eq=False)
class Scalar:
    """One real number, or one in each lane."""

    term: Affine
    lanes: Lanes | None = None


@dataclass(frozen=True, eq=False)
class Extreme:
    """A maximum or a minimum, kept open so that `abs d .<= eps` becomes two linear bounds."""

    largest: bool
    left: Value
    right: Value
    leaves: int


@dataclass(frozen=True, eq=False)
class Choice:
    """An `if` whose condition depends on the input."""

    condition: Symbolic
    then: Value
    otherwise: Value
    leaves: int


@dataclass(frozen=True, eq=False)
class Closure:
    parameters: tuple[str, ...]
    body: Term
    environment: Environment


@dataclass(frozen=True, eq=False)
class Primitive:
    run: Callable[..., Value]
    arity: int
    given: tuple[Value, ...] = ()


def scalar(term: Affine, lanes: Lanes | None = None) -> Fraction | Scalar:
    return Scalar(term, lanes) if term.terms or lanes is not None else term.offset.item()


def known(value: Value) -> Value:
    """The value, where nothing but one definite value will do."""
    if isinstance(value, Far | Unsized | Length | Undetermined):
        raise Undetermined
    if isinstance(value, Indices | Scalar) and value.lanes is not None:
        raise Diverge(value.lanes)
    if isinstance(value, Tally | Scalar | Extreme | Choice):
        raise Stuck(
            "this needs a value that is fixed, but gets one that depends on the input",
            "counts can be added, multiplied by constants and compared",
        )
    return value
