"""`--prover=interval`: one pass of outward-rounded intervals over any query, batched over rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from caisar.backends.interval_folding import Folder
from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.nir import boxes, interval, traversal
from caisar.nir.arrays import Exact, Floats, Integers, Mask
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import enclose
from caisar.nir.graph import Node
from caisar.nir.interval import Interval
from caisar.nir.kernel import RbfKernel
from caisar.nir.query import Query, families
from caisar.nir.result import Count, Result, Verdict, Witness
from caisar.nir.rewrites import contains

_CHUNK_ELEMENTS = 2**17
"""Rows times the width of the graph. It bounds memory, and the time between looks at the clock."""
_TOO_LOOSE = "intervals are too loose to tell"


@dataclass(frozen=True)
class IntervalProver:
    settings: Settings

    def refusal(self, query: Query) -> str | None:
        """Nothing is refused. This is asked before any clock starts, so it is the time to load."""
        if contains(circuit((query.assumption, query.violation, *query.failures)).nodes, _is_rbf):
            RbfKernel.load()
        return None

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        timer = _Timer(budget)
        folder = Folder(timer.check)
        for members in families(queries):
            timer.allow(len(members))
            with suppress(_OutOfTime):
                timer.check()
                family = _Family(queries[members[0]], folder, self.settings.attack, timer)
                for start in range(0, len(members), family.chunk):
                    timer.check()
                    chunk = members[start : start + family.chunk]
                    checks = [partial(confirm, index) for index in chunk]
                    yield from map(
                        Update, chunk, family.results([queries[i] for i in chunk], checks)
                    )


class _OutOfTime(Exception):
    pass


class _Timer:
    def __init__(self, budget: Budget) -> None:
        self._budget, self._end = budget, budget.deadline

    def allow(self, queries: int) -> None:
        """Queries that are bounded together pool their time."""
        self._end = min(self._budget.deadline, time.monotonic() + queries * self._budget.seconds)

    def is_over(self) -> bool:
        return self._budget.stop.is_set() or time.monotonic() >= self._end

    def check(self) -> None:
        if self.is_over():
            raise _OutOfTime


def _is_rbf(node: Node) -> bool:
    return isinstance(node.operator, RbfKernel)


class _Family:
    def __init__(self, query: Query, folder: Folder, attack: bool, timer: _Timer) -> None:
        self._box, self._attack, self._timer = query.box, attack, timer
        self._gates = circuit((query.assumption, query.violation, *query.failures))
        self._nodes = folder.fold(self._gates.nodes)
        width = max(traversal.width(self._nodes), len(self._gates.atoms), query.box.size)
        self.chunk = max(_CHUNK_ELEMENTS // width, 1)

    def results(
        self,
        queries: Sequence[Query],
        checks: Sequence[Callable[[Exact], Witness | None]],
    ) -> Iterator[Result]:
        began = time.monotonic()
        given = [query.row for query in queries if query.row is not None]
        rows = np.array(given) if given else None
        possible = self._possible(boxes.outer(self._box, rows), rows)
        possible = np.broadcast_to(possible, (len(queries), possible.shape[1]))
        points: dict[int, Exact] | None = None
        with suppress(_OutOfTime):  # What is proved by now is still to be told.
            is_open = possible.any(axis=1) & self._attack
            points = self._candidates(np.flatnonzero(is_open), rows)
        seconds = (time.monotonic() - began) / len(queries)
        for i, (violation, *failures) in enumerate(possible.tolist()):
            late = points is None or (i in points and self._timer.is_over())
            witness = checks[i](points[i]) if points and i in points and not late else None
            result = _result(violation, failures, witness, seconds)
            if late and result.verdict is Verdict.UNKNOWN:
                result = replace(result, verdict=Verdict.TIMEOUT, reason="")
            yield result

    def _possible(self, x: Interval, rows: Floats | None) -> Mask:
        """For each row, whether the violation and then each failure may hold somewhere in `x`."""
        bounds = enclose(self._nodes, x, rows, self._timer.check)
        atoms = self._gates.atom_truth(bounds, len(x.lower))
        possible = self._gates.truth(atoms).possible
        is_empty = (x.lower > x.upper).any(axis=1, keepdims=True)
        return np.asarray(possible[:, 1:] & possible[:, :1] & ~is_empty)

    def _candidates(self, places: Integers, rows: Floats | None) -> dict[int, Exact]:
        """The centres of those boxes, where they may be worth the time it takes to confirm."""
        if not len(places):
            return {}
        rows = None if rows is None else rows[places]
        within = boxes.inner(self._box, rows)
        with np.errstate(invalid="ignore"):
            centres = boxes.centre(self._box, within)
        promising = self._possible(interval.point(centres), rows)
        too_thin = within.lower > within.upper
        points: dict[int, Exact] = {}
        for n, place in enumerate(places.tolist()):
            row, n = (None, 0) if rows is None else (rows[n], n)
            if too_thin[n].any():
                if (centre := boxes.exact_centre(self._box, row)) is not None:
                    points[place] = centre
            elif promising[n].any():
                points[place] = centres[n]
        return points


def _result(
    violation: bool, failures: list[bool], witness: Witness | None, seconds: float
) -> Result:
    """`violation` and `failures` say what intervals could not rule out."""
    count = None
    if failures:
        failed = witness.failures if witness else frozenset()
        rows = tuple(_verdict(possible, i in failed) for i, possible in enumerate(failures))
        count = Count(failures.count(False), len(failures) - len(failed), rows)
    verdict = _verdict(violation, witness is not None and witness.violates)
    if verdict is not Verdict.INVALID and not (witness and witness.failures):
        witness = None
    return Result(
        verdict, witness, count, seconds, _TOO_LOOSE if verdict is Verdict.UNKNOWN else ""
    )


def _verdict(possible: bool, witnessed: bool) -> Verdict:
    return Verdict.INVALID if witnessed else Verdict.UNKNOWN if possible else Verdict.VALID
