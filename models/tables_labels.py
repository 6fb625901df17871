"""Where a table's labels are, and how they are spelt. Files and arrays share these rules."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
from fastnumbers import try_float

from caisar.nir.arrays import Floats
from caisar.nir.errors import InputError

_MISSING = ("", "nan", "<na>", "#n/a")
_LABEL_TITLES = ("label", "labels")
_LIKELY_TITLES = ("class", "target", "y", "species", "outcome", "digit")
_NAME_IT = "move the labels to the first column, head theirs `label`, or pass its name as the label"
_IMAGE_WIDTH = 16


def label_text(cell: str) -> str:
    """One spelling for each whole number: `7.0`, `7,0` and `7.000e+00` are `7`."""
    cell = cell.strip()
    number = _number(cell)
    whole = number is not None and number.is_integer() and abs(number) < 2**53
    return str(int(number)) if number is not None and whole else cell


def name_key(name: str) -> str:
    """What is left of a name without its letter case, its encoding of accents and its spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Its position as it is spelt, or else that of the only name with the same key."""
    if name in names:
        return names.index(name)
    alike = [place for place, other in enumerate(names) if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def label_texts(cells: Sequence[str], where: Callable[[int], str]) -> tuple[str, ...]:
    spellings = {cell: label_text(cell) for cell in dict.fromkeys(cells)}
    for cell, text in spellings.items():
        if text.lower() in _MISSING:
            raise InputError(where(cells.index(cell)), "the label is missing", "give each row one")
    return tuple(spellings[cell] for cell in cells)


def label_column(titles: Sequence[str], width: int, label: str | None, name: str) -> int | None:
    """The column named by `label` (a title, `first`, `last`, a number from 1) or by the header."""
    folded = list(map(name_key, titles))
    if label is None:
        named = [folded.index(title) for title in _LABEL_TITLES if title in folded]
        return named[0] if named else 0 if folded and folded[0] in _LIKELY_TITLES else None
    matches = [i for i, title in enumerate(titles) if title == label] or [
        i for i, title in enumerate(folded) if title == name_key(label)
    ]
    if len(matches) > 1:
        raise InputError(name, f"several columns are named `{label}`", "rename all but one")
    if matches:
        return matches[0]
    if label in ("first", "last"):
        return 0 if label == "first" else width - 1
    if re.fullmatch(r"[0-9]{1,9}", label) and 1 <= int(label) <= width:
        return int(label) - 1
    shown = ", ".join(titles[:20]) + (", ..." if len(titles) > 20 else "")
    fix = f"choose among {shown}" if titles else f"give `last` or a number from 1 to {width}"
    raise InputError(name, f"no column is named `{label}`", fix)


def check_first_column(
    labels: Sequence[str], features: Floats, titles: Sequence[str], where: Callable[[int], str]
) -> None:
    """Labels were taken from the first column unasked: refuse if they seem to be elsewhere."""
    numbers = {text: _number(text) for text in dict.fromkeys(labels)}
    for text, number in numbers.items():
        if number is not None and not number.is_integer():
            problem = f"the first column should hold the label, but has `{text}`"
            raise InputError(where(labels.index(text)), problem, _NAME_IT)
    if None in numbers.values():
        return
    whole = (features == np.rint(features)).all(axis=0)
    for title, is_whole in zip(titles, whole, strict=False):
        if is_whole and title.casefold() in _LIKELY_TITLES:
            problem = f"the labels seem to be in column `{title}`, not in the first"
            raise InputError(where(0), problem, _NAME_IT)
    # An image's first corner is background. Its last column is the label if it varies beside
    # more background, or if it alone is outside the pixels' range of 0 to 1.
    if len(numbers) == 1 and features.shape[1] > _IMAGE_WIDTH and whole[-1]:
        background, pixels, last = numbers[labels[0]], features[:, :-1], features[:, -1]
        framed = (pixels[:, [0, -1]] == background).all() and (last != background).any()
        if framed or (background == 0 and np.abs(pixels).max() <= 1 < last.max()):
            raise InputError(where(0), "the labels seem to be in the last column", _NAME_IT)


def _number(cell: str) -> float | None:
    return try_float(cell.replace(",", "."), on_fail=None) if cell.isascii() else None
