"""Propositions after evaluation: comparisons of whole vectors, gates, real quantifiers and rows.

Negation is pushed to the comparisons. `True` and `False` stand for themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

from caisar.nir.graph import Input, Node, Operator
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.diagnostics import Span
from caisar.spec_lang.interrupts import Diverge, Lanes, shared_lanes
from caisar.spec_lang.limits import STEPS_PER_TERM
from caisar.spec_lang.tables import Table


@dataclass(frozen=True, eq=False)
class Quantified(Input):
    """Stands for a quantified variable, until its place in the free vector is known."""

    number: int


@dataclass(frozen=True, eq=False)
class AnyRow(Operator):
    """Stands for the features of whichever row a predicate is applied to."""

    number: int


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    node: Node
    is_scalar: bool
    span: Span
    row: str = ""
    """The place of the dataset's row for which it is quantified, if that is one row alone."""


class Relation(Enum):
    POSITIVE = "> 0"
    NONNEGATIVE = ">= 0"
    ZERO = "= 0"
    NONZERO = "<> 0"
    WHOLE = "is whole"
    FRACTIONAL = "is not whole"

    def holds(self, number: Fraction) -> bool:
        match self:
            case Relation.POSITIVE:
                return number.numerator > 0
            case Relation.NONNEGATIVE:
                return number.numerator >= 0
            case Relation.ZERO | Relation.NONZERO:
                return (number.numerator == 0) == (self is Relation.ZERO)
        return (number.denominator == 1) == (self is Relation.WHOLE)


_PAIRS = list(zip(list(Relation)[::2], list(Relation)[1::2], strict=True))
_OPPOSITE = dict(_PAIRS) | {second: first for first, second in _PAIRS}


class Symbolic:
    """A proposition whose truth depends on a real variable, a row or a model."""

    lanes: Lanes | None = None
    """Set while this stands for one proposition in each lane."""
    structured: bool = False
    """Whether it has a real quantifier or a dataset inside."""

    @cached_property
    def negation(self) -> Prop:
        return self._negated()

    def _negated(self) -> Prop:
        raise NotImplementedError


Prop: TypeAlias = Symbolic | bool


@dataclass(frozen=True, eq=False)
class Test(Symbolic):
    """The relation holds of every element of `term`, or else of some element."""

    term: Affine
    relation: Relation
    every: bool = True
    lanes: Lanes | None = None
    origin: tuple[Span, bool] | None = None
    """The user's term that this came from, and the truth of that term when this holds."""

    def _negated(self) -> Prop:
        ordered = self.relation in (Relation.POSITIVE, Relation.NONNEGATIVE)
        origin = self.origin and (self.origin[0], not self.origin[1])
        term = -self.term if ordered else self.term
        return Test(term, _OPPOSITE[self.relation], not self.every, self.lanes, origin)

    @property
    def is_conjunctive(self) -> bool:
        return self.every or self.term.size == 1


@dataclass(frozen=True, eq=False)
class Gate(Symbolic):
    """The weights of the true parts reach the threshold. Build it with `gate`."""

    threshold: int
    parts: tuple[Symbolic, ...]
    weights: tuple[int, ...]
    lanes: Lanes | None = None
    structured: bool = False
    premises: int = 0
    """In an `or` that was written as an implication, the first parts are negated premises."""

    @property
    def is_and(self) -> bool:
        return sum(self.weights) - min(self.weights) < self.threshold

    @property
    def is_or(self) -> bool:
        return self.threshold <= min(self.weights)

    def _negated(self) -> Prop:
        return gate(sum(self.weights) - self.threshold + 1, map(negate, self.parts), self.weights)

    def mapped(self, rule: Callable[[Symbolic], Prop]) -> Prop:
        parts = [rule(part) for part in self.parts]
        if self.premises:
            return implies(map(negate, parts[: self.premises]), any_of(parts[self.premises :]))
        return gate(self.threshold, parts, self.weights)


@dataclass(frozen=True, eq=False)
class ForReals(Symbolic):
    universal: bool
    variable: Variable
    body: Prop
    structured: bool = True

    def _negated(self) -> Prop:
        return ForReals(not self.universal, self.variable, negate(self.body))


@dataclass(frozen=True, eq=False)
class RowPredicate:
    """A predicate on the rows of a table, evaluated once for each label."""

    table: Table
    placeholder: Node
    templates: Mapping[str, Prop]
    at_row: Callable[[int], Prop] = field(repr=False)
    """Evaluates it afresh on one row's numbers."""
    negated: bool = False
    """Whether it is the opposite of the predicate as written."""

    @cached_property
    def negation(self) -> RowPredicate:
        templates = {label: negate(template) for label, template in self.templates.items()}
        return replace(
            self,
            templates=templates,
            at_row=lambda row: negate(self.at_row(row)),
            negated=not self.negated,
        )


@dataclass(frozen=True, eq=False)
class Rows(Symbolic):
    """The predicate holds on `needed` rows or more."""

    predicate: RowPredicate
    needed: int
    counted: bool
    structured: bool = True

    def _negated(self) -> Prop:
        needed = len(self.predicate.table) - self.needed + 1
        return Rows(self.predicate.negation, needed, self.counted)


def negate(prop: Prop) -> Prop:
    return not prop if isinstance(prop, bool) else prop.negation


def gate(threshold: int, parts: Iterable[Prop], weights: Sequence[int] | None = None) -> Prop:
    parts = list(parts)
    merged: dict[Symbolic, int] = {}
    for part, weight in zip(parts, weights or [1] * len(parts), strict=True):
        if weight < 0:
            part, weight, threshold = negate(part), -weight, threshold - weight
        if isinstance(part, bool):
            threshold -= weight * part
        elif weight:
            merged[part] = merged.get(part, 0) + weight
    if not 0 < threshold <= sum(merged.values()):
        return threshold <= 0
    if len(merged) == 1:
        return next(iter(merged))
    lanes = shared_lanes(*(part.lanes for part in merged))
    structured = any(part.structured for part in merged)
    return Gate(threshold, tuple(merged), tuple(merged.values()), lanes, structured)


def all_of(parts: Iterable[Prop]) -> Prop:
    parts = list(parts)
    return gate(len(parts), parts)


def any_of(parts: Iterable[Prop]) -> Prop:
    return gate(1, parts)


def implies(premises: Iterable[Prop], conclusion: Prop) -> Prop:
    escapes = [negate(premise) for premise in dict.fromkeys(premises) if premise is not True]
    either = any_of([*escapes, conclusion])
    if isinstance(either, Gate) and either is not conclusion and either not in escapes:
        return replace(either, premises=len(escapes))
    return either


def choose(condition: Prop, then: Prop, otherwise: Prop) -> Prop:
    return all_of([implies([condition], then), implies([negate(condition)], otherwise)])


def conjuncts(*props: Prop) -> list[Prop]:
    def members(prop: Prop) -> Sequence[Prop]:
        return prop.parts if isinstance(prop, Gate) and prop.is_and else ()

    return [prop for prop in _reached(props, members) if not members(prop) and prop is not True]


def premises(prop: Prop) -> list[Prop]:
    """Those of an implication, and of the implications that it concludes."""
    if not (isinstance(prop, Gate) and prop.premises):
        return []
    further = [premise for part in prop.parts[prop.premises :] for premise in premises(part)]
    return [*conjuncts(*map(negate, prop.parts[: prop.premises])), *further]


def parts_in(*props: Prop) -> Iterator[Prop]:
    def members(prop: Prop) -> Sequence[Prop]:
        if isinstance(prop, Rows):
            return list(prop.predicate.templates.values())
        return prop.parts if isinstance(prop, Gate) else ()

    return _reached(props, members)


def tests_in(*props: Prop) -> Iterator[Test]:
    return (prop for prop in parts_in(*props) if isinstance(prop, Test))


def varies(prop: Prop) -> bool:
    return any(test.term.varies for test in tests_in(prop))


def _reached(roots: Sequence[Prop], members: Callable[[Prop], Sequence[Prop]]) -> Iterator[Prop]:
    """Each once, in the order written."""
    seen: set[Prop] = set()
    pending = list(reversed(roots))
    while pending:
        if (prop := pending.pop()) not in seen:
            seen.add(prop)
            yield prop
            pending += reversed(members(prop))


def in_lane(prop: Prop, lane: int) -> Prop:
    if isinstance(prop, bool) or prop.lanes is None:
        return prop
    if isinstance(prop, Test):
        return replace(prop, term=prop.term.take([lane]), lanes=None)
    assert isinstance(prop, Gate)
    return prop.mapped(lambda part: in_lane(part, lane))


def across(prop: Prop, lanes: Lanes, every: bool, spend: Callable[[int], None]) -> Prop:
    """That the proposition holds in every lane, or in some. Comparisons stay whole vectors."""
    if isinstance(prop, bool) or prop.lanes is not lanes:
        return prop
    if isinstance(prop, Test):
        return replace(prop, every=every, lanes=None)
    assert isinstance(prop, Gate)
    alone = sum(part.lanes is lanes for part in prop.parts) == 1
    if alone or (prop.is_and if every else prop.is_or):
        return prop.mapped(lambda part: across(part, lanes, every, spend))
    spend(STEPS_PER_TERM * len(lanes))
    return gate(len(lanes) if every else 1, [in_lane(prop, lane) for lane in range(len(lanes))])


def outside_lanes(prop: Prop) -> Prop:
    if isinstance(prop, Symbolic) and prop.lanes is not None:
        raise Diverge(prop.lanes)
    return prop
