"""The strongest bound on one margin: lines, then quadratic forms, then the same on halves."""

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm import quadratic
from caisar.backends.rabbit.svm.forms import Expansion
from caisar.backends.rabbit.svm.margins import Margin, ball, proves
from caisar.nir.arrays import Floats
from caisar.nir.interval import Interval

_TANGENT_STEPS = 8
_DESCENT_STEPS = 4
_MAX_SPLIT_WIDTH = 128
"""With more features than this, halving a few changes too little."""


def is_positive(margin: Margin, box: Interval, worst: Floats, boxes: int, clock: Clock) -> bool:
    """Whether the margin is proved positive on `box`, of shape (1, size), in so many boxes.

    `worst` is its lowest point known.
    """
    pending = [(box, worst)]
    for visited in range(boxes):
        box, worst = pending.pop()
        centre, radius = ball(box)
        region = margin.features.region(centre, radius, tight=True)
        if not proves(margin.line_bounds(region, 1 if visited else _TANGENT_STEPS))[0]:
            worst, lowest = _descend(margin, box, worst)
            if margin.features.is_linear or not lowest > 0 or clock.expired():
                return False
            expansion = Expansion(margin, region)
            moving = expansion.moving
            t0 = np.clip((worst - centre)[0, moving] / radius[0, moving], -1, 1)
            if not _by_forms(expansion, t0, clock):
                if not 0 < len(moving) <= _MAX_SPLIT_WIDTH or len(pending) > 2 * boxes.bit_length():
                    return False
                pending += _halves(box, moving[expansion.sensitivities().argmax()], worst)
        if not pending:
            return True
    return False


def _by_forms(expansion: Expansion, t0: Floats, clock: Clock) -> bool:
    for form in expansion.forms(t0):
        if quadratic.is_positive(form, t0, clock):
            return True
        if clock.expired():
            break
    return False


def _descend(margin: Margin, box: Interval, start: Floats) -> tuple[Floats, float]:
    """The lowest of a few steps from `start` towards the box's vertices, and the margin there."""
    features, x = margin.features, np.clip(start, box.lower, box.upper)
    visited = []
    for step in range(_DESCENT_STEPS):
        z = features.arguments(x)
        visited.append((x, float(features.profile.value(z)[0] @ margin.weights + margin.bias)))
        gradient = features.gradient(margin.weights * features.profile.slope(z), x)
        x = x + (np.where(gradient > 0, box.lower, box.upper) - x) / (1 + step)
    return min(visited, key=lambda pair: pair[1])


def _halves(box: Interval, feature: int, worst: Floats) -> list[tuple[Interval, Floats]]:
    """The half with `worst` comes last, to be tried first: a failure is most likely there."""
    middle = 0.5 * box.lower[0, feature] + 0.5 * box.upper[0, feature]
    lower, upper = box.lower.copy(), box.upper.copy()
    lower[0, feature] = upper[0, feature] = middle
    halves = [(Interval(box.lower, upper), worst), (Interval(lower, box.upper), worst)]
    return halves if worst[0, feature] > middle else halves[::-1]
