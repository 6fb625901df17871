"""The classes that an SVM gives at each row, and those that it may give around it.

Votes are counted as in SAVer: a duel at exactly 0 goes to the class listed first.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from caisar.backends.interval_folding import Folder
from caisar.backends.protocol import Budget, Settings
from caisar.backends.rabbit.svm import screen
from caisar.backends.rabbit.svm.duels import Duels
from caisar.models.ovo_model import Svm
from caisar.nir.arrays import Exact, Floats, Mask
from caisar.nir.confirm import confirm
from caisar.nir.evaluate import enclose
from caisar.nir.formula import Atom, Formula, all_of, any_of, at_least
from caisar.nir.interval import Interval
from caisar.nir.query import Query
from caisar.nir.result import Verdict
from caisar.saver.regions import Regions

_SECONDS_PER_ROW = 4.0


@dataclass(frozen=True)
class Answers:
    """For a run of rows. Masks are rows by classes, in the order of the model's file."""

    concrete: Mask
    abstract: Mask
    counterexamples: dict[int, Exact]

    @property
    def robust(self) -> Mask:
        return np.asarray(~(self.abstract & ~self.concrete).any(axis=1))


class Analysis:
    def __init__(self, svm: Svm, regions: Regions, domain: str, attack: bool) -> None:
        self._regions, self._domain, self._attack = regions, domain, attack
        self._node = svm.duels()
        self._duels = Duels(self._node, regions.box)
        self._folded = Folder().fold([self._node]) if domain == "interval" else []
        self._first, self._second = svm.pairs
        owners = np.concatenate(svm.pairs)
        self._owners = sparse.csr_array((np.ones(owners.size), (owners, np.arange(owners.size))))
        self._violations: dict[bytes, Formula] = {}

    def run(self, points: Floats) -> Iterator[Answers]:
        for start in range(0, len(points), size := self._duels.batch_size):
            yield self._answers(points[start : start + size], slice(start, start + size))

    def _answers(self, points: Floats, run: slice) -> Answers:
        firsts = self._duels.values(points) >= 0
        concrete = self._classes(np.hstack([firsts, ~firsts]))
        if self._domain == "interval":
            (duels,) = enclose(self._folded, self._regions.outer(run))
            abstract = self._classes(np.hstack([duels.upper >= 0, duels.lower < 0]))
        else:
            abstract = self._by_lines(self._regions.outer(run), concrete)
        answers = Answers(concrete, abstract, {})
        if self._domain == "hybrid" or self._attack:
            self._search(self._regions.rows[run], answers)
        return answers

    def _classes(self, possible: Mask) -> Mask:
        """Those whose most votes reach every class's fewest, given who may win each duel."""
        sure = ~np.roll(possible, self._node.size, axis=1)
        most, fewest = ((self._owners @ wins.T).T for wins in (possible, sure))
        return np.asarray(most >= fewest.max(axis=1, keepdims=True))

    def _by_lines(self, outer: Interval, concrete: Mask) -> Mask:
        """The answer's own duels come first, then those of the rivals that are left."""
        bounds = self._duels.bounds(outer)
        for rivals, thorough in ((False, False), (True, False), (False, True)):
            classes = self._classes(bounds.possible)
            is_open = (classes & ~concrete).any(axis=1, keepdims=True)
            wanted = is_open & (classes if rivals else concrete)
            bounds.tighten(wanted[:, self._first] | wanted[:, self._second], thorough)
        return self._classes(bounds.possible)

    def _search(self, rows: Floats, answers: Answers) -> None:
        places = np.flatnonzero(~answers.robust).tolist()
        box = self._regions.box
        queries = [Query(box, self._change(answers.concrete[i]), row=rows[i]) for i in places]
        for update in screen(
            queries,
            Budget(_SECONDS_PER_ROW),
            lambda index, point, only=None: confirm(queries[index], point),
            Settings(attack=self._attack),
        ):
            place, result = places[update.index], update.result
            if result.verdict is Verdict.VALID and self._domain == "hybrid":
                answers.abstract[place] &= answers.concrete[place]
            elif result.witness:
                answers.counterexamples[place] = result.witness.point

    def _change(self, answer: Mask) -> Formula:
        """Some class outside the answer has as many votes as each within it, and so is on top."""
        if answer.tobytes() not in self._violations:
            inside, outside = (np.flatnonzero(mask).tolist() for mask in (answer, ~answer))
            self._violations[answer.tobytes()] = any_of(
                all_of(self._catches_up(rival, own) for own in inside) for rival in outside
            )
        return self._violations[answer.tobytes()]

    def _catches_up(self, rival: int, own: int) -> Formula:
        """The rival's wins and the other's losses add up to the number of duels that each has."""
        first_wins = np.flatnonzero(self._first == rival), np.flatnonzero(self._second == own)
        second_wins = np.flatnonzero(self._second == rival), np.flatnonzero(self._first == own)
        wins = [Atom(self._node, i, False) for i in np.concatenate(first_wins).tolist()]
        wins += [Atom(self._node, i, True, -1) for i in np.concatenate(second_wins).tolist()]
        return at_least(len(wins) // 2, wins)
