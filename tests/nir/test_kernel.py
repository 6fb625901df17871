from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from support.svms import KERNELS

from caisar.nir import graph, interval
from caisar.nir.evaluate import enclose, values
from caisar.nir.interval import Interval
from caisar.nir.kernel import PolynomialKernel, RbfKernel
from caisar.nir.rational import exactly

X = graph.free(3)


def exact(array):
    return np.vectorize(Fraction, otypes=[object])(array)


@pytest.mark.parametrize("degree", [1, 2, 3, 6, 7])
def test_a_polynomial_kernel_expands_without_rounding(degree):
    vectors, x = np.split(np.random.default_rng(degree).normal(size=(5, 3)), [4])
    (found,) = exactly([PolynomialKernel(vectors, 0.1, degree, 0.3)(X)], x[0])
    expected = (exact(vectors) @ exact(x[0]) * Fraction(0.1) + Fraction(0.3)) ** degree
    assert list(found) == list(expected)


def test_an_rbf_exponent_expands_without_rounding():
    vectors = np.array([[0.1, -1e8, 3e-200], [0, 0, 0], [5e-324, 1 / 3, 7]])
    x = np.array([0.3, -1e8, 0.7])
    (found,) = exactly(RbfKernel(vectors, 0.1).expand(X).arguments, x)
    assert list(found) == list(-Fraction(0.1) * ((exact(vectors) - exact(x)) ** 2).sum(axis=1))


@pytest.mark.parametrize("name", KERNELS)
def test_intervals_hold_the_values_of_the_expansion(name):
    rng = np.random.default_rng(0)
    node = KERNELS[name](rng.normal(size=(6, 3)))(X)
    lower = rng.normal(size=(20, 3))
    upper = lower + rng.uniform(0.01, 1, (20, 3))
    (bounds,) = enclose([node], Interval(lower, upper))
    for _ in range(50):
        x = lower + rng.uniform(-0.5, 1.5, (20, 3)).clip(0, 1) * (upper - lower)
        (seen,) = values(graph.inline([node]), x)
        np.testing.assert_allclose(values([node], x)[0], seen, atol=1e-12)
        assert (bounds.lower - 1e-12 <= seen).all() and (seen <= bounds.upper + 1e-12).all()


def test_an_rbf_interval_is_the_true_range():
    node = RbfKernel(np.array([[0.0, 3.0, 0.5]]), 0.5)(X)
    (bounds,) = enclose([node], Interval(np.array([1.0, 1, 0]), np.array([2.0, 2, 2])))
    assert bounds.lower.item() == pytest.approx(np.exp(-0.5 * (4 + 4 + 2.25)))
    assert bounds.upper.item() == pytest.approx(np.exp(-0.5 * (1 + 1 + 0)))


@pytest.mark.parametrize(("spread", "width"), [(1e7, 0.0), (8.0, 1e-300)])
def test_an_rbf_interval_allows_for_rounding(spread, width):
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, spread, (20, 3)) * [1, 1, 0]
    points = (vectors + rng.normal(0, 8, (20, 3))) * [1, 1, 0]
    (bounds,) = enclose(
        [RbfKernel(vectors, 1.0)(X)], Interval(points, points + np.eye(3)[2] * width)
    )
    for i, square in enumerate(((exact(vectors) - exact(points)) ** 2).sum(axis=1)):
        value = (-Decimal(square.numerator) / square.denominator).exp()
        assert Decimal(bounds.lower[i, i]) <= value <= Decimal(bounds.upper[i, i])


def test_features_far_from_zero_are_moved_without_rounding():
    vectors = np.array([[1e9 + 0.1, -1e9, 1e9], [1e9 - 0.3, -1e9 - 0.7, 100.1]])
    node, x = RbfKernel(vectors, 1.0)(X), np.array([1e9, -1e9 + 0.2, 100.3])
    (found,) = exactly(graph.inline([node])[0].arguments, x)
    assert list(found) == list(-((exact(vectors) - exact(x)) ** 2).sum(axis=1))
    (bounds,) = enclose([RbfKernel(vectors[1:], 1.0)(X)], interval.point(x))
    assert bounds.upper - bounds.lower < 1e-12
