"""The search for a shared-budget bound: a relaxation that keeps each value's mean and variance.

A linear relaxation lets every neuron swing to its ends at once. Here the perturbation is a random
vector of the box, held in low rank: lane 0 of a value is its mean, and the other lanes are its
covariances with 31 hidden factors. An input has one unit of second moment to spend, so neurons
that it cannot swing together share it, and a ReLU that hardly swings is hardly relaxed. The
iteration is a damped power method on this semidefinite programme. It proposes the multipliers that
`budget.py` checks, and is not trusted.

A ReLU is `h = s z + e`. Its mean lies under the best parabola for its moments, and `e` is noise of
variance at most `(1 - s)^2 u E[h] + s^2 |l| E[h - z] - E[e]^2`.
"""

from typing import Any, NamedTuple

import numpy as np

from caisar.backends.rabbit.bounding.relax import RELU
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.lanes import aligned, lane_sum, load, store
from caisar.backends.rabbit.search.network import Network, Singles, gather, scatter
from caisar.backends.rabbit.system import LINEAR
from caisar.nir.arrays import Floats

SLOPE, NOISE_PRICE, CURVATURE, RESIDUE = range(4)
"""For each neuron: `s`, the multipliers of `e^2` and of `z^2`, and the mean of `e`."""
_ALPHA, _VARIANCE, _PULL, _NET, _LAST, _NEXT_SLOPE, _FIELDS = range(4, 11)
_LEAST_SWING = 0.008
"""Added to deviations, as a share of the width, so that no multiplier is infinite."""
_OPTIMISM = 2.0
"""Dual steps look ahead by this many times their last change, which damps their circling."""


class Moments(NamedTuple):
    t: Singles
    earlier: Singles
    """`t` a step ago: the point that the multipliers were computed at."""
    z: Singles
    g: Singles
    a: Singles
    noise: Singles
    neurons: Floats
    prices: Floats
    """The multiplier of each input's `t^2 <= 1`."""
    weights: Floats
    """Each output's weight, and its last gradient."""
    masks: Singles
    """One that keeps the factors' lanes, one that keeps the mean's, and room for a vector."""


def new_moments(net: Network, rng: np.random.Generator) -> Moments:
    size = len(net.offset)
    t, earlier, masks = aligned(net.inputs), aligned(net.inputs), aligned(3)
    t[:] = earlier[:] = (rng.random(t.shape, np.float32) - 0.5) * 0.6
    t[:, 0] = earlier[:, 0] = 0
    masks[0, 1:] = masks[1, 0] = 1
    neurons = np.zeros((size, _FIELDS))
    is_open = (net.curve == RELU) & (net.lower < 0) & (net.upper > 0)
    chord = np.divide(net.upper, net.upper - net.lower, where=is_open, out=np.zeros(size))
    chord[~is_open] = ((net.curve == LINEAR) | (net.upper > 0))[~is_open]
    neurons[:, [SLOPE, _ALPHA, _NEXT_SLOPE]] = chord[:, None]
    weights = np.column_stack([np.full(net.outputs, 1 / net.outputs), np.zeros(net.outputs)])
    z, g, a, noise = aligned(4, size)
    return Moments(t, earlier, z, g, a, noise, neurons, np.zeros(net.inputs), weights, masks)


def after_split(moments: Moments, neuron: int, is_on: bool) -> Moments:
    """A copy, to start from in the half where the neuron is linear."""
    copies: list[Any] = [
        aligned(len(x)) if x.dtype == np.float32 else np.empty_like(x) for x in moments
    ]
    for copy, original in zip(copies, moments, strict=True):
        copy[:] = original
    child = Moments(*copies)
    child.neurons[neuron], child.noise[neuron] = 0.0, 0.0
    child.neurons[neuron, [SLOPE, _NEXT_SLOPE]] = is_on
    return child


def losses(moments: Moments) -> Floats:
    """What each neuron's relaxation costs the bound: by its mean, and by its noise."""
    neurons, mean = moments.neurons, moments.z[:, 0]
    excess = neurons[:, SLOPE] * mean + neurons[:, RESIDUE] - np.maximum(mean, 0)
    noise = neurons[:, _PULL] * np.linalg.norm(moments.noise, axis=1)
    cost: Floats = np.maximum(-moments.g[:, 0], 0) * np.maximum(excess, 0) + noise
    return np.where(neurons[:, _NET] != 0, cost, 0.0)


@kernel
def iterate(net: Network, moments: Moments, first: int, steps: int) -> float:
    """Take the steps from `first` on, and give the weighted margin, in half widths."""
    margin = 0.0
    for step in range(first, first + steps):
        rate = 1 / (1 + step / 40)
        _forward(net, moments, rate)
        margin = _reweigh(net, moments, rate, step > 0)
        _backward(net, moments)
        _move_inputs(net, moments, step > 0)
    return margin


@kernel
def _over(mean: float, variance: float, lower: float, upper: float) -> tuple[float, float, float]:
    """The largest mean of a ReLU with these moments, and its slopes in the mean and variance."""
    if variance >= (upper - mean) * (mean - lower):
        chord = upper / (upper - lower)
        return chord * (mean - lower), chord, 0.0
    swing = np.sqrt(mean * mean + variance)
    if swing > -lower and upper > -lower:  # One of the two touching points is held at an end.
        touch = max(mean + variance / (mean - lower), -lower)
        bend = -lower / (touch - lower) ** 2
        return mean + bend * ((mean - touch) ** 2 + variance), 1 + 2 * bend * (mean - touch), bend
    if swing > upper:
        touch = min(mean - variance / (upper - mean), -upper)
        bend = upper / (upper - touch) ** 2
        return bend * ((mean - touch) ** 2 + variance), 2 * bend * (mean - touch), bend
    return 0.5 * (mean + swing), 0.5 + 0.5 * mean / swing, 0.25 / swing


@kernel
def _respond(
    neurons: Floats, i: int, mean: float, g: float, lower: float, upper: float
) -> tuple[float, float, float]:
    """A neuron's worst mean and noise, given what the bound pays for each, and its multiplier."""
    s, pull, least = neurons[i, SLOPE], neurons[i, _PULL], (_LEAST_SWING * (upper - lower)) ** 2
    most, slope, bend = _over(mean, neurons[i, _VARIANCE] + least, lower, upper)
    # The noise's variance, as a function of the mean of `h`, is a half circle squared.
    reach = (1 - s) ** 2 * upper - s * s * lower
    centre = s * mean + 0.5 * reach
    room = max(reach * centre + s * s * lower * mean - 0.25 * reach * reach, 0.0) + least
    h = centre - np.sqrt(room / (g * g + pull * pull + 1e-60)) * g
    h = max(min(h, most), neurons[i, _ALPHA] * mean)
    deviation = np.sqrt(max(room - (h - centre) ** 2, least))
    price, residue = pull / (2 * deviation), h - s * mean
    net = g + price * (2 * residue - reach)
    if net > 0:
        slope, bend = neurons[i, _ALPHA], 0.0
    neurons[i, NOISE_PRICE], neurons[i, CURVATURE], neurons[i, _NET] = price, -net * bend, net
    return h, deviation, net * slope - price * s * (2 * residue + s * lower)


@kernel
def _forward(net: Network, moments: Moments, rate: float) -> None:
    starts, rows, weights = net.starts, net.rows, net.weights
    z, neurons, noise = moments.z, moments.neurons, moments.noise
    factors, mean_lane = load(moments.masks, 0), load(moments.masks, 1)
    for i in range(len(net.offset)):
        store(z, i, net.offset[i] * mean_lane)
    for j in range(net.inputs):
        scatter(load(moments.t, j), starts[j], starts[j + 1], rows, weights, z)
    for i in range(len(net.offset) - net.outputs):
        s = neurons[i, SLOPE] = neurons[i, _NEXT_SLOPE]
        h, lower, upper = s * load(z, i), np.float64(net.lower[i]), np.float64(net.upper[i])
        if net.curve[i] == RELU and lower < 0 < upper:
            mean, width = np.float64(z[i, 0]), upper - lower
            neurons[i, _VARIANCE] = lane_sum(load(z, i) * load(z, i) * factors)
            if neurons[i, _NET] > 0:
                change = (mean + _OPTIMISM * (mean - neurons[i, _LAST])) / width
                neurons[i, _ALPHA] = min(max(neurons[i, _ALPHA] + rate * change, 0.0), 1.0)
            neurons[i, _LAST], mean = mean, min(max(mean, lower), upper)
            level, deviation, _ = _respond(neurons, i, mean, moments.g[i, 0], lower, upper)
            aim = load(moments.g, i) * factors * (-deviation / (neurons[i, _PULL] + 1e-30))
            e = load(noise, i) + 0.7 * (aim - load(noise, i))
            e *= min(1.0, deviation / np.sqrt(lane_sum(e * e) + 1e-30))
            store(noise, i, e)
            neurons[i, RESIDUE] = level - s * mean
            h += e + neurons[i, RESIDUE] * mean_lane
            # The slope with the least noise is a regression on the three points `l`, 0 and `u`.
            on = min(max(level, mean, 0.0), upper)
            off = min(on - mean, -lower)
            up = on * (upper - on + off) + 0.01 * width * upper
            down = off * (on - lower - off) - 0.01 * width * lower
            neurons[i, _NEXT_SLOPE] += 0.15 * (up / (up + down) - s)
        scatter(h, starts[net.inputs + i], starts[net.inputs + i + 1], rows, weights, z)


@kernel
def _reweigh(net: Network, moments: Moments, rate: float, looks_ahead: bool) -> float:
    weights, first = moments.weights, len(net.offset) - net.outputs
    margin = total = 0.0
    for k in range(net.outputs):
        margin += weights[k, 0] * moments.z[first + k, 0] * net.unit[first + k]
    for k in range(net.outputs):
        rise = moments.z[first + k, 0] * net.unit[first + k] - margin
        change = 1.5 * rate * (rise + looks_ahead * _OPTIMISM * (rise - weights[k, 1]))
        weights[k, 0], weights[k, 1] = weights[k, 0] * np.exp(min(max(change, -0.3), 0.3)), rise
        total += weights[k, 0]
    for k in range(net.outputs):
        weights[k, 0] /= total
        store(moments.a, first + k, load(moments.masks, 1) * (weights[k, 0] * net.unit[first + k]))
    return margin


@kernel
def _backward(net: Network, moments: Moments) -> None:
    starts, rows, weights = net.starts, net.rows, net.weights
    neurons, a = moments.neurons, moments.a
    factors, mean_lane = load(moments.masks, 0), load(moments.masks, 1)
    for i in range(len(net.offset) - net.outputs - 1, -1, -1):
        g = gather(starts[net.inputs + i], starts[net.inputs + i + 1], rows, weights, a)
        store(moments.g, i, g)
        passed: Any = neurons[i, SLOPE] * g
        lower, upper = np.float64(net.lower[i]), np.float64(net.upper[i])
        if net.curve[i] == RELU and lower < 0 < upper:
            neurons[i, _PULL] = np.sqrt(lane_sum(g * g * factors))
            mean = min(max(np.float64(moments.z[i, 0]), lower), upper)
            _, _, multiplier = _respond(neurons, i, mean, moments.g[i, 0], lower, upper)
            passed = (passed - 2 * neurons[i, CURVATURE] * load(moments.z, i)) * factors
            passed += multiplier * mean_lane
        store(a, i, passed)


@kernel
def _move_inputs(net: Network, moments: Moments, has_prices: bool) -> None:
    """A step with momentum against the gradient, projected back to each input's unit ball."""
    starts, rows, weights = net.starts, net.rows, net.weights
    damping = np.float32(0.05 * moments.prices.mean() * has_prices + 1e-20)
    for j in range(net.inputs):
        g, t = gather(starts[j], starts[j + 1], rows, weights, moments.a), load(moments.t, j)
        moments.prices[j] = 0.5 * np.sqrt(lane_sum(g * g))
        moved = t + 0.5 * (t - load(moments.earlier, j))
        moved -= g * (np.float32(1) / (np.sqrt(lane_sum(g * g)) + damping))
        store(moments.earlier, j, t)
        store(moments.t, j, moved * (np.float32(1) / max(np.sqrt(lane_sum(moved * moved)), 1)))
