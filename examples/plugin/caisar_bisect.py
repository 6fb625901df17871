"""A whole prover: halve the box until intervals rule out each piece, or a centre is a witness."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from caisar.backends.protocol import Budget, Confirm, Settings, Update
from caisar.nir import boxes
from caisar.nir.circuit import circuit
from caisar.nir.evaluate import enclose
from caisar.nir.formula import all_of
from caisar.nir.interval import Interval
from caisar.nir.query import Query
from caisar.nir.result import Result, Verdict

MAX_INPUTS = 8


@dataclass(frozen=True)
class Bisect:
    settings: Settings

    @staticmethod
    def version() -> str | None:
        return "1.0"

    def refusal(self, query: Query) -> str | None:
        return f"bisect takes at most {MAX_INPUTS} inputs" if query.box.size > MAX_INPUTS else None

    def prove(self, queries: Sequence[Query], budget: Budget, confirm: Confirm) -> Iterator[Update]:
        for index, query in enumerate(queries):
            yield Update(index, self._search(index, query, budget, confirm))

    def _search(self, index: int, query: Query, budget: Budget, confirm: Confirm) -> Result:
        deadline = min(time.monotonic() + budget.seconds, budget.deadline)
        gates = circuit((all_of([query.assumption, query.violation]),))
        pieces = [boxes.outer(query.box, query.row)]
        while pieces:
            if time.monotonic() > deadline or budget.stop.is_set():
                return Result(Verdict.TIMEOUT)
            piece = pieces.pop()
            known = gates.atom_truth(enclose(gates.nodes, piece, query.row), 1)
            if (piece.lower > piece.upper).any() or not gates.truth(known).possible.any():
                continue
            centre = (piece.lower + piece.upper) / 2
            witness = confirm(index, centre[0]) if self.settings.attack else None
            if witness and witness.violates:
                return Result(Verdict.INVALID, witness)
            widest = np.arange(centre.size) == np.argmax(piece.upper - piece.lower)
            pieces.append(Interval(piece.lower, np.where(widest, centre, piece.upper)))
            pieces.append(Interval(np.where(widest, centre, piece.lower), piece.upper))
        return Result(Verdict.VALID, trusted="bisect")
