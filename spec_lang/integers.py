"""Arithmetic and comparisons on integers: known, lane by lane, far away, or counting."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from caisar.spec_lang import limits, props
from caisar.spec_lang.interrupts import Diverge, Stuck, Undetermined, shared_lanes
from caisar.spec_lang.props import Prop, RowPredicate, Rows, Symbolic
from caisar.spec_lang.values import Far, Indices, Length, Tally, Value, known

KINDS = (int, Indices, Tally, Far, Length)
_LARGEST_IN_LANES = 2**31


def add(a: Value, b: Value) -> Value:
    if isinstance(a, Far) or isinstance(b, Far):
        return _add_far(a, b)
    if isinstance(a, Tally) or isinstance(b, Tally):
        a, b = as_tally(a), as_tally(b)
        return Tally(a.constant + b.constant, a.terms + b.terms)
    return _lanewise(operator.add, a, b)


def multiply(a: Value, b: Value) -> Value:
    if isinstance(b, Far | Tally):
        a, b = b, a
    if isinstance(a, Far | Tally) and known(b) == 0:
        return 0
    if isinstance(a, Far):
        return Far(a.probe, a.slope * b, multiply(a.offset, b))
    if isinstance(a, Tally):
        return Tally(a.constant * b, tuple((weight * b, part) for weight, part in a.terms))
    product = _lanewise(operator.mul, a, b)
    if isinstance(product, int):
        require_bits(product.bit_length())
    return product


def subtract(a: Value, b: Value) -> Value:
    return add(a, multiply(b, -1))


def quotient(a: Value, b: Value) -> Value:
    """Euclid's: the remainder is never negative."""
    if known(b) == 0:
        raise Stuck("this divides by zero", "guard the division with `if`, or change the divisor")
    return multiply(_lanewise(operator.floordiv, a, abs(b)), 1 if b > 0 else -1)


def positive(value: Value) -> Prop:
    if isinstance(value, Indices):
        return value.lanes.agree(value.values > 0)
    if isinstance(value, Far):
        return _far_is_positive(value)
    if isinstance(value, Tally):
        return _reaches(value.terms, 1 - value.constant)
    return bool(known(value) > 0)


def equal(a: Value, b: Value) -> Prop:
    if isinstance(a, Length) or isinstance(b, Length):
        length, other = (a, b) if isinstance(a, Length) else (b, a)
        length.vector.lengths.add(known(other))
        return False
    gap = subtract(a, b)
    if isinstance(gap, Indices):
        return gap.lanes.agree(gap.values == 0)
    return props.all_of([positive(add(gap, 1)), positive(subtract(1, gap))])


def as_tally(value: Value) -> Tally:
    return value if isinstance(value, Tally) else Tally(known(value))


def tally(weighted: list[tuple[int, Prop]]) -> Tally | int:
    constant = sum(weight for weight, prop in weighted if prop is True)
    terms = tuple((weight, p) for weight, p in weighted if isinstance(p, Symbolic) and weight)
    return Tally(constant, terms) if terms else constant


def propositions(value: Tally) -> list[tuple[int, Prop]]:
    """The same sum, with each count of rows written out."""
    weighted: list[tuple[int, Prop]] = [(value.constant, True)]
    for weight, part in value.terms:
        if isinstance(part, RowPredicate):
            weighted += [(weight, part.at_row(row)) for row in range(len(part.table))]
        else:
            weighted.append((weight, part))
    return weighted


def require_bits(bits: int) -> None:
    if bits > limits.NUMBER_BITS:
        problem = f"a number here is longer than the limit of {limits.NUMBER_BITS:,} bits"
        raise Stuck(problem, "arithmetic is exact: multiply fewer numbers, or give the result")


def _lanewise(operation: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    lanes = shared_lanes(*(side.lanes for side in (a, b) if isinstance(side, Indices)))
    sides = [side.values if isinstance(side, Indices) else known(side) for side in (a, b)]
    if lanes is None:
        return operation(*sides)
    if any(np.max(abs(side)) >= _LARGEST_IN_LANES for side in sides):
        raise Diverge(lanes)  # Python's integers cannot overflow.
    return Indices(operation(*sides), lanes)


def _add_far(a: Value, b: Value) -> Value:
    """The variable bound last is outermost in the sum: it moves while the others stand still."""
    if not isinstance(a, Far) or (isinstance(b, Far) and b.probe.depth > a.probe.depth):
        a, b = b, a
    if isinstance(b, Far) and b.probe is a.probe:
        slope, offset = a.slope + b.slope, add(a.offset, b.offset)
        return Far(a.probe, slope, offset) if slope else offset
    return Far(a.probe, a.slope, add(a.offset, b if isinstance(b, Far) else known(b)))


def _far_is_positive(value: Far) -> bool:
    """The outcome in the limit. The last place at which it is otherwise goes on record."""
    probe = value.probe
    rate = value.slope * probe.direction
    edge = multiply(value.offset, -1) if rate > 0 else add(value.offset, -1)
    if abs(rate) > 1:
        if isinstance(edge, Far):
            raise Undetermined
        edge //= abs(rate)
    if probe.edge is None or positive(subtract(edge, probe.edge)):
        probe.edge = edge
    return rate > 0


def _reaches(terms: tuple[tuple[int, Symbolic | RowPredicate], ...], threshold: int) -> Prop:
    weight, only = terms[0] if len(terms) == 1 else (0, None)
    if not isinstance(only, RowPredicate):
        weights, parts = zip(*propositions(Tally(0, terms)), strict=True)
        return props.gate(threshold, parts, weights)
    if weight < 0:
        weight, only, threshold = -weight, only.negation, threshold - weight * len(only.table)
    return Rows(only, -(-threshold // weight), counted=True)
