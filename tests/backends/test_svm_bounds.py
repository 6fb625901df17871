"""Each bound against sampling."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from support.seeds import seeded
from support.svms import KERNELS

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm import forms, quadratic, splitting
from caisar.backends.rabbit.svm.forms import Expansion
from caisar.backends.rabbit.svm.margins import duel_margins, proves
from caisar.backends.rabbit.svm.profiles import Exponential, Power
from caisar.nir import graph
from caisar.nir.evaluate import values
from caisar.nir.interval import Interval, point
from caisar.nir.kernel import LinearKernel, PolynomialKernel, RbfKernel


@seeded(1)
@pytest.mark.parametrize("profile", [Exponential(), *map(Power, [1, 2, 3, 4, 5, 9])], ids=str)
def test_lines_and_parabolas_lie_under_their_curves(profile, seed):
    rng = np.random.default_rng(seed)
    lower, weights = rng.normal(size=(2, 400))
    upper = lower + 10 ** rng.uniform(-4, 0.5, 400)
    anchor = lower + (upper - lower) * rng.uniform(-0.2, 1.2, 400).clip(0, 1)
    z = np.linspace(lower, upper, 50)
    curve = weights * profile.value(z) + 1e-13 * np.abs(weights) * profile.size(lower, upper)
    height, slope = profile.lines(weights, anchor, lower, upper)
    assert (height + slope * (z - anchor) <= curve).all()
    tangent = weights * (profile.value(anchor) + profile.slope(anchor) * (z - anchor))
    curvature = np.minimum(*(weights * end for end in profile.curvatures(anchor, lower, upper)))
    assert (tangent + curvature * (z - anchor) ** 2 <= curve).all()


class Case:
    """One margin on one box, and its values at samples, on the scale that the bounds have."""

    def __init__(self, name, seed, inputs=3):
        rng = np.random.default_rng(seed)
        inputs, count = (2, 50) if seed % 8 == 5 else (inputs, 1 + seed % 7)
        self.front = rng.normal(0, 0.7, (2, inputs)) if seed % 3 == 2 else None
        argument = graph.free(inputs)
        argument = argument if self.front is None else graph.linear(self.front, argument)
        self.kernel = KERNELS[name](rng.uniform(-1, 1, (count, argument.size)))
        self.matrix = rng.normal(size=(1, len(self.kernel.vectors)))
        self.centre = rng.uniform(-1.2, 1.2, (1, inputs))
        self.radius = rng.uniform(-0.2, 1, (1, inputs)).clip(0) * 10 ** rng.uniform(-1.5, 0)
        self.t = rng.uniform(-1.5, 1.5, (2000, inputs)).clip(-1, 1)
        self.x = self.centre + self.radius * self.t
        duel = graph.linear(self.matrix, self.kernel(argument))
        self.unbiased = values(graph.inline([duel]), self.x)[0][:, 0]
        self.set_bias(rng.normal())

    def set_bias(self, bias):
        duels = duel_margins(self.kernel, self.matrix, self.front)
        self.margins = duels.combined(sparse.csr_array([[1.0]]), np.array([bias]))
        self.margin, self.values = self.margins.single(0), self.unbiased + bias
        self.scaled = self.values
        if isinstance(self.kernel, RbfKernel):
            moves = self.x - self.centre
            squares = ((moves if self.front is None else moves @ self.front.T) ** 2).sum(axis=1)
            self.scaled = self.values * np.exp(self.kernel.gamma * squares)

    def region(self, tight=True):
        return self.margin.features.region(self.centre, self.radius, tight)


def cases(name, seed):
    return (Case(name, 40 * seed + i) for i in range(40))


@seeded(1)
@pytest.mark.parametrize("name", KERNELS)
def test_interval_and_line_bounds_are_under_all_samples(name, seed):
    for case in cases(name, seed):
        for region in (case.region(tight=False), case.region()):
            assert case.margins.interval_bounds(region).item() <= case.values.min()
            assert case.margin.line_bounds(region, steps=5).item() <= case.scaled.min()


@seeded(1)
@pytest.mark.parametrize("name", KERNELS)
def test_quadratic_forms_are_under_the_margin_everywhere(name, seed):
    for case in cases(name, seed):
        expansion = Expansion(case.margin, case.region())
        v = np.column_stack([case.t[:, expansion.moving], np.ones(len(case.t))])
        for form in expansion.forms(v[0, :-1]):
            assert (np.vecdot(v @ form.matrix, v) - form.error <= case.scaled).all()


@pytest.mark.parametrize("name", ["square", "cube", "sixth", "wide"])
def test_forms_and_splits_are_sound_and_each_proves_more(name):
    proved = np.zeros(3, int)
    for seed in range(14):
        case = Case(name, seed)
        box = Interval(case.centre - case.radius, case.centre + case.radius)
        worst, swing = case.x[[case.unbiased.argmin()]], np.ptp(case.unbiased)
        case.set_bias(-case.unbiased.min() - 1e-6 * swing)
        for start in (worst, case.x[[case.unbiased.argmax()]]):
            assert not splitting.is_positive(case.margin, box, start, 16, Clock())
        case.set_bias(-case.unbiased.min() + 0.02 * swing)
        proved[0] += case.margin.line_bounds(case.region(), steps=8).item() > 0
        proved[1:] += [splitting.is_positive(case.margin, box, worst, n, Clock()) for n in (1, 64)]
    assert proved[0] < proved[2] and proved[0] <= proved[1] <= proved[2]


def test_the_series_allows_for_the_orders_that_it_leaves_out():
    kernel = PolynomialKernel(np.ones((1, 1)), 1.0, 12, 0.0)
    margin = duel_margins(kernel, -np.ones((1, 1))).single(0)
    region = margin.features.region(np.array([[0.01]]), np.ones((1, 1)))
    form = Expansion(margin, region).by_series(np.zeros(1))
    assert form.matrix.sum() - form.error <= -(1.01**12)


def test_the_series_allows_for_powers_that_underflow():
    kernel = PolynomialKernel(np.full((1, 1), 1e-25), 1.0, 8, 0.0)
    margin = duel_margins(kernel, np.full((1, 1), -1e200)).single(0)  # It is -x^8.
    region = margin.features.region(np.array([[0.01]]), np.ones((1, 1)))
    with np.errstate(all="ignore"):
        form = Expansion(margin, region).by_series(np.zeros(1))
    assert not form.matrix.sum() - form.error > -(1.01**8)


def test_both_ways_give_the_norm_of_a_tensor():
    rng = np.random.default_rng(0)
    vectors, terms = rng.normal(size=(9, 3)), dict(enumerate(rng.normal(size=(6, 9)), start=3))
    found = [dict(way(vectors, terms)) for way in (forms._by_gram_matrix, forms._by_monomials)]
    tensor = np.einsum("s,si,sj,sk->ijk", terms[3], vectors, vectors, vectors)
    assert found[0] == pytest.approx(found[1]) and found[0][3] == pytest.approx((tensor**2).sum())


@seeded(1)
def test_no_shifts_certify_more_than_the_minimum(seed):
    rng = np.random.default_rng(seed)
    v = np.column_stack([rng.uniform(-2, 2, (500, 3)).clip(-1, 1), np.ones(500)])
    found = 0
    for _ in range(300):
        form = rng.normal(size=(4, 4)) + np.diag(rng.uniform(0, 4, 4))
        form += form.T
        bound = quadratic.certified_minimum(form, rng.normal(0, 3, 4))
        assert bound <= np.vecdot(v @ form, v).min()
        found += np.isfinite(bound)
    assert found > 20


@pytest.mark.parametrize(
    ("kernel", "centre"),
    [
        (LinearKernel(np.array([[1e17], [-1.0], [-1e17]])), 1.0),  # Truly -1; floats say 0.
        (RbfKernel(np.array([[1e9 + 1]] * 3), 1.0), 1e9),  # Truly 3 / e; floats say 3.
    ],
)
def test_rounding_is_not_taken_for_a_margin(kernel, centre):
    bias = -2.0 if isinstance(kernel, RbfKernel) else 0.5
    margins = duel_margins(kernel, np.ones((1, 3)))
    margins = margins.combined(sparse.csr_array([[1.0]]), np.array([bias]))
    centre = np.array([[centre]])
    with np.errstate(all="ignore"):
        region = margins.features.region(centre, 0 * centre)
        assert not margins.interval_bounds(region).item() > 0
        assert not margins.single(0).line_bounds(region).item() > 0
        assert not splitting.is_positive(margins.single(0), point(centre), centre, 4, Clock())


LOST = np.array([1e17, -1.0, -1e17])
"""They add up to -1, and floats say 0."""


def is_proved_by_any_bound(margins, centre, radius):
    margin, centre, radius = margins.single(0), np.array([centre]), np.array([radius])
    region = margins.features.region(centre, radius)
    box = Interval(centre - radius, centre + radius)
    bounds = margins.interval_bounds(region), margin.line_bounds(region), margin.range_bounds(box)
    return any(proves(bound).any() for bound in bounds)


def plus(margins, constants):
    return margins.combined(sparse.eye_array(len(constants), format="csr"), np.array(constants))


def test_intercepts_that_cancel_are_not_taken_for_a_margin():
    duels = plus(duel_margins(RbfKernel(np.zeros((1, 1)), 1.0), np.full((3, 1), 0.01)), LOST)
    total = duels.combined(sparse.csr_array(np.ones((1, 3))), np.array([0.5]))
    assert not is_proved_by_any_bound(total, [0.0], [1.0])


def test_the_rounding_of_a_matrix_before_the_kernel_is_not_taken_for_a_margin():
    linear = duel_margins(LinearKernel(np.ones((1, 3))), np.ones((1, 1)), LOST[:, None])
    assert not is_proved_by_any_bound(plus(linear, [0.5]), [1.0], [0.0])
    rbf = duel_margins(RbfKernel(np.zeros((1, 1)), 1.0), np.ones((1, 1)), LOST[None])
    with np.errstate(all="ignore"):  # Truly 1 / e; floats say 1.
        assert not is_proved_by_any_bound(plus(rbf, [-0.5]), [1.0] * 3, [0.0] * 3)


def test_only_a_finite_positive_bound_proves():
    assert proves(np.array([0, np.inf, np.nan, 5e-324])).tolist() == [False, False, False, True]


@pytest.mark.parametrize("gap", np.linspace(1e-9, 2e-9, 12))
def test_the_series_allows_for_a_norm_that_cancels(gap):
    kernel = PolynomialKernel(np.array([[1.0], [1 + gap]]), 1.0, 3, 0.0)
    margin = duel_margins(kernel, np.array([[1.0, -1.0]])).single(0)
    region = margin.features.region(np.zeros((1, 1)), np.ones((1, 1)))
    form = Expansion(margin, region).by_series(np.zeros(1))
    assert form.matrix.sum() - form.error <= 1 - (1 + gap) ** 3


def test_a_cholesky_factor_in_floats_is_not_taken_for_an_exact_one():
    for a, t in np.random.default_rng(0).uniform(0, 1, (300, 2)):
        form = np.array([[a, a * t], [a * t, a * t * t]])
        least = Fraction(form[1, 1]) - Fraction(form[0, 1]) ** 2 / Fraction(a)
        assert quadratic.certified_minimum(form, np.zeros(2)) <= least


def test_the_search_for_shifts_is_not_trusted(monkeypatch):
    monkeypatch.setattr(quadratic._Search, "advance", lambda *_: np.array([0.0, -0.5]))
    assert not quadratic.is_positive(forms.Form(np.diag([-2.0, 1]), 0.0), np.zeros(1), Clock())


def test_halves_that_were_not_visited_are_not_proved():
    kernel = RbfKernel(np.array([[0.9]]), 400.0)  # A narrow pit, far from the start.
    margin = plus(duel_margins(kernel, -np.ones((1, 1))), [0.5]).single(0)
    box = Interval(-np.ones((1, 1)), np.ones((1, 1)))
    with np.errstate(all="ignore"):
        assert not any(splitting.is_positive(margin, box, box.lower, n, Clock()) for n in (1, 2, 9))
