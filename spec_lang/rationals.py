"""Vectors of exact numbers, stored as a table and an index into it.

An image's bounds take one or two distinct values, so arithmetic on the table costs next to nothing
where arithmetic on 3,072 fractions would dominate compilation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from caisar.nir.arrays import Exact, Floats, Integers

_FEW_ADDENDS = 4


@dataclass(frozen=True, eq=False)
class Rationals:
    table: Exact
    codes: Integers

    @staticmethod
    def full(size: int, value: int | Fraction) -> Rationals:
        return Rationals(np.array([Fraction(value)]), np.zeros(size, np.int64))

    @staticmethod
    def of(values: Exact) -> Rationals:
        table, codes = np.unique(values, return_inverse=True)
        return Rationals(np.array([Fraction(x) for x in table.tolist()], object), codes)

    @staticmethod
    def join(parts: Sequence[Rationals]) -> Rationals:
        starts = np.cumsum([0, *(len(part.table) for part in parts)])
        codes = [part.codes + start for part, start in zip(parts, starts, strict=False)]
        return Rationals(np.concatenate([part.table for part in parts]), np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, places: Any) -> Rationals:
        codes = self.codes[places]
        if len(codes) < len(self.table):
            return Rationals(self.table[codes], np.arange(len(codes)))
        return Rationals(self.table, codes)

    def item(self, place: int = 0) -> Fraction:
        return Fraction(self.table[self.codes[place]])

    def combine(self, other: Rationals, operation: Callable[[Exact, Exact], Exact]) -> Rationals:
        width = len(other.table)
        if width == 1 or len(self.table) == 1:
            codes = self.codes if width == 1 else other.codes
            return Rationals(operation(self.table, other.table), codes)
        pairs, codes = np.unique(self.codes * width + other.codes, return_inverse=True)
        return Rationals(operation(self.table[pairs // width], other.table[pairs % width]), codes)

    def __add__(self, other: Rationals) -> Rationals:
        return self.combine(other, np.add)

    def __mul__(self, other: Rationals) -> Rationals:
        return self.combine(other, np.multiply)

    def __neg__(self) -> Rationals:
        return Rationals(-self.table, self.codes)

    def reciprocal(self) -> Rationals:
        """For elements other than zero."""
        return Rationals(np.array([x and 1 / x for x in self.table], object), self.codes)

    def summed(self, groups: Integers, size: int) -> Rationals:
        """Element `g` is the sum of those in group `g`. `groups` is sorted."""
        depth = np.arange(len(groups)) - np.searchsorted(groups, groups)
        if depth.max(initial=0) >= _FEW_ADDENDS:
            totals = np.full(size, Fraction(0))
            np.add.at(totals, groups, self.table[self.codes])
            return Rationals(totals, np.arange(size))
        total, padded = Rationals.full(size, 0), np.append(self.table, [Fraction(0)])
        for layer in range(depth.max(initial=-1) + 1):
            codes = np.full(size, len(self.table))
            codes[groups[depth == layer]] = self.codes[depth == layer]
            total += Rationals(padded, codes)
        return total

    def each(self, measure: Callable[[Fraction], Any], kind: type = np.int64) -> Exact:
        return np.array([measure(x) for x in self.table], kind)[self.codes]

    @property
    def signs(self) -> Integers:
        return self.each(lambda x: (x.numerator > 0) - (x.numerator < 0))

    @property
    def ranks(self) -> Integers:
        """Integers in the same order as the elements."""
        return np.unique(self.table, return_inverse=True)[1][self.codes]

    @property
    def bits(self) -> int:
        return max((max(map(int.bit_length, x.as_integer_ratio())) for x in self.table), default=0)

    def floats(self) -> Floats | None:
        """None unless float64 holds every element exactly."""
        if not self.each(lambda x: float(x).as_integer_ratio() == x.as_integer_ratio()).all():
            return None
        return self.each(float, np.float64)

    def exact(self) -> Exact:
        floats = self.floats()
        return self.table[self.codes] if floats is None else floats
