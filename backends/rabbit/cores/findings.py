"""All that is established about a query, shared by the threads that work on it."""

import threading
import time
from collections.abc import Iterable
from functools import partial

import numpy as np

from caisar.backends.protocol import Confirm
from caisar.backends.rabbit.cores.logic import Term
from caisar.backends.rabbit.problem import Problem
from caisar.nir import boxes
from caisar.nir.arrays import Exact, Floats
from caisar.nir.formula import FALSE, TRUE, Formula, at_least, atoms
from caisar.nir.result import Count, Result, Verdict, Witness

_INWARD = 1 - 2.0**-20
_FEW_ROWS = 64


class Findings:
    """Cores come from the checker or the exact solver, and witnesses from `confirm`."""

    def __init__(self, problem: Problem, confirm: Confirm, index: int = 0) -> None:
        self.problem, self._confirm = problem, partial(confirm, index)
        self._start, self._lock = time.monotonic(), threading.Lock()
        self.cores: list[Term] = []
        """In the order found; single atoms too."""
        self.witness: Witness | None = None
        self.broken: set[int] = set()
        """The failures that some witness has."""
        self.safe: set[int] = set()
        """The failures that cannot happen."""
        self.spared = 0
        """So many failures beyond the safe ones are proved absent at every point."""
        self.refuted = False
        """Whether the violation is proved impossible."""
        self.reason = ""
        self.subproblems = 0
        self.threshold = _threshold(problem.query.violation, problem.query.failures)
        """How many failures make the violation, if that is all it says."""

    def add_core(self, term: Iterable[int]) -> None:
        core = Term(term)
        if len(core) == 1:
            self.problem.known[min(core)] = False
        self.cores.append(core)

    def offer(self, t: Floats) -> Witness | None:
        """Have a point of the scaled box confirmed; failing that, one just inside its faces."""
        problem, t = self.problem, np.asarray(t, np.float64)
        if (problem.inner.lower > problem.inner.upper).any():
            centre = boxes.exact_centre(problem.query.box, problem.query.row)
            return None if centre is None else self.offer_point(centre)
        return self.offer_point(problem.point(t)) or self.offer_point(problem.point(t * _INWARD))

    def offer_for_row(self, row: int, t: Floats) -> None:
        """As `offer`. Among very many rows, evaluate only the one that the point is meant for."""
        if len(self.problem.query.failures) <= _FEW_ROWS:
            self.offer(t)
        elif (witness := self._confirm(self.problem.point(t), row)) is not None:
            with self._lock:
                self.broken = self.broken | witness.failures

    def offer_point(self, point: Exact) -> Witness | None:
        if (witness := self._confirm(point)) is not None:
            with self._lock:
                self.broken = self.broken | witness.failures
                if self.witness is None or _worth(witness) > _worth(self.witness):
                    self.witness = witness
        return witness

    def set_spared(self, safe: set[int], spared: int) -> None:
        with self._lock:
            proved = max(len(safe) + spared, len(self.safe) + self.spared)
            self.safe, self.spared = safe, proved - len(safe)

    @property
    def violated(self) -> bool:
        return self.witness is not None and self.witness.violates

    @property
    def bracket(self) -> tuple[int, int]:
        total = len(self.problem.query.failures)
        with self._lock:
            lower = len(self.safe) + self.spared
            return lower, total - (len(self.witness.failures) if self.witness else 0)

    @property
    def verdict(self) -> Verdict | None:
        most = len(self.problem.query.failures) - self.bracket[0]
        valid = self.refuted or (self.threshold is not None and most < self.threshold)
        lower, upper = self.bracket
        if (valid and self.violated) or lower > upper or self.safe & self.broken:
            raise AssertionError("a proof contradicts a confirmed witness")
        return Verdict.VALID if valid else Verdict.INVALID if self.violated else None

    def result(self, otherwise: Verdict) -> Result:
        verdict = self.verdict or otherwise
        counts = bool(self.problem.query.failures)
        return Result(
            verdict,
            self.witness if counts or self.violated else None,
            self._count(otherwise) if counts else None,
            time.monotonic() - self._start,
            self.reason if verdict is Verdict.UNKNOWN else "",
            subproblems=self.subproblems,
        )

    def _count(self, otherwise: Verdict) -> Count:
        problem, failures = self.problem, self.problem.query.failures
        lower, upper = self.bracket
        rows = tuple(
            Verdict.VALID if i in self.safe else Verdict.INVALID if i in self.broken else otherwise
            for i in range(len(failures))
        )
        owner = {
            problem.number[atom]: i
            for i, failure in enumerate(failures)
            if i not in self.safe
            for atom in atoms(failure)
        }
        # With the atoms that fell alone, to any bound, the list is enough to derive the count.
        known = dict(problem.known)
        alone = [Term([number]) for number in owner if known.get(number) is False]
        joint = [
            core
            for core in list(self.cores)
            if len(core) > 1 and all(n in owner and known.get(n, True) for n in core)
        ]
        cores = tuple(
            tuple((owner[number], problem.atoms[number]) for number in sorted(core))
            for core in [*joint, *alone]
        )
        return Count(lower, upper, rows, cores if lower > len(self.safe) else ())


def _worth(witness: Witness) -> tuple[bool, int]:
    return witness.violates, len(witness.failures)


def _threshold(violation: Formula, failures: tuple[Formula, ...]) -> int | None:
    if not failures:
        return None
    sure, possible = failures.count(TRUE), len(failures) - failures.count(FALSE)
    guesses = [0, len(failures) + 1, sure + 1, possible, sure + getattr(violation, "threshold", 0)]
    return next((k for k in guesses if at_least(k, failures) == violation), None)
