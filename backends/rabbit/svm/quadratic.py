"""Proves a quadratic form positive on the cube, by its semidefinite relaxation."""

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm.forms import Form
from caisar.nir.arrays import Floats

_RANK = 12
_STEPS = (15, 25, 60, 150)
"""Steps of the search before each try at a proof."""
_MOMENTUM = 0.85


def is_positive(form: Form, start: Floats, clock: Clock) -> bool:
    """`start` should be the lowest point known."""
    v = np.append(start, 1.0)
    if not (np.isfinite(form.matrix).all() and v @ form.matrix @ v > form.error):
        return False
    search = _Search(form.matrix, start)
    for steps in _STEPS:
        shifts = search.advance(steps)
        spare = -shifts.sum() - form.error
        if not spare > 0 or clock.expired():
            return False
        # All that is spare goes into making the matrix definite.
        shares = np.abs(shifts) + np.abs(shifts).mean()
        shares[-1] = shares.mean()
        shifts += 0.99 * spare * shares / shares.sum()
        if certified_minimum(form.matrix, shifts) > form.error:
            return True
    return False


def certified_minimum(form: Floats, shifts: Floats) -> float:
    """A lower bound on `v' form v` where `|v_i| <= 1` and the last is 1, whatever `shifts` is.

    If `M = form + diag(shifts)` has a Cholesky factor in floats, `M + E` is semidefinite for an
    `E` with `|E_ij| <= gamma sqrt(M_ii M_jj)` (Demmel). And `shifts . v^2 <= sum(shifts)`, as all
    but the last are nonnegative.
    """
    shifts = np.append(np.maximum(shifts[:-1], 0), shifts[-1])
    shifted = form + np.diag(shifts)
    try:
        factor = np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return -np.inf
    if not np.isfinite(factor).all():
        return -np.inf
    sizes = np.sqrt(np.diag(shifted)).sum() ** 2 + np.abs(shifts).sum()
    return float(-shifts.sum() - (len(shifts) + 16) * 2.0**-51 * sizes - 2.0**-500)


class _Search:
    """Proposes shifts: the multipliers of the semidefinite relaxation, solved at low rank.

    Each coordinate becomes a vector in the unit ball. Projected gradient steps then find the
    relaxation's minimum, where the gradient of each vector is its multiplier times itself.
    """

    def __init__(self, form: Floats, start: Floats) -> None:
        self._scale = np.abs(form).max() or 1.0
        self._form = (form / self._scale).astype(np.float32)
        self._rates = 1 / (np.abs(self._form[:-1, :-1]).sum(axis=1, keepdims=True) + 1e-12)
        vectors = np.random.default_rng(0).normal(0, 0.1, (len(form), _RANK))
        vectors[:-1, 0], vectors[-1] = start, np.eye(1, _RANK)
        self._vectors = self._before = vectors.astype(np.float32)

    def advance(self, steps: int) -> Floats:
        for _ in range(steps):
            ahead = self._vectors + _MOMENTUM * (self._vectors - self._before)
            free = ahead[:-1] - self._rates * (self._form[:-1] @ ahead)
            ahead[:-1] = free / np.maximum(np.sqrt(np.vecdot(free, free)), 1)[:, None]
            self._before, self._vectors = self._vectors, ahead
        shifts = -self._scale * np.vecdot(self._form @ self._vectors, self._vectors).astype(float)
        return np.append(np.maximum(shifts[:-1], 0), shifts[-1])
