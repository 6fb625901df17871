"""What the measuring commands are told about a classifier and its data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from caisar.nir.errors import InputError

DEFAULT_STEPS = 10
"""Halvings in the search for a row's radius."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The model is given `(data / scale + perturbation - mean) / std`.

    So `eps` and `clip` are in the units of `data / scale`.
    """

    top: int = 1
    """A row is right when fewer than this many other classes score as high as its label."""
    clip: tuple[float, float] | None = None
    label: str | None = None
    """The column that holds the labels."""
    scale: float = 1.0
    mean: Sequence[float] = (0.0,)
    """One value, one for each channel, or one for each feature; and so for `std`."""
    std: Sequence[float] = (1.0,)
    units: Mapping[str, float] = field(default_factory=dict)
    """If given, a column may move by `eps` times its unit, and the other columns are frozen."""

    def __post_init__(self) -> None:
        if self.top < 1:
            raise InputError("--top", f"{self.top} is not above 0")
        if self.clip and not -math.inf < self.clip[0] <= self.clip[1] < math.inf:
            raise InputError("--clip", "give two finite numbers, the lower one first")
        if not all(map(math.isfinite, self.mean)):
            raise InputError("--mean", "a value is not finite")
        for name, values in (("--scale", [self.scale]), ("--std", self.std)):
            if not all(0 < value < math.inf for value in values):
                raise InputError(name, "a value is not a finite number above 0")
        require_radii("--unit", list(self.units.values()))


@dataclass(frozen=True, kw_only=True)
class Groups:
    """Which rows are measured, and how many of them share one perturbation."""

    sizes: Sequence[int] = ()
    count: int | None = None
    """Only the first so many groups of each size."""
    correct_only: bool = False
    """Leave out the rows that are wrong without any perturbation, as papers often do."""

    def __post_init__(self) -> None:
        if any(size < 1 for size in self.sizes):
            raise InputError("--group-size", "a size is not above 0")
        if self.count is not None and self.count < 1:
            raise InputError("--groups", f"{self.count} is not above 0")


def require_radii(option: str, radii: Sequence[float]) -> None:
    for radius in radii:
        if not 0 <= radius < math.inf:
            raise InputError(option, f"{radius} is not a finite number of at least 0")
