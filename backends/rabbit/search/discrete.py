"""Rounding a point to whole numbers that meet the assumption's one-hot sums. It only proposes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caisar.nir.arrays import Floats, Integers
from caisar.nir.evaluate import values
from caisar.nir.formula import Atom, conjuncts
from caisar.nir.interval import Interval
from caisar.nir.query import Query


class Choice(NamedTuple):
    """Of these bits, at least one is set (`sign` 1), or at most one (-1)."""

    bits: Integers
    sign: float


def choices(query: Query, box: Interval) -> list[Choice]:
    """The assumed atoms that look like `sum of bits - 1` when one bit at a time is set."""
    bits = np.array([j for j in query.box.integral if (box.lower[j], box.upper[j]) == (0, 1)], int)
    assumed = [part for part in conjuncts(query.assumption) if isinstance(part, Atom)]
    if len(bits) < 2 or not assumed:
        return []
    points = np.tile(box.lower, (len(bits) + 1, 1))
    points[np.arange(len(bits)), bits] = 1
    found = []
    seen = values([atom.node for atom in assumed], points, query.row)
    for atom, node in zip(assumed, seen, strict=True):
        margins = atom.sign * node[:, atom.index]
        moved = margins[:-1] != margins[-1]
        if moved.any() and not margins[:-1][moved].any():
            found.append(Choice(bits[moved], -np.sign(margins[-1])))
    return found


def rounded(x: Floats, whole: Sequence[int], among: Sequence[Choice]) -> Floats:
    """Where plain rounding would break a choice, its largest bit alone is set."""
    point, places = x.copy(), list(whole)
    point[places] = np.round(x[places])
    for bits, sign in among:
        if sign * (point[bits].sum() - 1) < 0:
            point[bits] = np.arange(len(bits)) == np.argmax(x[bits])
    return point
