"""The form in which the engine holds an execution: a triangular sparse system of neurons."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from caisar.nir.arrays import Floats, Integers

LINEAR = 0
"""The `curve` of a row whose value is passed on unchanged."""
LARGEST = 1e100
"""No value of a system is larger, so that no product in a bound overflows unnoticed."""


class System(NamedTuple):
    """For every `t` in [-1, 1]^inputs, the true values `z` and `h = curve(z)` of the rows meet

        |z - offset - A [t, h]| <= radius + slack * mass,    lower <= z <= upper.

    `A` is in CSR form, perhaps with repeated entries, and a row uses only earlier rows: row `i` is
    column `inputs + i`. `mass` bounds `|offset| + radius + |A| |[t, h]|`, the scale of a row's
    rounding errors. The last `outputs` rows are linear and unused by others. They are the atoms'
    margins: an atom can be true only where its margin is at most 0.
    """

    inputs: int
    outputs: int
    slack: float
    starts: Integers
    columns: NDArray[np.int32]
    weights: Floats
    offset: Floats
    radius: Floats
    curve: NDArray[np.int8]
    lower: Floats
    upper: Floats
    mass: Floats

    @property
    def rows(self) -> int:
        return len(self.offset)

    @property
    def neurons(self) -> int:
        """The rows that come before the outputs."""
        return len(self.offset) - self.outputs


class UnboundedError(ArithmeticError):
    """A value may be undefined, or too large for floats, somewhere in the box."""


def owners(starts: Integers) -> Integers:
    """For each entry of a compressed matrix, the row or column that holds it."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
