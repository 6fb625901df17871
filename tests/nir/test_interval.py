import operator
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from support.seeds import seeded

from caisar.nir import interval
from caisar.nir.curves import Curve
from caisar.nir.interval import Interval, point

LARGEST = np.finfo(float).max
AWKWARD = [0, 1, 0.1, 3, 0.5, 2.0**53, 1 + 2.0**-52, 5e-324, 3e-308, 1e-160, 1e160, 1e300, LARGEST]
BINARY = {
    interval.add: operator.add,
    interval.subtract: operator.sub,
    interval.multiply: operator.mul,
    interval.divide: operator.truediv,
    interval.maximum: max,
    interval.minimum: min,
}
PRECISE = {
    Curve.RELU: lambda z: max(z, 0),
    Curve.SIGN: lambda z: (z > 0) - (z < 0),
    Curve.SQUARE: lambda z: z * z,
    Curve.EXP: Decimal.exp,
    Curve.SIGMOID: lambda z: 1 / (1 + (-z).exp()),
    Curve.TANH: lambda z: 1 - 2 / ((2 * z).exp() + 1),
    Curve.RECIPROCAL: lambda z: 1 / z,
    Curve.SQRT: Decimal.sqrt,
    Curve.LOG: Decimal.ln,
}


def awkward(rng, *shape):
    wide = rng.normal(size=shape) * 10.0 ** rng.integers(-320, 300, shape)
    kinds = [rng.choice(AWKWARD, shape), wide, rng.normal(size=shape)]
    return np.choose(rng.integers(3, size=shape), kinds) * rng.choice([-1, 1], shape)


def between(lower, upper):
    return Interval(np.array(lower, float, ndmin=1), np.array(upper, float, ndmin=1))


def ends(x):
    return x.lower.tolist(), x.upper.tolist()


@seeded(2)
@pytest.mark.parametrize("operation", BINARY)
@pytest.mark.parametrize("thin", [False, True])
def test_binary_operations_hold_the_real_result(operation, thin, seed):
    a, b = np.sort(awkward(np.random.default_rng(seed), 2, 2, 400), axis=1)
    b = point(b[0]) if thin else Interval(*b)
    lower, upper = ends(operation(Interval(*a), b))
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        if operation is interval.divide and b.lower[i] <= 0 <= b.upper[i]:
            assert (low, high) == (-np.inf, np.inf)
            continue
        for x in a[:, i]:
            for y in (b.lower[i], b.upper[i]):
                assert low <= BINARY[operation](Fraction(x), Fraction(y)) <= high


@pytest.mark.parametrize("operation", BINARY)
def test_points_give_the_nearest_floats(operation):
    rng = np.random.default_rng(0)
    a, b = np.hstack([rng.normal(size=(2, 100)), rng.integers(1, 9, (2, 100)) / 4])
    exact = [BINARY[operation](Fraction(x), Fraction(y)) for x, y in zip(a, b, strict=True)]
    assert ends(operation(point(a), point(b))) == ends(point(np.array(exact)))


def test_fractions_round_outward_even_beyond_the_floats():
    lower, upper = ends(point(np.array([Fraction(1, 10), Fraction(10**400), Fraction(1, 10**400)])))
    assert lower == [np.nextafter(0.1, 0), LARGEST, 0]
    assert upper == [0.1, np.inf, 5e-324]


@seeded(2)
@pytest.mark.parametrize("curve", Curve)
def test_curves_hold_the_real_result(curve, seed):
    rng = np.random.default_rng(seed)
    z = np.sort(rng.normal(size=(2, 60)) * rng.choice([1e-9, 1, 30, 720], 60), axis=0)
    z[0, :20] = z[1, :20]
    z[0, 20:25], z[1, 20:25] = 0, np.abs(z[1, 20:25])
    with localcontext(prec=120):
        for (start, end), low, high in zip(
            z.T, *ends(interval.mapped(curve, Interval(*z))), strict=True
        ):
            if (low, high) == (-np.inf, np.inf):
                assert start <= 0 and curve in (Curve.RECIPROCAL, Curve.SQRT, Curve.LOG)
                continue
            for inside in (start, end, rng.uniform(start, end), np.clip(0.0, start, end)):
                assert Decimal(low) <= PRECISE[curve](Decimal(inside)) <= Decimal(high)


def test_curves_keep_exact_values_and_their_range():
    assert ends(interval.mapped(Curve.RELU, between(-2, -1e-300))) == ([0], [0])
    assert ends(interval.mapped(Curve.SIGMOID, between(0, 0))) == ([0.5], [0.5])
    assert ends(interval.mapped(Curve.TANH, between(-900, 900))) == ([-1], [1])
    assert interval.mapped(Curve.SQUARE, between(-1, 2)).lower == 0


def test_an_undefined_value_stays_unbounded():
    undefined, zero = interval.mapped(Curve.SQRT, between(-1, 1)), point([0.0])
    results = [interval.mapped(curve, undefined) for curve in Curve]
    results += [operation(undefined, zero) for operation in BINARY]
    results += [operation(point([1.0]), undefined) for operation in BINARY]
    results += [interval.matmul(np.ones((1, 1)), undefined), point([np.nan])]
    assert all(result.is_unbounded.all() for result in results)


@seeded(6)
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("numbers", ["awkward", "normal", "whole", "tiny"])
def test_matrix_products_hold_the_real_range(numbers, kind, seed):
    rng = np.random.default_rng(seed)
    draw = {
        "awkward": lambda *shape: awkward(rng, *shape),
        "normal": lambda *shape: rng.normal(size=shape),
        "whole": lambda *shape: np.rint(rng.normal(size=shape) * 2.0 ** rng.integers(0, 40, shape)),
        "tiny": lambda *shape: rng.normal(size=shape) * 1e-162,
    }[numbers]
    matrix, x = draw(6, 3), np.sort(draw(2, 8, 3), axis=0)
    x[0, :4] = x[1, :4]
    lower, upper = ends(interval.matmul(kind(matrix), Interval(*x)))
    exact = np.vectorize(Fraction)
    terms = exact(x)[:, :, None, :] * exact(matrix)
    assert (np.array(lower, object) <= terms.min(axis=0).sum(axis=-1)).all()
    assert (np.array(upper, object) >= terms.max(axis=0).sum(axis=-1)).all()


def test_matrix_products_of_whole_numbers_and_of_zeros_are_exact():
    votes = np.array([[1.0, 1, 0], [-1, 0, 2]])
    assert ends(interval.matmul(votes, between([1, -1, 0], [1, 1, 1]))) == ([0, -1], [2, 1])
    assert ends(interval.matmul(votes / 3, between([0, 0, 0], [0, 0, 0]))) == ([0, 0], [0, 0])


def test_an_unbounded_element_spoils_only_the_rows_that_use_it():
    result = interval.matmul(np.eye(2), between([-np.inf, 1], [np.inf, 2]))
    assert result.is_unbounded.tolist() == [True, False]


def test_matrix_products_round_their_radius_up_and_keep_negative_sums():
    rng = np.random.default_rng(0)
    matrix, reach = rng.uniform(size=(40, 5)), rng.uniform(size=5) * [0, 1, 1, 1, 1]
    lower, upper = ends(interval.matmul(matrix, Interval(-reach, reach)))
    exact = np.vectorize(Fraction)(matrix) @ np.vectorize(Fraction)(reach)
    assert (np.array(lower, object) <= -exact).all() and (exact <= np.array(upper, object)).all()
