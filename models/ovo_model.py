"""A one-versus-one SVM, with the steps that prepare its input, and its graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from scipy import sparse

from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.graph import Graph, Node, free, linear, mapped, maximum, minimum, take
from caisar.nir.kernel import Kernel

MAX_CLASSES = 256
MAX_DEGREE = 64
_DENSE_CLASSES = 16
"""A duel uses two classes' vectors: with more classes than this, its matrix is mostly zeros."""


class Action(Enum):
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    DIVIDE = "divide"
    AT_LEAST = "at_least"
    AT_MOST = "at_most"
    SELECT = "select"
    """The values are positions, from 0."""
    PROJECT = "project"
    """The values are a matrix, row after row."""


@dataclass(frozen=True, eq=False)
class Step:
    """One operation on the features. Steps are never merged, since that would round."""

    action: Action
    values: Floats

    def __call__(self, x: Node) -> Node:
        match self.action:
            case Action.ADD:
                return x + self.values
            case Action.SUBTRACT:
                return x - self.values
            case Action.MULTIPLY:
                return x * self.values
            case Action.DIVIDE:
                return x / self.values
            case Action.AT_LEAST:
                return maximum(x, self.values)
            case Action.AT_MOST:
                return minimum(x, self.values)
            case Action.SELECT:
                return take(x, self.values)
            case Action.PROJECT:
                return linear(self.values.reshape(-1, x.size), x)


def prepared(width: int, steps: Sequence[Step]) -> Node:
    node = free(width)
    for step in steps:
        node = step(node)
    return node


@dataclass(frozen=True, eq=False)
class Svm:
    """The content of an .ovo file, in its order. A positive duel goes to the class listed first."""

    kernel: Kernel
    classes: tuple[str, ...]
    counts: tuple[int, ...]
    """How many of the kernel's vectors each class has."""
    coefficients: Floats
    """libsvm's layout: a column for each vector, and a row for each class but the vector's own."""
    intercepts: Floats
    input_size: int
    steps: tuple[Step, ...] = ()
    feature_names: tuple[str, ...] = ()

    @property
    def pairs(self) -> tuple[Any, Any]:
        """The first and the second class of each duel."""
        first, second = np.triu_indices(len(self.classes), 1)
        return first, second

    def duels(self) -> Node:
        values = self.kernel(prepared(self.input_size, self.steps))
        return linear(self._compact(self._duel_matrix()), values) + self.intercepts

    def graph(self, name: str = "") -> Graph:
        """A class scores its wins minus its losses. Of two, output 0 is the one listed second."""
        order = np.array([1, 0]) if len(self.classes) == 2 else np.arange(len(self.classes))
        first, second = self.pairs
        places = (order[np.concatenate([first, second])], np.tile(np.arange(first.size), 2))
        votes = sparse.csr_array((np.repeat([1.0, -1.0], first.size), places))
        scores = linear(self._compact(votes), mapped(Curve.SIGN, self.duels()))
        names = tuple(self.classes[i] for i in order)
        return Graph(self.input_size, scores, name, (self.input_size,), names, self.feature_names)

    def _duel_matrix(self) -> sparse.csr_array:
        # With two classes the counts need not mark the blocks, but every row is then duel 0.
        size = len(self.classes)
        duel = np.zeros((size, size), np.int64)
        duel[self.pairs] = duel[self.pairs[::-1]] = np.arange(self.intercepts.size)
        row, vector = np.nonzero(self.coefficients)
        own = np.repeat(np.arange(size), self.counts)[vector]
        places = (duel[own, row + (row >= own)], vector)
        shape = (self.intercepts.size, sum(self.counts))
        return sparse.csr_array((self.coefficients[row, vector], places), shape=shape)

    def _compact(self, matrix: sparse.csr_array) -> Any:
        return matrix.toarray() if len(self.classes) <= _DENSE_CLASSES else matrix
