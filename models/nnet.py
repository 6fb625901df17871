"""Stanford's `.nnet` text format: dense layers with a ReLU between them.

The model is the layers alone, so that a network means the same as its ONNX conversion. The header's
bounds, means and ranges are kept aside, to catch a property that is written in raw units.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from caisar.models.files import read_text
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph, free, linear, relu


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalisedNetwork(Graph):
    """Layers whose header says that they work in other units than the raw ones."""

    raw: Floats
    """The least and the greatest value of each input, as two rows."""
    normalised: Floats

    def raw_input(self, lower: Floats, upper: Floats) -> int | None:
        """An input that shows the box to be in raw units: it fits those, and no others."""
        misses_raw, misses = (
            (upper < least) | (lower > most) for least, most in (self.raw, self.normalised)
        )
        return int(misses.argmax()) if misses.any() and not misses_raw.any() else None


def read_nnet(path: Path) -> Graph:
    lines = _Lines(path)
    layers, inputs, outputs, _ = lines.sizes("the counts of layers, inputs, outputs and units", 4)
    sizes = lines.sizes("the sizes of the layers", layers + 1)
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise lines.error(f"the sizes do not go from {inputs} inputs to {outputs} outputs")
    lines.cells("the flag")
    header = [lines.values(f"the {what}") for what in ("minima", "maxima", "means", "ranges")]
    node = free(inputs)
    for layer, (width, height) in enumerate(pairwise(sizes), 1):
        weights = [lines.numbers(f"weights of layer {layer}", width) for _ in range(height)]
        biases = [lines.numbers(f"a bias of layer {layer}", 1) for _ in range(height)]
        node = linear(np.array(weights), relu(node) if layer > 1 else node) + np.ravel(biases)
    lines.end()
    minima, maxima, means, ranges = map(np.array, header)
    # Writers with nothing to normalise fill these lines with zeros, and not always enough of them.
    filled = len(minima) == len(maxima) == inputs <= len(means) == len(ranges) and ranges.all()
    if not filled or not (means.any() or (ranges != 1).any()):
        return Graph(inputs, node, path.name, (inputs,))
    raw = np.array([minima, maxima])
    normalised = np.sort((raw - means[:inputs]) / ranges[:inputs], axis=0)
    return NormalisedNetwork(inputs, node, path.name, (inputs,), raw=raw, normalised=normalised)


class _Lines:
    """The lines that hold numbers, one after another."""

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 0
        self._rows = self._filled(read_text(path))

    def cells(self, what: str) -> list[str]:
        if (cells := next(self._rows, None)) is None:
            raise self.error(f"the file ends where it should have {what}")
        return cells

    def values(self, what: str) -> list[float]:
        try:
            return [float(cell) for cell in self.cells(what)]
        except ValueError:
            raise self.error(f"this line should have only numbers, for {what}") from None

    def numbers(self, what: str, count: int) -> list[float]:
        numbers = self.values(what)
        if len(numbers) != count:
            raise self.error(f"this line has {len(numbers)} values, not {count}, for {what}")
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
