"""Splits a query into boxes of inputs, each with what is left to hold in it.

Only disjunctions that bound inputs are split. No normal form is built for the rest.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import TypeAlias

from caisar.nir.errors import InputError
from caisar.spec_lang import limits
from caisar.spec_lang.vnnlib.assertions import (
    Comparison,
    Condition,
    Junction,
    Number,
    comparisons,
    junction,
    members,
)

MAX_BOXES = 10_000
MAX_BOUNDS = 2_000_000
"""Of all boxes together."""

_Side: TypeAlias = tuple[int, int]
"""An input, with 1 for its lower bound or -1 for its upper one."""


@dataclass(frozen=True)
class Region:
    lower: tuple[Number, ...]
    upper: tuple[Number, ...]
    condition: Condition


@dataclass(frozen=True)
class _Case:
    bounds: dict[_Side, Number]
    rest: tuple[Condition, ...]

    def given(self, condition: Condition, size: int) -> _Case | None:
        """None if the box becomes empty."""
        bounds, rest = dict(self.bounds), list(self.rest)
        for part in members(condition, every=True):
            if not (isinstance(part, Comparison) and (side := _side(part, size))):
                rest.append(part)
                continue
            if part.strict:  # The box is closed, so it does not say all.
                rest.append(part)
            tighter = max if part.sign > 0 else min
            end = tighter(bounds[side], part.threshold) if side in bounds else part.threshold
            bounds[side] = end
            opposite = bounds.get((side[0], -part.sign))
            if opposite is not None and (end > opposite if part.sign > 0 else end < opposite):
                return None
        return _Case(bounds, tuple(rest))

    def has_no_room(self, size: int) -> bool:
        """Whether a strict bound touches the opposite one."""
        strict = [part for part in self.rest if isinstance(part, Comparison) and part.strict]
        return any(
            self.bounds[side[0], -part.sign] == part.threshold
            for part in strict
            if (side := _side(part, size))
        )


def split(condition: Condition, size: int, place: str) -> list[Region]:
    """The condition holds exactly where that of some region holds within the region's box."""
    waiting = deque(filter(None, [_Case({}, ()).given(condition, size)]))
    done: list[_Case] = []
    made = 0
    while waiting:
        case = waiting.popleft()
        position = _choice(case, size, limits.CASES - made, place)
        if position is None:
            done += [] if case.has_no_room(size) else [case]
            continue
        alternatives = members(case.rest[position], every=False)
        made += len(alternatives)
        if made > (most := min(MAX_BOXES, max(MAX_BOUNDS // (2 * size), limits.CASES))):
            problem = f"its inputs fall into more than the limit of {most:,} boxes"
            raise InputError(place, problem, "split the query into several files")
        common = _Case(case.bounds, case.rest[:position] + case.rest[position + 1 :])
        waiting.extend(filter(None, (common.given(choice, size) for choice in alternatives)))
    return _merged(done, size)


def _choice(case: _Case, size: int, room: int, place: str) -> int | None:
    """The disjunction to split next: one that a missing bound needs, else one that fits."""
    missing = None
    if len(case.bounds) < 2 * size:
        missing = next((i, s) for i in range(size) for s in (1, -1) if (i, s) not in case.bounds)
    for position, part in enumerate(case.rest):
        if isinstance(part, Junction):
            sides = {_side(comparison, size) for comparison in comparisons(part)} - {None}
            if not part.parts or (
                missing in sides if missing else sides and len(part.parts) <= room
            ):
                return position
    if missing:
        end, order = ("lower", ">=") if missing[1] > 0 else ("upper", "<=")
        fix = f"assert ({order} X_{missing[0]} NUMBER), in every alternative"
        raise InputError(place, f"X_{missing[0]} has no {end} bound", fix)
    return None


def _side(comparison: Comparison, size: int) -> _Side | None:
    """The side of the box that a comparison bounds. A lone variable's coefficient is always 1."""
    variable = comparison.terms[0][0]
    return (variable, comparison.sign) if variable < size and len(comparison.terms) == 1 else None


def _merged(cases: list[_Case], size: int) -> list[Region]:
    """Alternatives that repeat one box are one query, which shares the work on that box."""
    boxes = [[tuple(case.bounds[i, s] for i in range(size)) for s in (1, -1)] for case in cases]
    conditions = [junction(True, case.rest) for case in cases]
    if len(cases) == 1:  # Hashing thousands of fractions would double the time to read.
        return [Region(boxes[0][0], boxes[0][1], conditions[0])]
    grouped: dict[tuple[tuple[Number, ...], ...], list[Condition]] = {}
    for box, condition in zip(boxes, conditions, strict=True):
        grouped.setdefault(tuple(box), []).append(condition)
    return [Region(box[0], box[1], junction(False, parts)) for box, parts in grouped.items()]
