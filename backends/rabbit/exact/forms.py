"""Exact affine forms over variables that all range over [0, 1]."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

Terms: TypeAlias = Mapping[int, int]
"""A sparse vector of integers, without zeros. Variables are numbered from 0."""
ONE = -1
"""The place of the constant term."""


def combination(parts: Iterable[tuple[int, Terms]]) -> dict[int, int]:
    total: dict[int, int] = {}
    for weight, terms in parts:
        for place, term in terms.items():
            total[place] = total.get(place, 0) + weight * term
    return {place: term for place, term in total.items() if term}


def primitive(terms: Terms) -> Terms:
    """The shortest integer vector in the same direction."""
    divisor = math.gcd(*terms.values())
    return terms if divisor == 1 else {place: term // divisor for place, term in terms.items()}


def dot(a: Terms, b: Terms) -> int:
    if len(b) < len(a):
        a, b = b, a
    return sum([term * b[place] for place, term in a.items() if place in b])


@dataclass(frozen=True)
class Form:
    """`terms / scale` in lowest terms, so that equal functions are equal forms."""

    terms: Terms
    scale: int = 1

    @staticmethod
    def reduced(terms: Terms, scale: int) -> Form:
        divisor = math.gcd(scale, *terms.values())
        return Form({place: term // divisor for place, term in terms.items()}, scale // divisor)

    @staticmethod
    def of(value: Fraction | float) -> Form:
        numerator, denominator = value.as_integer_ratio()
        return Form({ONE: numerator} if numerator else {}, denominator)

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Form) -> Form:
        scale = math.lcm(self.scale, other.scale)
        return Form.reduced(combination((scale // f.scale, f.terms) for f in (self, other)), scale)

    def __neg__(self) -> Form:
        return Form({place: -term for place, term in self.terms.items()}, self.scale)

    def __sub__(self, other: Form) -> Form:
        return self + -other

    def __mul__(self, factor: Fraction) -> Form:
        terms = combination([(factor.numerator, self.terms)])
        return Form.reduced(terms, self.scale * factor.denominator)

    @property
    def is_constant(self) -> bool:
        return len(self.terms) == (ONE in self.terms)

    @property
    def offset(self) -> Fraction:
        return Fraction(self.terms.get(ONE, 0), self.scale)

    @cached_property
    def span(self) -> tuple[Fraction, Fraction]:
        """The least and the greatest value over the unit cube."""
        slopes = [term for place, term in self.terms.items() if place != ONE]
        down, up = sum(s for s in slopes if s < 0), sum(s for s in slopes if s > 0)
        return self.offset + Fraction(down, self.scale), self.offset + Fraction(up, self.scale)

    def at(self, point: Terms) -> Fraction:
        """The value at a point given as integers over the denominator `point[ONE]`."""
        return Fraction(dot(self.terms, point), self.scale * point[ONE])

    def factored(self) -> tuple[Fraction, Form]:
        """A factor and a form that is the same for all multiples of this one, which is not 0."""
        last = max(self.terms)
        terms = primitive(combination([(1 if self.terms[last] > 0 else -1, self.terms)]))
        return Fraction(self.terms[last], self.scale * terms[last]), Form(terms)


@dataclass(frozen=True)
class Constraint:
    """`form > 0` when strict, and `form >= 0` otherwise."""

    form: Form
    strict: bool = False

    @property
    def negation(self) -> Constraint:
        return Constraint(-self.form, not self.strict)

    @cached_property
    def size(self) -> int:
        """A power of two near the largest term, by which slacks become comparable."""
        return 1 << max((term.bit_length() for term in self.form.terms.values()), default=0)

    def admits(self, value: Fraction | int) -> bool:
        return value > 0 if self.strict else value >= 0
