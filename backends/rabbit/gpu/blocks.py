"""A system's matrix as dense blocks on a device, one for each layer of rows.

Here rows are sorted by depth, so that the executions of a stacked system share their layers.
Arrays are rows by lanes, as on the CPU.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from caisar.backends.rabbit.bounding.bounds import layers
from caisar.backends.rabbit.bounding.relax import RELU
from caisar.backends.rabbit.system import System, owners
from caisar.nir.arrays import Integers


class Layout:
    """The order of the rows on the device. The outputs stay last, and in their own order."""

    def __init__(self, system: System, device: torch.device) -> None:
        self.device, self.inputs, self.neurons = device, system.inputs, system.neurons
        depth = _depths(system)
        self.order = np.argsort(depth, kind="stable")
        self.place = np.argsort(self.order)
        edges = [0, *(np.flatnonzero(np.diff(depth[self.order])) + 1).tolist(), system.rows]
        self.layers = [slice(start, stop) for start, stop in pairwise(edges)]
        self.is_relu = self.column(system.curve == RELU)[: self.neurons]

    def put(self, array: NDArray[Any]) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def column(self, values: NDArray[Any]) -> Tensor:
        """A value for each row, the same in all lanes."""
        return self.put(values[self.order, None])

    def matrix(self, rows: NDArray[Any], columns: NDArray[Any], weights: NDArray[Any]) -> Tensor:
        """The dense matrix with these entries. Repeated ones add up."""
        renamed = self.put(np.concatenate([np.arange(self.inputs), self.inputs + self.place]))
        values = self.put(weights)
        places = self.put(self.place)[self.put(rows)], renamed[self.put(columns)]
        dense = values.new_zeros(len(self.place), len(renamed))
        return dense.index_put_(places, values, accumulate=True)

    def backward(self, matrix: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The inputs' columns, and each layer of neurons' columns over the later rows."""
        on_rows = matrix[:, self.inputs :]
        blocks = [_aligned(on_rows[layer.stop :, layer].T) for layer in self.layers[:-1]]
        return _aligned(matrix[:, : self.inputs].T), blocks

    def forward(self, matrix: Tensor) -> list[Tensor]:
        """Each layer's rows, over the inputs and the earlier rows."""
        return [_aligned(matrix[layer, : self.inputs + layer.start]) for layer in self.layers]


def _depths(system: System) -> Integers:
    depth, rows = np.zeros(system.inputs + system.rows, np.int64), owners(system.starts)
    for first, last in pairwise(system.starts[layers(system)]):
        below = depth[system.columns[first:last]]
        np.maximum.at(depth, system.inputs + rows[first:last], below + 1)
    depth[system.inputs + system.neurons :] = depth.max() + 1
    return depth[system.inputs :]


def _aligned(block: Tensor) -> Tensor:
    """A copy whose rows start on multiples of 32 bytes, as the fastest products require."""
    height, width = block.shape
    return block.new_empty(height, width + -width % 8)[:, :width].copy_(block)
