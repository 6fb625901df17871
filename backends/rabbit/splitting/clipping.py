"""What affine forms say about a box: where in it they can all be at most 0.

A form is its coefficients followed by its constant. A box is two rows, its lower and upper ends,
within [-1, 1]. Forms go through `pad` once, which covers all rounding here: each result is a
sum of at most `inputs + count + 4` rounded terms, none larger than the form's size.
"""

import numpy as np

from caisar.backends.rabbit.bounding.checker import UNDERFLOW, UNIT
from caisar.backends.rabbit.jit import kernel
from caisar.nir.arrays import Floats, Mask

_PASSES = 2
_HEAVIEST = 1e30
"""A limit on weights, so that no weighted sum overflows."""


@kernel
def pad(forms: Floats) -> None:
    """Lower each constant by more than rounding can add. A form out of range says nothing."""
    for form in forms:
        size = 0.0
        for entry in form:
            size += abs(entry)
        form[-1] -= 8 * (len(form) + len(forms) + 4) * UNIT * size + UNDERFLOW
        if not size < 1e200:
            form[:] = 0.0
            form[-1] = -np.inf


@kernel
def least(form: Floats, box: Floats) -> float:
    total: float = form[-1]
    for j in range(len(form) - 1):
        total += min(form[j] * box[0, j], form[j] * box[1, j])
    return total


@kernel
def clip(form: Floats, box: Floats) -> bool:
    """Cut off the part of the box where the form is positive. False if that is all of it."""
    room = -least(form, box)
    if room < 0:
        return False
    for j in range(len(form) - 1):
        if form[j] > 0:
            box[1, j] = min(box[1, j], box[0, j] + room / form[j])
        elif form[j] < 0:
            box[0, j] = max(box[0, j], box[1, j] + room / form[j])
    return True


@kernel
def combine(forms: Floats, members: Mask, lead: int, box: Floats, weights: Floats) -> Floats:
    """The lead form plus a nonnegative sum of the members, with as high a minimum as is found.

    It is coordinate ascent on the dual of a small LP. Any weights give a sound form.
    """
    weights[:] = 0.0
    weights[lead] = 1.0
    total = _sum(forms, weights)
    for _ in range(_PASSES):
        for k in range(len(forms)):
            if members[k] and k != lead:
                step = _best_step(total, forms[k], -weights[k], box)
                if step:
                    weights[k] = min(max(weights[k] + step, 0.0), _HEAVIEST)
                    total = _sum(forms, weights)
    return total


@kernel
def _sum(forms: Floats, weights: Floats) -> Floats:
    total = np.zeros(forms.shape[1])
    for k in range(len(forms)):
        if weights[k]:
            for j in range(len(total)):
                total[j] += weights[k] * forms[k, j]
    return total


@kernel
def _best_step(total: Floats, form: Floats, shortest: float, box: Floats) -> float:
    """The minimum is concave along the way, and bends only where a coefficient passes 0."""
    best, height = 0.0, 0.0
    for kink in range(len(form)):
        step = shortest if kink == len(form) - 1 else -total[kink] / form[kink]
        if shortest <= step < _HEAVIEST and step != 0:
            gain = step * form[-1]
            for j in range(len(form) - 1):
                moved = total[j] + step * form[j]
                gain += min(moved * box[0, j], moved * box[1, j])
                gain -= min(total[j] * box[0, j], total[j] * box[1, j])
            if gain > height:
                best, height = step, gain
    return best


@kernel
def snap(grid: Floats, box: Floats) -> bool:
    """Move the ends in to the nearest whole values of `middle + half t`. False if there is none.

    `grid` holds `middle` and `half`, the latter 0 for a coordinate that need not be whole.
    """
    for j in range(box.shape[1]):
        middle, half = grid[0, j], grid[1, j]
        if half:
            error = 8 * UNIT * (abs(middle) + half)
            low = np.ceil(middle + half * box[0, j] - error)
            high = np.floor(middle + half * box[1, j] + error)
            if low > high:
                return False
            box[0, j] = max(box[0, j], (low - middle) / half - 8 * UNIT)
            box[1, j] = min(box[1, j], (high - middle) / half + 8 * UNIT)
    return True
