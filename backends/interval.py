"""`--prover=interval`: one pass of outward-rounded intervals over any query, batched over rows."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from caisar.backends.interval_folding import Folder
from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.nir import boxes, interval, traversal
from caisar.nir.arrays import Exact, Floats, Integers, Mask
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import enclose
from caisar.nir.interval import Interval
from caisar.nir.query import Query
from caisar.nir.result import Count, Result, Verdict, Witness

_CHUNK_ELEMENTS = 2**17
"""Rows times the width of the graph. It bounds memory, and the time between looks at the clock."""
_TOO_LOOSE = "intervals are too loose to tell"


@dataclass(frozen=True)
class IntervalProver:
    settings: Settings

    def refusal(self, query: Query) -> str | None:
        return None

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        def is_over() -> bool:
            return budget.stop.is_set() or time.monotonic() >= budget.deadline

        folder = Folder()
        for members in _families(queries):
            if is_over():
                return
            family = _Family(queries[members[0]], folder, self.settings.attack)
            for start in range(0, len(members), family.chunk):
                if is_over():
                    return
                chunk = members[start : start + family.chunk]
                checks = [partial(confirm, index) for index in chunk]
                results = family.results([queries[index] for index in chunk], checks, is_over)
                yield from map(Update, chunk, results)


def _families(queries: Sequence[Query]) -> list[list[int]]:
    """The positions of queries that differ in their row alone."""
    families: dict[Hashable, list[int]] = {}
    for index, q in enumerate(queries):
        key = q.box, q.assumption, q.violation, q.failures, None if q.row is None else q.row.size
        families.setdefault(key, []).append(index)
    return list(families.values())


class _Family:
    def __init__(self, query: Query, folder: Folder, attack: bool) -> None:
        self._box, self._attack = query.box, attack
        self._gates = circuit((query.assumption, query.violation, *query.failures))
        self._nodes = folder.fold(self._gates.nodes)
        width = max(traversal.width(self._nodes), len(self._gates.atoms), query.box.size)
        self.chunk = max(_CHUNK_ELEMENTS // width, 1)

    def results(
        self,
        queries: Sequence[Query],
        checks: Sequence[Callable[[Exact], Witness | None]],
        is_over: Callable[[], bool],
    ) -> Iterator[Result]:
        began = time.monotonic()
        given = [query.row for query in queries if query.row is not None]
        rows = np.array(given) if given else None
        possible = self._possible(boxes.outer(self._box, rows), rows)
        possible = np.broadcast_to(possible, (len(queries), possible.shape[1]))
        points = (
            self._candidates(np.flatnonzero(possible.any(axis=1)), rows) if self._attack else {}
        )
        seconds = (time.monotonic() - began) / len(queries)
        for i, (violation, *failures) in enumerate(possible.tolist()):
            witness = checks[i](points[i]) if i in points and not is_over() else None
            yield _result(violation, failures, witness, seconds)

    def _possible(self, x: Interval, rows: Floats | None) -> Mask:
        """For each row, whether the violation and then each failure may hold somewhere in `x`."""
        atoms = self._gates.atom_truth(enclose(self._nodes, x, rows), len(x.lower))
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
