"""`if` on a condition that depends on the input.

It becomes a maximum where it is one. Otherwise it is carried outward until it reaches a formula,
and only where that would multiply the cases does it become arithmetic on signs.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.spec_lang import integers, props, reals
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.interrupts import Stuck
from caisar.spec_lang.props import Gate, Prop, Relation, Symbolic, Test
from caisar.spec_lang.values import Choice, Extreme, Scalar, Value, known, scalar

_MOST_CASES = 16


def choose(condition: Symbolic, then: Value, otherwise: Value) -> Value:
    if isinstance(then, bool | Symbolic):
        return props.choose(condition, then, otherwise)
    if then is otherwise or (isinstance(then, int | Fraction | str) and then == otherwise):
        return then
    numbers = isinstance(then, reals.KINDS) and isinstance(otherwise, reals.KINDS)
    if numbers and (continuous := _as_extreme(condition, then, otherwise)) is not None:
        return continuous
    return Choice(condition, then, otherwise, _leaves(then) + _leaves(otherwise))


def distribute(operation: Callable[..., Value], arguments: Sequence[Value]) -> Value:
    """Apply an operation to arguments of which some may be choices."""
    place = next((i for i, value in enumerate(arguments) if isinstance(value, Choice)), None)
    if place is None:
        return operation(*arguments)
    open_ = [value for value in arguments if isinstance(value, Choice)]
    numeric = [value for value in open_ if isinstance(sample(value), (*reals.KINDS, Affine))]
    if numeric and math.prod(map(_leaves, open_)) > _MOST_CASES:
        return distribute(operation, [merged(a) if a is numeric[0] else a for a in arguments])
    choice, before, after = arguments[place], arguments[:place], arguments[place + 1 :]
    then = distribute(operation, [*before, choice.then, *after])
    return choose(
        choice.condition, then, distribute(operation, [*before, choice.otherwise, *after])
    )


def sample(value: Value) -> Value:
    """One of the alternatives, which tells their type."""
    while isinstance(value, Choice):
        value = value.then
    return value


def merged(value: Value) -> Value:
    """A choice of numbers or of real vectors, as one value."""
    if not isinstance(value, Choice):
        return value
    then, otherwise, condition = merged(value.then), merged(value.otherwise), value.condition
    if isinstance(then, integers.KINDS):
        gain = integers.propositions(integers.as_tally(integers.subtract(then, otherwise)))
        weighted = [(weight, props.all_of([condition, prop])) for weight, prop in gain]
        return integers.add(otherwise, integers.tally(weighted))
    if isinstance(then, reals.KINDS):
        return reals.add(
            otherwise, reals.multiply(indicator(condition), reals.subtract(then, otherwise))
        )
    if known(then).size != known(otherwise).size:
        problem = "the two branches of an `if` here are vectors of different lengths"
        raise Stuck(problem, "give them one length, or move the `if` outward to a formula")
    switch = reals.closed(indicator(props.outside_lanes(condition))).term.node
    return otherwise + Affine.of(switch * (then - otherwise).node)


def indicator(prop: Prop) -> Value:
    """1 where the proposition holds and 0 elsewhere, exactly, ties included."""
    if isinstance(prop, bool):
        return Fraction(prop)
    if isinstance(prop, Gate):
        total: Value = Fraction(1, 2) - prop.threshold
        for part, weight in zip(prop.parts, prop.weights, strict=True):
            total = reals.add(total, reals.multiply(indicator(part), Fraction(weight)))
        number = reals.closed(total)
        return Scalar(_step(number.term), number.lanes)
    if not isinstance(prop, Test) or prop.relation in (Relation.WHOLE, Relation.FRACTIONAL):
        fix = "move the `if` outward, so that its branches are formulas"
        raise Stuck("a number cannot depend on a quantifier, a dataset or `is_int`", fix)
    each = _indicators(prop.term, prop.relation)
    if prop.lanes is not None or each.size == 1:
        return scalar(each, prop.lanes)
    needed = Affine.full(1, (each.size if prop.every else 1) - Fraction(1, 2))
    return scalar(_step(each.summed(np.zeros(each.size, np.int64), 1) - needed))


def _indicators(term: Affine, relation: Relation) -> Affine:
    if relation is Relation.POSITIVE:
        return _step(term)
    if relation is Relation.NONZERO:
        return _step(term) + _step(-term)
    opposite = Relation.NONZERO if relation is Relation.ZERO else Relation.POSITIVE
    return Affine.full(term.size, 1) - _indicators(-term, opposite)


def _step(term: Affine) -> Affine:
    return Affine.of(graph.relu(graph.mapped(Curve.SIGN, term.node)))


def _leaves(value: Value) -> int:
    return value.leaves if isinstance(value, Choice) else 1


def _as_extreme(condition: Symbolic, then: Value, otherwise: Value) -> Value | None:
    """`if a .> b then a else b` is `max a b`: the branches meet where the condition turns."""
    if not isinstance(condition, Test) or isinstance(then, Extreme):
        return None
    ordered = condition.relation in (Relation.POSITIVE, Relation.NONNEGATIVE)
    if not ordered or (condition.lanes is None and condition.term.size > 1):
        return None
    if isinstance(otherwise, Extreme):
        return _as_clip(condition, then, otherwise)
    gain, margin, _ = reals.aligned(
        reals.subtract(then, otherwise), Scalar(condition.term, condition.lanes)
    )
    base, entries = next(iter(margin.terms.items()))
    if base not in gain.terms:
        return None
    ratio = gain.terms[base].weights.item() / entries.weights.item()
    residue = gain - margin.scaled(Affine.full(margin.size, ratio).offset)
    return reals.extreme(ratio > 0, then, otherwise) if reals.all_zero(residue) is True else None


def _as_clip(condition: Test, then: Value, otherwise: Extreme) -> Value | None:
    """`if c then a else min p q` is `min (if c then a else p) q` when `a <= q`, and so for max."""
    for moving, limit in ((otherwise.left, otherwise.right), (otherwise.right, otherwise.left)):
        room = reals.subtract(then, limit) if otherwise.largest else reals.subtract(limit, then)
        within = isinstance(room, Fraction) and room >= 0
        if within and (inner := _as_extreme(condition, then, moving)) is not None:
            return reals.extreme(otherwise.largest, inner, limit)
    return None
