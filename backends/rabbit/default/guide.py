"""A cheap guess of how far a bound can lift a set of atoms. It only chooses what is tried.

Each margin is taken for a plane over the box. A weighted sum of planes is least at `level - |sum of
slopes|_1`, and that norm is read off a matrix fitted to pairs. Every real attempt then corrects the
levels, the matrix and a term for the set's size, so the guess follows the network at hand.
"""

import numpy as np

from caisar.backends.rabbit.bounding.relax import code, value
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import LINEAR, System
from caisar.nir.arrays import Floats, Integers

LARGEST_SET = 16
_STEPS, _FEWER_STEPS = np.int64(30), np.int64(10)
"""As plain literals, each would have a kernel compiled for it."""


@kernel
def planes(system: System) -> Floats:
    """Each output's slopes in the inputs, in half widths, with a chord for every curve."""
    inputs, size = system.inputs, len(system.offset)
    slopes = np.zeros((system.outputs, inputs))
    for k in range(system.outputs):
        g, top = np.zeros(inputs + size), size - system.outputs + k
        g[inputs + top] = 2 / max(system.upper[top] - system.lower[top], 1e-30)
        for i in range(top, -1, -1):
            a, curve = g[inputs + i], code(system.curve[i])
            if a and curve != LINEAR:
                rise = value(curve, system.upper[i]) - value(curve, system.lower[i])
                a *= rise / max(system.upper[i] - system.lower[i], 1e-30)
            for at in range(system.starts[i], system.starts[i + 1] if a else 0):
                g[system.columns[at]] += a * system.weights[at]
        for j in range(inputs):
            slopes[k, j] = g[j]
    return slopes


def overlaps(slopes: Floats) -> Floats:
    """A matrix whose quadratic form is the squared 1-norm on each plane and each even pair."""
    norms = np.abs(slopes).sum(axis=1)
    pairs = np.array([np.abs(slopes + one).sum(axis=1) for one in slopes])
    matrix: Floats = (pairs**2 - norms**2 - norms[:, None] ** 2) / 2
    return matrix


class Guide:
    """Atoms are known by their place in `alone`, which is what the bound gives each by itself."""

    def __init__(self, alone: Floats, matrix: Floats) -> None:
        self._matrix = matrix.copy()
        self._levels = alone + np.sqrt(matrix.diagonal())
        self._by_size = np.zeros(LARGEST_SET + 1)

    def guess(self, sets: Integers) -> Floats:
        """For each row of atoms."""
        return _weigh_all(self._levels, self._matrix, sets) + float(self._by_size[sets.shape[1]])

    def promising(self, among: Integers, jitter: Floats) -> tuple[Integers, Floats]:
        """A greedy order of `among` from each start, and the guess for each of its prefixes."""
        levels, matrix = self._levels[among] + jitter, self._matrix[np.ix_(among, among)]
        orders, guesses = _chains(
            levels, np.ascontiguousarray(matrix), min(len(among), LARGEST_SET)
        )
        return among[orders], guesses + self._by_size[1 : orders.shape[1] + 1]

    def learn(self, atoms: Integers, reached: float, trust: float = 1.0) -> None:
        size = len(atoms)
        weights = np.full(size, 1 / size)
        guess = _weigh(self._levels, self._matrix, atoms, weights, _STEPS) + self._by_size[size]
        error = trust * float(np.clip(reached - guess, -0.2, 0.2))
        self._levels[atoms] += 0.25 * error * weights / (weights @ weights)
        if size > 1:
            self._by_size[2:] += 0.1 * error * 0.8 ** np.abs(np.arange(2, LARGEST_SET + 1) - size)
            block, pairs = np.ix_(atoms, atoms), np.outer(weights, weights) * (1 - np.eye(size))
            norm = np.sqrt(max(weights @ self._matrix[block] @ weights, 0.0))
            self._matrix[block] -= 0.5 * error * norm * pairs / ((pairs**2).sum() + 0.01 / size)


@kernel
def _weigh(
    levels: Floats, matrix: Floats, atoms: Integers, weights: Floats, steps: np.int64
) -> float:
    """Improve the weights in place, and give their guess."""
    pulls, guess = np.zeros(len(atoms)), 0.0
    for step in range(steps + 1):
        square, level = 0.0, 0.0
        for p, i in enumerate(atoms):
            pulls[p] = 0.0
            for q, j in enumerate(atoms):
                pulls[p] += matrix[i, j] * weights[q]
            square, level = square + pulls[p] * weights[p], level + levels[i] * weights[p]
        norm = np.sqrt(max(square, 1e-4))
        guess = level - norm
        if step < steps:
            total = 0.0
            for p, i in enumerate(atoms):
                weights[p] *= np.exp(min(max(1.5 * (levels[i] - pulls[p] / norm - guess), -1), 1))
                total += weights[p]
            for p in range(len(atoms)):
                weights[p] /= total
    return guess


@kernel
def _weigh_all(levels: Floats, matrix: Floats, sets: Integers) -> Floats:
    guesses = np.zeros(len(sets))
    for place in range(len(sets)):
        weights = np.full(sets.shape[1], 1 / sets.shape[1])
        guesses[place] = _weigh(levels, matrix, sets[place], weights, _STEPS)
    return guesses


@kernel
def _chains(levels: Floats, matrix: Floats, longest: int) -> tuple[Integers, Floats]:
    count = len(levels)
    orders, guesses = np.zeros((count, longest), np.int64), np.zeros((count, longest))
    for start in range(count):
        order, weights, taken = orders[start], np.ones(longest), np.zeros(count, np.bool_)
        order[0], taken[start] = start, True
        for size in range(1, longest + 1):
            guesses[start, size - 1] = _weigh(
                levels, matrix, order[:size], weights[:size], _FEWER_STEPS
            )
            if size == longest:
                break
            level = square = 0.0
            for p in range(size):
                level += weights[p] * levels[order[p]]
                for q in range(size):
                    square += weights[p] * weights[q] * matrix[order[p], order[q]]
            best, share = -np.inf, 0.0
            for j in range(count):
                cross = 0.0
                for p in range(size):
                    cross += weights[p] * matrix[order[p], j]
                for w in (0.3 / (size + 1), 0.7 / (size + 1), 1.2 / (size + 1)):
                    mixed = (1 - w) ** 2 * square + 2 * w * (1 - w) * cross + w * w * matrix[j, j]
                    guess = (1 - w) * level + w * levels[j] - np.sqrt(max(mixed, 1e-4))
                    if not taken[j] and not guess <= best:
                        best, share, order[size] = guess, w, j
            taken[order[size]] = True
            for p in range(size):
                weights[p] *= 1 - share
            weights[size] = share
    return orders, guesses
