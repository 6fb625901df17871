"""Names for the kinds of array that cross module borders."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Exact: TypeAlias = NDArray[Any]
"""Real numbers without rounding: float64, or objects that are `Fraction`s."""
