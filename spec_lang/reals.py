"""Arithmetic and comparisons on real numbers. Nothing here rounds."""

from fractions import Fraction

import numpy as np

from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.spec_lang import props
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.integers import require_bits
from caisar.spec_lang.interrupts import Diverge, Lanes, Stuck, shared_lanes
from caisar.spec_lang.props import Prop, Relation, Test
from caisar.spec_lang.values import Extreme, Scalar, Value, scalar

KINDS = (Fraction, Scalar, Extreme)
_MOST_LEAVES = 64


def closed(value: Value) -> Scalar:
    """The value as one term: an open maximum becomes a node."""
    if isinstance(value, Fraction):
        return Scalar(Affine.full(1, value))
    if not isinstance(value, Extreme):
        assert isinstance(value, Scalar)
        return value
    a, b, lanes = aligned(value.left, value.right)
    if not (a.terms or b.terms):
        best = a.offset.combine(b.offset, np.maximum if value.largest else np.minimum)
        return Scalar(Affine({}, best), lanes)
    pick = graph.maximum if value.largest else graph.minimum
    return Scalar(Affine.of(pick(a.node, b.node)), lanes)


def aligned(a: Value, b: Value) -> tuple[Affine, Affine, Lanes | None]:
    left, right = closed(a), closed(b)
    lanes = shared_lanes(left.lanes, right.lanes)
    size = 1 if lanes is None else len(lanes)
    return left.term.spread(size), right.term.spread(size), lanes


def extreme(largest: bool, a: Value, b: Value) -> Value:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return max(a, b) if largest else min(a, b)
    leaves = sum(side.leaves if isinstance(side, Extreme) else 1 for side in (a, b))
    both = Extreme(largest, a, b, leaves)
    if leaves <= _MOST_LEAVES and (_varies(a) or _varies(b)):
        return both
    return closed(both)


def _varies(value: Value) -> bool:
    return isinstance(value, Extreme) or (isinstance(value, Scalar) and value.term.varies)


def add(a: Value, b: Value) -> Value:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return _bounded(a + b)
    if isinstance(a, Extreme) != isinstance(b, Extreme):
        a, b = (a, b) if isinstance(a, Extreme) else (b, a)
        return Extreme(a.largest, add(a.left, b), add(a.right, b), a.leaves)
    left, right, lanes = aligned(a, b)
    return scalar(left + right, lanes)


def negate(a: Value) -> Value:
    if isinstance(a, Extreme):
        return Extreme(not a.largest, negate(a.left), negate(a.right), a.leaves)
    return -a if isinstance(a, Fraction) else Scalar(-a.term, a.lanes)


def subtract(a: Value, b: Value) -> Value:
    return add(a, negate(b))


def multiply(a: Value, b: Value) -> Value:
    if isinstance(a, Fraction):
        a, b = b, a
    if isinstance(a, Fraction):
        return _bounded(a * b)
    if isinstance(a, Extreme) and isinstance(b, Fraction):
        return extreme(a.largest == (b > 0), multiply(a.left, b), multiply(a.right, b))
    left, right, lanes = aligned(a, b)
    if left.terms and right.terms:
        square = left.node == right.node
        product = graph.mapped(Curve.SQUARE, left.node) if square else left.node * right.node
        return Scalar(Affine.of(product), lanes)
    result = left.scaled(right.offset) if left.terms else right.scaled(left.offset)
    require_bits(max([result.offset.bits, *(e.weights.bits for e in result.terms.values())]))
    return scalar(result, lanes)


def divide(a: Value, b: Value) -> Value:
    divisor = closed(b)
    if (divisor.term.offset.signs[divisor.term.counts == 0] == 0).any():
        raise Stuck("this divides by zero", "guard the division with `if`, or change the divisor")
    if not divisor.term.terms:
        return multiply(a, scalar(Affine({}, divisor.term.offset.reciprocal()), divisor.lanes))
    left, right, lanes = aligned(a, divisor)
    return Scalar(Affine.of(left.node / right.node), lanes)


def _bounded(value: Fraction) -> Fraction:
    require_bits(max(value.numerator.bit_length(), value.denominator.bit_length()))
    return value


def test(value: Value, relation: Relation) -> Prop:
    """How the value stands to zero."""
    if isinstance(value, Extreme) and relation in (Relation.POSITIVE, Relation.NONNEGATIVE):
        sides = [test(value.left, relation), test(value.right, relation)]
        return props.any_of(sides) if value.largest else props.all_of(sides)
    number = closed(value)
    fixed = number.term.counts == 0
    if not fixed.any():
        return Test(number.term, relation, lanes=number.lanes)
    outcomes = number.term.offset.each(relation.holds, bool)
    if number.lanes is None:
        return bool(outcomes[0])
    if not fixed.all():
        raise Diverge(number.lanes, fixed)
    return number.lanes.agree(outcomes)


def all_zero(term: Affine) -> Prop:
    fixed = term.counts == 0
    if term.offset.signs[fixed].any():
        return False
    return bool(fixed.all()) or Test(term.take(np.flatnonzero(~fixed)), Relation.ZERO)
