"""Labelled rows, whatever file or array they came from."""

from dataclasses import dataclass

from caisar.nir.arrays import Floats


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    """The file, for messages."""
    features: Floats
    """Rows by columns, all finite."""
    labels: tuple[str, ...]
    """As text, since they may be class names. Whole numbers are normalised: `7.0` is `7`."""
    columns: tuple[str, ...] = ()
    """The features' names, where there is a header."""
    lines: tuple[int, ...] = ()
    """The line of the file that each row stands on, for messages."""
