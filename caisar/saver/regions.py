"""SAVer's regions, as one box for a whole dataset."""

from dataclasses import dataclass

import numpy as np
from fastnumbers import try_array

from caisar.models.dataset import Dataset
from caisar.models.files import read_text
from caisar.nir import graph
from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError
from caisar.nir.interval import Interval
from caisar.nir.query import Box
from caisar.saver.arguments import Arguments


@dataclass(frozen=True)
class Regions:
    box: Box
    rows: Floats
    """The box's parameter, for each row of the dataset."""
    radii: Floats | None = None

    def outer(self, run: slice) -> Interval:
        """Floats around the boxes of those rows, many times faster than by way of `box`."""
        rows = self.rows[run]
        if self.radii is None:
            return Interval(rows[:, ::2], rows[:, 1::2])
        # Rows lie in [0, 1], so the excess outweighs the rounding of the sums.
        radii = self.radii + 2.0**-50 * (self.radii + (self.radii > 0))
        return Interval(np.maximum(rows - radii, 0.0), np.minimum(rows + radii, 1.0))


def regions_of(arguments: Arguments, dataset: Dataset) -> Regions:
    width = dataset.features.shape[1]
    if arguments.bounds_file is not None:
        ends = graph.parameter(2 * width)
        lower = np.arange(0, 2 * width, 2)
        box = Box(graph.take(ends, lower), graph.take(ends, lower + 1))
        return Regions(box, _read_bounds(arguments.bounds_file, len(dataset.features), width))
    _check_unit_range(dataset)
    moves = _border(arguments.frame, width) if arguments.frame else np.ones(width)
    row, radii = graph.parameter(width), arguments.epsilon * moves
    box = Box(graph.maximum(row - radii, 0.0), graph.minimum(row + radii, 1.0))
    return Regions(box, dataset.features, radii)


def _check_unit_range(dataset: Dataset) -> None:
    outside = (dataset.features < 0) | (dataset.features > 1)
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise InputError(
            f"{dataset.name}:{dataset.lines[row]}" if dataset.lines else dataset.name,
            f"feature {column + 1} is {dataset.features[row, column]:g}, "
            "but `l_inf` and `frame` clip every region to [0, 1]",
            "scale the rows as they were in training (pixels: divide by 255), "
            "or use `from_file` or `caisar accuracy`, which take any range",
        )


def _border(frame: tuple[int, ...], features: int) -> Floats:
    """As in SAVer, the frame is one pixel thinner at the right and at the bottom."""
    width, height, frame_width, frame_height = frame
    if width * height != features:
        problem = f"the image is {width} by {height}, but a row has {features} features"
        raise InputError("caisar saver", problem)
    y, x = np.divmod(np.arange(features), width)
    sides = (x < frame_width) | (x > width - frame_width)
    return np.where(sides | (y < frame_height) | (y > height - frame_height), 1.0, 0.0)


def _read_bounds(path: str, rows: int, width: int) -> Floats:
    words = read_text(path).split()
    numbers = try_array(words, dtype=np.float64, on_fail=np.nan)
    if not np.isfinite(numbers).all():
        place = int(np.isfinite(numbers).argmin())
        problem = f"value {place + 1} is `{words[place][:40]}`, not a finite number"
        raise InputError(path, problem, "write decimal points, and spaces between numbers")
    if numbers.size < rows * 2 * width or numbers.size % (2 * width):
        problem = f"there are {numbers.size} numbers, but {rows} rows need {2 * width} each"
        raise InputError(path, problem, "give a lower and an upper bound for each feature")
    bounds: Floats = numbers.reshape(-1, 2 * width)[:rows]
    if (crossed := bounds[:, ::2] > bounds[:, 1::2]).any():
        row, column = np.argwhere(crossed)[0]
        problem = f"for row {row}, the lower bound of feature {column + 1} is above its upper bound"
        raise InputError(path, problem, "write the two bounds of each feature side by side")
    return bounds
