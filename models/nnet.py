"""Stanford's `.nnet` text format: dense layers with a ReLU between them.

The model is the layers alone. The header's input bounds, means and ranges are not applied, so
that a network means the same as its ONNX conversion, and properties are in normalised units.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from caisar.models.files import read_text
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph, free, linear, relu

_UNUSED_LINES = ("the flag", "the minima", "the maxima", "the means", "the ranges")


def read_nnet(path: Path) -> Graph:
    lines = _Lines(path)
    layers, inputs, outputs, _ = lines.sizes("the counts of layers, inputs, outputs and units", 4)
    sizes = lines.sizes("the sizes of the layers", layers + 1)
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise lines.error(f"the sizes do not go from {inputs} inputs to {outputs} outputs")
    for what in _UNUSED_LINES:
        lines.cells(what)
    node = free(inputs)
    for layer, (width, height) in enumerate(pairwise(sizes), 1):
        weights = [lines.numbers(f"weights of layer {layer}", width) for _ in range(height)]
        biases = [lines.numbers(f"a bias of layer {layer}", 1) for _ in range(height)]
        node = linear(np.array(weights), relu(node) if layer > 1 else node) + np.ravel(biases)
    lines.end()
    return Graph(inputs, node, name=path.name, input_shape=(inputs,))


class _Lines:
    """The lines that hold numbers, one after another."""

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 0
        self._rows = self._filled(read_text(path))

    def cells(self, what: str) -> list[str]:
        if (cells := next(self._rows, None)) is None:
            raise self.error(f"the file ends where it should have {what}")
        return cells

    def numbers(self, what: str, count: int) -> list[float]:
        cells = self.cells(what)
        if len(cells) != count:
            raise self.error(f"this line has {len(cells)} values, not {count}, for {what}")
        try:
            numbers = [float(cell) for cell in cells]
        except ValueError:
            raise self.error(f"this line should have only numbers, for {what}") from None
        if not all(map(math.isfinite, numbers)):
            raise self.error("a number is NaN or infinite")
        return numbers

    def sizes(self, what: str, count: int) -> list[int]:
        numbers = self.numbers(what, count)
        if not all(number.is_integer() and number > 0 for number in numbers):
            raise self.error(f"{what} must be positive whole numbers")
        return [int(number) for number in numbers]

    def end(self) -> None:
        if next(self._rows, None):
            raise self.error("there are more lines than the layers in the header need")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self._path}:{self._number}", problem)

    def _filled(self, text: str) -> Iterator[list[str]]:
        for number, line in enumerate(text.splitlines(), 1):
            self._number = number
            if cells := line.partition("//")[0].replace(",", " ").split():
                yield cells
