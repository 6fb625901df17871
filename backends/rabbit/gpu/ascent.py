"""The inner step of `rabbit.ascent` and the choice of split, for ReLUs, as batched products."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from caisar.backends.rabbit.gpu.blocks import Layout
from caisar.backends.rabbit.search.ascent import LOWER, PARAMETER, UPPER, Pace
from caisar.backends.rabbit.search.network import Network
from caisar.backends.rabbit.system import owners


class Ascended(NamedTuple):
    bound: Tensor
    best: Tensor
    """The multipliers with which each lane reached its bound."""
    split: Tensor
    """The neuron whose relaxation costs the lane most, or -1."""


class _Neurons(NamedTuple):
    """What the steps of a batch have in common. A linear row is an active ReLU without a beta."""

    is_open: Tensor
    slope: Tensor
    shift: Tensor
    """These two are the upper line."""
    side: Tensor
    """The sign of beta in the multiplier: -1 if active, 1 if switched off, and 0 if open."""


class _Adam:
    def __init__(self, momentum: float) -> None:
        self._momentum = momentum

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        if step:
            self._mean.lerp_(gradient, 1 - self._momentum)
            self._square.lerp_(gradient * gradient, 1 - min(step / (step + 1), 0.95))
        else:
            self._mean: Tensor = gradient
            self._square: Tensor = gradient * gradient
        return (self._square + 1e-30).rsqrt_().mul_(self._mean)


class Ascent:
    def __init__(self, net: Network, layout: Layout, pace: Pace) -> None:
        self._layout, self._pace = layout, pace
        matrix = layout.matrix(net.rows, owners(net.starts), net.weights)
        self._to_inputs, self._back = layout.backward(matrix)
        self._forth = layout.forward(matrix)
        self._offset, self._unit = layout.column(net.offset), layout.column(net.unit)
        feeds = np.diff(net.starts)[net.inputs :] > 0
        floor = net.unit * np.where(feeds, pace.floor, 1.0).astype(np.float32)
        self._floor = layout.column(floor)[: layout.neurons]

    def ascend(self, state: Tensor) -> Ascended:
        """`state` is fields by rows by lanes. Its parameters are moved in place."""
        count, pace = self._layout.neurons, self._pace
        lower, upper, p = (state[field, :count] for field in (LOWER, UPPER, PARAMETER))
        neurons = self._neurons(lower, upper)
        most = torch.where(neurons.is_open, 1.0, torch.inf)
        on_neurons, on_outputs = _Adam(pace.momentum), _Adam(pace.momentum)
        bound = torch.full_like(state[0, 0], -torch.inf)
        best, average = torch.zeros_like(state[0]), torch.zeros_like(p)
        for step in range(pace.steps):
            a, g, slope, shift = self._backward(neurons, state[PARAMETER])
            on_inputs = self._to_inputs @ a
            reached = (g * shift).sum(0) + self._offset[:, 0] @ a - on_inputs.norm(1, dim=0)
            best = torch.where(reached > bound, a, best)
            bound = torch.fmax(reached, bound)
            z = self._forward(on_inputs, slope, shift)
            average.lerp_(z[:count], 2 / (step + 2))
            decay = pace.decay**step
            pull = torch.where(neurons.is_open, g.relu(), neurons.side).mul_(z[:count])
            scale = g.abs().add_(self._floor).add_(p)
            rate = scale.masked_fill_(neurons.is_open, pace.alpha / pace.beta)
            p.addcmul_(rate, on_neurons.direction(pull, step), value=pace.beta * decay)
            torch.minimum(p.relu_(), most, out=p)
            if pace.weight:
                self._reweigh(state[:, count:], z[count:], on_outputs, step)
        return Ascended(bound, best, _choose(neurons, g, average, lower, upper))

    def _neurons(self, lower: Tensor, upper: Tensor) -> _Neurons:
        is_relu = self._layout.is_relu
        is_open, passes = is_relu & (lower < 0) & (upper > 0), ~is_relu | (upper > 0)
        chord = upper / (upper - lower)
        return _Neurons(
            is_open,
            torch.where(is_open, chord, passes),
            torch.where(is_open, -chord * lower, 0.0),
            torch.where(passes, -1.0, 1.0) * (is_relu & ~is_open),
        )

    def _backward(self, neurons: _Neurons, p: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The multipliers, and each neuron's coefficient and line."""
        count, a = self._layout.neurons, p.clone()
        a[:count] *= neurons.side
        g, slope = torch.empty_like(neurons.slope), torch.empty_like(neurons.slope)
        under = torch.empty_like(neurons.is_open)
        for layer, block in zip(self._layout.layers[-2::-1], self._back[::-1], strict=True):
            torch.mm(block, a[layer.stop :], out=g[layer])
            torch.gt(g[layer], 0, out=under[layer]).logical_and_(neurons.is_open[layer])
            torch.where(under[layer], p[layer], neurons.slope[layer], out=slope[layer])
            a[layer].addcmul_(g[layer], slope[layer])
        return a, g, slope, neurons.shift * ~under

    def _forward(self, on_inputs: Tensor, slope: Tensor, shift: Tensor) -> Tensor:
        """Every row of the relaxed system, at the minimiser."""
        inputs, count = self._layout.inputs, self._layout.neurons
        values = on_inputs.new_empty(inputs + count, on_inputs.shape[1])
        z = self._offset.repeat(1, on_inputs.shape[1])
        torch.sign(on_inputs, out=values[:inputs]).neg_()
        for layer, block in zip(self._layout.layers, self._forth, strict=True):
            z[layer].addmm_(block, values[: inputs + layer.start])
            if layer.start < count:
                torch.addcmul(shift[layer], slope[layer], z[layer], out=values[inputs:][layer])
        return z

    def _reweigh(self, outputs: Tensor, z: Tensor, adam: _Adam, step: int) -> None:
        p, member, unit = outputs[PARAMETER], outputs[UPPER] > 0, self._unit[-len(z) :]
        direction = adam.direction(z * unit - (p * z).sum(0), step)
        rate, weight = self._pace.weight * self._pace.decay**step, p / unit
        weight += rate * (weight + 0.3 / member.sum(0)) * direction
        weight = torch.where(member, weight.relu(), 0.0)
        p.copy_(weight * unit / (weight.sum(0) + 1e-30))


def _choose(neurons: _Neurons, g: Tensor, z: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    z, chord = z.clamp(lower, upper), neurons.slope
    gap = (chord * (1 - chord) * (upper - z) * (z - lower)).sqrt_() + 0.01 * neurons.shift
    score = (torch.where(g < 0, -g, 1e-3 * g) * gap).nan_to_num_().relu_()
    best, row = torch.where(neurons.is_open, score, -1.0).max(0)
    return torch.where(best < 0, -1, row)
