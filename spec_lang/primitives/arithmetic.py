"""Operators on numbers, and equality."""

from fractions import Fraction

from caisar.spec_lang import choices, integers, props, reals
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.interrupts import Stuck
from caisar.spec_lang.primitives.calling import Operation, pure
from caisar.spec_lang.props import Prop, Relation, Symbolic
from caisar.spec_lang.rationals import Rationals
from caisar.spec_lang.values import Choice, Indices, Scalar, Tally, Value, known


def _by_type(on_integers: Operation, on_reals: Operation) -> Operation:
    return lambda a, *rest: (on_reals if isinstance(a, reals.KINDS) else on_integers)(a, *rest)


def _summing(on_integers: Operation, on_reals: Operation) -> Operation:
    """A sum of conditional integers is a count, and not a tree of cases."""
    plain = pure(_by_type(on_integers, on_reals))

    def operation(machine: Value, a: Value, b: Value) -> Value:
        both_open = isinstance(a, Choice | Tally) and isinstance(b, Choice | Tally)
        if both_open and isinstance(choices.sample(a), integers.KINDS):
            return on_integers(choices.merged(a), choices.merged(b))
        return plain(machine, a, b)

    return operation


def _comparison(slack: int, relation: Relation) -> Operation:
    return _by_type(
        lambda a, b: integers.positive(integers.add(integers.subtract(a, b), slack)),
        lambda a, b: reals.test(reals.subtract(a, b), relation),
    )


def _equal(a: Value, b: Value) -> Prop:
    if isinstance(a, bool | Symbolic):
        return props.choose(a, b, props.negate(b))
    if isinstance(a, integers.KINDS):
        return integers.equal(a, b)
    if isinstance(a, reals.KINDS):
        return reals.test(reals.subtract(a, b), Relation.ZERO)
    a, b = known(a), known(b)
    if isinstance(a, Affine) and isinstance(b, Affine):
        return a.size == b.size and reals.all_zero(a - b)
    if isinstance(a, dict):
        a, b = tuple(a.values()), tuple(b[field] for field in a)
    if isinstance(a, tuple):
        pairs = zip(a, b, strict=True)
        return len(a) == len(b) and props.all_of(choices.distribute(_equal, pair) for pair in pairs)
    if isinstance(a, str):
        return bool(a == b)
    raise Stuck("functions, models and datasets cannot be compared", "compare their results")


def _convert(value: Value) -> Value:
    if isinstance(value, reals.KINDS):
        return value
    if isinstance(value, Indices):
        return Scalar(Affine({}, Rationals.of(value.values)), value.lanes)
    if not isinstance(value, Tally):
        return Fraction(known(value))
    total: Value = Fraction(0)
    for weight, prop in integers.propositions(value):
        total = reals.add(total, reals.multiply(choices.indicator(prop), Fraction(weight)))
    return total


TABLE: dict[str, Operation] = {
    "add": _summing(integers.add, reals.add),
    "subtract": _summing(integers.subtract, reals.subtract),
    "negate": pure(_by_type(lambda a: integers.multiply(a, -1), reals.negate)),
    "multiply": pure(_by_type(integers.multiply, reals.multiply)),
    "divide": pure(reals.divide),
    "quotient": pure(integers.quotient),
    "maximum": pure(lambda a, b: reals.extreme(True, a, b)),
    "above": pure(_comparison(0, Relation.POSITIVE)),
    "at_least": pure(_comparison(1, Relation.NONNEGATIVE)),
    "equal": pure(_equal),
    "differ": pure(lambda a, b: props.negate(_equal(a, b))),
    "is_int": pure(lambda a: reals.test(a, Relation.WHOLE)),
    "convert": pure(lambda *mode_and_value: _convert(mode_and_value[-1])),
}
