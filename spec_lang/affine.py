"""Symbolic vectors in a normal form: an exact affine map of some graph nodes.

However a theory spells its arithmetic, element by element or on whole vectors, it arrives at the
same form, and from there at the same few nodes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from caisar.nir import graph
from caisar.nir.arrays import Integers
from caisar.nir.graph import Node
from caisar.spec_lang.rationals import Rationals


@dataclass(frozen=True, eq=False)
class Entries:
    """A sparse matrix, sorted by row and then by column, without zeros or repeats."""

    rows: Integers
    columns: Integers
    weights: Rationals

    @staticmethod
    def tidy(parts: Sequence[Entries]) -> Entries:
        """The sum of matrices whose entries may be out of order, repeated or zero."""
        rows = np.concatenate([part.rows for part in parts])
        columns = np.concatenate([part.columns for part in parts])
        order = np.lexsort((columns, rows))
        both = Entries(rows, columns, Rationals.join([part.weights for part in parts]))[order]
        first = (np.diff(both.rows, prepend=-1) != 0) | (np.diff(both.columns, prepend=-1) != 0)
        if not first.all():
            weights = both.weights.summed(np.cumsum(first) - 1, int(first.sum()))
            both = Entries(both.rows[first], both.columns[first], weights)
        return both[both.weights.signs != 0]

    def __getitem__(self, places: Any) -> Entries:
        return Entries(self.rows[places], self.columns[places], self.weights[places])

    def take(self, rows: Integers) -> Entries:
        starts = np.searchsorted(self.rows, rows)
        counts = np.searchsorted(self.rows, rows, side="right") - starts
        places = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        new_rows = np.repeat(np.arange(len(rows)), counts)
        return Entries(new_rows, self.columns[places], self.weights[places])


@dataclass(frozen=True, eq=False)
class Affine:
    """`offset`, plus each matrix of `terms` times its node."""

    terms: Mapping[Node, Entries]
    offset: Rationals

    @staticmethod
    def of(node: Node) -> Affine:
        places = np.arange(node.size)
        identity = Entries(places, places, Rationals.full(node.size, 1))
        return Affine({node: identity}, Rationals.full(node.size, 0))

    @staticmethod
    def full(size: int, value: int | Fraction) -> Affine:
        return Affine({}, Rationals.full(size, value))

    @staticmethod
    def join(parts: Sequence[Affine]) -> Affine:
        if len(parts) == 1:
            return parts[0]
        pieces: dict[Node, list[Entries]] = {}
        start = 0
        for part in parts:
            for base, e in part.terms.items():
                pieces.setdefault(base, []).append(Entries(e.rows + start, e.columns, e.weights))
            start += part.size
        terms = {base: Entries.tidy(entries) for base, entries in pieces.items()}
        return Affine(terms, Rationals.join([part.offset for part in parts]))

    @property
    def size(self) -> int:
        return len(self.offset)

    @property
    def varies(self) -> bool:
        return any(base.varies for base in self.terms)

    @property
    def counts(self) -> Integers:
        """How many entries each element has. An element with none is a constant."""
        each = (np.bincount(e.rows, minlength=self.size) for e in self.terms.values())
        return sum(each, np.zeros(self.size, np.int64))

    def take(self, places: Any) -> Affine:
        rows = np.asarray(places, np.int64)
        return _pruned({base: e.take(rows) for base, e in self.terms.items()}, self.offset[rows])

    def spread(self, size: int) -> Affine:
        return self if self.size == size else self.take(np.zeros(size, np.int64))

    def without(self, base: Node) -> Affine:
        return Affine({other: e for other, e in self.terms.items() if other != base}, self.offset)

    def __add__(self, other: Affine) -> Affine:
        terms = dict(self.terms)
        for base, entries in other.terms.items():
            terms[base] = Entries.tidy([terms[base], entries]) if base in terms else entries
        return _pruned(terms, self.offset + other.offset)

    def __neg__(self) -> Affine:
        terms = {base: Entries(e.rows, e.columns, -e.weights) for base, e in self.terms.items()}
        return Affine(terms, -self.offset)

    def __sub__(self, other: Affine) -> Affine:
        return self + -other

    def scaled(self, factors: Rationals) -> Affine:
        kept = factors.signs != 0
        terms = {
            base: Entries(e.rows, e.columns, e.weights * factors[e.rows])[kept[e.rows]]
            for base, e in self.terms.items()
        }
        return _pruned(terms, self.offset * factors)

    def summed(self, groups: Integers, size: int) -> Affine:
        """Element `g` is the sum of those in group `g`. `groups` is sorted."""
        terms = {
            base: Entries.tidy([Entries(groups[e.rows], e.columns, e.weights)])
            for base, e in self.terms.items()
        }
        return _pruned(terms, self.offset.summed(groups, size))

    def replaced(self, base: Node, value: Affine) -> Affine:
        """With `value` in the place of one of the nodes."""
        if base not in self.terms:
            return self
        e = self.terms[base]
        return self.without(base) + value.take(e.columns).scaled(e.weights).summed(
            e.rows, self.size
        )

    @cached_property
    def node(self) -> Node:
        """What is fixed comes first, as in `row + delta`; what is subtracted comes last."""
        bases = sorted(self.terms, key=lambda base: base.key)
        addends = [a for b in bases if not b.varies for a in _addends(b, self.terms[b], self.size)]
        if self.offset.signs.any() or not bases:
            addends.append((1, graph.constant(self.offset.exact())))
        addends += [a for b in bases if b.varies for a in _addends(b, self.terms[b], self.size)]
        (sign, total), *others = sorted(addends, key=lambda addend: -addend[0])
        total = total if sign > 0 else -total
        for sign, addend in others:
            total = total + addend if sign > 0 else total - addend
        return total


def _pruned(terms: Mapping[Node, Entries], offset: Rationals) -> Affine:
    return Affine({base: e for base, e in terms.items() if len(e.rows)}, offset)


def _addends(base: Node, entries: Entries, size: int) -> list[tuple[int, Node]]:
    """Signed nodes that add up to the matrix times `base`: gathers where those will do."""
    signs, every_row = entries.weights.signs, np.arange(size)
    if entries.weights.each(lambda weight: abs(weight) == 1).all():
        halves = [(sign, entries[signs == sign]) for sign in (1, -1) if (signs == sign).any()]
        if all(np.array_equal(half.rows, every_row) for _, half in halves):
            return [(sign, graph.take(base, half.columns)) for sign, half in halves]
    floats = entries.weights.floats()
    one_each = np.array_equal(entries.rows, every_row)
    if floats is not None and not one_each:
        matrix = sparse.csr_array((floats, (entries.rows, entries.columns)), (size, base.size))
        return [(1, graph.linear(matrix, base))]
    products = graph.constant(entries.weights.exact()) * graph.take(base, entries.columns)
    if one_each:
        return [(1, products)]
    places = np.arange(products.size)
    totals = sparse.csr_array((np.ones(len(places)), (entries.rows, places)), (size, len(places)))
    return [(1, graph.linear(totals, products))]
