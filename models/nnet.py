"""Stanford's `.nnet` text format: dense layers with a ReLU between them.

The model is the layers alone, as it is by default in Marabou and in the format's own converter to
ONNX. The header's means and ranges give a second function, in raw units, for a goal that asks.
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
from caisar.nir.graph import Graph, Node, free, linear, relu, substitute

_CHECK_HEADER = "check that the file is whole, and the sizes in its header"


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalisedNetwork(Graph):
    """Layers whose header says that they work in other units than the raw ones."""

    bounds: Floats
    """The least and the greatest raw value of each input, as two rows."""
    means: Floats
    """One for each input, then one for all outputs."""
    ranges: Floats

    def in_raw_units(self) -> Graph:
        given = (self.input - self.means[:-1]) / self.ranges[:-1]
        [output] = substitute([self.output], {self.input: given})
        return self._plain(output * self.ranges[-1] + self.means[-1])

    def in_normalised_units(self) -> Graph:
        return self._plain(self.output)

    def raw_input(self, lower: Floats, upper: Floats) -> int | None:
        """An input that shows the box to be in raw units: it fits those, and no others."""
        if ((upper < self.bounds[0]) | (lower > self.bounds[1])).any():
            return None
        with np.errstate(all="ignore"):  # Some writers put the largest float for `no bound`.
            least, most = np.sort((self.bounds - self.means[:-1]) / self.ranges[:-1], axis=0)
            far = (upper > 2 * most - least) | (lower < 2 * least - most)
        within_raw = (self.bounds[0] <= lower) & (upper <= self.bounds[1])
        misses = (upper < least) | (lower > most) | (far & within_raw)
        return int(misses.argmax()) if misses.any() else None

    def _plain(self, output: Node) -> Graph:
        return Graph(self.input_size, output, self.name, self.input_shape, self.class_names)


def read_nnet(path: Path) -> Graph:
    lines = _Lines(path)
    layers, inputs, outputs, _ = lines.sizes("the counts of layers, inputs, outputs and units", 4)
    sizes = lines.sizes("the sizes of the layers", layers + 1)
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise lines.error(f"the sizes do not go from {inputs} inputs to {outputs} outputs")
    lines.cells("the flag")
    minima, maxima = (lines.values(f"the {what}") for what in ("minima", "maxima"))
    means, ranges = (lines.numbers(f"the {what}") for what in ("means", "ranges"))
    node = free(inputs)
    for layer, (width, height) in enumerate(pairwise(sizes), 1):
        weights = [lines.numbers(f"weights of layer {layer}", width) for _ in range(height)]
        biases = [lines.numbers(f"a bias of layer {layer}", 1) for _ in range(height)]
        node = linear(np.array(weights), relu(node) if layer > 1 else node) + np.ravel(biases)
    lines.end()
    if len(means) == len(ranges) == inputs:  # The outputs are left as they are.
        means, ranges = [*means, 0.0], [*ranges, 1.0]
    # Writers with nothing to normalise fill these lines with zeros, and not always enough of them.
    ranges = [width or 1.0 for width in ranges]
    filled = len(minima) == len(maxima) == inputs == len(means) - 1 == len(ranges) - 1
    if not filled or (not any(means) and set(ranges) == {1}):
        return Graph(inputs, node, path.name, (inputs,))
    return NormalisedNetwork(
        inputs,
        node,
        path.name,
        (inputs,),
        bounds=np.array([minima, maxima]),
        means=np.array(means),
        ranges=np.array(ranges),
    )


class _Lines:
    """The lines that hold numbers, one after another."""

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 1
        self._rows = self._filled(read_text(path))

    def cells(self, what: str) -> list[str]:
        if (cells := next(self._rows, None)) is None:
            raise self.error(f"the file ends where it should have {what}")
        return cells

    def values(self, what: str) -> list[float]:
        try:
            return [float(cell) for cell in self.cells(what)]
        except ValueError:
            problem = f"this line should have only numbers, for {what}"
            raise self.error(problem, "separate them by commas; start a comment with //") from None

    def numbers(self, what: str, count: int | None = None) -> list[float]:
        numbers = self.values(what)
        if count not in (None, len(numbers)):
            raise self.error(f"this line has {len(numbers)} values, not {count}, for {what}")
        if not all(map(math.isfinite, numbers)):
            raise self.error("a number is NaN or infinite", "save the network again")
        return numbers

    def sizes(self, what: str, count: int) -> list[int]:
        numbers = self.numbers(what, count)
        if not all(number.is_integer() and number > 0 for number in numbers):
            raise self.error(f"{what} must be positive whole numbers")
        return [int(number) for number in numbers]

    def end(self) -> None:
        if next(self._rows, None):
            raise self.error("there are more lines than the layers in the header need")

    def error(self, problem: str, fix: str = _CHECK_HEADER) -> InputError:
        return InputError(f"{self._path}:{self._number}", problem, fix)

    def _filled(self, text: str) -> Iterator[list[str]]:
        for number, line in enumerate(text.splitlines(), 1):
            self._number = number
            if cells := line.partition("//")[0].replace(",", " ").split():
                yield cells
