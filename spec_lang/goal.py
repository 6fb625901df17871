"""A compiled goal: what both front ends hand to the scheduler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from caisar.nir.arrays import Exact, Floats
from caisar.nir.formula import Atom
from caisar.nir.query import Query
from caisar.nir.result import Witness


class Source(Protocol):
    """The way back from a query to the goal as written. It can be pickled, for clusters."""

    def confirm(self, query: Query, point: Exact, only: int | None = None) -> Witness | None:
        """Check the point without rounding, on the hypotheses and conclusion as written.

        With `only`, that one row of a count is evaluated, and the witness claims nothing else.
        """

    def variables(self, query: Query, point: Exact) -> Mapping[str, Exact]:
        """The goal's own quantified variables, in its own units. A scalar has shape ()."""

    def explain(self, query: Query, witness: Witness) -> Sequence[str]:
        """A few lines in the user's terms: which class won, which comparison failed."""

    def rival(self, atom: Atom) -> int | None:
        """The class that the atom says is ahead, if it compares two outputs of a model."""

    def unperturbed(self, query: Query) -> Exact | None:
        """The point that leaves the data as it is, for clean accuracy; None if there is none."""

    def model_inputs(self, query: Query, point: Exact) -> Sequence[Floats]:
        """What each execution is given at the point, in the model's input shape, for pictures."""


@dataclass(frozen=True, eq=False)
class Obligation:
    """One independent query. It has a time limit of its own."""

    query: Query
    source: Source
    row: int | None = None
    """The dataset row that it is about, from 0."""


@dataclass(frozen=True, eq=False)
class Claim:
    """At least `needed` of the parts are valid."""

    needed: int
    parts: tuple[Claim | Obligation, ...]
    over_rows: bool = False
    """Whether the parts are a dataset's rows, in order: the goal's `count` and `rows`."""


@dataclass(frozen=True, eq=False)
class Goal:
    theory: str
    name: str
    claim: Claim
    warnings: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    """Names for the elements of witness vectors of this length."""
    class_names: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    """The models and datasets that were read."""
