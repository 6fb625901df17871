"""The inequality of `rabbit.checker`, for ReLUs, in float64 on the device.

The error term is the same. It holds for sums taken in any order, with or without fused products;
a block's zeros add nothing, and adding up repeated entries first is one more such order.
"""

import torch
from torch import Tensor

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, rounding
from caisar.backends.rabbit.gpu.blocks import Layout
from caisar.backends.rabbit.system import System, owners


class Checker:
    def __init__(self, system: System, layout: Layout) -> None:
        self._layout, entries = layout, system.starts[-1]
        self._to_inputs, self._back = layout.backward(
            layout.matrix(owners(system.starts), system.columns[:entries], system.weights[:entries])
        )
        self._offset = layout.column(system.offset)[:, 0]
        self._error = layout.column(system.radius + rounding(system) * system.mass)[:, 0]
        self._lower = layout.column(system.lower)[: system.neurons]
        self._upper = layout.column(system.upper)[: system.neurons]

    def certify(self, multipliers: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """For each lane, what `rabbit.checker.certify` gives."""
        count, is_relu = self._layout.neurons, self._layout.is_relu
        a = multipliers.to(torch.float64, copy=True)
        a[count:] = torch.fmin(torch.fmax(a[count:], lower[count:]), upper[count:])
        g = torch.empty_like(a[:count])
        for layer, block in zip(self._layout.layers[-2::-1], self._back[::-1], strict=True):
            torch.mm(block, a[layer.stop :], out=g[layer])
            a[layer] = torch.where(is_relu[layer], a[layer], g[layer])
        low, high = torch.fmax(lower[:count], self._lower), torch.fmin(upper[:count], self._upper)
        # `g relu(z) - a z` is linear between the two ends and the kink.
        at_low, at_kink, at_high = (
            g * z.relu() - a[:count] * z for z in (low, torch.minimum(low.relu(), high), high)
        )
        least = torch.where(is_relu, at_low.minimum(at_kink).minimum(at_high), 0.0)
        total = least.sum(0) + self._offset @ a - self._error @ a.abs() - UNDERFLOW
        total -= (self._to_inputs @ a).abs().sum(0)
        return torch.where(total < torch.inf, total, -torch.inf)
