"""A gradient search, for many rows at once, for a point where chosen leaves are all true.

It plays a game: the point lowers a weighted sum of their margins, and the weights move to the
margins that stay highest. Where the point loses, the weights are the ones to try a proof with.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.svm.batch import Batch
from caisar.nir import boxes
from caisar.nir.arrays import Floats, Integers, Mask
from caisar.nir.rounding import quietly

_FULL_STEPS = 3
"""The lowest point is most often a vertex, which full steps find at once."""
_PROGRAMS = 2
_LEARNING_RATE = 2.0
_NEGLIGIBLE = 0.02
"""A margin with less than this share of the largest weight gets none: small cores say more."""
_CERTAIN = -1e9


class Attempt(NamedTuple):
    """What the attack found on one row."""

    point: Floats
    violating: bool
    """Whether the whole violation seems to hold at the point."""
    targets: Mask
    """The leaves that were to be made true together."""
    weights: Floats
    """On those of their margins that stood in the way: their sum was the hardest to bring down."""


class _Best:
    """For each row, the vector that came with the lowest score so far."""

    def __init__(self, start: Floats) -> None:
        self.vectors, self.scores = start.copy(), np.full(len(start), np.inf)

    def offer(self, places: Integers, vectors: Floats, scores: Floats) -> None:
        better = scores <= self.scores[places]
        self.vectors[places[better]], self.scores[places[better]] = vectors[better], scores[better]


class Attack:
    """Margins are scaled by how far the box moves them, so that 1 is about the edge of reach."""

    @quietly
    def __init__(self, batch: Batch) -> None:
        self._batch, self._problem = batch, batch.problem
        self._box = boxes.inner(batch.problem.box, batch.rows)
        self.centres = boxes.centre(batch.problem.box, self._box)

    @quietly
    def run(self, places: Integers, possible: Mask, steps: int, clock: Clock) -> list[Attempt]:
        """Attack those rows of the batch, by way of their `possible` leaves."""
        leaves, scales = self._targets(places, possible), self._scales[places]
        targets = leaves[:, : self._problem.sides]
        x, live = self.centres[places], np.arange(len(places))
        points, weights = _Best(x), _Best(np.zeros(scales.shape))
        regrets = np.where(targets, 0.0, -np.inf)
        for step in range(steps):
            inputs, z, margins = self._evaluate(x, places[live])
            scaled = margins / scales[live]
            highest = scaled.max(axis=1, where=targets[live], initial=0)
            won = self._holds(margins <= 0, possible[live])
            points.offer(live, x, np.where(won, -1, highest))
            going = ~self._holds(margins < 0, possible[live]) & targets[live].any(axis=1)
            live = live[going]
            x, inputs, z, scaled = (a[going] for a in (x, inputs, z, scaled))
            if not len(live) or clock.expired():
                break
            regrets[live] += _LEARNING_RATE * np.clip(np.nan_to_num(scaled), -4, 4)
            shares = np.exp(regrets[live] - regrets[live].max(axis=1, keepdims=True))
            shares[shares < _NEGLIGIBLE] = 0
            shares /= shares.sum(axis=1, keepdims=True)
            move, drop = self._descent(shares / scales[live], z, inputs, x, places[live])
            weights.offer(live, shares / scales[live], drop - np.vecdot(shares, scaled))
            x += move * min(1.0, 2 / max(step - _FULL_STEPS + 3, 1))
        violating = (points.scores < 0).tolist()
        return list(map(Attempt, points.vectors, violating, leaves, weights.vectors))

    @quietly
    def polished(self, place: int, possible: Mask, attempt: Attempt) -> Attempt:
        """Where margins pull against each other, steps zigzag. A linear program on their tangents
        finds the balance, and exactly so for a linear kernel."""
        if attempt.violating or np.count_nonzero(attempt.weights) < 2:
            return attempt
        from scipy.optimize import linprog

        sides = np.flatnonzero(attempt.targets[: self._problem.sides])
        x, lowest = attempt.point[None], np.inf
        places, box = np.full(len(sides), place), self._box[place]
        factors = np.zeros((len(sides), self._problem.sides))
        factors[np.arange(len(sides)), sides] = 1 / self._scales[place, sides]
        for step in range(_PROGRAMS + 1):
            inputs, z, margins = self._evaluate(x, places[:1])
            if self._holds(margins < 0, possible[None])[0]:
                return attempt._replace(point=x[0], violating=True)
            heights, slopes = factors @ margins[0], self._gradients(factors, z, inputs, x, places)
            if heights.max() < lowest:
                attempt, lowest = attempt._replace(point=x[0]), heights.max()
            if step == _PROGRAMS or not np.isfinite(slopes.sum() + heights.sum()):
                break
            reach = (box.upper - box.lower) / 2**step  # Later tangents are trusted less far.
            ends = np.maximum(box.lower - x[0], -reach), np.minimum(box.upper - x[0], reach)
            program = linprog(
                np.eye(1, x.size + 1, x.size)[0],
                np.column_stack([slopes, -np.ones(len(sides))]),
                -heights,
                bounds=np.vstack([np.column_stack(ends), [-np.inf, np.inf]]),
            )
            if not program.success:
                break
            attempt = attempt._replace(weights=np.maximum(-program.ineqlin.marginals, 0) @ factors)
            x = x + program.x[:-1]
        return attempt

    def candidates(self, place: int, point: Floats) -> list[Floats]:
        """The point, then one a little further inside, in case the box's faces are excluded."""
        box, whole = self._box[place], list(self._problem.box.integral)
        points = np.array([point, point + 2.0**-20 * (self.centres[place] - point)])
        points[:, whole] = np.rint(points[:, whole])
        return list(np.clip(points, box.lower, box.upper))

    def _targets(self, places: Integers, possible: Mask) -> Mask:
        """For each of those rows, the possible leaves that most easily make a violation."""
        central, sides = self._batch.central[places], self._problem.sides
        costs = np.full(possible.shape, _CERTAIN)
        costs[:, :sides] = np.clip(
            np.nan_to_num(central / self._scales[places]), _CERTAIN, -_CERTAIN
        )
        return self._problem.gates.cheapest(np.where(possible, costs, np.inf))

    def _rows(self, places: Integers) -> Floats | None:
        return None if self._batch.rows is None else self._batch.rows[places]

    def _evaluate(self, x: Floats, places: Integers) -> tuple[Floats, Floats, Floats]:
        if whole := list(self._problem.box.integral):
            x = x.copy()
            x[:, whole] = np.rint(x[:, whole])
        inputs = self._problem.machine.inputs(x, self._rows(places))
        z = self._problem.margins.features.arguments(inputs)
        return inputs, z, self._problem.margins.at(z)

    def _holds(self, sides: Mask, possible: Mask) -> Mask:
        leaves = possible.copy()
        leaves[:, : self._problem.sides] = sides
        return self._problem.gates.hold(leaves)

    def _gradients(
        self, weights: Floats, z: Floats, inputs: Floats, x: Floats, places: Integers
    ) -> Floats:
        gradient = self._problem.margins.gradients(weights, z, inputs)
        return self._problem.machine.pulled_back(gradient, x, self._rows(places))

    def _descent(
        self, weights: Floats, z: Floats, inputs: Floats, x: Floats, places: Integers
    ) -> tuple[Floats, Floats]:
        """The move to the vertex where the weighted sum's tangent is lowest, and by how much."""
        gradient = self._gradients(weights, z, inputs, x, places)
        box = self._box[places]
        move = np.where(gradient > 0, box.lower, np.where(gradient < 0, box.upper, x)) - x
        return move, -np.vecdot(gradient, move)

    @cached_property
    def _scales(self) -> Floats:
        """The terms' swings in quadrature: cheap, and about in proportion to the true swing."""
        margins, region = self._problem.margins, self._batch.region
        swings = margins.features.profile.slope(region.z) * (region.upper - region.lower) / 2
        scales = np.sqrt(margins.weights.power(2) @ (swings * swings).T).T
        return np.where(np.isfinite(scales) & (scales > 0), scales, 1.0)
