"""A graph as exact affine forms. Only a neuron whose piece is not known gets a variable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.exact.effort import MAX_CHOICES, MAX_TERMS, GiveUp
from caisar.backends.rabbit.exact.forms import Constraint, Form, combination
from caisar.backends.rabbit.exact.system import System
from caisar.nir import graph, interval, rational, traversal
from caisar.nir.arrays import Exact, Integers
from caisar.nir.curves import Curve
from caisar.nir.interval import Interval

_ZERO = Form.of(0)
_SLOPE_STEPS = 256
"""A chord's slope is rounded to this grid, which keeps the simplex's numbers short."""
_FORM_COST = 20
"""What making one form costs, in terms."""

Choice = tuple[tuple[int, ...], ...]
"""Cases that cover every real behaviour, each as the numbers of the constraints that hold in it."""


@dataclass(frozen=True)
class Vector:
    forms: list[Form]
    layer: bytes = b""
    """Names the matrix that the vector came through last, to match neurons across executions."""


class Encoding(traversal.Arithmetic[Vector]):
    """Every real run of the graph meets the system's facts, and one case of each of `choices`.

    The converse holds too, unless a product or a smooth curve had to be left opaque.
    """

    def __init__(self, system: System) -> None:
        self.choices: list[Choice] = []
        self._system = system
        self._terms_left = MAX_TERMS
        self._mapped: dict[tuple[Curve, Form], Form] = {}
        self._products: dict[frozenset[Form], Form] = {}
        self._layers: dict[tuple[bytes, int], tuple[list[Form], list[Form]]] = {}

    def constant(self, values: Exact) -> Vector:
        self._spend(_FORM_COST * values.size)
        return Vector([Form.of(value) for value in values.tolist()])

    def linear(self, operator: graph.Linear, argument: Vector) -> Vector:
        self._spend(operator.matrix.size + _FORM_COST * operator.matrix.shape[0])
        matrix, forms = sparse.csr_array(operator.matrix), argument.forms
        self._spend(int(np.array([len(f.terms) for f in forms])[matrix.indices].sum()))
        weights, scale = rational.whole_multiples(matrix.data)
        outputs = []
        for start, end in zip(matrix.indptr, matrix.indptr[1:], strict=False):
            self._system.alarm.check()
            used = [forms[column] for column in matrix.indices[start:end]]
            common = math.lcm(*(form.scale for form in used))
            parts = zip(weights[start:end], used, strict=True)
            terms = combination((w * (common // form.scale), form.terms) for w, form in parts)
            outputs.append(Form.reduced(terms, scale * common))
        return Vector(outputs, operator.key)

    def take(self, indices: Integers, argument: Vector) -> Vector:
        return Vector([argument.forms[i] for i in indices])

    def concat(self, parts: Sequence[Vector]) -> Vector:
        return Vector([form for part in parts for form in part.forms])

    def binary(self, operator: graph.Operator, left: Vector, right: Vector) -> Vector:
        self._spend(sum(_FORM_COST + len(form.terms) for form in left.forms + right.forms))
        pairs = zip(left.forms, right.forms, strict=True)
        return Vector([self._combined(operator, a, b) for a, b in pairs], left.layer or right.layer)

    def curve(self, curve: Curve, argument: Vector) -> Vector:
        self._spend(sum(_FORM_COST + len(form.terms) for form in argument.forms))
        outputs = [self._map(curve, z) for z in argument.forms]
        if curve == Curve.RELU and argument.layer:
            layer = argument.layer, len(outputs)
            if layer in self._layers:
                for twins in zip(argument.forms, outputs, *self._layers[layer], strict=True):
                    self._relate(*twins)
            self._layers[layer] = argument.forms, outputs
        return Vector(outputs)

    def _combined(self, operator: graph.Operator, a: Form, b: Form) -> Form:
        self._system.alarm.check()
        match operator:
            case graph.Add():
                return a + b
            case graph.Subtract():
                return a - b
            case graph.Maximum():
                return b + self._map(Curve.RELU, a - b)
            case graph.Minimum():
                return a - self._map(Curve.RELU, a - b)
            case graph.Multiply():
                return self._product(a, b)
            case graph.Divide():
                return self._product(a, self._map(Curve.RECIPROCAL, b))
        raise GiveUp

    def _product(self, a: Form, b: Form) -> Form:
        if a.is_constant or b.is_constant:
            return b * a.offset if a.is_constant else a * b.offset
        if (key := frozenset((a, b))) not in self._products:
            # `a b = m b + n (a - m) + (a - m) (b - n)`. Only the last term is left opaque, and it
            # is tiny where one factor is an irrational constant, as in batch normalisation.
            m, n = (sum(self._bounds(factor), Fraction()) / 2 for factor in (a, b))
            rest = interval.multiply(self._hull(a - Form.of(m)), self._hull(b - Form.of(n)))
            self._products[key] = b * m + (a - Form.of(m)) * n + self._opaque(rest)
        return self._products[key]

    def _map(self, curve: Curve, z: Form) -> Form:
        self._system.alarm.check()
        if z.is_constant and (value := rational.curve_value(curve, z.offset)) is not None:
            return Form.of(value)
        if curve not in (Curve.RELU, Curve.SIGN):
            return self._shared(curve, z)
        if z.span[0] > 0 or z.span[1] < 0:
            return self._piece(curve, z, z.span[0] > 0)
        factor, direction = z.factored()  # All multiples of one form share a variable.
        shared = self._shared(curve, direction)
        if curve == Curve.SIGN:
            return shared if factor > 0 else -shared
        return (shared if factor > 0 else direction - shared) * factor

    def _shared(self, curve: Curve, z: Form) -> Form:
        if (curve, z) not in self._mapped:
            if curve == Curve.RELU:
                self._mapped[curve, z] = self._relu(z, *self._bounds(z))
            elif curve == Curve.SIGN:
                self._mapped[curve, z] = self._sign(z, *self._bounds(z))
            else:
                self._mapped[curve, z] = self._opaque(interval.mapped(curve, self._hull(z)))
        return self._mapped[curve, z]

    @staticmethod
    def _piece(curve: Curve, z: Form, is_above: bool) -> Form:
        if curve == Curve.SIGN:
            return Form.of(1 if is_above else -1)
        return z if is_above else _ZERO

    def _relu(self, z: Form, lower: Fraction, upper: Fraction) -> Form:
        if lower >= 0 or upper <= 0:
            return self._piece(Curve.RELU, z, lower >= 0)
        h = self._system.variable(Fraction(0), _rounded_up(upper))
        # Relu is convex, so a line that is above it at both ends is above it in between.
        slope = Fraction(round(_SLOPE_STEPS * upper / (upper - lower)), _SLOPE_STEPS)
        height = _rounded_up(max(-slope * lower, (1 - slope) * upper))
        self._system.state(Constraint(h - z))
        self._system.state(Constraint(z * slope + Form.of(height) - h))
        self._choose([Constraint(z, True), Constraint(z - h)], [Constraint(-z), Constraint(-h)])
        return h

    def _sign(self, z: Form, lower: Fraction, upper: Fraction) -> Form:
        if lower > 0 or upper < 0:
            return self._piece(Curve.SIGN, z, lower > 0)
        s, one = self._system.variable(Fraction(-(lower < 0)), Fraction(upper > 0)), Form.of(1)
        self._system.state(Constraint((one + s) * (_rounded_up(upper) / 2) - z))
        self._system.state(Constraint((one - s) * (_rounded_up(-lower) / 2) + z))
        self._choose(
            [Constraint(z, True), Constraint(s - one)],
            [Constraint(-z, True), Constraint(-s - one)],
            [Constraint(form) for form in (z, -z, s, -s)],
        )
        return s

    def _relate(self, z: Form, h: Form, twin_z: Form, twin_h: Form) -> None:
        """Relu rises, and no faster than its argument. This settles most of monotonicity, where
        the two executions tie all along a face and the triangles alone would prune nothing."""
        for gap, rise in ((z - twin_z, h - twin_h), (twin_z - z, twin_h - h)):
            if rise not in (gap, _ZERO) and self._system.implies(Constraint(gap)):
                self._system.state(Constraint(rise))
                self._system.state(Constraint(gap - rise))

    def _choose(self, *cases: list[Constraint]) -> None:
        if len(self.choices) >= MAX_CHOICES:
            raise GiveUp
        self.choices.append(tuple(tuple(map(self._system.number, case)) for case in cases))

    def _bounds(self, z: Form) -> tuple[Fraction, Fraction]:
        """They cross only if the facts have no solution, and then any answer is sound."""
        return self._system.least(z), -self._system.least(-z)

    def _hull(self, z: Form) -> Interval:
        ends = interval.point(np.array(sorted(self._bounds(z))))
        return Interval(ends.lower[:1], ends.upper[1:])

    def _opaque(self, hull: Interval) -> Form:
        if not np.isfinite([hull.lower, hull.upper]).all():
            raise GiveUp
        return self._system.variable(Fraction(hull.lower[0]), Fraction(hull.upper[0]))

    def _spend(self, terms: int) -> None:
        self._terms_left -= terms
        if self._terms_left < 0:
            raise GiveUp


def _rounded_up(value: Fraction) -> Fraction:
    """To about 12 significant bits."""
    unit = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - 12)
    return math.ceil(value / unit) * unit
