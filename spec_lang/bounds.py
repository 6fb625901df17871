"""The bounds on single coordinates that linear inequalities state or imply."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from caisar.nir.arrays import Integers, Mask
from caisar.nir.graph import Node
from caisar.spec_lang.affine import Affine, Entries


@dataclass(frozen=True)
class Ends:
    """Bounds on one side: `values[k]` bounds coordinate `columns[k]`. They may depend on the row.

    They are sorted by coordinate. Of a coordinate's constant bounds only the tightest is kept, and
    it comes first.
    """

    side: int
    """1 for upper bounds, -1 for lower ones."""
    size: int
    columns: Integers
    values: Affine

    @property
    def present(self) -> Mask:
        return np.bincount(self.columns, minlength=self.size) > 0

    def extended(self, columns: Integers, values: Affine) -> Ends:
        columns, values = (
            np.concatenate([self.columns, columns]),
            Affine.join([self.values, values]),
        )
        moving = values.counts > 0
        tightness = np.zeros(len(columns), np.int64)
        tightness[~moving] = self.side * values.offset[~moving].ranks
        order = np.lexsort((tightness, moving, columns))
        order = order[moving[order] | (np.diff(columns[order], prepend=-1) != 0)]
        return Ends(self.side, self.size, columns[order], values.take(order))

    def layers(self, columns: Integers) -> list[Affine]:
        """Vectors of bounds on these coordinates. The tightest elements are the end of the box."""
        first = np.searchsorted(self.columns, columns)
        last = np.searchsorted(self.columns, columns, side="right") - 1
        depth = int((last - first).max(initial=0)) + 1
        return [self.values.take(np.minimum(first + k, last)) for k in range(depth)]


def infer_ends(term: Affine, x: Node) -> tuple[Ends, Ends]:
    """The lower and the upper bounds on `x`, given that `term >= 0`."""
    lower, upper = (
        Ends(side, x.size, np.zeros(0, np.int64), Affine.full(0, 0)) for side in (-1, 1)
    )
    if x not in term.terms:
        return lower, upper
    entries, fixed = term.terms[x], term.without(x)
    single = np.bincount(entries.rows)[entries.rows] == 1
    stated = entries[single]
    lower, upper = _solved(stated, fixed.take(stated.rows), lower, upper)
    coupled, bounded = entries[~single], -1
    while len(coupled.rows) and bounded < (bounded := lower.present.sum() + upper.present.sum()):
        lower, upper = _implied(coupled, fixed, lower, upper)
    return lower, upper


def _solved(entries: Entries, rest: Affine, lower: Ends, upper: Ends) -> tuple[Ends, Ends]:
    """Add the bounds `weight * x[column] + rest >= 0`, one for each entry."""
    values, rising = rest.scaled(-entries.weights.reciprocal()), entries.weights.signs > 0
    return (
        lower.extended(entries.columns[rising], values.take(np.flatnonzero(rising))),
        upper.extended(entries.columns[~rising], values.take(np.flatnonzero(~rising))),
    )


def _implied(entries: Entries, fixed: Affine, lower: Ends, upper: Ends) -> tuple[Ends, Ends]:
    """Bound each coordinate of a sum by putting all the others at their most helpful ends."""
    rising, columns, rows = entries.weights.signs > 0, entries.columns, entries.rows
    has_lower, has_upper = lower.present[columns], upper.present[columns]
    has_end = np.where(rising, has_upper, has_lower)
    pool = Affine.join([Affine.full(1, 0), lower.values, upper.values])
    places = np.where(
        rising,
        1 + lower.values.size + np.searchsorted(upper.columns, columns),
        1 + np.searchsorted(lower.columns, columns),
    )
    shares = pool.take(places * has_end).scaled(entries.weights)
    totals = fixed + shares.summed(rows, fixed.size)
    others_bounded = np.bincount(rows, ~has_end)[rows] == ~has_end
    # A bound that depends on the row costs a node, so it is added only where there is none yet.
    wanted = ~np.where(rising, has_lower, has_upper) | (totals.counts[rows] == 0)
    chosen = np.flatnonzero(others_bounded & wanted)
    return _solved(entries[chosen], totals.take(rows[chosen]) - shares.take(chosen), lower, upper)
